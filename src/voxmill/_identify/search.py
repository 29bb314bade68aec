"""From a first guess to whole numbers of samples and round limits."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, get_args

import numpy as np

from voxmill._identify.descent import roundings
from voxmill._identify.probe import EPSILONS, Guess, Probe
from voxmill._identify.survey import RATES
from voxmill.dsp._spectrogram import WindowShape, window_weights

_FFTS = (*(2**n for n in range(6, 15)), 200, 320, 400, 480, 600, 640, 800, 960, 1200, 1280, 1600)
_FFTS += (1000, 1536, 1920, 2000, 2400)
_SHAPES: tuple[WindowShape, ...] = get_args(WindowShape)
_TIMES, _LIMITS = ("first", "step", "length"), ("fmin", "fmax")
_FINALISTS = 6


def approximate(probe: Probe, guesses: list[Guess]) -> Guess:
    """Fit everything that does not depend on the rate or on the FFT's length."""
    guess = probe.rescale(probe.best(guesses))
    rate = min(r for r in (*RATES, guess.rate) if r >= min(2.3 * guess.fmax, guess.rate))
    guess = _scan(probe, guess.but(rate=rate))
    banks = [guess.but(scale=each.scale, fmin=each.fmin, fmax=each.fmax) for each in guesses]
    limit = 2 * probe.misfit(guess)
    guess = probe.best(probe.refine(g, _LIMITS, 4) for g in banks if probe.misfit(g) <= limit)
    guess = probe.refine(_switch(probe, guess), _TIMES + _LIMITS, 5)
    return probe.refine(_switch(probe, _scan(probe, guess)), _TIMES + _LIMITS, 5)


def finalists(probe: Probe, guess: Guess) -> Iterator[tuple[Guess, dict[str, Any]]]:
    """Yield exact guesses, the likeliest first, each with its spectrogram's settings."""
    for _ in range(3):
        before, ranked = probe.misfit(guess), _grids(probe, guess)
        tried = [probe.refine(each, _TIMES + _LIMITS, 3) for each in ranked[:2]]
        guess = _reshape(probe, _emphasis(probe, _switch(probe, probe.best(tried))))
        guess = probe.refine(guess, (*_TIMES, *_LIMITS, "preemphasis"), 5)
        if not 2e-4 < probe.misfit(guess) < 0.7 * before:
            break
    seen: set[tuple[int, int]] = set()
    for _ in range(_FINALISTS):
        fresh = [each for each in _grids(probe, guess) if (each.rate, each.fft) not in seen]
        if not fresh or (seen and probe.misfit(fresh[0]) > 3 * probe.misfit(guess) + 0.008):
            return
        seen.add((fresh[0].rate, fresh[0].fft))
        exact, table = _make_exact(probe, probe.refine(fresh[0], _TIMES + _LIMITS, 3))
        yield exact, table
        guess = probe.best([guess, exact.but(equal_area=None)])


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


@cache
def _breadth(shape: WindowShape) -> float:
    """Return the spread of a window's energy, as a share of its length."""
    energy = window_weights(shape, 1000) ** 2
    return float(np.sqrt(np.average(np.linspace(-0.5, 0.5, 1000) ** 2, weights=energy)))


def _with_window(guess: Guess, shape: WindowShape) -> Guess:
    return guess.but(window=shape, length=guess.length * _breadth(guess.window) / _breadth(shape))


def _switch(probe: Probe, guess: Guess) -> Guess:
    """Try the choices that are not numbers. Those that govern leakage are tried together."""
    shapes: tuple[WindowShape, ...] = (guess.window, "hann", "hamming", "rectangular")
    guess = probe.best(
        _with_window(guess, shape).but(power=power, preemphasis=emphasis)
        for shape, power, emphasis in product(shapes, (2, 1), (guess.preemphasis, 0.0, 0.97))
    )
    return probe.rescale(_details(probe, guess))


def _details(probe: Probe, guess: Guess) -> Guess:
    guess = probe.best([guess, guess.but(power=3 - guess.power)])
    # The mean shows in the lowest bin or two, which the misfit would overlook.
    kept, removed = (probe.residuals(guess.but(remove_dc=x))[:, :2] for x in (False, True))
    guess = guess.but(remove_dc=bool(np.linalg.norm(removed) < 0.8 * np.linalg.norm(kept) - 1e-5))
    if guess.scale in ("htk", "kaldi"):
        banks = (guess.but(scale=scale) for scale in ("htk", "kaldi"))
        guess = probe.best(probe.refine(each, _LIMITS, 1) for each in banks)
    return guess


def _emphasis(probe: Probe, guess: Guess) -> Guess:
    """Try pre-emphasis the other way, refitting whatever has made up for it."""
    if probe.misfit(guess) < 1e-4:
        return guess
    other = guess.but(preemphasis=0.97 if guess.preemphasis < 0.5 else 0.0)
    other = probe.rescale(_details(probe, other))
    return probe.best([guess, probe.refine(other, _TIMES + _LIMITS, 3)])


def _epsilon(probe: Probe, guess: Guess) -> Guess:
    """Try what is usually added under a magnitude's root, which an offset closely resembles."""
    if guess.power == 2 or probe.misfit(guess) < 2e-6:
        return guess
    trials = [probe.rescale(guess.but(epsilon=epsilon)) for epsilon in EPSILONS]
    trials = [probe.refine(each, ()) for each in trials]
    best = probe.best(trials)
    return best if probe.misfit(best) < 0.6 * probe.misfit(trials[0]) else trials[0]


