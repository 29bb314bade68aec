"""FLAC's frames (RFC 9639), of up to 24 bits.

A *position* counts bits from the start of `data`, which ends with `SLACK` bytes that are not the
file's. A function that meets anything invalid, or the end of the data, returns a position below 0.
A *stream* is the integers that the next frame is checked against, from `_RATE` to `LAST_SIZE`.

In linear prediction each sample waits for the one before, so each lane has its own signal.
Float64 is exact here, in any order: 32 products of 25 and 15 bits have a sum of 45.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.bits import word_at
from voxmill.dsp._kernels.jit import allocator, helper, kernel, primitive
from voxmill.dsp._kernels.simd import floor, fma, gather, lanes, load, new_strip, scatter, store

SLACK = 512  # more than is read between two checks of the position
_SURE = 57  # bits of a word that are the data's, at any position
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10
_SLOTS = 8  # subframes that are predicted together: whole vectors, and the most channels
_SIZE, _LAYOUT, _ORDER, _WASTED = range(4)  # the fields of each one's `info`
_RATE, _CHANNELS, _BITS, _SIZES_VARY, LAST_NUMBER, LAST_SIZE = range(6)
NO_FRAME, OTHER_RATE, OTHER_CHANNELS, OTHER_BITS, OUT_OF_ORDER = range(-1, -6, -1)
_RATES = np.array([0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000])

MOST_ORDER = 32
STRIDE = MOST_ORDER + 2**16 + 16  # the longest signal, and a little so that rows share no cache set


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
def decode_frames(data: Array, stream: Array, out: Array) -> tuple[int, int]:
    """Decode frames into `out` (samples, channels), at full scale 1, while they are valid and fit.

    Return the bytes that were used, and the samples.
    """
    end, channels, bits = 8 * (len(data) - SLACK), out.shape[1], stream[_BITS]
    signals, weights = np.empty((_SLOTS, STRIDE), np.int32), np.zeros((_SLOTS, MOST_ORDER))
    info = np.zeros((_SLOTS, 4), np.int64)
    start = done = 0
    while True:
        filled, room = 0, len(out) - done
        while filled + channels <= _SLOTS and start < end:
            at, number, size, layout = _header(data, start, stream)
            if at < 0 or size > room:
                break
            for slot in range(filled, filled + channels):
                is_side = layout >= 8 and slot - filled == (0 if layout == _SIDE_RIGHT else 1)
                own = info[slot]
                own[_SIZE], own[_LAYOUT] = size, layout
                if at >= 0:
                    at = _subframe(data, at, end, bits + is_side, signals[slot], weights[slot], own)
            at = (at + 7) // 8 * 8 + 16
            if at <= 16 or at > end or _crc(data, start, at):
                break
            start, filled, room = at, filled + channels, room - size
            stream[LAST_NUMBER], stream[LAST_SIZE] = number, size
        if not filled:
            return start // 8, done
        _predict(signals, weights, info[:filled])
        for slot in range(0, filled, channels):
            _write(signals[slot:], info[slot:], bits, out[done:])
            done += info[slot, _SIZE]


@kernel
def first_header(data: Array, stream: Array) -> tuple[int, int, int]:
    """Return what is wrong with the first frame's header or 0, its number and its samples."""
    at, number, size, _ = _header(data, np.int64(0), stream)  # type: ignore[arg-type]
    return min(at, 0), number, size


