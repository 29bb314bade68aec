"""Telling whether a corpus's audio is still what a store's features were made from."""

from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from voxmill._audio.clips import Clip, ClipReader, clips_of, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._features.base import AUDIO
from voxmill._preparation.sources import audio_hash, source_hash
from voxmill._recipes.recipe import evaluator_of
from voxmill._storage.paths import as_path
from voxmill._storage.reading import is_file_column, read_named
from voxmill._store.manifest import FEATURES
from voxmill._store.shards import read_header
from voxmill._store.store import Store, view_of


def corpus_root(store: Store) -> Path:
    return as_path(view_of(store).snapshot.manifest.corpus_root)


class AudioKeys:
    """The keys in a store's segments, which are hashes of what each row was made from."""

    def __init__(self, store: Store) -> None:
        self._view, self._root = view_of(store), corpus_root(store)
        evaluator = evaluator_of(store.recipe)
        sources = {name: evaluator.sources(name) for name in evaluator.features}
        of_audio = [name for name in sources if AUDIO in sources[name]]
        # A key joins the hashes of all of a feature's sources, so take one with few other files.
        self._feature = min(
            of_audio, key=lambda n: sum(map(is_file_column, sources[n])), default=None
        )
        self._others = sorted(sources[self._feature] - {AUDIO}) if self._feature else []
        self._read: dict[int, tuple[Array, Array]] = {}

    def have_changed(self, position: int, clip: Clip, reader: ClipReader) -> bool:
        """Say whether a row's sources give another key. Raises DataError if one cannot be read."""
        if self._feature is None:
            return False
        key, row = audio_hash(reader, clip), self._view.rows(position)
        snapshot = self._view.snapshot
        for column in self._others:
            cell = snapshot.cell(column, row) if column in snapshot.column_names else None
            if is_file_column(column):
                cell = read_named(self._root, column, cell).data
            key ^= source_hash(column, b"\0" if cell is None else cell)
        segment, offset, _ = map(int, snapshot.places(self._feature, row))
        keys, starts = self._keys_and_starts(segment)
        return key not in keys[starts == offset].tolist()  # empty rows share their start

    def _keys_and_starts(self, segment: int) -> tuple[Array, Array]:
        if segment not in self._read:
            directory, name, size = self._segments[segment]
            found = read_header(self._view.snapshot.folder / FEATURES / directory / name, size)
            self._read[segment] = found.keys, found.bounds[:-1]
        return self._read[segment]

    @cached_property
    def _segments(self) -> list[tuple[str, str, int]]:
        return list(self._view.snapshot.shards())


def require_unchanged(store: Store, positions: Array | None = None) -> None:
    """Refuse to pair rows, by default all, with other audio than they were made from."""
    table, ids, keys, changed = store.table, store.ids, AudioKeys(store), {}
    order, _ = reading_order(table, np.arange(len(store)) if positions is None else positions)
    clips = list(clips_of(table.take(order)))
    with closing(ClipReader(corpus_root(store), clips)) as reader:
        for at, clip in zip(order.tolist(), clips, strict=True):
            try:
                if keys.have_changed(at, clip, reader):
                    changed[at] = clip
            except DataError as error:
                raise DataError(
                    f"Cannot compare the audio of {ids[at]!r} with the store: "
                    f"{str(error).rstrip('.')}. Then run `voxmill prepare` again."
                ) from None
    if changed:
        first, *rest = sorted(changed)
        listed = ", ".join([repr(ids[at]) for at in rest[:5]] + ["..."] * (len(rest) > 5))
        more = f", as has that of {plural(len(rest), 'other')} ({listed})" if rest else ""
        raise DataError(
            f"The audio of {ids[first]!r} in {changed[first].name} has changed since the store "
            f"was made{more}. Run `voxmill prepare` again and export the result, or restore it."
        )
