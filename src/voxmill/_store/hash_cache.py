"""What runs have found out about files, so that later runs need not read them again."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain

import msgspec
import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest
from voxmill._base.out_of_core import KeyTable
from voxmill._storage.folders import list_files
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.reading import in_parallel
from voxmill._storage.writing import sync, write_atomically
from voxmill._store.arrow_files import is_intact
from voxmill._store.manifest import HASH_CACHE, OWN_PATH

_STAMPS = "stamps"  # a folder of files of little-endian uint64 pairs: a stamp, and its hash
_CHECKSUM_BYTES = 32
_INTERVAL = 10.0  # seconds between a run's saves
_MOST_REJECTIONS = 4  # that are kept of an utterance, for a store that goes from recipe to recipe


class Rejection(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why an utterance was left out."""

    causes: tuple[int, ...]  # hashes of all that decided it
    feature: str | None
    reason: str
    excluded: bool
    expires: float


class _CacheFile(msgspec.Struct):
    """One file of the cache. Shards and other files are known by their paths in the store."""

    stamps: bytes = b""  # only in format 1
    synced: dict[str, tuple[int, float]] = {}  # the sizes and times of shards known to be intact
    damaged: list[str] = msgspec.field(default_factory=list, name="doubted")
    rejections: list[tuple[str, Rejection]] = msgspec.field(default_factory=list, name="verdicts")
    headers: dict[str, str] = {}  # the digests of intact shards' headers


class HashCache:
    """A store's cache of its sources' hashes, its intact shards and its rejected utterances.

    Losing it costs only time. Each process adds files of its own, which are never changed, and a
    commit merges them. A *stamp* is a hash of a source file's path, size and times. Each row has
    one, so they have files of their own, which are read only when a row is looked up.
    """

    def __init__(self, store: AnyPath) -> None:
        self._store, self._folder = store, store / HASH_CACHE
        self._names = _names_in(self._folder)
        files = list(in_parallel(self._read, self._names, self._folder))
        self._stamp_files = _names_in(self._folder / _STAMPS)
        self._format_1_stamps = [file.stamps for file in files if file.stamps]
        # Of two for one path, the later is kept.
        self._synced = dict(sorted(item for file in files for item in file.synced.items()))
        self._headers = {path: own for file in files for path, own in file.headers.items()}
        self.damaged = {path for file in files for path in file.damaged if OWN_PATH.fullmatch(path)}
        self.rejections: dict[str, list[Rejection]] = {}  # by their utterances' ids
        self._unsaved = _CacheFile()
        self._unsaved_stamps: list[Array] = []
        for file in files:
            for utterance, rejection in file.rejections:
                self.add_rejection(utterance, rejection)
        self._unsaved.rejections.clear()
        self._saved_at = time.monotonic()

    def hashes(self, stamps: Array) -> Array:
        """Return the hash that goes with each stamp, or 0."""
        return self._stamps.find(stamps)

    @cached_property
    def _stamps(self) -> KeyTable:
        folder = self._folder / _STAMPS
        saved = in_parallel(lambda name: _intact(folder / name), list(self._stamp_files), folder)
        files = chain(self._format_1_stamps, saved)
        return KeyTable(np.frombuffer(data, "<u8").reshape(-1, 2) for data in files)

    def is_unchanged(self, path: str, info: FileInfo) -> bool:
        """Say whether a shard is as it was when it was last found intact, by its listing alone."""
        is_same = isinstance(self._store, RemotePath) or self._synced.get(path) == info[:2]
        return is_same and path not in self.damaged

    def trusts(self, path: str, info: FileInfo, header: str) -> bool:
        """Say whether a shard can be used without reading it all for its checksum.

        An object appears whole or not at all. A file may be cut off by a power failure, unless it
        is as it was when it reached the disk. The header, which indexes are made from, has no
        checksum but the one kept here.
        """
        if isinstance(self._store, RemotePath):
            known = self._headers.get(path, header) == header
        else:
            known = self._synced.get(path) == info[:2] and self._headers.get(path) == header
        return known and path not in self.damaged

    def trust(self, path: str, header: str) -> None:
        """Force an intact shard to the disk, and trust it from now on."""
        self._headers[path] = self._unsaved.headers[path] = header
        if not isinstance(self._store, RemotePath):
            sync(self._store / path)
            status = (self._store / path).stat()
            self._synced[path] = self._unsaved.synced[path] = status.st_size, status.st_mtime

    def add_stamps(self, pairs: Iterable[Array]) -> None:
        """Record stamps with their hashes. What is new is saved now and then."""
        self._unsaved_stamps.extend(pairs)
        if time.monotonic() - self._saved_at > _INTERVAL:
            self.save()

    def add_rejection(self, utterance: str, rejection: Rejection) -> None:
        """Keep an utterance's rejection, in place of any with the same causes."""
        known = self.rejections.get(utterance, [])
        if rejection not in known:
            others = [each for each in known if each.causes != rejection.causes]
            self.rejections[utterance] = [*others, rejection][-_MOST_REJECTIONS:]
            self._unsaved.rejections.append((utterance, rejection))

    def save(self) -> None:
        """Write what has been added since the last time."""
        file, self._unsaved = self._unsaved, _CacheFile()
        pairs, self._unsaved_stamps = self._unsaved_stamps, []
        self._saved_at = time.monotonic()
        self.save_stamps(pairs)
        if file.headers or file.rejections:
            self._names.append(_write(self._folder, _encoded(file)))

    def save_stamps(self, pairs: Iterable[Array]) -> str:
        """Write stamps with their hashes, and return their file's name."""
        if not (data := _sorted(pairs).tobytes()):
            return ""
        self._stamp_files.append(name := _write(self._folder / _STAMPS, data, self._stamp_files))
        return name

    def finish(self, stamp_files: Collection[str]) -> None:
        """After a commit, remove the damaged files that are left, and keep only these stamps."""
        for path in self.damaged:
            if not is_intact(self._store / path):
                (self._store / path).unlink(missing_ok=True)
        _remove(self._folder / _STAMPS, set(self._stamp_files).difference(stamp_files))
        self._stamp_files, self._format_1_stamps = [*filter(None, stamp_files)], []
        self.forget(self.damaged)

    def forget(self, gone: Iterable[str]) -> None:
        """Merge the cache into one file beside its stamps, without the shards that are gone."""
        for path in gone:
            self._synced.pop(path, None)
            self._headers.pop(path, None)
        rejections = [(id_, r) for id_ in sorted(self.rejections) for r in self.rejections[id_]]
        stamps = b"".join(self._format_1_stamps)
        file = _CacheFile(stamps, self._synced, [], rejections, self._headers)
        kept = _write(self._folder, _encoded(file), self._names)
        _remove(self._folder, set(self._names) - {kept})
        self._names = [kept]
        self.damaged = set()

    def _read(self, name: str) -> _CacheFile:
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(_intact(self._folder / name), type=_CacheFile)
        return _CacheFile()


