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
from voxmill._corpus.corpus import Corpus, Part, join_parts, to_table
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


def read_iterable(rows: Iterable[Any], search: Search) -> Corpus:
    spool = Spool()
    held: dict[int, tuple[int, int]] = {}

    def entries() -> Iterator[tuple[int, dict[str, Any] | str]]:
        for at, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise UsageError(
                    f"Row {at + 1} is a {type(row).__name__}. Give paths, or rows such as "
                    '{"audio": "a.wav", "text": "Hello."}.'
                )
            entry = {
                key: value.item() if isinstance(value, np.generic) else value
                for key, value in row.items()
            }
            named = [
                key for key in entry if role_of(str(key)) == "audio" and entry[key] is not None
            ]
            key = next(
                (key for key in named if not isinstance(entry[key], str | os.PathLike)), None
            )
            try:
                name, data = _audio(entry.pop(key), entry) if key else (None, None)
            except VoxmillError as error:
                yield at + 1, f"its audio cannot be used: {str(error).rstrip('.')}"
                continue
            if data is not None:
                held[at] = spool.file.tell(), spool.file.write(data)
            if name or (data is not None and len(named) == 1):
                entry["audio_filepath"] = name or str(at)
            elif named:
                entry["audio_filepath"] = os.fspath(
                    entry.pop(next(k for k in named if k != key), "")
                )
            yield at + 1, entry

    with spool.file:
        columns = interpret(records_of("The iterable", entries()), needs_audio=search.needs_audio)
    columns |= {
        f"audio_{name}": [None] * len(columns["id"]) for name in ("member", "offset", "size")
    }
    for at, (offset, size) in held.items():
        columns["audio_member"][at], columns["audio_file"][at] = f"row {at + 1}", spool.name
        columns["audio_offset"][at], columns["audio_size"][at] = offset, size
        columns["id_is_file_name"][at] &= columns["id"][at] == str(at)  # if it is only a number
    corpus = join_parts([Part(search.root or Path(), to_table(columns))], layout="rows", paths=[])
    corpus = replace(corpus, spool=spool)
    return with_channels(corpus, [len(corpus.table)]) if search.needs_audio else corpus


def _audio(value: Any, row: Mapping[str, Any]) -> tuple[str | None, bytes | None]:
    """Return the name of a row's audio, if it has one, and its bytes, if they are given."""
    if isinstance(value, bytes | bytearray | memoryview):
        return None, bytes(value)
    if isinstance(value, tuple) and len(value) == 2:
        samples, rate = checked_mono(*value), value[1]
        if np.ndim(value[0]) == 2 and any(role_of(str(key)) == "channel" for key in row):
            samples = np.stack([checked_mono(each, rate) for each in np.asarray(value[0]).T], 1)
        return None, wav_bytes(samples, int(rate))
    if isinstance(value, Mapping) and "array" not in value:
        return value.get("path"), value.get("bytes")
    if isinstance(value, Mapping) or hasattr(value, "get_all_samples"):  # Hugging Face's forms
        name = value.get("path") if isinstance(value, Mapping) else None
        rate = _rate(value) if isinstance(value, Mapping) else value["sampling_rate"]
        return name, _audio((value["array"], rate), row)[1]
    return _audio((value, _rate(row)), row)


def _rate(holder: Mapping[str, Any]) -> Any:
    return next((holder[key] for key in _RATES if key in holder), None)
