"""How large a batch is: how many rows its budget allows, and what its fields are padded to.

Both follow from each feature's `Axis`, so features with equal axes are counted and padded alike.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._features.base import AUDIO
from voxmill._loading.examples import SAMPLES, Examples
from voxmill._loading.options import BatchOption, whole_number
from voxmill._loading.plan import Draws, Ordering, Plan
from voxmill._recipes.recipe import evaluator_of
from voxmill._recipes.schema import Settings
from voxmill._store.later_releases import require_known
from voxmill._store.manifest import refuse

_CANDIDATE_SHAPES = 256


@dataclass(frozen=True)
class Limits:
    """The Loader's arguments that decide a batch's size and shape."""

    batch_size: int | None
    max_frames: int | None
    max_seconds: float | None
    max_tokens: int | None
    pad_to_multiple: Mapping[str, int]
    shapes: int | None

    def budgets(self) -> dict[str, float]:
        given = {n: getattr(self, n) for n in ("max_frames", "max_seconds", "max_tokens")}
        return {name: value for name, value in given.items() if value is not None}


def padding_multiples(settings: Settings, given: int | Mapping[str, int]) -> dict[str, int]:
    """Return the multiple that each stored field is padded to, where that is over 1.

    Fields with equal axes share one, as do all fields of frames, and all of tokens.
    """
    stored = list(settings.stored)
    asked = given if isinstance(given, Mapping) else dict.fromkeys(stored, given)
    wanted = []
    for name, multiple in asked.items():
        if name not in stored:
            raise UsageError(
                f"pad_to_multiple names no stored field {name!r}. {suggest(name, stored)}"
            )
        wanted.append((name, whole_number("pad_to_multiple", multiple)))
    for feature in settings.derived.values():
        wanted += zip(feature.axes(), feature.strides(), strict=True)
    groups: dict[str, Hashable] = dict(settings.axes)
    groups.update(dict.fromkeys(_framed(settings), "frames"))
    groups.update(dict.fromkeys(settings.counting("tokens"), "tokens"))
    multiples: dict[Hashable, int] = defaultdict(lambda: 1)
    for name, multiple in wanted:
        if settings.axes[name].counts != "fixed":
            multiples[groups[name]] = math.lcm(multiples[groups[name]], multiple)
    return {name: multiples[group] for name, group in groups.items() if multiples[group] > 1}


def _framed(settings: Settings) -> list[str]:
    """Name the features of frames. One of a later release's kind has no source, and may be one."""
    unknown = {name for name, feature in settings.stored.items() if not feature.source}
    return [n for n, axis in settings.axes.items() if axis.counts == "frames" or axis.of in unknown]


