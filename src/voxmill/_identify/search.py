"""From a first guess to the likeliest rates and FFT lengths."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from voxmill._identify.exact import LIMITS, SHAPES, details, make_exact, on_bins, with_window
from voxmill._identify.probe import Guess, Probe
from voxmill._identify.survey import RATES
from voxmill.dsp._spectrogram import WindowShape

_FFTS = (*(2**n for n in range(6, 15)), 200, 320, 400, 480, 600, 640, 800, 960, 1200, 1280, 1600)
_FFTS += (1000, 1536, 1920, 2000, 2400)
_TIMES = ("first", "step", "length")
_FINALISTS = 6


def approximate(probe: Probe, guesses: list[Guess]) -> Guess:
    """Fit everything that does not depend on the rate or on the FFT's length."""
    guess = probe.rescale(probe.best(guesses))
    rate = min(r for r in (*RATES, guess.rate) if r >= min(2.3 * guess.fmax, guess.rate))
    guess = _scan(probe, guess.but(rate=rate))
    banks = [guess.but(scale=each.scale, fmin=each.fmin, fmax=each.fmax) for each in guesses]
    limit = 2 * probe.misfit(guess)
    guess = probe.best(probe.refine(g, LIMITS, 4) for g in banks if probe.misfit(g) <= limit)
    guess = probe.refine(_switch(probe, guess), _TIMES + LIMITS, 5)
    return probe.refine(_switch(probe, _scan(probe, guess)), _TIMES + LIMITS, 5)


def finalists(probe: Probe, guess: Guess) -> Iterator[tuple[Guess, dict[str, Any]]]:
    """Yield exact guesses, the likeliest first, each with its spectrogram's settings."""
    for _ in range(3):
        before, ranked = probe.misfit(guess), _grids(probe, guess)
        tried = [probe.refine(each, _TIMES + LIMITS, 3) for each in ranked[:2]]
        guess = _reshape(probe, _emphasis(probe, _switch(probe, probe.best(tried))))
        guess = probe.refine(guess, (*_TIMES, *LIMITS, "preemphasis"), 5)
        if not 2e-4 < probe.misfit(guess) < 0.7 * before:
            break
    seen: set[tuple[int, int]] = set()
    for _ in range(_FINALISTS):
        fresh = [each for each in _grids(probe, guess) if (each.rate, each.fft) not in seen]
        if not fresh or (seen and probe.misfit(fresh[0]) > 3 * probe.misfit(guess) + 0.008):
            return
        seen.add((fresh[0].rate, fresh[0].fft))
        exact, table = make_exact(probe, probe.refine(fresh[0], _TIMES + LIMITS, 3))
        yield exact, table
        if probe.misfit(exact := exact.but(equal_area=None)) < 1.5 * probe.misfit(guess):
            guess = exact


def _scan(probe: Probe, guess: Guess) -> Guess:
    """Step over the false minima in time that a window shorter than a pitch period has."""
    guess = probe.best(guess.but(length=guess.length * by) for by in (1, 0.5, 0.7, 1.4, 2))
    tick = guess.length / 5
    reach = int(min(6, max(1, 0.008 / tick)))
    shifts, last = tick * np.arange(-reach, reach + 1), probe.target.frames - 1
    moved = (
        guess.but(first=guess.first + start, step=guess.step + (end - start) / last)
        for start, end in product(shifts, shifts)
    )
    return probe.refine(probe.best(moved), _TIMES, 4)


def _switch(probe: Probe, guess: Guess) -> Guess:
    """Try the choices that are not numbers. Those that govern leakage are tried together."""
    shapes: tuple[WindowShape, ...] = (guess.window, "hann", "hamming", "rectangular")
    guess = probe.best(
        with_window(guess, shape).but(power=power, preemphasis=emphasis)
        for shape, power, emphasis in product(shapes, (2, 1), (guess.preemphasis, 0.0, 0.97))
    )
    return probe.rescale(details(probe, guess))


def _emphasis(probe: Probe, guess: Guess) -> Guess:
    """Try pre-emphasis the other way, refitting whatever has made up for it."""
    if probe.misfit(guess) < 1e-4:
        return guess
    other = guess.but(preemphasis=0.97 if guess.preemphasis < 0.5 else 0.0)
    other = probe.rescale(details(probe, other))
    return probe.best([guess, probe.refine(other, _TIMES + LIMITS, 3)])


def _reshape(probe: Probe, guess: Guess) -> Guess:
    """Try each family of windows at its own best length, which may need a longer FFT."""
    families = [shape for shape in SHAPES if shape.removesuffix("_symmetric") not in SHAPES]
    families += [shape for shape in SHAPES if "_" not in shape]
    trials = [with_window(guess, shape) for shape in families if shape != guess.window]
    trials = [
        each.but(fft=0) if each.length * each.rate > 1.05 * each.fft else each for each in trials
    ]
    close = sorted(trials, key=probe.misfit)[:2]
    return probe.best([guess, *(probe.refine(each, ["length"], 2) for each in close)])


def _grids(probe: Probe, guess: Guess) -> list[Guess]:
    """Rank rates and FFT lengths, each with a hop of whole samples."""
    trials, middle, bins = [], probe.rows.mean(), probe.target.bins
    for rate in dict.fromkeys((probe.clip.rate, *RATES)):
        step = max(1, round(guess.step * rate)) / rate
        drift = abs(step - guess.step) * np.ptp(probe.rows) / 2
        if rate < 1.9 * guess.fmax or drift > guess.length * (0.01 + probe.misfit(guess) / 4):
            continue
        timed = guess.but(rate=rate, step=step, first=guess.first + (guess.step - step) * middle)
        width = guess.length * rate
        if guess.scale == "linear":
            ffts = [2 * bins - 2, 2 * bins, round(rate * (bins - 1) / (guess.fmax - guess.fmin))]
            usable = [fft for fft in ffts if max(0.8 * width, 2 * bins - 2) <= fft <= 2**15]
            trials += [on_bins(timed.but(fft=fft), bins) for fft in usable]
        else:
            usual = [fft for fft in _FFTS if 0.85 * width <= fft <= _most_padding(fft) * width]
            trials += [timed.but(fft=fft) for fft in usual if fft > 1.005 * width]
            filled = [fft for fft in usual if fft <= 1.005 * width]
            filled += [] if filled and max(filled) > 0.995 * width else [max(8, round(width))]
            trials += [timed.but(fft=fft, length=fft / rate) for fft in filled]
    scores = {each: (probe.misfit(each) + 2e-3) * _oddness(probe, each) for each in trials}
    return sorted(scores, key=scores.__getitem__) or [guess.but(fft=guess.size)]


def _most_padding(fft: int) -> float:
    return 8.2 if fft.bit_count() > 1 else 24


def _oddness(probe: Probe, guess: Guess) -> float:
    """Return a factor a little over 1, which settles ties in favour of what is usual."""
    resampled = 0.05 + guess.rate / 4e5 if guess.rate != probe.clip.rate else 0
    narrowed = 0.15 * (abs(2 * guess.fmax / guess.rate - 1) > 0.005)
    unusual = 0.1 * (guess.fft not in _FFTS) + 0.05 * (guess.fft.bit_count() > 1)
    return 1 + resampled + narrowed + unusual
