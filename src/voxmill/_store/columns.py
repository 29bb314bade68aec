"""A store's columns as users see them, among which are features with one value for each row.

The index keeps a list's cells as they were written. Whether a column is one of numbers is decided
from the whole store when it is first used, so every view agrees.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from voxmill._base.errors import DataError, printable
from voxmill._features.tokens import tokens_of
from voxmill._recipes.recipe import settings_of
from voxmill._store.snapshot import Snapshot

if TYPE_CHECKING:
    from voxmill._formats.numbers import Numbers
    from voxmill._store.view import View

_ALWAYS_AS_STORED = frozenset("id text speaker speaker_id split samples seconds audio_file".split())
_ROWS_AT_ONCE = 2**14


def column_of(view: "View", name: str) -> pa.ChunkedArray:
    """Return a column or one of `single_values`. Numbers are null where a cell is empty.

    Raises DataError if one of the view's cells is a stray among numbers.
    """
    if name not in view.snapshot.column_names:
        return _feature_values(view, name)
    if (numbers := _numbers_in(view.snapshot, name)) is None:
        return view.columns([name])[name]
    rows = view.rows(np.arange(len(view)))
    if len(strays := rows[np.isin(rows, numbers.strays)]):
        row, tables = int(strays[0]), view.snapshot.tables
        utterance, cell = tables.cell("id", row), tables.cell(name, row)
        others = f", as are those of {len(strays) - 1:,} more" if len(strays) > 1 else ""
        raise DataError(
            f"The column {name!r} holds numbers, but that of {printable(utterance)} is text "
            f"({cell!r:.60}){others}. Write it as in 1200.5, or leave it empty, and prepare again. "
            f"Or leave the row out: store.exclude([{utterance!r}])."
        )
    return pa.chunked_array([numbers.values.take(rows)])


def is_number_column(view: "View", name: str) -> bool:
    """Say whether `column_of` gives numbers."""
    snapshot = view.snapshot
    if name not in snapshot.column_names or _numbers_in(snapshot, name):
        return True
    kind = snapshot.columns([name], np.arange(0))[name].type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_blank(view: "View", name: str) -> bool:
    """Say whether a column is one of text in which every cell is empty, or a gap such as NA."""
    from voxmill._formats.numbers import without_gaps  # which imports Arrow's kernels

    if name not in view.snapshot.column_names:
        return False
    cells = view.columns([name])[name]
    return bool(cells.type == pa.large_string() and without_gaps(cells).null_count == len(cells))


def single_values(snapshot: Snapshot) -> list[str]:
    """Name the features that have one value for each row, whether the shape is () or (1,)."""
    settings = settings_of(snapshot.recipe)
    single = (name for name, axis in settings.axes.items() if axis.length == 1)
    return [name for name in single if math.prod(settings.stored[name].shape(settings)) == 1]


def index_of(view: "View") -> pa.Table:
    """Return the index. A column has numbers if all its cells are plainly numbers, or empty."""
    table = view.columns()
    for at, name in enumerate(table.column_names):
        if (numbers := _numbers_in(view.snapshot, name)) and not len(numbers.strays):
            table = table.set_column(at, name, column_of(view, name))
    return table


def cell_of(snapshot: Snapshot, name: str, row: int) -> Any:
    """Return one cell of `index_of`."""
    if (numbers := _numbers_in(snapshot, name)) and not len(numbers.strays):
        return numbers.values[row].as_py()
    return snapshot.tables.cell(name, row)


def _numbers_in(snapshot: Snapshot, name: str) -> "Numbers | None":
    if name in _ALWAYS_AS_STORED or snapshot.plain_text:
        return None
    if name not in snapshot.written_numbers:
        column, found = snapshot.table("index")[name], None
        if pa.types.is_large_string(column.type) and not _is_read_as_text(snapshot, name):
            from voxmill._formats.numbers import numbers_in  # which imports Arrow's kernels

            found = numbers_in(name, column)
        snapshot.written_numbers[name] = found
    return snapshot.written_numbers[name]


def _is_read_as_text(snapshot: Snapshot, name: str) -> bool:
    settings = settings_of(snapshot.recipe)
    read = {settings.corpus.text_column}.union(*(t.columns() for t in tokens_of(settings).values()))
    return not read.isdisjoint([name, name.removeprefix("corpus_")])


def _feature_values(view: "View", name: str) -> pa.ChunkedArray:
    rows = view.rows(np.arange(len(view)))
    blocks = (rows[at : at + _ROWS_AT_ONCE] for at in range(0, len(rows), _ROWS_AT_ONCE))
    values = [np.concatenate(view.snapshot.read_many(name, block)).ravel() for block in blocks]
    return pa.chunked_array(values, pa.type_for_alias(view.snapshot.manifest.features[name].dtype))
