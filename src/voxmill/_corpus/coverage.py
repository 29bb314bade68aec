"""How the lists that were found cover a folder: clips that several name, and clips that none do."""

import logging
import os
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import plural
from voxmill._base.split_names import purposes_of
from voxmill._corpus.corpus import Corpus, Part, encodable, with_column
from voxmill._corpus.folders import AUDIO_ENDINGS, Folders, split_audio_name
from voxmill._storage.paths import AnyPath

_log = logging.getLogger("voxmill")


def with_whole_origins(part: Part, listed_in: AnyPath, top: AnyPath) -> Part:
    """Name a list by its path in the corpus, since others there may have its name."""
    if listed_in.is_dir() or top not in listed_in.parent.parents:
        return part
    folder = encodable(listed_in.parent.relative_to(top).as_posix())
    origins = pc.utf8_replace_slice(part.table["origin"], 0, 0, f"{folder}/")
    return part._replace(table=with_column(part.table, "origin", origins))


def without_repeats(corpus: Corpus) -> Corpus:
    """Leave out rows that another list has just the same, as Kaldi's subsets do.

    The first is kept, or the first that is held out, so that training never has it.
    """
    table = corpus.table
    purposes = purposes_of(pc.unique(table["origin"]).to_pylist())
    held = [origin for origin, purpose in purposes.items() if purpose not in (None, "train")]
    is_held = pc.is_in(table["origin"], pa.array(held, pa.large_string()))
    is_held = pc.and_(is_held, pc.not_equal(pc.fill_null(table["split"], "train"), "train"))
    order = pc.sort_indices(pc.invert(is_held))
    firsts = order.take(pc.index_in(table["id"], table["id"].take(order)))

    def as_first(name: str) -> pa.ChunkedArray:
        own, first = table[name], table[name].take(firsts)
        return pc.coalesce(pc.equal(own, first), pc.and_(pc.is_null(own), pc.is_null(first)))

    repeated = pc.invert(as_first("origin"))
    for name in table.column_names if pc.any(repeated).as_py() else ():
        if name == "text" or name.startswith("audio_"):
            repeated = pc.and_(repeated, as_first(name))
    if not (count := pc.sum(repeated).as_py()):
        return corpus
    lists = pc.unique(table["origin"].filter(repeated)).to_pylist()
    _log.warning(
        f"{', '.join(lists[:5])}: {plural(count, 'row')} of an earlier list or a held-out one, "
        "each read once, with that list's split. To choose, name the lists in place of the folder."
    )
    return replace(corpus, table=table.filter(pc.invert(repeated)))


def warn_of_unlisted(corpus: Corpus, top: AnyPath, folders: Folders) -> None:
    clips = {
        folder: [name for name in listing.files if name.lower().endswith(AUDIO_ENDINGS)]
        for folder, listing in folders.walk(top)
    }
    files = pc.unique(corpus.table["audio_file"]).drop_null()
    if sum(map(len, clips.values())) <= len(files) or "audio_command" in corpus.table.column_names:
        return
    written: dict[str, set[str]] = {}
    for file in files.to_pylist():
        folder, name = os.path.split(file.replace("\0", ""))
        written.setdefault(folder, set()).add(split_audio_name(name)[0])
    listed: dict[str, set[str]] = {}
    for folder, stems in written.items():
        listed.setdefault(os.path.realpath(corpus.root / folder), set()).update(stems)
    count, example = 0, None
    for holder, names in clips.items():
        known = listed.get(os.path.realpath(holder), ())
        others = [name for name in names if split_audio_name(name)[0] not in known]
        count, example = count + len(others), example or (others and holder / others[0])
    if count:
        _log.warning(
            f"No list names {plural(count, 'audio file')} in {top}, such as {example}. They are "
            "left out. To read every file, whatever the lists say, use --layout folder."
        )
