"""Scanning: hashing what each row is made from, reading as few files as is safe."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, repeat
from stat import S_ISREG
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from voxmill._audio.clips import CLIP_COLUMNS, Clip, ClipReader, clips_of
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import hash64
from voxmill._corpus.corpus import Corpus, is_file_column
from voxmill._features.base import AUDIO
from voxmill._storage.paths import is_url, joined
from voxmill._storage.reading import look_up, missing_file
from voxmill._store.hash_cache import HashCache

UNKNOWN = 0  # the hash of a file that has yet to be read
_WHOLE, _BYTES_A_SECOND = Clip()[1:], 32_000
# A file changed as lately as this could change again within one tick of its file system's clock.
_SETTLED_NANOSECONDS = 2 * 10**9


class Sources:
    """For each column that features use, the hash of each row's text or file."""

    def __init__(self, corpus: Corpus, hash_cache: HashCache) -> None:
        self._corpus, self._hash_cache = corpus, hash_cache
        self.hashes: dict[str, Array] = {}
        self.sizes = np.zeros(len(corpus.table), np.int64)  # the bytes in each row's files
        # Hashes of each file's path, size and times; 0 if they are not to be trusted.
        self._stamps: dict[str, Array] = {}

    def scan(self, columns: Iterable[str], problems: dict[int, str]) -> None:
        """Hash texts, and look files up by their stamps. Missing files join `problems`."""
        table = self._corpus.table
        for column in [column for column in columns if column not in self.hashes]:
            if not is_file_column(column):
                self.hashes[column] = np.maximum(
                    hashes_of(table[column], hash64(column)), np.uint64(1)
                )
                continue
            stamp = _Stamper(self._corpus, column)
            found, sizes = stamp.plain_files(table)
            self.sizes += sizes
            rest = np.setdiff1d(np.flatnonzero(found == 0), np.array([*problems], np.int64))
            cells = cells_of(table.take(rest), column) if len(rest) else ()
            for row, cell in zip(rest.tolist(), cells, strict=True):
                try:
                    found[row], size = stamp(cell if isinstance(cell, Clip) else Clip(cell))
                    self.sizes[row] += size
                except DataError as error:
                    problems[row] = str(error)
            self._stamps[column], self.hashes[column] = found, self._hash_cache.hashes(found)

    def keys(self, columns: Iterable[str], rows: Array) -> Array:
        """Return these rows' keys, for a feature made from these columns."""
        keys: Array = np.bitwise_xor.reduce([self.hashes[column][rows] for column in columns])
        return keys

    def unread(self, columns: Iterable[str], rows: Array) -> Array:
        """Say for each row whether any of its files in these columns has yet to be hashed."""
        unread = np.zeros(len(rows), bool)
        for column in columns:
            unread |= self.hashes[column][rows] == UNKNOWN
        return unread

    def know_by_stamps(self, rows: Array) -> list[Array]:
        """Let stamps stand for the hashes of files that it is fatal to read, and return `pairs`."""
        for column, stamps in self._stamps.items():
            stamp, unread = _Stamper(self._corpus, column), rows[self.unread([column], rows)]
            for row, cell in zip(
                unread, cells_of(self._corpus.table.take(unread), column), strict=True
            ):
                with suppress(DataError):
                    clip = cell if isinstance(cell, Clip) else Clip(cell)
                    stamps[row] = self.hashes[column][row] = stamp(clip)[0]
        return self.pairs(rows)

    def learn(self, hashes: Mapping[int, Mapping[str, int]]) -> list[Array]:
        """Take in the hashes of rows whose files have been read, and return their `pairs`."""
        for row, own in hashes.items():
            for column, value in own.items():
                self.hashes[column][row] = value
        return self.pairs(np.array(list(hashes), np.int64))

    def pairs(self, rows: Array | slice = slice(None)) -> list[Array]:
        """Return which stamp goes with which hash, for the ledger."""
        return [np.stack([s[rows], self.hashes[c][rows]], 1) for c, s in self._stamps.items()]


