"""Rewriting the segments that hold many rows which their store no longer has."""

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._features.base import StoredFeature
from voxmill._recipes.recipe import settings_of
from voxmill._storage.files import in_parallel, sync
from voxmill._store.arrow_files import is_intact, write_table
from voxmill._store.manifest import TABLES, DamagedError, Manifest
from voxmill._store.shards import (
    SEGMENTS,
    FeatureDirectory,
    Shard,
    ShardIndex,
    ShardWriter,
    describe,
    locate,
)
from voxmill._store.snapshot import Snapshot
from voxmill._store.stored_recipe import unknown_in
from voxmill._store.writer import StoreWriter

_TOLERATED = 0.1  # the share of a segment's values that may be unused


def compact(writer: StoreWriter, snapshot: Snapshot) -> Manifest:
    """Commit a version with the same contents and identity, if any segment is worth rewriting."""
    manifest = snapshot.manifest
    if "locations" not in manifest.tables:  # plain text is always written whole
        return manifest
    if unknown_in(snapshot.recipe):  # a later release's segments may hold more than is known here
        return manifest
    shard_indexes, entries, changed = {}, {}, False
    for name in manifest.features:
        old, used = _shard_index(snapshot, name)
        shards, rewritten = _rewrite(old, np.unique(used))
        shard_indexes[name] = ShardIndex(old.directory, shards)
        entries[name] = shard_indexes[name].find(old.keys()[used])
        changed |= rewritten
    if not changed:
        return manifest
    locations, in_use = locate(shard_indexes, entries)
    tables = {
        "locations": pa.table({"id_hash": snapshot.id_hashes(None), **locations}),
        "segments": pa.Table.from_pylist(in_use, SEGMENTS),
    }
    files = {name: write_table(writer.folder / TABLES, table) for name, table in tables.items()}
    for path in (
        *(writer.folder / TABLES / f.name for f in files.values()),
        writer.folder / TABLES,
    ):
        sync(path)
    return writer.commit(msgspec.structs.replace(manifest, tables=manifest.tables | files))


def _shard_index(snapshot: Snapshot, name: str) -> tuple[ShardIndex, Array]:
    """Return the segments that a feature uses, and each row's entry among them."""
    settings = settings_of(snapshot.recipe)
    feature, fingerprint = settings.features[name], snapshot.directories[name].fingerprint
    assert isinstance(feature, StoredFeature)
    directory, listed = (
        FeatureDirectory.of(snapshot.folder, fingerprint, feature, settings),
        list(snapshot.shards()),
    )
    numbers, offsets, _ = snapshot.places(name, slice(None))
    files = [listed[number][1:] for number in np.unique(numbers).tolist()]
    found = in_parallel(lambda f: describe(directory.folder / f[0], f[1]), files, directory.folder)
    shard_index = ShardIndex(directory, list(found))
    own = {each.file.name: at for at, each in enumerate(shard_index.shards)}
    places = (
        np.array([own.get(file, 0) for _, file, _ in listed], np.int64)[numbers] << 40 | offsets
    )
    known = (
        shard_index.shard_numbers << 40 | shard_index.spans(np.arange(len(shard_index.lengths)))[0]
    )
    entries = np.minimum(np.searchsorted(known, places), len(known) - 1)
    if (known[entries] != places).any():
        raise DamagedError(directory.folder, "its rows are not where the index says")
    return shard_index, entries


def _rewrite(old: ShardIndex, used: Array) -> tuple[list[Shard], bool]:
    """Return the segments to keep and those that replace the rest, and whether there are any."""
    directory, keys, sizes = old.directory, old.keys(), old.spans(used)[1]
    ends = np.searchsorted(old.shard_numbers[used], np.arange(len(old.shards) + 1))
    kept, writer, first = [], ShardWriter(directory), 0
    for shard, start, end in zip(old.shards, ends, ends[1:], strict=False):
        path, whole = directory.folder / shard.file.name, shard.bounds[-1] - shard.bounds[0]
        if sizes[start:end].sum() >= (1 - _TOLERATED) * whole:
            kept.append(shard)
        elif not is_intact(path):
            raise DamagedError(path, "it does not match its checksum")
        else:
            for entry in used[start:end].tolist():
                notices = shard.notices.get(entry - first, [])
                writer.add(int(keys[entry]), old.read(entry), int(old.samples[entry]), notices)
        first += len(shard.keys)
    written = writer.finish()
    for path in (*(directory.folder / each.file.name for each in written), directory.folder):
        sync(path)
    return kept + written, bool(written)
