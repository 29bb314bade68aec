"""A guess at a spectrogram's settings, and fitting its numbers to the array by least squares.

The logarithm of the guess's spectrum is compared with the array bin by bin, each up to a slope and
an intercept. So gain, area, the base of the logarithm and normalisation can all be left for later.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxmill._audio.decoding import AudioSettings
from voxmill._base.arrays import Array
from voxmill._features.base import Context
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._identify.comparison import Clip, Target, evenly_spaced
from voxmill._text.fastpitch import FastPitchSettings
from voxmill.dsp._spectrogram import WindowShape, bin_centres, mel_filters

Scale = Literal["slaney", "htk", "kaldi", "linear"]

EPSILONS = (0.0, 1e-9, 1e-6)
FEWEST_FRAMES = 6
_MOST_FRAMES, _MOST_BINS = 96, 48
_LONGEST_STEPS = {"bend": 1, "depth": 1, "knee": 1, "preemphasis": 0.5, "fmin": 200, "fmax": 4000}
_PLAIN_LOG = 30.0  # a `depth` at which no offset is left

_Point = TypeVar("_Point")


@dataclass(frozen=True)
class Guess:
    """A spectrogram's settings in seconds and hertz, which mean the same at any rate."""

    rate: int
    first: float  # the middle of the first frame's window
    step: float  # the hop
    length: float  # of the window
    fft: int = 0  # with 0, it is long enough to stand for any
    window: WindowShape = "hann"
    remove_dc: bool = False
    preemphasis: float = 0.0
    power: Literal[1, 2] = 2
    epsilon: float = 0.0
    scale: Scale = "slaney"
    fmin: float = 0.0
    fmax: float = 0.0
    # A value y is taken to be a + b * log(m + offset). Then log(m) is, but for a constant,
    # log(expm1(exp(bend) * (y - least + exp(depth)))). With no bend, y is m itself.
    bend: float = 0.0
    depth: float = _PLAIN_LOG
    # Where each bin has its own a and b, exp(knee) times the median is added to m instead.
    knee: float | None = None
    equal_area: bool | None = None  # once it is set, all bins share a slope and an intercept

    @property
    def width(self) -> int:
        """The window's length in samples."""
        return int(np.clip(round(self.length * self.rate), 8, self.fft or 2**15))

    @property
    def size(self) -> int:
        """The FFT's length."""
        return self.fft or 2 ** int(np.ceil(np.log2(max(1.4 * self.width, self.rate / 40))))

    def but(self, **changes: Any) -> "Guess":
        return replace(self, **changes)


def analyser(guess: Guess, clip: Clip, filters: Array) -> Callable[[Array], Array]:
    """Return a function from any frames' times to the filters' outputs for those frames."""
    width, samples = guess.width, clip.at(guess.rate)
    feature = SpectrogramFeature(
        fft=guess.size,
        hop=width,
        window_length=width,
        window=guess.window,
        framing="snipped",
        remove_dc=guess.remove_dc,
        preemphasis=guess.preemphasis,
        epsilon=guess.epsilon,
    )
    context = Context(AudioSettings(rate=guess.rate), FastPitchSettings(), {}, {})
    spectrogram = feature.transform(context, filters, power=guess.power, floor=1e-30)
    padded = np.pad(samples, (0, width)) if len(samples) < width else samples
    frames = sliding_window_view(padded, width)

    def analyse(times: Array) -> Array:
        starts = np.floor(times * guess.rate - width / 2 + 0.5).astype(int)
        taken = frames[np.clip(starts, 0, len(frames) - 1)]
        outside = (starts < 0) | (starts >= len(frames))
        taken[outside] = samples.take(np.abs(starts[outside, None] + np.arange(width)), mode="clip")
        return spectrogram(taken.ravel())  # laid end to end, a hop apart

    return analyse


def standardised(values: Array, unclipped: Array) -> tuple[Array, Array, Array]:
    """Give each column's unclipped values mean 0 and norm 1. Also return the old ones."""
    mean = (values * unclipped).sum(axis=0) / np.maximum(1, unclipped.sum(axis=0))
    centred = (values - mean) * unclipped
    norm = np.sqrt(np.einsum("ij,ij->j", centred, centred)) + 1e-30
    return centred / norm, mean, norm


def _undo_offset(heights: Array, bend: float, depth: float) -> Array:
    """Turn values less their least into plain logarithms, by the formula in `Guess`."""
    if depth >= _PLAIN_LOG:
        return heights
    above = np.exp(np.clip(bend, -60, 30)) * (heights + np.exp(max(depth, -60)))
    return np.asarray(above + np.log(-np.expm1(-above)))


