"""Requests to object storage through obstore, repeated while the server is unavailable."""

import ctypes
import logging
import math
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from voxmill._base.arrays import Bytes
from voxmill._base.errors import StorageError, UnlistedError, UsageError, VoxmillError
from voxmill._base.process import interrupted
from voxmill._storage.clouds import Arguments, S3Keys, azure_arguments, google_arguments
from voxmill._storage.failures import Failure
from voxmill._storage.native import library, run_aside

AT_ONCE = 64  # concurrent requests for ranges, in a process
_RETRY_SECONDS = 300.0  # only for a server that has answered before
_LONGEST_PAUSE = 5.0
# obstore retries in short rounds. It would neither sign a request anew, nor stop when asked to.
_ROUND = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
_TIMEOUTS = {"connect_timeout": "10s", "read_timeout": "60s", "timeout": "1day"}
_SLOW_TO_SEND = 2**20  # bytes, from which the answer to a write may take longer than that
_PART = 2**24  # bytes: a larger object is sent in parts of this size, if so few are allowed
_MOST_PARTS = 10_000

_Result = TypeVar("_Result")
_Request = Callable[[Any, str], _Result]  # of one of obstore's stores, and a path in it


class FileInfo(NamedTuple):
    """The size, age and version of a file or an object."""

    size: int
    modified: float  # in seconds since 1970. If it is unknown it is infinite, and so never old
    tag: str = ""  # changes whenever the contents do


class _UnmetConditionError(Exception):
    """A conditional write whose condition did not hold."""


class _UnexplainedError(Exception):
    """A refusal of HEAD, whose answer has no body to say why."""


