"""Giving clips the ids that they had in a store's previous versions.

An id that the corpus states is always used. One that voxmill makes up, from a file's name or a
row's number, stays with its clip, and is never given to another. For that a store keeps a table of
*known clips*: each one's id, name, path, and hashes of its text and audio.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import ClipReader, clip_paths, clips_of, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._corpus.channels import with_default_channel
from voxmill._corpus.corpus import Corpus, with_column
from voxmill._features.base import AUDIO
from voxmill._preparation.sources import UNKNOWN, Sources, hashes_of
from voxmill._storage.paths import AnyPath, real_root, whole_path
from voxmill._store.hash_cache import HashCache
from voxmill._store.known_clips import SCHEMA, clips_in_index
from voxmill._store.marks import MarkReader
from voxmill._store.shards import audio_hash
from voxmill._store.snapshot import Snapshot

_SAMPLED = 3  # clips of a folder that are hashed first, to learn where it has moved from


def new_clips(corpus: Corpus) -> pa.Table:
    """Return the known clips of a corpus with no history: one for each row."""
    table = corpus.table
    names = pc.coalesce(table["shared_name"], table["id"])
    paths = corpus.unless_spooled(clip_paths(table, names), table[AUDIO])
    hashes = _text_hashes(table), np.zeros(len(table), np.uint64)
    return pa.table([table["id"], names, paths, *hashes], schema=SCHEMA)


def clips_of_index(snapshot: Snapshot) -> pa.Table:
    """Return the known clips of a version that lacks their table."""
    clips, index = clips_in_index(snapshot), snapshot.table("index")
    if "audio_member" in index.column_names:  # a table's row may be named after its column
        own, others = clips.slice(0, len(index)), clips["path"].slice(len(index))
        is_so_named = pc.fill_null(pc.equal(own["name"], index["audio_member"]), False)
        paths = pc.if_else(is_so_named, _cell_places(index, own["path"]), own["path"])
        clips = with_column(
            clips, "path", pa.chunked_array(paths.chunks + others.chunks, paths.type)
        )
    hashes = np.zeros((2, len(clips)), np.uint64)
    hashes[0, : snapshot.manifest.utterances] = _text_hashes(index)
    return pa.table([*clips.columns, *hashes], schema=SCHEMA)


def recall_ids(
    corpus: Corpus,
    known: pa.Table,
    known_root: AnyPath,
    hash_cache: HashCache,
    channel: int | None,
    taken: Sequence[str] = (),
) -> tuple[Corpus, pa.Table]:
    """Return the corpus with its lasting ids, and the known clips: its rows, then those gone.

    `channel` is the `audio.channel` under which the known clips' audio was hashed. No new row
    gets a name that is `taken`, by the known clips of a large corpus's other sections.
    """
    matching = _Matching(corpus, _without_duplicates(known), known_root, hash_cache, channel)
    matching.match_stated_ids()
    matching.match_unmoved_files()
    matching.match_the_rest()
    matching.match_unmoved_cells()
    ids = matching.ids(taken)
    return replace(corpus, table=corpus.with_column("id", ids)), matching.known_clips(ids)


def audio_hashes(
    corpus: Corpus, rows: Array, channel: int | None = None, hash_cache: HashCache | None = None
) -> Array:
    """Hash some rows' audio. One that cannot be read has 0, and is rejected later by name."""
    hashes = np.zeros(len(corpus.table), np.uint64)
    if not len(rows):
        return hashes[rows]
    order, _ = reading_order(corpus.table, rows)
    corpus = with_default_channel(replace(corpus, table=corpus.table.take(order)), channel)
    if hash_cache is not None:
        sources = Sources(corpus, hash_cache)
        sources.look_up([AUDIO])
        hashes[order] = sources.hashes[AUDIO]
    with closing(ClipReader(corpus.root)) as reader:
        for row, clip in zip(order, clips_of(corpus.table), strict=True):
            if hashes[row] == UNKNOWN:
                with suppress(DataError):
                    hashes[row] = audio_hash(reader, clip)
    return hashes[rows]


