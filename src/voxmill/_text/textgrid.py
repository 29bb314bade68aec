"""The front end `textgrid`: a token for each labelled interval of an aligner's TextGrid."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from voxmill._text.base import CorpusText
from voxmill._text.characters import CharacterEncoder, LearntSettings
from voxmill._text.notices import Notice

TEXTGRID_COLUMN = "textgrid_file"


class TextGridSettings(LearntSettings, frozen=True, kw_only=True):
    """The labels of one `tier` of the TextGrids in the folder `alignments`, or in the corpus."""

    front_end = "textgrid"
    spelled_with = "an aligner's labels"
    reads_textgrids = True
    folders = ("alignments",)
    added_features = (*LearntSettings.added_features, {"kind": "durations"})
    implied_by = "alignments"

    alignments: str | None = None
    tier: str = "phones"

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
    """An encoder with an id for each of an aligner's labels. In text, spaces part them."""

    def __init__(self, text: TextGridSettings) -> None:
        super().__init__(text)
        self._rewrite = text.label

    @cached_property
    def _label(self) -> re.Pattern[str]:
        phrases = sorted((each for each in self.symbols if " " in each), key=len, reverse=True)
        return re.compile("".join(rf"{re.escape(p)}(?!\S)|" for p in phrases) + r"\S+")

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self.look_up(self._label.findall(self.clean(text, notices)), notices)

    def reference(self, text: str) -> str:
        return " ".join(map(self._rewrite, self._label.findall(self.clean(text, []))))

    def look_up(self, items: Sequence[str], notices: list[Notice], prefix: str = "") -> list[int]:
        return super().look_up([self._rewrite(item) for item in items], notices)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._symbols_of(ids))
