"""MP3's frames (MPEG-1, 2 and 2.5, Layer III), if they are valid and of the usual kinds.

`unpack` reads the bits, and leaves a spectrum for each *granule* of 576 samples. `synthesise` turns
those into samples, with a stretch of granules in each lane. A granule's samples depend on only the
two before it, so a lane that starts that much early gives what one decoder would.

A *position* counts bits. Intensity stereo and mixed blocks, which encoders have long left unused,
are not read.
"""

from collections.abc import Callable

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._kernels import mp3_tables as tables
from voxmill.dsp._kernels.bits import word_at
from voxmill.dsp._kernels.jit import helper, kernel
from voxmill.dsp._kernels.mp3_tables import FIRST_BITS, LATER_BITS, LINES, SHORT
from voxmill.dsp._kernels.simd import fma, lanes, load, new_strip, splat, store, transpose

EARLIER = 2  # granules
SLACK = 2048  # bytes: more than a granule's codes can take
_DELAYS = 15  # earlier times that the synthesis filter reads
_TIMES = _DELAYS + 18
_U = np.uint64  # an index of this type is not checked for wrap-around


@kernel
def count_frames(data: Array, at: int, sizes: Array) -> tuple[int, int]:
    """Count the whole frames that follow each other from byte `at`, and say where they end."""
    count = 0
    while at + 4 <= len(data) and data[at] == 0xFF:
        size = sizes[data[at + 1], data[at + 2]]
        if not size or at + size > len(data):
            break
        count, at = count + 1, at + size
    return count, at


@kernel
def unpack(
    data: Array,
    at: int,
    sizes: Array,
    rate: int,
    frames: int,
    pool: Array,
    filled: int,
    spectra: Array,
    kinds: Array,
) -> tuple[int, int]:
    """Read frames from byte `at` into `spectra` (channels, values), which are zeros till then.

    `rate` is an index of `RATES`, and `kinds` gets each granule's type of block. A frame's codes
    may begin in earlier frames, so they are gathered in `pool`, which has `filled` bytes of them.
    Return the next `at` and `filled`, or -1 for `at` if a frame is not like the file's first, is
    invalid or is unusual. Frames that have the same sizes as here must lie whole in `data`.
    """
    channels, mpeg_1 = len(spectra), rate < 3
    granules = 2 if mpeg_1 else 1
    side_size = (17 if channels == 1 else 32) if mpeg_1 else (9 if channels == 1 else 17)
    side, factors = np.zeros(48, np.uint8), np.zeros(2 * 40, np.int64)
    lines, gains = np.zeros(LINES + 32, np.float32), np.zeros(LINES + 32, np.float32)
    last = 0  # the position at which the latest granule ends
    for frame in range(frames):
        if at + 4 > len(data) or data[at] != 0xFF or data[at + 1] | 1 != data[1] | 1:
            return -1, 0
        start, end = at + (4 if data[at + 1] & 1 else 6), at + sizes[data[at + 1], data[at + 2]]
        mode = data[at + 3] >> 4  # 5 and 7 have intensity stereo, 6 mid and side, and 12 on is mono
        is_alike = not (data[at + 2] ^ data[2]) & 12 and (mode >= 12) == (channels == 1)
        size = end - start - side_size
        if not is_alike or mode & 13 == 5 or size < 0 or end > len(data):
            return -1, 0
        if filled + size + SLACK > len(pool):
            return -1, 0
        for i in range(side_size):
            side[i] = data[_U(start + i)]
        for i in range(size):
            pool[_U(filled + i)] = data[_U(end - size + i)]
        head = word_at(side, 0)
        position = 8 * (filled - (head >> 55 & 511 if mpeg_1 else head >> 56 & 255))
        if position < last:
            return -1, 0
        at, filled = end, filled + size
        field = (18 if channels == 1 else 20) if mpeg_1 else 8 + channels
        for part in range(granules * channels):
            granule, channel = EARLIER + frame * granules + part // channels, part % channels
            first, second = word_at(side, field), word_at(side, field + (33 if mpeg_1 else 38))
            field += 59 if mpeg_1 else 63
            kind = second >> 61 & 3 if second < 0 else 0
            last = position + (first >> 52 & 4095)
            if last > 8 * filled or (second < 0 and (second >> 60 & 1 or not kind)):
                return -1, 0
            kinds[channel, granule] = kind
            shared = 0  # a bit for each run of scale factors that is as in the first granule
            if part >= channels:
                shared = head >> (46 if channels == 1 else 48 - 4 * channel) & 15
                if shared and (kind == SHORT or kinds[channel, granule - 1] == SHORT):
                    return -1, 0
            if last == position:
                for band in range(40):
                    factors[40 * channel + band] = 0
                continue
            choice = 512 + (first >> 31 & 15) if mpeg_1 else first >> 26 & 511
            flags = second >> 38 & 7 if mpeg_1 else second >> 39 & 3 | (4 if choice >= 500 else 0)
            short = 1 if kind == SHORT else 0
            position = _read_factors(pool, position, choice, short, shared, factors, 40 * channel)
            used = _read_lines(pool, position, last, first, second, flags, rate, short, lines)
            if used < 0:
                return -1, 0
            position = last
            _scale(lines, used, factors, 40 * channel, first, second, flags, rate, short, gains)
            _put(lines, rate, short, spectra[channel], granule * LINES)
        for granule in range(EARLIER + frame * granules, EARLIER + (frame + 1) * granules):
            if mode == 6:
                if (kinds[0, granule] == SHORT) != (kinds[1, granule] == SHORT):
                    return -1, 0
                for i in range(granule * LINES, (granule + 1) * LINES):
                    mid, apart = spectra[0, _U(i)], spectra[1, _U(i)]
                    spectra[0, _U(i)] = (mid + apart) * np.float32(0.5**0.5)
                    spectra[1, _U(i)] = (mid - apart) * np.float32(0.5**0.5)
    return at, filled


