"""Reading one version of a store: its tables, and each feature through a `FeatureReader`.

The reader of shards on a disk is here, and the others are in `remote` and `plain_text`.
"""

import mmap
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from voxmill._base.arrays import Array, Spans, span_of, spans_of
from voxmill._base.hashing import hash64
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel
from voxmill._store.arrow_files import checked_file, map_file, numbers, read_table
from voxmill._store.manifest import (
    FEATURES,
    LOCATIONS,
    SHARDS,
    TABLES,
    DamagedError,
    Manifest,
    own_path,
    refuse,
)
from voxmill._store.shards import FeatureDirectory, read_header

_MOST_MAPPED = 16384  # Linux allows a process 65,530 mappings in all
# The rows' starts, checksums and keys. Python indexes a memoryview more quickly than an array.
_Header = tuple[memoryview, memoryview, Array]
# The mapped files by their numbers, and every shard's address and size, which are 0 until then.
_Mapped = tuple[dict[int, Array], Array, Array]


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


class ShardFile(NamedTuple):
    """A row of the table of shards."""

    fingerprint: str
    name: str
    size: int

    @property
    def path(self) -> str:
        """Its path within the store."""
        return f"{FEATURES}/{self.fingerprint}/{self.name}"


class Tables:
    """The tables of one version, each mapped and checked when it is first needed.

    The *index* describes the rows: their ids, texts, speakers and lengths. Where `rows` may be
    None, that means all of them.
    """

    def __init__(self, folder: AnyPath, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.directories = {
            name: FeatureDirectory(folder, f.fingerprint, f.dtype, f.shape, f.encoding)
            for name, f in manifest.features.items()
        }
        self._tables: dict[str, pa.Table] = {}
        self._columns: dict[tuple[str, str], Array] = {}

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            path = checked_file(self.folder / TABLES, self.manifest.tables[name])
            self._tables[name] = read_table(path, map_file(path))
        return self._tables[name]

    def numbers(self, column: str, table: str = "index") -> Array:
        """View a numeric column."""
        if (table, column) not in self._columns:
            self._columns[table, column] = numbers(self.table(table)[column])
        return self._columns[table, column]

    def places(self, name: str, rows: Any) -> tuple[Array, Array, Array]:
        """Return the shard that has each row of a feature, and its offset and size in bytes."""
        entry = self.manifest.features[name]
        if not entry.is_readable:
            refuse(f"read {name}", f"{name} as {entry.stored_as!r}")
        if entry.encoding == "flac":
            sizes = self.numbers(f"{name}_bytes", LOCATIONS)[rows]
        else:
            sizes = self.numbers(f"{name}_length")[rows] * self.directories[name].step_bytes
        shards = self.numbers(f"{name}_segment", LOCATIONS)[rows]
        return shards, self.numbers(f"{name}_offset", LOCATIONS)[rows], sizes

    @cached_property
    def shards(self) -> list[ShardFile]:
        """The shards in use. Elsewhere a shard is known by its number in this list."""
        shards = list(
            map(ShardFile, *(self.table(SHARDS)[c].to_pylist() for c in ShardFile._fields))
        )
        for shard in shards:
            own_path(self.folder, shard.path)
        return shards

    @property
    def column_names(self) -> list[str]:
        return list(self.table("index").column_names)

    def columns(self, names: Sequence[str], rows: Array | None) -> pa.Table:
        table = self.table("index").select(names)
        return table if rows is None else table.take(rows)

    def cell(self, column: str, row: int) -> Any:
        return self.table("index")[column][row].as_py()

    def ids(self, rows: Array) -> list[str]:
        bounds, text = self._id_buffers
        spans = zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]

    def id_hashes(self, rows: Array | None) -> Array:
        hashes = self.numbers("id_hash", LOCATIONS)
        return hashes if rows is None else hashes[rows]

    def hash_id(self, utterance: str) -> int:
        """Return what `id_hashes` would give for a row with this id."""
        return hash64(utterance)

    @cached_property
    def _id_buffers(self) -> tuple[Array, memoryview]:
        """The ids' offsets and bytes: for a batch, slicing these is quicker than Arrow's `take`."""
        _, bounds, text = self.table("index")["id"].chunk(0).buffers()
        return np.frombuffer(bounds, np.int64), memoryview(text)


