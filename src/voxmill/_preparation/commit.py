"""Fitting and committing: the index, speakers and statistics, and then the manifest."""

from collections.abc import Mapping
from operator import or_
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._base.split_names import is_training
from voxmill._corpus.corpus import COLUMNS, UNNAMED_SPEAKER, Corpus, encodable
from voxmill._features.base import AUDIO
from voxmill._preparation.ids import with_audio_hashes
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.run import Run
from voxmill._preparation.sources import hashes_of
from voxmill._preparation.speaker_statistics import speaker_statistics
from voxmill._preparation.speakers import speaker_tables
from voxmill._preparation.unnamed import name_unnamed, with_heir
from voxmill._recipes.saved import read_files
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._storage.writing import sync, write_atomically
from voxmill._store.arrow_files import write_table
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    TABLES,
    DamagedError,
    FeatureEntry,
    Manifest,
    StoredFile,
    set_file,
)
from voxmill._store.shard_index import SHARDS_SCHEMA, ShardIndex, locate
from voxmill._store.writer import StoreWriter
from voxmill._version import __version__

_REJECTED = pa.schema(
    {"id": pa.string(), "line": pa.int64(), "reason": pa.string(), "excluded": pa.bool_()}
)
_NOTICES = pa.schema(dict.fromkeys(("id", "kind", "item"), pa.string()))
_SPEAKERS = pa.schema({"name": pa.string(), "id": pa.int64()})


def commit(
    run: Run,
    settings: Settings,
    clips: pa.Table,
    *,
    rejected: list[dict[str, Any]],
    earlier: PreviousVersion,
) -> Manifest:
    """Make the version that holds a run's good rows, whose segments are all on the disk."""
    corpus, shard_indexes, rows = run.corpus, run.shard_indexes, run.good_rows()
    table = corpus.table.take(rows) if run.problems else corpus.table
    keys = {name: run.keys(name, rows) for name in shard_indexes}
    entries = {name: shard_index.find(keys[name]) for name, shard_index in shard_indexes.items()}
    samples, measured = run.samples(rows), _measured_rows(table, settings)
    table, settings = name_unnamed(run, table, settings, earlier)
    unnamed = {name for name, _ in settings.corpus.unnamed_speakers or ()}
    of_speakers, speaker_ids = speaker_tables(
        table, settings.speakers, unnamed, with_heir(table, earlier), earlier.sound
    )
    speakers = {each["name"]: each["id"] for each in of_speakers["speakers"].to_pylist()}

    index = {name: table[name] for name in ("id", "text", "speaker")}
    index |= {"speaker_id": speaker_ids, "split": table["split"], "samples": samples}
    index |= {"seconds": samples / settings.audio.rate}
    index |= {f"{name}_length": each.lengths[entries[name]] for name, each in shard_indexes.items()}
    index |= _other_columns(table, settings, corpus)
    id_hashes = hashes_of(table["id"])
    locations, shards = locate(shard_indexes, entries)
    noticed = [pair for name, each in shard_indexes.items() for pair in each.notices(entries[name])]
    ids = table["id"].take(np.array([row for row, _ in noticed], np.int64)).to_pylist()
    notices = [
        {"id": name, "kind": kind, "item": item}
        for name, (_, (kind, item)) in zip(ids, noticed, strict=True)
    ]
    tables = {"index": pa.table(index), "locations": pa.table({"id_hash": id_hashes, **locations})}
    on_purpose = ({"excluded": row in run.excluded} for row in sorted(run.problems))
    tables |= small_tables(shards, speakers, list(map(or_, rejected, on_purpose)), notices)
    tables |= of_speakers | {CLIPS: with_audio_hashes(clips, run.sources, rows)}
    features = {n: _entry(c, keys[n][measured], earlier.manifest) for n, c in shard_indexes.items()}
    by_speaker = _with_other_speakers(measured, speaker_ids)
    covered = {name: own[by_speaker] for name, own in keys.items()}
    tables |= speaker_statistics(settings, shard_indexes, covered, speaker_ids[by_speaker], earlier)
    for name, entry in features.items():
        same_as = _same_as(name, shard_indexes[name], entries[name], id_hashes, earlier)
        features[name] = msgspec.structs.replace(entry, same_as=same_as)
    contents = {n: (e.same_as or e.fingerprint, digest(keys[n])) for n, e in features.items()}
    return commit_tables(
        run.writer,
        settings,
        tables,
        [shard_index.directory.folder for shard_index in shard_indexes.values()],
        identity=fingerprint([digest(id_hashes), digest(speaker_ids), contents]),
        utterances=len(rows),
        samples=int(samples.sum()),
        named_speakers=speakers != {UNNAMED_SPEAKER: 0},
        layout=corpus.layout,
        corpus_root=corpus.root,
        features=features,
    )