def source_hash(column: str, content: str | bytes) -> int:
    """Hash a text or a file. Each column has its own seed, so that keys can be joined by XOR."""
    return hash64(content, hash64(column)) or 1


def audio_hash(reader: ClipReader, clip: Clip) -> int:
    """Hash a clip, as `source_hash` does any other source."""
    return reader.hash(clip, hash64(AUDIO)) or 1


class _Stamper:
    """Gives a clip's stamp, and roughly its bytes. A command's output is never trusted."""

    def __init__(self, corpus: Corpus, column: str) -> None:
        self._corpus, self._column = corpus, column
        self._root, self._settled = str(corpus.root), time.time_ns() - _SETTLED_NANOSECONDS
        self._is_remote = is_url(self._root)
        self._latest: tuple[str | None, str, int] = "", "", 0

    def plain_files(self, table: pa.Table) -> tuple[Array, Array]:
        """Stamp whole, settled files on a disk, in a loop fit for millions. Other rows get 0."""
        stamps, sizes = np.zeros(len(table), np.uint64), np.zeros(len(table), np.int64)
        has_parts = self._column == AUDIO and set(CLIP_COLUMNS.names[1:]) & {*table.column_names}
        if self._is_remote or has_parts:
            return stamps, sizes
        prefix = joined(self._root, "")
        for row, name in enumerate(_strings(table, self._column)):
            try:
                status = os.stat(path := name if name[0] == "/" else prefix + name)  # noqa: PTH116
            except (OSError, ValueError, TypeError, IndexError):
                continue
            if S_ISREG(status.st_mode) and (state := self._state(path, status)):
                stamps[row], sizes[row] = hash64(f"{self._column}|{state}"), status.st_size
        return stamps, sizes

    def __call__(self, clip: Clip) -> tuple[int, int]:
        if clip.command:
            return 0, 0
        if not clip.file or clip.file != self._latest[0]:
            self._latest = clip.file, *self._describe(clip.file)
        (_, state, size), part = self._latest, ""
        if clip[1:] != _WHOLE:
            seconds = (clip.end or 0) - (clip.start or 0)
            size = int(seconds * _BYTES_A_SECOND) if seconds > 0 else clip.size or 0
            part = f"|{clip}"
        return hash64(f"{self._column}|{state}{part}") if state else 0, size

    def _describe(self, name: str | None) -> tuple[str, int]:
        """Return what changes with a file's contents, or "" if that is too soon to say."""
        if name and (self._is_remote or ":" in name) and is_url(url := joined(self._root, name)):
            if (facts := self._corpus.listings.facts(url)) is None:
                raise missing_file(self._column, name)
            return f"{url}|{tuple(facts)}", facts.size
        path, status = look_up(self._root, self._column, name)
        return self._state(path, status), status.st_size

    def _state(self, path: str, status: os.stat_result) -> str:
        modified, changed = status.st_mtime_ns, status.st_ctime_ns
        settled = modified < self._settled > changed
        return f"{path}|{status.st_size} {modified} {changed} {status.st_ino}" if settled else ""


def hashes_of(texts: pa.ChunkedArray, seed: int = 0) -> Array:
    """Return the `hash64` of each text. A missing one counts as a zero byte."""
    encoded = pa.table({"": texts.cast(pa.large_binary()).fill_null(b"\0")})
    hashes = map(xxhash.xxh3_64_intdigest, _strings(encoded, ""), repeat(seed))
    return np.fromiter(hashes, np.uint64, len(texts))


def cells_of(table: pa.Table, column: str) -> Iterator[Any]:
    """Yield each row's text or file, or for the audio its `Clip`."""
    return clips_of(table) if column == AUDIO else _strings(table, column)


def _strings(table: pa.Table, column: str) -> Iterator[Any]:
    batches = table.select([column]).to_batches(2**14)
    return chain.from_iterable(each[0].to_numpy(zero_copy_only=False) for each in batches)
