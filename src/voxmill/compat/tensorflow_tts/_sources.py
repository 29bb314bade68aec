"""Where the dataset's arrays come from: a dump folder or a store.

A source knows each array by the name of a file. It has `ids`, their `speakers`, and `files`: for
each query, one for each id. `scaling` is the normalisation that `load` leaves to the collator,
which does it while padding.
"""

import fnmatch
import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._exchange.tensorflow_tts import (
    KINDS,
    NORMALISED,
    Dump,
    Kind,
    mel_scaling,
    require_pairs,
)
from voxmill._formats.torch_files import npy_bytes
from voxmill._storage.paths import PathLike, RemotePath, as_path
from voxmill.compat._core import Scaling, Store, StoreReader, open_if_store

LoadFunction = Callable[[Any], Any]


def open_source(root: Store | PathLike, queries: list[str]) -> "_DumpSource | _StoreSource":
    """Open a view, a store, a split of one as in "lj.store/train", or a dump folder."""
    if isinstance(root, Store):
        return _StoreSource(root, queries)
    path = as_path(root)
    if (store := open_if_store(path)) is not None:
        return _StoreSource(store, queries)
    if (store := open_if_store(path.parent)) is not None:
        splits = store.splits
        if path.name not in splits:
            advice = suggest(path.name, splits) if splits else "It has none."
            raise UsageError(f"{path.parent} has no split {path.name!r}. {advice}")
        return _StoreSource(splits[path.name], queries)
    if isinstance(path, RemotePath):
        raise UsageError(f"root_dir is {path}, which is no store. A dump must be on a disk.")
    if not path.is_dir():
        raise UsageError(f"root_dir is {path}, but there is no such folder. Check the path.")
    return _DumpSource(path, queries)


class _DumpSource:
    """A dump folder, whose files are paired by utterance."""

    def __init__(self, root: Path, queries: list[str]) -> None:
        dump = Dump(root)
        found = {query: dump.find(query) for query in queries}
        left_out = dump.left_out(found[queries[0]])
        if left_out:
            logging.getLogger("voxmill").warning(
                f"Left out {plural(len(left_out), 'utterance')} that preprocessing unlisted, as "
                f"pitch or energy is 0 throughout: {', '.join(sorted(left_out)[:10])}."
            )
        kept = {
            q: {n: f for n, f in each.items() if n not in left_out} for q, each in found.items()
        }
        require_pairs(root, kept)
        mapper = dump.mapper()
        self.ids = list(kept[queries[0]])
        self.speakers = {n: mapper.speakers.get(mapper.speaker_of(n) or "", 0) for n in self.ids}
        self.files = [[str(kept[query][name]) for name in self.ids] for query in queries]

    def load(self, file: str, function: LoadFunction) -> Array:
        try:
            return np.asarray(function(file))
        except Exception as error:  # a user's function may raise anything
            raise DataError(f"{file} cannot be loaded ({error!r}). Write it again.") from error

    def shape(self, file: str, function: LoadFunction) -> tuple[int, ...]:
        return self.load(file, _memory_map if function is np.load else function).shape

    def scaling(self, file: str, function: LoadFunction) -> Scaling | None:
        return None


def _memory_map(file: str) -> Any:
    return np.load(file, mmap_mode="r")


class _StoreSource:
    """A store, in the order and under the names that its dump folder would have."""

    def __init__(self, store: Store, queries: list[str]) -> None:
        if not len(store):
            raise UsageError("The view has no utterances. Check its filter or split.")
        self._path = store.path
        self._reader = StoreReader(store)
        if self._reader.spells_at_random:
            raise UsageError(f"{store.path} spells words at random. Prepare it with tacotron2.")
        self._scaling = mel_scaling(store) if "mel" in self._reader.features else None
        ids = list(store.ids)
        splits = store.table["split"].to_pylist()
        order = sorted(range(len(ids)), key=lambda at: (splits[at] or "", f"{ids[at]}-ids.npy"))
        self.ids = [ids[at] for at in order]
        self.speakers = dict(zip(ids, self._reader.numbers("speaker_id").tolist(), strict=True))
        self.files: list[list[str]] = []
        self._arrays: dict[str, tuple[Kind, str, int]] = {}  # each file's kind, feature and row
        for query in queries:
            kind, name = self._matching(query)
            files = [f"{store.path}/{each}{kind.ending}.npy" for each in self.ids]
            self._arrays |= {file: (kind, name, at) for file, at in zip(files, order, strict=True)}
            self.files.append(files)

    def _matching(self, query: str) -> tuple[Kind, str]:
        """Return the kind of file that a query asks for, and the feature that gives it."""
        kinds = {kind: name for name, kind in KINDS.items() if name in self._reader.features}
        if "durations" in self._reader.features:
            kinds.setdefault(KINDS["masks"], "durations")
        if "mel" in self._reader.features:
            kinds[NORMALISED] = "mel"
            if self._scaling is None:
                del kinds[KINDS["mel"]]
        for kind, name in kinds.items():
            if fnmatch.fnmatchcase(f"id{kind.ending}.npy", query):
                return kind, name
        raise UsageError(
            f"Nothing in the store {self._path} answers to {query!r}. It has: "
            f"{', '.join(kind.query for kind in kinds)}."
        )

    def load(self, file: str, function: LoadFunction) -> Array:
        """A function other than `numpy.load` is given a `.npy` file in memory."""
        _, name, position = self._arrays[file]
        values = self._reader.read(name, position)
        if name == "masks":
            values = values.reshape(-1, len(self._reader.read("tokens", position))).T
        if function is np.load:
            return values
        if scaling := self.scaling(file, np.load):
            values = scaling.apply(values)
        return np.asarray(function(io.BytesIO(npy_bytes(values))))

    def scaling(self, file: str, function: LoadFunction) -> Scaling | None:
        normalised = self._arrays[file][0] == NORMALISED
        return self._scaling if normalised and function is np.load else None

    def shape(self, file: str, function: LoadFunction) -> tuple[int, ...]:
        return self.load(file, function).shape
