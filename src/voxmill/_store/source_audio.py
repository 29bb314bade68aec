"""What a store's rows were made from: their keys, and finding and checking their audio again."""

import operator
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, ClipReader, clips_of
from voxmill._audio.passes import OpenClips, open_clips
from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._recipes.recipe import evaluator_of
from voxmill._storage.reading import is_file_column, read_named
from voxmill._store.known_clips import CLIPS
from voxmill._store.shards import audio_hash
from voxmill._store.view import View

_Hash = TypeVar("_Hash", int, Array)


def row_key(hashes: Iterable[_Hash]) -> _Hash:
    """Join the hashes of a feature's sources: those of one row, or arrays of many rows'."""
    return reduce(operator.xor, hashes)


def source_hash(column: str, content: str | bytes) -> int:
    """Hash a text or a file. Each column has its own seed, so that keys can be joined by XOR."""
    return hash64(content, hash64(column)) or 1


class SourceAudio:
    """The clips behind a view's positions, in the folder where its corpus last was."""

    def __init__(self, view: View) -> None:
        self._view, self._snapshot = view, view.snapshot
        self.root = view.snapshot.corpus_root

    def clips(self) -> list[Clip]:
        return list(clips_of(self._table))

    def why_missing(self) -> str | None:
        """Say why the clips cannot all be read again, if so. A store's commands are never run."""
        clips = self.clips()
        if any(clip.command for clip in clips):
            return "some of the audio came from commands, which an export does not run"
        if not clips or any(clip.file is None for clip in clips):
            return f"some rows of {self._snapshot.folder} came from no audio file"
        for file in dict.fromkeys(str(clip.file) for clip in clips):
            if not (self.root / file).is_file():
                return f"the audio is no longer at {self.root / file}"
        return None

    def open(self, positions: Array | None = None) -> OpenClips:
        """Yield positions, by default all, as `open_clips` yields rows."""
        chosen = np.arange(len(self._view)) if positions is None else positions
        return open_clips(self.root, self._table, chosen)

    def has_changed(self, position: int, clip: Clip, reader: ClipReader) -> bool:
        """Say whether a row's sources give another key. Raises DataError if one cannot be read."""
        tables, row = self._snapshot.tables, self._view.rows(position)
        if self._compared is None:
            return self._clip_hashes is not None and (
                self._clip_hashes[row] not in (0, audio_hash(reader, clip))
            )
        feature, other_columns = self._compared
        hashes = [audio_hash(reader, clip)]
        for column in other_columns:
            cell = tables.cell(column, row) if column in tables.column_names else None
            if is_file_column(column):
                cell = read_named(self.root, column, cell).data
            hashes.append(source_hash(column, b"\0" if cell is None else cell))
        if (key := tables.keys(feature, row)) is not None:
            return row_key(hashes) != int(key)
        shard, offset, _ = map(int, tables.places(feature, row))
        return row_key(hashes) not in self._snapshot.open_shards.keys_at(shard, offset)

    @cached_property
    def _table(self) -> pa.Table:
        return self._view.columns()

    @cached_property
    def _clip_hashes(self) -> Array | None:
        """Each row's, from the table of clips, which serves if every key has a cell in it too."""
        snapshot = self._snapshot
        if (
            CLIPS not in snapshot.manifest.tables
            or AUDIO not in evaluator_of(snapshot.recipe).columns
        ):
            return None
        clips, ids = snapshot.table(CLIPS), snapshot.table("index")["id"]
        clips = clips.filter(pc.not_equal(clips["audio_hash"], pa.scalar(0, pa.uint64())))
        return np.asarray(clips["audio_hash"].take(pc.index_in(ids, clips["id"])).fill_null(0))

    @cached_property
    def _compared(self) -> tuple[str, list[str]] | None:
        """The feature whose keys are compared, and its sources besides the audio.

        A key joins the hashes of all of a feature's sources, so it is one with few other files.
        """
        evaluator = evaluator_of(self._snapshot.recipe)
        sources = {name: evaluator.sources(name) for name in evaluator.features}
        plain = {TEXT, RAW_TEXT, *filter(is_file_column, evaluator.columns)}
        of_audio = [name for name in sources if AUDIO in sources[name] and sources[name] <= plain]
        if not of_audio:
            return None
        feature = min(of_audio, key=lambda name: sum(map(is_file_column, sources[name])))
        return feature, sorted(sources[feature] - {AUDIO})
