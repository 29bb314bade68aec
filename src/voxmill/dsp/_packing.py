"""A spectrogram as whole numbers of a step, in few bytes.

Each value has the one before it in time taken away. Each of those changes, in the order of frames
and then bins, has the change before it taken away. What is left is numbered 0, -1, 1, -2 as 0, 1,
2, 3, and filled up with zeros to whole groups of 16. Each group has its own number of low bits.

The bytes are the step as a float32, the number of frames as a uint32, and three streams that each
start on a byte and fill it from its lowest bit: four bits for each group's number; each value's low
bits; and for each value as many zeros as the rest of it counts, and a one.
"""

import struct
from typing import Any

import numpy as np

from voxmill._base.arrays import Array

MOST_STEPS = 2**22  # from 0, up to which a float32 tells each from the next
_HEADER = struct.Struct("<fI")


def steps_of(values: Array, step: float) -> Array:
    """Return the nearest whole numbers of a step, as floats."""
    return np.asarray(np.rint(np.divide(values, float(np.float32(step)), dtype=np.float64)))


def pack(values: Array, step: float) -> Array:
    """Return the bytes of a matrix, none of whose values is over `MOST_STEPS` steps from 0."""
    from voxmill.dsp._kernels import rice

    streams = rice.encode(steps_of(values, step).astype(np.int32).ravel(), values.shape[1])
    return np.concatenate([np.frombuffer(_HEADER.pack(step, len(values)), np.uint8), streams])


def unpack(data: Any, frames: int, bins: int, out: Array | None = None) -> Array:
    """Return the matrix in some bytes. Raises ValueError if they are not one of this shape."""
    from voxmill.dsp._kernels import rice

    streams = np.frombuffer(memoryview(data)[_HEADER.size :].toreadonly(), np.uint8)
    if len(data) >= _HEADER.size and frames * bins <= 8 * len(streams):
        step, stated = _HEADER.unpack_from(data)
        values = np.empty((frames, bins), np.float32) if out is None else out
        if stated == frames and rice.decode(streams, step, values):
            return values
    raise ValueError(f"a row is not {frames:,} packed frames")