def with_audio_hashes(
    clips: pa.Table,
    corpus: Corpus,
    ids: set[str],
    channel: int | None,
    hash_cache: HashCache | None,
) -> pa.Table:
    """Return the known clips, which start with the corpus's rows, with these ids' audio hashed."""
    if not ids:
        return clips
    rows = np.flatnonzero(pc.is_in(corpus.table["id"], pa.array(ids, pa.large_string())))
    hashes = clips["audio_hash"].to_numpy().copy()
    hashes[rows] = audio_hashes(corpus, rows, channel, hash_cache)
    return with_column(clips, "audio_hash", pa.array(hashes))


def mark_reader(
    corpus: Corpus, clips: pa.Table, channel: int | None = None, hash_cache: HashCache | None = None
) -> MarkReader:
    """Read marks by the audio that a corpus has now, with a recipe's channel and without."""

    def hash_audio(rows: Array) -> list[Array]:
        is_here = rows < len(corpus.table)  # and not a clip that only the store remembers
        ways = {each: clips["audio_hash"].to_numpy()[rows] for each in (channel, None)}
        for each, hashes in ways.items():
            hashes[is_here] = audio_hashes(corpus, rows[is_here], each, hash_cache)
        return [*ways.values()]

    return MarkReader(clips, hash_audio)


def _without_duplicates(known: pa.Table) -> pa.Table:
    """Of known clips with one id, keep the one that was prepared. The others never had it."""
    ids = known["id"].combine_chunks()
    if len(pc.unique(ids)) == len(ids):
        return known
    order = np.argsort(known["audio_hash"].to_numpy() == 0, kind="stable")
    return known.take(np.unique(order[pc.index_in(ids, ids.take(order)).to_numpy()]))


