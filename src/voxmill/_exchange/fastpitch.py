"""The folder that FastPitch's trainer reads: mels, pitch and a list."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._exchange.names import file_stem
from voxmill._io.errors import DataError, UsageError
from voxmill._io.progress import Progress
from voxmill._io.tensors import tensor_bytes
from voxmill._store.store import Store

LIST = "mel_pitch_text.txt"


def write_fastpitch(store: Store, folder: Path, progress: Progress) -> str:
    """Write `mels/<id>.pt` (bins, T), `pitch/<id>.pt` (1, T) in Hz, and the list."""
    if missing := [name for name in ("mel", "pitch") if name not in store.stats]:
        raise UsageError(
            f"FastPitch needs the feature {missing[0]!r}, which {store.path} does not have. "
            "Prepare it with the recipe fastpitch."
        )
    speakers = max(store.speakers.values()) + 1
    for name in ("mels", "pitch"):
        (folder / name).mkdir()
    with (folder / LIST).open("w", encoding="utf-8", newline="\n") as listing:
        for row in store:
            stem = file_stem(row["id"])
            arrays = {f"mels/{stem}.pt": row["mel"].T, f"pitch/{stem}.pt": row["pitch"][None]}
            speaker = [str(row["speaker_id"])] if speakers > 1 else []
            print(*arrays, _text(row), *speaker, sep="|", file=listing)
            for path, values in arrays.items():
                if (folder / path).exists():
                    raise DataError(
                        f"The id {row['id']!r} gives the same file as another, on this file "
                        "system. Rename one of them."
                    )
                (folder / path).write_bytes(tensor_bytes(values))
            progress.advance()
    return (
        f"Give FastPitch's train.py this folder as --dataset-path, and {LIST} in it as "
        "--training-files, with --load-mel-from-disk --load-pitch-from-disk "
        f"--n-speakers {speakers}."
    )


def _text(row: Mapping[str, Any]) -> str:
    text: str = row["text"]
    if "|" in text:
        raise DataError(f"The text of {row['id']!r} has a '|', which a FastPitch list cannot hold.")
    return text.replace("\r", " ").replace("\n", " ")
