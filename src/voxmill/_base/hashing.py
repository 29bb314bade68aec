"""Hashes and seeded random bits. They end up in stores and states, so none may ever change."""

from typing import Any

import msgspec
import numpy as np
import xxhash

from voxmill._base.arrays import Array


def digest(data: Any) -> str:
    """Return the 128-bit XXH3 of bytes or a contiguous array, in hexadecimal."""
    return xxhash.xxh3_128_hexdigest(data)


def fingerprint(value: Any) -> str:
    """Return the 64-bit XXH3 of a value's JSON, with sorted keys, in hexadecimal."""
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value, order="sorted"))


def hash64(data: Any, seed: int = 0) -> int:
    """Return the 64-bit XXH3 of a string's UTF-8, of bytes or of a contiguous array."""
    raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
    return xxhash.xxh3_64_intdigest(raw, seed)


def random_bits(counters: Array, *seeds: int | str) -> Array:
    """Return 64 random bits for each counter: a pure function of it and the seeds.

    This is SplitMix64. NumPy's own shuffles are not promised to stay the same between releases.
    """
    bits = counters.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(int(fingerprint(seeds), 16))
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits
