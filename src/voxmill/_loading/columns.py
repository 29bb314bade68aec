"""Columns of the index as a batch's fields: text as a list of strings, and numbers as an array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._loading.dataset import Dataset


class Columns:
    """Some columns of a dataset. The whole of each decides its type, so every batch has the same.

    Whole numbers are int64, and other numbers float32. An empty cell is "" among strings, and NaN
    among numbers, which are then float32.
    """

    def __init__(self, dataset: Dataset, names: Mapping[str, str]) -> None:
        """`names` has each column's name, by its key in a batch."""
        self._dataset, self.names = dataset, names
        self._numbers = {name: _as_numbers(dataset, name) for name in names.values()}

    def values(self, rows: Array) -> dict[str, Any]:
        return {key: self._cells(name, rows) for key, name in self.names.items()}

    def _cells(self, name: str, rows: Array) -> Array | list[Any]:
        if (numbers := self._numbers[name]) is not None:
            return np.asarray(numbers[rows])
        cells = self._dataset.column(name, rows)
        return list((cells.fill_null("") if _is_text(cells.type) else cells).to_pylist())


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _as_numbers(dataset: Dataset, name: str) -> Array | None:
    if _is_text(dataset.column(name, np.arange(0)).type):
        return None
    column = dataset.column(name)
    is_whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if is_whole and not column.null_count:
        return np.asarray(column, bool if pa.types.is_boolean(column.type) else np.int64)
    if is_whole or pa.types.is_floating(column.type):
        return np.asarray(column.cast(pa.float32(), safe=False))
    return None
