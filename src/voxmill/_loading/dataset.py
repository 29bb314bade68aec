"""The rows that a Loader reads: those of one store or view, or of several end to end."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, count
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array, Spans
from voxmill._base.errors import UsageError, suggest
from voxmill._base.hashing import fingerprint
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store
from voxmill._store.view import View
from voxmill._text.language import LanguageSettings
from voxmill.dsp._padding import Scaling


class Dataset:
    """One or more views, read as one sequence. A *position* counts through all of them.

    `quotas` says how many rows each view gives to an epoch. None means that each row comes once.
    The first view's recipe decides how every batch is made.
    """

    def __init__(self, views: Sequence[View], quotas: Sequence[int] | None = None) -> None:
        self.views, self.quotas = views, quotas
        self.starts = np.cumsum([0, *map(len, views)])
        self._types: dict[str, pa.DataType] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.views, self.quotas)

    @property
    def recipe(self) -> Recipe:
        return self.views[0].snapshot.recipe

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
        values = self._gather(positions, lambda snapshot, rows: snapshot.numbers(column)[rows])
        return np.asarray(values, np.int64)

    @cached_property
    def column_names(self) -> list[str]:
        """The columns that any store has. Every store has a language, if only its recipe's."""
        names = chain(*(view.snapshot.column_names for view in self.views), ["language"])
        return list(dict.fromkeys(names))

    def column(self, name: str, positions: Array | None = None) -> pa.Array:
        """Return a column of the index, whole or at some positions. Its type is always the same."""
        kind = self._column_type(name)
        positions = np.arange(len(self)) if positions is None else positions
        parts, order = [pa.array([], kind)], np.empty(len(positions), np.int64)
        for source, places, rows in self._by_source(positions):
            order[places] = np.arange(len(places)) + sum(map(len, parts))
            parts.append(_cells(self.views[source].snapshot, name, rows).cast(kind))
        return parts[1] if len(parts) == 2 else pa.concat_arrays(parts).take(order)

    def _column_type(self, name: str) -> pa.DataType:
        """Return the type that holds every store's cells, having checked that each has some."""
        if name not in self._types:
            if name not in self.column_names:
                advice = suggest(str(name), self.column_names)
                raise UsageError(f"The index has no column {name!r}. {advice}")
            kinds = set()
            for view in self.views:
                first = np.zeros(1, np.int64)
                if name != "language" and name not in view.snapshot.column_names:
                    raise UsageError(
                        f"{view.snapshot.folder} has no column {name!r}, so its utterance "
                        f"{view.ids(first)[0]!r} has no value. Add the column to its corpus and "
                        "prepare it again, or leave the store out of the mix."
                    )
                kinds.add(_cells(view.snapshot, name, view.rows(first)).type)
            self._types[name] = _common_type(kinds - {pa.null()})
        return self._types[name]

    def sources(self, positions: Array) -> Array:
        """Return the number of the view that holds each position."""
        return self.starts.searchsorted(positions, "right") - 1

    def ids(self, positions: Array) -> list[str]:
        return list(self._gather(positions, lambda snapshot, rows: snapshot.ids(rows)))

    def id_hashes(self, positions: Array) -> Array:
        hashes = self._gather(positions, lambda snapshot, rows: snapshot.id_hashes(rows))
        return np.asarray(hashes, np.uint64)

    def spans(self, name: str, positions: Array) -> Spans:
        if len(self.views) == 1:
            return self.views[0].snapshot.spans(name, self.views[0].rows(positions))
        spans = Spans(np.empty(len(positions), np.int64), np.empty(len(positions), np.int64), [])
        for source, places, rows in self._by_source(positions):
            own = self.views[source].snapshot.spans(name, rows)
            spans.addresses[places], spans.sizes[places] = own.addresses, own.sizes
            spans.owner.append(own.owner)
        return spans

    def read(self, name: str, positions: Array) -> list[Array]:
        return list(self._gather(positions, lambda snapshot, rows: snapshot.read_many(name, rows)))

    def row(self, position: int) -> Mapping[str, Any]:
        source = int(self.sources(np.array(position)))
        row: Any = Store(self.views[source])[position - int(self.starts[source])]
        return ChainMap({"speaker_id": int(self.speaker_ids(np.array([position]))[0])}, row)

    def speaker_ids(self, positions: Array) -> Array:
        own = self.numbers("speaker_id", positions)
        if len(self.views) == 1:
            return own
        pairs = zip(self.sources(positions).tolist(), own.tolist(), strict=True)
        return np.array([self.speakers[1][view][id_] for view, id_ in pairs], np.int64)

    def speaker_scalings(self, name: str) -> dict[int, Scaling]:
        """Return each speaker's own scaling of a feature, from the first store that has one."""
        found: dict[int, Scaling] = {}
        for view, joint_ids in zip(self.views, self.speakers[1], strict=True):
            ids = view.snapshot.speakers
            if feature := settings_of(view.snapshot.recipe).stored.get(name):
                own = feature.speaker_scalings().items()
                found = {joint_ids[ids[who]]: each for who, each in own if who in ids} | found
        return found

    @cached_property
    def speakers(self) -> tuple[dict[str, int], list[dict[int, int]]]:
        """Return the joint table of speakers, and for each view a map from its own ids to those."""
        snapshots = [view.snapshot for view in self.views]
        # Views are of one store if they have the same contents or the same folder.
        known_by = [(each.manifest.identity, each.folder) for each in snapshots]
        stores = [next(n for n, b in enumerate(known_by) if any(map(eq, a, b))) for a in known_by]
        listed = [_speakers_of(each, store) for each, store in zip(snapshots, stores, strict=True)]
        is_one_store = not any(stores)
        # Those whom the stores began with come first, so that a later arrival moves nobody.
        ids = {each.name: each.id for each in listed[0] if is_one_store or not each.joined}
        free_ids = count(max(ids.values(), default=-1) + 1)
        for speaker in sorted(chain(*listed), key=lambda each: each.joined):
            if speaker.name not in ids:
                ids[speaker.name] = next(free_ids)
        return ids, [{each.id: ids[each.name] for each in own} for own in listed]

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


def _cells(snapshot: Snapshot, name: str, rows: Array) -> pa.Array:
    if name not in snapshot.column_names:
        text = LanguageSettings.of(settings_of(snapshot.recipe).text)
        return pa.repeat(pa.scalar(text and text.language, pa.large_string()), len(rows))
    return snapshot.columns([name], rows)[name].combine_chunks()


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    if kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.float64()
    return pa.large_string()


class _Speaker(NamedTuple):
    """One store's speaker."""

    name: str  # in the mix
    id: int  # in their own store
    joined: int  # when `prepare` added them, or 0 if the store began with them


def _speakers_of(snapshot: Snapshot, store: int) -> list[_Speaker]:
    """Return a store's speakers. Unnamed ones are no other store's, so they take its number."""
    listed = settings_of(snapshot.recipe).corpus.unnamed_speakers or ()
    unnamed = {UNNAMED_SPEAKER, *(name for name, _ in listed)}
    speakers, is_first = [], True
    rows = snapshot.table("speakers").to_pylist()
    for row in sorted(rows, key=lambda row: row.get("first_id", row["id"])):
        name = row["name"]
        if store and name in unnamed and not row.get("borrowed"):
            name = f"{UNNAMED_SPEAKER if is_first else name} {store}"
            is_first = False
        speakers.append(_Speaker(name, row["id"], row.get("joined", 0)))
    return speakers
