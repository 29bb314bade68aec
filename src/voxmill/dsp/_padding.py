"""Padding rows into a batch and normalising them, in one pass, and the memory that this fills.

The Loader, `Recipe.extract`, exports and `compat` all come here, and so give the same bits.
"""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from voxmill._base.arrays import Array, Spans, span_of, spans_of

_WORTH_RECYCLING = 2**18  # bytes
_MOST_WASTE = 4  # a block may be this many times the size of its array
_ALIGNMENT = 64  # bytes; TensorFlow and JAX copy an array that is aligned less
_SCALED_AT_ONCE = 512  # values, at least


class Scaling(NamedTuple):
    """A normalisation: x becomes (x - mean) / std, in float32. With `keep_zeros`, 0 stays 0."""

    mean: Any
    std: Any
    keep_zeros: bool

    def apply(self, values: Array) -> Array:
        """Normalise one utterance's values, of shape (length, ...), into a new array."""
        values = np.ascontiguousarray(values, np.float32)
        out = np.empty((1, *values.shape), np.float32)
        self.write(np.array([span_of(values).address]), np.array([len(values)]), out, 0)
        return out.reshape(values.shape)

    def write(self, addresses: Array, lengths: Array, out: Array, value: float) -> None:
        """Fill each row of `out` with so many normalised steps from its address, then `value`."""
        from voxmill.dsp._kernels.memory import scale_rows

        width = math.prod(out.shape[2:])
        mean, std = np.empty((2, _SCALED_AT_ONCE // width + 1, width), np.float32)
        mean[:], std[:] = self.mean, self.std
        figures = mean.ravel(), std.ravel(), self.keep_zeros
        scale_rows(addresses, lengths * width, *figures, float(value), out.reshape(len(out), -1))


def pad(
    arrays: Sequence[Array],
    dtype: DTypeLike,
    length: int | None = None,
    value: float = 0,
    scaling: Scaling | None = None,
    memory: "Recycler | None" = None,
) -> Array:
    """Stack arrays, each followed by `value` along its first axis, by default to the longest."""
    spans, step_shape = spans_of_rows(arrays, dtype)
    lengths = np.array([len(array) for array in arrays], np.int64)
    shape = (len(arrays), lengths.max() if length is None else length, *step_shape)
    return pad_spans(spans, lengths, (memory or np).empty(shape, dtype), value, scaling)


def standardise(
    batch: Array,
    lengths: Array,
    *,
    overall: bool,
    divide: bool,
    added_variance: float,
    added_std: float,
    pad_value: float,
) -> None:
    """Normalise each row of a batch of (rows, frames, bins) by its own frames, in place."""
    from voxmill.dsp._kernels.sums import standardise_rows

    numbers = float(added_variance), float(added_std), float(pad_value)
    standardise_rows(batch, lengths.astype(np.int64), overall, divide, *numbers)


def stack_frames(batch: Array, count: int) -> Array:
    """Put each `count` frames of a batch of (rows, frames, bins) side by side, with no copy."""
    rows, frames, bins = batch.shape
    return batch.reshape(rows, frames // count, count * bins)


def pad_matrices(
    matrices: Sequence[Array],
    shape: tuple[int, int] | None = None,
    value: float = 0,
    memory: "Recycler | None" = None,
) -> Array:
    """Stack matrices in float32, padding both axes: to `shape`, or by default to the largest."""
    if shape is None:
        shape = max(each.shape[0] for each in matrices), max(each.shape[1] for each in matrices)
    out = (memory or np).empty((len(matrices), *shape), np.float32)
    for padded, matrix in zip(out, matrices, strict=True):
        rows, columns = matrix.shape
        padded[:rows, :columns] = matrix
        padded[:rows, columns:] = padded[rows:] = value
    return out


def spans_of_rows(arrays: Sequence[Array], dtype: DTypeLike) -> tuple[Spans, tuple[int, ...]]:
    """Return where arrays lie in memory, and the shape of one step, which they must share."""
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise ValueError(f"Cannot stack arrays whose frames have different shapes: {shapes}.")
    return spans_of([np.ascontiguousarray(array, dtype) for array in arrays]), shapes.pop()


def pad_spans(
    spans: Spans,
    lengths: Array,
    out: Array,
    value: float = 0,
    scaling: Scaling | list[Scaling] | None = None,
) -> Array:
    """Copy `lengths[i]` steps from each span to the start of `out[i]`, and follow with `value`.

    With a `scaling`, or one for each row, they are normalised on the way, and must be float32.
    """
    from voxmill.dsp._kernels.memory import copy_rows

    sizes = lengths * (out.itemsize * math.prod(out.shape[2:]))
    stride = out.nbytes // len(out)
    if not ((sizes >= 0) & (sizes <= np.minimum(spans.sizes, stride))).all():
        raise ValueError(
            f"Rows of {sizes} bytes do not fit their sources, or a stride of {stride}."
        )
    if scaling is None:
        copy_rows(spans.addresses, sizes, span_of(out).address, stride)
        if value:
            out[np.arange(out.shape[1]) >= lengths[:, None]] = value
    elif isinstance(scaling, list):
        for row, each in enumerate(scaling):
            own = slice(row, row + 1)
            each.write(spans.addresses[own], lengths[own], out[own], value)
    else:
        scaling.write(spans.addresses, lengths, out, value)
    return out


class Recycler:
    """An allocator that reuses the memory of its earlier arrays, once nothing refers to them.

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
