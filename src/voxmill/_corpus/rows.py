"""Corpora that are given as rows in Python, whose audio may be in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip
from voxmill._audio.table_cells import RATE_KEYS, time_major, wav_of
from voxmill._base.errors import UsageError, VoxmillError
from voxmill._corpus import embedded
from voxmill._corpus.audio_names import stem_of
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import (
    Columns,
    Corpus,
    CorpusPart,
    Row,
    join_parts,
    to_table,
    with_column,
)
from voxmill._corpus.hugging_face import dataset_rows, is_dataset, schema_of
from voxmill._corpus.json_files import Entry
from voxmill._corpus.locate import Search
from voxmill._corpus.records import records_of
from voxmill._corpus.roles import role_of
from voxmill._storage.paths import AnyPath, expand_braces
from voxmill._storage.reading import why_unreadable

_PLAIN = frozenset([str, int, bool, bytes, dict, list, tuple, type(None)])


def paths_or_rows(corpus: Any) -> tuple[list[AnyPath], Iterable[Any]]:
    """Return a `CorpusSource`'s paths, which must exist, or else no paths and its rows.

    The second value stands for `corpus` from then on, since an iterator's first item is taken.
    """
    if isinstance(corpus, str | os.PathLike):
        corpus = [corpus]
    elif isinstance(corpus, pa.Table) and len(corpus):
        return [], corpus
    elif hasattr(corpus, "to_pylist"):  # PyArrow's other containers
        corpus = corpus.to_pylist()
    elif hasattr(corpus, "iterrows"):  # pandas's
        corpus = corpus.to_dict("records")
    elif isinstance(corpus, Mapping):
        raise UsageError("The corpus is a mapping. Give one of its splits, or an iterable of rows.")
    elif is_dataset(corpus):
        return [], corpus
    elif not isinstance(corpus, Iterable) and not hasattr(corpus, "__getitem__"):
        raise UsageError(f"The corpus is {corpus!r}. Give a path, several, or an iterable of rows.")
    items = iter(corpus)
    if (first := next(items, None)) is None:
        raise UsageError("No corpus was given. Name a folder or a list of clips, or give rows.")
    if isinstance(first, pa.Table):
        return [], [first, *items]
    if not isinstance(first, str | os.PathLike):
        return [], chain([first], items)
    paths = [path for each in (first, *items) for path in expand_braces(each)]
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
    """Make a corpus of rows, or of several tables, each of which has its own root.

    With `keeps_channels`, a channel of samples may be chosen later.
    """
    tables = rows if isinstance(rows, list) and isinstance(rows[0], pa.Table) else [rows]
    # Windows lets nobody else open it unless it is closed first, so `_remove` deletes it.
    spool = tempfile.NamedTemporaryFile(prefix="voxmill-", suffix=".tar", delete=False)  # noqa: SIM115
    weakref.finalize(spool, _remove, spool.name, os.getpid())
    parts: list[CorpusPart] = []
    has_held = False
    with spool:
        for number, table in enumerate(tables, 1):
            origin = f"Table {number}" if len(tables) > 1 else "The iterable"
            first = sum(len(part.table) for part in parts)
            part, holds = _read_part(table, origin, first, search, spool, keeps_channels)
            parts.append(_as_one_of_several(part) if len(tables) > 1 else part)
            has_held |= holds
    corpus = join_parts(parts, layout="rows", paths=[])
    if has_held:  # a folder of caches says nothing of who speaks
        corpus = replace(corpus, locations=[each._replace(folder="") for each in corpus.locations])
    return replace(corpus, spool=spool)


def _as_one_of_several(part: CorpusPart) -> CorpusPart:
    """Let go of what a store made up, which another's may share: its ids, and speakers' numbers."""
    table = part.table
    stems = [file and stem_of(file) for file in table["audio_file"].to_pylist()]
    is_stem = pc.equal(table["id"], pa.array(stems, table["id"].type)).fill_null(False)
    is_number = pc.equal(table["speaker"], table["speaker_id"].cast(table["speaker"].type))
    table = with_column(table, "id_is_file_name", pc.or_(table["id_is_file_name"], is_stem))
    table = with_column(table, "speaker_id", pc.if_else(is_number, table["speaker_id"], None))
    return part._replace(table=table)


def _read_part(
    rows: Any, origin: str, first: int, search: Search, spool: IO[bytes], keeps_channels: bool
) -> tuple[CorpusPart, bool]:
    """Read rows that follow `first` others, and say whether any came with its audio."""
    schema, roles = pa.schema([]), search.roles
    named = roles.headers.get("audio")
    root = search.top
    if isinstance(rows, pa.Table):
        places = rows.select([n for n in rows.column_names if n.startswith(("audio_", "seconds"))])
        root = search.root or embedded.stated_root(rows.schema, places.to_pydict()) or root
        rows = rows.to_pylist()
    elif is_dataset(rows):
        schema = schema_of(rows)
        audio = embedded.audio_column(schema, roles)
        rows, named = dataset_rows(rows, audio), named or (audio and audio.name)
    held: dict[int, tuple[Any, ...]] = {}  # the `Clip.source` of each row that came with its audio
    sources: dict[str, None] = {}  # the keys that had audio
    keeps_channels |= "channel" in roles.headers

    def entries() -> Iterator[Entry]:
        for at, given in enumerate(rows):
            if not isinstance(given, dict | Mapping):
                raise UsageError(
                    f"Row {at + 1} is a {type(given).__name__}. Give paths, or rows such as "
                    '{"audio": "a.wav", "text": "Hello."}.'
                )
            row = {key: v if type(v) in _PLAIN else _value_of(v) for key, v in given.items()}
            key = _audio_key(row, named)
            try:
                data = None if key is None else _take_audio(row, key, first + at, keeps_channels)
            except VoxmillError as error:
                yield at + 1, f"its audio cannot be used: {str(error).rstrip('.')}"
                continue
            if isinstance(data, Clip):
                held[at] = data.source
            elif data is not None:
                name = f"row {first + at + 1}"
                held[at] = spool.name, None, name, spool.tell(), spool.write(data)
            if key is not None:
                sources[key] = None
            yield at + 1, row

    records = records_of(origin, entries())
    if sources:
        roles = embedded.without_audio_role(roles)
    columns = interpret(records, needs_audio=search.needs_audio, roles=roles)
    embedded.name_classes(columns, records, schema)
    _place_held(columns, held, first)
    if sources:
        records.understood["audio"] = f"column {next(iter(sources))!r}"
    table = to_table(columns)
    classes = embedded.classes_in(table, schema)
    return CorpusPart(root, table, understood=records.understood, classes=classes), bool(held)


def _place_held(columns: Columns, held: Mapping[int, tuple[Any, ...]], first: int) -> None:
    """Point rows at their audio. A clip's own name counts as a stated id."""
    if not held:
        return
    embedded.rename_namesakes(columns, held)
    ids, files = columns["id"], columns["audio_file"]
    members, offsets, sizes = (
        columns.setdefault(f"audio_{name}", [None] * len(ids))
        for name in ("member", "offset", "size")
    )
    for at, source in held.items():
        is_number = ids[at] == str(first + at)
        columns["id_is_file_name"][at] &= is_number or ids[at] != stem_of(files[at] or "")
        files[at], _, members[at], offsets[at], sizes[at] = source


