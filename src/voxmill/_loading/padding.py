"""Moved."""

from voxmill.dsp._padding import Recycler as Recycler  # noqa: F401  # MOVED
from voxmill.dsp._padding import pad as pad  # noqa: F401  # MOVED
from voxmill.dsp._padding import pad_matrices as pad_matrices  # noqa: F401  # MOVED
from voxmill.dsp._padding import pad_spans as pad_spans  # noqa: F401  # MOVED


def pad_time_last(arrays, value=0):  # type: ignore[no-untyped-def]  # MOVED
    return pad_matrices(arrays, value=value)
