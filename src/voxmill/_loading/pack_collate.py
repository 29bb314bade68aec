"""From packs of rows to a batch, in which each step knows its example and its position there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._loading.budgets import Limits
from voxmill._loading.collate import Collator
from voxmill._loading.examples import Examples
from voxmill._loading.options import Batch, BatchOption
from voxmill._loading.packing import Packing
from voxmill._loading.plan import RankBatch
from voxmill._loading.prompts import PROMPT
from voxmill._loading.sizing import Sizing
from voxmill._recipes.constraints import sized_by


class PackCollator(Collator):
    """The maker of packed batches. It makes the examples as any batch has them, and joins them."""

    def __init__(
        self, examples: Examples, limits: Limits, options: Sequence[BatchOption], packing: Packing
    ) -> None:
        unpadded = Sizing(examples, Limits(batch_size=1), (), examples.sized_by)
        super().__init__(examples, unpadded, options)
        self._limits, self._packing = limits, packing
        prefixes = ("", PROMPT) if examples.prompts else ("",)
        self._sequences = {each + name: name for name in examples.sequences for each in prefixes}

    def _load(self, planned: RankBatch) -> Batch:
        rows = planned.rows
        packs = _Packs(np.array([len(rows)]) if planned.packs is None else planned.packs)
        # Examples are made with others of their size, so that none is padded far on the way.
        classes = np.frexp(self._packing.lengths[rows])[1] // 2
        groups = [np.flatnonzero(classes == each) for each in np.unique(classes)]
        parts = [Collator._load(self, planned._replace(rows=rows[each])) for each in groups]
        places = np.argsort(np.concatenate(groups))  # of each example, among the parts'

        def gathered(key: str) -> Any:
            if isinstance(parts[0][key], list):
                cells = [cell for part in parts for cell in part[key]]
                return [cells[place] for place in places]
            return np.concatenate([part[key] for part in parts])[places]

        batch: Batch = {"repeated": np.full(len(packs.sizes), planned.repeated)}
        for key in parts[0]:
            if key in self._sequences:
                padded = [(group, part[key]) for group, part in zip(groups, parts, strict=True)]
                batch |= self._joined(key, padded, gathered(f"{key}_lengths"), packs)
            elif key not in batch:
                batch[key] = packs.by_example(gathered(key), is_length=key.endswith("_lengths"))
        return batch

    def _joined(
        self, key: str, padded: list[tuple[Array, Array]], lengths: Array, packs: "_Packs"
    ) -> Batch:
        """Lay a field's examples end to end. `padded` has some examples' numbers, and values."""
        settings, name = self.examples.dataset.settings, self._sequences[key]
        totals = np.add.reduceat(lengths, packs.firsts)
        starts = np.cumsum(lengths) - lengths
        starts -= starts[packs.firsts][packs.pack]
        longest = self._limits.round_up(sized_by(settings, name)[0], int(totals.max()))
        shape = len(totals), self._packing.widths.get(key, longest)
        pad_value = getattr(settings.features[name], "pad_value", 0)
        values = np.full((*shape, *padded[0][1].shape[2:]), pad_value, padded[0][1].dtype)
        segment_ids, positions = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for examples, part in padded:
            row, step = np.nonzero(np.arange(part.shape[1]) < lengths[examples, None])
            example = examples[row]
            at = packs.pack[example], starts[example] + step
            values[at], positions[at] = part[row, step], step
            segment_ids[at] = packs.place[example] + 1
        return {
            key: values,
            f"{key}_lengths": totals,
            f"{key}_segment_ids": segment_ids,
            f"{key}_positions": positions,
        }


class _Packs:
    """A batch's packs, of so many examples each: every example's `pack`, and its `place` there."""

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.firsts = sizes, np.cumsum(sizes) - sizes
        self.pack = np.repeat(np.arange(len(sizes)), sizes)
        self.place = np.arange(len(self.pack)) - self.firsts[self.pack]

    def by_example(self, values: Array | list[Any], *, is_length: bool) -> Array | list[list[Any]]:
        """Arrange a value for each example by pack. Ids are padded with -1, and the rest with 0."""
        if isinstance(values, list):
            bounds = zip(self.firsts, self.firsts + self.sizes, strict=True)
            return [values[start:end] for start, end in bounds]
        padding = -1 if values.dtype.kind == "i" and not is_length else 0
        shape = len(self.sizes), self.sizes.max(), *values.shape[1:]
        arranged = np.full(shape, padding, values.dtype)
        arranged[self.pack, self.place] = values
        return arranged
