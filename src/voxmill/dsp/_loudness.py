"""Integrated loudness by ITU-R BS.1770-4, for one channel at any rate."""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._spectrogram import as_signal

_OFFSET = -0.691  # so that a tone of 997 Hz reads as its power
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET) / 10)
_RELATIVE_GATE = 0.1
_NEARLY_FULL = 1 - 1e-6  # a peak that rounding cannot take past full scale
# The analogue filters behind the standard's coefficients for 48 kHz, as B. De Man derived them.
_SHELF_HERTZ, _SHELF_Q, _SHELF_DB = 1681.974450955533, 0.7071752369554196, 3.999843853973347
_HIGH_PASS_HERTZ, _HIGH_PASS_Q = 38.13547087602444, 0.5003270373238773


def loudness(samples: Array, rate: int) -> float:
    """Return LUFS, or minus infinity for a signal that stays under the gate of -70."""
    return _gated(_block_powers(samples, rate))


def set_loudness(samples: Array, rate: int, target: float) -> Array:
    """Scale a signal to `target` LUFS, or as near as leaves its peak within full scale.

    One that has no loudness is returned as it is.
    """
    powers, gain = _block_powers(samples, rate), 1.0
    for _ in range(3):  # a gain moves blocks across the absolute gate
        if (found := _gated(powers * gain**2)) == -math.inf:
            return samples
        gain *= 10 ** ((target - found) / 20)
    peak = max(samples.max(), -samples.min())
    fits = gain * float(peak) <= _NEARLY_FULL
    return np.asarray(samples * np.float32(gain) if fits else samples / peak)


def _block_powers(samples: Array, rate: int) -> Array:
    """Return the weighted power of each whole 400 ms, 100 ms apart; a shorter signal is one."""
    from voxmill.dsp._kernels.loudness import filtered_energies

    edges, steps = np.arange(len(samples) * 10 // rate + 1, dtype=np.int64) * rate // 10, 4
    if len(edges) <= steps:
        edges, steps = np.array([0, len(samples)], np.int64), 1
    energies = np.empty(len(edges) - 1)
    filtered_energies(as_signal(samples, "float32"), k_weighting(rate), edges, energies)
    return np.asarray(
        np.convolve(energies, np.ones(steps), "valid") / (edges[steps:] - edges[:-steps])
    )


def _gated(powers: Array) -> float:
    audible = powers[powers > _ABSOLUTE_GATE]
    if not len(audible):
        return -math.inf
    return _OFFSET + 10 * math.log10(audible[audible > _RELATIVE_GATE * audible.mean()].mean())


def k_weighting(rate: int) -> Array:
    """Return b0, b1, b2, a1, a2 of the shelf and of the high-pass filter."""
    directory = [1.0, 0.0, 0.0, 0.0, 0.0]
    if rate > 2 * _SHELF_HERTZ:
        k, a0, poles = _poles(_SHELF_HERTZ, _SHELF_Q, rate)
        high = 10 ** (_SHELF_DB / 20)
        band = high**0.4996667741545416 * k / _SHELF_Q
        zeros = (high + band + k * k, 2 * (k * k - high), high - band + k * k)
        directory = [*(b / a0 for b in zeros), *poles]
    _, a0, poles = _poles(_HIGH_PASS_HERTZ, _HIGH_PASS_Q, rate)
    gain = _poles(_HIGH_PASS_HERTZ, _HIGH_PASS_Q, 48000)[1] / a0  # the pass band's, at any rate
    return np.array([directory, [gain, -2 * gain, gain, *poles]])


def _poles(hertz: float, q: float, rate: int) -> tuple[float, float, tuple[float, float]]:
    """Take the bilinear transform of a resonance: its warped frequency, a0, and a1, a2 over a0."""
    k = math.tan(math.pi * hertz / rate)
    a0 = 1 + k / q + k * k
    return k, a0, (2 * (k * k - 1) / a0, (1 - k / q + k * k) / a0)
