"""Shards, the files that hold a feature's values: writing them, and finding rows by their keys."""

import io
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, VoxmillError
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._base.threads import thread_count
from voxmill._features.base import Context, StoredFeature
from voxmill._features.encodings import FULL_SCALE
from voxmill._storage.folders import list_files
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.reading import in_parallel
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import (
    is_intact,
    is_whole,
    map_file,
    map_head,
    numbers,
    read_batch,
    write_and_map,
)
from voxmill._store.hash_cache import HashCache
from voxmill._store.manifest import FEATURES, OWN_PATH, DamagedError, StoredFile
from voxmill._store.statistics import Moments, measure, merge
from voxmill._text.notices import Notice

_FULL = 16 * 2**20  # the most bytes of values in a shard, unless it has only one row
_MOST_UNUSED = 0.1  # the share of a shard's values, beyond which it is worth rewriting
_NOTICES = pa.list_(pa.struct({"kind": pa.string(), "item": pa.string()}))
SHARDS_SCHEMA = pa.schema({"fingerprint": pa.string(), "name": pa.string(), "size": pa.int64()})


@dataclass(frozen=True)
class FeatureDirectory:
    """The folder of the shards with one fingerprint, and how their values are written as bytes."""

    store: AnyPath
    fingerprint: str
    dtype: str
    shape: tuple[int, ...]
    encoding: str = "plain"
    # Only writing needs the rest.
    has_statistics: bool = False
    skip_zeros: bool = False  # whether statistics leave zeros out
    rate: int = 0  # for the headers of FLAC

    @classmethod
    def of(
        cls, store: AnyPath, fingerprint: str, feature: StoredFeature, context: Context
    ) -> "FeatureDirectory":
        kind = feature.dtype, feature.shape(context), feature.encoding
        scalable = context.scalable.get(context.name_of(feature))
        skip_zeros = scalable is not None and scalable.zero_is_missing
        return cls(store, fingerprint, *kind, scalable is not None, skip_zeros, context.audio.rate)

    @property
    def folder(self) -> AnyPath:
        return self.store / FEATURES / self.fingerprint

    def path_of(self, name: str) -> str:
        """Return a shard's path within the store."""
        return f"{FEATURES}/{self.fingerprint}/{name}"

    @property
    def stored_dtype(self) -> str:
        return {"plain": self.dtype, "float16": "float16", "flac": "uint8"}[self.encoding]

    @property
    def step_bytes(self) -> int:
        """The size of one frame, sample or token, as it is stored. That of FLAC varies."""
        return np.dtype(self.stored_dtype).itemsize * math.prod(self.shape)

    def encode(self, values: Array) -> Array:
        """Return the bytes of one row's values, which are rounded already."""
        if self.encoding != "flac":
            return np.ascontiguousarray(values, self.stored_dtype).reshape(-1).view(np.uint8)
        import soundfile

        fits = self.rate < 2**16 or (self.rate % 10 == 0 and self.rate < 655_350)  # FLAC's header
        samples = (values * FULL_SCALE).astype(np.int16)
        file = io.BytesIO()
        soundfile.write(file, samples, self.rate if fits else 48_000, "PCM_16", format="FLAC")
        return np.frombuffer(file.getvalue(), np.uint8)

    def decode(self, data: Any, length: int) -> Array:
        """Return the values in one row's bytes, read-only. Plain ones are not copied."""
        try:
            if self.encoding == "flac":
                values, _ = decode(bytes(data), "its FLAC", trusted=True)
            else:
                values = np.ndarray((length, *self.shape), self.stored_dtype, data)
        except (DataError, TypeError, ValueError) as error:
            raise DamagedError(self.folder, str(error)) from None
        values = values.astype(self.dtype, copy=False)
        values.flags.writeable = False
        return values


