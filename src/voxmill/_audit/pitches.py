"""A clip's pitch, roughly and cheaply."""

import numpy as np

from voxmill._audit.scales import LOW_RATE, STEP
from voxmill._base.arrays import Array
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings
from voxmill.dsp._resample import resample

_PITCH = PyinSettings(55, 880, LOW_RATE, 480, round(STEP * LOW_RATE), "0.9", resolution=0.25)
_LEAST_VOICED = 0.16  # seconds


def pitch_track(samples: Array, rate: int) -> Array:
    """Return pitch in Hz at the middle of each `STEP`, and 0 where unvoiced."""
    low = resample(samples, rate, LOW_RATE)
    hop = _PITCH.hop_length
    pitch, voiced, _ = track_pitch(low, _PITCH, centre=hop // 2, frames=max(1, len(low) // hop))
    return np.asarray(pitch * voiced)


def median_pitch(track: Array, step: float) -> float:
    voiced = np.sort(track[track > 0])
    return float(voiced[len(voiced) // 2]) if len(voiced) * step >= _LEAST_VOICED else np.nan
