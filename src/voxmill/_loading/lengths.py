"""Working on the lengths of all rows a block at a time, so that no temporary is as long as a store.

A whole column may be mapped from its file, in int32, or be one number that is broadcast.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array

Conversion = Callable[[Array], Array]

_BLOCK = 2**17  # rows
_LONGEST_IN_TABLE = 2**22


def blocks(total: int, size: int | None = None) -> Iterator[slice]:
    size = size or _BLOCK
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def highest(column: Array) -> int:
    return int(column.max() if column.strides[0] else column[0])


class Measure(NamedTuple):
    """A length for each row: a `column`, after `steps` that never put a longer row lower."""

    column: Array
    steps: tuple[Conversion, ...] = ()

    def then(self, step: Conversion) -> "Measure":
        return Measure(self.column, (*self.steps, step))

    def convert(self, cells: Array) -> Array:
        return reduce(lambda lengths, step: step(lengths), self.steps, cells.astype(np.int64))

    def most(self) -> int:
        return int(self.convert(np.array([highest(self.column)]))[0])

    def whole(self) -> Array:
        """Return every row's length, in an array that may be read-only."""
        return _joined([self]) if self.steps else self.column

    def total(self) -> int:
        return sum(int(part.sum(dtype=np.int64)) for part in self.blocks())

    def is_within(self, other: "Measure") -> bool:
        """Say whether no row is longer by this measure than by the other."""
        return all((a <= b).all() for a, b in zip(self.blocks(), other.blocks(), strict=True))

    def blocks(self) -> Iterator[Array]:
        """Yield the lengths, in the blocks that `blocks` gives."""
        column = self.column
        parts = (column[rows] for rows in blocks(len(column)))
        if not self.steps:
            return parts
        if (most := highest(column)) >= min(len(column), _LONGEST_IN_TABLE):
            return map(self.convert, parts)
        table = self.convert(np.arange(most + 1))
        table = table.astype(np.int32 if table.max() < 2**31 else np.int64)
        return (table.take(part, mode="clip") for part in parts)

    def beside(self, lengths: "Measure", tops: Array) -> Array:
        """Return, for each of some rising `tops`, the most of any row whose length is within it."""
        found = np.zeros(len(tops), np.int64)
        classes = lengths.then(tops.searchsorted).blocks()
        for own, cells in zip(classes, Measure(self.column).blocks(), strict=True):
            higher = np.flatnonzero(cells > found.take(own))
            np.maximum.at(found, own[higher], cells[higher])
        return self.convert(np.maximum.accumulate(found))


def greatest(measures: Sequence[Measure]) -> Measure:
    """Return each row's greatest length by any of some measures."""
    return measures[0] if len(measures) == 1 else Measure(_joined(measures))


def _joined(measures: Sequence[Measure]) -> Array:
    total = len(measures[0].column)
    if not any(each.column.strides[0] for each in measures):
        return np.broadcast_to(max(each.most() for each in measures), total)
    lengths: Array = np.empty(total, np.int32)
    for rows, *parts in zip(blocks(total), *(each.blocks() for each in measures), strict=True):
        part = reduce(np.maximum, parts)
        if part.itemsize > lengths.itemsize and part.max() >= 2**31:
            lengths = lengths.astype(np.int64)
        lengths[rows] = part
    return lengths


class Histogram:
    """The lengths as if sorted longest first. `lengths[i]` is at `bounds[i] : bounds[i + 1]`."""

    def __init__(self, measure: Measure) -> None:
        self._column = column = measure.column
        self._width = min(highest(column) + 1, len(column), _LONGEST_IN_TABLE)
        if column.strides[0]:
            self._cells, counts = _count(column, self._width)
        else:
            self._cells, counts = column[:1], np.array([len(column)])
        self._long = self._cells[self._cells >= self._width]
        lengths = measure.convert(self._cells)[::-1]
        is_first = np.diff(lengths, prepend=-1) != 0
        self._runs = np.cumsum(is_first)[::-1] - 1
        self.lengths = lengths[is_first]
        self.counts = np.add.reduceat(counts[::-1], np.flatnonzero(is_first))
        self.bounds = np.append(0, np.cumsum(self.counts))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def at(self, places: Array | int) -> Array:
        return np.asarray(self.lengths[self.bounds.searchsorted(places, "right") - 1])

    def above(self, lengths: Array | int) -> Array:
        """Count the rows that are longer."""
        return np.asarray(self.bounds[(-self.lengths).searchsorted(-lengths)])

    def places(self) -> Iterator[Array]:
        """Yield each row's place in the sorted order, in the blocks that `blocks` gives."""
        from voxmill.dsp._kernels.places import place_rows

        table = np.zeros(self._width + len(self._long), np.uint32)
        if len(self.lengths) == len(self._cells):  # so each cell can have its own cursor
            table[self._numbered(self._cells)] = self.bounds[self._runs]
            shared, cursors = table[:0], table
        else:
            table[self._numbered(self._cells)] = self._runs
            shared, cursors = table, self.bounds.astype(np.uint32)
        for rows in blocks(len(self)):
            yield place_rows(self._numbered(self._column[rows]), shared, cursors)

    def _numbered(self, cells: Array) -> Array:
        """Return cells as they are, but for very long ones, which are numbered after the rest.

        The array's type is always the same, so that a kernel is compiled for it only once.
        """
        if len(self._long) and len(long := np.flatnonzero(cells >= self._width)):
            numbers = cells.astype(np.int32)
            numbers[long] = self._width + self._long.searchsorted(cells[long])
        else:
            numbers = np.ascontiguousarray(cells, np.int32).view()
        numbers.flags.writeable = False
        return numbers


def _count(column: Array, width: int) -> tuple[Array, Array]:
    """Return the distinct lengths, rising, and their counts. Only very long ones are sorted."""
    counts, long = np.zeros(width, np.int64), [column[:0]]
    for rows in blocks(len(column), max(_BLOCK, 4 * width)):
        part = column[rows]
        if part.max() >= width:
            long.append(part[part >= width])
            part = part[part < width]
        counts += np.bincount(part, minlength=width)
    short = np.flatnonzero(counts)
    others, other_counts = np.unique(np.concatenate(long), return_counts=True)
    return np.append(short, others), np.append(counts[short], other_counts)
