"""Improving a first guess until it is settings that a spectrogram can have.

`approximate` fits times and frequencies. `exact_candidates` then ranks rates and FFT lengths, and
for each `_make_exact` finds whole numbers of samples and round limits.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, get_args

import numpy as np

from voxmill._identify.first_guess import RATES
from voxmill._identify.fitting import EPSILONS, Fitter, Guess, roundings
from voxmill.dsp._spectrogram import WindowShape, window_weights

_FFTS = (*(2**n for n in range(6, 15)), 200, 320, 400, 480, 600, 640, 800, 960, 1200, 1280, 1600)
_FFTS += (1000, 1536, 1920, 2000, 2400)
_MOST_PADDING = {fft: 8.2 if fft.bit_count() > 1 else 24 for fft in _FFTS}  # FFT over window
_TIMES = ("first", "step", "length")
_MOST_CANDIDATES = 6
_SHAPES: tuple[WindowShape, ...] = get_args(WindowShape)
_LIMITS = ("fmin", "fmax")


def approximate(fitter: Fitter, guesses: list[Guess]) -> Guess:
    """Fit everything that does not depend on the rate or on the FFT's length."""
    guess = fitter.rescale(fitter.best(guesses))
    rate = min(r for r in (*RATES, guess.rate) if r >= min(2.3 * guess.fmax, guess.rate))
    guess = _scan_times(fitter, guess.but(rate=rate))
    banks = [guess.but(scale=each.scale, fmin=each.fmin, fmax=each.fmax) for each in guesses]
    limit = 2 * fitter.misfit(guess)
    guess = fitter.best(fitter.refine(g, _LIMITS, 4) for g in banks if fitter.misfit(g) <= limit)
    guess = fitter.refine(_try_choices(fitter, guess), _TIMES + _LIMITS, 5)
    return fitter.refine(_try_choices(fitter, _scan_times(fitter, guess)), _TIMES + _LIMITS, 5)


def exact_candidates(fitter: Fitter, guess: Guess) -> Iterator[tuple[Guess, dict[str, Any]]]:
    """Yield exact guesses, the likeliest first, each with its spectrogram's settings."""
    for _ in range(3):
        before = fitter.misfit(guess)
        tried = [fitter.refine(each, _TIMES + _LIMITS, 3) for each in _rank_ffts(fitter, guess)[:2]]
        guess = _try_windows(
            fitter, _try_preemphasis(fitter, _try_choices(fitter, fitter.best(tried)))
        )
        guess = fitter.refine(guess, (*_TIMES, *_LIMITS, "preemphasis"), 5)
        if not 2e-4 < fitter.misfit(guess) < 0.7 * before:
            break
    seen: set[tuple[int, int]] = set()
    for _ in range(_MOST_CANDIDATES):
        fresh = [each for each in _rank_ffts(fitter, guess) if (each.rate, each.fft) not in seen]
        if not fresh or (seen and fitter.misfit(fresh[0]) > 3 * fitter.misfit(guess) + 0.008):
            return
        seen.add((fresh[0].rate, fresh[0].fft))
        exact, table = _make_exact(fitter, fitter.refine(fresh[0], _TIMES + _LIMITS, 3))
        yield exact, table
        exact = exact.but(equal_area=None)
        if fitter.misfit(exact) < 1.5 * fitter.misfit(guess):
            guess = exact


def _scan_times(fitter: Fitter, guess: Guess) -> Guess:
    """Step over the false minima in time that a window shorter than a pitch period has."""
    guess = fitter.best(guess.but(length=guess.length * by) for by in (1, 0.5, 0.7, 1.4, 2))
    tick = guess.length / 5
    reach = int(min(6, max(1, 0.008 / tick)))
    shifts = tick * np.arange(-reach, reach + 1)
    last = fitter.target.frames - 1
    moved = (
        guess.but(first=guess.first + start, step=guess.step + (end - start) / last)
        for start, end in product(shifts, shifts)
    )
    return fitter.refine(fitter.best(moved), _TIMES, 4)


