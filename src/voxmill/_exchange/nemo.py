"""NeMo's files: reading its manifests, and the names, shapes and writing of its saved data."""

import json
import logging
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from voxmill._audio.clips import Clip
from voxmill._audio.streams import wav_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._corpus import find_root, read_manifest_rows, seconds_of
from voxmill._exchange.writing import (
    Export,
    Lists,
    Row,
    decode_clip,
    mean_and_std,
    stored_differences,
)
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT, Feature
from voxmill._features.spectrogram import spectrogram_under, spectrograms_of
from voxmill._formats.torch_files import tensor_bytes
from voxmill._recipes.recipe import recipe, settings_of
from voxmill._storage.paths import AnyPath
from voxmill._store.store import Store

# The types of data that NeMo saves, and the feature that each is.
SAVED_TYPES = {
    "pitch": "pitch",
    "voiced_mask": "voiced_mask",
    "p_voiced": "p_voiced",
    "energy": "energy",
    "log_mel": "mel",
}
# The arguments of NeMo's dataset, and the settings that they are.
ARGUMENTS = {
    "sample_rate": "audio.rate",
    "trim": "audio.trim",
    "trim_ref": "audio.trim_reference",
    "trim_top_db": "audio.trim_db",
    "trim_frame_length": "audio.trim_frame",
    "trim_hop_length": "audio.trim_hop",
    "pad_multiple": "audio.pad_to_multiple",
    "n_fft": "features.mel.fft",
    "win_length": "features.mel.window_length",
    "hop_length": "features.mel.hop",
    "window": "features.mel.window",
    "n_mels": "features.mel.bins",
    "lowfreq": "features.mel.fmin",
    "highfreq": "features.mel.fmax",
    "pitch_fmin": "features.pitch.fmin",
    "pitch_fmax": "features.pitch.fmax",
}
WINDOWS = {name: f"{name}_symmetric" for name in ("hann", "hamming", "blackman", "bartlett")}
WINDOWS["none"] = "rectangular"
_RECIPE = "nemo-fastpitch"
# What the trainers' configurations call the arguments that their models share.
_TRAINERS_KEYS = {
    "win_length": "n_window_size",
    "hop_length": "n_window_stride",
    "n_mels": "n_mel_channels",
}


class Stamp(msgspec.Struct, frozen=True):
    """The note in a saved file, which says what it was made from."""

    settings: str | None  # their fingerprint. An export does not know the trainer's
    audio: str  # the checksum of the clip's file
    path: bytes


class Line(NamedTuple):
    """A line of a manifest. What it lacks is None."""

    number: int
    problem: str | None
    audio: str  # as it is written
    text: str | None  # the normalised one, if there are two
    raw_text: str | None
    is_normalised: bool
    speaker: int | None
    mel_file: str | None
    seconds: float | None
    offset: float | None


def read_manifest(path: Path) -> tuple[AnyPath, list[Line]]:
    """Return the folder at which a manifest's paths start, and its lines."""
    lines = [
        Line(
            number=row["line"],
            problem=row.get("problem"),
            audio=row.get(AUDIO, ""),
            text=row.get(TEXT),
            raw_text=row.get(RAW_TEXT, row.get(TEXT)),
            is_normalised=RAW_TEXT in row,
            speaker=row.get("speaker_id"),
            mel_file=row.get("mel_filepath"),
            seconds=seconds_of(row.get("duration")),
            offset=seconds_of(row.get("offset")),
        )
        for row in read_manifest_rows(path)
    ]
    return find_root(path, [line.audio for line in lines if line.audio], first=Path()), lines


def as_saved(values: Array) -> Array:
    """Turn (frames, bins) into (1, bins, frames), and leave a vector as it is."""
    return values.T[None] if values.ndim == 2 else values