def _value_of(value: Any) -> Any:
    """Return the plain value of a framework's scalar, and None for pandas's gap."""
    if getattr(value, "shape", None) == ():
        value = value.item() if hasattr(value, "item") else np.asarray(value).item()
        if isinstance(value, bytes):  # as TensorFlow's strings are
            with suppress(UnicodeError):
                return value.decode()
    return None if isinstance(value, float) and value != value else value


def _audio_key(row: Row, named: str | None) -> str | None:
    """Return the key of the audio itself, or else the first of a path. A store's table has none."""
    if named in row:
        return named
    if "audio_file" in row and "samples" in row:
        return None
    keys = [key for key in row if role_of(str(key)) == "audio" and row[key] is not None]
    return min(keys, key=lambda key: isinstance(row[key], str | os.PathLike), default=None)


def _take_audio(row: Row, key: str, number: int, keeps_channels: bool) -> bytes | Clip | None:
    """Replace a row's audio by its path, name or number, and return its bytes if they are given."""
    name, data = _name_and_bytes(row.pop(key), row, keeps_channels)
    if not name and (other := _audio_key(row, None)) and isinstance(row[other], str | os.PathLike):
        name = row.pop(other)
    if name or data is not None:
        row[embedded.NAME_COLUMN] = os.fspath(name or str(number))
    return data


def _name_and_bytes(audio: Any, row: Row, keeps_channels: bool) -> tuple[Any, bytes | Clip | None]:
    """Samples become a WAV file, in one channel unless something may yet choose one."""
    if isinstance(audio, dict | Mapping) and audio.get("array") is None:  # Hugging Face's
        return audio.get("path"), audio.get("bytes")
    if audio is None or isinstance(audio, str | os.PathLike):
        return audio, None
    if isinstance(audio, bytes | bytearray | memoryview):
        return None, bytes(audio)
    name = None
    holder = audio if isinstance(audio, Mapping) else row
    rate: Any = next((holder[key] for key in RATE_KEYS if key in holder), None)
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, rate = audio
    elif isinstance(audio, Mapping):
        name, audio = audio.get("path"), time_major(audio["array"])
    elif hasattr(audio, "get_all_samples"):  # its decoder
        audio, rate = audio["array"], audio["sampling_rate"]
    keeps_channels = keeps_channels or any(role_of(str(key)) == "channel" for key in row)
    return name, wav_of(audio, _value_of(rate), keeps_channels=keeps_channels)
