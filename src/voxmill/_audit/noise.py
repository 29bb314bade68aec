"""Measuring a clip's noise and reverberation, from how the levels of narrow bands rise and fall.

The ratio of signal to noise is the speech's mean power over the whole clip, pauses included, to the
noise's. Digital silence at either end is no part of the clip. Every frequency counts alike, but
many good recordings have rumble that can hardly be heard, most of it below 50 Hz. So `snr` counts
no more noise below `RUMBLE` than pink noise would have there, and `snr_with_rumble` counts it all.

Two small regressions turn the levels' statistics into figures. Both were fitted, with Huber's
loss, to 589 clips of public corpora with noise and rooms added. A clip without the fault only had
to come out as good.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._audit.scales import LOW_RATE, decibels, evenly
from voxmill._base.arrays import Array
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import Spectrogram, window_weights

SHORTEST = 1.1  # seconds. A shorter clip may be all vowels, which are as steady as noise
RUMBLE = 110  # Hz, where the first `_RUMBLE_BANDS` end

_FFT, _HOP = 256, 128  # at LOW_RATE
_EDGES = (0, 2, 3, 4, 6, 8, 11, 14, 18, 23, 29, 36, 45, 56, 70, 87, 104, 120)  # of bands, in bins
_RUMBLE_BANDS = 3
_PINK_OCTAVES = np.diff(np.log2(np.array(_EDGES[_RUMBLE_BANDS:10]) - 0.5))  # of bands, to 700 Hz
_FIRST_VOICE_BAND = 4  # from 170 Hz
_LOWER = 6  # of the voice's bands, which end at 900 Hz
_DIGITAL_SILENCE = 10 ** (-115 / 10)  # less than the rounding to 16 bits leaves
_ENDS = 2  # frames, which may hold some of that silence
_QUANTILES = (0.02, 0.1, 0.2, 0.95)  # of a band's levels: the lowest, its floor, soft ones, peaks
_MAY_NOT_PAUSE = 3  # seconds, which a speaker may fill
_EVEN = 6  # dB from the lowest levels to the soft ones, at most, in steady noise
_LAG = 6  # frames over which a level's fall is measured: 96 ms
_DEEPEST = 45  # dB below a band's peaks. Anything lower is as good as silence
_SHALLOWEST = 9  # dB. With less between floor and peaks, no decay can be seen
_TREBLE_FRAMES = 160  # at most. With a few dozen, chance moves the ratio by a decibel
_LEAST_RATIO, _MOST_RATIO = 1e-2, 1e8  # of speech to noise


class _Dynamics(NamedTuple):
    """How the level of each of the voice's bands behaves, in dB."""

    depth: Array  # from its floor to its peaks
    unevenness: Array  # of its floor: from the 2nd percentile to the 20th
    mean_fall: Array  # where it falls from well above its floor
    median_fall: Array  # of all changes. It is positive if sounds start faster than they end
    fastest_fall: Array  # the 98th percentile


