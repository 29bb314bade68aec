"""Praat's TextGrids, in the long and the short text format.

The two have the same strings and numbers in the same order, and all else in them is comment.
"""

import math
import re
from typing import NamedTuple

from voxmill._base.errors import DataError, printable
from voxmill._base.strings import tidy_text
from voxmill._storage.reading import File
from voxmill._storage.text_files import decode_text

SILENCE = "sil"  # the label of an empty interval, and of a gap

# Any words, indices and remarks, and then a string or a number.
_VALUE = re.compile(
    r'(?:[^"!\[0-9.+-]++|![^\n]*+|\[[^\]\n"]*+\]?)*+("[^"]*+(?:""[^"]*+)*+"|[^\s!]++|\Z)'
)
_Interval = tuple[float, float, str]  # its start and end, in seconds, and its label
_Tiers = list[tuple[str, list[_Interval]]]  # each with its name
_SLACK = 1e-3  # seconds by which two boundaries may differ, and be one


class Tier(NamedTuple):
    """A tier's intervals, with gaps filled. The last of the `ends`, in seconds, is its length."""

    labels: list[str]
    ends: list[float]


def read_tier(file: File, name: str, *, silence: str = SILENCE) -> Tier:
    """Return the interval tier of this name, or the one that is named "speaker - name"."""
    if file.data.startswith(b"ooBinaryFile"):
        raise DataError(f"{file.name} is a binary TextGrid. Save it from Praat as a text file")
    try:
        start, end, tiers = _parse(decode_text(file.data, file.name))
    except DataError as error:
        raise DataError(str(error).removesuffix(".")) from None
    except (StopIteration, ValueError):
        raise DataError(
            f"{file.name} is not a TextGrid, or is cut short or damaged. Align it again"
        ) from None
    labels, ends = [], []
    reached = start
    for begins, until, label in _choose_tier(tiers, name, file.name):
        if begins < reached - _SLACK or not begins <= until <= end + _SLACK:
            raise DataError(
                f"in {file.name}, the interval from {begins:g} to {until:g} s overlaps "
                "another, runs backwards or lies outside the TextGrid. Fix it"
            )
        if begins > reached + _SLACK:
            labels.append(silence)
            ends.append(begins - start)
        reached = max(reached, until)
        labels.append(tidy_text(label) or silence)
        ends.append(reached - start)
    if end > reached + _SLACK:
        labels.append(silence)
        ends.append(end - start)
    return Tier(labels, ends)


def _parse(text: str) -> tuple[float, float, _Tiers]:
    """Return a TextGrid's start, its end and its interval tiers."""
    values = filter(None, (match[1] for match in _VALUE.finditer(text)))

    def string() -> str:
        found: str = next(values)
        if len(found) < 2 or not found[0] == found[-1] == '"':
            raise ValueError
        return found[1:-1].replace('""', '"')

    def number() -> float:
        if not math.isfinite(found := float(next(values))):
            raise ValueError
        return found

    if not string().startswith("ooTextFile") or string() != "TextGrid":
        raise ValueError
    start, end = number(), number()
    tiers = []
    for _ in range(0 if "<absent>" in text[:200] else int(number())):
        kind, name, _, _, count = string(), string(), number(), number(), int(number())
        if kind == "IntervalTier":
            tiers.append((name, [(number(), number(), string()) for _ in range(count)]))
        else:
            for _ in range(count):
                number(), string()
    if next(values, None):  # a count is too low, and the rest would be lost
        raise ValueError
    return start, end, tiers


def _choose_tier(tiers: _Tiers, wanted: str, file: str) -> list[_Interval]:
    def plain(name: str) -> str:
        return name.strip().lower().removesuffix("s")

    found = (
        [tier for tier in tiers if tier[0] == wanted]
        or [tier for tier in tiers if plain(tier[0]) == plain(wanted)]
        or [tier for tier in tiers if plain(tier[0]).endswith(f" - {plain(wanted)}")]
    )
    if len(found) != 1:
        names = ", ".join(repr(printable(name)) for name, _ in found or tiers) or "none"
        raise DataError(
            f"{file} has {'more than one' if found else 'no'} interval tier {wanted!r}. Set "
            f"text.tier to one of those that it has: {names}"
        )
    if not any(label.strip() for _, _, label in found[0][1]):
        raise DataError(f"the tier {wanted!r} of {file} has no labels. Align it again")
    return found[0][1]
