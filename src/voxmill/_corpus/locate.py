"""Finding the audio that a list names, by listing folders and opening no file.

Names match however they were spelled: in any letter case, with composed or decomposed accents, and
with another ending or none. One way of looking is chosen for the whole list, so a missing clip is
never taken from elsewhere.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from voxmill._base.split_names import SPLITS, split_named
from voxmill._corpus.audio_names import (
    AUDIO_ENDINGS,
    AudioListing,
    closest,
    folded,
    is_audio_name,
    stem_of,
)
from voxmill._corpus.by_name import ByName, ClipIndex
from voxmill._corpus.corpus import Columns, CorpusPart, Row, columns_of, to_table
from voxmill._corpus.excerpts import Excerpt
from voxmill._corpus.roles import RoleOptions
from voxmill._corpus.splits import split_of_folder
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath, is_unlisted, is_url, joined

MOST_DEPTH = 64  # of folders below a corpus's
_CLIP_FOLDERS = ("", "wavs/", "wav/", "audio/", "clips/")
_LEVELS_UP, _LEVELS_DOWN = 4, 4
_SAMPLE = 200
_Names = list[str | None]  # of the audio in a list's rows, as they are written
_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Search:
    """One search of a path that the user named: their options, and what it has found so far."""

    top: AnyPath  # that path
    root: AnyPath | None = None  # where relative paths start, if the user said
    run_commands: bool = False
    needs_audio: bool = True
    encoding: str = "utf-8"  # of every text file that has no byte-order mark
    roles: RoleOptions = field(default_factory=RoleOptions)
    folders: FolderCache[AudioListing] = field(default_factory=lambda: FolderCache(AudioListing))
    named: Sequence[AnyPath] = ()  # all the paths that the user named
    keeps_scripts: bool = False  # for `segment`: a text with its lines, and any turns beside it
    lists: list[AnyPath] = field(default_factory=list)  # all that will be read
    unreadable: list[AnyPath] = field(default_factory=list)  # what could not be opened
    lost: list[AnyPath] = field(default_factory=list)  # those of them that no row will report
    indexes: dict[Any, ClipIndex] = field(default_factory=dict)  # of the clips below each root
    excerpt: Excerpt | None = None  # the only part of a list that is to be parsed

    @cached_property
    def list_folders(self) -> set[AnyPath]:
        """The folders of `lists`, to be asked for once those are found."""
        return {path.parent for path in self.lists}

    def name_of(self, path: AnyPath) -> str:
        """Return a list's path within the corpus, since others may have its name."""
        return path.relative_to(self.top).as_posix() if self.top in path.parents else path.name

    def walk(self, folder: AnyPath) -> Iterator[tuple[AnyPath, AudioListing]]:
        return self.folders.walk(folder, MOST_DEPTH)

    def split_of(self, file: AnyPath) -> str | None:
        """Return the split that a list's or a shard's name gives, or else its folder."""
        return split_named(file.name) or self.split_of_folder(file.parent)

    def split_of_folder(self, folder: AnyPath, *, is_declared: bool = False) -> str | None:
        """Return the split that a folder is, or is in. Kaldi's layout declares its folders so."""
        split = split_of_folder(folder, self.top, self.folders, is_declared=is_declared)
        if split or len(self.named) < 2:  # among several, a folder "test" needs no siblings
            return split
        named = self.top if self.top in (folder, *folder.parents) else folder
        return SPLITS.get(named.absolute().name.lower())

    def locate(
        self, columns: Columns, listed_in: AnyPath, understood: Mapping[str, str] | None = None
    ) -> CorpusPart:
        """Find the audio of a list's rows, and give them its name and split if they have none."""
        count = len(columns["id"])
        columns.setdefault("problem", [None] * count)
        root, columns["audio_file"] = _find_audio(columns, listed_in, self)
        columns.setdefault("origin", [listed_in.name] * count)
        understood = dict(understood or {})
        if "split" not in columns and (split := self.split_of(listed_in)):
            columns["split"] = [split] * count
            is_own = split_named(listed_in.name)
            understood["split"] = "its name" if is_own else "the name of its folder"
        return CorpusPart(root, to_table(columns), understood=understood)

    def find_clips(self, listed_in: AnyPath, names: list[str]) -> dict[str, str]:
        """Return the whole paths of those of a list's names that are of audio that is there."""
        paths: _Names = [name.replace("\\", "/") for name in names]
        if (lookup := _choose_lookup(paths, listed_in, self)) is None:
            return {}
        found = ((name, lookup.find(path or "")) for name, path in zip(names, paths, strict=True))
        return {
            name: joined(lookup.root, own[0])
            for name, own in found
            if own and is_audio_name(own[0])
        }

    def names_any_audio(self, names: _Names, listed_in: AnyPath) -> bool:
        """Say whether any of a list's names is of audio that is there, or behind a broken link."""
        lookup = _choose_lookup(names, listed_in, self)
        if lookup and any(is_audio_name(f) for name in names if name for f in lookup.find(name)):
            return True
        clips: _Names = [name for name in names if name and is_audio_name(name)]
        return _unreadable_folder(clips, self.root or listed_in.parent, self) is not None


