"""Budgets: which fields `max_frames`, `max_seconds` and `max_tokens` count, and what a row takes.

Both follow from each feature's `Axis`, so features with equal axes are counted and padded alike.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._features.base import AUDIO
from voxmill._loading.examples import SAMPLES, Examples
from voxmill._loading.lengths import Histogram, Measure, greatest
from voxmill._loading.options import optional_count, whole_number
from voxmill._loading.prompts import PROMPT
from voxmill._recipes import constraints
from voxmill._recipes.recipe import evaluator_of
from voxmill._recipes.schema import Settings
from voxmill._store.later_releases import require_known
from voxmill._store.manifest import refuse

Steps = int | Mapping[str, int] | None  # a budget for the usual field, or for each that is named


class Asked(NamedTuple):
    """One budget as it was given. With no `limit`, it only measures rows, for `batch_size`."""

    argument: str
    limit: float | None = None
    field: str | None = None

    def __str__(self) -> str:
        return f"{self.argument}={ ({self.field: self.limit} if self.field else self.limit) }"


@dataclasses.dataclass(frozen=True)
class Limits:
    """The Loader's arguments that decide a batch's size and shape."""

    batch_size: int | None
    max_frames: Steps = None
    max_seconds: float | None = None
    max_tokens: Steps = None
    pad_to_multiple: Mapping[str, int] = dataclasses.field(default_factory=dict)
    shapes: int | None = None

    def budgets(self) -> list[Asked]:
        found = []
        for argument in ("max_frames", "max_seconds", "max_tokens"):
            if isinstance(given := getattr(self, argument), Mapping):
                found += [Asked(argument, limit, field) for field, limit in sorted(given.items())]
            elif given is not None:
                found.append(Asked(argument, given))
        return found

    def round_up(self, name: str, lengths: Any) -> Any:
        multiple = self.pad_to_multiple.get(name, 1)
        return -(-lengths // multiple) * multiple


def read_steps(argument: str, given: Any) -> Steps:
    if not isinstance(given, Mapping):
        return optional_count(argument, given)
    named = {str(name): whole_number(f"{argument}[{name!r}]", n) for name, n in given.items()}
    return named or None


def read_seconds(given: Any) -> float | None:
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        is_named = isinstance(given, Mapping)
        named = " To name a field, count its steps with max_frames." if is_named else ""
        raise UsageError(f"max_seconds is {given!r}, but must be a positive number.{named}")
    return None if given is None else float(given)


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
    stacks = constraints.stacks(settings)  # a multiple counts the batch's own, stacked steps
    wanted = [(name, multiple * stacks.get(name, 1)) for name, multiple in wanted]
    wanted += stacks.items()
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


def margins_of(settings: Settings) -> dict[str, int]:
    """Return how much longer than each stored feature the fields are that are derived from it."""
    with_margin = [feature for feature in settings.derived.values() if feature.margin]
    margins = {settings.axes[feature.axes()[0]]: feature.margin for feature in with_margin}
    return {name: margins.get(axis, 0) for name, axis in settings.axes.items()}


class Budget:
    """One budget, and the *length* of each row by which it counts.

    That length is in the steps of the field that is named. Otherwise it is in frames, samples or
    tokens, of the recipe's first feature that counts them. If the budget would then not bound the
    features that are `loaded`, it counts those instead, and `counted` names them.
    """

    def __init__(
        self,
        asked: Asked,
        examples: Examples,
        limits: Limits,
        loaded: list[str],
        *,
        by_tokens: bool = False,
    ) -> None:
        settings = examples.dataset.settings
        self.asked, self._examples, self._limits = asked, examples, limits
        self._argument, self._by_tokens = asked.argument, by_tokens
        in_seconds = asked.argument == "max_seconds"
        unit = settings.audio.rate if in_seconds else 1
        self.limit = math.floor(min((asked.limit or math.inf) * unit + 1e-6, 2**62))
        named = asked.field
        self.is_for_prompts = bool(named and named.startswith(PROMPT)) and (
            named not in settings.features
        )
        if self.is_for_prompts and not examples.prompts:
            raise UsageError(f"{asked} is for prompts, and there are none. Pass prompt='speaker'.")
        self.fields, self.counted = (self._named(named), []) if named else self._usual(loaded)
        # Whether a row is padded to the same length in any batch, as Whisper's 30 s are.
        self.pads_all_alike = self.fields[0] in examples.fixed
        self._framing = None  # the frames that a budget in seconds is padded to
        if in_seconds and _framed(settings):
            if (field := self.fields[0]) not in settings.framings:  # a later release's kind
                require_known(
                    settings, ["audio", "features"], "tell a feature's frames", keys=False
                )
                refuse("tell a feature's frames", f"the feature {field}")
            self._framing = settings.framings[field]
        self._measured = [SAMPLES] if self._framing else self.fields
        self._margins, self._spare = margins_of(settings), constraints.spare_frames(settings)

    def lengths(self, rows: Array | None = None) -> Array:
        """Return the lengths of some rows, or of all: the most that each can have in any epoch."""
        if rows is None:
            return greatest(self.measures()).whole()
        return reduce(np.maximum, (self._examples.longest(name, rows) for name in self._measured))

    def measures(self) -> list[Measure]:
        """Return the measures whose greatest is each row's length."""
        return [self._examples.measure(name) for name in self._measured]

    def padded(self, lengths: Array) -> Array:
        """Return what a row takes of the budget, in a batch whose longest has this length."""
        field, framing, round_up = self.fields[0], self._framing, self._limits.round_up
        if self.pads_all_alike:
            hop = framing.hop if framing else 1
            return np.full(len(lengths), self._examples.fixed[field] * hop)
        lengths = lengths.astype(np.int64, copy=False)
        if framing is None:
            extra = {n: self._margins.get(n, 0) + self._spare.get(n, 0) for n in self.fields}
            extents = (round_up(name, lengths + extra[name]) for name in self.fields)
            return np.asarray(reduce(np.maximum, extents))
        frames = framing.counts(lengths) + self._spare.get(field, 0)
        rounded = round_up(field, frames)
        covered: Array = np.maximum(lengths, rounded * framing.hop)
        # A clip's last frame reaches past its end, which is no reason to refuse it alone.
        fits_alone = (rounded == frames) & (lengths <= self.limit)
        covered[fits_alone & (covered > self.limit)] = self.limit
        return covered

    def refuse(self, room: int, place: str, remedy: str) -> NoReturn:
        """Name the longest row, which takes more than the `room`."""
        dataset, field, lengths = self._examples.dataset, self.fields[0], self.lengths()
        histogram = Histogram(Measure(lengths))
        taken = self.padded(histogram.lengths)
        amount: float = int(taken.max())
        unit = f"steps of {field}" if self.asked.field else self._argument.removeprefix("max_")
        column = f"{field}_length" if field in dataset.stored_shapes else "seconds"
        if self._argument == "max_seconds":
            amount, column = math.ceil(amount / dataset.settings.audio.rate * 100) / 100, "seconds"
        advice = f", or leave long ones out with store.filter(max_{column}=...)"
        if self.pads_all_alike:
            advice = ": every row takes as much"
        others = int(histogram.counts[taken > room].sum()) - 1
        also = f" (nor can {plural(others, 'other')})" if others else ""
        longest = np.array([(lengths == histogram.lengths[0]).argmax()])
        raise DataError(
            f"The utterance {dataset.ids(longest)[0]!r} takes {amount:,} {unit}, and cannot fit "
            f"{place}{also}. {remedy}{advice}."
        )

    def _named(self, name: str) -> list[str]:
        settings = self._examples.dataset.settings
        own = name.removeprefix(PROMPT) if self.is_for_prompts else name
        known = [
            each
            for each in (*settings.stored, *settings.derived)
            if len(constraints.sized_by(settings, each)) == 1
        ]
        if own not in known:
            raise UsageError(
                f"{self._argument} names {name!r}, which is no field with one length. "
                f"{suggest(own, known)}"
            )
        return list(constraints.sized_by(settings, own))

    def _usual(self, loaded: list[str]) -> tuple[list[str], list[str]]:
        """Name the features that batches are sized by, and those that are `counted` instead."""
        settings = self._examples.dataset.settings
        evaluator = evaluator_of(self._examples.dataset.recipe)
        framed = _framed(settings)
        timed = framed or settings.counting("samples")
        if not timed and AUDIO in evaluator.columns:
            timed = [SAMPLES]  # the clips' own lengths
        tokens = [name for name in settings.counting("tokens") if settings.axes[name].of == name]
        wants_tokens = self._argument == "max_tokens" or self._by_tokens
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
            if self._by_tokens:
                raise UsageError("max_sent_len counts tokens, and there are none. Leave it out.")
            others = "batch_size or max_seconds" if timed else "batch_size"
            raise UsageError(f"{self._argument} does not fit this store. Use {others}.")
        return counted or usual, counted

    def _count_instead(self, usual: list[str], loaded: list[str], tokens: list[str]) -> list[str]:
        """Return the loaded features that the budget must count, if the usual one will not do."""
        settings, measure = self._examples.dataset.settings, self._examples.measure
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
            is_bounded = all(measure(name).is_within(measure(usual[0])) for name in alike)
            return [] if is_bounded else alike
        if longer := [name for name in loaded if measure(name).total() > measure(usual[0]).total()]:
            others = "max_seconds" if longer[0] in (*framings, *samples) else "max_tokens"
            raise UsageError(
                f"{self._argument} counts {usual[0]}, which is not among the fields, and so would "
                f"not bound {longer[0]}. Use {others} or batch_size, or load {usual[0]} too."
            )
        return []
