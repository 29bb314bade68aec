"""Features that another program computed, read from its files."""

import io
from tokenize import TokenError

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._formats.torch_files import read_tensor

_NPY = b"\x93NUMPY"


def read_array(data: bytes, name: str) -> Array:
    """Read a `.pt` or `.npy` file of finite numbers."""
    if not data:
        raise DataError(f"{name} is empty. Write it again")
    if name.endswith(".npy") and not data.startswith((_NPY, b"PK", b"\x80")):
        raise DataError(f"{name} cannot be read as an array. Write it again with numpy.save")
    values = _read_npy(data, name) if data.startswith(_NPY) else read_tensor(data, name)
    if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise DataError(f"{name} holds values that are not finite numbers. Write it again")
    if not values.size:
        raise DataError(f"{name} holds no values. Write it again")
    return values


def read_counts(data: bytes, name: str) -> Array:
    """Read a file of ids or durations, as an int32 vector."""
    return as_counts(read_array(data, name), name)


def as_counts(values: Array, name: str) -> Array:
    """Return the values of the file `name` as int32, if they are a vector of whole numbers."""
    if values.ndim != 1:
        raise DataError(
            f"{name} has the shape {values.shape}, but should be a vector. Write it again"
        )
    whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    if not whole or not len(values) or not 0 <= values.min() <= values.max() < 2**31:
        raise DataError(f"{name} should hold whole numbers, none negative. Write it again")
    return values.astype(np.int32)


def read_frames(data: bytes, name: str, shape: tuple[int, ...], frames: int | None) -> Array:
    """Read a `.pt` or `.npy` file as float32 of shape (frames, *shape).

    Time may be the first axis or the last. If both fit, it is the last in a `.pt` file and the
    first in a `.npy`. `frames` is None if any number will do.
    """
    is_npy, values = data.startswith(_NPY), read_array(data, name)
    found = values.shape
    while values.ndim > len(shape) + 1 and len(values) == 1:
        values = values[0]
    for candidate in (values, values.T) if is_npy else (values.T, values):
        fits = candidate.ndim == len(shape) + 1 and candidate.shape[1:] == shape
        if fits and frames in (None, len(candidate)):
            return np.ascontiguousarray(candidate, np.float32)
    wanted = f"{shape[0]} values" if shape else "one value"
    raise DataError(
        f"{name} has the shape {found}, but should have {wanted} for each "
        f"{'frame' if frames is None else f'of {frames} frames'}. It was made from other audio "
        "or settings, or keeps a batch's padding. Write it again"
    )


def _read_npy(data: bytes, name: str) -> Array:
    try:
        values: Array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise DataError(f"{name} cannot be read as an array ({error}). Write it again") from None
    return values
