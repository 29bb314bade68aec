"""Moved."""

from voxmill.dsp._padding import Recycler as Recycler  # MOVED
from voxmill.dsp._padding import pad as pad  # MOVED
from voxmill.dsp._padding import pad_matrices as pad_matrices  # MOVED
from voxmill.dsp._padding import pad_spans as pad_spans  # MOVED


def pad_time_last(arrays, value=0):  # type: ignore[no-untyped-def]  # MOVED
    return pad_matrices(arrays, value=value)
