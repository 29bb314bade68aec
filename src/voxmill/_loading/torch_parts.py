"""A dataset, batch sampler and collate function for PyTorch's own `DataLoader`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from voxmill._base.errors import UsageError
from voxmill._loading import callers
from voxmill._loading.collation import Batch, Collator
from voxmill._loading.deal import RankBatch
from voxmill._loading.frameworks import converter
from voxmill._loading.readings import Readings
from voxmill._loading.schedule import Schedule
from voxmill._recipes.recipe import settings_of
from voxmill._store.row import position_in


class _Index(int):
    """A row's index, with the epoch that it is drawn for and whether it only fills a step."""

    epoch = 0
    repeated = False


class Items:
    """A map-style dataset. An item is a dict of a row's raw stored fields, as its own arrays."""

    def __init__(self, collator: Collator, schedule: Schedule) -> None:
        self._collator, self._dataset, self.schedule = collator, collator.dataset, schedule
        self._readings = None
        if collator.is_random:
            self._readings = Readings(len(self))
            schedule.tell(self._readings.move_to)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        position = position_in(len(self), index)
        row = self._dataset.row(position)
        if not isinstance(index, _Index):
            index = _Index(position)
            index.epoch = self._readings.epoch_of(position) if self._readings else 0
        drawn = self._collator.draw(np.array([position]), index.epoch)
        fields = {name: row[name].copy() for name in self._collator.stored if name not in drawn}
        fields |= {name: np.require(values, requirements="W") for name, (values,) in drawn.items()}
        if self._collator.variation:  # crops and masks are drawn as items are collated
            fields["_epoch"] = index.epoch
        return {"id": row["id"], "index": position, "repeated": index.repeated, **fields}

    def set_epoch(self, epoch: int) -> None:
        """Set the loader's epoch, as trainers do on a dataset that has this method."""
        _set_epoch(self.schedule, epoch)


class BatchSampler:
    """Yields lists of indexes. It shares its loader's epoch and state.

    Lightning makes a batch sampler again from `batch_size`, `drop_last` and a sampler of its own,
    which shards. Only that sampler's dataset is used, since the schedule shards already.
    """

    drop_last = False

    def __init__(self, source: Any, batch_size: None = None, drop_last: bool = False) -> None:
        dataset = getattr(source, "dataset", getattr(source, "data_source", None))
        schedule = dataset.schedule if isinstance(dataset, Items) else source
        if not isinstance(schedule, Schedule):
            raise UsageError(
                "A loader's batch sampler shares batches among ranks by itself. With a dataset of "
                "your own, give Lightning's Trainer use_distributed_sampler=False."
            )
        self._schedule = schedule

    @property
    def batch_size(self) -> None:
        """There is no one size. Lightning needs the name, and Accelerate must not find it."""
        if callers.is_accelerate():
            raise AttributeError("batch_size")

    def __len__(self) -> int:
        ranks = callers.accelerates_ranks()
        return self._schedule.steps(ranks) * (ranks[1] if ranks else 1)

    def __iter__(self) -> Iterator[list[int]]:
        self._schedule.catch_up()
        return self._batches()

    def _batches(self) -> Iterator[list[int]]:
        schedule, ranks = self._schedule, callers.accelerates_ranks()
        if (position := callers.lightnings_position()) and not schedule.is_midway:
            schedule.skip_to(*position)
        batches = schedule.follow(
            lambda hands: (_indexes(hand) for hand in hands), ranks, callers.Prefetcher.find()
        )
        with closing(batches):
            for indexes in batches:
                # Accelerate keeps one batch of every `world_size`, whichever is this rank's.
                yield from [indexes] * (ranks[1] if ranks else 1)

    @property
    def sampler(self) -> "BatchSampler":
        """Trainers look for `set_epoch` at `batch_sampler.sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self._schedule, epoch)


def _set_epoch(schedule: Schedule, epoch: int) -> None:
    schedule.catch_up()
    if not callers.is_counting_its_own_loops():
        schedule.set_epoch(epoch)


def _indexes(hand: RankBatch) -> list[int]:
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
        epochs = np.array([item.get("_epoch", 0) for item in items])
        return converter("torch").ahead(self._collator(rows, repeated, given, epochs))
