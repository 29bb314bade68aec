"""Passes over a store's lengths that stand in for sorting them. Each call takes the next rows.

A row's *place* in the longest-first order is its length's first place plus the count of earlier
rows of that length. Places are cut into *segments*: `segments[s]` has one's end, its bucket and how
many places before it are left out. `guesses[place >> shift]` is at or before a place's segment.

Each step has a loop of its own, in which loads from a large table overlap. In one loop they would
wait for each other, and take several times as long.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel

_U = np.uint64


@kernel
def place_rows(cells: Array, shared: Array, cursors: Array) -> Array:
    """Return each row's place, from its cell's cursor, or from the one that it has `shared`."""
    places = np.empty(len(cells), np.uint32)
    for i in range(len(cells)):
        places[i] = shared[_U(cells[i])] if len(shared) else cells[i]
    for i in range(len(places)):
        cursor = places[i]
        places[i] = cursors[cursor]
        cursors[cursor] += 1
    return places


@helper
def _find_segments(places: Array, segments: Array, guesses: Array, shift: int, out: Array) -> None:
    for i in range(len(places)):
        segment = _U(guesses[_U(places[i]) >> _U(shift)])
        while places[i] >= segments[segment, 0]:
            segment += _U(1)
        out[i] = segment


@kernel
def count_rows(
    places: Array,
    first: int,
    segments: Array,
    guesses: Array,
    shift: int,
    block: int,
    window_of_block: Array,
    counts: Array,
) -> None:
    """Add the rows from `first` on to `counts[window, bucket]`."""
    within = np.empty(block, np.uint32)
    for number in range(first // block, (first + len(places) - 1) // block + 1):
        own = places[max(0, number * block - first) : (number + 1) * block - first]
        _find_segments(own, segments, guesses, shift, within)
        in_window = counts[window_of_block[number]]
        for i in range(len(own)):
            in_window[segments[within[i], 1]] += 1


@kernel
def collect_rows(
    places: Array,
    first: int,
    segments: Array,
    guesses: Array,
    shift: int,
    block: int,
    window_of_block: Array,
    wanted: Array,
    reach: Array,
    found: Array,
) -> None:
    """Write some rows to `found[0]`, and their places to `found[1]`.

    `wanted[bucket]` has a first window, a number of windows, and where the next such row goes.
    `reach[window]` is false if no bucket wants that one.
    """
    within = np.empty(block, np.uint32)
    for number in range(first // block, (first + len(places) - 1) // block + 1):
        window, start = np.int64(window_of_block[number]), max(first, number * block)
        if not reach[window]:
            continue
        own = places[start - first : (number + 1) * block - first]
        _find_segments(own, segments, guesses, shift, within)
        for i in range(len(own)):
            bucket = segments[within[i], 1]
            if _U(window - wanted[bucket, 0]) < _U(wanted[bucket, 1]):
                at = _U(wanted[bucket, 2])
                found[0, at], found[1, at] = start + i, own[i] - segments[within[i], 2]
                wanted[bucket, 2] += 1


@kernel
def fill_batches(capacities: Array, size: int, allowed: int, full: Array) -> tuple[int, int, int]:
    """Go on with a batch that has `size` rows, and may have `allowed`.

    Write the sizes of the batches that fill up to `full`. Return their count, and the next state.
    """
    count = 0
    for capacity in capacities:
        allowed = min(allowed, capacity)
        if allowed <= size:
            full[count] = size
            count, size, allowed = count + 1, 0, capacity
        size += 1
    return count, size, allowed
