"""One committed version of a store. It stays as it is while the store is updated."""

import copy
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from voxmill._base.arrays import Array, Spans
from voxmill._recipes.recipe import Recipe, Statistics, settings_of
from voxmill._recipes.tree import set_key
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, as_path, is_url
from voxmill._store.arrow_files import checked_file
from voxmill._store.later_releases import stored_recipe, unknown_in
from voxmill._store.manifest import (
    FILES,
    TABLES,
    DamagedError,
    Manifest,
    StoredFile,
    own_path,
    pin,
    read_manifest,
    setting_of_file,
    wrong_size,
)
from voxmill._store.plain_text import PlainText
from voxmill._store.readers import OpenShards, open_readers
from voxmill._store.tables import ShardFile, Tables

if TYPE_CHECKING:
    from voxmill._formats.numbers import Numbers

SPEAKER_STATISTICS = "speaker_statistics"
_LEAST_FRAMES = 50  # that a speaker needs for a scale of their own
_FIGURES = ("count", "mean", "std", "min", "max")


class Snapshot:
    """One version of a store: its tables, a reader for each feature, and its recipe.

    `cache_bytes` is how much of a remote store's values may be kept on this machine.
    `corpus_root` is where the corpus is, if not where it was prepared from.
    """

    def __init__(
        self,
        folder: AnyPath,
        manifest: Manifest,
        cache_bytes: int = 0,
        corpus_root: AnyPath | None = None,
    ) -> None:
        self.folder, self.manifest, self.cache_bytes = folder.absolute(), manifest, cache_bytes
        self.corpus_root = corpus_root or as_path(manifest.corpus_root)
        self.pin = pin(self.folder, manifest)
        self.plain_text = PlainText(self.folder, manifest) if manifest.is_plain_text else None
        self.tables = tables = self.plain_text or Tables(self.folder, manifest)
        self.table, self.numbers, self.columns = tables.table, tables.numbers, tables.columns
        self.ids, self.id_hashes = tables.ids, tables.id_hashes
        self.open_shards = OpenShards(tables)
        self.readers = open_readers(self)
        self.written_numbers: dict[str, Numbers | None] = {}  # which `columns.py` fills

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.folder, self.manifest, self.cache_bytes, self.corpus_root)

    def small_files(self) -> dict[str, int]:
        """Return the sizes of the tables and the recipe's files, by their paths in the store."""
        tables = chain.from_iterable(self.manifest.tables.values())
        kinds: dict[str, Iterable[StoredFile]] = {
            TABLES: tables,
            FILES: self.manifest.files.values(),
        }
        return {
            own_path(self.folder, f"{kind}/{file.name}"): file.size
            for kind, files in kinds.items()
            for file in files
        }

    def shard_files(self) -> dict[str, int]:
        return {shard.path: shard.size for shard in self.shards()}

    def check_files(self, *, shards: bool = True) -> None:
        """See that every file is there, at its full size."""
        listings = [self.small_files, self.shard_files] if shards else [self.small_files]
        for listing in listings:  # in turn, since a table lists the shards
            files = listing()
            for path, found in zip(files, sizes_of(self.folder, files), strict=True):
                if found != files[path]:
                    raise DamagedError(self.folder / path, wrong_size(found, files[path]))

    def shards(self) -> list[ShardFile]:
        return self.tables.shards

    @property
    def column_names(self) -> list[str]:
        return self.tables.column_names

    def spans(self, name: str, rows: Array, needed: Array | None = None) -> Spans:
        reader = self.readers[name]
        return reader.spans(rows) if needed is None else reader.parts(rows, needed)

    def read_many(self, name: str, rows: Array) -> list[Array]:
        return self.readers[name].read(rows)

    def read(self, name: str, row: int) -> Array:
        return self.readers[name].read(np.array([row]))[0]

    @cached_property
    def speakers(self) -> dict[str, int]:
        table = self.table("speakers")
        return dict(zip(table["name"].to_pylist(), table["id"].to_pylist(), strict=True))

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        settings = settings_of(self._given_recipe)
        # A feature that no batch can have is missing from `features`, but has statistics too.
        scalable = replace(settings, features=settings.known).scalable
        return {
            name: entry.moments.statistics(entry.shape, scalable[name].ddof)
            for name, entry in self.manifest.features.items()
            if entry.moments is not None and name in scalable
        }

    @cached_property
    def speaker_statistics(self) -> dict[str, dict[str, Statistics]]:
        found: dict[str, dict[str, Statistics]] = {}
        if SPEAKER_STATISTICS in self.manifest.tables:
            names = {number: name for name, number in self.speakers.items()}
            for row in self.table(SPEAKER_STATISTICS).to_pylist():
                speaker = names.get(row["speaker_id"], str(row["speaker_id"]))
                found.setdefault(row["feature"], {})[speaker] = Statistics(*map(row.get, _FIGURES))
        return found

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe, with what was fitted to the corpus filled in."""
        settings = settings_of(self._given_recipe)
        tree = settings.tree()
        for name, found in self.statistics.items():
            feature = settings.scalable.get(name)
            if feature is None or not feature.normalise:
                continue
            table = tree["features"][name]
            # A mean that was given with no scales holds for every speaker.
            if feature.mean is None or feature.speaker_scales:
                table["speaker_scales"] = self._speaker_scales(name, feature.speaker_scales or ())
            if feature.mean is None:
                table["mean"] = np.nan_to_num(found.mean).tolist()
            if feature.std is None:
                table["std"] = np.where(np.float32(found.std) > 0, found.std, 1.0).tolist()
        if self.manifest.named_speakers:
            tree["speakers"] = self.speakers
        if unknown := unknown_in(self._given_recipe):
            logging.getLogger("voxmill").warning(
                f"{self.folder} has {', '.join(unknown)}, which this voxmill does not understand. "
                "What is stored can be read, and nothing that needs those is made. Upgrade voxmill."
            )
        return stored_recipe(tree, self.manifest.features, self.statistics)

    def _speaker_scales(self, name: str, given: Sequence[Any]) -> list[Any] | None:
        """Add to the given scales those of the other speakers who have enough frames."""
        known = {speaker for speaker, _, _ in given}
        own = [
            (speaker, found.mean, found.std)
            for speaker, found in self.speaker_statistics.get(name, {}).items()
            if speaker not in known and found.count >= _LEAST_FRAMES and np.float32(found.std) > 0
        ]
        return [*given, *own] or None

    @cached_property
    def _given_recipe(self) -> Recipe:
        """The manifest's recipe, with the paths of the store's copies of its files."""
        tree = copy.deepcopy(self.manifest.recipe)
        for key, file in self.manifest.files.items():
            set_key(tree, setting_of_file(key), str(checked_file(self.folder / FILES, file)))
        return stored_recipe(tree, self.manifest.features)


def current_snapshot(
    folder: AnyPath, cache_bytes: int = 0, corpus_root: AnyPath | None = None
) -> Snapshot:
    """Return the last committed version, pinned where the file system allows."""
    while True:
        snapshot = Snapshot(folder, read_manifest(folder), cache_bytes, corpus_root)
        if snapshot.pin or is_url(folder) or read_manifest(folder) == snapshot.manifest:
            return snapshot  # or else it was replaced and cleaned away just now
