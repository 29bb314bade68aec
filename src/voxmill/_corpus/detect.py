"""Finding a corpus's layout by asking each of them, and noticing what of it cannot be opened."""

import os
import re

from voxmill._base.errors import DataError, UsageError, printable, suggest
from voxmill._base.split_names import split_named
from voxmill._corpus import plain_text
from voxmill._corpus.audio_names import folded, is_audio_name, split_audio_name
from voxmill._corpus.corpus import CorpusPart, to_table
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.layouts.base import Precedence, lists_everything
from voxmill._corpus.locate import MOST_DEPTH, Search
from voxmill._storage.folders import may_hold_data
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.reading import why_unreadable

_Found = dict[str, list[AnyPath]]  # what there is to read, by its layout's name

_TEXT_FILE = re.compile(r".*\.(csv|tsv|psv|txt|lab|list|lst|cleaned|jsonl?)(\.gz)?", re.IGNORECASE)
_MOST_SHOWN = 20


def layout_named(given: str) -> str:
    """Return the name in `LAYOUTS` for what the user gave, which may be an alias."""
    if given == plain_text.NAME:
        raise UsageError("Plain text has no audio. Prepare it with the recipe lm.")
    names = {name: name for name in LAYOUTS}
    names |= {alias: name for name, layout in LAYOUTS.items() for alias in layout.aliases}
    if given not in names:
        advice = suggest(given, [*names, plain_text.NAME])
        raise UsageError(f"There is no layout {given!r}. {advice}")
    return names[given]


def detect(search: Search, given: str | None, allow_unreadable: bool) -> tuple[str, list[AnyPath]]:
    """Fill `search.lists`, and return their layout and the paths that cannot be opened.

    Each of those may hold any number of clips, and so is an error unless that is allowed.
    """
    try:
        name, paths = _find_layout(search, given)
    except DataError:
        if not search.unreadable:
            raise
        raise _refusal(search.unreadable, search, can_go_on=False) from None
    unreadable = _without_transcripts(search) if search.unreadable else []
    skipped = set(unreadable)
    search.lists.extend(path for path in paths if path not in skipped)
    if unreadable and not (allow_unreadable and search.lists):
        raise _refusal(unreadable, search, can_go_on=bool(search.lists))
    return name, unreadable


def _find_layout(search: Search, given: str | None) -> tuple[str, list[AnyPath]]:
    top = search.top
    names = sorted(LAYOUTS, key=lambda name: LAYOUTS[name].precedence)
    if not top.is_dir():
        asked = ("timed", *names)  # since any file would pass for a list
        name = given or next(name for name in asked if LAYOUTS[name].fits(top))
        if not LAYOUTS[name].has_lists:
            raise UsageError(f"The layout {name} is that of a folder, and {top} is a file.")
        return name, [top]
    last_resorts = [name for name in names if LAYOUTS[name].precedence is Precedence.LAST_RESORT]
    found = _look_below(search, [given] if given else [n for n in names if n not in last_resorts])
    if len(found) > 1:
        where = " and ".join(f"{name} ({paths[0]})" for name, paths in found.items())
        raise UsageError(
            f"Several layouts fit {top}: {where}. Choose one with --layout, or name its own path."
        )
    if found:
        return found.popitem()
    if given:
        advice = "Leave it to be found by looking."
        raise DataError(f"Nothing in {top} is in the layout {given}. {advice}")
    for name in last_resorts:
        if paths := LAYOUTS[name].find(top, search):
            return name, paths
    raise DataError(f"{top} has no audio, and no list, manifest or archive of any. Check the path.")


def _look_below(search: Search, names: list[str]) -> _Found:
    """Ask these layouts in each folder, going no further down where a corpus is found whole."""
    found: _Found = {}
    seen = set()
    waiting = [(search.top, 0, names)]
    while waiting:
        folder, depth, names = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        here: _Found = {}
        for name in names:
            is_known = any(LAYOUTS[other].precedence is Precedence.SPECIFIC for other in here)
            gives_way = is_known and LAYOUTS[name].precedence is Precedence.LIST
            gives_way |= any(name in LAYOUTS[other].covers for other in here)
            if not gives_way and (paths := LAYOUTS[name].find(folder, search)):
                here[name] = paths
                found.setdefault(name, []).extend(paths)
        search.unreadable.extend(_unreadable_parts(folder, here, search))
        for subfolder in reversed(search.folders[folder].folders):
            wanted = _continuing_in(subfolder, here) if here else names
            if wanted and depth < MOST_DEPTH:
                waiting.append((folder / subfolder, depth + 1, wanted))
            elif wanted:
                search.unreadable.append(folder / subfolder)
    return found


