"""Triangular filter banks on a mel scale."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from voxmill._base.arrays import Array

MelScale = Literal["slaney", "htk", "kaldi"]

# Slaney's scale is linear up to 1000 Hz, which is 15 mel, and logarithmic above.
_SLANEY_STEP = np.log(6.4) / 27


def to_mel(hertz: Any, scale: MelScale) -> Any:
    if scale != "slaney":
        return 2595 * np.log10(1 + hertz / 700)
    return hertz * 3 / 200 if hertz < 1000 else float(15 + np.log(hertz / 1000) / _SLANEY_STEP)


def to_hertz(mel: Array, scale: MelScale) -> Array:
    if scale != "slaney":
        return np.asarray(700 * (10 ** (mel / 2595) - 1))
    return np.asarray(np.where(mel < 15, mel * 200 / 3, 1000 * np.exp(_SLANEY_STEP * (mel - 15))))


def bin_centres(
    scale: MelScale | Literal["linear"], fmin: ArrayLike, fmax: ArrayLike, bins: int
) -> Array:
    """Return the frequency of each bin, or a column of them for each pair of limits."""
    if scale == "linear":
        return np.linspace(np.asarray(fmin), np.asarray(fmax), bins)
    low, high = np.vectorize(lambda hertz: float(to_mel(hertz, scale)))([fmin, fmax])
    return to_hertz(np.linspace(low, high, bins + 2), scale)[1:-1]


def mel_filters(
    *, rate: int, fft: int, bins: int, fmin: float, fmax: float, scale: MelScale, equal_area: bool
) -> Array:
    """Return the weights, float64 of shape (bins, fft // 2 + 1).

    The triangles peak at 1, or with `equal_area` each has an area of 1 over frequency in Hz. Their
    sides are straight in Hz, but for Kaldi's, which are straight on HTK's scale.
    """
    mels = np.linspace(to_mel(fmin, scale), to_mel(fmax, scale), bins + 2)
    edges = to_hertz(mels, scale)[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.arange(fft // 2 + 1) * (rate / fft)
    at, left, top, right = (
        to_mel(x, scale) if scale == "kaldi" else x for x in (hertz, low, peak, high)
    )
    rising, falling = (at - left) / (top - left), (right - at) / (right - top)
    weights: Array = np.maximum(0, np.minimum(rising, falling))
    return weights * (2 / (high - low)) if equal_area else weights
