"""The class that `Loader.as_torch_loader` returns. Importing it imports PyTorch."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader

from voxmill._loading import trainers
from voxmill._loading.frameworks import Batches, BatchSampler


class TorchLoader(DataLoader[Any]):
    """A DataLoader with its Loader's epoch and state, which Lightning's checkpoints then hold."""

    dataset: Batches  # type: ignore[assignment]
    batch_sampler: BatchSampler

    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.sampler.state(None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        sampler = self.dataset.sampler
        sampler.restore(state)
        if sampler.resumes_other_steps:
            trainers.correct_lightnings_count(len(sampler), sampler.steps_left)
