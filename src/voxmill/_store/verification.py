"""Checking every byte of a store."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, StorageError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._storage.files import sizes_of
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._store.arrow_files import is_intact, map_file
from voxmill._store.hash_cache import doubt
from voxmill._store.manifest import MANIFEST, TABLES, DamagedError
from voxmill._store.sentences import Sentences, current_snapshot
from voxmill._store.shards import describe
from voxmill._store.snapshot import Snapshot, check_again, wrong_size


@dataclass(frozen=True)
class Damage:
    file: str  # its path within the store
    problem: str
    feature: str | None  # none for a table, or a file of the recipe's
    utterances: list[str]  # whose values are lost, as far as that can be told


@dataclass(frozen=True)
class Verification:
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
    if "segments" in lost:
        logging.getLogger("voxmill").warning("The list of segments is lost, so none was checked.")
    else:
        files |= (shards := snapshot.segment_files())
        problems = _check(folder, shards, progress=progress)
        damaged += _name_utterances(snapshot, problems, lost.isdisjoint(("index", "locations")))
    if damaged:
        check_again(folder)
        try:
            doubt(folder, (each.file for each in damaged))
        except (OSError, StorageError) as error:
            logging.getLogger("voxmill").warning(
                f"The damage cannot be noted in the store ({error}). Remove the damaged files, or "
                "verify it where it can be written, so that `voxmill prepare` mends them."
            )
    return Verification(len(files) + 1, sum(files.values()), damaged)


def _check(folder: AnyPath, files: dict[str, int], *, progress: bool) -> dict[str, str]:
    def problem(file: tuple[str, int | None]) -> str | None:
        path, found = file
        if found != files[path]:
            return wrong_size(found, files[path])
        return None if is_intact(folder / path) else "it does not match its checksum"

    threads, problems = max(4, thread_count(None)), dict[str, str]()
    sizes = zip(files, sizes_of(folder, files), strict=True)
    results = run_in_order(problem, sizes, threads=threads, ahead=2 * threads)
    with (
        show_progress("Verifying", len(files), "files", enabled=progress) as shown,
        closing(results),
    ):
        for path, found in zip(files, results, strict=True):
            problems |= {path: found} if found else {}
            shown.advance()
    return problems


def _name_utterances(
    snapshot: Snapshot, problems: dict[str, str], has_index: bool
) -> Iterator[Damage]:
    @cache
    def by_segment(feature: str) -> tuple[Array, Array]:
        numbers = snapshot.numbers(f"{feature}_segment", "locations")
        return (order := np.argsort(numbers, kind="stable")), numbers[order].astype(np.int64)

    for number, (directory, name, size) in enumerate(snapshot.shards() if problems else ()):
        if (path := f"features/{directory}/{name}") not in problems:
            continue
        if isinstance(snapshot, Sentences) or not has_index:
            yield Damage(path, problems[path], None, [])
            continue
        for feature in snapshot.directories:  # two may have one fingerprint
            order, numbers = by_segment(feature)
            rows = order[slice(*numbers.searchsorted([number, number + 1]))]
            if len(rows) and not snapshot.manifest.features[feature].is_readable:
                yield Damage(path, problems[path], feature, snapshot.ids(rows))
            elif len(rows):
                sound = _sound_spans(snapshot.folder / path, size)
                _, offsets, sizes = snapshot.places(feature, rows)
                spans = zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)
                lost = rows[[span not in sound for span in spans]]
                yield Damage(path, problems[path], feature, snapshot.ids(lost))


def _sound_spans(path: AnyPath, size: int) -> set[tuple[int, int]]:
    """Return where a damaged segment's rows lie that still match their own checksums."""
    try:
        shard = describe(path, size, mapped := map_file(path))
    except (DataError, OSError):
        return set()
    spans = zip(shard.bounds[:-1].tolist(), shard.bounds[1:].tolist(), strict=True)
    return {span for row, span in enumerate(spans) if shard.is_sound(mapped, row)}
