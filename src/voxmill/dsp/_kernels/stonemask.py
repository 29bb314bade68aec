"""StoneMask: a rough pitch is refined by the instantaneous frequencies of its harmonics.

It is WORLD's (Morise, Yokomori and Ozawa, IEICE Transactions on Information and Systems, 2016).
Only eight bins of a frame's spectrum are read, so they come from Goertzel's recurrence, and no FFT
is taken. Each lane has its own frame. The recurrence runs from the last row to the first, so the
zeros after a shorter window change nothing.
"""

import math

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import Vector, fma, lanes, load, new_strip, splat, store

HARMONICS = 6
_LARGEST_CHANGE = 0.2  # of the rough pitch, which is otherwise kept


@kernel
def refine(samples: Array, centres: Array, lengths: Array, longest: int, pitch: Array) -> None:
    """Refine each `pitch`, which is in cycles a sample, under a window of its own odd length."""
    count = lanes(pitch)
    strip = new_strip(pitch, 2 * longest + 7 * HARMONICS + 4)
    bins, spectra = strip[: 3 * HARMONICS], strip[3 * HARMONICS : 7 * HARMONICS]
    windowed, spare, refined = strip[7 * HARMONICS : -4], strip[-4:-1], strip[-1:]
    for row in range(len(bins)):
        store(bins, row, splat(bins, 0))  # for lanes with no frame
    for first in range(0, len(pitch), count):
        used = min(count, len(pitch) - first)
        rows = _window(samples, centres, lengths, first, used, spare, windowed)
        for lane in range(used):
            refined[0, lane] = pitch[first + lane]
        for harmonics in (2, HARMONICS):
            for lane in range(used):
                _choose_bins(refined[0, lane], lengths[first + lane], harmonics, bins, lane)
            for k in range(0, harmonics, 2):
                _transform_two(windowed, rows, bins, k, spectra)
            for lane in range(used):
                found = _mean_frequency(bins, spectra, lane, harmonics)
                is_valid = refined[0, lane] > 0 and 0 < found <= 2 * pitch[first + lane]
                refined[0, lane] = found if is_valid else 0.0
        for lane in range(used):
            if abs(refined[0, lane] - pitch[first + lane]) <= _LARGEST_CHANGE * pitch[first + lane]:
                pitch[first + lane] = refined[0, lane]


@helper
def _window(
    samples: Array, centres: Array, lengths: Array, first: int, used: int, spare: Array, out: Array
) -> int:
    """Window `used` frames from `first` on, and return the longest's length.

    Row 2i is sample i under a Blackman window, and row 2i + 1 under the negative of its slope. As
    in WORLD, the samples start one early, and the end ones are held beyond the signal.
    """
    rows = 0
    for lane in range(used):
        rows = max(rows, lengths[first + lane])
    for lane in range(lanes(out)):
        frame = first + min(lane, used - 1)
        length = lengths[frame]
        start = centres[frame] - length // 2 - 1
        if start >= 0 and start + length <= len(samples):
            for i in range(length):
                out[2 * i, lane] = samples[abs(start) + i]  # abs() spares a check for wrap-around
        else:
            for i in range(length):
                out[2 * i, lane] = samples[min(max(start + i, 0), len(samples) - 1)]
        for i in range(length, rows):
            out[2 * i, lane] = 0
        spare[0, lane] = math.cos(2 * math.pi / length)
        spare[1, lane] = -math.cos(math.pi / length)
        spare[2, lane] = out[2 * length - 2, lane]

    # The cosine starts half a step before its least value, and so has the same at the next step.
    twice, cos = load(spare, 0) * 2, load(spare, 1)
    next_cos, before, weight = cos, splat(out, 0), _blackman(cos)
    for i in range(rows):
        sample, after = load(out, 2 * i), _blackman(next_cos)
        store(out, 2 * i, sample * weight)
        store(out, 2 * i + 1, sample * (before - after) * 0.5)
        before, weight = weight, after
        cos, next_cos = next_cos, fma(twice, next_cos, cos * -1)
    store(spare, 1, _blackman(load(spare, 1)))
    for lane in range(used):  # the slope at the end is that to 0, not to the next period's start
        out[2 * lengths[first + lane] - 1, lane] += spare[2, lane] * spare[1, lane] * 0.5
    return rows


@helper
def _blackman(cos: Vector) -> Vector:
    return fma(cos, fma(cos, 0.16, 0.5), 0.34)


@helper
def _choose_bins(pitch: float, length: int, harmonics: int, bins: Array, lane: int) -> None:
    """Write three rows for each harmonic: its nearest bin's frequency, cosine and sine.

    The bins are those of an FFT of two to four times the window's length.
    """
    size = 4
    while size < 2 * length:
        size *= 2
    for k in range(harmonics):
        frequency = min(int(pitch * size * (k + 1) + 0.5) / size, 0.5)
        bins[3 * k, lane] = frequency
        bins[3 * k + 1, lane] = math.cos(2 * math.pi * frequency)
        bins[3 * k + 2, lane] = math.sin(2 * math.pi * frequency)


@helper
def _transform_two(windowed: Array, rows: int, bins: Array, k: int, spectra: Array) -> None:
    """Write four rows each for harmonics k and k + 1: both windows' real and imaginary parts."""
    lower, upper = load(bins, 3 * k + 1) * 2, load(bins, 3 * k + 4) * 2
    a = b = c = d = last_a = last_b = last_c = last_d = splat(bins, 0)
    for i in range(rows - 1, -1, -1):
        plain, sloped = load(windowed, 2 * i), load(windowed, 2 * i + 1)
        a, last_a = fma(lower, a, plain - last_a), a
        b, last_b = fma(lower, b, sloped - last_b), b
        c, last_c = fma(upper, c, plain - last_c), c
        d, last_d = fma(upper, d, sloped - last_d), d
    for i in range(4):
        now, last = (a, b, c, d)[i], (last_a, last_b, last_c, last_d)[i]
        row = 3 * (k + i // 2)
        store(spectra, 4 * k + 2 * i, now - last * load(bins, row + 1))
        store(spectra, 4 * k + 2 * i + 1, last * load(bins, row + 2) * -1)


@helper
def _mean_frequency(bins: Array, spectra: Array, lane: int, harmonics: int) -> float:
    """Return the pitch by the harmonics' instantaneous frequencies, weighted by amplitude."""
    total, weights = 0.0, 1e-12
    for k in range(harmonics):
        re, im = spectra[4 * k, lane], spectra[4 * k + 1, lane]
        sloped_re, sloped_im = spectra[4 * k + 2, lane], spectra[4 * k + 3, lane]
        power = re * re + im * im
        if power > 0:
            offset = (re * sloped_im - im * sloped_re) / (2 * math.pi * power)
            total += math.sqrt(power) * (bins[3 * k, lane] + offset)
            weights += math.sqrt(power) * (k + 1)
    return total / weights
