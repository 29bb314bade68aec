"""Whether what past runs found still holds: their rejections, and their functions' results.

Rejections are remembered so that rows are not tried again to no purpose. A user's function is run
again on a few stored rows, since no hash sees all that it depends on. It may be random, or on
another device, so a stored row *differs* only if it lies outside the range of many new calls.
"""

import re
import subprocess
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import (
    INSTALL_ADVICE,
    DataError,
    StorageError,
    VoxmillError,
    describe_error,
)
from voxmill._base.hashing import hash64
from voxmill._features.base import AUDIO, Inputs
from voxmill._features.encodings import rounded
from voxmill._features.evaluator import Evaluator
from voxmill._features.user.calling import Caller
from voxmill._preparation.sources import Sources, cells_of
from voxmill._recipes.schema import CorpusSettings
from voxmill._store.hash_cache import Rejection
from voxmill._store.shard_index import ShardIndex
from voxmill._version import __version__

_TRANSIENT = (OSError, EOFError, ImportError, MemoryError, StorageError, subprocess.SubprocessError)
# PyTorch, JAX and libsndfile have no types of their own for these.
_TRANSIENT_WORDS = re.compile(
    r"out of memory|allocat|exhausted|cuda|cudnn|cublas|nvidia|no such file|system error|"
    r"timed out|unavailable",
    re.IGNORECASE,
)
_SPREAD, _DRAWN = 4, 4  # rows to check: from the shortest to the longest, and others at random
_ROUNDING, _HALF_ROUNDING = 5e-4, 2e-3  # relative differences that devices and float16 make
_CALLS = 64  # in which a function may show itself random
_BATCH_EVERY = 4  # calls, of which the others have one utterance
_NEAR, _FAR = 1, 10  # margins around a value's range, in widths of that range
_ENOUGH_ROWS = 3  # that differ, to rule out chance


class Fault(NamedTuple):
    """Why a row could not be computed."""

    reason: str
    excluded: bool = False  # it is only outside the recipe's limits
    feature: str | None = None  # that failed, or AUDIO for decoding. A crash may lie in any
    lasts: float | None = None  # the seconds for which to remember it, if at all


def is_transient(error: BaseException) -> bool:
    """Say whether an error comes from the machine, and not from an utterance or from code."""
    if INSTALL_ADVICE in str(error):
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
    evaluator: Evaluator
    shard_indexes: Mapping[str, ShardIndex]
    limits: CorpusSettings

    def ever_rejected(self, rows: Array) -> Array:
        """Return those of these rows that have a rejection, though it may no longer hold."""
        if not self.sources.hash_cache.rejections:
            return rows[:0]
        ids = pa.array(self.sources.hash_cache.rejections.keys(), pa.large_string())
        has_one: Array = pc.is_in(self.table["id"], ids).to_numpy()
        return rows[np.flatnonzero(has_one[rows])]

    def recall(self, rows: Array) -> dict[int, Rejection]:
        """Return the rejections that still hold."""
        found = {}
        for row, causes in self._causes(self.ever_rejected(rows)).items():
            for rejection in self.sources.hash_cache.rejections[self.table["id"][row].as_py()]:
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
                self.sources.hash_cache.add_rejection(self.table["id"][row].as_py(), rejection)

    def _causes(self, rows: Array) -> dict[int, dict[str, int]]:
        """For each row, hash what decides each feature that it lacks, and what decides decoding."""
        if not len(rows):
            return {}
        table = self.table.take(rows)
        limits = self.limits.min_seconds, self.limits.max_seconds
        causes: list[dict[str, int]] = [{} for _ in rows]

        def add(name: str, settings: object, columns: list[str], lacking: Array) -> None:
            seed = hash64(repr((name, settings, limits, library_versions())))
            hashes = np.stack([self.sources.hashes[column][rows] for column in columns], axis=1)
            cells = list(zip(*(cells_of(table, column) for column in columns), strict=True))
            for at in np.flatnonzero(lacking & ~self.sources.unread(columns, rows)):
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
def library_versions() -> tuple[str, ...]:
    found = [__version__]
    for package in ("av", "numba", "soundfile", "soxr"):
        with suppress(metadata.PackageNotFoundError):
            found.append(metadata.version(package))
    return tuple(found)


def rows_to_check(
    index: ShardIndex, entries: Array, letters: Array, trusted: Container[str], seed: int
) -> Array:
    """Choose among rows, given their entries and the lengths of their texts.

    Each shard that is not `trusted` gives one too, since any other code may have written it.
    """
    stored = np.flatnonzero(entries >= 0)
    if len(stored) <= _SPREAD + _DRAWN:
        return stored
    by_length = stored[np.lexsort((letters[stored], index.samples[entries[stored]]))]
    spread = by_length[np.linspace(0, len(stored) - 1, _SPREAD).astype(int)]
    drawn = np.random.default_rng(seed).choice(stored, _DRAWN, replace=False)
    numbers, firsts = np.unique(index.shard_numbers[entries[stored]], return_index=True)
    untrusted = [index.shards[number].file.name not in trusted for number in numbers]
    return np.unique(np.concatenate([spread, drawn, stored[firsts[untrusted]]]))