def file_names(paths: Sequence[str], places: Sequence[str]) -> list[str]:
    """Name each clip by its path below the deepest folder that has them all, with "_" for "/".

    `places` say where each path is written, for errors.
    """
    files = [PurePosixPath(path) for path in paths]
    for file, place in zip(files, places, strict=True):
        if file.is_absolute() != files[0].is_absolute():
            raise DataError(
                f"{place}: one of {file} and {files[0]} ({places[0]}) is absolute and the other "
                "is not, so NeMo cannot name their files. Write all paths in one way."
            )
    levels = zip(*{file.parent.parts for file in files}, strict=False)
    depth = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, levels))
    names = ["_".join((*file.parent.parts[depth:], file.stem)) + ".pt" for file in files]
    owners: dict[str, int] = {}
    for at, name in enumerate(names):
        first = owners.setdefault(name, at)
        if files[first] != files[at]:
            raise DataError(
                f"{places[at]}: {files[at]} and {files[first]} ({places[first]}) would share the "
                f"file {name} in NeMo's folder. Rename one of them."
            )
    return names


def write(export: Export) -> str:
    """Write a folder for each type that the store has, and a manifest for each of its splits."""
    export.require_features(("pitch",), "NeMo", _RECIPE)
    export.require_hertz("NeMo")
    export.require_statistics(SAVED_TYPES.values(), "NeMo")
    store, folder = export.store, export.folder
    types = {kind: name for kind, name in SAVED_TYPES.items() if name in store.stats}
    arguments = _compare_with_nemo(store, types)
    for kind in types:
        (folder / kind).mkdir()
    lists = export.manifests()
    audio = _audio_files(export, copy_all=False)
    try:
        files = _saved_files(lists, audio)
    except DataError:
        logging.getLogger("voxmill").info(
            "NeMo would give two clips' files one name, so the audio is copied to wavs/, by id."
        )
        shutil.rmtree(folder / "wavs", ignore_errors=True)
        audio = _audio_files(export, copy_all=True)
        files = _saved_files(lists, audio)
    lines = {}
    for row in export.rows():
        path, checksum = audio[row["id"]]
        stamp = msgspec.json.encode(Stamp(None, checksum, os.fsencode(path)))
        for kind, feature in types.items():
            for name in files[row["id"]]:
                (folder / kind / name).write_bytes(tensor_bytes(as_saved(row[feature]), stamp))
        lines[row["id"]] = _manifest_line(row, path, export.settings.audio.rate)
    export.write_lists(lists, lines)
    if store.stats["pitch"].count:
        mean, std = mean_and_std(store, "pitch")
        arguments += [f"pitch_mean={mean}", f"pitch_std={std}"]
    else:
        logging.getLogger("voxmill").warning(
            "No frame is voiced, so there is no pitch_mean or pitch_std. Is the audio silent or "
            "whispered, or outside features.pitch.fmin to fmax?"
        )
    names = {"train_dataset": lists.training, "validation_datasets": lists.validation}
    paths = [
        f"{key}={_for_hydra(export.final_path(name))}"
        for key, name in (names | {"sup_data_path": ""}).items()
        if name is not None
    ]
    return f"{lists.note}Give NeMo's trainer: {shlex.join(paths + arguments)}"


def _audio_files(export: Export, *, copy_all: bool) -> dict[str, tuple[str, str]]:
    """Return the path and checksum of each utterance's file. A segment is cut into the export."""
    export.require_audio_files()
    root = export.audio.root
    ids = list(export.store.ids)
    files = {}
    for position, clip, reader in export.unchanged_clips():
        utterance = ids[position]
        if copy_all or clip != Clip(clip.file):
            wave = wav_bytes(*decode_clip(reader, clip, utterance))
            files[utterance] = export.write_wave(utterance, wave), digest(wave)
        else:
            files[utterance] = (root / str(clip.file)).as_posix(), digest(reader.fetch(clip))
    return files


