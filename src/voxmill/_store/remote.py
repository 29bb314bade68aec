"""Reading a store in object storage: rows by their ranges, or from whole shards in the cache."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._storage.paths import RemotePath, as_path
from voxmill._store import read_ahead
from voxmill._store.manifest import DamagedError
from voxmill._store.read_ahead import Range
from voxmill._store.readers import OpenShards, ShardReader
from voxmill._store.shard_cache import ShardCache


class RemoteReader(ShardReader):
    """A reader of shards in object storage. It checks a row whenever it reads it."""

    def __init__(self, shards: OpenShards, name: str, cache: ShardCache | None) -> None:
        super().__init__(shards, name)
        self._cache = cache
        self._paths: dict[int, RemotePath] = {}
        if cache:
            cache.tables = shards.tables

    def expect(self, batches: Sequence[Array]) -> None:
        for rows in batches:
            shards, offsets, sizes = self._places(rows)
            kept = set(filter(self._is_kept, dict.fromkeys(shards)))
            places = zip(shards, offsets, sizes, strict=True)
            read_ahead.expect(
                [Range(self._path(n), at, size) for n, at, size in places if n not in kept]
            )

    def _is_kept(self, shard: int) -> bool:
        """Say whether a shard is in the cache, or will be: if there is room, it is sent for."""
        if (cache := self._cache) is None:
            return False
        _, name, size = self._tables.shard(shard)
        if cache.find(name) is not None:
            return True
        download = partial(cache.download, self._path(shard), size)
        return cache.may_admit(name, size) and read_ahead.expect_file(name, size, download)

    def _checked_bytes(self, rows: Array) -> list[Array]:
        if self._cache is None:
            return self._fetched(rows)
        with read_ahead.fetched_together(partial(self.expect, [rows])).in_use():
            data = self._from_cache(self._cache, rows)
            if missing := [at for at, own in enumerate(data) if own is None]:
                for at, own in zip(missing, self._fetched(rows[missing]), strict=True):
                    data[at] = own
        return data

    def _from_cache(self, cache: ShardCache, rows: Array) -> list[Any]:
        """Return the rows that the cache has intact, and None for the others."""
        shards, offsets, sizes = self._places(rows)
        files = {shard: self._cached_file(cache, shard) for shard in dict.fromkeys(shards)}
        data = [
            None if (file := files[shard]) is None else file[at : at + size]
            for shard, at, size in zip(shards, offsets, sizes, strict=True)
        ]
        here = [at for at, own in enumerate(data) if own is not None]
        while here:
            try:
                self._shards.check(self._name, rows[here], [data[at] for at in here])
                break
            except DamagedError as error:
                if not (damaged := [at for at in here if self._path(shards[at]) == error.path]):
                    raise
                cache.drop(error.path.name)
                for at in damaged:
                    data[at] = None
                    here.remove(at)
        return data

    def _cached_file(self, cache: ShardCache, shard: int) -> Array | None:
        _, name, size = self._tables.shard(shard)
        read_ahead.await_file(name)
        if (file := cache.find(name)) is not None and len(file) != size:
            cache.drop(name)
            return None
        return file

    def _fetched(self, rows: Array) -> list[Array]:
        shards, offsets, sizes = self._places(rows)
        ranges = list(map(Range, map(self._path, shards), offsets, sizes))
        try:
            answers = read_ahead.fetch(ranges)
        except FileNotFoundError as error:
            raise DamagedError(as_path(error.filename), "it is missing") from None
        for wanted, answer in zip(ranges, answers, strict=True):
            if len(answer) != wanted.size:
                raise DamagedError(wanted.path, "it is cut short")
        self._shards.check(self._name, rows, answers)
        return [np.frombuffer(answer, np.uint8) for answer in answers]

    def _path(self, shard: int) -> RemotePath:
        if shard not in self._paths:
            path = self._shards.path(shard)
            assert isinstance(path, RemotePath)
            self._paths[shard] = path
        return self._paths[shard]
