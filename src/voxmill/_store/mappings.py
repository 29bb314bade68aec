"""A store's segments, each mapped when it is first needed, and a bounded number at once."""

from pathlib import Path

import numpy as np

from voxmill._base.arrays import Array, Spans, span_of
from voxmill._store.arrow_files import map_file

_MOST_MAPPED = 16384  # Linux allows a process 65,530 mappings in all


class Mappings:
    """Threads may share it. When full it starts afresh, and old mappings end with their use."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._current = self._empty()

    def file(self, shard: int) -> Array:
        """Return a segment's bytes."""
        files = self._current[0]
        return files[shard] if shard in files else self._holding(np.array([shard]))[0][shard]

    def spans(self, shards: Array, offsets: Array) -> Spans:
        """Return spans that start at these offsets, and run to their files' ends."""
        files, addresses, sizes = self._holding(shards)
        return Spans(addresses[shards] + offsets, (sizes[shards] - offsets) * (offsets >= 0), files)

    def _holding(self, shards: Array) -> tuple[dict[int, Array], Array, Array]:
        files, addresses, sizes = self._current
        if not addresses[shards].all():
            if len(files) >= _MOST_MAPPED:
                files, addresses, sizes = self._current = self._empty()
            for shard in set(shards[addresses[shards] == 0].tolist()):
                mapped = np.frombuffer(map_file(Path(self._paths[shard])), np.uint8)
                span = span_of(files.setdefault(shard, mapped))
                sizes[shard], addresses[shard] = span.size, span.address  # the address last
        return files, addresses, sizes

    def _empty(self) -> tuple[dict[int, Array], Array, Array]:
        return {}, np.zeros(len(self._paths), np.int64), np.zeros(len(self._paths), np.int64)
