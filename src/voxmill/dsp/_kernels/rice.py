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
        eight = ir.VectorType(ir.IntType(32), 8)
        target, table = (
            context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 2)
        )
        row = builder.gep(builder.bitcast(table, eight.as_pointer()), [values[3]])
        places = builder.add(builder.load(row, align=1), _splat(builder, values[4], eight))
        address = builder.bitcast(builder.gep(target, [values[1]]), eight.as_pointer())
        builder.store(places, address, align=1)

    return types.void(ends, types.uint64, ones, types.uint64, types.uint32), emit


def _splat(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


@primitive
def _word(typing: Any, data: Any, at: Any) -> Any:
    """Return the eight bytes from an index on, the first as the lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(data)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.uint64), emit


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
    changes = np.empty(groups * GROUP, np.int32)
    change = np.int64(0)
    place = _U(at)
    for group in range(groups):
        low, first = _U(_low_bits(data, group)), _U(group * GROUP)
        mask = (_U(1) << low) - _U(1)
        for quarter in range(0, GROUP, 4):  # whose low bits fit in a word
            bit = _U(quarter) * low
            word = _word(padded, place + (bit >> _U(3))) >> (bit & _U(7))
            for j in range(4):
                k = first + _U(quarter + j)
                rest = _U(np.uint32(ends[k + _U(1)] - ends[k] - _U(1)))
                code = np.int64(rest << low | word & mask)
                word >>= low
                change += code >> 1 ^ -(code & 1)
                changes[k] = change
        place += _U(2) * low
    width = _U(out.shape[1])
    steps = np.zeros(out.shape[1], np.int32)
    scale = np.float32(step)
    for row in range(_U(len(out))):
        for i in range(width):
            steps[i] += changes[row * width + i]
            out[row, i] = np.float32(steps[i]) * scale
    return True
