"""Finding peaks with flat tops at one height. See `dsp/_plateaus.py`."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import lanes, load, lowest_lane, splat

_SHORTEST = 3  # samples in a flat top
_STEEP = 5.5  # tolerances by which the wave has fallen, half the top's length from each end
_ROUNDED = 0.7  # of a parabola's bulge, at most
_BESIDE = 10  # bins of heights on each side of a ceiling, each of half a tolerance
_BY_CHANCE = 0.3  # of peaks are flat, generously, and so many more at any height


@kernel
def find_peaks(samples: Array, least: float, margin: int) -> Array:
    """Return the places of the peaks and troughs beyond `least`, but for those near an end."""
    step = lanes(samples)
    places, count = np.empty(len(samples), np.int64), 0
    high, low = splat(samples, least), splat(samples, -least)
    for start in range(margin, len(samples) - margin - step, step):
        own = load(samples, start)
        before, after = load(samples, start - 1), load(samples, start + 1)
        found = (high < own) & (before < own) & (after <= own)
        found |= (own < low) & (own < before) & (own <= after)
        while found:
            places[count] = start + lowest_lane(found)
            count += 1
            found &= found - 1
    return places[:count]


@helper
def _mean(samples: Array, at: int, reach: int, edge: float) -> float:
    """Return the sum of the samples within `reach`, and the next two times `edge`, as a mean."""
    total = edge * (samples[at - reach - 1] + samples[at + reach + 1])
    for i in range(at - reach, at + reach + 1):
        total += samples[i]
    return float(total / (2 * (reach + edge) + 1))


@helper
def _best_ceiling(peaks: Array, flat: Array) -> tuple[float, int]:
    """Return the greatest surprise at the flat tops in three bins, and the middle bin.

    The surprise is Poisson's log-likelihood ratio, against what the peaks beside them would give.
    """
    best, place = 0.0, 0
    for middle in range(1, len(flat) - 1):
        count = flat[middle - 1] + flat[middle] + flat[middle + 1]
        if count:
            beside = 0
            for other in range(max(0, middle - 1 - _BESIDE), min(len(flat), middle + 2 + _BESIDE)):
                beside += peaks[other] * (abs(other - middle) > 1)
            expected = _BY_CHANCE * (1 + 3 * beside / (2 * _BESIDE))
            surprise = count * np.log(count / expected) - count + expected
            if count > expected and surprise > best:
                best, place = surprise, middle
    return best, place


@kernel
def find_ceiling(
    samples: Array, places: Array, top: float, width: float, tolerance: float
) -> tuple[float, float]:
    """Return the evidence for a ceiling and its height, after a moving mean of `width` samples."""
    reach = int((width - 1) / 2)
    edge = (width - 1) / 2 - reach
    lowest, highest = reach + 1, len(samples) - reach - 2  # places that have a mean
    peaks = np.zeros(int(3 / tolerance), np.int64)
    flat = np.zeros(len(peaks), np.int64)
    last = 0
    for at in places:
        if at <= last:
            continue
        height = _mean(samples, at, reach, edge)
        margin = tolerance * abs(height)
        first, last, total, left, right = at, at, height, height, height
        while first > lowest and abs(_mean(samples, first - 1, reach, edge) - height) < margin:
            first -= 1
            left = _mean(samples, first, reach, edge)
            total += left
        while last < highest and abs(_mean(samples, last + 1, reach, edge) - height) < margin:
            last += 1
            right = _mean(samples, last, reach, edge)
            total += right
        length = last - first + 1
        depth = 2 * np.log(top * length / abs(total)) / tolerance  # in bins below the top
        if not depth < len(peaks) - 1:
            continue
        peaks[int(depth) + 1] += 1
        away = (length + 1) // 2
        if length < _SHORTEST or first - away < lowest or last + away > highest:
            continue
        before = _mean(samples, first - away, reach, edge) / height
        after = _mean(samples, last + away, reach, edge) / height
        if max(before, after) > 1 - _STEEP * tolerance:
            continue
        # Compare the bulge of the top with that of a parabola through its ends and shoulders.
        half = (length - 1) / 2
        ends = (left + right) / 2 / height
        fall = ends - (before + after) / 2
        parabola = (
            fall * (half * half - (length - 1) * (length - 3) / 12) / (away * (2 * half + away))
        )
        inside = (total - left - right) / (length - 2) / height
        if inside - ends < _ROUNDED * parabola:
            flat[int(depth) + 1] += 1
    surprise, place = _best_ceiling(peaks, flat)
    return surprise, top * np.exp(-(place - 0.5) * tolerance / 2)
