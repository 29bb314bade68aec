"""One run's bookkeeping: what the corpus needs, what the store has, and computing the rest."""

import logging
import re
import secrets
import unicodedata
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import plural
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import thread_count
from voxmill._corpus.corpus import Corpus
from voxmill._features.base import AUDIO, FrameFeature
from voxmill._features.evaluator import Evaluator, later_edition
from voxmill._features.user.feature import defined_functions
from voxmill._formats.id_lists import read_ids
from voxmill._preparation.engines import Engine, Threads, run_units
from voxmill._preparation.options import Options
from voxmill._preparation.sources import Sources, cells_of
from voxmill._preparation.staleness import rows_to_check
from voxmill._preparation.units import Job, Outcome, Row, Worker, cut_into_units
from voxmill._preparation.verdicts import Verdicts
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import list_names
from voxmill._store.manifest import FEATURES, LOCK
from voxmill._store.shard_index import ShardIndex, intact_shards
from voxmill._store.shards import FeatureDirectory, Shard
from voxmill._store.writer import StoreWriter

_CHECKED_TOGETHER = 16  # rows
_RETRIED = 2  # of the rows that a user's function has rejected
_LETTERS_AND_DIGITS = ("Lu", "Ll", "Lt", "Lo", "Mc", "Nd", "Nl", "No")  # Unicode's categories

_log = logging.getLogger("voxmill")


