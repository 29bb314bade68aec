"""Changing the sample rate."""

from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError

MOST_SAMPLES = 2**28  # of one utterance: over four hours at 16 kHz, and a gigabyte in memory
# A result of over _LONG_RESULT samples may raise the rate only so many times, as from 8 to 96 kHz.
_LONG_RESULT = 600 * 48_000
_MOST_GROWTH = 12


def resample(samples: Array, source: float, target: float) -> Array:
    """Resample one channel with soxr's high-quality filter, as `librosa.resample` does.

    The result has ceil(n * target / source) samples.
    """
    if source == target:
        return samples
    length = int(resampled_length(len(samples), source, target))
    if length > MOST_SAMPLES:
        raise DataError(
            f"resampled from {source:,g} to {target:,g} Hz it would have over {MOST_SAMPLES:,} "
            "samples, the limit of one utterance. Cut it into segments"
        )
    if length > _LONG_RESULT and target > _MOST_GROWTH * source:
        raise DataError(
            f"resampled from {source:,g} to {target:,g} Hz it would last over "
            f"{_LONG_RESULT / target:,.0f} s, the limit of one utterance whose rate is "
            f"raised over {_MOST_GROWTH} times. Check its rate, or cut it into segments"
        )
    import soxr

    result: Array = soxr.resample(samples, source, target, quality="HQ")
    return result[:length] if len(result) >= length else np.pad(result, (0, length - len(result)))


def resampled_length(samples: Any, source: Any, target: float) -> Any:
    """Return the length of `resample`'s result. `samples` and `source` may be arrays."""
    return -(-samples * target // source)
