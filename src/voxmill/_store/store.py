"""The store as users hold it."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from types import MappingProxyType
from typing import Any, overload

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import NotFoundError, UsageError, naming, plural, with_install_command
from voxmill._base.progress import format_duration
from voxmill._formats.id_lists import read_ids
from voxmill._recipes.recipe import Recipe, Statistics
from voxmill._storage.paths import ROOT_KEY, AnyPath, PathLike, as_path, is_url
from voxmill._store.columns import index_of
from voxmill._store.display import Displayable
from voxmill._store.snapshot import current_snapshot
from voxmill._store.view import Ids, Row, View, position_in


class Store(Displayable):
    """A prepared corpus, or a view of some of its rows: a lazy sequence, in corpus order.

    Get one from `voxmill.prepare` or `voxmill.open`. `store[0]` and `store["LJ001-0002"]` return a
    row, which maps the names of columns and features to values. A slice returns a view, as do
    `filter`, `select`, `exclude` and `split`.

    A view is a `Store` too. It copies no features, and has the whole store's recipe, statistics and
    speakers. A store is pickled as its path and manifest, and keeps its version while another
    process updates the folder.

    Examples:
        >>> store = voxmill.open("demo.store")
        >>> mel = store["mill-03"]["mel"]
        >>> short = store.filter(max_seconds=1.6)
    """

    def __init__(self, view: View, chosen_splits: Collection[str] = ()) -> None:
        if not isinstance(view, View):
            raise UsageError("A Store comes from voxmill.open(path) or voxmill.prepare. Use those.")
        self._view, self._chosen_splits = view, chosen_splits

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, key: int | str) -> Mapping[str, Any]: ...

    @overload
    def __getitem__(self, key: slice) -> "Store": ...

    def __getitem__(self, key: int | str | slice) -> "Mapping[str, Any] | Store":
        if isinstance(key, slice):
            return self._taking(np.arange(*key.indices(len(self))))
        return Row(self._view.snapshot, int(self._view.rows(self._position(key))))

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, utterance: object) -> bool:
        return utterance in self.ids

    def __repr__(self) -> str:
        return f"<Store {self.path.name}: {describe_size(self)}, recipe {self.recipe.name}>"

    @property
    def path(self) -> AnyPath:
        """The store's folder or URL."""
        return self._view.snapshot.folder

    @property
    def ids(self) -> Sequence[str]:
        """The utterances' ids, in order."""
        return Ids(self._view)

    @property
    def seconds(self) -> float:
        """The total duration of the audio, in seconds."""
        rate: int = self.recipe["audio.rate"]
        return int(self._view.numbers("samples").sum(dtype=np.int64)) / rate

    @property
    def table(self) -> pa.Table:
        """The index: one row for each utterance, with its text, speaker and lengths.

        The table can be given to `prepare` as a corpus. Its metadata records the folder where its
        paths start.
        """
        root = str(self._view.snapshot.corpus_root)
        return index_of(self._view).replace_schema_metadata({ROOT_KEY: root})

    @property
    def recipe(self) -> Recipe:
        """The recipe, with its fitted values and the store's own copies of its files."""
        return self._view.snapshot.recipe

    @property
    def stats(self) -> Mapping[str, Statistics]:
        """The statistics of each floating-point feature, by the feature's name."""
        return MappingProxyType(self._view.snapshot.statistics)

    @property
    def speaker_stats(self) -> Mapping[str, Mapping[str, Statistics]]:
        """For each feature that has `by_speaker`, the statistics of each speaker, by name."""
        return MappingProxyType(self._view.snapshot.speaker_statistics)

    @property
    def speakers(self) -> Mapping[str, int]:
        """Each speaker's id. Ids stay the same when the store is updated."""
        return MappingProxyType(self._view.snapshot.speakers)

    @property
    def rejected(self) -> list[dict[str, Any]]:
        """The utterances that `prepare` left out, each with its `id`, `line` and `reason`."""
        return rejections_in(self._view.snapshot.table("rejected"))

    @property
    def notices(self) -> pa.Table:
        """Every character and phone that gave no token, and every word that was left unread.

        The table has the utterance's `id`, the `kind` of notice and the `item`.
        """
        return self._view.snapshot.table("notices")

    @property
    def splits(self) -> dict[str, "Store"]:
        """A view of each of the corpus's own splits, by name."""
        return {name: self.filter(split=name) for name in self._split_names()}

    def select(self, ids: Iterable[str | int]) -> "Store":
        """Return a view of some utterances, in the order given.

        Args:
            ids: Their ids or row numbers.
        """
        keys: Any = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            keys = [keys]
        positions = np.fromiter(map(self._position, keys), np.int64)
        repeats = np.flatnonzero(np.bincount(positions, minlength=1) > 1)
        if len(repeats):
            raise UsageError(f"{self.ids[repeats[0]]!r} is selected twice. Name each id once.")
        return self._taking(positions)

    def exclude(self, ids: Iterable[str] | PathLike) -> "Store":
        """Return a view without some utterances.

        Args:
            ids: The ids to leave out, or a file of them such as `voxmill audit --save` writes. A
                clip's path also serves as its id. An id that the store does not have is ignored,
                unless it is a name that several clips share.
        """
        from voxmill._store.known_clips import ids_in_store

        listed = read_ids(ids)
        with naming("The list to exclude"):
            meant = ids_in_store(listed, self._view.snapshot)
        found = [at for at in map(self._view.find, meant) if at is not None]
        return self._taking(np.delete(np.arange(len(self)), found))

    def filter(
        self, where: Callable[[Mapping[str, Any]], Any] | Any = None, /, **conditions: Any
    ) -> "Store":
        """Return a view of the rows that meet every condition.

        Args:
            where: A PyArrow expression over `table`, a mask with one boolean for each row, or a
                function that takes a row.
            **conditions: `speaker="p225"` requires a column to equal a value, or any value in a
                list. `min_seconds=1` and `max_tokens_length=200` bound a column, inclusively. A
                condition of None is ignored. A feature with one value for each row also serves as a
                column, and a label takes ids or names.
        """
        from voxmill._store.selection import matching, satisfying

        given = {key: wanted for key, wanted in conditions.items() if wanted is not None}
        mask = np.ones(len(self), bool)
        for key, wanted in given.items():
            mask &= matching(self._view, key, wanted)
        names_splits = "split" in given
        if isinstance(where, pa.compute.Expression):
            mask &= satisfying(self._view, where)
            names_splits |= "split" in str(where)
        elif callable(where):
            mask &= np.fromiter((bool(where(row)) for row in self), bool, len(self))
        elif where is not None:
            own = np.asarray(where)
            if own.dtype != bool or own.shape != mask.shape:
                raise UsageError(f"A mask must be {len(self):,} booleans, one for each row.")
            mask &= own
        found = self._taking(np.flatnonzero(mask))
        return Store(found._view, found._split_names()) if names_splits else found

    def split(self, *, seed: int = 0, by: str = "id", **fractions: float) -> tuple["Store", ...]:
        """Split the rows into a training view and held-out views, as in `split(valid=0.05)`.

        If the corpus has splits of its own, every part is drawn from its training rows. Rows that
        it holds out, such as `dev` and `test`, are in no part. Nor are the rows of other splits,
        such as `invalidated`, unless `filter(split=...)` has named them.

        An utterance's part depends only on its id, the seed, and the parts' names and fractions, in
        any order. It therefore stays in its part as the corpus grows, and the sizes are
        approximate.

        Args:
            seed: The seed of the draw.
            by: A column, such as "speaker". All rows with the same value go into the same part.
            **fractions: The share of each held-out part, by name.

        Returns:
            The training view, and then one view for each held-out part.
        """
        from voxmill._store.selection import assign_parts, divisible

        pool = Store(divisible(self._view, self._chosen_splits), self._chosen_splits)
        parts = assign_parts(pool._view, fractions, by=by, seed=seed)
        views = tuple(pool._taking(np.flatnonzero(parts == n)) for n in range(len(fractions) + 1))
        for (name, fraction), view in zip([("train", 1), *fractions.items()], views, strict=True):
            if fraction and not len(view):
                advice = "Try another seed or a larger fraction, or choose its rows with select()."
                warnings.warn(f"No {by} fell to the part {name!r}. {advice}", stacklevel=2)
        return views

    def _taking(self, positions: Array) -> "Store":
        return Store(self._view.take(positions), self._chosen_splits)

    def _split_names(self) -> list[str]:
        return list(self._view.columns(["split"])["split"].unique().drop_null().to_pylist())

    def _position(self, key: int | str) -> int:
        if not isinstance(key, str):
            return position_in(len(self), key)
        position = self._view.find(key)
        if position is None:
            reason = next((each["reason"] for each in self.rejected if each["id"] == key), None)
            why = f"It was rejected: {reason}" if reason else f"Its ids are {self.ids}."
            raise NotFoundError(f"{self.path.name} has no utterance {key!r}. {why}")
        return position


