"""Reading files and listing folders, on a disk or in object storage, with errors that say why not.

A fault in a file that a row names is a DataError, which rejects that row and does not stop the run.
"""

import copy
import errno
import gzip
import hashlib
import io
import math
import mmap
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import xxhash

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError, DeniedError, UsageError
from voxmill._base.running import run_in_order
from voxmill._storage.object_store import AT_ONCE, FileInfo
from voxmill._storage.paths import AnyPath, PathLike, RemotePath, as_path, is_url, joined

_WORTH_MAPPING = 2**24  # bytes
_ALWAYS_UNPACKED = 2**24  # bytes, however small the gzip file
_MOST_PACKING = 100  # times the file's size, on top. Lists and speech shrink to a tenth or so
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL)
# A folder's name may have a dot too, so only well-known endings are taken for a file's.
_NOT_DATA = re.compile(
    r"lost\+found|System Volume Information|\$RECYCLE\.BIN|(readme|licen[cs]e|changelog)(\..*)?|"
    r".*\.(md|pdf|html?|png|jpe?g|py|sh|log|ya?ml|toml|np[yz]|pth?|ckpt|ark|fst|textgrid|phn|wrd|"
    r"zip|tgz|tar(\.\w+)?)",
    re.IGNORECASE,
)

_Names = Collection[str]
_Listing = TypeVar("_Listing", bound="Listing")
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
            self._limit = _ALWAYS_UNPACKED + _MOST_PACKING * file.seek(0, os.SEEK_END)
            file.seek(0)
        super().__init__(fileobj=file)
        self.myfileobj = file  # so that closing one closes both

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_ALWAYS_UNPACKED), b""))
        data = super().read(min(size, self._limit + 1 - self.tell()))
        self._check(self.tell())
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._check(offset)
        return super().seek(offset, whence)

    def _check(self, position: int) -> None:
        if position > self._limit:
            raise DataError(
                f"{self._path}: the file unpacks to over {_ALWAYS_UNPACKED // 2**20} MB and "
                f"{_MOST_PACKING} times its size, which is the limit. If it is the right one, "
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


def list_files(folder: AnyPath) -> dict[str, FileInfo]:
    """Describe the files in a folder, which need not exist."""
    if isinstance(folder, RemotePath):
        return {name: info for name, info in folder.service.list(folder.key).items() if info}
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # a temporary file may have gone
                if entry.is_file():
                    status = entry.stat()
                    found[entry.name] = FileInfo(status.st_size, status.st_mtime)
    return found


def list_names(folder: AnyPath) -> list[str]:
    """Name the files and folders in a folder, which need not exist."""
    if isinstance(folder, RemotePath):
        return sorted(folder.service.list(folder.key))
    return sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []


def sizes_of(folder: AnyPath, relative: Iterable[str]) -> Iterator[int | None]:
    """Yield the size of each file below a folder, or None. Objects are looked up in listings."""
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


class Listing:
    """The sorted names in one folder, but for hidden ones. It is empty if it cannot be listed."""

    def __init__(
        self, files: _Names, folders: _Names, broken: _Names = (), fault: str | None = None
    ) -> None:
        self.files = _visible(files)
        self.folders = _visible(folders)
        self.broken = _visible(broken)  # links that lead nowhere, which are among `files` too
        self.fault = fault  # why the folder cannot be listed, unless it is simply not there


def _visible(names: _Names) -> list[str]:
    return sorted([name for name in names if name[0] != "." and name != "__MACOSX"])


class FolderCache(Generic[_Listing]):
    """The listings of folders, each made once, as instances of `listing_type`.

    A bucket's listings hold each object's size and tag too, which spares a request for each.
    """

    def __init__(self, listing_type: type[_Listing]) -> None:
        self._listing_type = listing_type
        self._listings: dict[str, _Listing] = {}
        self._remote: dict[AnyPath, dict[str, FileInfo | None]] = {}  # None is a folder

    def __getitem__(self, folder: AnyPath | str) -> _Listing:
        path = os.fspath(folder)
        if path.endswith("/") and path[-2:-1] not in "/:":
            path = path[:-1]
        if path not in self._listings:
            self._listings[path] = self._list(path)
        return self._listings[path]

    def walk(self, top: AnyPath, depth: float = math.inf) -> Iterator[tuple[AnyPath, _Listing]]:
        """Yield a folder and those below it, each once, however many links lead there."""
        seen = set()
        waiting = [(top, 0)]
        while waiting:
            folder, level = waiting.pop()
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                listing = self[folder]
                yield folder, listing
                if level < depth:
                    waiting += [(folder / name, level + 1) for name in reversed(listing.folders)]

    def prefetch(self, top: AnyPath) -> None:
        """List everything below a bucket's folder now, since one request gives a thousand names."""
        if not isinstance(top, RemotePath) or top.is_file():
            return
        tree: dict[str, dict[str, FileInfo | None]] = {}
        for path, info in top.service.list(top.key, deep=True).items():
            while path:  # enter it in its folder, and each new folder in the one above
                path, _, name = path.rpartition("/")
                is_known = path in tree
                if name:
                    tree.setdefault(path, {})[name] = info
                if is_known:
                    break
                info = None
        self._remote |= {top / path: entries for path, entries in tree.items()}

    def object_info(self, url: str) -> FileInfo | None:
        """Describe an object, if there is one, from its folder's listing where that is allowed."""
        path = as_path(url)
        assert isinstance(path, RemotePath)
        entries = self._entries(path.parent)
        return entries.get(path.name) if entries else path.info()

    def remote_only(self) -> Self:
        """Return a copy that keeps only what was fetched from object storage."""
        kept = copy.copy(self)
        kept._listings = {}
        return kept

    def _entries(self, folder: AnyPath) -> dict[str, FileInfo | None]:
        if folder not in self._remote:
            self._remote[folder] = {}
            if isinstance(folder, RemotePath) and folder.key:
                with suppress(DeniedError):  # keys may allow reading alone, or part of a bucket
                    self._remote[folder] = folder.service.list(folder.key)
        return self._remote[folder]

    def _list(self, path: str) -> _Listing:
        if is_url(path):
            objects = self._entries(as_path(path))
            names = {name for name, info in objects.items() if info}
            return self._listing_type(names, objects.keys() - names)
        files, folders, broken = list[str](), list[str](), list[str]()
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    try:
                        if entry.is_symlink():
                            entry.stat()
                        (folders if entry.is_dir() else files).append(entry.name)
                    except OSError:
                        broken.append(entry.name)
        except ValueError:  # a name that no folder can have
            pass
        except OSError as error:
            fault = why_unreadable(path)
            if fault is None and error.errno not in _NOT_THERE:
                fault = f"{path} cannot be listed ({error.strerror})"
            return self._listing_type([], [], fault=fault)
        return self._listing_type(files + broken, folders, broken)


def walk_files(top: AnyPath) -> Iterator[AnyPath]:
    """Yield the files below a folder, but for hidden ones.

    Raises DataError at a folder that cannot be listed, or a broken link that may be to one.
    """
    folders = FolderCache(Listing)
    folders.prefetch(top)
    for folder, listing in folders.walk(top):
        faults = {folder.name: listing.fault}
        faults |= {name: why_unreadable(folder / name) for name in listing.broken}
        for name, fault in faults.items():
            if fault and may_hold_data(name):
                raise DataError(f"{fault}. Restore it, or remove it.")
        yield from (folder / name for name in listing.files)


def may_hold_data(name: str) -> bool:
    """Say whether something that cannot be opened may be a folder of data, by its name."""
    return not _NOT_DATA.fullmatch(name)
