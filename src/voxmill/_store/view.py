"""Some rows of a snapshot, in some order."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint
from voxmill._store.snapshot import Snapshot


class View:
    """A *position* counts within the view, and a *row* within the whole snapshot."""

    def __init__(self, snapshot: Snapshot, rows: Array | None = None) -> None:
        self.snapshot, self._rows = snapshot, rows

    def __len__(self) -> int:
        return self.snapshot.manifest.utterances if self._rows is None else len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.snapshot, self._rows)

    def rows(self, positions: Any) -> Any:
        return positions if self._rows is None else self._rows[positions]

    def take(self, positions: Array) -> "View":
        return View(self.snapshot, np.asarray(self.rows(positions), np.int64))

    def numbers(self, column: str) -> Array:
        """Return a numeric column, for every position."""
        values = self.snapshot.numbers(column)
        return values if self._rows is None else values[self._rows]

    def columns(self, names: list[str] | None = None) -> pa.Table:
        """Return columns of the index, by default all, for every position."""
        return self.snapshot.columns(names or self.snapshot.column_names, self._rows)

    def id_hashes(self) -> Array:
        return self.snapshot.id_hashes(self._rows)

    def ids(self, positions: Array) -> list[str]:
        return self.snapshot.ids(self.rows(positions))

    def find(self, utterance: str) -> int | None:
        """Return the position of an id."""
        order, hashes = self._by_hash
        wanted = np.uint64(self.snapshot.index.hash_id(utterance))
        alike = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        found = zip(alike.tolist(), self.ids(alike), strict=True)
        return next((position for position, name in found if name == utterance), None)

    @cached_property
    def identity(self) -> str:
        """A hash of what the view holds, wherever its store is."""
        whole = self._rows is None or np.array_equal(
            self._rows, np.arange(self.snapshot.manifest.utterances)
        )
        identity = self.snapshot.manifest.identity
        return identity if whole else fingerprint([identity, digest(self._rows)])

    @cached_property
    def _by_hash(self) -> tuple[Array, Array]:
        hashes = self.id_hashes()
        order = np.argsort(hashes)
        return order, hashes[order]