def _try_choices(fitter: Fitter, guess: Guess) -> Guess:
    """Try the choices that are not numbers. Those that govern leakage are tried together."""
    shapes: tuple[WindowShape, ...] = (guess.window, "hann", "hamming", "rectangular")
    guess = fitter.best(
        _with_window(guess, shape).but(power=power, preemphasis=emphasis)
        for shape, power, emphasis in product(shapes, (2, 1), (guess.preemphasis, 0.0, 0.97))
    )
    return fitter.rescale(_settle_details(fitter, guess))


def _try_preemphasis(fitter: Fitter, guess: Guess) -> Guess:
    """Try pre-emphasis the other way, refitting whatever has made up for it."""
    if fitter.misfit(guess) < 1e-4:
        return guess
    other = guess.but(preemphasis=0.97 if guess.preemphasis < 0.5 else 0.0)
    other = fitter.rescale(_settle_details(fitter, other))
    return fitter.best([guess, fitter.refine(other, _TIMES + _LIMITS, 3)])


def _try_windows(fitter: Fitter, guess: Guess) -> Guess:
    """Try each family of windows at its own best length, which may need a longer FFT."""
    families = [shape for shape in _SHAPES if shape.removesuffix("_symmetric") not in _SHAPES]
    families += [shape for shape in _SHAPES if "_" not in shape]
    trials = [_with_window(guess, shape) for shape in families if shape != guess.window]
    trials = [t.but(fft=0) if t.length * t.rate > 1.05 * t.fft else t for t in trials]
    close = sorted(trials, key=fitter.misfit)[:2]
    return fitter.best([guess, *(fitter.refine(each, ["length"], 2) for each in close)])


def _rank_ffts(fitter: Fitter, guess: Guess) -> list[Guess]:
    """Rank rates and FFT lengths, each with a hop of whole samples."""
    middle = fitter.rows.mean()
    bins = fitter.target.bins
    trials = []
    for rate in dict.fromkeys((fitter.clip.rate, *RATES)):
        step = max(1, round(guess.step * rate)) / rate
        drift = abs(step - guess.step) * np.ptp(fitter.rows) / 2
        if rate < 1.9 * guess.fmax or drift > guess.length * (0.01 + fitter.misfit(guess) / 4):
            continue
        timed = guess.but(rate=rate, step=step, first=guess.first + (guess.step - step) * middle)
        width = guess.length * rate
        if guess.scale == "linear":
            ffts = [2 * bins - 2, 2 * bins, round(rate * (bins - 1) / (guess.fmax - guess.fmin))]
            usable = [fft for fft in ffts if max(0.8 * width, 2 * bins - 2) <= fft <= 2**15]
            trials += [_on_bins(timed.but(fft=fft), bins) for fft in usable]
        else:
            usual = [
                fft for fft, most in _MOST_PADDING.items() if 0.85 * width <= fft <= most * width
            ]
            trials += [timed.but(fft=fft) for fft in usual if fft > 1.005 * width]
            filled = [fft for fft in usual if fft <= 1.005 * width]
            if not filled or max(filled) <= 0.995 * width:
                filled.append(max(8, round(width)))
            trials += [timed.but(fft=fft, length=fft / rate) for fft in filled]
    scores = {each: (fitter.misfit(each) + 2e-3) * _tie_breaker(fitter, each) for each in trials}
    return sorted(scores, key=scores.__getitem__) or [guess.but(fft=guess.size)]


def _tie_breaker(fitter: Fitter, guess: Guess) -> float:
    """Return a factor a little over 1, which settles ties in favour of what is usual."""
    resampled = 0.05 + guess.rate / 4e5 if guess.rate != fitter.clip.rate else 0
    narrowed = 0.15 if abs(2 * guess.fmax / guess.rate - 1) > 0.005 else 0
    unusual = 0.1 if guess.fft not in _FFTS else 0
    no_power_of_two = 0.05 if guess.fft.bit_count() > 1 else 0
    return 1 + resampled + narrowed + (unusual + no_power_of_two)


