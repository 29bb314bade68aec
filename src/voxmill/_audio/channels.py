"""From several channels to one."""

import numpy as np

from voxmill._base.arrays import Array

# Unrelated channels have a sum that is louder than any of them. One with under this share of the
# loudest's power comes of opposite phase: for two of one level, a correlation below -0.875.
_CANCELLED = 0.25


class Mixer:
    """Averages an utterance's channels, a block at a time, and notices if they cancel."""

    def __init__(self) -> None:
        self._count = 0
        self._moments: Array = np.zeros(1)  # the sum and that of squares, of each and of the mean

    def mean(self, block: Array) -> Array:
        """Take floats of shape (n, channels)."""
        if block.shape[1] == 1:
            return block[:, 0]
        # For stereo this is `block.mean(axis=1)` to the bit, and far faster.
        mean: Array = (0 + block[:, 0] + block[:, 1]) / 2 if block.shape[1] == 2 else block.mean(1)
        self._count += len(block)
        self._moments = self._moments + np.array([_moments(each) for each in (*block.T, mean)])
        return mean

    def survivor(self) -> int | None:
        """Return the loudest channel, if the mean of what has been mixed has lost its sound."""
        if not self._count:
            return None
        sums, squares = self._moments.T
        *powers, mixed = np.maximum(squares - sums**2 / self._count, 0)  # an offset is no sound
        cancels = mixed * len(powers) ** 2 < _CANCELLED * max(powers)
        return int(np.argmax(powers)) if cancels else None


def _moments(samples: Array) -> tuple[float, float]:
    return samples.sum(dtype=np.float64), np.einsum("i,i", samples, samples, dtype=np.float64)
