"""Reading the tables of `--join`, from files or from memory, as Arrow's columns."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError, describe_error
from voxmill._corpus.corpus import as_text, keys_of
from voxmill._corpus.decisions import holds_decisions
from voxmill._corpus.json_files import is_json
from voxmill._corpus.records import read_records
from voxmill._corpus.roles import role_of
from voxmill._formats.decision_lists import (
    DECISION_COLUMNS,
    DecisionList,
    decisions_in,
    is_of_review,
)
from voxmill._formats.id_tables import id_table_in
from voxmill._formats.safe_csv import GUARDED_FORMULA
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.text_files import split_lines

JoinSource = PathLike | Mapping[str, Any] | Iterable[Any] | None

STRINGS = pa.large_string()
# A list's other names for its text, such as "words", are as likely here to be of something else.
TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "raw_text")


class JoinTable(NamedTuple):
    """A table to join. Its columns hold strings, numbers or truth values, and null if empty."""

    name: str
    columns: dict[str, pa.Array]
    is_typed: bool = True  # or else it writes numbers as text, as CSV does
    path: AnyPath | None = None
    is_review: bool = False


def read_join_tables(source: JoinSource, encoding: str) -> list[JoinTable]:
    """Read a path, a table, rows or a mapping of columns, or several of those."""
    if source is None:
        return []
    if isinstance(source, str | os.PathLike):
        return [_read_file(as_path(source), encoding)._replace(path=as_path(source))]
    if hasattr(source, "schema") and hasattr(source, "column_names"):  # PyArrow's table
        return [_table_of(zip(source.column_names, getattr(source, "columns", ()), strict=True))]
    if hasattr(source, "iterrows"):
        return [_table_of(_pandas_columns(source))]
    if isinstance(source, Mapping):
        return [_table_of(source.items())]
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise UsageError(f"join has {source!r:.60}. Give a path, a table, rows, or several.")
    items: list[Any] = list(source)
    if items and all(map(_is_row, items)):
        return [_table_of((key, [row.get(key) for row in items]) for key in keys_of(items))]
    return [table for item in items for table in read_join_tables(item, encoding)]


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and not isinstance(item.get("id"), list)


def _pandas_columns(frame: Any) -> list[tuple[Any, Any]]:
    """An index that has a name, as after `set_index("id")`, is a column too."""
    index = [(frame.index.name, frame.index)] if frame.index.name not in (None, *frame) else []
    return [*index, *frame.items()]


def _read_file(path: AnyPath, encoding: str) -> JoinTable:
    if not path.is_file():
        raise UsageError(f"There is no file {path} to join. Check the path.")
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet as pq

        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file).read()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{path} cannot be read: {describe_error(error)}.") from None
        return _table_of(zip(table.column_names, table.columns, strict=True), path.name)
    listed = id_table_in(split_lines(path, encoding)) if holds_decisions(path, encoding) else None
    if listed and is_of_review(listed):
        return _table_of_review(decisions_in(listed, path), path.name)
    records = read_records(path, encoding)
    for at, problem in records.problems.items():
        raise DataError(f"{path}, line {records.lines[at]}: {problem}.")
    table = _table_of(records.columns.items(), path.name)
    if is_json(path):
        return table
    for name, values in table.columns.items():
        if values.type == STRINGS:  # an apostrophe keeps a spreadsheet from running such a cell
            table.columns[name] = pc.replace_substring_regex(values, GUARDED_FORMULA, r"\1")
    return table._replace(is_typed=False)


def _table_of_review(listed: DecisionList, name: str) -> JoinTable:
    rows = [[row.spelling, *row.decision, *row.added] for row in listed.rows.values()]
    headers = enumerate([*DECISION_COLUMNS, *listed.added])
    table = _table_of(((header, [row[at] for row in rows]) for at, header in headers), name)
    return table._replace(is_typed=False, is_review=True)


def _table_of(columns: Iterable[tuple[Any, Any]], name: str = "the joined table") -> JoinTable:
    arrays = {}
    for key, values in columns:
        header = str(key).strip()
        if header in arrays:
            raise DataError(f"There are two columns {header!r} in {name}. Rename one.")
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise UsageError(
                f"join is a mapping whose {header!r} is {values!r:.60}, and not a column. Give "
                'rows such as [{"id": "a", "snr": 20}].'
            )
        if header and not header.startswith("__index_level_"):  # or it is pandas's numbering
            try:
                arrays[header] = _as_column(values, header, name)
            except UnicodeError:
                raise DataError(f"The column {header!r} in {name} has half a character.") from None
    if len({*map(len, arrays.values())}) > 1:
        raise UsageError(f"The columns of {name} differ in length. Give each a value for each id.")
    return JoinTable(name, arrays)


def _as_column(values: Any, header: str, table: str) -> pa.Array:
    """Give values one of the types that a corpus's columns have. Lists and the like become JSON."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # several types, or tensors
            values = _from_objects(values)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if isinstance(values, pa.ChunkedArray):
        is_text = pa.types.is_string(values.type)  # which may be too long for one array
        values = (values.cast(STRINGS) if is_text else values).combine_chunks()
    if pa.types.is_boolean(values.type):
        return values
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = values.cast(pa.float64())
        return pc.if_else(pc.is_nan(numbers), None, numbers)
    with suppress(pa.ArrowException):
        if pa.types.is_integer(values.type):
            return values.cast(pa.int64())
    try:
        strings = values.cast(STRINGS)
    except pa.ArrowException:
        if header.lower() in TEXT_NAMES or role_of(header) in ("normalised", "speaker", "split"):
            raise DataError(
                f"The column {header!r} in {table} has lists or bytes. Make them strings."
            ) from None
        strings = pa.array(map(as_text, values.to_pylist()), STRINGS)
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(strings), ""), None, strings)


def _from_objects(values: Iterable[Any]) -> pa.Array:
    plain = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(plain, from_pandas=True)
    is_gap = (isinstance(value, float) and value != value for value in plain)
    return pa.array([None if gap else as_text(v) for v, gap in zip(plain, is_gap, strict=True)])


def as_strings(values: pa.Array) -> pa.Array:
    """Write values as text. Whole numbers have no point, though pandas keeps them as floats."""
    with suppress(pa.ArrowException):
        if pa.types.is_floating(values.type):
            return values.cast(pa.int64()).cast(STRINGS)
    return values.cast(STRINGS)
