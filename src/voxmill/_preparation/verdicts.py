"""Remembering why rows were left out, so that a run does not try them again to no purpose."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._features.base import AUDIO
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.sources import UNKNOWN, Sources, cells_of
from voxmill._preparation.units import Job, Outcome
from voxmill._store.hash_cache import HashCache, Rejection
from voxmill._version import __version__


class Verdicts:
    """A verdict holds while the row still lacks what it failed at, and that has the same *mark*.

    A mark hashes a feature's fingerprint, the row's sources, the limits and libraries' versions.
    Decoding has a mark of its own, which outlasts changes of features.
    """

    def __init__(
        self,
        table: pa.Table,
        sources: Sources,
        hash_cache: HashCache,
        job: Job,
        evaluator: Evaluator,
    ) -> None:
        self._table, self._sources, self._hash_cache = table, sources, hash_cache
        self._shard_indexes, self._evaluator = job.shard_indexes, evaluator
        self._limits = job.settings.corpus.min_seconds, job.settings.corpus.max_seconds

    def judged(self, rows: Array) -> Array:
        """Return those of these rows that have a verdict, which may not hold."""
        if not self._hash_cache.verdicts:
            return rows[:0]
        ids = pa.array(self._hash_cache.verdicts.keys(), pa.large_string())
        has_one: Array = pc.is_in(self._table["id"], ids).to_numpy()
        return rows[np.flatnonzero(has_one[rows])]

    def recall(self, rows: Array) -> dict[int, Rejection]:
        """Return the verdicts that hold."""
        found, now = {}, time.time()
        for row, name, marks in self._marks(self.judged(rows)):
            for verdict in self._hash_cache.verdicts[name]:
                if now < verdict.expires and set(verdict.marks) <= set(marks.values()):
                    found[row] = verdict
        return found

    def remember(self, outcome: Outcome) -> None:
        """Record lasting faults, and crashes, which may lie in anything that the row lacks."""
        rows = np.array(sorted(outcome.faults | outcome.crashes), np.int64)
        for row, name, marks in self._marks(rows):
            feature, expires = outcome.faults.get(row), outcome.crashes.get(row, math.inf)
            if own := tuple(mark for key, mark in marks.items() if feature in (key, None)):
                reason, excluded = outcome.problems[row], row in outcome.excluded
                self._hash_cache.record(
                    name, Rejection(own, feature, reason, excluded, time.time() + expires)
                )

    def _marks(self, rows: Array) -> Iterator[tuple[int, str, dict[str, int]]]:
        """Yield each row with its id, and the marks of what it lacks."""
        if not len(rows):
            return
        table, marks = self._table.take(rows), [dict[str, int]() for _ in rows]

        def add(name: str, decider: object, columns: list[str], lacking: Array) -> None:
            seed = hash64(repr((name, decider, self._limits, _versions())))
            hashes = np.stack([self._sources.hashes[column][rows] for column in columns], axis=1)
            cells = list(zip(*(cells_of(table, column) for column in columns), strict=True))
            for at in np.flatnonzero(lacking & (hashes != UNKNOWN).all(axis=1)):
                marks[at][name] = hash64(repr((hashes[at].tolist(), cells[at])), seed)

        decoded = np.zeros(len(rows), bool)
        for name, shard_index in self._shard_indexes.items():
            columns = sorted(self._evaluator.sources(name))
            lacking = shard_index.find(self._sources.keys(columns, rows)) < 0
            add(name, shard_index.directory.fingerprint, columns, lacking)
            decoded |= lacking & (AUDIO in columns)
        if decoded.any():
            add(AUDIO, self._evaluator.context.audio.description(), [AUDIO], decoded)
        yield from zip(rows.tolist(), table["id"].to_pylist(), marks, strict=True)


@cache
def _versions() -> tuple[str, ...]:
    found = [__version__]
    for package in ("av", "numba", "soundfile", "soxr"):
        with suppress(metadata.PackageNotFoundError):
            found.append(metadata.version(package))
    return tuple(found)
