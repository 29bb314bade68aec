"""Changes to a waveform: trimming, loudness, pre-emphasis, dither, noise and reverberation.

A signal is one channel of float32. Loudness is integrated as ITU-R BS.1770-4 says, at any rate.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64, random_bits
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import as_signal, frame_norms

_LEAST_POWER = 1e-10  # quieter frames count as this when trimming

_OFFSET = -0.691  # so that a tone of 997 Hz reads as its power
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET) / 10)
_RELATIVE_GATE = 0.1
_NEARLY_FULL = 1 - 1e-6  # a peak that rounding cannot take past full scale
# The analogue filters behind the standard's coefficients for 48 kHz, as B. De Man derived them.
_SHELF_HERTZ, _SHELF_Q, _SHELF_DB = 1681.974450955533, 0.7071752369554196, 3.999843853973347
_HIGH_PASS_HERTZ, _HIGH_PASS_Q = 38.13547087602444, 0.5003270373238773

_SILENT = 1e-20  # a norm that nothing is scaled up from
_BALANCED_RT60 = 0.5  # seconds, at which a synthetic room's echoes equal the direct sound in energy


def loud_span(
    samples: Array, *, db: float, frame: int, hop: int, reflect: bool, reference: float | None
) -> tuple[int, int]:
    """Return the samples from the first loud frame to the last, as `librosa.effects.trim` does.

    A centred frame is loud if its mean square is within `db` of the loudest frame's, or of the
    square of the amplitude `reference`. With no loud frame the span is empty.
    """
    padded = np.pad(samples, frame // 2, "reflect" if reflect else "constant")
    count = Framing(frame, hop, frame // 2).count(len(samples))
    frames = np.lib.stride_tricks.sliding_window_view(padded, frame)[::hop][:count]
    power = np.maximum(np.einsum("ij,ij->i", frames, frames) / frame, _LEAST_POWER)
    top = power.max() if reference is None else max(reference**2, _LEAST_POWER)
    loud = np.flatnonzero(power > top * 10 ** (-db / 10))
    if not len(loud):
        return 0, 0
    return int(loud[0]) * hop, min(len(samples), int(loud[-1] + 1) * hop)


def loudness(samples: Array, rate: int) -> float:
    """Return LUFS, or minus infinity for a signal that stays under the gate of -70."""
    return _gated_loudness(_block_powers(samples, rate))


def set_loudness(samples: Array, rate: int, target: float) -> Array:
    """Scale a signal to `target` LUFS, or as near as leaves its peak within full scale.

    A signal too quiet to have a loudness is returned as it is.
    """
    powers = _block_powers(samples, rate)
    gain = 1.0
    for _ in range(3):  # a gain moves blocks across the absolute gate
        if (found := _gated_loudness(powers * gain**2)) == -math.inf:
            return samples
        gain *= 10 ** ((target - found) / 20)
    peak = max(samples.max(), -samples.min())
    fits = gain * float(peak) <= _NEARLY_FULL
    return np.asarray(samples * np.float32(gain) if fits else samples / peak)


def _block_powers(samples: Array, rate: int) -> Array:
    """Return the weighted power of each 400 ms block, 100 ms apart. A shorter signal is one."""
    from voxmill.dsp._kernels.loudness import filtered_energies

    edges = np.arange(len(samples) * 10 // rate + 1, dtype=np.int64) * rate // 10
    steps = 4  # of 100 ms in a block
    if len(edges) <= steps:
        edges, steps = np.array([0, len(samples)], np.int64), 1
    energies = np.empty(len(edges) - 1)
    filtered_energies(as_signal(samples, "float32"), k_weighting(rate), edges, energies)
    sums = np.convolve(energies, np.ones(steps), "valid")
    return np.asarray(sums / (edges[steps:] - edges[:-steps]))


def _gated_loudness(powers: Array) -> float:
    audible = powers[powers > _ABSOLUTE_GATE]
    if not len(audible):
        return -math.inf
    return _OFFSET + 10 * math.log10(audible[audible > _RELATIVE_GATE * audible.mean()].mean())


def k_weighting(rate: int) -> Array:
    """Return b0, b1, b2, a1, a2 of the shelf and of the high-pass filter."""
    shelf = [1.0, 0.0, 0.0, 0.0, 0.0]
    if rate > 2 * _SHELF_HERTZ:
        k, a0, poles = _poles(_SHELF_HERTZ, _SHELF_Q, rate)
        high = 10 ** (_SHELF_DB / 20)
        band = high**0.4996667741545416 * k / _SHELF_Q
        zeros = (high + band + k * k, 2 * (k * k - high), high - band + k * k)
        shelf = [*(b / a0 for b in zeros), *poles]
    _, a0, poles = _poles(_HIGH_PASS_HERTZ, _HIGH_PASS_Q, rate)
    gain = _poles(_HIGH_PASS_HERTZ, _HIGH_PASS_Q, 48000)[1] / a0  # the pass band's, at any rate
    return np.array([shelf, [gain, -2 * gain, gain, *poles]])


def _poles(hertz: float, q: float, rate: int) -> tuple[float, float, tuple[float, float]]:
    """Take the bilinear transform of a resonance: its warped frequency, a0, and a1, a2 over a0."""
    k = math.tan(math.pi * hertz / rate)
    a0 = 1 + k / q + k * k
    return k, a0, (2 * (k * k - 1) / a0, (1 - k / q + k * k) / a0)


def l2_norm(samples: Array) -> float:
    return float(frame_norms(samples[None])[0])


def take_excerpt(samples: Array, length: int, position: float) -> Array:
    """Take `length` samples, from a position between 0 and 1. A shorter signal is looped."""
    if len(samples) >= length:
        start = int(position * (len(samples) - length + 1))
        return samples[start : start + length]
    start = int(position * len(samples))
    return np.tile(samples, -(-(start + length) // len(samples)))[start : start + length]


def preemphasise(samples: Array, share: float) -> Array:
    """Subtract so much of the previous sample from each but the first."""
    out = np.empty_like(samples)
    out[0] = 0
    np.multiply(samples[:-1], samples.dtype.type(share), out=out[1:])
    return np.subtract(samples, out, out=out)


def add_dither(samples: Array, std: float, seed: int) -> Array:
    """Add Gaussian noise that only the samples and the seed decide, by Box and Muller's method."""
    clip = hash64(as_signal(samples, "float32"))
    bits = random_bits(np.arange(-(-len(samples) // 2)), "dither", clip, seed)
    uniform = (bits.view(np.uint32).astype(np.float32) + np.float32(0.5)) * np.float32(2**-32)
    radius = np.sqrt(np.float32(-2) * np.log(uniform[0::2])) * np.float32(std)
    angle = uniform[1::2] * np.float32(2 * np.pi)
    noise = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
    return np.asarray(samples + noise[: len(samples)])


def add_noise(samples: Array, noise: Array, snr_db: float) -> Array:
    """Add noise of the same length, `snr_db` below the signal in energy. Silence adds nothing."""
    if (level := l2_norm(noise)) < _SILENT:
        return samples
    mixed: Array = noise * np.float32(l2_norm(samples) / level * 10 ** (-snr_db / 20))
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
    level = l2_norm(wet)
    return samples if level < _SILENT else wet * np.float32(l2_norm(samples) / level)


def room_response(rt60: float, rate: int, seed: int) -> Array:
    """Return an impulse, followed by white noise that falls by 60 dB in `rt60` seconds.

    The noise starts at the same level for any `rt60`, as in rooms of one size.
    """
    steps = np.arange(math.ceil(rt60 * rate))
    decay = math.log(1000)  # 60 dB
    noise = random_bits(steps, "room", seed).view(np.int64) / 2.0**63  # uniform; its power is 1/3
    level = math.sqrt(3 * 2 * decay / (_BALANCED_RT60 * rate))
    response: Array = (level * noise * np.exp(-decay / (rt60 * rate) * steps)).astype(np.float32)
    response[0] = 1
    return response


def _fast_length(least: int) -> int:
    """Return a length for an FFT that is a small odd number times a power of two."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))
