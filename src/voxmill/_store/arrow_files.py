"""Arrow IPC files of one record batch, each named by its own checksum and read by mapping."""

import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from voxmill._io.arrays import Array
from voxmill._io.files import temporary_path, write_atomically
from voxmill._io.hashing import digest, digest_file
from voxmill._io.local_copies import local_copy
from voxmill._io.paths import RemotePath
from voxmill._store.manifest import DamagedError, StoredFile

SUFFIX = ".arrow"
_FIRST_LOOK = 2**15  # bytes, at each end of a file
_TRAILER = 10  # bytes: the footer's length, and Arrow's mark
_BATCH_HEADER = 2**12  # bytes, at most


class _HashingFile:
    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.hash = file, xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._file.write(data)


def write_table(folder: Path, table: pa.Table) -> StoredFile:
    """Write a table, which appears in one step. It has not yet been forced to the disk."""
    return write_and_map(folder, table)[0]


def write_and_map(folder: Path, table: pa.Table) -> tuple[StoredFile, pa.Buffer]:
    """Write a table, and return the file's bytes too."""
    if isinstance(folder, RemotePath):
        _serialise(table, memory := pa.BufferOutputStream())
        data = memory.getvalue()
        stored = StoredFile(digest(data) + SUFFIX, data.size)
        write_atomically(folder / stored.name, data.to_pybytes())
        return stored, data
    with temporary_path(folder) as temporary:
        with temporary.open("wb") as file:
            _serialise(table, sink := _HashingFile(file))
            stored = StoredFile(sink.hash.hexdigest() + SUFFIX, file.tell())
        if not is_intact(folder / stored.name):
            temporary.replace(folder / stored.name)
    return stored, map_file(folder / stored.name)


def _serialise(table: pa.Table, sink: Any) -> None:
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def map_file(path: Path) -> pa.Buffer:
    """Map a whole file, or fetch it. The mapping holds no descriptor, and ends with its use."""
    try:
        if isinstance(path, RemotePath):
            return pa.py_buffer(path.read_bytes())
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None


def map_head(path: Path, size: int, wanted: Callable[[pa.Buffer], int]) -> pa.Buffer:
    """Map a file, of which only the bytes up to `wanted(mapping)` need be real.

    `wanted` may look at the table's structure, but not at its cells. On a disk too this reads far
    less than a whole mapping would, since the system reads ahead around each page that is touched.
    """
    if size < 4 * _FIRST_LOOK:
        return map_file(path)
    sparse = mmap.mmap(-1, size)  # takes memory only where it is written

    def fetch(*spans: tuple[int, int]) -> None:
        ranges = [(max(0, start), min(size, end)) for start, end in spans if start < end]
        for (start, _), data in zip(ranges, _read_ranges(path, ranges), strict=True):
            sparse[start : start + len(data)] = data

    fetch((0, _FIRST_LOOK), (size - _FIRST_LOOK, size))
    footer = int.from_bytes(sparse[-_TRAILER:][:4], "little") + _TRAILER
    head = max(_FIRST_LOOK, footer + _BATCH_HEADER)  # the schema is at both ends
    fetch((_FIRST_LOOK, head), (size - footer, size - _FIRST_LOOK))
    mapped = pa.py_buffer(sparse)
    fetch((head, wanted(mapped)))
    return mapped


def _read_ranges(path: Path, ranges: list[tuple[int, int]]) -> Sequence[bytes]:
    if isinstance(path, RemotePath):
        return path.service.read_ranges([(path.key, start, end) for start, end in ranges])
    if not ranges:
        return []
    found = []
    with path.open("rb", buffering=0) as file:
        for start, end in ranges:
            file.seek(start)
            found.append(file.read(max(0, end - start)))
    return found


def on_this_machine(folder: Path, file: StoredFile) -> Path:
    """Return a store's file, or if it is remote a checked copy."""
    path = folder / file.name
    if not isinstance(path, RemotePath):
        return path
    if copy := local_copy(path.stem, path.open):
        return copy
    raise DamagedError(path, "it is missing, or does not match its checksum")


def read_table(path: Path, mapped: pa.Buffer | None = None) -> pa.Table:
    """Return a file's table, without copying it."""
    try:
        reader = pa.ipc.open_file(map_file(path) if mapped is None else mapped)
        batches = [reader.get_batch(i) for i in range(reader.num_record_batches)]
        return pa.Table.from_batches(batches, reader.schema)
    except (pa.ArrowException, OSError) as error:
        raise DamagedError(path, str(error)) from None


def is_intact(path: Path) -> bool:
    """Say whether a file is there, can be read, and has the checksum that its name gives."""
    try:
        return digest_file(path) == path.stem
    except PermissionError:
        raise
    except OSError:
        return False


def numbers(column: pa.ChunkedArray) -> Array:
    """View a mapped column of integers or floats."""
    dtype = np.dtype(str(column.type))
    if column.num_chunks != 1:
        return np.asarray(column.to_numpy(), dtype)
    chunk = column.chunk(0)
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
