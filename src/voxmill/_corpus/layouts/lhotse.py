"""Lhotse's manifests: cuts, or recordings with their supervisions. Each supervision is a row."""

import json
import os
from collections.abc import Iterator
from typing import Any

from voxmill._base.errors import DataError
from voxmill._corpus.columns import check_span, locate
from voxmill._corpus.commands import audio_columns
from voxmill._corpus.corpus import RESERVED_COLUMNS, Part, columns_of
from voxmill._corpus.json_files import first_keys, read_objects
from voxmill._corpus.layouts.manifests import json_files
from voxmill._corpus.locate import Search
from voxmill._storage.links import obstacle
from voxmill._storage.paths import AnyPath

Object = dict[str, Any]


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    kinds = {path: _kind(path) for path in json_files(folder, search)}
    found = (
        [path for path in kinds if kinds[path] == kind]
        for kind in ("cuts", "supervisions", "recordings")
    )
    return next(filter(None, found), [])


def fits(file: AnyPath) -> bool:
    return _kind(file) is not None


def read(path: AnyPath, search: Search) -> Part:
    kind, recordings = _kind(path), dict[str, Object]()
    twin = path.with_name(path.name.replace("recordings", "supervisions"))
    if kind == "recordings" and twin != path and _is_there(twin):
        return read(twin, search)
    if kind == "supervisions":
        twin = path.with_name(path.name.replace("supervisions", "recordings"))
        files = [twin] if twin != path and _is_there(twin) else json_files(path.parent, search)
        files = [file for file in files if _kind(file) == "recordings" or obstacle(file)]
        entries = (entry for file in files for _, entry in read_objects(file))
        recordings = {str(each.get("id")): each for each in entries if isinstance(each, dict)}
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
            rows.append(
                place | {"problem": f"it is not as Lhotse writes it ({error!r}). Write it again"}
            )
    columns = columns_of(rows)
    if not any(columns.get("split", ())):
        columns.pop("split", None)  # so that the file's name gives it
    return locate(columns, path, search)


def _is_there(path: AnyPath) -> bool:
    """A broken link is, so that reading it says what is wrong."""
    return os.path.lexists(path) or path.is_file()


def _kind(path: AnyPath) -> str | None:
    keys = first_keys(path)
    if keys & {"supervisions", "tracks"} or {"sources", "recording"} <= keys:
        return "cuts"
    if "sources" in keys and keys & {"sampling_rate", "source"}:
        return "recordings"
    is_supervision = {"recording_id", "start", "duration", "id"} <= keys
    return (
        "supervisions" if is_supervision and not keys & {"storage_type", "audio_filepath"} else None
    )


def _rows(
    kind: str | None, entry: Object, recordings: dict[str, Object], search: Search
) -> Iterator[Object]:
    if kind == "recordings":
        yield _audio(entry, entry.get("channel_ids"), 0, entry["duration"], search)
    elif kind == "supervisions":
        if entry["recording_id"] not in recordings:
            raise DataError(
                f"no manifest beside it has its recording {entry['recording_id']!r}. Add one"
            )
        yield _supervised(entry, recordings[entry["recording_id"]], 0, search)
    elif not entry.get("recording"):
        raise DataError("it is a mix, padding or features alone. Export cuts of single recordings")
    elif not entry.get("supervisions"):
        yield _audio(
            entry["recording"], entry.get("channel"), entry["start"], entry["duration"], search
        )
    else:
        for each in entry["supervisions"]:
            yield _supervised(
                {"channel": entry.get("channel")} | each, entry["recording"], entry["start"], search
            )


def _supervised(entry: Object, recording: Object, offset: float, search: Search) -> Object:
    row = {key: _text(entry.get(key)) for key in ("id", "text", "speaker", "language", "gender")}
    custom = entry.get("custom") or {}
    row |= {
        f"corpus_{key}" if key in RESERVED_COLUMNS else key: value for key, value in custom.items()
    }
    row["split"] = _text(row.pop("corpus_split", None))
    start, channel = offset + entry["start"], entry.get("channel")
    return row | _audio(recording, channel, start, entry["duration"], search)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _audio(
    recording: Object, channel: Any, start: float, duration: float, search: Search
) -> Object:
    if changes := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
        raise DataError(
            f"its recording is changed by {', '.join(sorted(changes))}. Use the original cuts"
        )
    wanted = set() if channel is None else set(channel) if isinstance(channel, list) else {channel}
    sources = [
        each for each in recording["sources"] if not wanted or wanted & set(each["channels"])
    ]
    channels = sources[0]["channels"] if len(sources) == 1 else []
    if not channels or (len(wanted) > 1 and wanted != set(channels)):
        raise DataError(
            "its channels are not one, or all of one file. Make it a cut of one channel"
        )
    source, row = str(sources[0]["source"]), dict[str, Any]()
    if sources[0]["type"] == "command":
        row |= audio_columns(source.strip().removesuffix("|").strip(), may_run=search.run_commands)
    elif sources[0]["type"] == "file":
        row["audio_file"] = source.replace("\\", "/")
    else:
        raise DataError(f"its audio is of the type {sources[0]['type']!r}. Save it as a file")
    if len(wanted) == 1 and len(channels) > 1:
        row.setdefault("audio_channel", channels.index(*wanted))
    if start or abs(duration - recording["duration"]) * recording["sampling_rate"] >= 0.5:
        if problem := check_span(start, start + duration):
            raise DataError(problem)
        row |= {"audio_start": float(start), "audio_end": float(start + duration)}
    return row
