"""Refusing, when a Loader is made, a batch that could not be held."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from voxmill._base.errors import DataError
from voxmill._loading.collation import Collator
from voxmill._loading.plan import Plan
from voxmill._loading.sizing import Sizing

_MOST_FOR_AN_OUTLIER = 2**27  # bytes, in a batch that has to be full
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def refuse_what_cannot_be_held(plan: Plan, sizing: Sizing, collator: Collator) -> None:
    """Raise DataError, naming the utterance, if a batch would take too much memory."""
    room = memory_limit() // 2  # one batch is made while another is in use
    is_wasteful = plan.pads_to_an_outlier and not sizing.pads_all_alike
    most = min(room, _MOST_FOR_AN_OUTLIER) if is_wasteful else room
    lengths = {name: collator.variation.lengths.longest(name) for name in collator.axes}
    rows = max(plan.largest_size, sizing.full_size or 0 if sizing.fixes_shapes else 0)
    if collator.batch_bytes(rows, {name: each.max() for name, each in lengths.items()}) <= most:
        return
    epoch = plan.epoch(0)
    starts, sizes = np.sort(epoch.starts), epoch.sizes[np.argsort(epoch.starts)]
    if sizing.fixes_shapes:
        sizes = sizing.capacity(np.maximum.reduceat(sizing.lengths()[epoch.rows], starts))
    longest = {n: np.maximum.reduceat(each[epoch.rows], starts) for n, each in lengths.items()}
    taken = collator.batch_bytes(sizes, longest)
    worst = int(taken.argmax())
    if taken[worst] <= most:
        return
    members = np.split(epoch.rows, [*starts[worst : worst + 2]])[1].astype(np.int64)
    alone = collator.batch_bytes(1, {name: each[members] for name, each in lengths.items()})
    culprit = members[[alone.argmax()]]
    seconds = collator.dataset.lookup("samples", culprit)[0] / collator.dataset.recipe["audio.rate"]
    column = "seconds" if seconds else f"{collator.axes[0]}_length"
    if taken[worst] > room:
        why = f"more than half of the {2 * room / 1e9:.1f} GB that this process may use"
        other = "load fewer fields" if alone.max() > room else "give a lower budget or batch_size"
    else:
        why = "nearly all of it padding, since drop_last and shapes need full batches"
        other = "give a budget such as max_frames"
    raise DataError(
        f"A batch of {int(sizes[worst]):,} with the utterance {collator.dataset.ids(culprit)[0]!r}"
        f"{f' ({seconds:.1f} s)' if seconds else ''} would take {taken[worst] / 1e9:.2f} GB, "
        f"{why}. Leave long ones out with store.filter(max_{column}=...), or {other}."
    )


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
