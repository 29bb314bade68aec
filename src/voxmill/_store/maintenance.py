"""Verifying every byte of a store, and getting back the space that it no longer needs."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from numbers import Real

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, StorageError, UsageError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._recipes.recipe import settings_of
from voxmill._storage.folders import list_files, list_names, sizes_of
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.reading import in_parallel
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import is_intact, map_file
from voxmill._store.fitted import fitted_in, kept_files, passed_on
from voxmill._store.hash_cache import note_damage
from voxmill._store.later_releases import unknown_in
from voxmill._store.links import damaged_links
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    LOCATIONS,
    MANIFEST,
    OWN_PATH,
    SHARDS,
    TABLES,
    DamagedError,
    Manifest,
    can_pin,
    list_versions,
    read_manifest,
    refuse,
    remove_unless_pinned,
    unknown_keys,
    wrong_size,
)
from voxmill._store.readers import check_again
from voxmill._store.shard_index import ShardIndex, locate
from voxmill._store.shards import FeatureDirectory, read_header
from voxmill._store.snapshot import Snapshot, current_snapshot
from voxmill._store.table_writer import write_locations
from voxmill._store.tables import ShardFile
from voxmill._store.writer import StoreWriter, open_writer

_DAY = 24 * 3600
_UNSEEN_DAYS = 7  # for which files are kept, in case a process that cannot be seen needs them

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Damage:
    """One damaged file of a store.

    Attributes:
        file: Its path within the store, or the whole path of a file that the store links to.
        problem: A description of the damage.
        feature: The feature that the file stores. It is None for a table or a recipe's file.
        utterances: The ids whose values are lost, as far as they can be determined.
    """

    file: str  # its path within the store, or the whole path of one that is linked to
    problem: str
    feature: str | None  # none for a table, or a file of the recipe's
    utterances: list[str]  # whose values are lost, as far as that can be told


@dataclass(frozen=True)
class Verification:
    """The result of `voxmill.verify`.

    Attributes:
        files: The number of files that were checked.
        bytes: Their total size.
        damaged: The files that are damaged.
    """

    files: int
    bytes: int
    damaged: list[Damage]

    @property
    def ok(self) -> bool:
        """Whether every file is intact."""
        return not self.damaged


def verify(store: PathLike, *, progress: bool = True) -> Verification:
    """Check every file of a store's current version against its checksum.

    Any damage is recorded in the store, and the next `prepare` computes the lost values again.

    Args:
        store: A store's folder or URL.
        progress: Show progress on standard error.

    Returns:
        Whether the store is intact, and any damaged files with their utterances.
    """
    folder = as_path(store)
    try:
        snapshot = current_snapshot(folder)
        files = snapshot.small_files()
    except DamagedError as error:
        return Verification(1, 0, [Damage(MANIFEST, error.how, None, [])])
    problems = _find_damage(folder, files, progress=False)
    tables = snapshot.manifest.tables
    lost = {n for n in tables if any(f"{TABLES}/{file.name}" in problems for file in tables[n])}
    damaged = [Damage(path, problem, None, []) for path, problem in problems.items()]
    if SHARDS in lost:
        _log.warning("The list of shards is lost, so none was checked.")
    else:
        shards = snapshot.shard_files()
        files |= shards
        problems = _find_damage(folder, shards, progress=progress)
        damaged += _name_utterances(snapshot, problems, lost.isdisjoint(("index", LOCATIONS)))
    if damaged:
        check_again(folder)
        try:
            note_damage(folder, (each.file for each in damaged))
        except (OSError, StorageError) as error:
            _log.warning(
                f"The damage cannot be noted in the store ({error}). Remove the damaged files, or "
                "verify it where it can be written, so that `voxmill prepare` repairs them."
            )
    if not lost:
        problem = "the store links to it, and it is missing or has changed"
        damaged += [
            Damage(file, problem, name, ids)
            for (name, file), ids in damaged_links(snapshot).items()
        ]
    return Verification(len(files) + 1, sum(files.values()), damaged)


def _find_damage(folder: AnyPath, files: dict[str, int], *, progress: bool) -> dict[str, str]:
    """Say what is wrong with each of these files that is damaged."""

    def problem(file: tuple[str, int | None]) -> str | None:
        path, found = file
        if found != files[path]:
            return wrong_size(found, files[path])
        return None if is_intact(folder / path) else "it does not match its checksum"

    threads = max(4, thread_count(None))
    problems = {}
    sizes = zip(files, sizes_of(folder, files), strict=True)
    results = run_in_order(problem, sizes, threads=threads, ahead=2 * threads)
    counter = show_progress("Verifying", len(files), "files", enabled=progress)
    with counter as shown, closing(results):
        for path, found in zip(files, results, strict=True):
            if found:
                problems[path] = found
            shown.advance()
    return problems


def _name_utterances(
    snapshot: Snapshot, problems: dict[str, str], has_index: bool
) -> Iterator[Damage]:
    """Describe the damaged shards, each with the utterances whose values it has lost."""

    @cache
    def by_shard(feature: str) -> tuple[Array, Array]:
        numbers = snapshot.tables.shard_numbers(feature, None)
        order = np.argsort(numbers, kind="stable")
        return order, numbers[order].astype(np.int64)

    damaged: dict[ShardFile, list[int]] = {}  # with their numbers: one in each block that uses them
    for number, shard in enumerate(snapshot.shards()):
        if shard.path in problems:
            damaged.setdefault(shard, []).append(number)
    for shard, own in damaged.items():
        problem = problems[shard.path]
        if snapshot.plain_text or not has_index:
            yield Damage(shard.path, problem, None, [])
            continue
        for feature, entry in snapshot.manifest.features.items():  # two may have one fingerprint
            order, numbers = by_shard(feature)
            rows = np.concatenate([order[slice(*numbers.searchsorted([n, n + 1]))] for n in own])
            if not len(rows):
                continue
            if entry.is_readable:
                intact = _intact_spans(snapshot.folder / shard.path, shard.size)
                _, offsets, sizes = snapshot.tables.places(feature, rows)
                spans = zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)
                rows = rows[[span not in intact for span in spans]]
            yield Damage(shard.path, problem, feature, snapshot.ids(rows))


def _intact_spans(path: AnyPath, size: int) -> set[tuple[int, int]]:
    """Return where a damaged shard's rows lie that still match their own checksums."""
    try:
        mapped = map_file(path)
        shard = read_header(path, size, mapped)
    except (DataError, OSError):
        return set()
    spans = pairwise(shard.bounds.tolist())
    return {span for row, span in enumerate(spans) if shard.intact_row(mapped, row) is not None}


