"""Telling that a large corpus and its recipe are as they were, without reading a row."""

import os
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._preparation.large.pieces import PieceReader, bytes_of
from voxmill._preparation.large.summaries import PastSections
from voxmill._preparation.options import Options
from voxmill._preparation.report import Report, report_of_tables
from voxmill._preparation.revalidation import library_versions
from voxmill._preparation.scan import last_version
from voxmill._preparation.sources import FileStates
from voxmill._recipes.recipe import Recipe, evaluator_of, read_files, settings_of
from voxmill._recipes.schema import Settings
from voxmill._storage.folders import FolderCache
from voxmill._store.hash_cache import Records
from voxmill._store.manifest import read_manifest
from voxmill._store.snapshot import Snapshot
from voxmill._store.writer import StoreWriter


def recipe_key(settings: Settings) -> str:
    """Hash a recipe, with its files and the code that applies it."""
    files = {key: digest(data) for key, data in read_files(settings).items()}
    return fingerprint([settings.tree(), files, settings.text.rule_versions(), library_versions()])


def calls_functions(settings: Settings) -> bool:
    """No hash sees all that a user's function depends on, so each run must check its results."""
    return bool(settings.text.function) or any(f.calls_function for f in settings.stored.values())


def folders_record(writer: StoreWriter) -> Records:
    """Return where a run keeps its `names_seen`, under its source."""
    return Records(writer.folder, "folders")


def names_seen(folders: FolderCache[Any], paths: Iterable[str] | None = None) -> bytes:
    """Describe some folders, by default all that were listed. They decide where names lead."""
    listings = (
        (path, folders[path]) for path in sorted(folders.listed if paths is None else paths)
    )
    names = {os.fsencode(path): "/".join([*own.files, "", *own.folders]) for path, own in listings}
    return msgspec.msgpack.encode({path: hash64(own) for path, own in names.items()})


def source_of(reader: PieceReader, recipe: Recipe, options: Options) -> str:
    """Hash all that a run is given, but the audio that lists name. It is "" if no hash can."""
    settings = settings_of(recipe)
    if calls_functions(settings):
        return ""
    if not (pieces := reader.key()):
        return ""
    exclude, joins = options.lists
    tables = [digest(bytes_of(pa.table(join.columns))) for join in joins]
    return fingerprint([pieces, recipe_key(settings), options.strict, exclude, tables])


def unchanged(
    reader: PieceReader, writer: StoreWriter, source: str
) -> tuple[Snapshot, Report] | None:
    """Return the store as it is, if it was made from this source and no file has changed since."""
    try:
        if not source or read_manifest(writer.folder).source != source:
            return None
    except DataError:
        return None
    if (seen := folders_record(writer).get(source)) is None:
        return None
    if seen != names_seen(
        reader.found.search.folders, map(os.fsdecode, msgspec.msgpack.decode(seen))
    ):
        return None
    previous = last_version(writer.folder)
    if not previous.snapshot or not previous.recipe or writer.hash_cache.damaged:
        return None
    snapshot, features = previous.snapshot, previous.features
    evaluator = evaluator_of(previous.recipe)
    if any(evaluator.fingerprint(name) != each.fingerprint for name, each in features.items()):
        return None
    states = FileStates(snapshot.corpus_root, reader.found.search.folders)
    if not PastSections(writer, previous).all_stand(states):
        return None
    seconds = snapshot.manifest.samples / evaluator.context.audio.rate
    computed = dict.fromkeys(features, 0)
    return snapshot, report_of_tables(writer.folder, snapshot.manifest.tables, computed, seconds)
