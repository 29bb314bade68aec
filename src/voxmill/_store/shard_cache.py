"""Whole shards of remote stores, kept in a folder that a machine's processes share.

The folder's *ledger* has the bytes that are kept or on their way, so making room needs no listing.
A process lists the folder before its first download, which corrects the ledger after a kill.
"""

import logging
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet, ref

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import VoxmillError
from voxmill._storage.downloads import cache_folder
from voxmill._storage.folders import list_files
from voxmill._storage.locks import locked, locked_without_trace, try_lock
from voxmill._storage.paths import RemotePath
from voxmill._store.arrow_files import SUFFIX, is_intact, map_file
from voxmill._store.tables import Tables

_MOST_MAPPED = 16384  # Linux allows a process 65,530 mappings in all
_open_caches: WeakSet["ShardCache"] = WeakSet()
# A file's lock is polled for, so threads queue here first. A forked process has a lock of its own.
_turns: dict[int, threading.RLock] = defaultdict(threading.RLock)


class ShardCache:
    """One open store's way to the cache. Shards are named by their checksums, so stores share them.

    Training reads rows in a new order each epoch, so one shard is as good to keep as another. A
    full cache therefore makes room only at the cost of stores that this process does not have open.
    """

    def __init__(self, most_bytes: int, tables: Tables | None = None) -> None:
        self._most_bytes, self.tables = most_bytes, tables
        self.folder = cache_folder() / "shards"
        self._mapped: dict[str, Array] = {}
        self._too_large = float("inf")  # the least size for which there was no room
        self._unfit: set[str] = set()  # shards that are damaged in the store itself
        self._spare: list[str] = []  # what may be evicted, the longest unused last
        self._spare_for: set[ref[ShardCache]] = set()  # those that were open when that was listed
        self._is_trimmed = self._is_counted = self._has_warned = False
        with _turns[os.getpid()]:
            _open_caches.add(self)

    def find(self, name: str) -> Array | None:
        """Return a shard's mapped bytes, if it is here. They are not checked."""
        if not self._is_trimmed:
            self._trim()
        mapped = self._mapped.get(name)
        if mapped is None and os.access(f"{self.folder}/{name}", os.R_OK):  # pathlib is slow
            if len(self._mapped) >= _MOST_MAPPED:
                self._mapped = {}
            with suppress(VoxmillError, OSError):
                mapped = self._mapped[name] = np.frombuffer(map_file(self.folder / name), np.uint8)
                os.utime(self.folder / name)
        return mapped

    def may_admit(self, name: str, size: int) -> bool:
        return size < self._too_large and name not in self._unfit

    def download(self, path: RemotePath, size: int) -> None:
        """Fetch a shard if there is room, or wait for the process that is fetching it."""
        copy, claim = self.folder / path.name, self.folder / "coming" / f"{path.stem}-{size}"
        if not self.may_admit(path.name, size):
            return
        with self._tolerating_failure():
            claim.parent.mkdir(parents=True, exist_ok=True)
            with locked_without_trace(claim.with_suffix(".lock"), lambda: None):
                if copy.exists() or not self._claim(claim, size):
                    return
                is_kept = False
                path.service.has_answered = True  # if only to the process that opened the store
                try:
                    with suppress(FileNotFoundError):  # which the batch will report
                        path.download(claim / path.name)
                    is_kept = is_intact(claim / path.name)
                    if not is_kept:
                        self._unfit.add(path.name)
                finally:
                    with self._ledger() as ledger:
                        if is_kept:
                            (claim / path.name).replace(copy)
                        else:
                            ledger.total -= size
                        shutil.rmtree(claim, ignore_errors=True)

    def drop(self, name: str) -> None:
        """Remove a damaged copy."""
        self._mapped.pop(name, None)
        with self._tolerating_failure(), self._ledger() as ledger:
            (self.folder / name).unlink(missing_ok=True)
            ledger.total = self._count()  # the damage may have changed its size

    def _claim(self, claim: Path, size: int) -> bool:
        """Set room aside for a download, and say whether there was any."""
        with self._ledger() as ledger:
            if claim.exists() or not self._is_counted:
                shutil.rmtree(claim, ignore_errors=True)  # a killed process's
                ledger.total, self._is_counted = self._count(), True
            most = self._limit()
            if size <= most < ledger.total + size:
                self._evict(ledger, self._unused(), most - size)
            if ledger.total + size > most:
                self._too_large = min(self._too_large, size)
                return False
            claim.mkdir()
            ledger.total += size
            return True

    def _trim(self) -> None:
        """Meet a limit that has been lowered, if need be at the cost of open stores too."""
        self._is_trimmed = True
        with self._tolerating_failure(), self._ledger() as ledger:
            if ledger.total > (most := self._limit()):
                ledger.total = self._count()
                self._evict(ledger, self._unused(), most)
                self._evict(ledger, self._by_age(), most)

    def _evict(self, ledger: "_Ledger", names: list[str], most: int) -> None:
        while names and ledger.total > most:
            with suppress(FileNotFoundError):
                size = (path := self.folder / names.pop()).stat().st_size
                path.unlink()
                ledger.total -= size

    def _sharers(self) -> list["ShardCache"]:
        return [each for each in _open_caches if each.folder == self.folder]

    def _limit(self) -> int:
        return max(each._most_bytes for each in self._sharers())

    def _unused(self) -> list[str]:
        sharers = self._sharers()
        if self._spare_for != set(map(ref, sharers)):
            used = {shard.name for each in sharers if each.tables for shard in each.tables.shards}
            self._spare = [name for name in self._by_age() if name not in used]
            self._spare_for = set(map(ref, sharers))
        return self._spare

    def _by_age(self) -> list[str]:
        files = list_files(self.folder)
        names = (name for name in files if name.endswith(SUFFIX))
        return sorted(names, key=lambda name: -files[name].modified)

    def _count(self) -> int:
        """Add up what is kept or on its way, and remove what killed processes left."""
        files = list_files(self.folder)
        total = sum(info.size for name, info in files.items() if name.endswith(SUFFIX))
        for claim in self.folder.glob("coming/*-*[0-9]"):
            if _is_held(claim.with_suffix(".lock")):
                total += int(claim.name.rpartition("-")[2])
            else:
                shutil.rmtree(claim, ignore_errors=True)
        return total

    @contextmanager
    def _ledger(self) -> Iterator["_Ledger"]:
        """Hold the folder's lock, and write the ledger back afterwards."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "ledger"
        with _turns[os.getpid()], locked(file.with_suffix(".lock")):
            try:
                before = int(file.read_bytes())
            except (FileNotFoundError, ValueError):
                before = -1
            ledger = _Ledger(self._count() if before < 0 else before)
            try:
                yield ledger
            finally:
                if ledger.total != before:
                    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as opened:
                        opened.write(b"%20d" % ledger.total)  # truncating would wait for the disk

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        """Go on with what the cache has, if it cannot be written."""
        try:
            yield
        except OSError as error:
            if isinstance(error, VoxmillError):  # the server's, and not the folder's
                raise
            self._too_large = 0
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("voxmill").warning(
                    f"Cannot write to the cache {self.folder} ({error.strerror or error}), so rows "
                    "are fetched in every epoch. Set VOXMILL_CACHE to another folder."
                )


class _Ledger:
    """The bytes that the cache holds or has set aside."""

    def __init__(self, total: int) -> None:
        self.total = total


def _is_held(lock: Path) -> bool:
    """Say whether a living process may have this lock."""
    try:
        with lock.open("rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False