def locate_rows(
    rows: Iterable[Row],
    listed_in: AnyPath,
    search: Search,
    understood: Mapping[str, str] | None = None,
) -> CorpusPart:
    """Make the part for one list, from a dictionary for each of its rows.

    The keys are `id`, `audio_file` (a path or a bare name, as it is written), any others of
    `corpus.COLUMNS` such as `text`, `speaker` and `line`, and any of the corpus's own. A row with
    no id is named after its file. A line that cannot be used needs only its `line` and a `problem`.
    """

    def named(row: Row) -> Row:
        if "id" in row:
            return row
        if file := row.get("audio_file"):
            return row | {"id": stem_of(file), "id_is_file_name": True}
        return row | {"id": f"{listed_in.name}:{row['line']}"}

    return search.locate(columns_of(map(named, rows)), listed_in, understood)


def find_root(path: AnyPath, files: list[str], *, first: AnyPath) -> AnyPath:
    """Return where a list's paths start, as written: in `first`, or else where any does."""
    for folder in (first, *_possible_roots(path, Search(path), bare=True)):
        if any(os.path.exists(folder / file) for file in _sample(files)):  # noqa: PTH110 - never raises
            if folder != first:
                _log.info(f"The paths in {path} start at {folder}.")
            return folder
    return first


class _Lookup(NamedTuple):
    """One way of looking for a list's clips."""

    root: AnyPath
    find: Callable[[str], list[str]]  # from a name to the files that it could be, below `root`
    by_name: ByName | None = None  # if a file is taken wherever it lies


def _find_audio(columns: Columns, listed_in: AnyPath, search: Search) -> tuple[AnyPath, _Names]:
    """Return the root, and each row's file or where it was expected. Ambiguity is a problem."""
    names, problems = columns["audio_file"], columns["problem"]
    lookup = _choose_lookup(names, listed_in, search)
    own_root = search.root or listed_in.parent
    is_elsewhere = lookup is None or bool(lookup.by_name) or lookup.root != own_root
    if is_elsewhere and (prefix := _unreadable_folder(names, own_root, search)) is not None:
        return own_root, [name and prefix + _expected_path(name, "") for name in names]
    if lookup is None:
        return own_root, [name and _expected_path(name, "wavs/") for name in names]
    root = lookup.root
    if lookup.by_name and any(name and "/" in name for name in names[:_SAMPLE]):
        outcome = f"so clips are found by name in {root}"
        _log.warning(f"The paths in {listed_in} lead nowhere, {outcome}.")
    elif root not in (listed_in.parent, search.root, search.top):
        _log.info(f"The paths in {listed_in} start at {root}.")
    files, unsure = _like_the_first(names, lookup, search)
    speakers = columns.get("speaker") or [None] * len(names)
    known = set(speakers if lookup.by_name else ())
    for at in unsure:
        name = names[at]
        if name and lookup.by_name:
            found = lookup.by_name.find_for(name, speakers[at], known)
        else:
            found = lookup.find(name) if name else []
        if len(found) > 1 and not problems[at]:
            problems[at] = f"{name} could be {found[0]} or {found[1]}. Write its whole path"
        files[at] = found[0] if found else None
    if None in files:
        folder = "" if lookup.by_name else _folder_of(next(filter(None, files), ""))
        files = [f or (n and _expected_path(n, folder)) for f, n in zip(files, names, strict=True)]
    return root, files


def _choose_lookup(names: _Names, listed_in: AnyPath, search: Search) -> _Lookup | None:
    """Return the first folder in which any of the names is, or else find them by name."""
    sample = _sample([name for name in names if name])
    bare = 2 * sum("/" not in name for name in sample) > len(sample)
    are_ids = bare and 2 * sum(map(is_audio_name, sample)) < len(sample)
    prefixes = dict.fromkeys(("wavs/", *_CLIP_FOLDERS)) if are_ids else _CLIP_FOLDERS
    own_root = search.root or listed_in.parent
    if is_unlisted(own_root) and (asked := _by_asking(sample, own_root, prefixes)):
        return asked
    for root in _possible_roots(listed_in, search, bare):
        for prefix in prefixes:
            lookup = _in_folder(root, prefix, search)
            if any(map(lookup.find, sample)):
                return lookup
    top = search.top if search.top.is_dir() else listed_in.parent
    for root in [search.root] if search.root else dict.fromkeys((listed_in.parent, top)):
        lookup = _by_name(names, root, listed_in, search)
        found = sum(bool(lookup.find(name)) for name in sample)
        if found and (not bare or 2 * found >= len(sample)):  # folders that agree are evidence too
            return lookup
    return None


