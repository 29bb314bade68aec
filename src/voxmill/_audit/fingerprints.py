"""The few hundred bytes that stand for a clip, to find its duplicates by."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64, random_bits
from voxmill.dsp._landmarks import DESCRIPTION, SKETCH_SIZE, describe, set_sketch


class Fingerprints:
    """The fingerprint of each row that has one. Threads may set different rows at once."""

    def __init__(self, count: int) -> None:
        self.clips = np.zeros(count, DESCRIPTION)

    def __setitem__(self, row: int, own: Array) -> None:
        self.clips.view(np.uint8).reshape(len(self.clips), -1)[row] = own


def fingerprint(low: Array) -> Array:
    """Return the description of samples at 8 kHz, as bytes."""
    return describe(low).view(np.uint8)


def stored_fingerprint(levels: Array) -> Array:
    """Return a hash of a stored spectrogram as a sketch, so that only exact copies match."""
    bits = random_bits(np.arange(SKETCH_SIZE), hash64(levels)) & np.uint64(1)
    own = np.zeros(1, DESCRIPTION)
    set_sketch(own, np.where(bits, 1.0, -1.0))
    return own.view(np.uint8)
