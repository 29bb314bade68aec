"""Whether each frame is voiced, by pYIN."""

from typing import ClassVar, Literal

import numpy as np

from voxmill._features.base import Axis, Compute, Context, FrameFeature, row_by_row
from voxmill._features.pitch import PitchFeature


class VoicingFeature(FrameFeature, frozen=True, kw_only=True):
    """1 where the pitch is voiced and 0 elsewhere, or the probability of that."""

    version: ClassVar[int] = 1

    pitch: str = "pitch"
    of: Literal["mask", "probability"] = "mask"

    def check(self, context: Context) -> None:
        self._pitch(context)
        super().check(context)

    def axis(self, context: Context) -> Axis:
        return self._pitch(context).axis(context)

    def needs(self) -> tuple[str, ...]:
        return (self.pitch,)

    def build(self, context: Context) -> Compute:
        if self.of == "mask":
            return row_by_row(lambda inputs: (inputs[self.pitch] > 0).astype(np.float32))
        track = self._pitch(context).tracker(context)
        return row_by_row(lambda inputs: track(inputs)[2].astype(np.float32))

    def _pitch(self, context: Context) -> PitchFeature:
        return context.named("pitch", self.pitch, PitchFeature, "pyin")
