"""From rows to a batch of NumPy arrays."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, suggest
from voxmill._features.base import DerivedFeature, Feature, StoredFeature
from voxmill._features.batching import Padded, RowRandom
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._loading.mix import Dataset
from voxmill._loading.sizing import Sizing
from voxmill._loading.spec_augment import spec_augment
from voxmill._loading.variation import Variation
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill.dsp._padding import Recycler, pad_spans, spans_of_rows

Batch = dict[str, Any]
_ALWAYS = ("id", "index", "repeated", "speaker_id", "crop_start")


def choose_fields(dataset: Dataset, fields: Sequence[str] | str | None) -> tuple[str, ...]:
    usual = dataset.recipe.fields
    known = usual + settings_of(dataset.recipe).hidden
    chosen = usual if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
    chosen = tuple(name for name in chosen if name not in _ALWAYS)
    for name in chosen:
        if name not in known:
            raise UsageError(f"The store has no field {name!r}. {suggest(str(name), known)}")
    return chosen


def axes_of(dataset: Dataset, fields: tuple[str, ...]) -> list[str]:
    """Name the stored features whose lengths decide the shapes of these fields."""
    features = settings_of(dataset.recipe).features
    return list(dict.fromkeys(axis for name in fields for axis in _axes(name, features[name])))


def features_read(dataset: Dataset, fields: tuple[str, ...]) -> list[str]:
    """Name the fields, and the other features whose values they are derived from."""
    features = settings_of(dataset.recipe).features
    derived = [each for name in fields if isinstance(each := features[name], DerivedFeature)]
    return list(dict.fromkeys([*fields, *filter(None, (each.reads() for each in derived))]))


class Collator:
    """Pads, normalises and derives the fields of a batch. Threads may share it."""

    def __init__(
        self,
        dataset: Dataset,
        fields: tuple[str, ...],
        sizing: Sizing,
        variation: Variation,
        seed: int,
    ) -> None:
        self.dataset, self.fields, self.variation = dataset, fields, variation
        self._sizing, self._seed = sizing, seed
        self._settings, evaluator = settings_of(dataset.recipe), evaluator_of(dataset.recipe)
        features, computable = self._settings.features, evaluator.computable
        stored = dataset.views[0].snapshot.manifest.features
        self._widths = {
            name: stored[name].shape if name in stored else feature.shape(self._settings)
            for name, feature in computable.items()
        }
        self.stored = [name for name in fields if name in computable]
        self.axes = axes_of(dataset, fields)
        self._varying = {
            name: feature
            for name, feature in computable.items()
            if name in self.axes and feature.varies(self._settings)
        }
        self._from_waveform = [
            name
            for name in features_read(dataset, fields)
            if name in computable
            and (computable[name].on_the_fly or (variation.effects and name == evaluator.waveform))
        ]
        spectrograms = [name for name in fields if isinstance(features[name], SpectrogramFeature)]
        self._augmented = (
            list(dict.fromkeys(spectrograms)) if variation.augment.spec_augment else []
        )
        own = (name for name, feature in computable.items() if feature.speaker_scalings())
        self._by_speaker = {name: dataset.speaker_scalings(name) for name in own}
        self._memory = Recycler()

    @property
    def is_random(self) -> bool:
        """Whether a row differs from epoch to epoch."""
        return bool(self.variation or self._varying)

    def batch_bytes(self, rows: Any, longest: Mapping[str, Any]) -> Any:
        """Reckon the size of a batch, or of many, from its rows and the longest of each axis."""
        extents = {n: np.float64(self.variation.lengths.fixed.get(n, longest[n])) for n in longest}
        each = np.zeros(np.broadcast_shapes(*map(np.shape, longest.values())))
        for name in self.fields:
            feature = self._settings.features[name]
            if isinstance(feature, DerivedFeature):
                shape, dtype = (
                    feature.own_sizes([extents[n] for n in feature.axes()]),
                    feature.dtype,
                )
            else:
                assert isinstance(feature, StoredFeature)
                shape, dtype = [extents[name], *self._widths[name]], feature.batch_dtype
            each += math.prod(shape) * np.dtype(dtype).itemsize
        return each * rows

    def draw(self, rows: Array, epoch: int) -> dict[str, Sequence[Array]]:
        """Return the values that a store does not hold: those drawn, augmented or computed anew."""
        if not (self._varying or self._from_waveform):
            return {}
        row_random = self._row_random(rows, epoch)
        drawn: dict[str, Sequence[Array]] = {
            name: feature.draw(self._settings, self.dataset.read(name, rows), row_random)
            for name, feature in self._varying.items()
        }
        return drawn | (self._compute(rows, row_random) if self._from_waveform else {})

    def _row_random(self, rows: Array, epoch: int | Array) -> RowRandom:
        return RowRandom(self.dataset.id_hashes(rows), self._seed, epoch)

    def _compute(self, rows: Array, row_random: RowRandom) -> dict[str, Sequence[Array]]:
        evaluator, effects = evaluator_of(self.dataset.recipe), self.variation.effects
        assert evaluator.waveform is not None
        clips = self.dataset.read(evaluator.waveform, rows)
        computed: dict[str, list[Array]] = {name: [] for name in self._from_waveform}
        for samples in effects(clips, row_random) if effects else clips:
            utterance = Utterance.of_waveform(evaluator, samples)
            for name, values in computed.items():
                values.append(samples if name == evaluator.waveform else utterance[name])
        return dict(computed)

    def __call__(
        self,
        rows: Array,
        repeated: Array,
        given: Mapping[str, Sequence[Array]],
        epoch: int | Array = 0,
    ) -> Batch:
        """Make a batch of these rows. Fields that are `given` are not read from the store.

        Those that `draw` returns must be among them. Each row may have an `epoch` of its own.
        """
        dataset, sizing, variation = self.dataset, self._sizing, self.variation
        longest = 0
        if sizing.fixes_shapes:  # fill the batch up with repeats of its own rows
            longest = int(sizing.lengths(rows).max())
            chosen = np.arange(max(len(rows), sizing.capacity(np.array([longest]))[0])) % len(rows)
            repeated = repeated[chosen] | (np.arange(len(chosen)) >= len(rows))
            rows, epoch = rows[chosen], epoch[chosen] if isinstance(epoch, np.ndarray) else epoch
            given = {name: [each[i] for i in chosen.tolist()] for name, each in given.items()}
        batch: Batch = {"id": dataset.ids(rows), "index": rows, "repeated": repeated}
        batch["speaker_id"] = dataset.lookup("speaker_id", rows)
        if dataset.quotas is not None:
            batch["source"] = dataset.sources(rows)
        row_random, crop = self._row_random(rows, epoch) if variation else None, variation.crop
        whole = partial(variation.lengths.drawn, rows=rows, row_random=row_random)
        if crop and row_random:
            batch["crop_start"] = crop.starts(whole, row_random)
        starts: Any = batch.get("crop_start")

        @cache
        def size(name: str) -> tuple[Array, int]:
            """Return a stored feature's lengths, and what it is padded to."""
            if name in given:
                lengths = np.array([len(values) for values in given[name]], np.int64)
            else:
                lengths = whole(name)
            if crop and name in crop.steps:
                lengths = crop.lengths(name, lengths, starts)
            return lengths, sizing.extent(name, int(lengths.max()), longest)

        @cache
        def padded(name: str) -> Padded:
            return self._pad(name, rows, given.get(name), starts, *size(name))

        for name in self.fields:
            feature = self._settings.features[name]
            if isinstance(feature, DerivedFeature):
                lengths, extents = zip(*map(size, feature.axes()), strict=True)
                values = self._memory.empty((len(rows), *feature.own_sizes(extents)), feature.dtype)
                source = feature.reads()
                feature.derive(lengths, values, padded(source) if source else None)
                batch[name], batch[f"{name}_lengths"] = values, feature.own_sizes(lengths)[0]
            else:
                batch[name], own, _ = padded(name)
                batch[f"{name}_lengths"] = variation.lengths.reported(name, own, rows, row_random)
        for name in self._augmented:
            assert row_random is not None
            spec_augment(batch[name], batch[f"{name}_lengths"], variation.augment, row_random)
        return batch

    def _pad(
        self,
        name: str,
        rows: Array,
        given: Sequence[Array] | None,
        starts: Any,
        lengths: Array,
        extent: int,
    ) -> Padded:
        """Copy a feature's values, or its crops at `starts`, into one array."""
        feature, crop = self._settings.features[name], self.variation.crop
        assert isinstance(feature, StoredFeature)
        if given is None:
            spans, width = self.dataset.spans(name, rows), self._widths[name]
        else:
            spans, width = spans_of_rows(given, feature.dtype)
        values = self._memory.empty((len(rows), extent, *width), feature.dtype)
        if crop and name in crop.steps:
            spans = crop.spans(name, spans, starts, values.itemsize * math.prod(width))
        scaling, own = feature.scaling(), self._by_speaker.get(name)
        pad_spans(spans, lengths, values, feature.pad_value, None if own else scaling)
        if own and scaling:
            speakers = self.dataset.lookup("speaker_id", rows).tolist()
            for row, length, speaker in zip(values, lengths.tolist(), speakers, strict=True):
                row[:length] = own.get(speaker, scaling).apply(row[:length])
        if finish := evaluator_of(self.dataset.recipe).finisher(name):
            finish(values, lengths)
        return Padded(values.astype(feature.batch_dtype, copy=False), lengths, feature.pad_value)


def _axes(name: str, feature: Feature) -> tuple[str, ...]:
    return feature.axes() if isinstance(feature, DerivedFeature) else (name,)