def _by_asking(sample: Sequence[str], root: AnyPath, prefixes: Iterable[str]) -> _Lookup | None:
    """Where nothing can be listed, ask for a few clips, and take the rest to be beside them."""

    def in_folder(prefix: str) -> _Lookup:
        return _Lookup(root, lambda n: [n if _is_absolute(n) else prefix + _expected_path(n, "")])

    few = [name for name in sample if not _is_absolute(name) and "?" not in name][:5]
    for lookup in map(in_folder, prefixes):
        if any((root / lookup.find(name)[0]).is_file() for name in few):
            return lookup
    return None


def _possible_roots(listed_in: AnyPath, search: Search, bare: bool) -> Iterator[AnyPath]:
    """Names that are `bare`, with no folder, match too easily to be looked for far away."""
    yield search.root or listed_in.parent
    if search.root or (bare and search.top == listed_in.parent):  # the user named that folder
        return
    above = listed_in.absolute().parent.parents
    yield from (*above[:1], Path.cwd())
    if not bare:
        yield from above[1:_LEVELS_UP]


def _in_folder(root: AnyPath, prefix: str, search: Search) -> _Lookup:
    """Follow each name's own path, from the folder `prefix` in the root."""
    known: dict[str, tuple[str, AudioListing]] = {}

    def find(name: str) -> list[str]:
        cut = name.rfind("/") + 1
        written, leaf = name[:cut], name[cut:]
        if written not in known:
            folder = written if _is_absolute(written) else prefix + written
            real = _as_on_disk(root, folder, search)
            known[written] = real, search.folders[joined(root, real)]
        folder, listing = known[written]
        tried = (leaf, f"{leaf}.wav") if leaf.endswith(AUDIO_ENDINGS) else (f"{leaf}.wav", leaf)
        for each in tried:
            if each in listing.names:
                return [folder + each]
        return [folder + each for each in closest(leaf, listing.audio)] if listing.files else []

    return _Lookup(root, find)


def _as_on_disk(root: AnyPath, folder: str, search: Search) -> str:
    """Spell a folder's path, which ends in a slash, as the disk does."""
    listing = search.folders[joined(root, folder)]
    above, slash, name = folder[:-1].rpartition("/")
    if listing.files or listing.folders or not name or folder.count("/") > MOST_DEPTH:
        return folder
    above = _as_on_disk(root, above + slash, search)
    if not search.folders[joined(root, f"{above}{name}/")].files:
        name = search.folders[joined(root, above)].folders_by_folded_name.get(folded(name), name)
    return f"{above}{name}/"


def _by_name(names: _Names, root: AnyPath, listed_in: AnyPath, search: Search) -> _Lookup:
    """Look anywhere below a root."""
    if (key := (root, len(search.lists))) not in search.indexes:
        listings = search.folders.walk(root, _LEVELS_DOWN)
        search.indexes[key] = ClipIndex(
            root, listings, search.list_folders if search.lists else set()
        )
    by_name = ByName(search.indexes[key], [*filter(None, names)], listed_in)
    return _Lookup(root, by_name.find, by_name)


def _like_the_first(names: _Names, lookup: _Lookup, search: Search) -> tuple[_Names, Iterable[int]]:
    """Guess that each file is named as the first is, and return the rows for which that fails."""
    found = lookup.find(names[0]) if names[0] else []
    before, _, after = found[0].rpartition(names[0] or "") if found else ("", "", "")
    alike = (name and lookup.find(name) == [before + name + after] for name in names[:_SAMPLE])
    if lookup.by_name or after not in ("", ".wav") or not all(alike):
        return list(names), range(len(names))
    files = [name and before + name + after for name in names] if before or after else list(names)
    present: list[str] = []  # most lists have whole paths or ids of WAV files: check all at once
    for folder in {file[: file.rfind("/") + 1] for file in files if file}:
        present += map(folder.__add__, search.folders[joined(lookup.root, folder)].files)
    missing = set(files).difference(present)
    return files, [at for at, file in enumerate(files) if file in missing] if missing else ()


def _unreadable_folder(names: _Names, root: AnyPath, search: Search) -> str | None:
    """Return the folder of clips in which names meet a broken link, or one that cannot be listed.

    Their clips are there, whatever files of the same names lie elsewhere.
    """
    written = {_folder_of(name) for name in _sample(names) if name and not _is_absolute(name)}
    for prefix in _CLIP_FOLDERS:
        if any(search.folders[joined(root, prefix + folder)].fault for folder in written):
            return prefix
    return None


def _expected_path(name: str, folder: str) -> str:
    """Return where a clip that was not found should be. A bare id is a WAV file in `folder`."""
    if is_audio_name(name) or ("/" in name and "." in name.rpartition("/")[2]):
        return name
    return f"{name}.wav" if "/" in name else f"{folder}{name}.wav"


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path) or is_url(path)  # noqa: PTH117


def _sample(names: Sequence[Any]) -> Sequence[Any]:
    return names[:: len(names) // _SAMPLE + 1]
