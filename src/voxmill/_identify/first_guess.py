"""A first guess: when the frames are, from their loudness, and where the bins are."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from voxmill._base.arrays import Array
from voxmill._identify.comparison import Clip, Target, evenly_spaced
from voxmill._identify.fitting import Guess, Scale, analyser, standardised
from voxmill.dsp._spectrogram import bin_centres, mel_filters

RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
MOST_MEL_BINS = 512
_LATEST_START = 0.27  # seconds: half of 4096 samples at 8 kHz
_TICK = 0.003  # seconds between the times that are tried


class FirstGuesser:
    """One orientation of the array, lined up with the clip. `correlation` says how well."""

    def __init__(self, clip: Clip, target: Target) -> None:
        self.clip, self.target = clip, target
        self._rate = min(clip.rate, 48000)
        self._rows = evenly_spaced(np.arange(target.frames), 160)
        self._columns = evenly_spaced(np.arange(target.bins), 96)
        cells = np.ix_(self._rows, self._columns)
        self._unclipped = target.unclipped[cells]
        self._levels = _levels(target.values[cells], self._unclipped)
        alignments = map(self._align, (0.012, 0.05, 0.2))  # windows, in seconds
        self.correlation, self._timing = max(alignments, key=lambda each: each[0])

    def guesses(self) -> list[Guess]:
        """Return the best filter bank on each scale, with the window that suits the bins best."""
        best = -np.inf
        for length in 0.006 * 2.0 ** np.arange(7):
            trial = self._timing.but(length=length)
            found = self._similarities(trial)
            if (score := found.max(axis=1).sum()) > best:
                best, similarities, guess = score, found, trial
            if score < 0.85 * best or length > self.clip.seconds / 4:
                break
        scales: tuple[Scale, ...] = ("slaney", "htk", "linear")
        usable = scales if self.target.bins <= MOST_MEL_BINS else scales[2:]
        return [self._filter_bank(similarities, guess.but(scale=scale)) for scale in usable]

    def _align(self, length: float) -> tuple[float, Guess]:
        """Find the times of the first frame and the last at which loudness correlates best.

        Frames lie about evenly within the clip, unless a tail of equal ones hides their end.
        """
        seconds, target = self.clip.seconds, self.target
        tick = max(_TICK, length / 16)
        hop = seconds / target.frames
        tail = target.total - target.frames
        firsts = np.arange(0, min(_LATEST_START, seconds / 3) + hop, tick)
        early = min(tail * hop, 0.9 * seconds) + 2.2 * hop + tick
        late = 1.2 * hop + tick + (_LATEST_START if tail else 0)
        gaps = evenly_spaced(np.arange(-late, early, tick), 3000)
        lasts = seconds - firsts[:, None] - gaps
        steps = np.maximum(lasts - firsts[:, None], seconds / 20) / (target.frames - 1)
        ours = self._loudness(length, tick)
        everywhere = np.ones((len(self._rows), 1))
        theirs = standardised(self._levels.mean(axis=1, keepdims=True), everywhere)[0][:, 0]
        scores = np.empty(steps.shape)
        for at, first in enumerate(firsts):
            ticks = ((first + self._rows[:, None] * steps[at]) / tick + 0.5).astype(int)
            tracks = (standardised(each.take(ticks, mode="clip"), everywhere)[0] for each in ours)
            scores[at] = np.max([np.einsum("i,ij->j", theirs, each) for each in tracks], axis=0)
        row, gap = np.unravel_index(scores.argmax(), scores.shape)
        return float(scores.max()), Guess(self._rate, firsts[row], steps[row, gap], length)

    def _loudness(self, length: float, tick: float) -> list[Array]:
        """Return the clip's mean level at each tick: below 4 kHz, and overall."""
        guess = Guess(self._rate, 0, tick, length)
        top = self._rate / 2
        guess = guess.but(fft=2 ** int(np.ceil(np.log2(guess.width))))
        filters = mel_filters(
            rate=self._rate, fft=guess.fft, bins=24, fmin=0, fmax=top, scale="htk", equal_area=False
        )
        times = np.arange(0, self.clip.seconds + tick, tick)
        parts = np.array_split(times, 1 + len(times) * guess.width // 2**21)
        power = np.concatenate(list(map(analyser(guess, self.clip, filters), parts)))
        levels = np.log(power + 1e-9 * power.max())
        low = bin_centres("htk", 0, top, 24) < 4000
        return [levels[:, low].mean(axis=1), levels.mean(axis=1)]

    def _similarities(self, guess: Guess) -> Array:
        """Say how well each bin follows each of the FFT's, at the best of several bandwidths."""
        guess = guess.but(fft=min(guess.size, 8192), length=min(guess.length, 8192 / guess.rate))
        times = guess.first + guess.step * self._rows
        power = analyser(guess, self.clip, np.eye(guess.fft // 2 + 1, dtype=bool))(times)
        unclipped = self._unclipped.astype(np.float32)
        theirs = standardised(self._levels, unclipped)[0].astype(np.float32)
        counts = unclipped.sum(axis=0)[:, None]
        best = np.zeros((len(counts), power.shape[1]), np.float32)
        stride = 1
        while power.shape[1] > 16:
            ours = np.log(power + 1e-12 * power.max())
            ours -= ours.mean(axis=0)
            variance = unclipped.T @ ours**2 - (unclipped.T @ ours) ** 2 / np.maximum(1, counts)
            found = theirs.T @ ours / np.sqrt(np.maximum(variance, 1e-3))
            nearest = (np.arange(best.shape[1]) + stride // 2) // stride
            best = np.maximum(best, found.take(nearest, axis=1, mode="clip"))
            padded = np.pad(power, ((0, 0), (1, 1)), "reflect")
            power = padded[:, :-2] + 2 * power + padded[:, 2:]
            power, stride = power[:, ::2], 2 * stride
        return np.asarray(-np.log(1.002 - np.minimum(best, 1)) * np.maximum(0, counts - 3))

    def _filter_bank(self, similarities: Array, guess: Guess) -> Guess:
        """Choose the limits that put the bins at the frequencies that they follow best."""
        count = similarities.shape[1]
        # Beyond the clip's own band, a bin is as likely to be anywhere.
        table = np.column_stack([similarities, np.quantile(similarities, 0.6, axis=1)])

        def vote(lows: Iterable[float], highs: Iterable[float]) -> tuple[float, float]:
            low, high = np.array(list(product(lows, highs)), float).T
            hertz = bin_centres(guess.scale, low, high, self.target.bins)[self._columns]
            at = np.minimum(count, (hertz * (2 * (count - 1) / guess.rate) + 0.5).astype(int))
            winner = np.take_along_axis(table, at, axis=1).sum(axis=0).argmax()
            return float(low[winner]), float(high[winner])

        highs = [*(rate / 2 for rate in RATES), guess.rate / 2, *np.geomspace(1500, 26000, 90)]
        lows = [0, 20, 40, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 700, 1000]
        low, high = vote(lows, highs)
        nearby = np.linspace(0.97, 1.03, 61 if guess.scale == "linear" else 13)
        low, high = vote((low, max(0, low - 10), low + 10), (high, *(high * nearby)))
        return guess.but(fmin=low, fmax=high)


def _levels(values: Array, unclipped: Array) -> Array:
    """Return the values or their logarithms, whichever are less skewed, in standard units."""
    heights = values - values.min()
    logs = np.log(
        heights + 0.1 * np.quantile(heights[unclipped], 0.05) if unclipped.any() else heights + 1
    )
    plain, logged = (standardised(each, np.ones_like(unclipped))[0] for each in (values, logs))
    skew = np.median(
        (standardised(values, unclipped)[0] ** 3).sum(axis=0) * np.sqrt(unclipped.sum(axis=0))
    )
    log_skew = np.median(
        (standardised(logs, unclipped)[0] ** 3).sum(axis=0) * np.sqrt(unclipped.sum(axis=0))
    )
    positive = values.min() >= 0
    return logged if abs(log_skew) < abs(skew) and (positive or skew > 1.5) else plain
