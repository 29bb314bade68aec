"""Spans of a sequence, held as an array of shape (spans, 2): each one's start, and its end."""

import numpy as np

from voxmill._base.arrays import Array


def runs(is_on: Array) -> Array:
    """Return the start and end of each run of true values."""
    return np.flatnonzero(np.diff(is_on, prepend=False, append=False)).reshape(-1, 2)


def joined(spans: Array, least_gap: int) -> Array:
    """Join the spans that are less than `least_gap` apart. They are in order of their starts."""
    if not len(spans):
        return spans
    ends = np.maximum.accumulate(spans[:, 1])
    is_apart = spans[1:, 0] - ends[:-1] >= least_gap
    return np.stack([spans[np.append(True, is_apart), 0], ends[np.append(is_apart, True)]], axis=1)


def totals(values: Array, spans: Array) -> Array:
    """Return the sum of the values in each span."""
    sums = np.append(0, np.cumsum(values, dtype=np.float64))
    return np.asarray(sums[spans[:, 1]] - sums[spans[:, 0]])


def length(spans: Array) -> int:
    return int(np.diff(spans).sum())


def covered(spans: Array, size: int) -> Array:
    """Return whether each place is in any of the spans."""
    starts, ends = np.clip(np.reshape(spans, (-1, 2)), 0, size).astype(np.int64).T
    edges = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.asarray(edges.cumsum()[:-1] > 0)
