"""Columns of the index as a batch's fields: text as a list of strings, and numbers as an array."""

from collections.abc import Sequence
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

    def __init__(self, dataset: Dataset, names: Sequence[str]) -> None:
        self._dataset = dataset
        self._numbers = {name: _as_numbers(dataset.column(name)) for name in names}

    def values(self, rows: Array) -> dict[str, Any]:
        return {name: self._cells(name, rows) for name in self._numbers}

    def _cells(self, name: str, rows: Array) -> Array | list[Any]:
        if (numbers := self._numbers[name]) is not None:
            return np.asarray(numbers[rows])
        cells = self._dataset.column(name, rows)
        is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        return list((cells.fill_null("") if is_text else cells).to_pylist())


def _as_numbers(column: pa.Array) -> Array | None:
    is_whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if is_whole and not column.null_count:
        return np.asarray(column, bool if pa.types.is_boolean(column.type) else np.int64)
    if is_whole or pa.types.is_floating(column.type):
        return np.asarray(column.cast(pa.float32(), safe=False))
    return None
