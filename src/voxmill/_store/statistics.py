"""Statistics that merge: the same values give the same figures, however they were divided up."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from voxmill._base.arrays import Array
from voxmill._recipes.recipe import Statistics


class Moments(msgspec.Struct, frozen=True):
    """Sums for each column. A sum is two floats: the rounded total, and what rounding lost."""

    count: int = 0
    sums: list[tuple[float, float]] = []
    squares: list[tuple[float, float]] = []
    min: list[float] = []
    max: list[float] = []

    def statistics(self, shape: tuple[int, ...], ddof: int) -> Statistics:
        figures = np.full((4, math.prod(shape)), np.nan)
        if self.count:
            mean, mean_square = (np.array(s)[:, 0] / self.count for s in (self.sums, self.squares))
            varies = np.less(self.min, self.max)
            variance = np.maximum(0, mean_square - mean**2) * varies
            std = np.sqrt(variance * self.count / max(1, self.count - ddof))
            figures = np.array([mean, std, self.min, self.max])
        figures.flags.writeable = False
        return Statistics(self.count, *(figures if shape else figures[:, 0].tolist()))


def measure(values: Array, lengths: Array, *, skip_zeros: bool) -> Moments:
    """Summarise utterances that lie end to end in `values`."""
    from voxmill.dsp._kernels.sums import column_moments
    from voxmill.dsp._spectrogram import as_signal

    frames = as_signal(values.reshape(len(values), -1), "float32")
    each = np.empty((len(lengths), 4, frames.shape[1]))
    count = column_moments(frames, lengths.astype(np.int64), skip_zeros, each)
    return _total(count, *each.transpose(1, 0, 2))


def merge(parts: Sequence[Moments]) -> Moments:
    """Join the moments of separate utterances."""
    parts = [part for part in parts if part.count]
    if not parts:
        return Moments()
    return _total(
        sum(part.count for part in parts),
        np.concatenate([np.transpose(part.sums) for part in parts]),
        np.concatenate([np.transpose(part.squares) for part in parts]),
        np.array([part.min for part in parts]),
        np.array([part.max for part in parts]),
    )


def _total(count: int, sums: Array, squares: Array, lows: Array, highs: Array) -> Moments:
    if not count:
        return Moments()
    low, high = lows.min(axis=0).tolist(), highs.max(axis=0).tolist()
    return Moments(count, _add_exactly(sums), _add_exactly(squares), low, high)


def _add_exactly(terms: Array) -> list[tuple[float, float]]:
    columns = terms.T.tolist()
    totals = [math.fsum(column) for column in columns]
    return [(t, math.fsum([*column, -t])) for t, column in zip(totals, columns, strict=True)]
