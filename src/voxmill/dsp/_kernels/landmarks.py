"""Making a waveform's landmarks and outline, and matching them. See `dsp/_landmarks.py`."""

from typing import Any

import numpy as np
from numba import types

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive
from voxmill.dsp._kernels.simd import MOST_LANES, fma, lanes, load, splat, store

TAPS = 31  # of the filter
BITS = 64  # in a code
CELL = 16  # samples, of which only the highest may be a landmark
_SHORTEST_BLOCK = 32  # samples
_FAINTEST = 0.08  # of the highest peak, for a landmark
_AUDIBLE = 0.02  # of the highest peak, where sound starts and ends
_FARTHEST = 4000  # samples. A peak gains nothing by standing out for longer
_FULL = 255  # the highest level of an outline

_NEIGHBOURS = 2  # in sorted order, with which a code is compared
_NEAR = 0.2  # of the bits that sorting has not made alike may differ in keys that are followed up
_SAME_LENGTH = 400  # samples
_ALIKE = 0.95  # correlation of sketches. That of unrelated ones has a deviation of 1/8

_JITTER = 2  # samples by which a landmark may move
_FLIPPED = 0.27  # of a code's bits, at most, in a landmark that is found again
_ENOUGH = 3  # landmarks
_BRIEFEST = 480  # samples of overlap. In less, one vowel is much like another
_VOWEL, _PHRASE = 3200, 9600  # samples from the first landmark that is found again to the last
# The share of landmarks that must be found again. Each counts less, the more its code differs.
_IN_A_VOWEL, _IN_A_PHRASE = 0.45, 0.05
_IF_EXACT, _LOST = 0.62, 8  # nor may it be below this, less so many times the share of flipped bits
_HIGHER, _COARSER = 1.2, 2  # an outline may exceed another by this factor, plus so many times that
_SLACK = 0.04  # and by this share of its highest level
_SPREAD = 32  # samples by which a codec may smear a sound
_SOFT, _LOUD = 12, 76  # levels between which a block counts more the higher it is
_MOST = 0.6  # of a copy's sound is in its original
_ALL, _ABOUT_HALF = 0.9, 0.4  # or else so much of the original is in the copy, and is so much of it


@primitive
def _ones(typing: Any, word: Any) -> Any:
    """Count the bits that are set."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@helper
def _find_peaks(wave: Array, cells: Array, least: float, times: Array, heights: Array) -> int:
    """List the peaks in cells that are higher than their neighbours, and count them."""
    count = 0
    for cell in range(len(cells)):
        own = cells[cell]
        before, after = cells[max(cell - 1, 0)], cells[min(cell + 1, len(cells) - 1)]
        if (own >= least) & (own >= before) & (own >= after):
            at = cell * CELL
            while abs(wave[at]) < own:
                at += 1
            if 0 < at < len(wave) - 1:
                left, top, right = wave[at - 1], wave[at], wave[at + 1]
                move = (left - right) / (2 * (left - 2 * top + right))  # to a parabola's vertex
                if abs(move) <= 0.5:
                    times[count], heights[count] = at + move, abs(top - move * (left - right) / 4)
                    count += 1
    return count


@helper
def _measure_reach(times: Array, heights: Array, count: int, waiting: Array, reach: Array) -> None:
    """Find each peak's distance to a higher one."""
    depth = 0  # of `waiting`, the peaks that none since has surpassed
    for i in range(count):
        while depth and heights[waiting[depth - 1]] < heights[i]:
            depth -= 1
            lower = waiting[depth]
            reach[lower] = min(reach[lower], times[i] - times[lower])
        reach[i] = _FARTHEST
        if depth:
            reach[i] = min(reach[i], times[i] - times[waiting[depth - 1]])
        waiting[depth] = i
        depth += 1


