"""The stage that computes: finding which rows lack which features, and running tasks for them."""

import logging
import math
import re
import secrets
import unicodedata
from collections.abc import Collection, Generator, Iterable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import compress, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._base.out_of_core import give_back_memory
from voxmill._corpus.corpus import Corpus
from voxmill._features.audio import waveform_of
from voxmill._features.base import AUDIO
from voxmill._features.evaluator import Evaluator, later_edition
from voxmill._features.tokens import tokens_of
from voxmill._features.user.feature import defined_functions
from voxmill._features.user.text_function import defined_text_function
from voxmill._preparation.columns import speaker_columns
from voxmill._preparation.revalidation import Fault, PastRejections, rows_to_check
from voxmill._preparation.scan import Scan
from voxmill._preparation.sources import Sources, cells_of
from voxmill._preparation.vocabulary import FittedText
from voxmill._preparation.worker import BLOCKS_AT_ONCE, FeatureJob, Outcome, Row
from voxmill._recipes.constraints import stacks
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import list_names
from voxmill._store.manifest import FEATURES, LOCK
from voxmill._store.shard_index import ShardIndex, StoredRow, StoredShards
from voxmill._store.shards import FeatureDirectory
from voxmill._store.writer import StoreWriter
from voxmill._tasks.runner import Failure, TaskRunner, cut_into_tasks
from voxmill.dsp._alignment import ctc_steps, describe_misfit
from voxmill.dsp._resample import resampled_length

_CHECKED_TOGETHER = 16  # rows in a task that checks a function
_RETRIED = 2  # of the rows that a user's function has rejected
_FINGERPRINT = re.compile("[0-9a-f]{16}")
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
    new_rows: dict[str, tuple[Array, ...]] = field(default_factory=dict)  # that this run computed
    stale: set[str] = field(default_factory=set)  # whose functions have come to give other results
    retried: set[int] = field(default_factory=set)  # rows that the next run is to try again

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

    def with_corpus(self, corpus: Corpus) -> "Computed":
        """Change some columns that no feature has yet read."""
        self.sources.corpus = corpus
        return replace(self, scan=replace(self.scan, corpus=corpus))

    def rejecting(self, problems: dict[int, str]) -> "Computed":
        return replace(self, problems=self.problems | problems)


def compute(
    scan: Scan,
    text: FittedText | None,
    writer: StoreWriter,
    runner: TaskRunner,
    after: Computed | None = None,
    stored_shards: dict[FeatureDirectory, StoredShards] | None = None,
) -> Computed:
    """Compute what the store lacks, in one pass over the corpus. Rows that fail are left out.

    With no fitted `text`, the features that depend on anything fitted are left for a second pass,
    which goes on `after` the first. The sections of a corpus share their `stored_shards`.
    """
    settings = text.settings if text else scan.settings
    stored = set()  # fingerprints, from which the evaluator takes each function's latest edition
    if any(feature.calls_function for feature in settings.stored.values()):
        stored = set(filter(_FINGERPRINT.fullmatch, list_names(writer.folder / FEATURES)))
    evaluator = Evaluator(settings, has_audio=scan.has_audio, fingerprints=stored)
    if after is None:
        sources = Sources(scan.corpus, writer.hash_cache)
        after = Computed(scan, settings, evaluator, sources, scan.problems, scan.excluded)
    # What the pass fills in is copied, so that `after` stays as it is.
    own: dict[str, Any] = {k: copy(v) for k, v in vars(after).items() if isinstance(v, dict | set)}
    result = replace(after, settings=settings, evaluator=evaluator, **own)

    work = _Pass(result, text, writer, runner, {} if stored_shards is None else stored_shards)
    if stale := work.find_stale(checked=after.shard_indexes.values()):
        stored |= {later_edition(evaluator.fingerprint(name)) for name in stale}
        result.stale.update(stale)
        work.index_shards()
    work.leave_out_past_rejections()
    work.compute_missing()
    work.apply_limits()
    return result


