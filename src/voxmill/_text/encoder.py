"""The encoder that every front end builds: a vocabulary, and the way from text to its ids."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from voxmill._base.errors import UsageError
from voxmill._text.notices import Notice

if TYPE_CHECKING:
    from voxmill._text.dictionary import Dictionary

UNKNOWN_PIECE = "\ufffd"  # what a token such as <unk> stands for
_MOST_BYTES = 4  # of a character in UTF-8
_UNKNOWN_TEXT = re.compile(r"<unk>|\[UNK\]")


class Spelling(NamedTuple):
    """A stretch of text, as ids in two ways.

    Its `phones` are used if the draws for its `word` and for its `part` of that word both say so.
    Parts count from 1, in a word that is cut at its hyphens; 0 is the whole word.
    """

    phones: Sequence[int]
    letters: Sequence[int]
    word: int = 0
    part: int = 0


class Encoder:
    """A vocabulary, with the way from text to its ids and back. A symbol's position is its id."""

    marks: tuple[str, ...] = ()  # symbols that stand for no text, such as padding
    brackets = "{", "}"  # around phones, in text
    advice = "Spell it out, or set text.transliteration to a table for its script"
    dictionary: "Dictionary | None" = None
    unknown_id = -1  # what `encode_words` gives for a character that has no symbol

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = tuple(symbols)
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        """Return the ids, and append to `notices` whatever gave none."""
        return self.look_up(self.clean(text, notices), notices)

    def clean(self, text: str, notices: list[Notice]) -> str:
        """Return the text as it is when its words or characters are looked up."""
        return text

    def reference(self, text: str) -> str:
        """Return the text as `decode` would give it back, if no symbol were lacking."""
        return self.clean(text, [])

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        """Return the ids of characters or phones, and notice those that have none."""
        found = [self._ids.get(prefix + item, -1) for item in items]
        if -1 not in found:
            return found
        pairs = zip(items, found, strict=True)
        notices += [Notice("dropped", item) for item, number in pairs if number < 0]
        return [number for number in found if number >= 0]

    def spellings(self, text: str, notices: list[Notice]) -> list[Spelling]:
        """Return the text in phones and in letters, if the settings' `draws_words` is true."""
        raise NotImplementedError

    def clean_lines(self, data: bytes) -> bytes:
        """Return lines of plain text, in UTF-8, as they are when they are cut into words."""
        return data

    def encode_words(self, words: list[str]) -> list[list[int]]:
        """Return the ids of each word of plain text."""
        return [self.encode(word, []) for word in words]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that the ids spell, with each run of phones in brackets."""
        opening, closing = self.brackets
        return "".join(
            opening + " ".join(p.lstrip("@") for p in run) + closing if is_phone else "".join(run)
            for is_phone, run in groupby(self._symbols_of(ids), key=self._is_phone)
        )

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Say what each token stands for: text, a phone or tone in braces, or "" for a mark."""
        return [self._symbol_pieces[number] for number in ids]

    @cached_property
    def _symbol_pieces(self) -> list[str]:
        return [self._piece(symbol) if symbol not in self.marks else "" for symbol in self.symbols]

    def _piece(self, symbol: str) -> str:
        return f"{{{symbol.lstrip('@')}}}" if self._is_phone(symbol) else symbol

    def says_nothing(self, ids: Iterable[int]) -> bool:
        """Say whether the ids are only spaces and marks."""
        silent = {self._ids.get(symbol) for symbol in (" ", *self.marks)}
        return silent.issuperset(ids)

    def _is_phone(self, symbol: str) -> bool:
        return len(symbol) > 1

    def _symbols_of(self, ids: Iterable[int]) -> list[str]:
        symbols = []
        for number in ids:
            if not 0 <= number < len(self.symbols):
                raise UsageError(f"{number} is no token id: they end at {len(self.symbols) - 1}.")
            symbols.append(self.symbols[number])
        return [symbol for symbol in symbols if symbol not in self.marks]


class SubwordEncoder(Encoder):
    """An encoder whose symbols are not quite their text, which only `decode` can tell."""

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Give each token what it adds to the text. A character in bytes goes to its last."""
        pieces: list[str] = []
        first = last = 0  # the tokens from `first` to `last` gave the latest piece
        partial = 0  # tokens in a row that have ended within a character
        for end in range(1, len(ids) + 1):
            before, text = self.decode(ids[first:last]), self.decode(ids[first:end])
            partial = (partial + 1) % _MOST_BYTES if text.endswith(UNKNOWN_PIECE) else 0
            pieces.append("" if partial else text[len(before) :])
            if pieces[-1]:
                first, last = last, end
        return [_UNKNOWN_TEXT.sub(UNKNOWN_PIECE, piece) for piece in pieces]
