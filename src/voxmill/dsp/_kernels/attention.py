"""Guided attention, and distances from an alignment's path."""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel
from voxmill.dsp._kernels.memory import finish_streaming, stream
from voxmill.dsp._kernels.simd import MOST_LANES, exp2, lanes, load, splat, store

_CACHED = 2**12  # values


@kernel
def diagonal(rows: Array, columns: Array, sharpness: float, pad: float, out: Array) -> None:
    """Write 1 - exp(-sharpness (r / rows - c / columns)²) in each corner, and `pad` around it.

    A few lines at a time are made in the cache, and then streamed out.
    """
    (_, height, stride), count = out.shape, lanes(out)
    lines = _CACHED // stride + 1
    block = np.empty(lines * stride + MOST_LANES, np.float32)
    places, one = np.empty(stride + MOST_LANES, np.float32), splat(out, 1)
    for i in range(len(out)):
        for c in range(len(places)):
            places[c] = c * rows[i]  # over a common denominator, differences are exact
        scale = -sharpness / math.log(2) / (rows[i] * columns[i]) ** 2
        for first in range(0, height, lines):
            last = min(first + lines, height)
            for r in range(first, last):
                start, used = (r - first) * stride, columns[i] if r < rows[i] else 0
                for c in range(0, used, count):  # what spills over is then overwritten
                    gap = load(places, c) - r * columns[i]
                    store(block, start + c, one - exp2(gap * gap * scale))
                for c in range(start + used, start + stride, count):
                    store(block, c, splat(out, pad))
            stream(out[i, first].ctypes.data, block.ctypes.data, 4 * (last - first) * stride)
    finish_streaming()


@kernel
def distance_from_boxes(boxes: Array, radius: float, out: Array) -> None:
    """Lower each cell to its squared distance from the nearest box, in units of `radius`.

    A box is its first row, the row after its last, and the same for its columns.
    """
    reach, scale = int(radius) + 1, 1 / radius**2
    across = np.empty(out.shape[1])
    for b in range(len(boxes)):
        top, bottom, left, right = boxes[b]
        if top == bottom or left >= right:
            continue
        first, last = max(0, left - reach), min(out.shape[1], right + reach)
        for c in range(first, last):
            across[c] = max(0, left - c, c + 1 - right) ** 2
        for r in range(max(0, top - reach), min(out.shape[0], bottom + reach)):
            line, down = out[r], max(0, top - r, r + 1 - bottom) ** 2
            for c in range(np.uint64(first), np.uint64(last)):
                value = np.float32((across[c] + down) * scale)
                line[c] = value if value < line[c] else line[c]
