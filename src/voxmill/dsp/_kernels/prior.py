"""Beta-binomial probabilities, and bilinear stretching of a table of them."""

import numpy as np

from voxmill._io.arrays import Array
from voxmill.dsp._kernels.jit import kernel


@kernel
def beta_binomial_rows(trials: int, rows: int, columns: int, out: Array) -> None:
    """Write BB(k; trials, r + 1, rows - r) to `out[r, k]`, for k below `columns`.

    Each row grows outwards from its mean by the ratio of neighbouring outcomes and is then scaled
    to sum to 1, so nothing overflows and no gamma function is needed.
    """
    n = trials
    row = np.empty(n + 1)
    for r in range((rows + 1) // 2):
        a, b = r + 1.0, np.float64(rows - r)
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
        scale = 1 / total
        for k in range(columns):  # swapping a and b mirrors the distribution
            out[rows - 1 - r, k] = row[n - k] * scale
        for k in range(columns):
            out[r, k] = row[k] * scale


@kernel
def stretch(table: Array, rows: int, columns: int, out: Array) -> None:
    """Interpolate `table` to `out[:rows, :columns]`, corner on corner.

    As in `scipy.ndimage.zoom`, a position that rounding puts past the table's edge gives 0.
    """
    height, width = table.shape
    left = np.empty(columns, np.uint32)
    near, far = np.empty(columns), np.empty(columns)
    step = (width - 1) / (columns - 1) if columns > 1 else 0.0
    for j in range(columns):
        y = j * step
        left[j] = min(int(y), width - 2)
        far[j] = y - left[j] if y <= width - 1 else 0.0
        near[j] = 1 - far[j] if y <= width - 1 else 0.0
    blend = np.empty(width)
    step = (height - 1) / (rows - 1) if rows > 1 else 0.0
    for i in range(rows):
        x = i * step
        top = min(int(x), height - 2)
        below = x - top if x <= height - 1 else 0.0
        above = 1 - below if x <= height - 1 else 0.0
        upper, lower, target = table[top], table[top + 1], out[i]
        for j in range(width):
            blend[j] = upper[j] * above + lower[j] * below
        for j in range(columns):
            target[j] = blend[left[j]] * near[j] + blend[left[j] + np.uint32(1)] * far[j]
