"""From stored rows to training examples: their fields, crops and augmentation, and lengths."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._features.audio import waveform_of
from voxmill._features.base import RowRandom
from voxmill._features.evaluator import Utterance
from voxmill._loading.augment import Augmentation, Speeds
from voxmill._loading.columns import Columns
from voxmill._loading.crops import read_crop
from voxmill._loading.dataset import Dataset
from voxmill._loading.lengths import Conversion, Measure
from voxmill._loading.prompts import PROMPT, Prompts
from voxmill._recipes import constraints
from voxmill._recipes.recipe import evaluator_of
from voxmill._store.later_releases import require_known

SAMPLES = "samples"  # stands where a feature's name would, for the clip itself
_ALWAYS = ("id", "index", "repeated", "speaker_id", "crop_start")  # in a batch, asked for or not


class Examples:
    """A dataset's rows, as the Loader's `fields`, `augment`, `crop` and `prompt` make them.

    `fields` names the features that are asked for, and `sequences` has the axis of each that varies
    in length. `padded` names the stored features whose values a batch needs, and `sized_by` those
    whose lengths decide its shapes. `fixed` has those that every batch pads or cuts to one length.
    """

    def __init__(
        self,
        dataset: Dataset,
        fields: Any,
        augment: Any,
        crop: Any,
        seed: int,
        *,
        short_clips: Any = None,
        prompt: Any = None,
    ) -> None:
        settings = dataset.settings
        self.dataset, self._seed = dataset, seed
        self.fields, columns = _choose_fields(dataset, fields, prompt is not None)
        self.columns = Columns(dataset, columns)
        self.prompts = None if prompt is None else Prompts(dataset, prompt)
        read = [settings.derived[name].reads() for name in self.fields if name in settings.derived]
        used = list(dict.fromkeys([*self.fields, *filter(None, read)]))
        self.padded = [name for name in used if name in settings.stored]
        sized_by = (name for each in self.fields for name in constraints.sized_by(settings, each))
        self.sized_by = list(dict.fromkeys(sized_by))
        axes = {
            name: settings.axes[constraints.sized_by(settings, name)[0]] for name in self.fields
        }
        self.sequences = {name: axis for name, axis in axes.items() if axis.counts != "fixed"}

        self.augmentation = Augmentation(settings, used, augment)
        self.crop = read_crop(dataset.recipe, used, crop, short_clips)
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
            frames = self.crop.frames if self.crop.short_clips == "reject" else 1
            least = constraints.shortest_clip(settings, frames, self.crop.key)
        else:
            self.fixed = constraints.fixed_extents(settings)
            least = constraints.shortest_clip(settings, None, "")
        most = constraints.longest_clip(settings)
        can_fill = self.crop and self.crop.short_clips == "reject"
        other = ", or pass short_clips='pad' or 'loop'" if can_fill else ""
        _refuse_clips(dataset, least, np.less, "under", "min", other)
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

    def longest(self, name: str, rows: Array) -> Array:
        """Return the most steps that some rows can have of a feature in any epoch."""
        measure = self._measure(name, rows)
        return measure.convert(measure.column)

    def measure(self, name: str) -> Measure:
        """Return what `longest` would for all rows, without working it out for each."""
        return self._measure(name, None)

    def _measure(self, name: str, rows: Array | None) -> Measure:
        if self.crop and (name == SAMPLES or name in self.fixed):
            extent = self.fixed.get(name, self.crop.frames * self.crop.hop)
            return Measure(np.broadcast_to(extent, len(self.dataset if rows is None else rows)))
        if name not in self._from_clip:
            return Measure(self.dataset.numbers(f"{name}_length", rows))
        steps: list[Conversion] = [self.speeds.longest] if self.speeds else []
        if name in self._framings:
            steps.append(self._framings[name].counts)
        return Measure(self.dataset.numbers("samples", rows), tuple(steps))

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

    def compute(self, rows: Array, epoch: int | Array) -> dict[str, list[Array]]:
        """Return the values that a store does not hold: those drawn, augmented or on the fly."""
        if not (self.varying or self._from_waveform):
            return {}
        if isinstance(epoch, np.ndarray):  # as the prompts of PyTorch's items have
            alone = [self.compute(rows[[at]], own) for at, own in enumerate(epoch.tolist())]
            return {name: [each[name][0] for each in alone] for name in alone[0]}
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


def _choose_fields(
    dataset: Dataset, fields: Any, has_prompts: bool
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the features that are asked for, and the columns by their keys in a batch."""
    given = dataset.recipe.fields if fields is None else fields
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"fields is {fields!r}, but must be a list of names.")
    asked = list(dict.fromkeys(names))
    features = dataset.recipe.fields + dataset.settings.hidden
    chosen = tuple(name for name in asked if name in features)
    keys = {*_ALWAYS, *(f"{name}_lengths" for name in chosen)}
    if dataset.quotas:
        keys.add("source")
    of_prompts = {PROMPT + name for name in (*keys, *asked)} if has_prompts else set()
    if clashing := of_prompts.intersection(chosen):
        raise UsageError(
            f"prompt would overwrite the feature {min(clashing)}. Leave it out of fields, or "
            "rename it."
        )
    taken = (keys | of_prompts).difference(chosen)
    own = [name for name in dataset.column_names if name not in ("id", "speaker_id")]
    columns = {f"corpus_{name}": name for name in own} | {name: name for name in own}
    for name in asked:
        if name in taken and name in own:
            raise UsageError(
                f"fields has {name!r}, which is both a column and a batch's own key. Ask for "
                f"'corpus_{name}' to get the column, or leave it out to get the other."
            )
        if name not in (*features, *columns, *taken):
            first = dataset.ids(np.array([0]))[0]
            raise UsageError(
                f"The store has no field {name!r}: neither {first!r} nor any other row has such a "
                f"feature or column. {suggest(name, [*features, *own])} To add a column, prepare "
                "with --join."
            )
    return chosen, {name: columns[name] for name in asked if name not in (*chosen, *taken)}


def _refuse_clips(
    dataset: Dataset,
    bound: constraints.Bound | None,
    is_beyond: np.ufunc,
    side: str,
    end: str,
    other: str = "",
) -> None:
    """Raise DataError if any clip is beyond a bound."""
    if not bound:
        return
    samples = dataset.numbers("samples")
    if is_beyond(int(samples.min() if end == "min" else samples.max()), bound.samples):
        rows = np.flatnonzero(is_beyond(samples, bound.samples))
        seconds = dataset.numbers("samples", rows[:1])[0] / dataset.settings.audio.rate
        others = f", and so it is with {plural(len(rows) - 1, 'other')}" if len(rows) > 1 else ""
        raise DataError(
            f"The utterance {dataset.ids(rows[:1])[0]!r} lasts {seconds:.3f} s, {side} "
            f"{bound.reason}{others}. Leave such clips out with "
            f"store.filter({end}_samples={bound.samples}){other}."
        )
