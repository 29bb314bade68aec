"""Saying which settings made a spectrogram, given its audio."""

from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._identify.evidence import Clip, Target
from voxmill._identify.matches import Match, builtin_matches, searched_matches
from voxmill._identify.probe import FEWEST_FRAMES, Guess, Probe
from voxmill._identify.search import approximate, finalists
from voxmill._identify.survey import Survey
from voxmill._identify.verdict import TOLERANCE

_MOST_BINS = 2**13 + 1
_ALIKE = 0.4  # the misfit under which an array is taken to show this clip
_NEAR = 0.2  # the error under which settings that do not match are still worth showing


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
        return _nothing("The audio is silent, so it shows nothing of the settings.")
    if values.min() == values.max():
        return _nothing(f"Every value is {values.flat[0]:g}, which shows nothing of the settings.")
    if np.abs(values).max() > np.finfo(np.float32).max:
        return _nothing("The values are too great for float32, which every recipe gives.")
    clip, readings = Clip(samples, rate), (Target(values), Target(values.T))
    targets = [t for t in readings if t.frames >= FEWEST_FRAMES and 3 < t.bins <= _MOST_BINS]
    if not targets:
        return _nothing("The array is too small to show its settings. Use a longer clip.")
    named = builtin_matches(clip, targets)
    if named and named[0].needs_no_excuse:
        return _found(named)
    best, notes = _search(clip, targets)
    if best and best.verdict.grade and (not named or _is_better(best, named[0])):
        return _found([best])
    if named:
        return _found(named)
    return _nothing(*notes, nearest=best if best and best.verdict.error < _NEAR else None)


def _is_better(searched: Match, named: Match) -> bool:
    """A built-in recipe that needs an excuse gives way only to settings that need less of one."""
    if searched.rank[:2] != named.rank[:2]:
        return searched.rank[:2] < named.rank[:2]
    return searched.rank[2] < named.rank[2] / 2


def _search(clip: Clip, targets: list[Target]) -> tuple[Match | None, list[str]]:
    """Return the best that the search finds, and what it learnt on the way."""
    surveys = sorted((Survey(clip, each) for each in targets), key=lambda each: -each.likeness)
    for survey in surveys:
        if (start := _approximate(survey)) is not None:
            return _best(*start), [_describe(*start)]
    target = max(targets, key=lambda each: each.frames)
    hop = clip.seconds / target.frames
    return None, [
        "The array does not resemble this clip. It may come from other audio or from a trimmed "
        "copy, or not be a spectrogram.",
        f"If its {plural(target.frames, 'frame')} spanned the clip's {clip.seconds:.2f} s, the hop "
        f"would be about {1000 * hop:.3g} ms: {hop * clip.rate:.0f} samples at {clip.rate:,} Hz.",
    ]


def _approximate(survey: Survey) -> tuple[Probe, Guess] | None:
    """Return a rough fit, if the array resembles the clip."""
    clip, target, guesses = survey.clip, survey.target, survey.guesses()
    if not (probe := Probe(clip, target, guesses[0])).usable:
        return None
    guess = approximate(probe, guesses)
    probe = Probe(clip, target, guess)
    return (probe, guess) if probe.usable and probe.misfit(guess) < _ALIKE else None


def _best(probe: Probe, guess: Guess) -> Match | None:
    found = []
    for exact, table in finalists(probe, guess):
        for match in searched_matches(probe, exact, table):
            found.append(match)
            if match.needs_no_excuse and match.verdict.error < TOLERANCE / 20:
                return match
    # No resampler is to blame if the same frames and bins can be had at the clip's own rate.
    native = {each.grid for each in found if each.settings["audio.rate"] == probe.clip.rate}
    honest = [each for each in found if not (each.verdict.resampled and each.grid in native)]
    return min(honest, key=lambda each: each.rank, default=None)


def _describe(probe: Probe, guess: Guess) -> str:
    scale = "linear" if guess.scale == "linear" else "mel"
    return (
        f"The array does resemble this clip: it has {probe.target.bins} {scale} bins from about "
        f"{max(0, guess.fmin):,.0f} to {guess.fmax:,.0f} Hz, a hop of about "
        f"{1000 * guess.step:.4g} ms and a window of about {1000 * guess.length:.0f} ms."
    )


def _found(matches: list[Match]) -> dict[str, Any]:
    return {"matches": [each.facts() for each in matches], "nearest": None, "notes": []}


def _nothing(*notes: str, nearest: Match | None = None) -> dict[str, Any]:
    return {"matches": [], "nearest": nearest and nearest.facts(), "notes": list(notes)}
