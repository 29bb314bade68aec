"""Landmarks, by which a waveform is known again after shifting, trimming or lossy coding.

A landmark is a peak of the wave that stands out from those around it. Its code is the signs of the
wave at fixed distances from the peak, so it moves with the sound and ignores gain. The share of
signs that differ is the angle between two waves over pi (Charikar, 2002), and so a word that is
said again has other codes. An outline of the clip's peak levels shows whether two clips that share
landmarks also agree between them.

Landmarks need some tenths of a second of changing sound. A sketch of the whole wave finds the
copies that start at the same sample, however brief, steady or noisy. Times are samples at 8 kHz.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits

LANDMARKS = 24  # in a clip, at most
SKETCH_SIZE = 64
DESCRIPTION = np.dtype(
    [
        ("codes", np.uint64, LANDMARKS + 1),  # the landmarks', and then the signs of the sketch
        ("times", np.int32, LANDMARKS),  # rising
        ("count", np.int32),  # of landmarks
        ("length", np.int32),
        ("start", np.int32),  # of its sound
        ("stop", np.int32),
        ("block", np.int32),  # samples for each level of the outline
        ("sketch", np.int8, SKETCH_SIZE),
        ("heights", np.uint8, LANDMARKS),  # with 255 for the clip's highest peak
        ("outline", np.uint8, 116),  # the highest peak in each block from `start` on
    ]
)
_BAND = (500 / 8000, 1600 / 8000)  # cycles a sample. Below it takes are alike; above, codecs err
_REACH = 500  # samples that a code covers on each side
_SORTS = 8
_SIGNS = 2**16  # random signs in a sketch, after which they repeat


class Match(NamedTuple):
    """What a copy has in common with its original."""

    shift: int  # to add to a time in the copy, for the time in the original
    correlation: float
    start: int  # of the sound that they share, in the copy
    stop: int
    of_copy: float  # the share of its sound that this is
    of_original: float


class Links(NamedTuple):
    """For each clip, the place of the earliest that it was found to copy, or else its own place."""

    earliest: Array
    shifts: Array


@cache
def _taps() -> Array:
    from voxmill.dsp._kernels.landmarks import TAPS

    times, window = np.arange(TAPS) - TAPS // 2, np.hanning(TAPS + 2)[1:-1]
    low, high = (window * np.sinc(2 * edge * times) for edge in _BAND)
    return np.asarray(high / high.sum() - low / low.sum(), np.float32)


@cache
def _offsets() -> Array:
    """Return where a code samples the wave. Even steps would give a steady pitch few codes."""
    from voxmill.dsp._kernels.landmarks import BITS

    steps = np.arange(BITS) + random_bits(np.arange(BITS), "landmarks") / 2.0**64 * 0.7
    return np.rint((2 * steps / BITS - 1) * _REACH).astype(np.int64)


@cache
def _signs() -> Array:
    return np.where(random_bits(np.arange(_SIGNS), "sketch") & np.uint64(1), 1, -1).astype("f4")


def _sketch(samples: Array) -> Array:
    """Return sums with random signs: the count sketch of Charikar, Chen and Farach-Colton.

    Two signals' sketches correlate about as much as the signals do.
    """
    sums = np.zeros(SKETCH_SIZE)
    for start in range(0, len(samples), _SIGNS):
        part = samples[start : start + _SIGNS]
        whole = len(part) // SKETCH_SIZE * SKETCH_SIZE
        rows, signs = (each[:whole].reshape(-1, SKETCH_SIZE) for each in (part, _signs()))
        sums += np.einsum("ij,ij->j", rows, signs)
    return sums


def describe(samples: Array) -> Array:
    """Return the `DESCRIPTION` of samples at 8 kHz, with shape (1,)."""
    from voxmill.dsp._kernels.landmarks import CELL, TAPS, filter_wave, find_landmarks
    from voxmill.dsp._kernels.simd import MOST_LANES

    out = np.zeros(1, DESCRIPTION)
    wave = np.zeros(len(samples) + TAPS + MOST_LANES, np.float32)
    wave[TAPS // 2 :][: len(samples)] = samples
    cells = np.empty(len(samples) // CELL, np.float32)
    filter_wave(wave, _taps(), wave.view(np.int32), cells.view(np.int32))
    find_landmarks(wave[: len(samples)], cells, _offsets(), out)
    out["length"] = len(samples)
    set_sketch(out, _sketch(samples))
    return out


def set_sketch(description: Array, sketch: Array) -> None:
    """Give one description, which has its landmarks, a sketch of any scale."""
    from voxmill.dsp._kernels.landmarks import write_sketch

    write_sketch(sketch, description)


def match(clips: Array, copy: int, original: int, shift: int) -> Match | None:
    """Compare two described clips at a shift, and return None if the first is no copy.

    They must agree wherever both have sound, and that must be most of the copy's. About half will
    do, if it is all of the original's.
    """
    from voxmill.dsp._kernels.landmarks import match

    found = Match(shift, *match(clips, copy, original, shift, _offsets()))
    return found if found.correlation else None


def find_links(clips: Array, rows: Array) -> Links:
    """Link some rows of described clips to earlier ones among them that they are copies of.

    All codes are sorted, starting from several of their bits in turn, and only neighbours are
    compared. So time is about linear, and one of many copies may be linked to any earlier one.
    """
    from voxmill.dsp._kernels.landmarks import BITS, link, write_keys

    links = Links(np.arange(len(rows)), np.zeros(len(rows), np.int64))
    keys = np.empty(len(rows) * (LANDMARKS + 1), np.uint64)
    index_bits = len(keys).bit_length()
    for turn in range(0, BITS, BITS // _SORTS):
        used = keys[: write_keys(clips, rows, turn, index_bits, keys)]
        used.sort()
        link(clips, rows, used, index_bits, _offsets(), *links)
    return links
