"""Arrays and bytes: their annotations, and their spans of memory."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bytes = bytes | memoryview  # a file's contents, read or mapped


def npy_bytes(array: Array) -> bytes:
    """Return a file that `numpy.load` reads as this array."""
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array))
    return file.getvalue()


class Span(NamedTuple):
    """A stretch of memory: `size` bytes from `address`, valid for as long as `owner` is kept."""

    address: int
    size: int
    owner: Any


def span_of(contiguous: Array) -> Span:
    return Span(contiguous.__array_interface__["data"][0], contiguous.nbytes, contiguous)


class Spans(NamedTuple):
    """Many spans, as two int64 arrays."""

    addresses: Array
    sizes: Array
    owner: Any


def spans_of(contiguous: Sequence[Array]) -> Spans:
    addresses, sizes = np.array([span_of(array)[:2] for array in contiguous], np.int64).T.copy()
    return Spans(addresses, sizes, contiguous)