def noise_figures(samples: Array, rate: int, low: Array) -> dict[str, float]:
    """Return the ratios of signal to noise, and `reverberation`, as far as they can be told.

    `samples` have a mean of 0, and `low` is the same at `LOW_RATE`.
    """
    if len(low) < SHORTEST * LOW_RATE:
        return {}
    bands = _spectrogram(_EDGES, _HOP)(low)
    # A resampler rings at the ends of a constant, which is what centred silence is.
    sounding = 1 + np.flatnonzero(bands[1:-1, _FIRST_VOICE_BAND:].sum(axis=1) > _DIGITAL_SILENCE)
    if not len(sounding) or (sounding[-1] - sounding[0]) * _HOP < SHORTEST * LOW_RATE:
        return {}
    first, stop = sounding[0] + _ENDS, sounding[-1] + 1 - _ENDS
    kept = np.ascontiguousarray(bands[first:stop].T)
    power = (kept[:, :-2] + kept[:, 1:-1] + kept[:, 2:]) / 3  # (bands, frames)
    levels = decibels(power)
    spread = quantiles(levels, *_QUANTILES)
    dynamics = _dynamics(levels[_FIRST_VOICE_BAND:], spread[:, _FIRST_VOICE_BAND:])

    hop = _HOP * rate / LOW_RATE
    clip = samples[round(first * hop) : round((stop + 1) * hop)]
    seconds = len(clip) / rate
    pauses = np.argsort(levels[_RUMBLE_BANDS:].sum(axis=0))[: power.shape[1] // 3]
    mean = power.mean(axis=1)
    noise = np.minimum(10 ** (_noise_levels(spread, dynamics, seconds) / 10), mean)
    noise[0] = power[0, pauses].mean()  # which drifts too slowly to have a floor
    treble = _treble_noise(clip, rate, (pauses[evenly(len(pauses), _TREBLE_FRAMES)] + 2) * hop)
    treble_speech = np.einsum("i,i", clip, clip) / len(clip) - mean.sum() - treble
    speech = (mean - noise)[1:].sum() + max(treble_speech, 0)
    rumble, rest = noise[:_RUMBLE_BANDS].sum(), noise[_RUMBLE_BANDS:].sum() + treble
    figures = {
        "snr": _snr(speech, rest + min(rumble, _pink_rumble(noise, seconds))),
        "snr_with_rumble": _snr(speech, rest + rumble),
        "snr_above_rumble": _snr(speech, rest),
    }
    if dynamics.depth.mean() >= _SHALLOWEST:
        figures["reverberation"] = _reverberation_time(dynamics)
    return figures


def _snr(speech: float, noise: float) -> float:
    return float(10 * np.log10(min(max(speech / noise, _LEAST_RATIO), _MOST_RATIO)))


def _pink_rumble(noise: Array, seconds: float) -> float:
    """Return the power below `RUMBLE` of the loudest pink noise that fits under the bands above.

    Pink noise has the same power in every octave, down to one cycle in the clip.
    """
    an_octave = noise[_RUMBLE_BANDS:][: len(_PINK_OCTAVES)] / _PINK_OCTAVES
    return float(an_octave.min() * np.log2(RUMBLE * seconds))


def _noise_levels(spread: Array, dynamics: _Dynamics, seconds: float) -> Array:
    """Return the mean level of each band's noise, given each band's `_QUANTILES`.

    Steady noise is close to the floor. Babble is above it, and shows by making the floor uneven
    and masking the falls of speech. A band that hum fills is even, whatever the others are.
    """
    lowest, floor, soft, _ = spread
    fitted = (
        21.17
        - 6.99 * np.log(dynamics.mean_fall).mean()
        + 0.475 * dynamics.unevenness.mean()
        - 0.139 * dynamics.depth.mean()
    )
    levels = floor + np.minimum(min(max(fitted, 0), 12), soft - lowest)
    if seconds < _MAY_NOT_PAUSE:  # so that an uneven floor may be the speech itself
        levels = np.where(soft - lowest > _EVEN, lowest, levels)
    return np.asarray(levels)


def _reverberation_time(dynamics: _Dynamics) -> float:
    """Return about the RT60 in seconds. No level can fall faster than a room lets it."""
    fitted = (
        3.706
        - 0.812 * np.log(dynamics.mean_fall[_LOWER:]).mean()
        + 0.145 * dynamics.median_fall[_LOWER:].mean()
        - 1.223 * np.log1p(dynamics.fastest_fall[:_LOWER]).mean()
        + 0.009 * dynamics.depth.mean()
    )
    return float(np.exp(fitted))


def _dynamics(levels: Array, spread: Array) -> _Dynamics:
    """Describe levels of shape (bands, frames), given each band's `_QUANTILES`."""
    lowest, floor, soft, peaks = spread
    levels = np.maximum(levels, peaks[:, None] - _DEEPEST)
    falls = levels[:, :-_LAG] - levels[:, _LAG:]
    clear = (levels[:, :-_LAG] > floor[:, None] + 10) & (falls > 0)
    median, fastest = quantiles(falls, 0.5, 0.98)
    return _Dynamics(
        depth=np.minimum(peaks - floor, _DEEPEST),
        unevenness=np.minimum(soft - lowest, 10),
        # One fall of 18 dB, as in a dry room, is counted too, for a band that has none.
        mean_fall=((falls * clear).sum(axis=1) + 18) / (clear.sum(axis=1) + 1),
        median_fall=median,
        fastest_fall=np.maximum(fastest, 0),
    )


def quantiles(rows: Array, *shares: float) -> Array:
    """Return (shares, rows), several times faster than NumPy's function does."""
    return np.asarray(np.sort(rows, axis=1)[:, [int(s * rows.shape[1]) for s in shares]].T)


def frames_at(samples: Array, centres: Array, length: int) -> Array:
    """Return (centres, length). A frame that would pass an end is moved inside."""
    starts = np.minimum(np.maximum(centres.astype(int) - length // 2, 0), len(samples) - length)
    return np.asarray(np.lib.stride_tricks.sliding_window_view(samples, length)[starts])


def _treble_noise(samples: Array, rate: int, pauses: Array) -> float:
    """Return the noise's power above the bands, from frames centred on these samples.

    Many of them hold a fricative, which is as quiet in the bands as a pause is.
    """
    first_bin = round(_EDGES[-1] * LOW_RATE / rate)
    if first_bin > _FFT // 2:
        return 0
    power = _spectrogram((first_bin, _FFT), _FFT)(frames_at(samples, pauses, _FFT).ravel())
    return float(quantiles(power.T, 1 / 8)[0, 0])


@cache
def _spectrogram(edges: tuple[int, ...], hop: int) -> Spectrogram:
    """Return a spectrogram of each band's share of the mean square."""
    bins, limits = np.arange(_FFT // 2 + 1), np.array(edges)[:, None]
    window = window_weights("hann", _FFT)
    scale = np.where(bins % (_FFT // 2), 2, 1) / (_FFT * np.square(window).sum())
    filters = ((limits[:-1] <= bins) & (bins < limits[1:])) * scale
    return Spectrogram(Framing(_FFT, hop, 0), window, filters, reflect=False, power=2)
