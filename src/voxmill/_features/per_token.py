"""Pitch or energy, averaged over each token."""

from typing import ClassVar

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
    ScalableFeature,
    row_by_row,
)
from voxmill._features.supplied import read_frames
from voxmill._storage.reading import File


class PerTokenFeature(ScalableFeature, frozen=True, kw_only=True):
    """The mean of each token's frames, or of its voiced ones for pitch. With none it is 0.

    It is as long as the tokens, and has statistics of its own by which it may be normalised.
    """

    source: ClassVar[str] = TEXT  # audio alone does not give it
    tokens_from: ClassVar[str] = "durations"

    of: str = "pitch"
    durations: str = "durations"
    normalise: bool | None = None  # type: ignore[assignment]  # `prepare` takes that of `of`

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        averaged = self.averaged(context)
        if averaged.shape(context):
            raise SettingError("of", "must name a feature with one value for each frame.")
        if self.durations not in context.stored or not context.stored[self.durations].is_durations:
            raise SettingError(
                "durations",
                f"is {self.durations!r}, but the recipe has no such durations. Set "
                "text.alignments to learn, or to a folder of TextGrids.",
            )
        super().check(context)

    def averaged(self, context: Context) -> FrameFeature:
        return context.named("of", self.of, FrameFeature, "pitch or energy")

    def axis(self, context: Context) -> Axis:
        return context.axis_of(self.durations)

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        return read_frames(*file, (), len(inputs[self.durations]))

    def needs(self) -> tuple[str, ...]:
        return self.of, self.durations

    def build(self, context: Context) -> Compute:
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

        return row_by_row(average)


def averages_of(context: Context) -> dict[str, PerTokenFeature]:
    """Return the features that are enabled and average another over each token."""
    return {n: each for n, each in context.stored.items() if isinstance(each, PerTokenFeature)}
