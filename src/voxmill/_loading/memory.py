"""Refusing, when a Loader is made, a batch that memory could not hold."""

import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.errors import DataError, UsageError
from voxmill._loading.collate import Collator
from voxmill._loading.lengths import blocks
from voxmill._loading.plan import Plan

_MOST_FOR_AN_OUTLIER = 2**27  # bytes, in a batch that has to be full
_CLASSES = 256  # of length, for a bound on every batch's size
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(collator: Collator, plan: Plan) -> None:
    """Raise DataError, naming the utterance, if a batch would take too much memory."""
    examples, sizing, dataset = collator.examples, collator.sizing, collator.examples.dataset
    room = memory_limit() // 2  # one batch is made while another is in use
    is_wasteful = plan.pads_to_an_outlier and not sizing.pads_all_alike
    most = min(room, _MOST_FOR_AN_OUTLIER) if is_wasteful else room
    names = examples.sized_by
    largest = _row_bytes(collator, {name: examples.measure(name).most() for name in names})
    prompt_bytes = largest if examples.prompts else 0

    def row_bytes(longest: Mapping[str, Any]) -> Any:
        return _row_bytes(collator, longest) + prompt_bytes

    if (sizing.full_size or plan.largest_size) * (largest + prompt_bytes) <= most:
        return
    # A batch of short rows has many of them, but is not padded to the store's longest.
    tops = np.unique(
        np.append(np.geomspace(1, sizing.longest + 1, _CLASSES).astype(int) - 1, sizing.longest)
    )
    sizes = sizing.capacity(np.append(0, tops[:-1] + 1))
    if (sizes * row_bytes({name: sizing.longest_of(name, tops) for name in names})).max() <= most:
        return
    epoch = plan.epoch(0)
    starts, counts = np.sort(epoch.starts), epoch.sizes[np.argsort(epoch.starts)]
    sizes, taken = counts.copy(), np.empty(len(starts))
    for part in blocks(len(starts), max(1, 2**20 // plan.largest_size)):
        firsts = starts[part] - starts[part.start]
        rows = epoch.rows[starts[part.start] : starts[part.start] + counts[part].sum()]
        rows = rows.astype(np.int64)
        if sizing.limits.shapes:
            sizes[part] = sizing.capacity(np.maximum.reduceat(sizing.lengths(rows), firsts))
        longest = {n: np.maximum.reduceat(examples.longest(n, rows), firsts) for n in names}
        taken[part] = sizes[part] * row_bytes(longest)
    worst = int(taken.argmax())
    if taken[worst] <= most:
        return
    members = epoch.rows[starts[worst] : starts[worst] + counts[worst]].astype(np.int64)
    alone = row_bytes({name: examples.longest(name, members) for name in names})
    culprit = members[[alone.argmax()]]
    seconds = dataset.numbers("samples", culprit)[0] / dataset.settings.audio.rate
    column = "seconds" if seconds else f"{examples.sized_by[0]}_length"
    if taken[worst] > room:
        why = f"more than half of the {2 * room / 1e9:.1f} GB that this process may use"
        fits_alone = alone.max() <= room
        other = "give a lower budget or batch_size" if fits_alone else "load fewer fields"
    else:
        why = "nearly all of it padding, since drop_last and shapes need full batches"
        other = "give a budget such as max_frames"
    raise DataError(
        f"A batch of {int(sizes[worst]):,} with the utterance {dataset.ids(culprit)[0]!r}"
        f"{f' ({seconds:.1f} s)' if seconds else ''} would take {taken[worst] / 1e9:.2f} GB, "
        f"{why}. Leave long ones out with store.filter(max_{column}=...), or {other}."
    )


def check_packs(collator: Collator, packs: int, widths: Mapping[str, int]) -> None:
    """Raise UsageError if the fields that are padded to a pack's width would not fit in memory."""
    # Whatever its values, a step has a segment id and a position.
    steps = {key: 16 + 4 * math.prod(collator.step_shapes.get(key, ())) for key in widths}
    sizes = {key: packs * width * steps[key] for key, width in widths.items()}
    if sum(sizes.values()) > (room := memory_limit() // 2):
        key = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"Packs of {widths[key]:,} steps of {key} would take {sizes[key] / 1e9:,.2f} GB a "
            f"batch, where this process may use {2 * room / 1e9:.1f} GB and needs room for two. "
            "A pack is padded to its share of each budget, so lower that one or leave it out."
        )


def _row_bytes(collator: Collator, longest: Mapping[str, Any]) -> Any:
    """Estimate a padded row's size in a batch, or in many, from each feature's longest."""
    settings, fixed = collator.examples.dataset.settings, collator.examples.fixed
    extents = {name: np.float64(fixed.get(name, longest[name])) for name in longest}
    total = np.zeros(np.broadcast_shapes(*map(np.shape, longest.values())))
    for name in collator.examples.fields:
        if derived := settings.derived.get(name):
            shape = derived.own_sizes([extents[each] for each in derived.axes()])
            dtype = derived.dtype
        else:
            shape = [extents[name], *collator.step_shapes[name]]
            dtype = settings.stored[name].batch_dtype
        total += math.prod(shape) * np.dtype(dtype).itemsize
    return total


def memory_limit() -> int:
    """Return the bytes that this process may use: the machine's, its container's or its own."""
    limits = [2**40]  # where none is known
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
