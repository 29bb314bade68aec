"""The clip, the array that is to be explained, and comparing a recipe's output with that array.

The search only proposes settings. This comparison alone decides whether they match.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import plural
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import spectrograms_of
from voxmill._recipes.constraints import extent_alone
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill.dsp._resample import resample

# "own" is a recipe's `standardise`. The figures of the last two are fitted to the array.
Normalisation = Literal["none", "own", "overall", "each bin"]

TOLERANCE = 2e-4
RESAMPLED_TOLERANCE = 5e-3
SHARED_BAND = 0.7  # of half the lower rate: resamplers agree below it
_FLOAT32_NOISE = 3e-7  # of a frame's loudest magnitude


class Clip:
    """One channel of audio, resampled once to each rate that is asked for."""

    def __init__(self, samples: Array, rate: int) -> None:
        self.samples, self.rate = samples, rate
        self.seconds = len(samples) / rate
        self._resampled: dict[int, Array] = {}

    def at(self, rate: int) -> Array:
        if rate not in self._resampled:
            self._resampled[rate] = resample(self.samples, self.rate, rate)
        return self._resampled[rate]


class Target:
    """The array that is to be explained, read as (frames, bins).

    `values` leaves out a tail of equal frames, which may be padding. `total` counts them too.
    """

    def __init__(self, array: Array) -> None:
        self.whole: Array = np.ascontiguousarray(array, np.float64)
        self.total, self.bins = array.shape
        changing = np.flatnonzero((self.whole != self.whole[-1]).any(axis=1))
        frames = int(changing[-1]) + 1 if len(changing) else 0
        self.values = self.whole[: self.total if frames == self.total - 1 else frames]
        self.frames = len(self.values)

    @property
    def centred(self) -> bool:
        """Whether the bins' means are near 0, as after normalising each."""
        means, deviations = self.values.mean(axis=0), self.values.std(axis=0)
        return bool(self.values.min() < 0 and np.abs(means).mean() < 1.5 * deviations.mean())

    @cached_property
    def rounding(self) -> Array:
        """How far each value may have been rounded, by the shortest type that holds them all."""
        fraction, exponent = np.frexp(self.whole)
        for bits, least in ((8, -125), (11, -13)):  # bfloat16 and float16
            if not (np.ldexp(fraction, bits) % 1).any():
                exponent = np.where(fraction == 0, least, np.maximum(exponent, least))
                return np.asarray(np.ldexp(0.5, exponent - bits))
        return np.asarray(np.ldexp(1.0, exponent - 24))

    @cached_property
    def unclipped(self) -> Array:
        """Mark the values that no floor or ceiling has flattened."""
        unclipped = np.ones(self.values.shape, bool)
        for extreme in (self.values.min(axis=0), self.values.max(axis=0)):
            ties = self.values == extreme
            unclipped &= ~(ties & (ties.sum(axis=0) > 1))
        unclipped &= self.values > self.values.min() + 8 * self.rounding[: self.frames]
        return unclipped


def evenly_spaced(items: Array, most: int) -> Array:
    """Return at most `most` of the items, evenly spaced, with the first and the last."""
    return items.take(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))


class Grade(IntEnum):
    """How well two spectrograms match."""

    NONE = 0
    PARTIAL = 1  # apart from the resampler, or the frames at the ends
    FULL = 2


@dataclass
class Comparison:
    """How a recipe's output differs from the array. Errors are shares of the array's deviation."""

    error: float = np.inf
    grade: Grade = Grade.NONE
    worst: float = np.inf  # the greatest difference, with no allowance for rounding
    notes: list[str] = field(default_factory=list)
    resampled: bool = False  # whether it matches only if another resampler was used
    mean: Any = None  # with `std`, the normalisation that was fitted, if any
    std: Any = None


