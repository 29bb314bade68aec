"""Choosing rows: by conditions on the index, or at random but stably."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable, suggest
from voxmill._base.hashing import hash64, random_bits
from voxmill._base.split_names import in_drawing_order, purposes_of, splits_to_divide
from voxmill._features.labels import labels_of
from voxmill._formats.numbers import as_numbers, first_text
from voxmill._recipes.recipe import settings_of
from voxmill._store.columns import column_of, is_blank, is_number_column, single_values
from voxmill._store.manifest import DamagedError
from voxmill._store.view import View

_log = logging.getLogger("voxmill")


def matching(view: View, key: str, wanted: Any) -> Array:
    """Return the mask of one condition: `column`, `min_column` or `max_column`."""
    known = _columns_of(view)
    prefix = key[:4] if key not in known and key.startswith(("min_", "max_")) else ""
    column = key.removeprefix(prefix)
    if column not in known:
        lengths = {"tokens": "tokens_length", "frames": "mel_length", "duration": "seconds"}
        guess = lengths.get(column, f"{column}_length")
        advice = f"Did you mean {prefix + guess!r}?" if guess in known else suggest(column, known)
        raise UsageError(f"The index has no column {column!r} to filter by. {advice}")
    several = not prefix and isinstance(wanted, Iterable) and not isinstance(wanted, str)
    try:
        choices = pa.array(_with_class_ids(view, column, list(wanted) if several else [wanted]))
        values, choices = _comparable(view, column, choices, is_bound=bool(prefix))
        if prefix:
            mask = (pc.greater_equal if prefix == "min_" else pc.less_equal)(values, choices[0])
        else:
            mask = pc.is_in(values, choices.cast(values.type))
    except (pa.ArrowException, TypeError, OverflowError):
        raise UsageError(f"{key} is {wanted!r}, but {_what_it_holds(view, column)}") from None
    return np.asarray(pc.fill_null(mask, False))


def _columns_of(view: View) -> list[str]:
    return [*view.snapshot.column_names, *single_values(view.snapshot)]


def _with_class_ids(view: View, column: str, wanted: list[Any]) -> list[Any]:
    """Put ids in place of the names of a label's classes."""
    if (label := labels_of(settings_of(view.snapshot.recipe)).get(column)) is None:
        return wanted
    find = label.finder()
    for number in (each for each in wanted if isinstance(each, Real)):
        if find(number) not in (None, number):
            raise UsageError(
                f"{number} may be the id of a class of {column}, or its name. Name the class with "
                f"a string, as in {str(number)!r}."
            )
    ids = [find(each) if isinstance(each, str) else each for each in wanted]
    if None in ids:
        name = str(wanted[ids.index(None)])
        raise UsageError(f"{column} has no class {name!r}. {suggest(name, [*label.ids][:1000])}")
    return ids


def _comparable(
    view: View, column: str, wanted: pa.Array, *, is_bound: bool
) -> tuple[pa.ChunkedArray, pa.Array]:
    """Return a column and the values that it is compared with, both as numbers if they can be."""
    if pa.types.is_string(wanted.type) and is_number_column(view, column):
        numbers = as_numbers(wanted)
        if not is_bound and column in view.snapshot.column_names:
            with suppress(DataError):
                if numbers.type != wanted.type and not numbers.null_count:
                    return column_of(view, column), numbers
            return view.columns([column])[column], wanted  # as written, to find a stray or a gap
        wanted = numbers
    values = column_of(view, column)
    if is_bound and not pa.types.is_string(wanted.type) and is_blank(view, column):
        return pa.chunked_array([pa.nulls(len(view), wanted.type)]), wanted
    # A bound of 0.1 must take in a feature's 0.1, which was rounded to single precision.
    return values, wanted.cast(values.type, safe=False) if values.type == pa.float32() else wanted


def _what_it_holds(view: View, column: str) -> str:
    kind = column_of(view.take(np.arange(0)), column).type
    if pa.types.is_boolean(kind):
        return f"the column {column!r} holds True and False."
    if is_number_column(view, column):
        return f"the column {column!r} holds {'whole ' * pa.types.is_integer(kind)}numbers."
    values = column_of(view, column)
    if (at := first_text(values)) is None:
        return f"the column {column!r} holds strings."
    utterance = printable(view.ids(np.array([at]))[0])
    return (
        f"the column {column!r} holds strings, such as the {values[at].as_py()!r:.60} of "
        f"{utterance}. If it is meant for numbers, write each as in 1200.5, and prepare again."
    )


def satisfying(view: View, expression: pc.Expression) -> Array:
    """Return the mask of a PyArrow expression, in which numbers may also be compared as written."""
    words = str(expression)
    named = [name for name in _columns_of(view) if name in words and is_number_column(view, name)]
    written = view.columns().append_column("__position", pa.array(np.arange(len(view))))
    read, strays, faults = dict(zip(written.column_names, written.columns, strict=True)), [], []
    for name in named:
        try:
            read[name] = column_of(view, name)
        except DamagedError:
            raise
        except DataError as error:
            strays.append(error)
    mask = np.zeros(len(view), bool)
    for table in (pa.table(read), written):
        try:
            mask[table.filter(expression)["__position"].to_numpy()] = True
        except pa.ArrowException as error:
            faults.append(UsageError(f"Cannot filter by {words}: {str(error).splitlines()[0]}"))
        else:
            return mask
    raise [*strays, *faults][0]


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
    known = _columns_of(view)
    if by not in known:
        raise UsageError(f"The index has no column {by!r} to split by. {suggest(str(by), known)}")
    if by == "id":
        hashes = view.id_hashes()
    else:
        cells = view.columns([by])[by] if by in view.snapshot.column_names else column_of(view, by)
        groups = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        values = groups.dictionary.to_pylist()
        if label := labels_of(settings_of(view.snapshot.recipe)).get(by):
            values = np.array([*label.ids], object)[values]  # a class goes by its name in any store
        each = np.array([hash64(str(value)) for value in values], np.uint64)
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
