"""Corpora that are trees of folders: LibriSpeech, VCTK and Common Voice."""

import logging
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache

from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.audio_names import split_audio_name
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import CorpusPart, Row, columns_of, join_parts, to_table
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.locate import Search
from voxmill._corpus.records import read_records
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import numbered_lines, read_start, with_encoding_option

_LIBRITTS = re.compile(r"([0-9]+_){3}[0-9]+\.normalized\.txt")
_SUBSET = re.compile(r"(train|dev|test)[-_].*")
_APPROVED = ("train", "dev", "test", "validated")
_SPLITS = (*_APPROVED, "other", "invalidated")


class LibriSpeech(Layout):
    """A tree of `<subset>/<speaker>/<chapter>/`, each with its transcripts and clips."""

    file_names = r".*\.trans\.(txt|tsv)"
    aliases = ("libritts",)
    has_columns = False

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        if any(map(_LIBRITTS.fullmatch, search.folders[folder].files)):
            return [folder]
        return super().find(folder, search)[:1]

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        folder = path if path.is_dir() else path.parent
        if path.is_dir():
            rows = _libritts_rows(folder, search)
        else:
            rows = []
            for number, line in numbered_lines(path, search.encoding):
                name, text = (*line.split(None, 1), None)[:2]
                rows.append({"id": name, "audio_file": name, "text": text, "line": number})
                if text and "\t" in text:
                    rows[-1]["raw_text"], rows[-1]["text"] = text.rsplit("\t", 1)
        genders = _genders(folder.absolute().parent.parent.parent)
        subset = "".join(folder.absolute().parts[-3:-2])  # if the path is that long
        for row in rows:
            speaker, chapter, *_ = *re.split("[-_]", row["id"]), None
            row |= {"speaker": speaker, "chapter": chapter, "gender": genders.get(speaker)}
            row["split"] = subset if _SUBSET.fullmatch(subset) else None
        in_chapter = Search(folder, root=folder, folders=search.folders)
        label = "librispeech" if path.name.lower().endswith(".txt") else "libritts"
        understood = {"audio": "each clip's id", "speaker": "the start of each id"}
        understood["text"] = "each clip's .normalized.txt" if path.is_dir() else "each line"
        if _SUBSET.fullmatch(subset):
            understood["split"] = "the name of its subset's folder"
        part = in_chapter.locate(columns_of(rows), folder / path.name, understood)
        return part._replace(label=label)


def _libritts_rows(folder: AnyPath, search: Search) -> list[Row]:
    """Read each clip's own transcripts, since LibriTTS's tables list clips that it left out."""
    listing = search.folders[folder]
    rows = []
    for name in (name for name in listing.files if name.endswith(".normalized.txt")):
        stem = split_audio_name(name.removesuffix(".normalized.txt"))[0]
        row = {"id": stem, "audio_file": stem, "origin": name} | _read_transcript(
            folder / name, search.encoding
        )
        if f"{stem}.original.txt" in listing.names:
            original = _read_transcript(folder / f"{stem}.original.txt", search.encoding)
            row = original | row | {"raw_text": original.get("text")}
        rows.append(row)
    return rows


@lru_cache(8)
def _genders(top: AnyPath) -> dict[str, str]:
    with suppress(DataError):
        for path in (p for p in (top / "SPEAKERS.TXT", top / "SPEAKERS.txt") if p.is_file()):
            rows = [line.split("|") for _, line in numbered_lines(path) if not line.startswith(";")]
            return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    return {}


