"""Which rows make up an epoch."""

import math
from collections.abc import Sequence
from itertools import count, islice

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import fingerprint


def longest_first(lengths: Array) -> Array:
    """Return the positions by falling length, and by rising position among equals."""
    return sort_positions((lengths.max() - lengths).astype(np.uint64) << np.uint64(32))


def sort_positions(keys: Array) -> Array:
    """Return the positions that sort 64-bit keys, using `keys` up.

    The positions take the place of the keys' lowest bits. That settles ties in the same way
    everywhere, and lets NumPy's fastest sort do the work.
    """
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    keys &= ~low
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    keys &= low
    return keys.astype(np.uint32)


class EveryRow:
    """Each row once."""

    def __init__(self, lengths: Array) -> None:
        self._lengths, self._rows = lengths, longest_first(lengths)

    def rows(self, epoch: int) -> Array:
        """Return the epoch's rows, longest first."""
        return self._rows

    def ceiling(self) -> Array:
        """Return lengths that `rows` never exceeds, place by place, in any epoch."""
        return self._lengths[self._rows]


class Quotas:
    """From each store the next so many rows of its own endless cycle.

    A cycle strides through its store's rows, sorted by length, by the golden ratio. Any stretch of
    it then has nearly the store's own spread of lengths, so that one set of batch sizes serves
    every epoch.
    """

    def __init__(self, lengths: Array, starts: Array, quotas: Sequence[int], seed: int) -> None:
        self._lengths = lengths
        self._cycles = [
            _Cycle(longest_first(lengths[start:end]) + np.uint32(start), quota, (seed, number))
            for number, (start, end, quota) in enumerate(
                zip(starts, starts[1:], quotas, strict=False)
            )
        ]

    def rows(self, epoch: int) -> Array:
        rows = np.concatenate([cycle.rows(epoch) for cycle in self._cycles])
        return rows[longest_first(self._lengths[rows])]

    def ceiling(self) -> Array:
        rows = np.concatenate([cycle.longest_possible() for cycle in self._cycles])
        return np.sort(self._lengths[rows])[::-1]


class _Cycle:
    def __init__(self, rows: Array, quota: int, seeds: tuple[int, int]) -> None:
        self._rows, self._quota, n = rows, quota, len(rows)
        self._start = int(fingerprint(("cycle", *seeds)), 16) % n
        coprime = (a for a in count(max(1, n * 618034 // 10**6)) if math.gcd(a, n) == 1)
        self._slack, self._stride = min(
            (_discrepancy(a % n, n, quota % n), a % n) for a in islice(coprime, 8)
        )

    def rows(self, epoch: int) -> Array:
        n = len(self._rows)
        first = (self._start + epoch * self._quota) % n
        steps = np.arange(first, first + self._quota, dtype=np.uint64) % np.uint64(n)
        return self._rows[steps * np.uint64(self._stride) % np.uint64(n)]

    def longest_possible(self) -> Array:
        """Return, for each j, the longest row that could be an epoch's j-th longest.

        Of `rest` strides, at most `rest * x / n + slack` land among the x longest rows.
        """
        n = len(self._rows)
        rounds, rest = divmod(self._quota, n)
        j = np.arange(rest)
        ranks = np.maximum(j, (j + 1 - self._slack) * n // max(rest, 1) - 1)
        return np.concatenate([np.tile(self._rows, rounds), self._rows[ranks]])


def _discrepancy(stride: int, n: int, steps: int) -> int:
    """Bound how far the strides that land in an interval can be from its fair share of them.

    By the Denjoy-Koksma inequality, a run as long as the denominator of a convergent of stride / n
    is off by at most 2, and any number of steps is a sum of such runs.
    """
    denominators, before, a, b = [1], 0, n, stride
    while b:
        denominators.append(a // b * denominators[-1] + before)
        before, a, b = denominators[-2], b, a % b
    runs = 0
    for denominator in reversed(denominators):
        runs, steps = runs + steps // denominator, steps % denominator
    return 2 * runs
