"""Spectrograms, on a mel or a linear scale, and their cepstra."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, structs

from voxmill._audio.decoding import AudioSettings
from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError
from voxmill._base.settings import (
    Fraction,
    Milliseconds,
    NotNegative,
    Positive,
    Rate,
    SampleCount,
    Step,
)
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
from voxmill.dsp._cepstrum import Cepstrum
from voxmill.dsp._effects import add_dither, preemphasise
from voxmill.dsp._framing import FixedFraming, Framing, UnevenFraming
from voxmill.dsp._padding import standardise
from voxmill.dsp._spectrogram import (
    Logarithm,
    Precision,
    Spectrogram,
    WindowShape,
    bin_centres,
    mel_filters,
    window_weights,
)

# What a fixed span cannot have, since its padding is silence that a model sees.
_NOT_IN_A_FIXED_SPAN = ("standardise", "dither", "cepstra", "mask_last_frame", "frames_multiple")


class SpectrogramFeature(FrameFeature, frozen=True, kw_only=True):
    """A spectrogram of shape (frames, bins). Its frames are those of pitch and energy too."""

    batch_settings: ClassVar[tuple[str, ...]] = (
        *"allow_empty_filters standardise added_variance added_std stack".split(),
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
    framing: Literal["centred", "same", "valid", "snipped", "unsnipped"] = "centred"
    mask_last_frame: bool = False
    frames_multiple: Step = 1
    pad_mode: Literal["reflect", "zeros"] = "reflect"
    gain: Positive = 1.0
    dither: NotNegative = 0.0
    dither_seed: Annotated[int, Meta(ge=0)] = 0
    remove_dc: bool = False
    preemphasis: Fraction = 0.0
    preemphasis_of: Literal["frame", "clip"] = "frame"
    precision: Precision = "float32"
    power: Literal[1, 2] = 1
    epsilon: NotNegative = 0.0
    density: bool = False
    scale: Literal["slaney", "htk", "kaldi", "linear"] = "slaney"
    bins: Annotated[int, Meta(ge=1, le=4096)] = 80
    fmin: NotNegative = 0.0
    fmax: Positive | None = None
    equal_area: bool = True
    filter_rate: Rate | None = None
    allow_empty_filters: bool = False
    offset: NotNegative = 0.0
    floor: NotNegative = 1e-5
    log: Logarithm = "ln"
    dynamic_range: Positive | None = None
    shift: float = 0.0
    factor: Positive = 1.0
    pad_to_seconds: Annotated[float, Meta(gt=0, le=3600)] | None = None
    cepstra: Step | None = None
    lifter: NotNegative = 0.0
    log_energy: bool = False
    energy_floor: Positive = 1.1920928955078125e-7
    standardise: bool | Literal["mean", "overall"] = False
    added_variance: NotNegative = 0.0
    added_std: NotNegative = 1e-5
    stack: Annotated[int, Meta(ge=1, le=64)] = 1
    max_error: Annotated[float, Meta(ge=1e-6, le=100)] = 2**-6

    @property
    def packing_step(self) -> float:
        return 2 * self.max_error if self.stored_as == "packed" and self.log != "none" else 0

    @property
    def reflects_once(self) -> bool:
        """Whether a clip must be longer than its padding. Kaldi reflects one over and over."""
        return self.pad_mode == "reflect" and self.framing != "unsnipped"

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
        span, hop = self.fft, self.hop
        if self.framing in ("snipped", "unsnipped") and self.window_length:
            span = self.window_length
        pads = {"centred": span // 2, "same": max(0, (span - hop) // 2)}
        pad = end_pad = pads.get(self.framing, 0)
        if self.framing == "unsnipped":  # frames are centred on hops, of which the last is rounded
            pad = span // 2 - hop // 2
            end_pad = span - pad - (hop - hop // 2)
        if self.mask_last_frame:
            end_pad -= hop
        if self.pad_to_seconds:
            return FixedFraming(span, hop, pad, round(self.pad_to_seconds * context.audio.rate))
        if (end_pad, self.frames_multiple) == (pad, 1):
            return Framing(span, hop, pad)
        return UnevenFraming(span, hop, pad, end_pad, self.frames_multiple)

    def check(self, context: Context) -> None:
        half = self._filters_rate(context) / 2
        rate_key = "filter_rate" if self.filter_rate else "audio.rate"
        if self.filter_rate and self.scale == "linear":
            raise SettingError("filter_rate", "is for mel filters. Set it to none, or set scale.")
        if (self.window_length or 0) > self.fft:
            raise SettingError(
                "window_length",
                f"must be at most fft, which is {self.fft}, but is {self.window_length} samples. "
                "Shorten it, or raise fft.",
            )
        if (self.fmax or 0) > half:
            raise SettingError(
                "fmax", f"is {self.fmax:g}, above half of {rate_key}. Set it to {half:g} or less."
            )
        if self.fmin >= (self.fmax or half):
            raise SettingError("fmin", f"must be below fmax, which is {self.fmax or half:g}.")
        if not self._bins(context):
            raise SettingError("fmax", "leaves no FFT bin above fmin. Raise it.")
        if self.dynamic_range and self.log == "none":
            raise SettingError("dynamic_range", "needs a logarithm. Set it to none, or set log.")
        if self.standardise and self.normalise:
            raise SettingError(
                "normalise",
                "uses a corpus's figures, and standardise each utterance's own. "
                "Set one of them to false.",
            )
        if self.stored_as != "packed" and "max_error" in self.non_defaults():
            raise SettingError("max_error", "is for stored_as=packed. Set that, or unset it.")
        self._check_cepstra(context)
        if isinstance(framing := self.frames(context), FixedFraming):
            self._check_fixed_span(framing)
        super().check(context)

    def _check_cepstra(self, context: Context) -> None:
        if self.cepstra is None:
            for key, off in (("lifter", "0"), ("log_energy", "false")):
                if getattr(self, key):
                    raise SettingError(key, f"is for MFCCs. Set cepstra, or set it to {off}.")
        elif self.cepstra > (bins := self._bins(context)):
            raise SettingError("cepstra", f"must be at most the number of bins, which is {bins}.")
        elif self.log == "none":
            raise SettingError("cepstra", "needs a logarithm. Set it to none, or set log.")

    def _check_fixed_span(self, framing: FixedFraming) -> None:
        if framing.total < max(framing.span, self.hop):
            raise SettingError("pad_to_seconds", "is shorter than one frame. Raise it.")
        if self.normalise:
            raise SettingError(
                "normalise", "does not go with pad_to_seconds. Use shift and factor."
            )
        if self.framing == "unsnipped":
            raise SettingError("framing", "does not go with pad_to_seconds. Use centred.")
        for key in _NOT_IN_A_FIXED_SPAN:
            if key in self.non_defaults():
                raise SettingError(key, "does not go with pad_to_seconds. Set that to none.")
        if framing.extent % self.stack:
            raise SettingError(
                "stack", f"must divide the {framing.extent:,} frames of pad_to_seconds."
            )

    def notes(self, context: Context) -> list[str]:
        empty = self.empty_filters(context)
        return [f"{empty}. Lower bins or raise fft."] if empty else []

    def empty_filters(self, context: Context) -> str | None:
        """Say how many filters are empty, if any is."""
        empty = 0 if self.scale == "linear" else int((~self._filters(context).any(axis=1)).sum())
        problem = "fall between FFT bins and are always silent"
        return f"{empty} of the {self.bins} mel filters {problem}" if empty else None

    def shape(self, context: Context) -> tuple[int, ...]:
        return (self.cepstra or self._bins(context),)

    def build(self, context: Context) -> Compute:
        spectrogram = self.spectrogram(context)
        cepstrum = self.cepstrum(context)
        energy = self._log_energy(context) if self.log_energy else None

        def compute(inputs: Inputs) -> Array:
            values = self._rescale(spectrogram(inputs.samples))
            if cepstrum:
                values = cepstrum(values)
            if energy:
                values[:, :1] = energy(inputs.samples)
            return values

        return row_by_row(compute)

    def cepstrum(self, context: Context) -> Cepstrum | None:
        return Cepstrum(self._bins(context), self.cepstra, self.lifter) if self.cepstra else None

    def _log_energy(self, context: Context) -> Spectrogram:
        """Measure frames before pre-emphasis and the window, as Kaldi does, by Parseval's sum."""
        raw = structs.replace(self, window="rectangular", preemphasis=0.0, epsilon=0.0)
        bins = np.arange(self.fft // 2 + 1)
        sides = np.where(2 * bins % self.fft, 2, 1)[None]
        scaling = {"power": 2, "floor": self.energy_floor, "log": "ln"}
        return raw.transform(context, sides / self.fft, **scaling)

    def finisher(self, context: Context) -> Finisher | None:
        if self.standardise:
            return partial(
                standardise,
                overall=self.standardise == "overall",
                divide=self.standardise != "mean",
                added_variance=self.added_variance,
                added_std=self.added_std,
                pad_value=self.pad_value,
            )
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
        before: list[Callable[[Array], Array]] = []
        if self.dither:
            before.append(partial(add_dither, std=self.dither / self.gain, seed=self.dither_seed))
        if self.preemphasis and self.preemphasis_of == "clip":
            before.append(partial(preemphasise, share=self.preemphasis))
        return Spectrogram(
            self.frames(context),
            window_weights(self.window, self.window_length or self.fft) * self.gain,
            filters,
            fft=self.fft,
            remove_dc=self.remove_dc,
            reflect=self.pad_mode == "reflect",
            repeat_ends=self.framing == "unsnipped",
            before=before,
            preemphasis=self.preemphasis if self.preemphasis_of == "frame" else 0.0,
            epsilon=self.epsilon,
            precision=self.precision,
            **scaling,
        )

    def centres(self, context: Context) -> Array:
        """Return the frequency in Hz that each bin measures, before any cepstrum."""
        rate = self._filters_rate(context)
        meant = bin_centres(self.scale, self.fmin, self.fmax or rate / 2, self._bins(context))
        return meant * (context.audio.rate / rate)

    def _bins(self, context: Context) -> int:
        return len(self._linear_bins(context)) if self.scale == "linear" else self.bins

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
