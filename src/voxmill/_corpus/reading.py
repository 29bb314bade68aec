"""Reading a corpus: from paths, or from rows in Python, whose audio moves to a temporary file."""

import gc
import logging
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.decoding import checked_mono
from voxmill._audio.streams import wav_bytes
from voxmill._base.errors import DataError, UsageError, VoxmillError, plural
from voxmill._base.split_names import purposes_of
from voxmill._corpus.channels import with_channels
from voxmill._corpus.columns import Entry, interpret, records_of, role_of
from voxmill._corpus.corpus import (
    Corpus,
    CorpusPart,
    Row,
    join_parts,
    prefixed,
    to_table,
    with_column,
)
from voxmill._corpus.detect import detect, layout_named, unreadable_part
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.locate import AUDIO_ENDINGS, AudioListing, Search, split_audio_name
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.reading import why_unreadable

CorpusSource = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]

_RATE_KEYS = ("sampling_rate", "sample_rate", "rate")
_log = logging.getLogger("voxmill")


def read_corpus(
    corpus: CorpusSource,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    run_commands: bool = False,
    needs_audio: bool = True,
    allow_unreadable: bool = False,
) -> Corpus:
    """Read a folder or a list, several in the order given, or rows.

    `layout` is found by looking unless given, and so is `root`, where relative paths start. A
    folder, list or shard that cannot be opened is an error, or with `allow_unreadable` a bad row.
    """
    given = None if layout is None else layout_named(layout)
    start = None if root is None else as_path(root)
    if start is not None and not start.is_dir():
        raise UsageError(f"The root {root} is not a folder. Check the path.")
    paths, rows = paths_or_rows(corpus)
    if not paths:
        return _read_rows(rows, start or Path(), needs_audio=needs_audio)

    folders = FolderCache(AudioListing)
    parts: list[CorpusPart] = []
    sizes = []
    for path in paths:
        folders.prefetch(path)
        search = Search(path, start, run_commands, needs_audio, folders)
        name, unreadable = detect(search, given, allow_unreadable)
        own = [_read_part(name, each, search) for each in search.lists]
        if unreadable:
            own.append(unreadable_part(unreadable, own[0].root, search))
        parts += own
        sizes.append(sum(len(part.table) for part in own))

    labels = ", ".join(dict.fromkeys(part.label for part in parts if part.label))
    is_folder = paths[0].is_dir()
    common_root = paths[0] if is_folder and len({part.root for part in parts}) > 1 else None
    found = join_parts(parts, layout=labels, paths=paths, root=common_root)
    found = replace(found, listings=folders.remote_only())
    if needs_audio:
        found = with_channels(found, sizes)
    if is_folder and len(paths) == 1:  # the lists were chosen by looking, so check that choice
        if needs_audio and LAYOUTS[name].warns_of_unlisted_audio:
            _warn_of_unlisted_audio(found, search)
        if len(parts) > 1:
            found = _without_repeated_rows(found)
    return found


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


def _read_part(layout: str, path: AnyPath, search: Search) -> CorpusPart:
    """Read one list. Its rows name it by its path in the corpus, since others may have its name."""
    was_collecting = gc.isenabled()
    gc.disable()  # millions of rows make no cycles, and searching for any would double the time
    try:
        with suppress(MemoryError):  # which frees the rows, before the error below is made
            part = LAYOUTS[layout].read(path, search)
            table = part.table
            if not path.is_dir() and search.top in path.parent.parents:
                folder = path.parent.relative_to(search.top).as_posix()
                table = with_column(table, "origin", prefixed(folder, table["origin"]))
            return part._replace(table=table, label=part.label or layout)
    finally:
        if was_collecting:
            gc.enable()
    advice = "Is it the right one? If so, use a larger machine."
    raise DataError(f"{path} lists more than fits in memory. {advice}")


def _without_repeated_rows(corpus: Corpus) -> Corpus:
    """Leave out rows that another list has just the same, as Kaldi's subsets do.

    The first is kept, or the first that is held out, so that training never has it.
    """
    table = corpus.table
    purposes = purposes_of(pc.unique(table["origin"]).to_pylist())
    held_out = [origin for origin, purpose in purposes.items() if purpose not in (None, "train")]
    is_listed = pc.is_in(table["origin"], pa.array(held_out, pa.large_string()))
    is_held_out = pc.and_(is_listed, pc.not_equal(table["split"].fill_null("train"), "train"))
    order = pc.sort_indices(pc.invert(is_held_out))
    kept = order.take(pc.index_in(table["id"], table["id"].take(order)))  # for each row's id

    def is_as_kept(name: str) -> pa.ChunkedArray:
        own, other = table[name], table[name].take(kept)
        return pc.coalesce(pc.equal(own, other), pc.and_(pc.is_null(own), pc.is_null(other)))

    is_repeat = pc.invert(is_as_kept("origin"))
    for name in table.column_names:
        if (name == "text" or name.startswith("audio_")) and pc.any(is_repeat).as_py():
            is_repeat = pc.and_(is_repeat, is_as_kept(name))
    if not (count := pc.sum(is_repeat).as_py()):
        return corpus
    lists = pc.unique(table["origin"].filter(is_repeat)).to_pylist()
    _log.warning(
        f"{', '.join(lists[:5])}: {plural(count, 'row')} of an earlier list or a held-out one, "
        "each read once, with that list's split. To choose, name the lists in place of the folder."
    )
    return replace(corpus, table=table.filter(pc.invert(is_repeat)))


def _warn_of_unlisted_audio(corpus: Corpus, search: Search) -> None:
    clips = {
        folder: [name for name in listing.files if name.lower().endswith(AUDIO_ENDINGS)]
        for folder, listing in search.walk(search.top)
    }
    files = pc.unique(corpus.table["audio_file"]).drop_null()
    if sum(map(len, clips.values())) <= len(files) or "audio_command" in corpus.table.column_names:
        return
    real_folder = cache(lambda written: os.path.realpath(corpus.root / written))
    paths = (os.path.split(file.replace("\0", "")) for file in files.to_pylist())
    listed = {(real_folder(written), split_audio_name(name)[0]) for written, name in paths}
    unlisted = []
    for folder, names in clips.items():
        real = os.path.realpath(folder)
        unlisted += [(folder, n) for n in names if (real, split_audio_name(n)[0]) not in listed]
    if unlisted:
        folder, name = unlisted[0]
        _log.warning(
            f"No list names {plural(len(unlisted), 'audio file')} in {search.top}, such as "
            f"{folder / name}. They are left out. To read every file, whatever the lists say, use "
            "--layout folder."
        )


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child that ends first
        with suppress(OSError):
            Path(name).unlink()


def _read_rows(rows: Iterable[Any], root: AnyPath, *, needs_audio: bool) -> Corpus:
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
        columns = interpret(records_of("The iterable", entries()), needs_audio=needs_audio)
    for name in ("audio_member", "audio_offset", "audio_size"):
        columns[name] = [None] * len(columns["id"])
    for at, (offset, size) in spooled.items():
        columns["audio_file"][at] = spool.name
        columns["audio_member"][at] = f"row {at + 1}"
        columns["audio_offset"][at], columns["audio_size"][at] = offset, size
        columns["id_is_file_name"][at] &= columns["id"][at] == str(at)  # if it is only a number
    part = CorpusPart(root, to_table(columns))
    corpus = replace(join_parts([part], layout="rows", paths=[]), spool=spool)
    return with_channels(corpus, [len(corpus.table)]) if needs_audio else corpus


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
