"""The vocabularies of CTC models, which have only what is said: often not even a comma."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from voxmill._base.errors import DataError
from voxmill._base.strings import tidy_text
from voxmill._text.encoder import SubwordEncoder
from voxmill._text.notices import Notice
from voxmill._text.wording import without_punctuation

IGNORED = -100  # the padding of labels in Transformers
UNKNOWN_NAMES = ("<unk>", "[UNK]")
WORD_END = "|"  # wav2vec 2.0's space

_BRACKETED = re.compile(r"<.+>|\[.+\]")
_BYTE = "<0x2C>"  # a comma, in a vocabulary that spells anything
_ALPHABET = 20  # letters, at least


def is_letters(symbols: Iterable[str]) -> bool:
    """Say whether each symbol is one character, or a mark such as <pad>."""
    return all(len(symbol) == 1 or _BRACKETED.fullmatch(symbol) for symbol in symbols)


def is_spoken(symbols: Collection[str]) -> bool:
    """Say whether a vocabulary spells words, but not all that is written.

    It has an alphabet, and either nothing longer or no comma. Those of bytes lack nothing.
    """
    if _BYTE in symbols or "Ġ" in symbols:
        return False
    if sum(len(symbol) == 1 and symbol.isalpha() for symbol in symbols) < _ALPHABET:
        return False
    return is_letters(symbols) or not any("," in symbol for symbol in symbols)


class Alphabet:
    """The characters of a vocabulary, and the way to write a text in them."""

    def __init__(
        self, symbols: Iterable[str], *, drops_punctuation: bool, keeps_unknown: bool
    ) -> None:
        own = "".join(symbol for symbol in symbols if not _BRACKETED.fullmatch(symbol))
        self._known, self._keeps_unknown = {*own, " "}, keeps_unknown
        self._drops_punctuation = drops_punctuation
        self._fold = str.upper if own.isupper() else str.lower if own.islower() else str
        self._apostrophe = next((mark for mark in "'’ʼ" if mark in own), "")

    def spell(self, text: str) -> str:
        """Give a text the letters' case, if they have one, and only the punctuation that is known.

        Raise DataError if anything else is unknown, since it stands for something that is said.
        """
        text = tidy_text(self._fold(text.replace(WORD_END, " ")))
        if self._drops_punctuation:
            if "‘" not in text and "’" not in self._known:  # so it ends no quotation
                text = text.replace("’", "'")
            text = without_punctuation(text, self._known)
            for mark in {"'", "ʼ"} - self._known:
                text = text.replace(mark, self._apostrophe)
        lacking = dict.fromkeys(character for character in text if character not in self._known)
        if lacking and not self._keeps_unknown:
            others = ""
            if any(c.isdigit() or unicodedata.category(c) == "Sc" or c in "%&" for c in lacking):
                others = "set text.spell_out=true if it is English, "
            elif not self._drops_punctuation and not all(map(str.isalpha, lacking)):
                others = "unset text.drop_punctuation, "
            raise DataError(
                f"the model's vocabulary lacks {', '.join(map(repr, list(lacking)[:10]))}. Write "
                f"the text in its letters, {others}or set text.keep_unknown=true to train on its "
                "unknown token"
            )
        return tidy_text(text)


class LetterEncoder(SubwordEncoder):
    """wav2vec 2.0's encoder: an id for each letter, and "|" for a space."""

    advice = "Spell it out in the model's letters"

    def __init__(self, ids: Mapping[str, int]) -> None:
        super().__init__(by_id(ids))
        self._unknown = next((ids[name] for name in UNKNOWN_NAMES if name in ids), None)
        self.marks = tuple(s for s in ids if len(s) > 1 and s not in UNKNOWN_NAMES)
        self._space = " " if " " in ids else WORD_END

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        letters = text.replace(" ", self._space)
        if self._unknown is None:
            return self.look_up(letters, notices)
        notices += [Notice("unknown", letter) for letter in letters if letter not in self._ids]
        return [self._ids.get(letter, self._unknown) for letter in letters]

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._symbols_of(ids)).replace(self._space, " ")


def by_id(ids: Mapping[str, int]) -> list[str]:
    """List the tokens in the order of their ids. An id that has none gets an empty one."""
    symbols = [""] * (max(ids.values(), default=-1) + 1)
    for symbol, number in ids.items():
        symbols[number] = symbol
    return symbols
