"""Several stores as one dataset."""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, count
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array, Spans
from voxmill._base.errors import UsageError, plural
from voxmill._base.hashing import fingerprint
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._features.base import StoredFeature
from voxmill._features.batching import Scaling
from voxmill._recipes.recipe import Recipe, differences, settings_of
from voxmill._store.row import position_in
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store, view_of
from voxmill._store.view import View


class Dataset:
    """The rows that a loader draws from: those of one view, or of several end to end.

    `quotas` says how many each view gives to an epoch. None means that each row comes once.
    """

    def __init__(self, views: Sequence[View], quotas: Sequence[int] | None = None) -> None:
        self.views, self.quotas = views, quotas
        self.starts = np.cumsum([0, *map(len, views)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.views, self.quotas)

    @property
    def recipe(self) -> Recipe:
        return self.views[0].snapshot.recipe

    @cached_property
    def identity(self) -> str:
        return fingerprint([view.identity for view in self.views])

    def numbers(self, column: str) -> Array:
        parts = [view.numbers(column) for view in self.views]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def sources(self, positions: Array) -> Array:
        """Return the number of the view that holds each position."""
        return self.starts.searchsorted(positions, "right") - 1

    def ids(self, positions: Array) -> list[str]:
        return self._gather(positions, lambda source, rows: self.views[source].snapshot.ids(rows))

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
        """Return a feature's values as they are stored."""

        def fetch(source: int, rows: Array) -> list[Array]:
            return self.views[source].snapshot.read_many(name, rows)

        return self._gather(positions, fetch)

    def id_hashes(self, positions: Array) -> Array:
        def fetch(source: int, rows: Array) -> Array:
            return self.views[source].snapshot.id_hashes(rows)

        return np.asarray(self._gather(positions, fetch), np.uint64)

    def row(self, position: int) -> Mapping[str, Any]:
        source = int(self.sources(np.array(position)))
        row: Any = Store(self.views[source])[position - int(self.starts[source])]
        return ChainMap(
            {"speaker_id": int(self.lookup("speaker_id", np.array([position]))[0])}, row
        )

    def lookup(self, column: str, positions: Array) -> Array:
        """Return a column of integers at some positions. Speakers' ids are those of `speakers`."""

        def fetch(source: int, rows: Array) -> Any:
            values = self.views[source].snapshot.numbers(column)[rows]
            if column == "speaker_id" and len(self.views) > 1:
                return [self._speakers[1][source][value] for value in values.tolist()]
            return values

        return np.asarray(self._gather(positions, fetch), np.int64)

    def speaker_scalings(self, name: str) -> dict[int, Scaling]:
        """Return the speakers' own scalings of a feature, by their ids. The first store's count."""
        found: dict[int, Scaling] = {}
        for view, numbers in zip(self.views, self._speakers[1], strict=True):
            feature, ids = (
                settings_of(view.snapshot.recipe).features.get(name),
                view.snapshot.speakers,
            )
            own = feature.speaker_scalings() if isinstance(feature, StoredFeature) else {}
            found = {numbers[ids[who]]: each for who, each in own.items() if who in ids} | found
        return found

    @property
    def speakers(self) -> dict[str, int]:
        return self._speakers[0]

    @cached_property
    def _speakers(self) -> tuple[dict[str, int], list[dict[int, int]]]:
        """Return the joint table of speakers, and for each view a map from its own ids to those."""
        snapshots = [view.snapshot for view in self.views]
        firsts = [
            next(n for n, s in enumerate(snapshots) if _is_same(s, each)) for each in snapshots
        ]
        members = [_members(each, first) for each, first in zip(snapshots, firsts, strict=True)]
        # Those whom the stores began with come first, so that a later arrival moves nobody.
        joint = {m.name: m.id for m in members[0] if not m.joined or not any(firsts)}
        following = count(max(joint.values(), default=-1) + 1)
        for member in sorted(chain(*members), key=lambda member: member.joined):
            if member.name not in joint:
                joint[member.name] = next(following)
        return joint, [{member.id: joint[member.name] for member in own} for own in members]

    def _gather(self, positions: Array, fetch: Any) -> list[Any]:
        if len(self.views) == 1:
            return fetch(0, self.views[0].rows(positions))  # type: ignore[no-any-return]
        found: list[Any] = [None] * len(positions)
        for source, places, rows in self._by_source(positions):
            for place, value in zip(places.tolist(), fetch(source, rows), strict=True):
                found[place] = value
        return found

    def _by_source(self, positions: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each view's number, its places among the positions, and its snapshot's rows."""
        sources = self.sources(positions)
        for source in set(sources.tolist()):
            places = np.flatnonzero(sources == source)
            yield source, places, self.views[source].rows(positions[places] - self.starts[source])


class _Member(NamedTuple):
    name: str  # in the mix
    id: int  # in their own store
    joined: int


def _members(snapshot: Snapshot, number: int) -> list[_Member]:
    """Return a store's speakers. Its unnamed ones are its own, so they take its number."""
    listed = settings_of(snapshot.recipe).corpus.unnamed_speakers or ()
    unnamed, members = {UNNAMED_SPEAKER, *(name for name, _ in listed)}, []
    stem = UNNAMED_SPEAKER
    rows = snapshot.table("speakers").to_pylist()
    for each in sorted(rows, key=lambda each: each.get("first_id", each["id"])):
        name = each["name"]
        if number and name in unnamed and not each.get("borrowed"):
            name, stem = f"{stem or name} {number}", ""
        members.append(_Member(name, each["id"], each.get("joined", 0)))
    return members


def _is_same(first: Snapshot, second: Snapshot) -> bool:
    return first.manifest.identity == second.manifest.identity or first.folder == second.folder


class Mix:
    """Stores mixed by weight, for a `Loader`. As a sequence it is their rows, end to end."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self._dataset.row(position_in(len(self), index))

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return map(self._dataset.row, range(len(self)))

    def __repr__(self) -> str:
        return f"<Mix of {plural(len(self.stores), 'store')}, with quotas {self.quotas}>"

    @property
    def stores(self) -> tuple[Store, ...]:
        return tuple(map(Store, self._dataset.views))

    @property
    def quotas(self) -> tuple[int, ...]:
        """The utterances that each store gives to every epoch."""
        return tuple(self._dataset.quotas or ())

    @property
    def recipe(self) -> Recipe:
        """The first store's recipe, by which every batch is normalised."""
        return self._dataset.recipe

    @property
    def speakers(self) -> Mapping[str, int]:
        """The ids that batches use. None of them moves when a store gains a speaker."""
        return MappingProxyType(self._dataset.speakers)


def mix(
    stores: Iterable[Store], weights: Sequence[float] | None = None, *, size: int | None = None
) -> Mix:
    """Mix stores, so that each gives a fixed share of every epoch.

    Each store goes round its own utterances in a fixed order, carrying on from epoch to epoch, so
    that each of them comes once in every round.

    Args:
        stores: Stores or views, whose features were computed in the same way.
        weights: Their shares, in utterances. By default, their sizes.
        size: The utterances in an epoch. By default, as many as the stores hold together.
    """
    stores = list(stores) if isinstance(stores, Iterable) and not isinstance(stores, Store) else []
    if not stores or not all(isinstance(s, Store) for s in stores):
        raise UsageError("mix takes a list of stores or views, as in mix([first, second]).")
    if empty := [number for number, store in enumerate(stores) if not len(store)]:
        raise UsageError(f"Store {empty[0]} of the mix has no utterances. Leave it out.")
    shares = [len(store) for store in stores] if weights is None else np.ravel(weights).tolist()
    positive = all(isinstance(share, Real) and 0 < float(share) < math.inf for share in shares)
    if len(shares) != len(stores) or not positive:
        raise UsageError(f"weights is {weights!r}, but must be {len(stores)} positive numbers.")
    size = sum(map(len, stores)) if size is None else size
    if not isinstance(size, Integral) or size < len(stores):
        raise UsageError(f"size is {size!r}, but must be a whole number, {len(stores)} or more.")
    for other in stores[1:]:
        _check_alike(stores[0], other)
    return Mix(Dataset([view_of(store) for store in stores], _quotas(shares, int(size))))


def dataset_of(data: Store | Mix) -> Dataset:
    if isinstance(data, Mix):
        return data._dataset
    if not isinstance(data, Store):
        several = isinstance(data, list | tuple)
        advice = "Give one, or join them with voxmill.mix" if several else "Use voxmill.open(path)"
        raise UsageError(f"Expected a store or a mix, not {data!r}. {advice}.")
    return Dataset([view_of(data)])


def _quotas(weights: Sequence[float], size: int) -> list[int]:
    """Share out by largest remainders."""
    exact = np.array(weights, float) * size / math.fsum(weights)
    quotas = np.floor(exact).astype(int)
    quotas[np.argsort(quotas - exact, kind="stable")[: size - quotas.sum()]] += 1
    if not quotas.all():
        least = math.ceil(math.fsum(weights) / min(weights))
        raise UsageError(
            f"Store {quotas.argmin()} would give no utterance to an epoch of {size:,}. "
            f"Raise its weight, or pass size={least} or more."
        )
    return list(quotas.tolist())


def _check_alike(first: Store, other: Store) -> None:
    manifests = [view_of(store).snapshot.manifest for store in (first, other)]
    for store in (first, other):
        if store.recipe["text.symbols"] == "imported" and len({m.identity for m in manifests}) > 1:
            raise UsageError(
                f"{first.path} and {other.path} cannot be mixed: {store.path} was imported without "
                "its model, so their ids may mean different things. Import it with text.model set."
            )
    a, b = (manifest.features for manifest in manifests)
    unlike = [name for name in a if name not in b or a[name].fingerprint != b[name].fingerprint]
    if unlike:
        found = differences(first.recipe, other.recipe)
        keys = [key for key in found if not key.endswith(("speakers", ".mean", ".std", "_scales"))]
        settings = ", ".join(keys[:6]) or "the version of voxmill"
        raise UsageError(
            f"{first.path} and {other.path} cannot be mixed: they differ in {', '.join(unlike)} "
            f"(see {settings}). Prepare the second with recipe=first.recipe."
        )
