"""From rows to a batch of NumPy arrays, and refusing beforehand one that memory could not hold."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array, Spans
from voxmill._base.errors import DataError
from voxmill._features.base import Padded
from voxmill._loading.examples import SAMPLES, Examples
from voxmill._loading.options import Batch, BatchOption
from voxmill._loading.plan import Plan, RankBatch
from voxmill._loading.sizing import Sizing
from voxmill._recipes.recipe import evaluator_of
from voxmill.dsp._framing import FixedFraming
from voxmill.dsp._padding import Recycler, pad_spans, spans_of_rows

_MOST_FOR_AN_OUTLIER = 2**27  # bytes, in a batch that has to be full
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Collator:
    """The maker of batches: it crops, pads, normalises and derives fields. Threads may share it."""

    def __init__(self, examples: Examples, sizing: Sizing, options: Sequence[BatchOption]) -> None:
        dataset, settings = examples.dataset, examples.dataset.settings
        self.examples, self.sizing = examples, sizing
        self._options = [option for option in options if option.has_finish]
        self.stored_fields = [name for name in examples.fields if name in settings.stored]
        # Whether an item must carry its epoch to the collator, for crops or an option.
        self.is_random = bool(examples.crop or self._options)
        self._measured = list(dict.fromkeys([*examples.sized_by, *examples.padded]))
        unstored = settings.stored.keys() - dataset.stored_shapes.keys()
        self._step_shapes = {name: settings.stored[name].shape(settings) for name in unstored}
        self._step_shapes |= dataset.stored_shapes
        by_speaker = (name for name, each in settings.stored.items() if each.speaker_scalings())
        self._by_speaker = {name: dataset.speaker_scalings(name) for name in by_speaker}
        self._memory = Recycler()

    def load(self, planned: RankBatch) -> Batch:
        rows, repeated, epoch = planned
        return self(rows, np.full(len(rows), repeated), self.examples.compute(rows, epoch), epoch)

    def __call__(
        self, rows: Array, repeated: Array, given: Mapping[str, Sequence[Array]], epoch: int | Array
    ) -> Batch:
        """Make a batch of these rows. Fields that are `given` are not read from the store.

        Those that `Examples.compute` returns must be among them. Each row may have its own `epoch`.
        """
        examples, sizing = self.examples, self.sizing
        dataset, crop = examples.dataset, examples.crop
        longest = 0
        if sizing.limits.shapes:  # fill the batch up with repeats of its own rows
            longest = int(sizing.lengths(rows).max())
            chosen = np.arange(max(len(rows), sizing.capacity(np.array([longest]))[0])) % len(rows)
            repeated = repeated[chosen] | (np.arange(len(chosen)) >= len(rows))
            rows = rows[chosen]
            epoch = epoch[chosen] if isinstance(epoch, np.ndarray) else epoch
            given = {name: [each[i] for i in chosen.tolist()] for name, each in given.items()}
        batch: Batch = {"id": dataset.ids(rows), "index": rows, "repeated": repeated}
        batch["speaker_id"] = dataset.speaker_ids(rows)
        if dataset.quotas is not None:
            batch["source"] = dataset.sources(rows)
        row_random = examples.row_random(rows, epoch) if self.is_random else None
        whole_lengths = partial(examples.lengths, rows=rows, row_random=row_random)
        if crop and row_random:
            batch["crop_start"] = crop.starts(whole_lengths, row_random)

        lengths, extents = {}, {}
        for name in self._measured:
            if name in given:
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
            else:
                batch[name], batch[f"{name}_lengths"], _ = padded[name]
                if isinstance(framing := dataset.settings.framings.get(name), FixedFraming):
                    # In a fixed span, the lengths are those of its attention mask.
                    batch[f"{name}_lengths"] = framing.own_counts(whole_lengths(SAMPLES))
        if row_random:
            for option in self._options:
                option.finish(batch, row_random)
        return batch

    def _pad(
        self, name: str, batch: Batch, given: Sequence[Array] | None, lengths: Array, extent: int
    ) -> Padded:
        """Copy a stored feature's values, or their crops, into one normalised array."""
        dataset, crop = self.examples.dataset, self.examples.crop
        feature = dataset.settings.stored[name]
        if given is None:
            spans, shape = dataset.spans(name, batch["index"]), self._step_shapes[name]
        else:
            spans, shape = spans_of_rows(given, feature.dtype)
        values = self._memory.empty((len(lengths), extent, *shape), feature.dtype)
        if crop and name in crop.steps:  # only the crops are copied
            skip = batch["crop_start"] * (crop.steps[name] * values.itemsize * math.prod(shape))
            spans = Spans(spans.addresses + skip, spans.sizes - skip, spans.owner)
        scaling: Any = feature.scaling()
        if scaling and (own := self._by_speaker.get(name)):
            scaling = [own.get(speaker, scaling) for speaker in batch["speaker_id"].tolist()]
        pad_spans(spans, lengths, values, feature.pad_value, scaling)
        if finish := evaluator_of(dataset.recipe).finisher(name):
            finish(values, lengths)
        return Padded(values.astype(feature.batch_dtype, copy=False), lengths, feature.pad_value)

    def check_memory(self, plan: Plan) -> None:
        """Raise DataError, naming the utterance, if a batch would take too much memory."""
        examples, sizing, dataset = self.examples, self.sizing, self.examples.dataset
        room = memory_limit() // 2  # one batch is made while another is in use
        is_wasteful = plan.pads_to_an_outlier and not sizing.pads_all_alike
        most = min(room, _MOST_FOR_AN_OUTLIER) if is_wasteful else room
        lengths = {name: examples.longest(name) for name in examples.sized_by}
        rows = sizing.full_size or plan.largest_size
        if rows * self._row_bytes({name: each.max() for name, each in lengths.items()}) <= most:
            return
        epoch = plan.epoch(0)
        starts, sizes = np.sort(epoch.starts), epoch.sizes[np.argsort(epoch.starts)]
        if sizing.limits.shapes:
            sizes = sizing.capacity(np.maximum.reduceat(sizing.lengths()[epoch.rows], starts))
        longest = {n: np.maximum.reduceat(each[epoch.rows], starts) for n, each in lengths.items()}
        taken = sizes * self._row_bytes(longest)
        worst = int(taken.argmax())
        if taken[worst] <= most:
            return
        members = np.split(epoch.rows, [*starts[worst : worst + 2]])[1].astype(np.int64)
        alone = self._row_bytes({name: each[members] for name, each in lengths.items()})
        culprit = members[[alone.argmax()]]
        seconds = dataset.numbers("samples", culprit)[0] / dataset.settings.audio.rate
        column = "seconds" if seconds else f"{examples.sized_by[0]}_length"
        if taken[worst] > room:
            why = f"more than half of the {2 * room / 1e9:.1f} GB that this process may use"
            fits_alone = alone.max() <= room
            other = "give a lower budget or batch_size" if fits_alone else "load fewer fields"
        else:
            why = "nearly all of it padding, since drop_last and shapes need full batches"
            other = "give a budget such as max_frames"
        raise DataError(
            f"A batch of {int(sizes[worst]):,} with the utterance {dataset.ids(culprit)[0]!r}"
            f"{f' ({seconds:.1f} s)' if seconds else ''} would take {taken[worst] / 1e9:.2f} GB, "
            f"{why}. Leave long ones out with store.filter(max_{column}=...), or {other}."
        )

    def _row_bytes(self, longest: Mapping[str, Any]) -> Any:
        """Estimate a padded row's size in a batch, or in many, from each feature's longest."""
        settings, fixed = self.examples.dataset.settings, self.examples.fixed
        extents = {name: np.float64(fixed.get(name, longest[name])) for name in longest}
        total = np.zeros(np.broadcast_shapes(*map(np.shape, longest.values())))
        for name in self.examples.fields:
            if derived := settings.derived.get(name):
                shape = derived.own_sizes([extents[each] for each in derived.axes()])
                dtype = derived.dtype
            else:
                shape = [extents[name], *self._step_shapes[name]]
                dtype = settings.stored[name].batch_dtype
            total += math.prod(shape) * np.dtype(dtype).itemsize
        return total


def memory_limit() -> int:
    """Return the bytes that this process may use: the machine's, its container's or its own."""
    limits = [2**40]  # where none is known
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
