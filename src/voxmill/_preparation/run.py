"""One run's bookkeeping: what the corpus needs, what the store has, and computing the rest."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.rows import Corpus
from voxmill._features.base import AUDIO, FrameFeature
from voxmill._features.evaluator import Evaluator
from voxmill._features.python import defined_functions
from voxmill._io.arrays import Array
from voxmill._io.errors import plural
from voxmill._io.id_lists import read_ids
from voxmill._io.progress import Progress, show_progress
from voxmill._io.threads import thread_count
from voxmill._preparation.engines import Engine, Threads, run_units
from voxmill._preparation.options import Options
from voxmill._preparation.sources import UNKNOWN, Sources, cells_of
from voxmill._preparation.units import Job, Outcome, Row, Worker, cut_into_units
from voxmill._recipes.schema import Settings
from voxmill._store.catalogue import Catalogue, adopt
from voxmill._store.claim import Claim
from voxmill._store.manifest import LOCK
from voxmill._store.segments import Segment
from voxmill._store.shelf import Shelf


class Run:
    """Features may be computed in several goes. `stack` closes what the goes share."""

    evaluator: Evaluator  # that of the latest go

    def __init__(
        self, corpus: Corpus, held: Claim, options: Options, stack: ExitStack, *, needs_text: bool
    ) -> None:
        self.corpus, self.held, self._options, self._stack = corpus, held, options, stack
        self.has_audio = corpus.has_audio
        self.problems = corpus.problems(needs_text=needs_text)
        self.excluded: set[int] = set()  # those of the problems that are no fault
        self.sources = Sources(corpus, held.ledger)
        self.catalogues: dict[str, Catalogue] = {}
        self.in_use: set[str] = set()  # the last version's segments, which others must not oust
        self.adopted: dict[str, set[str]] = {}  # the names of the segments that each one found
        self.computed: dict[str, list[Array]] = {}  # each feature's rows
        self._exclude_listed(read_ids(options.exclude))

    def good_rows(self) -> Array:
        return self.corpus.rows_without(self.problems)

    def keys(self, name: str, rows: Array) -> Array:
        return self.sources.keys(self.evaluator.sources(name))[rows]

    def counts(self) -> dict[str, int]:
        """Count the utterances that this run has computed, for each feature."""
        return {name: sum(map(len, self.computed.get(name, ()))) for name in self.catalogues}

    def samples(self, rows: Array) -> Array:
        """Return the lengths of computed rows' audio; with no audio, as their frames imply."""
        features, context = self.evaluator.features, self.evaluator.context
        for name, catalogue in self.catalogues.items():
            if AUDIO in self.evaluator.sources(name):
                return catalogue.samples[catalogue.find(self.keys(name, rows))]
        for name, catalogue in self.catalogues.items():
            if isinstance(feature := features[name], FrameFeature):
                frames = catalogue.lengths[catalogue.find(self.keys(name, rows))]
                return feature.frames(context).most_samples(frames)
        return np.zeros(len(rows), np.int64)

    def compute(self, settings: Settings, *, without: str | None = None) -> None:
        """Compute what the store lacks, but for the features made from the column `without`.

        Rows that fail become `problems`.
        """
        evaluator = self.evaluator = Evaluator(settings, has_audio=self.has_audio)
        names = [name for name in evaluator.features if without not in evaluator.sources(name)]
        columns = sorted(frozenset().union(*map(evaluator.sources, names)))
        self.sources.scan(columns, self.problems)
        self.catalogues = {name: self._catalogue(name) for name in names}
        if len(rows := self._rows_to_do(columns)):
            _give_back_memory()
            functions = defined_functions(evaluator.features.values())
            job = Job(self.corpus.root, settings, self.has_audio, self.catalogues, functions)
            self._work_through(job, rows, columns)
            _give_back_memory()
        self.held.ledger.save()
        self._apply_limits(settings)

    def _catalogue(self, name: str) -> Catalogue:
        evaluator, before = self.evaluator, self.catalogues.get(name)
        feature, fingerprint = evaluator.features[name], evaluator.fingerprint(name)
        shelf = Shelf.of(self.held.folder, fingerprint, feature, evaluator.context)
        if before and before.shelf == shelf:
            return before
        segments = adopt(shelf, self.held.ledger)
        self.adopted[name] = {segment.file.name for segment in segments}
        return Catalogue(shelf, segments, self.in_use)

    def _rows_to_do(self, columns: list[str]) -> Array:
        """Return the rows that lack a feature, or whose files must be read to know."""
        rows = self.good_rows()
        unread = {column: self.sources.hashes[column][rows] == UNKNOWN for column in columns}
        to_do = np.zeros(len(rows), bool)
        for name, catalogue in self.catalogues.items():
            unsure = np.any([unread[column] for column in self.evaluator.sources(name)], axis=0)
            lacking = ~unsure & (catalogue.find(self.keys(name, rows)) < 0)
            needed = lacking.any() or (unsure.any() and not catalogue.segments)
            if needed and not self.evaluator.features[name].from_column:
                self.evaluator.function(name)  # a bad dictionary fails the run, not each row
            to_do |= unsure | lacking
        return rows[to_do]

    def _work_through(self, job: Job, rows: Array, columns: list[str]) -> None:
        segments = {name: list(each.segments) for name, each in self.catalogues.items()}
        with show_progress("Preparing", len(rows), enabled=self._options.progress) as progress:
            engine = self._engine(job, progress)
            with closing(run_units(engine, self._units(rows, columns))) as outcomes:
                for outcome in outcomes:
                    self._take_in(outcome, segments)
                    if not isinstance(engine, Threads):  # which count each row as they go
                        progress.advance(outcome.seconds, count=len(outcome.hashes))
        self.catalogues = {
            n: Catalogue(c.shelf, segments[n], self.in_use) for n, c in self.catalogues.items()
        }

    def _engine(self, job: Job, progress: Progress) -> Engine:
        options, count = self._options, thread_count(self._options.jobs)
        if options.ray:
            from voxmill._preparation.on_ray import Tasks, connected

            self._stack.enter_context(connected(options.ray))
            spool = [Path(self.corpus.spool.name)] if self.corpus.holds_audio else []
            return Tasks(job, [self.held.folder / LOCK, self.corpus.root, *spool])
        if options.isolate:
            from voxmill._preparation.isolation import Processes

            return Processes(job, count)
        return Threads(Worker(job, self.evaluator), count, progress)

    def _units(self, rows: Array, columns: list[str]) -> Iterator[list[Row]]:
        for unit in cut_into_units(
            self.corpus.table, rows, self.sources.sizes, self.evaluator.batch_size
        ):
            table = self.corpus.table.take(unit)
            cells = zip(*(cells_of(table, column) for column in columns), strict=True)
            hashes = zip(*(self.sources.hashes[c][unit].tolist() for c in columns), strict=True)
            yield [
                Row(number, *(dict(zip(columns, each, strict=True)) for each in own))
                for number, *own in zip(unit.tolist(), cells, hashes, strict=True)
            ]

    def _take_in(self, outcome: Outcome, segments: dict[str, list[Segment]]) -> None:
        self.problems |= outcome.problems
        self.excluded |= outcome.excluded
        for name, written in outcome.segments.items():
            segments[name] += written
            self.computed.setdefault(name, []).append(np.array(outcome.computed[name], np.int64))
            shelf = self.catalogues[name].shelf
            for segment in written:  # here, while the workers carry on
                self.held.ledger.settle(shelf.path_of(segment.file.name))
        self.held.ledger.add(self.sources.learn(outcome.hashes))

    def _apply_limits(self, settings: Settings) -> None:
        """Leave out the rows that were computed under other limits, and do not meet these."""
        rows, limits = self.good_rows(), settings.corpus
        seconds = self.samples(rows) / settings.audio.rate
        outside = (seconds < limits.min_seconds) | (seconds > (limits.max_seconds or np.inf))
        for at in np.flatnonzero(outside & (seconds > 0)):
            self._exclude(int(rows[at]), str(limits.excludes(seconds[at])))

    def _exclude_listed(self, ids: list[str]) -> None:
        if not ids:
            return
        own, listed = self.corpus.table["id"], pa.array(ids, pa.large_string())
        for row in np.flatnonzero(pc.is_in(own, listed).to_numpy()).tolist():
            self._exclude(row, "it is in the list of utterances to exclude")
        unknown = listed.filter(pc.invert(pc.is_in(listed, own.combine_chunks())))
        if len(unknown) and not self._options.part:
            logging.getLogger("voxmill").warning(
                f"The corpus lacks {plural(len(unknown), 'id')} of those to exclude, such as "
                f"{unknown[0].as_py()!r}. A spreadsheet may have rewritten them as numbers."
            )

    def _exclude(self, row: int, reason: str) -> None:
        self.problems[row] = reason
        self.excluded.add(row)


def _give_back_memory() -> None:
    """Allocators keep what one stage has freed, and the next stage's peak would come on top."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
