"""Measuring every row in one pass: its audio, or else its stored features, and its text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pyarrow.compute as pc

from voxmill._audio.passes import each_row
from voxmill._audit.acoustics import Audio, envelope_figures, measure_audio
from voxmill._audit.fingerprints import Fingerprints, stored_fingerprint
from voxmill._audit.sources import ChangedError, Source
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._recognition.comparing import TAG
from voxmill._store.manifest import DamagedError

FIGURES = {
    "seconds": "its length",
    "rate": "samples a second",
    "offset": "the mean sample",
    "clipped": "the share of its samples that are clipped",
    "bandwidth": "in Hz",
    "mirrored": "1 if what lies above that is an image, and 0 if nothing does",
    "cancelled": "dB by which the mean of the channels is below the louder of the first two",
    "loudness": "dB, of its speech",
    "loudest": "dB, of a tenth of a second",
    "range": "dB from the softest tenth of a second to the loudest",
    "lead": "seconds before speech",
    "trail": "seconds after it",
    "speech": "seconds of it, without long pauses",
    "snr": "dB by which its speech is above its noise, without most rumble",
    "snr_with_rumble": "the same, with all the noise below 110 Hz",
    "snr_above_rumble": "the same, with none of it",
    "reverberation": "seconds in which sound dies away by 60 dB",
    "second_voice": "the natural logarithm of the odds that two voices talk at once",
    "pitch": "its median, in Hz",
    "letters": "its text's length",
    "script": "a number for its text's script",
    "disagreement": "of a recogniser with its text, from 0 to 1",
    "alignment_score": "how well its text fits it, from 0 to 1",
}
_SILENT = -60  # dB
_STEADY = 4  # dB of range
_CANCELLING = 7  # dB. One silent channel loses 6
USUAL_LOUDNESS = -23  # dB, given to a spectrogram, whose scale is its own

_UNSPOKEN = re.compile(rf"{TAG.pattern}|(?<=[^\W\d])\d\b")  # tags, and tones or stresses
# How many letters of an alphabet take as long to say as one character of these scripts.
_LETTERS = {"CJK": 3, "HANGUL": 2.4, "ETHIOPIC": 1.9, "HIRAGANA": 1.6, "KATAKANA": 1.6}
_LETTERS_A_DIGIT = 4

_Figures = dict[str, float]  # of one row


@dataclass
class Measurements:
    """A column for each of `FIGURES`, with a value for each row of a source, or NaN if unknown."""

    source: Source
    columns: dict[str, Array]
    fingerprints: Fingerprints
    unreadable: dict[int, str] = field(default_factory=dict)
    changed: dict[int, str] = field(default_factory=dict)  # since the store was made
    heard: dict[int, str] = field(default_factory=dict)  # by a recogniser

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def of_speech(self, name: str) -> Array:
        """Return a column without the rows that hold no speech, so a fault is flagged once."""
        return np.where(self.silent | self.cancels, np.nan, self[name])

    @cached_property
    def cancels(self) -> Array:
        return self["cancelled"] > _CANCELLING

    @cached_property
    def silent(self) -> Array:
        steady = (self["range"] < _STEADY) & np.isnan(self["pitch"]) & (self["seconds"] > 0.5)
        return np.asarray(((self["loudest"] < _SILENT) | steady) & ~self.cancels)

    @cached_property
    def ids(self) -> list[str]:
        return self.source.strings("id")

    @cached_property
    def texts(self) -> list[str]:
        return self.source.strings("text")

    @cached_property
    def speakers(self) -> tuple[list[str], Array]:
        """The names, and each row's place among them."""
        names = pc.fill_null(self.source.table["speaker"], UNNAMED_SPEAKER)
        coded = names.combine_chunks().dictionary_encode()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def measure_texts(source: Source) -> Measurements:
    """Return the measurements that need no audio."""
    count = len(source.table)
    columns = {name: np.full(count, np.nan) for name in FIGURES}
    found = Measurements(source, columns, Fingerprints(count))
    rows = source.rows
    lengths = [spoken_length(found.texts[row]) for row in rows.tolist()]
    columns["letters"][rows], columns["script"][rows] = np.reshape(lengths, (-1, 2)).T
    if source.store is not None:
        seconds = source.table["seconds"].to_numpy()
        columns["seconds"][:] = np.where(seconds > 0, seconds, np.nan)
    return found


def measure(source: Source, *, threads: int, progress: bool) -> Measurements:
    """Decode each clip once. Memory holds a clip for each thread, and some numbers for each row."""
    found = measure_texts(source)
    measured = each_row(
        "Auditing",
        source.table,
        source.rows,
        source.readers,
        partial(_measure_row, found),
        threads=threads,
        progress=progress,
        seconds_of=lambda figures: figures.get("seconds", 0),
    )
    with closing(measured):
        for row, figures in measured:
            if isinstance(figures, ChangedError):
                found.changed[row] = str(figures)
            elif isinstance(figures, DataError):
                if source.audio != "corpus" or isinstance(figures, DamagedError):
                    raise figures  # the store is damaged
                found.unreadable[row] = str(figures)
            else:
                for name, value in figures.items():
                    found[name][row] = value
    if source.audio == "none" and not np.isnan(found["loudness"]).all():
        shift = USUAL_LOUDNESS - np.nanmedian(found["loudness"])
        for name in ("loudness", "loudest"):
            found[name][:] += shift
    return found


def _measure_row(found: Measurements, row: int, read: Callable[[], Audio]) -> _Figures:
    """Measure a row's audio, or else its stored features, and note its fingerprint."""
    if found.source.audio == "none":
        return _measure_stored(found, row)
    figures, found.fingerprints[row] = measure_audio(read())
    return figures


def _measure_stored(found: Measurements, row: int) -> _Figures:
    source = found.source
    pitch = {"pitch": source.stored_median_pitch(row)}
    if (stored := source.stored_levels(row)) is None:
        return pitch
    levels, feature = stored
    power = (10 ** (np.minimum(levels, 300) / 10)).mean(axis=1)
    figures, _ = envelope_figures(power, feature.hop / source.settings.audio.rate)
    found.fingerprints[row] = stored_fingerprint(levels)
    return figures | pitch


def spoken_length(text: str) -> tuple[float, int]:
    """Return a text's length in letters, in any script, and a number for its main script."""
    text = unicodedata.normalize("NFKC", _UNSPOKEN.sub("", text))
    lengths = defaultdict[int, float](float)
    for character in set(text):
        weight, script = _character(character)
        lengths[script] += weight * text.count(character)
    return sum(lengths.values()), max(sorted(lengths), key=lengths.__getitem__, default=0)


@cache
def _character(character: str) -> tuple[float, int]:
    """Return a character's length in letters, and a number for its script."""
    category = unicodedata.category(character)
    if category[0] not in "LM":
        return (_LETTERS_A_DIGIT if category == "Nd" else 0), 0
    script = unicodedata.name(character, "CJK").partition(" ")[0]
    weight = 0 if script == "COMBINING" else _LETTERS.get(script, 1)
    family = "CJK" if script in ("HIRAGANA", "KATAKANA") else script
    return weight, int.from_bytes(family[:4].encode())
