"""FLAC's frames (RFC 9639), of up to 24 bits.

A *position* counts bits from the start of `data`, which ends with `SLACK` bytes that are not the
file's. A function that meets anything amiss, or the end of the data, returns the position -1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from voxmill._io.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive

SLACK = 512  # more than is read between two checks of the position
_SURE = 57  # bits of a word that are the data's, at any position
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10
_MOST_ORDER, _LONGEST_BLOCK = 32, 2**16


def _crc_tables() -> Array:
    """Row r is the CRC-16 of a byte that r zero bytes follow."""
    crc, rows = np.arange(256) << 8, []
    for _ in range(8):
        for _ in range(8):
            crc = (crc << 1 ^ (crc >> 15) * 0x8005) & 0xFFFF
        rows.append(crc)
    return np.array(rows, np.uint16)


_CRC = _crc_tables()
# The fixed predictors' weights, by order, for the latest sample first.
_FIXED = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])


@primitive
def _word(typing: Any, data: Any, position: Any) -> Any:
    """Return the bits from a position on, the first as the highest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, at = ir.IntType(64), values[1]
        start = context.make_array(data)(context, builder, values[0]).data
        address = builder.gep(start, [builder.lshr(at, wide(3))])
        word = builder.bswap(builder.load(builder.bitcast(address, wide.as_pointer()), align=1))
        return builder.shl(word, builder.and_(at, wide(7)))

    return types.int64(data, types.int64), emit


@primitive
def _zeros(typing: Any, word: Any) -> Any:
    """Count a word's leading zeros, up to 64."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctlz(
        values[0], cgutils.false_bit
    )


@helper
def _top(word: int, count: int) -> int:
    """Return a word's first bits, 0 to 63 of them, as a number that is not negative."""
    return np.int64(np.uint64(word) >> np.uint64(1) >> np.uint64(63 - count))  # type: ignore[return-value]


@kernel
def decode_frames(data: Array, bits: int, out: Array) -> tuple[int, int]:
    """Decode frames into `out` (samples, channels), at full scale 1, for as long as they are sound
    and fit. Return the bytes that were used, and the samples."""
    end, channels = 8 * (len(data) - SLACK), out.shape[1]
    block = np.empty((channels, _MOST_ORDER + _LONGEST_BLOCK), np.int32)
    weights, scale = np.empty(_MOST_ORDER, np.int64), np.float32(1 / 2 ** (bits - 1))
    start = done = 0
    while start < end:
        at, size, layout = _header(data, start, bits)
        if at < 0 or done + size > len(out) or channels != (layout + 1 if layout < 8 else 2):
            break
        for channel in range(channels):
            is_side = layout >= 8 and channel == (0 if layout == _SIDE_RIGHT else 1)
            if at >= 0:
                at = _subframe(data, at, end, bits + is_side, size, block[channel], weights)
        at = (at + 7) // 8 * 8 + 16
        if at <= 16 or at > end or _crc(data, start, at):
            break
        if layout >= 8:
            _undo_stereo(block[0, _MOST_ORDER:], block[1, _MOST_ORDER:], size, layout)
        for channel in range(channels):
            samples, target = block[channel, _MOST_ORDER:], out[done:]
            if channels == 1:  # which is vectorised
                flat = target.reshape(-1)
                for i in range(size):
                    flat[i] = np.float32(samples[i]) * scale
            else:
                for i in range(size):
                    target[i, channel] = np.float32(samples[i]) * scale
        start, done = at, done + size
    return start // 8, done


@helper
def _header(data: Array, at: int, bits: int) -> tuple[int, int, int]:
    """Return the position after a frame's header, its samples and its layout of channels."""
    head = _top(_word(data, at), 32)
    sized, rate, layout, depth = head >> 12 & 15, head >> 8 & 15, head >> 4 & 15, head >> 1 & 7
    stated = (bits, 8, 12, 0, 16, 20, 24, 32)[depth]
    if head >> 17 != 0x7FFC or not sized or rate == 15 or layout > _MID_SIDE or stated != bits:
        return -1, 0, 0
    at += 32
    at += 8 * min(7, max(1, _zeros(~_word(data, at))))  # its number, coded as UTF-8 is
    size = 192 if sized == 1 else 144 << sized if sized < 6 else 1 << sized
    if sized in (6, 7):
        size = _top(_word(data, at), 8 * (sized - 5)) + 1
        at += 8 * (sized - 5)
    return at + (8 if rate < 12 else 16 if rate == 12 else 24), size, layout


@helper
def _subframe(
    data: Array, at: int, end: int, bits: int, size: int, block: Array, weights: Array
) -> int:
    """Decode one channel into `block`, after its first `_MOST_ORDER` places."""
    head, samples = _top(_word(data, at), 8), block[_MOST_ORDER:]
    kind, wasted = head >> 1, _zeros(_word(data, at + 8)) + 1 if head & 1 else 0
    order = kind - 31 if kind >= 32 else kind - 8 if kind >= 8 else size if kind else 1
    at, bits = at + 8 + wasted, bits - wasted
    if bits < 1 or kind >= 64 or 1 < kind < 8 or 12 < kind < 32 or order > size:
        return -1
    if at + order * bits > end:
        return -1
    for i in range(order):
        samples[i] = _word(data, at) >> (64 - bits)
        at += bits
    if kind == 0:
        for i in range(1, size):
            samples[i] = samples[0]
    elif kind >= 8:
        shift, precision = 0, 0
        if kind >= 32:
            precision, shift = _top(_word(data, at), 4) + 1, _word(data, at + 4) >> 59
            at += 9
        for j in range(_MOST_ORDER):
            weights[j] = _FIXED[order, j] if kind < 32 and j < order else 0
            if kind >= 32 and j < order:
                weights[j] = _word(data, at) >> (64 - precision)
                at += precision
        at = _residual(data, at, end, order, size, samples)
        if at < 0 or shift < 0 or precision == 16:
            return -1
        _predict(block, order, size, weights, shift)
    for i in range(size if wasted else 0):
        samples[i] <<= wasted
    return at