def _make_exact(fitter: Fitter, guess: Guess) -> tuple[Guess, dict[str, Any]]:
    """Return the nearest guess that a spectrogram can have, and its settings up to the filters."""
    hop = max(1, round(guess.step * guess.rate))
    linear = guess.scale == "linear"
    free = ("preemphasis",) if linear else (*_LIMITS, "preemphasis")
    guess = _on_bins(guess, fitter.target.bins) if linear else guess
    if fitter.misfit(guess) > 5e-3:
        guess = _sweep_lengths(fitter, guess, hop)
    for _ in range(2):
        options = _framings(guess, hop, 2)
        guess = fitter.best(options)
        framing = options[guess]
        guess = _try_epsilons(
            fitter, fitter.refine(fitter.rescale(_settle_details(fitter, guess)), free)
        )
    guess = _round(fitter, _share_scaling(fitter, guess, free))
    table = {"fft": guess.fft, "hop": hop, "window_length": guess.width, "framing": framing}
    keys = ("window", "remove_dc", "preemphasis", "power", "epsilon", "scale", "fmin", "fmax")
    table |= {key: getattr(guess, key) for key in keys}
    if linear:  # limits that lie between bins, whatever the rounding
        margin = guess.rate / guess.fft / 2
        table["fmin"] = max(0.0, _roundest(guess.fmin - margin, margin * 0.99))
        table["fmax"] = min(guess.rate / 2, _roundest(guess.fmax + margin, margin * 0.99))
    else:
        table["bins"] = fitter.target.bins
    return guess, table


@cache
def _breadth(shape: WindowShape) -> float:
    """Return the spread of a window's energy, as a share of its length."""
    energy = window_weights(shape, 1000) ** 2
    return float(np.sqrt(np.average(np.linspace(-0.5, 0.5, 1000) ** 2, weights=energy)))


def _with_window(guess: Guess, shape: WindowShape) -> Guess:
    """Change the window's shape, and its length so that it is as broad."""
    return guess.but(window=shape, length=guess.length * _breadth(guess.window) / _breadth(shape))


def _sweep_lengths(fitter: Fitter, guess: Guess, hop: int) -> Guess:
    """Try many lengths. A window with steep ends, as Hamming's, fits well only near its own."""
    timed = (int(seconds * guess.rate) for seconds in (0.02, 0.025, 0.04, 0.05))
    usual = {*timed, *(base * 2**n for base in (64, 75, 100) for n in range(8))}
    trials: list[Guess] = []
    for start in dict.fromkeys([guess, _with_window(guess, "hamming")]):
        widths = [n for n in sorted(usual) if 0.6 < n / start.width < 1.5]
        for width in (*widths, *(start.width * np.linspace(0.88, 1.12, 25))):
            trials += _framings(start.but(length=width / guess.rate), hop, 0)
    return fitter.best([guess, fitter.refine(fitter.best(trials), ["length"], 2)])


def _share_scaling(fitter: Fitter, guess: Guess, free: tuple[str, ...]) -> Guess:
    """Give all bins one scaling, if that fits as well. It pins down what narrow filters hide."""
    limit = 2 * fitter.misfit(guess) + 1e-4
    banks = product((guess.power, 3 - guess.power), (True, False))
    trials = [guess.but(power=power, equal_area=equal) for power, equal in banks]
    shared = fitter.refine(fitter.best(trials), free, 12)
    if (
        fitter.misfit(shared) > limit
        and limit < 2e-4
        and "fmin" in free
        and not fitter.target.centred
    ):
        # Where each filter holds one FFT bin, only their weights show the limits.
        shifts = np.linspace(-1, 1, 11) * guess.rate / guess.fft / 4
        moved = (
            each.but(fmin=each.fmin + low, fmax=each.fmax + high)
            for each, low, high in product(trials, shifts, shifts)
        )
        shared = fitter.refine(fitter.best(moved), free, 12)
    return shared if fitter.misfit(shared) <= limit else guess


