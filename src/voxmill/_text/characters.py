"""The front end `characters`, and what it shares with the others that learn their vocabulary."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, ClassVar, Literal, Self

from msgspec.structs import replace

from voxmill._base.errors import DataError, SettingError, UsageError
from voxmill._base.strings import normal_form, tidy_text
from voxmill._text.base import CorpusText, History, TextSettings, fullest
from voxmill._text.encoder import UNKNOWN_PIECE, Encoder
from voxmill._text.language import LanguageSettings
from voxmill._text.notations import (
    NOTATIONS_VERSION,
    SENTENCE_BREAK,
    VITS_SYMBOLS,
    Notation,
    for_f5_tts,
)
from voxmill._text.notices import Notice

PAD, UNKNOWN = RESERVED = "<pad>", "<unk>"
_UNKNOWN_ID = RESERVED.index(UNKNOWN)
_IN_TEXT = re.compile(r"[^\W_]|[ '-]")
_CHARACTER_OR_MARK = re.compile(r"(?s).|<.+>")


class LearntSettings(TextSettings, frozen=True, kw_only=True):
    """A front end whose vocabulary is the store's, followed by whatever is new in the corpus."""

    learns = True
    added_features: ClassVar[tuple[dict[str, str], ...]] = ({"kind": "tokens", "pad_value": PAD},)

    symbols: Literal["learnt"] = "learnt"

    @property
    def may_grow(self) -> bool:
        """Whether symbols may be added to its vocabulary. A checkpoint has no room for them."""
        return True

    @property
    def _is_complete(self) -> bool:
        """Whether the vocabulary takes nothing from a corpus."""
        return bool(self.vocabulary)

    def check(self) -> None:
        if self.vocabulary is None:
            return
        if self.vocabulary[: len(RESERVED)] != RESERVED:
            raise SettingError("vocabulary", f"must start with {' and '.join(RESERVED)}.")
        if len(set(self.vocabulary)) < len(self.vocabulary):
            raise SettingError("vocabulary", "has a symbol twice. Remove the second.")
        longer = [symbol for symbol in self.vocabulary if not _CHARACTER_OR_MARK.fullmatch(symbol)]
        if longer and not self.reads_textgrids:  # whose labels may be long
            raise SettingError("vocabulary", f"has {longer[0]!r}, which is not one character.")

    def pad_id(self) -> int:
        return RESERVED.index(PAD)

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        text = super().fit(history, corpus)  # which fits the language, if there is one
        if text is None or text._is_complete:
            return text
        if corpus is None:
            return None
        own = (each for each, _ in history.previous if type(each) is type(self))
        alike = (each for each in own if text.continues(each))
        first = text.listed_symbols() or RESERVED
        earlier = (each.vocabulary or () for each in alike)
        known = fullest(each for each in earlier if each[: len(first)] == first) or first
        vocabulary = extended(known, text._symbols_in(corpus))
        if added := len(vocabulary) - len(known):
            ending = (
                "." if len(known) <= len(RESERVED) else f", of which the last {added:,} are new."
            )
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


