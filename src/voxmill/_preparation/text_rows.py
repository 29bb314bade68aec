"""A corpus's rows as their text is concerned: their languages, tasks and texts."""

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, suggest
from voxmill._corpus.corpus import RESERVED_COLUMNS, Corpus
from voxmill._features.base import TEXT
from voxmill._text.base import TextSettings
from voxmill._text.language_codes import LANGUAGE, filled, language_cells

_AT_ONCE = 2**14  # texts


class Cells:
    """A column's distinct `values`, of which the first is None, and each row's number there."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        distinct = pc.unique(cells).drop_null()
        self.values: list[str | None] = [None, *distinct.to_pylist()]
        self.numbers: Array = pc.index_in(cells, distinct).fill_null(-1).to_numpy() + 1

    def of(self, rows: Array) -> str | None:
        """Return the value of some rows that share one."""
        return self.values[int(self.numbers[rows[0]])]

    def groups(self, rows: Array) -> dict[str | None, Array]:
        return {self.of(own): own for own in grouped(rows, self)}


def grouped(rows: Array, *columns: Cells) -> list[Array]:
    """Divide rows into those that have the same values in all these columns."""
    keys = np.zeros(len(rows), np.int64)
    for cells in columns:
        keys = keys * len(cells.values) + cells.numbers[rows]
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []


class TextRows:
    """The rows of a corpus, by their numbers. `problems` has those that `reject` was given."""

    def __init__(self, corpus: Corpus, text: TextSettings, left_out: Collection[int]) -> None:
        self.table, self.problems = corpus.table, dict[int, str]()
        self._corpus = corpus
        self._is_good = np.array(corpus.table["problem"].is_null())
        self._is_good[list(left_out)] = False
        if text.language_column != LANGUAGE:
            self.require("text.language_column", text.language_column)
        if text.tasks_from != "task":
            self.require("text.task_column", text.tasks_from)
        self.languages = Cells(language_cells(self.table, text.language_column))
        has_tasks = text.tasks_from in self.table.column_names
        nothing = pa.chunked_array([pa.nulls(len(self.table))])
        self.tasks = Cells(filled(self.table[text.tasks_from] if has_tasks else nothing))

    @cached_property
    def list_starts(self) -> Array:
        """The rows at which another list begins. Joined corpora's lists may have one name."""
        origins, lines = self.table["origin"], self.table["line"].fill_null(0).to_numpy()
        is_other = np.array(pc.not_equal(origins[1:], origins[:-1]).fill_null(False), bool)
        return np.flatnonzero(is_other | (np.diff(lines) < 0)) + 1

    def good(self, among: Array | None = None) -> Array:
        return np.flatnonzero(self._is_good) if among is None else among[self._is_good[among]]

    def reject(self, rows: Array, problem: str) -> None:
        self._is_good[rows] = False
        self.problems |= dict.fromkeys(rows.tolist(), problem)

    def texts(self, rows: Array, column: str = TEXT) -> Iterator[tuple[int, str]]:
        """Yield those of the rows that have a text, each with it."""
        for start in range(0, len(rows), _AT_ONCE):
            own = rows[start : start + _AT_ONCE]
            texts = self.table[column].take(own).cast(pa.large_string()).to_pylist()
            yield from (pair for pair in zip(own.tolist(), texts, strict=True) if pair[1])

    def require(self, key: str, column: str | None) -> None:
        """Raise UsageError if the setting `key` names a column that the corpus lacks."""
        if column and column not in (names := self.table.column_names):
            own = [name for name in names if name == TEXT or name not in RESERVED_COLUMNS]
            raise UsageError(
                f"{key} is {column!r}, but {self._corpus.place(0)} has no such column, nor has any "
                f"other row. {suggest(column, own)}"
            )

    def place(self, row: int) -> str:
        return f"{self._corpus.place(int(row))} ({self.table['id'][int(row)].as_py()})"
