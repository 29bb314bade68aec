"""Remembering why rows were rejected, so that later runs do not try them again to no purpose."""

import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import StorageError, VoxmillError, describe_error
from voxmill._base.hashing import hash64
from voxmill._features.base import AUDIO
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.sources import UNKNOWN, Sources, cells_of
from voxmill._recipes.schema import CorpusSettings
from voxmill._store.hash_cache import HashCache, Rejection
from voxmill._store.shard_index import ShardIndex
from voxmill._version import __version__

_TRANSIENT = (OSError, EOFError, ImportError, MemoryError, StorageError, subprocess.SubprocessError)
# PyTorch, JAX and libsndfile have no types of their own for these.
_TRANSIENT_WORDS = re.compile(
    r"out of memory|allocat|exhausted|cuda|cudnn|cublas|nvidia|no such file|system error|"
    r"timed out|unavailable",
    re.IGNORECASE,
)


class Fault(NamedTuple):
    """Why a row could not be computed."""

    reason: str
    excluded: bool = False  # it is only outside the recipe's limits
    feature: str | None = None  # that failed, or AUDIO for decoding. A crash may lie in any
    lasts: float | None = None  # the seconds for which to remember it, if at all


def is_transient(error: BaseException) -> bool:
    """Say whether an error comes from the machine, and not from an utterance or from code."""
    if "voxmill[" in str(error):  # an extra is to be installed
        return True
    seen = set()
    cause = error.__cause__ or error.__context__
    while cause is not None and id(cause) not in seen:
        if isinstance(cause, _TRANSIENT):
            return True
        if not isinstance(cause, VoxmillError) and _TRANSIENT_WORDS.search(describe_error(cause)):
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False


@dataclass(frozen=True)
class PastRejections:
    """The rejections in a store's hash cache, as they bear on a corpus's rows and a recipe.

    Each is kept with its *causes*: for the feature that failed, a hash of its fingerprint, the
    row's sources, the limits on length and the versions of libraries. It holds while the row lacks
    a feature with the same hash. Decoding has a hash of its own, which no feature changes.
    """

    table: pa.Table
    sources: Sources
    hash_cache: HashCache
    evaluator: Evaluator
    shard_indexes: Mapping[str, ShardIndex]
    limits: CorpusSettings

    def ever_rejected(self, rows: Array) -> Array:
        """Return those of these rows that have a rejection, though it may no longer hold."""
        if not self.hash_cache.rejections:
            return rows[:0]
        ids = pa.array(self.hash_cache.rejections.keys(), pa.large_string())
        has_one: Array = pc.is_in(self.table["id"], ids).to_numpy()
        return rows[np.flatnonzero(has_one[rows])]

    def recall(self, rows: Array) -> dict[int, Rejection]:
        """Return the rejections that still hold."""
        found = {}
        for row, causes in self._causes(self.ever_rejected(rows)).items():
            for rejection in self.hash_cache.rejections[self.table["id"][row].as_py()]:
                if time.time() < rejection.expires and {*rejection.causes} <= {*causes.values()}:
                    found[row] = rejection
        return found

    def remember(self, faults: Mapping[int, Fault]) -> None:
        """Record the faults that last."""
        lasting = {row: fault.lasts for row, fault in faults.items() if fault.lasts is not None}
        for row, causes in self._causes(np.array(sorted(lasting), np.int64)).items():
            reason, excluded, feature, _ = faults[row]
            if own := tuple(cause for name, cause in causes.items() if feature in (name, None)):
                rejection = Rejection(own, feature, reason, excluded, time.time() + lasting[row])
                self.hash_cache.add_rejection(self.table["id"][row].as_py(), rejection)

    def _causes(self, rows: Array) -> dict[int, dict[str, int]]:
        """For each row, hash what decides each feature that it lacks, and what decides decoding."""
        if not len(rows):
            return {}
        table = self.table.take(rows)
        limits = self.limits.min_seconds, self.limits.max_seconds
        causes: list[dict[str, int]] = [{} for _ in rows]

        def add(name: str, settings: object, columns: list[str], lacking: Array) -> None:
            seed = hash64(repr((name, settings, limits, _versions())))
            hashes = np.stack([self.sources.hashes[column][rows] for column in columns], axis=1)
            cells = list(zip(*(cells_of(table, column) for column in columns), strict=True))
            for at in np.flatnonzero(lacking & (hashes != UNKNOWN).all(axis=1)):
                causes[at][name] = hash64(repr((hashes[at].tolist(), cells[at])), seed)

        needs_decoding = np.zeros(len(rows), bool)
        for name, index in self.shard_indexes.items():
            columns = sorted(self.evaluator.sources(name))
            lacking = index.find(self.sources.keys(columns, rows)) < 0
            add(name, index.directory.fingerprint, columns, lacking)
            if AUDIO in columns:
                needs_decoding |= lacking
        if needs_decoding.any():
            add(AUDIO, self.evaluator.context.audio.description(), [AUDIO], needs_decoding)
        return dict(zip(rows.tolist(), causes, strict=True))


@cache
def _versions() -> tuple[str, ...]:
    found = [__version__]
    for package in ("av", "numba", "soundfile", "soxr"):
        with suppress(metadata.PackageNotFoundError):
            found.append(metadata.version(package))
    return tuple(found)
