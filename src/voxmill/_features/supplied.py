"""Features that another program computed, read from its files."""

import io

import numpy as np

from voxmill._io.arrays import Array
from voxmill._io.errors import DataError
from voxmill._io.tensors import read_tensor


def read_frames(data: bytes, name: str, shape: tuple[int, ...], frames: int | None) -> Array:
    """Read a `.pt` or `.npy` file as float32 of shape (frames, *shape).

    Time may be the first axis or the last. If both fit, it is the last in a `.pt` file and the
    first in a `.npy`. `frames` is None if any number will do.
    """
    is_npy = data.startswith(b"\x93NUMPY")
    values = _read_npy(data, name) if is_npy else read_tensor(data, name)
    found = values.shape
    if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise DataError(f"{name} holds values that are not finite numbers. Write it again")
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
    except (ValueError, EOFError, MemoryError) as error:
        raise DataError(f"{name} cannot be read as an array ({error}). Write it again") from None
    return values
