"""From rows to a batch of NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from voxmill._features.base import DerivedFeature, FrameFeature, StoredFeature
from voxmill._io.arrays import Array
from voxmill._io.errors import UsageError, suggest
from voxmill._loading.mix import Dataset
from voxmill._loading.padding import fill_padding, pad
from voxmill._loading.sizing import Sizing
from voxmill._recipes.recipe import settings_of

Batch = dict[str, Any]


def choose_fields(dataset: Dataset, fields: Sequence[str] | str | None) -> tuple[str, ...]:
    known = dataset.recipe.fields
    chosen = known if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
    for name in chosen:
        if name not in known:
            raise UsageError(f"The store has no field {name!r}. {suggest(str(name), known)}")
    return chosen


class Collator:
    """Pads, normalises and derives the fields of a batch. It keeps nothing between batches."""

    def __init__(self, dataset: Dataset, fields: tuple[str, ...], sizing: Sizing) -> None:
        self.dataset, self.fields, self._sizing = dataset, fields, sizing
        self._features = dict(settings_of(dataset.recipe).features)
        self.stored = [name for name in fields if isinstance(self._features[name], StoredFeature)]

    def __call__(
        self, rows: Array, repeated: Array, given: Mapping[str, Sequence[Array]] | None = None
    ) -> Batch:
        """Make a batch of these rows. Fields that are `given` are not read from the store."""
        dataset, sizing = self.dataset, self._sizing
        given, longest, chosen = given or {}, 0, np.arange(len(rows))
        if sizing.fixes_shapes:  # fill the batch up with repeats of its own rows
            longest = int(dataset.lookup(sizing.column, rows).max())
            chosen = np.arange(max(len(rows), sizing.capacity(np.array([longest]))[0])) % len(rows)
            repeated = repeated[chosen] | (np.arange(len(chosen)) >= len(rows))
            rows = rows[chosen]
        batch: Batch = {"id": dataset.ids(rows), "index": rows, "repeated": repeated}
        batch["speaker_id"] = dataset.lookup("speaker_id", rows)
        if dataset.quotas is not None:
            batch["source"] = dataset.sources(rows)

        def lengths_of(name: str) -> Array:
            if name in given:
                return np.array([len(values) for values in given[name]], np.int64)[chosen]
            return dataset.lookup(f"{name}_length", rows)

        for name in self.fields:
            feature = self._features[name]
            axes = feature.axes() if isinstance(feature, DerivedFeature) else (name,)
            lengths = [lengths_of(axis) for axis in axes]
            extents = [
                sizing.extent(axis, int(each.max()), longest)
                for axis, each in zip(axes, lengths, strict=True)
            ]
            if isinstance(feature, DerivedFeature):
                batch[name] = _derive(feature, lengths, extents)
            elif isinstance(feature, StoredFeature):
                arrays = (
                    [given[name][i] for i in chosen.tolist()]
                    if name in given
                    else dataset.read(name, rows)
                )
                batch[name] = _stack(feature, arrays, lengths[0], extents[0])
            batch[f"{name}_lengths"] = lengths[0]
        return batch


def _stack(feature: StoredFeature, arrays: Sequence[Array], lengths: Array, extent: int) -> Array:
    padded = pad(arrays, feature.batch_dtype, extent)
    disturbed = False
    if isinstance(feature, FrameFeature) and feature.normalise:
        feature.normalise_in_place(padded)
        disturbed = not feature.zero_is_missing
    if disturbed or feature.pad_value:
        fill_padding(padded, lengths, feature.pad_value)
    return padded


def _derive(feature: DerivedFeature, lengths: list[Array], extents: list[int]) -> Array:
    out = np.zeros((len(lengths[0]), *extents), np.float32)
    for values, *own in zip(out, *(each.tolist() for each in lengths), strict=True):
        feature.derive(tuple(own), values)
    return out
