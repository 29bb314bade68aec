"""Pitch by the WORLD vocoder."""

from typing import Any, ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import SettingError
from voxmill._base.settings import Positive
from voxmill._features.base import Compute, Context, Inputs, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill.dsp._prosody import OutlierRule, load_world, replace_outliers, world_pitch


class WorldFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Pitch in Hz, and 0 where unvoiced. Without `fmax` it may reach the spectrogram's limit."""

    version: ClassVar[int] = 1
    is_pitch: ClassVar[bool] = True

    fmin: Positive = 71.0
    fmax: Positive | None = None
    outliers: OutlierRule = "keep"

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        if self.frames(context).centre:
            raise SettingError("spectrogram", "must have centred frames, as WORLD's are.")
        if not self.fmin < self._highest(context) <= context.audio.rate / 2:
            raise SettingError("fmax", "must be above fmin, and at most half of audio.rate.")

    def depends_on(self, context: Context) -> dict[str, Any]:
        return super().depends_on(context) | {"fmax": self._highest(context)}

    def build(self, context: Context) -> Compute:
        framing, rate, fmax = self.frames(context), context.audio.rate, self._highest(context)
        load_world()

        def compute(inputs: Inputs) -> Array:
            hertz = np.zeros(framing.require(len(inputs.samples)))
            wave = framing.fill_frames(inputs.samples)
            found = world_pitch(wave, rate=rate, hop=framing.hop, fmin=self.fmin, fmax=fmax)
            hertz[: len(found)] = found[: len(hertz)]
            return replace_outliers(hertz, self.outliers).astype(np.float32)

        return row_by_row(compute)

    def _highest(self, context: Context) -> float:
        return self.fmax or self.leader(context).fmax or context.audio.rate // 2
