"""DIO: a pitch for each frame, from the intervals between events in low-passed copies of a signal.

Morise, Kawahara and Katayose, "Fast and reliable F0 estimation method based on the period
extraction of vocal fold vibration of singing voice and speech", AES 35th Conference, 2009.

Every filter is a sum of cosines, and so a comb and a few resonators, whatever its length. Each lane
filters its own *segment* of the signal from rest, so rounding cannot build up. One vector of
segments is a *block*, which stays in the cache while every band is made from it.

The *events* are of four kinds: falls through zero, rises, peaks and dips. They are marked by one
bit for each sample, 64 to a *word*, and only those next to a frame are timed exactly. Word 0 comes
before the block, and its top bits stand for the last events of earlier blocks.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive
from voxmill.dsp._kernels.simd import (
    fma,
    interleave,
    lanes,
    load,
    lowest_lane,
    new_strip,
    splat,
    store,
)

CARRIED = 4  # events from one block to the next
_WORD = 64
_MOST_LANES = 8  # segments come in multiples of this, so they are the same at any vector width
_SEGMENT = 2048  # samples, besides an allowance for the filters' lengths
_HANN = (0.5, -0.5, 0.0, 0.0)
_NUTTALL = (0.355768, -0.487396, 0.144232, -0.012604)
_LARGEST_STEP = 0.1  # of the pitch, from one frame to the next


@kernel
def measure_intervals(
    samples: Array,
    mean: float,
    dither: float,
    hop: int,
    low_cut: int,
    quarters: Array,
    carried: Array,
    done: Array,
    out: Array,
) -> None:
    """Write the cycles a sample that each band and kind of event gives at each frame.

    A zero is appended to the samples, and beyond that they are their `mean`. They lose their mean
    under a Hann window with a period of `low_cut`. Band b then has a Nuttall window of
    `4 * quarters[b]` samples, the first being the longest.

    `out` is (4 * bands, frames). `carried` is (4 * bands, CARRIED), and starts as NaN. `done`
    starts as 0, and counts each row's frames. A row with under four events is not written.
    """
    count, total = lanes(out), len(samples) + 1
    margin = (2 * quarters[0] // _WORD + 2) * _WORD
    segments = (total // (_MOST_LANES * (_SEGMENT + 2 * margin)) + 1) * _MOST_LANES
    words = total // (segments * _WORD) + 1  # in a segment
    length, rows = words * _WORD, words * _WORD + 2 * margin

    # `band` first holds the samples. Its segments then each begin with a word of the one before.
    band, cut = new_strip(out, rows + low_cut), new_strip(out, rows)
    signs = new_strip(out, 2 * rows // _WORD)
    events, places = np.empty(count * words + 2, np.int64), np.empty(count * words + 1, np.int64)
    places[0] = 0
    for lane in range(count):
        for word in range(words):
            places[1 + lane * words + word] = (word + 1) * _WORD * count + lane
    for start in range(0, total, count * length):
        first = start - margin - low_cut // 2
        interleave(samples, first, length, 0, band)
        for lane in range(count):
            for row in range(-(first + lane * length)):
                band[row, lane] = mean
            for row in range(max(total - (first + lane * length), 0), len(band)):
                band[row, lane] = mean
        _smooth(band, low_cut, low_cut, _HANN, 0.0, cut, rows // _WORD, signs)
        for row in range(rows):
            store(cut, row, load(band, row + low_cut // 2) - load(cut, row))
        is_last = start + count * length >= total
        end = _WORD + (total - start if is_last else count * length)
        for b in range(len(quarters)):
            at = margin - _WORD + 2 * quarters[b]
            _smooth(cut, at, 4 * quarters[b] - 1, _NUTTALL, dither, band, words + 1, signs)
            for row in range(4 * b, 4 * b + 4):
                order = row >> 1 & 1
                _mark_events(signs, words, order, row & 1, events)
                if not start:
                    events[1] &= -2 << order  # which would need samples before the first
                block = band, places, carried[row], start - _WORD, order
                done[row] = _interpolate(*block, events, end, is_last, hop, done[row], out[row])


@primitive
def _push_signs(typing: Any, word: Any, value: Any) -> Any:
    """Shift the bits of each lane of `word` down by one, and put the sign of `value` on top."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(_WORD), word.lanes)
        bits, new = (builder.bitcast(each, integers) for each in values)
        sign = builder.and_(new, integers([-(2**63)] * word.lanes))
        older = builder.lshr(bits, integers([1] * word.lanes))
        return builder.bitcast(builder.or_(older, sign), values[0].type)

    return word(word, word), emit


