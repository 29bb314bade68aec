"""Choosing rows: by conditions on the index, at random but stably, and by their clips' names."""

import logging
import math
import posixpath
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import clip_paths
from voxmill._base.arrays import Array, hash64, random_bits
from voxmill._base.errors import UsageError, plural, suggest
from voxmill._base.split_names import in_drawing_order, purposes_of, splits_to_divide
from voxmill._storage.paths import AnyPath, as_path, real_root, whole_path
from voxmill._store.snapshot import Snapshot
from voxmill._store.view import View

# The table of every clip that a store has given an id, whether it holds the clip or not.
CLIPS = "clips"
SCHEMA = pa.schema(
    {
        "id": pa.large_string(),
        "name": pa.large_string(),  # the id that it would have with no namesakes
        "path": pa.large_string(),  # from the corpus's root
        "text_hash": pa.uint64(),  # with its speaker. Each hash is 0 if it is not known
        "audio_hash": pa.uint64(),
    }
)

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


def clips_in_index(snapshot: Snapshot) -> pa.Table:
    """Return the `id`, `name` and `path` of the rows of the index, and then of those rejected."""
    index = snapshot.table("index")
    held = {"id": index["id"], "name": index["id"], "path": [None] * len(index)}
    if "audio_file" in index.column_names:
        last_parts = _last_part(index["id"])
        paths = held["path"] = clip_paths(index, last_parts)
        # An id that is a path was given to tell namesakes apart, so the name is the end of it.
        ends_alike = pc.equal(last_parts, _last_part(paths))
        is_part = pc.and_not(ends_alike, pc.equal(paths, index["audio_file"]))
        names = pc.if_else(is_part, last_parts, index["id"])
        is_path = pc.and_(pc.equal(index["id"], paths), pc.equal(names, index["id"]))
        stems = pc.replace_substring_regex(last_parts, r"\.[^.]*$", "")
        held["name"] = pc.coalesce(pc.if_else(is_path, stems, names), index["id"])
    in_folder = snapshot.manifest.layout in ("folder", "pairs")  # whose reasons start with paths
    others = [
        {"id": each["id"], "name": each["id"]}
        | {"path": each["reason"].partition(": ")[0] if in_folder else None}
        for each in snapshot.table("rejected").to_pylist()
    ]
    schema = pa.schema(list(SCHEMA)[:3])
    return pa.concat_tables([pa.table(held, schema), pa.Table.from_pylist(others, schema)])


def ids_in_store(listed: list[str], snapshot: Snapshot) -> list[str]:
    """Return the ids that a list means in a store. See `ids_meant`."""
    if snapshot.manifest.is_plain_text:
        return listed
    clips = snapshot.table(CLIPS) if CLIPS in snapshot.manifest.tables else clips_in_index(snapshot)
    return ids_meant(listed, clips, as_path(snapshot.manifest.corpus_root))


def ids_meant(listed: list[str], clips: pa.Table, root: AnyPath) -> list[str]:
    """Return the ids that a list means, which may name a clip by its path, or by the end of it.

    A name that is no clip's id, and could mean several, is refused.
    """
    given = pa.array(listed, pa.large_string())
    others = given.filter(pc.invert(pc.is_in(given, clips["id"].combine_chunks())))
    if not len(others):
        return listed
    _refuse_lost_zeros(others, given, clips["id"])
    ends_alike = pc.is_in(_last_part(clips["path"]), _last_part(others))
    near = pc.or_(pc.is_in(clips["name"], others), ends_alike)
    start = real_root(root)
    wanted = set(others.to_pylist())
    exact, found = dict[str, str](), dict[str, list[str]]()
    for clip in clips.select(SCHEMA.names[:3]).take(np.flatnonzero(near)).to_pylist():
        exact.setdefault(clip["path"], clip["id"])
        parts = whole_path(start, clip["path"] or "").split(posixpath.sep)
        endings = {"/".join(parts[at:]) for at in range(len(parts)) if clip["path"]}
        for entry in wanted & {clip["name"], *endings}:
            found.setdefault(entry, []).append(clip["id"])
    for entry in listed:
        if entry not in exact and len(ids := found.get(entry, [])) > 1:
            more = ", or others" if len(ids) > 5 else ""
            raise UsageError(
                f"{entry!r}, among the ids to exclude, could be {' or '.join(ids[:5])}{more}. "
                "Write the one that you mean in its place."
            )
    meant = {entry: ids[0] for entry, ids in found.items()} | exact
    return [meant.get(entry, entry) if entry in wanted else entry for entry in listed]


def _last_part(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, ".*/", "")


def _refuse_lost_zeros(unknown: pa.Array, listed: pa.Array, ids: pa.ChunkedArray) -> None:
    """Refuse a 7 that a spreadsheet may have made of 007, whose clip would then be kept."""
    numbers = unknown.filter(pc.utf8_is_digit(unknown))
    if not len(numbers):
        return
    padded = ids.filter(pc.and_not(pc.starts_with(ids, "0"), pc.is_in(ids, listed)))
    meant = padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), pc.utf8_ltrim(numbers, "0")))
    if len(meant):
        raise UsageError(
            f"The ids to exclude have {meant[0].as_py()!r} with another number of zeros in front, "
            "as if a spreadsheet had made numbers of them. Write them as the corpus does."
        )
