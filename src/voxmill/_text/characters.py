"""The front end `characters`, and what it shares with the others that learn their vocabulary."""

import logging
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from voxmill._base.errors import SettingError, UsageError
from voxmill._base.strings import tidy_text
from voxmill._text.base import CorpusText, Encoder, History, Notice, TextSettings, fullest
from voxmill._text.language import LanguageSettings

PAD, UNKNOWN = RESERVED = "<pad>", "<unk>"
_UNKNOWN_ID = RESERVED.index(UNKNOWN)


class LearntSettings(TextSettings, frozen=True, kw_only=True):
    """A front end whose vocabulary is the store's, followed by whatever is new in the corpus."""

    learns = True
    added_features: ClassVar[tuple[dict[str, str], ...]] = ({"kind": "tokens", "pad_value": PAD},)

    symbols: Literal["learnt"] = "learnt"

    def check(self) -> None:
        if self.vocabulary is None:
            return
        if self.vocabulary[: len(RESERVED)] != RESERVED:
            raise SettingError("vocabulary", f"must start with {' and '.join(RESERVED)}.")
        if len(set(self.vocabulary)) < len(self.vocabulary):
            raise SettingError("vocabulary", "has a symbol twice. Remove the second.")
        longer = [symbol for symbol in self.vocabulary[len(RESERVED) :] if len(symbol) != 1]
        if longer and not self.reads_textgrids:  # whose labels may be long
            raise SettingError("vocabulary", f"has {longer[0]!r}, which is not one character.")

    def pad_id(self) -> int:
        return RESERVED.index(PAD)

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        text = super().fit(history, corpus)  # which fits the language, if there is one
        if text is None or text.vocabulary:
            return text
        if corpus is None:
            return None
        own = (each for each, _ in history.previous if type(each) is type(self))
        alike = (each for each in own if text.continues(each))
        known = fullest(each.vocabulary or () for each in alike) or RESERVED
        vocabulary = extended(known, text._symbols_in(corpus))
        if added := len(vocabulary) - len(known):
            ending = "." if known == RESERVED else f", of which the last {added:,} are new."
            message = f"The vocabulary has {len(vocabulary):,} symbols{ending}"
            logging.getLogger("voxmill").info(message)
        return replace(text, vocabulary=vocabulary)

    def encoder(self) -> "CharacterEncoder":
        return CharacterEncoder(self)

    def spell(self, written: str) -> str:
        """Return the characters that are a text's tokens."""
        return tidy_text(written)

    def _symbols_in(self, corpus: CorpusText) -> set[str]:
        return corpus.characters(self, type(self).spell)


def extended(vocabulary: Sequence[str], symbols: Iterable[str]) -> tuple[str, ...]:
    """Append the symbols that are new, sorted, so that the order of a corpus does not matter."""
    return (*vocabulary, *sorted(set(symbols).difference(vocabulary)))


class CharacterSettings(LearntSettings, LanguageSettings, frozen=True, kw_only=True):
    """The characters of the text, in any script."""

    front_end = "characters"

    def spell(self, written: str) -> str:
        return tidy_text(self.rewrite(written))


class CharacterEncoder(Encoder):
    """An encoder with an id for each character of a text, as its front end spells it."""

    marks = (PAD,)
    advice = "Add its transcript"

    def __init__(self, text: LearntSettings) -> None:
        if text.vocabulary is None:
            raise UsageError(
                "This recipe learns its vocabulary from a corpus, and has none yet. Prepare a "
                "store and use store.recipe, or set text.vocabulary."
            )
        super().__init__(text.vocabulary)
        self._spell = text.spell
        del self._ids[PAD]  # no text gives it

    def clean(self, text: str, notices: list[Notice]) -> str:
        return self._spell(text)

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        ids = [self._ids.get(item, _UNKNOWN_ID) for item in items]
        if _UNKNOWN_ID in ids:
            notices += [Notice("unknown", item) for item in items if item not in self._ids]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._symbols_of(ids))