def _saved_files(lists: Lists, audio: Mapping[str, tuple[str, str]]) -> dict[str, set[str]]:
    """Return the names of each utterance's files, which NeMo takes from the manifest it is in."""
    files: dict[str, set[str]] = {utterance: set() for utterance in audio}
    owners: dict[str, str] = {}
    for part in lists.parts.values():
        paths = [audio[utterance][0] for utterance in part.ids]
        names = file_names(paths, [f"utterance {utterance!r}" for utterance in part.ids])
        for utterance, path, name in zip(part.ids, paths, names, strict=True):
            if owners.setdefault(name, path) != path:
                raise DataError(f"{path} and {owners[name]} would share the file {name}.")
            files[utterance].add(name)
    return files


def _manifest_line(row: Row, path: str, rate: int) -> str:
    entry = {"audio_filepath": path, "duration": row["samples"] / rate}
    entry["text"] = row.get("raw_text") or row["text"]
    if row.get("raw_text") is not None:
        entry["normalized_text"] = row["text"]
    return json.dumps(entry | {"speaker": row["speaker_id"]}) + "\n"


def _for_hydra(path: str) -> str:
    """Quote a path unless Hydra's grammar for overrides takes it as it is."""
    if re.fullmatch(r"[\w/.:-]+", path, re.ASCII):
        return path
    # A backslash escapes only what it stands before: "${" for OmegaConf, and a quote for Hydra.
    for special in (r"\$\{", '"'):
        path = re.sub(rf"(\\*)({special})", r"\1\1\\\2", path)
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", path) + '"'


def _overrides(argument: str, value: str) -> list[str]:
    """Return what gives an argument of the dataset this value, in a trainer's configuration."""
    if argument.startswith(("trim", "pad_")):
        return [f"++model.{part}_ds.dataset.{argument}={value}" for part in ("train", "validation")]
    return [f"{_TRAINERS_KEYS.get(argument, argument)}={value}"]


def _compare_with_nemo(store: Store, types: dict[str, str]) -> list[str]:
    """Return the arguments that give NeMo the store's settings, and warn of those that none do."""
    settings, usual = settings_of(store.recipe), settings_of(recipe(_RECIPE))
    spectrogram = None
    if "pitch" in settings.framings:
        spectrogram = spectrogram_under(settings, "pitch")
    if spectrogram is None or spectrogram.framing != "centred":
        raise UsageError(
            f"The pitch of {store.path} is not on centred frames, so it would not line up with "
            f"the mels that NeMo makes. Prepare it with the recipe {_RECIPE}."
        )
    mel = spectrograms_of(settings).get("mel", spectrogram)
    features: dict[str, Feature] = {name: settings.known[name] for name in types.values()}
    features["mel"] = mel
    found = {f"audio.{k}": v for k, v in stored_differences(settings.audio, usual.audio).items()}
    for name, own in features.items():
        different = stored_differences(own, usual.known[name], own.batch_settings)
        found |= {f"features.{name}.{key}": value for key, value in different.items()}
    found.pop("features.pitch.variant", None)  # in NeMo, that is the installed librosa's
    found.pop("features.pitch.frame_length", None)
    window = mel.window_length or mel.fft
    if settings.tree()["features"]["pitch"].get("frame_length") not in (None, window):
        found["features.pitch.frame_length"] = None
    if (mel.fft, mel.hop, window) != (1024, 256, 1024):  # NeMo's configurations fix all three
        lengths = {"n_fft": mel.fft, "win_length": window, "hop_length": mel.hop}
        found |= {ARGUMENTS[name]: length for name, length in lengths.items()}
    windows = {ours: theirs for theirs, ours in WINDOWS.items()}
    arguments = []
    for name, key in ARGUMENTS.items():
        if key in found and (name != "window" or mel.window in windows):
            value = found.pop(key)
            arguments += _overrides(name, windows.get(value) or json.dumps(value))
    if found:
        logging.getLogger("voxmill").warning(
            f"NeMo computes other features than these, because of {', '.join(sorted(found))}. "
            f"For NeMo's own, prepare the store with the recipe {_RECIPE}, and keep "
            "features.pitch.frame_length at the window's length."
        )
    return arguments
