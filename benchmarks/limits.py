"""How near each kernel comes to what this core can do at all, in arithmetic or in memory.

The limit in arithmetic is the rate of vector multiply-adds that depend on nothing. That in memory
is the rate of copying a buffer, far larger than the caches, whose pages are there already.
"""

import math

import numba
import numpy as np

import voxmill
from harness import C2, C7, RATE, arguments, clips, corpus, cpu_seconds, report
from voxmill._features.evaluator import Evaluator
from voxmill._recipes.recipe import settings_of
from voxmill.dsp import _alignment, _pyin
from voxmill.dsp._kernels.simd import VECTOR_BYTES, fma, largest, splat
from voxmill.dsp._pyin_model import PyinSettings, build_model
from voxmill.dsp._spectrogram import as_signal


def least(work):
    return min(cpu_seconds(work) for _ in range(7))


@numba.njit
def spin(like, rounds):
    x = splat(like, like[0])
    a, b, c, d, e, f, g, h, i, j = x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7, x + 8, x + 9
    for _ in range(rounds):
        a, b, c, d, e = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x), fma(e, x, x)
        f, g, h, i, j = fma(f, x, x), fma(g, x, x), fma(h, x, x), fma(i, x, x), fma(j, x, x)
    return largest(a + b + c + d + e + f + g + h + i + j)


def in_arithmetic(audio):
    """Yield each kernel's name, the float32 instructions that it must do, and its call."""
    model = build_model(PyinSettings(C2, C7, RATE, 1024, 256, "0.11"), "f")
    signals = [as_signal(samples, "float32") for samples in audio]
    frames = sum(len(samples) // 256 for samples in audio)

    def candidates():
        return [_pyin._candidates(each, 0, len(each) // 256, model) for each in signals]

    yield (
        "pYIN's candidates: a product for each sample and lag",
        frames * 256 * model.lags.longest,
        candidates,
    )
    found, moves = candidates(), model.moves.bins * model.moves.width
    yield (
        "pYIN's path: a sum and a comparison for each move",
        frames * 2 * moves,
        lambda: [_pyin._best_path([each], model) for each in found],
    )
    mel = Evaluator(settings_of(voxmill.recipe("fastpitch"))).features["mel"]
    mel = mel.spectrogram(settings_of(voxmill.recipe("fastpitch")))
    yield (
        "Log-mel: 2 n log2(n) for the FFT, and 3 n for the rest",
        frames * 1024 * (2 * math.log2(1024) + 3),
        lambda: [mel(each) for each in signals],
    )


def in_memory(args):
    """Yield each kernel's name, the bytes that it writes, and its call."""
    store = voxmill.prepare(
        corpus(args, 1), args.work / "limits.store", "fastpitch", progress=False
    )
    loader = voxmill.Loader(store, 32, fields=["mel"], prefetch=0)
    size = sum(batch["mel"].nbytes for batch in loader)
    yield "Padding mels, with the whole Loader", size, lambda: [None for _ in loader]
    out, frames, tokens = np.ones((256, 800, 160), np.float32), np.full(256, 800), np.full(256, 160)
    yield (
        "Exact priors",
        out.nbytes,
        lambda: _alignment.exact_prior(frames, tokens, out, extra_outcome=False),
    )


def main():
    args = arguments(__doc__)
    audio = [samples for samples, _ in clips(args.speech, 300)]
    like, buffer = np.full(16, 0.5, np.float32), np.ones(2**28, np.uint8)
    peak = 10**8 * (VECTOR_BYTES // 4) / least(lambda: spin(like, 10**7))
    copying = 2**27 / least(lambda: np.copyto(buffer[: 2**27], buffer[2**27 :]))
    rows = [
        (name, f"{count / least(work) / peak:.0%} of {peak / 1e9:.0f} billion a second", "")
        for name, count, work in in_arithmetic(audio)
    ]
    rows += [
        (name, f"{size / least(work) / copying:.0%} of {copying / 1e9:.0f} GB a second", "")
        for name, size, work in in_memory(args)
    ]
    report(rows)


if __name__ == "__main__":
    main()
