"""The scales of time and level that the measurements share."""

import numpy as np

from voxmill._base.arrays import Array

STEP = 0.02  # seconds between levels, and between pitches
LOW_RATE = 8000  # of pitch and fingerprints, since it is cheap and makes clips comparable


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(np.maximum(power, 1e-12)))


def evenly(count: int, most: int) -> Array:
    """Return the starts of up to `most` equal parts of `range(count)`."""
    parts = min(count, most)
    return np.arange(parts) * count // max(1, parts)
