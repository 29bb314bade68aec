"""The aligner's kernels: a left-to-right hidden Markov model, within a band of its states.

Frames go in *blocks* of `BLOCK`, and each block has a band of states, from its entry in `starts`.
So time and memory grow with the frames alone. `columns` is the frames on their side, of shape
(dimensions, frames padded to whole blocks), and so each lane of a vector has its own frame.

A state's log-likelihood is `constant + Σ x (linear + x quadratic)`, over the dimensions of x.
`arcs[d, s]` is the probability of moving to state s from state s - d.
"""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import allocator, helper, kernel
from voxmill.dsp._kernels.simd import (
    MOST_LANES,
    exp2,
    flush,
    fma,
    lanes,
    largest,
    load,
    maximum,
    new_strip,
    splat,
    store,
    transpose,
)

BLOCK = MOST_LANES
ARCS = 4  # a state is held, or left for one of the next three
_TINY = 1e-290  # of a frame's likeliest state. Less is 0, before it can become a slow subnormal
_NEGLIGIBLE = 1e-4  # of a posterior
_MOST_BITS = 60  # by which a state may be likelier than the background


@kernel
def transform(frames: Array, matrix: Array, rows: Array, columns: Array) -> None:
    """Write `frames @ matrix` into `rows` and, on its side, into `columns`.

    The results have whole blocks of frames, and of dimensions. The last frame is repeated.
    """
    count, size = lanes(rows), rows.shape[1]
    weights, out = matrix.reshape(-1), rows.reshape(-1)
    last = len(frames) - 1
    for t in range(0, len(rows), 4):
        w, x = frames[min(t, last)], frames[min(t + 1, last)]
        y, z = frames[min(t + 2, last)], frames[min(t + 3, last)]
        for j in range(0, size, count):
            a = b = c = d = splat(out, 0)
            for i in range(len(w)):
                row = load(weights, i * size + j)
                a, b = fma(row, w[i], a), fma(row, x[i], b)
                c, d = fma(row, y[i], c), fma(row, z[i], d)
            store(out, t * size + j, a)
            store(out, (t + 1) * size + j, b)
            store(out, (t + 2) * size + j, c)
            store(out, (t + 3) * size + j, d)
    for t in range(0, len(rows), count):
        for j in range(0, size, count):
            transpose(rows, t * size + j, size, columns, j * len(rows) + t, len(rows), rows)


@allocator
def _states(
    columns: Array, t: int, linear: Array, quadratic: Array, constant: Array, first: int, out: Array
) -> None:
    """Fill a strip with the log-likelihoods of the states from `first`, for the frames from t."""
    size, one = np.uint64(linear.shape[1]), np.uint64(1)  # unsigned, so that no index is tested
    frames = new_strip(columns, linear.shape[1])
    for i in range(len(frames)):
        store(frames, i, load(columns[i], t))
    for row in range(0, len(out), 4):
        s = np.uint64(first + row)
        u, v, w = s + one, s + one + one, s + one + one + one
        a, b = splat(out, constant[s]), splat(out, constant[u])
        c, d = splat(out, constant[v]), splat(out, constant[w])
        for j in range(size):
            x = load(frames, j)
            a = fma(x, fma(x, quadratic[s, j], linear[s, j]), a)
            b = fma(x, fma(x, quadratic[u, j], linear[u, j]), b)
            c = fma(x, fma(x, quadratic[v, j], linear[v, j]), c)
            d = fma(x, fma(x, quadratic[w, j], linear[w, j]), d)
        store(out, row, a)
        store(out, row + 1, b)
        store(out, row + 2, c)
        store(out, row + 3, d)


@kernel
def likelihoods(
    columns: Array, linear: Array, quadratic: Array, constant: Array, out: Array
) -> None:
    """Fill `out`, of shape (states, frames). The states are a multiple of 4."""
    flat, stride, found = out.reshape(-1), out.shape[1], new_strip(out, len(out))
    for t in range(0, stride, lanes(out)):
        _states(columns, t, linear, quadratic, constant, 0, found)
        for s in range(len(found)):
            store(flat, s * stride + t, load(found, s))


