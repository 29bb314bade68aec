"""Writing files so that a reader sees all of one or none of it, even after a crash."""

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from voxmill._storage.folders import list_names
from voxmill._storage.paths import AnyPath, RemotePath

TEMPORARY_NAMES = ".*.voxmill-partial"
FILLING_LOCK = ".voxmill-lock"  # in a vacant folder, while some process fills it
_IGNORED = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", FILLING_LOCK}


def write_atomically(
    path: AnyPath, data: bytes, *, durable: bool = False, mode: int | None = None
) -> None:
    """Replace a file in one step. If `durable`, the new one has reached the disk on return."""
    if isinstance(path, RemotePath):
        path.write_bytes(data)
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


@contextmanager
def temporary_path(folder: Path) -> Iterator[Path]:
    """Yield an unused path in `folder`. Whatever is still there afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / TEMPORARY_NAMES.replace("*", secrets.token_hex(8))
    try:
        yield path
    finally:
        _remove(path)


def remove_leftovers(folder: AnyPath, *, older_than: float = 0) -> None:
    """Remove the temporary files of runs that were killed, if they are so many seconds old."""
    if isinstance(folder, RemotePath):  # where none are made
        return
    for path in list(folder.rglob(TEMPORARY_NAMES)):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - path.stat().st_mtime > older_than:
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_vacant(path: AnyPath) -> bool:
    """Say whether a path is free, or a folder with only system and temporary files."""
    if not path.exists():  # asked first, since another process may make the folder at any moment
        return True
    names = set(list_names(path)) - _IGNORED
    return path.is_dir() and all(fnmatch(name, TEMPORARY_NAMES) for name in names)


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
