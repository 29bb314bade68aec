"""NeMo's two English tokenisers: of characters, and of phonemes with letters as the fallback."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from voxmill._base.normal_forms import normal_form
from voxmill._text.dictionary import Dictionary
from voxmill._text.front_end import FrontEnd
from voxmill._text.notices import Notice

_QUOTES = str.maketrans("’“”", '\'""')
_WHITESPACE = re.compile(r"\s")
_PIECE = re.compile(r"([A-Za-z](?:[A-Za-z'-]*[A-Za-z])?)|\|([^|]*)\||(.)", re.DOTALL)
_REMEMBERED_WORDS = 2**16


class Spelling(NamedTuple):
    """A stretch of text, as ids in two ways.

    Its `phones` are used if the draws for its `word` and for its `part` of that word both say so.
    Parts count from 1, in a word that is cut at its hyphens; 0 is the whole word.
    """

    phones: Sequence[int]
    letters: Sequence[int]
    word: int = 0
    part: int = 0


def strip_accents(text: str) -> str:
    """Remove combining marks, and straighten three of the curly quotes."""
    if text.isascii():
        return text
    letters = (c for c in normal_form("NFD", text) if unicodedata.category(c) != "Mn")
    return "".join(letters).translate(_QUOTES)


class NemoFrontEnd(FrontEnd):
    """If the symbols have phones, text between bars is taken as them: "Say |HH AH0 L OW1|".

    Only U+0020 is a space, unless `any_whitespace`.
    """

    marks = "<pad>", "<oov>"
    brackets = "|", "|"
    advice = "Spell it out in English letters"

    def __init__(
        self,
        symbols: Sequence[str],
        *,
        dictionary: Dictionary | None = None,
        any_whitespace: bool = False,
        prepend_space: bool = False,
        append_space: bool = False,
    ) -> None:
        super().__init__(symbols)
        self._dictionary, self._any_whitespace = dictionary, any_whitespace
        self._has_phones = any(self._is_phone(each) for each in symbols if each not in self.marks)
        self._space = Spelling([self._ids[" "]], [self._ids[" "]])
        self._ends = [self._space] * prepend_space, [self._space] * append_space
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return [number for each in self.spellings(text, notices) for number in each.phones]

    def decode(self, ids: Iterable[int]) -> str:
        return super().decode(ids).strip(" ")

    def spellings(self, text: str, notices: list[Notice]) -> list[Spelling]:
        """Return the text in both spellings, with no space at an end or after another."""
        text = strip_accents(text)
        if self._any_whitespace:
            text = _WHITESPACE.sub(" ", text)
        kept: list[Spelling] = []
        for spelling in self._pieces(text, notices):
            if spelling is not self._space or (kept and kept[-1] is not self._space):
                kept.append(spelling)
        if kept and kept[-1] is self._space:
            kept.pop()
        return [*self._ends[0], *kept, *self._ends[1]]

    def _pieces(self, text: str, notices: list[Notice]) -> Iterator[Spelling]:
        if not self._has_phones:
            yield from self._items(text.lower(), notices)
            return
        for number, (word, barred, other) in enumerate(_PIECE.findall(text)):
            if word:
                for phones, letters, part, lost in self._spell_known_word(word.lower()):
                    notices += lost
                    yield Spelling(phones, letters, number, part)
            else:
                yield from self._items(other or list(filter(None, barred.split(" "))), notices)

    def _items(self, items: Sequence[str], notices: list[Notice]) -> Iterator[Spelling]:
        for item in items:
            if item == " ":
                yield self._space
            elif item in self._ids and item not in self.marks:
                yield Spelling([self._ids[item]], [self._ids[item]])
            else:
                notices.append(Notice("dropped", item))

    def _spell_word(self, word: str) -> list[tuple[list[int], list[int], int, list[Notice]]]:
        """Return the phones, letters, part number and losses of a word, or of each of its parts."""
        heteronym = self._dictionary is not None and self._dictionary.is_heteronym(word)
        whole = heteronym or "-" not in word or self._pronounce(word) is not None
        spelled = []
        for number, part in [(0, word)] if whole else enumerate(re.split("(-)", word), 1):
            lost: list[Notice] = []
            letters, phones = self._look_up(part, lost), self._pronounce(part)
            spelled.append(
                (self._look_up(phones, lost) if phones else letters, letters, number, lost)
            )
        return spelled

    def _pronounce(self, word: str) -> list[str] | None:
        """Return a word's phones, or None if it stays in letters."""
        dictionary = self._dictionary
        if dictionary is None or dictionary.is_heteronym(word):
            return None
        if dictionary.lists(word):
            return dictionary.phones(word)
        for ending in ("'s", "s"):
            if word.endswith(ending) and (phones := dictionary.phones(word.removesuffix(ending))):
                return dictionary.plural(phones)
        return None

    def _is_phone(self, symbol: str) -> bool:
        return symbol[0].isupper()
