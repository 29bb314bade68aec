"""FastPitch's files: reading its lists, and writing the folder of mels, pitch and lists."""

import re
import shlex
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from voxmill._base.errors import DataError, plural
from voxmill._corpus import audio_of_mel, most_common, split_fields
from voxmill._exchange.writing import Export, Row, file_stem
from voxmill._features.base import AUDIO
from voxmill._formats.torch_files import tensor_bytes
from voxmill._recipes.recipe import Recipe, differences, recipe, settings_of
from voxmill._storage.reading import read_bytes
from voxmill._storage.text_files import split_lines
from voxmill._text.fastpitch import FastPitchSettings

MEL_FILE, PITCH_FILE = "mel_file", "pitch_file"
_SPEAKER = re.compile(r"[0-9]{1,9}")
_LIST = "mel_pitch_text"
_FLAGS = {
    "audio.rate": "--sampling-rate",
    "features.mel.hop": "--hop-length",
    "features.mel.bins": "--n-mel-channels",
    "text.cleaner": "--text-cleaners",
    "text.symbols": "--symbol-set",
    "text.prepend_space": "--prepend-space-to-text",
    "text.append_space": "--append-space-to-text",
}
_COPIED = {"text.dictionary": "cmudict", "text.heteronyms": "heteronyms"}  # with flags --NAME-path


class Line(NamedTuple):
    """A line of a list: `audio|[pitch|]text[|speaker]`, where a saved mel may replace the audio."""

    number: int
    id: str
    files: dict[str, str]  # by column. A saved mel comes with the audio that it was made from
    text: str = ""
    speaker: int | None = None
    problem: str | None = None


def read_list(path: Path) -> list[Line]:
    """Read each line in the form that most of them have."""
    _, _, numbers, rows, _ = split_fields(split_lines(path), "|")
    rows = [[field.strip() for field in row] for row in rows]
    while rows and all(len(row) > 2 and not row[-1] for row in rows):
        rows = [row[:-1] for row in rows]
    form = most_common(map(_form, rows)) or (False, False)
    return [_line(number, row, *form) for number, row in zip(numbers, rows, strict=True)]


def _form(fields: list[str]) -> tuple[bool, bool]:
    """Say whether a line has a pitch file, and whether it has a speaker."""
    has_pitch = len(fields) > 2 and fields[1].lower().endswith((".pt", ".npy"))
    return has_pitch, len(fields) > 2 + has_pitch and bool(_SPEAKER.fullmatch(fields[-1]))


def _line(number: int, fields: list[str], has_pitch: bool, has_speaker: bool) -> Line:
    width = 2 + has_pitch + has_speaker
    if not any(fields[width:]):
        fields = fields[:width]
    first = fields[0].replace("\\", "/")
    name = PurePosixPath(first).stem
    if len(fields) != width or _form(fields) != (has_pitch, has_speaker):
        wanted = "audio|pitch|text" if has_pitch else "audio|text"
        if has_speaker:
            wanted += "|speaker number"
        problem = (
            f"the line has {plural(len(fields), 'field')}, and does not read as {wanted}. "
            "A speaker must be a number, and a text cannot hold '|'"
        )
        return Line(number, name, {}, problem=problem)
    files = {AUDIO: first}
    if first.endswith(".pt"):
        files = {MEL_FILE: first, AUDIO: audio_of_mel(first)}
    if has_pitch:
        files[PITCH_FILE] = fields[1].replace("\\", "/")
    speaker = int(fields[-1]) if has_speaker else None
    return Line(number, name, files, fields[1 + has_pitch], speaker)


def write(export: Export) -> str:
    """Write `mels/<id>.pt` (bins, T), `pitch/<id>.pt` (1, T) in Hz, lists and any dictionary."""
    export.require_features(("mel", "pitch"), "FastPitch", "fastpitch")
    export.require_hertz("FastPitch")
    speakers = max(export.store.speakers.values()) + 1
    lines = {}
    for row in export.rows():
        stem = file_stem(row["id"])
        arrays = {f"mels/{stem}.pt": row["mel"].T, f"pitch/{stem}.pt": row["pitch"][None]}
        speaker = [str(row["speaker_id"])] if speakers > 1 else []
        lines[row["id"]] = "|".join([*arrays, _text(row), *speaker]) + "\n"
        for path, values in arrays.items():
            export.write_new(path, tensor_bytes(values), row["id"])
    everything = {f"{_LIST}.txt": export.store}
    lists = export.trainers_lists(everything, f"{_LIST}_train.txt", f"{_LIST}_val.txt")
    export.write_lists(lists, lines)
    flags = ["--dataset-path", export.final_path()]
    if lists.training:
        flags += ["--training-files", export.final_path(lists.training)]
    if lists.validation:
        flags += ["--validation-files", export.final_path(lists.validation)]
    flags += ["--load-mel-from-disk", "--load-pitch-from-disk", "--n-speakers", str(speakers)]
    flags += _flags(export.store.recipe) + _copy_dictionary(export)
    return f"{lists.note}Give FastPitch's train.py: {shlex.join(flags)}"


def _flags(ours: Recipe) -> list[str]:
    """Return the trainer's flags for the settings that are not its defaults."""
    text = settings_of(ours).text
    flags = ["--p-arpabet", str(float(text.uses_dictionary))]
    defaults = recipe("fastpitch", {"text.cleaner": "english_cleaners"})
    for key, (_, value) in differences(defaults, ours).items():
        is_foreign = key.startswith("text.") and FastPitchSettings.of(text) is None
        if key in _FLAGS and value is not None and not is_foreign:
            flags.append(_FLAGS[key])
            if value is not True:  # a switch takes no value
                flags += map(str, value if isinstance(value, tuple) else [value])
    if (figures := _pitch_figures(ours)) != _pitch_figures(defaults):
        flags += ["--pitch-mean", str(figures[0]), "--pitch-std", str(figures[1])]
    return flags


def _copy_dictionary(export: Export) -> list[str]:
    """Copy the dictionary and its heteronyms into the export, and return the flags for them."""
    flags = []
    for key, file in export.settings.files().items():
        if (name := _COPIED.get(key)) and FastPitchSettings.of(export.settings.text):
            (export.folder / name).write_bytes(read_bytes(file))
            flags += [f"--{name}-path", export.final_path(name)]
    return flags


def _pitch_figures(source: Recipe) -> tuple[float, float]:
    """Return the mean and deviation that normalise pitch. The trainer always uses a pair."""
    if not source["features.pitch.normalise"]:
        return 0.0, 1.0
    return source["features.pitch.mean"], source["features.pitch.std"]


def _text(row: Row) -> str:
    text: str = row["text"]
    if "|" in text:
        raise DataError(f"The text of {row['id']!r} has a '|', which a FastPitch list cannot hold.")
    return text.replace("\r", " ").replace("\n", " ")
