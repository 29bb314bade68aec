"""Reading a stream of bits. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types

from voxmill.dsp._kernels.jit import primitive


@primitive
def word_at(typing: Any, data: Any, position: Any) -> Any:
    """Return the bits from a position on, the first as the highest. At least 57 are the data's."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, at = ir.IntType(64), values[1]
        start = context.make_array(data)(context, builder, values[0]).data
        address = builder.gep(start, [builder.lshr(at, wide(3))])
        word = builder.bswap(builder.load(builder.bitcast(address, wide.as_pointer()), align=1))
        return builder.shl(word, builder.and_(at, wide(7)))

    return types.int64(data, types.int64), emit
