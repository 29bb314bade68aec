"""FastPitch's front end: clean the text, spell words as phones, and look up ids."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from voxmill._base.errors import DataError
from voxmill._text.braces import GroupsOr, split_at_phones
from voxmill._text.cleaners import CLEANERS, CleanerName, collapse
from voxmill._text.dictionary import Dictionary
from voxmill._text.front_end import FrontEnd
from voxmill._text.notices import Notice
from voxmill._text.quantities import expand_money
from voxmill._text.transliteration import RULE, transliterate

_LETTER = "[A-Za-z\u00c0-\u017e]"
_WORD = rf"{_LETTER}+(?:'{_LETTER}{{1,2}})?"
_CHUNKS, _WORDS_AND_BRACES = GroupsOr(r"\S+"), GroupsOr(rf"{_WORD}|[{{}}]")
_REMEMBERED_WORDS = 2**16
_MOST_PLURALS = 100  # endings that are peeled off one word


class FastPitchFrontEnd(FrontEnd):
    """Text in braces is taken as ARPAbet: "Say {HH AH0 L OW1}"."""

    _rule = RULE  # of transliteration, unless there is a table

    def __init__(
        self,
        symbols: Sequence[str],
        cleaners: Sequence[CleanerName],
        *,
        dictionary: Dictionary | None = None,
        table: Mapping[str, str] | None = None,
        prepend_space: bool = False,
        append_space: bool = False,
    ) -> None:
        super().__init__(symbols)
        self._cleaners, self._dictionary, self._table = cleaners, dictionary, table
        self._before = [self._ids[" "]] * prepend_space
        self._after = [self._ids[" "]] * append_space
        self._clean_known_chunk = lru_cache(_REMEMBERED_WORDS)(self._clean_chunk)
        self._spell_known_word = lru_cache(_REMEMBERED_WORDS)(self._spell_word)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self._before + self._encode_words(text, notices) + self._after

    def _encode_words(self, text: str, notices: list[Notice]) -> list[int]:
        ids = []
        spelled = self.pronounce(self.clean(text, notices), notices)
        for position, part in enumerate(split_at_phones(spelled)):
            if position % 2:
                ids += self._look_up(part.split(), notices, "@")
            else:
                ids += self._look_up(part, notices)
        return ids

    def clean(self, text: str, notices: list[Notice]) -> str:
        """Apply the cleaners. Apart from money, they see one word at a time."""
        cleaned = []
        for chunk in _CHUNKS.split(expand_money(text))[1::2]:
            result, lost = self._clean_known_chunk(chunk)
            cleaned.append(result)
            notices += lost
        return collapse(" ".join(cleaned))

    def pronounce(self, cleaned: str, notices: list[Notice]) -> str:
        """Replace words by their phones in braces, if there is a dictionary."""
        if self._dictionary is None:
            return cleaned

        def replace(word: str) -> str:
            if word in ("{", "}"):
                notices.append(Notice("dropped", word))
                return ""
            return self._spell_known_word(word)

        parts = _WORDS_AND_BRACES.split(cleaned)
        parts[1::2] = map(replace, parts[1::2])
        return "".join(parts)

    def _spell_word(self, word: str) -> str:
        """Keep FastPitch's gaps: any number of unlisted plural endings may be peeled off."""
        dictionary, stem, plurals = self._dictionary, word, 0
        while dictionary is not None and not dictionary.is_heteronym(stem):
            if dictionary.lists(stem):
                if phones := dictionary.phones(stem):
                    for _ in range(plurals):
                        phones = dictionary.plural(phones)
                    return f"{{{' '.join(phones)}}}"
                break
            if len(stem) < 2 or not stem.endswith("s"):
                break
            if plurals == _MOST_PLURALS:
                raise DataError(f"a word ends in more than {_MOST_PLURALS} of s. Mend the text")
            stem, plurals = stem[:-1].removesuffix("'"), plurals + 1
        return word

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
        if self._table is None:
            return transliterate(text, self._rule, notices, unlisted="unsure")
        return transliterate(text, self._table, notices)
