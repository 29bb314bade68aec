"""Passes over a store's lengths that stand in for sorting them. Each call takes the next rows.

A row's *place* in the longest-first order is its length's first place plus the count of earlier
rows of that length. Places are cut into *segments*, and `segments[s]` has one's end, its bucket and
how many places before it are left out. `cursors[length]` has that length's next place and segment.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel

_U = np.uint64


@kernel
def count_rows(
    lengths: Array,
    first: int,
    cursors: Array,
    segments: Array,
    block: int,
    window_of_block: Array,
    counts: Array,
) -> None:
    """Add the rows from `first` on to `counts[window, bucket]`."""
    for number in range(first // block, (first + len(lengths) - 1) // block + 1):
        own = counts[window_of_block[number]]
        end = min(len(lengths), (number + 1) * block - first)
        for i in range(_U(max(0, number * block - first)), _U(end)):
            length = _U(lengths[i])
            place, segment = cursors[length, 0], cursors[length, 1]
            if place == segments[segment, 0]:
                cursors[length, 1] += 1
                segment = cursors[length, 1]
            cursors[length, 0] = place + 1
            own[segments[segment, 1]] += 1


@kernel
def collect_rows(
    lengths: Array,
    first: int,
    cursors: Array,
    segments: Array,
    block: int,
    window_of_block: Array,
    wanted: Array,
    found: Array,
) -> None:
    """Write some rows to `found[0]`, and their places to `found[1]`.

    `wanted[bucket]` has a first window, a number of windows, and where the next such row goes.
    """
    for number in range(first // block, (first + len(lengths) - 1) // block + 1):
        window = np.int64(window_of_block[number])
        end = min(len(lengths), (number + 1) * block - first)
        for i in range(_U(max(0, number * block - first)), _U(end)):
            length = _U(lengths[i])
            place, segment = cursors[length, 0], cursors[length, 1]
            if place == segments[segment, 0]:
                cursors[length, 1] += 1
                segment = cursors[length, 1]
            cursors[length, 0] = place + 1
            bucket = segments[segment, 1]
            if _U(window - wanted[bucket, 0]) < _U(wanted[bucket, 1]):
                at = _U(wanted[bucket, 2])
                found[0, at], found[1, at] = _U(first) + i, place - segments[segment, 2]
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
