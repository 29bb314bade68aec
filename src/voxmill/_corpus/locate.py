"""Finding the audio that a list names, by listing folders and opening no file.

One way of looking is chosen for the whole list, so a missing clip is never taken from elsewhere.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from voxmill._corpus.folders import AUDIO_ENDINGS, Folders, Listing, loosely, split_audio_name
from voxmill._storage.paths import AnyPath, is_url, joined

_USUAL_FOLDERS = ("wavs/", "", "wav/", "audio/", "clips/")
_LEVELS_UP, _LEVELS_DOWN = 4, 4
_SAMPLE = 200


@dataclass(frozen=True)
class Search:
    """What a reader is given beside its path."""

    top: AnyPath  # what the user named
    root: AnyPath | None = None  # where relative paths start, if the user said
    run_commands: bool = False
    needs_audio: bool = True
    folders: Folders = field(default_factory=Folders)
    lists: set[AnyPath] = field(default_factory=set)  # all that were found there
    lost: list[AnyPath] = field(default_factory=list)  # what could not be opened on the way


class Way(NamedTuple):
    """`find` takes a name to the files that it could be, as paths from `root`."""

    root: AnyPath
    find: Callable[[str], list[str]]
    by_name: bool = False


def choose_way(names: Sequence[str | None], listed_in: AnyPath, search: Search) -> Way | None:
    """Return the first way that finds any of the names, if one does."""
    named = [name for name in names if name]
    sample = named[:: len(named) // _SAMPLE + 1]
    bare = sum("/" not in name for name in sample) * 2 > len(sample)
    ids = bare and sum(not split_audio_name(name)[1] for name in sample) * 2 > len(sample)
    prefixes = _USUAL_FOLDERS if ids else ("", *(p for p in _USUAL_FOLDERS if p))
    for root in _roots(listed_in, search, bare):
        for prefix in prefixes:
            find = _from_folder(root, prefix, search.folders)
            if any(map(find, sample)):
                return Way(root, find)
    root = search.root or (search.top if search.top.is_dir() else listed_in.parent)
    others = {each.parent for each in search.lists} - set(listed_in.parents)
    find = _anywhere_below(root, search.folders, others)
    return Way(root, find, True) if sum(map(bool, map(find, sample))) * 2 > len(sample) else None


def find_audio(
    names: Sequence[str | None], listed_in: AnyPath, search: Search
) -> tuple[AnyPath, list[str | None], dict[int, str]]:
    """Return the root, each name's file, and a problem for each name that could be several.

    A file that is not found keeps the name where it was hoped for.
    """
    way = choose_way(names, listed_in, search)
    own = search.root or listed_in.parent
    elsewhere = way is None or way.by_name or way.root != own
    if elsewhere and (prefix := unlisted_folder(names, own, search.folders)) is not None:
        return own, [name and prefix + _hoped(name, "") for name in names], {}
    if way is None:
        return (
            search.root or listed_in.parent,
            [name and _hoped(name, "wavs/") for name in names],
            {},
        )
    log = logging.getLogger("voxmill")
    if way.by_name and any(name and "/" in name for name in names[:_SAMPLE]):
        log.warning(
            f"The paths in {listed_in} lead nowhere, so clips are found by name in {way.root}."
        )
    elif way.root not in (listed_in.parent, search.root, search.top):
        log.info(f"The paths in {listed_in} start at {way.root}.")
    files, unsure = _like_the_first(names, way, search.folders)
    problems = {}
    for at in unsure:
        found = way.find(name) if (name := names[at]) else []
        if len(found) > 1:
            problems[at] = f"{name} could be {found[0]} or {found[1]}. Write its whole path"
        files[at] = found[0] if found else None
    if None in files:
        first = next(filter(None, files))
        folder = first[: first.rfind("/") + 1]
        files = [f or (n and _hoped(n, folder)) for f, n in zip(files, names, strict=True)]
    return way.root, files, problems


def unlisted_folder(names: Sequence[str | None], root: AnyPath, folders: Folders) -> str | None:
    """Return the usual folder in which names meet a broken link, or one that cannot be listed.

    Their clips are there, whatever others have their names elsewhere.
    """
    sample = filter(None, names[:: len(names) // _SAMPLE + 1])
    written = {n[: n.rfind("/") + 1] for n in sample if not (os.path.isabs(n) or is_url(n))}  # noqa: PTH117
    for prefix in sorted(_USUAL_FOLDERS, key=bool):
        if any(folders[joined(root, prefix + folder)].fault for folder in written):
            return prefix
    return None


def _like_the_first(
    names: Sequence[str | None], way: Way, folders: Folders
) -> tuple[list[str | None], Iterable[int]]:
    """Guess each file, and return the rows that must be looked for after all.

    Most lists have whole paths, or ids of WAV files in one folder. Those are checked all at once.
    """
    first = names[0] or ""
    before, _, after = "".join(way.find(first)[:1]).rpartition(first) if first else ("", "", "")
    alike = (name and way.find(name) == [before + name + after] for name in names[:_SAMPLE])
    if way.by_name or after not in ("", ".wav") or not all(alike):
        return list(names), range(len(names))
    files = [name and before + name + after for name in names] if before or after else list(names)
    there: list[str] = []
    for folder in {file[: file.rfind("/") + 1] for file in files if file}:
        there += map(folder.__add__, folders[joined(way.root, folder)].files)
    others = set(files).difference(there)
    return files, [at for at, file in enumerate(files) if file in others] if others else ()


def _hoped(name: str, folder: str) -> str:
    if split_audio_name(name)[1] or ("/" in name and "." in name.rpartition("/")[2]):
        return name
    return f"{'' if '/' in name else folder}{name}.wav"


def _roots(listed_in: AnyPath, search: Search, bare: bool) -> Iterator[AnyPath]:
    if search.root is not None:
        yield search.root
        return
    yield listed_in.parent
    if bare and search.top.is_dir() and search.top == listed_in.parent:
        return  # the folder that was named is the corpus
    above = listed_in.absolute().parent.parents
    yield from (*above[:1], Path.cwd(), *(() if bare else above[1:_LEVELS_UP]))


def _from_folder(root: AnyPath, prefix: str, folders: Folders) -> Callable[[str], list[str]]:
    known: dict[str, tuple[str, Listing]] = {}

    def find(name: str) -> list[str]:
        cut = name.rfind("/") + 1
        if (written := name[:cut]) not in known:
            absolute = os.path.isabs(written) or is_url(written)  # noqa: PTH117
            real = _real_folder(root, written if absolute else prefix + written, folders)
            known[written] = real, folders[joined(root, real)]
        folder, listing = known[written]
        leaf = name[cut:]
        if leaf in listing.names and leaf.endswith(AUDIO_ENDINGS):
            return [folder + leaf]
        if leaf + ".wav" in listing.names:
            return [f"{folder}{leaf}.wav"]
        if leaf in listing.names:
            return [folder + leaf]
        return [folder + each for each in _best(leaf, listing.audio)] if listing.files else []

    return find


def _real_folder(root: AnyPath, folder: str, folders: Folders) -> str:
    """Spell a folder's path, which ends in a slash, as the disk does."""
    listing = folders[joined(root, folder)]
    above, slash, name = folder[:-1].rpartition("/")
    if listing.files or listing.folders or not name or folder.count("/") > 64:
        return folder
    above = _real_folder(root, above + slash, folders)
    near = folders[joined(root, above)].folders
    alike = (
        name
        if name in near
        else next((n for n in near[:1000] if loosely(n) == loosely(name)), name)
    )
    return f"{above}{alike}/"


