"""Measuring one clip. Levels are in dB of mean square, so a full-scale square wave has 0."""

from functools import cache

import numpy as np

from voxmill._audit.sources import Sound
from voxmill._io.arrays import Array
from voxmill._io.hashing import random_bits
from voxmill.dsp._framing import Framing
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings
from voxmill.dsp._resample import resample
from voxmill.dsp._spectrogram import Spectrogram, window_weights

SKETCH = 64  # numbers that stand for a waveform
STEP = 0.02  # seconds between levels, and between pitches

# Pitch and sketches are taken at one low rate, which is cheap and makes clips comparable.
_LOW_RATE = 8000
_PITCH = PyinSettings(55, 880, _LOW_RATE, 480, round(STEP * _LOW_RATE), "0.9", resolution=0.25)
_LEAST_POWER = 1e-12
_SPEECH_RANGE = 26  # dB below the loudest tenth of a second
_SHORTEST_SOUND = 0.07  # seconds. Less is a click
_LONGEST_GAP = 0.06  # seconds of each pause that count as speech
_LEAST_VOICED = 0.16  # seconds
_FFT, _BANDS = 512, 64
_LOWEST_CLIFF = 2500  # Hz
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
        "bandwidth": _bandwidth(centred, rate),
        "pitch": median_pitch(pitch[speech[: len(pitch)]], STEP),
    }
    if channels:
        loudest = max(channel.var() for channel in channels)
        figures["cancelled"] = float(decibels(loudest) - decibels(centred.var()))
    return figures, sketch(low)


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(np.maximum(power, _LEAST_POWER)))


def envelope_figures(power: Array, step: float) -> tuple[dict[str, float], Array]:
    """Measure the mean squares of frames `step` seconds apart, and say which frames are speech."""
    width = min(len(power), max(1, round(0.1 / step)))
    smooth = np.convolve(power, np.full(width, 1 / width), "valid")
    top = smooth.max()
    speech = power >= top * 10 ** (-_SPEECH_RANGE / 10)
    edges = np.flatnonzero(np.diff(np.concatenate([[False], speech, [False]])))
    runs = edges.reshape(-1, 2)
    lengths = runs[:, 1] - runs[:, 0]
    lasting = np.flatnonzero(lengths >= min(_SHORTEST_SOUND / step, lengths.max()))
    starts, ends = runs[lasting[0] : lasting[-1] + 1].T * step
    gaps = np.minimum(starts[1:] - ends[:-1], _LONGEST_GAP)
    loudness, loudest, softest = decibels(np.array([power[speech].mean(), top, smooth.min()]))
    return {
        "loudness": loudness,
        "loudest": loudest,
        "range": loudest - softest,
        "lead": starts[0],
        "trail": len(power) * step - ends[-1],
        "speech": (ends - starts).sum() + gaps.sum(),
    }, speech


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
def _bands() -> Spectrogram:
    filters = np.arange(_FFT // 2 + 1) // (_FFT // 2 // _BANDS) == np.arange(_BANDS)[:, None]
    window = window_weights("blackman_symmetric", _FFT)
    return Spectrogram(Framing(_FFT, _FFT, 0), window, filters, reflect=False, power=2)


@cache
def _cliff_places(width: float) -> tuple[Array, Array]:
    """Return the bands where a cliff may start, and where a resampler's would then have ended."""
    edges = np.arange(max(3, int(_LOWEST_CLIFF / width)), _BANDS)
    clear = edges + 2 + edges // 8
    return edges[clear < _BANDS - 3], clear[clear < _BANDS - 3]


def _bandwidth(samples: Array, rate: int) -> float:
    """Return the frequency where the mean spectrum falls off a cliff for good, or half the rate.

    A dull voice or microphone fades away, and so has no such cliff.
    """
    if len(samples) < _FFT:
        return np.nan
    levels, width = decibels(_bands()(samples).mean(axis=0)), rate / 2 / _BANDS
    sums = np.concatenate([[0], np.cumsum(levels)])
    edges, clear = _cliff_places(width)
    below = (sums[edges] - sums[edges - 3]) / 3
    beside = (sums[clear + 3] - sums[clear]) / 3
    ceiling = np.maximum.accumulate(levels[::-1])[::-1][clear]
    drop = below - beside
    steep, lasting, deep = drop > 22, below - ceiling > 12, levels.max() - beside > 55  # dB
    cliffs = np.flatnonzero(steep & lasting & deep)
    if not len(cliffs):
        return rate / 2
    lowest = cliffs[cliffs - cliffs[0] == np.arange(len(cliffs))]  # a codec may add a higher one
    at = lowest[drop[lowest].argmax()]
    last = np.flatnonzero(levels[: clear[at]] > below[at] - drop[at] / 5)[-1]
    return float((last + 0.5) * width)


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
