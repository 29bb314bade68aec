"""A vector type for kernels: one register of floats, with `+ - * /` and a few functions.

The audio kernels give each *lane* of a vector its own frame, and so read like the scalar
algorithm. Writing the vectors out, rather than hoping that loops are vectorised, gives the same
arithmetic in the same order on every processor; LLVM maps it to AVX-512, AVX2 or NEON.

A *strip* is a C-contiguous array of shape (rows, lanes), in which a row is one vector.
Wherever two operands are taken, the second may be a scalar. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import allocator, helper, primitive

Vector = Any


def _register_bytes() -> int:
    features = numba.config.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on this system
            features = ""
    return 64 if "+avx512f" in features else 32


VECTOR_BYTES = _register_bytes()
MOST_LANES = 16
_INT32 = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for one register of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The LLVM vector that holds a `_VectorType`."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: _VectorType) -> Any:
    if given == vector:
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(
        blank, context.cast(builder, value, given, vector.dtype), _INT32(0)
    )
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, vector.lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return every argument as a vector like the first."""
    return [
        _as_vector(context, builder, value, given, signature.args[0])
        for value, given in zip(values, signature.args, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Point at a row of a strip, or at an element of a flat array."""
    array = signature.args[0]
    vector = _VectorType(array.dtype)
    data = context.make_array(array)(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if array.ndim == 2:
        index = builder.mul(index, index.type(vector.lanes))
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _places(context: Any, builder: Any, array: Any, values: Any, vector: _VectorType) -> list[Any]:
    """Point at `array[index + lane * stride]` for each lane."""
    data, (index, stride) = context.make_array(array)(context, builder, values[0]).data, values[1:3]
    steps = (builder.mul(stride, stride.type(lane)) for lane in range(vector.lanes))
    return [builder.gep(data, [builder.add(index, step)]) for step in steps]


def _call(builder: Any, name: str, vector: _VectorType, operands: list[Any]) -> Any:
    kind = operands[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(operands)),
        f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}",
    )
    return builder.call(function, operands)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_operator(symbol: Any, result: Callable[[Any], Any], emit: Callable[..., Any]) -> None:
    def infer(a: Any, b: Any) -> Any:
        fits = isinstance(a, _VectorType) and (a == b or isinstance(b, types.Number))
        return result(a) if fits else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    type_callable(symbol)(lambda context: infer)
    lower_builtin(symbol, _VectorType, _VectorType)(lower)
    lower_builtin(symbol, _VectorType, types.Number)(lower)


def _comparison(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(relation, a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return emit


_define_operator(operator.add, lambda vector: vector, ir.IRBuilder.fadd)
_define_operator(operator.sub, lambda vector: vector, ir.IRBuilder.fsub)
_define_operator(operator.mul, lambda vector: vector, ir.IRBuilder.fmul)
_define_operator(operator.truediv, lambda vector: vector, ir.IRBuilder.fdiv)
# A comparison gives an integer in which bit i answers for lane i.
_define_operator(operator.lt, lambda _: types.int64, _comparison("<"))
_define_operator(operator.le, lambda _: types.int64, _comparison("<="))


@primitive
def lanes(typing: Any, array: Any) -> Any:
    """Count the lanes in a vector of this array's elements."""
    count = _VectorType(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@primitive
def splat(typing: Any, array: Any, value: Any) -> Any:
    """Return a vector of this array's element type with `value` in every lane."""
    vector = _VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], signature.args[1], vector)

    return vector(array, value), emit


@primitive
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read row `index` of a strip, or the elements from `index` on of a flat array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return _VectorType(array.dtype)(array, index), emit


@primitive
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write where `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=1)

    return types.void(array, index, _VectorType(array.dtype)), emit


@primitive
def gather(typing: Any, array: Any, index: Any, stride: Any, like: Any) -> Any:
    """Read `array[index + lane * stride]` into a vector of `like`'s elements, no narrower."""
    vector = _VectorType(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _places(context, builder, array, values, vector)
        found = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)(ir.Undefined)
        for lane, place in enumerate(places):
            found = builder.insert_element(found, builder.load(place), _INT32(lane))
        widen = builder.sitofp if isinstance(array.dtype, types.Integer) else builder.fpext
        return widen(found, context.get_value_type(vector))

    return vector(array, types.intp, types.intp, like), emit


@primitive
def scatter(typing: Any, array: Any, index: Any, stride: Any, vector: Any) -> Any:
    """Write where `gather` reads, in an array of integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        whole = builder.fptosi(values[3], kind)
        for lane, place in enumerate(_places(context, builder, array, values, vector)):
            builder.store(builder.extract_element(whole, _INT32(lane)), place)

    return types.void(array, types.intp, types.intp, vector), emit


@primitive
def transpose(
    typing: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any, like: Any
) -> Any:
    """Copy a square with a side of `like`'s lanes between arrays of floats, turning it over.

    Element `at + i * step + j` goes to `to + j * stride + i`, as if both arrays were flat.
    """
    count = _VectorType(like.dtype).lanes
    zipped = [side * count + lane for lane in range(count) for side in (0, 1)]
    halves = [ir.VectorType(_INT32, count)(zipped[first : first + count]) for first in (0, count)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        given, wanted = (
            ir.VectorType(context.get_value_type(each.dtype), count) for each in (source, target)
        )
        vector = _VectorType(like.dtype)
        rows = [
            builder.load(builder.bitcast(place, given.as_pointer()), align=1)
            for place in _places(context, builder, source, values[:3], vector)
        ]
        for _ in range(count.bit_length() - 1):  # so many perfect shuffles make a transpose
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        convert = builder.fpext if source.dtype < target.dtype else builder.fptrunc
        places = _places(context, builder, target, values[3:], vector)
        for row, place in zip(rows, places, strict=True):
            builder.store(
                convert(row, wanted), builder.bitcast(place, wanted.as_pointer()), align=1
            )

    whole = types.intp
    return types.void(source, whole, whole, target, whole, whole, like), emit


@primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, in one instruction where there is one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fmuladd", a, _operands(context, builder, signature, values))

    return a(a, b, c), emit


@primitive
def sqrt(typing: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    return a(a), lambda context, builder, signature, values: _call(builder, "sqrt", a, [*values])


@primitive
def floor(typing: Any, a: Any) -> Any:
    """Round each lane down."""
    return a(a), lambda context, builder, signature, values: _call(builder, "floor", a, [*values])


@primitive
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger operand in each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _larger(builder, *_operands(context, builder, signature, values))

    return a(a, b), emit


@primitive
def where_less(typing: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where a < b, and `other` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, *choices = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return a(a, b, chosen, other), emit


@primitive
def largest(typing: Any, a: Any) -> Any:
    """Return the largest lane, as a scalar."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        best, distance = values[0], a.lanes // 2
        while distance:
            partners = ir.VectorType(_INT32, a.lanes)([lane ^ distance for lane in range(a.lanes)])
            best = _larger(builder, best, builder.shuffle_vector(best, best, partners))
            distance //= 2
        return builder.extract_element(best, _INT32(0))

    return a.dtype(a), emit


@primitive
def flush(typing: Any, a: Any, limit: Any) -> Any:
    """Return `a` with 0 in the lanes whose magnitude is below `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, bound = _operands(context, builder, signature, values)
        small = builder.fcmp_ordered("<", _call(builder, "fabs", a, [value]), bound)
        return builder.select(small, value.type(None), value)

    return a(a, limit), emit


@primitive
def _split_exponent(typing: Any, a: Any) -> Any:
    """Return (m, e) with a = m * 2**e and sqrt(1/2) <= m < sqrt(2), for positive, normal lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width, floats = a.dtype.bitwidth, values[0].type
        integers = ir.VectorType(ir.IntType(width), a.lanes)
        root_half = np.sqrt(0.5).astype(f"float{width}")
        shift = integers([np.finfo(root_half.dtype).nmant] * a.lanes)
        bits = builder.bitcast(values[0], integers)
        above = builder.sub(bits, integers([int(root_half.view(f"int{width}"))] * a.lanes))
        exponent = builder.ashr(above, shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), floats)
        parts = [mantissa, builder.sitofp(exponent, floats)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(a, 2)(a), emit


@helper
def log(a: Vector) -> Vector:
    """Return the natural logarithm of positive, normal lanes, to within 1e-9 and rounding."""
    mantissa, exponent = _split_exponent(a)
    s = (mantissa - 1) / (mantissa + 1)  # ln m = 2 (s + s^3 / 3 + s^5 / 5 + ...)
    square = s * s
    series = fma(fma(fma(fma(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3), square, 2)
    return fma(exponent, 0.6931471805599453, series * s)


@primitive
def _low_bits_as_exponent(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(_INT32, a.lanes)
        shifted = builder.shl(builder.bitcast(values[0], integers), integers([23] * a.lanes))
        return builder.bitcast(shifted, values[0].type)

    return a(a), emit


@helper
def exp2(a: Vector) -> Vector:
    """Return 2 to the power of float32 lanes below 128, to within 2e-7 of it or 2 to the -100."""
    a = maximum(a, -100)
    biased = a + (1.5 * 2**23 + 127)  # rounding leaves the whole part, plus 127, in the low bits
    x = a - (biased - (1.5 * 2**23 + 127))
    square = x * x
    high = fma(square, 1.5403530e-4, fma(x, 1.3400432e-3, 9.6181291e-3))
    series = fma(fma(high, square, fma(x, 5.5503272e-2, 0.24022651)), square, fma(x, 0.6931472, 1))
    return series * _low_bits_as_exponent(biased)


@primitive
def lowest_lane(typing: Any, bits: Any) -> Any:
    """Return the first lane for which a comparison held. There must be one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@allocator
def new_strip(like: Array, rows: int) -> Array:
    """Allocate a strip of `like`'s element type, unset, with no row across two cache lines."""
    size = rows * lanes(like)
    raw = np.empty(size + MOST_LANES, like.dtype)
    skip = (-np.int64(raw.ctypes.data) & 63) // raw.itemsize
    return raw[skip : skip + size].reshape((rows, lanes(like)))


@helper
def interleave(samples: Array, start: int, stride: int, mirror: int, strip: Array) -> None:
    """Fill each lane of `strip` with its own stretch of the signal.

    Lane i starts at sample `start + i * stride`. Beyond its ends the signal is 0, if `mirror` is 0.
    With 1 it is first mirrored once about its end samples. With 2 it is mirrored over and over,
    and those are repeated.
    """
    n, count = len(samples), lanes(strip)
    row = 0
    while row < len(strip):
        at = start + row
        if at >= 0 and at + (count - 1) * stride + count <= n and row + count <= len(strip):
            transpose(samples, at, stride, strip, row * count, count, strip)
            row += count
            continue
        for lane in range(count):
            i = at + lane * stride
            if mirror == 1:
                i = -i if i < 0 else min(i, 2 * (n - 1) - i)
            elif mirror == 2 and not 0 <= i < n:
                i = min(i % (2 * n), (-1 - i) % (2 * n))
            strip[row, lane] = samples[i] if 0 <= i < n else 0
        row += 1
