"""Requests to object storage through fsspec, retried while the server is unavailable."""

import logging
import math
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from voxmill._base.errors import DeniedError, StorageError, UsageError, require
from voxmill._base.process import interrupted

AT_ONCE = 64  # concurrent requests
_RETRY_SECONDS = 300.0  # only for a server that has answered before
_LONGEST_PAUSE = 5.0
_IDENTITY = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
# HTTP statuses that S3 asks clients to try again: 409 is a clash between conditional writes.
_TRANSIENT = {408, 409, 429, 500, 502, 503, 504}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest"}  # which come with 400
_PRECONDITION_FAILED = 412
# When an object was written, in the words of s3fs, adlfs, gcsfs (both) and fsspec's own memory.
_TIMES = ("LastModified", "last_modified", "mtime", "updated", "created")
_LEAST_BOTOCORE = (1, 35, 69)  # the first that knows If-Match. s3fs drops what it does not know

_Result = TypeVar("_Result")
_services: dict[tuple[Any, ...], "Service"] = {}


class FileInfo(NamedTuple):
    """The size, age and version of a file or an object."""

    size: int
    modified: float  # in seconds since 1970. If it is unknown it is infinite, and so never old
    tag: str = ""  # changes whenever the contents do


class _PreconditionError(Exception):
    """A conditional write whose condition did not hold."""


def service(protocol: str) -> "Service":
    """Return this process's connection, which its environment configures."""
    key = (protocol, os.getpid(), *map(os.environ.get, _IDENTITY))
    return _services.get(key) or _services.setdefault(key, Service(protocol))


