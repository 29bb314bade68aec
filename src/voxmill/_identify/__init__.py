"""Finding the settings that made a spectrogram, given its audio.

The built-in recipes are tried first. Failing those, `first_guess` places the frames and the bins,
`search` refines the settings up to the filter bank, and `scaling` finds what came after it.
"""

from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._identify.comparison import TOLERANCE, Clip, Target
from voxmill._identify.first_guess import FirstGuesser
from voxmill._identify.fitting import FEWEST_FRAMES, Fitter, Guess
from voxmill._identify.matches import Match, builtin_matches, searched_matches
from voxmill._identify.search import approximate, exact_candidates

_MOST_BINS = 2**13 + 1
_RESEMBLING_MISFIT = 0.4  # the misfit under which an array is taken to show this clip
_NEAR_ERROR = 0.2  # the error under which settings that do not match are still worth showing


def identify(samples: Array, rate: int, array: Array, name: str = "The array") -> dict[str, Any]:
    """Find the recipes that make `array`, either way round, from one channel of samples.

    The result has `matches`, best first, each with its `recipe`, `error`, `settings` and `notes`.
    If there is none, `notes` says what is known, and `nearest` may be a recipe that comes close.
    """
    values = np.squeeze(array)
    if values.ndim != 2:
        raise DataError(
            f"{name} has the shape {array.shape}, but a spectrogram has frames and bins. "
            "Save one clip's, alone"
        )
    if not samples.any():
        return _no_match("The audio is silent, so it shows nothing of the settings.")
    if values.min() == values.max():
        return _no_match(f"Every value is {values.flat[0]:g}, which shows nothing of the settings.")
    if np.abs(values).max() > np.finfo(np.float32).max:
        return _no_match("The values are too great for float32, which every recipe gives.")
    clip = Clip(samples, rate)
    orientations = (Target(values), Target(values.T))
    targets = [t for t in orientations if t.frames >= FEWEST_FRAMES and 3 < t.bins <= _MOST_BINS]
    if not targets:
        return _no_match("The array is too small to show its settings. Use a longer clip.")
    builtin = builtin_matches(clip, targets)
    if builtin and builtin[0].is_exact:
        return _found(builtin)
    best, notes = _search(clip, targets)
    if best and best.comparison.grade and (not builtin or _is_better(best, builtin[0])):
        return _found([best])
    if builtin:
        return _found(builtin)
    return _no_match(*notes, nearest=best if best and best.comparison.error < _NEAR_ERROR else None)


def _is_better(searched: Match, builtin: Match) -> bool:
    """Say whether searched settings beat an inexact built-in recipe: by kind, or half its error."""
    if searched.rank[:2] != builtin.rank[:2]:
        return searched.rank[:2] < builtin.rank[:2]
    return searched.rank[2] < builtin.rank[2] / 2


def _search(clip: Clip, targets: list[Target]) -> tuple[Match | None, list[str]]:
    """Return the best match that the search finds, and notes on what it learnt."""
    guessers = sorted(
        (FirstGuesser(clip, each) for each in targets), key=lambda each: -each.correlation
    )
    for guesser in guessers:
        if (start := _approximate(guesser)) is not None:
            return _best(*start), [_describe(*start)]
    target = max(targets, key=lambda each: each.frames)
    hop = clip.seconds / target.frames
    return None, [
        "The array does not resemble this clip. It may come from other audio or from a trimmed "
        "copy, or not be a spectrogram.",
        f"If its {plural(target.frames, 'frame')} spanned the clip's {clip.seconds:.2f} s, the hop "
        f"would be about {1000 * hop:.3g} ms: {hop * clip.rate:.0f} samples at {clip.rate:,} Hz.",
    ]


def _approximate(guesser: FirstGuesser) -> tuple[Fitter, Guess] | None:
    """Return a rough fit, if the array resembles the clip."""
    guesses = guesser.guesses()
    fitter = Fitter(guesser.clip, guesser.target, guesses[0])
    if not fitter.usable:
        return None
    guess = approximate(fitter, guesses)
    fitter = Fitter(guesser.clip, guesser.target, guess)
    return (fitter, guess) if fitter.usable and fitter.misfit(guess) < _RESEMBLING_MISFIT else None


def _best(fitter: Fitter, guess: Guess) -> Match | None:
    found = []
    for exact, table in exact_candidates(fitter, guess):
        for match in searched_matches(fitter, exact, table):
            found.append(match)
            if match.is_exact and match.comparison.error < TOLERANCE / 20:
                return match
    # No resampler is to blame if the same frames and bins can be had at the clip's own rate.
    native = {m.fft_and_hop for m in found if m.settings["audio.rate"] == fitter.clip.rate}
    credible = [m for m in found if not (m.comparison.resampled and m.fft_and_hop in native)]
    return min(credible, key=lambda each: each.rank, default=None)


def _describe(fitter: Fitter, guess: Guess) -> str:
    scale = "linear" if guess.scale == "linear" else "mel"
    return (
        f"The array does resemble this clip: it has {fitter.target.bins} {scale} bins from about "
        f"{max(0, guess.fmin):,.0f} to {guess.fmax:,.0f} Hz, a hop of about "
        f"{1000 * guess.step:.4g} ms and a window of about {1000 * guess.length:.0f} ms."
    )


def _found(matches: list[Match]) -> dict[str, Any]:
    return {"matches": [each.to_dict() for each in matches], "nearest": None, "notes": []}


def _no_match(*notes: str, nearest: Match | None = None) -> dict[str, Any]:
    return {"matches": [], "nearest": nearest.to_dict() if nearest else None, "notes": list(notes)}
