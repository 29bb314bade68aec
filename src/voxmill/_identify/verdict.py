"""Setting a recipe's own output beside the array, which alone decides whether it matches."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import plural
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._identify.evidence import Clip, Target
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill.dsp._spectrogram import bin_centres

Normalisation = Literal["none", "overall", "each bin"]

TOLERANCE = 2e-4
RESAMPLED_TOLERANCE = 5e-3
SHARED_BAND = 0.7  # of half the lower rate: resamplers agree below it
_FLOAT32_NOISE = 3e-7  # of a frame's loudest magnitude


@dataclass
class Verdict:
    """`grade` is 2 for a match, 1 for one but for the resampler or the ends, and otherwise 0."""

    error: float = np.inf
    grade: int = 0
    worst: float = np.inf  # the greatest difference, with no allowance for rounding
    notes: list[str] = field(default_factory=list)
    resampled: bool = False  # whether it needs another resampler as an excuse
    mean: Any = None
    std: Any = None


class Output:
    """What one of a recipe's spectrograms makes of the clip."""

    def __init__(self, recipe: Recipe, name: str, clip: Clip) -> None:
        settings = settings_of(recipe)
        feature = settings.features[name]
        assert isinstance(feature, SpectrogramFeature)
        self.feature, self._rates = feature, (clip.rate, rate := settings.audio.rate)
        limit = round(feature.pad_to_seconds * rate) if feature.pad_to_seconds else None
        utterance = Utterance(evaluator_of(recipe), audio=(clip.at(rate)[:limit], rate))
        self.values, framing = utterance[name], feature.frames(settings)
        self._hertz = bin_centres(
            feature.scale, feature.fmin, feature.fmax or rate / 2, self.values.shape[1]
        )
        # The frames up to the first that reaches past the clip's end, and up to the last.
        reach = len(utterance.samples) + framing.pad
        self._inner = max(0, 1 + (reach - framing.span) // framing.hop)
        self._outer = -(-reach // framing.hop)
        self._margin = -(-framing.pad // framing.hop)

    def judge(
        self, target: Target, normalisation: Normalisation, *, clipped: bool = False
    ) -> Verdict:
        """Compare with the array, which if `clipped` was cut off at its greatest value."""
        ours, bins = self.values.shape
        too_few, too_many = (
            target.total < self._inner - 1,
            target.frames > max(ours, self._outer) + 1,
        )
        if bins != target.bins or too_few or too_many or self._inner < 2:
            return Verdict()
        counts = [min(ours, target.total)]
        notes = []
        if ours != target.total:
            counts.append(min(self._inner, target.total))
            rest = " The rest are padding." if target.total > self._outer + 1 else ""
            notes.append(
                f"It gives {plural(ours, 'frame')}, and the array has {target.total:,}.{rest}"
            )
        verdicts = [self._compare(target, n, normalisation, clipped) for n in dict.fromkeys(counts)]
        verdict = max(verdicts, key=lambda each: each.grade)
        if verdict is not verdicts[0]:
            notes.append("Frames that reach past the clip's end differ, and were left out.")
        verdict.notes[:0] = notes
        return verdict

    def _compare(
        self, target: Target, count: int, normalisation: Normalisation, clipped: bool
    ) -> Verdict:
        ours, theirs, verdict = self.values[:count], target.whole[:count], Verdict()
        slack, loud = self._rounding(ours)
        middle = np.zeros((count, 1), bool)
        middle[self._margin : self._inner] = True
        shared = self._shared_bins()
        if normalisation != "none":
            each = normalisation == "each bin"
            weights = (middle + 1e-9) * (1.0 if each else shared) / (1e-8 + slack**2)
            slope, intercept = fit_line(ours, theirs, weights, each_bin=each)
            if np.median(slope) <= 0:
                return verdict
            ours, slack = ours * slope + intercept, slack * np.abs(slope)
            verdict.std = 1 / np.where(slope > 0, slope, 1)
            verdict.mean = -intercept * verdict.std
        gaps = np.abs((np.minimum(ours, theirs.max()) if clipped else ours) - theirs)
        spread = theirs.std(axis=0 if self.feature.log == "none" else None)
        spread = np.maximum(spread, 1e-6 * theirs.std() + 1e-30)
        squares = (np.maximum(0, gaps - slack - target.slack[:count]) / spread) ** 2

        def error(cells: Any) -> float:
            chosen = squares[np.broadcast_to(cells, squares.shape)]
            return float(np.sqrt(chosen.mean())) if chosen.size else np.inf

        verdict.error, verdict.worst = error(True), float((gaps / spread).max())
        source, rate = self._rates
        if verdict.error <= TOLERANCE:
            verdict.grade = 2
        elif error(middle) <= TOLERANCE and self.feature.preemphasis:
            verdict.error, verdict.grade = error(middle), 1
            verdict.notes.append(
                "The frames at the ends differ and were left out, as when pre-emphasis is applied "
                "to the whole clip before it is padded."
            )
        elif error(middle) <= TOLERANCE:
            verdict.notes.append("Only the frames at the ends differ: the padding is another kind.")
        elif source != rate and error(shared & loud) <= RESAMPLED_TOLERANCE and error(shared) < 0.1:
            verdict.error, verdict.grade, verdict.resampled = error(shared & loud), 1, True
            verdict.notes.append(
                f"It is not exact, as when another resampler took the audio from {source:,} to "
                f"{rate:,} Hz. Faint values, and bins above "
                f"{SHARED_BAND * min(source, rate) / 2:,.0f} Hz, were left out."
            )
        return verdict

    def _shared_bins(self) -> Array:
        """Mark the bins that do not depend on the resampler, and at least the first."""
        (source, rate), hertz = self._rates, self._hertz
        limit = np.inf if source == rate else SHARED_BAND * min(source, rate) / 2
        return np.append(True, np.append(hertz[2:], hertz[-1]) <= limit)

    def _rounding(self, values: Array) -> tuple[Array, Array]:
        """Return how far an FFT in float32 may move each value, and which values are loud.

        Those are within 40 dB of their frame's loudest, and 60 dB of the clip's.
        """
        feature, power = self.feature, self.feature.power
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
