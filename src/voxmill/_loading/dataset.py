"""The rows that a Loader reads: those of one store or view, or of several end to end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array, Spans, span_of
from voxmill._base.errors import UsageError, suggest
from voxmill._base.hashing import fingerprint
from voxmill._loading.joint import Joint
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._store.columns import column_of, is_blank, single_values
from voxmill._store.readers import FeatureReader
from voxmill._store.snapshot import Snapshot
from voxmill._store.view import Row, View
from voxmill._text.language import LanguageSettings
from voxmill._text.language_codes import LANGUAGE, language_cells
from voxmill.dsp._padding import Scaling, pad_spans

_JOINT_COLUMNS = ("speaker", "speaker_id", LANGUAGE)  # which may differ from a store's own


class Dataset:
    """One or more views, read as one sequence. A *position* counts through all of them.

    `quotas` says how many rows each view gives to an epoch. None means that each row comes once.
    The views' joint recipe decides how every batch is made, and all ids are given in its tables,
    which start with those of a `pinned` recipe.
    """

    def __init__(
        self,
        views: Sequence[View],
        quotas: Sequence[int] | None = None,
        pinned: Recipe | None = None,
    ) -> None:
        self.views, self.quotas, self.pinned = views, quotas, pinned
        self.joint = Joint([view.snapshot for view in views], pinned)
        self._is_as_stored = len(views) == 1 and not pinned
        self.starts = np.cumsum([0, *map(len, views)])
        self._languages: dict[int, pa.Array] = {}  # of each view's whole store
        self._types: dict[str, pa.DataType] = {}
        self._blank: set[tuple[int, str]] = set()  # views' columns that have no cell, nor a type

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.views, self.quotas, self.pinned)

    @property
    def recipe(self) -> Recipe:
        return self.joint.recipe

    @property
    def settings(self) -> Settings:
        return settings_of(self.recipe)

    @cached_property
    def stored_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step of each feature that the store holds."""
        return {name: each.shape for name, each in self.views[0].snapshot.manifest.features.items()}

    @cached_property
    def identity(self) -> str:
        return fingerprint([view.identity for view in self.views])

    def numbers(self, column: str, positions: Array | None = None) -> Array:
        """Return a column of integers: whole, or in int64 at some positions."""
        if positions is None:
            parts = [view.numbers(column) for view in self.views]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        values = self._gather(positions, lambda snapshot, rows: snapshot.numbers(column, rows))
        return np.asarray(values, np.int64)

    @cached_property
    def column_names(self) -> list[str]:
        """The columns that any store has. Every store has a language, if only its recipe's."""
        names = chain(*(view.snapshot.column_names for view in self.views), [LANGUAGE])
        return list(dict.fromkeys(names))

    def column(self, name: str, positions: Array | None = None) -> pa.Array:
        """Return a column, whole or at some positions. Its type is always the same.

        A feature with one value for each row serves as a column too.
        """
        kind = self._column_type(name)
        positions = np.arange(len(self)) if positions is None else positions
        if name == "speaker_id":
            return pa.array(self.speaker_ids(positions))
        if name == "speaker" and not self._is_as_stored:
            own = self.numbers("speaker_id", positions)
            return self.joint.speakers.names_of(self.sources(positions), own)
        parts, order = [pa.array([], kind)], np.empty(len(positions), np.int64)
        for source, places, rows in self._by_source(positions):
            order[places] = np.arange(len(places)) + sum(map(len, parts))
            has_none = (source, name) in self._blank
            cells = pa.nulls(len(rows)) if has_none else self._cells(source, name, rows)
            parts.append(cells.cast(kind, safe=False))
        return parts[1] if len(parts) == 2 else pa.concat_arrays(parts).take(order)

    def _cells(self, source: int, name: str, rows: Array) -> pa.Array:
        snapshot = self.views[source].snapshot
        if name == LANGUAGE:
            if source not in self._languages:
                self._languages[source] = _languages_in(snapshot)
            return self._languages[source].take(rows)
        cells = column_of(View(snapshot, rows), name).combine_chunks()
        table = self.joint.tables.get(name)
        return cells if table is None else pa.array(table[source][np.asarray(cells)])

    def _column_type(self, name: str) -> pa.DataType:
        """Return the type that holds every store's cells, having checked that each has some."""
        if name not in self._types:
            features = single_values(self.views[0].snapshot)
            if name not in (known := [*self.column_names, *features]):
                raise UsageError(f"The index has no column {name!r}. {suggest(str(name), known)}")
            for view in self.views:
                if name not in (LANGUAGE, *features, *view.snapshot.column_names):
                    raise UsageError(
                        f"{view.snapshot.folder} has no column {name!r}, so its utterance "
                        f"{view.ids(np.arange(1))[0]!r} has no value. Add the column to its corpus "
                        "and prepare it again, or leave the store out of the mix."
                    )
            kinds = {n: self._cells(n, name, np.arange(0)).type for n in range(len(self.views))}
            if len(set(kinds.values())) > 1:
                self._blank |= {(n, name) for n in kinds if is_blank(self.views[n], name)}
            filled = {kind for n, kind in kinds.items() if (n, name) not in self._blank}
            self._types[name] = _common_type(filled - {pa.null()})
        return self._types[name]

    def sources(self, positions: Array) -> Array:
        """Return the number of the view that holds each position."""
        return self.starts.searchsorted(positions, "right") - 1

    def ids(self, positions: Array) -> list[str]:
        return list(self._gather(positions, lambda snapshot, rows: snapshot.ids(rows)))

    def id_hashes(self, positions: Array) -> Array:
        hashes = self._gather(positions, lambda snapshot, rows: snapshot.id_hashes(rows))
        return np.asarray(hashes, np.uint64)

    def spans(self, name: str, positions: Array, needed: Array | None = None) -> Spans:
        """Say where rows start. `needed` has each one's first step and end, if only those count."""
        spans = self._stored_spans(name, positions, needed)
        if name not in self.joint.tables:
            return spans
        ids, lengths = self._translated(name, positions, spans)
        addresses = span_of(ids).address + np.arange(len(ids)) * ids.strides[0]
        return Spans(addresses, lengths * ids.itemsize, ids)

    def _translated(self, name: str, positions: Array, stored: Spans) -> tuple[Array, Array]:
        """Return rows' joint ids in one array, each followed by any others, and their lengths."""
        table, lengths = self.joint.tables[name], self.numbers(f"{name}_length", positions)
        own = np.empty((len(positions), lengths.max(initial=1)), np.int32)
        pad_spans(stored, lengths, own)
        return table.take(own + self.sources(positions)[:, None] * table.shape[1]), lengths

    def _stored_spans(self, name: str, positions: Array, needed: Array | None) -> Spans:
        if len(self.views) == 1:
            return self.views[0].snapshot.spans(name, self.views[0].rows(positions), needed)
        spans = Spans(np.empty(len(positions), np.int64), np.empty(len(positions), np.int64), [])
        for source, places, rows in self._by_source(positions):
            part = None if needed is None else needed[places]
            own = self.views[source].snapshot.spans(name, rows, part)
            spans.addresses[places], spans.sizes[places] = own.addresses, own.sizes
            spans.owner.append(own.owner)
        return spans

    def read(self, name: str, positions: Array) -> list[Array]:
        values = self._gather(positions, lambda snapshot, rows: snapshot.read_many(name, rows))
        if (table := self.joint.tables.get(name)) is None:
            return list(values)
        return [table[n][ids] for n, ids in zip(self.sources(positions), values, strict=True)]

    def looks_ahead(self, name: str) -> bool:
        """Say whether a feature is stored, and any of its readers has a use for `expect`."""
        readers = (view.snapshot.readers.get(name) for view in self.views)
        return any(each and type(each).expect is not FeatureReader.expect for each in readers)

    def expect(self, name: str, positions: Array) -> None:
        """Tell a feature's readers of the rows that a coming batch will read."""
        for source, _, rows in self._by_source(positions):
            self.views[source].snapshot.readers[name].expect([rows])

    def row(self, position: int) -> Mapping[str, Any]:
        return _JointRow(self, position)

    def speaker_ids(self, positions: Array) -> Array:
        own = self.numbers("speaker_id", positions)
        if self._is_as_stored:
            return own
        return self.joint.speakers.ids_of(self.sources(positions), own)

    def speaker_scalings(self, name: str) -> dict[int, Scaling]:
        """Return each speaker's own scaling of a feature, by their id."""
        ids, own = self.joint.speakers.ids, self.settings.stored[name].speaker_scalings()
        return {ids[speaker]: each for speaker, each in own.items() if speaker in ids}

    def _gather(self, positions: Array, fetch: Callable[[Snapshot, Array], Any]) -> Any:
        """Fetch values from each view's snapshot, and put them in the order of the positions."""
        if len(self.views) == 1:
            return fetch(self.views[0].snapshot, self.views[0].rows(positions))
        found: list[Any] = [None] * len(positions)
        for source, places, rows in self._by_source(positions):
            values = fetch(self.views[source].snapshot, rows)
            for place, value in zip(places.tolist(), values, strict=True):
                found[place] = value
        return found

    def _by_source(self, positions: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each view's number, its places among the positions, and its snapshot's rows."""
        sources = self.sources(positions)
        for source in np.flatnonzero(np.bincount(sources)).tolist():
            places = np.flatnonzero(sources == source)
            yield source, places, self.views[source].rows(positions[places] - self.starts[source])


class _JointRow(Row):
    """A store's row, with a dataset's ids, also in what is derived from them."""

    def __init__(self, dataset: Dataset, position: int) -> None:
        self._dataset, self._position = dataset, position
        self._source = int(dataset.sources(np.array(position)))
        view = dataset.views[self._source]
        super().__init__(view.snapshot, int(view.rows(position - dataset.starts[self._source])))

    def __getitem__(self, key: str) -> Any:
        if key in _JOINT_COLUMNS:
            return self._dataset.column(key, np.array([self._position]))[0].as_py()
        own = super().__getitem__(key)
        if (table := self._dataset.joint.tables.get(key)) is None:
            return own
        ids = table[self._source][own]
        return ids if isinstance(own, np.ndarray) else int(ids)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *_JOINT_COLUMNS]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _JointRow, (self._dataset, self._position)


def _languages_in(snapshot: Snapshot) -> pa.Array:
    """Return the language of each of a store's rows: its own, or else the recipe's."""
    text = settings_of(snapshot.recipe).text
    own = LanguageSettings.of(text)
    usual = (own and own.language) or next(iter(text.only_languages), None)
    cells = language_cells(snapshot.table("index"), text.language_column)
    return cells.fill_null(pa.scalar(usual, cells.type)).combine_chunks()


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    if kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.float64()
    return pa.large_string()
