"""Rewriting a text for labels: its case, its punctuation, and a user's own function."""

import re
import unicodedata
from collections.abc import Callable, Container
from functools import cache
from typing import Any

from voxmill._base.errors import DataError, UsageError, VoxmillError
from voxmill._base.strings import tidy_text

# Users' functions by their hashes. A recipe holds only the hash, and never imports code.
FUNCTIONS: dict[str, Any] = {}

_SPOKEN = "%‰‱٪％&＆@§"  # Unicode calls these punctuation, but each stands for a word
_APOSTROPHES = "'’‘`´＇"
_IN_WORDS = "·׳״"  # as in Catalan's l·l, and Hebrew's abbreviations
_OVER_LETTERS = "՛՜՞"  # Armenian's, which stand within a word and do not part it
_IN_NUMBERS = ".,:/٫٬"
_NO_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR")
_LAST_PUNCTUATION = 0x1FFFF


def without_punctuation(text: str, keep: Container[str] = ()) -> str:
    """Drop the punctuation of any script, apart from what is to `keep`.

    Punctuation parts words. An apostrophe within a word stays, as "'", and so do the marks within
    a number and its sign: "It's 3.5, well-known!" becomes "It's 3.5 well known".
    """
    text = tidy_text(text)

    def replacement(found: re.Match[str]) -> str:
        marks, before = found[0], text[found.start() - 1 : found.start()]
        after = text[found.end() : found.end() + 1]
        if len(marks) == 1 and marks not in keep and _is_letter(before) and _is_letter(after):
            if marks in _APOSTROPHES and not _is_unspaced(before + after):
                return "'"
            if marks in _IN_WORDS + _OVER_LETTERS and not _is_unspaced(before + after):
                return marks if marks in _IN_WORDS else ""
        if len(marks) == 1 and after.isdigit():
            if before.isdigit() and marks in _IN_NUMBERS:
                return marks
            if not before.strip() and marks in "-.":
                return marks
        gap = "" if _is_unspaced(before + after) else " "
        return "".join(mark if mark in keep else gap for mark in marks)

    return " ".join(_punctuation().sub(replacement, text).split())


@cache
def _punctuation() -> re.Pattern[str]:
    marks = {c for c in map(chr, range(_LAST_PUNCTUATION)) if unicodedata.category(c)[0] == "P"}
    listed = "".join(sorted(marks.union(_APOSTROPHES).difference(_SPOKEN)))
    return re.compile(f"[{re.escape(listed)}]+")


def _is_letter(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def _is_unspaced(neighbours: str) -> bool:
    """Say whether these are all of a script that has no spaces between its words."""
    return all(
        not c.isascii() and unicodedata.name(c, "").startswith(_NO_SPACES) for c in neighbours
    )


def in_lower_case(text: str, *, dotted_i: bool = False) -> str:
    """`dotted_i` is for Turkish and Azerbaijani, which pair I with ı, and İ with i."""
    return (tidy_text(text).replace("I", "ı").replace("İ", "i") if dotted_i else text).lower()


def in_upper_case(text: str, *, dotted_i: bool = False) -> str:
    return (text.replace("i", "İ") if dotted_i else text).upper()


def users_function(name: str, code: str | None) -> Callable[..., Any]:
    """Return the function that a recipe names, if this program has given it to a recipe."""
    if code not in FUNCTIONS:
        raise UsageError(
            f"The recipe needs the function {name}, and a file never imports code. Give it, as in "
            f'voxmill.recipe(saved, {{"text.function": {name}}}) or --set '
            f"text.function=file.py:{name}, or set text.function to none."
        )
    function: Callable[..., Any] = FUNCTIONS[code]
    return function


def call_function(name: str, code: str | None, text: str, **others: str) -> str:
    """Call a user's function on a text. If it raises, that is the text's fault."""
    function = users_function(name, code)
    try:
        result = function(text, **others)
    except (VoxmillError, MemoryError):
        raise
    except Exception as error:  # whatever the user's code raises
        raise DataError(
            f"text.function {name} raised {type(error).__name__}: {error}. Fix it, or the text"
        ) from error
    if not isinstance(result, str):
        raise DataError(f"text.function {name} returned {result!r:.40}. Have it return a string")
    return result
