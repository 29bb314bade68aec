"""The plan: which rows make each batch, as a pure function of lengths, settings, seed and epoch.

Rows are sorted by length and cut into buckets of nearly equal length. A bucket has a fixed batch
size and a whole number of batches, so every epoch has as many. An epoch shuffles the rows within
each bucket, cuts them into batches and shuffles the batches. Ranks then take them in turn.
Since a step waits for its slowest rank, several ranks first *match* the batches: those of one
length go to the same step, and the steps are shuffled.

An *outlier* is a row many times longer than those that it would share a batch with. With no budget
to keep that batch small, outliers get short batches of their own.

Buckets and batch sizes need only a histogram of the lengths. So a large store, if each of its rows
comes once, is never sorted as a whole: `lazy_rows.py` finds the same order a stretch at a time.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill._loading.lazy_rows import LazyRows, Places, ShuffledBuckets
from voxmill._loading.lengths import Histogram, Measure, blocks
from voxmill._loading.shuffling import (
    Shuffler,
    first_shuffled,
    led_by,
    longest_first,
    shuffled,
    sort_positions,
)

_BUCKET_SPREAD = 1.03  # a bucket's longest over its shortest, unless it would be under two batches
_OUTLIER = 4  # times the length of both its bucket's median and the store's upper quartile
_MOST_SORTED = 1_000_000  # rows, up to which sorting them all is quick, and needs no kernel
_MOST_CELLS = 2**24  # buckets times windows, beyond which counting them takes too much memory
_LEAST_MATCHED = 32  # steps among which batches are matched, in a store of several windows
_MATCHED_AT_ONCE = 2**12  # steps, at least


class Packs(NamedTuple):
    """An epoch's packs. Pack i holds `rows[bounds[i] : bounds[i + 1]]`."""

    rows: Array
    bounds: Array


class Epoch(NamedTuple):
    """An epoch's batches, in order. Batch i is `rows[starts[i] : starts[i] + sizes[i]]`.

    If there are `packs`, then `rows` has their numbers, and whatever counts rows counts packs.
    """

    rows: Array | LazyRows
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

    def shuffler(self, epoch: int, total: int) -> Shuffler:
        return Shuffler(self.seed, epoch, total, self.shuffle_window)


