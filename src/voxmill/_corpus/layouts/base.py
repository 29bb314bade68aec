"""What a layout is, and the helpers that several layouts share."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from itertools import islice

from voxmill._base.errors import UsageError
from voxmill._base.split_names import split_named
from voxmill._corpus.corpus import CorpusPart
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath

MOST_LISTS = 50  # in a folder; if there are more, each is about one clip, or they are shards


class Precedence(IntEnum):
    """How closely a layout describes its files. Layouts are asked in this order."""

    SPECIFIC = 0  # the files of one corpus or toolkit, which would pass for lists too
    FORMAT = 1  # a file format that any corpus may use
    LIST = 2  # any file, but in a folder it gives way to a specific layout
    LAST_RESORT = 3  # only if no other layout is found anywhere


class Layout(ABC):
    """One way in which a corpus may be arranged: how to recognise it, and how to read it.

    Most layouts only set `file_names` and define `read`. One that must look into a file, or at
    what is beside it, overrides `find` or `fits`. None decodes audio or writes into a corpus.
    """

    file_names = ""  # a regular expression for the names of its lists, in any letter case
    aliases: tuple[str, ...] = ()  # other names for it, which `--layout` accepts
    precedence = Precedence.SPECIFIC
    covers: tuple[str, ...] = ()  # layouts that its files would pass for, which give way to it
    has_columns = True  # which `--column` may choose among
    has_lists = True  # if not, it reads a whole tree of folders, and refuses a single file
    has_one_list = False  # which has every clip, so other text files beside it do not matter
    is_sharded = False  # then more shards are looked for in every folder below the first
    warns_of_unlisted_audio = True
    reads_one_file = False  # whether a path's rows come from no other file's contents
    holds_audio = False  # and that file has the audio too, so its rows last as long as it does

    def list_of_lines(self, path: AnyPath, search: Search) -> AnyPath | None:
        """Return a path's list, if `read` can take it an excerpt at a time, in `search.excerpt`."""
        return None

    def fits(self, file: AnyPath) -> bool:
        """Say whether a file that the user named is in this layout."""
        return bool(re.fullmatch(self.file_names, file.name, re.I | re.S))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """Return what there is to read in this one folder: some of its files, or itself."""
        matches = re.compile(self.file_names, re.I | re.S).fullmatch
        return [folder / name for name in filter(matches, search.folders[folder].files)]

    @abstractmethod
    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        """Return the rows of a path that `find` returned, or that the user named.

        `locate_rows` makes them from dictionaries, and finds their audio. A row that cannot be
        used has a "problem", and a file that cannot be read at all raises DataError.
        """


def lists_everything(path: AnyPath) -> bool:
    """Say whether a list is named as one of a whole corpus is."""
    return path.name.lower().partition(".")[0] in ("manifest", "metadata")


def lists_in(
    folder: AnyPath, names: list[str], search: Search, is_list: Callable[[AnyPath, bool], bool]
) -> list[AnyPath]:
    """Return those of a folder's files that list clips, without opening each one of thousands.

    `is_list` is told whether the file is named after a recording. That is its transcript, unless it
    cuts the recording into segments. One such file speaks for all with its ending, as one does for
    all of many shards.
    """
    listing = search.folders[folder]
    sidecars = {name for name in names if listing.is_sidecar(name)}
    are_many = len(names) - len(sidecars) > MOST_LISTS
    families: dict[tuple[bool, str], list[str]] = {}
    for name in names:
        family = _without_number(name) if are_many else name
        key = (True, name.rpartition(".")[2]) if name in sidecars else (False, family)
        families.setdefault(key, []).append(name)
    asked = (
        item
        for item in families.items()
        if not are_many or item[0][0] or len(item[1]) > 1 or split_named(item[1][0])
    )
    found = (
        own for (cuts, _), own in islice(asked, 2 * MOST_LISTS) if is_list(folder / own[0], cuts)
    )
    return [folder / name for own in found for name in own]


def _without_number(name: str) -> str:
    """Return what the shards of one list share. A number after "v" is a version's."""
    return re.sub(r"(?i)(?<![0-9])(?<!v)(?<!version)[0-9]+", "#", name)


def choose_lists(paths: list[AnyPath], search: Search) -> list[AnyPath]:
    """Of several lists in a folder, return the one of everything, or else one for each split.

    The shards of a list count as one, and so do the lists of single recordings.
    """
    families: dict[str, list[AnyPath]] = {}
    for path in paths:
        is_sidecar = search.folders[path.parent].is_sidecar(path.name)
        families.setdefault(path.suffix if is_sidecar else _without_number(path.name), []).append(
            path
        )
    firsts = {own[0]: own for own in families.values()}
    whole = [path for path in firsts if lists_everything(path)][:1]
    of_splits = [path for path in firsts if split_named(path.name)]
    chosen = whole or of_splits or list(firsts)
    if len({split_named(path.name) for path in chosen}) < len(chosen):
        raise UsageError(
            f"{paths[0].parent} has several lists: {', '.join(path.name for path in paths[:10])}. "
            "Name the ones to read, in place of the folder."
        )
    if others := [path.name for path in firsts if path not in chosen]:
        names = ", ".join(path.name for path in chosen)
        logging.getLogger("voxmill").warning(f"Reading {names}, and not {', '.join(others)}.")
    order = ("train", "valid", "test", "eval", None)
    chosen.sort(key=lambda path: order.index(split_named(path.name)))
    return [path for first in chosen for path in firsts[first]]
