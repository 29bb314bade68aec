"""Fetched rows, kept on this machine up to a size, in one database that its processes share.

Training reads rows in a new order each epoch, so one row is as good to keep as another. A full
cache therefore makes room only at the cost of other stores.
"""

import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from voxmill._base.arrays import Bytes
from voxmill._base.hashing import digest

_SET_UP = """
PRAGMA synchronous = OFF;
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS rows (name TEXT PRIMARY KEY, owner TEXT, checksum TEXT, data BLOB);
CREATE INDEX IF NOT EXISTS owners ON rows (owner);
"""
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)  # the second, from a message that quotes it
_SPARE = 5 * 2**14  # bytes: the pages that one more row may split off


@dataclass
class RangeCache:
    path: Path
    most_bytes: int
    owner: str  # the identity of the store
    _has_warned: bool = False

    def get(self, names: Sequence[str]) -> dict[str, bytes]:
        """Return those that are here, and sound. The others are dropped."""
        found = {}
        with self._forgiving(), self._opened() as database:
            for name in names:
                query = "SELECT checksum, data FROM rows WHERE name = ?"
                for checksum, data in database.execute(query, (name,)).fetchall():
                    if isinstance(data, bytes) and _checksum(name, data) == checksum:
                        found[name] = data
                    else:
                        database.execute("DELETE FROM rows WHERE name = ?", (name,))
        return found

    def put(self, rows: Mapping[str, Bytes]) -> None:
        with self._forgiving(), self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            self._make_room(database, 0, "1")
            for name, data in rows.items():
                size = len(data) + len(data) // 512 + _SPARE
                if self._make_room(database, size, "owner < :own OR owner > :own"):
                    cells = name, self.owner, _checksum(name, data), data
                    database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", cells)
            database.execute("COMMIT")

    def _make_room(self, database: sqlite3.Connection, size: int, which: str) -> bool:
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
    def _forgiving(self) -> Iterator[None]:
        """A cache that fails is done without."""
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
    """It covers the name, so that a damaged index cannot give one row for another."""
    return digest(f"{name} {digest(data)}".encode())
