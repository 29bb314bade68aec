"""Which rows of a view follow each other in a recording, as far as the index shows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._features.tokens import tokens_of
from voxmill._recipes.recipe import settings_of
from voxmill._store.known_clips import CLIPS
from voxmill._store.snapshot import Snapshot
from voxmill._store.view import View
from voxmill._text.language_codes import language_cells

_START, _END = "audio_start", "audio_end"
_NAMES = ("audio_file", "audio_command", "recording")  # a row with none has no known recording
_TRACK = (*(name for name in CLIP_COLUMNS.names if name not in (_START, _END)), "recording")
_ROUNDING = 0.0201  # seconds, by which the times of rows that only touch may differ


class Neighbours(NamedTuple):
    """A view's positions, by recording and time.

    A *track* is one channel of a recording, with the rows of one task. A row `follows` the one
    before if they share a track, a split and a language, do not overlap, and have no other row
    between them: none that the view leaves out, and none that `prepare` did.
    """

    positions: Array
    follows: Array
    starts: Array  # in seconds, from the start of the recording


def neighbours_of(view: View) -> Neighbours:
    snapshot, everyone = view.snapshot, np.arange(len(view))
    if _START not in snapshot.column_names:
        return Neighbours(everyone, np.zeros(len(view), bool), np.zeros(len(view)))
    index = snapshot.table("index")
    starts, ends = _times(index, _START), _times(index, _END)
    ends = np.where(np.isnan(ends), starts + _times(index, "seconds"), ends)
    settings = settings_of(snapshot.recipe)
    tracks = _codes(index, [*_TRACK, settings.text.tasks_from])
    columns = {each.language_column for each in tokens_of(settings).values()}
    languages = (language_cells(index, name) for name in {settings.text.language_column, *columns})
    breaks = [_numbered(cells.combine_chunks()) for cells in (index["split"], *languages)]
    places = np.empty(len(index), np.int64)  # of the store's rows, in order of track and time
    places[np.lexsort([starts, *tracks[::-1]])] = np.arange(len(index))
    positions = np.argsort(places[view.rows(everyone)], kind="stable")
    rows = view.rows(positions)
    before, after = rows[:-1], rows[1:]

    gaps = starts[after] - ends[before]  # NaN for a whole file, which so follows nothing
    follows = (places[after] == places[before] + 1) & (gaps >= -_ROUNDING)
    for codes in (*tracks, *breaks):
        follows &= codes[before] == codes[after]
    named = [np.asarray(index[name].is_valid()) for name in _NAMES if name in index.column_names]
    follows &= np.any(named, axis=0)[after]
    follows &= (gaps <= _ROUNDING) | ~_may_lack_a_row(snapshot, before, after)
    return Neighbours(positions, np.concatenate([[False], follows]), np.nan_to_num(starts[rows]))


def _times(index: pa.Table, column: str) -> Array:
    if column not in index.column_names:
        return np.full(len(index), np.nan)
    return np.asarray(index[column].cast(pa.float64()))


def _codes(table: pa.Table, columns: Iterable[str | None]) -> list[Array]:
    """Number the values in each of these columns that the table has."""
    own = (table[name].combine_chunks() for name in columns if name in table.column_names)
    return [_numbered(values) for values in own]


def _numbered(values: pa.Array) -> Array:
    return np.asarray(values.dictionary_encode().indices.fill_null(-1))


def _may_lack_a_row(snapshot: Snapshot, before: Array, after: Array) -> Array:
    """Say whether a row that `prepare` left out may lie between each pair of a store's rows.

    A store has no times for such a row. So in a recording that lost one, only rows that are next
    to each other in the corpus's list are known to have none between them.
    """
    index, lost = snapshot.table("index"), len(snapshot.table("rejected"))
    if not lost or CLIPS not in snapshot.manifest.tables:
        return np.full(len(before), bool(lost))
    clips = snapshot.table(CLIPS).slice(0, len(index) + lost)  # the corpus's rows, in its order
    # A segment's path is its recording's, and then its own name.
    recordings = pc.replace_substring_regex(clips["path"], "/[^/]*$", "").combine_chunks()
    numbers = _numbered(recordings)
    held = np.asarray(pc.index_in(index["id"], clips["id"].combine_chunks()).fill_null(0))
    lost_one = np.isin(numbers[held], np.delete(numbers, held))
    places = np.argsort(np.argsort(numbers, kind="stable"))[held]
    return np.asarray(lost_one[after] & (np.abs(places[after] - places[before]) != 1))
