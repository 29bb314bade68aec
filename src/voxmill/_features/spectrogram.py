"""Spectrograms, on a mel or a linear scale."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, structs

from voxmill._audio.decoding import AudioSettings
from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError
from voxmill._base.settings import Fraction, Milliseconds, NotNegative, Positive, SampleCount, Step
from voxmill._features.base import (
    Axis,
    Compute,
    Context,
    Finisher,
    FrameFeature,
    Inputs,
    row_by_row,
)
from voxmill._features.supplied import read_frames
from voxmill._storage.reading import File
from voxmill._text.base import TextSettings
from voxmill.dsp._framing import FixedFraming, Framing
from voxmill.dsp._spectrogram import (
    Logarithm,
    Precision,
    Spectrogram,
    WindowShape,
    mel_filters,
    window_weights,
)


class SpectrogramFeature(FrameFeature, frozen=True, kw_only=True):
    """A spectrogram of shape (frames, bins). Its frames are those of pitch and energy too."""

    batch_settings: ClassVar[tuple[str, ...]] = (
        "allow_empty_filters",
        *FrameFeature.batch_settings,
    )

    # A length may also be written as "20ms", until the feature is resolved.
    lengths: ClassVar[tuple[str, ...]] = ("fft", "hop", "window_length")

    if TYPE_CHECKING:
        fft: int = 1024
        hop: int = 256
        window_length: int | None = None
    else:
        fft: SampleCount | Milliseconds = 1024
        hop: Step | Milliseconds = 256
        window_length: SampleCount | Milliseconds | None = None
    window: WindowShape = "hann"
    framing: Literal["centred", "same", "valid", "snipped"] = "centred"
    pad_mode: Literal["reflect", "zeros"] = "reflect"
    gain: Positive = 1.0
    remove_dc: bool = False
    preemphasis: Fraction = 0.0
    precision: Precision = "float32"
    power: Literal[1, 2] = 1
    epsilon: NotNegative = 0.0
    density: bool = False
    scale: Literal["slaney", "htk", "kaldi", "linear"] = "slaney"
    bins: Annotated[int, Meta(ge=1, le=4096)] = 80
    fmin: NotNegative = 0.0
    fmax: Positive | None = None
    equal_area: bool = True
    filter_rate: Annotated[int, Meta(ge=1000, le=768_000)] | None = None
    allow_empty_filters: bool = False
    offset: NotNegative = 0.0
    floor: NotNegative = 1e-5
    log: Logarithm = "ln"
    dynamic_range: Positive | None = None
    shift: float = 0.0
    factor: Positive = 1.0
    pad_to_seconds: Annotated[float, Meta(gt=0, le=3600)] | None = None

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        samples = {}
        for key in self.lengths:
            if isinstance(value := getattr(self, key), str):
                samples[key] = int(0.001 * float(value.removesuffix("ms")) * audio.rate)
                if not 2 <= samples[key] <= 2**16:
                    raise SettingError(key, f"is {samples[key]} samples, but must be 2 to 65,536.")
        return structs.replace(self, **samples)

    def axis(self, context: Context) -> Axis:
        return Axis("frames", context.name_of(self), self.frames(context))

    def frames(self, context: Context) -> Framing:
        span = self.fft
        if self.framing == "snipped" and self.window_length:
            span = self.window_length
        pad = {"centred": span // 2, "same": max(0, (span - self.hop) // 2)}.get(self.framing, 0)
        if self.pad_to_seconds is None:
            return Framing(span, self.hop, pad)
        return FixedFraming(span, self.hop, pad, round(self.pad_to_seconds * context.audio.rate))

    def check(self, context: Context) -> None:
        half = self._filters_rate(context) / 2
        rate_key = "filter_rate" if self.filter_rate else "audio.rate"
        if self.filter_rate and self.scale == "linear":
            raise SettingError("filter_rate", "is for mel filters. Set it to none, or set scale.")
        if (self.window_length or 0) > self.fft:
            raise SettingError("window_length", f"must be at most fft, which is {self.fft}.")
        if (self.fmax or 0) > half:
            raise SettingError(
                "fmax", f"is {self.fmax:g}, above half of {rate_key}. Set it to {half:g} or less."
            )
        if self.fmin >= (self.fmax or half):
            raise SettingError("fmin", f"must be below fmax, which is {self.fmax or half:g}.")
        if self.shape(context) == (0,):
            raise SettingError("fmax", "leaves no FFT bin above fmin. Raise it.")
        if self.dynamic_range and self.log == "none":
            raise SettingError("dynamic_range", "needs a logarithm. Set it to none, or set log.")
        if isinstance(framing := self.frames(context), FixedFraming):
            if framing.total < max(framing.span, self.hop):
                raise SettingError("pad_to_seconds", "is shorter than one frame. Raise it.")
            if self.normalise:
                raise SettingError(
                    "normalise", "does not go with pad_to_seconds. Use shift and factor."
                )
        super().check(context)

    def notes(self, context: Context) -> list[str]:
        empty = self.empty_filters(context)
        return [f"{empty}. Lower bins or raise fft."] if empty else []

    def empty_filters(self, context: Context) -> str | None:
        """Say how many filters are empty, if any is."""
        empty = 0 if self.scale == "linear" else int((~self._filters(context).any(axis=1)).sum())
        problem = "fall between FFT bins and are always silent"
        return f"{empty} of the {self.bins} mel filters {problem}" if empty else None

    def shape(self, context: Context) -> tuple[int, ...]:
        return (len(self._linear_bins(context)) if self.scale == "linear" else self.bins,)

    def build(self, context: Context) -> Compute:
        spectrogram = self.spectrogram(context)
        return row_by_row(lambda inputs: self._rescale(spectrogram(inputs.samples)))

    def finisher(self, context: Context) -> Finisher | None:
        if self.pad_to_seconds is None:
            return None
        silent = self._rescale(self.spectrogram(context)(np.zeros(1, np.float32)))[0]
        return partial(self._pad_with_silence, silent)

    def _pad_with_silence(self, silent: Array, batch: Array, lengths: Array) -> None:
        for padded, length in zip(batch, lengths.tolist(), strict=True):
            frame = np.maximum(silent, self._lowest(padded[:length]))
            is_flat = (frame == frame[0]).all()  # and filling with one number is faster
            padded[length:] = frame[0] if is_flat else frame

    def _rescale(self, values: Array) -> Array:
        if (self.shift, self.factor) != (0, 1):
            values += np.float32(self.shift)
            values *= np.float32(self.factor)
        if self.dynamic_range:
            np.maximum(values, self._lowest(values), out=values)
        return values

    def _lowest(self, values: Array) -> Any:
        """Return the least that the dynamic range allows, given an utterance's final values."""
        return values.max() - np.float32((self.dynamic_range or np.inf) * self.factor)

    def spectrogram(self, context: Context) -> Spectrogram:
        filters = self._filters(context)
        if self.density:  # power for each Hz, with the negative frequencies folded in
            window = window_weights(self.window, self.window_length or self.fft)
            sides = np.pad(np.full(self.fft // 2 - 1, 2), 1, constant_values=1)
            for_each_hertz = sides / (context.audio.rate * np.sum(window**2))
            filters = filters * for_each_hertz ** (self.power / 2)
        scaling = {"power": self.power, "offset": self.offset, "floor": self.floor, "log": self.log}
        return self.transform(context, filters, **scaling)

    def transform(self, context: Context, filters: Array, **scaling: Any) -> Spectrogram:
        """Return a spectrogram of these frames, with other filters and scaling."""
        return Spectrogram(
            self.frames(context),
            window_weights(self.window, self.window_length or self.fft) * self.gain,
            filters,
            fft=self.fft,
            remove_dc=self.remove_dc,
            reflect=self.pad_mode == "reflect",
            preemphasis=self.preemphasis,
            epsilon=self.epsilon,
            precision=self.precision,
            **scaling,
        )

    def _linear_bins(self, context: Context) -> Array:
        hertz = np.arange(self.fft // 2 + 1) * (context.audio.rate / self.fft)
        return np.flatnonzero((hertz >= self.fmin) & (hertz <= (self.fmax or np.inf)))

    def _filters_rate(self, context: Context) -> int:
        return self.filter_rate or context.audio.rate

    def _filters(self, context: Context) -> Array:
        if self.scale == "linear":
            picks: Array = self._linear_bins(context)[:, None] == np.arange(self.fft // 2 + 1)
            return picks
        return mel_filters(
            rate=self._filters_rate(context),
            fft=self.fft,
            bins=self.bins,
            fmin=self.fmin,
            fmax=self.fmax or self._filters_rate(context) / 2,
            scale=self.scale,
            equal_area=self.equal_area,
        )


def spectrograms_of(context: Context) -> dict[str, SpectrogramFeature]:
    """Return the spectrograms that are enabled."""
    return {n: each for n, each in context.stored.items() if isinstance(each, SpectrogramFeature)}


def spectrogram_under(context: Context, name: str) -> SpectrogramFeature:
    """Return the spectrogram whose frames a feature has, which may be itself, or be turned off."""
    key = "spectrogram"
    return context.named(key, str(context.axes[name].of), SpectrogramFeature, key, enabled=False)


class FrameAlignedFeature(FrameFeature, frozen=True, kw_only=True):
    """A feature with one value for each frame of a spectrogram, at any rate and hop."""

    spectrogram: str = "mel"

    def borrows_from(self) -> tuple[str, ...]:
        return (self.spectrogram,)

    def spectrogram_in(self, context: Context) -> SpectrogramFeature:
        key = "spectrogram"
        return context.named(key, self.spectrogram, SpectrogramFeature, key, enabled=False)

    def axis(self, context: Context) -> Axis:
        return self.spectrogram_in(context).axis(context)

    def check(self, context: Context) -> None:
        self.spectrogram_in(context)
        super().check(context)

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        if inputs.has_audio or self.spectrogram not in context.features:
            return super().read(context, file, inputs)
        return read_frames(*file, self.shape(context), len(inputs[self.spectrogram]))
