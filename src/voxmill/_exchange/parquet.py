"""Writing a store's columns and raw features as Parquet files."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import clips_of
from voxmill._base.arrays import Array
from voxmill._base.progress import Progress
from voxmill._corpus.rows import names_files
from voxmill._exchange.changed_audio import corpus_root, require_unchanged
from voxmill._exchange.recordings import exported_features
from voxmill._features.base import AUDIO
from voxmill._store.store import Store, view_of

_GROUP_BYTES, _GROUP_ROWS = 2**25, 2**16  # at most, which a reader holds in memory
_GROUPS_IN_FILE = 16


def write_parquet(store: Store, folder: Path, progress: Progress) -> str:
    import pyarrow.parquet as pq

    if AUDIO in view_of(store).snapshot.column_names:
        require_unchanged(store, _with_audio(store))
    numbered = enumerate(_groups(store))
    for part, groups in groupby(numbered, lambda pair: pair[0] // _GROUPS_IN_FILE):
        _, first = next(groups)
        plain = [field.name for field in first.schema if not pa.types.is_list(field.type)]
        path = folder / f"part-{part:05}.parquet"
        with pq.ParquetWriter(path, first.schema, use_dictionary=plain) as writer:
            for table in chain([first], (table for _, table in groups)):
                writer.write_table(table)
                progress.advance(len(table))
    return 'Read it with datasets.load_dataset("parquet", data_dir=...), PyArrow, Polars or DuckDB.'


def _with_audio(store: Store) -> Array:
    """Return the positions of the rows whose paths lead to a file."""
    root = corpus_root(store)
    is_there = cache(lambda file: bool(file) and (root / file).is_file())
    return np.flatnonzero([not c.command and is_there(c.file) for c in clips_of(store.table)])


def _groups(store: Store) -> Iterator[pa.Table]:
    names, first, size = exported_features(store), 0, 0
    waiting: list[list[Array]] = []
    for last, row in enumerate(store, 1):
        waiting.append([row[name] for name in names])
        size += sum(values.nbytes for values in waiting[-1])
        if size >= _GROUP_BYTES or len(waiting) == _GROUP_ROWS or last == len(store):
            table = _with_whole_paths(store[first:last].table, corpus_root(store))
            for name, values in zip(names, zip(*waiting, strict=True), strict=True):
                table = table.append_column(name, _lists(values))
            yield table
            first, size, waiting = last, 0, []


def _with_whole_paths(table: pa.Table, root: Path) -> pa.Table:
    for at, name in enumerate(table.column_names):
        if names_files(name):
            paths = [file and (root / file).as_posix() for file in table[name].to_pylist()]
            table = table.set_column(at, name, pa.array(paths, pa.large_string()))
    return table


def _lists(arrays: tuple[Array, ...]) -> pa.Array:
    joined = np.concatenate(arrays)
    values = pa.array(joined.ravel())
    for size in reversed(joined.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values)
