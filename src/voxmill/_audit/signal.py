"""Measuring one clip. Levels are in dB of mean square, so a full-scale square wave has 0."""

from functools import cache

import numpy as np

from voxmill._audit.bandwidth import bandwidth_figures
from voxmill._audit.numbers import decibels
from voxmill._audit.sources import Sound
from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings
from voxmill.dsp._resample import resample

SKETCH = 64  # numbers that stand for a waveform
STEP = 0.02  # seconds between levels, and between pitches

# Pitch and sketches are taken at one low rate, which is cheap and makes clips comparable.
_LOW_RATE = 8000
_PITCH = PyinSettings(55, 880, _LOW_RATE, 480, round(STEP * _LOW_RATE), "0.9", resolution=0.25)
# In dB below the loudest tenth of a second, speech starts and ends above the first level. In
# between it may be as soft as the second, if that is well above the softest tenth.
_CLEAR, _SOFT, _ABOVE_NOISE = 20, 26, 6
_SHORTEST_SOUND = 0.07  # seconds. Less is a click
_LONGEST_GAP = 0.06  # seconds of each pause that count as speech
_LEAST_VOICED = 0.16  # seconds
_SIGNS = 2**16


def measure(sound: Sound) -> tuple[dict[str, float], Array]:
    """Return a clip's figures, by their columns' names, and its sketch."""
    samples, rate, channels = sound
    offset = samples.mean()
    centred = samples - offset if abs(offset) > 1e-4 else samples
    hop = min(len(centred), round(STEP * rate))
    blocks = centred[: len(centred) // hop * hop].reshape(-1, hop)
    power = np.einsum("ij,ij->i", blocks, blocks) / hop
    figures, speech = envelope_figures(power, hop / rate)
    low = resample(centred, rate, _LOW_RATE)
    pitch = pitch_track(low, _LOW_RATE)[: len(speech)]
    figures |= {
        "seconds": len(samples) / rate,
        "rate": rate,
        "offset": float(offset),
        "clipped": max(map(_clipped_share, channels or [samples])),
        **bandwidth_figures(centred, rate),
        "pitch": median_pitch(pitch[speech[: len(pitch)]], STEP),
    }
    if channels:
        loudest = max(channel.var() for channel in channels)
        # Where channels cancel, `samples` is only the loudest of them.
        mixed = min(centred.var(), np.mean(channels, axis=0).var())
        figures["cancelled"] = float(decibels(loudest) - decibels(mixed))
    return figures, sketch(low)


def envelope_figures(power: Array, step: float) -> tuple[dict[str, float], Array]:
    """Measure the mean squares of frames `step` seconds apart, and say which frames are speech."""
    width = min(len(power), max(1, round(0.1 / step)))
    smooth = np.convolve(power, np.full(width, 1 / width), "valid")
    loudest, softest = decibels(np.array([smooth.max(), smooth.min()]))
    levels = decibels(power) - loudest
    clear = _runs(levels >= -_CLEAR)
    lengths = clear[:, 1] - clear[:, 0]
    lasting = clear[lengths >= min(_SHORTEST_SOUND / step, lengths.max())]
    speech = levels >= np.clip(softest - loudest + _ABOVE_NOISE, -_SOFT, -_CLEAR)
    speech[: lasting[0, 0]] = speech[lasting[-1, 1] :] = False
    starts, ends = _runs(speech).T * step
    gaps = np.minimum(starts[1:] - ends[:-1], _LONGEST_GAP)
    return {
        "loudness": float(decibels(power[speech].mean())),
        "loudest": loudest,
        "range": loudest - softest,
        "lead": starts[0],
        "trail": len(power) * step - ends[-1],
        "speech": (ends - starts).sum() + gaps.sum(),
    }, speech


def _runs(mask: Array) -> Array:
    """Return the start and the end of each run of True, as (runs, 2)."""
    return np.flatnonzero(np.diff(np.concatenate([[False], mask, [False]]))).reshape(-1, 2)


def pitch_track(samples: Array, rate: int) -> Array:
    """Return pitch in Hz at the middle of each `STEP`, and 0 where unvoiced."""
    low, hop = resample(samples, rate, _LOW_RATE), _PITCH.hop_length
    pitch, voiced, _ = track_pitch(low, _PITCH, centre=hop // 2, frames=max(1, len(low) // hop))
    return np.asarray(pitch * voiced)


def median_pitch(track: Array, step: float) -> float:
    voiced = np.sort(track[track > 0])
    return float(voiced[len(voiced) // 2]) if len(voiced) * step >= _LEAST_VOICED else np.nan


def _clipped_share(samples: Array) -> float:
    """Count the samples at full scale, or piled up at a lower ceiling, as after a change of gain.

    Sound that is not clipped has fewer samples at its peak than in the 3% below that.
    """
    count = 0
    for peak, beyond in ((samples.max(), np.greater_equal), (samples.min(), np.less_equal)):
        near = np.abs(samples[beyond(samples, 0.97 * peak)])
        piled = int(np.count_nonzero(near >= 0.9995 * abs(peak)))
        if abs(peak) >= 0.999:
            count += int(np.count_nonzero(near >= 0.999))
        elif piled > max(3, len(near) - piled) and abs(peak) > 1e-3:
            count += piled
    return count / len(samples)


@cache
def _signs() -> Array:
    return np.where(random_bits(np.arange(_SIGNS), "sketch") & np.uint64(1), 1, -1).astype("f4")


def sketch(values: Array) -> Array:
    """Return a unit vector. Two signals' sketches correlate about as much as the signals do.

    This is the count sketch of Charikar, Chen and Farach-Colton: sums with random signs.
    """
    sums = np.zeros(SKETCH)
    for start in range(0, len(values), _SIGNS):
        part = values[start : start + _SIGNS]
        whole = len(part) // SKETCH * SKETCH
        rows, signs = (each[:whole].reshape(-1, SKETCH) for each in (part, _signs()))
        sums += np.einsum("ij,ij->j", rows, signs)
    return np.asarray(sums / (np.sqrt(np.square(sums).sum()) or 1))
