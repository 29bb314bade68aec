"""The one shared map of labels, and bi-graphemes.

The example's metric imports its own `LabelUtil`, and its main program may import either. So a map
that is loaded into one of the two shared objects serves both.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError
from voxmill._exchange.deepspeech import BI_GRAPHEME_MAP
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output
from voxmill._text.deepspeech import (
    GRAPHEMES,
    LabelEncoder,
    UnknownLabelError,
    cut_into_pairs,
    label_map_bytes,
    read_label_map,
    with_pairs,
)


class LabelUtil:
    """A map between symbols and ids. It is English until another is loaded."""

    def __init__(self) -> None:
        self._use(GRAPHEMES)

    @staticmethod
    @cache
    def getInstance() -> "LabelUtil":
        """Return the map that the generator and the iterators use."""
        return LabelUtil()

    def load_unicode_set(self, path: PathLike, *, unknown_pairs_as_letters: bool = False) -> None:
        self._use(read_label_map(path), unknown_pairs_as_letters)
        if self is LabelUtil.getInstance() and (theirs := _examples_own()) is not None:
            theirs.byIndex, theirs.byChar = self.byIndex, self.byChar
            theirs.count, theirs.unicodeFilePath = self.get_count(), path

    def _use(self, symbols: Sequence[str], as_letters: bool = False) -> None:
        self._encoder = LabelEncoder(symbols, unknown="letters" if as_letters else "reject")
        self.byIndex = {n: s for n, s in enumerate(symbols) if s not in LabelEncoder.marks}
        self.byChar = {symbol: number for number, symbol in self.byIndex.items()}

    def get_count(self) -> int:
        """Count the labels. A network has one more output, for the blank."""
        return len(self.byIndex)

    def get_blank_index(self) -> int:
        return 0

    def get_space_index(self) -> int:
        return self.convert_word_to_num(" ")[0]

    def convert_word_to_num(self, word: str) -> tuple[int, ...]:
        return self.convert_bi_graphemes_to_num(word)

    def convert_bi_graphemes_to_num(self, word: Sequence[str]) -> tuple[int, ...]:
        try:
            return tuple(self._encoder.ids_of([piece for piece in word if piece]))
        except UnknownLabelError as error:
            fix = ", or load it with unknown_pairs_as_letters=True" if error.is_pair else ""
            raise DataError(
                f"In the text {''.join(word)[:60]!r}, {error.args[0]} has no label. Fix the text, "
                f"or load a map that has it{fix}."
            ) from None

    def convert_num_to_word(self, num_list: Iterable[float]) -> str:
        """Return the text that ids spell. Blanks and padding give nothing."""
        return self._encoder.decode(int(number) for number in num_list)


def generate_bi_graphemes_label(label: str) -> list[str]:
    """Cut each word from the left into pieces of two characters. Each space is a piece."""
    return cut_into_pairs(label)


def generate_bi_graphemes_dictionary(label_list: Iterable[str]) -> None:
    """Write the map of these texts' pairs to resources/unicodemap_en_baidu_bi_graphemes.csv."""
    path = Path("resources", BI_GRAPHEME_MAP)
    Output("map of labels").write(path, label_map_bytes(with_pairs(GRAPHEMES, label_list)))


def labels_of(text: str, is_bi_graphemes: bool) -> tuple[int, ...]:
    """Return a text's ids, by whichever of the two shared maps was loaded last."""
    ours, theirs = LabelUtil.getInstance(), _examples_own()
    if getattr(theirs, "byIndex", ours.byIndex) is not ours.byIndex:
        ours.load_unicode_set(theirs.unicodeFilePath)
    return ours.convert_bi_graphemes_to_num(cut_into_pairs(text) if is_bi_graphemes else text)


def _examples_own() -> Any:
    """Return the example's shared object if the program has imported it, and otherwise None."""
    theirs = getattr(sys.modules.get("label_util"), "LabelUtil", LabelUtil)
    return None if theirs is LabelUtil else theirs.getInstance()