@helper
def _choose(heights: Array, reach: Array, count: int, chosen: Array, scores: Array) -> None:
    """Leave the most prominent peaks at the end of `chosen`, in order. `scores` starts as zeros."""
    most, weakest = len(chosen), 0
    for i in range(count):
        score = reach[i] * heights[i]
        if score > scores[weakest]:
            for j in range(weakest, most - 1):
                chosen[j], scores[j] = chosen[j + 1], scores[j + 1]
            chosen[-1], scores[-1] = i, score
            weakest = 0
            for j in range(most):
                weakest = j if scores[j] < scores[weakest] else weakest


@helper
def _code(wave: Array, time: float, offsets: Array) -> np.uint64:
    """Return the signs of the wave around a peak, as if the peak were positive."""
    at = int(time)
    part, sign = time - at, wave[int(time + 0.5)]
    code = np.uint64(0)
    for bit in range(BITS):
        i = at + offsets[bit]
        if 0 <= i < len(wave) - 1:
            value = wave[i] + part * (wave[i + 1] - wave[i])
            code |= np.uint64(value * sign > 0) << np.uint64(bit)
    return code


@kernel
def filter_wave(padded: Array, taps: Array, bits: Array, heights: Array) -> None:
    """Filter a wave in place, and find the greatest magnitude in each whole cell.

    The wave starts at TAPS // 2 in `padded`, which has TAPS + MOST_LANES more elements, and the
    result starts at 0. `bits` is `padded` viewed as int32, and `heights` is such a view too.
    """
    for i in range(0, len(padded) - TAPS - MOST_LANES, lanes(taps)):  # no later sum looks back
        total = splat(taps, 0)
        for k in range(TAPS):
            total = fma(load(padded, i + k), taps[k], total)
        store(padded, i, total)
    for cell in range(len(heights)):  # as integers, magnitudes compare in vectors
        highest = np.int32(0)
        for k in range(CELL):
            magnitude = np.int32(bits[cell * CELL + k] & 0x7FFFFFFF)
            highest = magnitude if magnitude > highest else highest
        heights[cell] = highest