@dataclass(frozen=True)
class Shard:
    """A shard's header: all that it says of its rows, apart from their values."""

    file: StoredFile
    keys: Array  # the hash of each row's sources
    checksums: Array
    bounds: Array  # of the rows, in bytes from the start of the file
    lengths: Array
    samples: Array
    notices: dict[int, list[Notice]]
    moments: bytes  # as JSON, which is smaller than what it decodes to

    @property
    def digest(self) -> str:
        """A hash of all this. The file has no checksum of its header alone."""
        arrays = (self.keys, self.checksums, self.bounds, self.lengths, self.samples)
        return fingerprint([*map(digest, arrays), list(self.notices.items()), self.moments])

    def intact_row(self, mapped: pa.Buffer, row: int) -> memoryview | None:
        """Return a row's bytes, if they match its checksum."""
        data = memoryview(mapped)[slice(*self.bounds[row : row + 2].tolist())]
        return data if hash64(data) == int(self.checksums[row]) else None


def read_header(path: AnyPath, size: int, mapped: pa.Buffer | None = None) -> Shard:
    """Describe a shard, touching none of its values."""
    try:
        if mapped is None:
            mapped = map_head(path, size, _start_of_values)
        table = pa.Table.from_batches([read_batch(mapped)])
        table.validate(full=True)
        values, notices = table["values"].chunk(0), table["notices"].chunk(0)
        steps = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1)
        noticed = enumerate(notices.to_pylist() if len(notices.values) else [])
        has_lengths = "length" in table.column_names
        return Shard(
            file=StoredFile(path.name, size),
            keys=numbers(table["key"]).copy(),
            checksums=numbers(table["checksum"]).copy(),
            bounds=_start_of_values(mapped) + steps * _item_bytes(values.type.value_type),
            lengths=numbers(table["length"]).copy() if has_lengths else np.diff(steps),
            samples=numbers(table["samples"]).copy(),
            notices={row: [Notice(**each) for each in found] for row, found in noticed if found},
            moments=table.schema.metadata[b"moments"],
        )
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except Exception as error:  # PyArrow answers damage with errors of every kind
        if isinstance(error, VoxmillError) or getattr(error, "errno", None):
            raise  # it could not be read at all
        raise DamagedError(path, f"it is not a shard: {error}") from None


def _start_of_values(mapped: pa.Buffer) -> int:
    return int(read_batch(mapped)["values"].buffers()[-1].address - mapped.address)


def _item_bytes(item: pa.DataType) -> int:
    if pa.types.is_fixed_size_list(item):
        return int(item.list_size * item.value_type.byte_width)
    return int(item.byte_width)


class _Row(NamedTuple):
    """A row in a writer's buffer."""

    key: int
    checksum: int
    samples: int
    length: int
    notices: list[Notice]
    end: int  # of its bytes


