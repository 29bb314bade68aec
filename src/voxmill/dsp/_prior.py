"""The beta-binomial prior over alignments of frames to tokens.

Badlani et al., "One TTS alignment to rule them all", 2021. BB(k; n, a, b) is the probability of k
successes in n trials whose chance of success is drawn from Beta(a, b).

Both forms fill `out`, which is C-contiguous, float32 or float64, of shape (batch, frames, tokens)
or larger. What lies beyond an utterance's own frames and tokens is 0.
"""

from functools import lru_cache

import numpy as np

from voxmill._base.arrays import Array, Span, span_of

_LARGEST_CACHED = 2**19  # cells: half a minute of speech


def exact_prior(frames: Array, tokens: Array, out: Array, *, extra_outcome: bool) -> None:
    """Cell (t, l) is BB(l; tokens - 1, t + 1, frames - t), so that each row sums to 1.

    With `extra_outcome` there are `tokens` trials, as in FastPitch, and the last outcome is lost.
    """
    from voxmill.dsp._kernels.prior import beta_binomial

    beta_binomial(*_checked(frames, tokens, out), int(extra_outcome), out)


def interpolated_prior(
    frames: Array, tokens: Array, out: Array, *, extra_outcome: bool, grid: tuple[int, int]
) -> None:
    """Write FastPitch's interpolated prior, which is a different matrix from the exact one.

    It is the exact prior with time and text swapped, at sizes rounded to multiples of `grid`
    (halves to even), and stretched to (frames, tokens).
    """
    from voxmill.dsp._kernels.prior import stretch

    heights, widths = (
        (step * np.maximum(1, np.rint((sizes + 1) / step))).astype(np.int64)
        for sizes, step in zip((frames, tokens), grid, strict=True)
    )
    spans = [
        (_cached_table if h * w <= _LARGEST_CACHED else _table)(h, w, extra_outcome, out.dtype.char)
        for h, w in zip(heights.tolist(), widths.tolist(), strict=True)
    ]
    tables = np.stack([[span.address for span in spans], heights, widths], axis=1)
    stretch(tables, *_checked(frames, tokens, out), out)


def _checked(frames: Array, tokens: Array, out: Array) -> tuple[Array, Array]:
    sizes = np.array([frames, tokens], np.int64)
    if sizes.shape[1] != len(out) or sizes.min() < 1 or (sizes.max(axis=1) > out.shape[1:]).any():
        raise ValueError(f"Priors of {frames} by {tokens} are empty, or do not fit {out.shape}.")
    return sizes[0], sizes[1]


def _table(height: int, width: int, extra_outcome: bool, dtype: str) -> Span:
    from voxmill.dsp._kernels.simd import MOST_LANES

    swapped = np.empty((1, width, height), dtype)
    exact_prior(np.array([width]), np.array([height]), swapped, extra_outcome=extra_outcome)
    return span_of(np.concatenate([swapped[0].T.ravel(), np.zeros(MOST_LANES, dtype)]))


_cached_table = lru_cache(maxsize=128)(_table)
