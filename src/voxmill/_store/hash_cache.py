"""What runs have found out about files, so that later runs need not read them again.

It can be lost at no cost but time. Each process adds *receipts* of its own, which are never
changed, and a commit folds them into one.
"""

import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest
from voxmill._storage.files import in_parallel, list_files, sync, write_atomically
from voxmill._storage.object_store import Facts
from voxmill._storage.paths import AnyPath, is_url
from voxmill._store.arrow_files import is_intact
from voxmill._store.manifest import OWN_PATH, RECEIPTS

_INTERVAL = 10.0  # seconds between a run's receipts
_VERDICTS = 4  # that are kept of an utterance, for a store that goes from recipe to recipe


class Verdict(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why an utterance was left out."""

    marks: tuple[int, ...]  # hashes of all that decided it
    feature: str | None
    reason: str
    excluded: bool
    expires: float


class _Receipt(msgspec.Struct):
    stamps: bytes = b""  # pairs of little-endian uint64: a source file's stamp, and its hash
    synced: dict[str, tuple[int, float]] = {}  # the sizes and times of segments known to be sound
    doubted: list[str] = []  # files that were found damaged. Both are by their paths in the store
    verdicts: list[tuple[str, Verdict]] = []  # with their utterances' ids
    headers: dict[str, str] = {}  # the digests of sound segments' headers


class HashCache:
    def __init__(self, store: AnyPath) -> None:
        self._store, self._folder = store, store / RECEIPTS
        self._names = [name for name in list_files(self._folder) if not name.startswith(".")]
        receipts = list(in_parallel(self._read, self._names, self._folder))
        synced = sorted(item for each in receipts for item in each.synced.items())
        self._synced = dict(synced)  # of two for one path, the later
        self._headers = {path: own for each in receipts for path, own in each.headers.items()}
        self._new_headers: dict[str, str] = {}
        self.doubted = {
            path for each in receipts for path in each.doubted if OWN_PATH.fullmatch(path)
        }
        self._stamps = _sorted([np.frombuffer(each.stamps, "<u8") for each in receipts])
        self._new: tuple[list[Array], dict[str, tuple[int, float]]] = [], {}
        self.verdicts: dict[str, list[Verdict]] = {}
        self._new_verdicts: list[tuple[str, Verdict]] = []
        for name, verdict in (pair for each in receipts for pair in each.verdicts):
            self.record(name, verdict)
        self._new_verdicts.clear()
        self._saved = time.monotonic()

    def hashes(self, stamps: Array) -> Array:
        """Return the hash that goes with each stamp, or 0."""
        known = self._stamps
        if not len(known):
            return np.zeros(len(stamps), np.uint64)
        at = np.minimum(np.searchsorted(known[:, 0], stamps), len(known) - 1)
        return np.where(known[at, 0] == stamps, known[at, 1], np.uint64(0))

    def trusts(self, path: str, facts: Facts, header: str) -> bool:
        """Say whether a segment can be used without reading it all for its checksum.

        An object appears whole or not at all. A file may be cut off by a power failure, unless it
        is as it was when it reached the disk. The header, which indexes are made from, has no
        checksum but the one kept here.
        """
        if is_url(self._store):
            known = self._headers.get(path, header) == header
        else:
            known = self._synced.get(path) == facts[:2] and self._headers.get(path) == header
        return known and path not in self.doubted

    def settle(self, path: str, header: str) -> None:
        """Force a sound segment to the disk, and trust it from now on."""
        self._headers[path] = self._new_headers[path] = header
        if not is_url(self._store):
            sync(self._store / path)
            status = (self._store / path).stat()
            self._synced[path] = self._new[1][path] = status.st_size, status.st_mtime

    def add(self, pairs: Iterable[Array]) -> None:
        """Record stamps with their hashes. What is new is saved now and then."""
        self._new[0].extend(pairs)
        if time.monotonic() - self._saved > _INTERVAL:
            self.save()

    def record(self, name: str, verdict: Verdict) -> None:
        """Keep a verdict on the utterance with this id, in place of any with the same marks."""
        if verdict not in (known := self.verdicts.get(name, [])):
            others = [each for each in known if each.marks != verdict.marks]
            self.verdicts[name] = [*others, verdict][-_VERDICTS:]
            self._new_verdicts.append((name, verdict))

    def save(self) -> None:
        (pairs, synced), self._new, self._saved = self._new, ([], {}), time.monotonic()
        verdicts, self._new_verdicts = self._new_verdicts, []
        headers, self._new_headers = self._new_headers, {}
        if (stamps := _sorted(pairs).tobytes()) or headers or verdicts:
            receipt = _Receipt(stamps, synced, verdicts=verdicts, headers=headers)
            self._names.append(_write(self._folder, receipt))

    def fold(self, pairs: Iterable[Array]) -> None:
        """After a commit, remove the damaged files that are left, and keep only these stamps."""
        for path in (self._store / path for path in self.doubted):
            if not is_intact(path):
                path.unlink(missing_ok=True)
        self._stamps = _sorted(pairs)
        self.forget(self.doubted)

    def forget(self, gone: Iterable[str]) -> None:
        """Keep one receipt, without the segments that are gone."""
        left_out = set(gone)
        self._synced = {path: size for path, size in self._synced.items() if path not in left_out}
        verdicts = [(name, each) for name in sorted(self.verdicts) for each in self.verdicts[name]]
        self._headers = {path: own for path, own in self._headers.items() if path not in left_out}
        receipt = _Receipt(self._stamps.tobytes(), self._synced, [], verdicts, self._headers)
        kept = _write(self._folder, receipt, self._names)
        others = (self._folder / name for name in self._names if name != kept)
        list(in_parallel(lambda path: path.unlink(missing_ok=True), others, self._folder))
        self._names, self.doubted = [kept], set()

    def _read(self, name: str) -> _Receipt:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = (self._folder / name).read_bytes()
            if digest(data) == name:
                return msgspec.msgpack.decode(data, type=_Receipt)
        return _Receipt()


def doubt(store: AnyPath, paths: Iterable[str]) -> None:
    """Tell the next `prepare` which of a store's files to check."""
    _write(store / RECEIPTS, _Receipt(doubted=sorted(paths)), durable=True)


def _write(
    folder: AnyPath, receipt: _Receipt, present: Iterable[str] = (), *, durable: bool = False
) -> str:
    data = msgspec.msgpack.encode(receipt, order="sorted")
    name = digest(data)
    if name not in present or not is_intact(folder / name):
        write_atomically(folder / name, data, durable=durable)
    return name


def _sorted(pairs: Iterable[Array]) -> Array:
    table = np.concatenate([np.empty(0, "<u8"), *(each.ravel() for each in pairs)]).reshape(-1, 2)
    table = table[(table != 0).all(axis=1)]
    return np.asarray(table[np.argsort(table[:, 0], kind="stable")], "<u8")
