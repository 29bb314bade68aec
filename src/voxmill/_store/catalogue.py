"""Finding a feature's rows among all the segments on its shelf, by the hash of their sources."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from voxmill._io.arrays import Array
from voxmill._io.errors import DataError
from voxmill._io.files import sync
from voxmill._store.arrow_files import SUFFIX, is_intact, map_file
from voxmill._store.segments import Segment, Shelf, describe
from voxmill._store.statistics import Moments, measure, merge
from voxmill._text.notices import Notice


def adopt(shelf: Shelf, committed: Mapping[str, int]) -> list[Segment]:
    """Describe the sound segments on a shelf.

    One that is `committed`, with that size, had reached the disk and is trusted. Any other may have
    been cut off by a power failure, and must match its checksum.
    """
    segments = []
    for path in sorted(shelf.folder.glob(f"*{SUFFIX}")):
        trusted = committed.get(path.name) == path.stat().st_size
        if trusted or is_intact(path):
            with suppress(DataError):  # then its rows are computed again
                segments.append(describe(path))
            if not trusted:
                sync(path)
    return segments


class Catalogue:
    """Every row of some segments. An *entry* is a row's number in this catalogue."""

    def __init__(self, shelf: Shelf, segments: Sequence[Segment]) -> None:
        self.shelf = shelf
        by_name = {segment.file.name: segment for segment in segments}
        self.segments = [by_name[name] for name in sorted(by_name)]

        def joined(field: str, dtype: str) -> Array:
            return np.concatenate([np.empty(0, dtype), *(getattr(s, field) for s in self.segments)])

        sizes = [len(segment.keys) for segment in self.segments]
        self._starts = np.cumsum([0, *sizes])
        self.segment_numbers = np.repeat(np.arange(len(sizes)), sizes)
        self.offsets, self.lengths = joined("offsets", "i8"), joined("lengths", "i8")
        self.samples = joined("samples", "i8")
        keys = joined("keys", "u8")
        self._order = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._order]

    def find(self, keys: Array) -> Array:
        """Return each key's entry, or -1."""
        if not len(self._order):
            return np.full(len(keys), -1)
        at = np.minimum(np.searchsorted(self._sorted_keys, keys), len(self._order) - 1)
        return np.where(self._sorted_keys[at] == keys, self._order[at], -1)

    def find_one(self, key: int) -> int:
        return int(self.find(np.array([key], np.uint64))[0]) if self.segments else -1

    def read(self, entry: int) -> Array:
        path = self.shelf.folder / self.segments[self.segment_numbers[entry]].file.name
        return self.shelf.view(map_file(path), self.offsets[entry], self.lengths[entry])

    def moments(self, entries: Array) -> Moments:
        """Summarise these entries. Only segments that are used in part are read."""
        uses = np.bincount(entries, minlength=len(self.offsets))
        parts = []
        for segment, start in zip(self.segments, self._starts, strict=False):
            counts = uses[start : start + len(segment.keys)]
            if not counts.any():
                continue
            if (counts == 1).all():
                parts.append(msgspec.json.decode(segment.moments, type=Moments))
                continue
            used = np.repeat(np.arange(len(counts)), counts)
            mapped = map_file(self.shelf.folder / segment.file.name)
            for first in range(0, len(used), len(counts)):  # no more at once than it holds
                rows = used[first : first + len(counts)]
                arrays = [
                    self.shelf.view(mapped, segment.offsets[r], segment.lengths[r]) for r in rows
                ]
                skip = self.shelf.skip_zeros
                parts.append(
                    measure(np.concatenate(arrays), segment.lengths[rows], skip_zeros=skip)
                )
        return merge(parts)

    def notices(self, entries: Array) -> Iterator[tuple[int, Notice]]:
        """Yield the notices of these entries, each with its position among them."""
        noticed = {
            int(start) + row: found
            for segment, start in zip(self.segments, self._starts, strict=False)
            for row, found in segment.notices.items()
        }
        for position in np.flatnonzero(np.isin(entries, list(noticed))).tolist():
            yield from ((position, notice) for notice in noticed[entries[position]])
