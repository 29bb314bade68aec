"""Shards, the files that hold a feature's values: writing them, and reading their headers."""

import io
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.clips import Clip, ClipReader
from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, VoxmillError
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._features.base import Context, StoredFeature
from voxmill._features.encodings import FULL_SCALE
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import (
    map_head,
    numbers,
    read_batch,
    write_and_map,
)
from voxmill._store.manifest import FEATURES, DamagedError, StoredFile
from voxmill._store.statistics import Moments, measure
from voxmill._text.notices import Notice

_FULL = 16 * 2**20  # the most bytes of values in a shard, unless it has only one row
_NOTICES = pa.list_(pa.struct({"kind": pa.string(), "item": pa.string()}))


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

    @property
    def sizes_vary(self) -> bool:
        """Whether a row's size in bytes does not follow from its length."""
        return self.encoding == "flac"

    @property
    def can_decode(self) -> bool:
        """Whether a row's bytes alone give its values."""
        return True

    def can_use(self, shard: "Shard") -> bool:
        """Say whether a shard in the folder has its rows in a form that this encoding allows."""
        return True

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

    def add(
        self,
        key: int,
        values: Array,
        samples: int,
        notices: list[Notice],
        origin: tuple[ClipReader, Clip] | None = None,
    ) -> None:
        """Add a row's values. `origin` is its clip, with a reader that can fetch it."""
        self.add_bytes(key, self._directory.encode(values), len(values), samples, notices)

    def add_bytes(
        self, key: int, data: Array, length: int, samples: int, notices: list[Notice]
    ) -> None:
        """Add a row that is encoded already."""
        if self._rows and self._rows[-1].end + len(data) > _FULL:
            self._flush()
        start = self._rows[-1].end if self._rows else 0
        if start + len(data) > len(self._buffer):  # which takes memory only as it fills
            self._buffer = np.empty(max(_FULL, len(data)), np.uint8)
        self._buffer[start : start + len(data)] = data
        self._rows.append(_Row(key, hash64(data), samples, length, notices, start + len(data)))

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
        if directory.sizes_vary:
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
