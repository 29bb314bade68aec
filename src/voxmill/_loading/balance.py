"""Evening out speakers, classes or the values of any column."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, plural
from voxmill._loading.cycles import QuotaDraws
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import BatchOption
from voxmill._loading.plan import Draws

_log = logging.getLogger("voxmill")


class Balance(BatchOption):
    """The Loader's `balance`: each value of a column gives an epoch as many rows as any other.

    In a mix, each store keeps its quota and shares that out among its own values.
    """

    has_finish = False

    def __init__(self, dataset: Dataset, column: Any, seed: int, *, shuffle: bool = True) -> None:
        self._dataset, self._column, self._seed = dataset, column, seed
        self.is_on = column is not None
        if self.is_on and not isinstance(column, str):
            raise UsageError(f'balance is {column!r}, but must name one column, such as "speaker".')
        if self.is_on and not shuffle:
            raise UsageError(
                "balance repeats some utterances and leaves others to later epochs, but with "
                "shuffle=False every epoch is the same. Leave balance out to evaluate, or shuffle."
            )

    def state(self) -> dict[str, Any]:
        return {"balance": self._column}

    def draws(self, usual: Draws) -> Draws:
        dataset, groups = self._dataset, _groups(self._dataset, self._column)
        stores = [groups[start:end] for start, end in pairwise(dataset.starts)]
        if len(stores) > 1 and np.ptp(groups) and not any(map(np.ptp, stores)):
            _log.warning(
                f"balance changes nothing: each store has one {self._column}, and keeps its quota. "
                f"To even the stores out, give voxmill.mix weights={[1] * len(stores)}."
            )
        quotas = dataset.quotas or [len(dataset)]
        return QuotaDraws(usual.lengths, dataset.starts, quotas, self._seed, groups)


def _groups(dataset: Dataset, column: str) -> Array:
    """Number each row's value. The rows that have none are a group too."""
    import pyarrow.compute as pc

    cells = dataset.column(column)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        if (first := pc.index(pc.equal(pc.floor(cells), cells), False).as_py()) >= 0:
            raise UsageError(
                f"balance needs classes, but {column} holds measurements, such as {cells[first]} "
                f"for the utterance {dataset.ids(np.array([first]))[0]!r}. Add a column of "
                "ranges to the corpus, and name that."
            )
    elif pa.types.is_large_string(cells.type) or pa.types.is_string(cells.type):
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if cells.null_count == len(cells):
        raise UsageError(f"No utterance has a {column} to balance by. Name another column.")
    if cells.null_count:
        first = pc.index(cells.is_null(), True).as_py()
        _log.warning(
            f"{column} is empty in {plural(cells.null_count, 'utterance')}, such as "
            f"{dataset.ids(np.array([first]))[0]!r}. For balance they are one more group. To leave "
            f"them out, name the values that you want in store.filter({column}=[...])."
        )
    return np.asarray(cells.dictionary_encode(null_encoding="encode").indices)
