"""Kernels that are given addresses, so that one call, without the GIL, can serve a whole batch.

The caller keeps whatever the addresses point into alive until the call returns.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from voxmill._io.arrays import Array
from voxmill.dsp._kernels.jit import kernel, primitive


@primitive
def pointer(typing: Any, address: Any, like: Any) -> Any:
    """Take an address as that of elements like an array's, for `numba.carray`."""
    kind = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.intp, like), emit


@primitive
def _copy_then_clear(typing: Any, target: Any, source: Any, size: Any, rest: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memcpy(builder, target, source, values[2], 1)
        cgutils.memset(builder, builder.gep(target, [values[2]]), values[3], 0)

    return types.void(types.intp, types.intp, types.intp, types.intp), emit


@kernel
def copy_rows(addresses: Array, sizes: Array, target: int, stride: int) -> None:
    """Copy `sizes[i]` bytes to `target + i * stride`, and fill the rest of each stride with 0."""
    for i in range(len(addresses)):
        _copy_then_clear(target + i * stride, addresses[i], sizes[i], stride - sizes[i])