class _Matching:
    """Which known clip each row of a corpus is. The cheapest evidence is tried first."""

    def __init__(
        self,
        corpus: Corpus,
        known: pa.Table,
        known_root: AnyPath,
        hash_cache: HashCache,
        channel: int | None,
    ) -> None:
        self._channel = channel
        self._corpus, self._known, self._hash_cache = corpus, known, hash_cache
        self._known_root, self._root = real_root(known_root), real_root(corpus.root)
        self._own = new_clips(corpus)
        # For each row, the first with its id: a duplicate is matched as that one is.
        self._firsts = pc.index_in(self._own["id"], self._own["id"]).to_numpy()
        self._is_made_up = pc.fill_null(corpus.table["id_is_file_name"], False).to_numpy()
        self._is_numbered = self._is_made_up & is_named_by_place(corpus, self._own)
        self._matches = np.full(len(self._own), -1)  # each row's known clip

    def match_stated_ids(self) -> None:
        stated = ~self._is_made_up
        self._matches[stated] = _places(self._own["id"].filter(stated), self._known["id"])

    def match_unmoved_files(self) -> None:
        """Match files by their paths, if the corpus is where it was."""
        if self._known_root != self._root:
            return
        is_file, free = self._is_made_up & ~self._is_numbered, self._unmatched_clips()
        places = _places(self._own["path"].filter(is_file), self._known["path"].take(free))
        self._matches[is_file] = np.append(free, -1)[places]  # so that -1 stays -1
        self._rematch_displaced(is_file)

    def match_the_rest(self) -> None:
        """Search the known clips that are left for the rows that are left."""
        rows, lost = self._unmatched_rows(), self._unmatched_clips()
        if not len(rows) or not len(lost):
            return
        new = _records(self._own, rows, self._root)
        search = _Search(new, _records(self._known, lost, self._known_root), self._hash_audio)
        search.match_numbered(set(np.flatnonzero(self._is_numbered).tolist()))
        search.match_files(self._known, self._matches[self._matches >= 0], self._known_root)
        self._matches[list(search.found)] = list(search.found.values())

    def match_unmoved_cells(self) -> None:
        """Match a table's row to a clip that was known by that place, if it has the same text."""
        rows, lost = self._unmatched_rows(), self._unmatched_clips()
        if "audio_member" in self._corpus.table.column_names and len(rows) and len(lost):
            own = self._own.take(rows)
            known = rebased_clips(self._known.take(lost), self._known_root, self._root)
            at = _places(_cell_places(self._corpus.table.take(rows), own["path"]), known["path"])
            is_same = (at >= 0) & (known["text_hash"].to_numpy()[at] == own["text_hash"].to_numpy())
            self._matches[rows[is_same]] = lost[at[is_same]]

    def ids(self, elsewhere: Sequence[str]) -> pa.Array:
        """Return each row's id. A new row whose name is taken gets its path, or else a suffix."""
        own, known = self._own, self._known
        ids = pc.coalesce(self._matched_clips()["id"], own["id"])
        rows = self._unmatched_rows()
        wanted = own["id"].take(rows)
        used = known["id"], known["name"], pa.chunked_array([elsewhere], pa.large_string())
        rows = rows[np.any([_places(wanted, each) >= 0 for each in used], axis=0)]
        if not len(rows):
            return ids
        names = ids.to_pylist()
        taken = {*names, *known["id"].to_pylist(), *elsewhere}
        for row, path in zip(rows.tolist(), own["path"].take(rows).to_pylist(), strict=True):
            has_path = path and not self._is_numbered[row]
            name = self._corpus.id_of_path(path) if has_path else names[row]
            candidates = (f"{name}~{n}" if n > 1 else name for n in count(1))
            names[row] = next(each for each in candidates if each not in taken)
            taken.add(names[row])
        if len(files := rows[~self._is_numbered[rows]]):
            logging.getLogger("voxmill").info(
                f"Earlier clips have the names of {plural(len(files), 'new clip')}, whose ids are "
                f"therefore paths, such as {names[files[0]]!r}."
            )
        return pa.array(names, pa.large_string()).take(self._firsts)

    def known_clips(self, ids: pa.Array) -> pa.Table:
        """Return the new table of known clips, in which the rows have these ids."""
        own, matched = self._own, self._matched_clips()
        columns = {name: matched[name] for name in matched.column_names}
        columns |= {name: own[name] for name in ("name", "path", "text_hash")}
        columns |= {"id": ids, "audio_hash": pc.fill_null(matched["audio_hash"], 0)}
        gone = rebased_clips(
            self._known.take(self._unmatched_clips()), self._known_root, self._root
        )
        # A clip with no path may be any of the files of its name, so it does not count as gone.
        has_namesakes = _places(gone["id"], own["name"].filter(pc.is_valid(own["path"]))) >= 0
        gone = gone.filter(pc.is_valid(gone["path"]).to_numpy() | ~has_namesakes)
        return pa.concat_tables([pa.table(columns), gone])

    def _rematch_displaced(self, is_file: Array) -> None:
        """Let a known clip follow its moved file, if another of that name has taken its place."""
        names, matches = self._own["name"], self._matches
        new = np.flatnonzero(is_file & (matches < 0))
        if not len(new):
            return
        # Narrow both sides to the files that share a name with the other.
        matched = np.flatnonzero(is_file & (matches >= 0))
        matched = matched[_places(names.take(matched), names.take(new)) >= 0]
        new = new[_places(names.take(new), names.take(matched)) >= 0]
        recorded = self._known["audio_hash"].to_numpy()[matches[matched]]
        if not recorded.any():
            return
        hashes = self._hash_audio(new)
        keys = zip(names.take(new).to_pylist(), hashes.tolist(), strict=True)
        new_by_key = dict(zip(keys, new.tolist(), strict=True))
        # A clip is displaced if a new file has its audio, and the file at its path no longer has.
        is_elsewhere = np.isin(recorded, hashes) & (recorded != 0)
        matched, recorded = matched[is_elsewhere], recorded[is_elsewhere]
        displaced = self._hash_audio(matched) != recorded
        for row, audio in zip(matched[displaced], recorded[displaced].tolist(), strict=True):
            if (moved := new_by_key.pop((names[int(row)].as_py(), audio), None)) is not None:
                matches[moved], matches[row] = matches[row], -1

    def _hash_audio(self, rows: Array) -> Array:
        return audio_hashes(self._corpus, rows, self._channel, self._hash_cache)

    def _matched_clips(self) -> pa.Table:
        """Return each row's known clip, or nulls."""
        matches = self._matches[self._firsts]
        return self._known.take(pa.array(matches, mask=matches < 0))

    def _unmatched_rows(self) -> Array:
        is_first = self._firsts == np.arange(len(self._firsts))
        return np.flatnonzero(self._is_made_up & is_first & (self._matches < 0))

    def _unmatched_clips(self) -> Array:
        return np.delete(np.arange(len(self._known)), self._matches[self._matches >= 0])


