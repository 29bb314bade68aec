"""The front end `textgrid`: a token for each labelled interval of an aligner's TextGrid."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Self

from voxmill._base.errors import DataError, SettingError
from voxmill._formats.pronunciations import read_pronunciations, spelling
from voxmill._formats.textgrid import SILENCE
from voxmill._storage.paths import AnyPath
from voxmill._text.base import LEARN, CorpusText, History
from voxmill._text.characters import CharacterEncoder, LearntSettings
from voxmill._text.notices import Notice

TEXTGRID_COLUMN = "textgrid_file"

_PAUSES = "sp", SILENCE  # an aligner has the first between words, if it has it at all
_PAUSING = ".,;:!?…—–()[]、。，；：！？،؛؟।॥"
_BRACED = re.compile(r"\{([^{}]*)\}")
_WORD_OR_PAUSE = re.compile(f"[{re.escape(_PAUSING)}]|[^\\s{re.escape(_PAUSING)}]+")


class TextGridSettings(LearntSettings, frozen=True, kw_only=True):
    """The labels of one `tier` of the TextGrids in the folder `alignments`, or in the corpus.

    With the aligner's `dictionary`, new text can be encoded too. It changes no stored token.
    """

    front_end = "textgrid"
    spelled_with = "an aligner's labels"
    reads_textgrids = True
    files = ("dictionary",)
    added_features = (*LearntSettings.added_features, {"kind": "durations"})

    tier: str = "phones"
    dictionary: str | None = None

    @classmethod
    def is_implied_by(cls, changes: Mapping[str, Any], folder: AnyPath) -> bool:
        return bool(changes.get("alignments", LEARN) != LEARN)

    def check(self) -> None:
        super().check()
        if self.learns_alignments:
            raise SettingError(
                "alignments",
                f"is {LEARN}, but the front end textgrid has only an aligner's labels. Set "
                "text.front_end to characters or espeak.",
            )

    def unhashed(self) -> tuple[str, ...]:
        return ("dictionary",)

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        text = super().fit(history, corpus)
        if text and text.dictionary:
            _ = text.encoder().pronunciations  # so that the wrong file is refused now
        return text

    def encoder(self) -> "IntervalEncoder":
        return IntervalEncoder(self)

    def _symbols_in(self, corpus: CorpusText) -> set[str]:
        return set(map(self.label, corpus.labels(self)))

    def continues(self, previous: Self) -> bool:
        return super().continues(previous) and self.tier == previous.tier

    def label(self, written: str) -> str:
        """Rewrite a label. One that would be left empty stays, since its interval takes time."""
        return self.rewrite(written) or written

    @property
    def textgrid_folder(self) -> str | None:
        return self.alignments

    @property
    def textgrid_tier(self) -> str:
        return self.tier


class IntervalEncoder(CharacterEncoder):
    """An encoder with an id for each of an aligner's labels. In text, spaces part them.

    With a dictionary, a text is words, and labels among them go in braces: "Say {HH AH0 L OW1}".
    """

    def __init__(self, text: TextGridSettings) -> None:
        super().__init__(text)
        self._rewrite, self._dictionary_file = text.label, text.dictionary

    @cached_property
    def _label(self) -> re.Pattern[str]:
        phrases = sorted((each for each in self.symbols if " " in each), key=len, reverse=True)
        return re.compile("".join(rf"{re.escape(p)}(?!\S)|" for p in phrases) + r"\S+")

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self.look_up(self._labels_of(text), notices)

    def reference(self, text: str) -> str:
        return " ".join(map(self._rewrite, self._labels_of(text)))

    def _labels_of(self, text: str) -> list[str]:
        text = self.clean(text, [])
        if self._dictionary_file is None:
            return self._label.findall(text)
        labels: list[str] = []
        pause = next((each for each in _PAUSES if self._rewrite(each) in self._ids), None)
        for at, part in enumerate(_BRACED.split(text)):
            if at % 2:
                labels += self._label.findall(part)
                continue
            for is_pause, run in groupby(_WORD_OR_PAUSE.findall(part), _PAUSING.__contains__):
                if not is_pause:
                    labels += (phone for word in run for phone in self._phones(word))
                elif pause and labels and labels[-1] != pause:
                    labels.append(pause)
        return labels

    @cached_property
    def pronunciations(self) -> dict[str, list[str]]:
        """The dictionary, once it has been seen to be in the notation of the labels."""
        assert self._dictionary_file is not None
        words = read_pronunciations(self._dictionary_file)
        used = {self._rewrite(phone) for phone in set().union(*words.values())}
        own = set(self.symbols[2:]).difference(map(self._rewrite, (*_PAUSES, "spn")))
        if len(lacking := sorted(own - used)) * 4 > len(own):
            raise DataError(
                f"No word in {self._dictionary_file} has the labels {', '.join(lacking[:5])}. Set "
                "text.dictionary to the one that the aligner used, with lines such as "
                "'hello HH AH0 L OW1'"
            )
        return words

    def _phones(self, word: str) -> Iterator[str]:
        """Look a word up whole, then without its quotes, and then in parts."""
        marks = "".join(c for c in word if unicodedata.category(c)[0] == "P" and c not in "%&@#")
        bare = word.strip(marks)
        if not bare:
            return
        listed = self.pronunciations
        if phones := listed.get(spelling(word)) or listed.get(spelling(bare)):
            yield from phones
        elif len(parts := re.split("[-‐/]", bare)) > 1:
            yield from (phone for part in parts for phone in self._phones(part))
        else:
            advice = "Spell it out" if any(map(str.isdigit, bare)) else "Add it there"
            if not bare.isascii() and any("\ufffd" in each for each in listed):
                advice = "Save the file as UTF-8, which some of it is not, or add the word"
            raise DataError(
                f"the dictionary lacks {bare!r:.60}. {advice}, or write its labels in braces"
            )

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        return super().look_up([self._rewrite(item) for item in items], notices)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._symbols_of(ids))