class OpenShards:
    """A version's shards, whose headers are read and whose files are mapped when first needed.

    Where a row lies is taken from the store's tables, which are checked. So damage to a header can
    only make an intact row fail, and never a damaged one pass.
    """

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._headers: dict[int, _Header] = {}

    def path(self, shard: int) -> AnyPath:
        return self.tables.folder / self.tables.shards[shard].path

    def check(self, shards: Sequence[int], offsets: Sequence[int], rows: Iterable[Any]) -> None:
        """Raise DamagedError unless these are the bytes that were written at these places."""
        if new := [shard for shard in set(shards) if shard not in self._headers]:
            list(in_parallel(self._header, new, self.tables.folder))
        for shard, offset, data in zip(shards, offsets, rows, strict=True):
            starts, checksums, _ = self._headers[shard]
            row = bisect_right(starts, offset) - 1  # the last, since empty rows start there too
            if len(data) and (row < 0 or xxh3_64_intdigest(data) != checksums[row]):
                raise DamagedError(self.path(shard), "a row does not match its checksum")

    def keys_at(self, shard: int, offset: int) -> list[int]:
        """Return the keys of the rows that start at an offset. Empty rows share their start."""
        starts, _, keys = self._header(shard)
        return list(keys[np.asarray(starts) == offset].tolist())

    def _header(self, number: int) -> _Header:
        if number not in self._headers:
            shard = read_header(self.path(number), self.tables.shards[number].size)
            starts, sums = shard.bounds[:-1].astype(np.int64), shard.checksums.astype(np.uint64)
            self._headers[number] = starts.data, sums.data, shard.keys
        return self._headers[number]

    def slices(self, shards: list[int], offsets: list[int], sizes: list[int]) -> list[Array]:
        """Return the mapped bytes at these places."""
        files, _, _ = self._mapped
        if not files.keys() >= set(shards):
            files, _, _ = self._map(np.array(shards))
        places = zip(shards, offsets, sizes, strict=True)
        return [files[shard][at : at + size] for shard, at, size in places]

    def spans(self, shards: Array, offsets: Array) -> Spans:
        """Return spans that start at these offsets, and run to their mapped files' ends."""
        files, addresses, sizes = self._map(shards)
        return Spans(addresses[shards] + offsets, (sizes[shards] - offsets) * (offsets >= 0), files)

    def _map(self, shards: Array) -> _Mapped:
        """Map these shards too. Past a limit, start afresh: old mappings end with their use."""
        files, addresses, sizes = self._mapped
        if not addresses[shards].all():
            if len(files) >= _MOST_MAPPED:
                files, addresses, sizes = self._mapped = self._unmapped()
            for shard in set(shards[addresses[shards] == 0].tolist()):
                mapped = np.frombuffer(map_file(self.path(shard)), np.uint8)
                span = span_of(files.setdefault(shard, mapped))
                sizes[shard] = span.size
                addresses[shard] = span.address  # last, since other threads go by it
        return files, addresses, sizes

    def _unmapped(self) -> _Mapped:
        count = len(self.tables.shards)
        return {}, np.zeros(count, np.int64), np.zeros(count, np.int64)

    _mapped = cached_property(_unmapped)


class ShardReader(FeatureReader):
    """A reader of a feature that is kept in shards. A subclass says how to get their bytes."""

    def __init__(self, shards: OpenShards, name: str) -> None:
        self._shards, self._tables, self._name = shards, shards.tables, name
        self._directory = shards.tables.directories[name]

    def read(self, rows: Array) -> list[Array]:
        data = self._checked_bytes(rows)
        lengths = self._tables.numbers(f"{self._name}_length")[rows]
        return list(map(self._directory.decode, data, lengths.tolist()))

    @abstractmethod
    def _checked_bytes(self, rows: Array) -> list[Array]:
        """Return the rows' bytes, which `OpenShards.check` has passed."""

    def _places(self, rows: Array) -> list[list[int]]:
        """Return the rows' shards, offsets and sizes."""
        return [column.tolist() for column in self._tables.places(self._name, rows)]


class MappedReader(ShardReader):
    """A reader of shards on a disk. It checks each row once, and does not copy plain values."""

    def __init__(self, shards: OpenShards, name: str) -> None:
        super().__init__(shards, name)
        # These flags take memory only once they are set, and forked processes share them. So the
        # workers of one epoch pass on to those of the next which rows are checked.
        count = shards.tables.manifest.utterances
        self._checked = np.frombuffer(mmap.mmap(-1, max(1, count)), bool, count)
        _mapped_readers.add(self)

    def spans(self, rows: Array) -> Spans:
        if self._directory.encoding != "plain":
            return super().spans(rows)
        self._check(rows)
        shards = self._tables.numbers(f"{self._name}_segment", LOCATIONS)[rows]
        offsets = self._tables.numbers(f"{self._name}_offset", LOCATIONS)[rows]
        return self._shards.spans(shards, offsets)

    def _checked_bytes(self, rows: Array) -> list[Array]:
        self._check(rows)
        return self._shards.slices(*self._places(rows))

    def _check(self, rows: Array) -> None:
        if self._checked[rows].all():
            return
        new = rows[~self._checked[rows]]
        shards, offsets, sizes = self._places(new)
        self._shards.check(shards, offsets, self._shards.slices(shards, offsets, sizes))
        self._checked[new] = True


_mapped_readers: WeakSet[MappedReader] = WeakSet()


def check_again(folder: AnyPath) -> None:
    """Make this process check a store's rows anew, since some have been found damaged."""
    for reader in list(_mapped_readers):
        if reader._tables.folder == folder.absolute():
            reader._checked[:] = False
