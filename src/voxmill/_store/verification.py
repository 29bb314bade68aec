"""Checking every byte of a store."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, StorageError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._store.arrow_files import is_intact, map_file
from voxmill._store.hash_cache import note_damage
from voxmill._store.manifest import INDEX, LOCATIONS, MANIFEST, SHARDS, TABLES, DamagedError
from voxmill._store.readers import check_again
from voxmill._store.shards import read_header
from voxmill._store.snapshot import Snapshot, current_snapshot, wrong_size

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Damage:
    """One damaged file."""

    file: str  # its path within the store
    problem: str
    feature: str | None  # none for a table, or a file of the recipe's
    utterances: list[str]  # whose values are lost, as far as that can be told


@dataclass(frozen=True)
class Verification:
    """What `verify` found."""

    files: int
    bytes: int
    damaged: list[Damage]

    @property
    def ok(self) -> bool:
        return not self.damaged


def verify(store: PathLike, *, progress: bool = True) -> Verification:
    """Check every file of a store's current version against its checksum.

    What is damaged is noted in the store, and the next `prepare` computes it again. The result has
    `ok`, `files`, `bytes` and `damaged`, a list of `file`, `problem`, `feature` and `utterances`.
    """
    folder = as_path(store)
    try:
        snapshot = current_snapshot(folder)
        files = snapshot.small_files()
    except DamagedError as error:
        return Verification(1, 0, [Damage(MANIFEST, error.how, None, [])])
    problems = _check(folder, files, progress=False)
    tables = snapshot.manifest.tables
    lost = {name for name, file in tables.items() if f"{TABLES}/{file.name}" in problems}
    damaged = [Damage(path, problem, None, []) for path, problem in problems.items()]
    if SHARDS in lost:
        _log.warning("The list of shards is lost, so none was checked.")
    else:
        shards = snapshot.shard_files()
        files |= shards
        problems = _check(folder, shards, progress=progress)
        damaged += _name_utterances(snapshot, problems, lost.isdisjoint((INDEX, LOCATIONS)))
    if damaged:
        check_again(folder)
        try:
            note_damage(folder, (each.file for each in damaged))
        except (OSError, StorageError) as error:
            _log.warning(
                f"The damage cannot be noted in the store ({error}). Remove the damaged files, or "
                "verify it where it can be written, so that `voxmill prepare` repairs them."
            )
    return Verification(len(files) + 1, sum(files.values()), damaged)


def _check(folder: AnyPath, files: dict[str, int], *, progress: bool) -> dict[str, str]:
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
    with (
        show_progress("Verifying", len(files), "files", enabled=progress) as shown,
        closing(results),
    ):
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
        numbers = snapshot.numbers(f"{feature}_segment", LOCATIONS)
        order = np.argsort(numbers, kind="stable")
        return order, numbers[order].astype(np.int64)

    for number, shard in enumerate(snapshot.shards()):
        if (problem := problems.get(shard.path)) is None:
            continue
        if snapshot.plain_text or not has_index:
            yield Damage(shard.path, problem, None, [])
            continue
        for feature, entry in snapshot.manifest.features.items():  # two may have one fingerprint
            order, numbers = by_shard(feature)
            rows = order[slice(*numbers.searchsorted([number, number + 1]))]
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
