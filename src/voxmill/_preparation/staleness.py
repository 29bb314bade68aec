"""Telling whether a user's function still gives the results that a store has of it.

No hash sees all that a function depends on, so a few stored rows are computed again.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import count, islice

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._features.base import Inputs
from voxmill._features.encodings import rounded
from voxmill._features.user.calling import Caller
from voxmill._preparation.faults import is_transient
from voxmill._store.shard_index import ShardIndex

_SPREAD, _DRAWN = 4, 4  # rows from the shortest to the longest, and others at random
_ROUNDING, _HALF_ROUNDING = 5e-4, 2e-3  # relative differences that devices and float16 make
_REPEATS = 64  # calls in which a function may show itself random
_BATCH_EVERY = 4  # calls, of which the others have one utterance
_NEAR, _FAR = 1, 10  # margins around a value's noise, in widths of that noise
_ENOUGH_ROWS = 3


def rows_to_check(
    shard_index: ShardIndex, entries: Array, letters: Array, vouched: Container[str], seed: int
) -> Array:
    """Choose among rows, given their entries and the lengths of their texts.

    Each segment that is not `vouched` for gives one too: any other code may have written it.
    """
    stored = np.flatnonzero(entries >= 0)
    if len(stored) <= _SPREAD + _DRAWN:
        return stored
    by_length = stored[np.lexsort((letters[stored], shard_index.samples[entries[stored]]))]
    spread = by_length[np.linspace(0, len(stored) - 1, _SPREAD).astype(int)]
    drawn = np.random.default_rng(seed).choice(stored, _DRAWN, replace=False)
    numbers, firsts = np.unique(shard_index.shard_numbers[entries[stored]], return_index=True)
    unvouched = [shard_index.shards[number].file.name not in vouched for number in numbers]
    return np.unique(np.concatenate([spread, drawn, stored[firsts[unvouched]]]))


def is_stale(caller: Caller, rows: Sequence[tuple[Inputs, Array]]) -> bool:
    """Say whether stored rows differ from the function's results by more than its own noise.

    Chance may put one row outside that noise, so fewer than three must lie far outside it, over
    more calls. Raises DataError if a transient fault keeps the function from running.
    """
    feature, random = caller.feature, np.random.default_rng(0)
    relative = _HALF_ROUNDING if feature.encoding == "float16" else _ROUNDING

    def afresh(*batch: Inputs) -> Array | None:
        try:
            return rounded(caller.afresh(batch), feature.encoding, "")
        except DataError as error:
            if is_transient(error):
                raise
            return None

    fresh = [afresh(inputs) for inputs, _ in rows]
    sound = [inputs for (inputs, _), values in zip(rows, fresh, strict=True) if values is not None]
    company = (caller.signature.batch_size or 1) - 1 if sound else 0
    tolerances = _tolerances([stored for _, stored in rows], relative)

    def results(row: int) -> Iterator[Array | None]:
        yield fresh[row]
        for call in count():
            others = random.choice(len(sound), 0 if call % _BATCH_EVERY else company)
            yield afresh(rows[row][0], *(sound[at] for at in others))

    def differs(row: int, calls: int, margin: float) -> bool:
        return _stands_out(rows[row][1], tolerances[row], results(row), calls, margin)

    differing = (row for row in range(len(rows)) if differs(row, _REPEATS, _NEAR))
    suspects = list(islice(differing, _ENOUGH_ROWS))
    return len(suspects) == _ENOUGH_ROWS or any(differs(r, 4 * _REPEATS, _FAR) for r in suspects)


def _tolerances(rows: list[Array], relative: float) -> list[Array]:
    """Return by how much rounding may move each value of each row. Integers do not move.

    A value near zero has the error of its row's median one. But a row may mix units, so that is
    never over a hundredth of the largest that any row has in the same place, or column.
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
    """Say whether so many calls, of which None is a rejection, leave stored values unexplained.

    Results of other lengths are compared by their lengths and levels. Noise that strikes a few
    values at a time may never cover the stored ones, but then late calls stray as much as they do.
    """
    values, outlines = _Range(tolerance, margin), _Range(np.zeros(()), margin)
    are_alike = True
    for result in islice(results, calls):
        if result is None:
            continue
        are_alike = are_alike and result.shape == stored.shape
        if are_alike:
            is_late = values.added >= calls // 2
            if is_late and 3 * values.count_outside(result) >= values.count_outside(stored):
                return False
            values.add(result)
        outlines.add(_outline(result))
        seen, own = (values, stored) if are_alike else (outlines, _outline(stored))
        if not seen.count_outside(own):
            return False
    return True


def _outline(values: Array) -> Array:
    return np.array([len(values), np.abs(values, dtype=np.float64).mean()])


class _Range:
    """Each value's range over some calls, widened by `margin` times itself or by `tolerance`."""

    def __init__(self, tolerance: Array, margin: float) -> None:
        self._tolerance, self._margin, self.added = tolerance, margin, 0
        self._low, self._high = np.full(1, np.inf), np.full(1, -np.inf)

    def add(self, values: Array) -> None:
        self._low, self._high = np.minimum(self._low, values), np.maximum(self._high, values)
        self.added += 1

    def count_outside(self, values: Array) -> int:
        slack = np.maximum(self._tolerance, self._margin * (self._high - self._low))
        return int(np.count_nonzero((values < self._low - slack) | (values > self._high + slack)))
