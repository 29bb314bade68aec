"""The prior over alignments of frames to tokens."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from voxmill._features.base import Context, DerivedFeature, FrameFeature
from voxmill._features.tokens import TokensFeature
from voxmill._io.arrays import Array
from voxmill.dsp._prior import exact_prior, interpolated_prior

_Step = Annotated[int, Meta(ge=2, le=1000)]


class PriorFeature(DerivedFeature, frozen=True, kw_only=True):
    """A beta-binomial matrix of shape (frames, tokens)."""

    frames: str = "mel"
    tokens: str = "tokens"
    form: Literal["exact", "interpolated"] = "exact"
    extra_outcome: bool = False
    grid: tuple[_Step, _Step] = (100, 20)

    def check(self, context: Context) -> None:
        context.named("frames", self.frames, FrameFeature, "spectrogram, pitch or energy")
        context.named("tokens", self.tokens, TokensFeature, "tokens")

    def axes(self) -> tuple[str, ...]:
        return self.frames, self.tokens

    def derive(self, lengths: Sequence[Array], out: Array) -> None:
        frames, tokens = lengths
        if self.form == "exact":
            exact_prior(frames, tokens, out, extra_outcome=self.extra_outcome)
        else:
            interpolated_prior(
                frames, tokens, out, extra_outcome=self.extra_outcome, grid=self.grid
            )
