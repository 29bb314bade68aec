"""Pitch by pYIN."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.settings import Positive, SampleCount
from voxmill._features.base import Compute, Context, Inputs, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill.dsp._pyin import track_pitch
from voxmill.dsp._pyin_model import PyinSettings, Variant


class PitchFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """Pitch in Hz, and 0 where unvoiced, centred on the spectrogram's frames."""

    version: ClassVar[int] = 1
    is_pitch: ClassVar[bool] = True
    ddof: ClassVar[int] = 1  # as in FastPitch's and NeMo's figures

    variant: Variant = "0.11"
    fmin: Positive = 65.40639132514966  # C2
    fmax: Positive = 2093.004522404789  # C7
    frame_length: SampleCount | None = 1024  # with none, that of the spectrogram's window

    @property
    def zero_is_missing(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        self._settings(context)

    def notes(self, context: Context) -> list[str]:
        caution = self._settings(context).caution()
        return [f"For pitch, {caution}"] if caution and not self.from_column else []

    def build(self, context: Context) -> Compute:
        track = self.tracker(context)
        return row_by_row(lambda inputs: np.multiply(*track(inputs)[:2], dtype=np.float32))

    def tracker(self, context: Context) -> Callable[[Inputs], tuple[Array, Array, Array]]:
        """Return what gives an utterance's pitch, voicing and its probability, and does so once."""
        settings, framing = self._settings(context), self.frames(context)

        def track(samples: Array) -> tuple[Array, Array, Array]:
            frames = framing.require(len(samples))
            return track_pitch(samples, settings, centre=framing.centre, frames=frames)

        return lambda inputs: inputs.once((settings, framing), lambda: track(inputs.samples))

    def _settings(self, context: Context) -> PyinSettings:
        hop, length = self.frames(context).hop, self.frame_length or self._window(context)
        return PyinSettings(self.fmin, self.fmax, context.audio.rate, length, hop, self.variant)

    def _window(self, context: Context) -> int:
        leader = self.leader(context)
        return int(leader.window_length or leader.fft)

    def depends_on(self, context: Context) -> dict[str, Any]:
        own = {} if self.frame_length else {"frame_length": self._window(context)}
        return super().depends_on(context) | own