@dataclass(slots=True)
class _Record:
    """One row of a table of known clips. A hash that is not known is 0."""

    id: str
    name: str
    path: str | None
    text_hash: int
    audio_hash: int
    whole_path: str  # or "" if it has no path

    @property
    def folder(self) -> str:
        return self.whole_path.rpartition("/")[0]


_Key = Callable[[_Record], Hashable]


class _Search:
    """A search that pairs `new` rows with `lost` known clips, by one key after another.

    Audio is hashed last, and as little of it as will do.
    """

    def __init__(
        self, new: dict[int, _Record], lost: dict[int, _Record], hasher: Callable[[Array], Array]
    ) -> None:
        self._new, self._lost, self._hash_audio = new, lost, hasher
        self.found: dict[int, int] = {}  # from rows to known clips
        self._moves = defaultdict[str, Counter[str]](Counter)  # where each folder's clips have gone

    def match_numbered(self, numbered: set[int]) -> None:
        """Know a row with no name by its text or its audio. Else it was edited in its place."""
        rows = [row for row in self._new if row in numbered]
        self._pair(lambda each: each.text_hash, rows)
        self._read_audio(rows)
        self._pair(lambda each: each.audio_hash, rows)
        self._pair(lambda each: each.id, rows)
        self._new = {row: each for row, each in self._new.items() if row not in numbered}

    def match_files(self, known: pa.Table, matched: Array, known_root: str) -> None:
        """Know a file by its place, or if it has moved and kept its name, by what it holds."""
        self._pair(lambda each: each.whole_path)
        if not self._with_lost_names(1):
            return
        # A folder that still has known clips has not moved.
        kept = np.array([*matched, *self.found.values()], np.int64)
        folders = pc.replace_substring_regex(known["path"].take(kept).drop_null(), "[^/]*$", "")
        unmoved = {whole_path(known_root, folder) for folder in folders.unique().to_pylist()}

        def pair_if_folder_moved(key: _Key) -> None:
            self._pair(key, lost_key=lambda each: None if each.folder in unmoved else key(each))

        pair_if_folder_moved(lambda each: (each.name, each.text_hash) if each.text_hash else None)
        for per_folder in (_SAMPLED, len(self._new)):
            self._follow_folders(unmoved)
            self._read_audio(self._with_lost_names(per_folder))
            self._pair(lambda each: (each.name, each.audio_hash) if each.audio_hash else None)
        self._follow_folders(unmoved)
        if not pc.max(known["audio_hash"]).as_py():  # so there is no more to go by
            pair_if_folder_moved(lambda each: each.path)
            pair_if_folder_moved(lambda each: each.name)

    def _follow_folders(self, unmoved: set[str]) -> None:
        """Look for each clip where the others of its folder have gone, with any extension."""
        moves = {old: self._moves[old].most_common(1)[0][0] for old in self._moves.keys() - unmoved}
        self._pair(
            lambda each: (each.folder, each.name),
            lost_key=lambda each: (moves.get(each.folder, each.folder), each.name),
        )

    def _with_lost_names(self, per_folder: int) -> list[int]:
        """Return rows that have a lost clip's name: at most so many from each folder."""
        names = {each.name for each in self._lost.values()}
        by_folder: dict[str, list[int]] = {}
        for row, each in self._new.items():
            if each.name in names:
                by_folder.setdefault(each.folder, []).append(row)
        return [row for rows in by_folder.values() for row in rows[:per_folder]]

    def _pair(
        self, key: _Key, rows: Iterable[int] | None = None, *, lost_key: _Key | None = None
    ) -> None:
        """Pair each row with the lost clip that has its key, if no other row or clip has it."""
        wanted = self._new if rows is None else (row for row in rows if row in self._new)
        new = _by_unique_key((key(self._new[row]), row) for row in wanted)
        lost = _by_unique_key(((lost_key or key)(each), at) for at, each in self._lost.items())
        for shared, row in new.items():
            if shared in lost:
                self.found[row] = lost[shared]
                now, before = self._new.pop(row), self._lost.pop(lost[shared])
                self._moves[before.folder][now.folder] += 1

    def _read_audio(self, wanted: list[int]) -> None:
        """Hash rows' audio, if that of any lost clip is known."""
        rows = [row for row in wanted if row in self._new and not self._new[row].audio_hash]
        if rows and any(each.audio_hash for each in self._lost.values()):
            for row, found in zip(rows, self._hash_audio(np.array(rows)).tolist(), strict=True):
                self._new[row].audio_hash = found