def _anywhere_below(
    root: AnyPath, folders: Folders, others: set[AnyPath]
) -> Callable[[str], list[str]]:
    """`others` are the folders of other lists, whose clips are theirs."""
    index: dict[str, list[str]] = {}
    for folder, listing in folders.walk(root, _LEVELS_DOWN):
        if not others.isdisjoint((folder, *folder.parents)):
            continue
        prefix = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
        for stem, names in listing.audio.items():
            index.setdefault(stem, []).extend(prefix + name for name in names)

    def find(name: str) -> list[str]:
        *parents, leaf = name.split("/")
        found = _best(leaf, index)
        while len(found) > 1 and parents:  # the more of its path that agrees, the better
            leaf = f"{parents.pop()}/{leaf}"
            tail = "/" + loosely(leaf.rpartition("/")[0])
            found = [
                f for f in found if loosely("/" + f).rpartition("/")[0].endswith(tail)
            ] or found
        return found

    return find


def _best(leaf: str, audio: dict[str, list[str]]) -> list[str]:
    """Return the files of a name's stem that are most like it: one, unless there is a tie."""
    stem, ending = split_audio_name(leaf)
    found = audio.get(loosely(stem)) or audio.get(loosely(leaf), [])
    if len(found) < 2:
        return found

    def unlikeness(path: str) -> tuple[bool, bool, int]:
        own_stem, own_ending = split_audio_name(path.rpartition("/")[2])
        return own_stem != stem, own_ending != ending, AUDIO_ENDINGS.index(own_ending)

    least = min(map(unlikeness, found))
    return [path for path in found if unlikeness(path) == least]


def find_root(path: AnyPath, files: list[str], *, first: AnyPath) -> AnyPath:
    """Return where a list's paths start, as written: in `first`, or else where any does."""
    sample = files[:: len(files) // _SAMPLE + 1]
    for folder in (first, *_roots(path, Search(path), bare=True)):
        if any(os.path.exists(folder / file) for file in sample):  # noqa: PTH110 - it never raises
            if folder != first:
                logging.getLogger("voxmill").info(f"The paths in {path} start at {folder}.")
            return folder
    return first
