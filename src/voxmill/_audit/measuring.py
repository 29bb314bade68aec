"""The one pass over the audio, and the columns that it fills."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow.compute as pc

from voxmill._audit import signal
from voxmill._audit.sources import ChangedError, Sound, Source
from voxmill._audit.stored import measure_stored
from voxmill._audit.texts import spoken_length
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._preparation.units import cut_into_units
from voxmill._store.manifest import DamagedError

FIGURES = {
    "seconds": "its length",
    "rate": "samples a second",
    "offset": "the mean sample",
    "clipped": "the share of samples that are",
    "bandwidth": "in Hz",
    "mirrored": "1 if what lies above that is an image, and 0 if nothing does",
    "cancelled": "dB by which the mean of the channels is below the louder of the first two",
    "loudness": "dB, of its speech",
    "loudest": "dB, of a tenth of a second",
    "range": "dB from the softest tenth of a second to the loudest",
    "lead": "seconds before speech",
    "trail": "seconds after it",
    "speech": "seconds of it, without long pauses",
    "pitch": "its median, in Hz",
    "letters": "its text's length",
    "script": "a number for its text's script",
    "disagreement": "of a recogniser with its text, from 0 to 1",
}
_SILENT = -60  # dB
_STEADY = 4  # dB of range
_CANCELLING = 7  # dB. One silent channel loses 6
USUAL_LOUDNESS = -23  # dB, given to a spectrogram, whose scale is its own


@dataclass
class Measurements:
    """For each row of a source: `measurements[name]` of `FIGURES`, which is NaN if unknown."""

    source: Source
    columns: dict[str, Array]
    sketches: Array
    unreadable: dict[int, str] = field(default_factory=dict)
    changed: dict[int, str] = field(default_factory=dict)  # since the store was made
    heard: dict[int, str] = field(default_factory=dict)  # by a recogniser

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def of_speech(self, name: str) -> Array:
        """Return a column without the rows that hold no speech, so that one fault is told once."""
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


def unmeasured(source: Source) -> Measurements:
    """Return what is known without audio."""
    count = len(source.table)
    columns = {name: np.full(count, np.nan) for name in FIGURES}
    found = Measurements(source, columns, np.zeros((count, signal.SKETCH), np.float16))
    rows = source.rows
    lengths = [spoken_length(found.texts[row]) for row in rows.tolist()]
    columns["letters"][rows], columns["script"][rows] = np.reshape(lengths, (-1, 2)).T
    if source.store is not None:
        seconds = source.table["seconds"].to_numpy()
        columns["seconds"][:] = np.where(seconds > 0, seconds, np.nan)
    return found


def measure(source: Source, *, threads: int, progress: bool) -> Measurements:
    """Decode each clip once. Memory holds a clip for each thread, and some numbers for each row."""
    found, stop = unmeasured(source), threading.Event()

    def measure_row(row: int, read: Callable[[], Sound]) -> None:
        try:
            figures, found.sketches[row] = (
                measure_stored(source, row) if source.audio == "none" else signal.measure(read())
            )
        except ChangedError as error:
            figures, found.changed[row] = {}, str(error)
        except DataError as error:
            if source.audio != "corpus" or isinstance(error, DamagedError):
                raise  # the store is damaged
            figures, found.unreadable[row] = {}, str(error)
        for name, value in figures.items():
            found[name][row] = value
        counter.advance(figures.get("seconds", 0))

    def measure_unit(unit: Array) -> None:
        with closing(source.sounds(unit)) as sounds:
            for row, read in sounds:
                if stop.is_set():
                    break
                measure_row(row, read)

    units = cut_into_units(source.table, source.rows, np.zeros(len(source.table), np.int64))
    run = partial(run_in_order, threads=threads, ahead=3 * threads, on_close=stop.set)
    with (
        show_progress("Auditing", len(source.rows), enabled=progress) as counter,
        closing(run(measure_unit, units)) as results,
    ):
        for _ in results:
            pass
    if source.audio == "none" and not np.isnan(found["loudness"]).all():
        shift = USUAL_LOUDNESS - np.nanmedian(found["loudness"])
        for name in ("loudness", "loudest"):
            found[name][:] += shift
    return found
