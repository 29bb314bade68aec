"""From stored rows to training examples: their fields, crops and augmentation, and lengths."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._features.audio import waveform_of
from voxmill._features.base import RowRandom
from voxmill._features.evaluator import Utterance
from voxmill._loading.augment import Augmentation, Speeds
from voxmill._loading.dataset import Dataset
from voxmill._recipes import constraints
from voxmill._recipes.recipe import evaluator_of
from voxmill._recipes.schema import Settings
from voxmill._store.later_releases import require_known

SAMPLES = "samples"  # stands where a feature's name would, for the clip itself
_ALWAYS = ("id", "index", "repeated", "speaker_id", "crop_start")  # in a batch, asked for or not


class Examples:
    """A dataset's rows, as the Loader's `fields`, `augment` and `crop` make them in each epoch.

    `padded` names the stored features whose values a batch needs, and `sized_by` those whose
    lengths decide its shapes. `fixed` has those that every batch pads or cuts to the same length.
    """

    def __init__(self, dataset: Dataset, fields: Any, augment: Any, crop: Any, seed: int) -> None:
        settings = dataset.settings
        self.dataset, self._seed = dataset, seed
        self.fields = _choose_fields(dataset, fields)
        read = [settings.derived[name].reads() for name in self.fields if name in settings.derived]
        used = list(dict.fromkeys([*self.fields, *filter(None, read)]))
        self.padded = [name for name in used if name in settings.stored]
        sized_by = (name for each in self.fields for name in constraints.sized_by(settings, each))
        self.sized_by = list(dict.fromkeys(sized_by))

        self.augmentation = Augmentation(settings, used, augment)
        self.crop = _read_crop(settings, used, crop)
        needed = ["augment"] if augment else []
        if crop is True:
            needed.append("batch.crop_frames")
        if self.crop or self.augmentation.is_on:
            needed += ["audio", *(f"features.{name}" for name in (*used, *dataset.stored_shapes))]
        advice = ", or pass augment=False and crop=False"
        require_known(settings, needed, "crop or augment", advice, keys=False)

        self.varying = [name for name in self.sized_by if settings.stored[name].varies(settings)]
        self._from_waveform = [name for name in self.padded if settings.stored[name].on_the_fly]
        if self.augmentation.table.effects:
            self._from_waveform += [name for name in self.padded if name == waveform_of(settings)]

        if self.crop:
            self.fixed = {name: self.crop.frames * step for name, step in self.crop.steps.items()}
            least = constraints.shortest_clip(settings, self.crop.frames, self.crop.key)
        else:
            self.fixed = constraints.fixed_extents(settings)
            least = constraints.shortest_clip(settings, None, "")
        most = constraints.longest_clip(settings)
        _refuse_clips(dataset, least, np.less, "under", "min")
        _refuse_clips(dataset, most, np.greater, "over", "max")
        # The lengths that follow from a clip's, since the index lacks them or a speed changes them.
        self._framings = settings.framings
        self._from_clip = {SAMPLES, *(n for n in self._framings if settings.stored[n].on_the_fly)}
        self.speeds = None
        if sources := self.augmentation.table.speed_rates(settings.audio.rate):
            bounds = least.samples if least else 1, most.samples if most else 2**62
            self.speeds = Speeds(settings.audio.rate, tuple(sources), *bounds)
            self._from_clip.update(self._framings, filter(None, [waveform_of(settings)]))
            if self.crop:  # no other audio is loaded at another speed, so it limits no crop
                steps = {n: step for n, step in self.crop.steps.items() if n in self._from_clip}
                self.crop = replace(self.crop, steps=steps)

    def longest(self, name: str, rows: Array | None = None) -> Array:
        """Return the most steps that some rows, or all, can have of a feature in any epoch."""
        if self.crop and (name == SAMPLES or name in self.fixed):
            extent = self.fixed.get(name, self.crop.frames * self.crop.hop)
            return np.full(len(self.dataset if rows is None else rows), extent, np.int64)
        if name not in self._from_clip:
            return self.dataset.numbers(f"{name}_length", rows)
        samples = self.dataset.numbers("samples", rows)
        samples = self.speeds.longest(samples) if self.speeds else samples
        return self._framings[name].counts(samples) if name in self._framings else samples

    def lengths(self, name: str, rows: Array, row_random: RowRandom | None) -> Array:
        """Return a feature's lengths in one epoch, before any crop."""
        if name not in self._from_clip:
            return self.dataset.numbers(f"{name}_length", rows)
        samples = self.dataset.numbers("samples", rows)
        if self.speeds and row_random:
            _, samples = self.speeds.draw(samples, row_random)
        return self._framings[name].counts(samples) if name in self._framings else samples

    def row_random(self, rows: Array, epoch: int | Array) -> RowRandom:
        return RowRandom(self.dataset.id_hashes(rows), self._seed, epoch)

    def compute(self, rows: Array, epoch: int) -> dict[str, list[Array]]:
        """Return the values that a store does not hold: those drawn, augmented or on the fly."""
        if not (self.varying or self._from_waveform):
            return {}
        settings = self.dataset.settings
        row_random = self.row_random(rows, epoch)
        values = {
            name: settings.stored[name].draw(settings, self.dataset.read(name, rows), row_random)
            for name in self.varying
        }
        if not self._from_waveform:
            return values
        evaluator = evaluator_of(self.dataset.recipe)
        assert evaluator.waveform is not None
        clips: Iterable[Array] = self.dataset.read(evaluator.waveform, rows)
        if self.augmentation.table.effects:
            clips = self.augmentation.waveforms(list(clips), self.speeds, row_random)
        values.update({name: [] for name in self._from_waveform})
        for samples in clips:
            utterance = Utterance.of_waveform(evaluator, samples)
            for name in self._from_waveform:
                values[name].append(samples if name == evaluator.waveform else utterance[name])
        return values


