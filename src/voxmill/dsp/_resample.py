"""Changing the sample rate."""

import numpy as np

from voxmill._io.arrays import Array


def resample(samples: Array, source: float, target: float) -> Array:
    """Resample one channel with soxr's high-quality filter, as `librosa.resample` does.

    The result has ceil(n * target / source) samples.
    """
    if source == target:
        return samples
    import soxr

    result: Array = soxr.resample(samples, source, target, quality="HQ")
    length = int(-(-len(samples) * target // source))
    return result[:length] if len(result) >= length else np.pad(result, (0, length - len(result)))
