"""Folders, lists and shards that cannot be opened. Each stands for any number of utterances."""

import os
import re
from collections.abc import Iterable

from voxmill._base.errors import DataError, printable
from voxmill._corpus.corpus import Part, columns_of, to_table
from voxmill._corpus.folders import MOST_DEPTH, Folders, loosely, split_audio_name
from voxmill._storage.links import may_hold_data, obstacle
from voxmill._storage.paths import AnyPath, is_url

_TEXT = re.compile(r".*\.(csv|tsv|psv|txt|lab|list|lst|cleaned|jsonl?)(\.gz)?", re.IGNORECASE)
_LISTED = 20


def is_text(name: str) -> bool:
    """Say whether a name is that of a list or a transcript."""
    return bool(_TEXT.fullmatch(name))


def unopened(folder: AnyPath, folders: Folders) -> list[AnyPath]:
    """Return a folder that cannot be listed, or else what in it may be a lost folder or list."""
    listing = folders[folder]
    if listing.fault:
        return [folder] * may_hold_data(folder.name)
    texts = () if is_url(folder) else filter(is_text, listing.files)
    names = {name for name in texts if not os.access(f"{folder}/{name}", os.R_OK)}
    names = {name for name in names if obstacle(folder / name)}
    names.update(name for name in listing.broken if not split_audio_name(name)[1])
    return [folder / name for name in sorted(names) if may_hold_data(name)]


def without_transcripts(paths: Iterable[AnyPath], top: AnyPath, folders: Folders) -> list[AnyPath]:
    """Leave out what belongs to one clip, since that clip's row has the problem."""
    if not (found := list(dict.fromkeys(paths))):
        return []
    clips = {stem for _, listing in folders.walk(top) for stem in listing.audio}
    clips |= {re.sub("_mic[12]$", "", stem) for stem in clips}  # as in VCTK

    def is_transcript(name: str) -> bool:
        stems = name.partition(".")[0], split_audio_name(name.rpartition(".")[0])[0]
        return is_text(name) and not clips.isdisjoint(map(loosely, stems))

    return [path for path in found if not is_transcript(path.name)]


def refusal(lost: list[AnyPath], top: AnyPath, folders: Folders, *, hopeless: bool) -> DataError:
    lines = [f"  {printable(_reason(path, folders))}" for path in lost[:_LISTED]]
    more = [f"  and {len(lost) - _LISTED:,} more"] * (len(lost) > _LISTED)
    otherwise = "" if hopeless else ", or go on without them by --set corpus.max_rejected=1"
    return DataError(
        "\n".join(
            [f"Part of {top} cannot be read, and may hold any number of clips:", *lines, *more]
        )
        + f"\nRestore or remove each{otherwise}."
    )


def as_rows(lost: list[AnyPath], top: AnyPath, folders: Folders) -> Part:
    """Make a row with a problem for each, so that it is listed among the rejected."""
    names = (
        path.relative_to(top).as_posix() if top in path.parents else str(path) for path in lost
    )
    rows = (
        {"id": name, "origin": name, "problem": f"{_reason(path, folders)}. Restore or remove it"}
        for name, path in zip(names, lost, strict=True)
    )
    return Part(top, to_table(columns_of(rows)))


def _reason(path: AnyPath, folders: Folders) -> str:
    return obstacle(path) or folders[path].fault or f"{path} is over {MOST_DEPTH} folders deep"
