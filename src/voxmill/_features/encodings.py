"""Smaller ways to keep float32 values, and what each does to them."""

from typing import Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError

Encoding = Literal["plain", "float16", "flac"]

FULL_SCALE = 2**15  # of FLAC's 16-bit samples
_LARGEST_HALF = float(np.finfo(np.float16).max)


def rounded(values: Array, encoding: Encoding, name: str) -> Array:
    """Return the values that a store would give back.

    They are rounded as soon as they are computed, so that what is made from them is the same
    whether they were just computed or were read from the store.
    """
    if encoding == "plain":
        return values
    if encoding == "flac":
        steps: Array = np.clip(np.rint(values * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1)
        return steps / np.float32(FULL_SCALE) + np.float32(0)  # adding 0 turns -0 into 0
    if (peak := np.abs(values).max(initial=0)) > _LARGEST_HALF:
        raise DataError(
            f"its {name} reaches {peak:g}, and float16 ends at {_LARGEST_HALF:g}. "
            f"Set features.{name}.stored_as=plain"
        )
    return values.astype(np.float16).astype(np.float32)
