"""Audio in the cells of Parquet and Arrow files: a file's bytes, or samples with their rate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._audio.decoding import checked_mono
from voxmill._audio.streams import MOST_CHANNELS, wav_bytes
from voxmill._base.errors import DataError, UsageError
from voxmill._storage.paths import AnyPath, as_path, is_url

RATE_KEYS = ("sampling_rate", "sample_rate", "rate")


def wav_of(samples: Any, rate: Any, *, keeps_channels: bool = True) -> bytes:
    """Return a WAV file of a caller's samples, of shape (n,) or (n, channels)."""
    audio = checked_mono(samples, rate)
    if keeps_channels and np.ndim(samples) == 2:
        audio = np.stack([checked_mono(each, rate) for each in np.asarray(samples).T], 1)
    return wav_bytes(audio, int(rate))


def time_major(samples: Any) -> Any:
    """Turn Hugging Face's (channels, n) into (n, channels)."""
    audio = np.asarray(samples)
    return audio.T if audio.ndim == 2 and len(audio) <= MOST_CHANNELS < audio.shape[1] else audio


def open_table(path: AnyPath) -> Any:
    """Open a Parquet or an Arrow file. One on a disk is mapped, so skipping a column is free."""
    return pa.PythonFile(path.open("rb"), "r") if is_url(path) else pa.memory_map(str(path))


def arrow_batches(file: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Return the schema and batches of an Arrow stream, as Hugging Face writes, or Arrow file."""
    file.seek(0)
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        stream = pa.ipc.open_stream(file)
        return stream.schema, iter(stream)
    whole = pa.ipc.open_file(file)
    return whole.schema, map(whole.get_batch, range(whole.num_record_batches))


class AudioColumn:
    """A table's column of audio, fetched a few rows at a time."""

    def __init__(self, path: str, column: str) -> None:
        import pyarrow.parquet as pq

        self.place = path, column
        self._file = open_table(as_path(path))
        self._parquet = None
        self._starts = np.zeros(1, int)  # of row groups. An Arrow file is read as one
        if self._file.read(4) == b"PAR1":
            source = self._file if is_url(path) else path
            self._parquet = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
            self._starts = np.cumsum([0, *(group.num_rows for group in groups)][:-1] or [0])
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch = pa.array([])
        self._first = 0  # the batch's first row
        self._group = -1  # the row group that `_batches` reads

    def cell(self, row: int) -> bytes:
        """Return a row's audio as a file."""
        path, column = self.place
        group = int(self._starts.searchsorted(row, "right")) - 1
        if group != self._group or row < self._first:
            if self._parquet is None:
                self._batches = arrow_batches(self._file)[1]
            else:
                self._batches = self._parquet.iter_batches(16, [group], [column], use_threads=False)
            self._batch, self._first, self._group = pa.array([]), int(self._starts[group]), group
        while not 0 <= row - self._first < len(self._batch):
            batch = next(self._batches, None)
            if batch is None or column not in batch.schema.names:
                raise DataError(
                    f"{path} has no row {row + 1} in a column {column!r}. Check the file"
                )
            self._first += len(self._batch)
            self._batch = batch.column(column)
            if row < self._first + len(batch):
                self._batch.validate(full=True)  # a damaged offset would end the process
        try:
            return _file_in(self._batch[row - self._first])
        except (UsageError, ValueError) as error:
            reason = str(error).rstrip(".")
            raise DataError(f"row {row + 1} in {path} cannot be used: {reason}") from None


def _file_in(cell: pa.Scalar) -> bytes:
    if isinstance(cell, pa.StructScalar) and cell.is_valid:
        fields = dict(cell.items())
        if "bytes" in fields and fields["bytes"].is_valid:
            cell = fields["bytes"]
        elif isinstance(fields.get("array"), pa.ListScalar) and fields["array"].is_valid:
            samples = fields["array"].values.to_numpy(zero_copy_only=False)
            rate = next((fields[key].as_py() for key in RATE_KEYS if key in fields), None)
            is_nested = samples.dtype == object
            return wav_of(time_major(np.stack(samples)) if is_nested else samples, rate)
    data = cell.as_py()
    return data if isinstance(data, bytes) else b""
