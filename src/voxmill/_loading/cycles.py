"""Epochs that draw so many rows from each store, and within a store equally from each group.

Every group goes round its rows in an endless cycle, which strides through them, sorted by length,
by the golden ratio. Any stretch of it then has nearly the group's own spread of lengths, so that
one set of batch sizes serves every epoch.
"""

import math
from collections.abc import Sequence
from itertools import count, islice

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import fingerprint, random_bits
from voxmill._loading.plan import Draws
from voxmill._loading.shuffling import longest_first

_SURPRISE = 100 * math.log(2)  # what is taken never to happen has a chance under e to minus this


class QuotaDraws(Draws):
    """The rows of a mix or of a balanced epoch: from each store, its next so many.

    Store i has the rows from `starts[i]` on. `groups` has a number for each row, and without it a
    store is one group.
    """

    is_every_row = False

    def __init__(
        self,
        lengths: Array,
        starts: Array,
        quotas: Sequence[int],
        seed: int,
        groups: Array | None = None,
    ) -> None:
        super().__init__(lengths)
        self._stores = []
        for store, quota in enumerate(quotas):
            own = slice(starts[store], starts[store + 1])
            rows = longest_first(lengths[own]) + np.uint32(own.start)
            members = np.zeros(len(rows), np.uint8) if groups is None else groups[rows]
            self._stores.append(_Cycles(rows, members, quota, (seed, store)))

    def rows(self, epoch: int) -> Array:
        rows = np.concatenate([cycles.rows(epoch) for cycles in self._stores])
        return rows[longest_first(self.lengths[rows])]

    def ceiling(self) -> Array:
        lengths = [cycles.ceiling(self.lengths) for cycles in self._stores]
        return np.sort(np.concatenate(lengths))[::-1]


class _Cycles:
    """One store's endless draws from its `rows`, which are given longest first with their `groups`.

    The groups take turns, in a random order that is fixed, and each gives the next row of its
    cycle. An epoch is the next `quota` turns.
    """

    def __init__(self, rows: Array, groups: Array, quota: int, seeds: tuple[int, int]) -> None:
        self._quota = quota
        sizes = np.bincount(groups)
        present = np.flatnonzero(sizes)
        turns = present[np.argsort(random_bits(present, "turns", *seeds), kind="stable")]
        self._by_length, self._rows = rows, rows[np.argsort(groups, kind="stable")]
        self._sizes, self._firsts = sizes[turns], (np.cumsum(sizes) - sizes)[turns]
        self._expected = (quota / len(turns) / np.maximum(sizes, 1), groups)
        self._most = -(-quota // len(turns))  # turns that a group has in an epoch
        phases = random_bits(turns, "cycle", *seeds)
        if len(turns) == 1:
            phases[0] = int(fingerprint(("cycle", *seeds)), 16)
        self._phases = (phases % self._sizes.astype(np.uint64)).astype(np.int64)
        distinct, which = np.unique(self._sizes, return_inverse=True)
        strides = np.array([_best_stride(n, self._most % n) for n in distinct.tolist()])
        self._slacks, self._strides = strides[which].T

    def rows(self, epoch: int) -> Array:
        before, first = divmod(epoch * self._quota, len(self._sizes))
        visits, turns = np.divmod(np.arange(first, first + self._quota), len(self._sizes))
        sizes = self._sizes[turns]
        steps = (self._phases[turns] + before + visits) % sizes
        return np.asarray(self._rows[self._firsts[turns] + steps * self._strides[turns] % sizes])

    def ceiling(self, lengths: Array) -> Array:
        """Return, for each j, a length that no epoch's j-th longest exceeds."""
        each_at_worst = np.sort(lengths[self._longest_possible()])[::-1][: self._quota]
        if len(self._sizes) == 1:
            return each_at_worst
        return np.asarray(np.minimum(each_at_worst, lengths[self._longest_together()]))

    def _longest_possible(self) -> Array:
        """Return, for each group and each j, the longest row that could be its j-th longest.

        Of `rest` strides, at most `rest * x / n + slack` land among the x longest of n rows.
        """
        turns = np.repeat(np.arange(len(self._sizes)), self._most)
        n = self._sizes[turns]
        rest = self._most % n
        j = np.arange(len(turns)) % self._most  # the rest, and after them the whole rounds
        ranks = np.maximum(j, (j + 1 - self._slacks[turns]) * n // np.maximum(rest, 1) - 1)
        return np.asarray(self._rows[self._firsts[turns] + np.where(j < rest, ranks, j % n)])

    def _longest_together(self) -> Array:
        """Return the longest row that could be an epoch's j-th longest, among many groups.

        Their cycles start independently, so they are never all at their worst. Hoeffding's
        inequality bounds how far an epoch's draws among the x longest rows can pass their mean.
        """
        rest = self._most % self._sizes
        spreads = np.minimum(np.minimum(rest, self._sizes - rest), 2 * self._slacks)
        spreads += self._quota % len(self._sizes) > 0  # some groups have a turn less
        margin = math.sqrt(_SURPRISE / 2 * float(np.square(spreads).sum())) + 0.5
        draws, groups = self._expected
        most = np.cumsum(draws[groups]) + margin
        return np.asarray(self._by_length[most.searchsorted(np.arange(1, self._quota + 1))])


def _best_stride(n: int, steps: int) -> tuple[int, int]:
    """Return the least discrepancy of so many steps round n rows, and the stride that has it."""
    coprime = (a for a in count(max(1, n * 618034 // 10**6)) if math.gcd(a, n) == 1)
    return min((_discrepancy(a % n, n, steps), a % n) for a in islice(coprime, 8))


def _discrepancy(stride: int, n: int, steps: int) -> int:
    """Bound how far the strides that land in an interval can be from its fair share of them.

    By the Denjoy-Koksma inequality, a run as long as the denominator of a convergent of stride / n
    is off by at most 2, and any number of steps is a sum of such runs.
    """
    denominators = [0, 1]
    a, b = n, stride
    while b:
        denominators.append(a // b * denominators[-1] + denominators[-2])
        a, b = b, a % b
    runs = 0
    for denominator in reversed(denominators[1:]):
        runs += steps // denominator
        steps %= denominator
    return 2 * runs
