"""The commands in `wav.scp` that only decode, pick a channel or resample, which need no shell."""

import re
import shlex
from pathlib import PurePosixPath
from typing import Any

from voxmill._base.settings import RATES
from voxmill._corpus.corpus import Row

Step = dict[str, Any]  # of a pipeline: audio_file, audio_channel, audio_rate, and whether it mixes
_SHELL = re.compile(r"[$`;&<>()*?~{}\[\]\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"|\\.")
_QUIET = re.compile(r"\s2> ?/dev/null")
_FLAC = re.compile(r"-[cdsf]+|--(stdout|decode|silent|totally-silent|force)")
_SOX_TYPES = ("wav", ".wav", "wavpcm", "flac", "sph", "mp3", "ogg")
_FFMPEG_CODECS = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le")
_PAN = re.compile(r"pan=(?:mono|1c)\|c0=c([0-9]{1,2})")


def command_columns(command: str, *, may_run: bool) -> Row:
    """Return the columns of a row whose audio is a command's output."""
    command = command.strip().removesuffix("|").strip()
    if step := read_pipeline(command):
        return {name: value for name, value in step.items() if name != "mixes"}
    if may_run:
        return {"audio_command": command}
    return {
        "problem": f"its audio comes from the command {command[:200]!r}, which does more than "
        "decode it. If you trust the corpus, allow such commands with --run-commands"
    }


def read_pipeline(command: str) -> Step | None:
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
