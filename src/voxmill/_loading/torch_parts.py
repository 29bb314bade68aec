"""A dataset, batch sampler and collate function for PyTorch's own `DataLoader`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from voxmill._loading.collation import Batch, Collator
from voxmill._loading.deal import Hand
from voxmill._loading.frameworks import converter
from voxmill._loading.schedule import Schedule
from voxmill._recipes.recipe import settings_of
from voxmill._store.row import position_in


class _Index(int):
    """A row's index, with the epoch that it is drawn for and whether it only fills a step."""

    epoch = 0
    repeated = False


class Items:
    """A map-style dataset. An item is a dict of a row's raw stored fields, as its own arrays."""

    def __init__(self, collator: Collator) -> None:
        self._collator, self._dataset = collator, collator.dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        position = position_in(len(self), index)
        row = self._dataset.row(position)
        known = index if isinstance(index, _Index) else _Index(position)
        drawn = self._collator.draw(np.array([position]), known.epoch)
        fields = {name: row[name].copy() for name in self._collator.stored if name not in drawn}
        fields |= {name: np.require(values, requirements="W") for name, (values,) in drawn.items()}
        if self._collator.variation:  # crops and masks are drawn as items are collated
            fields["_epoch"] = known.epoch
        return {"id": row["id"], "index": position, "repeated": known.repeated, **fields}


class BatchSampler:
    """Yields lists of indexes. It shares its loader's epoch and state."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Iterator[list[int]]:
        return self._schedule.follow(lambda hands: (_indexes(hand) for hand in hands))

    @property
    def sampler(self) -> "BatchSampler":
        """Trainers look for `set_epoch` at `batch_sampler.sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._schedule.set_epoch(epoch)


def _indexes(hand: Hand) -> list[int]:
    indexes = [_Index(row) for row in hand.rows]
    for index in indexes:
        index.epoch, index.repeated = hand.epoch, hand.repeated
    return list(indexes)


class Collate:
    """Makes a list of items into the batch that the loader would give, as tensors."""

    def __init__(self, collator: Collator) -> None:
        self._collator = collator

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> Batch:
        rows = np.array([item["index"] for item in items], np.int64)
        repeated = np.array([item["repeated"] for item in items])
        names = [
            name for name in settings_of(self._collator.dataset.recipe).features if name in items[0]
        ]
        given = {name: [np.asarray(item[name]) for item in items] for name in names}
        batch = self._collator(rows, repeated, given, int(items[0].get("_epoch", 0)))
        return converter("torch").ahead(batch)
