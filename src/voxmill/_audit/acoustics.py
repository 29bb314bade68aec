"""Measuring one clip: its levels, pitch, clipping and bandwidth, and a sketch of its waveform.

Levels are in dB of mean square, so a full-scale square wave has 0.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill.dsp._framing import Framing
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings
from voxmill.dsp._resample import resample
from voxmill.dsp._spectrogram import Spectrogram, window_weights

SKETCH_SIZE = 64  # numbers that stand for a waveform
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
_SIGNS = 2**16  # random signs in a sketch, after which they repeat

NARROW = 0.82  # of the bandwidth that is expected
_FFT, _BANDS = 512, 64
_LOWEST_CLIFF = 2500  # Hz
_OLD_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000)
_FINE_FFT = 2 * _FFT  # so that any frequency's image is near the middle of a bin
_COMPARED = 32  # frames
_ELSEWHERE = 0.5  # of the symmetry, at most, about any lower frequency
_MIRRORED = 0.2  # correlation. Speech has about 0, with a deviation of 0.03


class Audio(NamedTuple):
    """A decoded clip."""

    samples: Array  # the mean of the channels, as `prepare` takes it
    rate: int
    channels: tuple[Array, ...] = ()  # the first two, if there are several


def measure_audio(audio: Audio) -> tuple[dict[str, float], Array]:
    """Return a clip's figures, by their names in `Measurements`, and its sketch."""
    samples, rate, channels = audio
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
    low = resample(samples, rate, _LOW_RATE)
    hop = _PITCH.hop_length
    pitch, voiced, _ = track_pitch(low, _PITCH, centre=hop // 2, frames=max(1, len(low) // hop))
    return np.asarray(pitch * voiced)


def median_pitch(track: Array, step: float) -> float:
    voiced = np.sort(track[track > 0])
    return float(voiced[len(voiced) // 2]) if len(voiced) * step >= _LEAST_VOICED else np.nan


def _clipped_share(samples: Array) -> float:
    """Return the share of samples at full scale, or piled at a lower ceiling by a later gain.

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
    sums = np.zeros(SKETCH_SIZE)
    for start in range(0, len(values), _SIGNS):
        part = values[start : start + _SIGNS]
        whole = len(part) // SKETCH_SIZE * SKETCH_SIZE
        rows, signs = (each[:whole].reshape(-1, SKETCH_SIZE) for each in (part, _signs()))
        sums += np.einsum("ij,ij->j", rows, signs)
    return np.asarray(sums / (np.sqrt(np.square(sums).sum()) or 1))


def bandwidth_figures(samples: Array, rate: int) -> dict[str, float]:
    """Return the `bandwidth` in Hz, and whether what lies above it is `mirrored`.

    A good resampler leaves nothing above half the old rate. A crude one, such as linear
    interpolation, leaves a mirror image of what is below.
    """
    if len(samples) < _FFT:
        return {}
    power = _band_spectrogram()(samples)
    cliff = _cliff_frequency(decibels(power.mean(axis=0)), rate)
    old_rates = [old for old in _OLD_RATES if old / 2 < NARROW * cliff]
    louder = np.argsort(power[:, _BANDS // 8 :].sum(axis=1))[len(power) // 2 :]
    frames = samples[: len(power) * _FFT].reshape(-1, _FFT)[louder[evenly(len(louder), _COMPARED)]]
    mirror = _mirror_frequency(frames, rate, old_rates) if old_rates else None
    return {"bandwidth": mirror or cliff, "mirrored": mirror is not None}


@cache
def _band_spectrogram() -> Spectrogram:
    filters = np.arange(_FFT // 2 + 1) // (_FFT // 2 // _BANDS) == np.arange(_BANDS)[:, None]
    window = window_weights("blackman_symmetric", _FFT)
    return Spectrogram(Framing(_FFT, _FFT, 0), window, filters, reflect=False, power=2)


@cache
def _fine_spectrogram() -> Spectrogram:
    window = window_weights("hann", _FFT)
    filters = np.eye(_FINE_FFT // 2 + 1)
    framing = Framing(_FFT, _FFT, 0)
    return Spectrogram(framing, window, filters, fft=_FINE_FFT, power=2, floor=1e-12, log="ln")


def _mirror_frequency(frames: Array, rate: int, old_rates: list[int]) -> float | None:
    """Return half the first old rate about which the frames' spectra are symmetrical.

    Only the way that each slopes is compared, less its usual slope there. So neither the
    resampler's response nor a steady tone counts.
    """
    levels = _fine_spectrogram()(frames.ravel())
    slopes = levels[:, 2:] - levels[:, :-2]
    signs = np.sign(slopes - slopes.mean(axis=0))
    return next((old / 2 for old in old_rates if _is_mirror(signs, old / rate)), None)


def _is_mirror(signs: Array, ratio: float) -> bool:
    """Say whether slopes mirror about half the old rate, and nowhere else, as harmonics would."""
    whole = round(ratio * _FINE_FFT) - 2  # the sum of a slope's place and its image's
    start, stop = whole // 2 + 5, min(whole * 3 // 4, signs.shape[1])
    above = signs[:, start:stop]

    def symmetry(total: int) -> float:
        return -float((above * signs[:, total - start : total - stop : -1]).mean())

    own = symmetry(whole)
    return own > max(_MIRRORED, 10 / np.sqrt(above.size)) and all(
        abs(symmetry(total)) < _ELSEWHERE * own for total in range(stop, whole - 5)
    )


@cache
def _cliff_places(width: float) -> tuple[Array, Array]:
    """Return the bands where a cliff may start, and where a resampler's would then have ended."""
    edges = np.arange(max(3, int(_LOWEST_CLIFF / width)), _BANDS)
    clear = edges + 2 + edges // 8
    return edges[clear < _BANDS - 3], clear[clear < _BANDS - 3]


def _cliff_frequency(levels: Array, rate: int) -> float:
    """Return the frequency where the mean spectrum falls off a cliff for good, or half the rate.

    A dull voice or microphone fades away, and so has no such cliff.
    """
    width = rate / 2 / _BANDS
    sums = np.concatenate([[0], np.cumsum(levels)])
    edges, clear = _cliff_places(width)
    below = (sums[edges] - sums[edges - 3]) / 3
    beside = (sums[clear + 3] - sums[clear]) / 3
    ceiling = np.maximum.accumulate(levels[::-1])[::-1][clear]
    drop = below - beside
    # In dB, a cliff is steep, stays down, and ends far below the peak.
    cliffs = np.flatnonzero((drop > 22) & (below - ceiling > 12) & (levels.max() - beside > 55))
    if not len(cliffs):
        return rate / 2
    lowest = cliffs[cliffs - cliffs[0] == np.arange(len(cliffs))]  # a codec may add a higher one
    at = lowest[drop[lowest].argmax()]
    last = np.flatnonzero(levels[: clear[at]] > below[at] - drop[at] / 5)[-1]
    return float((last + 0.5) * width)


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(np.maximum(power, 1e-12)))


def evenly(count: int, most: int) -> Array:
    """Return the starts of up to `most` equal parts of `range(count)`."""
    parts = min(count, most)
    return np.arange(parts) * count // max(1, parts)
