"""Beta-binomial priors, their bilinear stretching, guided attention, and distances from a path.

The priors' kernels fill all of `out`: matrix i is the corner (rows[i], columns[i]) of `out[i]`, and
the rest is 0.
"""

import math

import numba
import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.memory import finish_streaming, pointer, stream
from voxmill.dsp._kernels.simd import MOST_LANES, exp2, fma, lanes, load, splat, store

_CACHED = 2**12  # values


@kernel
def beta_binomial(rows: Array, columns: Array, extra_trials: int, out: Array) -> None:
    """Cell (r, k) is BB(k; columns - 1 + extra_trials, r + 1, rows - r)."""
    row = np.empty(out.shape[2] + 1)
    for i in range(len(out)):
        n, height = columns[i] - 1 + extra_trials, rows[i]
        matrix = out[i]
        flat = matrix.ravel()
        for k in range(len(flat)):
            flat[k] = 0
        for r in range((height + 1) // 2):
            scale = 1 / _unscaled_row(n, r + 1.0, np.float64(height - r), row)
            for k in range(columns[i]):  # swapping a and b mirrors the distribution
                matrix[height - 1 - r, k] = row[n - k] * scale
            for k in range(columns[i]):
                matrix[r, k] = row[k] * scale


@helper
def _unscaled_row(n: int, a: float, b: float, row: Array) -> float:
    """Write multiples of BB(k; n, a, b), and return their sum.

    They grow outwards from the mean by the ratio of neighbouring outcomes, so nothing overflows
    and no gamma function is needed.
    """
    middle = int(n * a / (a + b))
    row[middle] = total = value = 1.0
    for k in range(middle, n):
        value *= (n - k) * (k + a) / ((k + 1) * (n - k - 1 + b))
        row[k + 1] = value = value if value > 1e-300 else 0.0
        total += value
    value = 1.0
    for k in range(middle - 1, -1, -1):
        value *= (k + 1) * (n - k - 1 + b) / ((n - k) * (k + a))
        row[k] = value = value if value > 1e-300 else 0.0
        total += value
    return total


@kernel
def stretch(tables: Array, rows: Array, columns: Array, out: Array) -> None:
    """Interpolate each table to its matrix, corner on corner.

    `tables[i]` is the address, height and width of a table of `out`'s type, with MOST_LANES zeros
    after it. As in `scipy.ndimage.zoom`, a position that rounding puts past its edge gives 0.
    """
    _, padded_rows, stride = out.shape
    flat, count = out.ravel(), lanes(out)
    weights = np.empty((3, stride + MOST_LANES), out.dtype)
    near, far, line = weights[0], weights[1], weights[2]
    pieces = np.empty((stride, 2), np.int64)
    for i in range(len(out)):
        height, width = tables[i, 1], tables[i, 2]
        table = numba.carray(pointer(tables[i, 0], out), height * width + MOST_LANES)
        used = _plan_columns(width, columns[i], count, near, far, pieces)
        step = (height - 1) / (rows[i] - 1) if rows[i] > 1 else 0.0
        for r in range(rows[i]):
            top, above, below = _neighbours(r * step, height)
            start = (i * padded_rows + r) * stride
            # Vectors spill zeros past the last column, which is harmless except at the very end.
            inside = start + columns[i] + count <= len(flat)
            for piece in range(used):
                j, at = pieces[piece, 0], top * width + pieces[piece, 1]
                left = fma(load(table, at), above, load(table, at + width) * below)
                right = fma(load(table, at + 1), above, load(table, at + width + 1) * below)
                value = fma(left, load(near, j), right * load(far, j))
                if inside:
                    store(flat, start + j, value)
                else:
                    store(line, j, value)
            for j in range(0 if inside else columns[i]):
                flat[start + j] = line[j]
            _clear(flat, start + columns[i], start + stride)
        _clear(flat, (i * padded_rows + rows[i]) * stride, (i + 1) * padded_rows * stride)


@helper
def _clear(values: Array, start: int, stop: int) -> None:
    for k in range(np.uint64(start), np.uint64(stop)):
        values[k] = 0


@helper
def _neighbours(position: float, size: int) -> tuple[int, float, float]:
    """Return the first of the two cells around a position, and their weights."""
    first = min(int(position), size - 2)
    if position > size - 1:
        return first, 0.0, 0.0
    return first, 1 - (position - first), position - first


@helper
def _plan_columns(
    width: int, columns: int, count: int, near: Array, far: Array, pieces: Array
) -> int:
    """Cut a row into pieces of up to `count` columns that lie over consecutive table columns.

    The sizes are close, so most pieces fill a vector. Each is its first column and the table's.
    """
    used, step = 0, (width - 1) / (columns - 1) if columns > 1 else 0.0
    for j in range(columns):
        first, near[j], far[j] = _neighbours(j * step, width)
        along = j - pieces[used - 1, 0] if used else count
        if along == count or first != pieces[used - 1, 1] + along:
            pieces[used, 0], pieces[used, 1] = j, first
            used += 1
    for j in range(columns, len(near)):
        near[j] = far[j] = 0
    return used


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
