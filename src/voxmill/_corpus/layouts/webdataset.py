"""WebDataset's tar files, in which a clip's members share a name. They are read where they lie."""

import json
import tarfile
import zlib
from typing import Any

from voxmill._audio.clips import open_archive
from voxmill._base.errors import DataError
from voxmill._corpus.columns import interpret, records_of, split_of
from voxmill._corpus.corpus import Part, to_table
from voxmill._corpus.folders import composed, split_audio_name
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import LONGEST_LINE, decode_text

_FAULT = "\0"  # a key that no sidecar has
_TEXTS = ("txt", "text", "lab", "transcript", "wrd")
_ENDINGS = (".tar", ".tar.gz", ".tgz")


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    """A gzipped archive beside other things is a download that has been unpacked."""
    listing = search.folders[folder]
    names = [name for name in listing.files if name.lower().endswith(_ENDINGS)]
    unpacked = len(names) == 1 and (listing.folders or listing.audio)
    return [] if unpacked and not names[0].lower().endswith(".tar") else [folder / n for n in names]


def fits(file: AnyPath) -> bool:
    return file.name.lower().endswith(_ENDINGS)


def read(path: AnyPath, search: Search) -> Part:
    clips, sidecars, fault = _members(path)
    entries: list[tuple[int, dict[str, Any] | str]] = []
    for member in clips:
        folder, _, leaf = member.name.rpartition("/")
        stem = split_audio_name(leaf)[0]
        own = sidecars.get(f"{folder}/{stem}") or sidecars.get(
            f"{folder}/{stem.partition('.')[0]}", {}
        )
        entries.append((0, own.get(_FAULT) or own | {"audio_filepath": composed(leaf)}))
    columns = interpret(records_of(path.name, entries), spans=False, has_audio=True)
    for at, member in enumerate(clips):
        if columns["problem"][at]:
            columns["id"][at] = split_audio_name(member.name.rpartition("/")[2])[0]
    columns |= {"audio_file": [path.name] * len(clips), "line": [None] * len(clips)}
    for name, field in (("member", "name"), ("offset", "offset_data"), ("size", "size")):
        columns[f"audio_{name}"] = [getattr(member, field) for member in clips]
    columns.setdefault("split", [split_of(path, search.top)] * len(clips))
    if fault:  # a row stands for whatever was lost
        lost = {
            "id": path.name,
            "origin": path.name,
            "problem": f"{fault}. Fetch the archive again",
        }
        columns = {name: [*values, lost.get(name)] for name, values in columns.items()}
    return Part(path.parent, to_table(columns))


def _members(path: AnyPath) -> tuple[list[tarfile.TarInfo], dict[str, dict[str, Any]], str | None]:
    """Return the audio, what is said of each name, and any fault of the archive."""
    clips, sidecars, last = [], dict[str, dict[str, Any]](), "its start"
    try:
        with open_archive(path) as file, tarfile.TarFile(fileobj=file) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                (folder, _, leaf), last = member.name.rpartition("/"), member.name
                stem, _, ending = leaf.rpartition(".")
                if not member.isreg() or member.issparse() or leaf.startswith("."):
                    continue
                if split_audio_name(leaf)[1]:
                    clips.append(member)
                elif ending.lower() in (*_TEXTS, "json") and member.size <= LONGEST_LINE:
                    file.seek(member.offset_data)
                    data = file.read(member.size)
                    own = sidecars.setdefault(f"{folder}/{split_audio_name(stem)[0]}", {})
                    own |= (
                        _said(data, member.name)
                        if len(data) == member.size
                        else {_FAULT: "it is cut short"}
                    )
            file.seek(archive.offset)
            whole = file.read(512) == bytes(512)
    except (tarfile.TarError, EOFError, OSError, zlib.error, ValueError, OverflowError):
        whole = False
    if not whole and not clips:
        raise DataError(f"{path} is not a sound tar file. Fetch it again.")
    return clips, sidecars, None if whole else f"it is cut short or damaged after {last}"


def _said(data: bytes, name: str) -> dict[str, Any]:
    try:
        text = decode_text(data, name)
        return dict(json.loads(text)) if name.lower().endswith(".json") else {"text": text.strip()}
    except DataError as error:
        return {_FAULT: str(error).rstrip(".")}
    except (ValueError, TypeError, RecursionError):
        return {_FAULT: f"{name} is not a JSON object. Write it again"}
