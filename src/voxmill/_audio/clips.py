"""Where a row's audio is, and fetching it: from a file, an archive, a table or a command."""

import copy
import gzip
import io
import os
import re
import struct
import subprocess
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.containers import without_guessed_size
from voxmill._audio.decoding import Recording, decode
from voxmill._audio.streams import open_stream
from voxmill._audio.table_cells import AudioColumn, wav_of
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import hash64
from voxmill._base.threads import run_in_order
from voxmill._storage.paths import AnyPath, as_path, is_url, joined
from voxmill._storage.reading import look_up, open_unpacked, read_or_map
from voxmill.dsp._resample import resample

_FILE = "audio_file"
_AU_G722 = 24  # its number among AU's encodings
_AHEAD = 8  # files
_LARGEST_MEMBER = 2**31  # bytes


class Clip(NamedTuple):
    """Where an utterance's audio is. Each field is a corpus column, after the prefix "audio_"."""

    file: str | None = None
    command: str | None = None  # that writes the audio, in place of a file
    member: str | None = None  # its name in an archive, or its column in a Parquet or Arrow file
    offset: int | None = None  # its first byte in an archive, or its row in such a table
    size: int | None = None  # in bytes, in an archive
    start: float | None = None  # in seconds
    end: float | None = None
    channel: int | None = None  # from 0. Without one, they are averaged
    rate: int | None = (
        None  # to which it is resampled first, or that of an array in a Kaldi archive
    )

    @property
    def source(self) -> tuple[Any, ...]:
        """The fields that decide which bytes it is decoded from."""
        return self[:5]

    @property
    def cutting(self) -> tuple[Any, ...]:
        """The fields that decide the samples, given those bytes."""
        return self[5:]

    @property
    def name(self) -> str:
        """What errors call it."""
        if self.command:
            return f"the output of {self.command!r}"
        if self.member is None:
            return str(self.file) if self.offset is None else f"{self.file}:{self.offset}"
        if self.size is None:
            return f"row {(self.offset or 0) + 1} in {self.file}"
        return f"{self.member} in {self.file}"


class Header(NamedTuple):
    """What a file says of its audio."""

    rate: int
    channels: int
    seconds: float  # or 0, if it does not say


_TYPES = [pa.large_string()] * 3 + [pa.int64()] * 2 + [pa.float64()] * 2 + [pa.int64()] * 2
CLIP_COLUMNS = pa.schema(zip((f"audio_{field}" for field in Clip._fields), _TYPES, strict=True))


def clips_of(table: pa.Table) -> Iterator[Clip]:
    """Yield each row's clip. A table leaves out the columns that none of its rows uses."""
    present = [name for name in CLIP_COLUMNS.names if name in table.column_names]
    for batch in table.select(present).to_batches(2**14):
        cells = batch.to_pydict()
        nothing = [None] * len(batch)
        yield from map(Clip, *(cells.get(name, nothing) for name in CLIP_COLUMNS.names))


