"""The first half of pYIN: from samples to each frame's pitch candidates.

Each lane works through its own run of consecutive frames. Overlapping frames share products, so
the correlations of each hop-sized block are taken once and a frame adds up its blocks.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import (
    flush,
    fma,
    interleave,
    lanes,
    load,
    lowest_lane,
    new_strip,
    splat,
    store,
)
from voxmill.dsp._pyin_model import TINY, Lags, Troughs

_TILE = 8  # lags correlated at once: as many sums as keep two FMA units busy


@kernel
def find_candidates(
    samples: Array,
    start: int,
    lags: Lags,
    model: Troughs,
    voiced_probability: Array,
    spans: Array,
    bins: Array,
    scores: Array,
) -> int:
    """Analyse one frame for each element of `voiced_probability`, the first at sample `start`.

    Frame t's candidates go to [spans[t, 0], spans[t, 1]) of `bins` and of `scores`, which are log
    probabilities. Returns how many there are in all.
    """
    frames, count, hop = len(voiced_probability), lanes(samples), lags.hop
    steps = (frames + count - 1) // count
    signal = new_strip(samples, (steps - 1) * hop + lags.frame + 2 * _TILE)
    interleave(samples, start, steps * hop, 0, signal)

    padded_lags = (lags.longest // _TILE + 1) * _TILE
    depth = (lags.window or lags.frame) // hop
    blocks = new_strip(samples, (depth + 1) * padded_lags)
    correlation = new_strip(samples, padded_lags)
    curve = new_strip(samples, padded_lags)
    troughs = np.empty((count, lags.longest), np.int64)
    found = np.empty(count, np.int64)
    integers = np.empty((2, lags.longest + len(model.thresholds)), np.int64)
    reals = np.empty((2, lags.longest), np.float64)
    used = 0
    for step in range(-depth, steps):
        for lag in range(0, padded_lags, _TILE):
            _advance_tile(signal, step, lag, lags, blocks, lag * (depth + 1), correlation)
        if step < 0:
            continue
        _normalised_difference(signal, step * hop, lags, correlation, curve)
        _find_troughs(curve, lags, troughs, found)
        for lane in range(count):
            frame = lane * steps + step
            if frame >= frames:
                break
            mine = troughs[lane, : found[lane]]
            _weigh_troughs(curve, lane, mine, model, integers, reals)
            spans[frame, 0] = used
            voiced_probability[frame], used = _bin_troughs(
                curve, lane, mine, lags, model, reals[0], integers[0], bins, scores, used
            )
            spans[frame, 1] = used
    return used


@helper
def _correlate(x: Array, start: int, stop: int, lag: int, sums: Array, row: int) -> None:
    """Add x[j] * x[j + lag + i], for j in [start, stop), to `sums[row + i]`, for one tile of i."""
    s0, s1, s2, s3 = load(sums, row), load(sums, row + 1), load(sums, row + 2), load(sums, row + 3)
    s4, s5 = load(sums, row + 4), load(sums, row + 5)
    s6, s7 = load(sums, row + 6), load(sums, row + 7)
    for j in range(start, stop):
        a, k = load(x, j), j + lag
        s0, s1 = fma(a, load(x, k), s0), fma(a, load(x, k + 1), s1)
        s2, s3 = fma(a, load(x, k + 2), s2), fma(a, load(x, k + 3), s3)
        s4, s5 = fma(a, load(x, k + 4), s4), fma(a, load(x, k + 5), s5)
        s6, s7 = fma(a, load(x, k + 6), s6), fma(a, load(x, k + 7), s7)
    store(sums, row, s0)
    store(sums, row + 1, s1)
    store(sums, row + 2, s2)
    store(sums, row + 3, s3)
    store(sums, row + 4, s4)
    store(sums, row + 5, s5)
    store(sums, row + 6, s6)
    store(sums, row + 7, s7)


@helper
def _advance_tile(
    signal: Array, step: int, lag: int, lags: Lags, blocks: Array, ring: int, out: Array
) -> None:
    """Move one tile of lags on by a hop and, from step 0, write the frame's correlations.

    A frame's products are `whole` blocks and the first `rest` of the next. The sums of those
    blocks form a ring in `blocks`, from row `ring`.
    """
    hop = lags.hop
    origin = 1 if lags.window else 0
    shared = lags.window or max(0, lags.frame - lag - _TILE + 1)
    whole, rest = shared // hop, shared % hop
    newest = step + whole
    if newest < 0:
        return
    at = origin + newest * hop
    if whole and newest:
        row = ring + (newest - 1) % (whole + 1) * _TILE
        _correlate(signal, at - hop + rest, at, lag, blocks, row)
    row = ring + newest % (whole + 1) * _TILE
    for i in range(_TILE):
        store(blocks, row + i, splat(out, 0))
    _correlate(signal, at, at + rest, lag, blocks, row)
    if step < 0:
        return
    for i in range(_TILE):
        total = splat(out, 0)
        if not lags.window:  # every product within the frame counts: shorter lags have a few more
            for j in range(step * hop + shared, step * hop + lags.frame - lag - i):
                total = fma(load(signal, j), load(signal, j + lag + i), total)
        store(out, lag + i, total)
    for block in range(step, newest + 1):
        row = ring + block % (whole + 1) * _TILE
        for i in range(_TILE):
            store(out, lag + i, load(out, lag + i) + load(blocks, row + i))


@helper
def _normalised_difference(signal: Array, at: int, lags: Lags, sums: Array, out: Array) -> None:
    """Write YIN's d(k) / mean(d(1), ..., d(k)) for the frame that starts at row `at`."""
    energy = load(sums, 0)
    change = mean = splat(out, 0)
    for k in range(1, lags.longest + 1):
        if lags.window:  # variant 0.9: the energy of a window that slides with the lag
            enters, leaves = load(signal, at + lags.window + k), load(signal, at + k)
            change = fma(enters - leaves, enters + leaves, change)
            energies = flush(energy, 1e-6) + flush(energy + change, 1e-6)
            difference = fma(flush(load(sums, k), 1e-6), -2, energies)
        else:  # variant 0.11, which leaves the first sample's energy out at lag 1
            leaves = load(signal, at + k - 1)
            change = fma(leaves, leaves, change)
            difference = (energy - load(sums, k)) * 2
            if k > 1:
                difference = difference - change
        # A running mean stays exact where d is constant, so rounding makes no troughs there.
        mean = fma(difference - mean, 1 / k, mean)
        store(out, k, difference / (mean + lags.tiny))