@helper
def _residual(data: Array, at: int, end: int, order: int, size: int, out: Array) -> int:
    head = _top(_word(data, at), 6)
    width, each = 4 + (head >> 4), size >> (head & 15)
    if width > 5 or each << (head & 15) != size or each < order or not each:
        return -1
    at += 6
    for first in range(0, size, each):
        part, k = out[max(first, order) : first + each], _top(_word(data, at), width)
        at += width
        if k < (1 << width) - 1:
            at = _rice(data, at, end, k, part)
        else:  # they are written out
            bits = _top(_word(data, at), 5)
            at += 5
            for i in range(len(part) if at + bits * len(part) <= end else 0):
                part[i] = _word(data, at + i * bits) >> (64 - bits) if bits else 0
            at += bits * len(part)
        if at < 0 or at > end:
            return -1
    return at


@helper
def _signed(folded: int) -> int:
    return (folded >> 1) ^ -(folded & 1)


@helper
def _rice(data: Array, at: int, end: int, k: int, out: Array) -> int:
    """A code is zeros, a 1 and k bits. Three are taken from each word, whenever it holds them."""
    i, size, mask = 0, len(out), (1 << k) - 1
    while i < size and at <= end:
        word = _word(data, at)
        a = _zeros(word)
        first = a + k + 1
        b = _zeros(word << (first & 63))
        second = first + b + k + 1
        c = _zeros(word << (second & 63))
        third = second + c + k + 1
        if third <= _SURE and i + 3 <= size:
            out[np.uint64(i)] = _signed(a << k | word >> (64 - first) & mask)
            out[np.uint64(i + 1)] = _signed(b << k | word >> (64 - second) & mask)
            out[np.uint64(i + 2)] = _signed(c << k | word >> (64 - third) & mask)
            i, at = i + 3, at + third
            continue
        start = at
        while a >= _SURE and at <= end:
            at += _SURE
            a = _zeros(_word(data, at))
        at += a + 1
        out[np.uint64(i)] = _signed((at - 1 - start) << k | _top(_word(data, at), k))
        i, at = i + 1, at + k
    return at


def _predictor(taps: int) -> Any:
    """Make the loop that adds `sum(weights[j] * block[i - 1 - j]) >> shift` to each `block[i]`.

    It is written out so that the latest samples stay in registers.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide, (start, stop, shift) = ir.IntType(64), values[2:]
        block, weights = (
            context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 1)
        )

        def sample(index: Any) -> Any:
            return builder.sext(builder.load(builder.gep(block, [index])), wide)

        factors = [builder.load(builder.gep(weights, [wide(j)])) for j in range(taps)]
        before = (sample(builder.sub(start, wide(1 + j))) for j in range(taps))
        history = [cgutils.alloca_once_value(builder, each) for each in before]
        with cgutils.for_range_slice(builder, start, stop, wide(1)) as (i, _):
            latest, total = [builder.load(each) for each in history], wide(0)
            for j in reversed(range(taps)):  # the newest last, since it is waited for
                total = builder.add(total, builder.mul(factors[j], latest[j]))
            new = builder.add(sample(i), builder.ashr(total, shift))
            builder.store(builder.trunc(new, ir.IntType(32)), builder.gep(block, [i]))
            for place, value in zip(history, [new, *latest], strict=False):
                builder.store(value, place)

    @primitive
    def predict(typing: Any, block: Any, weights: Any, start: Any, stop: Any, shift: Any) -> Any:
        return types.void(block, weights, types.int64, types.int64, types.int64), emit

    return predict


_PREDICT_4, _PREDICT_8, _PREDICT_12, _PREDICT_32 = map(_predictor, (4, 8, 12, _MOST_ORDER))


@helper
def _predict(block: Array, order: int, size: int, weights: Array, shift: int) -> None:
    """Turn residuals into samples. The weights beyond the order are 0."""
    start, stop = _MOST_ORDER + order, _MOST_ORDER + size
    if order <= 4:
        _PREDICT_4(block, weights, start, stop, shift)
    elif order <= 8:
        _PREDICT_8(block, weights, start, stop, shift)
    elif order <= 12:
        _PREDICT_12(block, weights, start, stop, shift)
    else:
        _PREDICT_32(block, weights, start, stop, shift)


@helper
def _undo_stereo(first: Array, second: Array, size: int, layout: int) -> None:
    for i in range(size):
        a, b = np.int64(first[i]), np.int64(second[i])
        if layout == _LEFT_SIDE:
            second[i] = a - b
        elif layout == _SIDE_RIGHT:
            first[i] = a + b
        else:
            mid = a << 1 | b & 1
            first[i], second[i] = (mid + b) >> 1, (mid - b) >> 1


@helper
def _crc(data: Array, start: int, end: int) -> int:
    """Return the CRC-16 of whole bytes, which is 0 if they end with their own."""
    crc = 0
    while end - start >= 64:
        word, crc = _word(data, start) ^ crc << 48, 0
        for row in range(8):
            crc ^= _CRC[row, np.uint64(word >> 8 * row & 255)]
        start += 64
    for at in range(start, end, 8):
        crc = crc << 8 & 0xFFFF ^ _CRC[0, np.uint64(crc >> 8 ^ _top(_word(data, at), 8))]
    return crc
