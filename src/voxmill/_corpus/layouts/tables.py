"""Tables that may hold the audio itself: Hugging Face's Parquet and Arrow files."""

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.columns import Records, interpret, role_of
from voxmill._corpus.corpus import CorpusPart, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import (
    Search,
)
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.text_files import FEW_LINES

_BINARY = (pa.binary(), pa.large_binary())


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
        columns.setdefault("split", [search.split_of(path)] * count)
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


class SavedDataset(Layout):
    """A folder that Hugging Face's `save_to_disk` wrote."""

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        raise NotImplementedError
