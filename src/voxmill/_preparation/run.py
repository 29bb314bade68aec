"""One run's bookkeeping: what the corpus needs, what the store has, and computing the rest."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from voxmill._corpus.rows import Corpus
from voxmill._features.base import TEXT, FrameFeature
from voxmill._features.evaluator import Evaluator
from voxmill._io.arrays import Array
from voxmill._io.files import sync
from voxmill._io.progress import show_progress
from voxmill._io.threads import run_in_order
from voxmill._preparation.sources import UNKNOWN, scan
from voxmill._preparation.units import Outcome, Row, Worker, cut_into_units
from voxmill._store.catalogue import Catalogue, adopt
from voxmill._store.segments import Segment, Shelf


class Run:
    """Scans the corpus when it is made. `committed` has the last version's segments and sizes."""

    def __init__(
        self, corpus: Corpus, evaluator: Evaluator, store: Path, committed: Mapping[str, int]
    ) -> None:
        self.corpus, self.evaluator, self.store = corpus, evaluator, store
        self.problems = corpus.problems(needs_text=TEXT in evaluator.columns)
        self.sources = scan(corpus, evaluator.columns, store, self.problems)
        self.catalogues: dict[str, Catalogue] = {}
        for name, feature in evaluator.features.items():
            skip_zeros = isinstance(feature, FrameFeature) and feature.zero_is_missing
            shape = feature.shape(evaluator.context)
            shelf = Shelf(store, evaluator.fingerprint(name), feature.dtype, shape, skip_zeros)
            self.catalogues[name] = Catalogue(shelf, adopt(shelf, committed))

    def good_rows(self) -> Array:
        return self.corpus.rows_without(self.problems)

    def keys(self, name: str, rows: Array) -> Array:
        return self.sources.keys(self.evaluator.sources(name))[rows]

    def compute(self, threads: int, *, progress: bool) -> dict[str, int]:
        """Compute what the catalogues lack, and count it. Rows that fail become `problems`."""
        rows = self._rows_to_do()
        worker = Worker(self.corpus.root, self.evaluator, self.catalogues)
        segments = {name: list(each.segments) for name, each in self.catalogues.items()}
        computed = Counter(dict.fromkeys(self.catalogues, 0))
        with show_progress("Preparing", len(rows), enabled=progress) as counter:
            outcomes = run_in_order(
                lambda unit: worker.run(unit, counter),
                map(self._listed, cut_into_units(rows, self.sources.sizes)),
                threads=threads,
                ahead=3 * threads,
                on_close=worker.stop.set,
            )
            with closing(outcomes):
                for outcome in outcomes:
                    self._take_in(outcome, segments)
                    computed.update(outcome.computed)
        self.sources.remember(self.store)
        self.catalogues = {n: Catalogue(c.shelf, segments[n]) for n, c in self.catalogues.items()}
        return dict(computed)

    def _rows_to_do(self) -> Array:
        """Return the rows that lack a feature, or whose files must be read to know."""
        rows = self.good_rows()
        to_do = np.any([each[rows] == UNKNOWN for each in self.sources.hashes.values()], axis=0)
        for name, catalogue in self.catalogues.items():
            lacking = catalogue.find(self.keys(name, rows)) < 0
            if lacking.any():
                self.evaluator.function(name)  # a bad dictionary fails the run, not each row
            to_do |= lacking
        return rows[to_do]

    def _listed(self, unit: Array) -> list[Row]:
        hashes = self.sources.hashes
        cells = self.corpus.table.select(list(hashes)).take(unit).to_pylist()
        return [
            Row(number, own, {column: int(hashes[column][number]) for column in own})
            for number, own in zip(unit.tolist(), cells, strict=True)
        ]

    def _take_in(self, outcome: Outcome, segments: dict[str, list[Segment]]) -> None:
        self.problems |= outcome.problems
        for row in outcome.rows:
            for column, value in row.hashes.items():
                self.sources.hashes[column][row.number] = value
        for name, written in outcome.segments.items():
            segments[name] += written
            for segment in written:  # here, while the workers carry on
                sync(self.catalogues[name].shelf.folder / segment.file.name)
