"""Speed perturbation: which speed each utterance gets, and how long that makes it."""

from dataclasses import dataclass

import numpy as np

from voxmill._base.arrays import Array
from voxmill._features.batching import RowRandom
from voxmill.dsp._resample import resampled_length


@dataclass(frozen=True)
class Speeds:
    """Audio is resampled to `rate` as if it were at one of `sources`.

    A clip keeps its own speed if the one drawn would take it outside `least` to `most` samples.
    """

    rate: int
    sources: tuple[int, ...]
    least: int
    most: int

    def draw(self, samples: Array, row_random: RowRandom) -> tuple[Array, Array]:
        """Return the source rate and the new length of clips that have so many samples."""
        choices = (row_random.uniform("speed", 1)[0] * len(self.sources)).astype(np.int64)
        sources = np.array(self.sources, np.int64)[choices]
        lengths = resampled_length(samples.astype(np.int64), sources, self.rate)
        fits = (self.least <= lengths) & (lengths <= self.most)
        return np.where(fits, sources, self.rate), np.where(fits, lengths, samples)

    def longest(self, samples: Array) -> Array:
        """Return lengths that no draw exceeds."""
        slowest = min(self.rate, *self.sources)
        lengths = resampled_length(samples.astype(np.int64), slowest, self.rate)
        return np.asarray(np.minimum(lengths, self.most))
