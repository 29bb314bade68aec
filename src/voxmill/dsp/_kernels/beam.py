"""The kernels that follow a long script: the forward algorithm, over a loop and within a beam.

`emissions` has a row for each frame, and a column for each state of each sound: the first states of
all the sounds, then the second, then the third.
"""

import math

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import kernel

ARCS = 4  # a state is held, or left for one of the next three
_TINY = 1e-30  # less is 0, before it can become a slow subnormal


@kernel
def divide_by_loop(
    emissions: Array, enter: Array, move: Array, leave: Array, following: Array, paused: Array
) -> None:
    """Divide each frame's emissions by its likelihood under any sounds, given the earlier frames.

    Sound u is entered at state k with `enter[k, u]`, goes from state j to k with `move[j, k, u]`,
    and is left from k with `leave[k, u]`, for sound v with `following[u, v]`. Sound 0 is a pause,
    in which the frames start, and its probability at each frame is written to `paused`.
    """
    states, sounds = enter.shape
    before, now = np.zeros((states, sounds), np.float32), np.zeros((states, sounds), np.float32)
    arriving = np.zeros(sounds, np.float32)
    before[0, 0] = 1
    for t in range(len(emissions)):
        row = emissions[t]
        arriving[:] = 0
        for u in range(sounds):
            leaving = np.float32(0)
            for k in range(states):
                leaving += before[k, u] * leave[k, u]
            for v in range(sounds):
                arriving[v] += leaving * following[u, v]
        total = np.float32(0)
        for k in range(states):
            for v in range(sounds):
                now[k, v] = arriving[v] * enter[k, v]
            for j in range(k + 1):
                for v in range(sounds):
                    now[k, v] += before[j, v] * move[j, k, v]
            for v in range(sounds):
                now[k, v] *= row[k * sounds + v]
                total += now[k, v]
        shrink = np.float32(1) / total
        for k in range(states):
            for v in range(sounds):
                share = now[k, v] * shrink
                before[k, v] = share if share > _TINY else 0
        for column in range(len(row)):
            row[column] *= shrink
        paused[t] = before[0, 0]


@kernel
def advance(
    emissions: Array,
    columns: Array,
    arcs: Array,
    end: int,
    scores: Array,
    links: Array,
    active: Array,
    count: int,
    beam: float,
    most: int,
    least: float,
    gains: Array,
) -> int:
    """Take the first `count` states in `active`, which fall, through the frames. Return the count.

    `arcs[s, d]` is the probability of reaching state s from s - d, and no state from `end` on is
    reached. The first three states are never active. `scores` is 0 but for the active states, and
    is scaled so that its largest is 1; `gains` gets the logarithm of that largest at each frame.
    A state takes the link of the one that gave it the most.

    A state is dropped if it is `beam` nats below the best, or its log-probability is under `least`.
    The beam narrows while over `most` are active.
    """
    kept = active[len(active) // 2 :]
    now, width, level, shrink = active[: len(active) // 2], beam, 0.0, 1.0
    for t in range(len(emissions)):
        row, floor = emissions[t], math.exp(max(-width, min(least - level, 50.0)))
        top, found, done = 0.0, 0, end
        for at in range(count):
            for s in range(min(now[at] + ARCS, done) - 1, now[at] - 1, -1):
                total = best = scores[s] * arcs[s, 0]
                source = s
                for d in range(1, ARCS):
                    part = scores[s - d] * arcs[s, d]
                    total += part
                    source = s - d if part > best else source
                    best = max(best, part)
                total *= shrink * row[columns[s]]
                links[s], kept[found] = links[source], s
                scores[s] = total if total > floor else 0.0
                found += total > floor
                top = max(top, total)
            done = now[at]
        now, kept, count = kept, now, found
        if not count:
            gains[t:] = -np.inf
            return 0
        width = width * 0.97 if count > most else min(beam, width * 1.03)
        level, shrink = level + math.log(top), 1 / top
        gains[t] = level
    for at in range(count):
        active[at] = now[at]
        scores[now[at]] *= shrink
    return count
