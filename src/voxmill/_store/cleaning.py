"""Getting back the space that a store's earlier versions take."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

from voxmill._base.errors import DataError, UsageError
from voxmill._storage.files import in_parallel, list_files, list_names
from voxmill._storage.object_store import Facts
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._store.arrow_files import is_intact
from voxmill._store.compaction import compact
from voxmill._store.fitted import files_of, fitted_in, passed_on
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    OWN_PATH,
    TABLES,
    DamagedError,
    Manifest,
    read_manifest,
    unknown_keys,
)
from voxmill._store.snapshot import Snapshot
from voxmill._store.stand_ins import refuse
from voxmill._store.versions import can_pin, list_versions, remove_unless_pinned
from voxmill._store.writer import StoreWriter, claim

_DAY = 24 * 3600
_UNSEEN_DAYS = 7  # for which files are kept that a reader or writer may need, who cannot be seen

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Cleaning:
    freed: int  # bytes, less those of the segments that were rewritten
    files: int  # that were removed
    versions_kept: int  # earlier ones, which are open or were lately replaced
    unfinished_kept: int  # bytes of work that is still to be committed


def clean(store: PathLike, *, keep_days: float | None = None) -> Cleaning:
    """Remove the files of a store's earlier versions, and the rows that it no longer has.

    A version that some process has open is kept, and so is recent work that is not yet committed.
    The result has `freed` (bytes), `files`, `versions_kept` and `unfinished_kept` (bytes).

    Args:
        store: A store's folder or URL.
        keep_days: Keep the versions that were replaced, and the work that was left uncommitted,
            within so many days. By default it is 7, but 0 for versions on a local disk, where
            readers can be seen.
    """
    if keep_days is not None and not (isinstance(keep_days, Real) and keep_days >= 0):
        raise UsageError(f"keep_days is {keep_days!r}, but must be a number, 0 or more.")
    folder = as_path(store)
    read_manifest(folder)  # so that a wrong path does not become a store
    with claim(folder, role="cleaning") as writer:
        if unknown := unknown_keys(folder):  # which may name files
            refuse(f"clean {folder}", f"the key {unknown[0]} in its manifest")
        if writer.others:  # which may be about to commit any file that is there
            _log.warning(
                f"Nothing is removed, since another process is at work ({writer.others[0]}). Clean "
                "the store when it has finished."
            )
            return Cleaning(0, 0, *_sweep(writer, read_manifest(folder), math.inf, math.inf))
        seen = writer.sees_all and can_pin(folder)
        days = (
            (0 if seen else _UNSEEN_DAYS, _UNSEEN_DAYS) if keep_days is None else (keep_days,) * 2
        )
        snapshot, before = _sound(writer, read_manifest(folder)), dict(_own_files(folder))
        snapshot = _with_fitted(writer, snapshot)
        manifest, kept = snapshot.manifest, _sweep(writer, snapshot.manifest, *days)  # to make room
        try:
            compacted = compact(writer, snapshot)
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


def _with_fitted(writer: StoreWriter, snapshot: Snapshot) -> Snapshot:
    """Commit the version again, if there are fitted values that only earlier ones have."""
    manifest = snapshot.manifest
    if manifest.fitted is None and fitted_in(writer.folder) != passed_on((), manifest):
        return Snapshot(writer.folder, writer.commit(manifest))
    return snapshot


def _sweep(
    writer: StoreWriter, current: Manifest, version_days: float, work_days: float
) -> tuple[int, int]:
    """Remove what is not needed. Count the other versions kept, and the unfinished bytes."""
    folder, known = writer.folder, set[str]()
    wanted = _files_of(folder, current) | files_of(current.fitted or ())
    kept = _remove_versions(folder, current, version_days, wanted, known)
    present = dict(_own_files(folder))
    uncommitted = present.keys() - wanted - known
    unfinished = {path for path in uncommitted if _is_within(present[path].modified, work_days)}
    writer.hold.confirm()
    gone = sorted(present.keys() - wanted - unfinished)
    list(in_parallel(lambda path: (folder / path).unlink(missing_ok=True), gone, folder))
    for directory in list_names(folder / FEATURES) if writer.sees_all else []:
        with suppress(OSError):  # unless it is empty
            (folder / FEATURES / directory).rmdir()
    return kept, sum(present[path].size for path in unfinished)


def _sound(writer: StoreWriter, manifest: Manifest) -> Snapshot:
    """Refuse a damaged store, which may need the other files to be mended."""
    snapshot = Snapshot(writer.folder, manifest)
    for path in (*snapshot.small_files(), *writer.hash_cache.doubted):
        if not is_intact(writer.folder / path):
            raise DamagedError(
                writer.folder / path, "it is missing, or does not match its checksum"
            )
    snapshot.check_files()
    return snapshot


def _remove_versions(
    folder: AnyPath, current: Manifest, keep_days: float, wanted: set[str], known: set[str]
) -> int:
    """Count the earlier versions that stay. Their files join `wanted`, and the others' `known`."""
    versions, kept, now = list_versions(folder), 0, time.time()
    replaced = [*(later.committed for later in versions[1:]), now]
    for version, until in zip(versions, replaced, strict=False):
        if version.path.stem == current.checksum:
            continue
        files = set[str]()
        with suppress(DataError):  # one that cannot be read serves no reader
            files = _files_of(folder, version.manifest) if version.manifest else files
        if _is_within(until, keep_days) or not remove_unless_pinned(version):
            wanted |= files
            kept += 1
        known |= files
    return kept


def _is_within(when: float, days: float) -> bool:
    """Say whether a time is in the last so many days. Some mounts give 0 for one they lack."""
    return bool(days) and (when <= 0 or time.time() - when < days * _DAY)


def _files_of(folder: AnyPath, manifest: Manifest) -> set[str]:
    snapshot = Snapshot(folder, manifest)
    return {*snapshot.small_files(), *snapshot.segment_files()}


def _own_files(folder: AnyPath) -> Iterator[tuple[str, Facts]]:
    directories = (f"{FEATURES}/{name}" for name in list_names(folder / FEATURES))
    for inner in (TABLES, FILES, *directories):
        listed = ((f"{inner}/{name}", facts) for name, facts in list_files(folder / inner).items())
        yield from ((path, facts) for path, facts in listed if OWN_PATH.fullmatch(path))
