"""FastPitch's front end: clean the text, spell words as phones, and look up ids."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from voxmill._io.errors import UsageError
from voxmill._text.cleaners import CLEANERS, CleanerName, collapse
from voxmill._text.dictionary import Dictionary
from voxmill._text.notices import Notice
from voxmill._text.quantities import expand_money
from voxmill._text.transliteration import RULE

_LETTER = "[A-Za-z\u00c0-\u017e]"
_CHUNK = re.compile(r"\{[^}]+\}|\S+")
_WORD_OR_BRACES = re.compile(rf"{_LETTER}+(?:'{_LETTER}{{1,2}})?|\{{[^}}]+\}}|[{{}}]")
_PHONE_GROUP = re.compile(r"\{(.+?)\}")
_REMEMBERED_WORDS = 2**16


class FrontEnd:
    """Turns text into ids. Text in braces is taken as ARPAbet: "Say {HH AH0 L OW1}"."""

    def __init__(
        self,
        symbols: Sequence[str],
        cleaners: Sequence[CleanerName],
        *,
        dictionary: Dictionary | None = None,
        table: dict[str, str] | None = None,
        prepend_space: bool = False,
        append_space: bool = False,
    ) -> None:
        self.symbols = tuple(symbols)
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}
        self._cleaners, self._dictionary, self._table = cleaners, dictionary, table
        self._before = [self._ids[" "]] * prepend_space
        self._after = [self._ids[" "]] * append_space
        self._clean_known_chunk = lru_cache(_REMEMBERED_WORDS)(self._clean_chunk)
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        """Return the ids, and append to `notices` whatever gave none."""
        ids = list(self._before)
        spelled = self.pronounce(self.clean(text, notices), notices)
        for position, part in enumerate(_PHONE_GROUP.split(spelled)):
            items: Sequence[str] = part.split() if position % 2 else part
            symbols = [f"@{item}" for item in items] if position % 2 else items
            found = [self._ids.get(symbol, -1) for symbol in symbols]
            if -1 in found:
                pairs = zip(items, found, strict=True)
                notices += [Notice("dropped", item) for item, number in pairs if number < 0]
                found = [number for number in found if number >= 0]
            ids += found
        return ids + self._after

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that the ids spell, with each run of phones in braces."""
        symbols = []
        for number in ids:
            if not 0 <= number < len(self.symbols):
                raise UsageError(f"{number} is no token id: they end at {len(self.symbols) - 1}.")
            symbols.append(self.symbols[number])
        return "".join(
            "{" + " ".join(phone[1:] for phone in run) + "}" if is_phone else "".join(run)
            for is_phone, run in groupby(symbols, key=lambda symbol: len(symbol) > 1)
        )

    def clean(self, text: str, notices: list[Notice]) -> str:
        """Apply the cleaners. Apart from money, they see one word at a time."""
        cleaned = []
        for chunk in _CHUNK.findall(expand_money(text)):
            result, lost = self._clean_known_chunk(chunk)
            cleaned.append(result)
            notices += lost
        return collapse(" ".join(cleaned))

    def pronounce(self, cleaned: str, notices: list[Notice]) -> str:
        """Replace words by their phones in braces, if there is a dictionary."""
        if self._dictionary is None:
            return cleaned

        def replace(match: re.Match[str]) -> str:
            if match[0] in ("{", "}"):
                notices.append(Notice("dropped", match[0]))
                return ""
            return self._spell_known_word(match[0])

        return _WORD_OR_BRACES.sub(replace, cleaned)

    def _spell_word(self, word: str) -> str:
        phones = self._dictionary.pronounce(word) if self._dictionary else None
        return word if phones is None else f"{{{phones}}}"

    def _clean_chunk(self, chunk: str) -> tuple[str, list[Notice]]:
        lost: list[Notice] = []
        if not chunk.startswith("{"):
            for transliterates, steps in (CLEANERS[name] for name in self._cleaners):
                if transliterates:
                    chunk = self._transliterate(chunk, lost)
                for step in steps:
                    chunk = step(chunk)
        return chunk, lost

    def _transliterate(self, text: str, notices: list[Notice]) -> str:
        spellings = RULE if self._table is None else self._table
        spelled = []
        for character in text:
            spelled.append(character if character < "\x7f" else spellings.get(character, ""))
            if not spelled[-1]:
                sure = self._table is not None or character in RULE
                notices.append(Notice("dropped" if sure else "unsure", character))
        return "".join(spelled)
