"""Guides for aligning frames with tokens: priors, attention penalties, and the length CTC needs.

The priors are from Badlani et al., "One TTS alignment to rule them all", 2021. BB(k; n, a, b) is
the probability of k successes in n trials whose chance of success is drawn from Beta(a, b). Both
fill `out`, which is C-contiguous, float32 or float64, of shape (batch, frames, tokens) or larger.
What lies beyond an utterance's own frames and tokens is 0.

A penalty is 0 on the path that a decoder's attention should take, and 1 far from it.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxmill._base.arrays import Array, Span, span_of

_LARGEST_CACHED = 2**19  # cells of a prior: half a minute of speech

# The cubic spline through a unit impulse is (3√3 - 4)|x|³ - (3√3 - 3)x² + 1 for |x| ≤ 1, and
# smaller beyond. It is at least one half within this distance.
_HALF_WIDTH = float(sorted(np.roots([27**0.5 - 4, 3 - 27**0.5, 0, 0.5]).real)[1])


def exact_prior(frames: Array, tokens: Array, out: Array, *, extra_outcome: bool) -> None:
    """Cell (t, l) is BB(l; tokens - 1, t + 1, frames - t), so that each row sums to 1.

    With `extra_outcome` there are `tokens` trials, as in FastPitch, and the last outcome is lost.
    """
    from voxmill.dsp._kernels.alignment import beta_binomial

    beta_binomial(*_checked_sizes(frames, tokens, out), int(extra_outcome), out)


def interpolated_prior(
    frames: Array, tokens: Array, out: Array, *, extra_outcome: bool, grid: tuple[int, int]
) -> None:
    """Write FastPitch's interpolated prior, which is a different matrix from the exact one.

    It is the exact prior with time and text swapped, at sizes rounded to multiples of `grid`
    (halves to even), and stretched to (frames, tokens).
    """
    from voxmill.dsp._kernels.alignment import stretch

    heights, widths = (
        (step * np.maximum(1, np.rint((sizes + 1) / step))).astype(np.int64)
        for sizes, step in zip((frames, tokens), grid, strict=True)
    )
    spans = []
    for height, width in zip(heights.tolist(), widths.tolist(), strict=True):
        make = _cached_swapped_prior if height * width <= _LARGEST_CACHED else _swapped_prior
        spans.append(make(height, width, extra_outcome, out.dtype.char))
    tables = np.stack([[span.address for span in spans], heights, widths], axis=1)
    stretch(tables, *_checked_sizes(frames, tokens, out), out)


def _checked_sizes(frames: Array, tokens: Array, out: Array) -> tuple[Array, Array]:
    sizes = np.array([frames, tokens], np.int64)
    if sizes.shape[1] != len(out) or sizes.min() < 1 or (sizes.max(axis=1) > out.shape[1:]).any():
        raise ValueError(f"Priors of {frames} by {tokens} are empty, or do not fit {out.shape}.")
    return sizes[0], sizes[1]


def _swapped_prior(height: int, width: int, extra_outcome: bool, dtype: str) -> Span:
    from voxmill.dsp._kernels.simd import MOST_LANES

    swapped = np.empty((1, width, height), dtype)
    exact_prior(np.array([width]), np.array([height]), swapped, extra_outcome=extra_outcome)
    return span_of(np.concatenate([swapped[0].T.ravel(), np.zeros(MOST_LANES, dtype)]))


_cached_swapped_prior = lru_cache(maxsize=128)(_swapped_prior)


def guided_attention(rows: Array, columns: Array, out: Array, *, width: float, pad: float) -> None:
    """Fill a float32 batch. Cell (r, c) is 1 - exp(-(r / rows - c / columns)² / (2 width²)).

    Tachibana et al., "Efficiently trainable text-to-speech system based on deep convolutional
    networks with guided attention", 2018. Either axis may be time.
    """
    from voxmill.dsp._kernels.alignment import diagonal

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
    from voxmill.dsp._kernels.alignment import distance_from_boxes

    count = len(durations)
    ends = np.cumsum(durations, dtype=np.int64)
    positions = np.arange(tokens) * ((count - 1) / max(1, tokens - 1))
    low, high = np.arange(count) - _HALF_WIDTH, np.arange(count) + _HALF_WIDTH
    # The spline continues its ends, so there it is a step, which is one half midway.
    high[0], low[-1] = 0.5 + 1e-9, count - 1.5 - 1e-9
    low[0], high[-1] = -np.inf, np.inf
    left, right = positions.searchsorted(low), positions.searchsorted(high, "right")
    boxes = np.stack([ends - durations, ends, left, right], axis=1)
    out = np.ones((int(ends[-1]), tokens), np.float32)
    distance_from_boxes(boxes.astype(np.int64), looseness / 100 * sum(out.shape), out)
    return out


def per_decoder_step(mask: Array, reduction_factor: int) -> Array:
    """Return a mask of (frames, tokens) at a decoder's rate: the least of each step's frames."""
    if reduction_factor == 1:
        return mask
    steps: Array = np.minimum.reduceat(mask, np.arange(0, len(mask), reduction_factor))
    return steps


def ctc_steps(frames: Any, subsampling: int, field: int) -> Any:
    """Count a model's outputs, if each takes `field` frames and the next is `subsampling` later."""
    return np.maximum(0, (frames - field) // subsampling + 1)


def describe_misfit(labels: ArrayLike, frames: int, subsampling: int, field: int) -> str | None:
    """Say why the labels cannot fit the frames under CTC, or return None if they can.

    CTC needs a step for each label, and one more for a blank between two that are alike.
    """
    ids = np.asarray(labels)
    steps = ctc_steps(frames, subsampling, field)
    needed = len(ids) + np.count_nonzero(ids[1:] == ids[:-1])
    if needed <= steps:
        return None
    return (
        f"under CTC its {len(ids):,} labels need {needed:,} steps, and its {frames:,} frames give "
        f"{steps:,}. Check the transcript, or subsample less"
    )
