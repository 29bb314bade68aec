"""Front ends whose vocabulary is learnt from a corpus."""

import re
from collections.abc import Callable, Iterable, Sequence

from voxmill._base.normal_forms import tidy
from voxmill._text.front_end import FrontEnd
from voxmill._text.notices import Notice

PAD, UNKNOWN = RESERVED = "<pad>", "<unk>"
_UNKNOWN_ID = RESERVED.index(UNKNOWN)


def extended(vocabulary: Sequence[str], symbols: Iterable[str]) -> tuple[str, ...]:
    """Append the symbols that are new, sorted, so that the order of a corpus does not matter."""
    return (*vocabulary, *sorted(set(symbols).difference(vocabulary)))


class CharacterFrontEnd(FrontEnd):
    """One id for each character of what `spell` makes of a text."""

    marks = (PAD,)
    advice = "Add its transcript"

    def __init__(self, symbols: Sequence[str], spell: Callable[[str], str]) -> None:
        super().__init__(symbols)
        self._spell = spell
        del self._ids[PAD]  # no text gives it

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self.ids_of(self._spell(text), notices)

    def ids_of(self, symbols: Sequence[str], notices: list[Notice]) -> list[int]:
        ids = [self._ids.get(symbol, _UNKNOWN_ID) for symbol in symbols]
        if _UNKNOWN_ID in ids:
            notices += [Notice("unknown", each) for each in symbols if each not in self._ids]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._symbols_of(ids))


class IntervalFrontEnd(CharacterFrontEnd):
    """One id for each label of an aligner's. As text, labels have spaces between them."""

    def __init__(self, symbols: Sequence[str]) -> None:
        super().__init__(symbols, tidy)
        phrases = sorted((symbol for symbol in symbols if " " in symbol), key=len, reverse=True)
        self._label = re.compile("".join(rf"{re.escape(p)}(?!\S)|" for p in phrases) + r"\S+")

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self.ids_of(self._label.findall(tidy(text)), notices)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._symbols_of(ids))
