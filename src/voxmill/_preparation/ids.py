"""Giving clips the ids that they had in a store's earlier versions.

An id that the corpus states is always used. One that voxmill makes up, from a file's name or a
row's number, stays with its clip, and is never given to another.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import ClipReader, clip_paths, clips_of, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._corpus.corpus import Corpus, with_column
from voxmill._features.base import AUDIO
from voxmill._preparation.sources import UNKNOWN, Sources, audio_hash, hashes_of
from voxmill._storage.paths import AnyPath, real_root, whole_path
from voxmill._store.hash_cache import HashCache
from voxmill._store.known_clips import SCHEMA, clips_in_index
from voxmill._store.snapshot import Snapshot

_TRIED = 3  # clips of a folder, to learn where it has moved from


def new_clips(corpus: Corpus) -> pa.Table:
    """Return the table of known clips for a corpus with no history: a row for each of its own."""
    table = corpus.table
    names = pc.coalesce(table["shared_name"], table["id"])
    paths = corpus.unless_spooled(clip_paths(table, names), table[AUDIO])
    hashes = _text_hashes(table), np.zeros(len(table), np.uint64)
    return pa.table([table["id"], names, paths, *hashes], schema=SCHEMA)


def clips_of_index(snapshot: Snapshot) -> pa.Table:
    """Return the table of known clips for a version that lacks it."""
    clips = clips_in_index(snapshot)
    hashes = np.zeros((2, len(clips)), np.uint64)
    hashes[0, : snapshot.manifest.utterances] = _text_hashes(snapshot.table("index"))
    return pa.table([*clips.columns, *hashes], schema=SCHEMA)


def recall_ids(
    corpus: Corpus, known: pa.Table, known_root: AnyPath, hash_cache: HashCache
) -> tuple[Corpus, pa.Table]:
    """Return the corpus with its lasting ids, and the known clips: its rows, then those gone."""
    own, roots = new_clips(corpus), (real_root(known_root), real_root(corpus.root))
    firsts = pc.index_in(own["id"], own["id"]).to_numpy()  # a duplicate follows its first
    made_up = pc.fill_null(corpus.table["id_is_file_name"], False).to_numpy()
    numbered = made_up & _is_numbered(corpus, own)
    entries = np.full(len(own), -1)  # each row's known clip
    entries[~made_up] = _places(own["id"].filter(~made_up), known["id"])
    if roots[0] == roots[1]:
        files, free = made_up & ~numbered, _unused(known, entries)
        entries[files] = np.append(free, -1)[
            _places(own["path"].filter(files), known["path"].take(free))
        ]
        _follow_displaced(corpus, own, known, entries, files, hash_cache)
    rows = np.flatnonzero(made_up & (entries < 0) & (firsts == np.arange(len(own))))
    if len(rows) and len(lost := _unused(known, entries)):
        new, missing = _records(own, rows, roots[1]), _records(known, lost, roots[0])
        search = _Search(new, missing, corpus, hash_cache)
        search.match_numbered(set(np.flatnonzero(numbered).tolist()))
        search.match_files(known, entries, roots[0])
        entries[list(search.found)] = list(search.found.values())

    before = known.take(pa.array(entries[firsts], mask=entries[firsts] < 0))
    ids = pc.coalesce(before["id"], own["id"])
    wanted = own["id"].take(rows := rows[entries[rows] < 0])
    rows = rows[(_places(wanted, known["id"]) >= 0) | (_places(wanted, known["name"]) >= 0)]
    if len(rows):
        ids = _with_free_ids(corpus, own, ids, known, rows, numbered).take(firsts)
    columns = {name: before[name] for name in before.column_names}
    columns |= {name: own[name] for name in ("name", "path", "text_hash")}
    columns |= {"id": ids, "audio_hash": pc.fill_null(before["audio_hash"], 0)}
    gone = _rebased(known.take(_unused(known, entries)), *roots)
    # An id whose clip cannot be told from its namesakes must not pass for that of one that is gone.
    has_namesakes = _places(gone["id"], own["name"].filter(pc.is_valid(own["path"]))) >= 0
    gone = gone.filter(pc.is_valid(gone["path"]).to_numpy() | ~has_namesakes)
    corpus = replace(corpus, table=corpus.with_column("id", ids))
    return corpus, pa.concat_tables([pa.table(columns), gone])


def _follow_displaced(
    corpus: Corpus,
    own: pa.Table,
    known: pa.Table,
    entries: Array,
    files: Array,
    hash_cache: HashCache,
) -> None:
    """Pair a known clip with its moved file, if another of that name has taken its place."""
    newcomers, paired = (np.flatnonzero(files & side) for side in (entries < 0, entries >= 0))
    if not len(newcomers):
        return
    paired = paired[_places(own["name"].take(paired), own["name"].take(newcomers)) >= 0]
    newcomers = newcomers[_places(own["name"].take(newcomers), own["name"].take(paired)) >= 0]
    recorded = known["audio_hash"].to_numpy()[entries[paired]]
    if not recorded.any():
        return
    names = own["name"].take(newcomers).to_pylist()
    hashes = _audio_hashes(corpus, newcomers, hash_cache)
    moved = dict(zip(zip(names, hashes.tolist(), strict=True), newcomers.tolist(), strict=True))
    elsewhere = np.isin(recorded, hashes) & (recorded != 0)
    paired, recorded = paired[elsewhere], recorded[elsewhere]
    replaced = _audio_hashes(corpus, paired, hash_cache) != recorded
    for row, audio in zip(paired[replaced].tolist(), recorded[replaced].tolist(), strict=True):
        if (found := moved.pop((own["name"][row].as_py(), audio), None)) is not None:
            entries[found], entries[row] = entries[row], -1


def _audio_hashes(corpus: Corpus, rows: Array, hash_cache: HashCache) -> Array:
    """Hash some rows' audio. One that cannot be read has 0, and is rejected later by name."""
    hashes = np.zeros(len(corpus.table), np.uint64)
    if not len(rows):
        return hashes[rows]
    order, _ = reading_order(corpus.table, rows)
    corpus = replace(corpus, table=corpus.table.take(order))
    (sources := Sources(corpus, hash_cache)).scan([AUDIO], {})
    stamped = sources.hashes[AUDIO].tolist()
    with closing(ClipReader(corpus.root)) as reader:
        for row, clip, found in zip(order, clips_of(corpus.table), stamped, strict=True):
            with suppress(DataError):
                hashes[row] = found if found != UNKNOWN else audio_hash(reader, clip)
    return hashes[rows]


