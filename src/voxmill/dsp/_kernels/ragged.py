"""Gathering rows of integers. Each kernel says whether its indexes were valid."""

import numba
import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel
from voxmill.dsp._kernels.memory import copy_then_clear, pointer, prefetch

_U = np.uint64


@kernel
def sum_rows(bounds: Array, values: Array, weights: Array, out: Array) -> bool:
    for row in range(len(out)):
        total = 0
        for k in range(_U(bounds[row]), _U(bounds[row + 1])):
            if _U(values[k]) >= _U(len(weights)):
                return False
            total += weights[_U(values[k])]
        out[row] = total
    return True


@kernel
def take_rows(firsts: Array, addresses: Array, rows: Array) -> tuple[Array, Array, bool]:
    """Part p has the rows from `firsts[p]` on. `addresses[p]` locates its bounds and its values."""
    bounds, sources = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows), np.int64)
    values = np.empty(0, np.int32)
    for i in range(len(rows)):
        if not 0 <= rows[i] < firsts[-1]:
            return bounds, values, False
        part, span = 0, len(addresses)
        while span > 1:  # a search without branches, so that several rows are fetched at once
            half = span // 2
            part, span = part + half * (firsts[part + half] <= rows[i]), span - half
        sources[i] = part
        prefetch(addresses[part, 0] + 8 * (rows[i] - firsts[part]))
    for i in range(len(rows)):
        part = sources[i]
        pair = numba.carray(pointer(addresses[part, 0] + 8 * (rows[i] - firsts[part]), bounds), 2)
        if not 0 <= pair[0] <= pair[1] <= addresses[part, 2]:
            return bounds, values, False
        sources[i], bounds[i + 1] = addresses[part, 1] + 4 * pair[0], bounds[i] + pair[1] - pair[0]
        prefetch(sources[i])
        prefetch(sources[i] + 64)
    values = np.empty(bounds[-1], np.int32)
    for i in range(len(rows)):
        size = 4 * (bounds[i + 1] - bounds[i])
        copy_then_clear(np.int64(values.ctypes.data) + 4 * bounds[i], sources[i], size, 0)
    return bounds, values, True


@kernel
def replace_values(
    bounds: Array, values: Array, table_bounds: Array, table: Array
) -> tuple[Array, Array, bool]:
    """Replace each value by the row of the table that it names."""
    new_bounds, total, start = np.zeros(len(bounds), np.int64), 0, np.int64(table.ctypes.data)
    for row in range(len(bounds) - 1):
        for k in range(_U(bounds[row]), _U(bounds[row + 1])):
            if _U(values[k]) >= _U(len(table_bounds) - 1):
                return new_bounds, np.empty(0, np.int32), False
            prefetch(start + 4 * table_bounds[_U(values[k])])
            total += table_bounds[_U(values[k]) + _U(1)] - table_bounds[_U(values[k])]
        new_bounds[row + 1] = total
    out, at, safe = np.empty(total + 8, np.int32), _U(0), _U(max(0, len(table) - 8))
    target = np.int64(out.ctypes.data)
    for k in range(_U(bounds[0]), _U(bounds[-1])):
        first, last = _U(table_bounds[_U(values[k])]), _U(table_bounds[_U(values[k]) + _U(1)])
        if last - first <= _U(8) and first < safe:  # most words: copy eight, and keep what counts
            copy_then_clear(target + 4 * np.int64(at), start + 4 * np.int64(first), 32, 0)
        else:
            for i in range(last - first):
                out[at + i] = table[first + i]
        at += last - first
    return new_bounds, out[:total], True