@helper
def _read_factors(
    pool: Array, position: int, choice: int, short: int, shared: int, factors: Array, band: int
) -> int:
    """Read scale factors into `factors` from `band` on, and return the position after them."""
    end = band + 40
    for run in range(4):
        bits, count = tables.FACTOR_BITS[choice, run], tables.FACTOR_RUNS[choice, short, run]
        for i in range(0 if shared & 8 >> run else count):
            factors[_U(band + i)] = word_at(pool, position) >> 56 >> 8 - bits & (1 << bits) - 1
            position += bits
        band += count
    for i in range(band, end):
        factors[_U(i)] = 0
    return position


@helper
def _read_lines(
    pool: Array,
    position: int,
    last: int,
    first: int,
    second: int,
    flags: int,
    rate: int,
    short: int,
    lines: Array,
) -> int:
    """Decode the codes up to position `last`. Return how many lines they fill, or -1."""
    paired, line = 2 * (first >> 43 & 511), 0
    if paired > LINES:
        return -1
    for region in range(3):
        if second < 0:  # the block is not of the normal type, and has two regions
            number = second >> 55 - 5 * region & 31
            band = 39 if region else 8 + short
        else:
            number = second >> 58 - 5 * region & 31
            band = (1 + (second >> 44 & 15)) + (0 if region == 0 else 1 + (second >> 41 & 7))
        end = paired if region == 2 else min(paired, tables.BAND_EDGES[rate, short, band])
        start = tables.PAIR_STARTS[number]
        if start < 0 and line < end:
            return -1
        word = word_at(pool, position)
        while line < end:
            ahead = word_at(pool, position)  # so that the next code does not wait for memory
            entry = int(tables.PAIRS[_U(start + (word >> 64 - FIRST_BITS & 1023))])
            if entry < 0:
                later = word >> 64 - FIRST_BITS - LATER_BITS & 511
                entry = int(tables.PAIRS[_U((-entry << LATER_BITS) + later)])
            length = entry >> 8
            if entry & tables.ESCAPED:
                position += length & 31
                for i in range(2):
                    value, word = entry >> 4 - 4 * i & 15, word_at(pool, position)
                    more = tables.ESCAPE_BITS[number] if value == 15 else 0
                    power = tables.POWERS[_U(value + (word >> 48 >> 16 - more & (1 << more) - 1))]
                    lines[_U(line + i)] = -power if word << more < 0 else power
                    position += more + (value > 0)
                word = word_at(pool, position)
            else:
                index = (entry & 255) << 3 | (word >> (-length & 63) & 3) << 1
                x, y = tables.PAIR_VALUES[index], tables.PAIR_VALUES[index + 1]
                lines[_U(line)], lines[_U(line + 1)] = x, y
                position, word = position + length, ahead << length
            line += 2
    word = word_at(pool, position)
    while position < last and line + 4 <= LINES:
        ahead = word_at(pool, position)
        entry = int(tables.QUADS[flags & 1, word >> 58 & 63])
        length = entry >> 8
        index = (entry & 15) << 6 | (word >> (-length & 63) & 15) << 2
        for i in range(4):
            lines[_U(line + i)] = tables.QUAD_VALUES[index + i]
        position, word, line = position + length, ahead << length, line + 4
    return line if position <= last else -1