class Service:
    """A process's connection to object storage, for all its threads. Keys start with a bucket."""

    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.has_answered = False  # until it has, a failure is taken for a wrong address
        self.readable: set[str] = set()  # the buckets in which an object has been found
        self.proven: set[str] = set()  # those whose conditional writes have been tried out
        self._stores: dict[tuple[str, bool], Any] = {}
        self._lock = threading.Lock()
        self._unlisted: dict[str, bool] = {}
        self._quiet_until = 0.0  # so that many requests report one outage once
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    @property
    def _library(self) -> Any:
        return library()

    def _after_fork(self) -> None:
        # The parent's clients are never freed, not even at exit. That would close connections which
        # the parent shares, under locks that its threads may have held at the fork.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._stores))
        self._stores, self._lock = {}, threading.Lock()

    def split(self, key: str) -> tuple[str, str]:
        """Return a key's bucket, and its path in that."""
        bucket, _, path = key.partition("/")
        return bucket, path

    def info(self, key: str) -> FileInfo:
        """Describe an object. Raises FileNotFoundError if there is none, as for a folder."""
        bucket, path = self.split(key)
        if not path:
            raise self._missing(key)
        try:
            found = self._call(key, "head", self._head)
        except _UnexplainedError:
            found = self._call(key, "read", self._head_by_get) or self._empty_info(key)
        self.readable.add(bucket)
        return self._file_info(found)

    def is_folder(self, key: str) -> bool:
        """Say whether any object is below a key. A bucket is a folder even if it is empty."""

        def ask(store: Any, path: str) -> bool:
            first = next(iter(self._library.list(store, path or None, chunk_size=1)), None)
            return bool(first or not path)

        return self._call(key, "list", ask)

    def is_unlisted(self, key: str) -> bool:
        """Say whether a folder cannot be listed, though its objects may be read."""
        if key not in self._unlisted:
            try:
                self.is_folder(key)
                self._unlisted[key] = False
            except UnlistedError:
                self._unlisted[key] = True
        return self._unlisted[key]

    def list(self, key: str, *, deep: bool = False) -> dict[str, FileInfo | None]:
        """Return a folder's entries, from all pages; if `deep`, every object below it instead."""

        def ask(store: Any, path: str) -> dict[str, FileInfo | None]:
            if deep:
                pages = self._library.list(store, path or None, chunk_size=1000)
                files = {each["path"]: self._file_info(each) for page in pages for each in page}
                folders = {name.rpartition("/")[0] for name in files}
                # A console's marker of a folder looks like an empty object of the folder's name.
                found: dict[str, FileInfo | None] = {
                    name: info for name, info in files.items() if info.size or name not in folders
                }
            else:
                level = self._library.list_with_delimiter(store, path or None)
                found = dict.fromkeys(level["common_prefixes"])
                found |= {each["path"]: self._file_info(each) for each in level["objects"]}
            start = f"{path}/" if path else ""
            return {n[len(start) :]: info for n, info in found.items() if n.startswith(start)}

        return self._call(key, "list", ask)

    def read(self, key: str) -> bytes:
        return self._call(key, "read", lambda *at: bytes(self._library.get(*at).bytes()))

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> Sequence[Bytes]:
        """Fetch each (key, start, end), many at once. One past its object's end is cut short."""
        get_range = self._library.get_range

        def fetch(wanted: tuple[str, int, int], is_wanted: Callable[[], bool]) -> Bytes:
            key, start, end = wanted
            if end <= start:
                return b""
            request = partial(get_range, start=start, end=end)
            return memoryview(self._request(key, "read", request, is_wanted) or b"")

        try:
            return run_aside(fetch, ranges, pool="ranges", threads=4 * AT_ONCE)
        except InterruptedError:
            raise self._interrupted(ranges[0][0]) from None

    def download(self, key: str, file: Path) -> None:
        """Copy an object into a local file, a piece at a time."""
        is_wanted = True

        def copy(store: Any, path: str) -> None:
            pieces = self._library.get(store, path).stream(2**18)
            with file.open("wb") as writer:
                for piece in pieces:
                    if not is_wanted:
                        return
                    writer.write(piece)

        try:
            self._call(key, "read", copy)
        finally:
            is_wanted = False

    def write(self, key: str, data: Bytes | Path) -> None:
        """Write an object, from memory or a local file. It appears whole or not at all."""
        size = data.stat().st_size if isinstance(data, Path) else len(data)
        part = max(_PART, math.ceil(size / _MOST_PARTS))
        options = {"use_multipart": self._is_in_parts(size), "chunk_size": part}
        put = partial(self._library.put, file=data, max_concurrency=4, **options)
        self._call(key, "write", put, is_slow=size > _SLOW_TO_SEND)

    def write_if(self, key: str, data: bytes, tag: str | None) -> bool:
        """Write an object if it still has this tag, or with None if there is none."""

        def put(store: Any, path: str) -> None:
            mode = "create" if tag is None else self._version(store, path, tag)
            self._library.put(store, path, data, mode=mode, use_multipart=False)

        try:
            self._call(key, "write if", put, is_slow=len(data) > _SLOW_TO_SEND)
        except _UnmetConditionError:
            with suppress(FileNotFoundError):
                return self.read(key) == data  # ours, resent after a lost answer
            return False
        except FileNotFoundError:
            if tag is None:
                raise
            return False
        return True

    def remove(self, key: str) -> None:
        self._call(key, "write", self._library.delete)

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        """Return the class of a bucket's store with its first argument, and its other arguments."""
        raise NotImplementedError

    def _adapt(self, bucket: str, failure: Failure) -> bool:
        """Say whether a new connection may succeed where one has failed, and prepare for it."""
        return False

    def _head(self, store: Any, path: str) -> Any:
        return self._library.head(store, path)

    def _head_by_get(self, store: Any, path: str) -> Any:
        return self._library.get(store, path, options={"range": (0, 1)}).meta

    def _empty_info(self, key: str) -> Any:
        return self._call(key, "read", lambda *at: self._library.get(*at).meta)

    def _version(self, store: Any, path: str, tag: str) -> Arguments:
        return {"e_tag": tag}

    def _is_in_parts(self, size: int) -> bool:
        return size > _PART

    def _file_info(self, found: Any) -> FileInfo:
        seconds = found["last_modified"].timestamp() or math.inf
        return FileInfo(found["size"], seconds, self._tag(found["e_tag"] or str(seconds)))

    def _tag(self, given: str) -> str:
        """Quote a tag, as an object's headers do and some servers' listings do not."""
        return given if given.endswith('"') else f'"{given}"'

    def _explained(self, key: str, action: str, failure: Failure) -> Exception:
        if action == "head" and failure.status in (400, 401, 403, 405, 409):
            return _UnexplainedError()
        if action == "write if" and failure.is_unmet_condition:
            return _UnmetConditionError()
        return failure.explained(f"{self.protocol}://{key}", action.replace("head", "read"))

    def _store(self, bucket: str, is_slow: bool) -> Any:
        if (store := self._stores.get((bucket, is_slow))) is not None:
            return store
        with self._lock:
            if (bucket, is_slow) not in self._stores:
                make, arguments = self._connect(bucket)
                timeouts = _TIMEOUTS | ({"read_timeout": "20min"} if is_slow else {})
                arguments["client_options"] = timeouts | arguments["client_options"]
                try:
                    self._stores[bucket, is_slow] = make(retry_config=_ROUND, **arguments)
                except Exception as error:
                    raise UsageError(
                        f"Cannot use {self.protocol}://{bucket} ({Failure.of(error).said}). Check "
                        "the address, and the settings for its keys."
                    ) from None
            return self._stores[bucket, is_slow]

    def _call(
        self, key: str, action: str, request: _Request[_Result], *, is_slow: bool = False
    ) -> _Result:
        """Make one request. It waits behind no ranges, since it may be to renew a lease."""

        def make(_: None, is_wanted: Callable[[], bool]) -> Any:
            return self._request(key, action, request, is_wanted, is_slow)

        try:
            results = run_aside(make, [None], pool="others", threads=256, is_patient=is_slow)
        except InterruptedError:
            raise self._interrupted(key) from None
        result: _Result = results[0]
        return result

    def _request(
        self,
        key: str,
        action: str,
        request: _Request[_Result],
        is_wanted: Callable[[], bool],
        is_slow: bool = False,
    ) -> _Result | None:
        """Make a request, and repeat it while it fails for a passing reason.

        Returns None for a range that starts past its object's end.
        """
        bucket, path = self.split(key)
        deadline, pause, has_adapted = time.monotonic() + _RETRY_SECONDS, 0.1, False
        while True:
            store = self._store(bucket, is_slow)
            try:
                result = request(store, path)
            except (VoxmillError, _UnmetConditionError):
                raise
            except Exception as error:
                if isinstance(error, OSError) and error.errno:  # of a local file
                    raise
                failure = Failure.of(error)
            else:
                self.has_answered = True
                return result
            self.has_answered |= failure.status is not None or failure.is_cut_off
            if failure.status == 416 or "StartTooLarge" in failure.text:
                return None
            if not has_adapted and self._reconnect(bucket, store, failure):
                has_adapted = True
                continue
            may_retry = self.has_answered and time.monotonic() < deadline and is_wanted()
            if not (may_retry and failure.is_transient) or interrupted.is_set():
                raise self._explained(key, action, failure)
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + 30
                logging.getLogger("voxmill").info(f"Trying again: {failure.said}.")
            interrupted.wait(random.SystemRandom().uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
            if not is_wanted():
                raise self._interrupted(key)

    def _reconnect(self, bucket: str, failed: Any, failure: Failure) -> bool:
        if not (failure.is_expired or failure.is_in_other_region):
            return False
        with self._lock:
            if all(store is not failed for store in self._stores.values()):
                return True  # another thread has seen to it
            if not self._adapt(bucket, failure):
                return False
            self._stores = {at: each for at, each in self._stores.items() if at[0] != bucket}
            return True

    def _missing(self, key: str) -> FileNotFoundError:
        return FileNotFoundError(2, "No such object", f"{self.protocol}://{key}")

    def _interrupted(self, key: str) -> StorageError:
        return StorageError(f"The request for {self.protocol}://{key} was interrupted. Run again.")


class S3(Service):
    """Amazon's S3, or a server like it."""

    def __init__(self, protocol: str) -> None:
        super().__init__(protocol)
        self._keys: dict[str | None, S3Keys] = {}  # by region, with None for the configured one
        self._regions: dict[str, str] = {}  # of the buckets that are elsewhere

    def _after_fork(self) -> None:
        super()._after_fork()
        self._keys = {}  # botocore's locks and connections are the parent's too

    def _keys_for(self, bucket: str) -> S3Keys:
        region = self._regions.get(bucket)
        return self._keys.get(region) or self._keys.setdefault(region, S3Keys(region))

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        arguments = self._keys_for(bucket).arguments(bucket)
        return partial(self._library._store.S3Store, bucket), arguments

    def _adapt(self, bucket: str, failure: Failure) -> bool:
        if failure.is_expired:  # a login may have written new keys to the files since
            self._keys.clear()
            return True
        if region := self._keys_for(bucket).region_of(bucket):
            self._regions[bucket] = region
        return bool(region)


class Azure(Service):
    """Azure's blobs. A bucket is a container, or container@account.dfs.core.windows.net."""

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        container, _, host = bucket.partition("@")
        arguments = azure_arguments(host.partition(".")[0])
        return partial(self._library._store.AzureStore, container), arguments

    def _explained(self, key: str, action: str, failure: Failure) -> Exception:
        given = self._store(self.split(key)[0], False).credential_provider
        if failure.status in (401, 403) and given and given.has_expired():
            failure = failure._replace(code="ExpiredToken", said="the signature's end is past")
        return super()._explained(key, action, failure)


class Google(Service):
    """Google's Cloud Storage."""

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        return partial(self._library._store.GCSStore, bucket), google_arguments()

    def _version(self, store: Any, path: str, tag: str) -> Arguments:
        """A condition is on the generation. That cannot be the tag, since listings lack it."""
        found = self._head(store, path)
        if self._file_info(found).tag != tag:
            raise _UnmetConditionError
        return {"e_tag": tag, "version": found["version"]}


class Memory(Service):
    """Objects in this process's memory, for tests. A forked child has a copy of them."""

    def __init__(self, protocol: str) -> None:
        super().__init__(protocol)
        self._first_library = library()

    @property
    def _library(self) -> Any:
        return self._first_library

    def _after_fork(self) -> None:
        """Keep the objects, which need none of obstore's threads."""

    def _store(self, bucket: str, is_slow: bool) -> Any:
        return self._stores.setdefault((bucket, False), self._library._store.MemoryStore())

    def _tag(self, given: str) -> str:
        return given

    def _is_in_parts(self, size: int) -> bool:
        return False  # parts would need obstore's threads
