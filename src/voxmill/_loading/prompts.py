"""Prompts: pairing each row with another of the same speaker, for models that clone a voice."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.split_names import is_training
from voxmill._features.base import RowRandom
from voxmill._loading.dataset import Dataset

PROMPT = "prompt_"  # before the names of a prompt's fields
_LISTED = 10  # ids, in a message


class Prompts:
    """The argument `prompt`: each row draws another that has its value in a `column`.

    Prompts are training rows. Only a held-out row whose speaker has none of those among the
    Loader's rows takes another of its own split.
    """

    def __init__(self, dataset: Dataset, column: Any) -> None:
        if not isinstance(column, str):
            raise UsageError(f"prompt is {column!r}, but must name a column, such as 'speaker'.")
        groups = _groups(dataset, column)
        splits = _held_out(dataset)
        if column == "speaker":
            _check_unnamed(dataset)
        trains = np.bincount(groups[splits == 0], minlength=groups.max() + 1) > 1
        homes = groups * (splits.max() + 1) + splits  # the pool in which a row may be drawn
        pools = np.where(trains[groups], homes - splits, homes)  # and that from which it draws

        # By id, so that the order of the rows decides nothing, and one that a mix has twice is one.
        # Two stores may give one id to different clips, which their lengths tell apart.
        hashes = dataset.id_hashes(np.arange(len(dataset)))
        hashes = hashes + dataset.numbers("samples").astype(np.uint64)
        order = np.lexsort((hashes, homes))
        is_new = np.append(True, (np.diff(homes[order]) != 0) | (np.diff(hashes[order]) != 0))
        self._candidates = order[is_new]
        places = np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_new) - 1
        sorted_homes = homes[self._candidates]
        self._first = sorted_homes.searchsorted(pools)
        self._choices = sorted_homes.searchsorted(pools, "right") - self._first - (pools == homes)
        self._own = np.where(pools == homes, places, len(order))  # the candidate to pass over
        if len(alone := np.flatnonzero(self._choices == 0)):
            raise DataError(_describe_alone(dataset, column, alone, bool(splits.any())))

    def draw(self, rows: Array, row_random: RowRandom) -> Array:
        """Return each row's prompt."""
        (draws,) = row_random.uniform("prompt", 1)
        chosen = self._first[rows] + (draws * self._choices[rows]).astype(np.int64)
        return np.asarray(self._candidates[chosen + (chosen >= self._own[rows])])


def _groups(dataset: Dataset, column: str) -> Array:
    """Number the rows' values. An empty cell is like no other."""
    rows = np.arange(len(dataset))
    cells = dataset.column(column).cast(pa.large_string())
    numbers = np.asarray(cells.fill_null("").dictionary_encode().indices, np.int64)
    return np.where(pc.equal(cells, "").fill_null(True), len(rows) + rows, numbers)


def _held_out(dataset: Dataset) -> Array:
    """Return 0 for a training row, and for any other a number for the name of its split."""
    trains = np.concatenate([is_training(v.columns(["split"])["split"]) for v in dataset.views])
    names = dataset.column("split").dictionary_encode(null_encoding="encode")
    return np.where(trains, 0, np.asarray(names.indices, np.int64) + 1)


def _check_unnamed(dataset: Dataset) -> None:
    """Rows with no speaker share an id, but they are one voice only if their corpus has one."""
    for number, view in enumerate(dataset.views):
        unnamed = dataset.joint.speakers.unnamed_in(number)
        rows = np.flatnonzero(np.isin(view.numbers("speaker_id"), unnamed))
        if not len(rows):
            continue
        others = f", nor have {len(rows) - 1:,} more" if len(rows) > 1 else ""
        problem = f"The utterance {view.ids(rows[:1])[0]!r} has no speaker{others}"
        remedy = (
            "Name their speakers in a column `speaker`, as with --join. Or if they are one "
            "person's, pass prompt='speaker_id'."
        )
        if not np.isin(view.snapshot.numbers("speaker_id"), unnamed).all():
            raise DataError(f"{problem}, so a prompt might be another's voice. {remedy}")
        logging.getLogger("voxmill").warning(f"{problem}, so any may prompt any other. {remedy}")


def _describe_alone(dataset: Dataset, column: str, alone: Array, has_held_out: bool) -> str:
    ids = dataset.ids(alone[:_LISTED])
    others = f", and so it is with {plural(len(alone) - 1, 'other')}" if len(alone) > 1 else ""
    remedy = f"store.exclude({ids})"
    if len(alone) > _LISTED:
        key = f"(row[{column!r}], row['split'])" if has_held_out else f"row[{column!r}]"
        remedy = f"n = Counter({key} for row in store); store.filter(lambda row: n[{key}] > 1)"
    return (
        f"The utterance {ids[0]!r} has no prompt: it is the only one "
        f"{'in its split ' if has_held_out else ''}with its {column}{others}. Leave such rows out "
        f"with {remedy}."
    )
