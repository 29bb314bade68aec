"""Front ends that know a text's language, and the rewriting of English as it is said."""

import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from difflib import get_close_matches
from functools import cache, partial
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from voxmill._base.errors import DataError, UsageError, listed
from voxmill._base.strings import tidy_text
from voxmill._text.base import CorpusText, History, TextSettings
from voxmill._text.detection import SAMPLED, looks_english, misleads
from voxmill._text.language_codes import (
    UNDETERMINED,
    base_language,
    best_match,
    is_among,
    is_language,
    language_code,
)
from voxmill._text.notices import Notice

_ENGLISH_VERSION = 3  # raised whenever an English text comes to be read otherwise
_MONTH_FIRST = ("en", "en-us", "en-ca")
_GUESSES = {
    "en": "The corpus looks English, and is read as English. If it is not, set text.language.",
    UNDETERMINED: "The corpus does not look English, and is not read as English. If it is, set "
    "text.language=en.",
}


class LanguageSettings(TextSettings, frozen=True, kw_only=True):
    """A front end that knows the text's language, and may spell English numbers out.

    `language` is that of the rows that name none. `languages` are those that it was fitted on.
    """

    joinable: ClassVar[tuple[str, ...]] = (*TextSettings.joinable, "language", "languages")
    records: ClassVar[tuple[str, ...]] = (*TextSettings.records, "languages")
    language_source: ClassVar[str] = "the model"  # what has the `offered_languages`
    language_advice: ClassVar[str] = "Choose one that it has."
    _spells_out_by_default: ClassVar[bool] = True

    language: str | None = None
    languages: tuple[str, ...] | None = None
    spell_out: bool | None = None

    @property
    def spells_out(self) -> bool:
        """Whether numbers and abbreviations become words, if the language is English."""
        return self._spells_out_by_default if self.spell_out is None else self.spell_out

    @property
    def text_language(self) -> str | None:
        return "en" if self.translates else self.language

    @property
    def fitted_languages(self) -> tuple[str, ...]:
        if self.languages is None and self.language and self.has_fixed_ids:
            return (language_code(self.language),)
        return tuple(map(language_code, self.languages or ()))

    @property
    def has_fixed_ids(self) -> bool:
        """Whether it has a vocabulary or a model that is a store's."""
        return bool(self.vocabulary)

    @property
    def language_matters(self) -> bool:
        return self._needs_language or "language" in self.function_inputs

    @property
    def _needs_language(self) -> bool:
        return self.spells_out

    @property
    def _spells_english(self) -> bool:
        return self.spells_out and is_english(self.text_language)

    def offered_languages(self) -> Collection[str] | None:
        """Return its own names for the languages that it reads, unless it reads any."""
        return None

    def own_name(self, language: str | None) -> str | None:
        """Return the one of `offered_languages` that reads a language, if there is one."""
        offered = self.offered_languages()
        return best_match(language, offered) if language and offered else None

    def reading(self) -> Hashable:
        """Return all that the language decides. Two with the same give the same ids."""
        code = language_code(self.text_language or UNDETERMINED)
        return (
            self.own_name(self.language),
            (code in _MONTH_FIRST) if self._spells_english else None,
            self._has_dotted_i,
            code if "language" in self.function_inputs else None,
        )

    def lack_of(self, language: str) -> str | None:
        if (offered := self.offered_languages()) is None:
            return super().lack_of(language)
        if self.own_name(language):
            return super().lack_of(language) if self.only_languages else None
        close = get_close_matches(language.lower(), offered, n=1)
        is_typo = close and (not is_language(language_code(language)) or is_among(language, close))
        advice = f"Did you mean {close[0]!r}?" if is_typo else self.language_advice
        return f"which {self.language_source} lacks. {advice}"

    def variety_of(self, language: str) -> str:
        """A code that names no variety is the recipe's own variety of that language."""
        code = language_code(language)
        if "-" in code:
            return code
        for known in ([self.language] if self.language else [], self.languages or ()):
            alike = {language_code(k) for k in known if base_language(k) == base_language(code)}
            if len(alike) == 1:
                return alike.pop()
        return code

    def for_row(self, language: str | None = None, task: str | None = None) -> Self:
        if language is None:
            return self
        code = self.variety_of(language)
        if lack := self.lack_of(code):
            raise DataError(f"its language is {language!r}, {lack.removesuffix('.')}")
        text = replace(self, language=code)
        return self if text.reading() == self.reading() else text

    def for_column(self, language: str | None) -> Self:
        if language is None and self.offered_languages() is not None:
            raise DataError(f"{self.language_source} must be told its language")
        return self.for_row(language or UNDETERMINED)

    def for_text(self, language: str | None = None, task: str | None = None) -> Self:
        known = self.languages or ()
        if language is None and not self.reads_alike(known):
            raise UsageError(
                f"The recipe was fitted on {listed(list(known))}, which it reads differently. Say "
                f'which the text is in, as in language="{known[0]}".'
            )
        return super().for_text(language or self.language or next(iter(known), None), task)

    def for_decoding(self) -> Self:
        return self.for_row(self.languages[0]) if self.languages and not self.language else self

    def reads_alike(self, languages: Iterable[str]) -> bool:
        """Say whether it makes no difference which of these a text is in."""
        own = set(languages)
        return len(own) < 2 or len({replace(self, language=code).reading() for code in own}) == 1

    def joined(self, others: Sequence[Self]) -> Self:
        every = (self, *others)
        text = super().joined(others)
        if len({(each.language, each.languages) for each in every}) == 1:
            return text
        own = {language_code(each.language) if each.language else None for each in every}
        languages = {code for each in every for code in each.languages or ()}
        languages |= {language_code(e.language) for e in every if e.language and not e.languages}
        if len({base_language(code) for code in languages}) > 1 or len(own) > 1:
            text = replace(text, language=None)
        return replace(text, languages=tuple(sorted(languages)) or None)

    def continues(self, previous: Self) -> bool:
        """Say whether a store's earlier vocabulary is kept. Phonemes are so within a language."""
        if self.offered_languages() is None:
            return super().continues(previous)
        own, earlier = (each.fitted_languages for each in (self, previous))
        shared = {*map(self.own_name, own)} & {*map(self.own_name, earlier)}
        return super().continues(previous) and bool(shared)

    def said(self, text: str) -> str:
        if not self._spells_english:
            return text
        return _english_reader(language_code(self.text_language or ""))(tidy_text(text))

    def wording_notices(self, written: str) -> list[Notice]:
        if not self._spells_english:
            return []
        from voxmill._text.english import unread

        return [
            Notice("unread", word) for word in unread(tidy_text(self.through_function(written)))
        ]

    def rule_versions(self) -> dict[str, Any]:
        english = {"english": _ENGLISH_VERSION} if self._spells_english else {}
        return super().rule_versions() | english

    def previous_language(self, history: History) -> "LanguageSettings | None":
        """Return the store's settings whose language holds, if possible with this front end.

        A first one that may have been guessed holds, so that a command gives what it gave before.
        One that a user has named gives way to a later one, which may correct it.
        """
        texts = (LanguageSettings.of(text) for text, _ in history.previous)
        known = [text for text in texts if text and text.language]
        own = [text for text in known if type(text) is type(self)]
        if own and own[0].language in _GUESSES and own[0].check_language:
            return own[0]
        latest = [text for text in own if text.language == history.language] or own or known
        return latest[-1] if latest else None

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        """Fill in the language, if one is needed and no row names any: the store's, or a guess."""
        text = self
        if self.language is None and not self.languages and self.language_matters:
            previous = self.previous_language(history)
            if previous is None and corpus is None:
                return None
            text = self.guessed(previous, corpus.sample(SAMPLED) if corpus and not previous else [])
        if text.language is None:
            return text
        text.check_own_language()
        return replace(text, languages=text.languages or (language_code(text.language),))

    def guessed(self, previous: "LanguageSettings | None", sample: Sequence[str]) -> Self:
        """Take the language that a store has had, or else the one that some texts suggest."""
        if previous:
            checks = self.check_language and previous.check_language
            return replace(self, language=previous.language, check_language=checks)
        if not any(sample):  # all rows may have been rejected
            return self
        guess = "en" if looks_english(sample) else UNDETERMINED
        if not self.lack_of(guess):
            logging.getLogger("voxmill").info(_GUESSES[guess])
        checks = self.check_language and not misleads(sample, [guess])
        return replace(self, language=guess, check_language=checks)

    def check_own_language(self) -> None:
        """Raise UsageError if the front end cannot read `language`."""
        if self.language is None or not (lack := self.lack_of(self.language)):
            return
        if self.language == UNDETERMINED:
            raise UsageError(
                f"The corpus does not look English, so the front end {self.front_end} needs "
                "text.language. Set it, as in de or en-us, or give the rows a column language."
            )
        raise UsageError(f"text.language is {self.language!r}, {lack}")


@cache
def _english_reader(code: str) -> Callable[[str], str]:
    from voxmill._text.english import spell_out  # whose patterns take time to compile

    return partial(spell_out, day_first=code not in _MONTH_FIRST)


def is_english(language: str | None) -> bool:
    return base_language(language) == "en"