@kernel
def forward(
    columns: Array,
    linear: Array,
    quadratic: Array,
    constant: Array,
    is_pause: Array,
    pause: Array,
    background: Array,
    scale: float,
    floor: float,
    arcs: Array,
    starts: Array,
    follow: bool,
    alpha: Array,
) -> None:
    """Fill `alpha`, of shape (frames, band), with forward probabilities, scaled frame by frame.

    The path comes from state 0. A state that `is_pause` takes its log-likelihood from `pause`.
    Each, less the `background`, is multiplied by `scale` and taken as a logarithm to base 2, and
    `floor` is added to the result. If the band is to `follow` the likeliest state, it is raised to
    do so, and `starts` gives only the least that it may have. No band passes the last one's start.
    """
    frames, width = alpha.shape
    count, states = lanes(alpha), arcs.shape[1]
    found, emitted = new_strip(columns, width), np.empty(BLOCK * width)
    before, now = np.zeros(states + ARCS), np.zeros(states + ARCS)  # state s is at s + ARCS
    before[ARCS] = top = 1.0
    moves, out = arcs.reshape(-1), alpha.reshape(-1)
    start = 0
    for block in range(len(starts)):
        if follow:
            best = start + np.argmax(before[start + ARCS : start + ARCS + width])
            wanted = min(best - width // 2 + BLOCK // 2, starts[-1])
            starts[block] = max(starts[block], start, wanted)
        start = starts[block]
        for offset in range(0, BLOCK, lanes(found)):
            t = block * BLOCK + offset
            _states(columns, t, linear, quadratic, constant, start, found)
            silent, usual = load(pause, t), load(background, t)
            for at in range(width):
                below = (usual - fma(silent, is_pause[start + at], load(found, at))) * scale
                store(found, at, exp2(maximum(below, -_MOST_BITS) * -1) + floor)
            for at in range(0, width, lanes(found)):
                source, target = at * lanes(found), offset * width + at
                transpose(found, source, lanes(found), emitted, target, width, found)
        for t in range(block * BLOCK, min(frames, (block + 1) * BLOCK)):
            most, shrink = splat(now, _TINY), 1 / top
            for at in range(0, width, count):
                s = start + at
                total = load(before, s + ARCS) * load(moves, s)
                for d in range(1, ARCS):
                    total = fma(load(before, s + ARCS - d), load(moves, d * states + s), total)
                total = flush(total * shrink * load(emitted, t % BLOCK * width + at), _TINY)
                store(now, s + ARCS, total)
                store(out, t * width + at, total)
                most = maximum(most, total)
            for s in range(start, start + ARCS):
                now[s] = 0
            before, now, top = now, before, largest(most)


@kernel
def backward(arcs: Array, end: int, starts: Array, alpha: Array, spans: Array, held: Array) -> bool:
    """Turn `alpha` into the posteriors of the paths that go on to state `end`, if there are any.

    Only the states in `spans[t]` are written for frame t: the rest have next to none. The
    expected number of frames for which each state is held is added to `held`.
    """
    frames, width = alpha.shape
    later, now = np.zeros(arcs.shape[1]), np.zeros(arcs.shape[1])
    later[end] = 1.0
    low, high = end, end + 1
    for t in range(frames - 1, -1, -1):
        start, row = starts[t // BLOCK], alpha[t]
        total = 0.0
        for s in range(low, high):
            weight, later[s] = later[s], 0
            nearest, farthest = max(0, s - start - width + 1), min(ARCS, s - start + 1)
            arriving = 0.0
            for d in range(nearest, farthest):
                arriving += row[s - d - start] * arcs[d, s]
            if weight < _NEGLIGIBLE or arriving <= 0:
                continue
            total += weight
            share = weight / arriving
            for d in range(nearest, farthest):
                now[s - d] += row[s - d - start] * arcs[d, s] * share
            if nearest == 0:
                held[s] += row[s - start] * arcs[0, s] * share
        if total == 0:
            return False
        low, high = max(start, low - ARCS + 1), min(high, start + width)
        while high - low > 1 and now[low] < _NEGLIGIBLE:
            now[low] = 0
            low += 1
        while high - low > 1 and now[high - 1] < _NEGLIGIBLE:
            now[high - 1] = 0
            high -= 1
        for s in range(low, high):
            row[s - start] = now[s] = now[s] / total
        spans[t, 0], spans[t, 1] = low, high
        later, now = now, later
    return True


@kernel
def medians(posteriors: Array, starts: Array, spans: Array, path: Array, ends: Array) -> None:
    """Write each frame's median state, and the median time at which each state is left behind.

    Times are in frames, of which frame t lasts from t to t + 1. They lie between frames' centres,
    where the probability of being past the state crosses one half.
    """
    ends[:] = len(path)
    state = 0
    for t in range(len(path)):
        while _up_to(posteriors, starts, spans, t, state) < 0.5:
            if t == 0:
                ends[state] = 0
            else:
                earlier = _up_to(posteriors, starts, spans, t - 1, state)
                fall = earlier - _up_to(posteriors, starts, spans, t, state)
                ends[state] = t - 0.5 + (earlier - 0.5) / fall if earlier > 0.5 else t - 0.5
            state += 1
        path[t] = state


@helper
def _up_to(posteriors: Array, starts: Array, spans: Array, t: int, state: int) -> float:
    """Return the probability that frame t is in this state or an earlier one."""
    if state >= spans[t, 1] - 1:
        return 1.0
    total = 0.0
    for s in range(spans[t, 0], state + 1):
        total += posteriors[t, s - starts[t // BLOCK]]
    return total


@kernel
def accumulate(
    rows: Array,
    posteriors: Array,
    starts: Array,
    spans: Array,
    is_pause: Array,
    counts: Array,
    sums: Array,
    squares: Array,
    paused: Array,
) -> None:
    """Add up each state's frames and their squares, by its posteriors.

    The probability that each frame is in a pause is added to `paused`.
    """
    size, count = rows.shape[1], lanes(rows)
    frames, first, second = rows.reshape(-1), sums.reshape(-1), squares.reshape(-1)
    for t in range(len(posteriors)):
        for s in range(spans[t, 0], spans[t, 1]):
            weight = np.float32(posteriors[t, s - starts[t // BLOCK]])
            counts[s] += weight
            paused[t] += weight * is_pause[s]
            for j in range(0, size, count):
                x = load(frames, t * size + j)
                weighed = x * weight
                store(first, s * size + j, load(first, s * size + j) + weighed)
                store(second, s * size + j, fma(weighed, x, load(second, s * size + j)))
