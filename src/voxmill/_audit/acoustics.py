"""Measuring one clip: its levels, pitch, clipping, bandwidth, noise, voices and fingerprint.

Levels are in dB of mean square, so a full-scale square wave has 0.
"""

from typing import NamedTuple

import numpy as np

from voxmill._audit.bandwidth import bandwidth_figures
from voxmill._audit.clipping import clipped_share
from voxmill._audit.fingerprints import fingerprint
from voxmill._audit.noise import noise_figures
from voxmill._audit.pitches import median_pitch, pitch_track
from voxmill._audit.scales import LOW_RATE, STEP, decibels
from voxmill._audit.voices import second_voice_odds
from voxmill._base.arrays import Array
from voxmill.dsp._resample import resample

# In dB below the loudest tenth of a second, speech starts and ends above the first level. In
# between it may be as soft as the second, if that is well above the softest tenth.
_CLEAR, _SOFT, _ABOVE_NOISE = 20, 26, 6
_SHORTEST_SOUND = 0.07  # seconds. Less is a click
_LONGEST_GAP = 0.06  # seconds of each pause that count as speech


class Audio(NamedTuple):
    """A decoded clip."""

    samples: Array  # the mean of the channels, as `prepare` takes it
    rate: int
    channels: tuple[Array, ...] = ()  # the first two, if there are several


def measure_audio(audio: Audio) -> tuple[dict[str, float], Array]:
    """Return a clip's figures, by their names in `Measurements`, and its fingerprint."""
    samples, rate, channels = audio
    offset = samples.mean()
    centred = samples - offset if abs(offset) > 1e-4 else samples
    hop = min(len(centred), round(STEP * rate))
    blocks = centred[: len(centred) // hop * hop].reshape(-1, hop)
    power = np.einsum("ij,ij->i", blocks, blocks) / hop
    figures, speech = envelope_figures(power, hop / rate)
    low = resample(centred, rate, LOW_RATE)
    pitch = pitch_track(low, LOW_RATE)[: len(speech)]
    figures |= {
        "seconds": len(samples) / rate,
        "rate": rate,
        "offset": float(offset),
        "clipped": max(clipped_share(channel, rate) for channel in channels or [samples]),
        **bandwidth_figures(centred, rate),
        **noise_figures(centred, rate, low),
        "pitch": median_pitch(pitch[speech[: len(pitch)]], STEP),
    }
    if "reverberation" in figures:
        figures["second_voice"] = second_voice_odds(
            low, power, snr=figures["snr"], reverberation=figures["reverberation"]
        )
    if channels:
        loudest = max(channel.var() for channel in channels)
        # Where channels cancel, `samples` is only the loudest of them.
        mixed = min(centred.var(), np.mean(channels, axis=0).var())
        figures["cancelled"] = float(decibels(loudest) - decibels(mixed))
    return figures, fingerprint(low)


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
