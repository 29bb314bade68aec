"""The files that a corpus's rows name. A fault in one is that row's problem, not the run's."""

import mmap
import os
import stat
from typing import NamedTuple

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError
from voxmill._storage.links import obstacle
from voxmill._storage.paths import AnyPath, as_path, is_url, joined

_WORTH_MAPPING = 2**24  # bytes


class File(NamedTuple):
    """A file's contents, and what errors call it."""

    data: bytes
    name: str


def read_named(root: AnyPath, column: str, name: str | None) -> File:
    """Read the file that a row names."""
    return File(bytes(read_or_map(root, column, name)), str(name))


def read_or_map(root: AnyPath, column: str, name: str | None) -> Bytes:
    """Return the contents of the file that a row names. A large one is mapped."""
    if name and is_url(url := joined(root, name)):
        try:
            return as_path(url).read_bytes()
        except FileNotFoundError:
            raise missing(column, name) from None
    path, facts = look_up(root, column, name)
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if facts.st_size < _WORTH_MAPPING:
                return file.read()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise DataError(f"{name} cannot be read ({error.strerror}). Check the file") from None


def look_up(root: AnyPath | str, column: str, name: str | None) -> tuple[str, os.stat_result]:
    """Return the full path and the status of a file on a disk that a row names."""
    what = _called(column)
    if not name:
        raise DataError(f"{what} is not named. Add it to the line")
    path = joined(root, name)
    try:
        facts = os.stat(path)  # noqa: PTH116
    except ValueError:
        raise missing(column, name) from None
    except OSError as error:
        if reason := obstacle(path):
            raise DataError(f"{what} {name} cannot be read: {reason}. Restore it") from None
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise missing(column, name) from None
        raise DataError(f"{what} {name} cannot be read ({error.strerror}). Check it") from None
    if not stat.S_ISREG(facts.st_mode):
        raise DataError(f"{what} {name} is not a file. Check the line")
    return path, facts


def missing(column: str, name: str) -> DataError:
    return DataError(f"{_called(column)} {name} is missing. Restore it, or remove the line")


def _called(column: str) -> str:
    return f"the {column.replace('_', ' ')}"
