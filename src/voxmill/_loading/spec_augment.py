"""SpecAugment (Park et al., 2019): a time warp, and then masks."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill._features.batching import RowRandom
from voxmill._recipes.augment import AugmentSettings


def spec_augment(
    batch: Array, lengths: Array, augment: AugmentSettings, row_random: RowRandom
) -> None:
    """Change a batch of (rows, frames, bins) in place, within each row's length."""
    if augment.time_warp_frames:
        _warp(batch, lengths, augment.time_warp_frames, row_random)
    bins = np.full(len(batch), batch.shape[2])
    widest = np.minimum(augment.frequency_mask_bins, bins)
    bands = _intervals(row_random, "frequency masks", augment.frequency_masks, widest, bins)
    longest = np.minimum(augment.time_mask_frames, np.floor(augment.time_mask_share * lengths))
    stretches = _intervals(row_random, "time masks", augment.time_masks, longest, lengths)
    for at, length in enumerate(lengths.tolist()):
        values = batch[at, :length]
        fill = values.mean() if augment.mask_value is None else augment.mask_value
        for low, high in bands[at]:
            values[:, low:high] = fill
        for start, end in stretches[at]:
            values[start:end] = fill


def _warp(batch: Array, lengths: Array, most: int, row_random: RowRandom) -> None:
    """Move one frame of each row by up to `most`, and stretch both sides of it to fit."""
    draws = zip(batch, lengths.tolist(), *row_random.uniform("time warp", 2), strict=True)
    for padded, length, place, push in draws:
        if (room := length - 2 * most - 2) < 1:
            continue
        frame = most + 1 + int(place * room)
        moved, last = frame - most + int(push * (2 * most + 1)), length - 1
        sources = np.interp(np.arange(length), [0, moved, last], [0, frame, last])
        before = sources.astype(np.int64)
        low, high = padded[before], padded[np.minimum(before + 1, last)]
        padded[:length] = low + (high - low) * (sources - before).astype(batch.dtype)[:, None]


def _intervals(
    row_random: RowRandom, purpose: str, count: int, widest: Array, room: Array
) -> list[list[list[int]]]:
    """Draw for each row `count` intervals within its room, of any width from 0 to its widest."""
    draws = row_random.uniform(purpose, 2 * count)
    widths = (draws[0::2] * (widest + 1)).astype(np.int64)
    starts = (draws[1::2] * (room - widths + 1)).astype(np.int64)
    intervals: list[list[list[int]]] = np.stack([starts, starts + widths]).T.tolist()
    return intervals
