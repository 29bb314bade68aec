"""Listing files, and writing them so that a reader sees all of one or none of it."""

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TypeVar

from voxmill._base.errors import DataError
from voxmill._base.threads import run_in_order
from voxmill._storage.links import may_hold_data, obstacle
from voxmill._storage.object_store import AT_ONCE, Facts
from voxmill._storage.paths import AnyPath, RemotePath

TEMPORARY_NAMES = ".*.voxmill-partial"
FILLING_LOCK = ".voxmill-lock"  # in a vacant folder, while some process fills it

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@contextmanager
def temporary_path(folder: AnyPath) -> Iterator[AnyPath]:
    """Yield an unused path in `folder`. Whatever is still there afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / TEMPORARY_NAMES.replace("*", secrets.token_hex(8))
    try:
        yield path
    finally:
        _remove(path)


def remove_leftovers(folder: AnyPath, *, older_than: float = 0) -> None:
    """Remove the temporary files of runs that were killed, if they are so many seconds old."""
    for path in [] if isinstance(folder, RemotePath) else list(folder.rglob(TEMPORARY_NAMES)):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - path.stat().st_mtime > older_than:
                _remove(path)


def _remove(path: AnyPath) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_atomically(
    path: AnyPath, data: bytes, *, durable: bool = False, mode: int | None = None
) -> None:
    """Replace a file in one step. If `durable`, the new one has reached the disk on return."""
    if isinstance(path, RemotePath):
        path.service.write(path.key, data)
        return
    with temporary_path(path.parent) as temporary:
        temporary.write_bytes(data)
        if mode is not None:
            temporary.chmod(mode)
        if durable:
            sync(temporary)
        temporary.replace(path)
    if durable:
        sync(path.parent)


def sync(path: AnyPath) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    windows = sys.platform == "win32"
    if isinstance(path, RemotePath) or (windows and path.is_dir()):
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        _flush(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    """On macOS, fsync leaves data in the drive's cache, and only some file systems can empty it."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):  # a second try may hide it
                raise
    os.fsync(descriptor)


def in_parallel(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], place: AnyPath
) -> Iterator[_Result]:
    """Yield the results of small tasks on files, many at once if each is a request."""
    ahead = AT_ONCE // 2 if isinstance(place, RemotePath) else 0
    return run_in_order(work, tasks, threads=ahead, ahead=ahead)


def list_files(folder: AnyPath) -> dict[str, Facts]:
    """Describe the files in a folder, which need not exist."""
    if isinstance(folder, RemotePath):
        return {name: facts for name, facts in folder.service.list(folder.key).items() if facts}
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # a temporary file may have gone
                if entry.is_file():
                    status = entry.stat()
                    found[entry.name] = Facts(status.st_size, status.st_mtime)
    return found


def sizes_of(folder: AnyPath, relative: Iterable[str]) -> Iterator[int | None]:
    """Yield the size of each file below a folder, or None. A bucket is asked by the thousand."""
    listing = cache(lambda inner: list_files(folder / inner))
    for path in relative:
        if isinstance(folder, RemotePath):
            inner, _, name = path.rpartition("/")
            yield listing(inner)[name].size if name in listing(inner) else None
            continue
        try:
            yield os.stat(f"{folder}/{path}").st_size  # noqa: PTH116 - twice as fast
        except (FileNotFoundError, NotADirectoryError):
            yield None


def list_names(folder: AnyPath) -> list[str]:
    """Name the files and folders in a folder, which need not exist."""
    if isinstance(folder, RemotePath):
        return sorted(folder.service.list(folder.key))
    return sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []


def is_vacant(path: AnyPath) -> bool:
    """Say whether a path is free, or a folder with only a system's litter or a killed run's."""
    litter = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
    if not path.exists():  # asked first, since another process may make the folder at any moment
        return True
    names = set(list_names(path)) - litter - {FILLING_LOCK}
    return path.is_dir() and all(fnmatch(name, TEMPORARY_NAMES) for name in names)


def walk_files(folder: AnyPath) -> Iterator[AnyPath]:
    """Yield the files below a folder, following links to each folder once, without hidden ones.

    Raises DataError at a folder that cannot be listed, or a broken link that may be to one.
    """
    if isinstance(folder, RemotePath):
        below = sorted(folder.service.list(folder.key, deep=True))
        yield from (folder / name for name in below if "/." not in f"/{name}")
        return

    def check(path: AnyPath, error: OSError | None = None) -> None:
        if may_hold_data(path.name) and (reason := obstacle(path) or (path != folder and error)):
            raise DataError(f"{reason}. Restore it, or remove it.")

    seen = set()
    walk = os.walk(folder, onerror=lambda e: check(Path(e.filename), e), followlinks=True)
    for parent, folders, names in walk:
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if may_hold_data(path.name) and not os.path.exists(path):  # noqa: PTH110 - never raises
                check(path)
            yield path
