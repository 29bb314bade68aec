"""Lhotse's manifests."""

import os
from collections.abc import Iterator
from typing import Any

from voxmill._base.errors import DataError
from voxmill._corpus.columns import check_span
from voxmill._corpus.commands import command_columns
from voxmill._corpus.corpus import CorpusPart, Row, as_text, columns_of, unreserved
from voxmill._corpus.json_files import first_keys, read_objects
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.layouts.manifests import json_files_in
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import why_unreadable


class Lhotse(Layout):
    """Cuts, or recordings with their supervisions. Each supervision is a row."""

    precedence = Precedence.FORMAT

    def fits(self, file: AnyPath) -> bool:
        return _kind(file) is not None

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        kinds = {path: _kind(path) for path in json_files_in(folder, search)}
        best = [kind for kind in ("cuts", "supervisions", "recordings") if kind in kinds.values()]
        return [path for path, kind in kinds.items() if kind in best[:1]]

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        kind = _kind(path)
        if kind == "recordings" and (supervisions := _twin(path, kind, "supervisions")):
            return self.read(supervisions, search)
        recordings = _recordings_beside(path, search) if kind == "supervisions" else {}
        rows = []
        for line, entry in read_objects(path):
            place = {"id": f"{path.name}:{line}", "origin": path.name, "line": line}
            try:
                if isinstance(entry, str):
                    raise DataError(entry)
                place["id"] = str(entry["id"])
                rows += [place | row for row in _rows(kind, entry, recordings, search)]
            except DataError as error:
                rows.append(place | {"problem": str(error)})
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                problem = f"it is not as Lhotse writes it ({error!r}). Write it again"
                rows.append(place | {"problem": problem})
        columns = columns_of(rows)
        if not any(columns.get("split", ())):
            columns.pop("split", None)  # so that the file's name gives it
        return search.locate(columns, path)


def _twin(path: AnyPath, kind: str, other: str) -> AnyPath | None:
    """Return the other kind's manifest. A broken link counts, so that reading it says so."""
    twin = path.with_name(path.name.replace(kind, other))
    return twin if twin != path and (os.path.lexists(twin) or twin.is_file()) else None


def _recordings_beside(supervisions: AnyPath, search: Search) -> dict[str, Row]:
    twin = _twin(supervisions, "supervisions", "recordings")
    files = [twin] if twin else json_files_in(supervisions.parent, search)
    files = [file for file in files if _kind(file) == "recordings" or why_unreadable(file)]
    entries = (entry for file in files for _, entry in read_objects(file))
    return {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}


def _kind(path: AnyPath) -> str | None:
    keys = first_keys(path)
    if keys & {"supervisions", "tracks"} or {"sources", "recording"} <= keys:
        return "cuts"
    if "sources" in keys and keys & {"sampling_rate", "source"}:
        return "recordings"
    if keys & {"storage_type", "audio_filepath"}:  # a manifest of features, or NeMo's
        return None
    return "supervisions" if {"recording_id", "start", "duration", "id"} <= keys else None


def _rows(kind: str | None, entry: Row, beside: dict[str, Row], search: Search) -> Iterator[Row]:
    recording, channel = entry.get("recording"), entry.get("channel")
    if kind == "recordings":
        yield _audio(entry, entry.get("channel_ids"), 0, entry["duration"], search)
    elif kind == "supervisions":
        if (name := entry["recording_id"]) not in beside:
            raise DataError(f"no manifest beside it has its recording {name!r}. Add one")
        yield _supervised(entry, beside[name], 0, search)
    elif not recording:
        raise DataError("it is a mix, padding or features alone. Export cuts of single recordings")
    elif not entry.get("supervisions"):
        yield _audio(recording, channel, entry["start"], entry["duration"], search)
    else:
        for each in entry["supervisions"]:
            yield _supervised({"channel": channel} | each, recording, entry["start"], search)


def _supervised(entry: Row, recording: Row, offset: float, search: Search) -> Row:
    row = {key: as_text(entry.get(key)) for key in ("id", "text", "speaker", "language", "gender")}
    row |= {unreserved(key): value for key, value in (entry.get("custom") or {}).items()}
    row["split"] = as_text(row.pop("corpus_split", None))
    start = offset + entry["start"]
    return row | _audio(recording, entry.get("channel"), start, entry["duration"], search)


def _audio(recording: Row, channel: Any, start: float, duration: float, search: Search) -> Row:
    """Return the `audio_` columns for a span of a recording. `channel` may be a list, or None."""
    if changes := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
        names = ", ".join(sorted(changes))
        raise DataError(f"its recording is changed by {names}. Use the original cuts")
    wanted = set(channel) if isinstance(channel, list) else {channel} - {None}
    sources = [s for s in recording["sources"] if not wanted or wanted & set(s["channels"])]
    channels = sources[0]["channels"] if len(sources) == 1 else []
    if not channels or (len(wanted) > 1 and wanted != set(channels)):
        problem = "its channels are not one, or all of one file. Make it a cut of one channel"
        raise DataError(problem)
    source = str(sources[0]["source"])
    if sources[0]["type"] == "command":
        row = command_columns(source, may_run=search.run_commands)
    elif sources[0]["type"] == "file":
        row = {"audio_file": source.replace("\\", "/")}
    else:
        raise DataError(f"its audio is of the type {sources[0]['type']!r}. Save it as a file")
    if len(wanted) == 1 and len(channels) > 1:
        row.setdefault("audio_channel", channels.index(*wanted))
    if start or abs(duration - recording["duration"]) * recording["sampling_rate"] >= 0.5:
        if fault := check_span(start, start + duration):
            raise DataError(fault)
        row |= {"audio_start": float(start), "audio_end": float(start + duration)}
    return row


class Shar(Layout):
    """Lhotse's Shar."""

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        raise NotImplementedError
