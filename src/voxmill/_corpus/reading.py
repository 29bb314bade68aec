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

import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._corpus.audio_names import (
    AUDIO_ENDINGS,
    AudioListing,
    folded,
    is_audio_name,
    split_audio_name,
    stem_of,
)
from voxmill._corpus.channels import with_channels
from voxmill._corpus.corpus import (
    Corpus,
    CorpusPart,
    join_parts,
    prefixed,
    with_column,
)
from voxmill._corpus.detect import detect, layout_named, unreadable_part
from voxmill._corpus.emulation import with_checked_commands
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.locate import Search
from voxmill._corpus.repeats import rejecting_uncut_segments, with_scoped_ids, without_repeated_rows
from voxmill._corpus.roles import RoleOptions
from voxmill._corpus.rows import paths_or_rows, read_rows
from voxmill._corpus.sidecars import clip_stems
from voxmill._corpus.times import with_times_in_seconds
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.text_files import EncodingError, checked_encoding, with_encoding_option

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
    finds_text: bool = True,
    keeps_scripts: bool = False,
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
    roles = replace(RoleOptions.parse(columns, column), finds_text=finds_text)
    if roles.columns and given not in (None, "list"):
        raise UsageError(f"--columns is for lists, and not for the layout {given}. Leave one out.")
    paths, rows = paths_or_rows(corpus)
    if not paths:
        if roles.columns:
            raise UsageError("columns is for lists. Give column, which takes the names in rows.")
        search = Search(start or Path(), *options, roles, folders)
        found = read_rows(rows, search, keeps_channels=channel is not None)
        found = _with_clips_settled(found, [len(found.table)], search, channel)
        return _with_rows_settled(found, search)

    paths = _with_recordings_as_folders(paths, folders) if keeps_scripts else paths
    parts: list[CorpusPart] = []
    sizes = []
    for path in paths:
        folders.prefetch(path)
        search = Search(path, *options, roles, folders, paths, keeps_scripts)
        name, unreadable = detect(search, given, allow_unreadable)
        if (roles.columns and name != "list") or (roles.headers and not LAYOUTS[name].has_columns):
            option = "--columns" if roles.columns else "--column"
            advice = "Leave it out, or name a list of clips in place of that path."
            raise UsageError(f"{option} has no use with {path}, whose layout is {name}. {advice}")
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
    found = _with_clips_settled(found, sizes, search, channel)
    if is_folder and len(paths) == 1:  # the lists were chosen by looking, so check that choice
        if needs_audio and LAYOUTS[name].warns_of_unlisted_audio:
            _warn_of_unlisted_audio(found, search)
        if len(parts) > 1:
            found = without_repeated_rows(found)
    return _with_rows_settled(found, search)


def _with_recordings_as_folders(
    paths: list[AnyPath], folders: FolderCache[AudioListing]
) -> list[AnyPath]:
    """Read the recordings that were named as their folder, with only them and their transcripts."""
    named: dict[AnyPath, set[str]] = {}
    for path in paths:
        if is_audio_name(path.name) and path.is_file():
            named.setdefault(path.parent, set()).add(path.name)
    kept: set[AnyPath] = set()
    for folder, names in named.items():
        stems = {folded(stem_of(name)) for name in names}
        others = (name for name in folders[folder].files if not is_audio_name(name))
        names |= {name for name in others if not stems.isdisjoint(clip_stems(name))}
        folders.narrow(folder, names)
        kept |= {folder / name for name in names}
    return [*dict.fromkeys(path.parent if path in kept else path for path in paths)]


def _with_clips_settled(
    corpus: Corpus, sizes: list[int], search: Search, channel: int | None
) -> Corpus:
    """Settle what depends on the audio's headers. `sizes` count each named path's rows."""
    corpus = corpus if search.run_commands else _without_commands(corpus)
    corpus = with_checked_commands(
        corpus, may_run=search.run_commands, needs_audio=search.needs_audio
    )
    corpus = with_times_in_seconds(corpus)
    return with_channels(corpus, sizes, channel) if search.needs_audio else corpus


def _with_rows_settled(corpus: Corpus, search: Search) -> Corpus:
    corpus = with_scoped_ids(corpus)
    return rejecting_uncut_segments(corpus) if search.needs_audio else corpus


def _without_commands(corpus: Corpus) -> Corpus:
    """Reject the rows whose audio a table says is a command's, since none may be run."""
    if "audio_command" not in corpus.table.column_names:
        return corpus
    problem = (
        "its audio comes from a command. If you trust the corpus, allow it with --run-commands"
    )
    has_one = corpus.table["audio_command"].is_valid()
    table = corpus.with_column("problem", pc.if_else(has_one, problem, corpus.table["problem"]))
    return replace(corpus, table=table.drop_columns("audio_command"))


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
            name = search.name_of(path)
            return part._replace(table=table, label=part.label or layout, name=name)
    except EncodingError as error:
        raise EncodingError(with_encoding_option(error) + ".") from None
    finally:
        if was_collecting:
            gc.enable()
    advice = "Is it the right one? If so, use a larger machine."
    raise DataError(f"{path} lists more than fits in memory. {advice}")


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
