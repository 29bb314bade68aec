"""One task of computing: some rows' missing features become shards.

Tasks share nothing and take no lock, so they may run on any thread, process or machine.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from voxmill._audio.clips import ClipReader
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, ExcludedError
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.encodings import FROM_CLIP
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._features.user.calling import parameter_of
from voxmill._features.user.functions import Function, remember
from voxmill._preparation.revalidation import Fault, is_stale, is_transient
from voxmill._recipes.recipe import Recipe, read_files, recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._recipes.toml import as_local_file
from voxmill._storage.paths import AnyPath, RemotePath, is_url, joined
from voxmill._storage.reading import is_file_column, read_named
from voxmill._storage.writing import sync
from voxmill._store.manifest import DamagedError
from voxmill._store.shard_index import RowReader, ShardIndex, StoredRow
from voxmill._store.shards import FeatureDirectory, Shard, ShardWriter, audio_hash
from voxmill._store.source_audio import row_key, source_hash
from voxmill._tasks.runner import Job, Tick, Work

# A block keeps its rows' audio in memory: at most about 256 MiB, and what is made from that. So
# that many cores do not multiply this, a machine holds no more than 16 blocks, or 4 GiB of audio.
# More would only wait, since a batched function is called by one thread at a time.
_BLOCK_SAMPLES = 2**26
BLOCKS_AT_ONCE = 16
_GROUP_ROWS, _GROUP_SAMPLES = 16, 2**21  # at which a group is full


@dataclass(slots=True)
class Row:
    """What a worker is told of one row of the corpus."""

    number: int
    cells: dict[str, Any]  # by column: its text, its clip, the names of its files, and others
    hashes: dict[str, int]  # of each cell's contents; brought up to date when files are read
    spelled: str | None = None  # its text as the front end spells it, if fitting worked that out
    # The features that the store has for it, if its hashes are known. Those that a missing one is
    # made from have their places.
    stored: dict[str, StoredRow | None] | None = None


@dataclass
class Outcome:
    """What a task found and wrote. Rows go by their numbers, and features by their names."""

    hashes: dict[int, dict[str, int]] = field(default_factory=dict)  # of each row that was tried
    faults: dict[int, Fault] = field(default_factory=dict)
    shards: dict[str, list[Shard]] = field(default_factory=dict)
    computed: dict[str, list[int]] = field(default_factory=dict)  # each feature's rows
    stale: set[str] = field(default_factory=set)  # of the features that were to be checked
    unchecked: dict[str, str] = field(default_factory=dict)  # and why


@dataclass(frozen=True)
class FeatureJob(Job[Row, Outcome]):
    """The job of computing whatever rows lack of the features in `directories`.

    With no features it only hashes files. With some `to_check`, it only computes their stored rows
    again, to compare them.
    """

    pickling_advice = 'Name it in the recipe\'s overrides as "file.py:name"'

    root: AnyPath
    settings: Settings
    has_audio: bool
    evaluator: Evaluator | None  # None once it has been sent to another process
    directories: dict[str, FeatureDirectory]
    functions: dict[str, tuple[str, Function]]  # users' own with their hashes, by feature
    shared_paths: list[AnyPath]  # that every machine must have
    # Only for rows whose files must be read before it is known what the store has for them.
    shard_indexes: dict[str, ShardIndex] = field(default_factory=dict)
    proven: Collection[str] = ()  # the features that have worked for some row
    block_rows: int = 1
    most_at_once: int | None = None
    gpus: float = 0
    to_check: Sequence[str] = ()
    files: dict[str, bytes] = field(default_factory=dict)  # the recipe's, for other machines

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"evaluator": None}

    def for_cluster(self) -> tuple["FeatureJob", list[AnyPath]]:
        return replace(self, files=read_files(self.settings)), self.shared_paths

    def start(self) -> Work[Row, Outcome]:
        evaluator = self.evaluator or self._set_up_process()
        for name, (code, function) in self.functions.items():
            remember(code, function)
            if name in self.proven and name in self.directories:
                evaluator.caller(name).has_worked()
        return lambda rows, tick, stop: _Worker(self, evaluator, rows, tick, stop).run()

    def _set_up_process(self) -> Evaluator:
        for path in (self.root, *(each.store for each in self.directories.values())):
            if isinstance(path, RemotePath):
                path.service.has_answered = True  # if only to the process that sent the job
        settings = self.settings
        if self.files:
            copies = {key: as_local_file(data) for key, data in self.files.items()}
            settings = settings_of(recipe(Recipe(settings.tree()), copies))
        return Evaluator(settings, has_audio=self.has_audio)


@dataclass
class _OpenRow:
    """A row whose sources have been read, and whose features are being computed."""

    row: Row
    utterance: Utterance
    missing: list[str]  # the features that the store lacks for it, in the recipe's order
    samples: int = 0  # of its audio, if that was needed
    reader: ClipReader | None = None  # that has its clip, if so, unless it is in a group
    is_finished: bool = False


class _Worker:
    """One task under way.

    A kernel drives the interpreter out of the processor's cache, so a small *group* of rows goes
    through each step together. Rows go one by one if their clips are stored, since each would keep
    its whole recording in memory, or if there is a user's function, which may be too slow for a
    stop to wait for. Only a row that lacks a batched feature then waits, for a *block* of rows that
    can be sorted by length into batches.
    """

    def __init__(
        self, job: FeatureJob, evaluator: Evaluator, rows: list[Row], tick: Tick, stop: Event
    ) -> None:
        self._job, self._evaluator, self._tick, self._stop = job, evaluator, tick, stop
        self._rows, self._directories = rows, job.directories
        self._readers = {name: RowReader(each) for name, each in job.directories.items()}
        self._sources = {name: evaluator.sources(name) for name in self._directories}
        self._batched = [
            name for name in self._directories if evaluator.features[name].block_rows > 1
        ]
        read = frozenset().union(*self._sources.values())
        self._of_files = {n for n, own in self._sources.items() if any(map(is_file_column, own))}
        self._path_arguments = [c for c in read if is_file_column(parameter_of(c) or "")]
        self._outcome = Outcome(computed={name: [] for name in self._directories})
        clips = ((row, row.cells[AUDIO]) for row in rows if AUDIO in row.cells)
        is_remote = is_url(job.root)
        remote = ((row, c) for row, c in clips if is_remote or is_url(c.file or ""))
        to_fetch = [clip for row, clip in remote if self._must_read(row)]
        self._reader = ClipReader(job.root, to_fetch)

    def run(self) -> Outcome:
        with closing(self._reader):
            if self._job.to_check:
                self._check(self._rows)
            else:
                self._compute(self._rows)
        return self._outcome

    def _compute(self, rows: list[Row]) -> None:
        """Write rows in their order. If told to stop, it still writes those that are finished."""
        writers = {name: ShardWriter(each) for name, each in self._directories.items()}
        keeps_clips = any(each.encoding in FROM_CLIP for each in self._directories.values())
        in_groups = not (keeps_clips or self._job.functions or self._batched)
        compute_next = self._compute_group if in_groups else self._compute_block
        done = 0
        while done < len(rows) and not self._stop.is_set():
            block, taken = compute_next(rows, done)
            for each in block:
                if each.is_finished and each.row.number not in self._outcome.faults:
                    self._write(each, writers)
            block.clear()  # before the next is read
            done += taken
        for name, writer in writers.items():
            self._outcome.shards[name] = writer.finish()
            if self._job.evaluator is None:  # the process that commits may be on another machine
                for shard in self._outcome.shards[name]:
                    sync(self._directories[name].folder / shard.file.name)

    def _compute_group(self, rows: list[Row], first: int) -> tuple[list[_OpenRow], int]:
        """Return the next group's rows, and their count with those that could not be opened."""
        group: list[_OpenRow] = []
        taken = samples = 0
        for row in rows[first : first + _GROUP_ROWS]:
            taken += 1
            if opened := self._open(row):
                group.append(opened)
                samples += opened.samples
            if samples >= _GROUP_SAMPLES or self._stop.is_set():
                break
        self._finish(*group)
        return group, taken

    def _compute_block(self, rows: list[Row], first: int) -> tuple[list[_OpenRow], int]:
        """Do the same for the next block.

        The rows that are left are shared equally among blocks, so that none is a small remainder.
        """
        block: list[_OpenRow] = []
        left, samples = len(rows) - first, 0
        for taken in range(1, left + 1):
            if opened := self._open(rows[first + taken - 1]):
                block.append(opened)
                samples += opened.samples
                if not any(name in opened.missing for name in self._batched):
                    self._finish(opened)
            blocks_for_memory = math.ceil(samples / taken * left / _BLOCK_SAMPLES)
            blocks = max(left // self._job.block_rows, blocks_for_memory)
            if taken * blocks >= left or self._stop.is_set():
                break
        for name in self._batched:
            self._compute_batches(name, block)
        return block, taken

    def _open(self, row: Row) -> _OpenRow | None:
        """Read a row, and decode its audio if it lacks a feature of that. None if it fails."""
        self._outcome.hashes[row.number] = row.hashes
        blamed = None
        try:
            opened = self._read(row)
            if self._need_audio(opened.missing):
                blamed = AUDIO
                opened.samples = len(opened.utterance.samples)
                opened.reader = self._reader.holding() if self._batched else self._reader
                if reason := self._job.settings.corpus.excludes(self._seconds(opened)):
                    raise ExcludedError(reason)
        except DataError as error:
            self._reject(row, error, blamed)
            self._tick(0)
            return None
        return opened

    def _read(self, row: Row) -> _OpenRow:
        """Read and hash a row's files, and take what it can use of its features from the store."""
        files = {}
        if self._must_read(row):
            columns = [column for column in row.cells if is_file_column(column) and column != AUDIO]
            files = {c: read_named(self._job.root, c, row.cells[c]) for c in columns}
            row.hashes |= {column: source_hash(column, file.data) for column, file in files.items()}
            if AUDIO in row.cells:
                row.hashes[AUDIO] = audio_hash(self._reader, row.cells[AUDIO])
        paths = [column for column in self._path_arguments if row.cells[column]]
        utterance = Utterance(
            self._evaluator,
            text=row.cells.get(TEXT, ""),
            normalised=row.cells.get(RAW_TEXT) is not None,
            spelled=row.spelled,
            cells=row.cells | {c: joined(self._job.root, row.cells[c]) for c in paths},
            files=files,
            audio=partial(self._reader.decode, row.cells[AUDIO]) if AUDIO in row.cells else None,
        )
        stored = self._stored(row)
        if self._job.to_check:  # which are computed again, as if they were missing
            missing = [name for name in self._job.to_check if name in stored]
        else:
            missing = [name for name in self._directories if name not in stored]
        for name in missing:
            for other in self._evaluator.features[name].needs():
                if (place := stored.get(other)) and self._directories[other].can_decode:
                    with suppress(DamagedError):  # then it is computed too, but not written
                        utterance.values[other] = self._readers[other].values(place)
        return _OpenRow(row, utterance, missing)

    def _compute_batches(self, name: str, block: list[_OpenRow]) -> None:
        """Compute a batched feature for the rows that lack it, and finish those that then can."""
        ready = {}
        for each in block:
            if name in each.missing and not each.is_finished and not self._stop.is_set():
                if self._compute_row(each, each.missing[: each.missing.index(name)]):
                    ready[each.utterance] = each
                else:
                    self._finish(each)
        if not ready:
            return
        later = self._batched[self._batched.index(name) + 1 :]
        for batch in self._evaluator.batches(name, list(ready)):
            if self._stop.is_set():
                return
            self._evaluator.compute(name, batch)
            for each in map(ready.__getitem__, batch):
                if not any(other in each.missing for other in later):
                    self._finish(each)

    def _finish(self, *group: _OpenRow) -> None:
        faults = self._outcome.faults
        for name in self._directories:
            for each in group:
                if name in each.missing and each.row.number not in faults:
                    self._compute_row(each, [name])
        for each in group:
            each.is_finished = True
            self._tick(0 if each.row.number in faults else self._seconds(each))

    def _compute_row(self, opened: _OpenRow, names: list[str]) -> bool:
        """Compute and screen some of a row's features, and say whether all of them are good."""
        for name in names:
            try:
                self._evaluator.features[name].screen(name, opened.utterance[name])
            except DataError as error:
                self._reject(opened.row, error, name)
                return False
        return True

    def _write(self, opened: _OpenRow, writers: dict[str, ShardWriter]) -> None:
        row, utterance = opened.row, opened.utterance
        for name in opened.missing:
            samples = opened.samples if AUDIO in self._sources[name] else 0
            key, notices = self._key(row, name), utterance.notices[name]
            origin = (opened.reader, row.cells[AUDIO]) if opened.reader else None
            writers[name].add(key, utterance[name], samples, notices, origin)
            self._outcome.computed[name].append(row.number)

    def _reject(self, row: Row, error: DataError, blamed: str | None) -> None:
        """Make an error a row's fault. `blamed` is the feature that raised it, or AUDIO."""
        if isinstance(error, DamagedError):  # which is the store's fault
            raise error
        lasts = math.inf if blamed and not is_transient(error) else None
        fault = Fault(str(error), isinstance(error, ExcludedError), blamed, lasts)
        self._outcome.faults[row.number] = fault

    def _check(self, rows: list[Row]) -> None:
        """Find which users' functions no longer give what is stored for these rows."""
        stored: dict[str, list[tuple[Utterance, Array]]] = {n: [] for n in self._job.to_check}
        for row in rows:
            self._tick(0)
            with suppress(DataError):  # a row that cannot be read says nothing of a function
                opened = self._read(row)
                if self._need_audio(opened.missing):
                    _ = opened.utterance.samples  # while the reader still has the clip
                for name in opened.missing:
                    place = self._stored(row)[name]
                    assert place is not None
                    stored[name].append((opened.utterance, self._readers[name].values(place)))
        for name, pairs in stored.items():
            try:
                if not self._stop.is_set() and is_stale(self._evaluator.caller(name), pairs):
                    self._outcome.stale.add(name)
            except DataError as error:
                self._outcome.unchecked[name] = str(error)
            except MemoryError:
                self._outcome.unchecked[name] = "there is not enough memory"

    def _must_read(self, row: Row) -> bool:
        """Say whether a row's files are needed, for their hashes or for a feature."""
        if self._job.to_check or row.stored is None:
            return True
        return not row.stored.keys() >= self._of_files

    def _need_audio(self, names: list[str]) -> bool:
        return any(AUDIO in self._sources[name] for name in names)

    def _seconds(self, opened: _OpenRow) -> float:
        return opened.samples / self._job.settings.audio.rate

    def _key(self, row: Row, name: str) -> int:
        return row_key(row.hashes[column] for column in self._sources[name])

    def _stored(self, row: Row) -> Mapping[str, StoredRow | None]:
        """Return the features that the store has for a row whose hashes are known by now."""
        if row.stored is not None:
            return row.stored
        return {
            name: index.stored_rows(np.array([entry]))[0]
            for name, index in self._job.shard_indexes.items()
            if (entry := index.find_one(self._key(row, name))) >= 0
        }
