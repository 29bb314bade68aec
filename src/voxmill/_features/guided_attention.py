"""The penalty on a decoder's attention that Tacotron 2 is trained with."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from voxmill._base.arrays import Array
from voxmill._base.settings import Positive
from voxmill._features.alignments import AlignerFeature
from voxmill._features.base import Context, DerivedFeature, FrameFeature
from voxmill._features.batching import Padded
from voxmill._features.tokens import TokensFeature
from voxmill.dsp._alignment import forced_mask, guided_attention, per_decoder_step


class GuidedAttentionFeature(DerivedFeature, frozen=True, kw_only=True):
    """A matrix of (decoder steps, tokens): distance from the diagonal, or from an alignment."""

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
        if self.alignment is not None:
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
