"""Class ids for the values in a column, such as emotions, accents or speakers."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError, UsageError
from voxmill._features.base import TEXT, Axis, Compute, Context, Inputs, StoredFeature, row_by_row
from voxmill._storage.reading import is_file_column

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")  # as pandas writes one in a column with gaps
_SHORTEST_WORD = 3  # letters
_EXACT_COLUMNS = ("id", "speaker")  # in which a store itself tells capitals from small letters


class LabelFeature(StoredFeature, frozen=True, kw_only=True):
    """The id of a row's class, which is its cell's place in `classes`.

    Classes that the recipe does not give are learnt from the corpus, by `_preparation/labels.py`.
    """

    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    needs_fit: ClassVar[bool] = True
    batch_settings: ClassVar[tuple[str, ...]] = ("learn_from", *StoredFeature.batch_settings)

    column: str = "label"
    classes: tuple[str | int, ...] | None = None
    match_case: bool | None = None
    learn_from: Literal["train", "all"] = "train"

    @property
    def is_scalar(self) -> bool:
        return True

    @property
    def ids(self) -> dict[str, int]:
        """Each class's id, by its name. There are none until they are learnt."""
        return {class_name(each): number for number, each in enumerate(self.classes or ())}

    def folded(self, name: str) -> str:
        """Return a name without its capitals, unless they are known to matter."""
        matters = self.column in _EXACT_COLUMNS if self.match_case is None else self.match_case
        return name if matters else name.casefold()

    def case_is_in_doubt(self, name: str) -> bool:
        """Say whether a capital may matter or not, as in the chords Am and AM, or m and M."""
        return self.match_case is None and len(name) < _SHORTEST_WORD

    def check(self, context: Context) -> None:
        if self.from_column:
            raise SettingError("from_column", "is for files. Name the labels' column in `column`.")
        if is_file_column(self.column):
            raise SettingError(
                "column", f"is {self.column!r}, which has files. Name one of labels."
            )
        names = [class_name(each) for each in self.classes or ()]
        if self.classes is not None and not (names and all(names)):
            raise SettingError("classes", "must name each class. To learn them, set it to none.")
        if len(ids := self.ids) < len(names):
            twice = next(name for number, name in enumerate(names) if ids[name] != number)
            raise SettingError("classes", f"has {twice!r} twice. Name each class once.")

    def axis(self, context: Context) -> Axis:
        return Axis("fixed", length=1)

    def columns(self) -> set[str]:
        return {self.column}

    def finder(self) -> Callable[[Any], int | None]:
        """Return a function from a cell to its class's id, or to None if there is no such class."""
        ids = self.ids
        in_any_case: dict[str, int | None] = {}
        for name, number in ids.items():
            if not self.case_is_in_doubt(name):
                key = self.folded(name)
                in_any_case[key] = None if key in in_any_case else number

        def find(cell: Any) -> int | None:
            name = class_name(cell)
            return ids[name] if name in ids else in_any_case.get(self.folded(name))

        return find

    def build(self, context: Context) -> Compute:
        name, find = context.name_of(self), self.finder()
        if self.classes is None:
            raise UsageError(
                f"features.{name} has no classes until a corpus is prepared. Use store.recipe."
            )

        def class_id(inputs: Inputs) -> Array:
            cell = inputs.cell(self.column)
            if (number := find(cell)) is None:
                raise DataError(f"its {self.column} is {cell!r:.60}, which is no class of {name}")
            return np.array([number], self.dtype)

        return row_by_row(class_id)


def class_name(cell: Any) -> str:
    """Spell a cell in one way, however it was typed. An empty one gives ""."""
    if cell is None or cell != cell:  # NaN
        return ""
    text = str(cell).lower() if isinstance(cell, bool) else str(cell)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def labels_of(context: Context) -> dict[str, LabelFeature]:
    """Return the features that are enabled and hold class ids."""
    return {n: each for n, each in context.features.items() if isinstance(each, LabelFeature)}