class RecipeOutput:
    """What one of a recipe's spectrograms makes of the clip."""

    def __init__(self, recipe: Recipe, name: str, clip: Clip) -> None:
        settings = settings_of(recipe)
        rate = settings.audio.rate
        self.feature = feature = spectrograms_of(settings)[name]
        self._rates = (clip.rate, rate)
        limit = round(feature.pad_to_seconds * rate) if feature.pad_to_seconds else None
        utterance = Utterance(evaluator_of(recipe), audio=(clip.at(rate)[:limit], rate))
        self.values = utterance[name]
        framing = feature.frames(settings)
        self._hertz = feature.centres(settings)
        self._extent = extent_alone(settings, name, len(self.values))
        self._standardised = self.values
        if feature.standardise and (finish := feature.finisher(settings)):
            self._standardised = self.values.copy()
            finish(self._standardised[None], np.array([len(self.values)]))
        # `_inner` frames end within the clip, `_outer` start within it, and `_margin` start before.
        reach = len(utterance.samples) + framing.pad
        self._inner = max(0, 1 + (reach - framing.span) // framing.hop)
        self._outer = -(-reach // framing.hop)
        self._margin = -(-framing.pad // framing.hop)

    def compare(
        self, target: Target, normalisation: Normalisation, *, clipped: bool = False
    ) -> Comparison:
        """Compare with the array, which if `clipped` was cut off at its greatest value."""
        ours, bins = self.values.shape
        too_few = target.total < self._inner - 1
        too_many = target.frames > max(ours, self._outer) + 1
        if bins != target.bins or too_few or too_many or self._inner < 2:
            return Comparison()
        counts = [min(ours, target.total)]
        notes = []
        is_a_batch = normalisation == "own" and target.total == self._extent
        if ours != target.total and not is_a_batch:
            counts.append(min(self._inner, target.total))
            rest = " The rest are padding." if target.total > self._outer + 1 else ""
            notes.append(
                f"It gives {plural(ours, 'frame')}, and the array has {target.total:,}.{rest}"
            )
        results = [
            self._compare_frames(target, n, normalisation, clipped) for n in dict.fromkeys(counts)
        ]
        result = max(results, key=lambda each: each.grade)
        if result is not results[0]:
            notes.append("Frames that reach past the clip's end differ, and were left out.")
        result.notes[:0] = notes
        return result

    def _compare_frames(
        self, target: Target, count: int, normalisation: Normalisation, clipped: bool
    ) -> Comparison:
        result = Comparison()
        ours, theirs = self.values[:count], target.whole[:count]
        rounding, loud = self._fft_rounding(ours)
        middle = np.zeros((count, 1), bool)
        middle[self._margin : self._inner] = True
        shared = self._shared_bins()
        if normalisation == "own":
            raw, ours = ours, self._standardised[:count]
            rounding = rounding * fit_line(raw, ours, 1, each_bin=True)[0]
        elif normalisation != "none":
            each = normalisation == "each bin"
            weights = (middle + 1e-9) * (1.0 if each else shared) / (1e-8 + rounding**2)
            slope, intercept = fit_line(ours, theirs, weights, each_bin=each)
            if np.median(slope) <= 0:
                return result
            ours, rounding = ours * slope + intercept, rounding * np.abs(slope)
            result.std = 1 / np.where(slope > 0, slope, 1)
            result.mean = -intercept * result.std
        gaps = np.abs((np.minimum(ours, theirs.max()) if clipped else ours) - theirs)
        deviation = theirs.std(axis=0 if self.feature.log == "none" else None)
        deviation = np.maximum(deviation, 1e-6 * theirs.std() + 1e-30)
        squares = (np.maximum(0, gaps - rounding - target.rounding[:count]) / deviation) ** 2

        def error(cells: Any) -> float:
            chosen = squares[np.broadcast_to(cells, squares.shape)]
            return float(np.sqrt(chosen.mean())) if chosen.size else np.inf

        result.error = error(True)
        result.worst = float((gaps / deviation).max())
        source, rate = self._rates
        if result.error <= TOLERANCE:
            result.grade = Grade.FULL
        elif error(middle) <= TOLERANCE and self.feature.preemphasis:
            result.error, result.grade = error(middle), Grade.PARTIAL
            result.notes.append(
                "The frames at the ends differ and were left out, as when pre-emphasis treats "
                "them in another way."
            )
        elif error(middle) <= TOLERANCE:
            result.notes.append("Only the frames at the ends differ: the padding is another kind.")
        elif source != rate and error(shared & loud) <= RESAMPLED_TOLERANCE and error(shared) < 0.1:
            result.error, result.grade = error(shared & loud), Grade.PARTIAL
            result.resampled = True
            result.notes.append(
                f"It is not exact, as when another resampler took the audio from {source:,} to "
                f"{rate:,} Hz. Faint values, and bins above "
                f"{SHARED_BAND * min(source, rate) / 2:,.0f} Hz, were left out."
            )
        return result

    def _shared_bins(self) -> Array:
        """Mark the bins that do not depend on the resampler, and at least the first."""
        if self.feature.cepstra:  # each of which has a little of every bin
            return np.ones(self.feature.cepstra, bool)
        source, rate = self._rates
        limit = np.inf if source == rate else SHARED_BAND * min(source, rate) / 2
        return np.append(True, np.append(self._hertz[2:], self._hertz[-1]) <= limit)

    def _fft_rounding(self, values: Array) -> tuple[Array, Array]:
        """Return how far an FFT in float32 may move each value, and which values are loud.

        Loud values are within 40 dB of their frame's loudest, and 60 dB of the clip's.
        """
        feature, power = self.feature, self.feature.power
        if feature.cepstra:  # whose filters are wide, so that none is very faint
            return np.zeros_like(values), np.ones(values.shape, bool)
        levels = values / np.float32(feature.factor) - np.float32(feature.shift)
        unit = 2.302585 if feature.log == "log10" else 1.0
        logs = np.log(np.maximum(levels, 1e-30)) if feature.log == "none" else levels * unit
        if feature.scale != "linear" and not feature.equal_area:  # a wide filter sums more noise
            logs = logs - np.log(np.gradient(self._hertz), dtype=np.float32)
        depths = (logs.max(axis=1, keepdims=True) - logs) / power
        loud = (depths < np.log(100)) & (logs > logs.max() - power * np.log(1000))
        relative = _FLOAT32_NOISE * power * np.exp(np.minimum(60, depths))
        if feature.log == "none":
            return relative * np.abs(levels) * feature.factor, loud
        return np.minimum(relative, 5 * power) * feature.factor / unit, loud


def fit_line(x: Array, y: Array, weights: Any, *, each_bin: bool) -> tuple[Any, Any]:
    """Return the slope and intercept of y on x by weighted least squares."""
    axis = 0 if each_bin else None
    weights = np.broadcast_to(np.asarray(weights, np.float64), x.shape)
    total = weights.sum(axis) + 1e-300
    x_mean, y_mean = (weights * x).sum(axis) / total, (weights * y).sum(axis) / total
    weighted = weights * (x - x_mean)
    slope = (weighted * (y - y_mean)).sum(axis) / ((weighted * (x - x_mean)).sum(axis) + 1e-300)
    return slope, y_mean - slope * x_mean
