"""The lists of an export, and the two among them that a trainer takes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxmill._base.errors import plural
from voxmill._base.hashing import hash64
from voxmill._base.split_names import purposes_of
from voxmill._exchange.names import file_stem
from voxmill._store.store import Store, view_of

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 100


class Lists(NamedTuple):
    parts: dict[str, Store]  # the utterances of each list, by its path in the export
    training: str | None
    validation: str | None
    note: str  # lines to print before the trainer's arguments, or nothing

    def write(self, folder: Path, lines: Mapping[str, str]) -> None:
        """Write every list, given each utterance's line by its id."""
        for name, part in self.parts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes("".join(lines[each] for each in part.ids).encode())


def left_out_note(purposes: Mapping[str | None, str | None]) -> str:
    """Return a line that names the splits that a trainer is not given, or nothing."""
    names = [repr(split) for split, each in purposes.items() if each not in ("train", "valid")]
    return f"Not for training or validation: {', '.join(names)}.\n" if names else ""


def manifests_of(store: Store) -> Lists:
    """Name a JSON manifest for each of a store's splits, or one for all of it."""
    if view_of(store).columns(["split"])["split"].null_count:
        parts = {"manifest.json": store}
    else:
        parts = {f"{file_stem(name)}_manifest.json": part for name, part in store.splits.items()}
    # Lists that repeat utterances are kept apart, so that the folder still reads as a corpus.
    return with_trainers_lists(store, parts, "trainer/train.json", "trainer/valid.json")


def with_trainers_lists(
    store: Store, parts: dict[str, Store], training_name: str, validation_name: str
) -> Lists:
    """Add a list to train on and one to validate on, unless `parts` has them already.

    Every trainer needs both. Without a split for validation, some training utterances are held
    out, by a hash of their ids. Other splits, such as a test's, are in neither list.
    """
    splits = view_of(store).columns(["split"])["split"].to_pylist()
    purposes = purposes_of(splits)
    trains = np.array([purposes[split] == "train" for split in splits], bool)
    validates = np.array([purposes[split] == "valid" for split in splits], bool)
    note = left_out_note(purposes)
    if not trains.any():
        note += "It has no split to train on.\n"
    elif not validates.any() and trains.sum() > 1:
        rows, ids = np.flatnonzero(trains).tolist(), list(store.ids)
        count = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(rows)))
        held_out = sorted(rows, key=lambda row: hash64(ids[row]))[:count]
        trains[held_out], validates[held_out] = False, True
        note += f"It has no split for validation, so {plural(count, 'utterance')} went to one.\n"
    elif not validates.any():
        note += "It has nothing to validate on.\n"
    parts = dict(parts)

    def listed(name: str, part: Store) -> str | None:
        if not len(part):
            return None
        ids = list(part.ids)
        name = next((own for own, rows in parts.items() if list(rows.ids) == ids), name)
        parts[name] = part
        return name

    training = listed(training_name, store.filter(trains))
    return Lists(parts, training, listed(validation_name, store.filter(validates)), note)
