"""What a check is, and finding what is usual in a corpus even if a third of it is faulty."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array

_ENOUGH = 8  # values, to tell a cluster among them
_DEVIATIONS = 3.5


class Flag(NamedTuple):
    """A fault of one row: the measured value, if there is one, and a sentence about it."""

    row: int
    value: float | None
    detail: str
    other: int | None = None  # a row to hear beside it, such as a duplicate's original


class Unchecked(str):
    """A note that a check could not judge some rows, so that they may not be called clean."""


# A string is a note on the whole corpus, which flags no utterance.
FlagsAndNotes = Iterator[Flag | str]


class Check(NamedTuple):
    """One kind of fault: its name in `--only`, its title on the page, its test and its fix."""

    name: str
    title: str
    find: Callable[[Measurements], FlagsAndNotes]
    advice: str


def check(title: str, advice: str) -> Callable[[Callable[[Measurements], FlagsAndNotes]], Check]:
    """Make a function into the check of the same name."""
    return lambda find: Check(find.__name__, title, find, advice)


def worst_first(flagged: Array, badness: Array) -> list[int]:
    rows = np.flatnonzero(flagged)
    return list(rows[np.argsort(-badness[rows], kind="stable")].tolist())


class Norm(NamedTuple):
    """The main cluster of some values."""

    centre: float
    spread: float  # a standard deviation

    def margin(self, least: float, most: float) -> float:
        """Return how far from the centre a value may be: 3.5 deviations, within limits."""
        return min(max(_DEVIATIONS * self.spread, least), most)


def norm_of(values: Array) -> Norm:
    """Describe the main cluster of the values that are not NaN.

    It starts from the shortest interval that holds most of them (Rousseeuw's "shorth"), and takes
    in what is near that. A median and its deviation would be drawn towards faults on one side.
    """
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return Norm(np.nan, np.nan)
    if len(ordered) < _ENOUGH:
        centre = np.median(ordered)
        return Norm(float(centre), float(np.median(np.abs(ordered - centre))))  # on the low side
    half = len(ordered) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    first = int(widths.argmin())
    centre, spread = ordered[first] + widths[first] / 2, widths[first] / 1.349
    for _ in range(5):
        near = ordered[np.abs(ordered - centre) <= 2 * spread + 1e-9]
        centre, spread = near.mean(), near.std() / 0.88  # of a normal curve, cut off there
    return Norm(float(centre), float(spread))


def groups(labels: Array, values: Array, least: int) -> Iterator[Array]:
    """Yield the rows of each label that has at least `least` values that are not NaN."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
    return (part for part in parts if len(part) >= least)


def robust_centre(values: Array) -> float:
    """Return the usual value. Of few, the farthest is left out: it would shift even a median."""
    if len(values) >= _ENOUGH:
        return norm_of(values).centre
    return float(np.median(np.delete(values, np.abs(values - np.median(values)).argmax())))


def speakers_centres(values: Array, speakers: Array, reach: float) -> Array:
    """Return each row's usual value: its speaker's centre, within `reach` of the corpus's.

    The corpus's centre counts as one of each speaker's values, and serves those with under three.
    """
    whole = norm_of(values).centre
    centres = np.full(len(values), whole)
    for rows in groups(speakers, values, least=3):
        departure = norm_of(np.append(values[rows], whole)).centre - whole
        centres[rows] += np.clip(departure, -reach, reach)
    return centres
