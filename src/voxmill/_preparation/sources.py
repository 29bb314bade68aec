"""Hashing what each row is made from, while reading as few files as is safe.

A file's *stamp* is a hash of its path, size and times. The store's hash cache knows the hash of the
contents that went with each stamp, so a file that has kept its stamp is not read again.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, repeat
from stat import S_ISREG
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from voxmill._audio.clips import CLIP_COLUMNS, Clip, clips_of
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import hash64
from voxmill._corpus.corpus import Corpus
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath, is_url, joined
from voxmill._storage.reading import is_file_column, look_up, missing_file
from voxmill._store.hash_cache import HashCache
from voxmill._store.source_audio import row_key

UNKNOWN = 0  # the hash of a file that has yet to be read
_WHOLE_FILE = Clip()[1:]
_BYTES_A_SECOND = 32_000  # to guess the size of a segment
# A file changed as lately as this could change again within one tick of its file system's clock.
_SETTLED_NANOSECONDS = 2 * 10**9


class Sources:
    """The hash of each row's cell or file, for each column that features use, as far as known."""

    def __init__(self, corpus: Corpus, hash_cache: HashCache) -> None:
        self.corpus, self.hash_cache = corpus, hash_cache
        self.hashes: dict[str, Array] = {}
        self.sizes = np.zeros(len(corpus.table), np.int64)  # the bytes in each row's files
        self._stamps: dict[str, Array] = {}  # by column; 0 where one is not to be trusted

    def look_up(self, columns: Iterable[str], skipping: Collection[int] = ()) -> dict[int, str]:
        """Hash cells, and look files up by their stamps. Return the problems of missing files."""
        table = self.corpus.table
        problems: dict[int, str] = {}
        for column in [column for column in columns if column not in self.hashes]:
            if not is_file_column(column):
                self.hashes[column] = _cell_hashes(table, column)
                continue
            stamper = _Stamper(self.corpus, column)
            stamps, sizes = stamper.plain_files()
            self.sizes += sizes
            left_out = np.array([*skipping, *problems], np.int64)
            for row, clip in stamper.clips(np.setdiff1d(np.flatnonzero(stamps == 0), left_out)):
                try:
                    stamps[row], size = stamper.stamp(clip)
                    self.sizes[row] += size
                except DataError as error:
                    problems[row] = str(error)
            self._stamps[column] = stamps
            self.hashes[column] = self.hash_cache.hashes(stamps)
        return problems

    def as_table(self) -> pa.Table:
        """Return all that is known of the rows' files, for `restore`."""
        hashes = {f"hashes {column}": self.hashes[column] for column in self._stamps}
        stamps = {f"stamps {column}": values for column, values in self._stamps.items()}
        return pa.table({"sizes": self.sizes, **hashes, **stamps})

    def restore(self, table: pa.Table) -> None:
        self.sizes = table["sizes"].to_numpy().copy()
        for name in table.column_names[1:]:
            kind, _, column = name.partition(" ")
            known = self.hashes if kind == "hashes" else self._stamps
            known[column] = table[name].to_numpy().copy()

    def keys(self, columns: Iterable[str], rows: Array) -> Array:
        """Return these rows' keys, for a feature made from these columns."""
        return row_key(self.hashes[column][rows] for column in columns)

    def unread(self, columns: Iterable[str], rows: Array) -> Array:
        """Say for each row whether any of its files in these columns has yet to be hashed."""
        unread = np.zeros(len(rows), bool)
        for column in filter(is_file_column, columns):
            unread |= self.hashes[column][rows] == UNKNOWN
        return unread

    def use_stamps_as_hashes(self, rows: Array) -> list[Array]:
        """Know files by their stamps, if it is fatal to read them. Return `stamped_hashes`."""
        for column, stamps in self._stamps.items():
            stamper = _Stamper(self.corpus, column)
            for row, clip in stamper.clips(rows[self.unread([column], rows)]):
                with suppress(DataError):
                    stamps[row] = self.hashes[column][row] = stamper.stamp(clip)[0]
        return self.stamped_hashes(rows)

    def learn(self, hashes: Mapping[int, Mapping[str, int]]) -> list[Array]:
        """Take in the hashes of rows whose files have been read, and return `stamped_hashes`."""
        for row, own in hashes.items():
            for column, value in own.items():
                self.hashes[column][row] = value
        return self.stamped_hashes(np.array(list(hashes), np.int64))

    def stamped_hashes(self, rows: Array | slice = slice(None)) -> list[Array]:
        """Return which stamp goes with which hash, for the hash cache."""
        return [np.stack([s[rows], self.hashes[c][rows]], 1) for c, s in self._stamps.items()]


