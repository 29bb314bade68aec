"""What `Loader.as_torch_loader` returns. Importing this module imports PyTorch."""

import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset, get_worker_info

from voxmill._base.errors import UsageError
from voxmill._loading import trainers
from voxmill._loading.collate import Collator
from voxmill._loading.formats import Format
from voxmill._loading.frameworks import BatchSampler, as_tensors
from voxmill._loading.plan import Plan, RankBatch
from voxmill._loading.sampler import Place, Sampler
from voxmill._store.read_ahead import MOST_BYTES, ReadAhead, Share, with_coming

_SENT_AHEAD = 64  # coming batches, whose rows are sent to a worker with each of its own
_NO_ITEMS = (
    "as_torch_loader() gives whole batches, in a loop. For Transformers, give the Loader to "
    "voxmill.compat.transformers.Trainer. For a sampler of your own, use as_torch_parts()."
)


class _Rows(list[int]):
    """A batch's row numbers, with all else that the plan says of it."""

    planned: RankBatch
    # For object storage: this batch and the next ones, each with its step, and their loop.
    coming: Sequence[tuple[int, RankBatch]] = ()
    loop: "_Loop | None" = None


class _Loop:
    """The fetching for one loop. It does not cross to a worker, which has only its `name`."""

    def __init__(self, name: str, ahead: ReadAhead[RankBatch] | None = None) -> None:
        self.name, self.ahead = name, ahead

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loop, (self.name,)


class Batches(Dataset[Any]):
    """A map-style dataset that makes a whole batch at once, as the Loader does."""

    def __init__(self, sampler: Sampler, collator: Collator, format: Format | None) -> None:
        self.sampler, self.collator, self.format = sampler, collator, format
        self._loop = _Loop("")  # a worker's latest

    def __len__(self) -> int:
        return self.sampler.plan.utterances

    def __getitem__(self, index: Any) -> Any:
        raise UsageError(_NO_ITEMS)

    def __getitems__(self, rows: Any) -> Any:
        if not isinstance(rows, _Rows):
            raise UsageError(_NO_ITEMS)
        batch = self.collator.load(rows.planned, self._share(rows))
        return as_tensors(self.format(batch) if self.format else batch)

    def _share(self, rows: _Rows) -> Share | None:
        """Workers are given batches in turn, so each knows which of the coming ones are its own."""
        loop, coming = rows.loop, rows.coming
        if loop and (worker := get_worker_info()):
            if self._loop.name != loop.name:
                if self._loop.ahead:
                    self._loop.ahead.close()
                ahead = ReadAhead(self.collator.expect, MOST_BYTES // worker.num_workers)
                self._loop = _Loop(loop.name, ahead)
            loop, coming = self._loop, coming[:: worker.num_workers]
        return loop.ahead.take(coming) if loop and loop.ahead else None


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
        if size and size > 1:
            planned = self._filled(start, planned, size)
        if not self._dataset.collator.fetched_fields:
            yield from (_rows_of(batch, size) for batch in planned)
            return
        ahead = ReadAhead(self._dataset.collator.expect)
        loop = _Loop(secrets.token_hex(8), ahead)
        try:
            for coming in with_coming(planned, _SENT_AHEAD):
                rows = _rows_of(coming[0][1], size)
                rows.coming, rows.loop = coming, loop
                yield rows
        finally:
            loop.ahead = None
            ahead.close()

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


def _rows_of(batch: RankBatch, size: int | None) -> _Rows:
    rows = _Rows(np.resize(batch.rows, size or len(batch.rows)).tolist())
    rows.planned = batch
    return rows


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
