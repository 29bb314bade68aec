"""Introsort, making the same moves as GNU C++'s `std::sort`, so that ties fall as they do there.

Musser, "Introspective sorting and selection algorithms", 1997. An entry's key is its upper 32 bits.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel

_SHORT = 16  # entries in a range that is left to the final insertion sort


@kernel
def sort_falling(entries: Array) -> None:
    ranges = [(0, len(entries), 2 * int(np.log2(max(1, len(entries)))))]
    while ranges:
        low, high, splits_left = ranges.pop()
        if high - low > _SHORT and splits_left:
            cut = _partition(entries, low, high)
            ranges.append((low, cut, splits_left - 1))
            ranges.append((cut, high, splits_left - 1))
        elif high - low > _SHORT:
            _heapsort(entries[low:high])
    for i in range(1, len(entries)):
        entry, at = entries[i], i
        while at and entries[at - 1] >> 32 < entry >> 32:
            entries[at], at = entries[at - 1], at - 1
        entries[at] = entry


@helper
def _partition(entries: Array, low: int, high: int) -> int:
    first, middle, last = low + 1, low + (high - low) // 2, high - 1
    a, b, c = entries[first] >> 32, entries[middle] >> 32, entries[last] >> 32
    if a > b:
        median = middle if b > c else last if a > c else first
    else:
        median = first if a > c else last if b > c else middle
    entries[low], entries[median] = entries[median], entries[low]
    pivot, i, j = entries[low] >> 32, low + 1, high
    while True:
        while entries[i] >> 32 > pivot:
            i += 1
        j -= 1
        while entries[j] >> 32 < pivot:
            j -= 1
        if i >= j:
            return i
        entries[i], entries[j] = entries[j], entries[i]
        i += 1


@helper
def _heapsort(heap: Array) -> None:
    for parent in range(len(heap) // 2 - 1, -1, -1):
        _place(heap, parent, len(heap), heap[parent])
    for size in range(len(heap) - 1, 0, -1):
        entry, heap[size] = heap[size], heap[0]
        _place(heap, 0, size, entry)


@helper
def _place(heap: Array, top: int, size: int, entry: int) -> None:
    """Sink the hole at `top` to a leaf, by the lesser children, and let the entry rise from it."""
    hole = top
    while 2 * hole + 1 < size:
        child = min(2 * hole + 2, size - 1)
        if heap[child] >> 32 > heap[2 * hole + 1] >> 32:
            child = 2 * hole + 1
        heap[hole], hole = heap[child], child
    while hole > top and heap[(hole - 1) // 2] >> 32 > entry >> 32:
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = entry
