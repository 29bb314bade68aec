"""Packing: filling each row of a batch, a *pack*, with whole examples, one after another.

A *slot* is room for one example of a certain length. An epoch fills packs with the slots, shuffles
the packs, and gives each slot a random example of its length. Every epoch has as many packs as the
first filling made, and falls back on that one if its own would need more.
"""

import math
from dataclasses import replace

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._base.hashing import random_bits
from voxmill._loading.budgets import Budget, Limits, margins_of
from voxmill._loading.examples import Examples
from voxmill._loading.plan import Draws, Epoch, Ordering, Packs, cut_evenly
from voxmill._loading.prompts import PROMPT
from voxmill._loading.shuffling import shuffled
from voxmill._loading.sizing import greatest_share
from voxmill._recipes.constraints import stacks

_MOST_LENGTHS = 2048  # that are told apart; longer examples are measured in a coarser unit
_ROOM_TO_FINISH = 2.5  # in mean lengths: from there on, examples are chosen to fit
_NEAR_ENOUGH = 0.125  # of the mean length, which may stay empty to spare examples of a rare length


class Packing:
    """The argument `pack`: the budgets, shared among `batch_size` packs of one `width` each."""

    def __init__(self, examples: Examples, limits: Limits) -> None:
        _refuse_what_cannot_be_packed(examples, limits)
        self.rows = limits.batch_size or 1
        settings, exact = examples.dataset.settings, replace(limits, pad_to_multiple={})
        self.widths: dict[str, int] = {}  # of the fields that a budget counts
        self.counted: list[str] = []  # the features by which budgets measure an example
        margins, taken, most_examples = margins_of(settings), [], math.inf
        for asked in limits.budgets():
            budget = Budget(asked, examples, exact, examples.sized_by)
            self.counted += budget.fields
            multiple = math.lcm(*(limits.pad_to_multiple.get(name, 1) for name in budget.fields))
            width = budget.limit // self.rows // multiple * multiple
            lengths = budget.padded(budget.lengths())
            if lengths.max() > width:
                place = f"a pack of {width:,}, which is {asked} over a batch_size of {self.rows}"
                budget.refuse(width, place, f"Raise {asked.argument}, lower batch_size")
            axes = {settings.axes[name] for name in budget.fields}
            alike = [name for name in examples.fields if examples.sequences.get(name) in axes]
            if not alike:
                raise UsageError(f"{asked} counts {budget.fields[0]}, which is not a field here.")
            for name in alike:
                spare = margins.get(name, 0)  # for what is derived from it
                key = PROMPT + name if budget.is_for_prompts else name
                self.widths[key] = min(width - spare, self.widths.get(key, width))
            if budget.is_for_prompts:  # any row may be another's prompt
                most_examples = min(most_examples, width // max(1, lengths.max()))
            else:
                taken.append((lengths, width))
        if not taken:
            raise UsageError("pack needs a budget on a field of the examples, not only prompts'.")
        taken.sort(key=lambda each: -each[0].sum() / each[1])
        self.width = taken[0][1]
        self.lengths = np.maximum(
            greatest_share(taken), max(1, math.ceil(self.width / most_examples))
        )


def _refuse_what_cannot_be_packed(examples: Examples, limits: Limits) -> None:
    if not limits.budgets() or limits.max_seconds:
        raise UsageError(
            "pack needs a budget in steps, and none in seconds: batch_size=8 and "
            "max_tokens={'codes': 8192} give 8 rows of 1,024."
        )
    if limits.shapes:
        raise UsageError("pack gives a budget's fields one width already. Leave shapes out.")
    if fixed := examples.fixed.keys() & examples.sized_by:
        raise UsageError(
            f"pack is for whole examples, and {min(fixed)} is cropped or padded to one length. "
            f"{'Pass crop=False' if examples.crop else 'Leave it out of fields'}."
        )
    if stacked := stacks(examples.dataset.settings).keys() & examples.fields:
        raise UsageError(
            f"pack does not go with features.{min(stacked)}.stack. Set it to 1, and stack the "
            "frames in the model."
        )
    added = {name + end for name in examples.sequences for end in ("_segment_ids", "_positions")}
    if clashing := added.intersection([*examples.fields, *examples.columns.names]):
        raise UsageError(f"pack makes its own {min(clashing)}. Leave that out of fields.")
    for name, feature in examples.dataset.settings.derived.items():
        if name in examples.fields and len(feature.axes()) > 1:
            raise UsageError(
                f"pack cannot join {name}, which has two lengths. Leave it out of fields."
            )


class PackedPlan:
    """The packed batches of every epoch. `utterances` counts packs, as a saved state does."""

    def __init__(self, draws: Draws, ordering: Ordering, width: int, rows: int) -> None:
        self.draws, self.ordering = draws, ordering
        if ordering.shortest_first:
            raise UsageError("pack puts short and long examples together. Set shortest_first=0.")
        self._in_order: Packs | None = None
        if ordering.shuffle:
            ceiling = draws.ceiling().astype(np.int64)
            unit = -(-int(ceiling[0]) // _MOST_LENGTHS)
            self._slot_lengths = np.minimum(-(-ceiling // unit), width // unit)
            self._width = width // unit
            self._slot_packs = _fill_packs(self._slot_lengths, self._width, 0)
            self._packs = int(self._slot_packs.max()) + 1
        else:
            members = np.sort(draws.rows(0))
            self._in_order = Packs(members, _fill_in_order(draws.lengths[members], width))
            self._packs = len(self._in_order.bounds) - 1
        self.utterances = self._packs - (self._packs % rows if ordering.drop_last else 0)
        self._sizes = cut_evenly(np.array([self.utterances]), rows)

    def __len__(self) -> int:
        return len(self._sizes)

    def epoch(self, epoch: int, world_size: int = 1) -> Epoch:
        """Return an epoch. Its batches are all as wide, so it suits any number of ranks."""
        packs = self._in_order or self._shuffled_packs(epoch)
        starts = np.cumsum(self._sizes) - self._sizes
        return Epoch(np.arange(self.utterances), starts, self._sizes, packs)

    def _shuffled_packs(self, epoch: int) -> Packs:
        seeds, lengths = (self.ordering.seed, epoch), self._slot_lengths
        packs = _fill_packs(lengths, self._width, *seeds)
        if (spare := self._packs - int(packs.max()) - 1) < 0:
            packs = self._slot_packs
        elif spare:  # which go to the shortest slots that share a pack
            sharing = np.delete(np.arange(len(packs)), np.unique(packs, return_index=True)[1])
            packs[sharing[-spare:]] = np.arange(self._packs - spare, self._packs)
        rows, packs = self.draws.rows(epoch), shuffled(self._packs, *seeds, "packs")[packs]
        # Among the slots of one length, the earlier packs get the rows that the shuffle puts first.
        shuffler = self.ordering.shuffler(epoch, len(self.draws.lengths))
        mixed = shuffler.order(rows, np.arange(len(rows)), "rows")
        rows = rows[mixed[np.argsort(-lengths[mixed], kind="stable")]]
        packs = packs[np.lexsort((packs, -lengths))]
        by_pack = np.lexsort((random_bits(np.arange(len(rows)), *seeds, "slots"), packs))
        return Packs(rows[by_pack], np.append(0, np.cumsum(np.bincount(packs))))


def _fill_packs(lengths: Array, width: int, *seeds: int) -> Array:
    """Return the pack of each of some falling lengths, using few packs.

    It works on the lengths' histogram: one pack is chosen, and then repeated until one of its
    lengths runs out. So there are no more choices than distinct lengths, however many rows.
    """
    counts = np.bincount(lengths)
    next_slot = len(lengths) - np.cumsum(counts)  # of each length
    packs, made = np.empty(len(lengths), np.int64), 0
    while counts.any():
        uses = _choose_pack(counts, width, *seeds, made)
        used = np.flatnonzero(uses)
        repeats = int((counts[used] // uses[used]).min())
        for length in used:
            slots = next_slot[length] + np.arange(repeats * uses[length])
            packs[slots] = made + np.arange(len(slots)) % repeats
        next_slot += repeats * uses
        counts -= repeats * uses
        made += repeats
    return packs


def _choose_pack(counts: Array, width: int, *seeds: int) -> Array:
    """Count each length in one pack: the longest, then any at random, then the best to finish."""
    left, lengths = counts.copy(), np.arange(len(counts))
    room, chosen = width, np.flatnonzero(left)[-1:]
    while len(chosen):
        np.subtract.at(left, chosen, 1)
        room -= int(chosen.sum())
        ends = np.cumsum(left[: room + 1])
        if not ends[-1]:
            break
        mean = (left @ lengths) / left.sum()
        if (spare := room - _ROOM_TO_FINISH * mean) <= 0:
            chosen = _best_to_finish(left[: room + 1], room, int(_NEAR_ENOUGH * mean))
            continue
        count = max(1, int(spare // np.flatnonzero(left)[-1]))  # which are sure to fit
        draws = random_bits(np.arange(count), "pack", *seeds, room) % np.uint64(ends[-1])
        chosen = ends.searchsorted(np.unique(draws).astype(np.int64), "right")
    return counts - left


def _best_to_finish(counts: Array, room: int, near_enough: int) -> Array:
    """Choose one length or two that fill the room. Of the good pairs, the commonest."""
    lengths = np.flatnonzero(counts)
    short = lengths[lengths <= room // 2]
    if room - lengths[-1] <= near_enough or not len(short):
        return lengths[-1:]
    long = lengths[lengths.searchsorted(room - short, "right") - 1]
    totals = np.where((long > short) | (counts[short] > 1), short + long, 0)
    if totals.max() <= lengths[-1]:
        return lengths[-1:]
    is_good = totals >= min(totals.max(), room - near_enough)
    best = np.argmax(is_good * np.minimum(counts[short], counts[long]))
    return np.array([short[best], long[best]])


def _fill_in_order(lengths: Array, width: int) -> Array:
    """Return the bounds of packs that keep the rows' order."""
    ends, bounds = np.append(0, np.cumsum(lengths)), [0]
    while bounds[-1] < len(lengths):
        bounds.append(int(ends.searchsorted(ends[bounds[-1]] + width, "right")) - 1)
    return np.array(bounds)
