"""Window, FFT, magnitude and filter bank, fused over frames that stay in cache."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.fft import transform
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import (
    fma,
    interleave,
    lanes,
    load,
    log,
    maximum,
    new_strip,
    splat,
    sqrt,
    store,
    transpose,
)

_STEPS = 24  # frames per lane in one pass: enough to share samples, few enough for the L2 cache


@kernel
def spectrogram(
    samples: Array,
    start: int,
    hop: int,
    mirror: int,
    window: Array,
    remove_dc: bool,
    preemphasis: float,
    radices: Array,
    roots: Array,
    positions: Array,
    twists: Array,
    epsilon: float,
    magnitude: bool,
    bands: Array,
    weights: Array,
    offset: float,
    floor: float,
    log_scale: float,
    out: Array,
) -> None:
    """Fill `out` (frames, filters). Frame t is windowed from sample `start + t * hop`.

    `twists` is empty for an odd FFT length. Filter f weighs the bins [bands[f, 0], bands[f, 1]) by
    the next of `weights`. The natural log is taken and multiplied by `log_scale`, unless that is 0.
    The arithmetic has the precision of `window`.
    """
    frames, filters = out.shape
    count = lanes(window)
    signal = new_strip(window, (_STEPS - 1) * hop + len(window))
    z = new_strip(window, 2 * len(roots))
    spare = new_strip(window, 2 * radices[-1])
    spectrum = new_strip(window, len(roots) + 1)
    result = new_strip(window, filters)
    for first in range(0, frames, _STEPS * count):
        steps = min(_STEPS, (frames - first + count - 1) // count)
        used = signal[: (steps - 1) * hop + len(window)]
        interleave(samples, start + first * hop, steps * hop, mirror, used)
        for step in range(steps):
            _window(signal, step * hop, window, remove_dc, preemphasis, len(twists) > 0, z)
            transform(z, radices, roots, spare)
            _spectrum(z, positions, twists, epsilon, magnitude, spectrum)
            _filter(spectrum, bands, weights, offset, floor, result)
            for f in range(filters if log_scale else 0):
                store(result, f, log(load(result, f)) * log_scale)
            _write(result, first + step, steps, out)


@helper
def _write(result: Array, first: int, stride: int, out: Array) -> None:
    """Copy lane i of `result` to frame `first + i * stride` of `out`, if it has that frame."""
    frames, filters = out.shape
    count = lanes(result)
    squared = filters - filters % count if first + (count - 1) * stride < frames else 0
    for f in range(0, squared, count):
        transpose(result, f * count, count, out, first * filters + f, stride * filters, result)
    for lane in range(count):
        frame = first + lane * stride
        if frame < frames:
            for f in range(squared, filters):
                out[frame, f] = result[f, lane]


@helper
def _window(
    signal: Array,
    at: int,
    window: Array,
    remove_dc: bool,
    preemphasis: float,
    packed: bool,
    z: Array,
) -> None:
    """Load a frame. If `packed`, odd samples go in the imaginary parts."""
    spread = 1 if packed else 2
    for row in range(len(window) if packed else 0, len(z)):
        store(z, row, splat(z, 0))
    mean = other = splat(z, 0)
    if remove_dc:
        for i in range(0, len(window) - 1, 2):  # two sums, so that neither waits for itself
            mean, other = mean + load(signal, at + i), other + load(signal, at + i + 1)
        mean = (fma(load(signal, at + len(window) - 1), len(window) % 2, mean) + other) / len(
            window
        )
    previous = load(signal, at) - mean
    for i in range(len(window)):
        current = load(signal, at + i) - mean
        store(z, i * spread, fma(previous, -preemphasis, current) * window[i])
        previous = current


@helper
def _spectrum(
    z: Array, positions: Array, twists: Array, epsilon: float, magnitude: bool, out: Array
) -> None:
    """Write |X|² + epsilon, or its root, for the bins from 0 to half the FFT length.

    A packed transform Z of length n holds X[k] = E + T and X[n - k] = conj(E - T), where
    E = Z[k] + conj(Z[n - k]) and T = -i twists[k] (Z[k] - conj(Z[n - k])). The window carries the
    factor of one half.
    """
    n, small = len(z) // 2, splat(z, epsilon)
    for k in range(n // 2 + 1):
        a = positions[k]
        re, im = load(z, a), load(z, a + 1)
        if len(twists):
            b = positions[n - k]
            other_re, other_im = load(z, b), load(z, b + 1)
            odd_re, odd_im = im + other_im, other_re - re
            re, im = re + other_re, im - other_im
            cos, sin = twists[k, 0], twists[k, 1]
            turned_re, turned_im = fma(odd_re, cos, odd_im * -sin), fma(odd_re, sin, odd_im * cos)
            mirror_re, mirror_im = re - turned_re, im - turned_im
            power = fma(mirror_re, mirror_re, fma(mirror_im, mirror_im, small))
            store(out, n - k, sqrt(power) if magnitude else power)
            re, im = re + turned_re, im + turned_im
        power = fma(re, re, fma(im, im, small))
        store(out, k, sqrt(power) if magnitude else power)


@helper
def _filter(
    spectrum: Array, bands: Array, weights: Array, offset: float, floor: float, out: Array
) -> None:
    taken = np.uint64(0)
    for f in range(len(bands)):
        total = splat(out, offset)
        for k in range(bands[f, 0], bands[f, 1]):
            total = fma(load(spectrum, k), weights[taken], total)
            taken += np.uint64(1)
        store(out, f, maximum(total, floor))
