"""Rows of integers with different lengths, such as a sentence's words, and making them of text."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array, Spans, span_of
from voxmill._base.errors import DataError

_SLACK = 32  # bytes that kernels may read past a text's end


class Ragged(NamedTuple):
    """Rows of int32 in one array: row i is `values[bounds[i] : bounds[i + 1]]`, bounds in int64."""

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
        whole, offsets = span_of(self.values), 4 * self.bounds[:-1]
        return Spans(whole.address + offsets, whole.size - offsets, self)

    def sums(self, weights: Array) -> Array:
        """Return `weights[row].sum()` for each row."""
        from voxmill.dsp._kernels.ragged import sum_rows

        out = np.empty(self.rows, np.int64)
        if not sum_rows(
            _read_only(self.bounds), _read_only(self.values), weights.astype(np.int32), out
        ):
            raise DataError("a sentence has a word that is not in the table of words")
        return out

    def check(self, name: str) -> None:
        bounds = self.bounds
        ends = (bounds[0], bounds[-1]) if len(bounds) else None
        if ends != (0, len(self.values)) or (self.lengths < 0).any():
            raise DataError(f"the row splits of {name} do not rise from 0 to its number of values")


class RaggedChain:
    """Several ragged arrays read as one, without copying them."""

    def __init__(self, parts: Sequence[Ragged]) -> None:
        self.parts = parts
        self._first_rows = bounds_of(np.array([part.rows for part in parts], np.int64))
        self._addresses = np.array(
            [[span_of(p.bounds).address, span_of(p.values).address, len(p.values)] for p in parts]
        )

    def __reduce__(self) -> tuple[type, tuple[Sequence[Ragged]]]:
        return RaggedChain, (self.parts,)

    def take(self, rows: Array) -> Ragged:
        from voxmill.dsp._kernels.ragged import take_rows

        rows = _read_only(rows.astype(np.int64))
        bounds, values, valid = take_rows(self._first_rows, self._addresses, rows)
        if not valid:
            raise DataError("a sentence lies outside its file")
        return Ragged(bounds, values)


def bounds_of(lengths: Array) -> Array:
    """Return where rows of these lengths start, and where the last ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def words_to_tokens(sentences: Ragged, words: Ragged) -> Ragged:
    """Replace each word of each sentence by its tokens."""
    from voxmill.dsp._kernels.ragged import replace_values

    bounds, values, valid = replace_values(*map(_read_only, (*sentences, *words)))
    if not valid:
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


def _read_only(array: Array) -> Array:
    """Return a read-only view, so one compiled kernel serves arrays in memory and mapped files."""
    view = array.view()
    view.flags.writeable = False
    return view


class WordNumberer:
    """A hash table that numbers the words of UTF-8 text from 0, as they first appear.

    Words are what `str.split` gives, but no Python object is made for a line or a word. Word w is
    spelled `letters[bounds[w] : bounds[w + 1]]`.
    """

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((2**16, 2), np.uint64)
        self._bounds = np.zeros(2**15 + 1, np.int64)
        self._letters = np.empty(2**16, np.uint8)
        self._text = np.empty(0, np.uint8)
        self._words = np.empty(0, np.int32)
        self._ends = np.empty(0, np.int64)

    def spellings(self, first: int = 0) -> tuple[Array, Array]:
        """Return the bounds and the letters of the words from `first` on."""
        bounds = self._bounds[first : self.count + 1]
        return bounds - bounds[0], self._letters[bounds[0] : bounds[-1]]

    def number(self, block: bytes | memoryview) -> Ragged:
        """Return the words of whole lines, which end in LF, CR LF or CR. The last may lack that.

        Raises UnicodeError for a zero byte. Other faults show when the spellings are decoded.
        """
        from voxmill.dsp._kernels.words import blank_wide_spaces, number_words, rehash

        size = len(block)
        if len(self._text) < size + _SLACK:
            self._text = np.empty(size + size // 8 + _SLACK, np.uint8)
            self._words = np.empty(len(self._text) // 2, np.int32)
            self._ends = np.zeros(len(self._text), np.int64)  # only pages that are used cost memory
        text = self._text
        text[:size] = np.frombuffer(block, np.uint8)
        text[size : size + _SLACK] = ord(" ")
        if size and text[size - 1] not in b"\r\n":
            text[size] = ord("\n")
            size += 1
        if not text[:size].min(initial=1):
            raise UnicodeError("there is a zero byte")
        if text[:size].max(initial=0) >= 0x80:
            blank_wide_spaces(text, size)
        self._letters = _with_room(self._letters, int(self._bounds[self.count]), size + _SLACK)
        at = words = lines = 0
        while True:
            tables = (self._slots, self._bounds, self._letters, self._words, self._ends)
            at, words, lines, self.count = number_words(
                text, size, at, words, lines, self.count, *tables
            )
            if at >= size:
                return Ragged(self._ends[: lines + 1].copy(), self._words[:words].copy())
            larger = np.zeros((4 * len(self._slots), 2), np.uint64)
            rehash(self._slots, larger)
            self._slots = larger
            self._bounds = _with_room(self._bounds, self.count + 1, len(larger) // 2 - self.count)


def _with_room(array: Array, used: int, more: int) -> Array:
    if used + more <= len(array):
        return array
    larger = np.empty(2 * used + more, array.dtype)
    larger[:used] = array[:used]
    return larger