class FileStates:
    """What tells whether files have changed. Their names start at `root`, as a `column`'s do."""

    def __init__(self, root: AnyPath, listings: FolderCache[Any], column: str = AUDIO) -> None:
        self._root, self._listings, self._column = str(root), listings, column
        self._settled = time.time_ns() - _SETTLED_NANOSECONDS
        self._is_remote = is_url(self._root)

    def of_all(self, names: Collection[str]) -> str:
        """Hash some files' states, or return "" if it is too soon to say."""
        running = xxhash.xxh3_128()
        self.ask_about(names)
        for name in names:
            try:
                state = self.describe(name)[0]
            except DataError as error:
                state = str(error)
            if not state:
                return ""
            running.update(state.encode(errors="surrogatepass"))
        return running.hexdigest()

    def ask_about(self, names: Iterable[str]) -> None:
        """Have the objects that no listing describes looked up now, many at once."""
        paths = (joined(self._root, name) for name in names if self._is_remote or ":" in name)
        self._listings.ask_about(filter(is_url, paths))

    def describe(self, name: str | None) -> tuple[str, int]:
        """Return what changes with a file's contents, or "" if that is too soon to say."""
        if name and (self._is_remote or ":" in name) and is_url(url := joined(self._root, name)):
            if (info := self._listings.object_info(url)) is None:
                raise missing_file(self._column, name)
            return f"{url}|{tuple(info)}", info.size
        path, status = look_up(self._root, self._column, name)
        return self._state(path, status), status.st_size

    def _state(self, path: str, status: os.stat_result) -> str:
        modified, changed = status.st_mtime_ns, status.st_ctime_ns
        if modified >= self._settled or changed >= self._settled:
            return ""
        return f"{path}|{status.st_size} {modified} {changed} {status.st_ino}"


class _Stamper(FileStates):
    """What gives the files of one column their stamps, and roughly their sizes in bytes."""

    def __init__(self, corpus: Corpus, column: str) -> None:
        super().__init__(corpus.root, corpus.listings, column)
        self._corpus = corpus
        self._latest: tuple[str | None, str, int] = "", "", 0  # a file, its state and its size

    def clips(self, rows: Array) -> Iterator[tuple[int, Clip]]:
        if len(rows):
            table = self._corpus.table.take(rows)
            if self._column in table.column_names:
                self.ask_about(table[self._column].unique().drop_null().to_pylist())
            cells = cells_of(table, self._column)
            for row, cell in zip(rows.tolist(), cells, strict=True):
                yield row, cell if isinstance(cell, Clip) else Clip(cell)

    def plain_files(self) -> tuple[Array, Array]:
        """Stamp whole, settled files on a disk, in a loop fit for millions. Other rows get 0."""
        table = self._corpus.table
        stamps, sizes = np.zeros(len(table), np.uint64), np.zeros(len(table), np.int64)
        has_parts = self._column == AUDIO and set(CLIP_COLUMNS.names[1:]) & {*table.column_names}
        if self._is_remote or has_parts:
            return stamps, sizes
        prefix = joined(self._root, "")
        for row, name in enumerate(_strings(table, self._column)):
            try:
                path = name if name[0] == "/" else prefix + name
                status = os.stat(path)  # noqa: PTH116
            except (OSError, ValueError, TypeError, IndexError):
                continue
            if S_ISREG(status.st_mode) and (state := self._state(path, status)):
                stamps[row], sizes[row] = hash64(f"{self._column}|{state}"), status.st_size
        return stamps, sizes

    def stamp(self, clip: Clip) -> tuple[int, int]:
        """Stamp any clip, with its size. A command's output is never trusted."""
        if clip.command:
            return 0, 0
        if not clip.file or clip.file != self._latest[0]:
            self._latest = clip.file, *self.describe(clip.file)
        _, state, size = self._latest
        part = ""
        if clip[1:] != _WHOLE_FILE:
            seconds = (clip.end or 0) - (clip.start or 0)
            size = int(seconds * _BYTES_A_SECOND) if seconds > 0 else clip.size or 0
            part = f"|{clip}"
        return hash64(f"{self._column}|{state}{part}") if state else 0, size


def file_stamps(corpus: Corpus) -> Array:
    """Return what changes with each row's file: 0 if that cannot be told, and 1 if it has none."""
    stamper = _Stamper(corpus, AUDIO)
    stamps, _ = stamper.plain_files()
    for row, clip in stamper.clips(np.flatnonzero(stamps == 0)):
        try:
            stamps[row] = stamper.stamp(clip)[0]
        except DataError:
            stamps[row] = 1
    return stamps


def hashes_of(texts: pa.ChunkedArray, seed: int = 0) -> Array:
    """Return the `hash64` of each text. A missing one counts as a zero byte."""
    encoded = pa.table({"": texts.cast(pa.large_binary()).fill_null(b"\0")})
    hashes = map(xxhash.xxh3_64_intdigest, _strings(encoded, ""), repeat(seed))
    return np.fromiter(hashes, np.uint64, len(texts))


def _cell_hashes(table: pa.Table, column: str) -> Array:
    """Hash cells as `source_hash` does. Beside the texts, an empty one is 0 and changes no key."""
    if column not in table.column_names:
        return np.zeros(len(table), np.uint64)
    texts = table[column].cast(pa.large_string())
    seed = hash64(f"{column} of numbers" if pa.types.is_primitive(table[column].type) else column)
    hashes = np.maximum(hashes_of(texts, seed), np.uint64(1))
    if column not in (TEXT, RAW_TEXT):
        hashes[pc.equal(pc.utf8_trim_whitespace(texts), "").fill_null(True).to_numpy()] = 0
    return hashes


def cells_of(table: pa.Table, column: str) -> Iterator[Any]:
    """Yield each row's value or file, or for the audio its `Clip`. A missing column is empty."""
    if column == AUDIO:
        return clips_of(table)
    if column not in table.column_names:
        return repeat(None, len(table))
    if pa.types.is_primitive(table[column].type):
        return chain.from_iterable(each.to_pylist() for each in table[column].chunks)
    return _strings(table, column)


def _strings(table: pa.Table, column: str) -> Iterator[Any]:
    batches = table.select([column]).to_batches(2**14)
    return chain.from_iterable(each[0].to_numpy(zero_copy_only=False) for each in batches)
