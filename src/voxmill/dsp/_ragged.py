"""Rows of integers with different lengths, such as a sentence's words or a word's tokens."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array, Spans, span_of
from voxmill._base.errors import DataError


class Ragged(NamedTuple):
    """Row i is `values[bounds[i] : bounds[i + 1]]`. Bounds are int64, and values int32."""

    bounds: Array
    values: Array

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        bounds = bounds_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(bounds, np.fromiter(chain.from_iterable(rows), np.int32, bounds[-1]))

    @classmethod
    def join(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)])
        values = np.concatenate([np.empty(0, np.int32), *(part.values for part in parts)])
        return cls(bounds_of(lengths), values)

    @property
    def rows(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    def between(self, first: int, last: int) -> "Ragged":
        """View the rows from `first` up to `last`."""
        bounds = self.bounds[first : last + 1]
        return Ragged(bounds - bounds[0], self.values[bounds[0] : bounds[-1]])

    def spans(self) -> Spans:
        start = span_of(self.values).address
        return Spans(start + 4 * self.bounds[:-1], 4 * (len(self.values) - self.bounds[:-1]), self)

    def sums(self, weights: Array) -> Array:
        """Add up, for each row, the weights that its values name."""
        from voxmill.dsp._kernels.ragged import sum_rows

        out = np.empty(self.rows, np.int64)
        if not sum_rows(_frozen(self.bounds), _frozen(self.values), weights.astype(np.int32), out):
            raise DataError("a sentence has a word that is not in the table of words")
        return out

    def check(self, name: str) -> None:
        bounds = self.bounds
        ends = (bounds[0], bounds[-1]) if len(bounds) else None
        if ends != (0, len(self.values)) or (self.lengths < 0).any():
            raise DataError(f"the row splits of {name} do not rise from 0 to its number of values")


class Stack:
    """The rows of several ragged arrays, one after another, left where they lie."""

    def __init__(self, parts: Sequence[Ragged]) -> None:
        self.parts = parts
        self._firsts = bounds_of(np.array([part.rows for part in parts], np.int64))
        self._places = np.array(
            [[span_of(p.bounds).address, span_of(p.values).address, len(p.values)] for p in parts]
        )

    def __reduce__(self) -> tuple[type, tuple[Sequence[Ragged]]]:
        return Stack, (self.parts,)

    def take(self, rows: Array) -> Ragged:
        from voxmill.dsp._kernels.ragged import take_rows

        bounds, values, sound = take_rows(
            self._firsts, self._places, _frozen(rows.astype(np.int64))
        )
        if not sound:
            raise DataError("a sentence lies outside its file")
        return Ragged(bounds, values)


def bounds_of(lengths: Array) -> Array:
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def spell_out(sentences: Ragged, words: Ragged) -> Ragged:
    """Replace each word of each sentence by its tokens."""
    from voxmill.dsp._kernels.ragged import replace_values

    bounds, values, sound = replace_values(*map(_frozen, (*sentences, *words)))
    if not sound:
        raise DataError("a sentence has a word that is not in the table of words")
    return Ragged(bounds, values)


def icefall_order(lengths: Array) -> Array:
    """Return the rows from the longest to the shortest, with ties as icefall leaves them.

    Its sort is GNU C++'s `std::sort`, which is not stable. Rows that are in order stay so.
    """
    from voxmill.dsp._kernels.introsort import sort_falling

    if (lengths[:-1] >= lengths[1:]).all():
        return np.arange(len(lengths))
    entries = lengths.astype(np.int64) << 32 | np.arange(len(lengths))
    sort_falling(entries)
    entries &= 2**32 - 1
    return entries


def _frozen(array: Array) -> Array:
    """One compiled kernel then serves arrays in memory and in mapped files."""
    view = array.view()
    view.flags.writeable = False
    return view
