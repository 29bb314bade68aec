"""The WORLD vocoder's pitch: DIO, and then StoneMask. The numbers are those of pyworld 0.3.5."""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._spectrogram import as_signal

_LOW_CUT_HERTZ = 50
_LOWEST_HERTZ = 40  # that StoneMask accepts
# Digital silence has no events, so the last pitch before it would be drawn across it. In WORLD the
# FFT's rounding fills it with events too close to be a pitch. Here this much of the peak does.
_DITHER = 1e-14


def world_pitch(samples: Array, *, rate: int, hop: int, fmin: float, fmax: float) -> Array:
    """Return float64 Hz, or 0 if unvoiced. Frame t is centred on `t * hop`."""
    from voxmill.dsp._kernels.stonemask import HARMONICS, refine

    rough = rough_pitch(samples, rate=rate, hop=hop, fmin=fmin, fmax=fmax)
    voiced = np.flatnonzero((rough > _LOWEST_HERTZ) & (rough <= rate / (2 * HARMONICS)))
    lengths = 2 * (1.5 * rate / rough[voiced] + 1).astype(np.int64) + 1  # three periods
    cycles, pitch = rough[voiced] / rate, np.zeros(len(rough))
    refine(_unrounded(samples), voiced * hop, lengths, lengths.max(initial=0), cycles)
    pitch[voiced] = cycles * rate
    return pitch


def rough_pitch(samples: Array, *, rate: int, hop: int, fmin: float, fmax: float) -> Array:
    """Return DIO's pitch, from two bands to an octave. `fmax` is at most half of `rate`."""
    from voxmill.dsp._kernels import dio

    # WORLD counts in milliseconds, and so may round away a frame on the very last sample.
    milliseconds = 1000 * hop / rate
    frames = int(1000 * len(samples) / rate / milliseconds) + 1
    pitch, best = np.zeros((2, frames))
    reach = int(0.5 + 1000 / milliseconds / fmin)
    if frames <= 4 * reach + 3:  # too few for one to be steady
        return np.asarray(pitch)

    tops = fmin * 2 ** (np.arange(1, 2 + int(math.log(fmax / fmin) / math.log(2) * 2)) / 2)
    estimates = np.full((4 * len(tops), frames), np.nan)
    dio.measure_intervals(
        _unrounded(samples),
        float(samples.sum(dtype=np.float64)) / (len(samples) + 1),
        _DITHER * max(float(samples.max()), -float(samples.min())),
        hop,
        2 * int(rate / _LOW_CUT_HERTZ + 0.5) + 2,
        (rate / tops / 2 + 0.5).astype(np.int64),
        np.full((len(estimates), dio.CARRIED), np.nan),
        np.zeros(len(estimates), np.int64),
        estimates,
    )
    bands = np.stack([np.maximum(tops / 2, fmin), np.minimum(tops, fmax)], axis=1)
    candidates = np.zeros((len(bands), frames))
    dio.choose_candidates(estimates, rate, bands, candidates, best)
    dio.join_contour(candidates, best, reach, np.zeros(frames, bool), pitch)
    return np.asarray(pitch)


def _unrounded(samples: Array) -> Array:
    return as_signal(samples, "float32" if samples.itemsize <= 4 else "float64")
