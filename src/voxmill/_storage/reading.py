"""Reading the files that a corpus's rows name, and saying why one cannot be read.

A fault in such a file is a DataError, which rejects that row and does not stop the run.
"""

import errno
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError
from voxmill._base.threads import run_in_order
from voxmill._storage.object_store import AT_ONCE
from voxmill._storage.paths import AnyPath, PathLike, RemotePath, as_path, is_url, joined

_WORTH_MAPPING = 2**24  # bytes

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class File(NamedTuple):
    """A file's contents, and what errors call it."""

    data: bytes
    name: str


def is_file_column(column: str) -> bool:
    """Say whether a column of a corpus holds the paths of files."""
    return column.endswith("_file")


def read_named(root: AnyPath, column: str, name: str | None) -> File:
    """Read the file that a row names."""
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


def look_up(root: AnyPath | str, column: str, name: str | None) -> tuple[str, os.stat_result]:
    """Return the full path and the status of a file on a disk that a row names."""
    what = _in_words(column)
    if not name:
        raise DataError(f"{what} is not named. Add it to the line")
    path = joined(root, name)
    try:
        status = os.stat(path)  # noqa: PTH116
    except ValueError:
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
    return DataError(f"{_in_words(column)} {name} is missing. Restore it, or remove the line")


def _in_words(column: str) -> str:
    return f"the {column.replace('_', ' ')}"


def why_unreadable(path: PathLike) -> str | None:
    """Say what keeps a path from being read, unless nothing does or it is simply not there."""
    if is_url(path):
        return None
    chain = Path(path), *Path(path).parents
    place = next(filter(os.path.lexists, chain), chain[-1])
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
