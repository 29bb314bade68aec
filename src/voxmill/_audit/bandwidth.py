"""Finding where a clip's spectrum ends, and whether a crude resampler left an image above that."""

from functools import cache

import numpy as np

from voxmill._audit.scales import decibels, evenly
from voxmill._base.arrays import Array
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import Spectrogram, window_weights

NARROW = 0.82  # of the bandwidth that is expected
_FFT, _BANDS = 512, 64
_LOWEST_CLIFF = 2500  # Hz
_OLD_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000)
_FINE_FFT = 2 * _FFT  # so that any frequency's image is near the middle of a bin
_COMPARED = 32  # frames
_ELSEWHERE = 0.5  # of the symmetry, at most, about any lower frequency
_MIRRORED = 0.2  # correlation. Speech has about 0, with a deviation of 0.03


def bandwidth_figures(samples: Array, rate: int) -> dict[str, float]:
    """Return the `bandwidth` in Hz, and whether what lies above it is `mirrored`.

    A good resampler leaves nothing above half the old rate. A crude one, such as linear
    interpolation, leaves a mirror image of what is below.
    """
    if len(samples) < _FFT:
        return {}
    power = _band_spectrogram()(samples)
    cliff = _cliff_frequency(decibels(power.mean(axis=0)), rate)
    old_rates = [old for old in _OLD_RATES if old / 2 < NARROW * cliff]
    louder = np.argsort(power[:, _BANDS // 8 :].sum(axis=1))[len(power) // 2 :]
    frames = samples[: len(power) * _FFT].reshape(-1, _FFT)[louder[evenly(len(louder), _COMPARED)]]
    mirror = _mirror_frequency(frames, rate, old_rates) if old_rates else None
    return {"bandwidth": mirror or cliff, "mirrored": mirror is not None}


@cache
def _band_spectrogram() -> Spectrogram:
    filters = np.arange(_FFT // 2 + 1) // (_FFT // 2 // _BANDS) == np.arange(_BANDS)[:, None]
    window = window_weights("blackman_symmetric", _FFT)
    return Spectrogram(Framing(_FFT, _FFT, 0), window, filters, reflect=False, power=2)


@cache
def _fine_spectrogram() -> Spectrogram:
    window = window_weights("hann", _FFT)
    filters = np.eye(_FINE_FFT // 2 + 1)
    framing = Framing(_FFT, _FFT, 0)
    return Spectrogram(framing, window, filters, fft=_FINE_FFT, power=2, floor=1e-12, log="ln")


def _mirror_frequency(frames: Array, rate: int, old_rates: list[int]) -> float | None:
    """Return half the first old rate about which the frames' spectra are symmetrical.

    Only the way that each slopes is compared, less its usual slope there. So neither the
    resampler's response nor a steady tone counts.
    """
    levels = _fine_spectrogram()(frames.ravel())
    slopes = levels[:, 2:] - levels[:, :-2]
    signs = np.sign(slopes - slopes.mean(axis=0))
    return next((old / 2 for old in old_rates if _is_mirror(signs, old / rate)), None)


def _is_mirror(signs: Array, ratio: float) -> bool:
    """Say whether slopes mirror about half the old rate, and nowhere else, as harmonics would."""
    whole = round(ratio * _FINE_FFT) - 2  # the sum of a slope's place and its image's
    start, stop = whole // 2 + 5, min(whole * 3 // 4, signs.shape[1])
    above = signs[:, start:stop]

    def symmetry(total: int) -> float:
        return -float((above * signs[:, total - start : total - stop : -1]).mean())

    own = symmetry(whole)
    return own > max(_MIRRORED, 10 / np.sqrt(above.size)) and all(
        abs(symmetry(total)) < _ELSEWHERE * own for total in range(stop, whole - 5)
    )


@cache
def _cliff_places(width: float) -> tuple[Array, Array]:
    """Return the bands where a cliff may start, and where a resampler's would then have ended."""
    edges = np.arange(max(3, int(_LOWEST_CLIFF / width)), _BANDS)
    clear = edges + 2 + edges // 8
    return edges[clear < _BANDS - 3], clear[clear < _BANDS - 3]


def _cliff_frequency(levels: Array, rate: int) -> float:
    """Return the frequency where the mean spectrum falls off a cliff for good, or half the rate.

    A dull voice or microphone fades away, and so has no such cliff.
    """
    width = rate / 2 / _BANDS
    sums = np.concatenate([[0], np.cumsum(levels)])
    edges, clear = _cliff_places(width)
    below = (sums[edges] - sums[edges - 3]) / 3
    beside = (sums[clear + 3] - sums[clear]) / 3
    ceiling = np.maximum.accumulate(levels[::-1])[::-1][clear]
    drop = below - beside
    # In dB, a cliff is steep, stays down, and ends far below the peak.
    cliffs = np.flatnonzero((drop > 22) & (below - ceiling > 12) & (levels.max() - beside > 55))
    if not len(cliffs):
        return rate / 2
    lowest = cliffs[cliffs - cliffs[0] == np.arange(len(cliffs))]  # a codec may add a higher one
    at = lowest[drop[lowest].argmax()]
    last = np.flatnonzero(levels[: clear[at]] > below[at] - drop[at] / 5)[-1]
    return float((last + 0.5) * width)
