"""Kaldi's data folders: `wav.scp`, with any of `segments`, `text`, `utt2*` and `spk2*`."""

import re
from typing import Any

from voxmill._base.errors import DataError
from voxmill._corpus.columns import KALDI_CHANNEL, check_span, locate, seconds_of, split_of
from voxmill._corpus.commands import audio_columns, mixes_channels
from voxmill._corpus.corpus import RESERVED_COLUMNS, Part, columns_of
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import each_line

_IN_ARCHIVE = re.compile(r"(.+\.ark):([0-9]{1,18})")
_OWN = {"text": "text", "utt2spk": "speaker", "utt2split": "split"}
_DERIVED = ("utt2spk", "utt2dur", "utt2num_frames", "utt2num_samples", "spk2utt")

Table = dict[str, tuple[int, str | None]]  # each key's line, and its value unless lines disagree


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    return [folder / "wav.scp"] if "wav.scp" in search.folders[folder].names else []


def fits(file: AnyPath) -> bool:
    return file.suffix == ".scp" and not file.name.startswith("feats")


def read(path: AnyPath, search: Search) -> Part:
    folder, names = path.parent, search.folders[path.parent].files
    if fault := search.folders[folder].fault:
        raise DataError(f"{fault}, so the files beside {path.name} are unknown. Restore it.")
    recordings = _table(path)
    audio = {key: _audio(value, search) for key, (_, value) in recordings.items()}
    if KALDI_CHANNEL in names:
        for key, (_, value) in _table(folder / KALDI_CHANNEL).items():
            if key in audio:
                audio[key] = _side(value, recordings[key][1] or "") | audio[key]
    if "segments" in names:
        listed = _table(folder / "segments")
        rows = {
            key: _segment(value, audio) | {"line": line} for key, (line, value) in listed.items()
        }
    else:
        rows = {key: audio[key] | {"line": line} for key, (line, _) in recordings.items()}
    origin = "segments" if "segments" in names else path.name
    for key, row in rows.items():
        row |= {"id": key, "origin": origin}
    for name in sorted(names, key=lambda name: name != "utt2spk"):
        if name in ("text", "utt2spk") or (
            re.fullmatch(r"(utt|spk)2\w+", name) and name not in _DERIVED
        ):
            _add_column(rows, name, _table(folder / name), origin)
    columns = columns_of(rows.values())
    split = split_of(folder.absolute() / "_", search.top.absolute().parent)
    columns.setdefault("split", [split] * len(rows))
    return locate(columns, path, search)


def _table(path: AnyPath) -> Table:
    table: Table = {}
    for number, line in enumerate(each_line(path), 1):
        if fields := line.split(None, 1):
            value = fields[1].strip() if len(fields) > 1 else ""
            first, known = table.setdefault(fields[0], (number, value))
            if known != value:
                table[fields[0]] = first, None
    return table


def _audio(value: str | None, search: Search) -> dict[str, Any]:
    if not value:
        return {"problem": _twice("wav.scp") if value is None else "wav.scp names no audio. Add it"}
    if value.endswith("|"):
        return audio_columns(value[:-1].strip(), may_run=search.run_commands)
    if inner := _IN_ARCHIVE.fullmatch(value):
        return {"audio_file": inner[1], "audio_offset": int(inner[2])}
    return {"audio_file": value.strip("\"'").replace("\\", "/")}


def _side(value: str | None, source: str) -> dict[str, Any]:
    """Kaldi itself only scores by it, so a command that gives one channel has the last word."""
    if source.endswith("|") and mixes_channels(source[:-1]):
        return {}
    if len(fields := (value or "").split()) < 2:
        form = f"its line in {KALDI_CHANNEL} is not 'recording file channel'. Mend it"
        return {"problem": _twice(KALDI_CHANNEL) if value is None else form}
    return {KALDI_CHANNEL: fields[-1]}


def _segment(value: str | None, audio: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """An end of -1 is the recording's, and a fifth field is a channel."""
    fields = (value or "").split()
    if len(fields) < 3 or not re.fullmatch("[0-9]{0,2}", " ".join(fields[3:])):
        form = "the line is not 'utterance recording start end'. Mend it"
        return {"problem": _twice("segments") if value is None else form}
    if fields[0] not in audio:
        return {"problem": f"its recording {fields[0]!r} is not in wav.scp. Add it"}
    start, end = map(seconds_of, fields[1:3])
    if problem := check_span(start, None if end == -1 else end or 0):
        return {"problem": problem}
    row = {"audio_channel": int(fields[3])} if fields[3:] else {}
    times = {"audio_start": start, "audio_end": None if end == -1 else end}
    return row | audio[fields[0]] | times | {"recording": fields[0]}


def _add_column(rows: dict[str, dict[str, Any]], name: str, table: Table, origin: str) -> None:
    column = _OWN.get(name) or (f"corpus_{name[4:]}" if name[4:] in RESERVED_COLUMNS else name[4:])
    for key, row in rows.items():
        _, value = table.get(row.get("speaker") or "" if name.startswith("spk") else key, (0, ""))
        row[column] = value or None
        if value is None:
            row.setdefault("problem", _twice(name))
    for key, (line, _) in table.items() if name == "text" else ():
        if key not in rows:
            problem = (
                f"it is not in {origin}, and so has no audio. Add it there, or remove the line"
            )
            rows[key] = {"id": key, "origin": name, "line": line, "problem": problem}


def _twice(name: str) -> str:
    return f"{name} has two different lines for it. Remove one"
