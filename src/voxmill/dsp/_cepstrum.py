"""Mel-frequency cepstral coefficients, from a log-mel spectrogram and back."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._spectrogram import as_signal

_WIDEST_VECTOR = 16  # floats


class Cepstrum:
    """The first `count` terms of each frame's orthonormal DCT-II, over so many `bins`.

    With a `lifter` Q, term k is multiplied by 1 + Q / 2 * sin(pi * k / Q), as in HTK and Kaldi.
    """

    def __init__(self, bins: int, count: int, lifter: float) -> None:
        terms = np.arange(count)
        basis = np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, terms)) * np.sqrt(2 / bins)
        basis[:, 0] /= np.sqrt(2)
        if lifter:
            basis *= 1 + lifter / 2 * np.sin(np.pi * terms / lifter)
        self._basis = basis
        self._padded = np.pad(basis, ((0, 0), (0, -count % _WIDEST_VECTOR))).astype(np.float32)

    def __call__(self, frames: Array) -> Array:
        """Return float32 of shape (frames, count)."""
        from voxmill.dsp._kernels.sums import project

        out = np.empty((len(frames), self._basis.shape[1]), np.float32)
        project(as_signal(frames, "float32"), self._padded, out)
        return out

    def inverse(self, cepstra: Array) -> Array:
        """Return the smoothest frames that have these coefficients."""
        return np.asarray(cepstra @ np.linalg.pinv(self._basis))
