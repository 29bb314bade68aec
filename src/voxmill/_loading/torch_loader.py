"""What `Loader.as_torch_loader` returns. Importing this module imports PyTorch."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from voxmill._base.errors import UsageError
from voxmill._loading import trainers
from voxmill._loading.collate import Collator
from voxmill._loading.formats import Format
from voxmill._loading.frameworks import BatchSampler, as_tensors
from voxmill._loading.plan import Plan, RankBatch
from voxmill._loading.sampler import Place, Sampler

_NO_ITEMS = (
    "as_torch_loader() gives whole batches, in a loop. For Transformers, give the Loader to "
    "voxmill.compat.transformers.Trainer. For a sampler of your own, use as_torch_parts()."
)


class _Rows(list[int]):
    """A batch's row numbers, with all else that the plan says of it."""

    planned: RankBatch


class Batches(Dataset[Any]):
    """A map-style dataset that makes a whole batch at once, as the Loader does."""

    def __init__(self, sampler: Sampler, collator: Collator, format: Format | None) -> None:
        self.sampler, self.collator, self.format = sampler, collator, format

    def __len__(self) -> int:
        return self.sampler.plan.utterances

    def __getitem__(self, index: Any) -> Any:
        raise UsageError(_NO_ITEMS)

    def __getitems__(self, rows: Any) -> Any:
        if not isinstance(rows, _Rows):
            raise UsageError(_NO_ITEMS)
        batch = self.collator.load(rows.planned)
        return as_tensors(self.format(batch) if self.format else batch)


class WholeBatchSampler(BatchSampler):
    """The batch sampler of `Batches`.

    Accelerate's `gather_for_metrics` needs a step's batches to be of one size, and cuts the last
    step down to the rows that the dataset had left. So where its `even_batches` is on, batches of
    one size in the store's order are dealt as it expects, with repeats at the very end.
    """

    @property
    def batch_size(self) -> int | None:
        return self._even_size() or super().batch_size

    def _even_size(self) -> int | None:
        plan = self._sampler.plan
        if not (trainers.wants_even_batches() and isinstance(plan, Plan) and plan.full_size):
            return None
        ordering = plan.ordering
        is_in_order = not (ordering.shuffle or ordering.shortest_first or plan.has_outliers)
        if ordering.drop_last or self._sampler.settings["shapes"]:
            return None
        return plan.largest_size if is_in_order or plan.largest_size == 1 else None

    def _lists(self, start: Place, planned: Iterator[RankBatch]) -> Generator[Any, None, None]:
        if start.offset and trainers.accelerates_skip():
            raise UsageError(
                "The Loader's state has been loaded, so it starts after the batches that were "
                "used, and skip_first_batches would skip as many again. Use only one of the two."
            )
        size = self._even_size()
        for batch in self._filled(start, planned, size) if size and size > 1 else planned:
            rows = _Rows(np.resize(batch.rows, size or len(batch.rows)).tolist())
            rows.planned = batch
            yield rows

    def _filled(self, start: Place, planned: Iterator[RankBatch], size: int) -> Iterator[RankBatch]:
        rank, world_size = trainers.accelerates_ranks() or (0, 1)
        if start.offset and (start.world_size != world_size or start.dealt_from):
            yield from planned  # the rest of an epoch that began on other ranks
            return
        rows = self._sampler.plan.epoch(0).rows
        for step, batch in enumerate(planned, -(-start.offset // (size * world_size))):
            places = (step * world_size + rank) * size + np.arange(size)
            repeated: Any = places >= len(rows)
            own = rows[np.minimum(places, len(rows) - 1)].astype(np.int64)
            yield batch._replace(rows=own, repeated=repeated)


class TorchLoader(DataLoader[Any]):
    """A DataLoader with its Loader's epoch and state, which Lightning's checkpoints then hold."""

    dataset: Batches
    batch_sampler: WholeBatchSampler

    def __getitem__(self, index: Any) -> Any:
        """Explain the mistake of a trainer that takes this for a dataset."""
        raise UsageError(_NO_ITEMS)

    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.sampler.state(None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        trainers.load_state(self.dataset.sampler, state)
