"""Finding the ceiling at which a wave was clipped, once resampling or coding has rippled it.

A clipped peak keeps a flat top and steep shoulders. Speech has such peaks too, but at any height,
and a limiter puts many peaks at one height, but leaves them round. So both must hold.
"""

import math

from voxmill._base.arrays import Array
from voxmill.dsp._spectrogram import as_signal

_LOWEST = 0.35  # of the highest sample. Ripples on a clipped fricative may double its height
_SURPRISE = 4.0  # nats, as from three flat tops with few other peaks near their height
_RIPPLE, _SMOOTHED_RIPPLE = 0.04, 0.05  # of its height, by which a flat top may vary
_RINGING = 7700  # Hz, where a resampler to or from 16 kHz cuts off


def rippled_ceiling(samples: Array, rate: int, top: float) -> float | None:
    """Return the magnitude above which samples are at a ceiling, if there is one below `top`.

    The wave is tried as it is, since a top may be three samples long, and after a moving mean over
    one period of a resampler's ringing, which cancels that.
    """
    from voxmill.dsp._kernels.plateaus import find_ceiling, find_peaks

    signal, period = as_signal(samples, "float32"), max(2.0, rate / _RINGING)
    places = find_peaks(signal, _LOWEST * top, math.ceil(period))
    surprise, ceiling = max(
        find_ceiling(signal, places, top, 1.0, _RIPPLE),
        find_ceiling(signal, places, top, period, _SMOOTHED_RIPPLE),
    )
    return ceiling * (1 - _RIPPLE / 2) if surprise > _SURPRISE else None