def with_audio_hashes(clips: pa.Table, sources: Sources, rows: Array) -> pa.Table:
    """Record what some rows' audio is, so that it is known wherever it moves."""
    if AUDIO not in sources.hashes:
        return clips
    hashes = clips["audio_hash"].to_numpy().copy()
    hashes[rows] = sources.hashes[AUDIO][rows]
    return with_column(clips, "audio_hash", pa.array(hashes))


@dataclass(slots=True)
class _Record:
    id: str
    name: str
    path: str | None
    text_hash: int
    audio_hash: int
    whole: str  # its path from the top, or "" if it has none

    @property
    def folder(self) -> str:
        return self.whole.rpartition("/")[0]


_Key = Callable[[_Record], Hashable]


class _Search:
    """Pairs the rows that are not where a known clip was with the known clips that are missing."""

    def __init__(
        self,
        new: dict[int, _Record],
        lost: dict[int, _Record],
        corpus: Corpus,
        hash_cache: HashCache,
    ) -> None:
        self._new, self._lost, self._corpus, self._hash_cache = new, lost, corpus, hash_cache
        self.found: dict[int, int] = {}  # from rows to known clips
        self._moves = defaultdict[str, Counter[str]](Counter)  # where each folder's clips have gone

    def match_numbered(self, numbered: set[int]) -> None:
        """Know a row with no name by its text or its audio. Else it was edited in its place."""
        rows = [row for row in self._new if row in numbered]
        self._pair(lambda each: each.text_hash, rows)
        self._read(rows)
        self._pair(lambda each: each.audio_hash, rows)
        self._pair(lambda each: each.id, rows)
        self._new = {row: each for row, each in self._new.items() if row not in numbered}

    def match_files(self, known: pa.Table, entries: Array, known_root: str) -> None:
        """Know a file by its place, or if it has moved and kept its name, by what it holds."""
        self._pair(lambda each: each.whole)
        if not self._hopeful():
            return
        kept = np.array([*entries[entries >= 0], *self.found.values()], np.int64)
        in_place = known["path"].take(kept).drop_null()
        folders = pc.replace_substring_regex(in_place, "[^/]*$", "").unique().to_pylist()
        staying = {whole_path(known_root, folder) for folder in folders}

        def with_folder_gone(key: _Key) -> None:
            self._pair(key, among=lambda each: each.folder not in staying)

        with_folder_gone(lambda each: each.text_hash and (each.name, each.text_hash))
        for most in (_TRIED, len(self._new)):
            self._follow_folders(staying)
            self._read(self._hopeful(most))
            self._pair(lambda each: each.audio_hash and (each.name, each.audio_hash))
        self._follow_folders(staying)
        if not pc.max(known["audio_hash"]).as_py():  # so there is no more to go by
            with_folder_gone(lambda each: each.path)
            with_folder_gone(lambda each: each.name)

    def _follow_folders(self, staying: set[str]) -> None:
        """Look for each clip where the others of its folder are, with any extension."""
        moves = {old: new.most_common(1)[0][0] for old, new in self._moves.items()}
        moves = {old: new for old, new in moves.items() if old not in staying}
        self._pair(
            lambda each: (each.folder, each.name),
            lost_key=lambda each: (moves.get(each.folder, each.folder), each.name),
        )

    def _hopeful(self, most: int = 1) -> list[int]:
        """Return rows that have a missing clip's name: at most so many from each folder."""
        names, folders = {each.name for each in self._lost.values()}, dict[str, list[int]]()
        for row, each in self._new.items():
            if each.name in names:
                folders.setdefault(each.folder, []).append(row)
        return [row for rows in folders.values() for row in rows[:most]]

    def _pair(
        self,
        key: _Key,
        rows: Iterable[int] | None = None,
        *,
        lost_key: _Key | None = None,
        among: Callable[[_Record], bool] = bool,
    ) -> None:
        """Pair the rows and clips that have a key all to themselves."""
        wanted = self._new if rows is None else (row for row in rows if row in self._new)
        new = _by_key((key(self._new[row]), row) for row in wanted)
        lost = _by_key(
            ((lost_key or key)(each), at) for at, each in self._lost.items() if among(each)
        )
        for shared in (each for each in new if each in lost):
            self.found[new[shared]] = lost[shared]
            now, before = self._new.pop(new[shared]), self._lost.pop(lost[shared])
            self._moves[before.folder][now.folder] += 1

    def _read(self, wanted: list[int]) -> None:
        """Hash rows' audio, if any missing clip's is known."""
        rows = [row for row in wanted if row in self._new and not self._new[row].audio_hash]
        if not rows or not any(each.audio_hash for each in self._lost.values()):
            return
        hashes = _audio_hashes(self._corpus, np.array(rows), self._hash_cache)
        for row, found in zip(rows, hashes.tolist(), strict=True):
            self._new[row].audio_hash = found


