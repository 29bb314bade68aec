"""Smaller ways to keep float32 values, and what each does to them."""

from typing import Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill.dsp._packing import MOST_STEPS, steps_of

Encoding = Literal["plain", "float16", "flac", "packed", "auto", "source", "link"]

# Those that may keep a clip's file, or only its place, and make the samples again at each read.
FROM_CLIP = ("auto", "source", "link")
LOSSLESS = ("plain", *FROM_CLIP)  # which all give the same values

FULL_SCALE = 2**15  # of FLAC's 16-bit samples
_LARGEST_HALF = float(np.finfo(np.float16).max)


def rounded(values: Array, encoding: Encoding, name: str, step: float = 0) -> Array:
    """Return the values that a store would give back. Packed ones are multiples of `step`.

    They are rounded as soon as they are computed, so that what is made from them is the same
    whether they were just computed or were read from the store.
    """
    if encoding in LOSSLESS:
        return values
    if encoding == "flac":
        steps: Array = np.clip(np.rint(values * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1)
        return steps / np.float32(FULL_SCALE) + np.float32(0)  # adding 0 turns -0 into 0
    peak = np.abs(values).max(initial=0)
    if encoding == "packed":
        if not peak <= MOST_STEPS * step:
            raise DataError(
                f"its {name} reaches {peak:g}, and with this max_error packed values end at "
                f"{MOST_STEPS * step:g}. Raise features.{name}.max_error, or set "
                f"features.{name}.stored_as=plain"
            )
        return steps_of(values, step).astype(np.float32) * np.float32(step) + np.float32(0)
    if peak > _LARGEST_HALF:
        raise DataError(
            f"its {name} reaches {peak:g}, and float16 ends at {_LARGEST_HALF:g}. "
            f"Set features.{name}.stored_as=plain"
        )
    return values.astype(np.float16).astype(np.float32)
