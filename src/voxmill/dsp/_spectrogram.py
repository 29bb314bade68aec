"""The one spectrogram, with its windows and mel filters. Each pipeline only chooses arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from voxmill._base.arrays import Array
from voxmill.dsp._fft_tables import fft_tables, roots_of_unity
from voxmill.dsp._framing import Framing

MelScale = Literal["slaney", "htk", "kaldi"]

# Slaney's scale is linear up to 1000 Hz, which is 15 mel, and logarithmic above.
_SLANEY_STEP = np.log(6.4) / 27

WindowShape = Literal[
    "hann",
    "hann_symmetric",
    "hamming",
    "hamming_symmetric",
    "blackman_symmetric",
    "bartlett_symmetric",
    "povey",
    "rectangular",
]
Logarithm = Literal["ln", "log10", "none"]
Precision = Literal["float32", "float64"]

_LOG_SCALES = {"ln": 1.0, "log10": 0.4342944819032518, "none": 0.0}
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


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


def window_weights(shape: WindowShape, length: int) -> Array:
    """Return a window in float64. It is periodic unless its name says symmetric."""
    family, _, symmetric = shape.partition("_")
    if family == "povey":
        return np.asarray(window_weights("hann_symmetric", length) ** 0.85)
    if family in ("blackman", "bartlett"):
        return np.blackman(length) if family == "blackman" else np.bartlett(length)
    constant = {"hann": 0.5, "hamming": 0.54, "rectangular": 1.0}[family]
    period = length - 1 if symmetric else length
    return constant - (1 - constant) * np.cos(2 * np.pi * np.arange(length) / period)


class Spectrogram:
    """A planned transform from samples to frames. Each frame becomes

        log(max(filters @ (|FFT(window * frame)|² + epsilon) ** (power / 2) + offset, floor))

    The FFT has any length, by default `framing.span`, and is not scaled. A shorter window is
    centred in the frame. `filters` is (outputs, fft // 2 + 1), and is fastest when each row is 0
    outside a narrow band. Within each frame, `remove_dc` subtracts the mean, and then `preemphasis`
    that much of the previous sample, the first being its own. `repeat_ends` makes a reflection
    start with the end sample, as Kaldi's does. `before` changes the whole signal first. Calls may
    overlap on several threads.
    """

    def __init__(
        self,
        framing: Framing,
        window: Array,
        filters: Array,
        *,
        fft: int | None = None,
        reflect: bool = True,
        repeat_ends: bool = False,
        before: Sequence[Callable[[Array], Array]] = (),
        remove_dc: bool = False,
        preemphasis: float = 0.0,
        power: Literal[1, 2] = 1,
        epsilon: float = 0.0,
        offset: float = 0.0,
        floor: float = 0.0,
        log: Logarithm = "none",
        precision: Precision = "float32",
    ) -> None:
        self._framing, self._before, self._precision = framing, before, precision
        self._reflect = reflect and not repeat_ends  # once only, so the signal must be long enough
        self._width = len(filters)
        # An even length is transformed as half as many complex numbers.
        fft = fft or framing.span
        packed = fft % 2 == 0
        length = fft // 2 if packed else fft
        bands, weights = _banded(filters)
        self._arguments = (
            (framing.span - len(window)) // 2 - framing.pad,
            framing.hop,
            2 if reflect and repeat_ends else int(reflect),
            (window / 2 if packed else window).astype(precision),
            remove_dc,
            float(preemphasis),
            *fft_tables(length, precision),
            roots_of_unity(length // 2 + 1 if packed else 0, fft).astype(precision),
            float(epsilon),
            power == 1,
            bands,
            weights.astype(precision),
            float(offset),
            float(floor if log == "none" else max(floor, _SMALLEST_NORMAL)),
        )
        self._log_scale = _LOG_SCALES[log]

    def __call__(self, samples: Array) -> Array:
        """Return float32 of shape (frames, outputs) for one channel of samples."""
        return self._compute(samples, self._log_scale, np.float32)

    def unrounded(self, samples: Array) -> Array:
        """Return the same in float64, for which the kernel's own logarithm is too coarse."""
        values = self._compute(samples, 0.0, np.float64)
        return np.log(values) * self._log_scale if self._log_scale else values

    def _compute(self, samples: Array, log_scale: float, dtype: type) -> Array:
        from voxmill.dsp._kernels.spectrogram import spectrogram

        frames = self._framing.require(len(samples), reflect=self._reflect)
        out: Array = np.empty((frames, self._width), dtype)
        precision = "float32" if samples.itemsize <= 4 else self._precision
        for change in self._before:
            samples = change(samples)
        signal = as_signal(self._framing.extend(samples), precision)
        spectrogram(signal, *self._arguments, log_scale, out)
        return out


def as_signal(samples: Array, precision: Precision) -> Array:
    """Return a contiguous, read-only view or copy, so that one compiled kernel serves any input."""
    signal = np.ascontiguousarray(samples, precision).view()
    signal.flags.writeable = False
    return signal


def frame_norms(frames: Array) -> Array:
    """Return the Euclidean norm of each row of a float32 matrix."""
    from voxmill.dsp._kernels.sums import row_norms

    out = np.empty(len(frames), np.float32)
    row_norms(as_signal(frames, "float32"), out)
    return out


def _banded(filters: Array) -> tuple[Array, Array]:
    """Return where each row's weights start and end, and those weights one row after another."""
    used = filters != 0
    bins = np.arange(filters.shape[1])
    ends = np.stack([used.argmax(axis=1), len(bins) - used[:, ::-1].argmax(axis=1)], axis=1)
    bands = (ends * used.any(axis=1, keepdims=True)).astype(np.int64)
    return bands, filters[(bands[:, :1] <= bins) & (bins < bands[:, 1:])]
