"""The tables of one version of a store, which say what its rows are and where their values lie.

A table is one file or several, end to end. Those of the index, the locations and the shards go
together: the nth file of each describes the nth *block* of rows. So a batch opens only the blocks
that its own rows are in, however large the store is.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.reading import in_parallel
from voxmill._store.arrow_files import checked_file, map_file, numbers, read_table
from voxmill._store.manifest import (
    FEATURES,
    INDEX,
    LOCATIONS,
    SHARDS,
    TABLES,
    Manifest,
    own_path,
    refuse,
    whole_column,
)
from voxmill._store.shards import FeatureDirectory

_FEW = 256  # rows, which are quicker to look up one by one than to group by their blocks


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
    """The tables of one version. Each file is mapped and checked when it is first needed.

    The *index* describes the rows: their ids, texts, speakers and lengths. Where `rows` may be
    None, that means all of them.
    """

    def __init__(self, folder: AnyPath, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.directories = {
            name: FeatureDirectory(folder, f.fingerprint, f.dtype, f.shape, f.encoding)
            for name, f in manifest.features.items()
        }
        self.block_starts = self._starts_of(INDEX)
        self._shard_starts = self._starts_of(SHARDS)
        self._is_one_block = len(self.block_starts) == 2
        self._files: dict[tuple[str, int], pa.Table] = {}
        self._columns: dict[tuple[str, str, int], Array] = {}
        self._id_buffers: dict[int, tuple[Array, memoryview]] = {}
        self._shards: dict[int, list[ShardFile]] = {}

    def _starts_of(self, name: str) -> Array:
        return np.cumsum([0, *(file.rows for file in self.manifest.tables.get(name, ()))])

    def file(self, name: str, number: int) -> pa.Table:
        """Return one of a table's files."""
        if (name, number) not in self._files:
            path = checked_file(self.folder / TABLES, self.manifest.tables[name][number])
            self._files[name, number] = read_table(path, map_file(path))
        return self._files[name, number]

    def table(self, name: str) -> pa.Table:
        """Return a whole table, without copying it."""
        count = len(self.manifest.tables[name])
        if count == 1:
            return self.file(name, 0)
        self._fetch(name, range(count))
        files = [self.file(name, number) for number in range(count)]
        return pa.concat_tables(files, promote_options="default")

    def numbers(self, column: str, rows: Any = None, table: str = INDEX) -> Array:
        """Return a numeric column at some rows, or whole. A whole one of lengths is not copied."""
        if self._is_one_block:
            values = self._column(table, column, 0)
            return values if rows is None else values[rows]
        if (whole := whole_column(column)) in self.manifest.tables and table == INDEX:
            values = self._column(whole, column, 0)
            return values if rows is None else values[rows].astype(np.int64)
        if rows is None:
            return numbers(self.table(table)[column])
        blocks, within = self._find(table, rows)
        kind = self._column(table, column, int(blocks[0]) if len(blocks) else 0).dtype
        if len(blocks) <= _FEW:
            places = zip(blocks.tolist(), within.tolist(), strict=True)
            found = np.array([self._column(table, column, b)[at] for b, at in places], kind)
            return found.reshape(np.shape(rows))
        found = np.empty(len(blocks), kind)
        for block, own in _by_block(blocks):
            found[own] = self._column(table, column, block)[within[own]]
        return found

    @cached_property
    def column_names(self) -> list[str]:
        return list(self.file(INDEX, 0).column_names)

    def columns(self, names: Sequence[str], rows: Array | None) -> pa.Table:
        if rows is None:
            return self.table(INDEX).select(names)
        if self._is_one_block or not len(rows):
            return self.file(INDEX, 0).select(names).take(rows)
        blocks, within = self._find(INDEX, rows)
        groups = list(_by_block(blocks))
        parts = [self.file(INDEX, block).select(names).take(within[own]) for block, own in groups]
        return pa.concat_tables(parts).take(np.argsort(np.concatenate([own for _, own in groups])))

    def cell(self, column: str, row: int) -> Any:
        block = int(self.block_starts.searchsorted(row, "right")) - 1
        return self.file(INDEX, block)[column][row - int(self.block_starts[block])].as_py()

    def ids(self, rows: Array) -> list[str]:
        if self._is_one_block:
            bounds, text = self._ids_of(0)
            spans = zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)
            return [str(text[start:end], "utf-8") for start, end in spans]
        ids = []
        for block, at in zip(*(each.tolist() for each in self._find(INDEX, rows)), strict=True):
            bounds, text = self._ids_of(block)
            ids.append(str(text[bounds[at] : bounds[at + 1]], "utf-8"))
        return ids

    def id_hashes(self, rows: Array | None) -> Array:
        return self.numbers("id_hash", rows, LOCATIONS)

    def hash_id(self, utterance: str) -> int:
        """Return what `id_hashes` would give for a row with this id."""
        return hash64(utterance)

    def places(self, name: str, rows: Any) -> tuple[Array, Array, Array]:
        """Return the shard that has each row of a feature, and its offset and size in bytes."""
        entry = self.manifest.features[name]
        if not entry.is_readable:
            refuse(f"read {name}", f"{name} as {entry.stored_as!r}")
        if f"{name}_bytes" in self._location_names:
            sizes = self.numbers(f"{name}_bytes", rows, LOCATIONS)
        else:
            lengths = self.numbers(f"{name}_length", rows).astype(np.int64, copy=False)
            sizes = lengths * self.directories[name].step_bytes
        offsets = self.numbers(f"{name}_offset", rows, LOCATIONS)
        return self.shard_numbers(name, rows), offsets, sizes

    def shard_numbers(self, name: str, rows: Any) -> Array:
        """Return the shard that has each row of a feature, as `shard` takes it."""
        own = self.numbers(f"{name}_segment", rows, LOCATIONS)
        if self._is_one_block:
            return own
        every = np.arange(self.manifest.utterances) if rows is None else rows
        blocks = self.block_starts.searchsorted(every, "right") - 1
        return np.asarray(own + self._shard_starts[blocks])

    def checksums(self, name: str, rows: Any) -> Array | None:
        """Return the checksums of rows' bytes, unless only their shards have those."""
        return self._if_located(f"{name}_checksum", rows)

    def keys(self, name: str, rows: Any) -> Array | None:
        """Return the hashes of rows' sources, unless only their shards have those."""
        return self._if_located(f"{name}_key", rows)

    @property
    def shard_count(self) -> int:
        """How many numbers of shards there are. A shard has one in each block that uses it."""
        return len(self._shards_of(0)) if self._is_one_block else int(self._shard_starts[-1])

    def shard(self, number: int) -> ShardFile:
        if self._is_one_block:
            return self._shards_of(0)[number]
        block = int(self._shard_starts.searchsorted(number, "right")) - 1
        return self._shards_of(block)[number - int(self._shard_starts[block])]

    @cached_property
    def shards(self) -> list[ShardFile]:
        """Every shard in use, by its number."""
        blocks = range(len(self.manifest.tables[SHARDS]))
        self._fetch(SHARDS, blocks)
        return [shard for block in blocks for shard in self._shards_of(block)]

    def _shards_of(self, block: int) -> list[ShardFile]:
        if block not in self._shards:
            table = self.file(SHARDS, block)
            shards = list(map(ShardFile, *(table[c].to_pylist() for c in ShardFile._fields)))
            for shard in shards:
                own_path(self.folder, shard.path)
            self._shards[block] = shards
        return self._shards[block]

    def _if_located(self, column: str, rows: Any) -> Array | None:
        return self.numbers(column, rows, LOCATIONS) if column in self._location_names else None

    @cached_property
    def _location_names(self) -> frozenset[str]:
        return frozenset(self.file(LOCATIONS, 0).column_names)

    def _column(self, table: str, column: str, number: int) -> Array:
        if (found := self._columns.get((table, column, number))) is None:
            found = numbers(self.file(table, number)[column])
            self._columns[table, column, number] = found
        return found

    def _ids_of(self, block: int) -> tuple[Array, memoryview]:
        """Return ids' offsets and bytes: for a batch, slicing is quicker than Arrow's `take`."""
        if block not in self._id_buffers:
            _, bounds, text = self.file(INDEX, block)["id"].chunk(0).buffers()
            self._id_buffers[block] = np.frombuffer(bounds, np.int64), memoryview(text)
        return self._id_buffers[block]

    def _find(self, table: str, rows: Any) -> tuple[Array, Array]:
        """Return each row's block, and its place in that."""
        rows = np.atleast_1d(rows)
        blocks = self.block_starts.searchsorted(rows, "right") - 1
        if isinstance(self.folder, RemotePath):
            self._fetch(table, np.unique(blocks).tolist())
        return blocks, rows - self.block_starts[blocks]

    def _fetch(self, table: str, files: Sequence[int]) -> None:
        """Open some of a table's files: in object storage, many at once."""
        if new := [number for number in files if (table, number) not in self._files]:
            list(in_parallel(lambda number: self.file(table, number), new, self.folder))


def _by_block(blocks: Array) -> Iterator[tuple[int, Array]]:
    """Yield each block, with the positions at which it is."""
    order = np.argsort(blocks, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        yield int(blocks[own[0]]), own
