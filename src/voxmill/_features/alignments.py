"""What an aligner found: each token's duration, a score, or a mask over frames and tokens."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from voxmill._alignment.aligning import Alignment, align
from voxmill._alignment.cepstra import LEAST_RATE
from voxmill._alignment.model import VERSION, Model, read_model
from voxmill._alignment.sounds import Script, script_of
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.hashing import digest
from voxmill._features.base import (
    AUDIO,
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
from voxmill._features.tokens import TokensFeature, tier_of, tokens_of
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import File, read_bytes
from voxmill._text.textgrid import TEXTGRID_COLUMN

SCORE = "alignment_score"
_TOLERANCE = 0.05  # seconds by which a TextGrid may differ in length from its audio


class AlignerFeature(StoredFeature, frozen=True, kw_only=True):
    """A feature that is read from an aligner's file for each utterance.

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
                "tokens",
                "must not be drawn at random: an alignment fits one spelling. Set "
                "text.phoneme_probability to 0 or 1.",
            )

    def needs(self) -> tuple[str, ...]:
        return self.frames, self.tokens

    def build(self, context: Context) -> Compute:
        def refuse(inputs: Inputs) -> Array:
            raise DataError("there is no aligner's file for it. Align it, or remove the line")

        return row_by_row(refuse)


class DurationsFeature(AlignerFeature, frozen=True, kw_only=True):
    """The frames that each token lasts. Together they are all the frames.

    If the recipe learns its alignments, they come from no file but from the model in `aligner`,
    which is learnt from a sample of `sample_seconds` that the `seed` draws.
    """

    dtype: ClassVar[str] = "int32"
    ending: ClassVar[str] = "-durations"

    files: ClassVar[tuple[str, ...]] = ("aligner",)
    batch_settings: ClassVar[tuple[str, ...]] = (
        "seed",
        "sample_seconds",
        *AlignerFeature.batch_settings,
    )

    aligner: str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    sample_seconds: Annotated[float, Meta(ge=60, le=36_000)] = 3600.0
    pad_value: int = 0

    @property
    def is_durations(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        if context.text.learns_alignments and self.folder:
            raise SettingError("folder", "has no use when alignments are learnt. Set it to none.")
        if context.text.learns_alignments and context.audio.rate < LEAST_RATE:
            raise SettingError("aligner", f"needs audio.rate to be {LEAST_RATE} or more.")

    def axis(self, context: Context) -> Axis:
        return Axis("tokens", self.tokens)

    def needs(self) -> tuple[str, ...]:
        # A TextGrid's durations fit its tokens whatever their ids, so they outlast a vocabulary.
        return (self.frames,) if self.from_column == TEXTGRID_COLUMN else super().needs()

    def depends_on(self, context: Context) -> dict[str, Any]:
        if context.text.learns_alignments:
            return _description(self.aligner)
        return {"tier": context.text.textgrid_tier} if self.from_column == TEXTGRID_COLUMN else {}

    def aligning(self, context: Context) -> Callable[[Inputs], Alignment]:
        return _aligning(context, self.aligner, self.tokens)

    def build(self, context: Context) -> Compute:
        if not context.text.learns_alignments:
            return super().build(context)
        aligned = self.aligning(context)
        return row_by_row(lambda inputs: aligned(inputs).durations(self._centres(context, inputs)))

    def _centres(self, context: Context, inputs: Inputs) -> Array:
        """Return the sample on which each frame is centred."""
        framing = context.named("frames", self.frames, FrameFeature, "spectrogram").frames(context)
        return framing.centre + framing.hop * np.arange(len(inputs[self.frames]))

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
        ends, centres = (
            np.array(tier_of(context, file, inputs).ends),
            self._centres(context, inputs),
        )
        if inputs.has_audio:
            centres += inputs.waveform.trimmed_start
            _require_same_length(context, file, inputs, ends[-1])
        bounds = centres.searchsorted(np.rint(ends[:-1] * context.audio.rate))
        return np.asarray(np.diff(bounds, prepend=0, append=len(centres)), self.dtype)


class AlignmentScoreFeature(StoredFeature, frozen=True, kw_only=True):
    """How well a text fits its audio, from 0 to 1. A recipe has it if it has learnt durations."""

    source: ClassVar[str] = AUDIO
    measures_level: ClassVar[bool] = False
    is_column: ClassVar[bool] = True
    batch_settings: ClassVar[tuple[str, ...]] = ("aligner", *StoredFeature.batch_settings)

    tokens: str = "tokens"
    aligner: str | None = None

    @property
    def is_scalar(self) -> bool:
        return True

    def axis(self, context: Context) -> Axis:
        return Axis("fixed", length=1)

    def needs(self) -> tuple[str, ...]:
        return (self.tokens,)

    def depends_on(self, context: Context) -> dict[str, Any]:
        return _description(self.aligner)

    def build(self, context: Context) -> Compute:
        aligned = _aligning(context, self.aligner, self.tokens)
        return row_by_row(lambda inputs: np.array([aligned(inputs).score], self.dtype))


def load_aligner(path: PathLike) -> Model:
    return read_model(read_bytes(path), str(path))


def _description(aligner: str | None) -> dict[str, Any]:
    return {"aligner": aligner and digest(read_bytes(aligner)), "aligning": VERSION}


def script_reader(context: Context, tokens: str) -> Callable[[Inputs], Script]:
    """Return what reads a row's tokens as sounds."""
    feature = tokens_of(context)[tokens]
    if feature.from_column:
        encoder = context.text.for_decoding().encoder()
        return lambda inputs: script_of(encoder.pieces(inputs[tokens].tolist()))
    read = feature.row_reader(context)
    return lambda inputs: script_of(read(inputs)[2].pieces(inputs[tokens].tolist()))


def _aligning(context: Context, aligner: str | None, tokens: str) -> Callable[[Inputs], Alignment]:
    """Return what aligns a row, once for all the features that use this aligner."""
    assert aligner is not None  # which `prepare` has fitted
    model, script_for = load_aligner(aligner), script_reader(context, tokens)
    return lambda inputs: inputs.once(
        (aligner, tokens),
        lambda: align(model, inputs.samples, context.audio.rate, script_for(inputs)),
    )


def aligner_features_of(context: Context) -> dict[str, AlignerFeature]:
    """Return the features that are enabled and come from an aligner."""
    return {n: each for n, each in context.stored.items() if isinstance(each, AlignerFeature)}


def durations_of(context: Context) -> dict[str, DurationsFeature]:
    return {n: each for n, each in context.stored.items() if isinstance(each, DurationsFeature)}


def learnt_durations_of(context: Context) -> dict[str, DurationsFeature]:
    return durations_of(context) if context.text.learns_alignments else {}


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
