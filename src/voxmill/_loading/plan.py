"""The plan: which rows make each batch, as a pure function of lengths, settings, seed and epoch.

Rows are sorted by length and cut into buckets of nearly equal length. A bucket has a fixed batch
size and a whole number of batches, so every epoch has as many. An epoch shuffles the rows within
each bucket, cuts them into batches and shuffles the batches. Ranks then take them in turn.
Since a step waits for its slowest rank, several ranks first *match* the batches: those of one
length go to the same step, and the steps are shuffled.

An *outlier* is a row many times longer than those that it would share a batch with. With no budget
to keep that batch small, outliers get short batches of their own.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits

_BUCKET_SPREAD = 1.03  # a bucket's longest over its shortest, unless it would be under two batches
_OUTLIER = 4  # times the length of both its bucket's median and the store's upper quartile
_BLOCK_ROWS = 1024  # neighbours in the store that go to the same window
_LEAST_MATCHED = 32  # steps among which batches are matched, in a store of several windows


class Packs(NamedTuple):
    """An epoch's packs. Pack i holds `rows[bounds[i] : bounds[i + 1]]`."""

    rows: Array
    bounds: Array


class Epoch(NamedTuple):
    """An epoch's batches, in order. Batch i is `rows[starts[i] : starts[i] + sizes[i]]`.

    If there are `packs`, then `rows` has their numbers, and whatever counts rows counts packs.
    """

    rows: Array
    starts: Array
    sizes: Array
    packs: Packs | None = None


@dataclass(frozen=True)
class Ordering:
    """The Loader's arguments that decide the order."""

    seed: int = 0
    shuffle: bool = True
    shuffle_window: int = 1_000_000
    shortest_first: int = 0
    drop_last: bool = False

    def shuffles(self, epoch: int) -> bool:
        return self.shuffle and epoch >= self.shortest_first


