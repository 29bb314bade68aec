"""Multiplying frames by a small matrix, on the calling thread.

NumPy's `@` hands such a product to BLAS, whose threads then spin on every core, whatever `jobs` is.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._spectrogram import as_signal

_WIDEST_VECTOR = 16  # floats


class Projection:
    """The product of frames with one matrix."""

    def __init__(self, matrix: Array) -> None:
        self._inputs, self._outputs = matrix.shape
        padded = np.pad(matrix, ((0, 0), (0, -self._outputs % _WIDEST_VECTOR)))
        self._padded = np.ascontiguousarray(padded, np.float32)

    def __call__(self, frames: Array) -> Array:
        """Return `frames @ matrix`, as float32."""
        from voxmill.dsp._kernels.sums import project

        if frames.shape[1] != self._inputs:
            raise ValueError(f"Frames of {frames.shape} do not have {self._inputs} columns.")
        out = np.empty((len(frames), self._outputs), np.float32)
        project(as_signal(frames, "float32"), self._padded, out)
        return out
