"""Telling whether a second voice talks at the same time as the first.

In each of up to 80 loud frames, the spectrum below 800 Hz is divided by its envelope, which
leaves a ripple with a peak at each harmonic. A pitch's salience is the ripple's mean product with a
cosine that peaks at its harmonics. A comb then cancels the most salient pitch. One voice leaves
little behind, and two leave peaks that belong to a second pitch.

A logistic regression weighs these signs. They overlap, so no weight means much alone.
It was fitted to 589 clips of public corpora, each alone, with another speaker 0 to 10 dB below it,
and with mild noise, rooms, clipping and shifts of pitch.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._audit.noise import frames_at, quantiles
from voxmill._audit.scales import LOW_RATE, STEP, decibels, evenly
from voxmill._base.arrays import Array
from voxmill.dsp._framing import Framing
from voxmill.dsp._projection import Projection
from voxmill.dsp._spectrogram import Spectrogram, window_weights

_FFT = 640  # at LOW_RATE: 80 ms, which parts the harmonics of two low voices
_BINS = np.arange(6, 65)  # 75 to 800 Hz. Higher harmonics are smeared as the pitch moves
_PERIODS = np.arange(17, 129)  # in samples: 470 to 62 Hz
_ENVELOPE = 10  # bins on each side, whose mean is the envelope
_FLOOR = 0.003  # of a frame's greatest magnitude, added so that faint peaks do not count
_LOUD = 13  # dB below the clip's peaks, at most
_DEEPEST = 45  # dB below them. Anything lower is as good as silence
_FRAMES = 80
_CLEAN = 60  # dB of signal to noise. More says no more


class _Signs(NamedTuple):
    """What the loud frames show, and figures of the whole clip."""

    first: float  # the mean salience of the first pitch
    second: float  # the 85th percentile of that of the second
    second_spread: float  # its standard deviation, since another voice comes and goes
    stray_peaks: float  # the mean of the summed heights of the peaks that the comb leaves
    stray_share: float  # the same, as a share of all peaks'
    soft_level: float  # dB from the peaks to the 30th percentile. Another voice fills the pauses
    snr: float
    log_reverberation: float  # an echo of an earlier pitch is a second pitch too


_WEIGHTS = _Signs(
    first=-23.92,
    second=-178.3,
    second_spread=1524,
    stray_peaks=59.51,
    stray_share=-148.4,
    soft_level=0.09092,
    snr=-0.07334,
    log_reverberation=-4.118,
)
_INTERCEPT = -4.65


def second_voice_odds(low: Array, power: Array, *, snr: float, reverberation: float) -> float:
    """Return the natural logarithm of the odds of a second voice, if about half of clips had one.

    `low` is the clip at `LOW_RATE`, and `power` is the mean square of each `STEP`.
    """
    return float(_INTERCEPT + np.dot(_WEIGHTS, _signs(low, power, snr, reverberation)))


def _signs(low: Array, power: Array, snr: float, reverberation: float) -> _Signs:
    levels = decibels(power)
    levels -= _quantile(levels, 0.95)
    loud = np.flatnonzero(levels >= -_LOUD)
    ripple = _ripple(low, (loud[evenly(len(loud), _FRAMES)] + 0.5) * STEP * LOW_RATE)

    salience, combs, unrelated = _templates()
    saliences = salience(ripple)
    first, periods = saliences.max(axis=1), saliences.argmax(axis=1)
    comb = combs[periods]
    residue = ripple * comb
    residue -= comb * (residue.sum(axis=1) / comb.sum(axis=1))[:, None]
    second = (salience(residue) * unrelated[periods]).max(axis=1)

    inner = ripple[:, 1:-1]
    peaks = inner * (inner > np.maximum(np.maximum(ripple[:, :-2], ripple[:, 2:]), 0))
    stray = (peaks * comb[:, 1:-1]).sum(axis=1)
    return _Signs(
        first=first.mean(),
        second=_quantile(second, 0.85),
        second_spread=second.std(),
        stray_peaks=stray.mean(),
        stray_share=(stray / (peaks.sum(axis=1) + 1e-3)).mean(),
        soft_level=max(_quantile(levels[loud[0] : loud[-1] + 1], 0.3), -_DEEPEST),
        snr=min(snr, _CLEAN),
        log_reverberation=np.log(reverberation + 0.1),
    )


def _quantile(values: Array, share: float) -> float:
    return float(quantiles(values[None], share)[0, 0])


def _ripple(low: Array, centres: Array) -> Array:
    """Return (frames, bins): cube roots of magnitudes, over their envelope, less 1."""
    spectrogram, envelope = _analysis()
    magnitudes = spectrogram(frames_at(low, centres, _FFT).ravel())
    roots = np.cbrt(magnitudes + (_FLOOR * magnitudes.max(axis=1, keepdims=True) + 1e-9))
    return np.asarray(roots / envelope(roots) - 1)


@cache
def _analysis() -> tuple[Spectrogram, Projection]:
    """Return a spectrogram of `_BINS`, and what smooths one into its envelope."""
    window, filters = window_weights("hann", _FFT), np.eye(_FFT // 2 + 1)[_BINS]
    near = np.abs(_BINS - _BINS[:, None]) <= _ENVELOPE
    return (
        Spectrogram(Framing(_FFT, _FFT, 0), window, filters, reflect=False),
        Projection(near / near.sum(axis=0)),
    )


@cache
def _templates() -> tuple[Projection, Array, Array]:
    """Return what gives each period's salience, combs as (periods, bins), and a mask of pairs.

    The mask is false where one period is nearly a multiple of the other, so may be the same voice.
    """
    cosines = np.cos(2 * np.pi * np.outer(_BINS, _PERIODS) / _FFT).astype(np.float32)
    ratios = np.maximum(_PERIODS / _PERIODS[:, None], _PERIODS[:, None] / _PERIODS)
    unrelated = np.abs(ratios - ratios.round()) >= 0.07 * np.sqrt(ratios.round())
    combs = np.ascontiguousarray(((1 - cosines.T) / 2) ** 2)
    return Projection(cosines / len(_BINS)), combs, unrelated
