"""Rows that share an id or a clip: which are one row, which are several, and which conflict."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.errors import plural
from voxmill._base.split_names import purposes_of
from voxmill._corpus.corpus import Corpus, with_column

_TASK = ("task", "taskname", "language", "target_lang", "pnc")  # which make another text right


def without_repeated_rows(corpus: Corpus, origins: list[str] | None = None) -> Corpus:
    """Leave out rows that another list has just the same, as Kaldi's subsets do.

    The first is kept, or the first that is held out, so that training never has it. `origins`
    names all the corpus's lists, if these are only some of its rows.
    """
    table = corpus.table
    purposes = purposes_of(origins or pc.unique(table["origin"]).to_pylist())
    held_out = [origin for origin, purpose in purposes.items() if purpose not in (None, "train")]
    is_listed = pc.is_in(table["origin"], pa.array(held_out, pa.large_string()))
    is_held_out = pc.and_(is_listed, pc.not_equal(table["split"].fill_null("train"), "train"))
    order = pc.sort_indices(pc.invert(is_held_out))
    kept = order.take(pc.index_in(table["id"], table["id"].take(order)))  # for each row's id

    def is_as_kept(name: str) -> pa.ChunkedArray:
        own, other = table[name], table[name].take(kept)
        return pc.coalesce(pc.equal(own, other), pc.and_(pc.is_null(own), pc.is_null(other)))

    is_repeat = pc.invert(is_as_kept("origin"))
    for name in table.column_names:
        if (name == "text" or name.startswith("audio_")) and pc.any(is_repeat).as_py():
            is_repeat = pc.and_(is_repeat, is_as_kept(name))
    if not (count := pc.sum(is_repeat).as_py()):
        return corpus
    lists = pc.unique(table["origin"].filter(is_repeat)).to_pylist()
    logging.getLogger("voxmill").warning(
        f"{', '.join(lists[:5])}: {plural(count, 'row')} of an earlier list or a held-out one, "
        "each read once, with that list's split. To choose, name the lists in place of the folder."
    )
    return replace(corpus, table=table.filter(pc.invert(is_repeat)))


def with_scoped_ids(corpus: Corpus) -> Corpus:
    """Tell apart ids that start again in each split, or in each of its lists.

    They become "train/7" and "test/7". Like names of files, they then count as made up, so that a
    store which knows one as "7" goes on doing so.
    """
    table = corpus.table
    if pc.count_distinct(table["id"]).as_py() == len(table):
        return corpus
    is_number = pc.utf8_is_digit(table["id"])
    ids, clips = groups_of(table, ["id"]), groups_of(table, CLIP_COLUMNS.names)
    # One utterance may be in two lists, as another copy of its audio. That is no restart.
    differs = _varies(ids, clips) & (
        is_number.to_numpy() | _varies(ids, groups_of(table, ["text"]))
    )
    differs &= ~table["id_is_file_name"].fill_null(False).to_numpy()
    in_split = groups_of(table, ["id", "split"])
    by_list = differs & _varies(in_split, groups_of(table, ["origin"]))
    by_split = differs & _varies(ids, in_split) & table["split"].is_valid().to_numpy()
    is_renamed = (by_list | by_split) & ~_varies(
        groups_of(table, ["id", *CLIP_COLUMNS.names]), in_split
    )
    if not is_renamed.any():
        return corpus
    scopes = pc.if_else(by_list, table["origin"], table["split"])
    scoped = pc.binary_join_element_wise(scopes, table["id"], pa.scalar("/", pa.large_string()))
    new = {"shared_name": table["id"], "id": scoped, "id_is_file_name": True}
    for name, values in new.items():
        table = with_column(table, name, pc.if_else(is_renamed, values, table[name]))
    return replace(corpus, table=table)


def rejecting_uncut_segments(corpus: Corpus) -> Corpus:
    """Reject rows that give different texts to the whole of one file. At most one is right."""
    table = corpus.table
    if pc.count_distinct(table["audio_file"]).as_py() == len(table):
        return corpus
    is_whole = pc.and_(table["problem"].is_null(), pc.not_equal(table["text"].fill_null(""), ""))
    if "audio_start" in table.column_names:
        is_whole = pc.and_(is_whole, table["audio_start"].is_null())
    rows = np.flatnonzero(is_whole.to_numpy())
    own = table.take(rows)
    clips = groups_of(own, [*CLIP_COLUMNS.names, *_TASK])
    conflicts = _varies(clips, groups_of(own, ["text"]))
    # A line that came twice among sound ones is a duplicate, which is rejected as such.
    is_pair = (np.bincount(clips)[clips] == 2) & ~_varies(clips, groups_of(own, ["id"]))
    if 2 * len(np.unique(clips[conflicts])) <= len(np.unique(clips)):
        conflicts &= ~is_pair
    if not conflicts.any():
        return corpus
    rows, clips = rows[conflicts].tolist(), clips[conflicts].tolist()
    firsts = dict(zip(reversed(clips), reversed(rows), strict=True))
    lasts = dict(zip(clips, rows, strict=True))
    problems = table["problem"].to_pylist()
    for row, clip in zip(rows, clips, strict=True):
        other = corpus.place(lasts[clip] if row == firsts[clip] else firsts[clip])
        problems[row] = (
            f"its audio is also that of {other}, and they have different texts but no times. If "
            "they are segments, give their times, in columns start and end. Otherwise remove the "
            "wrong one"
        )
    return replace(
        corpus, table=corpus.with_column("problem", pa.array(problems, pa.large_string()))
    )


def groups_of(table: pa.Table, names: list[str]) -> Array:
    """Number the rows, so that those with the same values in these columns have one number."""
    numbers = np.zeros(len(table), np.int64)
    for name in (name for name in names if name in table.column_names):
        own = pc.index_in(table[name], table[name].combine_chunks()).to_numpy()
        joined = pa.array(numbers * len(table) + own)
        numbers = pc.index_in(joined, joined).to_numpy().astype(np.int64)
    return numbers


def _varies(groups: Array, values: Array) -> Array:
    """Say for each row whether its group, which is the number of its first row, has two values."""
    return np.isin(groups, groups[values != values[groups]])