class Sizing:
    """The rules for a batch's size and shape, given one *length* for each row.

    That length is in frames, samples or tokens, of the recipe's first feature that counts them.
    If a budget would then not bound the features that are `loaded`, it counts those instead, and
    `counted` names them.
    """

    def __init__(
        self, examples: Examples, limits: Limits, options: Sequence[BatchOption], loaded: list[str]
    ) -> None:
        dataset, settings = examples.dataset, examples.dataset.settings
        self._examples, self.limits, self._options = examples, limits, options
        self._most_rows = limits.batch_size or sum(dataset.quotas or [len(dataset)])
        self._argument, limit = next(iter(limits.budgets().items()), ("batch_size", None))
        self._sized_by_options = {option.sizes_by for option in options if option.sizes_by}
        self.full_size = None if limit or self._sized_by_options else limits.batch_size
        unit = settings.audio.rate if limits.max_seconds else 1
        self._budget = None if limit is None else math.floor(min(limit * unit + 1e-6, 2**62))

        self._fields, self.counted = self._choose_fields(loaded)
        # Whether a row is padded to the same length in any batch, as Whisper's 30 s are.
        self.pads_all_alike = self._fields[0] in examples.fixed
        self._framing = None  # the frames that a budget in seconds is padded to
        if limits.max_seconds and _framed(settings):
            if (field := self._fields[0]) not in settings.framings:  # a later release's kind
                require_known(
                    settings, ["audio", "features"], "tell a feature's frames", keys=False
                )
                refuse("tell a feature's frames", f"the feature {field}")
            self._framing = settings.framings[field]
        with_margin = [feature for feature in settings.derived.values() if feature.margin]
        margins = {settings.axes[feature.axes()[0]]: feature.margin for feature in with_margin}
        self._margins = {name: margins.get(axis, 0) for name, axis in settings.axes.items()}

        lengths = self.lengths()
        self._tops = None if limits.shapes is None else _best_tops(lengths, limits.shapes)
        self._longest: dict[str, Array] = {}  # of each field, in each shape
        if self._tops is not None:
            shape_of_row = self._tops.searchsorted(lengths)
            for name in settings.stored:
                longest = np.zeros(len(self._tops), np.int64)
                np.maximum.at(longest, shape_of_row, examples.longest(name))
                self._longest[name] = np.maximum.accumulate(longest)
        self._refuse_what_cannot_fit(lengths)

    def plan(self, ordering: Ordering, *, outliers_apart: bool = False) -> Plan:
        """Return the batches of every epoch, at these sizes."""
        draws = Draws(self.lengths())
        for option in self._options:
            draws = option.draws(draws)
        return Plan(draws, ordering, self.padded, self.capacity, self.full_size, outliers_apart)

    def first_plan(self, ordering: Ordering) -> Plan:
        """Return the plan that a state of version 1 counts in: it ignored fields and outliers."""
        return Sizing(self._examples, self.limits, self._options, []).plan(ordering)

    def lengths(self, rows: Array | None = None) -> Array:
        """Return the lengths of some rows, or of all: the most that each can have in any epoch."""
        names = [SAMPLES] if self._framing else self._fields
        return reduce(np.maximum, (self._examples.longest(name, rows) for name in names))

    def padded(self, lengths: Array) -> Array:
        """Return what a row takes of the budget, in a batch whose longest has this length."""
        if self._tops is not None:
            lengths = self._tops[self._tops.searchsorted(lengths)]
        field, framing = self._fields[0], self._framing
        if self.pads_all_alike:
            hop = framing.hop if framing else 1
            return np.full(len(lengths), self._examples.fixed[field] * hop)
        if framing is None:
            extents = (self._round_up(n, lengths + self._margins.get(n, 0)) for n in self._fields)
            return np.asarray(reduce(np.maximum, extents))
        assert self._budget is not None
        frames = framing.counts(lengths)
        rounded = self._round_up(field, frames)
        covered: Array = np.maximum(lengths, rounded * framing.hop)
        # A clip's last frame reaches past its end, which is no reason to refuse it alone.
        fits_alone = (rounded == frames) & (lengths <= self._budget)
        covered[fits_alone & (covered > self._budget)] = self._budget
        return covered

    def capacity(self, lengths: Array) -> Array:
        """Return how many rows a batch may have, if its longest has this length."""
        rows = np.full(len(lengths), self._most_rows)
        if self._budget is not None:
            rows = np.minimum(rows, self._budget // np.maximum(1, self.padded(lengths)))
        for option in self._options:
            rows = option.capacity(rows, lengths)
        return rows

    def extent(self, name: str, own: int, longest: int) -> int:
        """Return what a field is padded to, given its `own` greatest length and the batch's."""
        if name in self._examples.fixed:
            return self._examples.fixed[name]
        if self._tops is not None:
            own = max(own, int(self._longest[name][self._tops.searchsorted(longest)]))
        margin = self._margins[name]  # what is derived from the field is rounded up, not the field
        return int(self._round_up(name, own + margin)) - margin

    def _round_up(self, name: str, lengths: Any) -> Any:
        multiple = self.limits.pad_to_multiple.get(name, 1)
        return -(-lengths // multiple) * multiple

    def _choose_fields(self, loaded: list[str]) -> tuple[list[str], list[str]]:
        """Name the features that batches are sized by, and those that are `counted` instead."""
        settings = self._examples.dataset.settings
        evaluator = evaluator_of(self._examples.dataset.recipe)
        framed = _framed(settings)
        timed = framed or settings.counting("samples")
        if not timed and AUDIO in evaluator.columns:
            timed = [SAMPLES]  # the clips' own lengths
        tokens = [name for name in settings.counting("tokens") if settings.axes[name].of == name]
        wants_tokens = self._argument == "max_tokens" or "tokens" in self._sized_by_options
        if self._argument == "max_frames":
            usual = framed[:1]
        elif self._argument == "max_seconds" or (timed and not wants_tokens):
            usual = timed[:1]
        elif tokens or framed or evaluator.waveform:
            usual = tokens[:1]
        else:  # there are only users' features, such as a codec's tokens
            usual = list(settings.stored)[:1]
        counted = self._count_instead(usual, loaded, tokens)
        if loaded and self._examples.speeds and (waveform := evaluator.waveform):
            other_audio = set(settings.counting("samples")) - {waveform}
            if other_audio.intersection(usual):  # which a lower speed does not lengthen
                counted = [waveform]
        if not (counted or usual):
            others = "batch_size or max_seconds" if timed else "batch_size"
            raise UsageError(f"{self._argument} does not fit this store. Use {others}.")
        return counted or usual, counted

    def _count_instead(self, usual: list[str], loaded: list[str], tokens: list[str]) -> list[str]:
        """Return the loaded features that the budget must count, if the usual one will not do."""
        settings, longest = self._examples.dataset.settings, self._examples.longest
        framings, samples = settings.framings, settings.counting("samples")
        if self._argument == "max_frames":
            alike = sorted((n for n in loaded if n in framings), key=lambda n: framings[n].hop)[:1]
            loaded = [n for n in loaded if n not in samples]  # frames stand for their audio
        elif self._argument == "max_tokens":
            untimed = [name for name in loaded if name not in (*framings, *samples)]
            alike = [name for name in untimed if name in tokens] or untimed
        else:
            return []
        if not usual or alike == usual:
            return [] if usual else alike
        if alike:
            is_bounded = all((longest(name) <= longest(usual[0])).all() for name in alike)
            return [] if is_bounded else alike
        if longer := [name for name in loaded if longest(name).sum() > longest(usual[0]).sum()]:
            others = "max_seconds" if longer[0] in (*framings, *samples) else "max_tokens"
            raise UsageError(
                f"{self._argument} counts {usual[0]}, which is not among the fields, and so would "
                f"not bound {longer[0]}. Use {others} or batch_size, or load {usual[0]} too."
            )
        return []

    def _refuse_what_cannot_fit(self, lengths: Array) -> None:
        longest = np.array([lengths.argmax()])
        if self.capacity(lengths[longest])[0]:
            return
        dataset, argument, field = self._examples.dataset, self._argument, self._fields[0]
        amount: float = int(self.padded(lengths[longest])[0])
        column = f"{field}_length" if field in dataset.stored_shapes else "seconds"
        if argument == "max_seconds":
            amount = math.ceil(amount / dataset.settings.audio.rate * 100) / 100
            column = "seconds"
        advice = f", or leave long ones out with store.filter(max_{column}=...)"
        if self.pads_all_alike:
            advice = ": every row takes as much"
        others = int(np.count_nonzero(self.capacity(lengths) == 0)) - 1
        also = f" (nor can {plural(others, 'other')})" if others else ""
        raise DataError(
            f"The utterance {dataset.ids(longest)[0]!r} takes {amount:,} "
            f"{argument.removeprefix('max_')}, and cannot fit {argument}="
            f"{getattr(self.limits, argument)}{also}. Raise {argument}{advice}."
        )


def _best_tops(lengths: Array, count: int) -> Array:
    """Choose at most `count` lengths to pad up to, with the least padding in all."""
    ordered = np.sort(lengths)
    picks = np.linspace(0, len(ordered) - 1, max(_CANDIDATE_SHAPES, count)).round().astype(int)
    tops = np.unique(ordered[picks])
    if count >= len(tops):
        return tops
    covered = ordered.searchsorted(tops, "right").astype(float)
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
