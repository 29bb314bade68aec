"""One table of speakers for the stores of a mix. Speakers of one name are one, but the unnamed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain, count
from operator import eq
from posixpath import basename
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._base.strings import encodable
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._corpus.unnamed_speakers import anonymise_folder
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.schema import Settings
from voxmill._store.snapshot import Snapshot

_NUMBERED = re.compile(rf"{UNNAMED_SPEAKER}(-.+)? [0-9]+")  # an unnamed speaker's name in a mix
# What shows that a recipe's folder is a speaker's own, from the strongest to the weakest.
_EVIDENCE: tuple[Callable[[str, str], bool], ...] = (
    eq,
    lambda recorded, own: basename(recorded) == basename(own),  # it has been moved
    lambda recorded, own: not recorded,  # the recipe is a store's, whose audio was in memory
)


class _Speaker(NamedTuple):
    """One store's speaker."""

    name: str  # in the mix
    id: int  # in their own store
    joined: int  # when `prepare` added them, or 0 if the store began with them
    folders: tuple[str, ...] | None  # of an unnamed speaker's corpus, or else of their store


class JointSpeakers:
    """Each speaker's id in a mix, by name. Those of a `pinned` recipe keep theirs.

    `unnamed` pairs the unnamed speakers with their corpora's folders, as a recipe does.
    """

    def __init__(self, snapshots: Sequence[Snapshot], pinned: Settings | None = None) -> None:
        # Views are of one store if they have the same contents or the same folder.
        known_by = [(each.manifest.identity, each.folder) for each in snapshots]
        stores = [next(n for n, b in enumerate(known_by) if any(map(eq, a, b))) for a in known_by]
        self.is_one_store = not any(stores)
        listed = _kept_apart(list(map(_speakers_of, snapshots)), stores)
        if pinned:
            names = _pinned_names(chain(*listed), pinned)
            listed = [[s._replace(name=names.get(s.name, s.name)) for s in own] for own in listed]
        self._listed = listed
        # Those whom the stores began with come first, so that a later arrival moves nobody.
        self.ids = dict(pinned.speakers if pinned else {}) or {
            each.name: each.id for each in listed[0] if self.is_one_store or not each.joined
        }
        free_ids = count(max(self.ids.values(), default=-1) + 1)
        for speaker in sorted(chain(*listed), key=lambda each: each.joined):
            if speaker.name not in self.ids:
                self.ids[speaker.name] = next(free_ids)
        pairs = ((each.name, folder) for each in chain(*listed) for folder in each.folders or ())
        self.unnamed = tuple(dict.fromkeys([*_unnamed_in(pinned), *pairs]))

    def names_in(self, view: int) -> dict[int, str]:
        """Return the joint names of one view's speakers, by their own ids."""
        return {each.id: each.name for each in self._listed[view]}

    def unnamed_in(self, view: int) -> list[int]:
        """Return the own ids of one view's unnamed speakers."""
        return [each.id for each in self._listed[view] if each.folders is not None]

    def ids_of(self, views: Array, own_ids: Array) -> Array:
        keys, ids, _ = self._lookup
        return np.asarray(ids[keys.searchsorted(views * 2**32 + own_ids)])

    def names_of(self, views: Array, own_ids: Array) -> pa.Array:
        keys, _, names = self._lookup
        return names.take(keys.searchsorted(views * 2**32 + own_ids))

    @cached_property
    def _lookup(self) -> tuple[Array, Array, pa.Array]:
        """Sorted keys of a view and an own id, with the joint id and name for each."""
        rows = ((n * 2**32 + s.id, s.name) for n, own in enumerate(self._listed) for s in own)
        keys, names = zip(*sorted(rows), strict=True)
        ids = np.array([self.ids[name] for name in names], np.int64)
        return np.array(keys, np.int64), ids, pa.array(names, pa.large_string())


def _unnamed_in(settings: Settings | None) -> Sequence[tuple[str, str]]:
    return (settings and settings.corpus.unnamed_speakers) or ()


def _speakers_of(snapshot: Snapshot) -> list[_Speaker]:
    """Return a store's speakers, in the order in which it first numbered them."""
    unnamed: dict[str, tuple[str, ...]] = {UNNAMED_SPEAKER: ()}
    for name, folder in _unnamed_in(settings_of(snapshot.recipe)):
        folder = folder or anonymise_folder(encodable(snapshot.folder.as_posix()))
        unnamed[name] = (*unnamed.get(name, ()), folder)
    speakers = []
    rows = snapshot.table("speakers").to_pylist()
    for row in sorted(rows, key=lambda row: row.get("first_id", row["id"])):
        folders = None if row.get("borrowed") else unnamed.get(row["name"])
        speakers.append(_Speaker(row["name"], row["id"], row.get("joined", 0), folders))
    return speakers


def _kept_apart(listed: list[list[_Speaker]], stores: Sequence[int]) -> list[list[_Speaker]]:
    """Rename unnamed speakers, who are no other store's, after the numbers of their `stores`.

    A store that was prepared with a mix's recipe has such names already, and keeps free ones.
    """
    numbered = {each.name for each in chain(*listed) if _NUMBERED.fullmatch(each.name)}
    new_names: dict[tuple[int, str], str] = {}
    for store, own in zip(stores, listed, strict=True):
        has_joint_names = any(each.name in numbered for each in own)
        for place, name in enumerate(each.name for each in own if each.folders is not None):
            taken = set(new_names.values())
            if (store, name) in new_names:
                continue
            if not store or (has_joint_names and name not in taken):
                new_names[store, name] = name
                continue
            choices = (f"{name if place else UNNAMED_SPEAKER} {n}" for n in count(store))
            new_names[store, name] = next(each for each in choices if each not in taken | numbered)
    return [
        [each._replace(name=new_names.get((store, each.name), each.name)) for each in own]
        for store, own in zip(stores, listed, strict=True)
    ]


def _pinned_names(listed: Iterable[_Speaker], pinned: Settings) -> dict[str, str]:
    """Find unnamed speakers in a recipe by their corpus's folder, whatever their store's place."""
    recorded = _unnamed_in(pinned)
    unnamed = {each.name: each.folders for each in listed if each.folders}
    names: dict[str, str] = {}
    for fits in _EVIDENCE:
        free = [(name, folder) for name, folder in recorded if name not in names.values()]
        claims: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in (each for each in unnamed if each not in names):
            found = (n for n, folder in free if any(fits(folder, own) for own in unnamed[name]))
            claims[tuple(dict.fromkeys(found))].append(name)
        for candidates, claimants in claims.items():
            if len(claimants) < len(candidates):
                raise UsageError(
                    f"The unnamed speaker of {basename(unnamed[claimants[0]][0])} may be "
                    f"any of the recipe's {', '.join(map(repr, candidates))}. Mix all the stores "
                    "that it was made from, in the same order, or name speakers in a column "
                    "`speaker`."
                )
            names |= dict(zip(claimants, candidates, strict=False))
    taken = {name for name, _ in recorded}
    made_up = (f"{UNNAMED_SPEAKER} {number}" for number in count(1))
    unused = (name for name in made_up if name not in taken and name not in unnamed)
    return names | {name: next(unused) for name in unnamed if name in taken - names.keys()}
