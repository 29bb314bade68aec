"""Writing files safely: a reader sees all of one or none, and a user's own is not overwritten."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from voxmill._base.errors import UsageError
from voxmill._base.hashing import digest
from voxmill._storage.folders import list_names
from voxmill._storage.paths import AnyPath, PathLike, RemotePath, as_path

TEMPORARY_NAMES = ".*.voxmill-partial"
FILLING_LOCK = ".voxmill-lock"  # in a vacant folder, while some process fills it
_IGNORED = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", FILLING_LOCK}
_LARGEST_OUTPUT = 2**31  # bytes; a larger file is not read to see whose it is
_NAME_ANOTHER = "Name another file, or move that one away"

Unmarked = Callable[[bytes], object]  # says whether a file with no mark may be replaced even so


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


@dataclass(frozen=True)
class Output:
    """A kind of file that a user names for voxmill to write. Only its own, unchanged, is replaced.

    A *mark* is a line with the checksum of what was written. It is a comment if the format has
    those, and otherwise lies in a hidden file beside it, where it can upset no reader.
    """

    name: str
    comment: str | None = None  # how the format writes one, as in "# {}"
    comment_last: bool = False  # for a format that is known by its first line
    advice: str = _NAME_ANOTHER  # when a file is not replaced

    def check(self, path: PathLike, unmarked: Unmarked | None = None) -> None:
        """Refuse, before long work, a path that `write` would refuse after it."""
        with _destination(path) as (file, old):
            if why := self._why_kept(file, old, unmarked):
                raise _refusal(path, why, self.advice)

    def read_own(self, path: PathLike) -> bytes:
        """Return what voxmill wrote to a path, if that is there unchanged, or else nothing."""
        with _destination(path) as (file, old):
            return b"" if self._why_kept(file, old, None) else self._split(file, old or b"")[0]

    def write(self, path: PathLike, data: bytes, unmarked: Unmarked | None = None) -> None:
        """Write a file in one step. Any file that already holds `data` may be replaced."""
        with _destination(path) as (file, old):
            mark = self._mark(data)
            if old != data and (why := self._why_kept(file, old, unmarked)):
                raise _refusal(path, why, self.advice)
            marked = data + mark if self.comment_last else mark + data
            mode = file.stat().st_mode if old is not None and isinstance(file, Path) else None
            write_atomically(file, marked if self.comment else data, durable=True, mode=mode)
            if not self.comment:
                write_atomically(_mark_file(file), mark, durable=True)

    def _why_kept(self, file: AnyPath, old: bytes | None, unmarked: Unmarked | None) -> str | None:
        """Say why a file's old contents may not be replaced, unless they may."""
        if old is None:
            return None
        body, mark = self._split(file, old)
        if mark is not None:
            return None if mark == self._mark(body) else "was changed after voxmill wrote it"
        if not old or (unmarked and unmarked(old)):
            return None
        return f"has no mark to show that it is voxmill's own {self.name}"

    def _split(self, file: AnyPath, old: bytes) -> tuple[bytes, bytes | None]:
        """Return a file's contents without its mark, and the mark."""
        start = self._mark(b"").partition(b":")[0]
        if not self.comment:
            mark = _read(_mark_file(file))
            return old, mark if mark and mark.startswith(start) else None
        line = re.search(re.escape(start) + rb".*\n?", old)
        return (old[: line.start()] + old[line.end() :], line[0]) if line else (old, None)

    def _mark(self, data: bytes) -> bytes:
        line = f"voxmill replaces this {self.name} only while its checksum is: {digest(data)}"
        return f"{(self.comment or '{}').format(line)}\n".encode()


def check_writable(path: PathLike) -> None:
    """Refuse a path where no file can be written."""
    with _destination(path):
        pass


def _mark_file(file: AnyPath) -> AnyPath:
    return file.with_name(f".{file.name}.voxmill")


def _read(file: AnyPath) -> bytes | None:
    if not file.exists():
        return None
    if isinstance(file, Path) and file.stat().st_size > _LARGEST_OUTPUT:
        raise _refusal(file, "is too large to be voxmill's own")
    return file.read_bytes()


def _refusal(path: PathLike, why: str, advice: str = _NAME_ANOTHER) -> UsageError:
    return UsageError(f"{path} {why}, so it is left as it is. {advice}.")


@contextmanager
def _destination(path: PathLike) -> Iterator[tuple[AnyPath, bytes | None]]:
    """Yield the file that a path leads to, and its contents. A link is followed, to stay a link."""
    try:
        file = as_path(path)
        if os.fspath(path).endswith(("/", os.sep)) or file.is_dir():
            raise UsageError(f"Cannot write {path}, which is a folder. Name a file in it.")
        file = _writable(file) if isinstance(file, Path) else file
        yield file, _read(file)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def _writable(path: Path) -> Path:
    file = Path(os.path.realpath(path))
    nearest = next(each for each in file.parents if each.exists())
    if path.exists() and not path.is_file():
        why = "it is no ordinary file"
    elif file.is_symlink() or (path.is_symlink() and nearest != file.parent):
        why = "it is a link that leads nowhere"
    elif not nearest.is_dir():
        why = "a part of its path is a file"
    elif not os.access(nearest, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        why = "it or its folder is read-only"
    else:
        return file
    raise UsageError(f"Cannot write {path}: {why}. Name another file.")