class ShardWriter:
    """A buffer of rows, which is written as a shard whenever it is full. It takes no lock."""

    def __init__(self, directory: FeatureDirectory) -> None:
        self._directory = directory
        self._written: list[Shard] = []
        self._rows: list[_Row] = []
        self._buffer = np.empty(0, np.uint8)

    def add(self, key: int, values: Array, samples: int, notices: list[Notice]) -> None:
        data = self._directory.encode(values)
        if self._rows and self._rows[-1].end + len(data) > _FULL:
            self._flush()
        start = self._rows[-1].end if self._rows else 0
        if start + len(data) > len(self._buffer):  # which takes memory only as it fills
            self._buffer = np.empty(max(_FULL, len(data)), np.uint8)
        self._buffer[start : start + len(data)] = data
        self._rows.append(_Row(key, hash64(data), samples, len(values), notices, start + len(data)))

    def finish(self) -> list[Shard]:
        """Write what is left, and return every shard that was written."""
        if self._rows:
            self._flush()
        return self._written

    def _flush(self) -> None:
        directory = self._directory
        keys, checksums, samples, lengths, notices, ends = zip(*self._rows, strict=True)
        values = self._buffer[: ends[-1]].view(directory.stored_dtype)
        items = _wrap(values)
        if directory.shape:
            items = pa.FixedSizeListArray.from_arrays(items, math.prod(directory.shape))
        bounds = _wrap(np.array([0, *ends], np.int64) // directory.step_bytes)
        moments = Moments()
        if directory.has_statistics:
            steps = values.reshape(-1, *directory.shape)
            moments = measure(steps, np.array(lengths), skip_zeros=directory.skip_zeros)
        columns = {
            "key": _wrap(np.array(keys, np.uint64)),
            "checksum": _wrap(np.array(checksums, np.uint64)),
            "samples": _wrap(np.array(samples, np.int64)),
        }
        if directory.encoding == "flac":
            columns["length"] = _wrap(np.array(lengths, np.int64))
        columns["notices"] = pa.array(notices, _NOTICES)
        columns["values"] = pa.LargeListArray.from_arrays(bounds, items)  # last, for `map_head`
        table = pa.table(columns, metadata={"moments": msgspec.json.encode(moments)})
        file, mapped = write_and_map(directory.folder, table)
        self._written.append(read_header(directory.folder / file.name, file.size, mapped))
        self._rows = []


def _wrap(values: Array) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def intact_shards(directory: FeatureDirectory, hash_cache: HashCache) -> list[Shard]:
    """Describe the shards that can be used. Those that the cache does not trust are read whole."""
    listed = list_files(directory.folder)

    def if_intact(name: str) -> Shard | None:
        file, info = directory.folder / name, listed[name]
        with suppress(DataError, FileNotFoundError):  # then its rows are computed again
            shard = read_header(file, info.size)
            if hash_cache.trusts(directory.path_of(name), info, shard.digest):
                return shard if is_whole(file, info.size) else None
            if is_intact(file):
                hash_cache.trust(directory.path_of(name), shard.digest)
                return shard
        return None

    names = [name for name in listed if OWN_PATH.fullmatch(directory.path_of(name))]
    return [each for each in in_parallel(if_intact, names, directory.folder) if each]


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
        self._mapped: dict[int, pa.Buffer] = {}  # the shards that were read last

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mapped": {}}

    def keys(self) -> Array:
        """Return each entry's key."""
        return self._joined("keys", "u8")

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
        bounds = self._joined("bounds", "i8")
        firsts = entries + self.shard_numbers[entries]  # a shard has one more bound than rows
        return bounds[firsts], bounds[firsts + 1] - bounds[firsts]

    def read(self, entry: int) -> Array:
        """Return an entry's values, which are checked, since more will be made from them."""
        number = int(self.shard_numbers[entry])
        shard, row = self.shards[number], entry - int(self._starts[number])
        path = self.directory.folder / shard.file.name
        if (mapped := self._mapped.get(number)) is None:
            mapped = map_file(path)
            kept = thread_count(None) if is_url(path) else 1  # each thread may be at its own
            self._mapped = dict([*list(self._mapped.items())[-kept:], (number, mapped)])
        if (data := shard.intact_row(mapped, row)) is None:
            raise DamagedError(path, "a row does not match its checksum")
        return self.directory.decode(data, shard.lengths[row])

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
                arrays = [self.read(start + row) for row in rows.tolist()]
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
                for at in used[start:end].tolist():
                    notices = shard.notices.get(at - int(first), [])
                    writer.add(int(keys[at]), self.read(at), int(self.samples[at]), notices)
        written = writer.finish()
        for path in (*(folder / shard.file.name for shard in written), folder):
            sync(path)
        return kept, written

    def _joined(self, field: str, dtype: str) -> Array:
        return np.concatenate([np.empty(0, dtype), *(getattr(s, field) for s in self.shards)])


def locate(
    shard_indexes: Mapping[str, ShardIndex], entries: Mapping[str, Array]
) -> tuple[dict[str, Array], list[dict[str, Any]]]:
    """Return the columns of the table of locations, and the rows of the table of shards."""
    locations: dict[str, Array] = {}
    shards: list[dict[str, Any]] = []
    for name, index in shard_indexes.items():
        used, numbers = np.unique(index.shard_numbers[entries[name]], return_inverse=True)
        locations[f"{name}_segment"] = (numbers + len(shards)).astype(np.uint32)
        locations[f"{name}_offset"], sizes = index.spans(entries[name])
        if index.directory.encoding == "flac":
            locations[f"{name}_bytes"] = sizes
        files = (index.shards[number].file for number in used)
        fingerprint = index.directory.fingerprint
        shards += [{"fingerprint": fingerprint, "name": f.name, "size": f.size} for f in files]
    return locations, shards
