"""Corpora: finding what is in a folder, and reading it as rows."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._corpus import losses, plain_text
from voxmill._corpus.channels import with_channels
from voxmill._corpus.corpus import Corpus, Part, join_parts
from voxmill._corpus.coverage import warn_of_unlisted, with_whole_origins, without_repeats
from voxmill._corpus.detect import detect
from voxmill._corpus.folders import Folders
from voxmill._corpus.iterable import read_iterable
from voxmill._corpus.layouts import ALIASES, LAYOUTS
from voxmill._corpus.locate import Search
from voxmill._storage.links import obstacle
from voxmill._storage.paths import AnyPath, PathLike, as_path

CorpusSource = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


@contextmanager
def _without_collection() -> Iterator[None]:
    """Millions of rows make no cycles, and searching them for any would double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_corpus(
    corpus: CorpusSource,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    run_commands: bool = False,
    needs_audio: bool = True,
    allow_unreadable: bool = False,
    allow_losses: bool = False,  # MOVED
) -> Corpus:
    """Read a folder or a list, several in the order given, or rows.

    `layout` is found by looking unless given, and so is `root`, where relative paths start.
    A folder, list or shard that cannot be opened is an error, or with `allow_losses` a bad row.
    """
    allow_unreadable |= allow_losses  # MOVED
    if layout == plain_text.NAME:
        raise UsageError("Plain text has no audio. Prepare it with the recipe lm.")
    if layout is not None and layout not in LAYOUTS | ALIASES:
        names = [*LAYOUTS, *ALIASES, plain_text.NAME]
        raise UsageError(f"There is no layout {layout!r}. {suggest(layout, names)}")
    if root is not None and not as_path(root).is_dir():
        raise UsageError(f"The root {root} is not a folder. Check the path.")
    start = None if root is None else as_path(root)
    paths, rows = paths_or_rows(corpus)
    if not paths:
        return read_iterable(rows, Search(Path(), start, needs_audio=needs_audio))
    parts, labels, folders = list[Part](), dict[str, None](), Folders()
    sizes = []
    for path in paths:
        folders.expect(path)
        search = Search(path, start, run_commands, needs_audio, folders)
        name, places, lost = _find(path, ALIASES.get(layout or "", layout), search)
        if lost and not (allow_unreadable and places):
            raise losses.refusal(lost, path, folders, hopeless=not places)
        search.lists.update(places)
        own = [_read(name, place, search) for place in places]
        labels |= dict.fromkeys(part.layout or name for part in own)
        own += [losses.as_rows(lost, path, folders)._replace(root=own[0].root)] if lost else []
        parts += own
        sizes.append(sum(len(part.table) for part in own))
    whole = paths[0] if paths[0].is_dir() and len({part.root for part in parts}) > 1 else None
    found = join_parts(parts, layout=", ".join(labels), paths=paths, root=whole)
    found = replace(found, listings=folders.remote_only())
    found = with_channels(found, sizes) if needs_audio else found
    if len(paths) > 1 or not paths[0].is_dir():
        return found
    if name not in ("folder", "vctk", "commonvoice") and needs_audio:
        warn_of_unlisted(found, paths[0], search.folders)
    return without_repeats(found) if len(parts) > 1 else found


def _find(
    path: AnyPath, layout: str | None, search: Search
) -> tuple[str, list[AnyPath], list[AnyPath]]:
    """Return a layout's name, what it can read, and what is lost."""
    try:
        name, places = detect(path, layout, search)
    except DataError:
        if not search.lost:
            raise
        return "", [], search.lost
    lost = losses.without_transcripts(search.lost, path, search.folders)
    gone = set(lost)
    return name, [place for place in places if place not in gone], lost


def _read(layout: str, place: AnyPath, search: Search) -> Part:
    with suppress(MemoryError), _without_collection():
        return with_whole_origins(LAYOUTS[layout].read(place, search), place, search.top)
    raise DataError(
        f"{place} lists more than fits in memory. Is it the right one? If so, use a larger machine."
    )


def paths_or_rows(corpus: CorpusSource) -> tuple[list[AnyPath], Iterable[Any]]:
    """Return paths that exist, or else none and the rows. Only the result may be iterated again."""
    given: Any = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
    if hasattr(given, "to_pylist") or hasattr(given, "iterrows"):  # PyArrow's table, or pandas's
        given = given.to_pylist() if hasattr(given, "to_pylist") else given.to_dict("records")
    if isinstance(given, Mapping):
        raise UsageError("The corpus is a mapping. Give one of its splits, or an iterable of rows.")
    for name, kind in (given.features or {}).items() if hasattr(given, "cast_column") else ():
        if type(kind).__name__ == "Audio" and kind.decode:  # Hugging Face's, which needs FFmpeg
            given = given.cast_column(name, type(kind)(decode=False))
    if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
        raise UsageError(f"The corpus is {corpus!r}. Give a path, several, or an iterable of rows.")
    items = iter(given)
    first = next(items, None)
    if first is None:
        raise UsageError("No corpus was given. Name a folder or a list of clips, or give rows.")
    if not isinstance(first, str | os.PathLike):
        return [], chain([first], items)
    paths = [as_path(path) for path in (first, *items)]
    for path in paths:
        if (reason := obstacle(path)) and not os.path.isdir(path):  # noqa: PTH112 - it never raises
            raise UsageError(f"{reason}. Restore it, or check the path.")
        if not path.exists():
            raise UsageError(f"There is no corpus at {path}. Check the path.")
    return paths, paths
