"""Rows given in Python. Audio that they hold is moved out of memory, to a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._audio.decoding import checked_mono
from voxmill._audio.streams import wav_bytes
from voxmill._base.errors import UsageError, VoxmillError
from voxmill._corpus.channels import with_channels
from voxmill._corpus.columns import interpret, records_of, role_of
from voxmill._corpus.corpus import Corpus, Part, Row, join_parts, to_table
from voxmill._corpus.json_files import Entry
from voxmill._corpus.locate import Search

_RATES = ("sampling_rate", "sample_rate", "rate")


class Spool:
    """A temporary file that lasts as long as this object, and is closed before it is read.

    Windows lets nobody else open a `NamedTemporaryFile`.
    """

    def __init__(self) -> None:
        descriptor, self.name = tempfile.mkstemp(prefix="voxmill-", suffix=".tar")
        self.file = os.fdopen(descriptor, "wb")
        weakref.finalize(self, _remove, self.name, os.getpid())

    def tell(self) -> int:
        """Return how many bytes were written."""
        return Path(self.name).stat().st_size


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child that ends first
        with suppress(OSError):
            Path(name).unlink()


def as_iterable(corpus: Any) -> Any:
    """Return a table's rows, a dataset that leaves its audio undecoded, or the iterable itself."""
    if hasattr(corpus, "to_pylist"):  # PyArrow's table
        corpus = corpus.to_pylist()
    elif hasattr(corpus, "iterrows"):  # pandas's
        corpus = corpus.to_dict("records")
    elif isinstance(corpus, Mapping):
        raise UsageError("The corpus is a mapping. Give one of its splits, or an iterable of rows.")
    elif hasattr(corpus, "cast_column"):  # Hugging Face's, whose own decoding needs FFmpeg
        for name, kind in (corpus.features or {}).items():
            if type(kind).__name__ == "Audio" and kind.decode:
                corpus = corpus.cast_column(name, type(kind)(decode=False))
    elif not isinstance(corpus, Iterable) and not hasattr(corpus, "__getitem__"):
        raise UsageError(f"The corpus is {corpus!r}. Give a path, several, or an iterable of rows.")
    return corpus


def read_iterable(rows: Iterable[Any], search: Search) -> Corpus:
    spool = Spool()
    spooled: dict[int, tuple[int, int]] = {}  # each row's offset and size there

    def entries() -> Iterator[Entry]:
        for at, given in enumerate(rows):
            if not isinstance(given, Mapping):
                raise UsageError(
                    f"Row {at + 1} is a {type(given).__name__}. Give paths, or rows such as "
                    '{"audio": "a.wav", "text": "Hello."}.'
                )
            row = {key: v.item() if isinstance(v, np.generic) else v for key, v in given.items()}
            try:
                data = _take_audio(row, number=at)
            except VoxmillError as error:
                yield at + 1, f"its audio cannot be used: {str(error).rstrip('.')}"
                continue
            if data is not None:
                spooled[at] = spool.file.tell(), spool.file.write(data)
            yield at + 1, row

    with spool.file:
        columns = interpret(records_of("The iterable", entries()), needs_audio=search.needs_audio)
    for name in ("audio_member", "audio_offset", "audio_size"):
        columns[name] = [None] * len(columns["id"])
    for at, (offset, size) in spooled.items():
        columns["audio_file"][at] = spool.name
        columns["audio_member"][at] = f"row {at + 1}"
        columns["audio_offset"][at], columns["audio_size"][at] = offset, size
        columns["id_is_file_name"][at] &= columns["id"][at] == str(at)  # if it is only a number
    corpus = join_parts([Part(search.root or Path(), to_table(columns))], layout="rows", paths=[])
    corpus = replace(corpus, spool=spool, listings=search.folders)
    return with_channels(corpus, [len(corpus.table)]) if search.needs_audio else corpus


def _take_audio(row: Row, number: int) -> bytes | None:
    """Replace a row's audio by its path, name or number, and return its bytes if they are given."""
    keys = [key for key in row if role_of(str(key)) == "audio" and row[key] is not None]
    held = next((key for key in keys if not isinstance(row[key], str | os.PathLike)), None)
    name, data = _name_and_bytes(row.pop(held), row) if held else (None, None)
    others = [key for key in keys if key != held]
    if name:
        row["audio_filepath"] = name
    elif others:
        row["audio_filepath"] = os.fspath(row.pop(others[0]))
    elif data is not None:
        row["audio_filepath"] = str(number)
    return data


def _name_and_bytes(audio: Any, row: Row) -> tuple[str | None, bytes | None]:
    if isinstance(audio, bytes | bytearray | memoryview):
        return None, bytes(audio)
    if isinstance(audio, tuple) and len(audio) == 2:
        return None, _as_wav(audio[0], audio[1], row)
    if isinstance(audio, Mapping):  # Hugging Face's dictionary, decoded or not
        data = (
            _as_wav(audio["array"], _rate(audio), row) if "array" in audio else audio.get("bytes")
        )
        return audio.get("path"), data
    if hasattr(audio, "get_all_samples"):  # its decoder
        return None, _as_wav(audio["array"], audio["sampling_rate"], row)
    return None, _as_wav(audio, _rate(row), row)


def _as_wav(given: Any, rate: Any, row: Row) -> bytes:
    """Channels are mixed, unless the row has a column that may choose one."""
    samples = checked_mono(given, rate)
    if np.ndim(given) == 2 and any(role_of(str(key)) == "channel" for key in row):
        samples = np.stack([checked_mono(each, rate) for each in np.asarray(given).T], 1)
    return wav_bytes(samples, int(rate))


def _rate(holder: Mapping[str, Any]) -> Any:
    return next((holder[key] for key in _RATES if key in holder), None)
