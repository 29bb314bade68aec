"""JSON manifests with an object for each clip: NeMo's, DeepSpeech's, SpeechBrain's, WeNet's."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from voxmill._base.errors import plural
from voxmill._base.split_names import split_named
from voxmill._corpus.audio_names import AUDIO_ENDINGS
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import CorpusPart, Row, to_table
from voxmill._corpus.excerpts import Excerpt
from voxmill._corpus.json_files import (
    JSON_NAME,
    first_keys,
    has_one_to_a_line,
    is_json,
    read_objects,
)
from voxmill._corpus.layouts.base import (
    Layout,
    Precedence,
    choose_lists,
    lists_everything,
    lists_in,
)
from voxmill._corpus.locate import Search
from voxmill._corpus.records import Records, records_of
from voxmill._corpus.roles import role_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start

SKIP_KEY = "_skipme"  # with which NeMo leaves a row out
_AUDIO_NAME = re.compile(rf'(?i)({"|".join(map(re.escape, AUDIO_ENDINGS))})"')
_SPANS = ("timestamp", "time", "segment")  # keys that may have a start and an end, as a pair


class JsonManifest(Layout):
    """A JSON file with an object for each clip."""

    aliases = ("nemo", "deepspeech", "json")
    precedence = Precedence.FORMAT
    reads_one_file = True

    def list_of_lines(self, path: AnyPath, search: Search) -> AnyPath | None:
        return path if has_one_to_a_line(path) else None

    def fits(self, file: AnyPath) -> bool:
        return is_json(file)

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return choose_lists(manifests_in(folder, search), search)

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        records = records_of_manifest(path, search.encoding, search.excerpt)
        columns = interpret(records, needs_audio=search.needs_audio, roles=search.roles)
        part = search.locate(columns, path, records.understood)
        if not any(skipped := records.columns.get(SKIP_KEY, ())):
            return part
        warn_of_skipped(path, sum(map(bool, skipped)))
        return part._replace(table=part.table.filter([not each for each in skipped]))


def warn_of_skipped(path: AnyPath, count: int) -> None:
    rows = plural(count, "row")
    logging.getLogger("voxmill").warning(f"{path} marks {rows} with {SKIP_KEY}, to be left out.")


def read_manifest_rows(path: AnyPath) -> Iterator[Row]:
    """Yield each line's row, with its path as written, and without the values that it lacks."""
    for batch in to_table(interpret(records_of_manifest(path), spans=False)).to_batches(2**14):
        for row in batch.to_pylist():
            yield {key: value for key, value in row.items() if value is not None}


def manifests_in(folder: AnyPath, search: Search) -> list[AnyPath]:
    names = [*filter(JSON_NAME.search, search.folders[folder].files)]
    return lists_in(folder, names, search, _lists_clips)


def _lists_clips(path: AnyPath, cuts: bool) -> bool:
    keys = first_keys(path)
    if keys & {"sources", "supervisions", "systeminfo"} or (
        "recording_id" in keys and "audio_filepath" not in keys
    ):  # Lhotse's, or whisper.cpp's
        return False
    roles = set(map(role_of, keys))
    if cuts:
        return {"audio", "start"} <= roles and "segments" not in keys and "audio_filepath" in keys
    if "audio_filepath" in keys or {"key", "text"} <= keys or {"audio", "text"} <= roles:
        return True
    is_named_so = split_named(path.name) or lists_everything(path) or ".jsonl" in path.name
    return bool((is_named_so or "start" in roles) and _AUDIO_NAME.search(read_start(path)))


def records_of_manifest(
    path: AnyPath, encoding: str = "utf-8", excerpt: Excerpt | None = None
) -> Records:
    entries = read_objects(path, encoding, excerpt)
    first = list(islice(entries, 20))
    entries = chain(first, entries)
    if any(
        isinstance(value, list | dict)
        for _, row in first
        if isinstance(row, dict)
        for value in row.values()
    ):
        entries = ((line, row) for line, entry in entries for row in _flattened(entry))
    return records_of(path.name, entries)


def _flattened(entry: Row | str) -> Iterator[Row | str]:
    """Open up a list of recordings, a recording's segments, and audio that is an object."""
    if isinstance(entry, str):
        yield entry
        return
    roles = {role_of(key): key for key in reversed(entry)}
    inner = [v for v in entry.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if "audio" not in roles and "id" not in roles and len(inner) == 1:
        yield from chain.from_iterable(map(_flattened, filter(_is_object, inner[0])))
    elif isinstance(entry.get("segments"), list) and "text" not in roles:
        shared = {
            k: v
            for k, v in entry.items()
            if role_of(k) in ("audio", "speaker", "split", "channel") or k == "language"
        }
        yield from (shared | each for each in filter(_is_object, entry["segments"]))
    elif isinstance(audio := entry.get(roles.get("audio", "")), dict):
        # Hugging Face's has a "path", and SpeechBrain's a "file", "start" and "stop".
        row = entry | {roles["audio"]: audio.get("path", audio.get("file", audio))}
        if "file" in audio and "start" in audio:
            stop = audio.get("stop")
            row = {key: value for key, value in row.items() if role_of(key) not in ("start", "end")}
            row |= {
                "start_samples": audio["start"],
                "stop_samples": None if stop == audio["start"] else stop,
            }
        elif "start" not in roles:
            row |= {
                key: audio[key] for key in audio if role_of(key) in ("start", "end", "duration")
            }
        yield row
    elif span := next(filter(None, map(_span_in, entry.items())), None):
        yield entry | dict(zip(("segment_start", "segment_end"), span, strict=True))
    else:
        yield entry


def _is_object(value: object) -> bool:
    return isinstance(value, dict)


def _span_in(item: tuple[str, Any]) -> list[Any] | None:
    """Return what may be a start and an end: an object's, or a pair with a name such as "time"."""
    key, value = item
    if isinstance(value, dict):
        times = {role_of(name): each for name, each in value.items()}
        return [times["start"], times["end"]] if {"start", "end"} <= times.keys() else None
    return value if key in _SPANS and isinstance(value, list) and len(value) == 2 else None