class Records:
    """A folder of the hash cache that keeps results, each under a hash of what decided it."""

    def __init__(self, store: AnyPath, name: str) -> None:
        self._folder = store / HASH_CACHE / name

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            data = (self._folder / key).read_bytes()
            if data[:_CHECKSUM_BYTES] == self._checksum(key, own := data[_CHECKSUM_BYTES:]):
                return own
        return None

    def put(self, key: str, data: bytes) -> None:
        with suppress(OSError):  # another writer may have taken its temporary file for a leftover
            write_atomically(self._folder / key, self._checksum(key, data) + data)

    def keep_only(self, keys: Iterable[str]) -> None:
        _remove(self._folder, set(_names_in(self._folder)).difference(keys))

    def _checksum(self, key: str, data: bytes) -> bytes:
        return digest(f"{key} {digest(data)}".encode()).encode()


def note_damage(store: AnyPath, paths: Iterable[str]) -> None:
    """Tell the next `prepare` which of a store's files to check."""
    _write(store / HASH_CACHE, _encoded(_CacheFile(damaged=sorted(paths))), durable=True)


def _encoded(file: _CacheFile) -> bytes:
    return msgspec.msgpack.encode(file, order="sorted")


def _write(
    folder: AnyPath, data: bytes, present: Iterable[str] = (), *, durable: bool = False
) -> str:
    name = digest(data)
    if name not in present or not is_intact(folder / name):
        write_atomically(folder / name, data, durable=durable)
    return name


def _intact(path: AnyPath) -> bytes:
    """Return a file that is named by its checksum, or nothing if it is missing or damaged."""
    with suppress(FileNotFoundError):
        if digest(data := path.read_bytes()) == path.name:
            return data
    return b""


def _names_in(folder: AnyPath) -> list[str]:
    return [name for name in list_files(folder) if not name.startswith(".")]


def _remove(folder: AnyPath, names: Iterable[str]) -> None:
    list(in_parallel(lambda name: (folder / name).unlink(missing_ok=True), sorted(names), folder))


def _sorted(pairs: Iterable[Array]) -> Array:
    """Join pairs of a stamp and a hash, in the order of the stamps, without those that have a 0."""
    table = np.concatenate([np.empty(0, "<u8"), *(each.ravel() for each in pairs)]).reshape(-1, 2)
    table = table[(table != 0).all(axis=1)]
    return np.asarray(table[np.argsort(table[:, 0], kind="stable")], "<u8")
