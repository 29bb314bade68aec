"""What an aligner found: each token's duration, or a mask over frames and tokens."""

from typing import Any, ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._features.base import (
    TEXT,
    Axis,
    Compute,
    Context,
    FrameFeature,
    Inputs,
    StoredFeature,
    row_by_row,
)
from voxmill._features.supplied import read_array, read_counts
from voxmill._features.tokens import TokensFeature, tier_of
from voxmill._storage.reading import File
from voxmill._text.textgrid import TEXTGRID_COLUMN

_TOLERANCE = 0.05  # seconds by which a TextGrid may differ in length from its audio


class AlignerFeature(StoredFeature, frozen=True, kw_only=True):
    """A feature that is only ever read, from a file for each utterance.

    The files are in `folder`, or else in a column of the corpus, or else in the corpus's own folder
    that has the feature's name. With none, the feature is left out.
    """

    source: ClassVar[str] = TEXT
    folders: ClassVar[tuple[str, ...]] = ("folder",)
    batch_settings: ClassVar[tuple[str, ...]] = ("folder", "pad_value", "enabled")
    ending: ClassVar[str]  # of TensorFlowTTS's name for such a file

    frames: str = "mel"
    tokens: str = "tokens"
    folder: str | None = None

    def check(self, context: Context) -> None:
        context.named("frames", self.frames, FrameFeature, "spectrogram, pitch or energy")
        if context.named("tokens", self.tokens, TokensFeature, "tokens").varies(context):
            raise SettingError(
                "tokens", "must not be drawn at random: an alignment fits one spelling."
            )

    def needs(self) -> tuple[str, ...]:
        return self.frames, self.tokens

    def build(self, context: Context) -> Compute:
        def refuse(inputs: Inputs) -> Array:
            raise DataError("there is no aligner's file for it. Align it, or remove the line")

        return row_by_row(refuse)


class DurationsFeature(AlignerFeature, frozen=True, kw_only=True):
    """The frames that each token lasts. Together they are all the frames."""

    dtype: ClassVar[str] = "int32"
    ending: ClassVar[str] = "-durations"

    pad_value: int = 0

    def axis(self, context: Context) -> Axis:
        return Axis("tokens", self.tokens)

    def needs(self) -> tuple[str, ...]:
        # A TextGrid's durations fit its tokens whatever their ids, so they outlast a vocabulary.
        return (self.frames,) if self.from_column == TEXTGRID_COLUMN else super().needs()

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"tier": context.text.textgrid_tier} if self.from_column == TEXTGRID_COLUMN else {}

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        if self.from_column == TEXTGRID_COLUMN:
            return self._from_intervals(context, file, inputs)
        durations, frames = read_counts(*file), len(inputs[self.frames])
        if (total := durations.sum(dtype=np.int64)) != frames:
            raise DataError(
                f"the durations in {file.name} add up to {total:,} frames, but {self.frames} has "
                f"{frames:,}. Align it again, with this recipe's hop and trimming"
            )
        return durations

    def _from_intervals(self, context: Context, file: File, inputs: Inputs) -> Array:
        """Give each frame to the interval that holds its centre."""
        ends, frames = np.array(tier_of(context, file, inputs).ends), len(inputs[self.frames])
        spectrogram = context.named("frames", self.frames, FrameFeature, "spectrogram")
        framing, offset = spectrogram.frames(context), 0
        if inputs.has_audio:
            offset = inputs.waveform.trimmed_start
            _require_same_length(context, file, inputs, ends[-1])
        centres = offset + framing.centre + framing.hop * np.arange(frames)
        bounds = centres.searchsorted(np.rint(ends[:-1] * context.audio.rate))
        return np.asarray(np.diff(bounds, prepend=0, append=frames), self.dtype)


def aligner_features_of(context: Context) -> dict[str, AlignerFeature]:
    """Return the features that are enabled and come from an aligner."""
    return {n: each for n, each in context.stored.items() if isinstance(each, AlignerFeature)}


def durations_of(context: Context) -> dict[str, DurationsFeature]:
    return {n: each for n, each in context.stored.items() if isinstance(each, DurationsFeature)}


def _require_same_length(context: Context, file: File, inputs: Inputs, seconds: float) -> None:
    whole = inputs.waveform.untrimmed_length / context.audio.rate
    if abs(seconds - whole) > _TOLERANCE:
        raise DataError(
            f"{file.name} lasts {seconds:.3f} s, but the audio {whole:.3f} s. Align this recording "
            "again"
        )


class MasksFeature(AlignerFeature, frozen=True, kw_only=True):
    """Forced-alignment masks, for guided attention. Each is (frames, tokens), laid out flat."""

    in_batches: ClassVar[bool] = False
    ending: ClassVar[str] = "-alignment"

    def axis(self, context: Context) -> Axis:
        return Axis("free", context.name_of(self))

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        mask, wanted = read_array(*file), (len(inputs[self.tokens]), len(inputs[self.frames]))
        if mask.shape != wanted:
            raise DataError(
                f"{file.name} has the shape {mask.shape}, but there are {wanted[0]:,} tokens and "
                f"{wanted[1]:,} frames. Make the mask again"
            )
        return mask.T.astype(np.float32).ravel()
