"""Folders' contents, each listed once, and names that match however they were spelled."""

import errno
import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from voxmill._base.errors import DeniedError
from voxmill._storage.links import obstacle
from voxmill._storage.object_store import Facts
from voxmill._storage.paths import AnyPath, RemotePath, as_path, is_url

# In the order of preference. These only say which files to try: contents decide the format.
AUDIO_ENDINGS = tuple(
    f".{ending}"
    for ending in "wav flac sph wv1 wv2 aif aiff aifc au caf w64 rf64 wave wv ogg oga opus "
    "mp3 m4a m4b aac amr wma mp4 mkv mka webm mov avi flv".split()
)
MOST_DEPTH = 64
_AUDIO = frozenset(AUDIO_ENDINGS)
_STORE_MARK = "voxmill.lock"


def split_audio_name(name: str) -> tuple[str, str]:
    """Return a name's stem, and its ending in small letters if that is one of audio."""
    dot = name.rfind(".")
    ending = name[dot:].lower() if dot > 0 else ""
    return (name[:dot], ending) if ending in _AUDIO else (name, "")


def stem_of(path: str) -> str:
    """Return the name that a file gives its utterance."""
    name = path.rpartition("/")[2]
    stem = name.removesuffix(".wav")
    if stem and stem.isascii() and (stem != name or "." not in name):  # as most of millions are
        return stem
    return composed(split_audio_name(name)[0])


def composed(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def loosely(name: str) -> str:
    return composed(name).casefold()


class Listing:
    """One folder, without what is hidden. One that cannot be listed, or is a store, is empty."""

    def __init__(
        self,
        files: list[str],
        folders: list[str],
        broken: Sequence[str] = (),
        fault: str | None = None,
    ) -> None:
        self.fault = fault  # why it cannot be listed, unless it is simply not there
        self.files, self.folders, self.broken = (  # the last are links among its files
            [name for name in names if name[0] != "." and name != "__MACOSX"]
            for names in (files, folders, broken)
        )
        if _STORE_MARK in self.files:
            self.files, self.folders, self.broken = [], [], []
        self.files.sort()
        self.folders.sort()

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def audio(self) -> dict[str, list[str]]:
        """The audio files by their stems, spelled loosely."""
        found: dict[str, list[str]] = {}
        for name in self.files:
            stem, ending = split_audio_name(name)
            if ending:
                found.setdefault(loosely(stem), []).append(name)
        return found

    def named(self, name: str) -> str | None:
        """Return the file that has this name, in any letter case."""
        return name if name in self.names else self._by_loose_name.get(loosely(name))

    @cached_property
    def _by_loose_name(self) -> dict[str, str]:
        return {loosely(name): name for name in reversed(self.files)}


def _list_disk(path: str) -> Listing:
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
        absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL)
        failed = None if absent else f"{path} cannot be listed ({error.strerror})"
        return Listing([], [], fault=obstacle(path) or failed)
    return Listing(files + broken, folders, broken)


class Folders:
    """A bucket's listings have each object's size and tag too, which spares a request for each."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._entries: dict[RemotePath, dict[str, Facts | None]] = {}

    def __getitem__(self, folder: AnyPath | str) -> Listing:
        path = os.fspath(folder)
        path = path[:-1] if path.endswith("/") and path[-2:-1] not in "/:" else path
        if path not in self._listings:
            if is_url(path):
                entries = self._remote(as_path(path))
                files = [name for name, facts in entries.items() if facts]
                self._listings[path] = Listing(files, list(entries.keys() - files))
            else:
                self._listings[path] = _list_disk(path)
        return self._listings[path]

    def expect(self, top: AnyPath) -> None:
        """List all below a bucket's folder now: one request gives a thousand names."""
        if not isinstance(top, RemotePath) or top.is_file():
            return
        tree: dict[str, dict[str, Facts | None]] = {}
        for path, facts in top.service.list(top.key, deep=True).items():
            while path:
                path, _, name = path.rpartition("/")
                known = path in tree
                if name:
                    tree.setdefault(path, {})[name] = facts
                path, facts = "" if known else path, None
        self._entries |= {top / path: entries for path, entries in tree.items()}

    def facts(self, url: str) -> Facts | None:
        """Describe an object, if there is one."""
        path: Any = as_path(url)
        entries = self._remote(path.parent)
        return entries.get(path.name) if entries else path.facts()

    def remote_only(self) -> "Folders":
        kept = Folders()
        kept._entries = self._entries
        return kept

    def _remote(self, folder: Any) -> dict[str, Facts | None]:
        if folder not in self._entries:
            self._entries[folder] = {}
            with suppress(DeniedError):  # keys may allow reading alone, or only part of a bucket
                self._entries[folder] = folder.service.list(folder.key) if folder.key else {}
        return self._entries[folder]

    def walk(self, top: AnyPath, depth: int = MOST_DEPTH) -> Iterator[tuple[AnyPath, Listing]]:
        """Yield a folder and those below it, each once, however many links lead there."""
        seen, waiting = set(), [(top, 0)]
        while waiting:
            folder, level = waiting.pop()
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                yield folder, self[folder]
                below = self[folder].folders if level < depth else []
                waiting += [(folder / name, level + 1) for name in reversed(below)]
