"""What exports share: checks of the store, the names of files, and a trainer's lists.

An export fills a staging folder, whose contents then move up into its parent.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.hashing import fingerprint, hash64
from voxmill._base.settings import Table
from voxmill._base.split_names import purposes_of
from voxmill._features.spectrogram import spectrograms_of
from voxmill._recipes.recipe import settings_of
from voxmill._store.store import Store, view_of

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[.\s]|^(?i:con|prn|aux|nul|com\d|lpt\d)(?=$|\.)')
_LONGEST_STEM = 200  # bytes; most file systems allow 255
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 100


def require_features(store: Store, names: Iterable[str], tool: str, recipe: str) -> None:
    if missing := [name for name in names if name not in store.recipe.fields]:
        raise UsageError(
            f"{tool} needs the feature {missing[0]!r}, which {store.path} does not have. "
            f"Prepare it with the recipe {recipe}."
        )


def require_statistics(store: Store, names: Iterable[str], tool: str) -> None:
    """Refuse those of these features that are made on the fly, and so were never measured."""
    for name in names:
        if name in store.recipe.fields and name not in store.stats:
            raise UsageError(
                f"{tool} needs the statistics of {name}, which {store.path} does not hold. "
                f"Prepare it with features.{name}.stored=true."
            )


def require_audio_store(store: Store, tool: str) -> None:
    if not store.seconds:
        raise UsageError(
            f"{tool} needs utterances with a duration, which those of {store.path} do not have. "
            "Export it to parquet."
        )


def stored_differences(own: Table, usual: Table, ignoring: Collection[str] = ()) -> dict[str, Any]:
    """Return the settings of a table that are not the usual ones, and that change its values."""
    if type(own) is not type(usual):
        return {"kind": None}
    keys = (key for key in own.__struct_fields__ if key not in (*ignoring, "reject_flat"))
    return {key: getattr(own, key) for key in keys if getattr(own, key) != getattr(usual, key)}


def exported_features(store: Store) -> list[str]:
    """Name a row's features, with those made on the fly but not the hidden audio behind them."""
    settings = settings_of(store.recipe)
    return [name for name in settings.stored if name not in settings.hidden]


def main_spectrogram(store: Store) -> str | None:
    """Name the first spectrogram, which is what other toolkits call the features."""
    return next(iter(spectrograms_of(settings_of(store.recipe))), None)


def mean_and_std(store: Store, name: str) -> tuple[Any, Any]:
    """Return what would normalise a feature: the recipe's figures, or else the measured ones."""
    mean, std = (store.recipe[f"features.{name}.{key}"] for key in ("mean", "std"))
    measured = store.stats[name]
    return measured.mean if mean is None else mean, measured.std if std is None else std


def column_of(store: Store, name: str) -> list[Any]:
    """Return one column of the index, without reading the others."""
    return list(view_of(store).columns([name])[name].to_pylist())


def escape(name: str, unsafe: re.Pattern[str]) -> str:
    """Percent-encode the parts of a name that match `unsafe`."""
    return unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def file_stem(utterance: str) -> str:
    """Return a file name for an id: unique, within its folder, and valid on any system."""
    stem = escape(utterance, _UNSAFE)
    if len(stem.encode()) > _LONGEST_STEM:
        return f"{stem[:40]}%{fingerprint(utterance)}"
    return stem


def final_path(staging: Path, name: str = "") -> str:
    """Return the absolute path that a file in an export's staging folder will have."""
    return (staging.parent.absolute() / name).as_posix()


def write_new(path: Path, data: bytes, utterance: str) -> None:
    """Write an utterance's file, unless another id has taken the name, as where case is ignored."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:
        raise DataError(
            f"The id {utterance!r} gives the same file as another, on this file system. Rename "
            "one of them."
        ) from None


class Lists(NamedTuple):
    """The lists of an export, and the two among them that a trainer is given."""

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
    if None in column_of(store, "split"):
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
    splits = column_of(store, "split")
    purposes = purposes_of(splits)
    trains = np.array([purposes[split] == "train" for split in splits], bool)
    validates = np.array([purposes[split] == "valid" for split in splits], bool)
    note = left_out_note(purposes)
    if not trains.any():
        note += "It has no split to train on.\n"
    elif not validates.any() and trains.sum() > 1:
        rows = np.flatnonzero(trains).tolist()
        ids = list(store.ids)
        count = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(rows)))
        held_out = sorted(rows, key=lambda row: hash64(ids[row]))[:count]
        trains[held_out], validates[held_out] = False, True
        note += f"It has no split for validation, so {plural(count, 'utterance')} went to one.\n"
    elif not validates.any():
        note += "It has nothing to validate on.\n"
    parts = dict(parts)

    def add_list(name: str, part: Store) -> str | None:
        """Return the name of the list of these rows, which may be there already."""
        if not len(part):
            return None
        ids = list(part.ids)
        name = next((own for own, rows in parts.items() if list(rows.ids) == ids), name)
        parts[name] = part
        return name

    training = add_list(training_name, store.filter(trains))
    validation = add_list(validation_name, store.filter(validates))
    return Lists(parts, training, validation, note)
