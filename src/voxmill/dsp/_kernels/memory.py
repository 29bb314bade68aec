"""Kernels that are given addresses, so that one call, without the GIL, can serve a whole batch.

The caller keeps whatever the addresses point into alive until the call returns.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive

_LINE = 64
_LONG_ROW = 2**15  # bytes; a batch of such rows would not stay in the cache until it is used


@primitive
def pointer(typing: Any, address: Any, like: Any) -> Any:
    """Take an address as that of elements like an array's, for `numba.carray`."""
    kind = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.intp, like), emit


@primitive
def prefetch(typing: Any, address: Any) -> Any:
    """Start fetching a cache line that will soon be read."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        place = builder.inttoptr(values[0], cgutils.voidptr_t)
        builder.call(function, [place, number(0), number(3), number(1)])

    return types.void(types.intp), emit


@primitive
def copy_then_clear(typing: Any, target: Any, source: Any, size: Any, rest: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memcpy(builder, target, source, values[2], 1)
        cgutils.memset(builder, builder.gep(target, [values[2]]), values[3], 0)

    return types.void(types.intp, types.intp, types.intp, types.intp), emit


@primitive
def _stream_line(typing: Any, target: Any, source: Any) -> Any:
    """Write one aligned cache line past the cache, without first reading what it held."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        target, source = (builder.inttoptr(value, line) for value in values)
        write = builder.store(builder.load(source, align=1), target, align=_LINE)
        write.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.intp, types.intp), emit


@primitive
def finish_streaming(typing: Any) -> Any:
    return types.void(), lambda context, builder, *_: builder.fence("seq_cst") and None


@helper
def stream(target: int, source: int, size: int) -> None:
    """Copy bytes past the cache. A kernel that does so ends with `finish_streaming`."""
    target, source = np.intp(target), np.intp(source)  # type: ignore[assignment]
    done = min(size, -target % _LINE)
    copy_then_clear(target, source, done, 0)
    while done + _LINE <= size:
        _stream_line(target + done, source + done)
        done += _LINE
    copy_then_clear(target + done, source + done, size - done, 0)


@kernel
def copy_rows(addresses: Array, sizes: Array, target: int, stride: int) -> None:
    """Copy `sizes[i]` bytes to `target + i * stride`, and fill the rest of each stride with 0."""
    for i in range(len(addresses)):
        is_long = sizes[i] >= _LONG_ROW and len(addresses) > 1
        start, done = target + i * stride, sizes[i] if is_long else 0
        stream(start, addresses[i], done)
        copy_then_clear(start + done, addresses[i] + done, sizes[i] - done, stride - sizes[i])
    finish_streaming()


@kernel
def scale_rows(
    addresses: Array,
    sizes: Array,
    mean: Array,
    std: Array,
    keep_zeros: bool,
    pad: float,
    out: Array,
) -> None:
    """Write `sizes[i]` values to the start of `out[i]`, normalised, and then `pad`.

    `mean` and `std` repeat along a row, and should be long enough to fill several vectors.
    """
    for i in range(len(addresses)):
        values, line = numba.carray(pointer(addresses[i], out), sizes[i]), out[i]
        for first in range(0, sizes[i], len(mean)):
            source, target = values[first : first + len(mean)], line[first:]
            for k in range(len(source)):
                scaled = (source[k] - mean[k]) / std[k]
                target[k] = np.float32(0) if keep_zeros and source[k] == 0 else scaled
        for k in range(np.uint64(sizes[i]), np.uint64(len(line))):
            line[k] = pad
