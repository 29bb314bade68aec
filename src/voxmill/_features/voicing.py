"""Whether each frame is voiced, by pYIN."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._features.base import Context, FrameFeature
from voxmill._features.inputs import Inputs
from voxmill._features.pitch import PitchFeature
from voxmill.dsp._framing import Framing


class VoicingFeature(FrameFeature, frozen=True, kw_only=True):
    """1 where the pitch is voiced and 0 elsewhere, or the probability of that."""

    version: ClassVar[int] = 1

    pitch: str = "pitch"
    of: Literal["mask", "probability"] = "mask"

    def check(self, context: Context) -> None:
        self._pitch(context)
        super().check(context)

    def frames(self, context: Context) -> Framing:
        return self._pitch(context).frames(context)

    def needs(self) -> tuple[str, ...]:
        return (self.pitch,)

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {}

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        if self.of == "mask":
            return lambda inputs: (inputs[self.pitch] > 0).astype(np.float32)
        track = self._pitch(context).tracker(context)
        return lambda inputs: track(inputs)[2].astype(np.float32)

    def _pitch(self, context: Context) -> PitchFeature:
        return context.named("pitch", self.pitch, PitchFeature, "pyin")
