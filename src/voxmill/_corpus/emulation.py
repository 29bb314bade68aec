"""Whether a command that only seems to decode its file can be emulated, which the file decides."""

import shlex
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.containers import UnknownFormatError
from voxmill._audio.decoding import channels_cancel
from voxmill._audio.ffmpeg import container_of
from voxmill._audio.streams import open_stream
from voxmill._base.errors import DataError
from voxmill._corpus.commands import UNCHECKED, Step, read_pipeline, refusal
from voxmill._corpus.corpus import Corpus, Row, with_column
from voxmill._storage.paths import AnyPath, as_path, is_url, joined
from voxmill._storage.reading import in_parallel, look_up, read_or_map

_FILE = "audio_file"
_ADPCM = ("IMA_ADPCM", "MS_ADPCM")
_LOSSY = (*_ADPCM, "GSM610", "gsm")  # which change each time that they are written
_COARSE = ("PCM_U8", "PCM_S8", "ULAW", "ALAW")  # which change only if the samples do
_DECODED_OTHERWISE = {  # SoX keeps an MP3 encoder's delay, and FFmpeg drops AMR's pauses
    "sox": ("MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III", "amr"),
    "ffmpeg": (*_ADPCM, "amr"),
}
_HEARD = 2**19  # samples, in which channels may show that they cancel


class _File(NamedTuple):
    """What a file's header says."""

    rate: int
    channels: int
    coding: str | None  # libsndfile's name for it, or else FFmpeg's for the container
    tracks: int = 1


def with_checked_commands(corpus: Corpus, *, may_run: bool, needs_audio: bool) -> Corpus:
    """Have each emulated command run, or else refuse it, if it would give other samples."""
    if UNCHECKED not in corpus.table.column_names:
        return corpus
    table = corpus.table.drop_columns(UNCHECKED)
    if not needs_audio:
        return replace(corpus, table=table)
    commands = pc.if_else(table["problem"].is_null(), corpus.table[UNCHECKED], None)
    sources = list(zip(commands.to_pylist(), table[_FILE].to_pylist(), strict=True))
    distinct = [each for each in dict.fromkeys(sources) if all(each)]
    found = in_parallel(lambda each: _changes(*each, corpus.root, may_run), distinct, corpus.root)
    changes = {source: own for source, own in zip(distinct, found, strict=True) if own}
    for name in dict.fromkeys(name for own in changes.values() for name in own):
        column = table[name] if name in table.column_names else pa.nulls(len(table))
        cells = zip(sources, column.to_pylist(), strict=True)
        values = pa.array([changes.get(source, {}).get(name, cell) for source, cell in cells])
        if values.null_count < len(values) or name == _FILE:
            kind = pa.int64() if pa.types.is_integer(values.type) else pa.large_string()
            table = with_column(table, name, values.cast(kind))
        elif name in table.column_names:
            table = table.drop_columns(name)
    return replace(corpus, table=table)


def _changes(command: str, file: str, root: AnyPath, may_run: bool) -> Row:
    """Return the columns to set in the rows of one command."""
    step = read_pipeline(command) or {}
    try:
        header = _header(root, file)
        reason = _difference(step, header)
        if not reason and "averages" in step and header.channels > 1:
            cancel = channels_cancel(open_stream(read_or_map(root, _FILE, file)), _HEARD)
            reason = "which mixes channels that cancel" if cancel else None
    except UnknownFormatError as error:
        reason = f"and voxmill cannot decode that file itself ({error})"
    except (DataError, OSError):  # it is missing or damaged, and is rejected when it is read
        return {}
    if not reason:
        ignores_channel = step.get("decoder") == "sph2pipe" and header.channels == 1
        if "averages" in step or (ignores_channel and step.get("audio_channel")):
            return {"audio_channel": None}
        return {}
    if not may_run:
        return {"problem": refusal(command, reason)}
    folder = file.removesuffix(step[_FILE])  # of its list, where several were joined
    if folder.endswith("/") and not is_url(folder):
        command = f"cd -- {shlex.quote(folder)} && {command}"
    done = ["audio_channel"] if step.get("mixes") else []
    return dict.fromkeys([*done, *step.keys() & {_FILE, "audio_rate"}]) | {"audio_command": command}


def _header(root: AnyPath, file: str) -> _File:
    """Describe a file, reading only its start if libsndfile can."""
    import soundfile

    with suppress(soundfile.SoundFileError, TypeError), ExitStack() as stack:
        if is_url(url := joined(root, file)):
            sound = soundfile.SoundFile(stack.enter_context(as_path(url).open("rb")))
        else:
            sound = soundfile.SoundFile(look_up(root, _FILE, file)[0])
        with sound:
            return _File(sound.samplerate, sound.channels, sound.subtype)
    stream = open_stream(data := read_or_map(root, _FILE, file))
    return _File(stream.rate, stream.channels, container_of(data), stream.tracks)


def _difference(step: Step, file: _File) -> str | None:
    """Say how a command's samples differ from those of its emulation, if they do."""
    decoder = step.get("decoder", "")
    if file.coding in _DECODED_OTHERWISE.get(decoder, ()):
        return f"and {decoder} decodes {file.coding} in a way of its own"
    if decoder == "ffmpeg" and file.tracks > 1:
        return f"which chooses among {file.tracks} audio tracks"
    is_reordered = decoder == "ffmpeg" and file.coding in ("VORBIS", "OPUS") and file.channels > 2
    if is_reordered and "audio_channel" in step:
        return "which puts the channels in another order"
    if file.channels > step.get("averages", file.channels):
        return f"whose mix of {file.channels} channels is not their mean"
    if "recodes" in step:
        does = {"audio_rate": step.get("audio_rate") != file.rate, "averages": file.channels > 1}
        alters = any(does.get(each, True) for each in step["recodes"])
        if file.coding in _LOSSY or (alters and file.coding in _COARSE):
            return f"which encodes it as {file.coding} again"
    return None
