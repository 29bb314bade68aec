"""Parts of a snapshot: a view of some rows, the list of their ids, and a single row."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import NotFoundError, OutOfRangeError, UsageError, suggest
from voxmill._base.hashing import digest, fingerprint
from voxmill._features.evaluator import Utterance
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill._store.columns import cell_of
from voxmill._store.display import Displayable
from voxmill._store.later_releases import refused_in
from voxmill._store.snapshot import Snapshot


class View:
    """Some rows of a snapshot. A *position* counts within it, and a *row* within the snapshot."""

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
        return self.snapshot.numbers(column, self._rows)

    def columns(self, names: list[str] | None = None) -> pa.Table:
        """Return columns of the index as they are stored, by default all, for every position."""
        return self.snapshot.columns(names or self.snapshot.column_names, self._rows)

    def id_hashes(self) -> Array:
        return self.snapshot.id_hashes(self._rows)

    def ids(self, positions: Array) -> list[str]:
        return self.snapshot.ids(self.rows(positions))

    def find(self, utterance: str) -> int | None:
        """Return the position of an id."""
        order, hashes = self._by_hash
        wanted = np.uint64(self.snapshot.tables.hash_id(utterance))
        alike = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        found = zip(alike.tolist(), self.ids(alike), strict=True)
        return next((position for position, name in found if name == utterance), None)

    @cached_property
    def identity(self) -> str:
        """A hash of what the view holds, wherever its store is."""
        manifest = self.snapshot.manifest
        if self._rows is None or np.array_equal(self._rows, np.arange(manifest.utterances)):
            return manifest.identity
        return fingerprint([manifest.identity, digest(self._rows)])

    @cached_property
    def _by_hash(self) -> tuple[Array, Array]:
        hashes = self.id_hashes()
        order = np.argsort(hashes)
        return order, hashes[order]


class Ids(Sequence[str]):
    """A view's ids. It compares equal to a list of them."""

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._view.ids(np.arange(*index.indices(len(self))))
        return self._view.ids(np.array([position_in(len(self), index)]))[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str) and self._view.find(value) is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or isinstance(other, str):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        more = ", ..." if len(self) > 5 else ""
        return f"[{', '.join(map(repr, self[:5]))}{more}]"


def position_in(length: int, index: Any) -> int:
    """Check an index, which counts from the end if it is negative."""
    if isinstance(index, bool | np.bool_):
        raise UsageError("A boolean is not a row number. For a mask, use filter().")
    try:
        position = operator.index(index)
    except TypeError:
        message = f"{index!r} is not a row number. For several rows, use select()."
        raise UsageError(message) from None
    if not -length <= position < length:
        raise OutOfRangeError(f"There is no row {position}: there are {length:,}.")
    return position % length


class Row(Mapping[str, Any], Displayable):
    """An utterance's columns and raw features, read when asked for. Stored arrays are read-only."""

    def __init__(self, snapshot: Snapshot, row: int) -> None:
        self._snapshot, self._row = snapshot, row

    def __getitem__(self, key: str) -> Any:
        snapshot = self._snapshot
        if key in snapshot.column_names:
            return cell_of(snapshot, key, self._row)
        settings = settings_of(snapshot.recipe)
        if stored := settings.stored.get(key):
            if stored.on_the_fly:
                return self._utterance[key]
            values = stored.row_values(settings, snapshot.read(key, self._row))
            return values.item() if stored.is_scalar else values
        if refused_in(settings).get(key):
            return snapshot.read(key, self._row)
        if (derived := settings.derived.get(key)) is None:
            raise NotFoundError(f"A row has no {key!r}. {suggest(str(key), self)}")
        source = derived.reads()
        lengths = [len(self[axis]) for axis in derived.axes()]
        return derived.derive_one(lengths, derived.dtype, self[source] if source else None)

    @cached_property
    def _utterance(self) -> Utterance:
        evaluator = evaluator_of(self._snapshot.recipe)
        assert evaluator.waveform is not None
        return Utterance.of_waveform(evaluator, self[evaluator.waveform])

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (self._snapshot, self._row)

    def __iter__(self) -> Iterator[str]:
        settings = settings_of(self._snapshot.recipe)
        features = (name for name in settings.features if refused_in(settings).get(name, True))
        return iter(dict.fromkeys([*self._snapshot.column_names, *features]))

    def __contains__(self, key: object) -> bool:
        return key in list(self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Row {self['id']!r}, {self['seconds']:.2f} s: {self['text']!r}>"


def view_of_row(row: Row) -> View:
    """Return a view of just this row, for the rest of the package."""
    return View(row._snapshot, np.array([row._row]))
