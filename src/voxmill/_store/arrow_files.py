"""Arrow IPC files of one record batch, each named by its own checksum and read by mapping."""

import mmap
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import digest
from voxmill._storage.downloads import local_copy
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.reading import digest_file
from voxmill._storage.writing import temporary_path, write_atomically
from voxmill._store.manifest import DamagedError, StoredFile

SUFFIX = ".arrow"
_MOST_IN_MEMORY = 2**25  # bytes of a table, beyond which it is uploaded from a temporary file
_FIRST_LOOK = 2**14  # bytes
_MARK = b"ARROW1"  # at both ends of a file
_STREAM = 8  # where its messages start
_SCHEMA = 16  # where the first of them starts, after its length
_BATCH_HEADER = 2**11  # bytes, at most


class _HashingFile:
    """A file for Arrow to write to, which hashes what passes."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.hash = file, xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self._file.write(data)


def write_table(folder: AnyPath, table: pa.Table) -> StoredFile:
    """Write a table, which appears in one step. It has not yet been forced to the disk."""
    if not isinstance(folder, RemotePath) or table.nbytes < _MOST_IN_MEMORY:
        return write_and_map(folder, table)[0]
    with tempfile.TemporaryDirectory(prefix="voxmill-") as local:
        file = write_table(Path(local), table)
        RemotePath(folder.protocol, f"{folder.key}/{file.name}").upload(Path(local, file.name))
    return file


def write_and_map(folder: AnyPath, table: pa.Table) -> tuple[StoredFile, pa.Buffer]:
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


def map_file(path: AnyPath) -> pa.Buffer:
    """Map a whole file, or fetch it. The mapping holds no descriptor, and ends with its use."""
    try:
        if isinstance(path, RemotePath):
            return pa.py_buffer(path.read_bytes())
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None


def map_head(path: AnyPath, size: int, wanted: Callable[[pa.Buffer], int]) -> pa.Buffer:
    """Map a file, of which only the bytes up to `wanted(mapping)` need be real.

    `wanted` may look at the batch's structure, but not at its cells. On a disk too this reads far
    less than a whole mapping would, since the system reads ahead around each page that is touched.
    """
    sparse = mmap.mmap(-1, max(1, size))  # takes memory only where it is written

    def fetch_up_to(end: int) -> None:
        if sparse.tell() < min(end, size):
            sparse.write(_read_range(path, sparse.tell(), min(end, size)))

    fetch_up_to(_FIRST_LOOK)
    schema = int.from_bytes(sparse[_SCHEMA - 4 : _SCHEMA], "little")
    fetch_up_to(_SCHEMA + schema + _BATCH_HEADER)
    fetch_up_to(wanted(mapped := pa.py_buffer(sparse)))
    return mapped


def read_batch(mapped: pa.Buffer) -> pa.RecordBatch:
    """Return a file's batch, without copying it and without looking at the file's end."""
    return pa.ipc.open_stream(mapped.slice(min(_STREAM, mapped.size))).read_next_batch()


def is_whole(path: AnyPath, size: int) -> bool:
    """Say whether a file ends as it should, and so has not been cut off."""
    return _read_range(path, max(0, size - len(_MARK)), size) == _MARK


def _read_range(path: AnyPath, start: int, end: int) -> bytes:
    if isinstance(path, RemotePath):
        return path.read_range(start, end)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


def on_this_machine(folder: AnyPath, file: StoredFile) -> Path:
    """Return a store's file, or if it is remote a checked copy."""
    path = folder / file.name
    if not isinstance(path, RemotePath):
        return path
    if copy := local_copy(path.stem, lambda: path.open("rb")):
        return copy
    raise DamagedError(path, "it is missing, or does not match its checksum")


def intact_copy(folder: AnyPath, file: StoredFile) -> Path | None:
    """Return a store's file on this machine, unless it is missing or damaged."""
    with suppress(DataError):
        if is_intact(path := on_this_machine(folder, file)):
            return path
    return None


def checked_file(folder: AnyPath, file: StoredFile) -> Path:
    """Return a store's file on this machine, once it has been seen to match its checksum."""
    path = on_this_machine(folder, file)
    check(path, map_file(path))
    return path


def check(path: AnyPath, mapped: pa.Buffer) -> None:
    if digest(mapped) != path.stem:
        raise DamagedError(path, "it does not match its checksum")


def read_table(path: AnyPath, mapped: pa.Buffer) -> pa.Table:
    """Return a file's table, without copying it."""
    try:
        reader = pa.ipc.open_file(mapped)
        batches = [reader.get_batch(i) for i in range(reader.num_record_batches)]
        return pa.Table.from_batches(batches, reader.schema)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DamagedError(path, str(error)) from None


def is_intact(path: AnyPath) -> bool:
    """Say whether a file is there, can be read, and has the checksum that its name gives."""
    try:
        return digest_file(path) == path.stem
    except PermissionError:
        raise
    except OSError:
        return False


def numbers(column: pa.ChunkedArray) -> Array:
    """View a mapped column of integers or floats."""
    kind = column.type  # Arrow's "float" has 32 bits, and NumPy's 64
    dtype = np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind))
    if column.num_chunks != 1:
        return np.asarray(column.to_numpy(), dtype)
    chunk = column.chunk(0)
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