class Shuffler:
    """An epoch's random order, for a store of `total` rows.

    Blocks of neighbouring rows go at random to windows, which come one after another. So a corpus
    far larger than memory is read a window's worth of files at a time.
    """

    def __init__(self, ordering: Ordering, epoch: int, total: int) -> None:
        self._seeds, window = (ordering.seed, epoch), ordering.shuffle_window
        self._block = min(_BLOCK_ROWS, max(1, window // 64))
        windows, blocks = -(-total // window), -(-total // self._block)
        places = shuffled(blocks, *self._seeds, "blocks").astype(np.uint64)
        self._window_of_block = places * np.uint64(windows) // np.uint64(blocks)
        self._window_bits = np.uint64((windows - 1).bit_length())

    def order(self, rows: Array, counters: Array, purpose: str) -> Array:
        """Return the positions of some rows: by window, and at random within each."""
        keys, bits = random_bits(counters, *self._seeds, purpose), self._window_bits
        if bits:  # which lead each key
            keys >>= bits
            keys |= self._window_of_block[rows // self._block] << (np.uint64(64) - bits)
        return _sort_positions(keys)


@dataclass(eq=False)
class Draws:
    """The choice of rows for each epoch: here, each row once. Every epoch must have as many."""

    lengths: Array  # of all the rows

    @cached_property
    def _every_row(self) -> Array:
        return longest_first(self.lengths)

    def rows(self, epoch: int) -> Array:
        """Return the epoch's rows, longest first."""
        return self._every_row

    def ceiling(self) -> Array:
        """Return lengths that `rows` never exceeds, place by place, in any epoch."""
        return self.lengths[self._every_row]


class Batching(Protocol):
    """What a `Sampler` asks of a plan. Its length is the number of batches in any epoch."""

    ordering: Ordering
    utterances: int  # the rows in those batches

    def __len__(self) -> int: ...

    def epoch(self, epoch: int, world_size: int = 1) -> Epoch:
        """Return an epoch, in the order that suits so many ranks."""


@dataclass(eq=False)
class Plan:
    """The padded batches of every epoch."""

    draws: Draws
    ordering: Ordering
    padded: Callable[[Array], Array]  # from lengths to what they are padded to
    capacity: Callable[[Array], Array]  # from a batch's longest to the rows that it may have
    full_size: int | None  # that capacity, if it is the same for every length
    outliers_apart: bool = False  # whether outliers get batches of their own

    def __post_init__(self) -> None:
        ordering, full_size, lengths = self.ordering, self.full_size, self.draws.lengths
        ceiling = self.draws.ceiling()
        self._surplus = len(ceiling) % full_size if ordering.drop_last and full_size else 0
        self.utterances = len(ceiling) - self._surplus
        self._fixed: Epoch | None = None  # every epoch, if they are all the same
        upper_quartile = int(ceiling[-(-(len(ceiling) - 1) // 4)])
        beside_longest = int(ceiling[min(full_size or 0, len(ceiling) // 2)])
        has_outlier = ceiling[0] > _OUTLIER * max(upper_quartile, beside_longest)
        self.pads_to_an_outlier = has_outlier and not self.outliers_apart
        limit = _OUTLIER * max(upper_quartile, 1) if self.outliers_apart else None
        if ordering.shuffle or ordering.shortest_first:
            self.has_outliers = False
            self._cut_buckets(ceiling[: self.utterances], limit)
        else:
            rows = np.sort(self.draws.rows(0))[: self.utterances]
            outliers = np.flatnonzero(lengths[rows] > limit) if limit else np.empty(0, np.int64)
            self.has_outliers = len(outliers) > 0
            self._sizes = _fill_in_order(self.capacity(lengths[rows]), full_size, outliers)
            self._fixed = Epoch(rows, np.cumsum(self._sizes) - self._sizes, self._sizes)
        self.largest_size = int(self._sizes.max(initial=0))

    def __len__(self) -> int:
        return len(self._sizes)

    def _cut_buckets(self, lengths: Array, limit: int | None) -> None:
        """Cut falling lengths into buckets. Only a length above `limit` can be an outlier's."""
        total = len(lengths)
        firsts = np.flatnonzero(np.diff(lengths, prepend=-1))  # of each run of equal lengths
        costs = -self.padded(lengths[firsts])  # negative, so that they rise
        run_bounds = np.append(firsts, total)
        bounds, sizes = [0], [np.empty(0, np.int64)]
        while (start := bounds[-1]) < total:
            longest = lengths[start : start + 1]
            size = int(self.capacity(longest)[0])
            runs = costs.searchsorted(-self.padded(longest)[0] / _BUCKET_SPREAD, "right")
            end = start + size * max(2, -(-(int(run_bounds[runs]) - start) // size))
            if total - end <= size:  # too few for a bucket of their own
                end = total
            if limit and longest[0] > max(limit, _OUTLIER * lengths[(start + end) // 2]):
                end = start + int((lengths[start:end] > longest // 2).sum())
                self.has_outliers = True
            bounds.append(end)
            sizes.append(cut_evenly(end - start, size))
        self._bounds, self._sizes = bounds, np.concatenate(sizes)

    def epoch(self, epoch: int, world_size: int = 1) -> Epoch:
        if self._fixed is not None:
            return self._fixed
        ordering = self.ordering
        rows, starts = self.draws.rows(epoch), np.cumsum(self._sizes) - self._sizes
        if self._surplus:
            left_out = shuffled(len(rows), ordering.seed, epoch, "surplus")[: self._surplus]
            rows = np.delete(rows, left_out)
        if not ordering.shuffles(epoch):
            return Epoch(rows[::-1], len(rows) - (starts + self._sizes)[::-1], self._sizes[::-1])

        shuffler = Shuffler(ordering, epoch, len(self.draws.lengths))
        rows = rows.copy()
        for start, end in pairwise(self._bounds):
            members = rows[start:end]
            members[:] = members[shuffler.order(members, np.arange(start, end), "rows")]
        order = shuffler.order(rows[starts + self._sizes // 2], np.arange(len(starts)), "batches")
        if world_size > 1:
            longest = np.maximum.reduceat(self.draws.lengths[rows], starts)
            order = order[self._matched(longest[order], epoch, world_size)]
        return Epoch(rows, starts[order], self._sizes[order])

    def _matched(self, lengths: Array, epoch: int, world_size: int) -> Array:
        """Reorder shuffled batches so that each step's are alike in length.

        Steps, and the ranks in each, come in a random order. So any one rank's batches are as
        random a run as before. A last step that is not full stays as it is.
        """
        steps, seeds = len(lengths) // world_size, (self.ordering.seed, epoch)
        windows = -(-len(self.draws.lengths) // self.ordering.shuffle_window)
        # No batch moves further than a quarter of a window, which keeps the reading local.
        together = max(_LEAST_MATCHED, steps if windows == 1 else steps // (4 * windows))
        stretches = np.arange(steps) // together
        mixed = shuffled(steps * world_size, *seeds, "ties").astype(np.int64)
        by_length = mixed[np.lexsort((lengths[mixed], stretches[mixed // world_size]))]
        # Sorting a step's batches by their shuffled places gives no rank the longest.
        matched = np.sort(by_length.reshape(steps, world_size), axis=1)
        step_order = np.lexsort((shuffled(steps, *seeds, "steps"), stretches))
        return np.append(matched[step_order], np.arange(steps * world_size, len(lengths)))


class RankBatch(NamedTuple):
    """The rows that one rank gets in one step. If they are packed, `packs` counts each pack's."""

    rows: Array
    repeated: bool
    epoch: int
    packs: Array | None = None


def step_count(batches: int, world_size: int, *, drop_last: bool) -> int:
    return batches // world_size if drop_last else -(-batches // world_size)


class SharedEpoch:
    """An epoch from its `offset`-th row on, shared among ranks.

    Each step gives the next batch to each rank in turn. If the batches do not fill the last step,
    the last ones are cut smaller. Only if they are all down to one row are rows repeated.
    """

    def __init__(self, epoch: Epoch, offset: int, world_size: int, *, drop_last: bool) -> None:
        self._rows, self._offset, self._world_size = epoch.rows, offset, world_size
        self._packs = epoch.packs
        ends = np.cumsum(epoch.sizes)
        first = int(ends.searchsorted(offset, "right"))
        sizes = np.minimum(epoch.sizes[first:], ends[first:] - offset)
        starts = (epoch.starts + epoch.sizes)[first:] - sizes
        self.steps = step_count(len(sizes), world_size, drop_last=drop_last)
        self._starts, self._sizes = _cut_into(starts, sizes, self.steps * world_size, world_size)
        self._ends = offset + np.cumsum(self._sizes)

    def batch(self, step: int, rank: int, epoch: int) -> RankBatch:
        """Return a rank's rows in a step. They are `repeated` if they are there only to fill it."""
        number = step * self._world_size + rank
        if repeated := number >= len(self._sizes):
            rows = self._rows[[number % len(self._rows)]].astype(np.int64)
        else:
            start = self._starts[number]
            rows = self._rows[start : start + self._sizes[number]].astype(np.int64)
        if self._packs is None:
            return RankBatch(rows, repeated, epoch)
        members, bounds = self._packs
        packs = [members[bounds[pack] : bounds[pack + 1]] for pack in rows]
        sizes = bounds[rows + 1] - bounds[rows]
        return RankBatch(np.concatenate(packs, dtype=np.int64), repeated, epoch, sizes)

    def offset_after(self, steps: int) -> int:
        """Count the epoch's rows that have been given out after so many steps."""
        batches = min(steps * self._world_size, len(self._ends))
        return int(self._ends[batches - 1]) if batches else self._offset

    def steps_before(self, offset: int) -> int:
        """The inverse of `offset_after`."""
        return -(-int(self._ends.searchsorted(offset, "right")) // self._world_size)


def longest_first(lengths: Array) -> Array:
    """Return the positions by falling length, and by rising position among equals."""
    return _sort_positions((lengths.max() - lengths).astype(np.uint64) << np.uint64(32))


def _sort_positions(keys: Array) -> Array:
    """Return the positions that sort 64-bit keys, overwriting `keys`.

    The positions take the place of the keys' lowest bits. That settles ties in the same way
    everywhere, and lets NumPy's fastest sort do the work.
    """
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    keys &= ~low
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    keys &= low
    return keys.astype(np.uint32)


def shuffled(count: int, *seeds: int | str) -> Array:
    return _sort_positions(random_bits(np.arange(count), *seeds))


def cut_evenly(rows: int, size: int) -> Array:
    """Return the sizes of batches that are all full but the last."""
    return np.diff(np.arange(0, rows, size), append=rows)


def _fill_in_order(capacities: Array, full_size: int | None, outliers: Array) -> Array:
    """Make each batch as large as its rows allow, keeping their order. Outliers go alone."""
    if full_size:
        runs = np.diff(np.unique([0, *outliers, *(outliers + 1), len(capacities)]))
        return np.concatenate([np.empty(0, np.int64), *(cut_evenly(n, full_size) for n in runs)])
    sizes, start = [], 0
    while start < len(capacities):
        allowed = np.minimum.accumulate(capacities[start : start + capacities[start]])
        sizes.append(int(np.count_nonzero(allowed > np.arange(len(allowed)))))
        start += sizes[-1]
    return np.array(sizes, np.int64)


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
