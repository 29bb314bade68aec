"""Reading a corpus a piece at a time: a shard, a list, or an excerpt of a large list.

The rows of an archive are kept in the hash cache, so one that has not changed is not opened again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError
from voxmill._base.hashing import fingerprint
from voxmill._corpus.corpus import CorpusPart
from voxmill._corpus.excerpts import excerpts_of
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.reading import FoundCorpus, Piece, SearchedPart
from voxmill._preparation.sources import FileStates
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel
from voxmill._store.hash_cache import Records
from voxmill._store.manifest import is_store
from voxmill._version import __version__

LARGE_LIST = 2**25  # bytes, beyond which a list is read in excerpts
_PACKING = 5  # times its size, for a list that is gzipped


class NeedsWholeError(Exception):
    """Raised, with its reason, where a corpus cannot be prepared in sections."""


class PieceReader:
    """A reader of a corpus's pieces, for the store in a folder that may not yet exist."""

    def __init__(self, found: FoundCorpus, store: AnyPath) -> None:
        self.found, self._store = found, store
        self._scans = Records(store, "scans")
        self._states = FileStates(store, found.search.folders)
        self._can_save = is_store(store)
        self._described: dict[AnyPath, tuple[str, int]] = {}
        self._used: set[str] = set()
        self._unsaved: dict[str, bytes] = {}

    def parts(self, *, in_excerpts: bool = True) -> Iterator[SearchedPart]:
        """Yield every piece's rows. Raises NeedsWholeError if a list's excerpts read unalike."""
        by_kind = groupby(self.found.pieces, lambda piece: LAYOUTS[piece.layout].holds_audio)
        for are_archives, run in by_kind:
            pieces = list(run)
            if are_archives:
                yield from in_parallel(self._read, pieces, pieces[0].path)
                continue
            for piece in pieces:
                if in_excerpts and self._large_list(piece):
                    yield from _alike(map(self._read, self._excerpts(piece)))
                else:
                    yield self._read(piece)

    @property
    def can_share(self) -> bool:
        """Whether parts take some of the pieces each, and not some of the rows of them all."""
        pieces = self.found.pieces
        if any(map(self._large_list, pieces)):
            return True
        are_files = all(LAYOUTS[piece.layout].reads_one_file for piece in pieces)
        return are_files and sum(self._describe(piece.path)[1] for piece in pieces) > LARGE_LIST

    def share(self, number: int, parts: int) -> Iterator[tuple[SearchedPart, float, float]]:
        """Yield the pieces in a part's share of the bytes, each with the span of it that is so."""
        total = sum(size for _, size in self._sized())
        first, last = total * (number - 1) // parts, total * number // parts
        start = 0
        for piece, size in self._sized():
            if start >= last:
                return
            if start + size > first:
                span = max(0, (first - start) / size), min(1, (last - start) / size)
                yield self._read(piece), *span
            start += size

    def key(self) -> str:
        """Hash all that decides the rows, but for the audio that lists name. "" if none can."""
        pieces = self.found.pieces
        if any(
            not LAYOUTS[each.layout].reads_one_file or each.search.unreadable for each in pieces
        ):
            return ""
        keys = [self._key_of(piece) for piece in pieces]
        self._used.update(keys)
        return fingerprint(keys) if all(keys) else ""

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def save(self) -> None:
        """Keep what was read before the store's folder was made, and all that is read later."""
        self._can_save = True
        while self._unsaved:
            self._scans.put(*self._unsaved.popitem())

    def finish(self) -> None:
        """After a commit, forget the archives that the corpus no longer has."""
        with suppress(OSError):  # the version stands, and the next commit will tidy up
            self._scans.keep_only(self._used)

    def _sized(self) -> Iterator[tuple[Piece, int]]:
        for piece in self.found.pieces:
            if not self._large_list(piece):
                yield piece, max(1, self._describe(piece.path)[1])
                continue
            for each in self._excerpts(piece):
                assert each.search.excerpt is not None
                yield each, each.search.excerpt.size

    def _excerpts(self, piece: Piece) -> Iterator[Piece]:
        for excerpt in excerpts_of(self._large_list(piece) or piece.path, piece.search.encoding):
            yield replace(piece, search=replace(piece.search, excerpt=excerpt))

    def _large_list(self, piece: Piece) -> AnyPath | None:
        """Return a piece's list, if that is to be read in excerpts."""
        layout = LAYOUTS[piece.layout]
        if layout.reads_one_file and not self._is_large(piece.path):  # which is quicker to tell
            return None
        path = layout.list_of_lines(piece.path, piece.search)
        return path if path and self._is_large(path) else None

    def _is_large(self, path: AnyPath) -> bool:
        return self._describe(path)[1] * (_PACKING if path.suffix == ".gz" else 1) > LARGE_LIST

    def _describe(self, path: AnyPath) -> tuple[str, int]:
        """Return a file's state and size as they were before it was read, since it may change."""
        if path not in self._described:
            try:
                self._described[path] = self._states.describe(str(path.absolute()))
            except DataError:  # which reading it will explain
                self._described[path] = "", 0
        return self._described[path]

    def _key_of(self, piece: Piece) -> str:
        search = piece.search
        if not (state := self._describe(piece.path)[0]):
            return ""
        options = search.root, search.run_commands, search.needs_audio, search.encoding
        place = search.name_of(piece.path), search.split_of(piece.path)
        return fingerprint([__version__, piece.layout, state, repr((options, search.roles, place))])

    def _read(self, piece: Piece) -> SearchedPart:
        search = replace(piece.search, excerpt=None) if piece.search.excerpt else piece.search
        if not LAYOUTS[piece.layout].holds_audio or not (key := self._key_of(piece)):
            return search, piece.read()
        self._used.add(key)
        if data := self._unsaved.get(key) or (self._can_save and self._scans.get(key)):
            table = table_from(data)
            facts = msgspec.json.decode(table.schema.metadata[b"part"])
            return search, CorpusPart(piece.path.parent, table.replace_schema_metadata(), **facts)
        part = piece.read()
        facts = {"label": part.label, "name": part.name, "understood": dict(part.understood)}
        data = bytes_of(part.table.replace_schema_metadata({"part": msgspec.json.encode(facts)}))
        if self._can_save:
            self._scans.put(key, data)
        else:
            self._unsaved[key] = data
        return search, part


def bytes_of(table: pa.Table) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def table_from(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _alike(excerpts: Iterable[SearchedPart]) -> Iterator[SearchedPart]:
    """Pass on one list's excerpts, for as long as each is understood as the others were."""
    known: dict[str, object] = {}
    for search, part in excerpts:
        table = part.table.filter(pc.field("problem").is_null())
        found: list[tuple[str, object]] = [*part.form.items(), *part.understood.items()]
        found += [("folder", part.root), ("layout", part.label)]
        found.append(("ids", "corpus_id" in table.column_names))
        # A row with no start may be a recording's first segment, which only its others can show.
        starts = table["audio_start"] if "audio_start" in table.column_names else pa.nulls(1)
        found += [("segments", is_cut) for is_cut in starts.is_valid().unique().to_pylist()]
        for what, value in found if len(table) else ():
            if known.setdefault(what, value) != value:
                raise NeedsWholeError(f"the lines of {part.name} differ in their {what}")
        yield search, part
