"""A remote store's values: only the bytes that are asked for are fetched, many at once."""

from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._storage.files import list_files
from voxmill._storage.object_store import Facts
from voxmill._storage.paths import RemotePath, as_path
from voxmill._store.checksums import Checksums
from voxmill._store.manifest import DamagedError
from voxmill._store.range_cache import RangeCache

_LONGEST_REQUEST = 2**23  # bytes, up to which neighbours are fetched as one


class Ranges:
    def __init__(
        self, store: RemotePath, paths: list[str], checksums: Checksums, cache: RangeCache | None
    ) -> None:
        self._store, self._paths, self._checksums, self._cache = store, paths, checksums, cache
        self._listings: dict[str, dict[str, Facts]] = {}
        if cache:
            cache.put({})  # which trims it, if its limit has been lowered

    def read(self, shards: Array, offsets: Array, sizes: Array) -> list[Array]:
        """Return each row's bytes, which are checked at each fetch, before they are kept."""
        wanted = list(zip(shards.tolist(), offsets.tolist(), sizes.tolist(), strict=True))
        names = {row: f"{self._tag(row[0])} {row[1]}" if self._cache else "" for row in wanted}
        self._store.service.has_answered = True  # if only to the process that opened the store
        cached = self._cache.get(list(names.values())) if self._cache else {}
        found = {row: cached[name] for row, name in names.items() if name in cached}
        fetched = self._fetch(sorted(names.keys() - found.keys()))
        places = [row[0] for row in fetched], [row[1] for row in fetched]
        self._checksums.check(*places, fetched.values())
        if self._cache and fetched:
            self._cache.put({names[row]: data for row, data in fetched.items()})
        found |= fetched
        return [np.frombuffer(found[row], np.uint8) for row in wanted]

    def _tag(self, shard: int) -> str:
        """Name a segment as it is now. One that is mended keeps its name, but not its tag."""
        folder, _, name = self._paths[shard].rpartition("/")
        if folder not in self._listings:
            self._listings[folder] = list_files(as_path(folder))
        facts = self._listings[folder].get(name)
        return f"{name} {facts and facts.tag}"

    def _fetch(self, rows: list[tuple[int, int, int]]) -> dict[tuple[int, int, int], Any]:
        requests: list[list[int]] = []  # each a segment, a start and an end
        numbers = []
        for shard, offset, size in rows:
            last = requests[-1] if requests else [-1, 0, 0]
            if (last[0], last[2]) == (shard, offset) and offset - last[1] < _LONGEST_REQUEST:
                last[2] += size
            else:
                requests.append([shard, offset, offset + size])
            numbers.append(len(requests) - 1)
        keys = [(self._paths[n].partition("://")[2], start, end) for n, start, end in requests]
        try:
            answers = self._store.service.read_ranges(keys)
        except FileNotFoundError as error:
            raise DamagedError(as_path(error.filename), "it is missing") from None
        for (shard, start, end), answer in zip(requests, answers, strict=True):
            if len(answer) != end - start:
                raise DamagedError(as_path(self._paths[shard]), "it is cut short")
        return {
            row: memoryview(answers[at])[row[1] - requests[at][1] :][: row[2]]
            for row, at in zip(rows, numbers, strict=True)
        }