def _choose_fields(dataset: Dataset, fields: Sequence[str] | str | None) -> tuple[str, ...]:
    asked = [fields] if isinstance(fields, str) else fields
    chosen = dataset.recipe.fields if asked is None else tuple(n for n in asked if n not in _ALWAYS)
    known = dataset.recipe.fields + dataset.settings.hidden
    for name in chosen:
        if name not in known:
            raise UsageError(f"The store has no field {name!r}. {suggest(str(name), known)}")
    return chosen


@dataclass(frozen=True)
class Crop:
    """A random crop of so many `frames`. Frame i goes with the `hop` samples from `i * hop` on."""

    frames: int
    hop: int
    steps: Mapping[str, int]  # the features that are cut, and the steps that each has in a frame
    key: str  # the setting or argument that asks for it

    def starts(self, lengths_of: Callable[[str], Array], row_random: RowRandom) -> Array:
        """Draw each row's first frame, from all that leave every feature a whole crop."""
        room = np.min([lengths_of(name) // step for name, step in self.steps.items()], axis=0)
        choices = np.maximum(room - self.frames, 0) + 1
        return np.asarray(row_random.uniform("crop", 1)[0] * choices, np.int64)


def _read_crop(settings: Settings, used: Collection[str], given: Any) -> Crop | None:
    """Return the crop that the Loader's argument asks for. True asks for the recipe's."""
    key = "batch.crop_frames" if given is True else "crop"
    frames = settings.batch.crop_frames if given is True else given
    if frames is False or frames is None:
        return None
    if not isinstance(frames, Integral) or not 1 <= int(frames) <= 2**31:
        raise UsageError(f"crop is {given!r}, but must be True, False or a number of frames.")
    constraints.check_crop(settings, used, key)
    return Crop(int(frames), constraints.crop_hop(settings), constraints.crop_steps(settings), key)


def _refuse_clips(
    dataset: Dataset, bound: constraints.Bound | None, is_beyond: np.ufunc, side: str, end: str
) -> None:
    """Raise DataError if any clip is beyond a bound."""
    if bound and len(rows := np.flatnonzero(is_beyond(dataset.numbers("samples"), bound.samples))):
        seconds = dataset.numbers("samples", rows[:1])[0] / dataset.settings.audio.rate
        others = f", and so it is with {plural(len(rows) - 1, 'other')}" if len(rows) > 1 else ""
        raise DataError(
            f"The utterance {dataset.ids(rows[:1])[0]!r} lasts {seconds:.3f} s, {side} "
            f"{bound.reason}{others}. Leave such clips out with "
            f"store.filter({end}_samples={bound.samples})."
        )
