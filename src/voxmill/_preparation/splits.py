"""Holding part of a corpus out for validation, and keeping that draw as the corpus changes.

The draw is recorded in the table of known clips, whose first rows are the corpus's.
"""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._corpus.corpus import Corpus, with_column
from voxmill._recipes.schema import CorpusSettings
from voxmill._store.snapshot import Snapshot

_COLUMNS = ("split", "split_position")


def draw_split(corpus: Corpus, settings: CorpusSettings, known: pa.Table | None = None) -> Corpus:
    """Split a corpus that has no splits of its own.

    Every row takes part, good or bad. `split_position` keeps the order in which they were drawn.
    Rows that the `known` clips record as drawn keep their split, even if others bring their own,
    and the rest are drawn to make up the share.
    """
    if not settings.valid_share:
        return corpus
    rows = len(corpus.table)
    unsplit = pc.is_null(corpus.table["split"]).to_numpy()
    held_out, positions = np.zeros(rows, bool), np.full(rows, -1)
    next_position = 0
    split_column, position_column = _recorded_as(settings.valid_share, settings.split_seed)
    if known is not None and split_column in known.column_names:
        was_held_out = np.array(pc.fill_null(pc.equal(known[split_column], "valid"), False))
        held_out = unsplit & was_held_out[:rows]
        recorded = pc.fill_null(known[position_column], -1).to_numpy().copy()
        positions, next_position = recorded[:rows], recorded.max() + 1
    if not unsplit.all() and (positions[unsplit] < 0).all():
        return corpus
    new = np.flatnonzero(unsplit & (positions < 0))
    order = _scikit_learn_order(len(new), settings.split_seed)
    held_out[new] = order < math.ceil(settings.valid_share * unsplit.sum()) - held_out.sum()
    positions[new] = next_position + order
    drawn = pa.array(["train", "valid"], pa.large_string()).take(held_out.astype(np.int8))
    table = corpus.with_column("split", pc.coalesce(corpus.table["split"], drawn))
    table = with_column(table, "split_position", pa.array(positions, mask=~unsplit))
    return replace(corpus, table=table)


def _scikit_learn_order(count: int, seed: int) -> Array:
    """Rank rows as `train_test_split` does, so that TensorFlowTTS's recipes get its own split."""
    # NumPy promises that the legacy generator's streams never change.
    return np.argsort(np.random.RandomState(seed).permutation(count))


def record_draw(known: pa.Table, table: pa.Table, share: float, seed: int) -> pa.Table:
    """Return the known clips with any split that was drawn for the table's rows."""
    if "split_position" not in table.column_names:
        return known
    was_drawn = pc.is_valid(table["split_position"])
    for column, name in zip(_COLUMNS, _recorded_as(share, seed), strict=True):
        own = pc.if_else(was_drawn, table[column], None)
        values = pa.chunked_array([*own.chunks, pa.nulls(len(known) - len(own), own.type)])
        values = pc.coalesce(values, known[name]) if name in known.column_names else values
        known = with_column(known, name, values)
    return known


def with_draw_of_index(known: pa.Table, snapshot: Snapshot) -> pa.Table:
    """Record the draw of a version that has no table of known clips."""
    settings, index = snapshot.manifest.recipe["corpus"], snapshot.table("index")
    return record_draw(known, index, settings.get("valid_share", 0), settings.get("split_seed", 0))


def _recorded_as(share: float, seed: int) -> list[str]:
    """Each share and seed has columns of its own, so that another recipe's draw undoes none."""
    return [f"{column} {float(share)} {seed}" for column in _COLUMNS]