def _by_key(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, int]:
    """Leave out the keys that are empty, or are not unique."""
    found: dict[Hashable, int] = {}
    for key, number in pairs:
        found[key] = -1 if key in found else number
    return {key: number for key, number in found.items() if key and number >= 0}


def _records(clips: pa.Table, rows: Array, root: str) -> dict[int, _Record]:
    values = zip(*(clips[name].take(rows).to_pylist() for name in SCHEMA.names), strict=True)
    return {
        row: _Record(name, short, path, text, audio, whole_path(root, path) if path else "")
        for row, (name, short, path, text, audio) in zip(rows.tolist(), values, strict=True)
    }


def _with_free_ids(
    corpus: Corpus, own: pa.Table, ids: Any, known: pa.Table, rows: Array, numbered: Array
) -> pa.Array:
    """Give the newcomers whose names are taken their paths, or if need be a suffix."""
    names = ids.to_pylist()
    taken = {*names, *known["id"].to_pylist()}
    for row, path in zip(rows.tolist(), own["path"].take(rows).to_pylist(), strict=True):
        name = names[row] if numbered[row] or not path else corpus.id_of_path(path)
        options = (f"{name}~{n}" if n > 1 else name for n in count(1))
        names[row] = next(each for each in options if each not in taken)
        taken.add(names[row])
    if len(named := rows[~numbered[rows]]):
        logging.getLogger("voxmill").info(
            f"Earlier clips have the names of {plural(len(named), 'new clip')}, whose ids are "
            f"therefore paths, such as {names[named[0]]!r}."
        )
    return pa.array(names, pa.large_string())


def _is_numbered(corpus: Corpus, own: pa.Table) -> Any:
    """Say which rows' names, if they are made up, are their places in a list."""
    lines = corpus.table["line"].cast(pa.large_string())
    if_any = pc.match_substring(own["name"], ":")
    numbered = pc.is_null(own["path"])
    if pc.any(if_any).as_py():
        ends = pc.equal(pc.replace_substring_regex(own["name"], ".*:", ""), lines)
        numbered = pc.or_(numbered, pc.and_(if_any, pc.fill_null(ends, False)))
    return numbered.to_numpy()


def _text_hashes(table: pa.Table) -> Array:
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


def _unused(known: pa.Table, entries: Array) -> Array:
    return np.delete(np.arange(len(known)), entries[entries >= 0])


def _rebased(clips: pa.Table, old: str, new: str) -> pa.Table:
    if old == new:
        return clips
    paths = [p and whole_path(old, p).removeprefix(f"{new}/") for p in clips["path"].to_pylist()]
    return with_column(clips, "path", pa.array(paths, pa.large_string()))