@kernel
def find_landmarks(wave: Array, cells: Array, offsets: Array, out: Array) -> None:
    """Write the landmarks and the outline of `out[0]`, which are all zeros."""
    own = out[0]
    top = 0.0
    for height in cells:
        top = max(top, height)
    if not 0 < top < np.inf:
        return
    first, last = 0, len(cells) - 1
    while not cells[first] >= _AUDIBLE * top:
        first += 1
    while not cells[last] >= _AUDIBLE * top:
        last -= 1
    outline = own["outline"]
    group = max(_SHORTEST_BLOCK // CELL, (last - first) // len(outline) + 1)
    own["block"] = group * CELL
    own["start"], own["stop"] = first * CELL, (last + 1) * CELL
    for block in range((last - first) // group + 1):
        highest = 0.0
        for cell in range(first + block * group, min(first + (block + 1) * group, last + 1)):
            highest = max(highest, cells[cell])
        outline[block] = int(highest / top * _FULL + 0.5)
    times, heights, reach = np.empty(len(cells)), np.empty(len(cells)), np.empty(len(cells))
    count, most = _find_peaks(wave, cells, _FAINTEST * top, times, heights), len(own["times"])
    _measure_reach(times, heights, count, np.empty(count, np.int64), reach)
    chosen, scores = np.empty(most, np.int64), np.empty(most)
    for n in range(most):
        chosen[n], scores[n] = -1, 0
    _choose(heights, reach, count, chosen, scores)
    own["count"] = min(most, count)
    chosen = chosen[most - min(most, count) :]
    for n in range(len(chosen)):
        own["times"][n] = int(times[chosen[n]] + 0.5)
        own["heights"][n] = min(_FULL, int(heights[chosen[n]] / top * _FULL + 0.5))
        own["codes"][n] = _code(wave, times[chosen[n]], offsets)


@kernel
def write_sketch(sketch: Array, out: Array) -> None:
    """Round a sketch into `out[0]`, and put its signs after the landmarks' codes."""
    own, top = out[0], 0.0
    for value in sketch:
        top = max(top, abs(value))
    if 0 < top < np.inf:
        for bit in range(BITS):
            own["sketch"][bit] = round(sketch[bit] / top * 127)
            own["codes"][own["count"]] |= np.uint64(sketch[bit] > 0) << np.uint64(bit)


@helper
def _differing(a: int, b: int, low: int, high: int, offsets: Array) -> float:
    """Return the share of two codes' bits that differ, of those with offsets in a range."""
    inside = ~np.uint64(0)
    if offsets[0] < low or offsets[-1] >= high:
        for bit in range(BITS):
            inside ^= np.uint64(not low <= offsets[bit] < high) << np.uint64(bit)
    return float(_ones((a ^ b) & inside) / _ones(inside)) if inside else 0.0


@helper
def _shared_landmarks(
    a: Any, b: Any, shift: int, low: int, high: int, offsets: Array
) -> tuple[float, float, float]:
    """Return the share of bits that differ in the landmarks that both have, or 1 if those are few.

    The least and the greatest gain of `a` over `b` at them follow. They differ if one is clipped.
    `low` and `high` bound the overlap in `a`.
    """
    own = others = found = first = last = j = 0
    flipped, least, greatest = 0.0, np.inf, 0.0
    for n in range(b["count"]):
        others += low <= b["times"][n] - shift < high
    for i in range(a["count"]):
        time = a["times"][i]
        if not low <= time < high:
            continue
        own += 1
        while j < b["count"] - 1 and b["times"][j] - shift < time - _JITTER:
            j += 1
        if abs(b["times"][j] - shift - time) <= _JITTER:
            differing = _differing(a["codes"][i], b["codes"][j], low - time, high - time, offsets)
            if differing <= _FLIPPED:
                first, last = first if found else time, time
                found, flipped = found + 1, flipped + differing
                gain = a["heights"][i] / b["heights"][j]
                least, greatest = min(least, gain), max(greatest, gain)
    # Two takes of a vowel may be much alike, but they do not stay in phase for long.
    lasting = min(max((last - first - _VOWEL) / (_PHRASE - _VOWEL), 0.0), 1.0)
    needed = _IN_A_VOWEL + lasting * (_IN_A_PHRASE - _IN_A_VOWEL)
    if found < _ENOUGH or found - flipped / _FLIPPED < needed * min(own, others):
        return 1.0, least, greatest
    # If some are the same to the bit, it was no codec that changed the rest.
    if found < (_IF_EXACT - _LOST * flipped / found) * min(own, others):
        return 1.0, least, greatest
    return flipped / found, least, greatest


@helper
def _blocks(clip: Any, low: int, high: int) -> tuple[int, int]:
    """Return the range of an outline's blocks that touch a stretch of samples."""
    start: int = clip["start"]
    stop: int = clip["stop"]
    low, high = max(low, start) - start, min(high, stop) - start
    return low // clip["block"], (high - 1) // clip["block"] + 1


@helper
def _highest(clip: Any, low: int, high: int) -> int:
    first, last = _blocks(clip, low, high)
    highest = 0
    for block in range(first, last):
        highest = max(highest, clip["outline"][block])
    return highest


@helper
def _stands_out(a: Any, b: Any, shift: int, low: int, high: int, gain: float) -> bool:
    """Say whether, at any time in the overlap, `a` is higher than `b` times a gain."""
    first, last = _blocks(a, low, high)
    slack = _SLACK * _highest(a, low, high)
    for block in range(first, last):
        start = a["start"] + block * a["block"]
        stop = min(start + a["block"], a["stop"])
        if low <= start and stop <= high:
            other = _highest(b, start + shift - _SPREAD, stop + shift + _SPREAD)
            if a["outline"][block] > gain * other + slack:
                return True
    return False


@helper
def _share(clip: Any, low: int, high: int) -> float:
    """Return the share of a clip's sound in a stretch, by the area under its outline."""
    inside = total = 0.0
    for block in range(len(clip["outline"])):
        start = clip["start"] + block * clip["block"]
        stop = min(start + clip["block"], clip["stop"])
        level = min(max(float(clip["outline"][block]), _SOFT), _LOUD) - _SOFT
        inside += level * max(0, min(stop, high) - max(start, low))
        total += level * max(0, stop - start)
    return inside / total


@helper
def _sketch_correlation(a: Any, b: Any) -> float:
    product = own = other = 0.0
    for n in range(BITS):
        x, y = float(a["sketch"][n]), float(b["sketch"][n])
        product, own, other = product + x * y, own + x * x, other + y * y
    return float(product / np.sqrt(own * other))


@helper
def _match(a: Any, b: Any, shift: int, offsets: Array) -> tuple[float, int, int, float, float]:
    """Return the fields of a `Match`, with a correlation of 0 unless `a` is a copy of `b`."""
    low, high = max(a["start"], b["start"] - shift), min(a["stop"], b["stop"] - shift)
    none = 0.0, low, high, 0.0, 0.0
    if shift == 0 and abs(a["length"] - b["length"]) < _SAME_LENGTH:
        correlation = _sketch_correlation(a, b)
        if correlation > _ALIKE:
            return correlation, low, high, 1.0, 1.0
    if high - low < _BRIEFEST:
        return none
    flipped, least, greatest = _shared_landmarks(a, b, shift, low, high, offsets)
    margin = _HIGHER + _COARSER * flipped
    if flipped == 1 or _stands_out(a, b, shift, low, high, margin * greatest):
        return none
    if _stands_out(b, a, -shift, low + shift, high + shift, margin / least):
        return none
    own, other = _share(a, low, high), _share(b, low + shift, high + shift)
    holds_it = other >= _ALL and max(own, (high - low) / (a["stop"] - a["start"])) >= _ABOUT_HALF
    return (np.cos(np.pi * flipped), low, high, own, other) if own >= _MOST or holds_it else none


@kernel
def match(
    clips: Array, a: int, b: int, shift: int, offsets: Array
) -> tuple[float, int, int, float, float]:
    return _match(clips[a], clips[b], shift, offsets)


@kernel
def write_keys(clips: Array, rows: Array, turn: int, index_bits: int, out: Array) -> int:
    """Write each code, rotated and with its index in the low bits, and count them."""
    count, width = 0, np.uint64(index_bits)
    left, right = np.uint64(turn), np.uint64(-turn % BITS)
    for place in range(len(rows)):
        clip = clips[rows[place]]
        for n in range(clip["count"] + 1):
            code = clip["codes"][n] << left | clip["codes"][n] >> right
            out[count] = code >> width << width | np.uint64(place * len(clip["codes"]) + n)
            count += 1
    return count


@kernel
def link(
    clips: Array,
    rows: Array,
    keys: Array,
    index_bits: int,
    offsets: Array,
    earliest: Array,
    shifts: Array,
) -> None:
    """Compare the clips of neighbouring sorted keys, and note the earliest that each is a copy of.

    `earliest` and `shifts` have an entry for each of `rows`, and `earliest` holds places in it.
    """
    width, each = np.uint64(index_bits), len(clips[0]["codes"])
    mask = (np.uint64(1) << width) - np.uint64(1)
    near = 1 + int(_NEAR * (BITS - 2 * index_bits))
    for at in range(1, len(keys)):
        for before in range(max(0, at - _NEIGHBOURS), at):
            if _ones((keys[at] ^ keys[before]) >> width) > near:
                continue
            one, two = np.int64(keys[at] & mask), np.int64(keys[before] & mask)
            later, i = divmod(max(one, two), each)
            earlier, j = divmod(min(one, two), each)
            if earlier >= earliest[later]:
                continue
            a, b = clips[rows[later]], clips[rows[earlier]]
            if _ones(a["codes"][i] ^ b["codes"][j]) > _FLIPPED * BITS:
                continue
            whole = i == a["count"] or j == b["count"]
            shift = 0 if whole else b["times"][j] - a["times"][i]
            if _match(a, b, shift, offsets)[0]:
                earliest[later], shifts[later] = earlier, shift
