"""Which folders are splits. A name alone does not say: a speaker may be called Val or Dev."""

import logging
import re
from functools import lru_cache
from typing import Any

from voxmill._base.split_names import SPLITS, split_named
from voxmill._corpus.unnamed_speakers import CLIP_FOLDER
from voxmill._storage.folders import FolderCache, Listing
from voxmill._storage.paths import AnyPath

_NOT_A_LETTER = re.compile("[^a-z]")
_WORD_AT_END = re.compile(rf"(?i)[_. -]({'|'.join(SPLITS)})$")
_MAY_BE_A_NAME = re.compile(r"(?i)(dev|val)[\W_]+(?!clean|other|set|data|[0-9]).*")
_IN_FULL = {"tr": "train", "dt": "dev", "et": "eval"}  # as in Kaldi's tr_no_dev and dt05
_SHORT = re.compile("^(tr(?=[0-9]|_(no_?)?dev)|[de]t(?=[0-9]))")
_MOST_FILES = 1000  # beside the folders, whose names are looked at


def split_of_folder(
    folder: AnyPath, top: AnyPath, folders: FolderCache[Any], *, is_declared: bool = False
) -> str | None:
    """Return the split of the nearest folder that is one, from this one up to the corpus's own.

    That one was named by the user, and may be called anything, so it needs a split's bare name.
    """
    folder, top = folder.absolute(), top.absolute()
    in_full = _SHORT.sub(lambda short: _IN_FULL[short[0]], folder.name)
    if is_declared and _is_named_so(in_full):
        return split_named(in_full)
    for each in (folder, *(above for above in folder.parents if above.is_relative_to(top))):
        is_inside, is_bare = top in each.parents, each.name.lower() in SPLITS
        if is_inside or is_bare:
            if split := _splits_in(folders[each.parent]).get(each.name):
                return split
            if is_inside and is_bare:
                _point_out(each, folders[each.parent])
    return None


@lru_cache(64)
def _point_out(folder: AnyPath, _: Listing) -> None:
    """Warn once for each time that the folder is listed."""
    if split_named(folder.name) != "train":
        logging.getLogger("voxmill").warning(
            f"{folder} is not taken for a split, since the folders beside it are none. To hold it "
            "out, move those into one called train."
        )


def _is_named_so(name: str) -> bool:
    """Say whether a name starts with a split's, as "dev-clean" and "test2" do."""
    return _first_word(name) in SPLITS


def _first_word(name: str) -> str:
    return _NOT_A_LETTER.split(name.lower())[0]


@lru_cache(64)
def _splits_in(listing: Listing) -> dict[str, str | None]:
    """Return the split of each folder in a listing, if their names together show them to be splits.

    Where those are at least half of the folders, each of the rest is a split of its own name.
    """
    names = [name for name in listing.folders if not CLIP_FOLDER.fullmatch(name)]
    splits = {name: split_named(name) for name in names if _is_named_so(name)}
    if len({_WORD_AT_END.sub("", name) for name in names}) == 1 < len(names):  # lj_train, lj_val
        splits = {name: split_named(name) for name in names}
    lists = (name for name in listing.files[:_MOST_FILES] if _is_named_so(name))
    purposes = {*splits.values(), *map(split_named, lists)}
    others = [name for name in names if name not in splits]
    bare = {splits[name] for name in splits if name.lower() in SPLITS}
    if len(bare) > 1 or (len(purposes) > 1 and ("train" in purposes or not others)):
        return splits | {name: name for name in others if len(others) <= len(splits)}
    is_alone = len(names) == 1 and not _MAY_BE_A_NAME.fullmatch(names[0])
    if is_alone or (not others and purposes == {"train"}):
        return splits
    return {name: "train" for name in splits if SPLITS.get(name.lower()) == "train"}
