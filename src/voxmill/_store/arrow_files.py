"""Arrow IPC files of one record batch, each named by its own checksum and read by mapping."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from voxmill._io.arrays import Array
from voxmill._io.files import temporary_path
from voxmill._io.hashing import digest
from voxmill._store.manifest import StoredFile, damaged

SUFFIX = ".arrow"


class _HashingFile:
    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.hash = file, xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._file.write(data)


def write_table(folder: Path, table: pa.Table) -> StoredFile:
    """Write a table, which appears in one step. It has not yet been forced to the disk."""
    with temporary_path(folder) as temporary:
        with temporary.open("wb") as file:
            sink = _HashingFile(file)
            with pa.ipc.new_file(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
            stored = StoredFile(sink.hash.hexdigest() + SUFFIX, file.tell())
        if not is_intact(folder / stored.name):
            temporary.replace(folder / stored.name)
    return stored


def map_file(path: Path) -> pa.Buffer:
    """Map a whole file. The mapping holds no descriptor, and ends with its last user."""
    try:
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    except FileNotFoundError:
        raise damaged(path, "it is missing") from None


def read_table(path: Path, mapped: pa.Buffer | None = None) -> pa.Table:
    """Return a file's table, without copying it."""
    try:
        reader = pa.ipc.open_file(map_file(path) if mapped is None else mapped)
        batches = [reader.get_batch(i) for i in range(reader.num_record_batches)]
        return pa.Table.from_batches(batches, reader.schema)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, str(error)) from None


def is_intact(path: Path) -> bool:
    """Say whether a file is there and has the checksum that its name gives."""
    return path.is_file() and path.stat().st_size > 0 and digest(map_file(path)) == path.stem


def numbers(column: pa.ChunkedArray) -> Array:
    """View a mapped column of integers or floats."""
    dtype = np.dtype(str(column.type))
    if column.num_chunks != 1:
        return np.asarray(column.to_numpy(), dtype)
    chunk = column.chunk(0)
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
