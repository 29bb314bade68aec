"""Shards that may hold the audio itself: WebDataset's tar files, and Hugging Face's Parquet."""

import json
import tarfile
import zlib

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.columns import Entry, Records, interpret, records_of, role_of
from voxmill._corpus.corpus import CorpusPart, Row, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import (
    Search,
    composed,
    is_audio_name,
    split_audio_name,
    split_of,
)
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.reading import open_unpacked
from voxmill._storage.text_files import FEW_LINES, LONGEST_LINE, decode_text

_PROBLEM = "\0"  # the key for why a sidecar cannot be read, which no sidecar has itself
_SIDECARS = ("txt", "text", "lab", "transcript", "wrd", "json")
_BINARY = (pa.binary(), pa.large_binary())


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
        columns.setdefault("split", [split_of(path, search.top)] * len(clips))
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


class Parquet(Layout):
    """Tables with a row for each clip, whose audio is bytes in the table or a path."""

    file_names = r".*\.parquet"
    precedence = Precedence.FORMAT
    is_sharded = True

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        try:
            records, embedded = _read_table(path)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = f"{path} is not a valid Parquet file ({error}). Fetch it again."
            raise DataError(reason) from None
        count = len(records.lines)
        if embedded is None:
            if count and not records.named_for("audio"):
                reason = f"{path} has no column of audio. It needs one of bytes, or one of paths."
                raise DataError(reason)
            return search.locate(interpret(records), path)
        columns = interpret(records, spans=False, has_audio=True)
        seen: set[str] = set()
        for at, name in enumerate(columns["id"]):  # a path inside a table need not be unique
            if columns["id_is_file_name"][at] and name in seen:
                columns["id"][at] = f"{path.name}:{at + 1}"
            seen.add(name)
        columns |= {"audio_file": [path.name] * count, "audio_member": [embedded] * count}
        columns["audio_offset"] = list(range(count))
        columns.setdefault("split", [split_of(path, search.top)] * count)
        return CorpusPart(path.parent, to_table(columns))


def _read_table(path: AnyPath) -> tuple[Records, str | None]:
    """Return the columns of plain values, and the name of the one with audio's bytes, if any."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path.open("rb") if is_url(path) else path)
    count = file.metadata.num_rows
    if count > FEW_LINES and count > (next(sizes_of(path.parent, [path.name])) or 0):
        raise DataError(
            f"{path} has {count:,} rows in fewer bytes, so nearly all are empty or repeated, "
            "which is the limit. If it is the right file, remove them."
        )
    plain = {c.name for c in file.schema_arrow if not c.type.num_fields and c.type not in _BINARY}
    kept = [name for name in file.schema_arrow.names if name in plain or role_of(name) == "channel"]
    columns = file.read(kept).to_pydict()
    audio = next(filter(_holds_bytes, file.schema_arrow), None)
    if audio is not None and audio.type.num_fields and audio.type.get_field_index("path") >= 0:
        paths = file.read([f"{audio.name}.path"]).column(0).combine_chunks().field("path")
        if paths.null_count < count:
            columns = {"audio_filepath": paths.to_pylist()} | columns
    embedded = None
    if audio is not None and count:  # its first rows show whether it has bytes, or only paths
        values = next(file.iter_batches(16, columns=[audio.name])).column(0).to_pylist()
        if any((v["bytes"] if isinstance(v, dict) else v) is not None for v in values):
            embedded = audio.name
    return Records(path.name, list(range(1, count + 1)), columns), embedded


def _holds_bytes(column: pa.Field) -> bool:
    if pa.types.is_struct(column.type):
        return bool(column.type.get_field_index("bytes") >= 0 and "image" not in column.name)
    return column.type in _BINARY and role_of(column.name) == "audio"