def _continuing_in(subfolder: str, here: _Found) -> list[str]:
    """Return the layouts that may have more in a subfolder: shards, or a split that they lack."""

    def lacks_it(paths: list[AnyPath]) -> bool:
        splits = {split_named(path.name) for path in paths}
        return None not in splits and split_named(subfolder) not in (None, *splits)

    return [name for name, paths in here.items() if LAYOUTS[name].is_sharded or lacks_it(paths)]


def _unreadable_parts(folder: AnyPath, here: _Found, search: Search) -> list[AnyPath]:
    """Return what cannot be opened in a folder, and could be part of the corpus."""
    if any(name == "timed" or not LAYOUTS[name].has_lists for name in here):
        return [path for each, _ in search.walk(folder) for path in _unreadable_in(each, search)]
    lists = [path for paths in here.values() for path in paths]
    is_complete = any(LAYOUTS[name].has_one_list for name in here)
    is_complete |= any(map(lists_everything, lists))

    def matters(name: str) -> bool:
        """Beside a corpus's lists, only another list does, or a folder that it goes on in."""
        return not is_complete if _TEXT_FILE.fullmatch(name) else bool(_continuing_in(name, here))

    others = [path for path in _unreadable_in(folder, search) if not here or matters(path.name)]
    return [*filter(why_unreadable, lists), *others]


def _unreadable_in(folder: AnyPath, search: Search) -> list[AnyPath]:
    """Return a folder that cannot be listed, or else what in it may be a lost folder or list."""
    listing = search.folders[folder]
    if listing.fault:
        return [folder] if may_hold_data(folder.name) else []
    names = {name for name in listing.broken if not is_audio_name(name)}
    if not is_url(folder):
        texts = filter(_TEXT_FILE.fullmatch, listing.files)
        denied = (name for name in texts if not os.access(f"{folder}/{name}", os.R_OK))
        names |= {name for name in denied if why_unreadable(folder / name)}
    return [folder / name for name in sorted(names) if may_hold_data(name)]


def _without_transcripts(search: Search) -> list[AnyPath]:
    """Return what was unreadable, less the transcripts of single clips, whose rows report them."""
    clips = {stem for _, listing in search.walk(search.top) for stem in listing.audio}
    clips |= {re.sub("_mic[12]$", "", stem) for stem in clips}  # as in VCTK

    def is_transcript(name: str) -> bool:
        stems = name.partition(".")[0], split_audio_name(name.rpartition(".")[0])[0]
        return bool(_TEXT_FILE.fullmatch(name)) and not clips.isdisjoint(map(folded, stems))

    return [path for path in dict.fromkeys(search.unreadable) if not is_transcript(path.name)]


def _refusal(paths: list[AnyPath], search: Search, *, can_go_on: bool) -> DataError:
    lines = [f"Part of {search.top} cannot be read, and may hold any number of clips:"]
    lines += [f"  {printable(_reason(path, search))}" for path in paths[:_MOST_SHOWN]]
    if len(paths) > _MOST_SHOWN:
        lines.append(f"  and {len(paths) - _MOST_SHOWN:,} more")
    otherwise = ", or go on without them by --set corpus.max_rejected=1" if can_go_on else ""
    return DataError("\n".join([*lines, f"Restore or remove each{otherwise}."]))


def unreadable_part(paths: list[AnyPath], root: AnyPath, search: Search) -> CorpusPart:
    """Make a row with a problem for each path, so that it is listed among the rejected."""
    top = search.top
    names = [p.relative_to(top).as_posix() if top in p.parents else str(p) for p in paths]
    problems = [f"{_reason(path, search)}. Restore or remove it" for path in paths]
    return CorpusPart(root, to_table({"id": names, "origin": names, "problem": problems}))


def _reason(path: AnyPath, search: Search) -> str:
    fault = why_unreadable(path) or search.folders[path].fault
    return fault or f"{path} is over {MOST_DEPTH} folders deep"
