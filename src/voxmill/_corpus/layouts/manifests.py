"""JSON manifests with an object for each clip: NeMo's, DeepSpeech's, SpeechBrain's, WeNet's."""

import re
from collections.abc import Iterator

from voxmill._corpus.columns import Records, interpret, records_of, role_of
from voxmill._corpus.corpus import CorpusPart, Row, to_table
from voxmill._corpus.json_files import first_keys, read_objects
from voxmill._corpus.layouts.base import MOST_LISTS, Layout, Precedence, choose_lists
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath

_JSON_NAME = re.compile(r"\.jsonl?(\.gz)?\Z", re.IGNORECASE)


class JsonManifest(Layout):
    """A JSON file with an object for each clip."""

    aliases = ("nemo", "deepspeech", "json")
    precedence = Precedence.FORMAT

    def fits(self, file: AnyPath) -> bool:
        return bool(first_keys(file) or _JSON_NAME.search(file.name))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return choose_lists([path for path in json_files_in(folder, search) if _lists_clips(path)])

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        columns = interpret(_records(path), needs_audio=search.needs_audio)
        return search.locate(columns, path)


def read_manifest_rows(path: AnyPath) -> Iterator[Row]:
    """Yield each line's row, with its path as written, and without the values that it lacks."""
    for batch in to_table(interpret(_records(path), spans=False)).to_batches(2**14):
        for row in batch.to_pylist():
            yield {key: value for key, value in row.items() if value is not None}


def _lists_clips(path: AnyPath) -> bool:
    keys = first_keys(path)
    if keys & {"recording_id", "sources", "supervisions"}:  # Lhotse's
        return False
    roles = set(map(role_of, keys))
    return "audio_filepath" in keys or {"key", "text"} <= keys or {"audio", "text"} <= roles


def _records(path: AnyPath) -> Records:
    records = records_of(path.name, read_objects(path))
    for name in records.named_for("audio")[:1]:
        values = records.columns[name]
        if dict in set(map(type, values)):  # Hugging Face writes {"path": ...}
            records.columns[name] = [v.get("path", v) if isinstance(v, dict) else v for v in values]
    return records


def json_files_in(folder: AnyPath, search: Search) -> list[AnyPath]:
    """Return the JSON files in a folder that may be manifests. Lhotse's cuts may be many."""
    listing = search.folders[folder]
    names = [n for n in listing.files if _JSON_NAME.search(n) and not listing.is_sidecar(n)]
    return [folder / name for name in names if len(names) <= MOST_LISTS or "cuts" in name]