@helper
def _header(data: Array, at: int, stream: Array) -> tuple[int, int, int, int]:
    """Return the position after a frame's header, its number, samples and layout of channels."""
    head = _top(word_at(data, at), 32)
    sized, rated, layout, depth = head >> 12 & 15, head >> 8 & 15, head >> 4 & 15, head >> 1 & 7
    if head >> 17 != 0x7FFC or not sized or rated == 15 or layout > _MID_SIDE:
        return NO_FRAME, 0, 0, 0
    at += 32
    ones = min(7, _zeros(~word_at(data, at)))  # the number is coded as UTF-8 is
    number = _top(word_at(data, at + ones), 8 - ones)
    for byte in range(1, ones):
        number = number << 6 | _top(word_at(data, at + 8 * byte + 2), 6)
    at += 8 * max(1, ones)
    size = 192 if sized == 1 else 144 << sized if sized < 6 else 1 << sized
    if sized in (6, 7):
        size = _top(word_at(data, at), 8 * (sized - 5)) + 1
        at += 8 * (sized - 5)
    width = 0 if rated < 12 else 8 if rated == 12 else 16
    rate = _top(word_at(data, at), width) * (1000, 1, 10)[rated % 3] if width else _RATES[rated]
    at += width + 8
    # Frames of varying sizes are numbered by their first samples. Early encoders set no bit for it.
    step, by_samples = number - stream[LAST_NUMBER], head >> 16 & 1 or stream[_SIZES_VARY]
    if rated and rate != stream[_RATE]:
        at = OTHER_RATE
    elif (layout + 1 if layout < 8 else 2) != stream[_CHANNELS]:
        at = OTHER_CHANNELS
    elif depth and (0, 8, 12, 0, 16, 20, 24, 32)[depth] != stream[_BITS]:
        at = OTHER_BITS
    elif step != 1 and not (by_samples and step == stream[LAST_SIZE]):
        at = OUT_OF_ORDER
    return at, number, size, layout


@helper
def _subframe(
    data: Array, at: int, end: int, bits: int, signal: Array, weights: Array, info: Array
) -> int:
    """Read one channel for `_add_prediction`: its first samples end where its residuals begin."""
    head, size = _top(word_at(data, at), 8), info[_SIZE]
    kind, wasted = head >> 1, _zeros(word_at(data, at + 8)) + 1 if head & 1 else 0
    order = kind - 31 if kind >= 32 else kind - 8 if kind >= 8 else 0
    plain = order if kind >= 8 else size if kind else 1
    at, bits = at + 8 + wasted, bits - wasted
    if bits < 1 or kind >= 64 or 1 < kind < 8 or 12 < kind < 32 or order > size:
        return -1
    if at + plain * bits > end:
        return -1
    samples = signal[MOST_ORDER - order :]
    info[_ORDER], info[_WASTED] = order, wasted
    for i in range(plain):
        samples[i] = word_at(data, at) >> (64 - bits)
        at += bits
    for i in range(size if kind == 0 else 0):
        samples[i] = samples[0]
    shift, precision = 0, 0
    if kind >= 32:
        precision, shift = _top(word_at(data, at), 4) + 1, word_at(data, at + 4) >> 59
        at += 9
    if shift < 0 or precision == 16:
        return -1
    for j in range(MOST_ORDER):
        weights[j] = _FIXED[order, j] if kind < 32 and j < order else 0
        if kind >= 32 and j < order:
            weights[j] = (word_at(data, at) >> (64 - precision)) / (1 << shift)
            at += precision
    return _residual(data, at, end, order, size, samples) if kind >= 8 else at


@helper
def _residual(data: Array, at: int, end: int, order: int, size: int, out: Array) -> int:
    head = _top(word_at(data, at), 6)
    width, each = 4 + (head >> 4), size >> (head & 15)
    if width > 5 or each << (head & 15) != size or each < order or not each:
        return -1
    at += 6
    for first in range(0, size, each):
        part, k = out[max(first, order) : first + each], _top(word_at(data, at), width)
        at += width
        if k < (1 << width) - 1:
            at = _rice(data, at, end, k, part)
        else:  # they are written out
            bits = _top(word_at(data, at), 5)
            at += 5
            for i in range(len(part) if at + bits * len(part) <= end else 0):
                part[i] = word_at(data, at + i * bits) >> (64 - bits) if bits else 0
            at += bits * len(part)
        if at < 0 or at > end:
            return -1
    return at


@helper
def _rice(data: Array, at: int, end: int, k: int, out: Array) -> int:
    """A code is zeros, a 1 and k bits. As many are taken from a word as it is likely to hold."""
    i, size, likely = 0, len(out), 52 // (k + 3)
    while i < size and at <= end:
        word, count = word_at(data, at), min(likely, size - i)
        used = count * (k + 1)
        for j in range(i, i + count):
            zeros = _zeros(word)
            word, used = word << (zeros & 63), used + zeros
            out[np.uint64(j)] = (zeros << k) + _top(word, k + 1)
            word <<= k + 1
        if used <= _SURE:
            i, at = i + count, at + used
            continue
        start, zeros = at, _zeros(word_at(data, at))
        while zeros >= _SURE and at <= end:
            at += _SURE
            zeros = _zeros(word_at(data, at))
        at += zeros
        out[np.uint64(i)] = (at - start << k) + _top(word_at(data, at), k + 1)
        i, at = i + 1, at + k + 1
    for i in range(size):  # in vectors: take the 1 off, and unfold the sign
        folded = np.uint32(out[i] - (1 << k))
        out[i] = (folded >> 1) ^ -(folded & 1)
    return at


