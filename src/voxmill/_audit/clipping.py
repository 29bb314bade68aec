"""Measuring how much of a clip is clipped."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._plateaus import rippled_ceiling

FEWEST_CLIPPED = 6  # samples, for a finding
_LEAST_RIPPLED = 0.0025  # of the samples. Less is one loud syllable, and found only half the time
_FULL_SCALE = 0.999
_PILED = 0.9995  # of the peak
_FAINTEST = 1e-3  # peak. Below it, rounding piles samples up
_EVEN = 0.003  # of the peak, by which sums may differ in a pure tone


def clipped_share(samples: Array, rate: int) -> float:
    """Return the share of samples at a ceiling, which resampling or coding may have rippled."""
    highest, lowest = float(samples.max(initial=0)), float(samples.min(initial=0))
    top = max(highest, -lowest)
    if not _FAINTEST < top < np.inf:
        return 0.0
    count = _piled(samples, highest) + _piled(samples, lowest)
    ceiling = rippled_ceiling(samples, rate, top)
    # If the flat tops are at the very peak, and samples are piled there, their count is exact.
    if ceiling and not (count >= FEWEST_CLIPPED and ceiling > 0.94 * top):
        rippled = int(np.count_nonzero(np.abs(samples) >= ceiling))
        count = rippled if rippled >= _LEAST_RIPPLED * len(samples) else count
    return count / len(samples)


def _piled(samples: Array, peak: float) -> int:
    """Count the samples at full scale, or piled at a lower ceiling by a later gain.

    Sound that is not clipped has fewer samples at its peak than in the 3% below that.
    """
    if abs(peak) <= _FAINTEST:
        return 0
    near = np.flatnonzero(samples >= 0.97 * peak if peak > 0 else samples <= 0.97 * peak)
    full = abs(peak) >= _FULL_SCALE
    piled = near[np.abs(samples[near]) >= (_FULL_SCALE if full else _PILED * abs(peak))]
    if not full and len(piled) <= max(3, len(near) - len(piled)):
        return 0
    if not full and len(piled) <= _in_next_steps(samples, peak):
        return 0
    return 0 if _is_tone(samples, piled[1:-1], peak) else len(piled)


def _in_next_steps(samples: Array, peak: float) -> int:
    """Count the samples at the two values below a pile. In 8-bit audio, a step may be over 3%."""
    heights = samples / peak
    _, counts = np.unique(heights[(heights > 0.5) & (heights < _PILED)], return_counts=True)
    return int(counts[-2:].sum())


def _is_tone(samples: Array, places: Array, peak: float) -> bool:
    """Say whether the neighbours of each place have one sum, as they do at a sinusoid's peaks."""
    if len(places) < 2:
        return False
    sums = samples[places - 1] + samples[places + 1]
    return bool(np.ptp(sums) < _EVEN * abs(peak))
