"""Finding rows in a feature's shards by their keys, for the runs that write a store."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import hash64
from voxmill._base.out_of_core import KeyTable
from voxmill._base.threads import thread_count
from voxmill._storage.folders import list_files
from voxmill._storage.paths import is_url
from voxmill._storage.reading import in_parallel
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import is_intact, is_whole, map_file
from voxmill._store.hash_cache import HashCache
from voxmill._store.manifest import OWN_PATH, DamagedError, StoredFile
from voxmill._store.shards import FeatureDirectory, Shard, ShardWriter, read_header
from voxmill._store.statistics import Moments, measure, merge
from voxmill._store.table_writer import SHARDS_SCHEMA
from voxmill._text.notices import Notice

MOST_INDEXED = 2**19  # rows of a feature, up to which all its shards are indexed in memory
_NOT_PREFERRED = 2**32
_MOST_UNUSED = 0.1  # the share of a shard's values, beyond which it is worth rewriting


def intact_shards(directory: FeatureDirectory, hash_cache: HashCache) -> Iterator[Shard]:
    """Describe the shards that can be used. Those that the cache does not trust are read whole."""
    listed = list_files(directory.folder)

    def if_intact(name: str) -> Shard | None:
        file, info = directory.folder / name, listed[name]
        with suppress(DataError, FileNotFoundError):  # then its rows are computed again
            shard = read_header(file, info.size)
            if not directory.can_use(shard):
                return None
            if hash_cache.trusts(directory.path_of(name), info, shard.digest):
                return shard if is_whole(file, info.size) else None
            if is_intact(file):
                hash_cache.trust(directory.path_of(name), shard.digest)
                return shard
        return None

    names = [name for name in listed if OWN_PATH.fullmatch(directory.path_of(name))]
    return filter(None, in_parallel(if_intact, names, directory.folder))


class StoredShards:
    """The intact shards that a feature's folder had, among which rows are found by their keys.

    Where they have few rows, their headers are kept. Otherwise only a sorted file of keys is.
    """

    def __init__(
        self, directory: FeatureDirectory, hash_cache: HashCache, preferred: Container[str]
    ) -> None:
        self._directory, self._preferred = directory, preferred
        self._files: list[StoredFile] = []
        self._headers: list[Shard] | None = []
        self._keys = KeyTable(self._each_shards_keys(hash_cache))
        self.names = {file.name for file in self._files}

    @property
    def are_few(self) -> bool:
        """Whether an `index` has them all, whatever keys it is for."""
        return self._headers is not None

    def index(self, keys: Array) -> "ShardIndex":
        """Return an index of at least the shards that have these keys."""
        shards, folder = self._headers, self._directory.folder
        if shards is None:
            found = np.unique(self._keys.find(keys)).tolist()
            files = [self._files[each % _NOT_PREFERRED - 1] for each in found if each]
            shards = [*in_parallel(lambda f: read_header(folder / f.name, f.size), files, folder)]
        return ShardIndex(self._directory, shards, self._preferred)

    def _each_shards_keys(self, hash_cache: HashCache) -> Iterator[Array]:
        """Yield keys with their shard's number, from 1, once there are too many for headers."""
        rows, waiting = 0, list[Shard]()
        for shard in intact_shards(self._directory, hash_cache):
            self._files.append(shard.file)
            waiting.append(shard)
            if (rows := rows + len(shard.keys)) > MOST_INDEXED:
                self._headers = None
                for number, each in enumerate(waiting, len(self._files) - len(waiting) + 1):
                    rank = number if each.file.name in self._preferred else number + _NOT_PREFERRED
                    yield np.stack([each.keys, np.full_like(each.keys, rank)], 1)
                waiting = []
        if self._headers is not None:
            self._headers = waiting


class StoredRow(NamedTuple):
    """All that is needed to read one row of a feature's shard."""

    file: str
    start: int
    size: int
    length: int
    checksum: int


class RowReader:
    """A reader of a feature's rows. They are checked, since more will be made from them."""

    def __init__(self, directory: FeatureDirectory) -> None:
        self._directory = directory
        self._mapped: dict[str, pa.Buffer] = {}  # the shards that were read last

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self._directory,)

    def values(self, row: StoredRow) -> Array:
        return self._directory.decode(self.bytes_of(row), row.length)

    def bytes_of(self, row: StoredRow) -> memoryview:
        if (mapped := self._mapped.get(row.file)) is None:
            mapped = map_file(path := self._directory.folder / row.file)
            kept = thread_count(None) if is_url(path) else 1  # each thread may be at its own
            self._mapped = dict([*list(self._mapped.items())[-kept:], (row.file, mapped)])
        data = memoryview(mapped)[row.start : row.start + row.size]
        if hash64(data) != row.checksum:
            path = self._directory.folder / row.file
            raise DamagedError(path, "a row does not match its checksum")
        return data


