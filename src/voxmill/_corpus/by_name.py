"""Finding clips anywhere in a corpus, for a list whose paths lead nowhere, or that has none."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain

from voxmill._base.split_names import SPLITS, split_named
from voxmill._corpus.audio_names import (
    AudioListing,
    closest,
    folded,
    is_audio_folder,
    split_audio_name,
    stem_of,
)
from voxmill._storage.paths import AnyPath

_Tail = tuple[str, ...]  # the telling names at the end of a folder's path
_NO_NAME = re.compile(r"(?i)dummy[0-9]*|[a-z]:|\.*")  # VITS's link, a drive, or a step


class ClipIndex:
    """The audio in some folders below a root, by name."""

    def __init__(
        self,
        root: AnyPath,
        listings: Iterable[tuple[AnyPath, AudioListing]],
        with_lists: set[AnyPath],
    ) -> None:
        self.files: dict[str, list[str]] = {}  # by folded stem
        self._by_tail: dict[tuple[str, int], dict[_Tail, list[str]]] = {}
        self.telling: dict[str, _Tail] = {}  # the telling names of each folder that has any
        self.owners: dict[str, set[AnyPath]] = {}  # the folders of lists that it is in
        self.root_name = _telling_names(root.absolute().as_posix())[-1:]
        for folder, listing in (each for each in listings if each[1].audio):
            prefix = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
            self.telling[prefix[:-1]] = _telling_names(prefix)
            self.owners[prefix[:-1]] = with_lists.intersection((folder, *folder.parents))
            for stem, names in listing.audio.items():
                self.files.setdefault(stem, []).extend(prefix + name for name in names)
        self.names = set(chain(self.root_name, *self.telling.values()))

    def by_tail(self, stem: str, depth: int) -> dict[_Tail, list[str]]:
        """Group the files of a stem by the last few telling names of their folders."""
        if (groups := self._by_tail.get((stem, depth))) is None:
            groups = {}
            for file in self.files.get(stem, ()):
                groups.setdefault(self.telling[file.rpartition("/")[0]][-depth:], []).append(file)
            if len(groups) > 1:
                self._by_tail[stem, depth] = groups
        return groups


class ByName:
    """Finds one list's clips in an index, never in another list's folder or than a row names.

    A list that was moved has other starts to its paths, so folders are compared from their ends,
    and those such as "wavs" not at all. Clips that were gathered in such a folder are found.
    """

    def __init__(self, index: ClipIndex, names: Collection[str], listed_in: AnyPath) -> None:
        self._index = index
        self._own_folders = set(listed_in.parents)
        self._split = split_named(listed_in.name)
        folders = {name.rpartition("/")[0] for name in names}
        self._written = {folder: _telling_names(folder) for folder in folders}
        self._shared = len(os.path.commonprefix([*self._written.values()]))  # noqa: RUF071
        ends = {own[-1] for own in self._written.values() if own}
        is_gathered = ends and ends.isdisjoint(index.names)
        self._stems = Counter(folded(stem_of(name)) for name in set(names) if is_gathered)
        self._namesakes: dict[str, dict[str, list[str]]] = {}  # by each name in their folders

    def find(self, name: str) -> list[str]:
        """Return the files that a name could be."""
        if name in self._namesakes:
            return self._namesakes[name][""]
        folder, _, leaf = name.rpartition("/")
        stems = folded(split_audio_name(leaf)[0]), folded(leaf)
        found = closest(leaf, {stem: self._in_folder(folder, stem) for stem in stems})
        parents, tail = name.split("/")[:-1], ""
        while len(found) > 1 and parents:  # the more of its path that agrees, the better
            tail = f"/{folded(parents.pop())}{tail}"
            found = [f for f in found if folded(f"/{f}".rpartition("/")[0]).endswith(tail)] or found
        if len(found) > 1:
            groups = self._namesakes.setdefault(name, {})
            for file in found:
                for each in {"", *file.split("/")[:-1]}:
                    groups.setdefault(each, []).append(file)
        return found

    def find_for(self, name: str, speaker: str | None, speakers: Collection[str]) -> list[str]:
        """For a bare name, leave out the folders of the list's other speakers, and other splits.

        Only a file that has namesakes goes by its split: a list may hold out some of "train".
        """
        found = self.find(name)
        if "/" in name:
            return found
        if speaker:
            is_free = (f for f in found if not any(n in speakers for n in f.split("/")[:-1]))
            own = [f for f in found[:1] if speaker in f.split("/")[:-1]]
            found = self._namesakes.get(name, {}).get(speaker) or own or [*is_free]
        if len(found) > 1 and self._split:
            in_split = (f for f in found if self._split in map(SPLITS.get, f.split("/")[:-1]))
            found = [*in_split] or found
        return found

    def _in_folder(self, folder: str, stem: str) -> list[str]:
        """Return the files of a stem whose folders agree with one that a row names."""
        index, named = self._index, self._written[folder]
        files = index.files.get(stem, [])
        if named:
            depth = max(1, len(named) - self._shared)
            groups = index.by_tail(stem, depth)
            tails = [named[-count:] for count in range(1, depth + 1)]
            if named[-1:] == index.root_name or self._stems[stem] == 1:
                tails.append(())
            agreeing = [file for tail in dict.fromkeys(tails) for file in groups.get(tail, ())]
            # A list's only folder "wavs" may have been divided since.
            is_only = len(self._written) == 1 and named[-1] not in index.names
            may_be_divided = is_only and _says_nothing(folder.rpartition("/")[2])
            divided = (f for f in files if _says_nothing(f.partition("/")[0]))
            files = agreeing or ([*divided] if may_be_divided else [])
        return [f for f in files if index.owners[f.rpartition("/")[0]] <= self._own_folders]


def _telling_names(folder: str) -> _Tail:
    """Return the names in a folder's path that may be of a speaker, a book or a split."""
    return tuple(folded(name) for name in folder.split("/") if not _says_nothing(name))


def _says_nothing(name: str) -> bool:
    return is_audio_folder(name) or bool(_NO_NAME.fullmatch(name))
