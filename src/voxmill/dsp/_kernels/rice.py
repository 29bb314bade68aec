"""Rice codes for a matrix of whole numbers, as `dsp/_packing.py` lays them out.

The low bits and the unary parts are separate streams, so no value's place waits for the one before.
Indexes are unsigned, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive

GROUP = 16  # values that share a number of low bits
_MOST_LOW_BITS = 15
_U = np.uint64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
# For each byte, the places of its ones and how many there are.
_ONES = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint32
)
_COUNTS = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@kernel
def encode(steps: Array, width: int) -> Array:
    """Return the three streams for a flat matrix whose rows have this `width`."""
    groups = (len(steps) + GROUP - 1) // GROUP
    codes, before = np.zeros(groups * GROUP, np.int64), np.int64(0)
    for i in range(len(steps)):
        change = np.int64(steps[i]) - (steps[i - width] if i >= width else 0)
        codes[i], before = (change - before) << 1 ^ (change - before) >> 63, change
    lows, low_bytes, unary_bits = np.zeros(groups, np.int64), 0, 0
    for group in range(groups):
        own, low = codes[group * GROUP : (group + 1) * GROUP], 0
        high = _sum_above(own, 0)
        for more in range(1, _MOST_LOW_BITS + 1):
            rest = _sum_above(own, more)
            if rest + GROUP >= high:
                break
            low, high = more, rest
        lows[group], low_bytes, unary_bits = low, low_bytes + 2 * low, unary_bits + high + GROUP
    at = (groups + 1) // 2
    out = np.zeros(at + low_bytes + (unary_bits + 7) // 8, np.uint8)
    unary = 8 * (at + low_bytes)
    for group in range(groups):
        low, waiting, count = lows[group], 0, 0
        out[group >> 1] |= low << 4 * (group & 1)
        for code in codes[group * GROUP : (group + 1) * GROUP]:
            waiting, count = waiting | (code & (1 << low) - 1) << count, count + low
            if count >= 16:
                out[at], out[at + 1] = waiting & 255, waiting >> 8 & 255
                at, waiting, count = at + 2, waiting >> 16, count - 16
            unary += (code >> low) + 1
            out[(unary - 1) >> 3] |= 1 << ((unary - 1) & 7)
    return out


@helper
def _sum_above(codes: Array, low: int) -> int:
    total = 0
    for i in range(GROUP):
        total += codes[i] >> low
    return total


@primitive
def _add_places(typing: Any, ends: Any, at: Any, ones: Any, byte: Any, first: Any) -> Any:
    """Write `ones[byte] + first`, which is eight numbers, from `ends[at]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        eight = ir.VectorType(_INT32, 8)
        target, table = (
            context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 2)
        )
        row = builder.gep(builder.bitcast(table, eight.as_pointer()), [values[3]])
        places = builder.add(builder.load(row, align=1), _splat(builder, values[4], eight))
        address = builder.bitcast(builder.gep(target, [values[1]]), eight.as_pointer())
        builder.store(places, address, align=1)

    return types.void(ends, types.uint64, ones, types.uint64, types.uint32), emit


def _splat(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, kind.count)(None))


@primitive
def _decode_group(
    typing: Any, data: Any, at: Any, low: Any, ends: Any, first: Any, before: Any
) -> Any:
    """Replace a group's `ends`, from `first` on, by the running sums of its values.

    Its `low` bits start at `data[at]`. The sums start from `before`, and the last is returned.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, at, low, _, first, before = values
        start, target = (
            context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 3)
        )
        narrow, wide = ir.VectorType(_INT32, GROUP), ir.VectorType(_INT64, GROUP)
        words, ones = ir.VectorType(_INT64, 4)(ir.Undefined), narrow([1] * GROUP)
        for quarter in range(4):  # whose low bits fit in a word
            bit = builder.mul(low, _INT64(4 * quarter))
            address = builder.gep(start, [builder.add(at, builder.lshr(bit, _INT64(3)))])
            word = builder.load(builder.bitcast(address, _INT64.as_pointer()), align=1)
            word = builder.lshr(word, builder.and_(bit, _INT64(7)))
            words = builder.insert_element(words, word, _INT32(quarter))
        spread = builder.shuffle_vector(words, words, narrow([n // 4 for n in range(GROUP)]))
        shifts = _splat(builder, builder.trunc(low, _INT32), narrow)
        within = builder.zext(builder.mul(shifts, narrow([n % 4 for n in range(GROUP)])), wide)
        mask = builder.sub(builder.shl(ones, shifts), ones)
        lows = builder.and_(builder.trunc(builder.lshr(spread, within), narrow), mask)

        places = (builder.gep(target, [builder.add(first, _INT64(n))]) for n in (0, 1))
        own, following = (builder.bitcast(place, narrow.as_pointer()) for place in places)
        lengths = builder.sub(builder.load(following, align=1), builder.load(own, align=1))
        codes = builder.or_(builder.shl(builder.sub(lengths, ones), shifts), lows)
        signs = builder.sub(narrow(None), builder.and_(codes, ones))
        sums = builder.xor(builder.lshr(codes, ones), signs)
        for distance in (1, 2, 4, 8):
            earlier = narrow([n - distance if n >= distance else GROUP for n in range(GROUP)])
            sums = builder.add(sums, builder.shuffle_vector(sums, narrow(None), earlier))
        builder.store(builder.add(sums, _splat(builder, before, narrow)), own, align=1)
        return builder.add(before, builder.extract_element(sums, _INT32(GROUP - 1)))

    return types.int32(data, types.int64, types.int64, ends, types.int64, types.int32), emit


@helper
def _low_bits(data: Array, group: int) -> int:
    return data[_U(group >> 1)] >> 4 * (group & 1) & 15  # type: ignore[no-any-return]


@kernel
def decode(data: Array, step: float, out: Array) -> bool:
    """Fill a matrix with multiples of `step`. Say whether `data` is its streams, and no more."""
    groups = (out.size + GROUP - 1) // GROUP
    at = unary = (groups + 1) // 2
    if len(data) < at:
        return False
    for group in range(groups):
        unary += 2 * _low_bits(data, group)
    if len(data) < unary:
        return False
    padded = np.empty(len(data) + 8, np.uint8)
    for i in range(_U(len(data))):
        padded[i] = data[i]
    count, found = _U(groups * GROUP), _U(0)
    ends = np.empty(groups * GROUP + 9, np.uint32)  # of each value's unary part, in bits
    ends[0] = 0
    for i in range(_U(unary), _U(len(data))):
        if found >= count:
            return False
        after = np.uint32(_U(8) * (i - _U(unary)) + _U(1))
        _add_places(ends, found + _U(1), _ONES, _U(data[i]), after)
        found += _U(_COUNTS[data[i]])
    if found != count:
        return False
    change = np.int32(0)
    for group in range(groups):
        low = _low_bits(data, group)
        change = _decode_group(padded, at, low, ends, group * GROUP, change)
        at += 2 * low
    changes = ends.view(np.int32)
    width = _U(out.shape[1])
    steps = np.zeros(out.shape[1], np.int32)
    scale = np.float32(step)
    for row in range(_U(len(out))):
        for i in range(width):
            steps[i] += changes[row * width + i]
            out[row, i] = np.float32(steps[i]) * scale
    return True
