"""How long rows are in a batch, without reading any feature."""

from collections.abc import Callable
from functools import partial

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._features.audio import waveform_of
from voxmill._features.batching import RowRandom
from voxmill._loading.crops import Crop
from voxmill._loading.mix import Dataset
from voxmill._loading.speeds import Speeds
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.constraints import Bound, fixed_extents, framings, longest_clip, shortest_clip
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill.dsp._framing import FixedFraming

SAMPLES = "samples"  # stands where a feature's name would, for the clip itself


class Lengths:
    """The index's lengths, as speeds and crops change them, and those of unstored features.

    `fixed` has the features that every batch pads or cuts to the same length.
    """

    def __init__(self, dataset: Dataset, augment: AugmentSettings, crop: Crop | None) -> None:
        settings = settings_of(dataset.recipe)
        self._dataset, self.crop, self._framings = dataset, crop, framings(settings)
        self.fixed = crop.extents() if crop else fixed_extents(settings)
        least = shortest_clip(settings, *((crop.frames, crop.key) if crop else (None, "")))
        most = longest_clip(settings)
        _refuse_misfits(dataset, least, most)
        self.speeds = None
        if sources := augment.speed_rates(settings.audio.rate):
            bounds = least.samples if least else 1, most.samples if most else 2**62
            self.speeds = Speeds(settings.audio.rate, tuple(sources), *bounds)
        self._as_samples = {SAMPLES, waveform_of(settings)} if self.speeds else {SAMPLES}
        stored = evaluator_of(dataset.recipe).features
        self._counted = {name for name in self._framings if self.speeds or name not in stored}

    def longest(self, name: str, rows: Array | None = None) -> Array:
        """Return the most that some rows, or all, can have of a feature in any epoch."""
        dataset = self._dataset
        column = dataset.numbers if rows is None else partial(dataset.lookup, positions=rows)
        if self.crop and (name == SAMPLES or name in self.fixed):
            extent = self.fixed.get(name, self.crop.frames * self.crop.hop)
            return np.full(len(dataset if rows is None else rows), extent, np.int64)
        return self._measure(name, column, self.speeds.longest if self.speeds else np.asarray)

    def drawn(self, name: str, rows: Array, row_random: RowRandom | None) -> Array:
        """Return a feature's lengths on one occasion, before any crop."""

        def at_speed(samples: Array) -> Array:
            return (
                self.speeds.draw(samples, row_random)[1] if self.speeds and row_random else samples
            )

        return self._measure(name, partial(self._dataset.lookup, positions=rows), at_speed)

    def reported(self, name: str, own: Array, rows: Array, row_random: RowRandom | None) -> Array:
        """Return a batch's lengths: a feature's `own`, or in a fixed span its attention mask's."""
        if isinstance(framing := self._framings.get(name), FixedFraming):
            return framing.own_counts(self.drawn(SAMPLES, rows, row_random))
        return own

    def _measure(
        self, name: str, column: Callable[[str], Array], at_speed: Callable[[Array], Array]
    ) -> Array:
        if name in self._as_samples:
            return at_speed(column("samples"))
        if name in self._counted:
            return self._framings[name].counts(at_speed(column("samples")))
        return column(f"{name}_length")


def _refuse_misfits(dataset: Dataset, least: Bound | None, most: Bound | None) -> None:
    rate = dataset.recipe["audio.rate"] if least or most else 0
    for bound, outside, side, end in (
        (least, np.less, "under", "min"),
        (most, np.greater, "over", "max"),
    ):
        if bound is None:
            continue
        samples = dataset.numbers("samples")
        if len(misfits := np.flatnonzero(outside(samples, bound.samples))):
            others = f", and so it is with {plural(len(misfits) - 1, 'other')}" * (len(misfits) > 1)
            raise DataError(
                f"The utterance {dataset.ids(misfits[:1])[0]!r} lasts "
                f"{samples[misfits[0]] / rate:.3f} s, {side} {bound.reason}{others}. Leave such "
                f"clips out with store.filter({end}_samples={bound.samples})."
            )
