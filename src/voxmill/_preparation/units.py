"""Computing: consecutive rows become segments. Units share nothing and take no lock."""

import operator
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import ClipReader, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, ExcludedError
from voxmill._base.progress import Progress
from voxmill._corpus.corpus import is_file_column
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator, Utterance
from voxmill._features.user.calling import Caller
from voxmill._features.user.functions import Function, remember
from voxmill._preparation.faults import is_transient
from voxmill._preparation.sources import UNKNOWN, audio_hash, source_hash
from voxmill._preparation.staleness import is_stale
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath, RemotePath, is_url
from voxmill._storage.reading import read_named
from voxmill._storage.writing import sync
from voxmill._store.manifest import DamagedError
from voxmill._store.shard_index import ShardIndex
from voxmill._store.shards import Shard, ShardWriter

_UNIT_BYTES = 4 * 2**20, 256 * 2**20
_LEAST_ROW_BYTES = 2**16  # bounds the rows of a unit, however small their files are


def cut_into_units(
    table: pa.Table, rows: Array, sizes: Array, multiple: int = 1
) -> Iterator[Array]:
    """Cut rows into runs that shrink towards the end, so that threads finish together.

    The cuts do not depend on the number of threads, and so neither do the store's files. A
    recording's rows stay together, and otherwise a run has a `multiple` of rows.
    """
    rows, groups = reading_order(table, rows)
    ends = np.cumsum(np.maximum(sizes[rows], _LEAST_ROW_BYTES))
    first = done = 0
    while first < len(rows):
        wanted = np.clip((ends[-1] - done) // 32, *_UNIT_BYTES)
        last = int(np.searchsorted(ends, done + wanted))
        last = min(last + (first - last - 1) % multiple, len(rows) - 1)
        last = int(groups.searchsorted(groups[last], "right")) - 1
        yield rows[first : last + 1]
        first, done = last + 1, ends[last]


@dataclass
class Row:
    number: int
    cells: dict[str, Any]  # its text, its clip and the names of its other files
    hashes: dict[str, int]  # of each cell's source; brought up to date when files are read


@dataclass
class Outcome:
    hashes: dict[int, dict[str, int]] = field(default_factory=dict)  # of each row that was tried
    problems: dict[int, str] = field(default_factory=dict)
    excluded: set[int] = field(default_factory=set)  # those of the problems that are no fault
    faults: dict[int, str] = field(default_factory=dict)  # each lasting one's feature, or AUDIO
    crashes: dict[int, float] = field(default_factory=dict)  # with the seconds to remember each
    shards: dict[str, list[Shard]] = field(default_factory=dict)
    computed: dict[str, list[int]] = field(default_factory=dict)  # each feature's rows
    seconds: float = 0.0  # of audio
    stale: set[str] = field(default_factory=set)  # of the features that were to be checked
    unchecked: dict[str, str] = field(default_factory=dict)  # and why


@dataclass(frozen=True)
class Job:
    """All that a worker in another process needs. It computes the features in `catalogues`.

    With none, it only hashes files. With some `to_check`, it only compares their stored rows.
    """

    root: AnyPath
    settings: Settings
    has_audio: bool
    shard_indexes: dict[str, ShardIndex]
    functions: dict[str, tuple[str, Function]]  # users' own with their hashes, by feature
    to_check: tuple[str, ...] = ()


class _Begun(NamedTuple):
    row: Row
    utterance: Utterance
    missing: list[str]


class Worker:
    """Computes whatever the catalogues lack."""

    def __init__(self, job: Job, evaluator: Evaluator | None = None) -> None:
        self._root, self._shard_indexes, self._limits = (
            job.root,
            job.shard_indexes,
            job.settings.corpus,
        )
        self._evaluator = evaluator or Evaluator(job.settings, has_audio=job.has_audio)
        self._sources = {name: self._evaluator.sources(name) for name in job.shard_indexes}
        self._to_check = job.to_check
        for name, (code, function) in job.functions.items():
            remember(code, function)
            if name in job.shard_indexes and job.shard_indexes[name].shards:
                self._caller(name).has_worked()
        self.stop = threading.Event()

    def run(self, rows: list[Row], progress: Progress) -> Outcome:
        """Work through a unit. If told to stop, it still writes the rows that it has finished."""
        clips = ((row, row.cells[AUDIO]) for row in rows if AUDIO in row.cells)
        remote = ((row, c) for row, c in clips if is_url(self._root) or is_url(c.file or ""))
        expected = [clip for row, clip in remote if self._must_read(row)]
        with closing(ClipReader(self._root, expected)) as reader:
            return (self._check if self._to_check else self._run)(rows, progress, reader)

    def run_apart(self, rows: list[Row]) -> Outcome:
        """Work through a unit in another process, whose machine may be another too."""
        for place in (self._root, *(each.directory.store for each in self._shard_indexes.values())):
            if isinstance(place, RemotePath):
                place.service.has_answered = True  # if only to the process that sent the unit
        outcome = self.run(rows, Progress("", None))
        for name, shards in outcome.shards.items():
            for shard in shards:
                sync(self._shard_indexes[name].directory.folder / shard.file.name)
        return outcome

    def _run(self, rows: list[Row], progress: Progress, reader: ClipReader) -> Outcome:
        outcome = Outcome(computed={name: [] for name in self._shard_indexes})
        writers = {name: ShardWriter(each.directory) for name, each in self._shard_indexes.items()}
        size = self._evaluator.block_rows(self._shard_indexes)
        for first in range(0, len(rows), size):
            if self.stop.is_set():
                break
            block, begun, before = rows[first : first + size], [], outcome.seconds
            for row in block:
                with _noting(row, outcome):
                    each = self._begin(row, reader)
                    if any(AUDIO in self._sources[name] for name in each.missing):
                        with _blaming(AUDIO, row, outcome):
                            self._decode(each.utterance)
                    begun.append(each)
                outcome.hashes[row.number] = row.hashes
            for name in self._shard_indexes if size > 1 else ():
                lacking = [each.utterance for each in begun if name in each.missing]
                self._evaluator.compute(name, lacking)
            for each in begun:
                with _noting(each.row, outcome):
                    self._finish(each, writers, outcome)
            progress.advance(outcome.seconds - before, count=len(block))
        outcome.shards = {name: writer.finish() for name, writer in writers.items()}
        return outcome

    def _check(self, rows: list[Row], progress: Progress, reader: ClipReader) -> Outcome:
        outcome = Outcome(hashes={row.number: row.hashes for row in rows})
        stored: dict[str, list[tuple[Utterance, Array]]] = {name: [] for name in self._to_check}
        for row in rows:
            with suppress(DataError):  # a row that cannot be read says nothing of a function
                _, utterance, names = self._begin(row, reader)
                if any(AUDIO in self._sources[name] for name in names):
                    _ = utterance.samples
                for name in names:
                    values = self._shard_indexes[name].read(self._find(row, name))
                    stored[name].append((utterance, values))
        for name, pairs in stored.items():
            try:
                if not self.stop.is_set() and is_stale(self._caller(name), pairs):
                    outcome.stale.add(name)
            except DataError as error:
                outcome.unchecked[name] = str(error)
            except MemoryError:
                outcome.unchecked[name] = "there is not enough memory"
        progress.advance(count=len(rows))
        return outcome

    def _caller(self, name: str) -> Caller:
        caller = self._evaluator.function(name)
        assert isinstance(caller, Caller)
        return caller

    def _must_read(self, row: Row) -> bool:
        """Say whether a row's files are needed, for their hashes or for a feature."""
        return (
            bool(self._to_check)
            or UNKNOWN in row.hashes.values()
            or any(
                self._find(row, name) < 0
                for name, used in self._sources.items()
                if any(map(is_file_column, used))
            )
        )

    def _begin(self, row: Row, reader: ClipReader) -> _Begun:
        """Read what a row's missing features are made from, or those that are to be checked."""
        columns = [column for column in row.cells if is_file_column(column)]
        files = {}
        if self._must_read(row):
            files = {c: read_named(self._root, c, row.cells[c]) for c in columns if c != AUDIO}
            row.hashes |= {column: source_hash(column, file.data) for column, file in files.items()}
            if AUDIO in columns:
                row.hashes[AUDIO] = audio_hash(reader, row.cells[AUDIO])
        entries = {name: self._find(row, name) for name in self._shard_indexes}
        missing = [name for name, entry in entries.items() if entry < 0]
        if self._to_check:
            missing = [name for name in self._to_check if name not in missing]
        utterance = Utterance(
            self._evaluator,
            text=row.cells.get(TEXT, ""),
            normalised=row.cells.get(RAW_TEXT) is not None,
            files=files,
            audio=partial(reader.decode, row.cells[AUDIO]) if AUDIO in columns else None,
        )
        for name in missing:
            for other in self._evaluator.features[name].needs():
                if entries.get(other, -1) >= 0:  # one that is made on the fly has none
                    with suppress(DamagedError):  # then it is computed too, but not written
                        utterance.values[other] = self._shard_indexes[other].read(entries[other])
        return _Begun(row, utterance, missing)

    def _decode(self, utterance: Utterance) -> None:
        seconds = len(utterance.samples) / self._evaluator.context.audio.rate
        if reason := self._limits.excludes(seconds):
            raise ExcludedError(reason)

    def _finish(self, begun: _Begun, writers: dict[str, ShardWriter], outcome: Outcome) -> None:
        """Compute all of a row's missing features, and only then write any."""
        (row, utterance, missing), samples = begun, 0
        for name in missing:
            with _blaming(name, row, outcome):
                self._evaluator.features[name].screen(name, utterance[name])
        for name in missing:
            from_audio = AUDIO in self._sources[name]
            samples = len(utterance.samples) if from_audio else samples
            notices = utterance.notices[name]
            writers[name].add(self._key(row, name), utterance[name], samples * from_audio, notices)
            outcome.computed[name].append(row.number)
        outcome.seconds += samples / self._evaluator.context.audio.rate

    def _key(self, row: Row, name: str) -> int:
        return reduce(operator.xor, (row.hashes[column] for column in self._sources[name]))

    def _find(self, row: Row, name: str) -> int:
        return self._shard_indexes[name].find_one(self._key(row, name))


@contextmanager
def _blaming(name: str, row: Row, outcome: Outcome) -> Iterator[None]:
    """Lay a fault that will last to a feature, or to the audio."""
    try:
        yield
    except DataError as error:
        if not is_transient(error):
            outcome.faults[row.number] = name
        raise


@contextmanager
def _noting(row: Row, outcome: Outcome) -> Iterator[None]:
    """Make a fault this row's problem, unless it is the store's."""
    try:
        yield
    except DamagedError:
        raise
    except DataError as error:
        outcome.problems[row.number] = str(error)
        if isinstance(error, ExcludedError):
            outcome.excluded.add(row.number)
