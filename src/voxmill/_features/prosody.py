"""Pitch, voicing and energy: one value for each frame of a spectrogram."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError
from voxmill._base.settings import Positive, SampleCount
from voxmill._features.base import Axis, Compute, Context, FrameFeature, Inputs, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature, SpectrogramFeature
from voxmill.dsp._prosody import OutlierRule, load_world, replace_outliers, world_pitch
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings, Variant
from voxmill.dsp._spectrogram import frame_norms


class PitchFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Pitch by pYIN, in Hz and 0 where unvoiced, centred on the spectrogram's frames."""

    is_pitch: ClassVar[bool] = True
    measures_level: ClassVar[bool] = False
    ddof: ClassVar[int] = 1  # as in FastPitch's and NeMo's figures

    variant: Variant = "0.11"
    fmin: Positive = 65.40639132514966  # C2
    fmax: Positive = 2093.004522404789  # C7
    frame_length: SampleCount | None = 1024  # with none, that of the spectrogram's window

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        self._settings(context)

    def notes(self, context: Context) -> list[str]:
        warning = self._settings(context).short_frame_warning()
        return [f"For pitch, {warning}"] if warning and not self.from_column else []

    def build(self, context: Context) -> Compute:
        track = self.tracker(context)
        return row_by_row(lambda inputs: np.multiply(*track(inputs)[:2], dtype=np.float32))

    def tracker(self, context: Context) -> Callable[[Inputs], tuple[Array, Array, Array]]:
        """Return what gives an utterance's pitch, voicing and its probability, and does so once."""
        settings, framing = self._settings(context), self.frames(context)

        def track(samples: Array) -> tuple[Array, Array, Array]:
            frames = framing.require(len(samples))
            return track_pitch(samples, settings, centre=framing.centre, frames=frames)

        return lambda inputs: inputs.once((settings, framing), lambda: track(inputs.samples))

    def _settings(self, context: Context) -> PyinSettings:
        hop, length = self.frames(context).hop, self.frame_length or self._window(context)
        return PyinSettings(self.fmin, self.fmax, context.audio.rate, length, hop, self.variant)

    def _window(self, context: Context) -> int:
        spectrogram = self.spectrogram_in(context)
        return int(spectrogram.window_length or spectrogram.fft)

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {} if self.frame_length else {"frame_length": self._window(context)}


class VoicingFeature(FrameFeature, frozen=True, kw_only=True):
    """1 where the pitch is voiced and 0 elsewhere, or the probability of that."""

    measures_level: ClassVar[bool] = False

    pitch: str = "pitch"
    of: Literal["mask", "probability"] = "mask"

    def check(self, context: Context) -> None:
        self._pitch(context)
        super().check(context)

    def axis(self, context: Context) -> Axis:
        return self._pitch(context).axis(context)

    def needs(self) -> tuple[str, ...]:
        return (self.pitch,)

    def audio_description(self, context: Context) -> dict[str, Any]:
        return {}  # its pitch's fingerprint has that

    def build(self, context: Context) -> Compute:
        if self.of == "mask":
            return row_by_row(lambda inputs: (inputs[self.pitch] > 0).astype(np.float32))
        track = self._pitch(context).tracker(context)
        return row_by_row(lambda inputs: track(inputs)[2].astype(np.float32))

    def _pitch(self, context: Context) -> PitchFeature:
        return context.named("pitch", self.pitch, PitchFeature, "pyin")


class WorldFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Pitch by the WORLD vocoder, in Hz and 0 where unvoiced, by default up to the mel's limit."""

    is_pitch: ClassVar[bool] = True
    measures_level: ClassVar[bool] = False

    fmin: Positive = 71.0
    fmax: Positive | None = None
    outliers: OutlierRule = "keep"

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        if self.frames(context).centre:
            raise SettingError("spectrogram", "must have centred frames, as WORLD's are.")
        if not self.fmin < self._highest(context) <= context.audio.rate / 2:
            raise SettingError("fmax", "must be above fmin, and at most half of audio.rate.")

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"fmax": self._highest(context)}

    def build(self, context: Context) -> Compute:
        framing, rate, fmax = self.frames(context), context.audio.rate, self._highest(context)
        load_world()

        def compute(inputs: Inputs) -> Array:
            hertz = np.zeros(framing.require(len(inputs.samples)))
            wave = framing.fill_frames(inputs.samples)
            found = world_pitch(wave, rate=rate, hop=framing.hop, fmin=self.fmin, fmax=fmax)
            hertz[: len(found)] = found[: len(hertz)]
            return replace_outliers(hertz, self.outliers).astype(np.float32)

        return row_by_row(compute)

    def _highest(self, context: Context) -> float:
        return self.fmax or self.spectrogram_in(context).fmax or context.audio.rate // 2


# A spectrogram's settings that leave its linear spectrum, and so the energy, as it is.
_AFTER_THE_SPECTRUM = (
    "power density scale bins fmin fmax equal_area offset floor log dynamic_range shift factor "
    "reject_flat stored_as"
).split()


class EnergyFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Energy: the norm of the linear spectrum, or with `of = "values"` of the spectrogram.

    FastPitch takes the second, of a log-mel, so its energy is largest in silence.
    """

    of: Literal["spectrum", "values"] = "spectrum"
    outliers: OutlierRule = "keep"
    skip_zeros: bool = False

    @property
    def zero_is_missing(self) -> bool:
        return self.skip_zeros

    def check(self, context: Context) -> None:
        super().check(context)
        for name in self.needs():
            context.named("spectrogram", name, SpectrogramFeature, "spectrogram")

    def needs(self) -> tuple[str, ...]:
        return (self.spectrogram,) if self.of == "values" else ()

    def audio_description(self, context: Context) -> dict[str, Any]:
        spectrogram = self.spectrogram_in(context)
        unused = (*_AFTER_THE_SPECTRUM, *spectrogram.batch_settings)
        spectrum = spectrogram.non_defaults(ignoring=unused)
        return context.audio.description() | {"spectrum": spectrum}  # which has the frames

    def build(self, context: Context) -> Compute:
        norms = self._norms(context)
        return row_by_row(lambda inputs: replace_outliers(norms(inputs), self.outliers))

    def _norms(self, context: Context) -> Callable[[Inputs], Array]:
        if self.of == "values":
            return lambda inputs: frame_norms(inputs[self.spectrogram])
        spectrogram = self.spectrogram_in(context)
        every_bin = np.ones((1, spectrogram.fft // 2 + 1))
        total_power = spectrogram.transform(context, every_bin, power=2)
        return lambda inputs: np.sqrt(total_power(inputs.samples)[:, 0])
