"""Cutting UTF-8 text into lines of numbered words, with no Python object for a line or a word."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._ragged import Ragged

_SLACK = 32  # bytes that kernels may read past a text's end


class WordNumberer:
    """Numbers words from 0 as they first appear. Words are what `str.split` gives.

    Word w is spelled `letters[bounds[w] : bounds[w + 1]]`.
    """

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros((2**16, 2), np.uint64)
        self._bounds, self._letters = np.zeros(2**15 + 1, np.int64), np.empty(2**16, np.uint8)
        self._text, self._words = np.empty(0, np.uint8), np.empty(0, np.int32)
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
        text[:size], text[size : size + _SLACK] = np.frombuffer(block, np.uint8), ord(" ")
        if size and text[size - 1] not in b"\r\n":
            text[size], size = ord("\n"), size + 1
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
