"""Mixing stores by weight, so that each gives a fixed quota of rows to every epoch."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any

import numpy as np

from voxmill._base.errors import UsageError, plural
from voxmill._loading.cycles import QuotaDraws
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import BatchOption
from voxmill._loading.plan import Draws
from voxmill._recipes.recipe import Recipe, differences, settings_of
from voxmill._store.store import Store, view_of
from voxmill._store.view import position_in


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
        return MappingProxyType(self._dataset.speakers[0])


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
    """Share an epoch's `size` out by the weights, rounding by largest remainders."""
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
    """Raise UsageError unless the same values mean the same in both stores."""
    manifests = [view_of(store).snapshot.manifest for store in (first, other)]
    is_one_store = manifests[0].identity == manifests[1].identity
    for store in (first, other):
        if settings_of(store.recipe).text.symbols_are_unknown and not is_one_store:
            raise UsageError(
                f"{first.path} and {other.path} cannot be mixed: {store.path} was imported without "
                "its model, so their ids may mean different things. Import it with text.model set."
            )
    a, b = (manifest.features for manifest in manifests)
    if unlike := [n for n in a if n not in b or a[n].fingerprint != b[n].fingerprint]:
        found = differences(first.recipe, other.recipe)
        keys = [key for key in found if not key.endswith(("speakers", ".mean", ".std", "_scales"))]
        settings = ", ".join(keys[:6]) or "the version of voxmill"
        raise UsageError(
            f"{first.path} and {other.path} cannot be mixed: they differ in {', '.join(unlike)} "
            f"(see {settings}). Prepare the second with recipe=first.recipe."
        )


class Quotas(BatchOption):
    """The option that a mix brings: an epoch has each store's quota, and not each row once."""

    has_finish = False

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._starts, self._quotas, self._seed = dataset.starts, dataset.quotas or (), seed
        self.is_on = dataset.quotas is not None

    def draws(self, usual: Draws) -> Draws:
        return QuotaDraws(usual.lengths, self._starts, self._quotas, self._seed)
