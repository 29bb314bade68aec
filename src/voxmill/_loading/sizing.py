"""How large a batch is: its budget, and what its fields are padded to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._features.audio import AudioFeature
from voxmill._features.base import AUDIO, DerivedFeature, FrameFeature, StoredFeature
from voxmill._features.tokens import TokensFeature
from voxmill._loading.lengths import SAMPLES, Lengths
from voxmill._loading.mix import Dataset
from voxmill._recipes.constraints import framings
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill.dsp._framing import Framing

_CANDIDATE_SHAPES = 256


@dataclass(frozen=True)
class Limits:
    """The Loader's arguments of these names."""

    batch_size: int | None
    max_frames: int | None
    max_seconds: float | None
    max_tokens: int | None
    pad_to_multiple: Mapping[str, int]
    shapes: int | None
    max_sent_len: int | None = None

    def budgets(self) -> dict[str, float]:
        given = {n: getattr(self, n) for n in ("max_frames", "max_seconds", "max_tokens")}
        return {name: value for name, value in given.items() if value is not None}


class Sizing:
    """Sizes batches by one *length* for each row: its frames, samples or tokens.

    That is of the recipe's first feature of the kind, unless the budget is for frames or tokens
    and would then not bound the features that are `loaded`. `counted` names any that stand in.
    """

    def __init__(
        self, dataset: Dataset, limits: Limits, of_rows: Lengths, loaded: Sequence[str] = ()
    ) -> None:
        self._limits, self._settings, self._of_rows = limits, settings_of(dataset.recipe), of_rows
        features = self._settings.features
        framed = [name for name, each in features.items() if isinstance(each, FrameFeature)]
        tokens = [name for name, each in features.items() if isinstance(each, TokensFeature)]
        audio = [name for name, each in features.items() if isinstance(each, AudioFeature)]
        derived = [each for each in features.values() if isinstance(each, DerivedFeature)]
        self._margins = {each.axes()[0]: each.margin for each in derived if each.margin}
        self._name, limit = next(iter(limits.budgets().items()), ("batch_size", None))
        # The fields that the budget counts. With only users' features, such as a codec's tokens,
        # the clips' own lengths stand in, or else the first of those features.
        evaluator = evaluator_of(dataset.recipe)
        audio = audio or [SAMPLES] * (AUDIO in evaluator.columns)
        tokens = tokens or ([] if framed or evaluator.waveform else list(evaluator.features)[:1])
        timed = framed or (audio if self._name != "max_frames" else [])
        by_tokens = self._name == "max_tokens" or limits.max_sent_len or not (timed or limit)
        self._fields = (tokens if by_tokens else timed)[:1]
        self.counted = self._count_instead(loaded, audio)
        self._fields = self.counted or self._fields
        if not self._fields:
            others = "batch_size or max_seconds" if framed or audio else "batch_size"
            raise UsageError(f"{self._name} does not fit this store. Use {others}.")
        self._in_samples = self._name == "max_seconds"
        self._measure = SAMPLES if self._in_samples and framed else self._fields[0]
        unit = self._settings.audio.rate if self._in_samples else 1
        self._budget = None if limit is None else math.floor(min(limit * unit + 1e-6, 2**62))
        self._epoch_rows = sum(dataset.quotas or [len(dataset)])
        self.full_size = limits.batch_size if limit is None and not limits.max_sent_len else None

        lengths = self.lengths()
        self._tops = None if limits.shapes is None else _best_tops(lengths, limits.shapes)
        self._longest: dict[str, Array] = {}  # of each field, in each shape
        if self._tops is not None:
            shape_of_row = self._tops.searchsorted(lengths)
            for name in (n for n, each in features.items() if isinstance(each, StoredFeature)):
                longest = np.zeros(len(self._tops), np.int64)
                np.maximum.at(longest, shape_of_row, of_rows.longest(name))
                self._longest[name] = np.maximum.accumulate(longest)
        self._refuse_what_cannot_fit(dataset, lengths)

    def _count_instead(self, loaded: Sequence[str], audio: Sequence[str]) -> list[str]:
        """Return the loaded features that the budget must count, if the usual one will not do."""
        if self._name not in ("max_frames", "max_tokens") or not loaded:
            return []
        features, framed, usual = self._settings.features, framings(self._settings), self._fields
        if self._name == "max_frames":
            alike = sorted((n for n in loaded if n in framed), key=lambda n: framed[n].hop)[:1]
            loaded = [name for name in loaded if name not in audio]  # frames stand for their audio
        else:
            alike = [name for name in loaded if isinstance(features[name], TokensFeature)]
            alike = alike or [name for name in loaded if name not in (*framed, *audio)]
        longest = self._of_rows.longest
        if not usual or alike == usual:
            return [] if usual else alike
        if alike:
            bounded = all((longest(name) <= longest(usual[0])).all() for name in alike)
            return [] if bounded else alike
        if longer := [name for name in loaded if longest(name).sum() > longest(usual[0]).sum()]:
            others = "max_seconds" if longer[0] in (*framed, *audio) else "max_tokens"
            raise UsageError(
                f"{self._name} counts {usual[0]}, which is not among the fields, and so would not "
                f"bound {longer[0]}. Use {others} or batch_size, or load {usual[0]} too."
            )
        return []

    def lengths(self, rows: Array | None = None) -> Array:
        """Return the lengths of some rows, or of all: the most that each can have in any epoch."""
        names = self.counted or [self._measure]
        return reduce(np.maximum, (self._of_rows.longest(name, rows) for name in names))

    def padded(self, lengths: Array) -> Array:
        """Return what a row takes of the budget, in a batch whose longest has this length."""
        if self._tops is not None:
            lengths = self._tops[self._tops.searchsorted(lengths)]
        leader = self._fields[0]
        if leader in self._of_rows.fixed:
            hop = self._framing().hop if self._measure == SAMPLES else 1
            return np.full(len(lengths), self._of_rows.fixed[leader] * hop)
        if self._measure == leader:
            extents = (self._round_up(n, lengths + self._margins.get(n, 0)) for n in self._fields)
            return np.asarray(reduce(np.maximum, extents))
        assert self._budget is not None
        framing = self._framing()
        frames = framing.counts(lengths)
        rounded = self._round_up(leader, frames)
        covered: Array = np.maximum(lengths, rounded * framing.hop)
        # A clip's last frame reaches past its end, which is no reason to refuse it alone.
        covered[(rounded == frames) & (lengths <= self._budget) & (covered > self._budget)] = (
            self._budget
        )
        return covered

    def _framing(self) -> Framing:
        feature = self._settings.features[self._fields[0]]
        assert isinstance(feature, FrameFeature)
        return feature.frames(self._settings)

    def capacity(self, lengths: Array) -> Array:
        """Return how many rows a batch may have, if its longest has this length."""
        most = self._limits.batch_size or self._epoch_rows
        if self._limits.max_sent_len:
            return np.asarray(icefall_batch_size(lengths, most, self._limits.max_sent_len))
        if self._budget is None:
            return np.full(len(lengths), most)
        return np.asarray(np.minimum(most, self._budget // np.maximum(1, self.padded(lengths))))

    @property
    def pads_all_alike(self) -> bool:
        """Whether a row is as large in any company, as Whisper's 30 s are."""
        return self._fields[0] in self._of_rows.fixed

    @property
    def fixes_shapes(self) -> bool:
        return self._tops is not None

    def extent(self, name: str, own: int, longest: int) -> int:
        """Return what a field is padded to, given its `own` greatest length and the batch's."""
        if name in self._of_rows.fixed:
            return self._of_rows.fixed[name]
        if self._tops is not None:
            own = max(own, int(self._longest[name][self._tops.searchsorted(longest)]))
        margin = self._margins.get(name, 0)  # what is made from the field is rounded, not it
        return int(self._round_up(name, own + margin)) - margin

    def _round_up(self, name: str, lengths: Any) -> Any:
        multiple = self._limits.pad_to_multiple.get(name, 1)
        return -(-lengths // multiple) * multiple

    def _refuse_what_cannot_fit(self, dataset: Dataset, lengths: Array) -> None:
        longest = np.array([lengths.argmax()])
        if self.capacity(lengths[longest])[0]:
            return
        others = int(np.count_nonzero(self.capacity(lengths) == 0)) - 1
        need = int(self.padded(lengths[longest])[0])
        amount = (
            math.ceil(need / self._settings.audio.rate * 100) / 100 if self._in_samples else need
        )
        unit = self._name.removeprefix("max_")
        leader = self._fields[0]
        indexed = not self._in_samples and leader in dataset.views[0].snapshot.manifest.features
        column = f"{leader}_length" if indexed else "seconds"
        advice = f", or leave long ones out with store.filter(max_{column}=...)"
        if leader in self._of_rows.fixed:
            advice = ": every row takes as much"
        raise DataError(
            f"The utterance {dataset.ids(longest)[0]!r} takes {amount:,} {unit}, and cannot fit "
            f"{self._name}={getattr(self._limits, self._name)}"
            f"{' (nor can ' + plural(others, 'other') + ')' if others else ''}. Raise "
            f"{self._name}{advice}."
        )


def icefall_batch_size(longest: Any, batch_size: int, max_sent_len: int) -> Any:
    """Count the sentences in a batch by icefall's rule, which bounds nothing."""
    return np.minimum(batch_size, batch_size // (longest // max_sent_len + 1) + 1)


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
    cost, before = covered * tops, []
    for _ in range(count - 1):
        totals = cost[:, None] + step
        before.append(totals.argmin(axis=0))
        cost = totals.min(axis=0)
    chosen = [len(tops) - 1]
    for previous in reversed(before):
        chosen.append(previous[chosen[-1]])
    return tops[chosen[::-1]]
