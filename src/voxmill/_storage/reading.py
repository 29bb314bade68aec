"""Reading files, on a disk or in object storage, with errors that say why one cannot be read.

A fault in a file that a row names is a DataError, which rejects that row and does not stop the run.
"""

import errno
import gzip
import hashlib
import io
import mmap
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import xxhash

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError, UsageError
from voxmill._base.threads import run_in_order
from voxmill._storage.object_store import AT_ONCE
from voxmill._storage.paths import AnyPath, PathLike, RemotePath, as_path, is_url, joined

_WORTH_MAPPING = 2**24  # bytes
ALWAYS_UNPACKED = 2**24  # bytes, however small the packed file
MOST_PACKING = 100  # times the file's size, on top. Lists and speech shrink to a tenth or so
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL)
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def read_bytes(path: PathLike) -> bytes:
    """Read a file that the user gave, unpacking it if it is gzipped."""
    with open_given(path) as file:
        return file.read()


@contextmanager
def open_given(path: PathLike) -> Iterator[io.BufferedIOBase]:
    """Open a file that the user gave, as `open_unpacked` does, with errors that are for users."""
    try:
        file = open_unpacked(as_path(path))
    except OSError as error:
        reason = why_unreadable(path) or f"Cannot read {path}: {error.strerror}"
        raise UsageError(f"{reason}. Check the path.") from None
    with file:
        try:
            yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


def open_unpacked(path: AnyPath) -> io.BufferedIOBase:
    """Open a file, and unpack it as it is read if it is gzipped, whatever its name."""
    file = path.open("rb")
    return _LimitedGzip(file, path) if file.peek(2).startswith(b"\x1f\x8b") else file


class _LimitedGzip(gzip.GzipFile):
    """A gzip file that is refused once it unpacks to more than real data does."""

    def __init__(self, file: Any, path: AnyPath) -> None:
        self._path = path
        self._limit = sys.maxsize - 1  # a pipe has no size to go by
        if file.seekable():
            self._limit = ALWAYS_UNPACKED + MOST_PACKING * file.seek(0, os.SEEK_END)
            file.seek(0)
        super().__init__(fileobj=file)
        self.myfileobj = file  # so that closing one closes both

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(ALWAYS_UNPACKED), b""))
        data = super().read(min(size, self._limit + 1 - self.tell()))
        self._check(self.tell())
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._check(offset)
        return super().seek(offset, whence)

    def _check(self, position: int) -> None:
        if position > self._limit:
            raise DataError(
                f"{self._path}: the file unpacks to over {ALWAYS_UNPACKED // 2**20} MB and "
                f"{MOST_PACKING} times its size, which is the limit. If it is the right one, "
                "unpack it first."
            )


def digest_file(path: AnyPath) -> str:
    """Return the `digest` of a file of any size."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


class File(NamedTuple):
    """A file's contents, and what errors call it."""

    data: bytes
    name: str


def is_file_column(column: str) -> bool:
    return column.endswith("_file")


def read_named(root: AnyPath, column: str, name: str | None) -> File:
    return File(bytes(read_or_map(root, column, name)), str(name))


def read_or_map(root: AnyPath, column: str, name: str | None) -> Bytes:
    """Return the contents of the file that a row names. A large one is mapped."""
    if name and is_url(url := joined(root, name)):
        try:
            return as_path(url).read_bytes()
        except FileNotFoundError:
            raise missing_file(column, name) from None
    path, status = look_up(root, column, name)
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if status.st_size < _WORTH_MAPPING:
                return file.read()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise DataError(f"{name} cannot be read ({error.strerror}). Check the file") from None


def release_pages(data: Bytes) -> None:
    """Have what was read of a mapped file no longer count as this process's memory."""
    mapped = getattr(data, "obj", None)
    if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_DONTNEED)


def look_up(root: AnyPath | str, column: str, name: str | None) -> tuple[str, os.stat_result]:
    """Return the full path and the status of a file on a disk that a row names."""
    what = f"the {column.replace('_', ' ')}"
    if not name:
        raise DataError(f"{what} is not named. Add it to the line")
    path = joined(root, name)
    try:
        status = os.stat(path)  # noqa: PTH116
    except ValueError:  # a name that no file can have
        raise missing_file(column, name) from None
    except OSError as error:
        if reason := why_unreadable(path):
            raise DataError(f"{what} {name} cannot be read: {reason}. Restore it") from None
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise missing_file(column, name) from None
        raise DataError(f"{what} {name} cannot be read ({error.strerror}). Check it") from None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{what} {name} is not a file. Check the line")
    return path, status


def missing_file(column: str, name: str) -> DataError:
    what = column.replace("_", " ")
    return DataError(f"the {what} {name} is missing. Restore it, or remove the line")


def why_unreadable(path: PathLike) -> str | None:
    """Name the broken link or the permission that keeps a path from being read, if any does."""
    if is_url(path):
        url = as_path(path)
        if isinstance(url, RemotePath) and url.is_on_web and url.info() is None:
            return (
                f"{url} is no file. A web server's folders cannot be listed, so a corpus there is "
                "named by its list, or by its shards, as in a-{00..11}.tar"
            )
        return None
    chain = [Path(path), *Path(path).parents]
    place = next(filter(os.path.lexists, chain), chain[-1])  # the nearest that is there
    try:
        place.stat()
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            if not os.access(path, os.R_OK):  # on a network's file system, that is only a guess
                os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:  # nothing can be there
            return None
        link = f"is a link to {place.readlink()}, which " if os.path.islink(place) else ""  # noqa: PTH114
        return f"{place} {link}cannot be opened ({error.strerror})"
    return None


def in_parallel(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], place: AnyPath
) -> Iterator[_Result]:
    """Yield the results of small tasks on files, many at once if each is a request."""
    ahead = AT_ONCE // 2 if isinstance(place, RemotePath) else 0
    return run_in_order(work, tasks, threads=ahead, ahead=ahead)
