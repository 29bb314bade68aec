"""Mixing stores by weight, so that each gives a fixed quota of rows to every epoch."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from voxmill._base.errors import UsageError, plural
from voxmill._loading.cycles import QuotaDraws
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import BatchOption
from voxmill._loading.plan import Draws
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.recipe import recipe as read_recipe
from voxmill._storage.paths import PathLike
from voxmill._store.store import Store, view_of
from voxmill._store.view import position_in

_LISTED = 10  # new symbols, classes or speakers, in a message
_log = logging.getLogger("voxmill")


class Mix:
    """Several stores mixed by weight, for a `Loader`. `voxmill.mix` makes one.

    As a sequence, a mix has the rows of its first store, then those of the second, and so on.
    """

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
        """The stores or views that are mixed, in the order given."""
        return tuple(map(Store, self._dataset.views))

    @property
    def quotas(self) -> tuple[int, ...]:
        """The number of utterances that each store contributes to every epoch."""
        return tuple(self._dataset.quotas or ())

    @property
    def recipe(self) -> Recipe:
        """The joint recipe, with the batches' ids and normalisation. Save it with the model."""
        return self._dataset.recipe

    @property
    def speakers(self) -> Mapping[str, int]:
        """Each speaker's id in batches. No id changes when a store gains a speaker."""
        return MappingProxyType(self._dataset.joint.speakers.ids)


def mix(
    stores: Iterable[Store],
    weights: Sequence[float] | Literal["seconds"] | None = None,
    *,
    size: int | None = None,
    temperature: float = 1,
    recipe: Recipe | PathLike | None = None,
) -> Mix:
    """Mix several stores, so that each contributes a fixed share of every epoch.

    Each store cycles through its utterances in a fixed order, continuing from one epoch to the
    next, so every utterance comes once in each cycle.

    Args:
        stores: Stores or views, whose features were computed in the same way. They may differ in
            their languages, learnt vocabularies, classes and speakers.
        weights: Each store's share of an epoch's utterances. By default, the weights are the
            stores' sizes. With "seconds", each store's duration decides its share of an epoch's
            audio.
        size: The number of utterances in an epoch. By default, as many as the stores have together.
        temperature: The weights are raised to the power 1 / temperature, so a higher temperature
            makes the shares more even.
        recipe: An earlier mix's recipe, or its saved file, whose ids and normalisation are kept.

    Returns:
        The mix, which a `Loader` takes in place of a store.
    """
    stores = list(stores) if isinstance(stores, Iterable) and not isinstance(stores, Store) else []
    if not stores or not all(isinstance(s, Store) for s in stores):
        raise UsageError("mix takes a list of stores or views, as in mix([first, second]).")
    if empty := [number for number, store in enumerate(stores) if not len(store)]:
        raise UsageError(f"Store {empty[0]} of the mix has no utterances. Leave it out.")
    shares = _shares(stores, weights, temperature)
    size = sum(map(len, stores)) if size is None else size
    if not isinstance(size, Integral) or size < len(stores):
        raise UsageError(f"size is {size!r}, but must be a whole number, {len(stores)} or more.")
    if not isinstance(recipe, Recipe | str | os.PathLike | None):
        raise UsageError(f"recipe is {recipe!r:.60}, but must be a mix's .recipe or a saved file.")
    pinned = None if recipe is None else read_recipe(recipe)
    dataset = Dataset([view_of(store) for store in stores], _quotas(shares, int(size)), pinned)
    dataset.joint.check()
    if additions := dataset.joint.additions():
        _report(additions, is_pinned=pinned is not None)
    return Mix(dataset)


def _shares(stores: Sequence[Store], weights: Any, temperature: Any) -> list[float]:
    """Return numbers in proportion to the utterances that each store is to give."""
    if not isinstance(temperature, Real) or not float(temperature) > 0:
        raise UsageError(f"temperature is {temperature!r}, but must be a positive number.")
    by_seconds = isinstance(weights, str) and weights == "seconds"
    if by_seconds:
        given = [store.seconds for store in stores]
        if not all(given):
            path = stores[given.index(0)].path
            raise UsageError(f"{path} has no audio to weigh it by. Give numbers as the weights.")
    else:
        sizes = [len(store) for store in stores]
        given = np.asarray(sizes if weights is None else weights, object).ravel().tolist()
    positive = all(isinstance(each, Real) and 0 < float(each) < math.inf for each in given)
    if len(given) != len(stores) or not positive:
        raise UsageError(
            f'weights is {weights!r}, but must be {len(stores)} positive numbers, or "seconds".'
        )
    shares = given
    if temperature != 1:
        shares = [max((each / max(given)) ** (1 / float(temperature)), 1e-15) for each in given]
    if by_seconds:  # an hour of shorter clips takes more of them
        shares = [p * len(store) / s for p, store, s in zip(shares, stores, given, strict=True)]
    return shares


def _report(additions: Mapping[str, list[str]], *, is_pinned: bool) -> None:
    added = "; ".join(
        f"{table}: {', '.join(map(repr, names[:_LISTED]))}"
        + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")
        for table, names in additions.items()
    )
    if is_pinned:
        _log.warning(
            f"The stores have what the recipe lacks, which gets ids after its last ({added}). A "
            "model must make room for those. Save the mix's recipe again to keep them."
        )
    else:
        _log.info(
            f"The other stores add to the first one's ids ({added}). Save the mix's recipe with "
            "the model, and give it to later mixes as recipe=, so that these ids hold."
        )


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


class Quotas(BatchOption):
    """The option that a mix brings: an epoch has each store's quota, and not each row once."""

    has_finish = False

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._starts, self._quotas, self._seed = dataset.starts, dataset.quotas or (), seed
        self.is_on = dataset.quotas is not None
        self._ids = dataset.joint.identity

    def state(self) -> dict[str, Any]:
        return {"joint_ids": self._ids}

    def draws(self, usual: Draws) -> Draws:
        return QuotaDraws(usual.lengths, self._starts, self._quotas, self._seed)
