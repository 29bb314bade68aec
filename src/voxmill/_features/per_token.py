"""Pitch or energy, averaged over each token."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._features.alignments import DurationsFeature
from voxmill._features.base import TEXT, Context, FrameFeature
from voxmill._features.inputs import Inputs
from voxmill.dsp._framing import Framing


class PerTokenFeature(FrameFeature, frozen=True, kw_only=True):
    """The mean of each token's frames, or of its voiced ones for pitch. With none it is 0.

    It has statistics and is normalised as a feature of frames is, but is as long as the tokens.
    """

    version: ClassVar[int] = 1
    source: ClassVar[str] = TEXT  # audio alone does not give it

    of: str = "pitch"
    durations: str = "durations"
    normalise: bool | None = None  # type: ignore[assignment]  # `prepare` takes that of `of`

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        averaged = self.averaged(context)
        if isinstance(averaged, PerTokenFeature) or averaged.shape(context):
            raise SettingError("of", "must name a feature with one value for each frame.")
        if not isinstance(context.features.get(self.durations), DurationsFeature):
            raise SettingError(
                "durations",
                f"is {self.durations!r}, but the recipe has no such durations. Set "
                "text.alignments to a folder of TextGrids.",
            )
        framed = (each for each in context.features.values() if isinstance(each, FrameFeature))
        if next(framed) is self:  # the first one sizes batches
            raise SettingError("of", "must come before this feature. Move its table up.")
        super().check(context)

    def averaged(self, context: Context) -> FrameFeature:
        return context.named("of", self.of, FrameFeature, "pitch or energy")

    def frames(self, context: Context) -> Framing:
        return self.averaged(context).frames(context)

    def needs(self) -> tuple[str, ...]:
        return self.of, self.durations

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        skip_zeros = self.averaged(context).zero_is_missing

        def average(inputs: Inputs) -> Array:
            values, durations = inputs[self.of], inputs[self.durations]
            tokens = np.repeat(np.arange(len(durations)), durations)
            if len(tokens) != len(values):
                raise DataError(
                    f"its {self.durations} cover {len(tokens):,} frames, but {self.of} has "
                    f"{len(values):,}. Make both follow one spectrogram"
                )
            counts = np.bincount(tokens, values != 0, len(durations)) if skip_zeros else durations
            sums = np.bincount(tokens, values, len(durations))
            return np.asarray(sums / np.maximum(counts, 1), np.float32)

        return average
