"""Random crops, in which frame i belongs to the samples from `i * hop` up to the next frame's."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from voxmill._base.arrays import Array, Spans
from voxmill._features.batching import RowRandom
from voxmill._recipes.constraints import check_crop, crop_hop, crop_steps
from voxmill._recipes.schema import Settings


@dataclass(frozen=True)
class Crop:
    """`steps` has the features that are cut, and the values that each has in one frame."""

    frames: int
    hop: int
    steps: Mapping[str, int]
    key: str  # the setting or argument that asks for it

    @classmethod
    def of(cls, settings: Settings, frames: int, key: str, used: Collection[str]) -> "Crop":
        check_crop(settings, used, key)
        return cls(frames, crop_hop(settings), crop_steps(settings), key)

    def extents(self) -> dict[str, int]:
        return {name: self.frames * step for name, step in self.steps.items()}

    def starts(self, lengths_of: Callable[[str], Array], row_random: RowRandom) -> Array:
        """Draw each row's first frame, from all that leave every feature a whole crop."""
        room = np.min([lengths_of(name) // step for name, step in self.steps.items()], axis=0)
        choices = np.maximum(room - self.frames, 0) + 1
        return np.asarray(row_random.uniform("crop", 1)[0] * choices, np.int64)

    def lengths(self, name: str, whole: Array, starts: Array) -> Array:
        """Return what the crop has of rows with these lengths."""
        step = self.steps[name]
        return np.asarray(np.clip(whole - starts * step, 0, self.frames * step))

    def spans(self, name: str, whole: Spans, starts: Array, value_bytes: int) -> Spans:
        """Move spans on to the crops' starts, so that only the crops are copied."""
        skipped = starts * (self.steps[name] * value_bytes)
        return Spans(whole.addresses + skipped, whole.sizes - skipped, whole.owner)
