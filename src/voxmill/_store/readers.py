"""Reading a stored feature: the interface, and the reader of shards on a disk.

The other readers are in `remote` and `plain_text`. `Snapshot` chooses one for each feature.
"""

import mmap
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
from xxhash import xxh3_64_intdigest

from voxmill._base.arrays import Array, Spans, span_of, spans_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel
from voxmill._store.arrow_files import map_file
from voxmill._store.manifest import INDEX, LOCATIONS, DamagedError
from voxmill._store.shards import read_header
from voxmill._store.tables import Tables

_MOST_MAPPED = 16384  # Linux allows a process 65,530 mappings in all


class FeatureReader(ABC):
    """The way to one feature's values, however they are stored. Threads may share it.

    It raises DamagedError rather than give values that are not as they were written.
    """

    @abstractmethod
    def read(self, rows: Array) -> list[Array]:
        """Return each row's values, read-only."""

    def spans(self, rows: Array) -> Spans:
        """Say where in memory each row's values start, for a kernel that copies them to a batch."""
        return spans_of(self.read(rows))


class _Header(NamedTuple):
    """What is kept of a shard's header."""

    starts: memoryview  # in bytes. Python indexes a memoryview more quickly than an array
    checksums: memoryview
    keys: Array


class ShardHeaders:
    """The checksums and keys in a version's shards, each shard's read when first needed.

    Where a row lies is taken from the store's tables, which are checked. So damage to a header can
    only make an intact row fail, and never a damaged one pass.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._headers: dict[int, _Header] = {}

    def check(self, shards: Sequence[int], offsets: Sequence[int], rows: Iterable[Any]) -> None:
        """Raise DamagedError unless these are the bytes that were written at these places."""
        headers = self._with(shards)
        for shard, offset, data in zip(shards, offsets, rows, strict=True):
            starts, checksums, _ = headers[shard]
            row = bisect_right(starts, offset) - 1  # the last, since empty rows start there too
            if len(data) and (row < 0 or xxh3_64_intdigest(data) != checksums[row]):
                raise DamagedError(self.path(shard), "a row does not match its checksum")

    def keys_at(self, shard: int, offset: int) -> list[int]:
        """Return the keys of the rows that start at an offset. Empty rows share their start."""
        starts, _, keys = self._with([shard])[shard]
        return list(keys[np.asarray(starts) == offset].tolist())

    def path(self, shard: int) -> AnyPath:
        return self._tables.folder / self._tables.shards[shard].path

    def _with(self, shards: Sequence[int]) -> dict[int, _Header]:
        if new := [shard for shard in set(shards) if shard not in self._headers]:
            found = in_parallel(self._read, new, self._tables.folder)
            self._headers.update(zip(new, found, strict=True))
        return self._headers

    def _read(self, number: int) -> _Header:
        shard = read_header(self.path(number), self._tables.shards[number].size)
        starts, checksums = shard.bounds[:-1].astype(np.int64), shard.checksums.astype(np.uint64)
        return _Header(starts.data, checksums.data, shard.keys)


class ShardReader(FeatureReader):
    """A reader of a feature that is kept in shards. A subclass says how to get their bytes."""

    def __init__(self, tables: Tables, name: str, headers: ShardHeaders) -> None:
        self._tables, self._name, self._headers = tables, name, headers
        self._directory = tables.directories[name]

    def read(self, rows: Array) -> list[Array]:
        data = self._checked_bytes(rows)
        lengths = self._tables.numbers(INDEX, f"{self._name}_length")[rows]
        return list(map(self._directory.decode, data, lengths.tolist()))

    @abstractmethod
    def _checked_bytes(self, rows: Array) -> list[Array]:
        """Return the rows' bytes, which `ShardHeaders.check` has passed."""

    def _places(self, rows: Array) -> list[list[int]]:
        """Return the rows' shards, offsets and sizes."""
        return [column.tolist() for column in self._tables.places(self._name, rows)]


class _Mapped(NamedTuple):
    """The mappings of the moment, which are replaced together."""

    files: dict[int, Array]
    addresses: Array  # of every shard, or 0 if it is not mapped
    sizes: Array


class Mappings:
    """A version's shards in memory, each mapped when first needed, and a bounded number at once.

    When it is full it starts afresh, and each old mapping ends when nothing uses it.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def slices(self, shards: list[int], offsets: list[int], sizes: list[int]) -> list[Array]:
        """Return the bytes at these places."""
        files = self._mapped.files
        if not files.keys() >= set(shards):
            files = self._with(np.array(shards)).files
        return [
            files[n][at : at + size] for n, at, size in zip(shards, offsets, sizes, strict=True)
        ]

    def spans(self, shards: Array, offsets: Array) -> Spans:
        """Return spans that start at these offsets, and run to their files' ends."""
        files, addresses, sizes = self._with(shards)
        sizes = (sizes[shards] - offsets) * (offsets >= 0)  # nothing can be read before a file
        return Spans(addresses[shards] + offsets, sizes, files)

    def _with(self, shards: Array) -> _Mapped:
        mapped = self._mapped
        if mapped.addresses[shards].all():
            return mapped
        if len(mapped.files) >= _MOST_MAPPED:
            mapped = self._mapped = self._empty()
        for shard in set(shards[mapped.addresses[shards] == 0].tolist()):
            file = map_file(Path(self._tables.folder, self._tables.shards[shard].path))
            span = span_of(mapped.files.setdefault(shard, np.frombuffer(file, np.uint8)))
            mapped.sizes[shard] = span.size
            mapped.addresses[shard] = span.address  # last, since other threads go by it
        return mapped

    def _empty(self) -> _Mapped:
        return _Mapped({}, *np.zeros((2, len(self._tables.shards)), np.int64))

    _mapped = cached_property(_empty)


class MappedReader(ShardReader):
    """A reader of shards on a disk. It checks each row once, and does not copy plain values."""

    def __init__(
        self, tables: Tables, name: str, headers: ShardHeaders, mappings: Mappings
    ) -> None:
        super().__init__(tables, name, headers)
        self._mappings = mappings
        # These flags take memory only once they are set, and forked processes share them. So the
        # workers of one epoch pass on to those of the next which rows are checked.
        count = tables.manifest.utterances
        self._checked = np.frombuffer(mmap.mmap(-1, max(1, count)), bool, count)
        _mapped_readers.add(self)

    def spans(self, rows: Array) -> Spans:
        if self._directory.encoding != "plain":
            return super().spans(rows)
        self._check(rows)
        shards = self._tables.numbers(LOCATIONS, f"{self._name}_segment")[rows]
        offsets = self._tables.numbers(LOCATIONS, f"{self._name}_offset")[rows]
        return self._mappings.spans(shards, offsets)

    def _checked_bytes(self, rows: Array) -> list[Array]:
        self._check(rows)
        return self._mappings.slices(*self._places(rows))

    def _check(self, rows: Array) -> None:
        if self._checked[rows].all():
            return
        new = rows[~self._checked[rows]]
        shards, offsets, sizes = self._places(new)
        self._headers.check(shards, offsets, self._mappings.slices(shards, offsets, sizes))
        self._checked[new] = True


_mapped_readers: WeakSet[MappedReader] = WeakSet()


def check_again(folder: AnyPath) -> None:
    """Make this process check a store's rows anew, since some have been found damaged."""
    for reader in list(_mapped_readers):
        if reader._tables.folder == folder.absolute():
            reader._checked[:] = False