class Fitter:
    """A sample of the array, against which guesses are scored and refined.

    The sample is some frames away from the ends, and some bins that the clip's own rate can fill.
    """

    def __init__(self, clip: Clip, target: Target, guess: Guess) -> None:
        self.clip, self.target = clip, target
        hertz = bin_centres(guess.scale, guess.fmin, guess.fmax, target.bins)
        times = guess.first + guess.step * np.arange(target.frames)
        margin = min(0.7 * guess.length + guess.step, 0.22 * (times[-1] - times[0]))
        inside = np.abs(times - clip.seconds / 2) <= clip.seconds / 2 - margin
        share = target.unclipped.mean(axis=1)
        rows = evenly_spaced(np.flatnonzero(inside & (share >= 0.2 * share.mean())), _MOST_FRAMES)
        counts = target.unclipped[rows].sum(axis=0)
        useful = (counts >= max(FEWEST_FRAMES - 2, len(rows) // 8)) & (hertz < 0.43 * clip.rate)
        self.rows, self.columns = rows, evenly_spaced(np.flatnonzero(useful), _MOST_BINS)
        self.unclipped = target.unclipped[np.ix_(rows, self.columns)]
        self.usable = len(rows) >= FEWEST_FRAMES - 2 and len(self.columns) >= 3
        self._least = float(target.values.min())
        self._heights = target.values[np.ix_(rows, self.columns)] - self._least
        self._filters = lru_cache(8)(self._make_filters)
        self._analyser = lru_cache(8)(self._make_analyser)
        self._levels = lru_cache(8)(self._make_levels)
        self.misfit = lru_cache(None)(lambda guess: misfit(self.residuals(guess)))
        self._target_levels = lru_cache(8)(self._make_target_levels)

    def residuals(self, guess: Guess) -> Array:
        ours, our_mean, our_norm = self._levels(guess.but(bend=0.0, depth=0.0))
        theirs, their_mean, their_norm = self._target_levels(guess.bend, guess.depth)
        if guess.equal_area is None:
            return np.asarray(ours - theirs)
        slope = np.median(our_norm / their_norm)
        gaps = our_mean - slope * their_mean
        shifts = (gaps - np.median(gaps)) * self.unclipped
        return np.asarray((ours * our_norm + shifts) / (slope * their_norm + 1e-30) - theirs)

    def bin_weights(self, guess: Guess) -> Array:
        """Weigh each bin by how well it is explained."""
        return 1 / _variances(self.residuals(guess.but(equal_area=None)))

    def best(self, guesses: Iterable[Guess]) -> Guess:
        """Return the first of those that fit about as well as any."""
        scores = {guess: self.misfit(guess) for guess in guesses}
        limit = 1.01 * min(scores.values()) + 3e-7
        return next(guess for guess, score in scores.items() if score <= limit)

    def refine(self, guess: Guess, names: Sequence[str], rounds: int = 8) -> Guess:
        """Fit the named numbers, and the scaling if it has any."""
        names = list(names)
        if guess.depth < _PLAIN_LOG:
            names += ["bend", "depth"]
        if guess.knee is not None:
            names.append("knee")
        if not names:
            return guess
        nudge = max(1, round(guess.width / 200)) / guess.rate  # whole samples
        middle = self.rows.mean()
        reach = max(1, np.ptp(self.rows)) / 2
        spacing = guess.fmax / self.target.bins
        fine = float(np.clip(self.misfit(guess), 0.003, 0.1))
        units = {"first": nudge, "step": 2 * nudge / reach, "length": -2 * nudge}
        units |= {"fmin": 0.1 * fine * spacing, "fmax": 0.3 * fine * spacing}
        units |= {"preemphasis": -0.1 * fine, "bend": 0.1 * fine, "depth": 0.1 * fine}
        units["knee"] = 0.1 * fine
        sizes = np.array([units[name] for name in names])
        most = np.array([_LONGEST_STEPS.get(name, np.inf) for name in names])

        def move(old: Guess, amounts: Array) -> Guess:
            steps = zip(names, np.clip(amounts * sizes, -most, most).tolist(), strict=True)
            new = old.but(**{name: getattr(old, name) + by for name, by in steps})
            fmax = max(new.fmax, 100.0)
            return new.but(
                first=new.first - (new.step - old.step) * middle,
                length=min(new.width / new.rate, 2 * old.length),
                fmin=float(np.clip(new.fmin, -200, 0.9 * fmax)),
                fmax=fmax,
            )

        return least_squares(guess, self.residuals, move, len(names), rounds)

    def rescale(self, guess: Guess) -> Guess:
        """Choose among a logarithm, one with an offset, and none."""
        low, high = np.log(np.quantile(self._heights[self.unclipped], [0.1, 1]))
        depths = [low - 25, low - 5, low - 2.5, low, low + 2]
        if self._least > 0:
            depths.append(np.log(self._least))
        bends = [-high - 25, 0.0, np.log(np.log(10)), np.log(np.log(10) / 10), 2 - high]
        plain = guess.but(bend=0.0, depth=_PLAIN_LOG, knee=None)
        trials = [plain.but(bend=bend, depth=depth) for bend in bends for depth in depths]
        if self.target.centred:
            trials += [plain.but(knee=knee) for knee in range(-12, 3, 2)]
        return self.best([plain, guess, *trials])

    def _make_target_levels(self, bend: float, depth: float) -> tuple[Array, Array, Array]:
        return standardised(_undo_offset(self._heights, bend, depth), self.unclipped)

    def _make_levels(self, guess: Guess) -> tuple[Array, Array, Array]:
        analyse = self._analyser(guess.but(first=0.0, step=0.0, knee=None))
        outputs = analyse(guess.first + guess.step * self.rows)
        if guess.knee is not None:
            typical = np.median(outputs[:, : len(self.columns) // 2])
            outputs = outputs + np.exp(min(guess.knee, 30)) * typical
        return standardised(np.log(outputs, dtype=np.float64), self.unclipped)

    def _make_analyser(self, guess: Guess) -> Callable[[Array], Array]:
        bank = (guess.scale, guess.fmin, guess.fmax, guess.equal_area is not False)
        return analyser(guess, self.clip, self._filters(guess.rate, guess.size, *bank))

    def _make_filters(
        self, rate: int, fft: int, scale: Scale, fmin: float, fmax: float, equal_area: bool
    ) -> Array:
        bins = self.target.bins
        at = np.clip(bin_centres(scale, fmin, fmax, bins)[self.columns] * fft / rate, 0, fft // 2)
        if scale == "linear":  # between the FFT's bins, until their spacing is right
            return np.asarray(np.maximum(0, 1 - np.abs(np.arange(fft // 2 + 1) - at[:, None])))
        filters = mel_filters(
            rate=rate, fft=fft, bins=bins, fmin=fmin, fmax=fmax, scale=scale, equal_area=equal_area
        )[self.columns]
        empty = np.flatnonzero(~filters.any(axis=1))
        filters[empty, at[empty].round().astype(int)] = 1e-3 * filters.max()  # to give a gradient
        return filters


def misfit(residuals: Array) -> float:
    """Return about the geometric mean of the columns' norms, on which a few have little effect."""
    return float(np.exp(np.log(_variances(residuals)).mean() / 2))


def _variances(residuals: Array) -> Array:
    squares = np.einsum("ij,ij->j", residuals, residuals)
    return np.asarray(squares + 0.3 * np.median(squares) + 1e-14)


def least_squares(
    point: _Point,
    residuals: Callable[[_Point], Array],
    move: Callable[[_Point, Array], _Point],
    size: int,
    rounds: int = 8,
) -> _Point:
    """Lower the misfit by Gauss-Newton steps, damped as Levenberg and Marquardt do.

    `move` changes `size` numbers, in units that suit a finite difference.
    """
    now = residuals(point)
    for _ in range(rounds):
        weights = _variances(now) ** -0.5
        before = misfit(now)
        slopes = np.array(
            [((residuals(move(point, unit)) - now) * weights).ravel() for unit in np.eye(size)]
        )
        curvature = np.einsum("ik,jk->ij", slopes, slopes)  # BLAS would wake its threads for this
        gradient = np.einsum("ik,k->i", slopes, (now * weights).ravel())
        for damping in (1e-6, 1e-2, 0.3, 5):
            ridge = damping * np.diag(curvature) + 1e-7 * curvature.max() + 1e-12
            trial = move(point, -np.linalg.solve(curvature + np.diag(ridge), gradient))
            if misfit(after := residuals(trial)) < before:
                point, now = trial, after
                break
        if misfit(now) > 0.98 * before:
            break
    return point


def roundings(value: float, digits: int = 7) -> list[float]:
    """Return a value to one significant digit, to two, and so on."""
    return list(dict.fromkeys(float(f"{value:.{n}g}") for n in range(1, digits + 1)))