class SpelledSettings(LearntSettings, LanguageSettings, frozen=True, kw_only=True):
    """A front end that spells a text in characters, which a checkpoint's vocabulary may number.

    A `blank` goes before, between and after the tokens, and the marks around all of those. Each
    is a symbol, or "<pad>" for the padding of any vocabulary.
    """

    _notations: ClassVar[tuple[Notation, ...]]

    symbols: Literal["learnt", "vits"] = "learnt"  # type: ignore[assignment]
    # Fitting turns "add" into "added", so that a store's recipe is frozen. A mix may still add.
    missing: Literal["reject", "drop", "add", "added"] | None = None
    notation: Notation | None = None
    blank: str | None = None
    start_mark: str | None = None
    end_mark: str | None = None

    @property
    def has_unknown(self) -> bool:
        """Whether the vocabulary is a learnt one, in which what it lacks becomes <unk>."""
        symbols = self.listed_symbols() or RESERVED
        return self.missing is None and symbols[: len(RESERVED)] == RESERVED

    @property
    def may_grow(self) -> bool:
        return self.has_unknown or self.missing in ("add", "added")

    @property
    def _is_complete(self) -> bool:
        return bool(self.listed_symbols()) and self.missing != "add"

    def check(self) -> None:
        if self.has_unknown and self.vocabulary is not None:
            super().check()
        if self.notation and self.notation not in self._notations:
            fitting = " or ".join(self._notations)
            raise SettingError("notation", f"must be none or {fitting}, for {self.front_end}.")
        for key, mark in self._marks().items():
            if mark.isdigit():
                raise SettingError(key, f"is a symbol, not an id. For the padding, write {PAD}.")
            if self.has_unknown and not _CHARACTER_OR_MARK.fullmatch(mark):
                raise SettingError(key, f"must be one character, or a name such as <{mark}>.")
            if self._is_complete and mark not in self.listed_symbols():
                raise SettingError(
                    key,
                    f"is {mark!r}, which the vocabulary lacks. Give one of its symbols, or "
                    "set text.missing=add.",
                )

    def _marks(self) -> dict[str, str]:
        """Return the blank and the marks that are symbols of their own, by their settings."""
        marks = {"blank": self.blank, "start_mark": self.start_mark, "end_mark": self.end_mark}
        return {key: mark for key, mark in marks.items() if mark and mark != PAD}

    def listed_symbols(self) -> tuple[str, ...]:
        return self.vocabulary or (VITS_SYMBOLS if self.symbols == "vits" else ())

    def pad_id(self) -> int:
        symbols = self.listed_symbols()
        return symbols.index(PAD) if PAD in symbols else 0

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        text = super().fit(history, corpus)
        missing = "added" if self.missing == "add" else self.missing
        return text and replace(text, vocabulary=text.listed_symbols(), missing=missing)

    def rule_versions(self) -> dict[str, Any]:
        return super().rule_versions() | ({"notations": NOTATIONS_VERSION} if self.notation else {})

    def encoder(self) -> "SpelledEncoder":
        return SpelledEncoder(self)

    def _symbols_in(self, corpus: CorpusText) -> set[str]:
        return (super()._symbols_in(corpus) - {SENTENCE_BREAK}).union(self._marks().values())


class CharacterSettings(SpelledSettings, frozen=True, kw_only=True):
    """The characters of the text, in any script."""

    front_end = "characters"
    _notations = ("piper", "f5-tts")

    def spell(self, written: str) -> str:
        text = tidy_text(self.rewrite(written))
        if self.notation == "piper":
            return normal_form("NFD", text)
        return for_f5_tts(text) if self.notation == "f5-tts" else text


class CharacterEncoder(Encoder):
    """An encoder with an id for each character of a text, as its front end spells it."""

    marks: tuple[str, ...] = (PAD,)
    advice = "Add its transcript"

    def __init__(self, text: LearntSettings) -> None:
        if not text.listed_symbols():
            raise UsageError(
                "This recipe learns its vocabulary from a corpus, and has none yet. Prepare a "
                "store and use store.recipe, or set text.vocabulary."
            )
        super().__init__(text.listed_symbols())
        self._spell = text.spell
        self._ids.pop(PAD, None)  # no text gives it

    def clean(self, text: str, notices: list[Notice]) -> str:
        return self._spell(text)

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        ids = [self._ids.get(item, _UNKNOWN_ID) for item in items]
        if _UNKNOWN_ID in ids:
            notices += [Notice("unknown", item) for item in items if item not in self._ids]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._symbols_of(ids))

    def _piece(self, symbol: str) -> str:
        if symbol == UNKNOWN:
            return UNKNOWN_PIECE
        return "" if symbol.startswith("<") and len(symbol) > 1 else symbol


