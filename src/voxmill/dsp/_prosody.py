"""What is done to a track of pitch or energy: filling its gaps, and replacing its outliers."""

from typing import Literal

import numpy as np

from voxmill._base.arrays import Array

OutlierRule = Literal["keep", "clip", "to_largest"]


def interpolate_unvoiced(hertz: Array) -> Array:
    """Join the voiced frames by straight lines, and hold the first and the last out to the ends."""
    voiced = np.flatnonzero(hertz > 0)
    if not len(voiced):
        return hertz
    return np.asarray(np.interp(np.arange(len(hertz)), voiced, hertz[voiced]), hertz.dtype)


def replace_outliers(values: Array, rule: OutlierRule) -> Array:
    """Replace the values outside Tukey's fences, 1.5 interquartile ranges beyond a quartile.

    "clip" moves each to the nearer fence, and leaves zeros out of it. "to_largest" is
    TensorFlowTTS's rule: zeros count, and every outlier becomes the largest value that is not one.
    """
    counted = values[values != 0] if rule == "clip" else values
    if rule == "keep" or not len(counted):
        return values
    last = len(counted) - 1  # np.percentile's quartiles, without its overhead
    first, third = np.interp([last / 4, 3 * last / 4], np.arange(last + 1), np.sort(counted))
    low, high = first - 1.5 * (third - first), third + 1.5 * (third - first)
    if rule == "clip":
        return np.where(values != 0, np.clip(values, low, high), 0).astype(values.dtype)
    exact = values.astype(np.float64)
    inside = (exact > low) & (exact < high)
    return np.where(inside, values, values[inside].max(initial=0))
