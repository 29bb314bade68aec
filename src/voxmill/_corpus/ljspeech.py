"""LJ Speech's layout: `metadata.csv` with `id|text|normalised text`, and `wavs/<id>.wav`."""

from pathlib import Path
from typing import Any

from voxmill._corpus import lists
from voxmill._corpus.rows import Part, to_batches

LOOKS_LIKE = "a folder with wavs/ and a metadata.csv of 'id|text|normalised text' or 'id|text'"


def fits(path: Path) -> bool:
    return lists.names_files(path) is False


def read(path: Path, root: Path | None) -> Part:
    file = lists.list_file(path)
    lines = lists.read_list(file)
    width = min(3, lists.usual(len(line.fields) for line in lines) or 3)
    shared = {"origin": file.name, "split": lists.split_of(file)}
    root = root or lists.find_root(file, [_audio_file(line) for line in lines])
    return Part(root, to_batches(shared | _row(line, width) for line in lines))


def _audio_file(line: lists.Line) -> str:
    return f"wavs/{line.fields[0]}.wav"


def _row(line: lists.Line, width: int) -> dict[str, Any]:
    name, *texts = line.fields
    row: dict[str, Any] = {"id": name, "line": line.number, "audio_file": _audio_file(line)}
    if any(line.fields[width:]):
        return row | {"problem": lists.wrong_width(line, "id|text" + "|normalised" * (width - 2))}
    if not name:
        return row | {"problem": "the id is empty. Start the line with the clip's name"}
    written, normalised = [*texts, "", ""][:2]
    return row | {"text": normalised or written} | ({"raw_text": written} if width == 3 else {})
