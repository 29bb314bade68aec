"""Noise and reverberation. Signals are one channel of float32, and keep their length."""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill.dsp._spectrogram import frame_norms

_SILENT = 1e-20  # a norm that nothing is scaled up from
_BALANCED_RT60 = 0.5  # seconds, at which a synthetic room's echoes equal the direct sound in energy


def norm(samples: Array) -> float:
    return float(frame_norms(samples[None])[0])


def stretch_of(sound: Array, length: int, place: float) -> Array:
    """Take `length` samples, from a place between 0 and 1. A shorter sound is looped."""
    if len(sound) >= length:
        start = int(place * (len(sound) - length + 1))
        return sound[start : start + length]
    start = int(place * len(sound))
    return np.tile(sound, -(-(start + length) // len(sound)))[start : start + length]


def add_noise(samples: Array, noise: Array, snr_db: float) -> Array:
    """Add noise of the same length, so far below the signal in energy. Silence adds nothing."""
    if (level := norm(noise)) < _SILENT:
        return samples
    mixed: Array = noise * np.float32(norm(samples) / level * 10 ** (-snr_db / 20))
    mixed += samples
    return mixed


def reverberate(samples: Array, response: Array) -> Array:
    """Convolve with an impulse response, keeping the signal's energy and its timing.

    The response's largest sample is taken as the direct sound. A silent one changes nothing.
    """
    direct = int(np.abs(response).argmax())
    if abs(response[direct]) < _SILENT:
        return samples
    response = response[: direct + len(samples)].astype(np.float64) / response[direct]
    size = _fast_length(len(samples) + len(response) - 1)
    spectrum = np.fft.rfft(samples.astype(np.float64), size) * np.fft.rfft(response, size)
    wet = np.fft.irfft(spectrum, size)[direct : direct + len(samples)].astype(np.float32)
    level = norm(wet)
    return samples if level < _SILENT else wet * np.float32(norm(samples) / level)


def room_response(rt60: float, rate: int, seed: int) -> Array:
    """Return an impulse, followed by white noise that falls by 60 dB in `rt60` seconds.

    The noise starts at the same level for any `rt60`, as in rooms of one size.
    """
    steps, decay = np.arange(math.ceil(rt60 * rate)), math.log(1000)
    noise = random_bits(steps, "room", seed).view(np.int64) / 2.0**63  # uniform; its power is 1/3
    level = math.sqrt(3 * 2 * decay / (_BALANCED_RT60 * rate))
    response: Array = (level * noise * np.exp(-decay / (rt60 * rate) * steps)).astype(np.float32)
    response[0] = 1
    return response


def _fast_length(least: int) -> int:
    """Return a length for an FFT that is a small odd number times a power of two."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))
