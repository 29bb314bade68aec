"""The first half of pYIN: from samples, by YIN's difference function, to pitch candidates.

Each lane works through its own run of consecutive frames. Overlapping frames share products, so
the correlations of each hop-sized block are taken once and a frame adds up its blocks.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import flush, fma, interleave, lanes, load, new_strip, splat, store
from voxmill.dsp._kernels.troughs import add_candidates, bin_periods, find_troughs, weigh_troughs
from voxmill.dsp._pyin_model import Lags, Troughs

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
    interleave(samples, start, steps * hop, np.int64(0), signal)  # type: ignore[arg-type]

    padded_lags = (lags.longest // _TILE + 1) * _TILE
    depth = (lags.window or lags.frame) // hop
    blocks = new_strip(samples, (depth + 1) * padded_lags)
    correlation = new_strip(samples, padded_lags)
    curve = new_strip(samples, padded_lags + 1)
    room = lags.longest // 2 + 2 * _TILE  # for one frame's troughs, and a vector beyond them
    heights, pitches = np.empty((count, room)), np.empty((count, room))
    found, levels = np.empty(count, np.int64), np.empty(room, np.int64)
    sharing = np.empty(len(model.cumulative) * 65 // 64 + 1, np.int64)
    for i in range(len(sharing)):
        sharing[i] = 0
    share, used = np.empty((1, room))[0], 0  # two-dimensional, so that one `empty` is compiled
    for step in range(-depth, steps):
        for lag in range(0, padded_lags, _TILE):
            _advance_tile(signal, step, lag, lags, blocks, lag * (depth + 1), correlation)
        if step < 0:
            continue
        _normalised_difference(signal, step * hop, lags, correlation, curve)
        find_troughs(curve, lags, model, found, heights, pitches)
        for lane in range(count):
            bin_periods(pitches[lane], found[lane], model)
        for lane in range((frames - step + steps - 1) // steps):
            frame, troughs = lane * steps + step, found[lane]
            if troughs:
                weigh_troughs(heights[lane], troughs, model, levels, sharing, share)
            voiced_probability[frame], added = add_candidates(
                pitches[lane], heights[lane], troughs, model, bins[used:], scores[used:]
            )
            spans[frame, 0], spans[frame, 1] = used, used + added
            used += added
    return used


@helper
def _correlate(x: Array, start: int, stop: int, lag: int, sums: Array, row: int) -> None:
    """Add x[j] * x[j + lag + i], for j in [start, stop), to `sums[row + i]`, for one tile of i."""
    s0, s1, s2, s3 = load(sums, row), load(sums, row + 1), load(sums, row + 2), load(sums, row + 3)
    s4, s5 = load(sums, row + 4), load(sums, row + 5)
    s6, s7 = load(sums, row + 6), load(sums, row + 7)
    for j in range(start, stop, 2):  # two at once, since they read nearly the same samples
        a, b, k = load(x, j), load(x, j + 1) if j + 1 < stop else splat(x, 0), j + lag
        x1, x2, x3, x4 = load(x, k + 1), load(x, k + 2), load(x, k + 3), load(x, k + 4)
        s0, s1 = fma(b, x1, fma(a, load(x, k), s0)), fma(b, x2, fma(a, x1, s1))
        s2, s3 = fma(b, x3, fma(a, x2, s2)), fma(b, x4, fma(a, x3, s3))
        x5, x6, x7, x8 = load(x, k + 5), load(x, k + 6), load(x, k + 7), load(x, k + 8)
        s4, s5 = fma(b, x5, fma(a, x4, s4)), fma(b, x6, fma(a, x5, s5))
        s6, s7 = fma(b, x7, fma(a, x6, s6)), fma(b, x8, fma(a, x7, s7))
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
