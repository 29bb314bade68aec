"""Drawing one clip, whole: its waveform, spectrogram and pitch, with its tokens."""

import base64
import gzip
from functools import lru_cache
from typing import Any

import numpy as np

from voxmill._audit.acoustics import Audio
from voxmill._audit.measuring import Measurements
from voxmill._audit.pitches import pitch_track
from voxmill._audit.scales import decibels, evenly
from voxmill._base.arrays import Array
from voxmill._recognition.comparing import compare
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import Spectrogram, bin_centres, mel_filters, window_weights

_COLUMNS, _MOST_COLUMNS = 600, 2400  # of a picture of up to 30 s, and of any
_COLUMNS_A_SECOND = 20
_BINS = 96
_SHADES, _DEPTH = 32, 76  # and the dB that they span
_BRIGHTEST = -14  # dB in one band. It is fixed, so that a faint sound is drawn faint
_TICKS = (1000, 2000, 4000, 8000, 16000)  # Hz
_MOST_TOKENS = 2000


def details_of(
    found: Measurements, row: int, audio: Audio | None, *, as_stored: bool = False
) -> dict[str, Any]:
    """Return what can be shown of a row. `as_stored` draws a store's features, not its audio."""
    source = found.source
    details: dict[str, Any] = {"tokens": source.symbols(row)[:_MOST_TOKENS]}
    if row in found.heard:
        details["changes"] = compare(found.texts[row], found.heard[row])[1]
    if row in source.problems and audio is None:
        return details
    stored = source.stored_levels(row) if as_stored or audio is None else None
    pitch = source.stored_pitch(row) if as_stored or audio is None else None
    if audio is None and stored is None:
        return details
    seconds = len(audio.samples) / audio.rate if audio else source.table["seconds"][row].as_py()
    columns = int(np.clip(_COLUMNS_A_SECOND * seconds, _COLUMNS, _MOST_COLUMNS))
    if audio is not None:
        details["wave"] = _outline(audio.samples, columns)
    if stored is not None:
        levels, centres = stored[0], stored[1].centres(source.settings)
        brightest = max(levels.max(), levels.min() + _DEPTH)  # since its scale is its own
    else:
        assert audio is not None
        spectrogram, centres = _spectrogram(audio.rate, is_long=columns == _MOST_COLUMNS)
        levels, brightest = decibels(spectrogram(audio.samples)), _BRIGHTEST
        pitch = pitch_track(audio.samples, audio.rate) if pitch is None else pitch
    if pitch is not None:
        details["pitch"] = np.rint(pitch[evenly(len(pitch), columns)]).astype(int).tolist()
    return details | {"seconds": seconds, **_picture(levels - brightest, centres, columns)}


def packed(data: bytes) -> str:
    """Return what the page's `unpack` undoes."""
    return base64.b64encode(gzip.compress(data, 4, mtime=0)).decode()


@lru_cache(16)
def _spectrogram(rate: int, *, is_long: bool) -> tuple[Spectrogram, Array]:
    """Return what gives each band's mean square, and the bands' frequencies."""
    fft = 2 ** round(np.log2(0.045 * rate))
    framing = Framing(fft, fft // 2 if is_long else round(0.008 * rate), fft // 2)
    filters = mel_filters(
        rate=rate, fft=fft, bins=_BINS, fmin=0, fmax=rate / 2, scale="slaney", equal_area=False
    )
    window = window_weights("hann", fft)
    scaled = filters * 2 / (fft * np.square(window).sum())
    spectrogram = Spectrogram(framing, window, scaled, reflect=False, power=2)
    return spectrogram, bin_centres("slaney", 0, rate / 2, _BINS)


def _picture(levels: Array, centres: Array, columns: int) -> dict[str, Any]:
    """Return shades, row by row from the top, and where some frequencies lie from 0 to 1.

    A column has the loudest of its frames, so that a click shows in a long clip.
    """
    levels = np.maximum.reduceat(levels, evenly(len(levels), columns))
    levels = levels[:, evenly(len(centres), 2 * _BINS)]
    shades = np.clip((levels + _DEPTH) / _DEPTH * _SHADES, 0, _SHADES - 1).astype(np.uint8)
    heights = (np.arange(len(centres)) + 0.5) / len(centres)
    inside = (tick for tick in _TICKS if centres[0] < tick < 0.9 * centres[-1])
    return {
        "shades": packed((shades.T[::-1] * (256 // _SHADES)).tobytes()),
        "columns": len(shades),
        "ticks": [[tick, round(float(np.interp(tick, centres, heights)), 3)] for tick in inside],
    }


def _outline(samples: Array, columns: int) -> list[list[int]]:
    """Return the highest and the lowest sample of each column, in hundredths of full scale."""
    starts = evenly(len(samples), columns)
    extremes = (each.reduceat(samples, starts) for each in (np.maximum, np.minimum))
    return [np.rint(100 * np.clip(each, -1, 1)).astype(int).tolist() for each in extremes]
