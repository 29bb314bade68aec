"""StoneMask: a rough pitch is refined by the instantaneous frequencies of its harmonics.

It is WORLD's (Morise, Yokomori and Ozawa, IEICE Transactions on Information and Systems, 2016).
Only eight bins of a frame's spectrum are read, so each has a lane of Goertzel's recurrence, and no
FFT is taken.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import fma, lanes, load, splat, store

_LOWEST_HERTZ = 40
_HARMONICS = 6
_MOST_LANES = 8
_LARGEST_CHANGE = 0.2  # of the rough pitch, which is otherwise kept


@kernel
def refine(samples: Array, rate: int, hop: int, pitch: Array) -> None:
    """Refine each frame's `pitch`, in place. It becomes 0 if it is too low or too high for that."""
    windowed = np.empty((2, 3 * rate // _LOWEST_HERTZ + 3), np.float64)
    state = np.empty(5 * _MOST_LANES, np.float64)
    for frame in range(len(pitch)):
        rough = pitch[frame]
        if not _LOWEST_HERTZ < rough <= rate / (2 * _HARMONICS):
            pitch[frame] = 0
            continue
        length = 2 * int(1.5 * rate / rough + 1) + 1  # three periods
        _window(samples, frame * hop, length, windowed)
        refined = rough
        for harmonics in (2, _HARMONICS):
            refined = rate * _mean_frequency(windowed, length, refined / rate, harmonics, state)
            if not 0 < refined <= 2 * rough:
                break
        if abs(refined - rough) <= _LARGEST_CHANGE * rough:
            pitch[frame] = refined


@helper
def _window(samples: Array, centre: int, length: int, out: Array) -> None:
    """Write the samples under a Blackman window, and under the negative of its slope.

    As in WORLD, they start one sample early, and the end samples are held beyond the signal.
    """
    first, turn = -(length // 2) - 1, 2 * math.pi / length
    twice, cos, earlier_cos = (
        2 * math.cos(turn),
        math.cos(turn * first),
        math.cos(turn * (first - 1)),
    )
    before, weight = 0.0, 0.34 + cos * (0.5 + 0.16 * cos)
    for i in range(length):
        cos, earlier_cos = twice * cos - earlier_cos, cos
        after = 0.34 + cos * (0.5 + 0.16 * cos) if i < length - 1 else 0.0
        sample = samples[min(max(centre + first + i, 0), len(samples) - 1)]
        out[0, i], out[1, i] = sample * weight, sample * (before - after) * 0.5
        before, weight = weight, after


@helper
def _mean_frequency(windowed: Array, length: int, pitch: float, count: int, state: Array) -> float:
    """Return the pitch that `count` harmonics give, weighted by amplitude, in cycles a sample.

    Each is measured at the nearest bin of an FFT of two to four times the window's length.
    """
    size = 4
    while size < 2 * length:
        size *= 2
    for k in range(_MOST_LANES):
        state[k] = 2 * math.cos(2 * math.pi * _nearest_bin(pitch, k, size)) if k < count else 0.0
    for k in range(0, count, lanes(state)):
        twice = load(state, k)
        a = earlier_a = b = earlier_b = splat(state, 0)
        for i in range(length):
            a, earlier_a = fma(twice, a, splat(state, windowed[0, i]) - earlier_a), a
            b, earlier_b = fma(twice, b, splat(state, windowed[1, i]) - earlier_b), b
        store(state, k + _MOST_LANES, fma(earlier_a * twice, -0.5, a))
        store(state, k + 2 * _MOST_LANES, earlier_a)
        store(state, k + 3 * _MOST_LANES, fma(earlier_b * twice, -0.5, b))
        store(state, k + 4 * _MOST_LANES, earlier_b)
    total, weights = 0.0, 1e-12
    for k in range(count):
        frequency = _nearest_bin(pitch, k, size)
        sin = math.sin(2 * math.pi * frequency)
        re, im = state[k + _MOST_LANES], state[k + 2 * _MOST_LANES] * sin
        slope_re, slope_im = state[k + 3 * _MOST_LANES], state[k + 4 * _MOST_LANES] * sin
        power = re * re + im * im
        if power > 0:
            frequency += (re * slope_im - im * slope_re) / (2 * math.pi * power)
            total += math.sqrt(power) * frequency
            weights += math.sqrt(power) * (k + 1)
    return total / weights


@helper
def _nearest_bin(pitch: float, overtone: int, size: int) -> float:
    return min(int(pitch * size * (overtone + 1) + 0.5) / size, 0.5)
