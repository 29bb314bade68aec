"""Random crops of one length, and what becomes of a clip that is shorter."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._features.base import RowRandom
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import spectrograms_of
from voxmill._recipes import constraints
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill._recipes.schema import ShortClips


@dataclass(frozen=True)
class Crop:
    """A random crop of so many `frames`. Frame i goes with the `hop` samples from `i * hop` on."""

    frames: int
    hop: int
    steps: Mapping[str, int]  # the features that are cut, and the steps that each has in a frame
    key: str  # the setting or argument that asks for it
    short_clips: ShortClips
    silence: Mapping[str, Any]  # what each feature's short rows are padded with, if they are

    def room(self, lengths_of: Callable[[str], Array]) -> Array:
        """Count the whole frames that each row has of every feature."""
        counts = [lengths_of(name) // step for name, step in self.steps.items()]
        return np.asarray(np.min(counts, axis=0))

    def starts(self, room: Array, row_random: RowRandom) -> Array:
        """Draw each row's first frame, from all that leave it a whole crop."""
        choices = np.maximum(room - self.frames, 0) + 1
        return np.asarray(row_random.uniform("crop", 1)[0] * choices, np.int64)

    def filled(self, name: str, rows: Sequence[Array], room: Array) -> list[Array]:
        """Return a feature's rows, with those that are shorter than the crop made as long."""
        step, filled = self.steps[name], list(rows)
        extent = self.frames * step
        for at in np.flatnonzero(room < self.frames).tolist():
            values = rows[at][:extent]
            if self.short_clips == "loop":  # whole frames, so that the features stay in step
                filled[at] = values[np.arange(extent) % (room[at] * step)]
            else:
                filled[at] = np.empty((extent, *values.shape[1:]), values.dtype)
                filled[at][: len(values)], filled[at][len(values) :] = values, self.silence[name]
        return filled


def read_crop(recipe: Recipe, used: Collection[str], given: Any, short_clips: Any) -> Crop | None:
    """Return the crop that the Loader's arguments ask for. True and None ask for the recipe's."""
    settings = settings_of(recipe)
    short_clips = settings.batch.short_clips if short_clips is None else short_clips
    if short_clips not in get_args(ShortClips):
        raise UsageError(f"short_clips is {short_clips!r}, but must be 'pad', 'loop' or 'reject'.")
    key = "batch.crop_frames" if given is True else "crop"
    frames = settings.batch.crop_frames if given is True else given
    if frames is False or frames is None:
        return None
    if not isinstance(frames, Integral) or not 1 <= int(frames) <= 2**31:
        raise UsageError(f"crop is {given!r}, but must be True, False or a number of frames.")
    constraints.check_crop(settings, used, key, int(frames))
    steps = constraints.crop_steps(settings)
    silence = _silence(recipe, steps.keys() & used) if short_clips == "pad" else {}
    return Crop(int(frames), constraints.crop_hop(settings), steps, key, short_clips, silence)


def _silence(recipe: Recipe, names: Collection[str]) -> dict[str, Any]:
    """Return a step of silence for each feature. A log spectrogram's is far from 0."""
    settings = settings_of(recipe)
    samples = np.zeros(4 * max((each.span for each in settings.framings.values()), default=0), "f4")
    utterance = Utterance.of_waveform(evaluator_of(recipe), samples)
    return {name: utterance[name][0] if name in spectrograms_of(settings) else 0 for name in names}
