"""Choosing rows: by conditions on the index, or at random but stably."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, plural, suggest
from voxmill._base.hashing import hash64, random_bits
from voxmill._base.split_names import in_drawing_order, purposes_of, splits_to_divide
from voxmill._store.view import View

_log = logging.getLogger("voxmill")


def matching(view: View, key: str, wanted: Any) -> Array:
    """Return the mask of one condition: `column`, `min_column` or `max_column`."""
    known = view.snapshot.column_names
    prefix = key[:4] if key not in known and key.startswith(("min_", "max_")) else ""
    column = key.removeprefix(prefix)
    if column not in known:
        lengths = {"tokens": "tokens_length", "frames": "mel_length", "duration": "seconds"}
        guess = lengths.get(column, f"{column}_length")
        advice = f"Did you mean {prefix + guess!r}?" if guess in known else suggest(column, known)
        raise UsageError(f"The index has no column {column!r} to filter by. {advice}")
    values = view.columns([column])[column]
    try:
        if prefix:
            mask = (pc.greater_equal if prefix == "min_" else pc.less_equal)(values, wanted)
        else:
            several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
            choices = pa.array(list(wanted) if several else [wanted])
            mask = pc.is_in(values, choices.cast(values.type))
    except (pa.ArrowException, TypeError):
        kind = "numbers" if pa.types.is_primitive(values.type) else "strings"
        kind = "whole numbers" if pa.types.is_integer(values.type) else kind
        raise UsageError(f"{key} is {wanted!r}, but the column {column!r} holds {kind}.") from None
    return np.asarray(pc.fill_null(mask, False))


def satisfying(view: View, expression: pc.Expression) -> Array:
    """Return the mask of a PyArrow expression."""
    table = view.columns().append_column("__position", pa.array(np.arange(len(view))))
    mask = np.zeros(len(view), bool)
    try:
        mask[table.filter(expression)["__position"].to_numpy()] = True
    except pa.ArrowException as error:
        raise UsageError(f"Cannot filter by {expression}: {str(error).splitlines()[0]}") from None
    return mask


def divisible(view: View, chosen: Collection[str]) -> View:
    """Return the rows that may go to a training part. `chosen` has the splits that were named."""
    splits = view.columns(["split"])["split"]
    names = splits.unique().to_pylist()
    of_store = view.snapshot.columns(["split"], None)["split"].unique().to_pylist()
    kept = splits_to_divide(names, chosen, of_store)
    if len(kept) == len(names):
        return view
    if not kept:
        raise UsageError(
            f"Of the splits {', '.join(map(repr, names))}, none is known to be for training. "
            f"Choose what to divide first, as in filter(split={names[0]!r}).split(...)."
        )
    mask = np.asarray(pc.is_in(splits, pa.array(kept, splits.type)))
    left = {name: purpose for name, purpose in purposes_of(names).items() if name not in kept}
    note = (
        f"The parts are drawn from the training rows, without the "
        f"{plural(len(view) - int(mask.sum()), 'row')} of {', '.join(map(repr, left))}."
    )
    if unknown := [name for name, purpose in left.items() if purpose is None]:
        wanted = [*kept, *unknown]
        _log.warning(f"{note} To train on more, name the splits first: filter(split={wanted}).")
    else:
        _log.info(f"{note} Those are in store.splits.")
    return view.take(np.flatnonzero(mask))


def assign_parts(view: View, fractions: Mapping[str, Any], *, by: str, seed: int) -> Array:
    """Return each position's part: from 1 for those in `fractions`, and 0 for the rest.

    A part depends only on the seed and the row's own value of `by`, so it stays the same however
    the corpus grows. The parts draw in an order of their own, whatever that of `fractions`.
    """
    for name, fraction in fractions.items():
        if not isinstance(fraction, Real) or not 0 <= float(fraction) < 1:
            raise UsageError(f"{name} is {fraction!r}, but must be a fraction, from 0 up to 1.")
    if "train" in fractions:
        raise UsageError("Leave train out: the first part is whatever the others do not take.")
    if not isinstance(seed, Integral):
        raise UsageError(f"seed is {seed!r}, but must be a whole number.")
    if not fractions or math.fsum(fractions.values()) >= 1:
        raise UsageError(
            "Name each held-out part's fraction, as in valid=0.05, with a sum below 1."
        )
    known = view.snapshot.column_names
    if by not in known:
        raise UsageError(f"The index has no column {by!r} to split by. {suggest(str(by), known)}")
    if by == "id":
        hashes = view.id_hashes()
    else:
        groups = view.columns([by])[by].combine_chunks().dictionary_encode(null_encoding="encode")
        each = np.array([hash64(str(value)) for value in groups.dictionary.to_pylist()], np.uint64)
        hashes = each[groups.indices.to_numpy()]
    parts = np.zeros(len(view), np.int64)
    left = 1.0
    for name in in_drawing_order(fractions):
        number, fraction = list(fractions).index(name) + 1, fractions[name]
        # Each name has its own random numbers, so that a part can be split again.
        chances = (random_bits(hashes, "split", name, int(seed)) >> np.uint64(11)) / 2.0**53
        parts[(parts == 0) & (chances < fraction / left)] = number
        left -= fraction
    return parts