@primitive
def _highest_bit(typing: Any, bits: Any) -> Any:
    """Return the place of the highest bit that is set. There must be one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(values[0].type(_WORD - 1), builder.ctlz(values[0], cgutils.true_bit))

    return types.int64(types.int64), emit


@primitive
def _at(typing: Any, array: Any, index: Any) -> Any:
    """Read an element as if the array were flat, with no check for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return array.dtype(array, types.intp), emit


@primitive
def _bits(typing: Any, value: Any) -> Any:
    """Return the bits of a float64, as an integer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.IntType(_WORD))

    return types.int64(types.float64), emit


@helper
def _smooth(
    source: Array,
    at: int,
    period: int,
    window: tuple[float, float, float, float],
    dither: float,
    out: Array,
    words: int,
    signs: Array,
) -> None:
    """Write to row r of `out` the weighted mean of the `period` rows of `source` before `at + r`.

    The weight of the row i before is the sum of window[k] cos(2 pi k i / period). `dither` is added
    and subtracted by turns. Rows 2w and 2w + 1 of `signs` get the sign bits of word w, and of its
    slope.

    The resonators are in Reinsch's form, which stays accurate at low frequencies. The sum of one's
    `step` and the step before answers an impulse with 2 cos(2 pi k i / period).
    """
    half_turn, scale = math.pi / period, 0.5 / (window[0] * period)
    pull1 = 4 * math.sin(half_turn) * math.sin(half_turn)
    pull2 = 4 * math.sin(2 * half_turn) * math.sin(2 * half_turn)
    pull3 = 4 * math.sin(3 * half_turn) * math.sin(3 * half_turn)
    a0, a1, a2, a3 = window[0] * scale, window[1] * scale, window[2] * scale, window[3] * scale
    total = step1 = step2 = step3 = level1 = level2 = level3 = splat(out, 0)
    for row in range(at - period, at):
        new = load(source, row)
        total = total + new
        step1, step2, step3 = step1 + new - level1, step2 + new - level2, step3 + new - level3
        level1, level2 = fma(step1, pull1, level1), fma(step2, pull2, level2)
        level3 = fma(step3, pull3, level3)
    half = fma(step3, a3, fma(step2, a2, fma(step1, a1, total * a0)))
    value = of_values = of_slopes = splat(out, 0)
    noise = splat(out, dither)
    for word in range(words):
        for row in range(word * _WORD, (word + 1) * _WORD):
            new = load(source, at + row) - load(source, at + row - period)
            total = total + new
            step1, step2, step3 = step1 + new - level1, step2 + new - level2, step3 + new - level3
            level1, level2 = fma(step1, pull1, level1), fma(step2, pull2, level2)
            level3 = fma(step3, pull3, level3)
            before, earlier_half, noise = value, half, noise * -1
            half = fma(step3, a3, fma(step2, a2, fma(step1, a1, total * a0)))
            value = half + earlier_half + noise
            store(out, row, value)
            of_values = _push_signs(of_values, value)
            of_slopes = _push_signs(of_slopes, value - before)
        store(signs, 2 * word, of_values)
        store(signs, 2 * word + 1, of_slopes)


@helper
def _mark_events(signs: Array, words: int, order: int, rising: int, events: Array) -> None:
    """Set the bit of each sample at which the signal, or with `order` 1 its slope, changes sign."""
    events[0], count = -1 << (_WORD - CARRIED), lanes(signs)
    for lane in range(count):
        now = _bits(_at(signs, order * count + lane)) ^ -rising
        for word in range(words):
            carry = now >> 63 & 1
            now = _bits(_at(signs, (2 * word + 2 + order) * count + lane)) ^ -rising
            events[1 + lane * words + word] = now & ~(now << 1 | carry)


@helper
def _next(events: Array, sample: int) -> int:
    """Find the first event from `sample` on. There must be one."""
    word = sample >> 6
    bits = _at(events, word) & -1 << (sample & 63)
    while not bits:
        word += 1
        bits = _at(events, word)
    return int(word * _WORD + lowest_lane(bits))


@helper
def _previous(events: Array, sample: int) -> int:
    """Find the last event before `sample`. There must be one."""
    word = sample >> 6
    bits = _at(events, word) & ~(-1 << (sample & 63))
    while not bits:
        word -= 1
        bits = _at(events, word)
    return int(word * _WORD + _highest_bit(bits))


@helper
def _time(band: Array, places: Array, carried: Array, origin: int, order: int, bit: int) -> float:
    """Time an event, in samples, by a straight line. As in WORLD, the first sample is number 1."""
    place = _at(places, bit >> 6) + (bit & 63) * lanes(band)
    before, after = _at(band, place - lanes(band)), _at(band, place)
    earlier, kept = _at(band, place - 2 * lanes(band)), carried[bit % CARRIED]
    if order:
        before, after = before - earlier, after - before
    return float(kept if bit < _WORD else origin + bit - order + before / (before - after))


@helper
def _interpolate(
    band: Array,
    places: Array,
    carried: Array,
    origin: int,
    order: int,
    events: Array,
    end: int,
    is_last: bool,
    hop: int,
    frame: int,
    out: Array,
) -> int:
    """Write frames from `frame` on, and return the first that must wait for later events.

    Each interval's reciprocal is placed at its middle, and those are joined by straight lines.
    """
    block = band, places, carried, origin, order
    events[end >> 6] |= 1 << (end & 63)  # which stops the searches
    second = _WORD - CARRIED
    while second < _WORD and math.isnan(_time(*block, second)):
        second += 1
    second = _next(events, second)
    if second < end:
        second = _next(events, second + 1)
    last_but_one = _previous(events, _previous(events, end))

    following, a, b, c, d = -1, 0.0, 0.0, 0.0, 0.0  # two events on each side of the frame
    while frame < len(out) and second < last_but_one:
        now = frame * hop
        sample = now + order - origin
        if sample < _WORD:
            sample = _WORD
            while sample > second and now < _time(*block, sample - 1):
                sample -= 1
        if sample <= second:
            sample = second + 1
        if sample > last_but_one:
            if not is_last:
                break
            sample = last_but_one
        if sample > following:
            preceding, following = _previous(events, sample), _next(events, sample)
            a, b = _time(*block, _previous(events, preceding)), _time(*block, preceding)
            c, d = _time(*block, following), _time(*block, _next(events, following + 1))
        start, middle, stop = (a, b, c) if 2 * now < b + c else (b, c, d)
        left, right, both = middle - start, stop - middle, stop - start
        along = 2 * now - start - middle
        out[frame] = (right * both + along * (left - right)) / (left * right * both)
        frame += 1

    event = _previous(events, _previous(events, last_but_one))
    for i in range(CARRIED):
        carried[i], event = _time(*block, event), _next(events, event + 1)
    return frame


@kernel
def choose_candidates(
    estimates: Array, rate: int, bands: Array, candidates: Array, best: Array
) -> None:
    """Write each band's mean estimate in Hz, if it is from `bands[b, 0]` to `bands[b, 1]`.

    A frame's `best` is the one whose estimates spread least. It and `candidates` start as 0.
    """
    for frame in range(len(best)):
        least = np.inf
        for band in range(len(bands)):
            row = 4 * band
            a, b = estimates[row, frame], estimates[row + 1, frame]
            c, d = estimates[row + 2, frame], estimates[row + 3, frame]
            mean = (a + b + c + d) / 4
            if bands[band, 0] <= mean * rate <= bands[band, 1]:
                candidates[band, frame] = mean * rate
                a, b, c, d = a - mean, b - mean, c - mean, d - mean
                spread = (a * a + b * b + c * c + d * d) / (mean * mean)
                if spread < least:
                    least, best[frame] = spread, mean * rate


@kernel
def join_contour(candidates: Array, best: Array, reach: int, is_core: Array, out: Array) -> None:
    """Keep the frames that are steady for `reach` on each side, and extend them by candidates.

    The first and last `2 * reach + 1` frames are never steady. `is_core` and `out` start as 0.
    """
    frames, ends, steady = len(best), 2 * reach + 1, 0
    for frame in range(ends + 1, frames - ends):
        is_steady = abs(best[frame] - best[frame - 1]) < _LARGEST_STEP * best[frame]
        steady = steady + 1 if is_steady else 0
        if steady >= ends:
            is_core[frame - reach], out[frame - reach] = True, best[frame - reach]
    for way, start, stop in ((1, 1, frames - 1), (-1, frames - 2, 1)):
        is_extending = False
        for frame in range(start, stop, way):
            if is_extending or (is_core[frame] and not is_core[frame + way]):
                expected = (3 * out[frame] - out[frame - way]) / 2
                nearest = candidates[0, frame + way]
                for band in range(1, len(candidates)):
                    if abs(candidates[band, frame + way] - expected) < abs(nearest - expected):
                        nearest = candidates[band, frame + way]
                is_extending = abs(1 - nearest / expected) <= _LARGEST_STEP
                out[frame + way] = nearest if is_extending else 0.0
