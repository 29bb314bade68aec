"""Ids as an audit's and a review's files have them, where a row's number gains a mark."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.corpus import Corpus, with_column
from voxmill._preparation.ids import audio_hashes, mark_reader, new_clips
from voxmill._store.known_clips import CLIPS, SCHEMA, ids_in_store, ids_meant
from voxmill._store.marks import MarkReader, marks_of
from voxmill._store.snapshot import Snapshot


class ListedIds(ABC):
    """Turns the ids of a corpus or a store into those of a list, and back."""

    def __init__(self, table: pa.Table, layout: str) -> None:
        self._table, self._layout = table, layout

    def marks(self, ids: list[str]) -> list[str]:
        """Return each id's mark, which is empty unless the ids go by the rows' order."""
        marks = dict.fromkeys(ids, "")
        if ids and self._has_numbers:
            clips = self._clips_to_mark(pa.array(ids, pa.large_string()))
            marks.update(zip(clips["id"].to_pylist(), marks_of(clips), strict=True))
        return [marks[each] for each in ids]

    def written(self, ids: list[str]) -> list[str]:
        return [each + mark for each, mark in zip(ids, self.marks(ids), strict=True)]

    def meant(self, listed: list[str], *, refuse: bool = True) -> list[str]:
        """Return the ids that a list means, as `prepare` takes it.

        Unless `refuse`, a marked id that is in doubt is left as it is.
        """
        own = self._table["id"].combine_chunks()
        if pc.all(pc.is_in(pa.array(listed, own.type), own), min_count=0).as_py():
            return listed
        return self._meant(listed, refuse)

    @cached_property
    def _has_numbers(self) -> bool:
        """If some rows have only numbers, a name may go by order too: to the first that has it."""
        if "audio_member" not in self._table.column_names:  # the audio is in files of its own
            return False
        number = r"(^|:)\d+(~\d+)?$" if self._layout == "rows" else r":\d+(~\d+)?$"
        ids = self._table["id"]
        if "id_is_file_name" in self._table.column_names:  # a store does not say which are stated
            ids = ids.filter(self._table["id_is_file_name"])
        return bool(pc.any(pc.match_substring_regex(ids, number)).as_py())

    @abstractmethod
    def _clips_to_mark(self, ids: pa.Array) -> pa.Table:
        """Return the known clips of these ids, with their hashes."""

    @abstractmethod
    def _meant(self, listed: list[str], refuse: bool) -> list[str]: ...


class IdsOfCorpus(ListedIds):
    """Of a corpus as it was read: a mark must not change with a text that is joined."""

    def __init__(self, corpus: Corpus, channel: int | None = None) -> None:
        super().__init__(corpus.table, corpus.layout)
        self._corpus, self._channel = corpus, channel

    def _clips_to_mark(self, ids: pa.Array) -> pa.Table:
        table = self._table.filter(pc.field("id").isin(ids))
        some = replace(self._corpus, table=table)
        hashes = audio_hashes(some, np.arange(len(table)))
        return with_column(new_clips(some), "audio_hash", pa.array(hashes))

    def _meant(self, listed: list[str], refuse: bool) -> list[str]:
        return ids_meant(
            self._reader.ids_meant(listed, refuse=refuse), self._clips, self._corpus.root
        )

    @cached_property
    def _clips(self) -> pa.Table:
        return new_clips(self._corpus)

    @cached_property
    def _reader(self) -> MarkReader:
        return mark_reader(self._corpus, self._clips, self._channel)


class IdsOfStore(ListedIds):
    def __init__(self, table: pa.Table, snapshot: Snapshot) -> None:
        super().__init__(table, snapshot.manifest.layout)
        self._snapshot = snapshot

    def _clips_to_mark(self, ids: pa.Array) -> pa.Table:
        if CLIPS not in self._snapshot.manifest.tables:
            return SCHEMA.empty_table()
        return self._snapshot.table(CLIPS).filter(pc.field("id").isin(ids))

    def _meant(self, listed: list[str], refuse: bool) -> list[str]:
        return ids_in_store(listed, self._snapshot, refuse=refuse)