def _reshape(probe: Probe, guess: Guess) -> Guess:
    """Try each family of windows at its own best length, which may need a longer FFT."""
    families = [shape for shape in _SHAPES if shape.removesuffix("_symmetric") not in _SHAPES]
    families += [shape for shape in _SHAPES if "_" not in shape]
    trials = [_with_window(guess, shape) for shape in families if shape != guess.window]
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
            trials += [_on_bins(timed.but(fft=fft), bins) for fft in usable]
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


def _on_bins(guess: Guess, bins: int) -> Guess:
    spacing = guess.rate / guess.fft
    low = int(np.clip(round(guess.fmin / spacing), 0, guess.fft // 2 + 1 - bins))
    return guess.but(fmin=low * spacing, fmax=(low + bins - 1) * spacing)


def _make_exact(probe: Probe, guess: Guess) -> tuple[Guess, dict[str, Any]]:
    hop = max(1, round(guess.step * guess.rate))
    linear = guess.scale == "linear"
    free = ("preemphasis",) if linear else (*_LIMITS, "preemphasis")
    guess = _on_bins(guess, probe.target.bins) if linear else guess
    if probe.misfit(guess) > 5e-3:  # a window with steep ends has false minima in its length
        lengths = guess.length * np.linspace(0.88, 1.12, 25)
        placed = (next(iter(_framings(guess.but(length=n), hop, 0))) for n in lengths)
        guess = probe.best([guess, probe.refine(probe.best(placed), ["length"], 2)])
    for _ in range(2):
        options = _framings(guess, hop, 2)
        guess = probe.best(options)
        framing = options[guess]
        guess = _epsilon(probe, probe.refine(probe.rescale(_details(probe, guess)), free))
    banks = product((guess.power, 3 - guess.power), (True, False))  # narrow filters hide the power
    tied = probe.best(guess.but(power=power, equal_area=equal) for power, equal in banks)
    tied = probe.refine(tied, free, 12)
    guess = _round(probe, tied if probe.misfit(tied) < 2 * probe.misfit(guess) + 1e-4 else guess)
    table = {"fft": guess.fft, "hop": hop, "window_length": guess.width, "framing": framing}
    keys = ("window", "remove_dc", "preemphasis", "power", "epsilon", "scale", "fmin", "fmax")
    table |= {key: getattr(guess, key) for key in keys}
    if linear:  # limits that lie between bins, whatever the rounding
        margin = guess.rate / guess.fft / 2
        table["fmin"] = max(0.0, _roundest(guess.fmin - margin, margin * 0.99))
        table["fmax"] = min(guess.rate / 2, _roundest(guess.fmax + margin, margin * 0.99))
    else:
        table["bins"] = probe.target.bins
    return guess, table


def _roundest(value: float, within: float) -> float:
    return next(each for each in roundings(value, 17) if abs(each - value) <= within)


def _framings(guess: Guess, hop: int, leeway: int) -> dict[Guess, str]:
    """Return windows near the guess's, the roundest first, where the nearest framings put them."""
    fft, rate, family = guess.fft, guess.rate, guess.window.partition("_")[0]
    near = {guess.width + by for by in range(-leeway, leeway + 1)} | {
        *map(int, roundings(guess.width, 3))
    }
    near |= {fft, 4 * hop, 2 ** round(np.log2(guess.width))}
    widths = [
        n for n in near if abs(n - guess.width) <= leeway * (1 + guess.width / 50) and 8 <= n <= fft
    ]
    windows = list(product(widths, (shape for shape in _SHAPES if shape.startswith(family))))
    # A symmetric window may be the same as a periodic one that is a sample shorter.
    windows.sort(key=lambda w: (w[0] != fft, bool(w[0] % 50 and w[0] % 32), "_" in w[1]))
    options: dict[Guess, str] = {}
    for width, shape in windows:
        inset = (fft - width) // 2
        starts = {"centred": inset - fft // 2, "valid": inset, "snipped": 0}
        starts["same"] = inset - max(0, (fft - hop) // 2)
        gaps = {key: abs(start + width / 2 - guess.first * rate) for key, start in starts.items()}
        for framing in (key for key in starts if gaps[key] <= min(gaps.values()) + 2):
            first = (starts[framing] + width / 2) / rate
            exact = guess.but(first=first, step=hop / rate, length=width / rate, window=shape)
            options.setdefault(exact, framing)
    return options


def _round(probe: Probe, guess: Guess) -> Guess:
    """Take the roundest numbers that fit about as well as the fitted ones."""
    half = guess.rate / 2
    choices = {"preemphasis": [0.0, *roundings(float(np.clip(guess.preemphasis, 0, 1)), 4)]}
    if guess.scale != "linear":
        choices["fmax"] = [half, *(f for f in roundings(guess.fmax) if f < half)]
        choices["fmin"] = [0.0, *roundings(max(0.0, guess.fmin), 5)]
    limit = 1.15 * probe.misfit(guess) + 2e-6
    while choices:
        name = next(iter(choices))
        values = choices.pop(name)
        trials = []
        for value in values:
            trial = guess.but(**{name: value})
            if limit < probe.misfit(trial) < 10 * limit:
                trial = probe.refine(trial, list(choices), 2)
            trials.append(trial)
            if probe.misfit(trial) <= limit:
                break
        guess = min(trials, key=probe.misfit)
        limit = max(limit, 1.05 * probe.misfit(guess))
    return guess