def is_stale(caller: Caller, rows: Sequence[tuple[Inputs, Array]]) -> bool:
    """Say whether stored rows differ from the function's results by more than its own noise.

    Chance may put one row outside that noise, so fewer than three must lie far outside it, over
    more calls. Raises DataError if a transient fault keeps the function from running.
    """
    encoding, random = caller.feature.encoding, np.random.default_rng(0)
    relative = _HALF_ROUNDING if encoding == "float16" else _ROUNDING
    tolerances = _tolerances([stored for _, stored in rows], relative)

    def call(*batch: Inputs) -> Array | None:
        """Return the first utterance's new values, or None if the function rejects it."""
        try:
            return rounded(caller.afresh(batch), encoding, "")
        except DataError as error:
            if is_transient(error):
                raise
            return None

    first_results = [call(inputs) for inputs, _ in rows]
    accepted = [row[0] for row, new in zip(rows, first_results, strict=True) if new is not None]
    batch_mates = (caller.signature.batch_size or 1) - 1 if accepted else 0

    def results(row: int) -> Iterator[Array | None]:
        """Call again and again, now and then in a batch, since padding may change a result."""
        yield first_results[row]
        for number in count():
            others = random.choice(len(accepted), 0 if number % _BATCH_EVERY else batch_mates)
            yield call(rows[row][0], *(accepted[at] for at in others))

    def differs(row: int, calls: int, margin: float) -> bool:
        return _stands_out(rows[row][1], tolerances[row], results(row), calls, margin)

    differing = (row for row in range(len(rows)) if differs(row, _CALLS, _NEAR))
    suspects = list(islice(differing, _ENOUGH_ROWS))
    return len(suspects) == _ENOUGH_ROWS or any(differs(r, 4 * _CALLS, _FAR) for r in suspects)


def _tolerances(rows: list[Array], relative: float) -> list[Array]:
    """Return by how much rounding may move each value of each row. Integers do not move.

    The error is `relative` to the value, but one near zero is allowed that of its row's median.
    A row may mix units, so that allowance is at most a hundredth of the largest value that any row
    has in the same place, or if rows differ in length, in the same column.
    """
    if not rows or rows[0].dtype.kind != "f":
        return [np.zeros(()) for _ in rows]
    sizes = [np.abs(row, dtype=np.float64) for row in rows]
    are_alike = len({row.shape for row in rows}) == 1
    largest = (np.stack(sizes) if are_alike else np.concatenate(sizes)).max(axis=0)
    found = []
    for size in sizes:
        median = np.quantile(size[size > 0], 0.5, method="lower") if size.any() else 0.0
        near_zero = np.clip(largest / 100, min(1e-5 * median, 1e-4), relative * median)
        found.append(np.maximum(relative * size, near_zero))
    return found


def _stands_out(
    stored: Array, tolerance: Array, results: Iterator[Array | None], calls: int, margin: float
) -> bool:
    """Say whether stored values stay outside the range of so many results. None is a rejection.

    If results vary in length, only their lengths and mean levels are compared.
    """
    values, summaries = _Range(tolerance, margin), _Range(np.zeros(()), margin)
    same_shapes = True
    for result in islice(results, calls):
        if result is None:
            continue
        summaries.add(_summary(result))
        same_shapes = same_shapes and result.shape == stored.shape
        if same_shapes:
            # Noise that strikes a few values at a time may never cover the stored ones. But then
            # even late results stray from the range about as much as the stored ones do.
            is_late = values.added >= calls // 2
            if is_late and 3 * values.count_outside(result) >= values.count_outside(stored):
                return False
            values.add(result)
            if not values.count_outside(stored):
                return False
        elif not summaries.count_outside(_summary(stored)):
            return False
    return True


def _summary(values: Array) -> Array:
    return np.array([len(values), np.abs(values, dtype=np.float64).mean()])


class _Range:
    """Each value's range over some calls, widened by `margin` times itself or by `tolerance`."""

    def __init__(self, tolerance: Array, margin: float) -> None:
        self._tolerance, self._margin = tolerance, margin
        self.added = 0
        self._low, self._high = np.full(1, np.inf), np.full(1, -np.inf)

    def add(self, values: Array) -> None:
        self._low, self._high = np.minimum(self._low, values), np.maximum(self._high, values)
        self.added += 1

    def count_outside(self, values: Array) -> int:
        slack = np.maximum(self._tolerance, self._margin * (self._high - self._low))
        return int(np.count_nonzero((values < self._low - slack) | (values > self._high + slack)))
