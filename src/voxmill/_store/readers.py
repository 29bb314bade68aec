"""Reading each feature of one version of a store, through a `FeatureReader`.

The reader of shards on a disk is here, and the others are in `remote`, `links` and `plain_text`.
"""

import mmap
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from xxhash import xxh3_64_intdigest

from voxmill._base.arrays import Array, Spans, span_of, spans_of
from voxmill._features.encodings import FROM_CLIP
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.reading import in_parallel
from voxmill._store.arrow_files import map_file
from voxmill._store.kept_clips import ClipDecoder
from voxmill._store.manifest import LOCATIONS, DamagedError, wrong_size
from voxmill._store.shards import read_header
from voxmill._store.tables import Tables
from voxmill.dsp._padding import Recycler

if TYPE_CHECKING:
    from voxmill._store.snapshot import Snapshot

_MOST_MAPPED = 16384  # Linux allows a process 65,530 mappings in all
# The rows' starts, checksums and keys. Python indexes a memoryview more quickly than an array.
_Header = tuple[memoryview, memoryview, Array]
# The mapped files by their numbers, and every shard's address and size, which are 0 until then.
_Mapped = tuple[dict[int, Array], Array, Array]


class FeatureReader(ABC):
    """The way to one feature's values, however they are stored. Threads may share it.

    It raises DamagedError rather than give values that are not as they were written.
    """

    @abstractmethod
    def read(self, rows: Array) -> list[Array]:
        """Return each row's values, read-only."""

    def spans(self, rows: Array) -> Spans:
        """Say where in memory each row's values start, for a kernel that copies them to a batch."""
        return spans_of(self.read(rows))

    def parts(self, rows: Array, needed: Array) -> Spans:
        """Return `spans` of which only some steps will be read: each row's first, and its end."""
        return self.spans(rows)

    def expect(self, batches: Sequence[Array]) -> None:  # noqa: B027 - most readers need no hint
        """Take note of the rows of batches that will soon be read, in their order."""


class OpenShards:
    """A version's shards, whose headers are read and whose files are mapped when first needed.

    Where a row lies is taken from the store's tables, which are checked. So damage to a header can
    only make an intact row fail, and never a damaged one pass.
    """

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._headers: dict[int, _Header] = {}

    def path(self, shard: int) -> AnyPath:
        return self.tables.folder / self.tables.shard(shard).path

    def check(self, name: str, rows: Array, data: Iterable[Any]) -> None:
        """Raise DamagedError unless these are the bytes that were written for these rows."""
        written = self.tables.checksums(name, rows)
        expected = self._from_headers(name, rows) if written is None else written.tolist()
        for at, (own, checksum) in enumerate(zip(data, expected, strict=True)):
            if len(own) and xxh3_64_intdigest(own) != checksum:
                shard = int(self.tables.shard_numbers(name, rows)[at])
                raise DamagedError(self.path(shard), "a row does not match its checksum")

    def _from_headers(self, name: str, rows: Array) -> Iterator[int | None]:
        """Yield rows' checksums from their shards, which in format 1 are alone in having them."""
        shards, offsets, _ = (each.tolist() for each in self.tables.places(name, rows))
        if new := [shard for shard in set(shards) if shard not in self._headers]:
            list(in_parallel(self._header, new, self.tables.folder))
        for shard, offset in zip(shards, offsets, strict=True):
            starts, checksums, _ = self._headers[shard]
            row = bisect_right(starts, offset) - 1  # the last, since empty rows start there too
            yield checksums[row] if row >= 0 else None

    def keys_at(self, shard: int, offset: int) -> list[int]:
        """Return the keys of the rows that start at an offset. Empty rows share their start."""
        starts, _, keys = self._header(shard)
        return list(keys[np.asarray(starts) == offset].tolist())

    def _header(self, number: int) -> _Header:
        if number not in self._headers:
            shard = read_header(self.path(number), self.tables.shard(number).size)
            starts, sums = shard.bounds[:-1].astype(np.int64), shard.checksums.astype(np.uint64)
            self._headers[number] = starts.data, sums.data, shard.keys
        return self._headers[number]

    def slices(self, shards: list[int], offsets: list[int], sizes: list[int]) -> list[Array]:
        """Return the mapped bytes at these places."""
        files, _, _ = self._mapped
        if not files.keys() >= set(shards):
            files, _, _ = self._map(np.array(shards))
        places = zip(shards, offsets, sizes, strict=True)
        return [files[shard][at : at + size] for shard, at, size in places]

    def spans(self, shards: Array, offsets: Array) -> Spans:
        """Return spans that start at these offsets, and run to their mapped files' ends."""
        files, addresses, sizes = self._map(shards)
        return Spans(addresses[shards] + offsets, (sizes[shards] - offsets) * (offsets >= 0), files)

    def _map(self, shards: Array) -> _Mapped:
        """Map these shards too. Past a limit, start afresh: old mappings end with their use."""
        files, addresses, sizes = self._mapped
        if not addresses[shards].all():
            if len(files) >= _MOST_MAPPED:
                files, addresses, sizes = self._mapped = self._unmapped()
            for shard in set(shards[addresses[shards] == 0].tolist()):
                mapped = np.frombuffer(map_file(self.path(shard)), np.uint8)
                if len(mapped) != (size := self.tables.shard(shard).size):
                    raise DamagedError(self.path(shard), wrong_size(len(mapped), size))
                span = span_of(files.setdefault(shard, mapped))
                sizes[shard] = span.size
                addresses[shard] = span.address  # last, since other threads go by it
        return files, addresses, sizes

    def _unmapped(self) -> _Mapped:
        count = self.tables.shard_count
        return {}, np.zeros(count, np.int64), np.zeros(count, np.int64)

    _mapped = cached_property(_unmapped)


