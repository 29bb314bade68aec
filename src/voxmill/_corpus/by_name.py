"""Finding clips anywhere in a corpus, for a list whose paths lead nowhere, or that has none."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain

from voxmill._base.split_names import SPLITS
from voxmill._corpus.audio_names import AudioListing, closest, folded, split_audio_name, stem_of
from voxmill._corpus.unnamed_speakers import CLIP_FOLDER
from voxmill._storage.paths import AnyPath

_GENERIC = re.compile(
    rf"(?i)({CLIP_FOLDER.pattern.removeprefix('(?i)')})([_-]?[0-9]+k?)?|dummy[0-9]*|[a-z]:|\.*"
)


class ClipIndex:
    """The audio in some folders below a root, by name."""

    def __init__(self, root: AnyPath, listings: Iterable[tuple[AnyPath, AudioListing]]) -> None:
        self.files: dict[str, list[str]] = {}  # by folded stem
        self.folders: dict[str, list[str]] = {}  # that have any, each with its telling names
        self.root_name = _telling_names(root.absolute().as_posix())[-1:]
        for folder, listing in listings:
            prefix = "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
            for stem, names in listing.audio.items():
                self.files.setdefault(stem, []).extend(prefix + name for name in names)
            if listing.audio:
                self.folders[prefix[:-1]] = _telling_names(prefix)
        self.names = set(chain(*self.folders.values()))


class ByName:
    """Finds one list's clips in an index, and never in another folder than a row names.

    A list that was moved has other starts to its paths, so folders are compared from their ends,
    and those such as "wavs" not at all. Clips that were gathered in one folder are found too.
    """

    def __init__(self, index: ClipIndex, names: Collection[str]) -> None:
        self._index = index
        folders = {name.rpartition("/")[0] for name in names}
        self._written = {folder: _telling_names(folder) for folder in folders}
        self._shared = len(os.path.commonprefix([*self._written.values()]))  # noqa: RUF071
        ends = {own[-1] for own in self._written.values() if own}
        is_gathered = ends and ends.isdisjoint(index.root_name) and ends.isdisjoint(index.names)
        self._stems = Counter(folded(stem_of(name)) for name in set(names) if is_gathered)

    def find(self, name: str) -> list[str]:
        """Return the files that a name could be."""
        folder, _, leaf = name.rpartition("/")
        stems = folded(split_audio_name(leaf)[0]), folded(leaf)
        files = self._index.files
        near = {s: [file for file in files.get(s, ()) if self._agrees(folder, file)] for s in stems}
        found, parents, tail = closest(leaf, near), name.split("/")[:-1], ""
        while len(found) > 1 and parents:  # the more of its path that agrees, the better
            tail = f"/{folded(parents.pop())}{tail}"
            found = [f for f in found if folded(f"/{f}".rpartition("/")[0]).endswith(tail)] or found
        return found

    def _agrees(self, folder: str, file: str) -> bool:
        named, own = self._written[folder], self._index.folders[file.rpartition("/")[0]]
        depth = min(max(1, len(named) - self._shared), len(own) or 1)
        if not named or named[-depth:] == (own or self._index.root_name)[-depth:]:
            return True
        is_only_place = not own or len(self._index.folders) == 1
        return is_only_place and self._stems[folded(stem_of(file))] == 1


def of_owner(
    files: list[str], speaker: str | None, speakers: Collection[str], split: str | None
) -> list[str]:
    """Leave out the files in the folder of another of a list's speakers, or of another split.

    Only a file that has namesakes goes by its split: a list may hold out some of "train".
    """
    folders = {file: file.split("/")[:-1] for file in files}
    if speaker:
        files = [
            f for f in files if speaker in folders[f] or not any(n in speakers for n in folders[f])
        ]
    own = [file for file in files if split and split in map(SPLITS.get, folders[file])]
    return own or files


def _telling_names(folder: str) -> list[str]:
    """Return the names in a folder's path that may be of a speaker, a book or a split."""
    return [folded(name) for name in folder.split("/") if not _GENERIC.fullmatch(name)]
