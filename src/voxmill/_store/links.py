"""Audio that stays in the corpus: which clips can be linked, and reading them where they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS, Clip, ClipReader, clips_of
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.threads import run_in_order, thread_count
from voxmill._storage.paths import AnyPath, RemotePath, as_path, is_url, joined
from voxmill._storage.reading import in_parallel
from voxmill._store import read_ahead
from voxmill._store.kept_clips import ClipDecoder
from voxmill._store.readers import FeatureReader
from voxmill._store.shards import audio_hash

if TYPE_CHECKING:
    from voxmill._store.snapshot import Snapshot

_LATEST_END = 120  # seconds. A span is decoded from its recording's start, at each read
_CHECKED_TOGETHER = 64  # rows
_Source = tuple[Any, ...]  # a `Clip.source`


def refuse_unlinkable(
    table: pa.Table, place: Callable[[int], str], spool: str | None = None
) -> None:
    """Raise UsageError if any of a corpus's clips cannot be read in place, in any order.

    `place` says where a row is written, and `spool` is the file of audio that was given in memory.
    """
    file, command, member, _, size, start, end, *_ = (
        table[each.name] if each.name in table.column_names else pa.nulls(len(table), each.type)
        for each in CLIP_COLUMNS
    )
    reasons = {
        "comes from a command": command.is_valid(),
        "was given in memory": pc.equal(file, pa.scalar(spool, file.type)),
        "is in a gzipped file": pc.match_substring_regex(file, r"\.t?gz$", ignore_case=True),
        "is in a Parquet or Arrow file": pc.and_(member.is_valid(), size.is_null()),
        f"is a span that ends over {_LATEST_END} s into its recording": pc.greater(
            pc.coalesce(end, start), _LATEST_END
        ),
    }
    for reason, applies in reasons.items():
        if len(rows := np.flatnonzero(np.asarray(applies.fill_null(False)))):
            others = f", like that of {plural(len(rows) - 1, 'other')}" if len(rows) > 1 else ""
            raise UsageError(
                f"{place(int(rows[0]))}: the audio {reason}{others}, so training could not read it "
                "in place. Set stored_as=source in place of link."
            )


class LinkReader(FeatureReader):
    """A reader of clips in the corpus's own files. It checks their bytes at every read.

    It keeps no file open between batches.
    """

    def __init__(self, snapshot: "Snapshot", name: str) -> None:
        self._tables, self._name, self._root = snapshot.tables, name, snapshot.corpus_root
        self._decoder = ClipDecoder(snapshot, name)

    def read(self, rows: Array) -> list[Array]:
        values = []
        with closing(ClipReader(self._root)) as reader:
            for row, length, (clip, fault) in zip(
                rows.tolist(), self._decoder.lengths(rows), self._fetched(rows, reader), strict=True
            ):
                try:
                    if fault:
                        raise DataError(fault)
                    values.append(self._decoder.remade(reader.decode(clip), length))
                except DataError as error:
                    raise self._decoder.failure(row, error) from None
        return values

    def faults(self, rows: Array) -> list[tuple[str, str]]:
        """Return the file and the id of each of these rows whose source is missing or changed."""
        with closing(ClipReader(self._root)) as reader:
            found = zip(self._tables.ids(rows), self._fetched(rows, reader), strict=True)
            return [(joined(self._root, c.file or ""), name) for name, (c, fault) in found if fault]

    def _fetched(self, rows: Array, reader: ClipReader) -> Iterator[tuple[Clip, str | None]]:
        """Have the reader fetch each row's clip in turn. Yield it, with any fault."""
        clips = self._clips(rows)
        keys = self._tables.keys(self._name, rows)
        assert keys is not None
        remote = _fetch_remote(self._root, clips)
        for clip, key in zip(clips, keys.tolist(), strict=True):
            if clip.source in remote:
                reader.hold(clip, remote[clip.source])
            yield clip, self._fault(reader, clip, key)

    def _fault(self, reader: ClipReader, clip: Clip, key: int) -> str | None:
        if clip.command or not clip.file:  # a store's commands are never run
            return "it came from no file. Prepare the store with stored_as=source"
        try:
            if audio_hash(reader, clip) == key:
                return None
            what = "has changed since the store was prepared"
        except DataError as error:
            what = f"cannot be fetched ({str(error).partition('. ')[0]})"
        source = clip._replace(file=joined(self._root, clip.file)).name
        return (
            f"it is linked to {source}, which {what}. Restore that, or prepare the store again. "
            "If the corpus has moved, open the store with root=<its new place>"
        )

    def _clips(self, rows: Array) -> list[Clip]:
        return list(clips_of(self._tables.columns(self._columns, rows)))

    @cached_property
    def _columns(self) -> list[str]:
        return [name for name in CLIP_COLUMNS.names if name in self._tables.column_names]


class RemoteLinkReader(LinkReader):
    """A reader of a corpus in object storage, which has members of archives fetched ahead."""

    def expect(self, batches: Sequence[Array]) -> None:
        for rows in batches:
            members, _ = _remote_sources(self._root, self._clips(rows))
            read_ahead.expect(members.values())


def link_reader(snapshot: "Snapshot", name: str) -> LinkReader:
    kind = RemoteLinkReader if is_url(snapshot.corpus_root) else LinkReader
    return kind(snapshot, name)


def _remote_sources(
    root: AnyPath, clips: Sequence[Clip]
) -> tuple[dict[_Source, read_ahead.Range], dict[_Source, RemotePath]]:
    """Return the members and the whole files, of those sources that are in object storage."""
    members, files = {}, {}
    for clip in clips:
        if clip.file and is_url(url := joined(root, clip.file)):
            path = as_path(url)
            assert isinstance(path, RemotePath)
            if clip.offset is None:
                files[clip.source] = path
            elif clip.size is not None:
                members[clip.source] = read_ahead.Range(path, clip.offset, clip.size)
    return members, files


def _fetch_remote(root: AnyPath, clips: Sequence[Clip]) -> dict[_Source, Bytes]:
    """Fetch the sources in object storage, all at once. A `ClipReader` names a missing one."""
    members, files = _remote_sources(root, clips)
    found: dict[_Source, Bytes] = {}
    with suppress(FileNotFoundError):
        found.update(zip(members, read_ahead.fetch(list(members.values())), strict=True))
        if paths := list(files.values()):
            whole = in_parallel(RemotePath.read_bytes, paths, paths[0])
            found.update(zip(files, whole, strict=True))
    return found


def damaged_links(snapshot: "Snapshot") -> dict[tuple[str, str], list[str]]:
    """Read every linked clip. Return the ids of those that are lost, by their feature and file."""
    count, threads = snapshot.manifest.utterances, thread_count(None)
    found: dict[tuple[str, str], list[str]] = {}
    for name, reader in snapshot.readers.items():
        if isinstance(reader, LinkReader):
            starts = range(0, count, _CHECKED_TOGETHER)
            groups = (np.arange(at, min(count, at + _CHECKED_TOGETHER)) for at in starts)
            for faults in run_in_order(reader.faults, groups, threads=threads, ahead=threads):
                for file, utterance in faults:
                    found.setdefault((name, file), []).append(utterance)
    return found
