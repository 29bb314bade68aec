"""Penalties that steer a decoder's attention: 0 on the path that it should take, and 1 far off."""

import numpy as np

from voxmill._base.arrays import Array

# The cubic spline through a unit impulse is (3√3 - 4)|x|³ - (3√3 - 3)x² + 1 for |x| ≤ 1, and
# smaller beyond. It is at least one half within this distance.
_HALF_WIDTH = float(sorted(np.roots([27**0.5 - 4, 3 - 27**0.5, 0, 0.5]).real)[1])


def guided_attention(rows: Array, columns: Array, out: Array, *, width: float, pad: float) -> None:
    """Fill a float32 batch. Cell (r, c) is 1 - exp(-(r / rows - c / columns)² / (2 width²)).

    Tachibana et al., "Efficiently trainable text-to-speech system based on deep convolutional
    networks with guided attention", 2018. Either axis may be time.
    """
    from voxmill.dsp._kernels.attention import diagonal

    sizes = np.array([rows, columns], np.int64)
    if sizes.shape[1] != len(out) or (sizes.max(axis=1) > out.shape[1:]).any():
        raise ValueError(f"Matrices of {rows} by {columns} do not fit {out.shape}.")
    diagonal(sizes[0], sizes[1], 1 / (2 * width**2), pad, out)


def forced_mask(durations: Array, tokens: int, *, looseness: float) -> Array:
    """Return TensorFlowTTS's forced-alignment mask, float32 of shape (frames, tokens).

    A cell is its squared distance from the aligned path, over that of a radius of `looseness`
    percent of frames plus tokens, and at most 1. If there are not as many durations as tokens, the
    path is stretched over the tokens: it is wherever a cubic spline through it reaches one half.
    """
    from voxmill.dsp._kernels.attention import distance_from_boxes

    count, ends = len(durations), np.cumsum(durations, dtype=np.int64)
    positions = np.arange(tokens) * ((count - 1) / max(1, tokens - 1))
    low, high = np.arange(count) - _HALF_WIDTH, np.arange(count) + _HALF_WIDTH
    # The spline continues its ends, so there it is a step, which is one half midway.
    high[0], low[-1] = 0.5 + 1e-9, count - 1.5 - 1e-9
    low[0], high[-1] = -np.inf, np.inf
    boxes = np.stack(
        [
            ends - durations,
            ends,
            positions.searchsorted(low),
            positions.searchsorted(high, "right"),
        ],
        axis=1,
    )
    out = np.ones((int(ends[-1]), tokens), np.float32)
    distance_from_boxes(boxes.astype(np.int64), looseness / 100 * sum(out.shape), out)
    return out


def per_step(mask: Array, reduction_factor: int) -> Array:
    """Return a mask of (frames, tokens) at a decoder's rate: the least of each step's frames."""
    if reduction_factor == 1:
        return mask
    steps: Array = np.minimum.reduceat(mask, np.arange(0, len(mask), reduction_factor))
    return steps
