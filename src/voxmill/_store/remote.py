"""Reading a store in object storage: only the rows that are asked for are fetched, many at once."""

import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array, Bytes
from voxmill._base.hashing import digest
from voxmill._storage.downloads import cache_folder
from voxmill._storage.folders import list_files
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import RemotePath, as_path
from voxmill._store.manifest import DamagedError
from voxmill._store.readers import OpenShards, ShardReader

_LONGEST_REQUEST = 2**23  # bytes, up to which neighbours are fetched as one
_SET_UP = """
PRAGMA synchronous = OFF;
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS rows (name TEXT PRIMARY KEY, owner TEXT, checksum TEXT, data BLOB);
CREATE INDEX IF NOT EXISTS owners ON rows (owner);
"""
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)  # the second, from a message that quotes it
_SPARE = 5 * 2**14  # bytes: the pages that one more row may split off


class _Range(NamedTuple):
    """Where one row's bytes lie."""

    shard: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class RemoteReader(ShardReader):
    """A reader of shards in object storage. It checks rows at each fetch, before it caches them."""

    def __init__(self, shards: OpenShards, name: str, cache: "RangeCache | None") -> None:
        super().__init__(shards, name)
        self._cache = cache
        self._listing: dict[str, FileInfo] | None = None

    def _checked_bytes(self, rows: Array) -> list[Array]:
        wanted = list(map(_Range, *self._places(rows)))
        names = {row: self._name_in_cache(row) for row in wanted} if self._cache else {}
        cached = self._cache.get(list(names.values())) if self._cache else {}
        found: dict[_Range, Bytes] = {r: cached[n] for r, n in names.items() if n in cached}
        fetched = self._fetch(sorted(set(wanted) - found.keys()))
        new = [at for at, row in enumerate(wanted) if row in fetched]
        self._shards.check(self._name, rows[new], (fetched[wanted[at]] for at in new))
        if self._cache and fetched:
            self._cache.put({names[row]: data for row, data in fetched.items()})
        found |= fetched
        return [np.frombuffer(found[row], np.uint8) for row in wanted]

    def _fetch(self, rows: list[_Range]) -> dict[_Range, Bytes]:
        """Fetch rows, which are in order, with one request for each run of neighbours."""
        runs: list[list[_Range]] = []
        for row in rows:
            adjoins = runs and (runs[-1][-1].shard, runs[-1][-1].end) == (row.shard, row.offset)
            if adjoins and row.offset - runs[-1][0].offset < _LONGEST_REQUEST:
                runs[-1].append(row)
            else:
                runs.append([row])
        store, shard = self._tables.folder, self._tables.shard
        assert isinstance(store, RemotePath)
        keys = [f"{store.key}/{shard(run[0].shard).path}" for run in runs]
        requests = [(key, run[0].offset, run[-1].end) for key, run in zip(keys, runs, strict=True)]
        store.service.has_answered = True  # if only to the process that opened the store
        try:
            answers = store.service.read_ranges(requests)
        except FileNotFoundError as error:
            raise DamagedError(as_path(error.filename), "it is missing") from None
        found: dict[_Range, Bytes] = {}
        for run, (_, start, end), answer in zip(runs, requests, answers, strict=True):
            if len(answer) != end - start:
                raise DamagedError(self._shards.path(run[0].shard), "it is cut short")
            found |= {row: memoryview(answer)[row.offset - start :][: row.size] for row in run}
        return found

    def _name_in_cache(self, row: _Range) -> str:
        """Name a row as it is now. A shard that is repaired keeps its name, but not its tag."""
        if self._listing is None:
            self._listing = list_files(self._directory.folder)
        name = self._tables.shard(row.shard).name
        info = self._listing.get(name)
        return f"{name} {info.tag if info else None} {row.offset}"


@dataclass
class RangeCache:
    """Fetched rows, kept on this machine up to a size, in one database that its processes share.

    Training reads rows in a new order each epoch, so one row is as good to keep as another. A full
    cache therefore makes room only at the cost of other stores.
    """

    most_bytes: int
    owner: str  # the identity of the store
    _has_warned: bool = False
    _is_trimmed: bool = False

    @cached_property
    def path(self) -> Path:
        return cache_folder() / "rows.sqlite"

    def get(self, names: Sequence[str]) -> dict[str, bytes]:
        """Return those that are here, and intact. The others are dropped."""
        if not self._is_trimmed:  # its limit may have been lowered
            self._is_trimmed = True
            self.put({})
        found = {}
        with self._tolerating_failure(), self._opened() as database:
            for name in names:
                query = "SELECT checksum, data FROM rows WHERE name = ?"
                for checksum, data in database.execute(query, (name,)).fetchall():
                    if isinstance(data, bytes) and _checksum(name, data) == checksum:
                        found[name] = data
                    else:
                        database.execute("DELETE FROM rows WHERE name = ?", (name,))
        return found

    def put(self, rows: Mapping[str, Bytes]) -> None:
        with self._tolerating_failure(), self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            self._make_room(database, 0, "1")
            for name, data in rows.items():
                size = len(data) + len(data) // 512 + _SPARE
                if self._make_room(database, size, "owner < :own OR owner > :own"):
                    cells = name, self.owner, _checksum(name, data), data
                    database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", cells)
            database.execute("COMMIT")

    def _make_room(self, database: sqlite3.Connection, size: int, which: str) -> bool:
        """Evict rows that meet the condition `which` until `size` bytes fit, and say if they do."""

        def pragma(name: str) -> int:
            return int(database.execute(f"PRAGMA {name}").fetchone()[0])

        evict = f"DELETE FROM rows WHERE rowid = (SELECT rowid FROM rows WHERE {which} LIMIT 1)"
        room = self.most_bytes - size
        while (pragma("page_count") - pragma("freelist_count")) * pragma("page_size") > room:
            if not database.execute(evict, {"own": self.owner}).rowcount:
                return False
        return True

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A connection serves one thread of one process, so none is kept."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, 30, isolation_level=None)) as database:
            database.executescript(_SET_UP)
            yield database

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        """Go on without the cache if it fails."""
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError) as error:
            if type(error) in _DAMAGE:  # so that the next use starts anew
                with suppress(OSError):
                    self.path.unlink()
            elif not self._has_warned:
                self._has_warned = True
                logging.getLogger("voxmill").warning(f"Cannot use the cache {self.path}: {error}.")


def _checksum(name: str, data: Bytes) -> str:
    """Hash a row with its name, so that a damaged index cannot give one row for another."""
    return digest(f"{name} {digest(data)}".encode())
