"""What runs have found out about files, so that later runs need not read them again."""

import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest
from voxmill._storage.folders import list_files
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.reading import in_parallel
from voxmill._storage.writing import sync, write_atomically
from voxmill._store.arrow_files import is_intact
from voxmill._store.manifest import HASH_CACHE, OWN_PATH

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

    stamps: bytes = b""  # pairs of little-endian uint64: a source file's stamp, and its hash
    synced: dict[str, tuple[int, float]] = {}  # the sizes and times of shards known to be intact
    damaged: list[str] = msgspec.field(default_factory=list, name="doubted")
    rejections: list[tuple[str, Rejection]] = msgspec.field(default_factory=list, name="verdicts")
    headers: dict[str, str] = {}  # the digests of intact shards' headers


class HashCache:
    """A store's cache of its sources' hashes, its intact shards and its rejected utterances.

    Losing it costs only time. Each process adds files of its own, which are never changed, and a
    commit merges them into one. A *stamp* is a hash of a source file's path, size and times.
    """

    def __init__(self, store: AnyPath) -> None:
        self._store, self._folder = store, store / HASH_CACHE
        self._names = [name for name in list_files(self._folder) if not name.startswith(".")]
        files = list(in_parallel(self._read, self._names, self._folder))
        self._stamps = _sorted(np.frombuffer(file.stamps, "<u8") for file in files)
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
        known = self._stamps
        if not len(known):
            return np.zeros(len(stamps), np.uint64)
        at = np.minimum(np.searchsorted(known[:, 0], stamps), len(known) - 1)
        return np.where(known[at, 0] == stamps, known[at, 1], np.uint64(0))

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
        file.stamps = _sorted(pairs).tobytes()
        if file.stamps or file.headers or file.rejections:
            self._names.append(_write(self._folder, file))

    def finish(self, pairs: Iterable[Array]) -> None:
        """After a commit, remove the damaged files that are left, and keep only these stamps."""
        for path in self.damaged:
            if not is_intact(self._store / path):
                (self._store / path).unlink(missing_ok=True)
        self._stamps = _sorted(pairs)
        self.forget(self.damaged)

    def forget(self, gone: Iterable[str]) -> None:
        """Merge the cache into one file, without the shards that are gone."""
        for path in gone:
            self._synced.pop(path, None)
            self._headers.pop(path, None)
        rejections = [(id_, r) for id_ in sorted(self.rejections) for r in self.rejections[id_]]
        file = _CacheFile(self._stamps.tobytes(), self._synced, [], rejections, self._headers)
        kept = _write(self._folder, file, self._names)
        others = (self._folder / name for name in self._names if name != kept)
        list(in_parallel(lambda path: path.unlink(missing_ok=True), others, self._folder))
        self._names = [kept]
        self.damaged = set()

    def _read(self, name: str) -> _CacheFile:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = (self._folder / name).read_bytes()
            if digest(data) == name:
                return msgspec.msgpack.decode(data, type=_CacheFile)
        return _CacheFile()


def note_damage(store: AnyPath, paths: Iterable[str]) -> None:
    """Tell the next `prepare` which of a store's files to check."""
    _write(store / HASH_CACHE, _CacheFile(damaged=sorted(paths)), durable=True)


def _write(
    folder: AnyPath, file: _CacheFile, present: Iterable[str] = (), *, durable: bool = False
) -> str:
    data = msgspec.msgpack.encode(file, order="sorted")
    name = digest(data)
    if name not in present or not is_intact(folder / name):
        write_atomically(folder / name, data, durable=durable)
    return name


def _sorted(pairs: Iterable[Array]) -> Array:
    """Join pairs of a stamp and a hash, in the order of the stamps, without those that have a 0."""
    table = np.concatenate([np.empty(0, "<u8"), *(each.ravel() for each in pairs)]).reshape(-1, 2)
    table = table[(table != 0).all(axis=1)]
    return np.asarray(table[np.argsort(table[:, 0], kind="stable")], "<u8")
