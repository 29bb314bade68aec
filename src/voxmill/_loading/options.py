"""Batch options: the Loader's arguments that change an epoch's rows, or a batch's size or keys.

To add one, write a subclass of `BatchOption` in a file of its own, and list it among the `options`
in `Loader.__init__`, with its argument. `mix.Quotas`, `icefall.MaxSentLen` and
`augment.Augmentation` are examples of `draws`, `capacity` and `finish`.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._features.base import RowRandom
from voxmill._loading.lengths import Measure
from voxmill._loading.plan import Draws

Batch = dict[str, Any]


class BatchOption:
    """A change to how batches are made. Each hook does nothing unless it is overridden.

    Budgets, ranks, resuming and every framework then hold for it. Threads share an option and
    PyTorch's workers get a pickled copy, so it must not change once it is made.
    """

    is_on = True  # if not, only `state` is called
    has_finish = True  # if not, batches are spared the making of a `RowRandom` for it
    sizes_by: Literal["frames", "tokens"] | None = None  # the length that `capacity` is given

    def state(self) -> dict[str, Any]:
        """Return what a saved state must agree with. An option that is off gives its key None."""
        return {}

    def draws(self, usual: Draws) -> Draws:
        """Return what chooses each epoch's rows."""
        return usual

    def capacity(self, usual: Array, longest: Array) -> Array:
        """Return how many rows batches may have, given their longest. It needs `sizes_by`."""
        return usual

    def finish(self, batch: Batch, row_random: RowRandom) -> None:
        """Change a padded batch of NumPy arrays in place. Its rows are `batch["index"]`."""


def draws_of(lengths: Array | Measure, options: Iterable[BatchOption]) -> Draws:
    """Return what chooses each epoch's rows, under these options."""
    draws = Draws(lengths)
    for option in options:
        draws = option.draws(draws)
    return draws


def whole_number(name: str, value: Any, *, least: int | None = 1) -> int:
    """Return an argument that must be an integer. True is not taken for a count of 1."""
    is_valid = isinstance(value, Integral) and (least is None or int(value) >= least)
    if not is_valid or (value is True and least == 1):
        bound = "" if least is None else f", {least} or more"
        raise UsageError(f"{name} is {value!r}, but must be a whole number{bound}.")
    return int(value)


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value)
