"""The clip and the array that are to be explained."""

from functools import cached_property

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._resample import resample


class Clip:
    """One channel of audio, resampled once to each rate that is asked for."""

    def __init__(self, samples: Array, rate: int) -> None:
        self.samples, self.rate, self.seconds = samples, rate, len(samples) / rate
        self._resampled: dict[int, Array] = {}

    def at(self, rate: int) -> Array:
        if rate not in self._resampled:
            self._resampled[rate] = resample(self.samples, self.rate, rate)
        return self._resampled[rate]


class Target:
    """An array, read as (frames, bins).

    `values` leaves out a tail of equal frames, which may be padding. `total` counts them too.
    """

    def __init__(self, array: Array) -> None:
        self.whole: Array = np.ascontiguousarray(array, np.float64)
        self.total, self.bins = array.shape
        changing = np.flatnonzero((self.whole != self.whole[-1]).any(axis=1))
        frames = int(changing[-1]) + 1 if len(changing) else 0
        self.values = self.whole[: self.total if frames == self.total - 1 else frames]
        self.frames = len(self.values)

    @property
    def centred(self) -> bool:
        """Whether the bins' means are near 0, as after normalising each."""
        means, deviations = self.values.mean(axis=0), self.values.std(axis=0)
        return bool(self.values.min() < 0 and np.abs(means).mean() < 1.5 * deviations.mean())

    @cached_property
    def slack(self) -> Array:
        """How far each value may have been rounded, by the shortest type that holds them all."""
        fraction, exponent = np.frexp(self.whole)
        for bits, least in ((8, -125), (11, -13)):  # bfloat16 and float16
            if not (np.ldexp(fraction, bits) % 1).any():
                exponent = np.where(fraction == 0, least, np.maximum(exponent, least))
                return np.asarray(np.ldexp(0.5, exponent - bits))
        return np.asarray(np.ldexp(1.0, exponent - 24))

    @cached_property
    def live(self) -> Array:
        """Mark the values that no floor or ceiling has flattened."""
        live = np.ones(self.values.shape, bool)
        for extreme in (self.values.min(axis=0), self.values.max(axis=0)):
            ties = self.values == extreme
            live &= ~(ties & (ties.sum(axis=0) > 1))
        live &= self.values > self.values.min() + 8 * self.slack[: self.frames]
        return live


def spread(items: Array, most: int) -> Array:
    """Return at most so many of the items, evenly spaced, with the first and the last."""
    return items.take(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))
