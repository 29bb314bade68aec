"""Stores of plain text, which keep numbers for each sentence and nothing else.

Sentences are rows of word numbers, and a *lexicon* has each word's spelling and tokens. An id is
its row's number, any splits are runs of rows, and the rest of the index is the same in every row.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array, Spans
from voxmill._base.errors import DataError
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import check, map_file, on_this_machine, read_table
from voxmill._store.manifest import FEATURES, LEXICON, DamagedError, StoredFile
from voxmill._store.readers import FeatureReader
from voxmill._store.tables import Tables
from voxmill.dsp._ragged import Ragged, RaggedChain, bounds_of, words_to_tokens

SPLITS, WORDS = "splits", "words"
_CONSTANTS = {"speaker_id": np.int64(0), "samples": np.int64(0), "seconds": np.float64(0)}


def to_arrow(rows: Ragged) -> pa.Array:
    return pa.LargeListArray.from_arrays(rows.bounds, rows.values)


def from_arrow(column: pa.ChunkedArray) -> Ragged:
    (lists,) = column.chunks or [to_arrow(Ragged.of([]))]
    _, bounds, _, values = lists.buffers()
    return Ragged(
        np.frombuffer(bounds, np.int64, len(lists) + 1),
        np.frombuffer(values or b"", np.int32, len(lists.values)),
    )


class _WordShards:
    """The shards of words. Their rows have no checksums, so each is checked whole when needed."""

    def __init__(self, paths: Sequence[AnyPath], sentences: int) -> None:
        self._files = [(path, map_file(path)) for path in paths]
        self._checked = np.zeros(len(paths), bool)
        try:
            parts = [from_arrow(read_table(*file)[WORDS]) for file in self._files]
        except Exception:  # PyArrow answers damage with errors of every kind
            self._check(range(len(paths)))  # which names the file
            raise
        self._stack = RaggedChain(parts)
        self._firsts = bounds_of(np.array([part.rows for part in parts]))
        if self._firsts[-1] != sentences:  # a wrong count would shift the later shards' rows
            self._check(range(len(paths)))

    def take(self, rows: Array) -> Ragged:
        if not self._checked.all():
            numbers = self._firsts[1:-1].searchsorted(rows, "right")
            self._check(set(numbers[~self._checked[numbers]].tolist()))
        return self._stack.take(rows)

    def _check(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            check(*self._files[number])
            self._checked[number] = True


@contextmanager
def _as_damage(folder: AnyPath) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise
    except DataError as error:
        raise DamagedError(folder, str(error)) from None


class PlainText(Tables, FeatureReader):
    """A store of plain text: an index that is made from its words, and the reader of its tokens."""

    def read(self, rows: Array) -> list[Array]:
        tokens = self.tokens(rows)
        tokens.values.flags.writeable = False
        return np.split(tokens.values, tokens.bounds[1:-1])

    def spans(self, rows: Array) -> Spans:
        return self.tokens(rows).spans()

    def words(self, rows: Array) -> Ragged:
        with _as_damage(self.folder):
            return self._words.take(rows)

    def tokens(self, rows: Array) -> Ragged:
        with _as_damage(self.folder):
            return words_to_tokens(self._words.take(rows), self.lexicon)

    @cached_property
    def lexicon(self) -> Ragged:
        """Each word's tokens."""
        tokens = from_arrow(self.table(LEXICON)["tokens"])
        with _as_damage(self.folder):
            tokens.check("its lexicon")
        return tokens

    @cached_property
    def _words(self) -> _WordShards:
        paths = [
            on_this_machine(self.folder / FEATURES / directory, StoredFile(name, size))
            for directory, name, size in self.shards
        ]
        return _WordShards(paths, self.manifest.utterances)

    @cached_property
    def column_names(self) -> list[str]:
        lengths = self.table("index").column_names
        return ["id", "text", "speaker", "speaker_id", "split", "samples", "seconds", *lengths]

    def columns(self, names: Sequence[str], rows: Array | None) -> pa.Table:
        chosen = np.arange(self.manifest.utterances) if rows is None else rows
        return pa.table({name: self._cells(name, chosen) for name in names})

    def cell(self, column: str, row: int) -> Any:
        return self._cells(column, np.array([row]))[0].as_py()

    def numbers(self, column: str, rows: Any = None, table: str = "index") -> Array:
        if column not in _CONSTANTS:
            return super().numbers(column, rows, table)
        if rows is None:
            return np.broadcast_to(_CONSTANTS[column], self.manifest.utterances)
        return np.full(np.shape(rows), _CONSTANTS[column])

    def ids(self, rows: Array) -> list[str]:
        return [f"{row}" for row in rows.tolist()]

    def id_hashes(self, rows: Array | None) -> Array:
        return np.asarray(np.arange(self.manifest.utterances) if rows is None else rows, np.uint64)

    def hash_id(self, utterance: str) -> int:
        return int(utterance) if utterance.isdecimal() and len(utterance) < 19 else 0

    def _cells(self, name: str, rows: Array) -> pa.Array:
        import pyarrow.compute as pc

        if name == "id":
            return pa.array(rows).cast(pa.large_string())
        if name == "text":
            words = self.words(rows)
            spelled = self.table(LEXICON)["word"].take(words.values).combine_chunks()
            space = pa.scalar(" ", pa.large_string())
            return pc.binary_join(pa.LargeListArray.from_arrays(words.bounds, spelled), space)
        if name == "split" and SPLITS in self.manifest.tables:
            runs = self.numbers("end", None, SPLITS).searchsorted(rows, "right")
            return self.table(SPLITS)["split"].take(runs).combine_chunks()
        if name in ("speaker", "split"):
            value = self.table("speakers")["name"][0].as_py() if name == "speaker" else None
            return pa.repeat(pa.scalar(value, pa.large_string()), len(rows))
        return pa.array(self.numbers(name, rows))