@dataclass(frozen=True)
class Cleaning:
    """The result of `voxmill.clean`.

    Attributes:
        freed: The bytes that were freed, less the size of the shards that were rewritten.
        files: The number of files that were removed.
        versions_kept: The number of earlier versions that were kept, because they are open or were
            replaced recently.
        unfinished_kept: The bytes of uncommitted work that were kept.
    """

    freed: int  # bytes, less those of the shards that were rewritten
    files: int  # that were removed
    versions_kept: int  # previous ones, which are open or were lately replaced
    unfinished_kept: int  # bytes of work that is still to be committed


def clean(store: PathLike, *, keep_days: float | None = None) -> Cleaning:
    """Free the space of a store's earlier versions, and of rows that it no longer has.

    A version that some process has open is kept, and so is recent work that is not yet committed.

    Args:
        store: A store's folder or URL.
        keep_days: Keep the versions that were replaced, and the work that was left uncommitted,
            within this many days. The default is 7, except for versions on a local disk. There it
            is 0, because voxmill can tell which versions are open.

    Returns:
        How much was freed, and how much was kept.
    """
    if keep_days is not None and not (isinstance(keep_days, Real) and keep_days >= 0):
        raise UsageError(f"keep_days is {keep_days!r}, but must be a number, 0 or more.")
    folder = as_path(store)
    read_manifest(folder)  # so that a wrong path does not become a store
    with open_writer(folder, role="cleaning") as writer:
        manifest = read_manifest(folder)
        if unknown := unknown_keys(folder):  # which may name files
            refuse(f"clean {folder}", f"the key {unknown[0]} in its manifest")
        if writer.others:  # which may be about to commit any file that is there
            _log.warning(
                f"Nothing is removed, since another process is at work ({writer.others[0]}). Clean "
                "the store when it has finished."
            )
            return Cleaning(0, 0, *_sweep(writer, manifest, math.inf, math.inf))
        if keep_days is None:
            sees_readers = writer.sees_all and can_pin(folder)
            days: tuple[float, float] = 0 if sees_readers else _UNSEEN_DAYS, _UNSEEN_DAYS
        else:
            days = keep_days, keep_days
        snapshot = Snapshot(folder, manifest)
        # A damaged store is refused, since repairing it may need the other files.
        for path in (*snapshot.small_files(), *writer.hash_cache.damaged):
            if not is_intact(file := writer.folder / path):
                raise DamagedError(file, "it is missing, or does not match its checksum")
        snapshot.check_files()
        before = dict(_own_files(folder))
        if manifest.fitted is None and fitted_in(folder) != passed_on((), manifest):
            manifest = writer.commit(manifest)  # with the values that only previous versions have
            snapshot = Snapshot(folder, manifest)
        kept = _sweep(writer, manifest, *days)  # first, to make room
        try:
            compacted = _compact(writer, snapshot)
        except OSError as error:
            compacted = manifest
            _log.warning(f"Rows that are gone still take space: {error.strerror or error}.")
        del snapshot  # and its pin
        if compacted != manifest:
            kept = _sweep(writer, compacted, *days)
        after = dict(_own_files(folder))
        gone = before.keys() - after.keys()
        with suppress(OSError):
            writer.hash_cache.forget(gone)
    freed = sum(each.size for each in before.values()) - sum(each.size for each in after.values())
    return Cleaning(freed, len(gone), *kept)


