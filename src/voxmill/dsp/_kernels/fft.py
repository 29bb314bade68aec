"""A complex FFT of any length, one transform per lane.

Rows 2i and 2i + 1 of a strip are the real and imaginary parts of element i. The transform is
decimation in frequency, in place, so its output is in digit-reversed order; since a row is a whole
vector, reading it back through a table of positions costs nothing.
"""

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper
from voxmill.dsp._kernels.simd import Vector, fma, load, splat, store


@helper
def transform(z: Array, radices: Array, roots: Array, spare: Array) -> None:
    """Transform `z`, whose length n is the product of `radices`.

    `roots[k]` is the real and imaginary part of exp(-2 pi i k / n). `spare` has two rows for each
    unit of the largest radix.
    """
    span = len(roots)
    for radix in radices:
        if radix == 4:
            _radix_4(z, span, roots)
        elif radix == 2:
            _radix_2(z, span, roots)
        else:
            _odd_radix(z, span, radix, roots, spare)
        span //= radix


@helper
def _put(z: Array, row: int, re: Vector, im: Vector, roots: Array, turn: int) -> None:
    """Store a complex vector times `roots[turn]`."""
    if turn:
        cos, sin = roots[abs(turn), 0], roots[abs(turn), 1]  # abs() spares a check for wrap-around
        re, im = fma(re, cos, im * -sin), fma(re, sin, im * cos)
    store(z, row, re)
    store(z, row + 1, im)


@helper
def _radix_2(z: Array, span: int, roots: Array) -> None:
    blocks = len(roots) // span
    for block in range(blocks):
        for j in range(span // 2):
            a = 2 * (block * span + j)
            b = a + span
            ar, ai, br, bi = load(z, a), load(z, a + 1), load(z, b), load(z, b + 1)
            store(z, a, ar + br)
            store(z, a + 1, ai + bi)
            _put(z, b, ar - br, ai - bi, roots, j * blocks)


@helper
def _radix_4(z: Array, span: int, roots: Array) -> None:
    blocks, gap = len(roots) // span, span // 2
    for block in range(blocks):
        for j in range(span // 4):
            a = 2 * (block * span + j)
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            ar, ai, cr, ci = load(z, a), load(z, a + 1), load(z, c), load(z, c + 1)
            br, bi, dr, di = load(z, b), load(z, b + 1), load(z, d), load(z, d + 1)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            turn = j * blocks
            store(z, a, ar + br)
            store(z, a + 1, ai + bi)
            _put(z, b, cr + di, ci - dr, roots, turn)
            _put(z, c, ar - br, ai - bi, roots, 2 * turn)
            _put(z, d, cr - di, ci + dr, roots, 3 * turn)


@helper
def _odd_radix(z: Array, span: int, radix: int, roots: Array, spare: Array) -> None:
    """Take direct DFTs, pairing input q with input radix - q to halve the products."""
    n = len(roots)
    blocks, gap, unit, half = n // span, 2 * (span // radix), n // radix, radix // 2
    for block in range(blocks):
        for j in range(span // radix):
            a = 2 * (block * span + j)
            first_re, first_im = load(z, a), load(z, a + 1)
            total_re, total_im = first_re, first_im
            for q in range(half):
                b, c = a + (q + 1) * gap, a + (radix - q - 1) * gap
                br, bi, cr, ci = load(z, b), load(z, b + 1), load(z, c), load(z, c + 1)
                store(spare, 4 * q, br + cr)
                store(spare, 4 * q + 1, bi + ci)
                store(spare, 4 * q + 2, br - cr)
                store(spare, 4 * q + 3, bi - ci)
                total_re, total_im = total_re + (br + cr), total_im + (bi + ci)
            store(z, a, total_re)
            store(z, a + 1, total_im)
            for r in range(1, half + 1):
                even_re, even_im = first_re, first_im
                odd_re = odd_im = splat(z, 0)
                angle = 0
                for q in range(half):
                    angle += r * unit
                    angle -= n if angle >= n else 0
                    cos, sin = roots[angle, 0], roots[angle, 1]
                    even_re = fma(load(spare, 4 * q), cos, even_re)
                    even_im = fma(load(spare, 4 * q + 1), cos, even_im)
                    odd_re = fma(load(spare, 4 * q + 2), sin, odd_re)
                    odd_im = fma(load(spare, 4 * q + 3), sin, odd_im)
                s = radix - r
                _put(z, a + r * gap, even_re - odd_im, even_im + odd_re, roots, r * j * blocks)
                _put(z, a + s * gap, even_re + odd_im, even_im - odd_re, roots, s * j * blocks)