@helper
def _scale(
    lines: Array,
    used: int,
    factors: Array,
    at: int,
    first: int,
    second: int,
    flags: int,
    rate: int,
    short: int,
    gains: Array,
) -> None:
    """Multiply the `used` lines by their bands' gains, and clear the others."""
    count, shift = lanes(lines), 2 if flags & 2 else 1
    for band in range(39 if short else 22):
        factor, steps = factors[_U(at + band)], 255 - (first >> 35 & 255)
        if short:
            steps += 8 * (second >> 47 - 3 * (band % 3) & 7)
        elif flags & 4:
            factor += tables.PRE_EMPHASIS[band]
        gain = splat(gains, tables.GAINS[_U(steps + (factor << shift))])
        line, end = tables.BAND_EDGES[rate, short, band], tables.BAND_EDGES[rate, short, band + 1]
        while line < end:
            store(gains, line, gain)
            line += count
    for line in range(used, LINES, count):
        store(gains, line, splat(gains, 0))
    for line in range(0, LINES, count):
        store(lines, line, load(lines, line) * load(gains, line))


@helper
def _put(lines: Array, rate: int, short: int, spectra: Array, at: int) -> None:
    """Write a granule's lines as a long block's. Some zeros may go past their end."""
    count = lanes(lines)
    if not short:
        for line in range(0, LINES, count):
            store(spectra, at + line, load(lines, line))
        return
    for subband in range(0, LINES, 18):
        for part in range(0, 18, count):
            total = splat(lines, 0)
            for i in range(18):
                value = lines[_U(tables.SHORT_ORDER[rate, _U(subband + i)])]
                total = fma(load(tables.SHORT_AS_LONG, 32 * i + part), value, total)
            store(spectra, at + subband + part, total)


@kernel
def synthesise(spectra: Array, kinds: Array, granules: int) -> None:
    """Replace one channel's spectra, after the `EARLIER` ones, by their samples.

    Both arrays have room for `granules` rounded up to whole vectors.
    """
    count = lanes(spectra)
    steps = (granules + count - 1) // count
    memory = new_strip(spectra, 3 * LINES + 33 * _TIMES + 18 + 52 + 32)
    lines, bands, overlap = memory[:594], memory[594:1170], memory[1170:1746]
    weights, spare, history = memory[1746:1798], memory[1798:1830], memory[1830:]
    for row in range(len(memory)):
        store(memory, row, splat(memory, 0))
    for step in range(EARLIER + steps):
        for line in range(0, LINES, count):
            transpose(
                spectra, step * LINES + line, steps * LINES, lines, line * count, count, lines
            )
        for lane in range(count):
            kind = kinds[lane * steps + step]
            for i in range(52):
                weights[i, lane] = tables.BLOCK_WEIGHTS[kind, i]
        _to_subbands(lines, weights, overlap, spare, bands)
        if step:
            _to_cosines(bands, spare, history)
        if step >= EARLIER:
            _to_samples(history, lines)
            for line in range(0, LINES, count):
                row = line + line // 32
                transpose(
                    lines, row * count, count, spectra, step * LINES + line, steps * LINES, lines
                )


