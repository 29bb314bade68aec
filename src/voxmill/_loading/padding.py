"""The one padder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from voxmill._io.arrays import Array


def pad(arrays: Sequence[Array], dtype: DTypeLike, length: int | None = None) -> Array:
    """Stack arrays, each followed by zeros along its first axis, by default up to the longest."""
    length = max(map(len, arrays)) if length is None else length
    out = np.empty((len(arrays), length, *arrays[0].shape[1:]), dtype)
    for row, values in zip(out, arrays, strict=True):
        row[: len(values)] = values
        row[len(values) :] = 0
    return out


def fill_padding(padded: Array, lengths: Array, value: float) -> None:
    """Overwrite what follows each row's own values."""
    for row, length in zip(padded, lengths.tolist(), strict=True):
        row[length:] = value
