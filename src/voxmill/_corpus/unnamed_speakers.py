"""Where a list's corpus lies. Rows with no speaker are taken to be one person's in each corpus."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.hashing import hash64
from voxmill._base.split_names import SPLITS, split_named
from voxmill._base.strings import encodable
from voxmill._storage.paths import AnyPath, as_path, is_url, real_root, whole_path

# Folders within a corpus, and the words that make "lj_train" and "lj_val" parts of "lj".
CLIP_FOLDER = re.compile(r"(?i)wavs?|audios?|clips|recordings|data|flac|mp3")
_NO_WORD = re.compile(r"[\W_]*")
_SPLIT_WORD = re.compile(rf"(?i)[\W_]*(?<![a-z])({'|'.join(SPLITS)})(?![a-z])[0-9]*")
_HASHED_NAME = re.compile("#[0-9a-f]{8}")


class CorpusLocation(NamedTuple):
    """Where a corpus lies, as whole paths less what names a split. Audio in memory has ""."""

    folder: str  # that holds all the audio
    root: str  # where the list's paths start
    held_out: bool  # whether its rows are all for validation or testing

    def nests_with(self, folder: str) -> bool:
        return _contains(self.folder, folder) or _contains(folder, self.folder)

    def may_be_split_of(self, folder: str) -> bool:
        return self.held_out and _contains(self.root, folder)


def location_of(table: pa.Table, root: AnyPath, *, is_listed: bool) -> CorpusLocation:
    """Return where one list's rows lie. Rows that no list names lie in `root`."""
    start = real_root(root)
    # What the first and last paths in sorted order share, all of them share.
    ends = pc.min_max(table["audio_file"]).as_py().values()
    folders = [posixpath.dirname(whole_path(start, end)) for end in ends if end and is_listed]
    shared = "/".join(posixpath.commonprefix([each.split("/") for each in folders]))
    folder = real_root(as_path(shared)) if shared and "\0" not in shared else start
    splits = table["split"].unique().to_pylist()
    if len(splits) == 1 and splits[0]:  # its folder may have a name of its own, such as "custom"
        folder, start = (_above(splits[0], each) for each in (folder, start))
    held_out = all(split and split_named(split) not in (None, "train") for split in splits)
    return CorpusLocation(_top_of(encodable(folder)), _top_of(encodable(start)), held_out)


def merge_locations(of_lists: Sequence[CorpusLocation]) -> list[CorpusLocation]:
    """Return for each list the location of its corpus, which that corpus's other lists share.

    Among lists with one root, each joins the outermost folder that contains its own. A held-out
    list that lies apart joins the training corpus, if there is only one.
    """
    distinct = dict.fromkeys(of_lists)
    folders = {}
    for own in distinct:
        beside = [other for other in distinct if other.root == own.root]
        training = {other.folder for other in beside if not other.held_out}
        around = [other.folder for other in beside if _contains(other.folder, own.folder)]
        if own.held_out and len(training) == 1 and not any(map(own.nests_with, training)):
            around = list(training)
        folders[own] = min(around, key=len)
    trained = {folder for own, folder in folders.items() if not own.held_out}
    roots = {folder: own.root for own, folder in reversed(folders.items())}
    merged = [folders[own] for own in of_lists]
    return [CorpusLocation(folder, roots[folder], folder not in trained) for folder in merged]


def anonymise_folder(folder: str) -> str:
    """Hash all but a folder's own name. It goes into recipes, which are published with models."""
    *above, name = folder.split("/")
    return "/".join([*map(_hashed, above), name])


def restore_folder(folder: str, locations: Iterable[CorpusLocation]) -> str:
    """Undo `anonymise_folder`, as far as these locations or this machine have the names."""
    names = (name for each in locations for name in f"{each.folder}/{each.root}".split("/"))
    known = {_hashed(name): name for name in names}
    found: list[str] = []
    for name in folder.split("/"):
        if _HASHED_NAME.fullmatch(name) and name not in known and found[:1] == [""]:
            with suppress(OSError, ValueError):
                known |= {_hashed(each.name): each.name for each in Path("/", *found).iterdir()}
        found.append(known.get(name, name))
    return "/".join(found)


def _hashed(name: str) -> str:
    if not name or name.endswith(":") or _HASHED_NAME.fullmatch(name):  # ":" ends a URL's scheme
        return name
    return f"#{hash64(name) % 2**32:08x}"


def folder_is_gone(folder: str) -> bool:
    """Say whether this machine lacks a corpus's folder, and those of all its splits."""
    if is_url(folder) or os.path.isdir(folder):  # noqa: PTH112 - it never raises
        return False
    with suppress(OSError, ValueError):
        beside = Path(posixpath.dirname(folder)).iterdir()
        return all(_top_of(each.as_posix()) != folder for each in beside)
    return True


def _above(split: str, folder: str) -> str:
    above, _, name = _top_of(folder).rpartition("/")
    return above if name == split and above.strip("/") else folder


def _contains(outer: str, inner: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def _top_of(folder: str) -> str:
    """Go up from a folder of clips, or of one split, to the corpus's own."""
    above, _, name = folder.rpartition("/")
    rest = _SPLIT_WORD.sub("", name).lstrip("-_")
    is_inner = CLIP_FOLDER.fullmatch(rest) or _NO_WORD.fullmatch(rest)
    if is_inner and above.strip("/") and not above.endswith(":/"):
        return _top_of(above)
    return f"{above}/{rest}"
