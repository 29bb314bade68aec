"""One committed version of a store. It stays as it is while the store is updated."""

import copy
import logging
import mmap
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array, Spans, spans_of
from voxmill._base.hashing import hash64
from voxmill._features.base import ScalableFeature
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.saved import Statistics
from voxmill._storage.files import sizes_of
from voxmill._storage.local_copies import cache_folder
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._store.arrow_files import checked_file, checked_table, numbers
from voxmill._store.checksums import Checksums
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    MANIFEST,
    OWN_PATH,
    TABLES,
    DamagedError,
    Manifest,
    set_file,
)
from voxmill._store.mappings import Mappings
from voxmill._store.shards import FeatureDirectory
from voxmill._store.stand_ins import refuse
from voxmill._store.stored_recipe import stored_recipe, unknown_in
from voxmill._store.versions import pin

if TYPE_CHECKING:
    from voxmill._store.ranges import Ranges

SPEAKER_STATISTICS = "speaker_statistics"
_LEAST_FRAMES = 50  # that a speaker needs for a scale of their own
_FIGURES = ("count", "mean", "std", "min", "max")
_PLACE = ("segment", "offset")
_OPEN: "WeakSet[Snapshot]" = WeakSet()


class Snapshot:
    """`cache_bytes` is how much of a remote store's values may be kept on this machine."""

    def __init__(self, folder: AnyPath, manifest: Manifest, cache_bytes: int = 0) -> None:
        self.folder, self.manifest, self._cache_bytes = folder.absolute(), manifest, cache_bytes
        self.pin = pin(self.folder, manifest)
        self.directories = {
            name: FeatureDirectory(
                self.folder, entry.fingerprint, entry.dtype, entry.shape, entry.encoding
            )
            for name, entry in manifest.features.items()
        }
        self._tables: dict[str, pa.Table] = {}
        self._columns: dict[tuple[str, str], Array] = {}
        self._checked = {name: _shared_flags(manifest.utterances) for name in manifest.features}
        _OPEN.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.manifest, self._cache_bytes)

    def small_files(self) -> dict[str, int]:
        """Return the paths within the store, and the sizes, of the tables and recipe's files."""
        kinds = (TABLES, self.manifest.tables), (FILES, self.manifest.files)
        return self._own({f"{kind}/{f.name}": f.size for kind, of in kinds for f in of.values()})

    def segment_files(self) -> dict[str, int]:
        return {f"{FEATURES}/{directory}/{name}": size for directory, name, size in self.shards()}

    def check_files(self) -> None:
        """See that every file is there, at its full size."""
        for files in (self.small_files, self.segment_files):
            wanted = files()
            for (relative, size), found in zip(
                wanted.items(), sizes_of(self.folder, wanted), strict=True
            ):
                if found != size:
                    raise DamagedError(self.folder / relative, wrong_size(found, size))

    @property
    def column_names(self) -> list[str]:
        return list(self.table("index").column_names)

    def columns(self, names: Sequence[str], rows: Array | None) -> pa.Table:
        """Return columns of the index, for some rows or for all."""
        table = self.table("index").select(names)
        return table if rows is None else table.take(rows)

    def cell(self, column: str, row: int) -> Any:
        return self.table("index")[column][row].as_py()

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = checked_table(self.folder / TABLES, self.manifest.tables[name])
        return self._tables[name]

    def numbers(self, column: str, table: str = "index") -> Array:
        """View a numeric column."""
        if (table, column) not in self._columns:
            self._columns[table, column] = numbers(self.table(table)[column])
        return self._columns[table, column]

    def shards(self) -> Iterator[tuple[str, str, int]]:
        """Yield each segment's fingerprint, name and size."""
        columns = (self.table("segments")[c].to_pylist() for c in ("fingerprint", "name", "size"))
        for fingerprint, name, size in zip(*columns, strict=True):
            self._own({f"{FEATURES}/{fingerprint}/{name}": size})
            yield fingerprint, name, size

    def places(self, name: str, rows: Any) -> tuple[Array, Array, Array]:
        """Return the segment of each row's values, and their offset and size in bytes."""
        if not (entry := self.manifest.features[name]).is_readable:
            refuse(f"read {name}", f"{name} as {entry.stored_as!r}")
        shards, offsets = (self.numbers(f"{name}_{c}", "locations") for c in _PLACE)
        if self.directories[name].encoding == "flac":
            return shards[rows], offsets[rows], self.numbers(f"{name}_bytes", "locations")[rows]
        lengths = self.numbers(f"{name}_length")[rows]
        return shards[rows], offsets[rows], lengths * self.directories[name].step_bytes

    def spans(self, name: str, rows: Array) -> Spans:
        """Say where in memory a feature's values start, for some rows."""
        if self._ranges or self.directories[name].encoding != "plain":
            return spans_of(self.read_many(name, rows))
        self._check(name, rows)
        shards, offsets = (self.numbers(f"{name}_{c}", "locations")[rows] for c in _PLACE)
        return self._mappings.spans(shards, offsets)

    def read(self, name: str, row: int) -> Array:
        return self.read_many(name, np.array([row]))[0]

    def read_many(self, name: str, rows: Array) -> list[Array]:
        """Return a feature's values, read-only. Plain ones on a disk stay in the mapped file."""
        shards, offsets, sizes = self.places(name, rows)
        if self._ranges:
            sources, offsets = self._ranges.read(shards, offsets, sizes), offsets * 0
        else:
            self._check(name, rows)
            sources = [self._mappings.file(shard) for shard in shards.tolist()]
        lengths = self.numbers(f"{name}_length")[rows].tolist()
        decode = self.directories[name].decode
        return list(map(decode, sources, offsets.tolist(), lengths, sizes.tolist()))

    def _check(self, name: str, rows: Array) -> None:
        """Check the mapped rows that have not been read before."""
        checked = self._checked[name]
        if checked[rows].all():
            return
        new = rows[~checked[rows]]
        shards, offsets, sizes = (each.tolist() for each in self.places(name, new))
        files = map(self._mappings.file, shards)
        data = (file[at : at + size] for file, at, size in zip(files, offsets, sizes, strict=True))
        self._checksums.check(shards, offsets, data)
        checked[new] = True

    def id_hashes(self, rows: Array | None) -> Array:
        hashes = self.numbers("id_hash", "locations")
        return hashes if rows is None else hashes[rows]

    def hash_id(self, utterance: str) -> int:
        return hash64(utterance)

    def ids(self, rows: Array) -> list[str]:
        bounds, text = self._id_buffers
        spans = zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]

    @cached_property
    def _id_buffers(self) -> tuple[Array, memoryview]:
        """The ids' offsets and bytes: for a batch, slicing these is quicker than Arrow's `take`."""
        _, bounds, text = self.table("index")["id"].chunk(0).buffers()
        return np.frombuffer(bounds, np.int64), memoryview(text)

    @cached_property
    def speakers(self) -> dict[str, int]:
        table = self.table("speakers")
        return dict(zip(table["name"].to_pylist(), table["id"].to_pylist(), strict=True))

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        features = settings_of(self._given_recipe).known
        return {
            name: entry.moments.statistics(entry.shape, feature.ddof)
            for name, entry in self.manifest.features.items()
            if entry.moments is not None and isinstance(feature := features[name], ScalableFeature)
        }

    @cached_property
    def speaker_statistics(self) -> dict[str, dict[str, Statistics]]:
        found: dict[str, dict[str, Statistics]] = {}
        if SPEAKER_STATISTICS in self.manifest.tables:
            names = {number: name for name, number in self.speakers.items()}
            for row in self.table(SPEAKER_STATISTICS).to_pylist():
                own, speaker = found.setdefault(row.pop("feature"), {}), row.pop("speaker_id")
                own[names.get(speaker, str(speaker))] = Statistics(*map(row.get, _FIGURES))
        return found

    @cached_property
    def recipe(self) -> Recipe:
        """The recipe, with what was fitted to the corpus filled in."""
        settings = settings_of(self._given_recipe)
        tree = settings.tree()
        for name, found in self.statistics.items():
            feature = settings.features[name]
            if not (isinstance(feature, ScalableFeature) and feature.normalise):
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
        known = {speaker for speaker, _, _ in given}
        own = [
            (speaker, found.mean, found.std)
            for speaker, found in self.speaker_statistics.get(name, {}).items()
            if speaker not in known and found.count >= _LEAST_FRAMES and np.float32(found.std) > 0
        ]
        return [*given, *own] or None

    @cached_property
    def _given_recipe(self) -> Recipe:
        tree = copy.deepcopy(self.manifest.recipe)
        for key, file in self.manifest.files.items():
            set_file(tree, key, str(checked_file(self.folder / FILES, file)))
        return stored_recipe(tree, self.manifest.features)

    @cached_property
    def _mappings(self) -> Mappings:
        return Mappings(self._segment_paths)

    @cached_property
    def _checksums(self) -> Checksums:
        return Checksums(self._segment_paths, self.table("segments")["size"].to_pylist())

    @cached_property
    def _segment_paths(self) -> list[str]:
        return [
            f"{self.folder}/{FEATURES}/{directory}/{name}" for directory, name, _ in self.shards()
        ]

    @cached_property
    def _ranges(self) -> "Ranges | None":
        if not isinstance(self.folder, RemotePath):
            return None
        from voxmill._store.range_cache import RangeCache
        from voxmill._store.ranges import Ranges

        cache = RangeCache(
            cache_folder() / "rows.sqlite", self._cache_bytes, self.manifest.identity
        )
        kept = cache if self._cache_bytes else None
        return Ranges(self.folder, self._segment_paths, self._checksums, kept)

    def _own(self, files: dict[str, int]) -> dict[str, int]:
        """See that paths from the store's own files cannot lead out of its folder."""
        for path in files:
            if not OWN_PATH.fullmatch(path):
                raise DamagedError(self.folder / MANIFEST, f"it names the file {path!r}")
        return files


def _shared_flags(count: int) -> Array:
    """Return booleans that take memory only once they are set, and that forked processes share.

    So the workers of one epoch pass on to those of the next which rows are checked.
    """
    return np.frombuffer(mmap.mmap(-1, max(1, count)), bool, count)


def check_again(folder: AnyPath) -> None:
    """Make this process check a store's rows anew, since some have been found damaged."""
    for snapshot in list(_OPEN):
        for checked in snapshot._checked.values() if snapshot.folder == folder.absolute() else ():
            checked[:] = False


def wrong_size(found: int | None, size: int) -> str:
    return "it is missing" if found is None else f"it has {found:,} bytes, not {size:,}"