def _by_unique_key(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, int]:
    """Make a dictionary without the keys that are empty, or that come twice."""
    found: dict[Hashable, int] = {}
    for key, number in pairs:
        found[key] = -1 if key in found else number
    return {key: number for key, number in found.items() if key and number >= 0}


def _records(clips: pa.Table, rows: Array, root: str) -> dict[int, _Record]:
    values = zip(*(clips[name].take(rows).to_pylist() for name in SCHEMA.names), strict=True)
    return {
        row: _Record(clip_id, name, path, text, audio, whole_path(root, path) if path else "")
        for row, (clip_id, name, path, text, audio) in zip(rows.tolist(), values, strict=True)
    }


def is_named_by_place(corpus: Corpus, clips: pa.Table) -> Array:
    """Say which rows' made-up names are places in a list: with no file, or ending in ":<line>"."""
    by_place = pc.is_null(clips["path"])
    if not corpus.paths and "audio_member" in corpus.table.column_names:  # a dataset's own files
        by_place = pc.or_(by_place, pc.is_valid(corpus.table["audio_member"]))
    has_colon = pc.match_substring(clips["name"], ":")
    if pc.any(has_colon).as_py():
        lines = corpus.table["line"].cast(pa.large_string())
        ends_in_line = pc.equal(pc.replace_substring_regex(clips["name"], ".*:", ""), lines)
        by_place = pc.or_(by_place, pc.and_(has_colon, pc.fill_null(ends_in_line, False)))
    return np.asarray(by_place.to_numpy())


def _cell_places(table: pa.Table, paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the paths, with those of tables' rows as if they had no names."""
    places = [
        f"{clip.file}/{clip.file.rpartition('/')[2]}:{clip.offset + 1}"
        if clip.file and clip.member and clip.offset is not None and clip.size is None
        else path
        for clip, path in zip(clips_of(table), paths.to_pylist(), strict=True)
    ]
    return pa.chunked_array([places], pa.large_string())


def _text_hashes(table: pa.Table) -> Array:
    """Hash each row's speaker and text. One with no text has 0."""
    space = pa.scalar(" ", pa.large_string())
    hashes = hashes_of(pc.binary_join_element_wise(table["speaker"], table["text"], space))
    hashes[pc.equal(pc.fill_null(table["text"], ""), "").to_numpy()] = 0
    return hashes


def _places(values: pa.ChunkedArray, among: pa.ChunkedArray) -> Array:
    """Return where each value first is among others, or -1."""
    if not len(values):
        return np.empty(0, np.int64)
    places = pc.index_in(values, among.combine_chunks(), skip_nulls=True)
    return np.asarray(pc.fill_null(places, -1).to_numpy(), np.int64)


def rebased_clips(clips: pa.Table, old_root: str, new_root: str) -> pa.Table:
    if old_root == new_root:
        return clips
    paths = clips["path"].to_pylist()
    paths = [whole_path(old_root, p).removeprefix(f"{new_root}/") if p else p for p in paths]
    return with_column(clips, "path", pa.array(paths, pa.large_string()))
