"""The folder that FastPitch's trainer reads: mels, pitch and lists."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.progress import Progress
from voxmill._exchange.lists import with_trainers_lists
from voxmill._exchange.names import file_stem, final_path, require_features, write_new
from voxmill._formats.torch_files import tensor_bytes
from voxmill._recipes.recipe import Recipe, differences, recipe, settings_of
from voxmill._store.store import Store

_LIST = "mel_pitch_text"
_FLAGS = {
    "audio.rate": "--sampling-rate",
    "features.mel.hop": "--hop-length",
    "features.mel.bins": "--n-mel-channels",
    "text.cleaner": "--text-cleaners",
    "text.symbols": "--symbol-set",
    "text.dictionary": "--cmudict-path",
    "text.heteronyms": "--heteronyms-path",
    "text.prepend_space": "--prepend-space-to-text",
    "text.append_space": "--append-space-to-text",
}


def write_fastpitch(store: Store, folder: Path, progress: Progress) -> str:
    """Write `mels/<id>.pt` (bins, T), `pitch/<id>.pt` (1, T) in Hz, and the lists."""
    require_features(store, ("mel", "pitch"), "FastPitch", "fastpitch")
    speakers, lines = max(store.speakers.values()) + 1, {}
    for row in store:
        stem = file_stem(row["id"])
        arrays = {f"mels/{stem}.pt": row["mel"].T, f"pitch/{stem}.pt": row["pitch"][None]}
        speaker = [str(row["speaker_id"])] if speakers > 1 else []
        lines[row["id"]] = "|".join([*arrays, _text(row), *speaker]) + "\n"
        for path, values in arrays.items():
            write_new(folder / path, tensor_bytes(values), row["id"])
        progress.advance()
    lists = with_trainers_lists(
        store, {f"{_LIST}.txt": store}, f"{_LIST}_train.txt", f"{_LIST}_val.txt"
    )
    lists.write(folder, lines)
    flags = ["--dataset-path", final_path(folder)]
    if lists.training:
        flags += ["--training-files", final_path(folder, lists.training)]
    if lists.validation:
        flags += ["--validation-files", final_path(folder, lists.validation)]
    flags += ["--load-mel-from-disk", "--load-pitch-from-disk", "--n-speakers", str(speakers)]
    return f"{lists.note}Give FastPitch's train.py: {shlex.join(flags + _flags(store.recipe))}"


def _flags(ours: Recipe) -> list[str]:
    """Return the trainer's flags for the settings that are not its defaults."""
    flags = ["--p-arpabet", str(float(settings_of(ours).text.uses_dictionary))]
    defaults = recipe("fastpitch", {"text.cleaner": "english_cleaners"})
    for key, (_, value) in differences(defaults, ours).items():
        is_foreign = key.startswith("text.") and ours["text.front_end"] != "fastpitch"
        if key in _FLAGS and value is not None and not is_foreign:
            values = () if value is True else value if isinstance(value, tuple) else (value,)
            flags += [_FLAGS[key], *map(str, values)]
    if (figures := _pitch_figures(ours)) != _pitch_figures(defaults):
        flags += ["--pitch-mean", str(figures[0]), "--pitch-std", str(figures[1])]
    return flags


def _pitch_figures(source: Recipe) -> tuple[float, float]:
    """Return the mean and deviation that normalise pitch. The trainer always uses a pair."""
    if not source["features.pitch.normalise"]:
        return 0.0, 1.0
    return source["features.pitch.mean"], source["features.pitch.std"]


def _text(row: Mapping[str, Any]) -> str:
    text: str = row["text"]
    if "|" in text:
        raise DataError(f"The text of {row['id']!r} has a '|', which a FastPitch list cannot hold.")
    return text.replace("\r", " ").replace("\n", " ")
