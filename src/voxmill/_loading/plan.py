"""The plan: which rows make each batch. A pure function of lengths, settings, seed and epoch.

Rows are sorted by length and cut into *classes* of nearly equal length. A class has a fixed batch
size and a whole number of batches, so every epoch has as many. An epoch shuffles the rows within
each class, cuts them into batches and shuffles the batches. Ranks play no part in this.

An *outlier* is a row many times longer than those that it would share a batch with. With no budget
to keep that batch small, outliers get short batches of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill._loading.draws import EveryRow, Quotas, sort_positions

_CLASS_SPREAD = 1.03  # a class's longest over its shortest, unless that leaves it under two batches
_OUTLIER = 4  # times the length of both its class's median and the store's upper quartile
_BLOCK_ROWS = 1024  # neighbours in the store that go to the same window


class Epoch(NamedTuple):
    """Batch i is `rows[starts[i] : starts[i] + sizes[i]]`."""

    rows: Array
    starts: Array
    sizes: Array


@dataclass(frozen=True)
class Ordering:
    seed: int = 0
    shuffle: bool = True
    shuffle_window: int = 1_000_000
    shortest_first: int = 0
    drop_last: bool = False


class Plan:
    """Batches for rows of these lengths.

    `padded` maps lengths to what they are padded to, and `capacity` to the rows that a batch may
    have if that is its longest. `full_size` is the capacity if it is the same for every length.
    Then outliers are `set_apart`, unless every batch must be full.
    """

    def __init__(
        self,
        lengths: Array,
        draws: EveryRow | Quotas,
        ordering: Ordering,
        *,
        padded: Callable[[Array], Array],
        capacity: Callable[[Array], Array],
        full_size: int | None,
        set_apart: bool = False,
    ) -> None:
        self._draws, self._ordering, self._store_rows = draws, ordering, len(lengths)
        ceiling = draws.ceiling()
        self._surplus = len(ceiling) % full_size if ordering.drop_last and full_size else 0
        self.utterances = len(ceiling) - self._surplus
        self._fixed: Epoch | None = None
        self.is_shuffled = ordering.shuffle
        usual = int(ceiling[-(-(len(ceiling) - 1) // 4)])  # the upper quartile
        fellow = int(ceiling[min(full_size or 0, len(ceiling) // 2)])
        self.pads_to_an_outlier = not set_apart and ceiling[0] > _OUTLIER * max(usual, fellow)
        limit = _OUTLIER * max(usual, 1) if set_apart else None
        if ordering.shuffle or ordering.shortest_first:
            self._classes, self._sizes, self.has_outliers = _classes(
                ceiling[: self.utterances], padded, capacity, limit
            )
        else:
            rows = np.sort(draws.rows(0))[: self.utterances]
            outliers = np.flatnonzero(lengths[rows] > limit) if limit else np.empty(0, np.int64)
            self.has_outliers = len(outliers) > 0
            self._sizes = _fill_in_order(capacity(lengths[rows]), full_size, outliers)
            self._fixed = Epoch(rows, _starts(self._sizes), self._sizes)

    def __len__(self) -> int:
        """Count the batches in an epoch."""
        return len(self._sizes)

    @property
    def largest_size(self) -> int:
        return int(self._sizes.max(initial=0))

    def epoch(self, epoch: int) -> Epoch:
        if self._fixed is not None:
            return self._fixed
        ordering = self._ordering
        seeds = (ordering.seed, epoch)
        rows, starts = self._draws.rows(epoch), _starts(self._sizes)
        if self._surplus:
            rows = np.delete(rows, _shuffled(len(rows), *seeds, "surplus")[: self._surplus])
        if epoch < ordering.shortest_first or not ordering.shuffle:
            return Epoch(rows[::-1], len(rows) - (starts + self._sizes)[::-1], self._sizes[::-1])

        times = _Times(self._store_rows, ordering.shuffle_window, seeds)
        rows = rows.copy()
        for start, end in zip(self._classes, self._classes[1:], strict=False):
            members = rows[start:end]
            members[:] = members[sort_positions(times.of(members, np.arange(start, end), "rows"))]
        middles = rows[starts + self._sizes // 2]
        order = sort_positions(times.of(middles, np.arange(len(starts)), "batches"))
        return Epoch(rows, starts[order], self._sizes[order])


class _Times:
    """Random times in an epoch, for a shuffle in two levels.

    Blocks of neighbouring rows are dealt at random into windows, which come one after another. So
    a corpus far larger than memory is read a window's worth of files at a time.
    """

    def __init__(self, rows: int, window: int, seeds: tuple[int, int]) -> None:
        self._seeds = seeds
        self._block = min(_BLOCK_ROWS, max(1, window // 64))
        windows, blocks = -(-rows // window), -(-rows // self._block)
        self._shift = np.uint64((windows - 1).bit_length())
        places = _shuffled(blocks, *seeds, "blocks").astype(np.uint64)
        self._windows = places * np.uint64(windows) // np.uint64(blocks)

    def of(self, rows: Array, counters: Array, purpose: str) -> Array:
        """Return a 64-bit time for each counter, within the window of its row."""
        times = random_bits(counters, *self._seeds, purpose)
        if self._shift:
            times >>= self._shift
            times |= self._windows[rows // self._block] << (np.uint64(64) - self._shift)
        return times


def _shuffled(count: int, *seeds: int | str) -> Array:
    return sort_positions(random_bits(np.arange(count), *seeds))


def _starts(sizes: Array) -> Array:
    starts: Array = np.cumsum(sizes) - sizes
    return starts


def _classes(
    lengths: Array,
    padded: Callable[[Array], Array],
    capacity: Callable[[Array], Array],
    limit: int | None,
) -> tuple[list[int], Array, bool]:
    """Cut falling lengths into classes. Only a length above `limit` can be an outlier's.

    Returns their bounds, the size of every batch, and whether there are outliers.
    """
    total, has_outliers = len(lengths), False
    firsts = np.flatnonzero(np.diff(lengths, prepend=-1))  # of each run of equal lengths
    costs, bounds_of_runs = -padded(lengths[firsts]), np.append(firsts, total)
    bounds, sizes = [0], [np.empty(0, np.int64)]
    while (start := bounds[-1]) < total:
        longest = lengths[start : start + 1]
        size = int(capacity(longest)[0])
        alike = bounds_of_runs[costs.searchsorted(-padded(longest)[0] / _CLASS_SPREAD, "right")]
        end = start + size * max(2, -(-(int(alike) - start) // size))
        if total - end <= size:  # too few for a class of their own
            end = total
        if limit and longest[0] > max(limit, _OUTLIER * lengths[(start + end) // 2]):
            end, has_outliers = start + int((lengths[start:end] > longest // 2).sum()), True
        bounds.append(end)
        sizes.append(_cut_evenly(end - start, size))
    return bounds, np.concatenate(sizes), has_outliers


def _cut_evenly(rows: int, size: int) -> Array:
    return np.diff(np.arange(0, rows, size), append=rows)


def _fill_in_order(capacities: Array, full_size: int | None, outliers: Array) -> Array:
    """Make each batch as large as its rows allow, keeping their order. Outliers go alone."""
    if full_size:
        runs = np.diff(np.unique([0, *outliers, *(outliers + 1), len(capacities)]))
        return np.concatenate([np.empty(0, np.int64), *(_cut_evenly(n, full_size) for n in runs)])
    sizes, start = [], 0
    while start < len(capacities):
        allowed = np.minimum.accumulate(capacities[start : start + capacities[start]])
        sizes.append(int(np.count_nonzero(allowed > np.arange(len(allowed)))))
        start += sizes[-1]
    return np.array(sizes, np.int64)
