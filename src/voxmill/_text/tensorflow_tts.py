"""The front end `tensorflow_tts`: TensorFlowTTS's processor for LJ Speech.

Several readings are not a person's: "2.05" is "two point five", and "1,234" a year. They stay,
because its checkpoints were trained on them.
"""

import re
from typing import Literal

from voxmill._base.errors import SettingError
from voxmill._text import cleaners, numbers
from voxmill._text.base import TextSettings
from voxmill._text.cleaners import CleanerName, cleaner_names, read_table, split_at_phones
from voxmill._text.encoder import Encoder
from voxmill._text.fastpitch import LETTERS_AND_PHONES
from voxmill._text.notices import Notice
from voxmill._text.numbers import cardinal, name_amount, significant, year

_SYMBOLS = ("pad", *"-!'(),.:;? ", *LETTERS_AND_PHONES, "eos")
_CLEANERS = ("english_cleaners", "transliteration_cleaners", "basic_cleaners")

_DOLLARS = re.compile(r"\$([0-9.,]*[0-9])")
_DIGITS = re.compile(r"[0-9]+")
_TITLES = cleaners.title_patterns(t for t in cleaners.TITLES if t not in ("ms", "sen", "etc"))


class TensorFlowTTSSettings(TextSettings, frozen=True, kw_only=True):
    """The text processing of TensorFlowTTS."""

    front_end = "tensorflow_tts"
    files = ("transliteration",)

    symbols: Literal["tensorflow_tts"] = "tensorflow_tts"
    cleaner: CleanerName | tuple[CleanerName, ...] = "english_cleaners_v2"  # so it must be set
    transliteration: str | None = None
    whitespace: Literal["space", "original"] = "space"

    def check(self) -> None:
        if not set(cleaner_names(self.cleaner)) <= set(_CLEANERS):
            raise SettingError("cleaner", f"must be one of: {', '.join(_CLEANERS)}.")

    @property
    def only_languages(self) -> tuple[str, ...]:
        return ("en",) if cleaners.spells_english(self.cleaner) else super().only_languages

    def encoder(self) -> "TensorFlowTTSEncoder":
        return TensorFlowTTSEncoder(self)

    def listed_symbols(self) -> tuple[str, ...]:
        return self.vocabulary or _SYMBOLS


class TensorFlowTTSEncoder(Encoder):
    """TensorFlowTTS's encoder. Text in braces is taken as ARPAbet, and every text ends with `eos`.

    With `whitespace = "original"`, braces count only in the first line, and if they are there the
    other lines are lost, as in TensorFlowTTS itself.
    """

    marks = "pad", "eos"

    def __init__(self, text: TensorFlowTTSSettings) -> None:
        super().__init__(text.listed_symbols())
        self._text, self._cleaners = text, cleaner_names(text.cleaner)
        self._first_line_only = text.whitespace == "original"
        table = text.transliteration
        self._table = read_table(table) if table else cleaners.UnidecodeTable()

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        ids: list[int] = []
        for position, part in enumerate(self._parts(self._text.through_function(text), notices)):
            if position % 2:
                ids += self.look_up(part.split(), notices, "@")
            else:
                ids += self.look_up(self.clean(part, notices), notices)
        return ids + self.look_up(["eos"], [])

    def reference(self, text: str) -> str:
        parts = enumerate(self._parts(self._text.through_function(text), []))
        return "".join(f"{{{part}}}" if at % 2 else self.clean(part, []) for at, part in parts)

    def clean(self, text: str, notices: list[Notice]) -> str:
        for name in self._cleaners:
            if name != "basic_cleaners":
                text = cleaners.transliterate(text, self._table, notices)
            text = text.lower()
            if name == "english_cleaners":
                text = cleaners.expand_titles(_expand_numbers(text), _TITLES)
            text = cleaners.collapse(text)
        return self._text.polish_part(text)

    def _parts(self, text: str, notices: list[Notice]) -> list[str]:
        """Return words and phone groups by turns."""
        if not self._first_line_only:
            return split_at_phones(text.replace("\n", " "))
        first, _, others = text.partition("\n")
        if len(parts := split_at_phones(first)) == 1:
            return [text]
        notices += [Notice("dropped", character) for character in "".join(others.split())]
        return parts


def _expand_numbers(text: str) -> str:
    if not _DIGITS.search(text):
        return text
    text = _DOLLARS.sub(_dollars, numbers.join_digit_groups(text))
    return _DIGITS.sub(_number, numbers.expand_decimals_and_ordinals(text))


def _dollars(match: re.Match[str]) -> str:
    if match[1].count(".") > 1:
        return f"{match[1]} dollars"
    whole, _, cents = match[1].replace(",", "").partition(".")
    return name_amount(significant(whole), significant(cents), "dollar", str, str)


def _number(match: re.Match[str]) -> str:
    digits = significant(match[0])
    n = int(digits) if len(digits) == 4 else 0
    if 1000 < n < 2000 or 2010 <= n < 3000:
        return year(n) if n % 100 else f"{cardinal(digits[:2])} hundred"
    return cardinal(digits).replace(" and ", " ")
