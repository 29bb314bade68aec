"""Corpora that are given as rows in Python, whose audio may be in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._audio.decoding import checked_mono
from voxmill._audio.streams import wav_bytes
from voxmill._base.errors import UsageError, VoxmillError
from voxmill._corpus.columns import Entry, interpret, records_of, role_of
from voxmill._corpus.corpus import (
    Corpus,
    CorpusPart,
    Row,
    join_parts,
    to_table,
)
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath, as_path
from voxmill._storage.reading import why_unreadable

_RATE_KEYS = ("sampling_rate", "sample_rate", "rate")


def paths_or_rows(corpus: Any) -> tuple[list[AnyPath], Iterable[Any]]:
    """Return a `CorpusSource`'s paths, which must exist, or else no paths and its rows.

    The second value stands for `corpus` from then on, since an iterator's first item is taken.
    """
    if isinstance(corpus, str | os.PathLike):
        corpus = [corpus]
    elif hasattr(corpus, "to_pylist"):  # PyArrow's table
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
    items = iter(corpus)
    if (first := next(items, None)) is None:
        raise UsageError("No corpus was given. Name a folder or a list of clips, or give rows.")
    if not isinstance(first, str | os.PathLike):
        return [], chain([first], items)
    paths = [as_path(path) for path in (first, *items)]
    for path in paths:
        reason = why_unreadable(path)
        if reason and not os.path.isdir(path):  # noqa: PTH112 - it never raises
            raise UsageError(f"{reason}. Restore it, or check the path.")
        if not path.exists():
            raise UsageError(f"There is no corpus at {path}. Check the path.")
    return paths, paths


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child that ends first
        with suppress(OSError):
            Path(name).unlink()


def read_rows(rows: Iterable[Any], search: Search, *, keeps_channels: bool) -> Corpus:
    root, needs_audio = search.top, search.needs_audio
    # Windows lets nobody else open it unless it is closed first, so `_remove` deletes it.
    spool = tempfile.NamedTemporaryFile(prefix="voxmill-", suffix=".tar", delete=False)  # noqa: SIM115
    weakref.finalize(spool, _remove, spool.name, os.getpid())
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
                spooled[at] = spool.tell(), spool.write(data)
            yield at + 1, row

    with spool:
        records = records_of("The iterable", entries())
        columns = interpret(records, needs_audio=needs_audio, roles=search.roles)
    for name in ("audio_member", "audio_offset", "audio_size"):
        columns[name] = [None] * len(columns["id"])
    for at, (offset, size) in spooled.items():
        columns["audio_file"][at] = spool.name
        columns["audio_member"][at] = f"row {at + 1}"
        columns["audio_offset"][at], columns["audio_size"][at] = offset, size
        columns["id_is_file_name"][at] &= columns["id"][at] == str(at)  # if it is only a number
    part = CorpusPart(root, to_table(columns), understood=records.understood)
    return replace(join_parts([part], layout="rows", paths=[]), spool=spool)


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
    """Samples become a WAV file, in one channel unless the row has a column that may choose one."""
    if isinstance(audio, bytes | bytearray | memoryview):
        return None, bytes(audio)
    name = None
    holder = audio if isinstance(audio, Mapping) else row
    rate: Any = next((holder[key] for key in _RATE_KEYS if key in holder), None)
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, rate = audio
    elif isinstance(audio, Mapping):  # Hugging Face's dictionary, decoded or not
        if "array" not in audio:
            return audio.get("path"), audio.get("bytes")
        name, audio = audio.get("path"), audio["array"]
    elif hasattr(audio, "get_all_samples"):  # its decoder
        audio, rate = audio["array"], audio["sampling_rate"]
    samples = checked_mono(audio, rate)
    if np.ndim(audio) == 2 and any(role_of(str(key)) == "channel" for key in row):
        samples = np.stack([checked_mono(each, rate) for each in np.asarray(audio).T], 1)
    return name, wav_bytes(samples, int(rate))