def small_tables(
    shards: list[dict[str, Any]],
    speakers: Mapping[str, int],
    rejected: list[dict[str, Any]],
    notices: list[dict[str, Any]],
) -> dict[str, pa.Table]:
    return {
        "segments": pa.Table.from_pylist(shards, SHARDS_SCHEMA),
        "speakers": pa.table([list(speakers), list(speakers.values())], schema=_SPEAKERS),
        "rejected": pa.Table.from_pylist(rejected, _REJECTED),
        "notices": pa.Table.from_pylist(notices, _NOTICES),
    }


def commit_tables(
    writer: StoreWriter,
    settings: Settings,
    tables: Mapping[str, pa.Table],
    directories: list[AnyPath],
    *,
    corpus_root: AnyPath,
    **facts: Any,
) -> Manifest:
    """Write the tables and the recipe's files, and once they are on the disk, the manifest."""
    store = writer.folder
    recipe: dict[str, Any] = settings.tree() | {"speakers": {}}
    files = {key.removeprefix("text."): data for key, data in read_files(settings).items()}
    for key in files:
        set_file(recipe, key, None)
    manifest = Manifest(
        written_by=f"voxmill {__version__}",
        corpus_root=encodable(str(corpus_root.absolute())),
        recipe=recipe,
        files={key: _copy_file(store / FILES, data) for key, data in files.items()},
        tables={name: write_table(store / TABLES, each) for name, each in tables.items()},
        **facts,
    )
    written = [store / TABLES / file.name for file in manifest.tables.values()]
    folders = [store / TABLES, store / FEATURES, *[store / FILES] * bool(files), store]
    for path in (*written, *directories, *folders):
        sync(path)
    return writer.commit(manifest)


def _other_columns(
    table: pa.Table, settings: Settings, corpus: Corpus
) -> dict[str, pa.ChunkedArray]:
    """Return where each row's audio is, unless that was temporary, and the corpus's own columns."""
    columns = {}
    for name in (n for n in table.column_names if n == AUDIO or n not in COLUMNS.names):
        values, taken = table[name], name.removesuffix("_length") in settings.known
        if name in CLIP_COLUMNS.names:
            values = corpus.unless_spooled(values, table[AUDIO])
        columns[f"corpus_{name}" if taken else name] = values
    return columns


def _measured_rows(table: pa.Table, settings: Settings) -> Array | slice:
    """Return the rows that statistics cover: all, unless the training split is wanted and there."""
    if settings.corpus.statistics == "train":
        train = np.flatnonzero(is_training(table["split"]))
        if len(train):
            return train
    return slice(None)


def _with_other_speakers(measured: Array | slice, speaker_ids: Array) -> Array:
    """Add the rows of speakers who are wholly held out, whose figures reach no training row."""
    wanted = ~np.isin(speaker_ids, speaker_ids[measured])
    wanted[measured] = True
    return np.flatnonzero(wanted)


def _entry(shard_index: ShardIndex, keys: Array, earlier: Manifest | None) -> FeatureEntry:
    """Describe a feature, whose statistics cover these keys."""
    directory = shard_index.directory
    moments, measured = None, digest(keys) if directory.has_statistics else ""
    for entry in earlier.features.values() if earlier and measured else ():
        if (entry.fingerprint, entry.measured) == (directory.fingerprint, measured):
            moments = entry.moments  # which spares reading the segments that are used in part
    if measured and moments is None:
        moments = shard_index.moments(shard_index.find(keys))
    return FeatureEntry(
        directory.fingerprint,
        directory.dtype,
        directory.shape,
        moments,
        directory.encoding,
        measured,
    )


def _same_as(
    name: str, shard_index: ShardIndex, entries: Array, id_hashes: Array, earlier: PreviousVersion
) -> str:
    """Return the last version's fingerprint of some tokens, if new rules have changed none.

    The store then keeps its identity, and so saved Loader states still fit it.
    """
    before, directory = earlier.snapshot, shard_index.directory
    if before is None or (entry := before.manifest.features.get(name)) is None:
        return ""
    if entry.fingerprint == directory.fingerprint:
        return entry.same_as
    if directory.has_statistics or not entry.is_readable or "int" not in entry.dtype:
        return ""
    if not np.array_equal(before.id_hashes(None), id_hashes):
        return ""
    checksums = np.concatenate([each.checksums for each in shard_index.shards])[entries]
    for rows in np.array_split(np.arange(len(entries)), len(entries) // 4096 + 1):
        try:
            values = before.read_many(name, rows)
        except DamagedError:
            return ""
        if [hash64(each.tobytes()) for each in values] != checksums[rows].tolist():
            return ""
    return entry.same_as or entry.fingerprint


def _copy_file(folder: AnyPath, data: bytes) -> StoredFile:
    copy = folder / digest(data)
    if not copy.is_file() or copy.read_bytes() != data:
        write_atomically(copy, data, durable=True)
    return StoredFile(copy.name, len(data))
