"""Finding a corpus's layout by looking."""

import os
from collections.abc import Iterable
from pathlib import Path

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import split_named
from voxmill._corpus.folders import MOST_DEPTH
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.layouts.choosing import is_whole
from voxmill._corpus.locate import Search
from voxmill._corpus.losses import is_text, unopened
from voxmill._storage.links import obstacle
from voxmill._storage.paths import AnyPath

_LAST_RESORT = "folder"
# A layout of its own has files that would pass for lists too.
_GENERAL = {"list": {"kaldi", "librispeech", "commonvoice", "vctk"}}


def detect(path: AnyPath, given: str | None, search: Search) -> tuple[str, list[AnyPath]]:
    """Return a layout's name, and what it is to read: in the folder, or else in those below it.

    What might have been read, if it could be opened, is added to `search.lost`.
    """
    if not path.is_dir():
        name = given or next(name for name, layout in LAYOUTS.items() if layout.fits(path))
        if name in ("vctk", _LAST_RESORT):
            raise UsageError(f"The layout {name} is that of a folder, and {path} is a file.")
        return name, [path]
    found = _look_below(
        path, [given] if given else [n for n in LAYOUTS if n != _LAST_RESORT], search
    )
    if len(found) > 1:
        where = " and ".join(f"{name} ({places[0]})" for name, places in found.items())
        raise UsageError(
            f"Several layouts fit {path}: {where}. Choose one with --layout, or name its own path."
        )
    if found:
        return found.popitem()
    if given:
        raise DataError(
            f"Nothing in {path} is in the layout {given}. Leave it to be found by looking."
        )
    if not LAYOUTS[_LAST_RESORT].find(path, search):
        raise DataError(
            f"{path} has no audio, and no list, manifest or archive of any. Check the path."
        )
    return _LAST_RESORT, [path]


def _look_below(top: AnyPath, names: Iterable[str], search: Search) -> dict[str, list[AnyPath]]:
    found, seen, waiting = dict[str, list[Path]](), set[str](), [(top, 0, list(names))]
    while waiting:
        folder, depth, names = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        own: dict[str, list[AnyPath]] = {}
        for name in names:
            if not _GENERAL.get(name, set()) & own.keys() and (
                places := LAYOUTS[name].find(folder, search)
            ):
                own[name] = places
                found.setdefault(name, []).extend(places)
        search.lost.extend(_lost_in(folder, own, search))
        for name in reversed(search.folders[folder].folders):
            if wanted := [n for n in own if _goes_on(n, own[n], name)] if own else list(names):
                if depth < MOST_DEPTH:
                    waiting.append((folder / name, depth + 1, wanted))
                else:
                    search.lost.append(folder / name)
    return found


def _lost_in(folder: AnyPath, own: dict[str, list[AnyPath]], search: Search) -> list[AnyPath]:
    """Beside a corpus's lists, only another list or a folder that it goes on in can be missed."""
    if own.keys() & {"vctk", _LAST_RESORT}:  # these have no lists
        below = search.folders.walk(folder)
        return [path for each, _ in below for path in unopened(each, search.folders)]
    places = [place for each in own.values() for place in each]
    has_all = "kaldi" in own or any(map(is_whole, places))
    return [place for place in places if obstacle(place)] + [
        path
        for path in unopened(folder, search.folders)
        if not own
        or (is_text(path.name) and not has_all)
        or any(_goes_on(name, own[name], path.name) for name in own if not is_text(path.name))
    ]


def _goes_on(layout: str, places: list[AnyPath], subfolder: str) -> bool:
    """Say whether a corpus may have more in a subfolder: more shards, or a split that it lacks."""
    if layout in ("parquet", "webdataset"):
        return True
    splits = {split_named(place.name) for place in places}
    return None not in splits and split_named(subfolder) not in {None, *splits}
