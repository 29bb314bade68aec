"""The commands in `wav.scp` that only decode, pick a channel or resample, which need no shell."""

import re
import shlex
from pathlib import PurePosixPath
from typing import Any

from voxmill._audio.streams import MOST_CHANNELS
from voxmill._base.settings import RATES
from voxmill._corpus.corpus import Row

# A row's command, until `emulation.py` has seen whether its file lets it be emulated.
UNCHECKED = "unchecked command"
# What a program or a pipeline does. It has audio_file, and any of audio_channel, audio_rate, and:
#   mixes      whether it gives one channel, whatever the file has
#   averages   the most channels of which its mix is the mean
#   decoder    the program that decodes the file
#   is_linear  whether it writes PCM of 16 bits or more, whatever the file has
#   recodes    if SoX writes the file's own coding again, what it does before that
Step = dict[str, Any]
_SHELL = re.compile(r"[$`;&<>()*?~{}\[\]\n]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"|\\.")
_QUIET = re.compile(r"\s2> ?/dev/null")
_FLAC = re.compile(r"-[cdsf]+|--(stdout|decode|silent|totally-silent|force)")
_LOSSLESS = ("wav", ".wav", "wavpcm", "flac", "sph")  # SoX's types
_NO_FILE = re.compile(r"\||(?!pipe:0?$)\w{2,}:")  # a command for SoX, or a protocol
_FFMPEG_CODECS = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le")
_PAN = re.compile(r"pan=(?:mono|1c)\|c0=c[0-9]{1,2}")


def command_columns(command: str, *, may_run: bool) -> Row:
    """Return the columns of a row whose audio is a command's output."""
    command = command.strip().removesuffix("|").strip()
    if step := read_pipeline(command):
        row = {name: value for name, value in step.items() if name.startswith("audio_")}
        may_differ = step.get("decoder") in ("sox", "ffmpeg") or row.get("audio_channel")
        if may_run or may_differ or "averages" in step or "recodes" in step:
            row[UNCHECKED] = command
        return row
    if may_run:
        return {"audio_command": command}
    return {"problem": refusal(command, "which does more than decode it")}


def refusal(command: str, reason: str) -> str:
    """Return the problem of a row whose command would have to be run."""
    return (
        f"its audio comes from the command {command[:200]!r}, {reason}. If you trust the corpus, "
        "allow such commands with --run-commands"
    )


def read_pipeline(command: str) -> Step | None:
    """Return the file, channel and rate that give what a pipeline would, if any do."""
    command = _QUIET.sub("", command)
    if _SHELL.search(_QUOTED.sub("", command)):
        return None
    whole: Step = {}
    try:
        for program, *words in _stages(command):
            whole = _then(whole, _PROGRAMS[PurePosixPath(program).name.removesuffix(".exe")](words))
    except (LookupError, ValueError):
        return None
    valid = whole.get("audio_rate", RATES[0]) in RATES and 0 <= whole.get("audio_channel", 0) < 64
    return whole if valid and not _NO_FILE.match(whole["audio_file"]) else None


def _then(before: Step, step: Step) -> Step:
    """Return what two steps do together. Raise ValueError if no one step would do that."""
    if "audio_file" in step and (step["audio_file"] in ("-", "pipe:", "pipe:0")) != bool(before):
        raise ValueError("it does not read what the last one wrote")
    if "audio_channel" in step and before.get("mixes"):
        raise ValueError("it picks from what is one channel")
    if len({each["audio_rate"] for each in (before, step) if "audio_rate" in each}) > 1:
        raise ValueError("it resamples twice")
    whole = step | before
    if "audio_channel" in whole or "averages" in whole:
        whole["mixes"] = True
    if "audio_channel" in whole:
        whole.pop("averages", None)
    if "recodes" in step and not before.get("is_linear"):
        whole["recodes"] = step["recodes"] | before.get("recodes", set())
    elif "recodes" not in before:
        whole.pop("recodes", None)
    return whole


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
    return _step([each for each in words if each not in flags]) | {"decoder": "flac"}


def _sph2pipe(words: list[str]) -> Step:
    files = []
    step: Step = {"decoder": "sph2pipe"}
    while words:
        match words:
            case ["-f", "wav" | "rif" | "sph", *words]:
                pass
            case ["-p", *words]:
                step["is_linear"] = True
            case ["-c", channel, *words] if channel in ("1", "2"):
                step["audio_channel"] = int(channel) - 1
            case [file, *words]:
                files.append(file)
    return _step(files) | step


def _sox(words: list[str]) -> Step:
    """Before the input, options would override its header. The output's act after the effects."""
    files: list[str] = []
    effects: Step = {}
    output: Step = {}
    kind = ""
    while words:
        match len(files), words:
            case 0 | 1, ["-D" | "-R" | "-q" | "-V0" | "-V1" | "-V2" | "--no-dither", *words]:
                pass
            case 0, ["-t" | "--type", own, *words] if own in (*_LOSSLESS, "mp3", "ogg"):
                pass
            case 1, ["-t" | "--type", own, *words]:
                kind = own
            case 1, ["-b" | "--bits", "16" | "24" | "32", *words]:
                output["is_linear"] = True
            case 1, ["-e" | "--encoding", "signed" | "signed-integer" | "float", *words]:
                output["is_linear"] = True
            case 1, ["-r" | "--rate", rate, *words]:
                output["audio_rate"] = _hertz(rate)
            case 1, ["-c" | "--channels", "1", *words]:
                output["averages"] = MOST_CHANNELS
            case 2, ["dither", *words]:
                effects["dithers"] = True
            case 2, ["rate", "-h" | "-v", rate, *words] | ["rate", rate, *words]:
                effects = _then(effects, {"audio_rate": _hertz(rate)})
            case 2, ["channels", "1", *words] | ["remix", "-", *words]:
                effects = _then(effects, {"averages": MOST_CHANNELS})
            case 2, ["remix", channel, *words]:
                effects = _then(effects, {"audio_channel": int(channel) - 1})
            case 1, [short, *rest] if re.fullmatch("-[rcbt][0-9a-z]+", short):
                words = [short[:2], short[2:], *rest]
            case (0, [file, *words]) | (1, ["-" as file, *words]):
                files.append(file)
            case _:
                raise ValueError(words[0])
    step = _step(files[: len(files) - 1]) | _then(effects, output) | {"decoder": "sox"}
    if (kind or files[0].rpartition(".")[2].lower()) not in (*_LOSSLESS, "-"):
        raise ValueError("its output may be lossy")
    if "is_linear" not in step:
        step["recodes"] = step.keys() & {"audio_rate", "averages", "dithers"}
    return step


def _ffmpeg(words: list[str]) -> Step:
    files: list[str] = []
    step: Step = {"decoder": "ffmpeg", "is_linear": True}
    codec = ""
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
                step["averages"] = 2  # it weights any more by where they are
            case 1, ["-map_channel", name, *words] if name[:4] == "0.0." and may_pick:
                step["audio_channel"] = int(name[4:])
            case 1, ["-af" | "-filter:a", graph, *words] if may_pick and _PAN.fullmatch(graph):
                step["audio_channel"] = int(graph.rpartition("c")[2])
            case _:
                raise ValueError(words[0])
    if output not in ("-", "pipe:", "pipe:1", "/dev/stdout"):
        raise ValueError(output)
    if "averages" in step and codec == "pcm_f32le":  # floats cannot clip, so its mix is louder
        step["averages"] = 1
    return _step(files) | step


def _hertz(rate: str) -> int:
    hertz = float(rate.removesuffix("k")) * (1000 if rate.endswith("k") else 1)
    if hertz % 1 != 0:
        raise ValueError(rate)
    return int(hertz)


_PROGRAMS = {"cat": _step, "ffmpeg": _ffmpeg, "flac": _flac, "sox": _sox, "sph2pipe": _sph2pipe}
