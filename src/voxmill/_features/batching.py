"""What features take and give while a batch is made."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits

# Changes a feature's padded batch in place, given each row's length.
Finisher = Callable[[Array, Array], None]


class RowRandom(NamedTuple):
    """A batch's source of random numbers. Only a row's id, the seed and the epoch decide them."""

    rows: Array  # a hash of each row's id
    seed: int
    epoch: Any  # a number, or an array with one for each row

    def uniform(self, purpose: str, count: int) -> Array:
        """Return `count` numbers from [0, 1) for each row, in the shape (count, rows)."""
        counters = self.rows + (np.arange(count, dtype=np.uint64)[:, None] << np.uint64(32))
        if isinstance(self.epoch, np.ndarray):
            bits = np.empty_like(counters)
            for epoch in set(self.epoch.tolist()):
                own = self.epoch == epoch
                bits[:, own] = random_bits(counters[:, own], purpose, self.seed, epoch)
        else:
            bits = random_bits(counters, purpose, self.seed, self.epoch)
        return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


class Padded(NamedTuple):
    """A stored feature's batch, of shape (rows, longest, ...), with each row's length."""

    values: Array
    lengths: Array
    pad_value: float = 0


from voxmill.dsp._padding import Scaling as Scaling  # noqa: E402  # MOVED