class SpelledEncoder(CharacterEncoder):
    """An encoder that adds blanks and marks, and that may have no <unk>."""

    def __init__(self, text: SpelledSettings) -> None:
        super().__init__(text)
        self._text = text
        marks = text.blank, text.start_mark, text.end_mark
        if lacking := {mark for mark in marks if mark and mark != PAD} - set(self.symbols):
            raise UsageError(
                f"The vocabulary does not have {min(lacking)!r} yet. Prepare a store and use "
                "store.recipe."
            )
        ids = self._ids | {PAD: text.pad_id()}
        self._blank, self._start, self._end = ([ids[mark]] if mark else [] for mark in marks)
        added = [self.symbols[n] for n in self._blank + self._start + self._end]
        # One that is in words too, as MMS's blank is, can only be told by its place.
        self._by_place = any(map(_IN_TEXT.fullmatch, added))
        self.marks = PAD, *(symbol for symbol in added if not _IN_TEXT.fullmatch(symbol))

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        ids = []
        for sentence in "".join(items).split(SENTENCE_BREAK):
            if self._text.has_unknown:
                tokens = super().look_up(sentence, notices)
            else:
                tokens = [self._ids[symbol] for symbol in self._within(sentence, notices)]
            if self._blank:
                spaced = self._blank * (2 * len(tokens) + 1)
                spaced[1::2] = tokens
                tokens = spaced
            ids += self._start + tokens + self._end
        return ids

    def _within(self, sentence: str, notices: list[Notice]) -> str:
        """Return a sentence in the vocabulary's symbols, or raise DataError."""
        lacking = set(sentence).difference(self._ids)
        if not lacking:
            return sentence
        parts = {c: normal_form("NFD", c) for c in lacking}  # the same letter, written otherwise
        lost = sorted(c for c in lacking if not self._ids.keys() >= set(parts[c]))
        if (spoken := [c for c in lost if not _is_silent(c)]) and self._text.missing != "drop":
            named = ", ".join(f"{c!r} (U+{ord(c):04X})" for c in spoken[:5])
            advice = "Rewrite the text, or set text.missing to add, for new ids, or to drop"
            if self._text.missing == "add":
                advice = "Prepare a store with such texts, and use store.recipe"
            raise DataError(f"the vocabulary lacks {named}. {advice}")
        notices += [Notice("dropped", c) for c in sentence if c in lost]
        return sentence.translate(str.maketrans(parts | dict.fromkeys(lost, ""))).strip(" ")

    def decode(self, ids: Iterable[int]) -> str:
        numbers = list(ids)
        if self._by_place:
            numbers = numbers[len(self._start) : len(numbers) - len(self._end)]
            return super().decode(numbers[1::2] if self._blank else numbers)
        if self._text.notation == "piper" and self._start not in ([], self._blank):
            sentences = (each for _, each in groupby(numbers, self._start.__contains__))
            return " ".join(filter(None, map(super().decode, sentences)))
        return super().decode(numbers).rstrip(" ")  # which pads a checkpoint's if it is first

    def pieces(self, ids: Sequence[int]) -> list[str]:
        pieces = super().pieces(ids)
        if self._by_place:
            spoken = range(len(self._start), len(ids) - len(self._end))
            spoken = spoken[1::2] if self._blank else spoken
            return [piece if at in spoken else "" for at, piece in enumerate(pieces)]
        # Each sentence has its own marks, and no space parts it from the next.
        ends = self._end if self._end != self._blank else []
        return [" " if n in ends else piece for n, piece in zip(ids, pieces, strict=True)]

    def says_nothing(self, ids: Iterable[int]) -> bool:
        return not self.decode(ids).strip() if self._by_place else super().says_nothing(ids)


def _is_silent(character: str) -> bool:
    """Say whether a character is punctuation that stands for no word, or is invisible."""
    category = unicodedata.category(character)
    return (category[0] == "P" and character not in "%‰&@#§") or category == "Cf"
