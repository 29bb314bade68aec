"""JSON manifests, such as NeMo's, DeepSpeech's and WeNet's."""

from collections.abc import Iterator

from voxmill._corpus.columns import Records, interpret, records_of, role_of
from voxmill._corpus.corpus import Part, Row, to_table
from voxmill._corpus.json_files import first_keys, is_json_name, read_objects
from voxmill._corpus.layouts.base import Layout, Precedence, choose_lists, json_files
from voxmill._corpus.locate import Search, locate_columns
from voxmill._storage.paths import AnyPath


class JsonManifest(Layout):
    """A JSON file with an object for each clip."""

    aliases = ("nemo", "deepspeech", "json")
    precedence = Precedence.FORMAT

    def fits(self, file: AnyPath) -> bool:
        return bool(first_keys(file)) or is_json_name(file.name)

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return choose_lists([path for path in json_files(folder, search) if _lists_clips(path)])

    def read(self, path: AnyPath, search: Search) -> Part:
        columns = interpret(_records(path), needs_audio=search.needs_audio)
        return locate_columns(columns, path, search)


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
