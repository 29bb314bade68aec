"""Reading a corpus: finding the lists in each path that was named, and joining their rows."""

import gc
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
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
    EXCERPT_OF,
    Corpus,
    CorpusPart,
    PartJoiner,
    prefixed,
    with_column,
    with_paths_as_shared_ids,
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
SearchedPart = tuple[Search, CorpusPart]  # a part, and the search that found it

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Piece:
    """What a layout reads at once: a list, a shard or a folder, or an excerpt of a large list."""

    layout: str
    path: AnyPath
    search: Search

    def read(self) -> CorpusPart:
        """Its rows name it by its path in the corpus, since others may have its name."""
        path, search = self.path, self.search
        # Millions of rows make no cycles, and searching for any would double the time. Archives
        # have few, and are read on threads.
        if was_collecting := gc.isenabled() and not LAYOUTS[self.layout].holds_audio:
            gc.disable()
        try:
            with suppress(MemoryError):  # which frees the rows, before the error below is made
                part = LAYOUTS[self.layout].read(path, search)
                table, form = part.table, dict(part.form)
                if search.excerpt:
                    table, form[EXCERPT_OF] = search.excerpt.own_rows(table), str(path)
                if search.top in path.parent.parents and not path.is_dir():
                    folder = path.parent.relative_to(search.top).as_posix()
                    table = with_column(table, "origin", prefixed(folder, table["origin"]))
                label, name = part.label or self.layout, search.name_of(path)
                return part._replace(table=table, label=label, name=name, form=form)
        except EncodingError as error:
            raise EncodingError(with_encoding_option(error) + ".") from None
        finally:
            if was_collecting:
                gc.enable()
        advice = "Is it the right one? If so, use a larger machine."
        raise DataError(f"{path} lists more than fits in memory. {advice}")


@dataclass(frozen=True)
class FoundCorpus:
    """The lists of a corpus, which have been found and not yet read."""

    paths: list[AnyPath]  # as the user gave them
    pieces: list[Piece]
    channel: int | None

    @property
    def search(self) -> Search:
        """That of the last path, whose options are those of all."""
        return self.pieces[-1].search

    @property
    def is_one_folder(self) -> bool:
        """Whether the lists were chosen by looking, so that the choice needs checking."""
        return len(self.paths) == 1 and self.paths[0].is_dir()

    def read(self) -> Corpus:
        return self.joined([(piece.search, piece.read()) for piece in self.pieces])

    def with_unreadable(self, read: list[SearchedPart]) -> list[SearchedPart]:
        """Add a part with a bad row for each thing that could not be opened."""
        parts = []
        for _, run in groupby(read, lambda each: id(each[0].lists)):
            parts += (own := list(run))
            if (search := own[0][0]).lost:
                parts.append((search, unreadable_part(search.lost, own[0][1].root, search)))
        return parts

    def joiner(self, parts: list[CorpusPart]) -> PartJoiner:
        labels = ", ".join(dict.fromkeys(part.label for part in parts if part.label))
        has_several = len({part.root for part in parts}) > 1
        root = self.paths[0] if has_several and self.paths[0].is_dir() else None
        joiner = PartJoiner(parts, layout=labels, paths=self.paths, root=root)
        joiner.empty = replace(joiner.empty, listings=self.search.folders.remote_only())
        return joiner

    def joined(self, read: list[SearchedPart], *, is_all: bool = True) -> Corpus:
        """Make a corpus of parts, which may be only some of its own."""
        read = self.with_unreadable(read) if is_all else read
        parts = [part for _, part in read]
        corpus = self.joiner(parts).corpus(enumerate(part.table for part in parts))
        by_path = groupby(read, lambda each: id(each[0].lists))
        sizes = [sum(len(part.table) for _, part in own) for _, own in by_path]
        corpus = with_paths_as_shared_ids(corpus)
        corpus = with_clips_settled(corpus, sizes, self.search, self.channel)
        if is_all:
            self.warn_of_unlisted_audio(corpus, lambda: corpus.table["audio_file"])
        if self.is_one_folder and len(parts) > 1:
            corpus = without_repeated_rows(corpus)
        return with_rows_settled(corpus, self.search)

    def warn_of_unlisted_audio(self, corpus: Corpus, files: Callable[[], pa.Array]) -> None:
        """`files` gives those that the lists name."""
        warns = LAYOUTS[self.pieces[-1].layout].warns_of_unlisted_audio and self.is_one_folder
        if warns and self.search.needs_audio and "audio_command" not in corpus.table.column_names:
            _warn_of_unlisted_audio(corpus.root, files, self.search)