def open_store(path: PathLike, *, cache_gb: float = 0, root: PathLike | None = None) -> Store:
    """Open the last committed version of a store. Features are read only when they are used.

    Args:
        path: A folder, or a URL such as `s3://bucket/lj.store`.
        cache_gb: How many gigabytes of a remote store's features to cache on this machine, in the
            folder `$VOXMILL_CACHE` or `~/.cache/voxmill`. The machine's processes share the cache.
        root: The corpus's new folder, if it has moved and the store has only links to its audio.

    Returns:
        The store.
    """
    if not isinstance(cache_gb, Real) or not 0 <= cache_gb < 1e9:
        raise UsageError(f"cache_gb is {cache_gb!r}, but must be a number, 0 or more.")
    folder, corpus_root = as_path(path), None if root is None else as_path(root).absolute()
    snapshot = current_snapshot(folder, int(cache_gb * 1e9), corpus_root)
    if not is_url(folder):  # a bucket would have to be listed
        snapshot.check_files(shards=False)
    return Store(View(snapshot))


def rejections_in(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Return rows of a store's table of rejected utterances, as a user is shown them."""
    rows = table.select(["id", "line", "reason"]).to_pylist()
    return [each | {"reason": with_install_command(each["reason"])} for each in rows]


def describe_size(store: Store) -> str:
    """Return "12 utterances, 20.5 s", or for a store with no audio "12 sentences"."""
    if not store._view.snapshot.manifest.samples:
        return plural(len(store), "sentence")
    return f"{plural(len(store), 'utterance')}, {format_duration(store.seconds)}"


def view_of(store: Store) -> View:
    """Return the view behind a store, for the rest of the package."""
    return store._view
