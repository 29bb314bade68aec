"""Where a list's corpus lies, which tells the unnamed speakers of two corpora apart."""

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
from voxmill._storage.clip_paths import real_root, whole_path
from voxmill._storage.paths import AnyPath, as_path, is_url

# Folders within a corpus, and the words that make "lj_train" and "lj_val" parts of "lj".
_INNER = re.compile(r"(?i)wavs?|audios?|clips|recordings|data|flac|mp3|[\W_]*")
_SPLIT_WORD = re.compile(rf"(?i)[\W_]*(?<![a-z])({'|'.join(SPLITS)})(?![a-z])[0-9]*")
_VEIL = re.compile("#[0-9a-f]{8}")


class CorpusLocation(NamedTuple):
    """The folders are whole paths, less what names a split. They are "" for audio in memory."""

    folder: str  # that holds all the audio
    root: str  # where the list's paths start
    held_out: bool  # whether its rows are all for validation or testing

    def nests_with(self, folder: str) -> bool:
        return _holds(self.folder, folder) or _holds(folder, self.folder)

    def may_be_split_of(self, folder: str) -> bool:
        return self.held_out and _holds(self.root, folder)


def home_of(table: pa.Table, root: AnyPath, *, is_listed: bool) -> CorpusLocation:
    """Return the home of one list's rows, or if they are not listed, of one folder's."""
    start, ends = real_root(root), pc.min_max(table["audio_file"]).as_py().values()
    folders = [posixpath.dirname(whole_path(start, end)) for end in ends if end and is_listed]
    shared = "/".join(posixpath.commonprefix([each.split("/") for each in folders]))
    folder = real_root(as_path(shared)) if shared and "\0" not in shared else start
    splits = table["split"].unique().to_pylist()
    held_out = all(split and split_named(split) not in (None, "train") for split in splits)
    folder, start = (each.encode(errors="replace").decode() for each in (folder, start))
    return CorpusLocation(_whole_corpus(folder), _whole_corpus(start), held_out)


def join_homes(locations: Sequence[CorpusLocation]) -> list[CorpusLocation]:
    """Return for each list the home of its corpus, which that corpus's other lists share."""
    distinct, folders = dict.fromkeys(locations), {}
    for home in distinct:
        beside = [other for other in distinct if other.root == home.root]
        training = {other.folder for other in beside if not other.held_out}
        around = [other.folder for other in beside if _holds(other.folder, home.folder)]
        if home.held_out and len(training) == 1 and not any(map(home.nests_with, training)):
            around = list(training)
        folders[home] = min(around, key=len)
    trained = {folder for home, folder in folders.items() if not home.held_out}
    roots = {folder: home.root for home, folder in reversed(folders.items())}
    return [
        CorpusLocation(each, roots[each], each not in trained)
        for each in map(folders.__getitem__, locations)
    ]


def anonymise_folder(folder: str) -> str:
    """Hash all but a folder's own name. It goes into recipes, which are published with models."""
    *above, name = folder.split("/")
    return "/".join([*map(_veil, above), name])


def restore_folder(folder: str, locations: Iterable[CorpusLocation]) -> str:
    """Undo `veiled`, as far as these homes' paths or this machine's folders have the names."""
    known = {
        _veil(name): name for home in locations for name in f"{home.folder}/{home.root}".split("/")
    }
    found: list[str] = []
    for name in folder.split("/"):
        if _VEIL.fullmatch(name) and name not in known and found[:1] == [""]:
            with suppress(OSError, ValueError):
                known |= {_veil(each.name): each.name for each in Path("/", *found).iterdir()}
        found.append(known.get(name, name))
    return "/".join(found)


def _veil(name: str) -> str:
    is_plain = not name or name.endswith(":") or _VEIL.fullmatch(name)  # as a URL's scheme is
    return name if is_plain else f"#{hash64(name) % 2**32:08x}"


def folder_is_gone(folder: str) -> bool:
    """Say whether this machine lacks a home's folder, and any of its splits."""
    above = posixpath.dirname(folder)
    if is_url(folder) or os.path.isdir(folder):  # noqa: PTH112 - it never raises
        return False
    with suppress(OSError, ValueError):
        return all(_whole_corpus(each.as_posix()) != folder for each in Path(above).iterdir())
    return True


def _holds(outer: str, inner: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def _whole_corpus(folder: str) -> str:
    """Go up from a corpus's folder of clips, or of one split."""
    above, _, name = folder.rpartition("/")
    rest = _SPLIT_WORD.sub("", name).lstrip("-_")
    if above.strip("/") and not above.endswith(":/") and _INNER.fullmatch(rest):
        return _whole_corpus(above)
    return f"{above}/{rest}"
