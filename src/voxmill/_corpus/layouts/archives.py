"""Tar files of clips, as WebDataset has them."""

import json
import tarfile
import zlib

from voxmill._base.errors import DataError
from voxmill._corpus.columns import Entry, interpret, records_of
from voxmill._corpus.corpus import CorpusPart, Row, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import (
    Search,
    composed,
    is_audio_name,
    split_audio_name,
)
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import open_unpacked
from voxmill._storage.text_files import LONGEST_LINE, decode_text

_PROBLEM = "\0"  # the key for why a sidecar cannot be read, which no sidecar has itself
_SIDECARS = ("txt", "text", "lab", "transcript", "wrd", "json")


class WebDataset(Layout):
    """Tar files in which a clip and its sidecars share a name. They are read where they lie."""

    file_names = r".*\.(tar|tar\.gz|tgz)"
    precedence = Precedence.FORMAT
    is_sharded = True

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """One gzipped archive beside other things is a download that has been unpacked."""
        listing = search.folders[folder]
        paths = super().find(folder, search)
        is_download = len(paths) == 1 and paths[0].suffix.lower() != ".tar"
        return [] if is_download and (listing.folders or listing.audio) else paths

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        clips, sidecars, damage = _members(path)
        entries: list[Entry] = []
        for member in clips:
            folder, _, leaf = member.name.rpartition("/")
            stem = split_audio_name(leaf)[0]
            key = stem.partition(".")[0]
            own = sidecars.get(f"{folder}/{stem}") or sidecars.get(f"{folder}/{key}", {})
            entries.append((0, own.get(_PROBLEM) or own | {"audio_filepath": composed(leaf)}))
        columns = interpret(records_of(path.name, entries), spans=False, has_audio=True)
        for at, member in enumerate(clips):
            if columns["problem"][at]:
                columns["id"][at] = split_audio_name(member.name.rpartition("/")[2])[0]
        columns |= {"audio_file": [path.name] * len(clips), "line": [None] * len(clips)}
        columns["audio_member"] = [member.name for member in clips]
        columns["audio_offset"] = [member.offset_data for member in clips]
        columns["audio_size"] = [member.size for member in clips]
        columns.setdefault("split", [search.split_of(path)] * len(clips))
        if damage:  # one row stands for whatever was lost
            lost = {"id": path.name, "origin": path.name, "problem": damage}
            columns = {name: [*values, lost.get(name)] for name, values in columns.items()}
        return CorpusPart(path.parent, to_table(columns))


def _members(path: AnyPath) -> tuple[list[tarfile.TarInfo], dict[str, Row], str | None]:
    """Return the audio, what the sidecars say of each name, and any damage to the archive."""
    clips = []
    sidecars: dict[str, Row] = {}
    last = "its start"
    try:
        with open_unpacked(path) as file, tarfile.TarFile(fileobj=file) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                last = member.name
                folder, _, leaf = member.name.rpartition("/")
                stem, _, ending = leaf.rpartition(".")
                if not member.isreg() or member.issparse() or leaf.startswith("."):
                    continue
                if is_audio_name(leaf):
                    clips.append(member)
                elif ending.lower() in _SIDECARS and member.size <= LONGEST_LINE:
                    file.seek(member.offset_data)
                    own = sidecars.setdefault(f"{folder}/{split_audio_name(stem)[0]}", {})
                    own |= _read_sidecar(member, file.read(member.size))
            file.seek(archive.offset)
            if file.read(512) == bytes(512):  # the mark of its end
                return clips, sidecars, None
    except (tarfile.TarError, EOFError, OSError, zlib.error, ValueError, OverflowError):
        pass
    if not clips:
        raise DataError(f"{path} is not a valid tar file. Fetch it again.")
    return clips, sidecars, f"it is cut short or damaged after {last}. Fetch the archive again"


def _read_sidecar(member: tarfile.TarInfo, data: bytes) -> Row:
    if len(data) != member.size:
        return {_PROBLEM: "it is cut short"}
    try:
        text = decode_text(data, member.name)
        is_json = member.name.lower().endswith(".json")
        return dict(json.loads(text)) if is_json else {"text": text.strip()}
    except DataError as error:
        return {_PROBLEM: str(error).rstrip(".")}
    except (ValueError, TypeError, RecursionError):
        return {_PROBLEM: f"{member.name} is not a JSON object. Write it again"}


class NemoTarred(Layout):
    """NeMo's tarred sets."""

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        raise NotImplementedError