class ShardIndex:
    """An index of every row in some shards. An *entry* is a row's number in it.

    Of rows with one key, it finds one in a shard whose name is `preferred`.
    """

    def __init__(
        self, directory: FeatureDirectory, shards: Sequence[Shard], preferred: Container[str] = ()
    ) -> None:
        self.directory = directory
        by_name = {shard.file.name: shard for shard in shards}
        self.shards = [by_name[name] for name in sorted(by_name)]
        sizes = [len(shard.keys) for shard in self.shards]
        self._starts = np.cumsum([0, *sizes])
        self.shard_numbers = np.repeat(np.arange(len(sizes)), sizes)
        self.lengths, self.samples = self._joined("lengths", "i8"), self._joined("samples", "i8")
        keys = self.keys()
        not_preferred = np.repeat([name not in preferred for name in sorted(by_name)], sizes)
        self._order = np.lexsort((not_preferred, keys))
        self._sorted_keys = keys[self._order]
        self._reader = RowReader(directory)

    def keys(self) -> Array:
        """Return each entry's key."""
        return self._joined("keys", "u8")

    @cached_property
    def checksums(self) -> Array:
        return self._joined("checksums", "u8")

    @cached_property
    def _bounds(self) -> Array:
        return self._joined("bounds", "i8")

    def find(self, keys: Array) -> Array:
        """Return each key's entry, or -1."""
        if not len(self._order):
            return np.full(len(keys), -1)
        at = np.minimum(np.searchsorted(self._sorted_keys, keys), len(self._order) - 1)
        return np.where(self._sorted_keys[at] == keys, self._order[at], -1)

    def find_one(self, key: int) -> int:
        return int(self.find(np.array([key], np.uint64))[0]) if self.shards else -1

    def spans(self, entries: Array) -> tuple[Array, Array]:
        """Return where these entries start in their shards, and their sizes, in bytes."""
        bounds = self._bounds
        firsts = entries + self.shard_numbers[entries]  # a shard has one more bound than rows
        return bounds[firsts], bounds[firsts + 1] - bounds[firsts]

    def read(self, entry: int) -> Array:
        return self.read_many(np.array([entry]))[0]

    def read_many(self, entries: Array) -> list[Array]:
        return list(map(self._reader.values, self.stored_rows(entries)))

    def stored_rows(self, entries: Array) -> list["StoredRow"]:
        """Describe entries for a worker, which then needs no index."""
        starts, sizes = self.spans(entries)
        files = (self.shards[number].file.name for number in self.shard_numbers[entries].tolist())
        columns = starts, sizes, self.lengths[entries], self.checksums[entries]
        return list(map(StoredRow, files, *(each.tolist() for each in columns)))

    def moments(self, entries: Array) -> Moments:
        """Summarise these entries. Only shards that are used in part are read."""
        uses = np.bincount(entries, minlength=len(self.lengths))
        parts = []
        for shard, start in zip(self.shards, self._starts, strict=False):
            counts = uses[start : start + len(shard.keys)]
            if not counts.any():
                continue
            if (counts == 1).all():
                parts.append(msgspec.json.decode(shard.moments, type=Moments))
                continue
            used = np.repeat(np.arange(len(counts)), counts)
            for first in range(0, len(used), len(counts)):  # no more at once than it holds
                rows = used[first : first + len(counts)]
                arrays = self.read_many(start + rows)
                skip = self.directory.skip_zeros
                parts.append(measure(np.concatenate(arrays), shard.lengths[rows], skip_zeros=skip))
        return merge(parts)

    def notices(self, entries: Array) -> Iterator[tuple[int, Notice]]:
        """Yield the notices of these entries, each with its position among them."""
        noticed = {
            int(start) + row: found
            for shard, start in zip(self.shards, self._starts, strict=False)
            for row, found in shard.notices.items()
        }
        for position in np.flatnonzero(np.isin(entries, list(noticed))).tolist():
            yield from ((position, notice) for notice in noticed[entries[position]])

    def compact(self, used: Array) -> tuple[list[Shard], list[Shard]]:
        """Return the shards that are worth keeping, and new ones with the rest's `used` entries."""
        folder, keys, sizes = self.directory.folder, self.keys(), self.spans(used)[1]
        ends = pairwise(np.searchsorted(self.shard_numbers[used], np.arange(len(self._starts))))
        writer = ShardWriter(self.directory)
        kept = []
        for shard, first, (start, end) in zip(self.shards, self._starts, ends, strict=False):
            if sizes[start:end].sum() >= (1 - _MOST_UNUSED) * (shard.bounds[-1] - shard.bounds[0]):
                kept.append(shard)
            elif not is_intact(folder / shard.file.name):
                raise DamagedError(folder / shard.file.name, "it does not match its checksum")
            else:
                own = used[start:end]
                for at, stored in zip(own.tolist(), self.stored_rows(own), strict=True):
                    notices = shard.notices.get(at - int(first), [])
                    data = np.frombuffer(self._reader.bytes_of(stored), np.uint8)
                    counts = int(self.lengths[at]), int(self.samples[at])
                    writer.add_bytes(int(keys[at]), data, *counts, notices)
        written = writer.finish()
        for path in (*(folder / shard.file.name for shard in written), folder):
            sync(path)
        return kept, written

    def _joined(self, field: str, dtype: str) -> Array:
        return np.concatenate([np.empty(0, dtype), *(getattr(s, field) for s in self.shards)])


def locate(
    shard_indexes: Mapping[str, ShardIndex], entries: Mapping[str, Array]
) -> tuple[dict[str, Array], pa.Table]:
    """Return the columns of the table of locations, and the table of shards."""
    locations: dict[str, Array] = {}
    shards: list[dict[str, Any]] = []
    for name, index in shard_indexes.items():
        used, numbers = np.unique(index.shard_numbers[entries[name]], return_inverse=True)
        locations[f"{name}_segment"] = (numbers + len(shards)).astype(np.uint32)
        locations[f"{name}_offset"], sizes = index.spans(entries[name])
        if index.directory.sizes_vary:
            locations[f"{name}_bytes"] = sizes
        locations[f"{name}_checksum"] = index.checksums[entries[name]]
        locations[f"{name}_key"] = index.keys()[entries[name]]
        files = (index.shards[number].file for number in used)
        fingerprint = index.directory.fingerprint
        shards += [{"fingerprint": fingerprint, "name": f.name, "size": f.size} for f in files]
    return locations, pa.Table.from_pylist(shards, SHARDS_SCHEMA)
