"""How large a padded batch is: the rows that its budgets allow, and its fields' padding."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from voxmill._base.arrays import Array
from voxmill._loading.budgets import Asked, Budget, Limits, margins_of
from voxmill._loading.examples import Examples
from voxmill._loading.lengths import Histogram, Measure, greatest
from voxmill._loading.options import BatchOption, draws_of
from voxmill._loading.plan import Ordering, Plan
from voxmill._recipes.constraints import spare_frames

_CANDIDATE_SHAPES = 256


class Sizing:
    """The rules for a batch's size and shape, given one *length* for each row.

    With one budget, that is the budget's own length. With several, it is the greatest share that
    the row takes of any, in the units of the tightest.
    """

    def __init__(
        self, examples: Examples, limits: Limits, options: Sequence[BatchOption], loaded: list[str]
    ) -> None:
        dataset, settings = examples.dataset, examples.dataset.settings
        self._examples, self.limits, self._options = examples, limits, options
        self._margins, self._spare = margins_of(settings), spare_frames(settings)
        sized_by = {option.sizes_by for option in options if option.sizes_by}
        asked = limits.budgets()
        self.full_size = None if asked or sized_by else limits.batch_size

        def budget(asked: Asked) -> Budget:
            return Budget(asked, examples, limits, loaded, by_tokens="tokens" in sized_by)

        every = [budget(each) for each in asked]
        self._budgets = [b for b in every if not b.is_for_prompts] or [budget(Asked("batch_size"))]
        self._tops: Array | None = None
        self._most_rows = limits.batch_size or sum(dataset.quotas or [len(dataset)])
        alone = {each: _rows_of_the_longest(each) for each in every}
        self._budgets.sort(key=lambda each: alone.get(each, 0))
        if examples.prompts:  # the longest row may be the prompt of any
            own = {name for each in every if each.is_for_prompts for name in each.fields}
            bounding = (b for b in every if b.is_for_prompts or own.isdisjoint(b.fields))
            self._most_rows = min([self._most_rows, *(alone[each] for each in bounding)])
        self.counted = [name for each in self._budgets for name in each.counted]
        self.pads_all_alike = all(each.pads_all_alike for each in self._budgets)

        self._lengths = self._all_lengths()
        self.longest = self._lengths.most()
        self._longest: dict[str, Array] = {}  # of each field, in each shape
        if limits.shapes is not None:
            self._tops = _best_tops(Histogram(self._lengths), limits.shapes)
            self._longest = {name: self.longest_of(name, self._tops) for name in settings.stored}

    def _all_lengths(self) -> Measure:
        if len(self._budgets) == 1:
            return greatest(self._budgets[0].measures())
        share = partial(_share, scale=self._budgets[0].limit)
        return greatest(
            [
                measure.then(each.padded).then(partial(share, limit=each.limit))
                for each in self._budgets
                for measure in each.measures()
            ]
        )

    def longest_of(self, name: str, tops: Array) -> Array:
        """Return a field's most steps in the rows whose lengths are within each of some `tops`."""
        return self._examples.measure(name).beside(self._lengths, tops)

    def plan(self, ordering: Ordering, *, outliers_apart: bool = False) -> Plan:
        """Return the batches of every epoch, at these sizes."""
        draws = draws_of(self._lengths, self._options)
        return Plan(draws, ordering, self.padded, self.capacity, self.full_size, outliers_apart)

    def first_plan(self, ordering: Ordering) -> Plan:
        """Return the plan that a state of version 1 counts in: it ignored fields and outliers."""
        return Sizing(self._examples, self.limits, self._options, []).plan(ordering)

    def lengths(self, rows: Array) -> Array:
        """Return the lengths of some rows: the most that each can have in any epoch."""
        if len(self._budgets) == 1:
            return self._budgets[0].lengths(rows)
        taken = [(each.padded(each.lengths(rows)), each.limit) for each in self._budgets]
        return greatest_share(taken)

    def padded(self, lengths: Array) -> Array:
        """Return what a row takes of the budget, in a batch whose longest has this length."""
        if self._tops is not None:
            lengths = self._tops[self._tops.searchsorted(lengths)]
        return self._budgets[0].padded(lengths) if len(self._budgets) == 1 else lengths

    def capacity(self, lengths: Array) -> Array:
        """Return how many rows a batch may have, if its longest has this length."""
        fitting = self._budgets[0].limit // np.maximum(1, self.padded(lengths), dtype=np.int64)
        rows: Array = np.minimum(self._most_rows, fitting)
        for option in self._options:
            rows = option.capacity(rows, lengths)
        return rows

    def extent(self, name: str, own: int, longest: int) -> int:
        """Return what a field is padded to, given its `own` greatest length and the batch's."""
        if name in self._examples.fixed:
            return self._examples.fixed[name]
        if self._tops is not None:
            own = max(own, int(self._longest[name][self._tops.searchsorted(longest)]))
        own += self._spare.get(name, 0)
        margin = self._margins[name]  # what is derived from the field is rounded up, not the field
        return int(self.limits.round_up(name, own + margin)) - margin


def greatest_share(taken: Sequence[tuple[Array, int]]) -> Array:
    """Given what rows take of some limits, return each one's most, as a share of the first."""
    return reduce(np.maximum, (_share(amounts, limit, taken[0][1]) for amounts, limit in taken))


def _share(amounts: Array, limit: int, scale: int) -> Array:
    return np.asarray(np.ceil(amounts * float(scale) / limit), np.int64)


def _rows_of_the_longest(budget: Budget) -> int:
    """Count the rows that a budget allows beside the longest, which must fit it."""
    most = max(measure.then(budget.padded).most() for measure in budget.measures())
    if most > budget.limit:
        remedy = f"Raise {budget.asked.argument}"
        budget.refuse(budget.limit, str(budget.asked), remedy)
    return budget.limit // max(1, most)


def _best_tops(lengths: Histogram, count: int) -> Array:
    """Choose at most `count` lengths to pad up to, with the least padding in all."""
    picks = np.linspace(0, len(lengths) - 1, max(_CANDIDATE_SHAPES, count)).round().astype(int)
    tops = np.unique(lengths.at(len(lengths) - 1 - picks))
    if count >= len(tops):
        return tops
    covered = (len(lengths) - lengths.above(tops)).astype(float)
    # step[i, j] pads the rows above tops[i] to tops[j]; cost[j] is the least with tops[j] last.
    step = np.where(tops[:, None] < tops, (covered - covered[:, None]) * tops, np.inf)
    cost = covered * tops
    before = []
    for _ in range(count - 1):
        totals = cost[:, None] + step
        before.append(totals.argmin(axis=0))
        cost = totals.min(axis=0)
    chosen = [len(tops) - 1]
    for previous in reversed(before):
        chosen.append(previous[chosen[-1]])
    return tops[chosen[::-1]]
