"""Sorting and joining more than fits in memory, which DuckDB does in a temporary folder."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError

# Megabytes, beyond which DuckDB spills to the disk. Very long rows may need more than the first.
_MEMORY = (128, 512, 2048)
_IN_MEMORY = 2**20  # pairs, up to which NumPy sorts them
_AT_ONCE = 2**16  # rows of a result


def give_back_memory() -> None:
    """Allocators keep what one stage has freed, and the next stage's peak would come on top."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


class Scratch(tempfile.TemporaryDirectory[str]):
    """A temporary folder of tables, each in numbered Parquet files, which SQL can read by name.

    Each use first gives back freed memory, or a pass over many files would pile that up.
    """

    def __init__(self) -> None:
        super().__init__(prefix="voxmill-", ignore_cleanup_errors=True)

    def path(self, name: str, number: int = 0) -> Path:
        return Path(self.name, f"{name}-{number:06}.parquet")

    def write(self, name: str, number: int, table: pa.Table) -> None:
        import pyarrow.parquet as pq

        give_back_memory()
        with self._naming_failure():
            pq.write_table(table.combine_chunks(), self.path(name, number), compression="lz4")

    def read(
        self, name: str, number: int = 0, columns: Sequence[str] | None = None, where: Any = None
    ) -> pa.Table:
        import pyarrow.parquet as pq

        give_back_memory()
        path = self.path(name, number)
        if where is not None:
            return pq.read_table(path, columns=columns, filters=where).combine_chunks()
        with pq.ParquetFile(path) as file:
            return file.read(columns, use_threads=False).combine_chunks()

    def schema(self, name: str, number: int = 0) -> pa.Schema:
        import pyarrow.parquet as pq

        return pq.read_schema(self.path(name, number))

    def remove(self, name: str) -> None:
        for path in self._files_of(name):
            path.unlink()

    def query(self, sql: str, tables: Sequence[str], *, into: str, number: int = 0) -> None:
        """Run a query on some of the tables, and keep its result as another."""
        import duckdb

        for megabytes in _MEMORY:
            try:
                with self._connected(tables, megabytes) as database:
                    database.sql(sql).write_parquet(str(self.path(into, number)))
                return
            except duckdb.OutOfMemoryException as error:
                failure = str(error).partition("\n")[0]
        raise DataError(f"Cannot sort the corpus's rows: {failure}. Is there room in {self.name}?")

    def batches(self, name: str, number: int = 0) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self.path(name, number), pre_buffer=False) as file:
            for group in range(file.num_row_groups):  # or it keeps those that it has read
                yield from file.iter_batches(_AT_ONCE, [group], use_threads=False)

    def count(self, name: str) -> int:
        import pyarrow.parquet as pq

        return sum(pq.read_metadata(path).num_rows for path in self._files_of(name))

    def _files_of(self, name: str) -> list[Path]:
        return sorted(Path(self.name).glob(f"{name}-*.parquet"))

    @contextmanager
    def _connected(self, tables: Sequence[str], megabytes: int) -> Iterator[Any]:
        import duckdb

        give_back_memory()
        settings: Mapping[str, Any] = {
            "memory_limit": f"{megabytes}MB",
            "threads": 1,  # each would need memory of its own
            "temp_directory": str(Path(self.name, "spilled")),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        with self._naming_failure(duckdb.IOException), duckdb.connect(config={**settings}) as own:
            own.execute("SET enable_progress_bar = false")
            for name in tables:
                files = [str(path) for path in self._files_of(name)]
                own.read_parquet(files, union_by_name=True).create_view(name)
            yield own

    @contextmanager
    def _naming_failure(self, kind: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            raise DataError(
                f"Cannot write temporary files in {Path(self.name).parent}: {error}. Make room, "
                "or set TMPDIR to a folder on a larger disk."
            ) from None


class KeyTable:
    """Pairs of 64-bit numbers, sorted by key and then by value. Many are kept in mapped files."""

    def __init__(self, batches: Iterable[Array]) -> None:
        """Each batch has the shape (pairs, 2)."""
        runs = _runs(batches)
        first, second = next(runs), next(runs, None)
        if second is None:
            self.keys, self.values = first[np.lexsort(first.T[::-1])].T.copy()
        else:
            self.keys, self.values = _sorted_on_disk(chain([first, second], runs))

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Array, missing: int = 0) -> Array:
        """Return each key's least value."""
        if not len(self):
            return np.full(len(keys), missing, np.uint64)
        order = np.argsort(keys)  # so that the search goes through the file once
        at = np.empty(len(keys), np.int64)
        at[order] = np.minimum(self.keys.searchsorted(keys[order]), len(self) - 1)
        return np.where(self.keys[at] == keys, self.values[at], np.uint64(missing))

    def repeats(self) -> Iterator[int]:
        """Yield the place of each pair whose key the next has too."""
        for start in range(0, len(self), _IN_MEMORY):
            own = self.keys[start : start + _IN_MEMORY + 1]
            yield from (start + np.flatnonzero(own[1:] == own[:-1])).tolist()


def _runs(batches: Iterable[Array]) -> Iterator[Array]:
    """Join batches into runs that fit in memory. There is always one."""
    held, count = [np.empty((0, 2), np.uint64)], 0
    for batch in batches:
        if count and count + len(batch) > _IN_MEMORY:
            yield np.concatenate(held)
            held, count = [], 0
        held.append(batch)
        count += len(batch)
    yield np.concatenate(held)


def _sorted_on_disk(runs: Iterable[Array]) -> Array:
    scratch = Scratch()
    with scratch, tempfile.TemporaryFile() as file:
        for number, run in enumerate(runs):
            scratch.write("pairs", number, pa.table({"key": run[:, 0], "value": run[:, 1]}))
        scratch.query("SELECT key, value FROM pairs ORDER BY key, value", ["pairs"], into="sorted")
        for column in range(2):
            for batch in scratch.batches("sorted"):
                file.write(batch[column].to_numpy())
        file.flush()
        return np.asarray(np.memmap(file, np.uint64, "r").reshape(2, -1))
