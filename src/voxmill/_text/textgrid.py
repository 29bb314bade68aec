"""The front end `textgrid`: a token for each labelled interval of an aligner's TextGrid."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from voxmill._base.strings import tidy_text
from voxmill._storage.paths import AnyPath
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
    _has_long_symbols = True
    _token_key = "tier"

    alignments: str | None = None
    tier: str = "phones"

    @classmethod
    def is_implied_by(cls, changes: Mapping[str, Any], folder: AnyPath) -> bool:
        return "alignments" in changes

    def encoder(self) -> "IntervalEncoder":
        return IntervalEncoder(self._required_vocabulary())

    def _symbols_in(self, corpus: CorpusText) -> set[str]:
        return corpus.labels(self)

    @property
    def textgrid_folder(self) -> str | None:
        return self.alignments

    @property
    def textgrid_tier(self) -> str:
        return self.tier


class IntervalEncoder(CharacterEncoder):
    """An encoder with an id for each of an aligner's labels. In text, spaces part them."""

    def __init__(self, symbols: Sequence[str]) -> None:
        super().__init__(symbols, tidy_text)
        phrases = sorted((symbol for symbol in symbols if " " in symbol), key=len, reverse=True)
        self._label = re.compile("".join(rf"{re.escape(p)}(?!\S)|" for p in phrases) + r"\S+")

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        return self.look_up(self._label.findall(tidy_text(text)), notices)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._symbols_of(ids))
