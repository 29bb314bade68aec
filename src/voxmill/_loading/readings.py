"""The epoch of a map-style dataset's item, when its index is a plain number."""

from voxmill._base.extras import require
from voxmill._loading.frameworks import running_ranks

_MOST_COUNTERS = 2**20  # beyond so many rows, several share one


class Readings:
    """Until an epoch is set, each reading of a row counts as an epoch of its own.

    It is all in shared memory, since a DataLoader's workers are copies that may last one epoch.
    """

    def __init__(self, rows: int) -> None:
        torch = require("torch", "torch")
        self._counts = torch.zeros(min(rows, _MOST_COUNTERS), dtype=torch.int32).share_memory_()
        self._epoch = torch.tensor([0, False]).share_memory_()  # and whether it is set

    @property
    def is_set(self) -> bool:
        return bool(self._epoch[1])

    def move_to(self, epoch: int, is_set: bool) -> None:
        """Stay in an epoch if it `is_set`, or else count on from it."""
        self._counts.numpy()[:], self._epoch.numpy()[:] = 0, (epoch, is_set)

    def epoch_of(self, row: int) -> int:
        (epoch, is_set), counts = self._epoch.tolist(), self._counts.numpy()
        if is_set:
            return int(epoch)
        earlier = int(counts[row % len(counts)])
        counts[row % len(counts)] += 1
        rank, world_size = running_ranks()  # each has its own counts, and none must repeat another
        return int(epoch + earlier * world_size + rank)
