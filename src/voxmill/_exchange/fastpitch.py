"""The folder that FastPitch's trainer reads: mels, pitch and a list."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._exchange.names import file_stem, require_features, write_new
from voxmill._io.errors import DataError
from voxmill._io.progress import Progress
from voxmill._io.tensor_writing import tensor_bytes
from voxmill._recipes.recipe import Recipe, differences, recipe, settings_of
from voxmill._store.store import Store

LIST = "mel_pitch_text.txt"
_FLAGS = {
    "audio.rate": "--sampling-rate",
    "features.mel.hop": "--hop-length",
    "features.mel.bins": "--n-mel-channels",
    "features.pitch.mean": "--pitch-mean",
    "features.pitch.std": "--pitch-std",
    "text.cleaner": "--text-cleaners",
    "text.symbols": "--symbol-set",
    "text.dictionary": "--cmudict-path",
    "text.heteronyms": "--heteronyms-path",
    "text.prepend_space": "--prepend-space-to-text",
    "text.append_space": "--append-space-to-text",
}


def write_fastpitch(store: Store, folder: Path, progress: Progress) -> str:
    """Write `mels/<id>.pt` (bins, T), `pitch/<id>.pt` (1, T) in Hz, and the list."""
    require_features(store, ("mel", "pitch"), "FastPitch", "fastpitch")
    speakers = max(store.speakers.values()) + 1
    with (folder / LIST).open("w", encoding="utf-8", newline="\n") as listing:
        for row in store:
            stem = file_stem(row["id"])
            arrays = {f"mels/{stem}.pt": row["mel"].T, f"pitch/{stem}.pt": row["pitch"][None]}
            speaker = [str(row["speaker_id"])] if speakers > 1 else []
            print(*arrays, _text(row), *speaker, sep="|", file=listing)
            for path, values in arrays.items():
                write_new(folder / path, tensor_bytes(values), row["id"])
            progress.advance()
    flags = ["--load-mel-from-disk", "--load-pitch-from-disk", f"--n-speakers {speakers}"]
    return (
        f"Give FastPitch's train.py this folder as --dataset-path, and {LIST} in it as "
        f"--training-files, with: {' '.join([*flags, *_flags(store.recipe)])}"
    )


def _flags(ours: Recipe) -> list[str]:
    """Return the trainer's flags for the settings that are not its defaults."""
    flags = [f"--p-arpabet {float(settings_of(ours).text.uses_dictionary)}"]
    defaults = recipe("fastpitch", {"text.cleaner": "english_cleaners"})
    for key, (_, value) in differences(defaults, ours).items():
        is_foreign = key.startswith("text.") and ours["text.front_end"] != "fastpitch"
        if key in _FLAGS and value is not None and not is_foreign:
            values = () if value is True else value if isinstance(value, tuple) else (value,)
            flags.append(shlex.join([_FLAGS[key], *map(str, values)]))
    return flags


def _text(row: Mapping[str, Any]) -> str:
    text: str = row["text"]
    if "|" in text:
        raise DataError(f"The text of {row['id']!r} has a '|', which a FastPitch list cannot hold.")
    return text.replace("\r", " ").replace("\n", " ")
