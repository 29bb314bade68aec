"""Evening out speakers, classes or the values of any column."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, plural
from voxmill._features.labels import LabelFeature, class_name, labels_of
from voxmill._loading.cycles import QuotaDraws
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import BatchOption
from voxmill._loading.plan import Draws
from voxmill._store.view import View
from voxmill._text.language_codes import LANGUAGE, language_code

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
        quotas = dataset.quotas or [len(dataset)]
        if not np.ptp(groups):
            _log.warning(
                f"balance changes nothing: every utterance has the same {self._column}. Check the "
                "corpus's column, or name another."
            )
        elif max(quotas) > min(quotas) + 1 and not any(map(np.ptp, stores)):
            _log.warning(
                f"balance changes nothing: each store has one {self._column}, and keeps its quota. "
                f"To even the stores out, give voxmill.mix weights={[1] * len(stores)}."
            )
        return QuotaDraws(usual.lengths, dataset.starts, quotas, self._seed, groups)


def _groups(dataset: Dataset, name: str) -> Array:
    """Number each row's speaker or class. Cells are read as a label feature reads them."""
    if name == "speaker":
        ids = dataset.speaker_ids(np.arange(len(dataset)))
        return np.asarray(np.unique(ids, return_inverse=True)[1])
    if label := labels_of(dataset.settings).get(name):
        return np.concatenate([_class_ids(view, label) for view in dataset.views])
    cells = dataset.column(name).dictionary_encode(null_encoding="encode")
    values, places = cells.dictionary.to_pylist(), np.asarray(cells.indices)

    def first_with(value: int) -> str:
        return repr(dataset.ids(np.array([(places == value).argmax()]))[0])

    for number, value in enumerate(values):
        if isinstance(value, float) and value % 1 > 0:
            raise UsageError(
                f"balance needs classes, but {name} holds measurements, such as {value:g} for the "
                f"utterance {first_with(number)}. Add a column of ranges to the corpus, and name "
                "that."
            )
    names = list(map(class_name, values))
    if not any(names):
        raise UsageError(f"No utterance has a {name} to balance by. Name another column.")
    if "" in names:
        count = int(np.array([not each for each in names])[places].sum())
        _log.warning(
            f"{name} is empty in {plural(count, 'utterance')}, such as "
            f"{first_with(names.index(''))}. For balance they are one more group. To leave them "
            f"out, name the values that you want in store.filter({name}=[...])."
        )
    label = LabelFeature(column=name)
    if name == LANGUAGE:
        names = list(map(language_code, names))
    keys = (each if label.case_is_in_doubt(each) else label.folded(each) for each in names)
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(key, len(numbers)) for key in keys]
    return np.array(groups).take(places)


def _class_ids(view: View, label: LabelFeature) -> Array:
    """Find the ids from the label's column, which is far quicker than reading each row's own."""
    moved = f"corpus_{label.column}"  # where the index has it, if a feature has its name
    column = moved if moved in view.snapshot.column_names else label.column
    cells = view.columns([column])[column].combine_chunks().dictionary_encode()
    ids = list(map(label.finder(), cells.dictionary.to_pylist()))
    return np.array(ids).take(np.asarray(cells.indices))
