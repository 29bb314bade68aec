"""Arithmetic that several parts of the audit share."""

import numpy as np

from voxmill._base.arrays import Array

_LEAST_POWER = 1e-12


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(np.maximum(power, _LEAST_POWER)))


def evenly(count: int, most: int) -> Array:
    """Return the starts of up to so many equal parts of `range(count)`."""
    parts = min(count, most)
    return np.arange(parts) * count // max(1, parts)