def _sweep(
    writer: StoreWriter, current: Manifest, version_days: float, work_days: float
) -> tuple[int, int]:
    """Remove what is not needed. Count the other versions kept, and the unfinished bytes."""
    folder = writer.folder
    wanted = _files_of(folder, current) | kept_files(current)
    committed: set[str] = set()  # the files of previous versions
    versions = list_versions(folder)
    replaced = [*(later.committed for later in versions[1:]), time.time()]
    kept = 0
    for version, until in zip(versions, replaced, strict=False):
        if version.path.stem == current.checksum:
            continue
        files = set[str]()
        with suppress(DataError):  # one that cannot be read serves no reader
            files = _files_of(folder, version.manifest) if version.manifest else files
        committed |= files
        if _is_within(until, version_days) or not remove_unless_pinned(version):
            wanted |= files
            kept += 1
    present = dict(_own_files(folder))
    uncommitted = present.keys() - wanted - committed
    unfinished = {path for path in uncommitted if _is_within(present[path].modified, work_days)}
    writer.hold.confirm()
    gone = sorted(present.keys() - wanted - unfinished)
    list(in_parallel(lambda path: (folder / path).unlink(missing_ok=True), gone, folder))
    if writer.sees_all:
        for directory in list_names(folder / FEATURES):
            with suppress(OSError):  # unless it is empty
                (folder / FEATURES / directory).rmdir()
    return kept, sum(present[path].size for path in unfinished)


def _is_within(when: float, days: float) -> bool:
    """Say whether a time is in the last so many days. Some mounts give 0 for one they lack."""
    return bool(days) and (when <= 0 or time.time() - when < days * _DAY)


