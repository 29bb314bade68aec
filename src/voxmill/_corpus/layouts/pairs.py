"""A folder of audio, at any depth, with or without a `.txt` or `.lab` file of the same name."""

import re
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import split_named
from voxmill._corpus.columns import split_of
from voxmill._corpus.corpus import Part, columns_of, to_table
from voxmill._corpus.folders import composed, loosely, split_audio_name, stem_of
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_lines

_NO_SPEAKER = re.compile(r"wavs?|audios?|clips|recordings|data|flac|mp3", re.IGNORECASE)


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    return [folder] if any(listing.audio for _, listing in search.folders.walk(folder)) else []


def fits(file: AnyPath) -> bool:
    return False


def read(path: AnyPath, search: Search) -> Part:
    """A transcript is beside its clip, or else the only one of its name in a folder with no audio.

    As for the Montreal Forced Aligner, a transcribed clip's folder names its speaker.
    """
    folders = list(search.folders.walk(path))
    beside, apart = dict[tuple[Path, str], Path](), dict[str, list[Path]]()
    for folder, listing in folders:
        for name in (name for name in listing.files if name.lower().endswith((".lab", ".txt"))):
            stem = loosely(split_audio_name(name[:-4])[0])
            if listing.audio:
                beside.setdefault((folder, stem), folder / name)
            else:
                apart.setdefault(stem, []).append(folder / name)
    rows = []
    for folder, listing in folders:
        prefix = "" if folder == path else f"{folder.relative_to(path).as_posix()}/"
        speaks = prefix and not _NO_SPEAKER.fullmatch(folder.name) and not split_named(folder.name)
        split = split_of(folder / "_", path)
        for stem, names in listing.audio.items():
            elsewhere = apart.get(stem, [])
            text = beside.get((folder, stem)) or (elsewhere[0] if len(elsewhere) == 1 else None)
            for name in names:
                row = {"id": stem_of(name), "id_is_file_name": True}
                row |= {"audio_file": prefix + name, "origin": prefix + name, "split": split}
                if text is not None:
                    row |= read_transcript(text) | {"speaker": folder.name if speaks else None}
                if "text" in row and listing.named(f"{stem}.phn"):  # TIMIT's starts with its span
                    row["text"] = re.sub("^[0-9]+ [0-9]+ ", "", str(row["text"]))
                rows.append(row)
    columns = columns_of(sorted(rows, key=lambda row: composed(str(row["audio_file"]))))
    return Part(path, to_table(columns), "pairs" if "text" in columns else "folder")


def read_transcript(path: AnyPath) -> dict[str, Any]:
    """Return a row's text, with its lines joined, or its problem."""
    try:
        return {"text": " ".join(line for _, line in read_lines(path))}
    except (DataError, UsageError) as error:
        return {"problem": str(error).rstrip(".")}
