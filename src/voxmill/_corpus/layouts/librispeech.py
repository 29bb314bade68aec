"""LibriSpeech and LibriTTS."""

import re
from functools import lru_cache

from voxmill._base.errors import DataError
from voxmill._corpus.corpus import Part, Row
from voxmill._corpus.layouts.base import Layout, read_transcript
from voxmill._corpus.locate import Search, locate_rows, split_audio_name
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import numbered_lines

_LIBRITTS = re.compile(r"([0-9]+_){3}[0-9]+\.normalized\.txt")
_SUBSET = re.compile(r"(train|dev|test)[-_].*")


class LibriSpeech(Layout):
    """`<subset>/<speaker>/<chapter>/`, each with its transcripts and clips."""

    file_names = r".*\.trans\.(txt|tsv)"
    aliases = ("libritts",)

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        if any(map(_LIBRITTS.fullmatch, search.folders[folder].files)):
            return [folder]
        return super().find(folder, search)[:1]

    def read(self, path: AnyPath, search: Search) -> Part:
        folder = path if path.is_dir() else path.parent
        rows = _from_clips(folder, search) if path.is_dir() else _from_transcripts(path)
        genders = _genders(folder.absolute().parent.parent.parent)
        subset = "".join(folder.absolute().parts[-3:-2])  # if the path is that long
        for row in rows:
            speaker, chapter, *_ = *re.split("[-_]", row["id"]), None
            row |= {"speaker": speaker, "chapter": chapter, "gender": genders.get(speaker)}
            row["split"] = subset if _SUBSET.fullmatch(subset) else None
        in_chapter = Search(folder, root=folder, folders=search.folders)
        label = "librispeech" if path.name.lower().endswith(".txt") else "libritts"
        return locate_rows(rows, folder / path.name, in_chapter)._replace(label=label)


def _from_transcripts(path: AnyPath) -> list[Row]:
    rows = []
    for number, line in numbered_lines(path):
        name, text = (*line.split(None, 1), None)[:2]
        row = {"id": name, "audio_file": name, "text": text, "line": number}
        if text and "\t" in text:
            row["raw_text"], row["text"] = text.rsplit("\t", 1)
        rows.append(row)
    return rows


def _from_clips(folder: AnyPath, search: Search) -> list[Row]:
    """Read each clip's own transcripts, since LibriTTS's tables list clips that it left out."""
    listing = search.folders[folder]
    rows = []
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
            rows = [line.split("|") for _, line in numbered_lines(path) if not line.startswith(";")]
        except DataError:
            return {}
        return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    return {}
