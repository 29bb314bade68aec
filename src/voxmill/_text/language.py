"""A corpus's language, and the rewriting of English text as it is said."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from voxmill._base.strings import tidy_text
from voxmill._text.base import CorpusText, History, Notice, TextSettings

UNDETERMINED = "und"  # ISO 639's code, for a corpus that is not known to be English

_ENGLISH_VERSION = 3  # raised whenever an English text comes to be read otherwise
_MONTH_FIRST = ("en", "eng", "english", "en-us", "en-ca")
_SAMPLED = 500  # texts that decide the language
_GUESSES = {
    "en": "The corpus looks English, so numbers and abbreviations are read as English. If it is "
    "not, set text.language.",
    UNDETERMINED: "The corpus does not look English, so numbers stay as they are written. If it "
    "is, set text.language=en.",
}
# Common in English, and no common word of another language.
_TELLING = frozenset(
    """about after and any been before but by could did does down each eight every five four from
    good has have hello him his how into it its it's i'm don't just know like little many more much
    must nine not now one only other our out please said seven she should some than thank that the
    their them then there these they think this three through too two up upon very were what when
    where which who why with would yes you your zero""".split()
)
# Common in English, and in some other language too.
_SHARED = frozenset(
    "a all an are as at be can do for had he her i if in is me my no of on or so to was we".split()
)
_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")
_OTHER_SCRIPT = re.compile(r"[^\W\d\0-\u024f]")
_LONG = 7  # words, of which an English sentence nearly always has a common one


class LanguageSettings(TextSettings, frozen=True, kw_only=True):
    """A front end that knows the text's language, and may spell English numbers out."""

    _spells_out_by_default: ClassVar[bool] = True

    language: str | None = None
    spell_out: bool | None = None

    @property
    def spells_out(self) -> bool:
        """Whether numbers and abbreviations become words, if the language is English."""
        return self._spells_out_by_default if self.spell_out is None else self.spell_out

    @property
    def _spells_english(self) -> bool:
        return self.spells_out and is_english(self.language)

    @property
    def _needs_language(self) -> bool:
        return self.spells_out

    def rewrite(self, written: str) -> str:
        """Return a text in the words that are encoded."""
        if not self._spells_english:
            return written
        return _english_reader(self.language)(tidy_text(written))

    def wording_notices(self, written: str) -> list[Notice]:
        if not self._spells_english:
            return []
        from voxmill._text.english import unread

        return [Notice("unread", word) for word in unread(tidy_text(written))]

    def rule_versions(self) -> dict[str, Any]:
        return {"english": _ENGLISH_VERSION} if self._spells_english else {}

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        """Fill in the language, if one is needed: the store's, or else the corpus's."""
        language = self.language
        if language is None and self._needs_language:
            texts = (LanguageSettings.of(text) for text, _ in history.previous)
            if known := [text for text in texts if text and text.language]:
                # The first that the store had with this front end, or else its latest.
                language = next((t for t in known if type(t) is type(self)), known[-1]).language
            elif corpus is None:
                return None
            else:
                language = "en" if looks_english(corpus.sample(_SAMPLED)) else UNDETERMINED
                logging.getLogger("voxmill").info(_GUESSES[language])
        self._check_language(language)
        return replace(self, language=language)

    def _check_language(self, language: str | None) -> None:
        """Raise UsageError if the front end cannot read this language."""


class WordingSettings(LanguageSettings, frozen=True, kw_only=True):
    """A front end that may also lower the text's case."""

    lower_case: bool = False

    def rewrite(self, written: str) -> str:
        words = super().rewrite(written)
        return words.lower() if self.lower_case else words


def _code(language: str | None) -> str:
    return (language or "").lower().replace("_", "-")


@cache
def _english_reader(language: str | None) -> Callable[[str], str]:
    from voxmill._text.english import spell_out  # whose patterns take time to compile

    return partial(spell_out, day_first=_code(language) not in _MONTH_FIRST)


@cache
def is_english(language: str | None) -> bool:
    return _code(language).partition("-")[0] in ("en", "eng", "english")


def looks_english(texts: Sequence[str]) -> bool:
    """Say whether the texts are English, nearly all of them."""
    words = telling = common = foreign = 0
    for text in texts:
        own = _WORD.findall(text.lower().replace("’", "'"))
        sure = sum(word in _TELLING for word in own)
        shared = sum(word in _SHARED for word in own)
        accented = sum(not word.isascii() for word in own)
        words += len(own)
        telling += sure
        common += sure + shared
        lacks_common_words = len(own) >= _LONG and not sure and shared < 2
        if accented > sure or lacks_common_words or _OTHER_SCRIPT.search(text):
            foreign += 1
    return telling > 0.06 * words and common > 0.15 * words and foreign <= 0.08 * len(texts)
