"""What the page shows of one utterance: its waveform, spectrogram, pitch, tokens and sound."""

import base64
import gzip
import io
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from voxmill._audit import signal
from voxmill._audit.numbers import decibels, evenly
from voxmill._audit.sources import Sound, Source
from voxmill._audit.stored import stored_levels, stored_pitch
from voxmill._audit.texts import symbols_in
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._features.evaluator import Utterance
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill.dsp._framing import Framing
from voxmill.dsp._resample import resample
from voxmill.dsp._spectrogram import Spectrogram, bin_centres, mel_filters, window_weights

_LONGEST = 30  # seconds that are shown
_COLUMNS, _BINS = 600, 96  # of a picture, at most
_SHADES, _DEPTH = 32, 72  # and the dB that they span
_TICKS = (1000, 2000, 4000, 8000, 16000)  # Hz
_MOST_TOKENS = 2000


def packed(data: bytes) -> str:
    """Return what the page's `unpack` undoes."""
    return base64.b64encode(gzip.compress(data, 4, mtime=0)).decode()


def details_of(source: Source, row: int, *, as_stored: bool) -> dict[str, Any]:
    """Describe a row, as far as can be. `as_stored` draws a store's features, not its source."""
    details: dict[str, Any] = {"tokens": symbols_in(source, row)[:_MOST_TOKENS]}
    if row in source.problems:
        return details
    sound = source.sound(row)
    stored = stored_levels(source, row) if as_stored or sound is None else None
    pitch = stored_pitch(source, row) if as_stored or sound is None else None
    if sound is not None and as_stored and source.audio == "corpus":
        sound = _as_prepared(source, sound)
    if sound is None and stored is None:
        return details
    whole = len(sound.samples) / sound.rate if sound else source.table["seconds"][row].as_py()
    seconds = min(whole, _LONGEST)

    def start_of(values: Array) -> Array:
        return values[: max(1, round(len(values) * seconds / whole))]

    if sound is not None:
        samples, rate = start_of(sound.samples), sound.rate
        details |= {"audio": _playable(samples, rate), "wave": _outline(samples)}
    pitch = None if pitch is None else start_of(pitch)
    if stored is not None and source.recipe is not None:
        levels, feature = start_of(stored[0]), stored[1]
        fmax = feature.fmax or settings_of(source.recipe).audio.rate / 2
        centres = bin_centres(feature.scale, feature.fmin, fmax, levels.shape[1])
    else:
        spectrogram, centres = _display_spectrogram(rate)
        levels = decibels(spectrogram(samples))
        pitch = signal.pitch_track(samples, rate) if pitch is None else pitch
    if pitch is not None:
        details["pitch"] = np.rint(pitch[evenly(len(pitch), _COLUMNS)]).astype(int).tolist()
    return details | {"seconds": seconds, "cut": whole > seconds, **_picture(levels, centres)}


def _as_prepared(source: Source, sound: Sound) -> Sound | None:
    """Resample and trim as the recipe did, so that the sound lines up with the features."""
    assert source.recipe is not None
    with suppress(DataError):
        utterance = Utterance(evaluator_of(source.recipe), audio=sound[:2])
        return Sound(utterance.samples, settings_of(source.recipe).audio.rate)
    return None


@cache
def _display_spectrogram(rate: int) -> tuple[Spectrogram, Array]:
    fft = 2 ** round(np.log2(0.045 * rate))
    framing, window = Framing(fft, round(0.008 * rate), fft // 2), window_weights("hann", fft)
    filters = mel_filters(
        rate=rate, fft=fft, bins=_BINS, fmin=0, fmax=rate / 2, scale="slaney", equal_area=False
    )
    spectrogram = Spectrogram(framing, window, filters, reflect=False, power=2)
    return spectrogram, bin_centres("slaney", 0, rate / 2, _BINS)


def _picture(levels: Array, centres: Array) -> dict[str, Any]:
    """Return shades, row by row from the top, and where some frequencies lie from 0 to 1."""
    levels = levels[evenly(len(levels), _COLUMNS)][:, evenly(len(centres), 2 * _BINS)]
    top = max(levels.max(), levels.min() + _DEPTH / 2)  # so that silence is dark
    shades = np.clip((levels - top + _DEPTH) / _DEPTH * _SHADES, 0, _SHADES - 1).astype(np.uint8)
    heights = (np.arange(len(centres)) + 0.5) / len(centres)
    inside = (tick for tick in _TICKS if centres[0] < tick < 0.9 * centres[-1])
    return {
        "shades": packed((shades.T[::-1] * (256 // _SHADES)).tobytes()),
        "columns": len(shades),
        "ticks": [[tick, round(float(np.interp(tick, centres, heights)), 3)] for tick in inside],
    }


def _outline(samples: Array) -> list[list[int]]:
    """Return the highest and the lowest sample of each column, in hundredths of full scale."""
    starts = evenly(len(samples), _COLUMNS)
    extremes = (each.reduceat(samples, starts) for each in (np.maximum, np.minimum))
    return [np.rint(100 * np.clip(each, -1, 1)).astype(int).tolist() for each in extremes]


def _playable(samples: Array, rate: int) -> str:
    """Return a data URL. Every browser plays both formats, but an old libsndfile writes no MP3."""
    import soundfile

    target, file = 16000 if rate <= 16000 else 22050, io.BytesIO()
    kind, mime = ("MP3", "mpeg") if "MP3" in soundfile.available_formats() else ("FLAC", "flac")
    audio = np.clip(resample(samples, rate, target), -1, 1)
    soundfile.write(
        file, np.pad(audio, (0, max(0, target // 10 - len(audio)))), target, format=kind
    )
    return f"data:audio/{mime};base64,{base64.b64encode(file.getvalue()).decode()}"
