"""The second half of pYIN: the most likely path through voiced and unvoiced pitch bins.

All unvoiced states of a frame share one observation, so their step is a max-plus convolution with
the band of allowed moves. Only a few voiced states are candidates, and the rest are left at minus
infinity, except in a frame where they could win. Scores are float32, measured from the previous
frame's best. They are kept instead of back-pointers, and each predecessor is found on the way back.

`history[t]` is (2, padded bins): the voiced, then the unvoiced scores after t frames. `tops[t]` is
the best of them.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import lanes, largest, load, lowest_lane, maximum, splat, store
from voxmill.dsp._pyin_model import FLOOR, TINY, Moves


@kernel
def score_frames(
    moves: Moves,
    voiced_probability: Array,
    spans: Array,
    bins: Array,
    scores: Array,
    opening: bool,
    history: Array,
    tops: Array,
) -> None:
    """Fill `tops` and `history[1:]`. In the `opening`, `history[0]` holds the initial scores."""
    padded, count = history.shape[2], lanes(history)
    # The best score with which each bin can be left, for a voiced and for an unvoiced state.
    leaving = np.empty((2, padded + len(moves.band)), np.float32)
    for i in range(leaving.shape[1]):
        leaving[0, i] = leaving[1, i] = -np.inf
    to_voiced, to_unvoiced = leaving[0], leaving[1]
    for t in range(len(voiced_probability)):
        voiced, unvoiced = history[t + 1, 0], history[t + 1, 1]
        observed = math.log((1 - voiced_probability[t]) / moves.bins + TINY)
        first = opening and t == 0
        tops[t] = _best(history[t, 0], history[t, 1])
        if first:
            for j in range(padded):
                voiced[j], unvoiced[j] = history[0, 0, j] + FLOOR, history[0, 1, j] + observed
        else:
            _leave(history[t, 0], history[t, 1], tops[t], moves, to_voiced, to_unvoiced)
            _arrive(to_unvoiced, moves, observed, unvoiced)
            if observed <= FLOOR + moves.margin:
                _arrive(to_voiced, moves, FLOOR, voiced)
            else:
                for j in range(0, padded, count):
                    store(voiced, j, splat(voiced, -np.inf))
        for c in range(spans[t, 0], spans[t, 1]):
            j = bins[c]
            best = splat(voiced, FLOOR)
            for d in range(0, moves.width, count):
                best = maximum(best, load(to_voiced, j + d) + load(moves.band, d))
            voiced[j] = (history[0, 0, j] if first else largest(best)) + scores[c]
    t = len(voiced_probability)
    tops[t] = _best(history[t, 0], history[t, 1])


@helper
def _best(voiced: Array, unvoiced: Array) -> float:
    a = b = splat(voiced, -np.inf)
    for j in range(0, len(voiced), lanes(voiced)):
        a, b = maximum(a, load(voiced, j)), maximum(b, load(unvoiced, j))
    return largest(maximum(a, b))  # type: ignore[no-any-return]


@helper
def _leave(
    voiced: Array, unvoiced: Array, top: float, moves: Moves, to_voiced: Array, to_unvoiced: Array
) -> None:
    stay, switch = splat(voiced, moves.stay), splat(voiced, moves.switch)
    for i in range(0, len(voiced), lanes(voiced)):
        scale = load(moves.scale, i)
        v, u = load(voiced, i) - top + scale, load(unvoiced, i) - top + scale
        store(to_voiced, moves.reach + i, maximum(v + stay, u + switch))
        store(to_unvoiced, moves.reach + i, maximum(u + stay, v + switch))


@helper
def _arrive(leaving: Array, moves: Moves, observed: float, out: Array) -> None:
    """Write the best arrival at every bin. A jump from the best state is always open, at FLOOR."""
    count, band = lanes(out), moves.band
    shared = moves.width - moves.width % (3 * count)
    for j in range(0, len(out), 4 * count):
        a = b = c = d = splat(out, FLOOR)
        # Loads that straddle cache lines set the pace. Moves a vector apart can share theirs.
        for first in range(0, shared, 3 * count):
            for i in range(first, first + count):
                near, middle = (
                    splat(out, band[np.uint64(i)]),
                    splat(out, band[np.uint64(i + count)]),
                )
                far, at = splat(out, band[np.uint64(i + 2 * count)]), j + i
                x0, x1 = load(leaving, at), load(leaving, at + count)
                x2, x3 = load(leaving, at + 2 * count), load(leaving, at + 3 * count)
                x4, x5 = load(leaving, at + 4 * count), load(leaving, at + 5 * count)
                a = maximum(a, maximum(maximum(x0 + near, x1 + middle), x2 + far))
                b = maximum(b, maximum(maximum(x1 + near, x2 + middle), x3 + far))
                c = maximum(c, maximum(maximum(x2 + near, x3 + middle), x4 + far))
                d = maximum(d, maximum(maximum(x3 + near, x4 + middle), x5 + far))
        for i in range(shared, moves.width):
            weight, at = splat(out, band[np.uint64(i)]), j + i
            a = maximum(a, load(leaving, at) + weight)
            b = maximum(b, load(leaving, at + count) + weight)
            c = maximum(c, load(leaving, at + 2 * count) + weight)
            d = maximum(d, load(leaving, at + 3 * count) + weight)
        store(out, j, a + observed)
        store(out, j + count, b + observed)
        store(out, j + 2 * count, c + observed)
        store(out, j + 3 * count, d + observed)
    for j in range(np.uint64(moves.bins), np.uint64(len(out))):
        out[j] = -np.inf


@kernel
def trace_back(moves: Moves, history: Array, tops: Array, following: int, path: Array) -> None:
    """Fill `path` with the states that lead to state `following`, or to the best end if that is -1.

    State p is bin p voiced, and state bins + p is bin p unvoiced. The lowest state wins a tie.
    """
    stay, switch = np.float32(moves.stay), np.float32(moves.switch)
    for t in range(len(path) - 1, -1, -1):
        top, best, state = tops[t + 1], np.float32(FLOOR), -1
        kind = 1 if following >= moves.bins else 0
        low = following - kind * moves.bins - moves.reach
        for before in range(2 if following >= 0 else 0):
            scores, cost = history[t + 1, before], stay if before == kind else switch
            for i in range(max(0, low), min(moves.bins, low + moves.width), lanes(history)):
                left = load(scores, i) - top + load(moves.scale, i)
                arrived = left + cost + load(moves.band, i - low)
                score = largest(arrived)
                if score > best:
                    best = score
                    state = before * moves.bins + i + lowest_lane(splat(scores, score) <= arrived)
        if state < 0:
            state = 0
            while history[t + 1, state // moves.bins, state % moves.bins] < top:
                state += 1
        path[t] = following = state
