"""Telling whether a user's function still gives the results that a store has of it.

No hash sees all that a function depends on, so a few stored rows are computed again. The function
may be random, or run on another device, so results need not be equal: a stored row *differs* only
if it lies outside the range that many new calls give.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import count, islice

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._features.base import Inputs
from voxmill._features.encodings import rounded
from voxmill._features.user.calling import Caller
from voxmill._preparation.rejections import is_transient
from voxmill._store.shard_index import ShardIndex

_SPREAD, _DRAWN = 4, 4  # rows to check: from the shortest to the longest, and others at random
_ROUNDING, _HALF_ROUNDING = 5e-4, 2e-3  # relative differences that devices and float16 make
_CALLS = 64  # in which a function may show itself random
_BATCH_EVERY = 4  # calls, of which the others have one utterance
_NEAR, _FAR = 1, 10  # margins around a value's range, in widths of that range
_ENOUGH_ROWS = 3  # that differ, to rule out chance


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