def read_corpus(corpus: CorpusSource, **options: Any) -> Corpus:
    """Read a folder or a list, several in the order given, or rows, as `find_corpus` finds them."""
    found = find_corpus(corpus, **options)
    return found if isinstance(found, Corpus) else found.read()


def find_corpus(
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
) -> FoundCorpus | Corpus:
    """Find the lists in some paths. Rows that are given in Python are read at once.

    `layout` is found by looking unless given, and so is `root`, where relative paths start. A
    folder, list or shard that cannot be opened is an error, or with `allow_unreadable` a bad row.
    """
    given = None if layout is None else layout_named(layout)
    start = None if root is None else as_path(root)
    if start is not None and not start.is_dir():
        raise UsageError(f"The root {root} is not a folder. Check the path.")
    folders = FolderCache(AudioListing)
    options = start, run_commands, needs_audio, checked_encoding(encoding)
    form = layout if given == "list" and layout != given else None
    roles = replace(RoleOptions.parse(columns, column), finds_text=finds_text, form=form)
    if roles.columns and given not in (None, "list"):
        raise UsageError(f"--columns is for lists, and not for the layout {given}. Leave one out.")
    paths, rows = paths_or_rows(corpus)
    if not paths:
        if roles.columns:
            raise UsageError("columns is for lists. Give column, which takes the names in rows.")
        search = Search(start or Path(), *options, roles, folders)
        found = read_rows(rows, search, keeps_channels=channel is not None)
        found = with_clips_settled(found, [len(found.table)], search, channel)
        return with_rows_settled(found, search)

    paths = _with_recordings_as_folders(paths, folders) if keeps_scripts else paths
    pieces = []
    for path in paths:
        folders.prefetch(path)
        search = Search(path, *options, roles, folders, paths, keeps_scripts)
        name, search.lost[:] = detect(search, given, allow_unreadable)
        if (roles.columns and name != "list") or (roles.headers and not LAYOUTS[name].has_columns):
            option = "--columns" if roles.columns else "--column"
            advice = "Leave it out, or name a list of clips in place of that path."
            raise UsageError(f"{option} has no use with {path}, whose layout is {name}. {advice}")
        pieces += [Piece(name, each, search) for each in search.lists]
    return FoundCorpus(paths, pieces, channel)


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


def with_clips_settled(
    corpus: Corpus, sizes: list[int], search: Search, channel: int | None
) -> Corpus:
    """Settle what depends on the audio's headers. `sizes` count each named path's rows."""
    corpus = corpus if search.run_commands else _without_commands(corpus)
    corpus = with_checked_commands(
        corpus, may_run=search.run_commands, needs_audio=search.needs_audio
    )
    corpus = with_times_in_seconds(corpus)
    return with_channels(corpus, sizes, channel) if search.needs_audio else corpus


def with_rows_settled(corpus: Corpus, search: Search) -> Corpus:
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


def _warn_of_unlisted_audio(root: AnyPath, named: Callable[[], pa.Array], search: Search) -> None:
    clips = {
        folder: [name for name in listing.files if name.lower().endswith(AUDIO_ENDINGS)]
        for folder, listing in search.walk(search.top)
    }
    if not (count := sum(map(len, clips.values()))):
        return
    if count <= len(files := pc.unique(named()).drop_null()):
        return
    real_folder = cache(lambda written: os.path.realpath(root / written))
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
