"""What every front end has: a vocabulary, a way from text to ids, and a way back."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from voxmill._base.errors import UsageError
from voxmill._text.notices import Notice


class FrontEnd:
    """Turns text into ids. A symbol's position is its id."""

    marks: tuple[str, ...] = ()  # symbols that stand for no text, such as padding
    brackets = "{", "}"  # around phones, in text
    advice = "Spell it out, or set text.transliteration to a table for its script"

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = tuple(symbols)
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        """Return the ids, and append to `notices` whatever gave none."""
        raise NotImplementedError

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that the ids spell, with each run of phones in brackets."""
        opening, closing = self.brackets
        return "".join(
            opening + " ".join(phone.lstrip("@") for phone in run) + closing
            if is_phone
            else "".join(run)
            for is_phone, run in groupby(self._symbols_of(ids), key=self._is_phone)
        )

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

    def _look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        """Return the ids of characters or phones, and notice those that have none."""
        found = [self._ids.get(prefix + item, -1) for item in items]
        if -1 not in found:
            return found
        pairs = zip(items, found, strict=True)
        notices += [Notice("dropped", item) for item, number in pairs if number < 0]
        return [number for number in found if number >= 0]
