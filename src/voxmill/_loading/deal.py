"""Dealing an epoch's batches out to ranks, so that each has the same number of steps."""

import heapq
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._loading.plan import Epoch


class RankBatch(NamedTuple):
    """What one rank gets in one step."""

    rows: Array
    repeated: bool
    epoch: int = 0


def step_count(batches: int, world_size: int, *, drop_last: bool) -> int:
    return batches // world_size if drop_last else -(-batches // world_size)


class Deal:
    """An epoch from its `offset`-th row on. Each step gives the next batch to each rank in turn.

    If the batches do not fill the last step, the last ones are cut smaller. Only if they are all
    down to one row are rows repeated.
    """

    def __init__(self, epoch: Epoch, offset: int, world_size: int, *, drop_last: bool) -> None:
        self._epoch, self._offset, self._world_size = epoch, offset, world_size
        ends = np.cumsum(epoch.sizes)
        first = int(ends.searchsorted(offset, "right"))
        sizes = np.minimum(epoch.sizes[first:], ends[first:] - offset)
        starts = (epoch.starts + epoch.sizes)[first:] - sizes
        self.steps = step_count(len(sizes), world_size, drop_last=drop_last)
        self._starts, self._sizes = _cut_into(starts, sizes, self.steps * world_size, world_size)
        self._ends = offset + np.cumsum(self._sizes)

    def hand(self, step: int, rank: int) -> RankBatch:
        rows, number = self._epoch.rows, step * self._world_size + rank
        if number >= len(self._sizes):
            return RankBatch(rows[[number % len(rows)]].astype(np.int64), repeated=True)
        start = self._starts[number]
        return RankBatch(rows[start : start + self._sizes[number]].astype(np.int64), repeated=False)

    def offset_after(self, steps: int) -> int:
        """Count the epoch's rows that have been dealt after so many steps."""
        batches = min(steps * self._world_size, len(self._ends))
        return int(self._ends[batches - 1]) if batches else self._offset

    def steps_before(self, offset: int) -> int:
        """The inverse of `offset_after`."""
        return -(-int(self._ends.searchsorted(offset, "right")) // self._world_size)


def _cut_into(starts: Array, sizes: Array, wanted: int, world_size: int) -> tuple[Array, Array]:
    """Make `wanted` batches, or as many as there are rows, keeping the rows' order."""
    cuts = min(wanted, int(sizes.sum())) - len(sizes)
    if cuts <= 0:
        return starts[:wanted], sizes[:wanted]
    # Cut the last step's batches, and earlier ones only if those have too few rows.
    needed = int(np.cumsum(sizes[::-1] - 1).searchsorted(cuts)) + 1
    tail = len(sizes) - max(needed, len(sizes) % world_size)
    pieces = np.ones(len(sizes), np.int64)
    largest = [(-float(sizes[batch]), batch) for batch in range(tail, len(sizes))]
    heapq.heapify(largest)
    for _ in range(cuts):
        _, batch = largest[0]
        pieces[batch] += 1
        heapq.heapreplace(largest, (-sizes[batch] / pieces[batch], batch))
    piece = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    starts, sizes, pieces = (np.repeat(values, pieces) for values in (starts, sizes, pieces))
    low, high = sizes * piece // pieces, sizes * (piece + 1) // pieces
    return starts + low, high - low
