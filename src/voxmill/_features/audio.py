"""The samples themselves."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from voxmill._features.base import AUDIO, Context, Inputs, StoredFeature
from voxmill._features.encodings import Encoding
from voxmill._features.settings import Positive
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.supplied import read_frames
from voxmill._io.arrays import Array
from voxmill._io.named_files import File


class AudioFeature(StoredFeature, frozen=True, kw_only=True):
    """The audio that every other feature is made from, apart from this table's own `gain`."""

    version: ClassVar[int] = 1
    source: ClassVar[str] = AUDIO
    dtype: ClassVar[str] = "float32"
    batch_dtype: ClassVar[str] = "float32"

    whole_frames_of: str | None = None
    gain: Positive = 1.0
    stored_as: Encoding = "plain"

    def check(self, context: Context) -> None:
        self._leader(context)

    def depends_on(self, context: Context) -> dict[str, Any]:
        leader = self._leader(context)
        return context.audio.description() | {"frames": leader and leader.frames(context)}

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        leader = self._leader(context)

        def compute(inputs: Inputs) -> Array:
            samples = inputs.samples
            if leader is not None:
                samples = leader.frames(context).fill_frames(samples)
            return samples if self.gain == 1 else samples * np.float32(self.gain)

        return compute

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        return read_frames(*file, (), None)

    def _leader(self, context: Context) -> SpectrogramFeature | None:
        name, kind = self.whole_frames_of, SpectrogramFeature
        if name is None:
            return None
        return context.named("whole_frames_of", name, kind, "spectrogram", enabled=False)
