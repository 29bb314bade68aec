"""Changing the sample rate."""

from functools import cache
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill.dsp._fft_tables import fft_tables
from voxmill.dsp._spectrogram import as_signal

MOST_SAMPLES = 2**28  # of one utterance: over four hours at 16 kHz, and a gigabyte in memory
# A result of over _LONG_RESULT samples may raise the rate only so many times, as from 8 to 96 kHz.
_LONG_RESULT = 600 * 48_000
_MOST_GROWTH = 12
_FACTORS = (2, 3)  # by which the kernel lowers a rate. For others soxr is not one fixed filter
_SIZE = 512  # of its transforms
_REACH = 96  # results each way, beyond which soxr's response is less than its rounding


def resample(samples: Array, source: float, target: float) -> Array:
    """Resample one channel with soxr's high-quality filter, as `librosa.resample` does.

    The result has ceil(n * target / source) samples. For a rate that falls to a half or a third,
    a kernel applies the same filter in less time, and differs only by rounding.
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
    if source / target in _FACTORS and samples.dtype == np.float32 and samples.ndim == 1:
        result = _decimate(samples, round(source / target))
    else:
        result = _with_soxr(samples, source, target)
    return result[:length] if len(result) >= length else np.pad(result, (0, length - len(result)))


def resampled_length(samples: Any, source: Any, target: float) -> Any:
    """Return the length of `resample`'s result. `samples` and `source` may be arrays."""
    return -(-samples * target // source)


def _with_soxr(samples: Array, source: float, target: float) -> Array:
    import soxr

    result: Array = soxr.resample(samples, source, target, quality="HQ")
    return result


def _decimate(samples: Array, factor: int) -> Array:
    from voxmill.dsp._kernels.decimation import decimate
    from voxmill.dsp._kernels.simd import MOST_LANES

    at_once = 2 * (_SIZE - 2 * _REACH) * MOST_LANES
    out = np.empty((len(samples) // (factor * at_once) + 1) * at_once, np.float32)
    decimate(as_signal(samples, "float32"), *_filter(factor), out)
    out[(len(samples) + factor // 2) // factor :] = 0  # soxr rounds its length, and is padded
    return out


@cache
def _filter(factor: int) -> tuple[Array, int, Array, Array, Array]:
    """Measure soxr's response to a sample in each phase, and return the kernel's arguments."""
    impulses = np.eye(factor, factor * _SIZE, factor * _SIZE // 2, np.float32)
    responses = np.array([_with_soxr(each, factor, 1) for each in impulses], np.float64)
    responses[:, np.abs(np.arange(_SIZE) - _SIZE // 2) > _REACH] = 0
    spectra = np.fft.fft(np.fft.ifftshift(responses, 1)) / _SIZE
    parts = np.stack([spectra.real, spectra.imag], 2).astype(np.float32)
    return parts, _REACH, *fft_tables(_SIZE, "float32")
