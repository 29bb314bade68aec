"""Sums over frames and over bins, in a fixed order."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel
from voxmill.dsp._kernels.simd import fma, lanes, load, new_strip, splat, store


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


@kernel
def standardise_rows(
    batch: Array,
    lengths: Array,
    overall: bool,
    divide: bool,
    added_variance: float,
    added_std: float,
    pad: float,
) -> None:
    """Subtract each bin's mean over the first `lengths[i]` frames of `batch[i]`, in place.

    With `divide`, divide by the sample deviation too. With `overall`, all bins share both figures.
    The other frames become `pad`.
    """
    bins = batch.shape[2]
    mean, scale = np.empty(bins), np.empty(bins)
    for i in range(len(batch)):
        frames, count = batch[i], lengths[i] * (bins if overall else 1)
        mean[:] = scale[:] = 0
        for t in range(lengths[i]):
            for j in range(bins):
                mean[j] += frames[t, j]
        if overall:
            mean[:] = mean.sum()
        for j in range(bins):
            mean[j] /= count
        for t in range(lengths[i]):
            for j in range(bins):
                scale[j] += (frames[t, j] - mean[j]) ** 2
        if overall:
            scale[:] = scale.sum()
        for j in range(bins):
            std = np.sqrt(scale[j] / max(1, count - 1) + added_variance) + added_std
            scale[j] = 1 / std if divide and std > 0 else 1.0
        for t in range(lengths[i]):
            for j in range(bins):
                frames[t, j] = (frames[t, j] - mean[j]) * scale[j]
        frames[lengths[i] :] = pad


@kernel
def project(frames: Array, matrix: Array, out: Array) -> None:
    """Write `frames @ matrix`, less the last columns, which fill the matrix up to whole vectors."""
    count, width, weights = lanes(matrix), matrix.shape[1], matrix.ravel()
    row = new_strip(matrix, width // count).ravel()
    for t in range(len(frames)):
        for first in range(0, width, count):
            total = splat(matrix, 0)
            for j in range(frames.shape[1]):
                total = fma(load(weights, j * width + first), frames[t, j], total)
            store(row, first, total)
        for k in range(out.shape[1]):
            out[t, k] = row[k]