def _files_of(folder: AnyPath, manifest: Manifest) -> set[str]:
    snapshot = Snapshot(folder, manifest)
    return {*snapshot.small_files(), *snapshot.shard_files()}


def _own_files(folder: AnyPath) -> Iterator[tuple[str, FileInfo]]:
    directories = (f"{FEATURES}/{name}" for name in list_names(folder / FEATURES))
    for inner in (TABLES, FILES, *directories):
        listed = ((f"{inner}/{name}", info) for name, info in list_files(folder / inner).items())
        yield from ((path, info) for path, info in listed if OWN_PATH.fullmatch(path))


def _compact(writer: StoreWriter, snapshot: Snapshot) -> Manifest:
    """Commit a version with the same contents and identity, if any shard is worth rewriting."""
    manifest = snapshot.manifest
    # Plain text is always written whole, and a later release's shards may hold more than is known.
    if manifest.is_plain_text or unknown_in(snapshot.recipe):
        return manifest
    tables = {name: list(files) for name, files in manifest.tables.items()}
    starts = snapshot.tables.block_starts.tolist()
    for blocks in manifest.blocks_by_section():
        first = starts[blocks.start]
        if compacted := _compact_rows(snapshot, np.arange(first, starts[blocks.stop])):
            for block in blocks:
                span = starts[block] - first, starts[block + 1] - starts[block]
                for name, file in write_locations(writer.folder, *compacted, *span).items():
                    tables[name][block] = file
    if tables == manifest.tables:
        return manifest
    sync(writer.folder / TABLES)
    return writer.commit(msgspec.structs.replace(manifest, tables=tables))


def _compact_rows(snapshot: Snapshot, rows: Array) -> tuple[pa.Table, pa.Table] | None:
    """Rewrite the shards that these rows use little of. If any, return their new locations."""
    indexes, entries = {}, {}
    changed = False
    for name in snapshot.manifest.features:
        old, used = _index_in_use(snapshot, name, rows)
        kept, written = old.compact(np.unique(used))
        indexes[name] = ShardIndex(old.directory, kept + written)
        entries[name] = indexes[name].find(old.keys()[used])
        changed |= bool(written)
    if not changed:
        return None
    locations, shards = locate(indexes, entries)
    return pa.table({"id_hash": snapshot.id_hashes(rows), **locations}), shards


def _index_in_use(snapshot: Snapshot, name: str, rows: Array) -> tuple[ShardIndex, Array]:
    """Return an index of the shards that some rows' feature is in, and each row's entry in it."""
    settings = settings_of(snapshot.recipe)
    fingerprint = snapshot.manifest.features[name].fingerprint
    directory = FeatureDirectory.of(snapshot.folder, fingerprint, settings.stored[name], settings)
    numbers, offsets, _ = snapshot.tables.places(name, rows)
    used, of_rows = np.unique(numbers, return_inverse=True)
    files = [snapshot.tables.shard(number) for number in used.tolist()]
    folder = directory.folder
    headers = in_parallel(lambda file: read_header(folder / file.name, file.size), files, folder)
    index = ShardIndex(directory, list(headers))
    if (keys := snapshot.tables.keys(name, rows)) is not None:
        entries = index.find(keys)
        is_found = entries >= 0
    else:  # a row is matched to its entry by one number: its shard in the index, and its offset
        in_index = {shard.file.name: at for at, shard in enumerate(index.shards)}
        renumbered = np.array([in_index[file.name] for file in files], np.int64)
        places = renumbered[of_rows] << 40 | offsets
        known = index.shard_numbers << 40 | index.spans(np.arange(len(index.lengths)))[0]
        entries = np.minimum(np.searchsorted(known, places), len(known) - 1)
        is_found = known[entries] == places
    if not is_found.all():
        raise DamagedError(folder, "its rows are not where the index says")
    return index, entries
