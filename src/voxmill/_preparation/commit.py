"""The last stage: writing a version's tables and files, and then its manifest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._base.strings import encodable
from voxmill._corpus.corpus import COLUMNS, UNNAMED_SPEAKER, with_column
from voxmill._features.base import AUDIO
from voxmill._features.tokens import READING
from voxmill._features.user.calling import parameter_of
from voxmill._preparation.compute import Computed
from voxmill._preparation.fit import Fitted
from voxmill._preparation.sources import hashes_of
from voxmill._recipes.recipe import read_files
from voxmill._recipes.schema import Settings
from voxmill._recipes.tree import set_key
from voxmill._storage.paths import AnyPath
from voxmill._storage.writing import sync, write_atomically
from voxmill._store.hash_cache import note_damage
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    SHARDS,
    TABLES,
    DamagedError,
    Manifest,
    StoredFile,
    setting_of_file,
)
from voxmill._store.shard_index import ShardIndex, locate
from voxmill._store.snapshot import SPEAKER_STATISTICS, Snapshot
from voxmill._store.table_writer import write_file
from voxmill._store.writer import StoreWriter
from voxmill._version import __version__

_REJECTED = pa.schema(
    {"id": pa.string(), "line": pa.int64(), "reason": pa.string(), "excluded": pa.bool_()}
)
_NOTICES = pa.schema(dict.fromkeys(("id", "kind", "item"), pa.string()))
_SPEAKERS = pa.schema({"name": pa.string(), "id": pa.int64()})


def commit(
    computed: Computed, fitted: Fitted, rejected: list[dict[str, Any]], writer: StoreWriter
) -> Manifest:
    """Make the version that holds a run's good rows, whose shards are all on the disk."""
    corpus, indexes, speakers = computed.scan.corpus, computed.shard_indexes, fitted.speakers
    rows, previous = computed.good_rows(), computed.scan.previous.snapshot
    keys = {name: computed.keys(name, rows) for name in indexes}
    entries = {name: index.find(keys[name]) for name, index in indexes.items()}
    samples, id_hashes = computed.samples(rows), hashes_of(speakers.rows["id"])

    locations, shards = locate(indexes, entries)
    tables = {"index": _index(computed, fitted, entries, samples)}
    tables["locations"] = pa.table({"id_hash": id_hashes, **locations})
    left_out = zip(rejected, sorted(computed.problems), strict=True)
    rejected = [each | {"excluded": row in computed.excluded} for each, row in left_out]
    noticed = [pair for name, index in indexes.items() for pair in index.notices(entries[name])]
    ids = speakers.rows["id"].take(np.array([row for row, _ in noticed], np.int64)).to_pylist()
    notices = [{"id": i, **notice._asdict()} for i, (_, notice) in zip(ids, noticed, strict=True)]
    tables |= small_tables(shards, speakers.id_of, rejected, notices) | speakers.tables
    tables[CLIPS] = computed.scan.clips
    if AUDIO in computed.sources.hashes:  # so that a clip is recognised wherever it moves
        hashes = tables[CLIPS]["audio_hash"].to_numpy().copy()
        hashes[rows] = computed.sources.hashes[AUDIO][rows]
        tables[CLIPS] = with_column(tables[CLIPS], "audio_hash", pa.array(hashes))
    if fitted.speaker_statistics is not None:
        tables[SPEAKER_STATISTICS] = fitted.speaker_statistics

    features = {}
    for name, entry in fitted.features.items():
        same_as = _same_as(name, indexes[name], entries[name], id_hashes, previous)
        features[name] = msgspec.structs.replace(entry, same_as=same_as)
    contents = {n: (e.same_as or e.fingerprint, digest(keys[n])) for n, e in features.items()}
    return commit_tables(
        writer,
        speakers.settings,
        tables,
        [index.directory.folder for index in indexes.values()],
        identity=fingerprint([digest(id_hashes), digest(speakers.ids), contents]),
        utterances=len(rows),
        samples=int(samples.sum()),
        named_speakers=speakers.id_of != {UNNAMED_SPEAKER: 0},
        layout=corpus.layout,
        corpus_root=corpus.root,
        features=features,
    )


@contextmanager
def noting_damage(writer: StoreWriter) -> Iterator[None]:
    """If a shard proves damaged when it is read, have the next run compute its rows again."""
    try:
        yield
    except DamagedError as error:
        note_damage(writer.folder, [error.path.relative_to(writer.folder).as_posix()])
        raise


def small_tables(
    shards: pa.Table,
    speakers: Mapping[str, int],
    rejected: list[dict[str, Any]],
    notices: list[dict[str, Any]],
) -> dict[str, pa.Table]:
    """Return the tables that every store has, beside its index."""
    return {
        SHARDS: shards,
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
        set_key(recipe, setting_of_file(key), None)
    manifest = Manifest(
        written_by=f"voxmill {__version__}",
        corpus_root=encodable(str(corpus_root.absolute())),
        recipe=recipe,
        files={key: _copy_file(store / FILES, data) for key, data in files.items()},
        tables={name: [write_file(store, each)] for name, each in tables.items()},
        **facts,
    )
    folders = (TABLES, FEATURES, FILES) if files else (TABLES, FEATURES)
    for path in (*directories, *(store / name for name in folders), store):
        sync(path)
    return writer.commit(manifest)


def _index(
    computed: Computed, fitted: Fitted, entries: Mapping[str, Array], samples: Array
) -> pa.Table:
    """Return the table that describes each row."""
    rows, settings = fitted.speakers.rows, computed.settings
    columns = {name: rows[name] for name in ("id", "text", "speaker")}
    columns |= {"speaker_id": fitted.speakers.ids, "split": rows["split"], "samples": samples}
    columns["seconds"] = samples / settings.audio.rate
    for name, index in computed.shard_indexes.items():
        columns[f"{name}_length"] = index.lengths[entries[name]]
        if settings.stored[name].is_column:
            values = [index.read(at) for at in entries[name].tolist()]
            columns[name] = np.concatenate(values, dtype=np.float64)
    # Where each row's audio is, unless that was temporary, and the corpus's own columns.
    for name in (n for n in rows.column_names if n == AUDIO or n not in COLUMNS.names):
        if parameter_of(name) or name.startswith(READING):
            continue
        values = rows[name]
        if name in CLIP_COLUMNS.names:
            values = computed.scan.corpus.unless_spooled(values, rows[AUDIO])
        is_taken = name.removesuffix("_length") in settings.known
        columns[f"corpus_{name}" if is_taken else name] = values
    return pa.table(columns)


def _same_as(
    name: str, index: ShardIndex, entries: Array, id_hashes: Array, before: Snapshot | None
) -> str:
    """Return the previous version's fingerprint of some tokens, if new rules have changed none.

    The store then keeps its identity, and so saved Loader states still fit it.
    """
    directory = index.directory
    if before is None or (entry := before.manifest.features.get(name)) is None:
        return ""
    if entry.fingerprint == directory.fingerprint:
        return entry.same_as
    if directory.has_statistics or not entry.is_readable or "int" not in entry.dtype:
        return ""
    if not np.array_equal(before.id_hashes(None), id_hashes):
        return ""
    checksums = index.checksums()[entries]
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