def _roundest(value: float, within: float) -> float:
    return next(each for each in roundings(value, 17) if abs(each - value) <= within)


def _framings(guess: Guess, hop: int, leeway: int) -> dict[Guess, str]:
    """Map guesses with whole-sample windows near this one, roundest first, to their framings."""
    fft, rate = guess.fft, guess.rate
    family = guess.window.partition("_")[0]
    near = {guess.width + by for by in range(-leeway, leeway + 1)}
    near = near | {*map(int, roundings(guess.width, 3))}
    near |= {fft, 4 * hop, 2 ** round(np.log2(guess.width))}
    reach = leeway * (1 + guess.width / 50)
    widths = [n for n in near if abs(n - guess.width) <= reach and 8 <= n <= fft]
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


def _round(fitter: Fitter, guess: Guess) -> Guess:
    """Take the roundest numbers that fit about as well as the fitted ones."""
    half = guess.rate / 2
    choices = {"preemphasis": [0.0, *roundings(float(np.clip(guess.preemphasis, 0, 1)), 4)]}
    if guess.scale != "linear":
        choices["fmax"] = [half, *(f for f in roundings(guess.fmax) if f < half)]
        choices["fmin"] = [0.0, *roundings(max(0.0, guess.fmin), 5)]
    limit = 1.15 * fitter.misfit(guess) + 2e-6
    while choices:
        name = next(iter(choices))
        values = choices.pop(name)
        trials = []
        for value in values:
            trial = guess.but(**{name: value})
            if limit < fitter.misfit(trial) < 10 * limit:
                trial = fitter.refine(trial, list(choices), 2)
            trials.append(trial)
            if fitter.misfit(trial) <= limit:
                break
        guess = min(trials, key=fitter.misfit)
        limit = max(limit, 1.05 * fitter.misfit(guess))
    return guess


def _settle_details(fitter: Fitter, guess: Guess) -> Guess:
    """Settle the choices whose effects are small."""
    guess = fitter.best([guess, guess.but(power=3 - guess.power)])
    # The mean shows in the lowest bin or two, which the misfit would overlook.
    kept, removed = (fitter.residuals(guess.but(remove_dc=x))[:, :2] for x in (False, True))
    guess = guess.but(remove_dc=bool(np.linalg.norm(removed) < 0.8 * np.linalg.norm(kept) - 1e-5))
    if guess.scale in ("htk", "kaldi"):
        banks = (guess.but(scale=scale) for scale in ("htk", "kaldi"))
        guess = fitter.best(fitter.refine(each, _LIMITS, 1) for each in banks)
    return guess


def _try_epsilons(fitter: Fitter, guess: Guess) -> Guess:
    """Try what is usually added under a magnitude's root, which an offset closely resembles."""
    if guess.power == 2 or fitter.misfit(guess) < 2e-6:
        return guess
    trials = [fitter.rescale(guess.but(epsilon=epsilon)) for epsilon in EPSILONS]
    trials = [fitter.refine(each, ()) for each in trials]
    best = fitter.best(trials)
    return best if fitter.misfit(best) < 0.6 * fitter.misfit(trials[0]) else trials[0]


def _on_bins(guess: Guess, bins: int) -> Guess:
    """Move a linear scale's limits onto the FFT's own bins."""
    spacing = guess.rate / guess.fft
    low = int(np.clip(round(guess.fmin / spacing), 0, guess.fft // 2 + 1 - bins))
    return guess.but(fmin=low * spacing, fmax=(low + bins - 1) * spacing)
