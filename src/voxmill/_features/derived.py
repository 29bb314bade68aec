"""Features that are made for each batch: alignment priors, and a language model's ids."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, structs

from voxmill._audio.decoding import AudioSettings
from voxmill._base.arrays import Array
from voxmill._base.settings import Positive
from voxmill._features.alignments import AlignerFeature
from voxmill._features.base import Context, DerivedFeature, FrameFeature, Padded
from voxmill._features.tokens import TokensFeature
from voxmill._text.base import TextSettings
from voxmill.dsp._alignment import (
    exact_prior,
    forced_mask,
    guided_attention,
    interpolated_prior,
    per_decoder_step,
)

_Step = Annotated[int, Meta(ge=2, le=1000)]


class PriorFeature(DerivedFeature, frozen=True, kw_only=True):
    """The prior over alignments: a beta-binomial matrix of shape (frames, tokens).

    The form "auto" is NeMo's choice: interpolated if words are spelled at random, and else exact.
    """

    frames: str = "mel"
    tokens: str = "tokens"
    form: Literal["exact", "interpolated", "auto"] = "exact"
    extra_outcome: bool = False
    grid: tuple[_Step, _Step] = (100, 20)

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        if self.form != "auto":
            return self
        return structs.replace(self, form="interpolated" if text.draws_words else "exact")

    def notes(self, context: Context) -> list[str]:
        if self.form == "exact" or not context.text.draws_words:
            return []
        return [
            "The prior is interpolated, as NeMo's is with random phones; form=exact undoes that."
        ]

    def check(self, context: Context) -> None:
        context.named("frames", self.frames, FrameFeature, "spectrogram, pitch or energy")
        context.named("tokens", self.tokens, TokensFeature, "tokens")

    def axes(self) -> tuple[str, ...]:
        return self.frames, self.tokens

    def derive(self, lengths: Sequence[Array], out: Array, source: Padded | None = None) -> None:
        frames, tokens = lengths
        if self.form == "exact":
            exact_prior(frames, tokens, out, extra_outcome=self.extra_outcome)
        else:
            interpolated_prior(
                frames, tokens, out, extra_outcome=self.extra_outcome, grid=self.grid
            )


class GuidedAttentionFeature(DerivedFeature, frozen=True, kw_only=True):
    """Tacotron 2's penalty, (decoder steps, tokens): distance from the diagonal or an alignment."""

    frames: str = "mel"
    tokens: str = "tokens"
    reduction_factor: Annotated[int, Meta(ge=1, le=1000)] = 1
    width: Positive = 0.2
    alignment: str | None = None
    looseness: Positive = 3.5
    pad_value: float = -1.0

    def check(self, context: Context) -> None:
        context.named("frames", self.frames, FrameFeature, "spectrogram, pitch or energy")
        context.named("tokens", self.tokens, TokensFeature, "tokens")
        aligned = context.stored.get(self.alignment or "")
        if self.alignment is not None and not (aligned and aligned.is_durations):
            context.named("alignment", self.alignment, AlignerFeature, "durations or masks")

    def axes(self) -> tuple[str, ...]:
        return self.frames, self.tokens

    def strides(self) -> tuple[int, ...]:
        return self.reduction_factor, 1

    def reads(self) -> str | None:
        return self.alignment

    def derive(self, lengths: Sequence[Array], out: Array, source: Padded | None = None) -> None:
        steps, tokens = self.own_sizes(lengths)
        if source is None:
            guided_attention(steps, tokens, out, width=self.width, pad=self.pad_value)
            return
        out.fill(self.pad_value)
        for at, (padded, count) in enumerate(zip(out, tokens.tolist(), strict=True)):
            aligned = source.values[at, : source.lengths[at]]
            if aligned.dtype.kind == "f":
                mask = aligned.reshape(-1, count)
            else:
                mask = forced_mask(aligned, count, looseness=self.looseness)
            mask = per_decoder_step(mask, self.reduction_factor)
            padded[: len(mask), :count] = mask


class ShiftedFeature(DerivedFeature, frozen=True, kw_only=True):
    """A language model's inputs or targets: the tokens, with the id `mark` at one end."""

    dtype: ClassVar[str] = "int64"
    margin: ClassVar[int] = 1

    tokens: str = "tokens"
    mark: Annotated[int, Meta(ge=0)] = 1
    at: Literal["start", "end"] = "start"
    pad_value: int = 0

    def check(self, context: Context) -> None:
        context.named("tokens", self.tokens, TokensFeature, "tokens")

    def axes(self) -> tuple[str, ...]:
        return (self.tokens,)

    def reads(self) -> str | None:
        return self.tokens

    def own_sizes(self, lengths: Sequence[Any]) -> list[Any]:
        return [lengths[0] + 1]

    def derive(self, lengths: Sequence[Array], out: Array, source: Padded | None = None) -> None:
        assert source is not None
        if self.at == "start":
            out[:, 0], out[:, 1:] = self.mark, source.values
        else:
            out[:, :-1], out[:, -1] = source.values, source.pad_value
            out[np.arange(len(out)), source.lengths] = self.mark
        if self.pad_value != source.pad_value:
            out[np.arange(out.shape[1]) > source.lengths[:, None]] = self.pad_value


def shifted_of(context: Context) -> dict[str, ShiftedFeature]:
    """Return the features that are enabled and add a mark to some tokens."""
    return {n: each for n, each in context.derived.items() if isinstance(each, ShiftedFeature)}