class Service:
    """A connection to object storage. Keys start with their bucket."""

    def __init__(self, protocol: str) -> None:
        import fsspec.asyn

        self._protocol = protocol
        self.has_answered = False  # until it has, a failure is taken for a wrong address
        self.has_conditions = protocol == "s3"  # whether `write_if` is atomic
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        if protocol == "s3":
            require("s3fs", "s3")
            own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            retries = {"total_max_attempts": 2, "mode": "standard"}  # the rest are made here
            options["config_kwargs"] = {"max_pool_connections": AT_ONCE, "retries": retries} | own
            options["max_concurrency"] = 1  # or each read first asks for the size
        # Before 2025.3.1, fsspec in a forked process waits for ever on its parent's thread.
        if (thread := fsspec.asyn.iothread[0]) and not thread.is_alive():
            fsspec.asyn.reset_lock()
        try:
            self._system = fsspec.filesystem(protocol, **options)
        except ImportError as error:
            raise UsageError(f"{protocol}:// needs another package. {error}.") from None

    def call(self, method: str, key: str, *arguments: Any, **options: Any) -> Any:
        """Call one of fsspec's methods, such as "cat_file", on a key."""
        return self._request(
            key, partial(getattr(self._system, method), key, *arguments, **options)
        )

    def info(self, key: str) -> FileInfo | None:
        """Describe an object, or return None for a folder. Raises FileNotFoundError if neither."""
        return _file_info(self.call("info", key))

    def list(self, key: str, *, deep: bool = False) -> dict[str, FileInfo | None]:
        """Return a folder's entries, from all pages; if `deep`, every object below it instead."""
        try:
            entries = self.call("find" if deep else "ls", key, detail=True)
        except FileNotFoundError:
            return {}
        found = {each["name"].lstrip("/"): each for each in (entries.values() if deep else entries)}
        return {
            name[len(key) + 1 :]: _file_info(entry)
            for name, entry in found.items()
            if name.startswith(f"{key}/") and not name.endswith("/")  # a console's folder marker
        }

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> Sequence[bytes]:
        """Fetch each (key, start, end), many at once. One past its object's end is cut short."""
        found: list[Any] = [None if end > start else b"" for _, start, end in ranges]

        def fetch_the_rest() -> None:
            wanted = [at for at, data in enumerate(found) if not isinstance(data, bytes)]
            columns = map(list, zip(*(ranges[at] for at in wanted), strict=True))
            results = self._system.cat_ranges(*columns, on_error="return")
            for at, result in zip(wanted, results, strict=True):
                found[at] = result
            for at, result in zip(wanted, results, strict=True):
                if isinstance(result, FileNotFoundError):
                    raise self._missing(ranges[at][0])
                if isinstance(result, BaseException):
                    raise result

        if None in found:
            self._request(ranges[0][0], fetch_the_rest)
        return found

    def write_if(self, key: str, data: bytes, tag: str | None) -> bool:
        """Write an object if it still has this tag, or with None if there is none."""
        condition = {}
        if self.has_conditions:
            _require_conditions()
            condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        try:
            self.call("pipe_file", key, data, **condition)
        except _PreconditionError:
            return bytes(self.call("cat_file", key)) == data  # ours, resent after a lost answer
        except FileNotFoundError:
            if "IfMatch" not in condition:
                raise
            return False
        return True

    def _request(self, key: str, request: Callable[[], _Result]) -> _Result:
        """Make a request, and repeat it with growing pauses while it fails for a passing reason."""
        deadline = time.monotonic() + _RETRY_SECONDS
        pause = 0.1
        while True:
            try:
                result = request()
            except FileNotFoundError as error:
                self.has_answered = True
                raise error if error.filename else self._missing(key) from None
            except Exception as error:  # each back end and HTTP library has its own types
                self.has_answered |= _status_of(error)[0] is not None
                may_retry = self.has_answered and time.monotonic() < deadline
                if not (may_retry and _is_transient(error)) or interrupted.is_set():
                    raise self._explained(key, error) from error
                if pause == 0.1:
                    logging.getLogger("voxmill").info(f"Trying again: {error}")
                interrupted.wait(random.SystemRandom().uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self.has_answered = True
                return result

    def _missing(self, key: str) -> FileNotFoundError:
        return FileNotFoundError(2, "No such object or bucket", f"{self._protocol}://{key}")

    def _explained(self, key: str, error: Exception) -> Exception:
        if _status_of(error)[0] == _PRECONDITION_FAILED:
            return _PreconditionError()
        url = f"{self._protocol}://{key}"
        said = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            return DeniedError(
                f"Access to {url} is refused ({said}). Check the keys, such as AWS_ACCESS_KEY_ID "
                "or AWS_PROFILE, and what they allow."
            )
        return StorageError(
            f"Cannot reach {url} ({said}). Check the network and the endpoint, such as "
            "AWS_ENDPOINT_URL, and try again."
        )


def _file_info(entry: dict[str, Any]) -> FileInfo | None:
    if entry["type"] == "directory":
        return None
    when = next(filter(None, map(entry.get, _TIMES)), None)
    tag = entry.get("ETag") or entry.get("etag") or str(when)
    return FileInfo(entry["size"], _seconds(when), tag)


def _seconds(when: Any) -> float:
    with suppress(TypeError, ValueError):
        when = datetime.fromisoformat(when) if isinstance(when, str) else when
        if isinstance(when, datetime):
            return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        return float(when)
    return math.inf


def _require_conditions() -> None:
    version = require("botocore", "s3").__version__
    if tuple(map(int, re.findall("[0-9]+", version))) < _LEAST_BOTOCORE:
        raise UsageError(
            f"botocore {version} cannot make the conditional writes that keep a store's writers "
            "apart. To write to S3, run: pip install 'aiobotocore>=2.16'"
        )


def _status_of(error: BaseException) -> tuple[int | None, str | None]:
    """Return the HTTP status and S3's code, if the server answered."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    if not isinstance(response, dict):
        return None, None
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status, response.get("Error", {}).get("Code")


def _is_transient(error: Exception) -> bool:
    status, code = _status_of(error)
    if status is not None:
        return status in _TRANSIENT or code in _TRANSIENT_CODES
    kinds = " ".join(kind.__name__ for kind in type(error.__cause__ or error).__mro__)
    return any(word in kinds for word in ("Connect", "Timeout", "HTTPClient", "Payload", "Read"))
