"""From the troughs of YIN's difference function to pYIN's pitch candidates.

A frame has a few troughs or a hundred, so this is scalar work, and most of its cost would be
branches that the processor cannot predict. Sets are therefore kept as the bits of a word, and
loops go from one member to the next. Indexes are unsigned, which spares a test for wrap-around.

Each lane's troughs are listed by rising lag in its own row of `heights` and `pitches`.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper
from voxmill.dsp._kernels.simd import (
    floor,
    fma,
    lanes,
    load,
    log,
    lowest_lane,
    maximum,
    splat,
    store,
    where_less,
)
from voxmill.dsp._pyin_model import TINY, Lags, Troughs


@helper
def find_troughs(
    curve: Array, lags: Lags, model: Troughs, found: Array, heights: Array, pitches: Array
) -> None:
    """List the local minima that can have a probability, and count each lane's in `found`.

    Those are the lowest, and any below the model's ceiling. The rows of `curve` just outside the
    range of lags are overwritten.
    """
    count, first, last = lanes(curve), lags.shortest, lags.longest
    # With its neighbour mirrored, an end is a trough if it is the lower, and its period is whole.
    store(curve, first - 1, load(curve, first + 1))
    store(curve, last + 1, load(curve, last - 1))
    lowest = splat(curve, np.inf)
    for k in range(first, last + 1):  # the lowest point of any descent is a trough
        here = load(curve, k)
        lowest = where_less(
            where_less(here, load(curve, k - 1), here, lowest), lowest, here, lowest
        )
    limit = maximum(lowest, model.ceiling)
    for each in range(count):
        found[each] = 0
    for start in range(first, last + 1, 64 // count):
        hits = 0
        for k in range(start, min(start + 64 // count, last + 1)):
            here = load(curve, k)
            own = (here < load(curve, k - 1)) & (here <= load(curve, k + 1)) & (here <= limit)
            hits |= own << (k - start) * count
        while hits:
            bit = np.uint64(lowest_lane(hits))
            hits &= hits - 1
            at, lane = np.uint64(start) + bit // np.uint64(count), bit % np.uint64(count)
            before = np.float64(curve[at - np.uint64(1), lane])
            height, after = np.float64(curve[at, lane]), np.float64(curve[at + np.uint64(1), lane])
            bend, slope = before + after - 2 * height, (after - before) / 2
            i = np.uint64(found[lane])
            heights[lane, i] = height
            pitches[lane, i] = at - (slope / bend if abs(slope) < abs(bend) else 0.0)  # a period
            found[lane] += 1


@helper
def bin_periods(periods: Array, count: int, model: Troughs) -> None:
    """Replace the first `count` periods by their pitch bins."""
    lowest = splat(periods, model.lowest_period)
    for i in range(0, count, lanes(periods)):
        nearest = floor(fma(log(lowest / load(periods, i)), model.per_octave / math.log(2), 0.5))
        store(periods, i, maximum(nearest, 0))


@helper
def weigh_troughs(
    heights: Array, count: int, model: Troughs, levels: Array, sharing: Array, share: Array
) -> None:
    """Replace the heights of a frame's `count` troughs by their probabilities.

    Every threshold shares its weight among the troughs below it, in falling parts by lag. A
    trough's *level* is the first threshold above it. Between one level in use and the next the
    same troughs share, so those thresholds are dealt with as one *group*.

    `sharing` has a count for each level, and then a bit for each. It is all zeros between calls.
    """
    thresholds = len(model.cumulative) - 1
    words = np.uint64(thresholds + 1)
    lowest, least = np.uint64(0), np.inf
    for i in range(np.uint64(count)):
        height = heights[i]
        if height < least:
            lowest, least = np.uint64(i), height
        height = 0.0 if height < 0 else 1.0 if height > 1 else height
        level = np.uint64(height * (thresholds - 1))
        level += np.uint64(height >= model.thresholds[level])
        levels[i] = level
        sharing[level] += 1
        sharing[words + level // np.uint64(64)] |= 1 << np.int64(level % np.uint64(64))
    unshared = model.no_trough * model.cumulative[np.uint64(levels[lowest])]
    groups, troughs, below = np.uint64(1), np.uint64(0), 0.0
    for word in range(words, np.uint64(len(sharing))):
        used, sharing[word] = sharing[word], 0
        while used:  # each level ends the group before it. The first has no troughs
            level = (word - words) * np.uint64(64) + np.uint64(lowest_lane(used))
            used &= used - 1
            share[groups - np.uint64(1)] = (model.cumulative[level] - below) * model.first_share[
                troughs
            ]
            troughs, below = troughs + np.uint64(sharing[level]), model.cumulative[level]
            sharing[level] = groups
            groups += np.uint64(1)
    share[groups - np.uint64(1)] = (model.cumulative[-1] - below) * model.first_share[troughs]
    for i in range(np.uint64(count)):
        total = 0.0
        for group in range(np.uint64(sharing[np.uint64(levels[i])]), groups):
            total += share[group]
            share[group] *= model.decay
        heights[i] = total
    for i in range(np.uint64(count)):
        sharing[np.uint64(levels[i])] = 0
    heights[lowest] += unshared


@helper
def add_candidates(
    pitches: Array,
    probabilities: Array,
    count: int,
    model: Troughs,
    bins: Array,
    scores: Array,
) -> tuple[float, int]:
    """Write a frame's candidates. Returns its voiced probability, and how many there are."""
    voiced, longer = 0.0, -1.0
    for i in range(count - 1, -1, -1):
        pitch, probability = pitches[np.uint64(i)], probabilities[np.uint64(i)]
        # Of two troughs in one bin, that of the longer lag counts.
        counts = (probability != 0) & (pitch < model.bins) & (pitch != longer)
        longer, probability = pitch if counts else longer, probability if counts else 0.0
        probabilities[np.uint64(i)] = probability
        voiced += probability
    voiced = min(voiced, 1.0)
    hopeless, used = (1 - voiced) / model.bins * model.hopeless, np.uint64(0)
    for i in range(np.uint64(count)):
        bins[used], probabilities[used] = pitches[i], probabilities[i]
        used += np.uint64((probabilities[i] >= hopeless) & (probabilities[i] != 0))
    for i in range(used):
        scores[i] = math.log(probabilities[i] + TINY)
    return voiced, np.int64(used)  # type: ignore[return-value]
