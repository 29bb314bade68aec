"""The stage that computes: finding which rows lack which features, and running tasks for them."""

import logging
import math
import re
import secrets
import unicodedata
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._features.audio import waveform_of
from voxmill._features.base import AUDIO, TEXT
from voxmill._features.evaluator import Evaluator, later_edition
from voxmill._features.tokens import tokens_of
from voxmill._features.user.feature import defined_functions
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.rejections import Fault, PastRejections
from voxmill._preparation.scan import Scan
from voxmill._preparation.sources import Sources, cells_of
from voxmill._preparation.staleness import rows_to_check
from voxmill._preparation.vocabulary import FittedText
from voxmill._preparation.worker import FeatureJob, Outcome, Row
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import list_names
from voxmill._store.manifest import FEATURES, LOCK
from voxmill._store.shard_index import ShardIndex, intact_shards
from voxmill._store.shards import FeatureDirectory
from voxmill._store.writer import StoreWriter
from voxmill._tasks.runner import Failure, TaskRunner, cut_into_tasks
from voxmill.dsp._alignment import ctc_steps, describe_misfit
from voxmill.dsp._resample import resampled_length

_CHECKED_TOGETHER = 16  # rows in a task that checks a function
_RETRIED = 2  # of the rows that a user's function has rejected
_LETTERS_AND_DIGITS = ("Lu", "Ll", "Lt", "Lo", "Mc", "Nd", "Nl", "No")  # Unicode's categories

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Computed:
    """A corpus whose good rows all have their features in shards. Features go by their names."""

    scan: Scan
    settings: Settings
    evaluator: Evaluator
    sources: Sources
    problems: dict[int, str]  # why each of the other rows is left out
    excluded: set[int]  # those of them that are left out on purpose
    shard_indexes: dict[str, ShardIndex] = field(default_factory=dict)
    found_shards: dict[str, set[str]] = field(default_factory=dict)  # intact before this run
    new_rows: dict[str, list[Array]] = field(default_factory=dict)  # that this run computed
    stale: set[str] = field(default_factory=set)  # whose functions have come to give other results

    def good_rows(self) -> Array:
        return self.scan.corpus.rows_without(self.problems)

    def good_table(self) -> pa.Table:
        table = self.scan.corpus.table
        return table.take(self.good_rows()) if self.problems else table

    def keys(self, name: str, rows: Array) -> Array:
        return self.sources.keys(self.evaluator.sources(name), rows)

    def entries(self, name: str, rows: Array) -> Array:
        """Return where these rows are in a feature's shard index, or -1."""
        return self.shard_indexes[name].find(self.keys(name, rows))

    def samples(self, rows: Array) -> Array:
        """Return the lengths of good rows' audio; with no audio, as their frames imply."""
        for name, index in self.shard_indexes.items():
            if AUDIO in self.evaluator.sources(name):
                return index.samples[self.entries(name, rows)]
        for name, index in self.shard_indexes.items():
            if framing := self.settings.framings.get(name):
                return framing.most_samples(index.lengths[self.entries(name, rows)])
        return np.zeros(len(rows), np.int64)

    def rejecting(self, problems: dict[int, str]) -> "Computed":
        return replace(self, problems=self.problems | problems)


def compute(
    scan: Scan,
    text: FittedText | None,
    writer: StoreWriter,
    previous: PreviousVersion,
    runner: TaskRunner,
    *,
    after: Computed | None = None,
) -> Computed:
    """Compute what the store lacks, in one pass over the corpus. Rows that fail are left out.

    With no fitted `text`, the features that depend on it are left for a second pass, which goes on
    `after` the first.
    """
    work = _Pass(scan, text, writer, previous, runner, after)
    work.replace_stale_features()
    work.leave_out_past_rejections()
    work.compute_missing()
    work.apply_limits()
    return work.result


