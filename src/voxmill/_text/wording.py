"""Rewriting a text for labels: its case, its punctuation, and a user's own function."""

import re
import unicodedata
from collections.abc import Callable, Container
from functools import cache
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._base.settings import Table
from voxmill._base.strings import tidy_text
from voxmill._text.language_codes import LANGUAGE, UNDETERMINED, base_language, language_code

# Users' functions by their hashes. A recipe holds only the hash, and never imports code.
FUNCTIONS: dict[str, Any] = {}

_PUNCTUATION_VERSION = 1  # raised whenever other marks come to be dropped
# Turkish and Azerbaijani pair I with ı, and İ with i.
_DOTTED_LOWER, _DOTTED_UPPER = str.maketrans("Iİ", "ıi"), str.maketrans("i", "İ")
_SPOKEN = "%‰‱٪％&＆@§"  # Unicode calls these punctuation, but each stands for a word
_APOSTROPHES = "'’‘`´＇"
_IN_WORDS = "·׳״"  # as in Catalan's l·l, and Hebrew's abbreviations
_OVER_LETTERS = "՛՜՞"  # Armenian's, which stand within a word and do not part it
_IN_NUMBERS = ".,:/٫٬"
_NO_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR")
_LAST_PUNCTUATION = 0x1FFFF


class WordingSettings(Table, frozen=True, kw_only=True):
    """The settings that every front end has for a text's words.

    A user's function comes first, then the spelling of numbers, then punctuation, and case last.
    """

    lower_case: bool = False
    upper_case: bool = False
    drop_punctuation: bool | None = None
    function: str | None = None  # a user's, by its name, the hash of its code, and its parameters
    function_code: str | None = None
    function_inputs: tuple[str, ...] = ()  # after the text

    def __post_init__(self) -> None:
        if self.lower_case and self.upper_case:
            raise UsageError("text.upper_case cannot go with text.lower_case. Set one to false.")
        if self.function and (":" in self.function or not self.function_code):
            raise UsageError(
                f"text.function is {self.function!r}. A file never imports code: give the function "
                "in Python, or with --set as file.py:name."
            )

    @property
    def text_language(self) -> str | None:
        """The language that it takes a text to be written in."""
        return None

    def rule_versions(self) -> dict[str, Any]:
        """Return the versions of the rules and libraries that decide how a text is spelled."""
        versions = {"punctuation": _PUNCTUATION_VERSION} if self.drop_punctuation else {}
        return versions | ({"dotted_i": 1} if self._has_dotted_i else {})

    def rewrite(self, written: str) -> str:
        """Return a text in the words that are encoded."""
        return self.polish(self.said(self.through_function(written)))

    def through_function(self, written: str) -> str:
        """Return a text as the user's function rewrites it, which comes before all else."""
        if self.function is None:
            return written
        given = {LANGUAGE: language_code(self.text_language or UNDETERMINED)}
        given = {name: given[name] for name in self.function_inputs}
        return _call_function(self.function, self.function_code, written, **given)

    def said(self, text: str) -> str:
        """Return a text with its numbers spelled out, if that is not left to the encoder."""
        return text

    def polish(self, words: str) -> str:
        """Apply the settings for punctuation and case, once numbers are spelled out."""
        return self.in_case(without_punctuation(words) if self.drop_punctuation else words)

    def polish_part(self, words: str) -> str:
        """Polish the words between groups of phones, and keep the spaces that part them."""
        if not self.drop_punctuation:
            return self.in_case(words)
        polished = self.polish(words)
        before, after = (" " if end.isspace() else "" for end in (words[:1], words[-1:]))
        return before + polished + after if polished else before or after

    def in_case(self, words: str) -> str:
        if self._has_dotted_i:
            words = tidy_text(words).translate(_DOTTED_LOWER if self.lower_case else _DOTTED_UPPER)
        return words.lower() if self.lower_case else words.upper() if self.upper_case else words

    def _wording(self) -> tuple[Any, ...]:
        return self.lower_case, self.upper_case, bool(self.drop_punctuation), self.function_code

    @property
    def _has_dotted_i(self) -> bool:
        has_case = self.lower_case or self.upper_case
        return has_case and base_language(self.text_language) in ("az", "tr")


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


def _users_function(name: str, code: str | None) -> Callable[..., Any]:
    """Return the function that a recipe names, if this program has given it to a recipe."""
    if code not in FUNCTIONS:
        raise UsageError(
            f"The recipe needs the function {name}, and a file never imports code. Give it, as in "
            f'voxmill.recipe(saved, {{"text.function": {name}}}) or --set '
            f"text.function=file.py:{name}, or set text.function to none."
        )
    function: Callable[..., Any] = FUNCTIONS[code]
    return function


def _call_function(name: str, code: str | None, text: str, **others: str) -> str:
    """Call a user's function on a text. If it raises, that is the text's fault."""
    function = _users_function(name, code)
    try:
        result = function(text, **others)
    except MemoryError:
        raise
    except Exception as error:  # whatever the user's code raises
        raise DataError(
            f"text.function {name} raised {type(error).__name__}: {error}. Fix it, or the text"
        ) from error
    if not isinstance(result, str):
        raise DataError(f"text.function {name} returned {result!r:.40}. Have it return a string")
    return result