@allocator
def _predict(signals: Array, weights: Array, info: Array) -> None:
    """Predict the subframes that have `info`, a vector's worth at a time."""
    factors, history = new_strip(weights, MOST_ORDER), new_strip(weights, 2 * MOST_ORDER)
    for first in range(0, len(info), lanes(weights)):
        size = order = 0
        for slot in range(first, min(first + lanes(weights), len(info))):
            size, order = max(size, info[slot, _SIZE]), max(order, info[slot, _ORDER])
        for j in range(MOST_ORDER):
            store(factors, j, gather(weights, first * MOST_ORDER + j, MOST_ORDER, weights))
        _add_prediction(signals[first], size, factors, order, history)


@allocator
def _write(signals: Array, info: Array, bits: int, out: Array) -> None:
    """Write the frame whose channels are the first signals."""
    size, layout, channels = info[0, _SIZE], info[0, _LAYOUT], out.shape[1]
    for channel in range(channels):
        samples, wasted = _samples(signals, info, channel), info[channel, _WASTED]
        for i in range(size if wasted else 0):
            samples[i] <<= wasted
    if layout >= 8:
        _undo_stereo(_samples(signals, info, 0), _samples(signals, info, 1), size, layout)
    scale = np.float32(1 / (1 << bits - 1))
    for channel in range(channels):
        samples = _samples(signals, info, channel)
        if channels == 1:  # which is vectorised
            flat = out.reshape(-1)
            for i in range(size):
                flat[i] = np.float32(samples[i]) * scale
        else:
            for i in range(size):
                out[i, channel] = np.float32(samples[i]) * scale


@allocator
def _samples(signals: Array, info: Array, slot: int) -> Array:
    return signals[slot, MOST_ORDER - info[slot, _ORDER] :]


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
        word, crc = word_at(data, start) ^ crc << 48, 0
        for row in range(8):
            crc ^= _CRC[row, np.uint64(word >> 8 * row & 255)]
        start += 64
    for at in range(start, end, 8):
        crc = crc << 8 & 0xFFFF ^ _CRC[0, np.uint64(crc >> 8 ^ _top(word_at(data, at), 8))]
    return crc


@helper
def _add_prediction(signals: Array, count: int, weights: Array, order: int, history: Array) -> None:
    """Turn residuals into samples: `x[i] += floor(sum(weights[j] * x[i - 1 - j]))`.

    A lane's signal starts every `STRIDE` elements: `MOST_ORDER` samples, then `count` residuals.
    `weights` is a strip whose rows from `order` on are 0, and `history` one of twice `MOST_ORDER`.
    """
    for i in range(MOST_ORDER):
        store(history, i, gather(signals, i, STRIDE, history))
    latest = load(history, MOST_ORDER - 1)
    for i in range(count):
        oldest = i & (MOST_ORDER - 1)  # a ring that is written twice can be read without wrapping
        total = gather(signals, MOST_ORDER + i, STRIDE, history)
        last = oldest + MOST_ORDER - 1
        for j in range((order - 1) // 4 * 4, 0, -4):
            total = fma(load(weights, j + 3), load(history, last - j - 3), total)
            total = fma(load(weights, j + 2), load(history, last - j - 2), total)
            total = fma(load(weights, j + 1), load(history, last - j - 1), total)
            total = fma(load(weights, j), load(history, last - j), total)
        total = fma(load(weights, 3), load(history, last - 3), total)
        total = fma(load(weights, 2), load(history, last - 2), total)
        total = fma(load(weights, 1), load(history, last - 1), total)
        latest = floor(fma(load(weights, 0), latest, total))
        store(history, oldest, latest)
        store(history, oldest + MOST_ORDER, latest)
        scatter(signals, MOST_ORDER + i, STRIDE, latest)
