"""Finding words in UTF-8 text eight bytes at a time, and numbering them in a hash table.

A word's key is 12 bytes: the word itself, followed by zeros, or for a longer word a hash and four
bytes that UTF-8 never has. A slot of the table is two integers: the key's first eight bytes, which
are 0 if it is free, and the other four above the word's number. The text has no zero bytes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive
from voxmill.dsp._kernels.memory import copy_then_clear, prefetch

_U = np.uint64
_ONES, _HIGH_BITS = _U(0x0101010101010101), _U(0x8080808080808080)
_GOLDEN = _U(0x9E3779B97F4A7C15)
_SPACES = _U(sum(1 << code for code in range(33) if chr(code).isspace()))
_INLINE, _LOW_HALF = 12, _U(2**32 - 1)
_GROUP = 64  # words whose slots are fetched at once
_LF, _CR, _SPACE = 10, 13, 32


@primitive
def _eight(typing: Any, address: Any) -> Any:
    """Read eight bytes, the first lowest. Helpers take addresses: arrays cost reference counts."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.int64), emit


@kernel
def blank_wide_spaces(text: Array, size: int) -> None:
    """Overwrite with ASCII spaces the whitespace that takes two or three bytes."""
    for i in range(size):
        if text[i] == 0xC2 and (text[i + 1] == 0x85 or text[i + 1] == 0xA0):
            text[i] = text[i + 1] = _SPACE
        elif 0xE1 <= text[i] <= 0xE3 and text[i + 1] >> 6 == 2 and text[i + 2] >> 6 == 2:
            code = (text[i] & 15) << 12 | (text[i + 1] & 63) << 6 | text[i + 2] & 63
            if 0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
                text[i] = text[i + 1] = text[i + 2] = _SPACE


@kernel
def number_words(
    text: Array,
    size: int,
    at: int,
    words: int,
    lines: int,
    known: int,
    slots: Array,
    bounds: Array,
    letters: Array,
    numbers: Array,
    line_ends: Array,
) -> tuple[int, int, int, int]:
    """Go on from byte `at`, and return the four counts. It stops if the table is half full."""
    mask, found = _U(len(slots) - 1), np.empty((_GROUP, 5), np.uint64)
    base, spelled = np.int64(text.ctypes.data), np.int64(letters.ctypes.data)
    while at < size and 2 * (known + _GROUP) <= len(slots):
        count = 0
        while at < size and count < _GROUP:
            byte = text[_U(at)]
            if _is_space(byte):
                if byte == _LF or (byte == _CR and text[_U(at + 1)] != _LF):
                    lines += 1
                    line_ends[_U(lines)] = words + count
                at += 1
                continue
            length = _length(base + at)
            head, tail = _key(base + at, length)
            slot = _hash(head, tail) & mask
            prefetch(np.int64(slots.ctypes.data) + 16 * np.int64(slot))
            found[_U(count), 0], found[_U(count), 1], found[_U(count), 2] = head, tail, slot
            found[_U(count), 3], found[_U(count), 4] = base + at, length
            count, at = count + 1, at + length
            at += text[_U(at)] == _SPACE
        for i in range(_U(count)):
            head, tail, slot = found[i, 0], found[i, 1], found[i, 2]
            word, length = np.int64(found[i, 3]), np.int64(found[i, 4])
            while slots[slot, 0]:
                if (slots[slot, 0] ^ head) | (slots[slot, 1] >> _U(32) ^ tail) == 0:
                    if length <= _INLINE:
                        break
                    number = slots[slot, 1] & _LOW_HALF
                    start, end = bounds[number], bounds[number + _U(1)]
                    if end - start == length and _are_alike(word, spelled + start, length):
                        break
                slot = (slot + _U(1)) & mask
            if not slots[slot, 0]:
                copy_then_clear(spelled + bounds[known], word, length, 0)
                slots[slot, 0], slots[slot, 1] = head, tail << _U(32) | _U(known)
                bounds[known + 1], known = bounds[known] + length, known + 1
            numbers[_U(words) + i] = slots[slot, 1] & _LOW_HALF
        words += count
    return at, words, lines, known


@kernel
def rehash(old: Array, new: Array) -> None:
    mask = _U(len(new) - 1)
    for i in range(len(old)):
        if old[i, 0]:
            slot = _hash(old[i, 0], old[i, 1] >> _U(32)) & mask
            while new[slot, 0]:
                slot = (slot + _U(1)) & mask
            new[slot, 0], new[slot, 1] = old[i, 0], old[i, 1]


@helper
def _is_space(byte: Any) -> Any:
    return byte <= _SPACE and (_SPACES >> _U(byte)) & _U(1) != 0


@helper
def _length(word: Any) -> Any:
    first, second = _low_bytes(_eight(word)), _low_bytes(_eight(word + 8))
    # No branch depends on the length of an ordinary word, which the processor could not foresee.
    at = word + (first >> 3) + (first >> 6) * (second >> 3)
    while not _is_space(_eight(at) & _U(255)):
        at += 1 + (_low_bytes(_eight(at + 1)) >> 3)
    return at - word


@helper
def _low_bytes(chunk: Any) -> Any:
    """Return the top bit's place in the first byte that is a space or below it, or else 64."""
    return _trailing_zeros((chunk - _ONES * _U(_SPACE + 1)) & ~chunk & _HIGH_BITS)


@primitive
def _trailing_zeros(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.uint64), emit


@helper
def _key(word: Any, length: Any) -> Any:
    if length <= _INLINE:
        head = _eight(word) & ~_U(0) >> _U(64 - 8 * min(length, 8))
        return head, _eight(word + 8) & (_U(1) << _U(8 * max(0, length - 8))) - _U(1)
    head = _eight(word + length - 8) + _U(length)
    for k in range(0, length - 7, 8):
        head = _hash(head, head) + head * _GOLDEN + _eight(word + k)
    return head | _U(1), _LOW_HALF


@helper
def _hash(head: Any, tail: Any) -> Any:
    mixed = (head ^ tail * _GOLDEN) * _GOLDEN
    return ((mixed ^ mixed >> _U(32)) * _GOLDEN) >> _U(32)


@helper
def _are_alike(word: Any, other: Any, length: Any) -> Any:
    """Compare two words of eight bytes or more."""
    differences = _eight(word + length - 8) ^ _eight(other + length - 8)
    for k in range(0, length - 8, 8):
        differences |= _eight(word + k) ^ _eight(other + k)
    return differences == 0
