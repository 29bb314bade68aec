"""Reading a corpus: finding the lists in each path that was named, and joining their rows."""

import gc
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.split_names import purposes_of
from voxmill._corpus.channels import with_channels
from voxmill._corpus.corpus import (
    Corpus,
    CorpusPart,
    join_parts,
    prefixed,
    with_column,
)
from voxmill._corpus.detect import detect, layout_named, unreadable_part
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.locate import AUDIO_ENDINGS, AudioListing, Search, split_audio_name
from voxmill._corpus.roles import RoleOptions
from voxmill._corpus.rows import paths_or_rows, read_rows
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.text_files import checked_encoding

CorpusSource = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]

_log = logging.getLogger("voxmill")


def read_corpus(
    corpus: CorpusSource,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    run_commands: bool = False,
    columns: str | Iterable[str] | None = None,
    column: str | Iterable[str] | Mapping[str, str] | None = None,
    encoding: str | None = None,
    channel: int | None = None,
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
    folders = FolderCache(AudioListing)
    options = start, run_commands, needs_audio, checked_encoding(encoding)
    roles = RoleOptions.parse(columns, column)
    paths, rows = paths_or_rows(corpus)
    if not paths:
        search = Search(start or Path(), *options, roles, folders)
        found = read_rows(rows, search, keeps_channels=channel is not None)
        return with_channels(found, [len(found.table)], channel) if needs_audio else found

    parts: list[CorpusPart] = []
    sizes = []
    for path in paths:
        folders.prefetch(path)
        search = Search(path, *options, roles, folders)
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
        found = with_channels(found, sizes, channel)
    if is_folder and len(paths) == 1:  # the lists were chosen by looking, so check that choice
        if needs_audio and LAYOUTS[name].warns_of_unlisted_audio:
            _warn_of_unlisted_audio(found, search)
        if len(parts) > 1:
            found = _without_repeated_rows(found)
    return found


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
            name = path.relative_to(search.top).as_posix() if search.top in path.parents else ""
            return part._replace(table=table, label=part.label or layout, name=name or path.name)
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
