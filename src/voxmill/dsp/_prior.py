"""The beta-binomial prior over alignments of frames to tokens.

Badlani et al., "One TTS alignment to rule them all", 2021. BB(k; n, a, b) is the probability of k
successes in n trials whose chance of success is drawn from Beta(a, b).
"""

from functools import lru_cache

import numpy as np

from voxmill._io.arrays import Array

_LARGEST_CACHED = 2**19  # cells: 4 MB, or half a minute of speech


def exact_prior(frames: int, tokens: int, out: Array, *, extra_outcome: bool) -> None:
    """Write BB(l; tokens - 1, t + 1, frames - t) to `out[t, l]`, so that each row sums to 1.

    With `extra_outcome` there are `tokens` trials, as in FastPitch, and the last outcome is lost.
    `out` is C-contiguous and may be larger than the prior; the rest of it is left alone.
    """
    from voxmill.dsp._kernels.prior import beta_binomial_rows

    if tokens:
        beta_binomial_rows(tokens - 1 + extra_outcome, frames, tokens, out)


def interpolated_prior(
    frames: int, tokens: int, out: Array, *, extra_outcome: bool, grid: tuple[int, int]
) -> None:
    """Write FastPitch's interpolated prior, which is a different matrix from the exact one.

    It is the exact prior with time and text swapped, at sizes rounded to multiples of `grid`,
    stretched to (frames, tokens).
    """
    from voxmill.dsp._kernels.prior import stretch

    height, width = (
        step * max(1, round((size + 1) / step))
        for size, step in zip((frames, tokens), grid, strict=True)
    )
    make = _cached_table if height * width <= _LARGEST_CACHED else _table
    stretch(make(height, width, extra_outcome), frames, tokens, out)


def _table(height: int, width: int, extra_outcome: bool) -> Array:
    swapped = np.empty((width, height))
    exact_prior(width, height, swapped, extra_outcome=extra_outcome)
    return np.ascontiguousarray(swapped.T)


_cached_table = lru_cache(maxsize=64)(_table)