def clip_paths(table: pa.Table, names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a path for each clip, from the corpus's root, that tells it from others of its name.

    It is the file, and then any member, channel, or name of a segment or a table's row. `table`
    has a corpus's or an index's `audio_` columns.
    """

    def has(name: str) -> Any:
        return pc.is_valid(table[name]) if name in table.column_names else pa.scalar(False)

    def extended(paths: Any, where: Any, mark: str, more: Any) -> Any:
        longer = pc.binary_join_element_wise(paths, more, pa.scalar(mark, pa.large_string()))
        return pc.if_else(where, longer, paths)

    paths = table["audio_file"]
    is_part = pc.or_(has("audio_start"), pc.and_not(has("audio_offset"), has("audio_size")))
    if "audio_member" in table.column_names:
        paths = extended(paths, has("audio_size"), "/", table["audio_member"])
        stems = pc.replace_substring_regex(table["audio_member"], r".*/|\.[^./]*$", "")
        is_own = pc.and_(has("audio_size"), pc.equal(stems, names).fill_null(False))
        is_part = pc.and_not(is_part, is_own)  # a row that has its member's name is its only one
    if "audio_channel" in table.column_names:
        channels = pc.fill_null(table["audio_channel"], 0)
        is_later = pc.and_not(pc.greater(channels, 0), is_part)
        paths = extended(paths, is_later, "#", channels.cast(pa.large_string()))
    return extended(paths, is_part, "/", names)


def reading_order(table: pa.Table, rows: Array) -> tuple[Array, Array]:
    """Order rows so that each recording is read once, from its start.

    Also returns each one's group, and those never fall. A group's rows should go to one reader.
    """
    if not any(name in table.column_names for name in CLIP_COLUMNS.names[1:]):
        return rows, np.arange(len(rows))
    groups: dict[tuple[Any, ...], int] = {}
    keys = []
    for clip in clips_of(table.take(rows)):
        # Only a plain tar file is as quick to read in any order.
        in_tar = clip.size is not None and str(clip.file).lower().endswith(".tar")
        is_sequential = clip.member and not in_tar
        group = groups.setdefault((clip.file,) if is_sequential else clip.source, len(groups))
        keys.append((clip.start or 0, clip.offset or 0, group))
    columns = np.array(keys, np.float64).reshape(-1, 3).T
    order = np.lexsort(columns)
    return rows[order], columns[2][order]


class ClipReader:
    """A reader of clips for one thread, which keeps the last one's source and its place in it.

    Of the clips that are `expected`, in order, those in object storage are fetched ahead.
    """

    def __init__(self, root: AnyPath, expected: Iterable[Clip] = ()) -> None:
        whole = (c.file for c in expected if c.file and c.offset is None and c.start is None)
        remote = [name for name in dict.fromkeys(whole) if is_url(joined(root, name))]
        self._awaited = set(remote)
        self._downloads = run_in_order(self._download, remote, threads=_AHEAD, ahead=_AHEAD)
        self._root = root
        self._source: tuple[Any, ...] = ()
        self._data: Bytes | DataError = b""
        self._hash: int | None = None
        self._recording: Recording | None = None
        self._span: tuple[Clip, tuple[Array, int]] | None = None  # the last that was cut from it
        self._archive: tuple[str, io.BufferedIOBase] | None = None
        self._table: AudioColumn | None = None

    def close(self) -> None:
        self._downloads.close()
        if self._archive is not None:
            self._archive[1].close()
        self._archive = self._table = self._recording = self._span = None
        self._source = ()
        self._data = b""

    def hash(self, clip: Clip, seed: int) -> int:
        """Return a hash of all that decides a clip's samples."""
        data = self.fetch(clip)
        if self._hash is None:
            self._hash = hash64(data, seed)
        whole = clip.cutting == (None,) * 4
        return self._hash if whole else hash64(repr(clip.cutting), self._hash)

    def decode(self, clip: Clip) -> tuple[Array, int]:
        """Return a clip's samples, as one channel of floats, and their rate."""
        data = self.fetch(clip)
        if clip.start is None:
            samples, rate = decode(data, clip.name, clip.channel)
        elif self._span and self._span[0] == clip:
            samples, rate = self._span[1]
        else:
            if self._recording is None:
                self._recording = Recording(data, clip.name)
            samples, rate = self._recording.cut(clip.start, clip.end, clip.channel)
            self._span = clip, (samples, rate)
        return (resample(samples, rate, clip.rate), clip.rate) if clip.rate else (samples, rate)

    def header(self, clip: Clip) -> Header:
        """Describe a clip's source, reading only its start where that will do."""
        import soundfile

        if clip.file and clip.offset is None:
            path = joined(self._root, clip.file)
            with suppress(OSError, soundfile.SoundFileError, TypeError), ExitStack() as stack:
                if is_url(path):
                    found = soundfile.info(stack.enter_context(as_path(path).open("rb")))
                else:
                    found = soundfile.info(look_up(self._root, _FILE, clip.file)[0])
                return Header(found.samplerate, found.channels, found.duration)
        stream = open_stream(self.fetch(clip))
        return Header(stream.rate, stream.channels, (stream.stated_length or 0) / stream.rate)

    @property
    def channels(self) -> int:
        """The number of channels in the recording that a segment was last decoded from."""
        assert self._recording is not None
        return self._recording.channels

    def fetch(self, clip: Clip) -> Bytes:
        """Return the bytes that a clip is decoded from, which are kept until the next source."""
        if clip.source != self._source:
            self._source = clip.source
            self._hash = self._recording = self._span = None
            try:
                self._data = _with_header(self._read(clip), clip)
            except DataError as error:
                self._data = error
            except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
                self._archive = self._table = None
                self._data = DataError(f"{clip.name} cannot be read ({error}). Fetch it again")
        if isinstance(self._data, DataError):
            raise DataError(str(self._data))
        return self._data

    def hold(self, clip: Clip, data: Bytes) -> None:
        """Take the bytes of a clip's source, which were fetched in some other way."""
        self._source, self._data = clip.source, _with_header(data, clip)
        self._hash = self._recording = self._span = None

    def holding(self) -> "ClipReader":
        """Return a reader that still has the last clip when this one goes on. Never close it."""
        return copy.copy(self)

    def is_unpacking(self, clip: Clip) -> bool:
        """Say whether a clip is in the archive that is open, and that proved to be gzipped."""
        if self._archive is None or self._archive[0] != joined(self._root, str(clip.file)):
            return False
        return isinstance(self._archive[1], gzip.GzipFile)

    def _read(self, clip: Clip) -> Bytes:
        if clip.command:
            return _run_command(clip.command, self._root)
        if clip.offset is None:
            if clip.file in self._awaited:
                for name, data in self._downloads:
                    self._awaited.remove(name)
                    if name == clip.file:
                        return data or read_or_map(self._root, _FILE, name)
            return read_or_map(self._root, _FILE, clip.file)
        path = joined(self._root, str(clip.file))
        if not is_url(path):
            look_up(self._root, _FILE, clip.file)
        if clip.member is not None and clip.size is None:
            if self._table is None or self._table.place != (path, clip.member):
                self._table = AudioColumn(path, clip.member)
            return self._table.cell(clip.offset)
        if self._archive is None or self._archive[0] != path:
            if self._archive is not None:
                self._archive[1].close()
            self._archive = path, open_unpacked(as_path(path))
        file = self._archive[1]
        file.seek(clip.offset)
        if clip.size is None:
            return _read_ark_entry(file, clip)
        return _read_exactly(file, clip.size, clip)

    def _download(self, name: str) -> tuple[str, Bytes | None]:
        with suppress(DataError):  # it is raised again when its clip is read
            return name, read_or_map(self._root, _FILE, name)
        return name, None


def _with_header(data: Bytes, clip: Clip) -> Bytes:
    """Make an AU file of raw G.722, which only its ending shows, and which is mono at 16 kHz."""
    is_raw = (clip.member or clip.file or "").lower().endswith(".g722") and not clip.command
    if is_raw and bytes(data[:4]) not in (b"", b"RIFF", b".snd"):
        return struct.pack(">4s5I", b".snd", 24, len(data), _AU_G722, 16_000, 1) + bytes(data)
    return data


def _read_exactly(file: io.BufferedIOBase, size: int, clip: Clip) -> bytes:
    if not 0 <= size <= _LARGEST_MEMBER:
        raise DataError(f"{clip.name} is said to have {size:,} bytes, which is over the limit")
    if len(data := file.read(size)) < size:
        raise DataError(f"{clip.name} is cut short. Fetch the archive again")
    return data


def _read_ark_entry(file: io.BufferedIOBase, clip: Clip) -> bytes:
    """Read on in a Kaldi archive: a WAV file, or one of kaldiio's marks, a length and a file."""
    mark = _read_exactly(file, 3, clip)
    if mark == b"RIF":
        start = mark + _read_exactly(file, 5, clip)
        return start + _read_exactly(file, int.from_bytes(start[4:], "little"), clip)
    if mark != b"NPY" and mark + file.read(2) != b"AUDIO":
        held = {b"PK": "a pickle, which could run code", b"\0B": "a matrix, as features are"}
        raise DataError(
            f"{clip.name} is {held.get(mark[:2], 'not the start of a clip')}. Check the offset, "
            "or write the archive again with kaldiio's write_function='soundfile'"
        )
    length = _read_exactly(file, _read_exactly(file, 1, clip)[0], clip)
    data = _read_exactly(file, int.from_bytes(length, "little"), clip)
    if mark != b"NPY":
        return data
    if not clip.rate:
        raise DataError(
            f"{clip.name} is a NumPy array, which has no sampling rate. Beside wav.scp, add a "
            "file utt2fs with lines such as 'utterance 16000'"
        )
    try:
        return wav_of(np.load(io.BytesIO(data), allow_pickle=False), clip.rate)
    except (UsageError, ValueError) as error:
        raise DataError(f"{clip.name} cannot be used: {str(error).rstrip('.')}") from None


def _run_command(command: str, folder: AnyPath) -> bytes:
    """Run a command that the user has allowed in a shell, as Kaldi would, and return its output."""
    shell = ["bash", "-o", "pipefail", "-c"] if os.name == "posix" else ["bash", "-c"]
    cwd = None if is_url(folder) else folder
    done = subprocess.run([*shell, command], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        status = done.returncode
        raise DataError(f"the command {command!r} ended with status {status} ({said}). Fix it")
    earlier, _, last = command.rpartition("|")
    if re.search(r"\bsox\s", last) and (earlier or b"Premature EOF" not in done.stderr):
        return without_guessed_size(done.stdout)
    return done.stdout