class _Pass:
    """The steps of `compute`, which fill in its result."""

    def __init__(
        self,
        result: Computed,
        text: FittedText | None,
        writer: StoreWriter,
        runner: TaskRunner,
        stored_shards: dict[FeatureDirectory, StoredShards],
    ) -> None:
        self._stored_shards = stored_shards
        self._result, self._text, self._writer, self._runner = result, text, writer, runner
        scan, evaluator, indexes = result.scan, result.evaluator, result.shard_indexes
        self._table, self._committed = scan.corpus.table, scan.previous.shard_names
        self._crashes: dict[int, Fault] = {}
        late = speaker_columns(scan.corpus)
        waits = (
            n for n in evaluator.features if evaluator.needs_fit(n) or evaluator.sources(n) & late
        )
        waiting = set() if text else set(waits)
        self._names = [name for name in evaluator.features if name not in waiting]
        self._columns = sorted(frozenset().union(*map(evaluator.sources, self._names)))
        root, functions = scan.corpus.root, defined_functions(evaluator.features)
        functions |= defined_text_function(result.settings.text)
        paths = [writer.folder / LOCK, root]
        if scan.corpus.holds_audio:
            paths.append(Path(scan.corpus.spool.name))
        self._job = FeatureJob(
            root, result.settings, scan.has_audio, evaluator, {}, functions, paths
        )
        limits = result.settings.corpus
        self._rejections = PastRejections(self._table, result.sources, evaluator, indexes, limits)
        result.problems.update(result.sources.look_up(self._columns, skipping=result.problems))
        self.index_shards()

    def index_shards(self) -> None:
        """Index each feature's intact shards, unless that is done. They keep the recipe's order."""
        result, evaluator, store = self._result, self._result.evaluator, self._writer.folder
        for name in self._names:
            fingerprint, feature = evaluator.fingerprint(name), evaluator.features[name]
            directory = FeatureDirectory.of(store, fingerprint, feature, result.settings)
            index = result.shard_indexes.pop(name, None)
            if index is None or index.directory != directory:
                if directory not in self._stored_shards:
                    found = StoredShards(directory, self._writer.hash_cache, self._committed)
                    self._stored_shards[directory] = found
                shards = self._stored_shards[directory]
                if not shards.are_few:  # so that no worker need know of them all
                    self._hash_files(result.scan.rows_seen_before(result.good_rows()))
                result.found_shards[name] = shards.names
                index = shards.index(result.keys(name, result.good_rows()))
            result.shard_indexes[name] = index
        indexes = result.shard_indexes.items()
        self._job = replace(
            self._job,
            directories={name: index.directory for name, index in indexes},
            proven=[name for name, index in indexes if index.shards],
        )

    def find_stale(self, checked: Collection[ShardIndex]) -> set[str]:
        """Name the users' features of which a few stored rows now come out otherwise."""
        result = self._result
        unchecked = (item for item in result.shard_indexes.items() if item[1] not in checked)
        names = [n for n, index in unchecked if n in self._job.functions and index.shards]
        if not names:
            return set()
        self._hash_files(result.good_rows())
        rows, seed = result.good_rows(), secrets.randbits(64)  # each run draws other rows
        letters = pc.binary_length(self._table["text"]).fill_null(0).to_numpy()[rows]
        # A part leaves it to the join to check the shards that are not yet committed.
        found = set().union(*result.found_shards.values())
        trusted = found if result.scan.is_part else self._committed
        chosen = rows[:0]
        for name in names:
            index, entries = result.shard_indexes[name], result.entries(name, rows)
            chosen = np.union1d(chosen, rows[rows_to_check(index, entries, letters, trusted, seed)])
        tasks = np.array_split(chosen, math.ceil(len(chosen) / _CHECKED_TOGETHER) or 1)
        stale, obstacles = set[str](), dict[str, str]()
        gpus = max(getattr(result.evaluator.features[name], "gpus", 0) for name in names)
        job = replace(self._job, to_check=names, gpus=gpus)
        for outcome in self._run("Checking", job, chosen, tasks):
            if not isinstance(outcome, Failure):
                stale |= outcome.stale
                obstacles |= outcome.unchecked
            elif outcome.lasts:  # the code that stored the row did not crash on it
                stale.update(names)
        for name in sorted(obstacles.keys() - stale):
            _log.warning(f"Cannot check that the stored {name} is current: {obstacles[name]}.")
        return stale

    def leave_out_past_rejections(self) -> None:
        """Leave out the rows that would only fail again.

        A function's rejections stand only if a few of them, tried again, end as they did.
        """
        result = self._result
        self._hash_files(self._rejections.ever_rejected(result.good_rows()))
        recalled = self._rejections.recall(result.good_rows())
        retried: list[int] = []
        for name in self._job.functions:
            own = [row for row, rejection in recalled.items() if rejection.feature == name]
            retried += np.random.default_rng().permutation(own)[:_RETRIED].tolist()
        features = result.evaluator.features.values()
        job = replace(self._job, gpus=max(getattr(each, "gpus", 0) for each in features))
        self._compute_rows("Preparing", job, np.array(sorted(retried), np.int64))
        changed = (row for row in retried if result.problems.get(row) != recalled[row].reason)
        fixed = {recalled[row].feature for row in changed}
        for row, rejection in recalled.items():
            if rejection.feature not in fixed:
                self._leave_out(row, rejection.reason, excluded=rejection.excluded)
                if rejection.expires != math.inf:
                    result.retried.add(row)

    def compute_missing(self) -> None:
        """Run tasks for the rows that lack a feature, or whose files must be read to know."""
        result, evaluator = self._result, self._result.evaluator
        rows = result.good_rows()
        to_do = np.zeros(len(rows), bool)
        block_rows, gpus = 1, 0.0
        for name, index in result.shard_indexes.items():
            unread = result.sources.unread(evaluator.sources(name), rows)
            lacking = ~unread & (result.entries(name, rows) < 0)
            is_needed = lacking.any() or (unread.any() and not index.shards)
            if is_needed and not evaluator.features[name].from_column:
                evaluator.function(name)  # so that a bad dictionary fails the run, not each row
            if lacking.any() or unread.any():
                block_rows = max(block_rows, evaluator.features[name].block_rows)
                gpus = max(gpus, getattr(evaluator.features[name], "gpus", 0))
            to_do |= unread | lacking
        at_once = BLOCKS_AT_ONCE if block_rows > 1 else None
        job = replace(self._job, block_rows=block_rows, most_at_once=at_once, gpus=gpus)
        self._compute_rows("Preparing", job, rows[to_do])
        # Clips are blamed for crashes only if every feature has worked for some other clip.
        if self._crashes and all(index.shards for index in result.shard_indexes.values()):
            crashes, crashed = dict(self._crashes), np.array(list(self._crashes))
            self._hash_files(crashed)
            self._writer.hash_cache.add_stamps(result.sources.use_stamps_as_hashes(crashed))
            self._rejections.remember(crashes)
        self._writer.hash_cache.save()

    def apply_limits(self) -> None:
        """Leave out the rows that were computed under other limits, and do not meet these."""
        rows, settings = self._result.good_rows(), self._result.settings
        limits = settings.corpus
        seconds = self._result.samples(rows) / settings.audio.rate
        outside = (seconds < limits.min_seconds) | (seconds > (limits.max_seconds or np.inf))
        for at in np.flatnonzero(outside & (seconds > 0)):
            self._leave_out(int(rows[at]), str(limits.excludes(seconds[at])), excluded=True)

    def _hash_files(self, rows: Array) -> None:
        """Read those of these rows' files whose hashes are unknown."""
        unread = rows[self._result.sources.unread(self._columns, rows)]
        self._compute_rows("Reading", replace(self._job, directories={}, functions={}), unread)

    def _compute_rows(self, label: str, job: FeatureJob, rows: Array) -> None:
        """Run a job's tasks for these rows, and take in what they find and write."""
        if not len(rows):
            return
        result, hash_cache = self._result, self._writer.hash_cache
        give_back_memory()
        ordered, groups = reading_order(self._table, rows)
        tasks = cut_into_tasks(ordered, groups, result.sources.sizes[ordered], job.block_rows)
        shards = {name: list(result.shard_indexes[name].shards) for name in job.directories}
        with closing(self._run(label, job, rows, tasks)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Failure):
                    row = outcome.item.number
                    self._leave_out(row, outcome.problem, excluded=False)
                    result.retried.add(row)
                    if outcome.lasts is not None:
                        self._crashes[row] = Fault(outcome.problem, lasts=outcome.lasts)
                    continue
                for row, fault in outcome.faults.items():
                    self._leave_out(row, fault.reason, excluded=fault.excluded)
                    if fault.lasts != math.inf:
                        result.retried.add(row)
                for name, written in outcome.shards.items():
                    shards[name] += written
                    new_rows = np.array(outcome.computed[name], np.int64)
                    result.new_rows[name] = (*result.new_rows.get(name, ()), new_rows)
                    directory = job.directories[name]
                    for shard in written:  # which syncs it, while the workers carry on
                        hash_cache.trust(directory.path_of(shard.file.name), shard.digest)
                hash_cache.add_stamps(result.sources.learn(outcome.hashes))
                self._rejections.remember(outcome.faults)
        for name, directory in job.directories.items():
            result.shard_indexes[name] = ShardIndex(directory, shards[name], self._committed)
        give_back_memory()

    def _run(
        self, label: str, job: FeatureJob, rows: Array, tasks: Iterable[Array]
    ) -> Generator[Outcome | Failure[Row], None, None]:
        suspects = {*self._result.problems, *self._rejections.ever_rejected(rows).tolist()}
        if self._result.sources.unread(self._columns, rows).any():
            indexes = ((name, self._result.shard_indexes[name]) for name in job.directories)
            job = replace(job, shard_indexes={name: own for name, own in indexes if own.shards})
        to_run = (self._task(numbers, job) for numbers in tasks)
        return self._runner.run(
            job,
            to_run,
            label + self._result.scan.place,
            len(rows),
            lambda row: row.number in suspects,
        )

    def _task(self, numbers: Array, job: FeatureJob) -> list[Row]:
        table = self._table.take(numbers)
        rows = [Row(number, {}, {}) for number in numbers.tolist()]
        for column in self._columns:
            hashes = self._result.sources.hashes[column][numbers].tolist()
            for row, cell, value in zip(rows, cells_of(table, column), hashes, strict=True):
                row.cells[column], row.hashes[column] = cell, value
        if self._text:
            for row in rows:
                row.spelled = self._text.spelled(row.cells)
        is_hashed = ~self._result.sources.unread(self._columns, numbers)
        self._say_what_is_stored([*compress(rows, is_hashed)], numbers[is_hashed], job)
        return rows

    def _say_what_is_stored(self, rows: list[Row], numbers: Array, job: FeatureJob) -> None:
        features = self._result.evaluator.features
        needed = {*job.to_check, *(other for n in job.directories for other in features[n].needs())}
        stored: list[dict[str, StoredRow | None]] = [{} for _ in rows]
        for name in job.directories:
            entries, index = self._result.entries(name, numbers), self._result.shard_indexes[name]
            is_found = entries >= 0
            places = index.stored_rows(entries[is_found]) if name in needed else repeat(None)
            for own, place in zip(compress(stored, is_found), places, strict=False):
                own[name] = place
        for row, own in zip(rows, stored, strict=True):
            row.stored = own

    def _leave_out(self, row: int, reason: str, *, excluded: bool) -> None:
        self._result.problems.setdefault(row, reason)
        if excluded:
            self._result.excluded.add(row)


def screened(computed: Computed, *, strict: bool) -> Computed:
    """Leave out the rows whose features show them to be unfit."""
    if strict:
        computed = computed.rejecting(lost_letters(computed))
    return computed.rejecting(ctc_misfits(computed))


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
    frames = frames // stacks(settings).get(next(iter(settings.framings), ""), 1)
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
