"""From a guess at one rate and FFT length to whole numbers of samples and round limits."""

from functools import cache
from itertools import product
from typing import Any, get_args

import numpy as np

from voxmill._identify.descent import roundings
from voxmill._identify.probe import EPSILONS, Guess, Probe
from voxmill.dsp._spectrogram import WindowShape, window_weights

SHAPES: tuple[WindowShape, ...] = get_args(WindowShape)
LIMITS = ("fmin", "fmax")


def make_exact(probe: Probe, guess: Guess) -> tuple[Guess, dict[str, Any]]:
    """Return the nearest guess that a spectrogram can have, and its settings up to the filters."""
    hop = max(1, round(guess.step * guess.rate))
    linear = guess.scale == "linear"
    free = ("preemphasis",) if linear else (*LIMITS, "preemphasis")
    guess = on_bins(guess, probe.target.bins) if linear else guess
    if probe.misfit(guess) > 5e-3:
        guess = _comb(probe, guess, hop)
    for _ in range(2):
        options = _framings(guess, hop, 2)
        guess = probe.best(options)
        framing = options[guess]
        guess = _epsilon(probe, probe.refine(probe.rescale(details(probe, guess)), free))
    guess = _round(probe, _tie(probe, guess, free))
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


@cache
def _breadth(shape: WindowShape) -> float:
    """Return the spread of a window's energy, as a share of its length."""
    energy = window_weights(shape, 1000) ** 2
    return float(np.sqrt(np.average(np.linspace(-0.5, 0.5, 1000) ** 2, weights=energy)))


def with_window(guess: Guess, shape: WindowShape) -> Guess:
    """Change the window's shape, and its length so that it is as broad."""
    return guess.but(window=shape, length=guess.length * _breadth(guess.window) / _breadth(shape))


def _comb(probe: Probe, guess: Guess, hop: int) -> Guess:
    """Try many lengths. A window with steep ends, as Hamming's, fits well only near its own."""
    timed = (int(seconds * guess.rate) for seconds in (0.02, 0.025, 0.04, 0.05))
    usual = {*timed, *(base * 2**n for base in (64, 75, 100) for n in range(8))}
    trials: list[Guess] = []
    for start in dict.fromkeys([guess, with_window(guess, "hamming")]):
        widths = [n for n in sorted(usual) if 0.6 < n / start.width < 1.5]
        for width in (*widths, *(start.width * np.linspace(0.88, 1.12, 25))):
            trials += _framings(start.but(length=width / guess.rate), hop, 0)
    return probe.best([guess, probe.refine(probe.best(trials), ["length"], 2)])


def _tie(probe: Probe, guess: Guess, free: tuple[str, ...]) -> Guess:
    """Give all bins one scaling, if that fits as well. It pins down what narrow filters hide."""
    limit = 2 * probe.misfit(guess) + 1e-4
    banks = product((guess.power, 3 - guess.power), (True, False))
    trials = [guess.but(power=power, equal_area=equal) for power, equal in banks]
    tied = probe.refine(probe.best(trials), free, 12)
    if probe.misfit(tied) > limit and limit < 2e-4 and "fmin" in free and not probe.target.centred:
        # Where each filter holds one FFT bin, only their weights show the limits.
        shifts = np.linspace(-1, 1, 11) * guess.rate / guess.fft / 4
        moved = (
            each.but(fmin=each.fmin + low, fmax=each.fmax + high)
            for each, low, high in product(trials, shifts, shifts)
        )
        tied = probe.refine(probe.best(moved), free, 12)
    return tied if probe.misfit(tied) <= limit else guess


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
    windows = list(product(widths, (shape for shape in SHAPES if shape.startswith(family))))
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


def details(probe: Probe, guess: Guess) -> Guess:
    """Settle the choices whose effects are small."""
    guess = probe.best([guess, guess.but(power=3 - guess.power)])
    # The mean shows in the lowest bin or two, which the misfit would overlook.
    kept, removed = (probe.residuals(guess.but(remove_dc=x))[:, :2] for x in (False, True))
    guess = guess.but(remove_dc=bool(np.linalg.norm(removed) < 0.8 * np.linalg.norm(kept) - 1e-5))
    if guess.scale in ("htk", "kaldi"):
        banks = (guess.but(scale=scale) for scale in ("htk", "kaldi"))
        guess = probe.best(probe.refine(each, LIMITS, 1) for each in banks)
    return guess


def _epsilon(probe: Probe, guess: Guess) -> Guess:
    """Try what is usually added under a magnitude's root, which an offset closely resembles."""
    if guess.power == 2 or probe.misfit(guess) < 2e-6:
        return guess
    trials = [probe.rescale(guess.but(epsilon=epsilon)) for epsilon in EPSILONS]
    trials = [probe.refine(each, ()) for each in trials]
    best = probe.best(trials)
    return best if probe.misfit(best) < 0.6 * probe.misfit(trials[0]) else trials[0]


def on_bins(guess: Guess, bins: int) -> Guess:
    """Move a linear scale's limits onto the FFT's own bins."""
    spacing = guess.rate / guess.fft
    low = int(np.clip(round(guess.fmin / spacing), 0, guess.fft // 2 + 1 - bins))
    return guess.but(fmin=low * spacing, fmax=(low + bins - 1) * spacing)
