"""Listing and walking folders, on a disk or in object storage."""

import copy
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Generic, Self, TypeVar

from voxmill._base.errors import DataError, UnlistedError
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import AnyPath, RemotePath, as_path, is_url
from voxmill._storage.reading import NOT_THERE, in_parallel, why_unreadable

# A folder's name may have a dot too, so only well-known endings are taken for a file's.
_NOT_DATA = re.compile(
    r"lost\+found|System Volume Information|\$RECYCLE\.BIN|(readme|licen[cs]e|changelog)(\..*)?|"
    r".*\.(md|pdf|html?|png|jpe?g|py|sh|log|ya?ml|toml|np[yz]|pth?|ckpt|ark|fst|textgrid|phn|wrd|"
    r"zip|tgz|tar(\.\w+)?)",
    re.IGNORECASE,
)

_Names = Collection[str]
_Listing = TypeVar("_Listing", bound="Listing")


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
        self._asked: dict[str, FileInfo | None] = {}

    def __getitem__(self, folder: AnyPath | str) -> _Listing:
        path = os.fspath(folder)
        if path.endswith("/") and path[-2:-1] not in "/:":
            path = path[:-1]
        if path not in self._listings:
            self._listings[path] = self._list(path)
        return self._listings[path]

    @property
    def listed(self) -> list[str]:
        """The folders that have been asked for, whether they exist or not."""
        return list(self._listings)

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

    def narrow(self, folder: AnyPath, files: set[str]) -> None:
        """Have a folder seem to hold only some of its files, and no other folder."""
        self._listings[os.fspath(folder)] = self._listing_type(files, [])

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
        if entries:
            return entries.get(path.name)
        return self._asked[url] if url in self._asked else path.info()

    def ask_about(self, urls: Iterable[str]) -> None:
        """Describe, many at once, the next objects for `object_info` that are in no listing."""
        paths = {url: as_path(url) for url in urls}
        unlisted = {
            url: path
            for url, path in paths.items()
            if isinstance(path, RemotePath) and not self._entries(path.parent)
        }
        if unlisted:
            found = in_parallel(RemotePath.info, unlisted.values(), next(iter(unlisted.values())))
            self._asked = dict(zip(unlisted, found, strict=True))

    def remote_only(self) -> Self:
        """Return a copy that keeps only what was fetched from object storage."""
        kept = copy.copy(self)
        kept._listings = {}
        return kept

    def _entries(self, folder: AnyPath) -> dict[str, FileInfo | None]:
        if folder not in self._remote:
            self._remote[folder] = {}
            if isinstance(folder, RemotePath) and folder.key:
                with suppress(UnlistedError):  # keys may allow reading alone, or part of a bucket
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
            if fault is None and error.errno not in NOT_THERE:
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
