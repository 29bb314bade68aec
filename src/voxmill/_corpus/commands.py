"""Recognising the commands in Kaldi's `wav.scp` that only decode, pick a channel or resample."""

import re
import shlex
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from voxmill._base.settings import RATES

Step = dict[str, Any]  # some of audio_file, audio_channel and audio_rate, and whether it mixes

_SHELL = re.compile(r"[$`;&<>()*?~{}\[\]\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"|\\.")
_QUIET = re.compile(r"\s2> ?/dev/null")
_FLAC = re.compile(r"-[cdsf]+|--(stdout|decode|silent|totally-silent|force)")
_SOX_TYPES = ("wav", ".wav", "wavpcm", "flac", "sph", "mp3", "ogg")
_FFMPEG_CODECS = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le")
_PAN = re.compile(r"pan=(?:mono|1c)\|c0=c([0-9]{1,2})")


def audio_columns(command: str, *, may_run: bool) -> Step:
    """Return a row's columns, for a command without its last '|'."""
    if step := _pipeline(command):
        return {name: value for name, value in step.items() if name != "mixes"}
    if may_run:
        return {"audio_command": command}
    return {
        "problem": f"its audio comes from the command {command[:200]!r}, which does more than "
        "decode it. If you trust the corpus, allow such commands with --run-commands"
    }


def gives_one_channel(command: str) -> bool:
    """Say whether a pipeline is known to give one channel, whatever its file has."""
    return bool((_pipeline(command) or {}).get("mixes"))


def _pipeline(command: str) -> Step | None:
    """Return the file, channel and rate that give what a pipeline would, if any do."""
    command = _QUIET.sub("", command)
    if _SHELL.search(_QUOTED.sub("", command)):
        return None
    whole: Step = {}
    is_mono = False
    try:
        for program, *arguments in _stages(command):
            step = _PROGRAMS[PurePosixPath(program).name.removesuffix(".exe")](arguments)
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


def _step(files: list[str], **rest: Any) -> Step:
    """Describe one program's work. Like each parser below, raise ValueError if it is unknown."""
    (file,) = files
    if file.startswith("-") and file != "-":
        raise ValueError(file)
    return {"audio_file": file, **rest}


def _flac(arguments: list[str]) -> Step:
    flags = [each for each in arguments if _FLAC.fullmatch(each)]
    if not any(flag == "--decode" or (flag[1] != "-" and "d" in flag) for flag in flags):
        raise ValueError("it encodes")
    return _step([each for each in arguments if each not in flags])


def _sph2pipe(arguments: list[str]) -> Step:
    files = []
    step: Step = {}
    while arguments:
        match arguments:
            case ["-f", "wav" | "rif" | "sph", *arguments] | ["-p", *arguments]:
                pass
            case ["-c", channel, *arguments]:
                step["audio_channel"] = int(channel) - 1
            case [file, *arguments]:
                files.append(file)
    return _step(files, **step)


def _sox(arguments: list[str]) -> Step:
    """Before the input, options would override its header. After the output come effects."""
    files: list[str] = []
    step: Step = {}
    while arguments:
        match len(files), arguments:
            case 0 | 1, ["-D" | "-R" | "-q" | "-V0" | "-V1" | "-V2" | "--no-dither", *arguments]:
                pass
            case 0 | 1, ["-t" | "--type", kind, *arguments] if kind in _SOX_TYPES:
                pass
            case 1, ["-b" | "--bits", "16" | "24" | "32", *arguments]:
                pass
            case 2, ["dither", *arguments]:
                pass
            case 1, ["-e" | "--encoding", "signed" | "signed-integer" | "float", *arguments]:
                pass
            case (
                (1, ["-r" | "--rate", rate, *arguments])
                | (2, ["rate", "-h" | "-v", rate, *arguments])
                | (2, ["rate", rate, *arguments])
            ):
                step["audio_rate"] = _hertz(rate)
            case (
                (1, ["-c" | "--channels", "1", *arguments])
                | (2, ["channels", "1", *arguments])
                | (2, ["remix", "-", *arguments])
            ):
                step["mixes"] = True
            case 2, ["remix", channel, *arguments] if "audio_channel" not in step:
                step["audio_channel"] = int(channel) - 1
            case 1, [short, *rest] if re.fullmatch("-[rcbt][0-9a-z]+", short):
                arguments = [short[:2], short[2:], *rest]
            case (0, [file, *arguments]) | (1, ["-" as file, *arguments]):
                files.append(file)
            case _:
                raise ValueError(arguments[0])
    return _step(files[: len(files) - 1], **step)


def _ffmpeg(arguments: list[str]) -> Step:
    files: list[str] = []
    step: Step = {}
    *arguments, output = arguments
    while arguments:
        match len(files), arguments:
            case _, ["-nostdin" | "-hide_banner" | "-nostats" | "-y" | "-vn", *arguments]:
                pass
            case _, ["-v" | "-loglevel" | "-threads" | "-ab" | "-b:a", _, *arguments]:
                pass
            case _, ["-f", "wav", *arguments]:
                pass
            case 0, ["-i", file, *arguments]:
                files.append(file)
            case 1, ["-acodec" | "-c:a", codec, *arguments] if codec in _FFMPEG_CODECS:
                pass
            case 1, ["-ar", rate, *arguments]:
                step["audio_rate"] = _hertz(rate)
            case 1, ["-ac", "1", *arguments]:
                step["mixes"] = True
            case 1, ["-map_channel", name, *arguments] if (
                name[:4] == "0.0." and "audio_channel" not in step
            ):
                step["audio_channel"] = int(name[4:])
            case 1, ["-af" | "-filter:a", graph, *arguments] if pan := _PAN.fullmatch(graph):
                step["audio_channel"] = int(pan[1])
            case _:
                raise ValueError(arguments[0])
    if output not in ("-", "pipe:", "pipe:1", "/dev/stdout"):
        raise ValueError(output)
    return _step(files, **step)


def _hertz(rate: str) -> int:
    hertz = float(rate.removesuffix("k")) * (1000 if rate.endswith("k") else 1)
    if hertz % 1 != 0:
        raise ValueError(rate)
    return int(hertz)


_PROGRAMS: dict[str, Callable[[list[str]], Step]] = {
    "cat": _step,
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "sox": _sox,
    "sph2pipe": _sph2pipe,
}
