"""Sums over frames, in float64 and in a fixed order."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel


@kernel
def row_norms(frames: Array, out: Array) -> None:
    """Write the Euclidean norm of each row."""
    width = frames.shape[1]
    for t in range(len(frames)):
        a = b = c = d = 0.0  # four sums, so that none waits for the one before
        for i in range(width // 4):
            a += np.float64(frames[t, 4 * i]) ** 2
            b += np.float64(frames[t, 4 * i + 1]) ** 2
            c += np.float64(frames[t, 4 * i + 2]) ** 2
            d += np.float64(frames[t, 4 * i + 3]) ** 2
        for i in range(width - width % 4, width):
            a += np.float64(frames[t, i]) ** 2
        out[t] = np.sqrt((a + b) + (c + d))


@kernel
def column_moments(values: Array, lengths: Array, skip_zeros: bool, out: Array) -> int:
    """Summarise each run of `lengths[i]` rows of `values`, per column, and count the rows used.

    `out[i]` receives the sum, the sum of squares, the minimum and the maximum. `skip_zeros` leaves
    out the rows whose first value is 0.
    """
    width, start, used = values.shape[1], 0, 0
    for i in range(len(lengths)):
        total, squares, low, high = out[i, 0], out[i, 1], out[i, 2], out[i, 3]
        for j in range(width):
            total[j], squares[j], low[j], high[j] = 0.0, 0.0, np.inf, -np.inf
        for t in range(start, start + lengths[i]):
            if skip_zeros and values[t, 0] == 0:
                continue
            used += 1
            for j in range(width):
                value = np.float64(values[t, j])
                total[j] += value
                squares[j] += value * value
                low[j] = value if value < low[j] else low[j]
                high[j] = value if value > high[j] else high[j]
        start += lengths[i]
    return used
