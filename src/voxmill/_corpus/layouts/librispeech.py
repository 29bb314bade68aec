"""LibriSpeech and LibriTTS: `<part>/<speaker>/<chapter>/`, each with its transcripts and clips."""

import re
from functools import lru_cache
from typing import Any

from voxmill._base.errors import DataError
from voxmill._corpus.columns import locate
from voxmill._corpus.corpus import Part, columns_of
from voxmill._corpus.folders import split_audio_name
from voxmill._corpus.layouts.pairs import read_transcript
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_lines

_LIBRITTS = re.compile(r"([0-9]+_){3}[0-9]+\.normalized\.txt")
_PART = re.compile(r"(train|dev|test)[-_].*")
_ENDINGS = (".trans.txt", ".trans.tsv")


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    names = search.folders[folder].files
    if any(map(_LIBRITTS.fullmatch, names)):
        return [folder]
    return [folder / name for name in names if name.lower().endswith(_ENDINGS)][:1]


def fits(file: AnyPath) -> bool:
    return file.name.lower().endswith(_ENDINGS)


def read(path: AnyPath, search: Search) -> Part:
    folder = path if path.is_dir() else path.parent
    rows = _from_clips(folder, search) if path.is_dir() else _from_transcripts(path)
    _, speaker, part, *above = *folder.absolute().parts[::-1], "", ""
    genders = _genders(folder.absolute().parent.parent.parent) if above else {}
    for row in rows:
        speaker, chapter, *_ = *re.split("[-_]", row["id"]), None
        row |= {"speaker": speaker, "chapter": chapter, "gender": genders.get(speaker)}
        row["split"] = part if _PART.fullmatch(part) else None
    own = Search(folder, folder, folders=search.folders)
    label = "librispeech" if path.name.lower().endswith(".txt") else "libritts"
    return locate(columns_of(rows), folder / path.name, own, label)


def _from_transcripts(path: AnyPath) -> list[dict[str, Any]]:
    rows = []
    for number, line in read_lines(path):
        name, text = (*line.split(None, 1), None)[:2]
        row = {"id": name, "audio_file": name, "text": text, "origin": path.name, "line": number}
        if text and "\t" in text:
            row["raw_text"], row["text"] = text.rsplit("\t", 1)
        rows.append(row)
    return rows


def _from_clips(folder: AnyPath, search: Search) -> list[dict[str, Any]]:
    """LibriTTS's tables list clips that it left out, so its own files are gone by."""
    rows, listing = [], search.folders[folder]
    for name in (name for name in listing.files if name.endswith(".normalized.txt")):
        stem = split_audio_name(name.removesuffix(".normalized.txt"))[0]
        row = {"id": stem, "audio_file": stem, "origin": name} | read_transcript(folder / name)
        if f"{stem}.original.txt" in listing.names:
            original = read_transcript(folder / f"{stem}.original.txt")
            row = original | row | {"raw_text": original.get("text")}
        rows.append(row)
    return rows


@lru_cache(8)
def _genders(top: AnyPath) -> dict[str, str]:
    for path in (path for path in (top / "SPEAKERS.TXT", top / "SPEAKERS.txt") if path.is_file()):
        try:
            rows = [line.split("|") for _, line in read_lines(path) if not line.startswith(";")]
        except DataError:
            return {}
        return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    return {}
