"""The aligner's work on a corpus: drawing a sample of rows, learning from it, and going through."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from voxmill._alignment.cepstra import FRAMES_A_SECOND, analyser_for
from voxmill._alignment.model import Model, Provenance
from voxmill._alignment.search import Clip
from voxmill._alignment.sounds import Script
from voxmill._alignment.training import PASSES, learn
from voxmill._audio.passes import Opener, each_row
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import hash64
from voxmill._base.progress import show_progress

LEAST_SECONDS = 10  # of speech to learn from
ENOUGH_SECONDS = 60  # with less, alignments are rough
MOST_CLIPS = 2000  # in a sample, since a pass has a cost for each, however short it is

_LONG_CLIP = 60  # seconds. Longer ones are learnt from only if the others are too few

_Read = TypeVar("_Read")
_Result = TypeVar("_Result")


class Speech(NamedTuple):
    """A clip with its script."""

    samples: Array
    rate: int
    script: Script


class TooLittleSpeechError(DataError):
    """The rows to learn from have only so many `seconds` that can be used."""

    def __init__(self, seconds: float, first_fault: str | None) -> None:
        super().__init__(seconds, first_fault)
        self.seconds, self.first_fault = seconds, first_fault


def row_hashes(table: pa.Table) -> Array:
    """Hash each row's id with its text."""
    batches = table.select(["id", "text"]).to_batches(2**14)
    pairs = (zip(*batch.to_pydict().values(), strict=True) for batch in batches)
    hashes = (hash64(f"{name}\0{text}") for own in pairs for name, text in own)
    return np.fromiter(hashes, np.uint64, len(table))


@dataclass(frozen=True)
class Rows:
    """A table of utterances, and how to go through it."""

    table: pa.Table
    threads: int
    progress: bool

    def each(
        self, label: str, rows: Array, opener: Opener[_Read], work: Callable[[_Read], _Result]
    ) -> Generator[tuple[int, _Result | DataError], None, None]:
        """Yield what `work` makes of each row, or its fault."""

        def of_row(row: int, read: Callable[[], _Read]) -> _Result:
            return work(read())

        return each_row(
            label, self.table, rows, opener, of_row, threads=self.threads, progress=self.progress
        )

    def learn(
        self, rows: Array, seconds: Array, opener: Opener[Speech], provenance: Provenance
    ) -> Model:
        """Learn from a sample of these rows, which last about so many `seconds` each."""

        def analyse(speech: Speech) -> Clip:
            analyser = analyser_for(speech.rate, provenance.highest_frequency)
            return Clip(analyser(speech.samples), speech.script)

        sample = self._sample(rows, seconds, provenance)
        found = dict(self.each("Sampling", sample, opener, analyse))
        results = [found[row] for row in sample.tolist()]
        clips = [each for each in results if isinstance(each, Clip)]
        if (usable := sum(len(clip.cepstra) for clip in clips) / FRAMES_A_SECOND) < LEAST_SECONDS:
            faults = (
                f"{self.table['id'][row].as_py()}: {each}"
                for row, each in found.items()
                if isinstance(each, DataError)
            )
            raise TooLittleSpeechError(usable, next(faults, None))
        with show_progress("Learning to align", PASSES, "passes", enabled=self.progress) as counter:
            model = learn(clips, provenance, threads=self.threads, on_pass=counter.advance)
        used = sample[[isinstance(each, Clip) for each in results]]
        return replace(model, rows=row_hashes(self.table.take(used)))

    def _sample(self, rows: Array, seconds: Array, provenance: Provenance) -> Array:
        """Draw rows by their ids and the seed, so that the corpus's order decides nothing."""
        ids = self.table["id"].take(rows).to_pylist()
        draws = np.array([hash64(name, provenance.seed) for name in ids], np.uint64)
        order = np.lexsort((draws, seconds > _LONG_CLIP))[:MOST_CLIPS]
        before = seconds[order].cumsum() - seconds[order]
        return np.asarray(rows[order[before < provenance.sample_seconds]])
