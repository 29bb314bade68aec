"""A replacement for k2's ragged tensors of two axes, and reading an archive of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, require
from voxmill._exchange.icefall import integers, read_archive
from voxmill._storage.paths import PathLike
from voxmill.compat._core import (
    Ragged,
    position_in,
)

torch = require("torch", "torch")


class RaggedTensor:
    """Rows of integers, with the attributes of k2's class that users of the loader read."""

    num_axes = 2

    def __init__(self, rows: Sequence[Sequence[int]] | Any) -> None:
        self._rows = ragged_of(rows, "rows")

    @property
    def dim0(self) -> int:
        return self._rows.rows

    @property
    def values(self) -> Any:
        return torch.tensor(self._rows.values)

    @property
    def shape(self) -> "RaggedTensor":
        return self

    def row_splits(self, axis: int = 1) -> Any:
        return torch.tensor(self._rows.bounds, dtype=torch.int32)

    def numel(self) -> int:
        return len(self._rows.values)

    def tolist(self) -> list[list[int]]:
        return [row.tolist() for row in np.split(self._rows.values, self._rows.bounds[1:])[:-1]]

    def __len__(self) -> int:
        return self.dim0

    def __getitem__(self, index: int) -> Any:
        row = position_in(self.dim0, index)
        return torch.tensor(self._rows.between(row, row + 1).values)

    def __repr__(self) -> str:
        return f"<RaggedTensor of {self.dim0:,} rows and {self.numel():,} values>"


def ragged_of(rows: Any, name: str) -> Ragged:
    """Take our ragged tensor, k2's, or a list of lists."""
    if isinstance(rows, Ragged):
        return rows
    if isinstance(rows, RaggedTensor):
        return rows._rows
    try:
        if isinstance(rows, Sequence):
            return Ragged.of(rows)
        bounds = vector_of(rows.shape.row_splits(1), name).astype(np.int64)
        ragged = Ragged(bounds, vector_of(rows.values, name))
        ragged.check(name)
    except (AttributeError, TypeError, ValueError, DataError) as error:
        raise UsageError(f"{name} is not a ragged tensor or a list of lists: {error}.") from None
    return ragged


def vector_of(values: Any, name: str) -> Array:
    return integers(np.asarray(values.cpu() if torch.is_tensor(values) else values), name)


def load_archive(filename: PathLike) -> dict[str, Any]:
    """Return what `torch.load` would: `words`, `sentences` and `sentence_lengths`."""
    words, sentences, lengths = read_archive(Path(filename))
    ragged = {"words": RaggedTensor(words), "sentences": RaggedTensor(sentences)}
    return ragged | {"sentence_lengths": torch.tensor(lengths)}