class Draws:
    """The choice of rows for each epoch: here, each row once. Every epoch must have as many."""

    is_every_row = True  # once, in each epoch

    def __init__(self, lengths: Array | Measure) -> None:
        self.measure = lengths if isinstance(lengths, Measure) else Measure(lengths)

    @cached_property
    def lengths(self) -> Array:
        """The lengths of all the rows, which only a sort needs at once."""
        return self.measure.whole()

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
        ordering, full_size, draws = self.ordering, self.full_size, self.draws
        self._ceiling = ceiling = Histogram(
            draws.measure if draws.is_every_row else Measure(draws.ceiling())
        )
        self._is_large = draws.is_every_row and len(ceiling) > _MOST_SORTED
        self._surplus = len(ceiling) % full_size if ordering.drop_last and full_size else 0
        self.utterances = len(ceiling) - self._surplus
        self._latest: tuple[tuple[int, int], Epoch] | None = None  # of a large store
        upper_quartile = int(ceiling.at(-(-(len(ceiling) - 1) // 4)))
        beside_longest = int(ceiling.at(min(full_size or 0, len(ceiling) // 2)))
        has_outlier = ceiling.lengths[0] > _OUTLIER * max(upper_quartile, beside_longest)
        self.pads_to_an_outlier = has_outlier and not self.outliers_apart
        limit = _OUTLIER * max(upper_quartile, 1) if self.outliers_apart else None
        self.has_outliers = False
        self._is_in_order = not (ordering.shuffle or ordering.shortest_first)
        if self._is_in_order:
            self._cut_in_order(limit)
        else:
            self._cut_buckets(limit)
        self.largest_size = int(self._sizes.max(initial=0))

    def __len__(self) -> int:
        return len(self._sizes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def _cut_in_order(self, limit: int | None) -> None:
        """Make each batch as large as its rows allow, keeping their order. Outliers go alone."""
        self._drawn = None if self.draws.is_every_row else np.sort(self.draws.rows(0))
        column, steps = self.draws.measure
        column = column if self._drawn is None else column[self._drawn]
        lengths = Measure(column[: self.utterances], steps)
        outliers = np.empty(0, np.int64)
        if limit and self._ceiling.lengths[0] > limit:
            outliers = np.flatnonzero(np.concatenate([part > limit for part in lengths.blocks()]))
        self.has_outliers = len(outliers) > 0
        if self.full_size:
            cuts = np.unique(np.concatenate([[0, self.utterances], outliers, outliers + 1]))
            self._sizes = cut_evenly(np.diff(cuts), self.full_size)
        elif self._is_large:
            self._sizes = _fill_in_blocks(lengths.then(self.capacity))
        else:
            self._sizes = _fill_in_order(self.capacity(lengths.convert(lengths.column)))

    def _cut_buckets(self, limit: int | None) -> None:
        """Cut the lengths into buckets. Only a length above `limit` can be an outlier's."""
        ceiling, total = self._ceiling, self.utterances
        costs = -self.padded(ceiling.lengths).astype(float)  # negative, so that they rise
        bounds, sizes = [0], []
        while (start := bounds[-1]) < total:
            longest = ceiling.at(np.array([start]))
            size = int(self.capacity(longest)[0])
            runs = costs.searchsorted(-self.padded(longest)[0] / _BUCKET_SPREAD, "right")
            end = start + size * max(2, -(-(int(ceiling.bounds[runs]) - start) // size))
            if total - end <= size:  # too few for a bucket of their own
                end = total
            if limit and longest[0] > max(limit, _OUTLIER * int(ceiling.at((start + end) // 2))):
                end = min(end, int(ceiling.above(longest[0] // 2)))
                self.has_outliers = True
            bounds.append(end)
            sizes.append(size)
        self._bounds = np.array(bounds)
        self._sizes = cut_evenly(np.diff(bounds), np.array(sizes, np.int64))

    def epoch(self, epoch: int, world_size: int = 1) -> Epoch:
        if not self._is_large:
            return self._make_epoch(epoch, world_size)
        key, latest = (epoch, world_size), self._latest
        if latest is None or latest[0] != key:
            self._latest = latest = None  # which frees it first
            self._latest = latest = key, self._make_epoch(epoch, world_size)
        return latest[1]

    def _make_epoch(self, epoch: int, world_size: int) -> Epoch:
        ordering, total, sizes = self.ordering, len(self.draws.measure.column), self._sizes
        starts = _bounds(sizes)[:-1]
        if self._is_in_order:
            if self._drawn is not None:
                return Epoch(self._drawn[: self.utterances], starts, sizes)
            if not self._is_large:
                return Epoch(np.arange(self.utterances), starts, sizes)
            return _lazy_epoch(starts, sizes, lambda at, own: at[0] + np.arange(own.sum()))

        left_out = first_shuffled(
            self._surplus, len(self._ceiling), ordering.seed, epoch, "surplus"
        )
        shuffler = ordering.shuffler(epoch, total)
        if not ordering.shuffles(epoch):
            starts, sizes = starts[::-1], sizes[::-1]
            if not self._is_large:
                rows = np.delete(self.draws.rows(epoch), left_out)
                return Epoch(rows[::-1], _bounds(sizes)[:-1], sizes)
            between = Places(self._ceiling, left_out, shuffler).between
            return _lazy_epoch(starts, sizes, lambda at, own: between(at[-1], at[0] + own[0])[::-1])
        if self._is_large and 1 < shuffler.windows <= _MOST_CELLS // len(self._bounds):
            places = Places(self._ceiling, left_out, shuffler)
            buckets = ShuffledBuckets(places, self._bounds, shuffler)
            order = shuffler.order_batches(buckets.windows_at(starts + sizes // 2))
            if world_size > 1:
                self._match(order, self._bucket_ranks(starts), epoch, world_size)
            starts, sizes = starts[order], sizes[order]
            return _lazy_epoch(starts, sizes, buckets.rows)

        rows = np.delete(self.draws.rows(epoch), left_out)
        for start, end in pairwise(self._bounds):
            members = rows[start:end]
            members[:] = members[shuffler.order(members, np.arange(start, end), "rows")]
        order = shuffler.order_batches(shuffler.windows_of(rows[starts + sizes // 2]))
        if world_size > 1:
            if shuffler.windows > 1:
                longest = self._bucket_ranks(starts)
            else:
                longest = np.maximum.reduceat(self.draws.lengths[rows], starts)
            self._match(order, longest, epoch, world_size)
        return Epoch(rows, starts[order], sizes[order])

    def _bucket_ranks(self, starts: Array) -> Array:
        """Return how many buckets are shorter than each batch's, which needs none of its rows."""
        batches = np.diff(starts.searchsorted(self._bounds))
        return np.repeat(np.arange(len(batches), dtype=np.int32)[::-1], batches)

    def _match(self, order: Array, lengths: Array, epoch: int, world_size: int) -> None:
        """Change the `order` of shuffled batches, so that each step's are alike in length.

        Steps, and the ranks in each, come in a random order. So any one rank's batches are as
        random a run as before. A last step that is not full stays as it is.
        """
        steps, seeds = len(order) // world_size, (self.ordering.seed, epoch)
        windows = -(-len(self.draws.measure.column) // self.ordering.shuffle_window)
        # No batch moves further than a quarter of a window, which keeps the reading local.
        together = max(_LEAST_MATCHED, steps if windows == 1 else steps // (4 * windows))
        turns, kinds = shuffled(steps, *seeds, "steps"), int(lengths.max()) + 1
        for part in blocks(steps, together * -(-_MATCHED_AT_ONCE // together)):
            spans = np.arange(part.stop - part.start) // together
            own = order[part.start * world_size : part.stop * world_size]
            ties = random_bits(np.arange(len(own)) + part.start * world_size, *seeds, "ties")
            keys = led_by(lengths[own], kinds, ties)
            by_length = sort_positions(led_by(spans.repeat(world_size), int(spans[-1]) + 1, keys))
            # Sorting a step's batches by their shuffled places gives no rank the longest.
            matched = np.sort(by_length.reshape(-1, world_size), axis=1)
            own[:] = own[matched[np.lexsort((turns[part], spans))].ravel()]


def _bounds(sizes: Array, first: int = 0) -> Array:
    """Return where batches of these sizes start, end to end, and then where the last one ends."""
    bounds = np.empty(len(sizes) + 1, np.int64)
    bounds[0], bounds[1:] = first, sizes
    return np.cumsum(bounds, out=bounds)


def _lazy_epoch(starts: Array, sizes: Array, rows_of: Callable[[Array, Array], Array]) -> Epoch:
    """Return an epoch of the batches at these places, whose rows are found when they are needed."""
    bounds = _bounds(sizes)
    rows = LazyRows(bounds, lambda batches: rows_of(starts[batches], sizes[batches]))
    return Epoch(rows, bounds[:-1], sizes)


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
        starts, sizes = _from_offset(epoch, offset) if offset else (epoch.starts, epoch.sizes)
        self.steps = step_count(len(sizes), world_size, drop_last=drop_last)
        self._starts, self._sizes = _cut_into(starts, sizes, self.steps * world_size, world_size)
        self._ends = _bounds(self._sizes, offset)[1:]

    def batch(self, step: int, rank: int, epoch: int) -> RankBatch:
        """Return a rank's rows in a step. They are `repeated` if they are there only to fill it."""
        number = step * self._world_size + rank
        if repeated := number >= len(self._sizes):
            rows = self._rows[np.array([number % len(self._rows)])].astype(np.int64)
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


def _from_offset(epoch: Epoch, offset: int) -> tuple[Array, Array]:
    """Return the starts and sizes of what is left of the batches after so many rows."""
    ends = _bounds(epoch.sizes)[1:]
    first = int(ends.searchsorted(offset, "right"))
    starts, sizes = epoch.starts[first:].copy(), epoch.sizes[first:].copy()
    if len(sizes):
        starts[0] += sizes[0] - (ends[first] - offset)
        sizes[0] = ends[first] - offset
    return starts, sizes


def cut_evenly(runs: Array, size: Array | int) -> Array:
    """Return the sizes of batches that are all full but the last of each run of rows."""
    batches: Array = -(-runs // size)
    sizes = np.repeat(np.minimum(size, runs).astype(np.int32), batches)
    sizes[np.cumsum(batches)[runs > 0] - 1] = ((runs - 1) % size + 1)[runs > 0]
    return sizes


def _fill_in_order(capacities: Array) -> Array:
    """Return the sizes of batches that each take rows for as long as all their capacities allow."""
    sizes, start = [], 0
    while start < len(capacities):
        allowed = np.minimum.accumulate(capacities[start : start + capacities[start]])
        sizes.append(int(np.count_nonzero(allowed > np.arange(len(allowed)))))
        start += sizes[-1]
    return np.array(sizes, np.int64)


def _fill_in_blocks(capacities: Measure) -> Array:
    """Return what `_fill_in_order` would, for a store that is worth compiling a kernel for."""
    from voxmill.dsp._kernels.places import fill_batches

    sizes, size, allowed = [], 0, len(capacities.column)
    for block in capacities.blocks():
        full = np.empty(len(block), np.int64)
        count, size, allowed = fill_batches(block.astype(np.int64), size, allowed, full)
        sizes.append(full[:count].astype(np.int32))
    return np.concatenate([*sizes, [size]], dtype=np.int32)


def _cut_into(starts: Array, sizes: Array, wanted: int, world_size: int) -> tuple[Array, Array]:
    """Make `wanted` batches, or as many as there are rows, keeping the rows' order."""
    cuts = min(wanted, int(sizes.sum())) - len(sizes)
    if cuts <= 0:
        return starts[:wanted], sizes[:wanted]
    # Cut the last step's batches, and earlier ones only if those have too few rows.
    spare = accumulate(size - 1 for size in sizes[::-1])
    needed = next(count for count, rows in enumerate(spare, 1) if rows >= cuts)
    tail = len(sizes) - max(needed, len(sizes) % world_size)
    last = sizes[tail:].astype(np.int64)
    pieces = np.ones(len(last), np.int64)
    largest = [(-float(size), batch) for batch, size in enumerate(last)]
    heapq.heapify(largest)
    for _ in range(cuts):
        _, batch = largest[0]
        pieces[batch] += 1
        heapq.heapreplace(largest, (-last[batch] / pieces[batch], batch))
    piece = np.arange(pieces.sum()) - np.repeat(_bounds(pieces)[:-1], pieces)
    firsts, last, pieces = (np.repeat(values, pieces) for values in (starts[tail:], last, pieces))
    low, high = last * piece // pieces, last * (piece + 1) // pieces
    return np.append(starts[:tail], firsts + low), np.concatenate(
        [sizes[:tail], high - low], dtype=sizes.dtype
    )
