"""Kaldi's data folders, and the commands in `wav.scp` that only decode, pick or resample."""

import re
import shlex
from pathlib import PurePosixPath
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.settings import RATES
from voxmill._corpus.channels import KALDI_CHANNEL
from voxmill._corpus.columns import check_span, seconds_of
from voxmill._corpus.corpus import Part, Row, unreserved
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.locate import Search, locate_rows, split_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import each_line

_IN_ARCHIVE = re.compile(r"(.+\.ark):([0-9]{1,18})")
_COLUMN_FILE = re.compile(r"text|(utt|spk)2\w+")
_COLUMN_OF = {"text": "text", "utt2spk": "speaker", "utt2split": "split"}
_DERIVED = ("utt2dur", "utt2num_frames", "utt2num_samples", "spk2utt")
Table = dict[str, tuple[int, str | None]]  # each key's line, and its value unless lines disagree

Step = dict[str, Any]  # of a pipeline: audio_file, audio_channel, audio_rate, and whether it mixes
_SHELL = re.compile(r"[$`;&<>()*?~{}\[\]\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"|\\.")
_QUIET = re.compile(r"\s2> ?/dev/null")
_FLAC = re.compile(r"-[cdsf]+|--(stdout|decode|silent|totally-silent|force)")
_SOX_TYPES = ("wav", ".wav", "wavpcm", "flac", "sph", "mp3", "ogg")
_FFMPEG_CODECS = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le")
_PAN = re.compile(r"pan=(?:mono|1c)\|c0=c([0-9]{1,2})")


class Kaldi(Layout):
    """`wav.scp`, with any of `segments`, `text`, `reco2file_and_channel`, `utt2*` and `spk2*`."""

    has_one_list = True

    def fits(self, file: AnyPath) -> bool:
        return file.suffix == ".scp" and not file.name.startswith("feats")

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return [folder / "wav.scp"] if "wav.scp" in search.folders[folder].names else []

    def read(self, path: AnyPath, search: Search) -> Part:
        folder = path.parent
        names = search.folders[folder].files
        if fault := search.folders[folder].fault:
            raise DataError(f"{fault}, so the files beside {path.name} are unknown. Restore it.")
        recordings = _table(path)
        audio = {key: _audio(value, search) for key, (_, value) in recordings.items()}
        if KALDI_CHANNEL in names:
            for key, (_, value) in _table(folder / KALDI_CHANNEL).items():
                if key in audio:
                    audio[key] = _side(value, recordings[key][1] or "") | audio[key]
        is_cut = "segments" in names
        origin = "segments" if is_cut else path.name
        rows = {}
        for key, (line, value) in (_table(folder / origin) if is_cut else recordings).items():
            row = _segment(value, audio) if is_cut else audio[key]
            rows[key] = row | {"id": key, "origin": origin, "line": line}
        for name in sorted(names, key=lambda name: name != "utt2spk"):  # which `spk2*` need
            if _COLUMN_FILE.fullmatch(name) and name not in _DERIVED:
                _add_column(rows, name, _table(folder / name), origin)
        split = split_of(folder.absolute() / "_", search.top.absolute().parent)
        for row in rows.values():
            row.setdefault("split", split)
        return locate_rows(rows.values(), path, search)


def _table(path: AnyPath) -> Table:
    table: Table = {}
    for number, line in enumerate(each_line(path), 1):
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
    if source.endswith("|") and (_pipeline(source[:-1]) or {}).get("mixes"):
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


def command_columns(command: str, *, may_run: bool) -> Row:
    """Return the columns of a row whose audio is a command's output."""
    command = command.strip().removesuffix("|").strip()
    if step := _pipeline(command):
        return {name: value for name, value in step.items() if name != "mixes"}
    if may_run:
        return {"audio_command": command}
    return {
        "problem": f"its audio comes from the command {command[:200]!r}, which does more than "
        "decode it. If you trust the corpus, allow such commands with --run-commands"
    }


def _pipeline(command: str) -> Step | None:
    """Return the file, channel and rate that give what a pipeline would, if any do."""
    command = _QUIET.sub("", command)
    if _SHELL.search(_QUOTED.sub("", command)):
        return None
    whole: Step = {}
    is_mono = False
    try:
        for program, *words in _stages(command):
            step = _PROGRAMS[PurePosixPath(program).name.removesuffix(".exe")](words)
            is_piped = step["audio_file"] in ("-", "pipe:", "pipe:0")
            picks_twice = is_mono and "audio_channel" in step
            resamples_twice = "audio_rate" in whole and "audio_rate" in step
            if is_piped != bool(whole) or picks_twice or resamples_twice:
                return None
            is_mono = is_mono or "mixes" in step or "audio_channel" in step
            whole = step | whole
    except (LookupError, ValueError):
        return None
    valid = whole.get("audio_rate", RATES[0]) in RATES and 0 <= whole.get("audio_channel", 0) < 64
    return whole | {"mixes": is_mono} if valid and "://" not in whole["audio_file"] else None


def _stages(command: str) -> list[list[str]]:
    if not any(character in command for character in "'\"\\"):  # shlex is a hundred times slower
        return [stage.split() for stage in command.split("|")]
    lexer = shlex.shlex(command, posix=True, punctuation_chars="|")
    lexer.whitespace_split, lexer.commenters = True, ""
    return [stage.split("\0") for stage in "\0".join(lexer).split("\0|\0")]


def _step(words: list[str]) -> Step:
    """Describe reading one file. Like each parser below, raise ValueError for anything unknown."""
    (file,) = words
    if file.startswith("-") and file != "-":
        raise ValueError(file)
    return {"audio_file": file}


def _flac(words: list[str]) -> Step:
    flags = [each for each in words if _FLAC.fullmatch(each)]
    if not any(flag == "--decode" or (flag[1] != "-" and "d" in flag) for flag in flags):
        raise ValueError("it encodes")
    return _step([each for each in words if each not in flags])


def _sph2pipe(words: list[str]) -> Step:
    files = []
    step: Step = {}
    while words:
        match words:
            case ["-f", "wav" | "rif" | "sph", *words] | ["-p", *words]:
                pass
            case ["-c", channel, *words]:
                step["audio_channel"] = int(channel) - 1
            case [file, *words]:
                files.append(file)
    return _step(files) | step


def _sox(words: list[str]) -> Step:
    """Before the input, options would override its header. After the output come effects."""
    files: list[str] = []
    step: Step = {}
    while words:
        match len(files), words:
            case 0 | 1, ["-D" | "-R" | "-q" | "-V0" | "-V1" | "-V2" | "--no-dither", *words]:
                pass
            case 0 | 1, ["-t" | "--type", kind, *words] if kind in _SOX_TYPES:
                pass
            case (1, ["-b" | "--bits", "16" | "24" | "32", *words]) | (2, ["dither", *words]):
                pass
            case 1, ["-e" | "--encoding", "signed" | "signed-integer" | "float", *words]:
                pass
            case 2, ["rate", "-h" | "-v", rate, *words] | ["rate", rate, *words]:
                step["audio_rate"] = _hertz(rate)
            case 1, ["-r" | "--rate", rate, *words]:
                step["audio_rate"] = _hertz(rate)
            case 1, ["-c" | "--channels", "1", *words]:
                step["mixes"] = True
            case 2, ["channels", "1", *words] | ["remix", "-", *words]:
                step["mixes"] = True
            case 2, ["remix", channel, *words] if "audio_channel" not in step:
                step["audio_channel"] = int(channel) - 1
            case 1, [short, *rest] if re.fullmatch("-[rcbt][0-9a-z]+", short):
                words = [short[:2], short[2:], *rest]
            case (0, [file, *words]) | (1, ["-" as file, *words]):
                files.append(file)
            case _:
                raise ValueError(words[0])
    return _step(files[: len(files) - 1]) | step


def _ffmpeg(words: list[str]) -> Step:
    files: list[str] = []
    step: Step = {}
    *words, output = words
    while words:
        may_pick = "audio_channel" not in step
        match len(files), words:
            case _, ["-nostdin" | "-hide_banner" | "-nostats" | "-y" | "-vn", *words]:
                pass
            case _, ["-v" | "-loglevel" | "-threads" | "-ab" | "-b:a", _, *words]:
                pass
            case _, ["-f", "wav", *words]:
                pass
            case 0, ["-i", file, *words]:
                files.append(file)
            case 1, ["-acodec" | "-c:a", codec, *words] if codec in _FFMPEG_CODECS:
                pass
            case 1, ["-ar", rate, *words]:
                step["audio_rate"] = _hertz(rate)
            case 1, ["-ac", "1", *words]:
                step["mixes"] = True
            case 1, ["-map_channel", name, *words] if name[:4] == "0.0." and may_pick:
                step["audio_channel"] = int(name[4:])
            case 1, ["-af" | "-filter:a", graph, *words] if pan := _PAN.fullmatch(graph):
                step["audio_channel"] = int(pan[1])
            case _:
                raise ValueError(words[0])
    if output not in ("-", "pipe:", "pipe:1", "/dev/stdout"):
        raise ValueError(output)
    return _step(files) | step


def _hertz(rate: str) -> int:
    hertz = float(rate.removesuffix("k")) * (1000 if rate.endswith("k") else 1)
    if hertz % 1 != 0:
        raise ValueError(rate)
    return int(hertz)


_PROGRAMS = {"cat": _step, "ffmpeg": _ffmpeg, "flac": _flac, "sox": _sox, "sph2pipe": _sph2pipe}
