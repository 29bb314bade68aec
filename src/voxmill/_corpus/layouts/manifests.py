"""JSON manifests with an object for each clip, such as NeMo's, DeepSpeech's and WeNet's."""

from collections.abc import Iterator
from typing import Any

from voxmill._corpus.columns import Records, interpret, locate, records_of, role_of
from voxmill._corpus.corpus import Part, to_table
from voxmill._corpus.folders import loosely
from voxmill._corpus.json_files import first_keys, read_objects
from voxmill._corpus.layouts.choosing import choose_lists
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath

_MOST_MANIFESTS = 50  # in a folder; more are about one clip each


def json_files(folder: AnyPath, search: Search) -> list[AnyPath]:
    listing = search.folders[folder]
    names = [
        n for n in listing.files if n.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    ]
    names = [name for name in names if loosely(name.rpartition(".")[0]) not in listing.audio]
    return [folder / name for name in names if len(names) <= _MOST_MANIFESTS or "cuts" in name]


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    def lists_clips(keys: set[str]) -> bool:
        roles = set(map(role_of, keys))
        named = "audio_filepath" in keys or {"key", "text"} <= keys or {"audio", "text"} <= roles
        return named and not keys & {"recording_id", "sources", "supervisions"}

    return choose_lists(
        [path for path in json_files(folder, search) if lists_clips(first_keys(path))]
    )


def fits(file: AnyPath) -> bool:
    return bool(first_keys(file)) or file.name.lower().removesuffix(".gz").endswith(
        (".json", ".jsonl")
    )


def read(path: AnyPath, search: Search) -> Part:
    return locate(interpret(_records(path), needs_audio=search.needs_audio), path, search)


def read_rows(path: AnyPath) -> Iterator[dict[str, Any]]:
    """Yield each line's row, with its path as written, and without the values that it lacks."""
    for batch in to_table(interpret(_records(path), spans=False)).to_batches(2**14):
        for row in batch.to_pylist():
            yield {key: value for key, value in row.items() if value is not None}


def _records(path: AnyPath) -> Records:
    records = records_of(path.name, read_objects(path))
    if name := records.role("audio"):  # Hugging Face writes {"path": ...}
        values = records.columns[name]
        if dict in set(map(type, values)):
            records.columns[name] = [v.get("path", v) if isinstance(v, dict) else v for v in values]
    return records
