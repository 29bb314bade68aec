"""The weighting filter of a loudness meter."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel

_BIAS = 1e-20  # keeps the filters' states out of the slow subnormal numbers, in digital silence


@kernel
def filtered_energies(samples: Array, sections: Array, edges: Array, out: Array) -> None:
    """Pass a signal through two biquads, and sum its squares between each two `edges`.

    A row of `sections` is b0, b1, b2, a1, a2. The edges start at 0.
    """
    b0, b1, b2, a1, a2 = sections[0]
    d0, d1, d2, c1, c2 = sections[1]
    x1 = x2 = y1 = y2 = z1 = z2 = 0.0
    for step in range(len(out)):
        total = 0.0
        for sample in samples[edges[step] : edges[step + 1]]:
            x = np.float64(sample) + _BIAS
            y = b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
            z = d0 * y + d1 * y1 + d2 * y2 - c2 * z2 - c1 * z1
            x1, x2, y1, y2, z1, z2 = x, x1, y, y1, z, z1
            total += z * z
        out[step] = total
