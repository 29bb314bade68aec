"""Pitch by pYIN."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from voxmill._features.base import Context, Inputs
from voxmill._features.settings import Positive, SampleCount
from voxmill._features.spectrogram import Follower
from voxmill._io.arrays import Array
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings, Variant


class PitchFeature(Follower, frozen=True, kw_only=True):
    """Pitch in Hz, and 0 where unvoiced, centred on the spectrogram's frames."""

    version: ClassVar[int] = 1
    zero_is_missing: ClassVar[bool] = True
    ddof: ClassVar[int] = 1  # as in FastPitch's and NeMo's figures

    variant: Variant = "0.11"
    fmin: Positive = 65.40639132514966  # C2
    fmax: Positive = 2093.004522404789  # C7
    frame_length: SampleCount = 1024

    def check(self, context: Context) -> None:
        super().check(context)
        self._settings(context)

    def notes(self, context: Context) -> list[str]:
        caution = self._settings(context).caution()
        return [f"For pitch, {caution}"] if caution and not self.from_column else []

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"rate": context.audio.rate, "frames": self.frames(context)}

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        settings, framing = self._settings(context), self.frames(context)

        def compute(inputs: Inputs) -> Array:
            frames = framing.require(len(inputs.samples))
            hertz, voiced, _ = track_pitch(
                inputs.samples, settings, centre=framing.centre, frames=frames
            )
            return np.multiply(hertz, voiced, dtype=np.float32)

        return compute

    def _settings(self, context: Context) -> PyinSettings:
        hop = self.frames(context).hop
        return PyinSettings(
            self.fmin, self.fmax, context.audio.rate, self.frame_length, hop, self.variant
        )
