"""Parquet files, as Hugging Face datasets are published: audio as bytes, or as paths."""

from typing import Any

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.columns import Records, interpret, locate, role_of, split_of
from voxmill._corpus.corpus import Part, to_table
from voxmill._corpus.locate import Search
from voxmill._storage.files import sizes_of
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.text_files import FEW_LINES


def find(folder: AnyPath, search: Search) -> list[AnyPath]:
    names = search.folders[folder].files
    return [folder / name for name in names if name.lower().endswith(".parquet")]


def fits(file: AnyPath) -> bool:
    return file.suffix.lower() == ".parquet"


def read(path: AnyPath, search: Search) -> Part:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path.open("rb") if is_url(path) else path)
        schema, rows = file.schema_arrow, file.metadata.num_rows
        if rows > FEW_LINES and rows > (next(sizes_of(path.parent, [path.name])) or 0):
            raise DataError(
                f"{path} has {rows:,} rows in fewer bytes, so nearly all are empty or repeated, "
                "which is the limit. If it is the right file, remove them."
            )
        audio = next((each for each in schema if _holds_bytes(each)), None)
        small = [
            each.name
            for each in schema
            if role_of(each.name) == "channel"
            or not (each.type.num_fields or _is_binary(each.type))
        ]
        columns = file.read(small).to_pydict()
        if audio is not None and audio.type.num_fields and audio.type.get_field_index("path") >= 0:
            paths = file.read([f"{audio.name}.path"]).column(0).combine_chunks().field("path")
            if paths.null_count < rows:
                columns = {"audio_filepath": paths.to_pylist()} | columns
        embedded = audio is not None and rows and _first_bytes(file, audio.name) is not None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{path} is not a sound Parquet file ({error}). Fetch it again.") from None
    records = Records(path.name, list(range(1, rows + 1)), columns)
    if not embedded or audio is None:
        if rows and not records.role("audio"):
            raise DataError(
                f"{path} has no column of audio. It needs one of bytes, or one of paths."
            )
        return locate(interpret(records), path, search)
    own = interpret(records, spans=False, has_audio=True)
    seen: set[str] = set()
    for at, name in enumerate(own["id"]):  # a path inside a table need not be unique
        if own["id_is_file_name"][at] and name in seen:
            own["id"][at] = f"{path.name}:{at + 1}"
        seen.add(name)
    own |= {"audio_file": [path.name] * rows, "audio_member": [audio.name] * rows}
    own["audio_offset"] = list(range(rows))
    own.setdefault("split", [split_of(path, search.top)] * rows)
    return Part(path.parent, to_table(own))


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _holds_bytes(column: pa.Field) -> bool:
    if pa.types.is_struct(column.type):
        return bool(column.type.get_field_index("bytes") >= 0 and "image" not in column.name)
    return _is_binary(column.type) and role_of(column.name) == "audio"


def _first_bytes(file: Any, column: str) -> Any:
    values = next(file.iter_batches(16, columns=[column])).column(0).to_pylist()
    found = (value["bytes"] if isinstance(value, dict) else value for value in values)
    return next((data for data in found if data is not None), None)
