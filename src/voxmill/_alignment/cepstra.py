"""What the aligner hears: cepstra with their differences, and three cues to a sound's class.

They are computed at the audio's own rate, and depend on no other clip. Frame t lasts from
sample `t * hop` to the next frame.
"""

from functools import cache

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill.dsp._cepstrum import Cepstrum
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import Spectrogram, bin_centres, mel_filters, window_weights

FRAMES_A_SECOND = 100
DIMENSIONS, CUES = 36, 3
LEAST_RATE = 6000

_LOWEST, _HIGHEST = 60, 7600  # Hz
_WINDOW = 0.02  # seconds
_BINS = 26
_FLOOR = 1e-7  # of the power of the clip's loud frames
_CUE_BANDS = (0, 450), (600, 2500), (3800, np.inf)  # Hz: of voicing, formants and friction
_CUE_RANGE = np.log(10) * 1.5, np.log(10) * 5.5  # 15 to 55 dB, from a cue's 0 to its 1


def highest_frequency(rate: int) -> int:
    """Return the top of the band that is heard at a rate, clear of a resampler's filter."""
    return min(_HIGHEST, int(0.475 * rate))


class Analyser:
    """A planned analysis, for clips at one rate."""

    def __init__(self, rate: int, highest: int) -> None:
        self.hop, span = round(rate / FRAMES_A_SECOND), round(rate * _WINDOW)
        fft = 2 ** (span - 1).bit_length()
        filters = mel_filters(
            rate=rate,
            fft=fft,
            bins=_BINS,
            fmin=_LOWEST,
            fmax=highest,
            scale="htk",
            equal_area=False,
        )
        framing = Framing(span, self.hop, (span - self.hop + 1) // 2)
        self.power = Spectrogram(framing, window_weights("hann", span), filters, fft=fft, power=2)
        self._cepstrum = Cepstrum(_BINS, DIMENSIONS // 3, 0)
        centres = bin_centres("htk", _LOWEST, highest, _BINS)
        firsts = np.minimum(centres.searchsorted([low for low, _ in _CUE_BANDS]), _BINS - 2)
        lasts = centres.searchsorted([high for _, high in _CUE_BANDS])
        self._bands = [slice(*band) for band in zip(firsts, lasts, strict=True)]

    def __call__(self, samples: Array) -> Array:
        """Return float32 of shape (frames, DIMENSIONS + CUES). The clip's gain changes nothing."""
        return self.of_power(self.power(samples))

    def of_power(self, power: Array) -> Array:
        """Return the same, given the clip's `power` in each mel band."""
        bands = np.stack([np.einsum("ij->i", power[:, band]) for band in self._bands])
        levels = np.sort(np.einsum("ij->i", power))
        loud = max(levels[int(0.95 * len(levels))], levels[-1] * 1e-4) / _BINS
        if not 1e-20 < loud < 1e20:
            raise DataError("its audio is silent, so it cannot be aligned. Replace the clip")
        cues = _cues(np.log(bands / loud + _FLOOR))
        cepstra = self._cepstrum(np.log(power / loud + np.float32(_FLOOR)))
        is_speech = np.clip(cues.max(axis=0) / 0.3 - 1, 1e-6, 1)
        cepstra -= np.einsum("i,ij->j", is_speech / is_speech.sum(), cepstra)
        slopes = _slopes(cepstra, 3)
        return np.concatenate([cepstra, slopes, _slopes(slopes, 2), cues.T], 1, dtype=np.float32)


analyser_for = cache(Analyser)


def _cues(levels: Array) -> Array:
    """Scale each band's log power, so that the clip's quiet frames have 0 and its loud ones 1."""
    ordered, count = np.sort(levels), levels.shape[1]
    quiet, loud = ordered[:, int(0.03 * count), None], ordered[:, int(0.95 * count), None]
    spread = np.clip(loud - quiet, *_CUE_RANGE)
    return np.asarray(np.clip(1 + (levels - loud) / spread, 0, 1.1), np.float32)


def _slopes(values: Array, reach: int) -> Array:
    """Return each column's slope, by least squares over `reach` frames on either side."""
    count = len(values)
    extended = np.concatenate([values[[0] * reach], values, values[[-1] * reach]])
    total = extended[reach + 1 :][:count] - extended[reach - 1 :][:count]
    for step in range(2, reach + 1):
        total += step * (extended[reach + step :][:count] - extended[reach - step :][:count])
    return np.asarray(total / np.float32(reach * (reach + 1) * (2 * reach + 1) / 3))
