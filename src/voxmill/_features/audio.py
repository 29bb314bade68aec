"""The samples themselves."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError
from voxmill._base.settings import Positive
from voxmill._features.base import (
    AUDIO,
    Axis,
    Compute,
    Context,
    Finisher,
    Inputs,
    StoredFeature,
    row_by_row,
)
from voxmill._features.encodings import Encoding
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.supplied import read_frames
from voxmill._storage.reading import File
from voxmill.dsp._effects import l2_norm

_ADDED_VARIANCE = 1e-7  # as in wav2vec 2.0


class AudioFeature(StoredFeature, frozen=True, kw_only=True):
    """The audio that every other feature is made from, apart from this table's own `gain`."""

    source: ClassVar[str] = AUDIO
    batch_settings: ClassVar[tuple[str, ...]] = ("standardise", "pad_value", "enabled")

    whole_frames_of: str | None = None
    gain: Positive = 1.0
    stored_as: Literal["auto", "plain", "source", "link", "flac", "float16"] = "auto"
    standardise: bool = False

    @property
    def is_unchanged(self) -> bool:
        """Whether it holds the very samples that other features are made from."""
        return (self.whole_frames_of, self.gain, self.from_column) == (None, 1, None)

    @property
    def encoding(self) -> Encoding:
        return "plain" if self.from_column and self.stored_as == "auto" else self.stored_as

    def axis(self, context: Context) -> Axis:
        return Axis("samples", context.name_of(self))

    def check(self, context: Context) -> None:
        self._spectrogram_in(context)
        if self.from_column and self.stored_as in ("source", "link"):
            raise SettingError(
                "stored_as",
                f"is {self.stored_as}, which keeps the clip, but these samples come from the "
                f"column {self.from_column}. Use plain, flac or float16.",
            )

    def depends_on(self, context: Context) -> dict[str, Any]:
        spectrogram = self._spectrogram_in(context)
        return {"frames": spectrogram and spectrogram.frames(context)}

    def build(self, context: Context) -> Compute:
        spectrogram = self._spectrogram_in(context)

        def compute(inputs: Inputs) -> Array:
            samples = inputs.samples
            if spectrogram is not None:
                samples = spectrogram.frames(context).fill_frames(samples)
            return samples if self.gain == 1 else samples * np.float32(self.gain)

        return row_by_row(compute)

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        return read_frames(*file, (), None)

    def finisher(self, context: Context) -> Finisher | None:
        return _standardise if self.standardise else None

    def _spectrogram_in(self, context: Context) -> SpectrogramFeature | None:
        name, kind = self.whole_frames_of, SpectrogramFeature
        if name is None:
            return None
        return context.named("whole_frames_of", name, kind, "spectrogram", enabled=False)


def audio_features_of(context: Context) -> dict[str, AudioFeature]:
    """Return the features that are enabled and hold the clip's samples."""
    return {n: each for n, each in context.stored.items() if isinstance(each, AudioFeature)}


def waveform_of(context: Context) -> str | None:
    """Name the feature that is augmented, and that features are made from on the fly."""
    return next((n for n, each in audio_features_of(context).items() if each.is_unchanged), None)


def _standardise(batch: Array, lengths: Array) -> None:
    for padded, length in zip(batch, lengths.tolist(), strict=True):
        samples = padded[:length]
        samples -= np.float32(samples.mean(dtype=np.float64))
        samples /= np.float32(math.sqrt(l2_norm(samples) ** 2 / length + _ADDED_VARIANCE))
