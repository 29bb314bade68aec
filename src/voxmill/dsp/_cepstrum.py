"""Mel-frequency cepstral coefficients, from a log-mel spectrogram and back."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._projection import Projection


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
        self._projection = Projection(basis)

    def __call__(self, frames: Array) -> Array:
        """Return float32 of shape (frames, count)."""
        return self._projection(frames)

    def inverse(self, cepstra: Array) -> Array:
        """Return the smoothest frames that have these coefficients."""
        return np.asarray(np.einsum("ij,jk->ik", cepstra, np.linalg.pinv(self._basis)))
