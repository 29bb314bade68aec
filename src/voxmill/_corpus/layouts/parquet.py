"""Parquet files, as Hugging Face datasets are published."""

from typing import Any

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.columns import Records, interpret, role_of
from voxmill._corpus.corpus import Part, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import Search, locate_columns, split_of
from voxmill._storage.folders import sizes_of
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.text_files import FEW_LINES


class Parquet(Layout):
    """Tables with a row for each clip, whose audio is bytes in the table or a path."""

    file_names = r".*\.parquet"
    precedence = Precedence.FORMAT
    is_sharded = True

    def read(self, path: AnyPath, search: Search) -> Part:
        try:
            records, embedded = _read_table(path)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = f"{path} is not a valid Parquet file ({error}). Fetch it again."
            raise DataError(reason) from None
        count = len(records.lines)
        if embedded is None:
            if count and not records.named_for("audio"):
                raise DataError(
                    f"{path} has no column of audio. It needs one of bytes, or one of paths."
                )
            return locate_columns(interpret(records), path, search)
        columns = interpret(records, spans=False, has_audio=True)
        seen: set[str] = set()
        for at, name in enumerate(columns["id"]):  # a path inside a table need not be unique
            if columns["id_is_file_name"][at] and name in seen:
                columns["id"][at] = f"{path.name}:{at + 1}"
            seen.add(name)
        columns |= {"audio_file": [path.name] * count, "audio_member": [embedded] * count}
        columns["audio_offset"] = list(range(count))
        columns.setdefault("split", [split_of(path, search.top)] * count)
        return Part(path.parent, to_table(columns))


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
    columns = file.read([each.name for each in file.schema_arrow if _is_kept(each)]).to_pydict()
    audio = next(filter(_holds_bytes, file.schema_arrow), None)
    if audio is not None and audio.type.num_fields and audio.type.get_field_index("path") >= 0:
        paths = file.read([f"{audio.name}.path"]).column(0).combine_chunks().field("path")
        if paths.null_count < count:
            columns = {"audio_filepath": paths.to_pylist()} | columns
    embedded = audio.name if audio is not None and count and _has_bytes(file, audio.name) else None
    return Records(path.name, list(range(1, count + 1)), columns), embedded


def _is_kept(column: pa.Field) -> bool:
    is_plain = not column.type.num_fields and not _is_binary(column.type)
    return is_plain or role_of(column.name) == "channel"


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _holds_bytes(column: pa.Field) -> bool:
    if pa.types.is_struct(column.type):
        return bool(column.type.get_field_index("bytes") >= 0 and "image" not in column.name)
    return _is_binary(column.type) and role_of(column.name) == "audio"


def _has_bytes(file: Any, column: str) -> bool:
    """Say whether a column's first rows hold audio, and not only its paths."""
    values = next(file.iter_batches(16, columns=[column])).column(0).to_pylist()
    return any((v["bytes"] if isinstance(v, dict) else v) is not None for v in values)
