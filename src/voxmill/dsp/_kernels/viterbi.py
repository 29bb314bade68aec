"""The second half of pYIN: the most likely path through voiced and unvoiced pitch bins.

All unvoiced states of a frame share one observation, so their step is a max-plus convolution with
the band of allowed moves. Only a few voiced states are candidates, and the rest are left at minus
infinity, except in a frame where they could win. Scores are float32, measured from the previous
frame's best. They are kept instead of back-pointers, and each predecessor is found on the way back.

`history[t]` is (2, padded bins): the voiced, then the unvoiced scores after t frames.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.simd import lanes, largest, load, maximum, splat, store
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
) -> None:
    """Fill `history[1:]` from `history[0]`, which in the `opening` holds the initial scores."""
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
        if first:
            for j in range(padded):
                voiced[j], unvoiced[j] = history[0, 0, j] + FLOOR, history[0, 1, j] + observed
        else:
            _leave(history[t, 0], history[t, 1], moves, to_voiced, to_unvoiced)
            _arrive(to_unvoiced, moves, observed, unvoiced)
            if observed <= FLOOR + moves.margin:
                _arrive(to_voiced, moves, FLOOR, voiced)
            else:
                for j in range(0, padded, count):
                    store(voiced, j, splat(voiced, -np.inf))
        for c in range(spans[t, 0], spans[t, 1]):
            j = bins[c]
            best = splat(voiced, FLOOR)
            for d in range(0, len(moves.band), count):
                best = maximum(best, load(to_voiced, j + d) + load(moves.band, d))
            voiced[j] = (history[0, 0, j] if first else largest(best)) + scores[c]


@helper
def _best(voiced: Array, unvoiced: Array) -> float:
    a = b = splat(voiced, -np.inf)
    for j in range(0, len(voiced), lanes(voiced)):
        a, b = maximum(a, load(voiced, j)), maximum(b, load(unvoiced, j))
    return largest(maximum(a, b))  # type: ignore[no-any-return]


@helper
def _leave(
    voiced: Array, unvoiced: Array, moves: Moves, to_voiced: Array, to_unvoiced: Array
) -> None:
    top = splat(voiced, _best(voiced, unvoiced))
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
    for j in range(0, len(out), 4 * count):
        a = b = c = d = splat(out, FLOOR)
        for i in range(moves.width):
            weight, at = splat(out, band[i]), j + i
            a = maximum(a, load(leaving, at) + weight)
            b = maximum(b, load(leaving, at + count) + weight)
            c = maximum(c, load(leaving, at + 2 * count) + weight)
            d = maximum(d, load(leaving, at + 3 * count) + weight)
        store(out, j, a + observed)
        store(out, j + count, b + observed)
        store(out, j + 2 * count, c + observed)
        store(out, j + 3 * count, d + observed)
    for j in range(moves.bins, len(out)):
        out[j] = -np.inf


@kernel
def trace_back(moves: Moves, history: Array, following: int, path: Array) -> None:
    """Fill `path` with the states that lead to state `following`, or to the best end if that is -1.

    State p is bin p voiced, and state bins + p is bin p unvoiced. The lowest state wins a tie.
    """
    stay, switch = np.float32(moves.stay), np.float32(moves.switch)
    for t in range(len(path) - 1, -1, -1):
        scores = history[t + 1]
        top = _best(scores[0], scores[1])
        best, state = np.float32(FLOOR), -1
        if following >= 0:
            kind, j = following // moves.bins, following % moves.bins
            low = j - moves.reach
            for before in range(2):
                cost = stay if before == kind else switch
                for i in range(max(0, low), min(moves.bins, low + moves.width)):
                    score = scores[before, i] - top + moves.scale[i] + cost + moves.band[i - low]
                    if score > best:
                        best, state = score, before * moves.bins + i
        if state < 0:
            state = 0
            while scores[state // moves.bins, state % moves.bins] < top:
                state += 1
        path[t] = following = state
