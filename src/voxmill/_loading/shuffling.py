"""Seeded orders. Each is a sort of 64-bit keys, so it is the same under any release of NumPy."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill._loading.lengths import blocks

_BLOCK_ROWS = 1024  # neighbours in the store that go to the same window
_HASHED_AT_ONCE = 2**15  # keys, which then stay in the processor's cache


class Shuffler:
    """An epoch's random order, for a store of `total` rows.

    Blocks of neighbouring rows go at random to windows, which come one after another. So a corpus
    far larger than memory is read a window's worth of files at a time.
    """

    def __init__(self, seed: int, epoch: int, total: int, window: int) -> None:
        self._seeds, self.windows = (seed, epoch), -(-total // window)
        self.block = min(_BLOCK_ROWS, max(1, window // 64))
        count = -(-total // self.block)
        places = shuffled(count, *self._seeds, "blocks").astype(np.uint64)
        self.window_of_block = places * np.uint64(self.windows) // np.uint64(count)

    def order(self, rows: Array, counters: Array, purpose: str) -> Array:
        """Return the positions of some rows: by window, and at random within each."""
        return sort_positions(self._keys(rows, counters, purpose))

    def order_part(self, rows: Array, places: Array, start: int, end: int) -> Array:
        """Return what `order` would make of a bucket, given only the rows at some of its places."""
        keys = self._keys(rows, places, "rows")
        return _with_positions(keys, places - np.uint32(start), end - start).argsort()

    def order_batches(self, windows: Array) -> Array:
        """Return the positions of all batches, given the window of each one's middle row."""
        keys = random_keys(len(windows), *self._seeds, "batches")
        return sort_positions(led_by(windows, self.windows, keys))

    def windows_of(self, rows: Array) -> Array:
        return np.asarray(self.window_of_block[rows // self.block])

    def _keys(self, rows: Array, counters: Array, purpose: str) -> Array:
        keys = random_bits(counters, *self._seeds, purpose)
        return led_by(self.windows_of(rows), self.windows, keys) if self.windows > 1 else keys


def led_by(groups: Array, count: int, keys: Array) -> Array:
    """Put each key's group, which is under `count`, in front of it. This overwrites `keys`."""
    if bits := (count - 1).bit_length():
        for part in blocks(len(keys), _HASHED_AT_ONCE):
            keys[part] >>= np.uint64(bits)
            keys[part] |= groups[part].astype(np.uint64) << np.uint64(64 - bits)
    return keys


def sort_positions(keys: Array) -> Array:
    """Return the positions that sort 64-bit keys, overwriting `keys`.

    The positions take the place of the keys' lowest bits. That settles ties in the same way
    everywhere, and lets NumPy's fastest sort do the work.
    """
    _with_positions(keys, np.arange(len(keys), dtype=np.uint32), len(keys)).sort()
    keys &= _position_bits(len(keys))
    return keys.astype(np.uint32)


def _position_bits(count: int) -> np.uint64:
    return np.uint64(2 ** count.bit_length() - 1)


def _with_positions(keys: Array, positions: Array, count: int) -> Array:
    keys &= ~_position_bits(count)
    keys |= positions
    return keys


def random_keys(count: int, *seeds: int | str) -> Array:
    keys = np.empty(count, np.uint64)
    for part in blocks(count, _HASHED_AT_ONCE):
        keys[part] = random_bits(np.arange(part.start, part.stop), *seeds)
    return keys


def shuffled(count: int, *seeds: int | str) -> Array:
    return sort_positions(random_keys(count, *seeds))


def first_shuffled(wanted: int, count: int, *seeds: int | str) -> Array:
    """Return `shuffled(count, *seeds)[:wanted]`, keeping only the least keys of each block."""
    least, low = np.empty(0, np.uint64), _position_bits(count)
    for part in blocks(count if wanted else 0, _HASHED_AT_ONCE):
        positions = np.arange(part.start, part.stop, dtype=np.uint64)
        keys = random_bits(positions, *seeds)
        if len(least) < wanted or keys.min() <= least[-1] | low:
            keys = _with_positions(keys, positions, count)
            better = keys if len(least) < wanted else keys[keys < least[-1]]
            least = np.sort(np.append(least, better))[:wanted]
    return (least & low).astype(np.int64)


def longest_first(lengths: Array) -> Array:
    """Return the positions by falling length, and by rising position among equals."""
    return sort_positions((lengths.max() - lengths).astype(np.uint64) << np.uint64(32))
