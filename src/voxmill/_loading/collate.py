"""From rows to a batch of NumPy arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from voxmill._base.arrays import Array, Spans
from voxmill._features.audio import waveform_of
from voxmill._features.base import Padded
from voxmill._loading.examples import SAMPLES, Examples
from voxmill._loading.options import Batch, BatchOption
from voxmill._loading.plan import RankBatch
from voxmill._loading.prompts import PROMPT
from voxmill._loading.sizing import Sizing
from voxmill._loading.windows import Windows
from voxmill._recipes.constraints import stacks
from voxmill._recipes.recipe import evaluator_of
from voxmill._store.read_ahead import Share, fetched_together
from voxmill.dsp._framing import FixedFraming
from voxmill.dsp._padding import Recycler, pad_spans, spans_of_rows, stack_frames


class Collator:
    """The maker of batches: it crops, pads, normalises and derives fields. Threads may share it."""

    def __init__(self, examples: Examples, sizing: Sizing, options: Sequence[BatchOption]) -> None:
        dataset, settings = examples.dataset, examples.dataset.settings
        self.examples, self.sizing = examples, sizing
        self._options = [option for option in options if option.has_finish]
        self.stored_fields = [name for name in examples.fields if name in settings.stored]
        # Whether an item must carry its epoch to the collator, for crops, prompts or an option.
        self.is_random = bool(examples.crop or examples.prompts or self._options)
        self._measured = list(dict.fromkeys([*examples.sized_by, *examples.padded]))
        unstored = settings.stored.keys() - dataset.stored_shapes.keys()
        self.step_shapes = {name: settings.stored[name].shape(settings) for name in unstored}
        self.step_shapes |= dataset.stored_shapes
        by_speaker = (name for name, each in settings.stored.items() if each.speaker_scalings())
        self._by_speaker = {name: dataset.speaker_scalings(name) for name in by_speaker}
        self._stacks = {n: count for n, count in stacks(settings).items() if n in examples.fields}
        self._memory = Recycler()
        read = [*examples.padded, *examples.varying]
        if isinstance(dataset, Windows):  # whose lengths come from their values
            read += examples.sized_by
        if any(settings.stored[name].on_the_fly for name in examples.padded):
            read += filter(None, [waveform_of(settings)])
        self.fetched_fields = [name for name in dict.fromkeys(read) if dataset.looks_ahead(name)]

    def expect(self, planned: RankBatch) -> None:
        """Tell the readers in object storage of all the rows that a batch will read."""
        examples, rows = self.examples, planned.rows
        if examples.prompts:
            others = examples.prompts.draw(rows, examples.row_random(rows, planned.epoch))
            rows = np.concatenate([rows, others])
        self.expect_rows(rows)

    def expect_rows(self, rows: Array) -> None:
        for name in self.fetched_fields:
            self.examples.dataset.expect(name, rows)

    def load(self, planned: RankBatch, share: Share | None = None) -> Batch:
        """Make a batch. Without its `share` of a loop's fetching, its fields are fetched now."""
        with share.in_use() if share else self._fetching(partial(self.expect, planned)):
            return self._load(planned)

    def _fetching(self, plan: Callable[[], None]) -> AbstractContextManager[None]:
        return fetched_together(plan).in_use() if self.fetched_fields else nullcontext()

    def _load(self, planned: RankBatch) -> Batch:
        rows, repeated, epoch = planned.rows, planned.repeated, planned.epoch
        return self(rows, np.full(len(rows), repeated), self.examples.compute(rows, epoch), epoch)

    def __call__(
        self, rows: Array, repeated: Array, given: Mapping[str, Sequence[Array]], epoch: int | Array
    ) -> Batch:
        """Make a batch of these rows. Fields that are `given` are not read from the store.

        Those that `Examples.compute` returns must be among them. Each row may have its own `epoch`.
        """
        examples, sizing = self.examples, self.sizing
        longest = 0
        if sizing.limits.shapes:  # fill the batch up with repeats of its own rows
            longest = int(sizing.lengths(rows).max())
            chosen = np.arange(max(len(rows), sizing.capacity(np.array([longest]))[0])) % len(rows)
            repeated = repeated[chosen] | (np.arange(len(chosen)) >= len(rows))
            rows = rows[chosen]
            epoch = epoch[chosen] if isinstance(epoch, np.ndarray) else epoch
            given = {name: [each[i] for i in chosen.tolist()] for name, each in given.items()}
        batch = self._padded(rows, given, epoch, longest) | {"repeated": repeated}
        if examples.prompts:
            others = examples.prompts.draw(rows, examples.row_random(rows, epoch))
            with self._fetching(partial(self.expect_rows, others)):
                computed = examples.compute(others, epoch)
                prompts = self._padded(others, computed, epoch, sizing.longest)
            batch |= {PROMPT + key: value for key, value in prompts.items()}
        return batch

    def _padded(
        self, rows: Array, given: Mapping[str, Sequence[Array]], epoch: int | Array, longest: int
    ) -> Batch:
        """Return these rows' fields, in the shape for a batch with this `longest` length."""
        examples, sizing = self.examples, self.sizing
        dataset, crop = examples.dataset, examples.crop
        batch: Batch = {"id": dataset.ids(rows), "index": rows}
        batch["speaker_id"] = dataset.speaker_ids(rows)
        if dataset.quotas is not None:
            batch["source"] = dataset.sources(rows)
        row_random = examples.row_random(rows, epoch) if self.is_random else None
        whole_lengths = partial(examples.lengths, rows=rows, row_random=row_random)
        if crop and row_random:
            room = crop.room(whole_lengths)
            batch["crop_start"] = crop.starts(room, row_random)
            if crop.short_clips != "reject" and room.min() < crop.frames:
                for name in crop.steps.keys() & examples.padded:
                    whole = given.get(name) or dataset.read(name, rows)
                    given = {**given, name: crop.filled(name, whole, room)}

        lengths, extents = {}, {}
        for name in self._measured:
            if crop and name in crop.silence:
                lengths[name] = whole_lengths(name)  # without the silence that fills it
            elif name in given:
                lengths[name] = np.array([len(values) for values in given[name]], np.int64)
            else:
                lengths[name] = whole_lengths(name)
            if crop and name in crop.steps:
                left = lengths[name] - batch["crop_start"] * crop.steps[name]
                lengths[name] = np.clip(left, 0, examples.fixed[name])
            extents[name] = sizing.extent(name, int(lengths[name].max()), longest)
        padded = {
            name: self._pad(name, batch, given.get(name), lengths[name], extents[name])
            for name in examples.padded
        }

        for name in examples.fields:
            if derived := dataset.settings.derived.get(name):
                along = [lengths[each] for each in derived.axes()]
                shape = derived.own_sizes([extents[each] for each in derived.axes()])
                batch[name] = self._memory.empty((len(rows), *shape), derived.dtype)
                source = derived.reads()
                derived.derive(along, batch[name], padded[source] if source else None)
                batch[f"{name}_lengths"] = derived.own_sizes(along)[0]
            elif dataset.settings.stored[name].is_scalar:
                batch[name] = padded[name].values[:, 0]
            else:
                batch[name], batch[f"{name}_lengths"], _ = padded[name]
                if isinstance(framing := dataset.settings.framings.get(name), FixedFraming):
                    # In a fixed span, the lengths are those of its attention mask.
                    batch[f"{name}_lengths"] = framing.own_counts(whole_lengths(SAMPLES))
        batch |= examples.columns.values(rows)
        if row_random:
            for option in self._options:
                option.finish(batch, row_random)
        for name, count in self._stacks.items():
            batch[name] = stack_frames(batch[name], count)
            batch[f"{name}_lengths"] = batch[f"{name}_lengths"] // count
        return batch

    def _pad(
        self, name: str, batch: Batch, given: Sequence[Array] | None, lengths: Array, extent: int
    ) -> Padded:
        """Copy a stored feature's values, or their crops, into one normalised array."""
        dataset, crop = self.examples.dataset, self.examples.crop
        feature = dataset.settings.stored[name]
        if given is None:
            needed = None
            if crop and name in crop.steps and name not in dataset.settings.framings:
                firsts = batch["crop_start"] * crop.steps[name]
                needed = np.array(
                    [firsts, firsts + (extent if name in crop.silence else lengths)]
                ).T
            spans, shape = dataset.spans(name, batch["index"], needed), self.step_shapes[name]
        else:
            spans, shape = spans_of_rows(given, feature.dtype)
        values = self._memory.empty((len(lengths), extent, *shape), feature.dtype)
        if crop and name in crop.steps:  # only the crops are copied
            skip = batch["crop_start"] * (crop.steps[name] * values.itemsize * math.prod(shape))
            spans = Spans(spans.addresses + skip, spans.sizes - skip, spans.owner)
        scaling: Any = feature.scaling()
        if scaling and (own := self._by_speaker.get(name)):
            scaling = [own.get(speaker, scaling) for speaker in batch["speaker_id"].tolist()]
        is_filled = crop and name in crop.silence  # beyond its length
        copied = np.full(len(lengths), extent) if is_filled else lengths
        pad_spans(spans, copied, values, feature.pad_value, scaling)
        if finish := evaluator_of(dataset.recipe).finisher(name):
            finish(values, lengths)
        return Padded(values.astype(feature.batch_dtype, copy=False), lengths, feature.pad_value)
