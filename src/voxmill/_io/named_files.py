"""The files that a corpus's rows name. A fault in one is that row's problem, not the run's."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from voxmill._io.errors import DataError


class File(NamedTuple):
    """A file's contents, and what errors call it."""

    data: bytes
    name: str


def read_named(root: Path, column: str, name: str | None) -> File:
    """Read the file that a row names."""
    path, _ = look_up(root, column, name)
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return File(file.read(), str(name))
    except OSError as error:
        raise DataError(f"{name} cannot be read ({error.strerror}). Check the file") from None


def look_up(root: Path, column: str, name: str | None) -> tuple[str, os.stat_result]:
    """Return the full path and the status of the file that a row names."""
    what = f"the {column.replace('_', ' ')}"
    if not name:
        raise DataError(f"{what} is not named. Add it to the line")
    path = os.path.join(root, name)  # noqa: PTH118 - pathlib would triple the time of a scan
    try:
        facts = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{what} {name} is missing. Restore it, or remove the line") from None
    except OSError as error:
        raise DataError(f"{what} {name} cannot be read ({error.strerror}). Check it") from None
    if not stat.S_ISREG(facts.st_mode):
        raise DataError(f"{what} {name} is not a file. Check the line")
    return path, facts
