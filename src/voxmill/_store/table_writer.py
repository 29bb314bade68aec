"""Writing a version's tables, a block at a time, as `Tables` reads them."""

import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._storage.paths import AnyPath
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import checked_file, map_file, numbers, read_table, write_table
from voxmill._store.manifest import INDEX, LOCATIONS, SHARDS, TABLES, TableFile, whole_column

BLOCK_ROWS = 2**15  # in a store that has several blocks
_MOST_IN_ONE = 8  # blocks' worth of rows, up to which a store has only one
SHARDS_SCHEMA = pa.schema({"fingerprint": pa.string(), "name": pa.string(), "size": pa.int64()})

TableFiles = dict[str, list[TableFile]]  # by the name of their table


def write_file(store: AnyPath, table: pa.Table) -> TableFile:
    """Write one file of a table, which has reached the disk on return."""
    file = write_table(store / TABLES, table)
    sync(store / TABLES / file.name)
    return TableFile(file.name, file.size, len(table))


def read_file(store: AnyPath, file: TableFile) -> pa.Table:
    """Map one file of a table, and check it. Unlike `Tables`, this keeps nothing."""
    path = checked_file(store / TABLES, file)
    return read_table(path, map_file(path))


def write_rows(
    store: AnyPath, index: pa.Table, locations: pa.Table, shards: pa.Table
) -> TableFiles:
    """Write a whole store's rows: as one block, unless they are many."""
    block_rows = BLOCK_ROWS if len(index) > _MOST_IN_ONE * BLOCK_ROWS else len(index)
    starts = range(0, len(index), block_rows)
    blocks = [write_file(store, _copied(index, start, block_rows)) for start in starts]
    others = write_blocks(store, locations, shards, block_rows)
    return {INDEX: blocks} | others | write_lengths(store, blocks)


def write_blocks(
    store: AnyPath, locations: pa.Table, shards: pa.Table, block_rows: int | None = None
) -> TableFiles:
    """Write rows' locations in blocks, each of which numbers only the shards that it uses."""
    files: TableFiles = {LOCATIONS: [], SHARDS: []}
    rows = block_rows or BLOCK_ROWS
    for start in range(0, len(locations), rows):
        for name, file in write_locations(store, locations, shards, start, rows).items():
            files[name].append(file)
    return files


def write_locations(
    store: AnyPath, locations: pa.Table, shards: pa.Table, start: int, rows: int
) -> dict[str, TableFile]:
    """Write one block's locations, and the shards that they name."""
    block = _copied(locations, start, rows)
    names = [name for name in block.column_names if name.endswith("_segment")]
    used = np.unique(np.concatenate([np.empty(0, np.uint32), *(numbers(block[n]) for n in names)]))
    for name in names:
        own = used.searchsorted(numbers(block[name])).astype(np.uint32)
        block = block.set_column(block.column_names.index(name), name, pa.array(own))
    return {LOCATIONS: write_file(store, block), SHARDS: write_file(store, shards.take(used))}


def _copied(table: pa.Table, start: int, rows: int) -> pa.Table:
    """A slice would be written with padding from its neighbours, and so get another checksum."""
    return table if rows >= len(table) else table.take(np.arange(len(table))[start : start + rows])


def write_lengths(store: AnyPath, index: list[TableFile]) -> TableFiles:
    """Copy each column of lengths from an index's blocks to one file, for planning epochs."""
    if len(index) < 2:
        return {}
    first = read_file(store, index[0])
    names = [n for n in first.column_names if n == "samples" or n.endswith("_length")]
    names = [name for name in names if first[name].type == pa.int64()]
    total = sum(file.rows for file in index)
    with tempfile.TemporaryFile() as spool:
        columns: Mapping[str, Any] = dict(
            zip(names, np.memmap(spool, np.int32, "w+", shape=(len(names), total)), strict=True)
        )
        start, fitting = 0, set(names)
        for file in index:
            block = read_file(store, file)
            for name in list(fitting):
                values = numbers(block[name])
                if block[name].null_count or np.abs(values).max() >= 2**31:  # a corpus's own
                    fitting.remove(name)
                columns[name][start : start + file.rows] = values
            start += file.rows
        kept = (name for name in names if name in fitting)
        return {whole_column(n): [write_file(store, pa.table({n: columns[n]}))] for n in kept}
