"""The cleaning of text that FastPitch and TensorFlowTTS took from Tacotron.

A cleaner is a list of steps from string to string. Phones in braces pass it by, and are found in
linear time even where many a brace is never closed.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from voxmill._text.numbers import expand_numbers, separate_quantities

CleanerName = Literal[
    "english_cleaners_v2", "english_cleaners", "transliteration_cleaners", "basic_cleaners"
]

TITLES = {
    "mrs": "misess",  # so spelled
    "ms": "miss",
    "mr": "mister",
    "dr": "doctor",
    "st": "saint",
    "co": "company",
    "jr": "junior",
    "maj": "major",
    "gen": "general",
    "drs": "doctors",
    "rev": "reverend",
    "lt": "lieutenant",
    "hon": "honorable",
    "sgt": "sergeant",
    "capt": "captain",
    "esq": "esquire",
    "ltd": "limited",
    "col": "colonel",
    "ft": "fort",
    "sen": "senator",
    "etc": "et cetera",
}


def title_patterns(shorts: Iterable[str]) -> list[tuple[re.Pattern[str], str]]:
    """Return one pass for each, since replacing one can take away the boundary before the next."""
    return [(re.compile(rf"\b{short}\.", re.IGNORECASE), TITLES[short]) for short in shorts]


_DOMAIN = re.compile(r"([a-zA-Z])\.(com|gov|org)")
_ABBREVIATIONS = [(_DOMAIN, r"\1 dot \2"), *title_patterns(TITLES)]
_EMAIL = re.compile(r"\bemail\b", re.IGNORECASE)
_ACRONYM = re.compile(r"([a-z]*[A-Z]{2,})s?\.?|[a-z]+")  # which skips a run that starts none
_CAPITALS = re.compile(r"[A-Z]{2}")
_WHITESPACE = re.compile(r"\s+")
_SLASHES = re.compile(r"/+")
_GROUP_OR_REST = re.compile(r"\{(.+?)\}|\{.*")


def cleaner_names(cleaner: CleanerName | tuple[CleanerName, ...]) -> tuple[CleanerName, ...]:
    """Return the setting `cleaner`, which is one name or several, as a tuple."""
    return (cleaner,) if isinstance(cleaner, str) else cleaner


def collapse(text: str) -> str:
    """Turn each run of whitespace into one space."""
    return _WHITESPACE.sub(" ", text)


def _expand_abbreviations(text: str) -> str:
    text = text.replace(" %", "%").replace("%", " percent")
    text = text.replace("&", " and ").replace("@", " at ")
    if "." in text:
        for pattern, replacement in _ABBREVIATIONS:
            text = pattern.sub(replacement, text)
    return text


def _spell_acronyms(text: str) -> str:
    text = _EMAIL.sub("e-mail", text)
    return _ACRONYM.sub(_acronym, text) if _CAPITALS.search(text) else text


def _acronym(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    spelled = "N.VIDIA" if match[1] == "NVIDIA" else ".".join(match[1]) + "."
    if "s" in match[0]:
        spelled += "'s"
    return spelled + "." if match[0].endswith(".") and not spelled.endswith(".") else spelled


def _space_slashes(text: str) -> str:
    return _SLASHES.sub(" ", text)


# Whether each cleaner starts by transliterating, and its other steps.
CLEANERS: dict[CleanerName, tuple[bool, list[Callable[[str], str]]]] = {
    "english_cleaners_v2": (
        True,
        [
            separate_quantities,
            expand_numbers,
            _expand_abbreviations,
            _spell_acronyms,
            str.lower,
            collapse,
            _space_slashes,
        ],
    ),
    "english_cleaners": (True, [str.lower, expand_numbers, _expand_abbreviations, collapse]),
    "transliteration_cleaners": (True, [str.lower, collapse]),
    "basic_cleaners": (False, [str.lower, collapse]),
}


def split_at_phones(text: str) -> list[str]:
    """Return words and the insides of braces by turns. A group ends on the line that it starts."""
    parts, start = [], 0
    for group in _GROUP_OR_REST.finditer(text):
        if group[1]:
            parts += [text[start : group.start()], group[1]]
            start = group.end()
    return [*parts, text[start:]]


class GroupsOr:
    """A pattern of groups in braces, or else of some other piece."""

    def __init__(self, other: str) -> None:
        self._either = re.compile(rf"\{{[^}}]+\}}|{other}")
        self._other = re.compile(f"({other})")

    def split(self, text: str) -> list[str]:
        """Return what lies between the pieces, and the pieces, by turns."""
        parts, start, last = [], 0, text.rfind("}")
        while start <= last and (piece := self._either.search(text, start)):
            parts += [text[start : piece.start()], piece[0]]
            start = piece.end()
        return parts + self._other.split(text[start:])  # where no brace can be closed
