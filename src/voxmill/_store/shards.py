"""Shards, the files that hold a feature's values: writing them, and reading their headers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._audio.clips import Clip, ClipReader
from voxmill._audio.decoding import decode
from voxmill._audio.lossless import file_of, fits_flac, flac_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._features.base import AUDIO, Context, StoredFeature
from voxmill._features.encodings import FROM_CLIP, FULL_SCALE
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import (
    map_head,
    numbers,
    read_batch,
    write_and_map,
)
from voxmill._store.manifest import FEATURES, DamagedError, StoredFile
from voxmill._store.statistics import Moments, measure, merge
from voxmill._text.notices import Notice
from voxmill.dsp._packing import pack, unpack

_FULL = 16 * 2**20  # the most bytes of values in a shard, unless it has only one row
_MEASURED_TOGETHER = 16  # rows, of those that must be decoded first
_NOTICES = pa.list_(pa.struct({"kind": pa.string(), "item": pa.string()}))


def audio_hash(reader: ClipReader, clip: Clip) -> int:
    """Hash a clip, as `source_hash` does any other source. It is the key of a row of audio."""
    return reader.hash(clip, hash64(AUDIO)) or 1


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
    channel: int | None = None  # the recipe's
    packing_step: float = 0

    @classmethod
    def of(
        cls, store: AnyPath, fingerprint: str, feature: StoredFeature, context: Context
    ) -> "FeatureDirectory":
        kind = feature.dtype, feature.shape(context), feature.encoding
        scalable = context.scalable.get(context.name_of(feature))
        skip_zeros = scalable is not None and scalable.zero_is_missing
        writing = context.audio.rate, context.audio.channel, feature.packing_step
        return cls(store, fingerprint, *kind, scalable is not None, skip_zeros, *writing)

    @property
    def folder(self) -> AnyPath:
        return self.store / FEATURES / self.fingerprint

    def path_of(self, name: str) -> str:
        """Return a shard's path within the store."""
        return f"{FEATURES}/{self.fingerprint}/{name}"

    @property
    def stored_dtype(self) -> str:
        return {"plain": self.dtype, "float16": "float16"}.get(self.encoding, "uint8")

    @property
    def step_bytes(self) -> int:
        """The size of one frame, sample or token, as it is stored, or 1 if `sizes_vary`."""
        if self.sizes_vary:
            return 1
        return np.dtype(self.stored_dtype).itemsize * math.prod(self.shape)

    @property
    def sizes_vary(self) -> bool:
        """Whether a row's size in bytes does not follow from its length."""
        return self.encoding not in ("plain", "float16")

    @property
    def can_decode(self) -> bool:
        """Whether a row's bytes alone give its values."""
        return self.encoding not in FROM_CLIP

    def can_use(self, shard: "Shard") -> bool:
        """Say whether a shard in the folder has its rows in a form that this encoding allows.

        The encodings that lose nothing share a fingerprint, and so a folder.
        """
        if self.encoding == "auto":
            return shard.encoding in ("", "auto")
        return shard.encoding == self.label

    @property
    def label(self) -> str:
        """What its shards say of their encoding, where the fingerprint does not."""
        return self.encoding if self.encoding in FROM_CLIP else ""

    def encode(self, values: Array) -> Array:
        """Return the bytes of one row's values, which are rounded already."""
        if self.encoding == "packed":
            return pack(values, self.packing_step)
        if self.encoding == "flac":
            rate = self.rate if fits_flac(self.rate) else 48_000
            return np.frombuffer(flac_bytes(values * FULL_SCALE, rate), np.uint8)
        dtype = "float16" if self.encoding == "float16" else self.dtype
        return np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8)

    def encode_clip(self, key: int, values: Array, reader: ClipReader, clip: Clip) -> Array:
        """Return the bytes of a row that may be kept as its clip. Its size shows if it is plain."""
        if self.encoding == "link":
            if reader.is_unpacking(clip):
                raise UsageError(
                    f"{clip.file} is gzipped, so training could not read {clip.name} in place. "
                    "Unpack it, or set stored_as=source in place of link."
                )
            return np.empty(0, np.uint8)
        plain = self.encode(values)
        with suppress(DataError):  # a clip that is fetched again may be gone, or have changed
            if audio_hash(reader, clip) == key:
                kept = np.frombuffer(file_of(reader, clip, self.channel), np.uint8)
                if len(kept) < len(plain) or (self.encoding == "source" and len(kept) > len(plain)):
                    return kept
        return plain

    def decode(self, data: Any, length: int, room: Array | None = None) -> Array:
        """Return the values in one row's bytes, read-only. Plain ones are not copied.

        Packed ones are written to `room`, if that is given.
        """
        try:
            if self.encoding == "flac":
                values, _ = decode(bytes(data), "its FLAC", trusted=True)
            elif self.encoding == "packed":
                values = unpack(data, length, math.prod(self.shape), room)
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
    encoding: str = ""  # the `label` of the directory that wrote it

    @property
    def digest(self) -> str:
        """A hash of all this. The file has no checksum of its header alone."""
        arrays = (self.keys, self.checksums, self.bounds, self.lengths, self.samples)
        rest = [list(self.notices.items()), self.moments, *filter(None, [self.encoding])]
        return fingerprint([*map(digest, arrays), *rest])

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
            encoding=table.schema.metadata.get(b"encoding", b"").decode(),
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
        if origin and self._directory.encoding in FROM_CLIP:
            data = self._directory.encode_clip(key, values, *origin)
        else:
            data = self._directory.encode(values)
        self.add_bytes(key, data, len(values), samples, notices)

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
        if directory.shape and not directory.sizes_vary:
            items = pa.FixedSizeListArray.from_arrays(items, math.prod(directory.shape))
        bounds = _wrap(np.array([0, *ends], np.int64) // directory.step_bytes)
        moments = self._measure(values, lengths, ends) if directory.has_statistics else Moments()
        columns = {
            "key": _wrap(np.array(keys, np.uint64)),
            "checksum": _wrap(np.array(checksums, np.uint64)),
            "samples": _wrap(np.array(samples, np.int64)),
        }
        if directory.sizes_vary:
            columns["length"] = _wrap(np.array(lengths, np.int64))
        columns["notices"] = pa.array(notices, _NOTICES)
        columns["values"] = pa.LargeListArray.from_arrays(bounds, items)  # last, for `map_head`
        metadata = {"moments": msgspec.json.encode(moments)}
        if directory.label:
            metadata["encoding"] = directory.label.encode()
        table = pa.table(columns, metadata=metadata)
        file, mapped = write_and_map(directory.folder, table)
        self._written.append(read_header(directory.folder / file.name, file.size, mapped))
        self._rows = []

    def _measure(self, stored: Array, lengths: Sequence[int], ends: Sequence[int]) -> Moments:
        directory, skip = self._directory, self._directory.skip_zeros
        if not directory.sizes_vary:
            return measure(stored.reshape(-1, *directory.shape), np.array(lengths), skip_zeros=skip)
        rows, parts = np.split(stored, ends[:-1]), []
        for at in range(0, len(rows), _MEASURED_TOGETHER):
            own = slice(at, at + _MEASURED_TOGETHER)
            values = np.concatenate(list(map(directory.decode, rows[own], lengths[own])))
            parts.append(measure(values, np.array(lengths[own]), skip_zeros=skip))
        return merge(parts)


def _wrap(values: Array) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
