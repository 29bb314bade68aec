"""A large store's epoch, worked out a *stretch* of batches at a time, with no sort of all its rows.

The order is exactly the one that sorting would give. One pass over the lengths counts each bucket's
rows in each window, which says what window any place of the shuffled bucket is from. For each
stretch, another pass collects the windows that its batches reach into, and only those are sorted.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._loading.lengths import Histogram, blocks
from voxmill._loading.shuffling import Shuffler

_MOST_STRETCHES = 64  # in an epoch, since each costs a pass over all lengths
_LEAST_STRETCH = 2**20  # rows
_GUESSES = 2**13  # at most, of the segment that a place is in
_KEPT = 3  # stretches: the present one, and one on either side for callers that look ahead or back


class LazyRows:
    """The rows of an epoch's batches, end to end. It is sliced and indexed as an array is.

    `make` returns the rows of a slice of the batches, which have these `bounds`. Threads may share
    it. It has no lock that a fork could leave held, so two of them may both make a stretch.
    """

    def __init__(self, bounds: Array, make: Callable[[slice], Array]) -> None:
        total = int(bounds[-1])
        step = max(_LEAST_STRETCH, total // _MOST_STRETCHES)
        cuts = np.unique([*bounds.searchsorted(np.arange(0, total, step)), len(bounds) - 1])
        self._bounds = bounds[cuts]
        self._stretch = lru_cache(_KEPT)(lambda number: make(slice(*cuts[number : number + 2])))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, places: slice | Array) -> Array:
        if isinstance(places, slice):
            start, stop, step = places.indices(len(self))
            number = int(self._bounds.searchsorted(start, "right")) - 1
            if step == 1 and start < stop <= self._bounds[number + 1]:
                first = self._bounds[number]
                return self._stretch(number)[start - first : stop - first]
            places = np.arange(start, stop, step)
        rows = np.empty(len(places), np.uint32)
        numbers = self._bounds.searchsorted(places, "right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            own = numbers == number
            rows[own] = self._stretch(number)[places[own] - self._bounds[number]]
        return rows

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        stretches = [self._stretch(number) for number in range(len(self._bounds) - 1)]
        return np.concatenate(stretches, dtype=dtype)


class Places:
    """The longest-first order of a store's rows, less those at the places that are `left_out`."""

    def __init__(self, histogram: Histogram, left_out: Array, shuffler: Shuffler) -> None:
        self._histogram, self._left_out = histogram, np.sort(left_out)
        self._windows = shuffler.windows
        self._blocks = shuffler.block, shuffler.window_of_block

    def count(self, bounds: Array) -> Array:
        """Count the rows of each bucket in each window, given the buckets' bounds."""
        from voxmill.dsp._kernels.places import count_rows

        counts = np.zeros((self._windows, len(bounds)), np.uint32)
        for arguments in self._pass(bounds):
            count_rows(*arguments, counts)
        return counts[:, :-1].T

    def collect(self, bounds: Array, windows: Array, counts: Array) -> Array:
        """Return some rows and their places, bucket by bucket.

        Bucket b has `counts[b]` of them, from the windows `windows[0, b]` to `windows[1, b]`.
        """
        from voxmill.dsp._kernels.places import collect_rows

        wanted = np.zeros((len(bounds), 3), np.int64)
        wanted[:-1].T[:] = windows[0], windows[1] + 1 - windows[0], np.cumsum(counts) - counts
        reach = np.zeros(self._windows, bool)
        for low, high in windows.T.tolist():
            reach[low : high + 1] = True
        found = np.empty((2, counts.sum()), np.uint32)
        for arguments in self._pass(bounds):
            collect_rows(*arguments, wanted, reach, found)
        return found

    def between(self, start: int, end: int) -> Array:
        """Return the rows at these places."""
        bounds = np.array([0, start, end, len(self._histogram) - len(self._left_out)])
        windows = np.array([[0, 0, 0], [-1, self._windows - 1, -1]])
        found, places = self.collect(bounds, windows, np.array([0, end - start, 0]))
        rows: Array = np.empty_like(found)
        rows[places - start] = found
        return rows

    def _pass(self, bounds: Array) -> Iterator[tuple[Array, int, Array, Array, int, int, Array]]:
        """Yield a kernel's arguments for each block. Rows that are left out are a last bucket."""
        left_out, total = self._left_out, len(self._histogram)
        moved = bounds + (left_out - np.arange(len(left_out))).searchsorted(bounds, "right")
        cuts = np.unique(np.concatenate([[0, total], moved, left_out, left_out + 1]))
        before = left_out.searchsorted(cuts[:-1])
        buckets = bounds.searchsorted(cuts[:-1] - before, "right") - 1
        buckets[cuts.searchsorted(left_out)] = len(bounds) - 1
        segments = np.stack([cuts[1:], buckets, before], axis=1).astype(np.uint32)
        shift = (total // _GUESSES).bit_length()
        guesses = cuts.searchsorted(np.arange(0, total, 2**shift), "right").astype(np.uint32) - 1
        for rows, places in zip(blocks(total), self._histogram.places(), strict=True):
            yield places, rows.start, segments, guesses, shift, *self._blocks


class ShuffledBuckets:
    """Buckets whose rows are shuffled. A *cell* is the places that one has from one window."""

    def __init__(self, places: Places, bounds: Array, shuffler: Shuffler) -> None:
        self._places, self._bounds, self._shuffler = places, bounds, shuffler
        self._cell_bounds = np.append(0, np.cumsum(places.count(bounds), dtype=np.int64))

    def windows_at(self, rising: Array) -> Array:
        """Return the windows that the rows at some places are from."""
        windows = np.arange(self._shuffler.windows, dtype=np.uint32)
        in_cell = np.diff(rising.searchsorted(self._cell_bounds))
        return np.repeat(np.tile(windows, len(self._bounds) - 1), in_cell)

    def rows(self, starts: Array, sizes: Array) -> Array:
        """Return the rows of the batches at these places, end to end."""
        bounds, count = self._bounds, self._shuffler.windows
        buckets = bounds.searchsorted(starts, "right") - 1
        low, high = bounds[1:].copy(), bounds[:-1].copy()
        np.minimum.at(low, buckets, starts)
        np.maximum.at(high, buckets, starts + sizes)
        is_used = low < high
        cells = (self._cell_bounds.searchsorted([low, high - 1], "right") - 1) * is_used
        firsts = self._cell_bounds[cells[0]]
        counts = (self._cell_bounds[cells[1] + 1] - firsts) * is_used
        rows, places = self._places.collect(
            bounds, np.where(is_used, cells % count, [[0], [-1]]), counts
        )
        offsets = np.append(0, np.cumsum(counts))
        for (start, end), own in zip(pairwise(bounds.tolist()), pairwise(offsets), strict=True):
            members, at = rows[slice(*own)], places[slice(*own)]
            members[:] = members[self._shuffler.order_part(members, at, start, end)]
        shifts = starts + (offsets[:-1] - firsts)[buckets] - (np.cumsum(sizes) - sizes)
        return np.asarray(rows[np.repeat(shifts, sizes) + np.arange(sizes.sum())])
