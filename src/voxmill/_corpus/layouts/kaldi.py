"""Kaldi's data folders."""

import re
from contextlib import suppress

import pyarrow as pa

from voxmill._audio.clips import clips_of
from voxmill._base.errors import DataError
from voxmill._corpus.channels import KALDI_CHANNEL
from voxmill._corpus.commands import command_columns, read_pipeline
from voxmill._corpus.corpus import CorpusPart, Row, unreserved, with_column
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.locate import Search, locate_rows
from voxmill._corpus.times import check_span, seconds_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import each_line

_IN_ARCHIVE = re.compile(r"(.+\.ark):([0-9]{1,18})")
_COLUMN_FILE = re.compile(r"text|(utt|spk)2\w+")
_COLUMN_OF = {"text": "text", "utt2spk": "speaker", "utt2split": "split"}
_DERIVED = ("utt2dur", "utt2num_frames", "utt2num_samples", "spk2utt")
Table = dict[str, tuple[int, str | None]]  # each key's line, and its value unless lines disagree


class Kaldi(Layout):
    """A folder with `wav.scp`, and any `segments`, `text`, `reco2file_and_channel` or `utt2*`."""

    has_one_list = True
    has_columns = False

    def fits(self, file: AnyPath) -> bool:
        return file.suffix == ".scp" and not file.name.startswith("feats")

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        is_there = "wav.scp" in search.folders[folder].names
        return [folder / "wav.scp"] if is_there and not _is_unfiltered(folder, search) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        folder = path.parent
        names = search.folders[folder].files
        if fault := search.folders[folder].fault:
            raise DataError(f"{fault}, so the files beside {path.name} are unknown. Restore it.")
        recordings = _table(path, search.encoding)
        audio = {key: _audio(value, search) for key, (_, value) in recordings.items()}
        if KALDI_CHANNEL in names:
            for key, (_, value) in _table(folder / KALDI_CHANNEL, search.encoding).items():
                if key in audio:
                    audio[key] = _side(value, recordings[key][1] or "") | audio[key]
        is_cut = "segments" in names
        origin = "segments" if is_cut else path.name
        rows = {}
        for key, (line, value) in (
            _table(folder / origin, search.encoding) if is_cut else recordings
        ).items():
            row = _segment(value, audio) if is_cut else audio[key]
            rows[key] = row | {"id": key, "origin": origin, "line": line}
        for name in sorted(names, key=lambda name: name != "utt2spk"):  # which `spk2*` need
            if _COLUMN_FILE.fullmatch(name) and name not in _DERIVED:
                _add_column(rows, name, _table(folder / name, search.encoding), origin)
        split = search.split_of_folder(folder, is_declared=True)
        for row in rows.values():
            row.setdefault("split", split)
        understood = {"audio": "each line's file or command"}
        sources = {"segments": "times"} | _COLUMN_OF
        understood |= {
            role: f"the file {name!r}" for name, role in sources.items() if name in names
        }
        if split:
            understood.setdefault("split", "the name of its folder")
        part = locate_rows(rows.values(), path, search, understood)
        return _with_rates_of_arrays(part) if "utt2fs" in names else part


def _is_unfiltered(folder: AnyPath, search: Search) -> bool:
    """ESPnet dumps a set in org/<set>, and lists the clips that are fit to train on in <set>."""
    return any(
        each.parent.name == "org"
        and search.top in each.parent.parents
        and "wav.scp" in search.folders[each.parent.parent / each.name].names
        for each in (folder, *folder.parents)
    )


def _with_rates_of_arrays(part: CorpusPart) -> CorpusPart:
    """Give clips their rates in ESPnet's `utt2fs`, if their archive is of arrays, with none."""
    table = part.table
    if "fs" not in table.column_names:
        return part
    clips = list(clips_of(table))
    of_arrays = set()
    for file, offset in {clip.file: clip.offset for clip in clips[::-1] if clip.offset}.items():
        with suppress(OSError, ValueError), (part.root / str(file)).open("rb") as archive:
            archive.seek(offset)
            if archive.read(3) == b"NPY":
                of_arrays.add(file)
    if not of_arrays:
        return part
    rates = [
        int(rate)
        if clip.file in of_arrays and re.fullmatch("[0-9]{1,9}", rate or "")
        else clip.rate
        for clip, rate in zip(clips, table["fs"].to_pylist(), strict=True)
    ]
    return part._replace(table=with_column(table, "audio_rate", pa.array(rates, pa.int64())))


def _table(path: AnyPath, encoding: str) -> Table:
    table: Table = {}
    for number, line in enumerate(each_line(path, encoding=encoding), 1):
        if fields := line.split(None, 1):
            value = fields[1].strip() if len(fields) > 1 else ""
            first, known = table.setdefault(fields[0], (number, value))
            if known != value:
                table[fields[0]] = first, None
    return table


def _audio(value: str | None, search: Search) -> Row:
    if not value:
        return {"problem": _twice("wav.scp") if value is None else "wav.scp names no audio. Add it"}
    if value.endswith("|"):
        return command_columns(value, may_run=search.run_commands)
    if inner := _IN_ARCHIVE.fullmatch(value):
        return {"audio_file": inner[1], "audio_offset": int(inner[2])}
    return {"audio_file": value.strip("\"'").replace("\\", "/")}


def _side(value: str | None, source: str) -> Row:
    """Kaldi itself only scores by it, so a command that gives one channel has the last word."""
    if source.endswith("|") and (read_pipeline(source[:-1]) or {}).get("mixes"):
        return {}
    fields = (value or "").split()
    if len(fields) < 2:
        form = f"its line in {KALDI_CHANNEL} is not 'recording file channel'. Fix it"
        return {"problem": _twice(KALDI_CHANNEL) if value is None else form}
    return {KALDI_CHANNEL: fields[-1]}


def _segment(value: str | None, audio: dict[str, Row]) -> Row:
    """An end of -1 is the recording's, and a fifth field is a channel."""
    fields = (value or "").split()
    if len(fields) < 3 or not re.fullmatch("[0-9]{0,2}", " ".join(fields[3:])):
        form = "the line is not 'utterance recording start end'. Fix it"
        return {"problem": _twice("segments") if value is None else form}
    if fields[0] not in audio:
        return {"problem": f"its recording {fields[0]!r} is not in wav.scp. Add it"}
    start, end = map(seconds_of, fields[1:3])
    if problem := check_span(start, None if end == -1 else end or 0):
        return {"problem": problem}
    row = {"audio_channel": int(fields[3])} if fields[3:] else {}
    times = {"audio_start": start, "audio_end": None if end == -1 else end}
    return row | audio[fields[0]] | times | {"recording": fields[0]}


def _add_column(rows: dict[str, Row], name: str, table: Table, origin: str) -> None:
    """Give each row its value in one file. A transcript that has no row becomes a bad one."""
    column = _COLUMN_OF.get(name) or unreserved(name[4:])
    for key, row in rows.items():
        owner = (row.get("speaker") or "") if name.startswith("spk") else key
        _, value = table.get(owner, (0, ""))
        row[column] = value or None
        if value is None:
            row.setdefault("problem", _twice(name))
    if name == "text":
        problem = f"it is not in {origin}, and so has no audio. Add it there, or remove the line"
        for key, (line, _) in table.items():
            if key not in rows:
                rows[key] = {"id": key, "origin": name, "line": line, "problem": problem}


def _twice(name: str) -> str:
    return f"{name} has two different lines for it. Remove one"
