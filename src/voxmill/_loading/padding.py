"""The one padder, and the memory that it fills."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from voxmill._base.arrays import Array, Spans, span_of, spans_of
from voxmill._features.batching import Scaling

_WORTH_RECYCLING = 2**18  # bytes
_MOST_WASTE = 4  # a block may be this many times the size of its array
_ALIGNMENT = 64  # bytes; TensorFlow and JAX copy an array that is aligned less
_SCALED_AT_ONCE = 512  # values, at least


class Recycler:
    """Allocates arrays in the memory of earlier ones that nothing refers to any more.

    Fresh memory from the system costs a page fault for every page, which is as much as the copy.
    """

    def __init__(self) -> None:
        self._free: deque[memoryview] = deque(maxlen=12)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Recycler, ()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if size < _WORTH_RECYCLING:
            return np.empty(shape, dtype)
        block = self._take(size)
        # Every view and tensor of the result refers to `owner`, whose base is not an array.
        owner = np.frombuffer(block, dtype, count)
        weakref.finalize(owner, self._free.append, block).atexit = False
        return owner.reshape(shape)

    def _take(self, size: int) -> memoryview:
        """Return the block that was freed last, of those that fit: it may still be in the cache."""
        unfit, block = [], None
        with suppress(IndexError):  # pop and append are atomic, so no lock is needed
            while block is None:
                block = self._free.pop()
                if not size <= len(block) <= _MOST_WASTE * size:
                    unfit.append(block)
                    block = None
        self._free.extend(reversed(unfit))
        if block is not None:
            return block
        fresh = np.empty(size + size // 8 + _ALIGNMENT, np.uint8)
        return fresh[-span_of(fresh).address % _ALIGNMENT :].data


def pad_spans(
    spans: Spans,
    lengths: Array,
    out: Array,
    value: float = 0,
    scaling: Scaling | None = None,
) -> Array:
    """Copy `lengths[i]` frames from each span to the start of `out[i]`, and follow with `value`.

    With `scaling` they are normalised on the way, and `out` must be float32.
    """
    from voxmill.dsp._kernels.memory import copy_rows, scale_rows

    width = math.prod(out.shape[2:])
    sizes = lengths * (out.itemsize * width)
    addresses, available, _ = spans
    stride = out.nbytes // len(out)
    if not ((sizes >= 0) & (sizes <= np.minimum(available, stride))).all():
        raise ValueError(
            f"Rows of {sizes} bytes do not fit their sources, or a stride of {stride}."
        )
    if scaling is None:
        copy_rows(addresses, sizes, span_of(out).address, stride)
        if value:
            out[np.arange(out.shape[1]) >= lengths[:, None]] = value
        return out
    mean, std = (np.empty((_SCALED_AT_ONCE // width + 1, width), np.float32) for _ in range(2))
    mean[:], std[:], keep_zeros = scaling
    rows = out.reshape(len(out), -1)
    scale_rows(
        addresses, lengths * width, mean.ravel(), std.ravel(), keep_zeros, float(value), rows
    )
    return out


def spans_of_frames(arrays: Sequence[Array], dtype: DTypeLike) -> tuple[Spans, tuple[int, ...]]:
    """Return where arrays lie, and the shape of a frame, which they must share."""
    if len(widths := {array.shape[1:] for array in arrays}) > 1:
        raise ValueError(f"Cannot stack arrays whose frames have different shapes: {widths}.")
    return spans_of([np.ascontiguousarray(array, dtype) for array in arrays]), widths.pop()


def pad(
    arrays: Sequence[Array],
    dtype: DTypeLike,
    length: int | None = None,
    value: float = 0,
    scaling: Scaling | None = None,
    memory: Recycler | None = None,
) -> Array:
    """Stack arrays, each followed by `value` along its first axis, by default to the longest."""
    spans, width = spans_of_frames(arrays, dtype)
    lengths = np.array([len(array) for array in arrays], np.int64)
    shape = (len(arrays), lengths.max() if length is None else length, *width)
    out = np.empty(shape, dtype) if memory is None else memory.empty(shape, dtype)
    return pad_spans(spans, lengths, out, value, scaling)


def pad_matrices(
    matrices: Sequence[Array],
    shape: tuple[int, int],
    value: float = 0,
    memory: Recycler | None = None,
) -> Array:
    """Stack matrices in float32, each in the corner of one of this shape."""
    out = (np if memory is None else memory).empty((len(matrices), *shape), np.float32)
    for padded, own in zip(out, matrices, strict=True):
        rows, columns = own.shape
        padded[:rows, :columns], padded[:rows, columns:], padded[rows:] = own, value, value
    return out


def pad_time_last(arrays: Sequence[Array], value: float = 0) -> Array:
    """Stack matrices of (bins, frames) in float32, up to the longest."""
    return pad_matrices(arrays, (len(arrays[0]), max(array.shape[1] for array in arrays)), value)
