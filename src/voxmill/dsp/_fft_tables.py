"""The tables that the FFT of `_kernels/fft.py` reads."""

import numpy as np

from voxmill._base.arrays import Array


def fft_tables(length: int, precision: str) -> tuple[Array, Array, Array]:
    """Return a complex transform's radices and roots, and the row where it leaves each bin."""
    radices = _radices(length)
    return (
        np.array(radices, np.int64),
        roots_of_unity(length, length).astype(precision),
        2 * _output_positions(radices),
    )


def _radices(length: int) -> list[int]:
    """Factor a length into fours, at most one two, and odd primes in rising order."""
    radices = []
    for radix in (4, 2, *range(3, length + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices


def roots_of_unity(count: int, order: int) -> Array:
    """Return the real and imaginary parts of exp(-2 pi i k / order), for the first `count` k."""
    angles = -2 * np.pi * np.arange(count) / order
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _output_positions(radices: list[int]) -> Array:
    """Say where the transform leaves each frequency, and frequency 0 once more at the end."""
    digit_reversed = np.arange(np.prod(radices), dtype=np.int64).reshape(radices).T.ravel()
    return np.append(digit_reversed, 0)
