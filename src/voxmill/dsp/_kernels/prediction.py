"""FLAC's linear prediction. Each sample waits for the one before, so each lane has its own signal.

Float64 is exact here, in any order: 32 products of 25 and 15 bits have a sum of 45.
"""

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper
from voxmill.dsp._kernels.simd import floor, fma, gather, load, scatter, store

MOST_ORDER = 32
STRIDE = MOST_ORDER + 2**16 + 16  # the longest signal, and a little so that rows share no cache set


@helper
def predict(signals: Array, count: int, weights: Array, order: int, history: Array) -> None:
    """Turn residuals into samples: `x[i] += floor(sum(weights[j] * x[i - 1 - j]))`.

    A lane's signal starts every `STRIDE` elements: `MOST_ORDER` samples, then `count` residuals.
    `weights` is a strip whose rows from `order` on are 0, and `history` one of twice `MOST_ORDER`.
    """
    for i in range(MOST_ORDER):
        store(history, i, gather(signals, i, STRIDE, history))
    latest = load(history, MOST_ORDER - 1)
    for i in range(count):
        oldest = i & (MOST_ORDER - 1)  # a ring that is written twice can be read without wrapping
        total = gather(signals, MOST_ORDER + i, STRIDE, history)
        last = oldest + MOST_ORDER - 1
        for j in range((order - 1) // 4 * 4, 0, -4):
            total = fma(load(weights, j + 3), load(history, last - j - 3), total)
            total = fma(load(weights, j + 2), load(history, last - j - 2), total)
            total = fma(load(weights, j + 1), load(history, last - j - 1), total)
            total = fma(load(weights, j), load(history, last - j), total)
        total = fma(load(weights, 3), load(history, last - 3), total)
        total = fma(load(weights, 2), load(history, last - 2), total)
        total = fma(load(weights, 1), load(history, last - 1), total)
        latest = floor(fma(load(weights, 0), latest, total))
        store(history, oldest, latest)
        store(history, oldest + MOST_ORDER, latest)
        scatter(signals, MOST_ORDER + i, STRIDE, latest)
