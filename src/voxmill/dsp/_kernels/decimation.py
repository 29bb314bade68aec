"""Lowering a rate by a whole factor, by overlap-save with a spectrum for each phase.

The filter is real, so a lane's transform carries two blocks, as its real and imaginary parts. They
are neighbours, so that rounding does not put a loud block's noise into a distant silence.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.fft import transform
from voxmill.dsp._kernels.jit import kernel
from voxmill.dsp._kernels.simd import fma, lanes, load, new_strip, splat, store, transpose


@kernel
def decimate(
    samples: Array,
    spectra: Array,
    reach: int,
    radices: Array,
    roots: Array,
    positions: Array,
    out: Array,
) -> None:
    """Fill `out`, whose length is a multiple of two blocks for each lane.

    `spectra` (phases, size, 2) are of the responses to a sample in each phase, which `reach` so
    many outputs each way. A block is what that leaves of `size`, and is whole vectors.
    """
    factor, size, count = len(spectra), len(roots), lanes(out)
    block = size - 2 * reach
    stride, rows = 2 * block * factor, (block + size) * factor
    signal, z, total = new_strip(out, rows), new_strip(out, 2 * size), new_strip(out, 2 * size)
    spare, edge = new_strip(out, 2 * radices[-1]), np.empty(count * count, np.float32)
    for first in range(0, len(out), 2 * block * count):
        if first * factor >= len(samples):
            break
        for row in range(0, rows, count):
            at = (first - reach) * factor + row
            if at >= 0 and at + (count - 1) * stride + count <= len(samples):
                transpose(samples, at, stride, signal, row * count, count, signal)
                continue
            for lane in range(count):
                start = at + lane * stride
                is_within = 0 <= start <= len(samples) - count
                store(edge, lane * count, load(samples, start) if is_within else splat(edge, 0))
                if not is_within:
                    for i in range(max(0, -start), min(count, len(samples) - start)):
                        edge[lane * count + i] = samples[start + i]
            transpose(edge, 0, count, signal, row * count, count, signal)
        for phase in range(factor):
            for i in range(size):
                store(z, 2 * i, load(signal, i * factor + phase))
                store(z, 2 * i + 1, load(signal, (i + block) * factor + phase))
            transform(z, radices, roots, spare)
            for k in range(size):  # with the parts exchanged, the next transform is the inverse
                re, im = load(z, positions[k]), load(z, positions[k] + 1)
                cos, sin = spectra[phase, k, 0], spectra[phase, k, 1]
                re, im = fma(re, cos, im * -sin), fma(re, sin, im * cos)
                store(total, 2 * k, im + load(total, 2 * k) if phase else im)
                store(total, 2 * k + 1, re + load(total, 2 * k + 1) if phase else re)
        transform(total, radices, roots, spare)
        for i in range(block):
            store(z, i, load(total, positions[reach + i] + 1))
            store(z, block + i, load(total, positions[reach + i]))
        for row in range(0, 2 * block, count):
            transpose(z, row * count, count, out, first + row, 2 * block, z)
