"""Checking a store's rows against the checksums in their segments, before they are served."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from voxmill._storage.files import in_parallel
from voxmill._storage.paths import as_path
from voxmill._store.manifest import DamagedError
from voxmill._store.shards import describe


class Checksums:
    """Reads each segment's checksums when they are first needed. Threads may share it.

    Where a row lies is taken from the store's tables, which are checked. So damage to a segment's
    header can only make a sound row fail, and never a damaged one pass.
    """

    def __init__(self, paths: Sequence[str], sizes: Sequence[int]) -> None:
        self._paths, self._sizes = paths, sizes
        self._known: dict[int, tuple[memoryview, memoryview]] = {}

    def check(self, shards: Sequence[int], offsets: Sequence[int], rows: Iterable[Any]) -> None:
        """Raise DamagedError unless these are the bytes that were written at these places."""
        known = self._known
        if new := [shard for shard in set(shards) if shard not in known]:
            found = in_parallel(self._read, new, as_path(self._paths[0]))
            known.update(zip(new, found, strict=True))
        for shard, offset, data in zip(shards, offsets, rows, strict=True):
            starts, checksums = known[shard]
            row = bisect_right(starts, offset) - 1  # the last, since empty rows start there too
            if len(data) and (row < 0 or xxh3_64_intdigest(data) != checksums[row]):
                raise DamagedError(as_path(self._paths[shard]), "a row does not match its checksum")

    def _read(self, number: int) -> tuple[memoryview, memoryview]:
        """Return a segment's starts and checksums, as views that Python indexes quickly."""
        shard = describe(as_path(self._paths[number]), self._sizes[number])
        return shard.bounds[:-1].astype(np.int64).data, shard.checksums.astype(np.uint64).data
