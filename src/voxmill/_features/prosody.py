"""Pitch, voicing and energy: one value for each frame of a spectrogram."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.settings import Positive, SampleCount
from voxmill._features.base import Axis, Compute, Context, FrameFeature, Inputs, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature, SpectrogramFeature
from voxmill._storage.reading import File
from voxmill.dsp._prosody import OutlierRule, interpolate_unvoiced, replace_outliers
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings, Variant
from voxmill.dsp._spectrogram import frame_norms
from voxmill.dsp._world import world_pitch

_LOWEST_HERTZ = 20  # a track that never passes this is in another unit


class F0Feature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Pitch in Hz and 0 where unvoiced, unless it is interpolated or its logarithm is taken.

    Either way 0 means that there is none. Each tracker is a subclass, which gives `hertz`.
    """

    is_pitch: ClassVar[bool] = True
    measures_level: ClassVar[bool] = False

    fmin: Positive = 65.40639132514966  # C2
    interpolate: bool = False
    log: Literal["none", "ln"] = "none"

    @property
    def zero_is_missing(self) -> bool:
        return True

    @property
    def is_as_tracked(self) -> bool:
        """Whether it is in Hz and 0 where unvoiced."""
        return not self.interpolate and self.log == "none"

    def check(self, context: Context) -> None:
        super().check(context)
        if self.log != "none" and self.fmin < _LOWEST_HERTZ:
            raise SettingError("fmin", f"must be at least {_LOWEST_HERTZ} with a logarithm.")

    def hertz(self, context: Context) -> Callable[[Inputs], Array]:
        """Return what gives an utterance's pitch in Hz, with 0 where it is unvoiced."""
        raise NotImplementedError

    def build(self, context: Context) -> Compute:
        hertz = self.hertz(context)
        return row_by_row(lambda inputs: self._contour(hertz(inputs)))

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        hertz = super().read(context, file, inputs)
        if not self.is_as_tracked and (hertz.min() < 0 or 0 < hertz.max() < _LOWEST_HERTZ):
            raise DataError(
                f"{file.name} has values from {hertz.min():g} to {hertz.max():g}, so it is not in "
                "Hz with 0 where unvoiced. To take it as it is, set the feature's log=none and "
                "interpolate=false"
            )
        return self._contour(hertz)

    def _contour(self, hertz: Array) -> Array:
        if self.interpolate:
            hertz = interpolate_unvoiced(hertz)
        if self.log == "none":
            return hertz
        return np.asarray(np.log(hertz, out=np.zeros_like(hertz), where=hertz > 0))


def changed_pitch_of(context: Context) -> list[str]:
    """Name the pitch features that are enabled, and are interpolated or a logarithm."""
    pitches = {n: each for n, each in context.stored.items() if isinstance(each, F0Feature)}
    return [name for name, each in pitches.items() if not each.is_as_tracked]


class PitchFeature(F0Feature, frozen=True, kw_only=True):
    """Pitch by pYIN, centred on the spectrogram's frames."""

    ddof: ClassVar[int] = 1  # as in FastPitch's and NeMo's figures

    variant: Variant = "0.11"
    fmax: Positive = 2093.004522404789  # C7
    frame_length: SampleCount | None = 1024  # with none, that of the spectrogram's window

    def check(self, context: Context) -> None:
        super().check(context)
        self._settings(context)

    def notes(self, context: Context) -> list[str]:
        warning = self._settings(context).short_frame_warning()
        return [f"For pitch, {warning}"] if warning and not self.from_column else []

    def hertz(self, context: Context) -> Callable[[Inputs], Array]:
        track = self.tracker(context)
        return lambda inputs: np.multiply(*track(inputs)[:2], dtype=np.float32)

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
        pitch = self._pitch(context)
        if self.of == "probability":
            self._pyin(context)
        elif pitch.interpolate and pitch.from_column and not self.from_column:
            raise SettingError(
                "pitch",
                f"is {self.pitch!r}, which is read from files and interpolated, so it no longer "
                "shows what is voiced. Name a second pitch feature that is not interpolated.",
            )
        super().check(context)

    def axis(self, context: Context) -> Axis:
        return self._pitch(context).axis(context)

    def needs(self) -> tuple[str, ...]:
        return (self.pitch,)

    def audio_description(self, context: Context) -> dict[str, Any]:
        return {}  # its pitch's fingerprint has that

    def build(self, context: Context) -> Compute:
        if self.of == "probability":
            track = self._pyin(context).tracker(context)
            return row_by_row(lambda inputs: track(inputs)[2].astype(np.float32))
        pitch = self._pitch(context)
        with_gaps = pitch.hertz(context) if pitch.interpolate else itemgetter(self.pitch)
        return row_by_row(lambda inputs: (with_gaps(inputs) > 0).astype(np.float32))

    def _pitch(self, context: Context) -> F0Feature:
        return context.named("pitch", self.pitch, F0Feature, "pyin or world")

    def _pyin(self, context: Context) -> PitchFeature:
        return context.named("pitch", self.pitch, PitchFeature, "pyin")


class WorldFeature(F0Feature, frozen=True, kw_only=True):
    """Pitch by the WORLD vocoder, by default up to the mel's limit."""

    fmin: Positive = 71.0
    fmax: Positive | None = None
    outliers: OutlierRule = "keep"

    def check(self, context: Context) -> None:
        super().check(context)
        if self.frames(context).centre:
            raise SettingError("spectrogram", "must have centred frames, as WORLD's are.")
        if not self.fmin < self._highest(context) <= context.audio.rate / 2:
            raise SettingError("fmax", "must be above fmin, and at most half of audio.rate.")

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"fmax": self._highest(context)}

    def hertz(self, context: Context) -> Callable[[Inputs], Array]:
        framing, rate, fmax = self.frames(context), context.audio.rate, self._highest(context)

        def compute(inputs: Inputs) -> Array:
            hertz = np.zeros(framing.require(len(inputs.samples)))
            wave = framing.fill_frames(inputs.samples)
            found = world_pitch(wave, rate=rate, hop=framing.hop, fmin=self.fmin, fmax=fmax)
            hertz[: len(found)] = found[: len(hertz)]
            return replace_outliers(hertz, self.outliers).astype(np.float32)

        key = self.fmin, fmax, self.outliers, framing
        return lambda inputs: inputs.once(key, lambda: compute(inputs))

    def _highest(self, context: Context) -> float:
        return self.fmax or self.spectrogram_in(context).fmax or context.audio.rate // 2


# A spectrogram's settings that leave its linear spectrum, and so the energy, as it is.
_AFTER_THE_SPECTRUM = (
    "power density scale bins fmin fmax equal_area offset floor log dynamic_range shift factor "
    "reject_flat stored_as max_error filter_rate cepstra lifter log_energy energy_floor"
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