def _product_with(matrix: Array, stride: int) -> Callable[[Array, int, Array, int], None]:
    """Make a helper for one matrix, whose size is then a constant."""
    rows, columns = matrix.shape

    @helper
    def product(source: Array, at: int, target: Array, to: int) -> None:
        """Multiply the rows of `source` from `at`, into every so many of `target` from `to`."""
        for row in range(0, rows, 4):
            a = b = c = d = splat(source, 0)
            for i in range(columns):
                x = load(source, at + i)
                a, b = fma(x, matrix[_U(row), i], a), fma(x, matrix[_U(row + 1), i], b)
                c, d = fma(x, matrix[_U(row + 2), i], c), fma(x, matrix[_U(row + 3), i], d)
            store(target, to + row * stride, a)
            store(target, to + (row + 1) * stride, b)
            store(target, to + (row + 2) * stride, c)
            store(target, to + (row + 3) * stride, d)

    return product


_inverse_mdct = _product_with(tables.MDCT, 1)
_even_cosines = _product_with(tables.EVEN_COSINES, 2 * _TIMES)
_odd_cosines = _product_with(tables.ODD_COSINES, 2 * _TIMES)


@helper
def _to_subbands(lines: Array, weights: Array, overlap: Array, spare: Array, bands: Array) -> None:
    """Undo aliasing and the MDCT. Row `32 * time + subband` of `bands` gets a sample."""
    for subband in range(32):
        at = 18 * subband
        for i in range(8 if subband < 31 else 0):
            low, high = load(lines, at + 17 - i), load(lines, at + 18 + i)
            cos, sin = load(weights, 36 + i), load(weights, 44 + i)
            store(lines, at + 17 - i, low * cos - high * sin)
            store(lines, at + 18 + i, high * cos + low * sin)
        _inverse_mdct(lines, at, spare, 0)
        for time in range(18):
            i = min(time, 17 - time)
            sample = fma(load(spare, i), load(weights, time), load(overlap, at + time))
            store(bands, 32 * time + subband, sample * -1 if time & subband & 1 else sample)
            store(overlap, at + time, load(spare, 9 + i) * load(weights, 18 + time))


@helper
def _to_cosines(bands: Array, spare: Array, history: Array) -> None:
    """Take each time's DCT across the subbands. A cosine has `_TIMES` rows of `history`."""
    for at in range(0, 32 * _TIMES, _TIMES):
        for i in range(_DELAYS):
            store(history, at + i, load(history, at + 18 + i))
    for time in range(18):
        for i in range(16):
            low, high = load(bands, 32 * time + i), load(bands, 32 * time + 31 - i)
            store(spare, i, low + high)
            store(spare, 16 + i, low - high)
        _even_cosines(spare, 0, history, _DELAYS + time)
        _odd_cosines(spare, 16, history, _TIMES + _DELAYS + time)


@helper
def _to_samples(history: Array, samples: Array) -> None:
    """Filter the cosines, for two samples at two times at once. A time has 33 rows of `samples`."""
    for j in range(17):
        even, odd = (16 + j) * _TIMES + _DELAYS, (16 - j) * _TIMES + _DELAYS
        for time in range(0, 18, 2):
            a = b = c = d = splat(history, 0)
            for delay in range(16):
                at = (odd if delay & 1 else even) + time - delay
                now, later = load(history, at), load(history, at + 1)
                own, mirrored = tables.TAPS[j, delay, 0], tables.TAPS[j, delay, 1]
                a, b = fma(now, own, a), fma(now, mirrored, b)
                c, d = fma(later, own, c), fma(later, mirrored, d)
            store(samples, 33 * time + j, a)
            store(samples, 33 * time + 32 - j, b)
            store(samples, 33 * time + 33 + j, c)
            store(samples, 33 * time + 65 - j, d)
