"""The last stage: writing a version's tables and files, and then its manifest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.errors import without_install_command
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
from voxmill._store.arrow_files import numbers
from voxmill._store.hash_cache import note_damage
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import (
    FEATURES,
    FILES,
    INDEX,
    LOCATIONS,
    SHARDS,
    TABLES,
    DamagedError,
    FeatureEntry,
    Manifest,
    StoredFile,
    setting_of_file,
)
from voxmill._store.shard_index import ShardIndex, locate
from voxmill._store.snapshot import SPEAKER_STATISTICS, Snapshot
from voxmill._store.table_writer import TableFiles, write_file, write_rows
from voxmill._store.writer import StoreWriter
from voxmill._version import __version__

_REJECTED = pa.schema(
    {"id": pa.string(), "line": pa.int64(), "reason": pa.string(), "excluded": pa.bool_()}
)
_NOTICES = pa.schema(dict.fromkeys(("id", "kind", "item"), pa.string()))
_SPEAKERS = pa.schema({"name": pa.string(), "id": pa.int64()})


def commit(computed: Computed, fitted: Fitted, writer: StoreWriter) -> Manifest:
    """Make the version that holds a run's good rows, whose shards are all on the disk."""
    corpus, indexes, speakers = computed.scan.corpus, computed.shard_indexes, fitted.speakers
    rows, previous = computed.good_rows(), computed.scan.previous.snapshot
    tables = tables_of(computed, speakers.rows, speakers.ids) | speakers.tables
    if fitted.speaker_statistics is not None:
        tables[SPEAKER_STATISTICS] = fitted.speaker_statistics
    index, locations, shards = map(tables.pop, (INDEX, LOCATIONS, SHARDS))
    id_hashes = numbers(locations["id_hash"])

    features = {}
    for name, entry in fitted.features.items():
        same_as = _same_as(name, indexes[name], computed.entries(name, rows), id_hashes, previous)
        features[name] = msgspec.structs.replace(entry, same_as=same_as)
    keys = {name: digest(computed.keys(name, rows)) for name in features}
    return commit_tables(
        writer,
        speakers.settings,
        tables,
        [index.directory.folder for index in indexes.values()],
        written=write_rows(writer.folder, index, locations, shards),
        identity=identity_of(digest(id_hashes), digest(speakers.ids), features, keys),
        utterances=len(rows),
        samples=int(numbers(index["samples"]).sum()),
        named_speakers=speakers.id_of != {UNNAMED_SPEAKER: 0},
        layout=corpus.layout,
        corpus_root=corpus.root,
        features=features,
    )


def identity_of(
    ids: str, speakers: str, features: Mapping[str, FeatureEntry], keys: Mapping[str, str]
) -> str:
    """Hash what a store holds, from the digests of its ids' hashes, speakers' ids and keys."""
    contents = {n: (each.same_as or each.fingerprint, keys[n]) for n, each in features.items()}
    return fingerprint([ids, speakers, contents])


def tables_of(computed: Computed, good: pa.Table, speaker_ids: Array) -> dict[str, pa.Table]:
    """Describe the rows of a corpus or a section. The `good` ones have their speakers' names."""
    rows, indexes = computed.good_rows(), computed.shard_indexes
    entries = {name: computed.entries(name, rows) for name in indexes}
    locations, shards = locate(indexes, entries)
    tables = {INDEX: _index(computed, good, speaker_ids, entries), SHARDS: shards}
    tables[LOCATIONS] = pa.table({"id_hash": hashes_of(good["id"]), **locations})

    reasons = computed.scan.corpus.rejections(computed.problems)
    left_out = zip(reasons, sorted(computed.problems), strict=True)
    rejected = [each | {"excluded": row in computed.excluded} for each, row in left_out]
    tables["rejected"] = _rejected_table(rejected)
    noticed = [pair for name, index in indexes.items() for pair in index.notices(entries[name])]
    noticed.sort(key=lambda pair: pair[0])
    ids = good["id"].take(np.array([row for row, _ in noticed], np.int64)).to_pylist()
    notices = [{"id": i, **notice._asdict()} for i, (_, notice) in zip(ids, noticed, strict=True)]
    tables["notices"] = pa.Table.from_pylist(notices, _NOTICES)

    tables[CLIPS] = computed.scan.clips
    if AUDIO in computed.sources.hashes:  # so that a clip is recognised wherever it moves
        hashes = tables[CLIPS]["audio_hash"].to_numpy().copy()
        hashes[rows] = computed.sources.hashes[AUDIO][rows]
        tables[CLIPS] = with_column(tables[CLIPS], "audio_hash", pa.array(hashes))
    return tables


@contextmanager
def noting_damage(writer: StoreWriter) -> Iterator[None]:
    """If a shard proves damaged when it is read, have the next run compute its rows again."""
    try:
        yield
    except DamagedError as error:
        note_damage(writer.folder, [error.path.relative_to(writer.folder).as_posix()])
        raise


def _rejected_table(rejected: list[dict[str, Any]]) -> pa.Table:
    rows = [each | {"reason": without_install_command(each["reason"])} for each in rejected]
    return pa.Table.from_pylist(rows, _REJECTED)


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
        "rejected": _rejected_table(rejected),
        "notices": pa.Table.from_pylist(notices, _NOTICES),
    }


def commit_tables(
    writer: StoreWriter,
    settings: Settings,
    tables: Mapping[str, pa.Table],
    directories: list[AnyPath],
    *,
    corpus_root: AnyPath,
    written: TableFiles | None = None,
    **facts: Any,
) -> Manifest:
    """Write the tables and the recipe's files, and once they are on the disk, the manifest.

    Any tables that are `written` already are named too.
    """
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
        tables=(written or {}) | {name: [write_file(store, each)] for name, each in tables.items()},
        **facts,
    )
    folders = (TABLES, FEATURES, FILES) if files else (TABLES, FEATURES)
    for path in (*directories, *(store / name for name in folders), store):
        sync(path)
    return writer.commit(manifest)


def _index(
    computed: Computed, rows: pa.Table, speaker_ids: Array, entries: Mapping[str, Array]
) -> pa.Table:
    """Return the table that describes each row."""
    samples, settings = computed.samples(computed.good_rows()), computed.settings
    columns = {name: rows[name] for name in ("id", "text", "speaker")}
    columns |= {"speaker_id": speaker_ids, "split": rows["split"], "samples": samples}
    columns["seconds"] = samples / settings.audio.rate
    for name, index in computed.shard_indexes.items():
        columns[f"{name}_length"] = index.lengths[entries[name]]
        if settings.stored[name].is_column:
            values = index.read_many(entries[name])
            columns[name] = np.concatenate([np.empty(0), *values], dtype=np.float64)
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
    checksums = index.checksums[entries]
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
