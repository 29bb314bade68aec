"""The batch sizes of icefall's language models, for the Loader and for `compat.icefall`."""

from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._loading.budgets import Limits
from voxmill._loading.options import BatchOption, optional_count


def icefall_batch_size(longest: Any, batch_size: Any, max_sent_len: Any) -> Any:
    """Count the sentences in a batch by icefall's rule, which bounds nothing."""
    return np.minimum(batch_size, batch_size // (longest // max_sent_len + 1) + 1)


class MaxSentLen(BatchOption):
    """The argument `max_sent_len`: rows are bucketed by tokens, and longer ones come in fewer."""

    has_finish = False
    sizes_by = "tokens"

    def __init__(self, max_sent_len: int | None, limits: Limits) -> None:
        self._max_sent_len = optional_count("max_sent_len", max_sent_len)
        self.is_on = max_sent_len is not None
        if self.is_on and (limits.budgets() or limits.shapes or not limits.batch_size):
            raise UsageError("max_sent_len goes with batch_size, and with no budget or shapes.")

    def state(self) -> dict[str, Any]:
        return {"max_sent_len": self._max_sent_len}

    def capacity(self, usual: Array, longest: Array) -> Array:
        return np.asarray(icefall_batch_size(longest, usual, self._max_sent_len))
