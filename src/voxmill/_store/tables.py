"""The tables of one version of a store, and the index of its rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import checked_table, numbers
from voxmill._store.manifest import (
    FEATURES,
    INDEX,
    LOCATIONS,
    SHARDS,
    TABLES,
    Manifest,
    own_path,
    refuse,
)
from voxmill._store.shards import FeatureDirectory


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
    """The tables that a manifest names. Each is mapped and checked when it is first needed."""

    def __init__(self, folder: AnyPath, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.directories = {
            name: FeatureDirectory(folder, f.fingerprint, f.dtype, f.shape, f.encoding)
            for name, f in manifest.features.items()
        }
        self._tables: dict[str, pa.Table] = {}
        self._columns: dict[tuple[str, str], Array] = {}

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = checked_table(self.folder / TABLES, self.manifest.tables[name])
        return self._tables[name]

    def numbers(self, table: str, column: str) -> Array:
        """View a numeric column."""
        if (table, column) not in self._columns:
            self._columns[table, column] = numbers(self[table][column])
        return self._columns[table, column]

    def places(self, name: str, rows: Any) -> tuple[Array, Array, Array]:
        """Return the shard that has each row of a feature, and its offset and size in bytes."""
        entry = self.manifest.features[name]
        if not entry.is_readable:
            refuse(f"read {name}", f"{name} as {entry.stored_as!r}")
        if entry.encoding == "flac":
            sizes = self.numbers(LOCATIONS, f"{name}_bytes")[rows]
        else:
            sizes = self.numbers(INDEX, f"{name}_length")[rows] * self.directories[name].step_bytes
        shards = self.numbers(LOCATIONS, f"{name}_segment")[rows]
        return shards, self.numbers(LOCATIONS, f"{name}_offset")[rows], sizes

    @cached_property
    def shards(self) -> list[ShardFile]:
        """The shards in use. Elsewhere a shard is known by its number in this list."""
        shards = list(map(ShardFile, *(self[SHARDS][c].to_pylist() for c in ShardFile._fields)))
        for shard in shards:
            own_path(self.folder, shard.path)
        return shards


class Index:
    """The columns that describe a store's rows: ids, texts, speakers and lengths.

    Where `rows` may be None, that means all of them.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @property
    def column_names(self) -> list[str]:
        return list(self._tables[INDEX].column_names)

    def columns(self, names: Sequence[str], rows: Array | None) -> pa.Table:
        table = self._tables[INDEX].select(names)
        return table if rows is None else table.take(rows)

    def cell(self, column: str, row: int) -> Any:
        return self._tables[INDEX][column][row].as_py()

    def numbers(self, column: str) -> Array:
        return self._tables.numbers(INDEX, column)

    def ids(self, rows: Array) -> list[str]:
        bounds, text = self._id_buffers
        spans = zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]

    def id_hashes(self, rows: Array | None) -> Array:
        hashes = self._tables.numbers(LOCATIONS, "id_hash")
        return hashes if rows is None else hashes[rows]

    def hash_id(self, utterance: str) -> int:
        """Return what `id_hashes` would give for a row with this id."""
        return hash64(utterance)

    @cached_property
    def _id_buffers(self) -> tuple[Array, memoryview]:
        """The ids' offsets and bytes: for a batch, slicing these is quicker than Arrow's `take`."""
        _, bounds, text = self._tables[INDEX]["id"].chunk(0).buffers()
        return np.frombuffer(bounds, np.int64), memoryview(text)
