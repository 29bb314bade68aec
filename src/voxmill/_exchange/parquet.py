"""Writing a store's columns and raw features as Parquet files."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._exchange.writing import Export
from voxmill._features.base import AUDIO
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import is_file_column
from voxmill._store.columns import column_of
from voxmill._store.store import view_of

_GROUP_BYTES = 2**25  # the most in a row group, which a reader holds in memory
_GROUP_ROWS = 2**16
_GROUPS_IN_FILE = 16


def write(export: Export) -> str:
    import pyarrow.parquet as pq

    if AUDIO in view_of(export.store).snapshot.column_names:
        is_there = cache(lambda file: bool(file) and (export.audio.root / file).is_file())
        rows = np.flatnonzero([not c.command and is_there(c.file) for c in export.audio.clips()])
        list(export.unchanged_clips(rows))  # which raises if any has changed
    numbered = enumerate(_row_groups(export))
    for part, groups in groupby(numbered, lambda pair: pair[0] // _GROUPS_IN_FILE):
        _, first = next(groups)
        plain = [field.name for field in first.schema if not pa.types.is_list(field.type)]
        path = export.folder / f"part-{part:05}.parquet"
        with pq.ParquetWriter(path, first.schema, use_dictionary=plain) as writer:
            for table in chain([first], (table for _, table in groups)):
                writer.write_table(table)
                export.progress.advance(count=len(table))
    return 'Read it with datasets.load_dataset("parquet", data_dir=...), PyArrow, Polars or DuckDB.'


def _row_groups(export: Export) -> Iterator[pa.Table]:
    store, stored = export.store, export.settings.stored
    scalars = [name for name in export.features if stored[name].is_scalar]
    names = [name for name in export.features if name not in scalars]
    first = size = 0
    waiting: list[list[Array]] = []
    for last, row in enumerate(store, 1):
        waiting.append([row[name] for name in names])
        size += sum(values.nbytes for values in waiting[-1])
        if size >= _GROUP_BYTES or len(waiting) == _GROUP_ROWS or last == len(store):
            table = _with_absolute_paths(store[first:last].table, export.audio.root)
            for name, values in zip(names, zip(*waiting, strict=True), strict=True):
                table = table.append_column(name, _list_column(values))
            for name in scalars:
                table = table.append_column(name, column_of(view_of(store[first:last]), name))
            yield table
            first, size = last, 0
            waiting.clear()


def _with_absolute_paths(table: pa.Table, root: AnyPath) -> pa.Table:
    for at, name in enumerate(table.column_names):
        if is_file_column(name):
            paths = [file and (root / file).as_posix() for file in table[name].to_pylist()]
            table = table.set_column(at, name, pa.array(paths, pa.large_string()))
    return table


def _list_column(arrays: tuple[Array, ...]) -> pa.Array:
    joined = np.concatenate(arrays)
    values = pa.array(joined.ravel())
    for size in reversed(joined.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values)