class Run:
    """One call of `prepare`: which rows lack which features, and computing them.

    `compute` may be called more than once. `stack` closes what those calls share.
    """

    evaluator: Evaluator  # that of the latest call

    def __init__(
        self,
        corpus: Corpus,
        writer: StoreWriter,
        options: Options,
        stack: ExitStack,
        *,
        needs_text: bool,
    ) -> None:
        self.corpus, self.writer, self._options, self._stack = corpus, writer, options, stack
        self.has_audio = corpus.has_audio
        self.problems = corpus.problems(needs_text=needs_text)
        self.excluded: set[int] = set()  # those of the problems that are no fault
        self.sources = Sources(corpus, writer.hash_cache)
        self.shard_indexes: dict[str, ShardIndex] = {}
        self.in_use: set[str] = set()  # the last version's segments, which others must not oust
        self.adopted: dict[str, set[str]] = {}  # the names of the segments that each one found
        self.computed: dict[str, list[Array]] = {}  # each feature's rows
        self.stale: set[str] = set()  # the features whose functions give other results
        self._checked: set[str] = set()  # fingerprints
        self._crashes: list[Outcome] = []
        self._exclude_listed(read_ids(options.exclude))

    def good_rows(self) -> Array:
        return self.corpus.rows_without(self.problems)

    def keys(self, name: str, rows: Array) -> Array:
        return self.sources.keys(self.evaluator.sources(name), rows)

    def counts(self) -> dict[str, int]:
        """Count the utterances that this run has computed, for each feature."""
        return {name: sum(map(len, self.computed.get(name, ()))) for name in self.shard_indexes}

    def samples(self, rows: Array) -> Array:
        """Return the lengths of computed rows' audio; with no audio, as their frames imply."""
        features, context = self.evaluator.features, self.evaluator.context
        for name, shard_index in self.shard_indexes.items():
            if AUDIO in self.evaluator.sources(name):
                return shard_index.samples[shard_index.find(self.keys(name, rows))]
        for name, shard_index in self.shard_indexes.items():
            if isinstance(feature := features[name], FrameFeature):
                frames = shard_index.lengths[shard_index.find(self.keys(name, rows))]
                return feature.frames(context).most_samples(frames)
        return np.zeros(len(rows), np.int64)

    def compute(self, settings: Settings, *, without: str | None = None) -> None:
        """Compute what the store lacks, but for the features made from the column `without`.

        Rows that fail become `problems`.
        """
        directories = self._directories(settings)
        evaluator = self.evaluator = Evaluator(
            settings, has_audio=self.has_audio, fingerprints=directories
        )
        names = [name for name in evaluator.features if without not in evaluator.sources(name)]
        self._columns = sorted(frozenset().union(*map(evaluator.sources, names)))
        self.sources.scan(self._columns, self.problems)
        self.shard_indexes = {name: self._shard_index(name) for name in names}
        self._settings, self._functions = settings, defined_functions(evaluator.features)
        if stale := self._find_stale():
            directories |= {later_edition(evaluator.fingerprint(name)) for name in stale}
            self.shard_indexes = {name: self._shard_index(name) for name in names}
            self.stale |= stale
        self._checked |= {
            shard_index.directory.fingerprint for shard_index in self.shard_indexes.values()
        }
        self._recall_verdicts()
        self._work_through(self._rows_to_do())
        self._remember_crashes()
        self.writer.hash_cache.save()
        self._apply_limits(settings)
        if self._options.strict:
            self._reject_lost_letters()

    def _directories(self, settings: Settings) -> set[str]:
        """Return the fingerprints in the store, if the editions of users' functions need them."""
        if not any(feature.calls_function for feature in settings.stored.values()):
            return set()
        names = list_names(self.writer.folder / FEATURES)
        return {name for name in names if re.fullmatch("[0-9a-f]{16}", name)}

    def _job(self) -> Job:
        root = self.corpus.root
        return Job(root, self._settings, self.has_audio, self.shard_indexes, self._functions)

    def _verdicts(self) -> Verdicts:
        table, hash_cache = self.corpus.table, self.writer.hash_cache
        return Verdicts(table, self.sources, hash_cache, self._job(), self.evaluator)

    def _find_stale(self) -> set[str]:
        """Name the users' features of which a few stored rows come out otherwise."""
        names = tuple(
            name
            for name, each in self.shard_indexes.items()
            if name in self._functions and each.shards
            if each.directory.fingerprint not in self._checked
        )
        if not names:
            return set()
        self._hash(self.good_rows())
        rows = self.good_rows()
        letters = pc.binary_length(self.corpus.table["text"]).fill_null(0).to_numpy()[rows]
        vouched = set().union(*self.adopted.values()) if self._options.part else self.in_use
        chosen, seed = rows[:0], secrets.randbits(64)  # each run draws other rows
        for name in names:
            entries = (shard_index := self.shard_indexes[name]).find(self.keys(name, rows))
            own = rows_to_check(shard_index, entries, letters, vouched, seed)
            chosen = np.union1d(chosen, rows[own])
        stale, unchecked = set[str](), dict[str, str]()
        for outcome in list(self._run("Checking", replace(self._job(), to_check=names), chosen)):
            stale |= set(names) if any(outcome.crashes.values()) else outcome.stale
            unchecked |= outcome.unchecked
        for name in sorted(unchecked.keys() - stale):
            _log.warning(f"Cannot check that the stored {name} is current: {unchecked[name]}.")
        return stale

    def _hash(self, rows: Array) -> None:
        """Read those of these rows' files whose hashes are unknown."""
        job = replace(self._job(), shard_indexes={}, functions={})
        unread = rows[self.sources.unread(self._columns, rows)]
        self._take_all("Reading", job, unread)

    def _recall_verdicts(self) -> None:
        """Leave out the rows that would only fail again.

        A function's rejections stand if a few of them, tried again, end as they did.
        """
        self._hash(self._verdicts().judged(self.good_rows()))
        recalled, tried = self._verdicts().recall(self.good_rows()), list[int]()
        for name in self._functions:
            own = [row for row, verdict in recalled.items() if verdict.feature == name]
            tried += np.random.default_rng().permutation(own)[:_RETRIED].tolist()
        self._work_through(np.array(sorted(tried), np.int64))
        mended = {recalled[r].feature for r in tried if self.problems.get(r) != recalled[r].reason}
        for row, verdict in recalled.items():
            if verdict.feature not in mended:
                self.problems[row] = verdict.reason
                if verdict.excluded:
                    self.excluded.add(row)

    def _shard_index(self, name: str) -> ShardIndex:
        evaluator, before = self.evaluator, self.shard_indexes.get(name)
        feature, fingerprint = evaluator.features[name], evaluator.fingerprint(name)
        directory = FeatureDirectory.of(self.writer.folder, fingerprint, feature, evaluator.context)
        if before and before.directory == directory:
            return before
        shards = intact_shards(directory, self.writer.hash_cache)
        self.adopted[name] = {shard.file.name for shard in shards}
        return ShardIndex(directory, shards, self.in_use)

    def _rows_to_do(self) -> Array:
        """Return the rows that lack a feature, or whose files must be read to know."""
        rows = self.good_rows()
        to_do = np.zeros(len(rows), bool)
        for name, shard_index in self.shard_indexes.items():
            unsure = self.sources.unread(self.evaluator.sources(name), rows)
            lacking = ~unsure & (shard_index.find(self.keys(name, rows)) < 0)
            needed = lacking.any() or (unsure.any() and not shard_index.shards)
            if needed and not self.evaluator.features[name].from_column:
                self.evaluator.function(name)  # a bad dictionary fails the run, not each row
            to_do |= unsure | lacking
        return rows[to_do]

    def _work_through(self, rows: Array) -> None:
        """Compute what these rows lack, and remember their faults."""
        if not len(rows):
            return
        _give_back_memory()
        shards = self._take_all("Preparing", self._job(), rows)
        self.shard_indexes = {
            n: ShardIndex(c.directory, shards[n], self.in_use)
            for n, c in self.shard_indexes.items()
        }
        _give_back_memory()

    def _remember_crashes(self) -> None:
        """Clips are blamed for good only if every feature has worked for some other."""
        crashes, self._crashes = self._crashes, []
        if not crashes or not all(each.shards for each in self.shard_indexes.values()):
            return
        rows = np.array([row for each in crashes for row in each.crashes])
        self._hash(rows)
        self._crashes.clear()
        self.writer.hash_cache.add(self.sources.know_by_stamps(rows))
        for outcome in crashes:
            self._verdicts().remember(outcome)

    def _take_all(self, label: str, job: Job, rows: Array) -> dict[str, list[Shard]]:
        """Do a job, and return the segments that its features then have."""
        shards = {name: list(each.shards) for name, each in job.shard_indexes.items()}
        with closing(self._run(label, job, rows)) as outcomes:
            for outcome in outcomes:
                self._take_in(outcome, shards)
        return shards

    def _run(self, label: str, job: Job, rows: Array) -> Generator[Outcome, None, None]:
        if not len(rows):
            return
        if job.to_check:
            units = iter(np.array_split(rows, -(-len(rows) // _CHECKED_TOGETHER)))
        else:
            table, sizes = self.corpus.table, self.sources.sizes
            units = cut_into_units(table, rows, sizes, self.evaluator.block_rows(job.shard_indexes))
        suspects = {*self.problems, *self._verdicts().judged(rows).tolist()}
        with show_progress(label, len(rows), enabled=self._options.progress) as progress:
            engine = self._engine(job, progress)
            with closing(run_units(engine, map(self._unit, units), suspects)) as outcomes:
                for outcome in outcomes:
                    yield outcome
                    if not isinstance(engine, Threads):  # which count each row as they go
                        progress.advance(outcome.seconds, count=len(outcome.hashes))

    def _engine(self, job: Job, progress: Progress) -> Engine:
        options, count = self._options, thread_count(self._options.jobs)
        if options.ray:
            from voxmill._preparation.on_ray import Tasks, connected

            self._stack.enter_context(connected(options.ray))
            spool = [Path(self.corpus.spool.name)] if self.corpus.holds_audio else []
            return Tasks(job, [self.writer.folder / LOCK, self.corpus.root, *spool])
        if options.isolate:
            from voxmill._preparation.isolation import Processes

            return Processes(job, count)
        return Threads(Worker(job, self.evaluator), count, progress)

    def _unit(self, rows: Array) -> list[Row]:
        table, columns = self.corpus.table.take(rows), self._columns
        cells = zip(*(cells_of(table, column) for column in columns), strict=True)
        hashes = zip(*(self.sources.hashes[c][rows].tolist() for c in columns), strict=True)
        return [
            Row(number, *(dict(zip(columns, each, strict=True)) for each in own))
            for number, *own in zip(rows.tolist(), cells, hashes, strict=True)
        ]

    def _take_in(self, outcome: Outcome, shards: dict[str, list[Shard]]) -> None:
        for row, problem in outcome.problems.items():
            self.problems.setdefault(row, problem)
        self.excluded |= outcome.excluded
        for name, written in outcome.shards.items():
            shards[name] += written
            self.computed.setdefault(name, []).append(np.array(outcome.computed[name], np.int64))
            directory = self.shard_indexes[name].directory
            for shard in written:  # here, while the workers carry on
                self.writer.hash_cache.settle(directory.path_of(shard.file.name), shard.digest)
        self.writer.hash_cache.add(self.sources.learn(outcome.hashes))
        if outcome.crashes:
            self._crashes.append(outcome)
        else:
            self._verdicts().remember(outcome)

    def _apply_limits(self, settings: Settings) -> None:
        """Leave out the rows that were computed under other limits, and do not meet these."""
        rows, limits = self.good_rows(), settings.corpus
        seconds = self.samples(rows) / settings.audio.rate
        outside = (seconds < limits.min_seconds) | (seconds > (limits.max_seconds or np.inf))
        for at in np.flatnonzero(outside & (seconds > 0)):
            self._exclude(int(rows[at]), str(limits.excludes(seconds[at])))

    def _reject_lost_letters(self) -> None:
        """Reject the rows whose texts lose a letter or a digit. Punctuation may go."""
        rows, lost = self.good_rows(), dict[int, dict[str, None]]()
        for name, shard_index in self.shard_indexes.items():
            for at, (kind, item) in shard_index.notices(shard_index.find(self.keys(name, rows))):
                is_word = any(unicodedata.category(c) in _LETTERS_AND_DIGITS for c in item)
                if is_word and kind in ("dropped", "unknown", "unsure"):
                    lost.setdefault(int(rows[at]), {})[item] = None
        for row, items in lost.items():
            self.problems[row] = (
                f"its text loses {', '.join(map(repr, [*items][:10]))}, for which there is no "
                "symbol. Rewrite the text, or choose a front end that reads it"
            )

    def _exclude_listed(self, ids: list[str]) -> None:
        if not ids:
            return
        own, listed = self.corpus.table["id"], pa.array(ids, pa.large_string())
        for row in np.flatnonzero(pc.is_in(own, listed).to_numpy()).tolist():
            self._exclude(row, "it is in the list of utterances to exclude")
        unknown = listed.filter(pc.invert(pc.is_in(listed, own.combine_chunks())))
        if len(unknown) and not self._options.part:
            _log.warning(
                f"The corpus lacks {plural(len(unknown), 'id')} of those to exclude, such as "
                f"{unknown[0].as_py()!r}. Check that the list is this corpus's."
            )

    def _exclude(self, row: int, reason: str) -> None:
        self.problems[row] = reason
        self.excluded.add(row)


def _give_back_memory() -> None:
    """Allocators keep what one stage has freed, and the next stage's peak would come on top."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