class Vctk(Layout):
    """A tree of `txt/<speaker>/` beside `wav48/<speaker>/` or `wav48_silence_trimmed/`."""

    has_lists = has_columns = False
    warns_of_unlisted_audio = False  # of a clip's two microphones, only the first is taken

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        has_texts = "txt" in search.folders[folder].folders
        return [folder] if has_texts and _vctk_audio(folder, search) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        audio = _vctk_audio(path, search)
        info = path / "speaker-info.txt"
        table = [line.split() for _, line in numbered_lines(info)] if info.is_file() else []
        keys = ("age", "gender", "accent")
        speakers = {row[0].lstrip("p"): dict(zip(keys, row[1:], strict=False)) for row in table}
        rows: dict[tuple[str, str], Row] = {}
        for speaker in search.folders[path / audio].folders:
            texts = search.folders[path / "txt" / speaker]
            for file in search.folders[path / audio / speaker].files:
                stem, ending = split_audio_name(file)
                name = stem.removesuffix("_mic1").removesuffix("_mic2")
                if ending and (speaker, name) not in rows:
                    where = f"{audio}/{speaker}/{file}"
                    row = {"id": name, "audio_file": where, "origin": where, "speaker": speaker}
                    rows[speaker, name] = row | speakers.get(speaker.lstrip("p"), {})
                    if text := texts.named(f"{name}.txt"):
                        rows[speaker, name] |= _read_transcript(
                            path / "txt" / speaker / text, search.encoding
                        )
        counts = Counter(name for _, name in rows)
        for key in (key for key in rows if counts[key[1]] > 1):  # in another corpus of this form
            rows[key]["id_is_file_name"] = True
        understood = {"audio": f"the files in {audio}/", "text": "the files in txt/"}
        understood["speaker"] = "the name of each clip's folder"
        return CorpusPart(path, to_table(columns_of(rows.values())), understood=understood)


def _vctk_audio(folder: AnyPath, search: Search) -> str:
    names = (name for name in search.folders[folder].folders if name.startswith("wav"))
    return next((name for name in names if search.folders[folder / name].folders), "")


class CommonVoice(Layout):
    """A folder `clips`, beside tables that overlap. A clip's split is the first that has it."""

    warns_of_unlisted_audio = False  # `clips/` holds those that were not approved too

    def fits(self, file: AnyPath) -> bool:
        return file.stem.lower() in _SPLITS and "client_id" in read_start(file)[:500].lower()

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return [folder] if any(map(self.fits, _tables(folder, search).values())) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        tables = _approved_tables(path, search) if path.is_dir() else {path.stem: path}
        parts = []
        seen: set[str] = set()
        for split, file in tables.items():
            records = read_records(file, search.encoding)
            columns = interpret(records, roles=search.roles)
            understood = records.understood | {"split": "the name of each table"}
            new = [at for at, name in enumerate(columns["id"]) if name not in seen]
            seen.update(columns["id"])
            columns = {name: [values[at] for at in new] for name, values in columns.items()}
            parts.append(search.locate(columns | {"split": [split] * len(new)}, file))
        joined = join_parts(parts, layout="", paths=[path])
        return CorpusPart(joined.root, joined.table, understood=understood)


def _approved_tables(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    """Return the tables of the clips that listeners have approved. Others are read only by name."""
    tables = {s: f for s, f in _tables(folder, search).items() if f not in search.unreadable}
    approved = {split: file for split, file in tables.items() if split in _APPROVED}
    if others := " and ".join(str(file) for split, file in tables.items() if split not in approved):
        note = f"Listeners have not approved the clips in {others}. To read such a table, name it"
        if not approved:
            raise UsageError(f"{note} in place of the folder.")
        logging.getLogger("voxmill").info(f"{note} after the folder.")
    return approved


def _tables(folder: AnyPath, search: Search) -> dict[str, AnyPath]:
    names = {split: search.folders[folder].named(f"{split}.tsv") for split in _SPLITS}
    return {split: folder / name for split, name in names.items() if name}


def _read_transcript(path: AnyPath, encoding: str) -> Row:
    """Return a row's text, from a file of its own with the lines joined, or else its problem."""
    try:
        return {"text": " ".join(line for _, line in numbered_lines(path, encoding))}
    except (DataError, UsageError) as error:
        return {"problem": with_encoding_option(error)}