class _Pass:
    """The steps of `compute`, which fill in its `result`."""

    def __init__(
        self,
        scan: Scan,
        text: FittedText | None,
        writer: StoreWriter,
        previous: PreviousVersion,
        runner: TaskRunner,
        after: Computed | None,
    ) -> None:
        self._scan, self._text, self._writer, self._runner = scan, text, writer, runner
        self._committed = previous.shard_names()
        self._crashes: dict[int, Fault] = {}
        settings = text.settings if text else scan.settings
        self._fingerprints = _stored_fingerprints(writer, settings)
        evaluator = Evaluator(settings, has_audio=scan.has_audio, fingerprints=self._fingerprints)
        self._names = [n for n in evaluator.features if text or not evaluator.needs_fit(n)]
        self._columns = sorted(frozenset().union(*map(evaluator.sources, self._names)))
        self._functions = defined_functions(evaluator.features)
        self._first_pass = after.shard_indexes if after else {}

        sources = after.sources if after else Sources(scan.corpus, writer.hash_cache)
        start = after or scan
        problems = start.problems | sources.look_up(self._columns, skipping=start.problems)
        self.result = Computed(scan, settings, evaluator, sources, problems, set(start.excluded))
        if after:
            self.result.found_shards.update(after.found_shards)
            self.result.new_rows.update({name: [*rows] for name, rows in after.new_rows.items()})
            self.result.stale.update(after.stale)
        self._index_shards(self._first_pass)
        indexes = self.result.shard_indexes
        self._rejections = PastRejections(
            scan.corpus.table, sources, writer.hash_cache, evaluator, indexes, settings.corpus
        )

    def replace_stale_features(self) -> None:
        """Start a new edition of each user's feature of which a few rows now come out otherwise."""
        result = self.result
        checked = {index.directory.fingerprint for index in self._first_pass.values()}
        names = tuple(
            name
            for name, index in result.shard_indexes.items()
            if name in self._functions and index.shards
            if index.directory.fingerprint not in checked
        )
        if not names:
            return
        self._hash_files(result.good_rows())
        chosen = self._rows_to_check(names)
        tasks = np.array_split(chosen, math.ceil(len(chosen) / _CHECKED_TOGETHER) or 1)
        stale: set[str] = set()
        unchecked: dict[str, str] = {}
        for outcome in list(self._run("Checking", self._job(to_check=names), chosen, tasks)):
            if not isinstance(outcome, Failure):
                stale |= outcome.stale
                unchecked |= outcome.unchecked
            elif outcome.lasts:  # the code that stored the row did not crash on it
                stale.update(names)
        for name in sorted(unchecked.keys() - stale):
            _log.warning(f"Cannot check that the stored {name} is current: {unchecked[name]}.")
        # The evaluator has this same set, and gives each function its latest edition in it.
        self._fingerprints |= {later_edition(result.evaluator.fingerprint(n)) for n in stale}
        result.stale.update(stale)
        self._index_shards(result.shard_indexes)

    def leave_out_past_rejections(self) -> None:
        """Leave out the rows that would only fail again.

        A function's rejections stand only if a few of them, tried again, end as they did.
        """
        result = self.result
        self._hash_files(self._rejections.ever_rejected(result.good_rows()))
        recalled = self._rejections.recall(result.good_rows())
        retried: list[int] = []
        for name in self._functions:
            own = [row for row, rejection in recalled.items() if rejection.feature == name]
            retried += np.random.default_rng().permutation(own)[:_RETRIED].tolist()
        self._compute_rows("Preparing", self._job(), np.array(sorted(retried), np.int64))
        fixed = {
            recalled[r].feature for r in retried if result.problems.get(r) != recalled[r].reason
        }
        for row, rejection in recalled.items():
            if rejection.feature not in fixed:
                self._leave_out(row, rejection.reason, excluded=rejection.excluded)

    def compute_missing(self) -> None:
        """Run tasks for the rows that lack a feature, or whose files must be read to know."""
        result, evaluator = self.result, self.result.evaluator
        rows = result.good_rows()
        to_do = np.zeros(len(rows), bool)
        block_rows = 1
        for name, index in result.shard_indexes.items():
            unread = result.sources.unread(evaluator.sources(name), rows)
            lacking = ~unread & (result.entries(name, rows) < 0)
            is_needed = lacking.any() or (unread.any() and not index.shards)
            if is_needed and not evaluator.features[name].from_column:
                evaluator.function(name)  # so that a bad dictionary fails the run, not each row
            if lacking.any() or unread.any():
                block_rows = max(block_rows, evaluator.block_rows([name]))
            to_do |= unread | lacking
        self._compute_rows("Preparing", self._job(block_rows=block_rows), rows[to_do])
        self._remember_crashes()
        self._writer.hash_cache.save()

    def apply_limits(self) -> None:
        """Leave out the rows that were computed under other limits, and do not meet these."""
        rows, settings = self.result.good_rows(), self.result.settings
        limits = settings.corpus
        seconds = self.result.samples(rows) / settings.audio.rate
        outside = (seconds < limits.min_seconds) | (seconds > (limits.max_seconds or np.inf))
        for at in np.flatnonzero(outside & (seconds > 0)):
            self._leave_out(int(rows[at]), str(limits.excludes(seconds[at])), excluded=True)

    def _index_shards(self, known: dict[str, ShardIndex]) -> None:
        """Index each feature's intact shards, unless its index is already known."""
        result, evaluator = self.result, self.result.evaluator
        for name in self._names:
            directory = FeatureDirectory.of(
                self._writer.folder,
                evaluator.fingerprint(name),
                evaluator.features[name],
                result.settings,
            )
            if name in known and known[name].directory == directory:
                result.shard_indexes[name] = known[name]
                continue
            shards = intact_shards(directory, self._writer.hash_cache)
            result.found_shards[name] = {shard.file.name for shard in shards}
            result.shard_indexes[name] = ShardIndex(directory, shards, self._committed)

    def _rows_to_check(self, names: Iterable[str]) -> Array:
        result = self.result
        rows = result.good_rows()
        letters = pc.binary_length(self._scan.corpus.table["text"]).fill_null(0).to_numpy()[rows]
        # A part leaves it to the join to check the shards that are not yet committed.
        trusted = self._committed
        if self._scan.is_part:
            trusted = set().union(*result.found_shards.values())
        seed = secrets.randbits(64)  # each run draws other rows
        chosen = [
            rows_to_check(result.shard_indexes[n], result.entries(n, rows), letters, trusted, seed)
            for n in names
        ]
        return np.take(rows, np.unique(np.concatenate(chosen)))

    def _hash_files(self, rows: Array) -> None:
        """Read those of these rows' files whose hashes are unknown."""
        unread = rows[self.result.sources.unread(self._columns, rows)]
        self._compute_rows("Reading", replace(self._job(), shard_indexes={}, functions={}), unread)

    def _compute_rows(self, label: str, job: FeatureJob, rows: Array) -> None:
        """Run a job's tasks for these rows, and take in what they find and write."""
        if not len(rows):
            return
        result, hash_cache = self.result, self._writer.hash_cache
        _give_back_memory()
        ordered, groups = reading_order(self._scan.corpus.table, rows)
        tasks = cut_into_tasks(ordered, groups, result.sources.sizes[ordered], job.block_rows)
        shards = {name: list(index.shards) for name, index in job.shard_indexes.items()}
        with closing(self._run(label, job, rows, tasks)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    self._leave_out(outcome.item.number, outcome.problem, excluded=False)
                    if outcome.lasts is not None:
                        fault = Fault(outcome.problem, lasts=outcome.lasts)
                        self._crashes[outcome.item.number] = fault
                    continue
                for row, fault in outcome.faults.items():
                    self._leave_out(row, fault.reason, excluded=fault.excluded)
                for name, written in outcome.shards.items():
                    shards[name] += written
                    new_rows = np.array(outcome.computed[name], np.int64)
                    result.new_rows.setdefault(name, []).append(new_rows)
                    directory = job.shard_indexes[name].directory
                    for shard in written:  # which syncs it, while the workers carry on
                        hash_cache.trust(directory.path_of(shard.file.name), shard.digest)
                hash_cache.add_stamps(result.sources.learn(outcome.hashes))
                self._rejections.remember(outcome.faults)
        for name, index in job.shard_indexes.items():
            result.shard_indexes[name] = ShardIndex(index.directory, shards[name], self._committed)
        _give_back_memory()

    def _remember_crashes(self) -> None:
        """Blame clips for good, but only if every feature has worked for some other clip."""
        crashes = dict(self._crashes)
        if crashes and all(index.shards for index in self.result.shard_indexes.values()):
            rows = np.array(list(crashes))
            self._hash_files(rows)
            self._writer.hash_cache.add_stamps(self.result.sources.use_stamps_as_hashes(rows))
            self._rejections.remember(crashes)

    def _job(self, *, block_rows: int = 1, to_check: tuple[str, ...] = ()) -> FeatureJob:
        corpus, result = self._scan.corpus, self.result
        shared_paths = [self._writer.folder / LOCK, corpus.root]
        if corpus.holds_audio:
            shared_paths.append(Path(corpus.spool.name))
        return FeatureJob(
            root=corpus.root,
            settings=result.settings,
            has_audio=self._scan.has_audio,
            evaluator=result.evaluator,
            shard_indexes=dict(result.shard_indexes),
            functions=self._functions,
            shared_paths=shared_paths,
            block_rows=block_rows,
            to_check=to_check,
        )

    def _run(
        self, label: str, job: FeatureJob, rows: Array, tasks: Iterable[Array]
    ) -> Generator[Outcome | Failure[Row], None, None]:
        suspects = {*self.result.problems, *self._rejections.ever_rejected(rows).tolist()}
        return self._runner.run(
            job,
            map(self._task, tasks),
            label=label,
            total=len(rows),
            is_suspect=lambda row: row.number in suspects,
        )

    def _task(self, numbers: Array) -> list[Row]:
        table = self._scan.corpus.table.take(numbers)
        rows = [Row(number, {}, {}) for number in numbers.tolist()]
        for column in self._columns:
            hashes = self.result.sources.hashes[column][numbers].tolist()
            for row, cell, value in zip(rows, cells_of(table, column), hashes, strict=True):
                row.cells[column], row.hashes[column] = cell, value
                if column == TEXT and self._text:
                    row.spelled = self._text.spelled(cell)
        return rows

    def _leave_out(self, row: int, reason: str, *, excluded: bool) -> None:
        self.result.problems.setdefault(row, reason)
        if excluded:
            self.result.excluded.add(row)


def _stored_fingerprints(writer: StoreWriter, settings: Settings) -> set[str]:
    """List the store's feature directories, if the editions of users' functions depend on them."""
    if not any(feature.calls_function for feature in settings.stored.values()):
        return set()
    return {n for n in list_names(writer.folder / FEATURES) if re.fullmatch("[0-9a-f]{16}", n)}


def _give_back_memory() -> None:
    """Allocators keep what one stage has freed, and the next stage's peak would come on top."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def lost_letters(computed: Computed) -> dict[int, str]:
    """Return the problem of each row whose text loses a letter or a digit. Punctuation may go."""
    rows = computed.good_rows()
    lost: dict[int, dict[str, None]] = {}
    for name, index in computed.shard_indexes.items():
        for at, (kind, item) in index.notices(computed.entries(name, rows)):
            is_word = any(unicodedata.category(c) in _LETTERS_AND_DIGITS for c in item)
            if is_word and kind in ("dropped", "unknown", "unsure"):
                lost.setdefault(int(rows[at]), {})[item] = None
    return {
        row: f"its text loses {', '.join(map(repr, [*items][:10]))}, for which there is no symbol. "
        "Rewrite the text, or choose a front end that reads it"
        for row, items in lost.items()
    }


def ctc_misfits(computed: Computed) -> dict[int, str]:
    """Return the problem of each row whose labels cannot fit its frames under CTC."""
    settings = computed.settings
    if settings.corpus.ctc_subsampling is None:
        return {}
    model = settings.corpus.ctc_subsampling, settings.corpus.ctc_field
    name = next(iter(tokens_of(settings)), None)
    has_steps = settings.framings or waveform_of(settings)
    if not has_steps or name is None or settings.stored[name].varies(settings):
        raise UsageError("corpus.ctc_subsampling needs frames and fixed tokens. Set it to none.")
    rows, labels = computed.good_rows(), computed.shard_indexes[name]
    frames, entries = _fewest_frames(computed, rows), computed.entries(name, rows)
    # Labels need the most steps if each repeats the last. Only those that then fail are read.
    close = np.flatnonzero(ctc_steps(frames, *model) < 2 * labels.lengths[entries] - 1)
    found = {
        int(rows[at]): describe_misfit(labels.read(entries[at]), frames[at], *model) for at in close
    }
    return {row: problem for row, problem in found.items() if problem}


def _fewest_frames(computed: Computed, rows: Array) -> Array:
    """Count frames at the recipe's highest speed. Without any, a model steps through samples."""
    settings = computed.settings
    name, framing = next(iter(settings.framings.items()), ("", None))
    if name in computed.shard_indexes:
        return computed.shard_indexes[name].lengths[computed.entries(name, rows)]
    rate = settings.audio.rate
    fastest = max(settings.augment.speed_rates(rate), default=rate)
    samples: Array = resampled_length(computed.samples(rows).astype(np.int64), fastest, rate)
    return samples if framing is None else framing.counts(samples)
