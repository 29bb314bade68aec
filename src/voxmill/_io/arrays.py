"""Arrays in annotations, and as spans of memory. Docstrings give shapes and element types."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Span(NamedTuple):
    """`size` bytes that can be read from `address`, for as long as `owner` is kept."""

    address: int
    size: int
    owner: Any


def span_of(contiguous: Array) -> Span:
    return Span(contiguous.__array_interface__["data"][0], contiguous.nbytes, contiguous)
