"""The prior over alignments of frames to tokens."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from msgspec import Meta, structs

from voxmill._audio.conditioning import AudioSettings
from voxmill._base.arrays import Array
from voxmill._features.base import Context, DerivedFeature, FrameFeature
from voxmill._features.batching import Padded
from voxmill._features.tokens import TokensFeature
from voxmill._text.base import TextSettings
from voxmill.dsp._alignment import exact_prior, interpolated_prior

_Step = Annotated[int, Meta(ge=2, le=1000)]


class PriorFeature(DerivedFeature, frozen=True, kw_only=True):
    """A beta-binomial matrix of shape (frames, tokens).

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