@helper
def _find_troughs(curve: Array, lags: Lags, troughs: Array, found: Array) -> None:
    """List each lane's local minima, by rising lag."""
    for lane in range(len(found)):
        found[lane] = 0
    for k in range(lags.shortest, lags.longest + 1):
        here = load(curve, k)
        if k == lags.shortest:
            hits = here < load(curve, k + 1)
        elif k == lags.longest:
            hits = here < load(curve, k - 1)
        else:
            hits = (here < load(curve, k - 1)) & (here <= load(curve, k + 1))
        while hits:
            lane = lowest_lane(hits)
            hits &= hits - 1
            troughs[lane, found[lane]] = k
            found[lane] += 1


@helper
def _weigh_troughs(
    curve: Array, lane: int, troughs: Array, model: Troughs, integers: Array, reals: Array
) -> None:
    """Write each trough's probability to `reals[0]`.

    Every threshold shares its weight among the troughs below it, in falling parts by lag. A
    trough's *level* is the first threshold above it. Between one level in use and the next the
    same troughs share, so those thresholds are dealt with as one *group*.
    """
    if len(troughs) == 0:
        return
    thresholds = len(model.thresholds)
    levels, groups, probability, share = integers[0], integers[1], reals[0], reals[1]
    for level in range(thresholds + 1):
        groups[level] = 0
    lowest = 0
    for i in range(len(troughs)):
        height = curve[troughs[i], lane]
        level = (
            int(height * (thresholds - 1)) if 0 < height < 1 else 0 if height <= 0 else thresholds
        )
        while level < thresholds and height >= model.thresholds[level]:
            level += 1
        levels[i] = level
        groups[level] += 1
        if height < curve[troughs[lowest], lane]:
            lowest = i
    count, sharing, previous = 0, 0, 0
    for level in range(levels[lowest], thresholds + 1):
        if groups[level] or level == thresholds:
            if count:
                weight = model.cumulative[level] - model.cumulative[previous]
                share[count - 1] = weight * model.first_share[sharing]
            sharing += groups[level]
            groups[level], previous = count, level
            count += 1
    for i in range(len(troughs)):
        total = 0.0
        for group in range(groups[levels[i]], count - 1):
            total += share[group]
            share[group] *= model.decay
        probability[i] = total
    probability[lowest] += model.no_trough * model.cumulative[levels[lowest]]


@helper
def _bin_troughs(
    curve: Array,
    lane: int,
    troughs: Array,
    lags: Lags,
    model: Troughs,
    probability: Array,
    taken: Array,
    bins: Array,
    scores: Array,
    used: int,
) -> tuple[float, int]:
    """Append the frame's candidates. Returns its voiced probability and the new total."""
    count = 0
    for i in range(len(troughs)):
        if probability[i] == 0:
            continue
        k = troughs[i]
        period = np.float64(k)
        if lags.shortest < k < lags.longest:
            before, after = np.float64(curve[k - 1, lane]), np.float64(curve[k + 1, lane])
            bend, slope = before + after - 2 * np.float64(curve[k, lane]), (after - before) / 2
            if abs(slope) < abs(bend):
                period -= slope / bend
        pitch = max(0, int(np.rint(model.per_octave * math.log2(model.lowest_period / period))))
        if pitch >= model.bins:
            continue
        if count and taken[count - 1] == pitch:  # the longer lag replaces the shorter
            count -= 1
        taken[count], probability[count] = pitch, probability[i]
        count += 1
    voiced = 0.0
    for i in range(count - 1, -1, -1):
        voiced += probability[i]
    voiced = min(voiced, 1.0)
    hopeless = (1 - voiced) / model.bins * model.hopeless
    for i in range(count):
        if probability[i] >= hopeless:
            bins[used], scores[used] = taken[i], math.log(probability[i] + TINY)
            used += 1
    return voiced, used