class ShardReader(FeatureReader):
    """A reader of a feature that is kept in shards. A subclass says how to get their bytes."""

    clips: ClipDecoder | None = None  # if its rows may be clips' files

    def __init__(self, shards: OpenShards, name: str) -> None:
        self._shards, self._tables, self._name = shards, shards.tables, name
        self._directory = shards.tables.directories[name]
        self._memory = Recycler()

    def read(self, rows: Array) -> list[Array]:
        data = self._checked_bytes(rows)
        if self.clips:
            return self.clips.decode(rows, data)
        lengths = self._tables.numbers(f"{self._name}_length", rows)
        if self._directory.encoding != "packed":
            return list(map(self._directory.decode, data, lengths.tolist()))
        ends = np.cumsum(lengths).tolist()
        memory = self._memory.empty((int(lengths.sum()), *self._directory.shape), np.float32)
        rooms = (memory[start:end] for start, end in pairwise([0, *ends]))
        return list(map(self._directory.decode, data, lengths.tolist(), rooms))

    def parts(self, rows: Array, needed: Array) -> Spans:
        if self.clips is None:
            return self.spans(rows)
        return self.clips.spans(rows, self._checked_bytes(rows), needed)

    @abstractmethod
    def _checked_bytes(self, rows: Array) -> list[Array]:
        """Return the rows' bytes, which `OpenShards.check` has passed."""

    def _places(self, rows: Array) -> list[list[int]]:
        """Return the rows' shards, offsets and sizes."""
        return [column.tolist() for column in self._tables.places(self._name, rows)]


class MappedReader(ShardReader):
    """A reader of shards on a disk. It checks each row once, and does not copy plain values."""

    def __init__(self, shards: OpenShards, name: str) -> None:
        super().__init__(shards, name)
        # These flags take memory only once they are set, and forked processes share them. So the
        # workers of one epoch pass on to those of the next which rows are checked.
        count = shards.tables.manifest.utterances
        self._checked = np.frombuffer(mmap.mmap(-1, max(1, count)), bool, count)
        _mapped_readers.add(self)

    def spans(self, rows: Array) -> Spans:
        if self._directory.encoding != "plain":
            return super().spans(rows)
        self._check(rows)
        shards = self._tables.shard_numbers(self._name, rows)
        offsets = self._tables.numbers(f"{self._name}_offset", rows, LOCATIONS)
        return self._shards.spans(shards, offsets)

    def _checked_bytes(self, rows: Array) -> list[Array]:
        self._check(rows)
        return self._shards.slices(*self._places(rows))

    def _check(self, rows: Array) -> None:
        if self._checked[rows].all():
            return
        new = rows[~self._checked[rows]]
        self._shards.check(self._name, new, self._shards.slices(*self._places(new)))
        self._checked[new] = True


_mapped_readers: WeakSet[MappedReader] = WeakSet()


def open_readers(snapshot: "Snapshot") -> Mapping[str, FeatureReader]:
    """Choose each feature's reader. None of them reads anything yet."""
    features = snapshot.manifest.features
    if snapshot.plain_text:
        return dict.fromkeys(features, snapshot.plain_text)
    readers: dict[str, FeatureReader] = {}
    for name, reader in _shard_readers(snapshot).items():
        readers[name] = reader
        if features[name].encoding == "link":
            from voxmill._store.links import link_reader  # which imports this module

            readers[name] = link_reader(snapshot, name)
        elif features[name].encoding in FROM_CLIP:
            reader.clips = ClipDecoder(snapshot, name)
    return readers


def _shard_readers(snapshot: "Snapshot") -> Mapping[str, ShardReader]:
    names, room = snapshot.manifest.features, snapshot.cache_bytes
    if is_url(snapshot.folder):
        from voxmill._store.remote import RemoteReader  # which imports this module
        from voxmill._store.shard_cache import ShardCache

        cache = ShardCache(room) if room else None
        return {name: RemoteReader(snapshot.open_shards, name, cache) for name in names}
    return {name: MappedReader(snapshot.open_shards, name) for name in names}


def check_again(folder: AnyPath) -> None:
    """Make this process check a store's rows anew, since some have been found damaged."""
    for reader in list(_mapped_readers):
        if reader._tables.folder == folder.absolute():
            reader._checked[:] = False
