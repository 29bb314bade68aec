"""Paths on a disk (`Path`) and in object storage (`RemotePath`). `as_path` makes either."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import unquote

from voxmill._base.arrays import Bytes
from voxmill._base.errors import UnlistedError, UsageError
from voxmill._storage.clouds import VARIABLES
from voxmill._storage.object_store import S3, Azure, FileInfo, Google, Memory, Service
from voxmill._storage.web import Hub, Web

PathLike = str | os.PathLike[str]

_SERVICES: dict[str, type[Service]] = {
    "s3": S3,
    "gs": Google,
    "az": Azure,
    "memory": Memory,
    "https": Web,
    "http": Web,
    "hf": Hub,
}
_SYNONYMS = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
# One slash is enough, since pathlib turns s3://bucket into s3:/bucket.
_URL = re.compile(rf"({'|'.join([*_SERVICES, *_SYNONYMS])}):[/\\]+(.*)", re.DOTALL)
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
_MOST_EXPANDED = 10**6
_OTHER_URL = re.compile(r"([a-z][a-z0-9+]+)://")
_BLOCK = 2**22  # bytes that an open file fetches at once

_connections: dict[tuple[Any, ...], Service] = {}


@dataclass(frozen=True, order=True)
class RemotePath:
    """An object or a folder of them, with the methods of `Path` that make sense for both."""

    protocol: str
    key: str  # which starts with the bucket

    def __fspath__(self) -> str:
        return f"{self.protocol}://{self.key}"

    __str__ = as_posix = __fspath__

    def __repr__(self) -> str:
        return repr(str(self))

    def __truediv__(self, other: PathLike) -> "AnyPath":
        name = other.as_posix() if isinstance(other, Path) else os.fspath(other)
        return as_path(name if name.startswith("/") or is_url(name) else f"{self}/{name}")

    @property
    def service(self) -> Service:
        """The connection that the environment configures."""
        key = (self.protocol, *map(os.environ.get, VARIABLES.get(self.protocol, ())))
        if key not in _connections:
            _connections.setdefault(key, _SERVICES[self.protocol](self.protocol))
        return _connections[key]

    @property
    def bucket(self) -> str:
        return self.service.split(self.key)[0]

    @property
    def is_on_web(self) -> bool:
        """Whether it is at an http:// or https:// address, where nothing can be listed."""
        return self.protocol in ("http", "https")

    @property
    def parts(self) -> tuple[str, ...]:
        return f"{self.protocol}://", *self.key.split("/")

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.protocol, self.key.rpartition("/")[0] or self.key)

    @property
    def parents(self) -> tuple["RemotePath", ...]:
        return (self.parent, *self.parent.parents) if "/" in self.key else ()

    def with_name(self, name: str) -> "AnyPath":
        return self.parent / name

    def absolute(self) -> "RemotePath":
        return self

    resolve = absolute

    def is_relative_to(self, other: object) -> bool:
        return other == self or other in self.parents

    def relative_to(self, other: "AnyPath") -> PurePosixPath:
        if not isinstance(other, RemotePath) or other.protocol != self.protocol:
            raise ValueError(f"{self} is not below {other}")
        return PurePosixPath(self.key).relative_to(other.key)

    def info(self) -> FileInfo | None:
        """Describe the object, or return None if this is a folder or nothing."""
        with suppress(FileNotFoundError):
            return self.service.info(self.key)
        return None

    def exists(self) -> bool:
        return self.info() is not None or self.service.is_folder(self.key)

    def is_file(self) -> bool:
        with self._unlisted_as_absent():
            return self.info() is not None
        return False

    def is_dir(self) -> bool:
        with self._unlisted_as_absent():
            return self.info() is None and self.service.is_folder(self.key)
        return False

    @contextmanager
    def _unlisted_as_absent(self) -> Iterator[None]:
        """Keys that read a bucket and may not list it are refused whatever is not there."""
        try:
            yield
        except UnlistedError:
            if self.bucket not in self.service.readable or not is_unlisted(self.parent):
                raise

    def read_bytes(self) -> bytes:
        return self.service.read(self.key)

    def read_range(self, start: int, end: int) -> bytes:
        return bytes(self.service.read_ranges([(self.key, start, end)])[0])

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        service, size = self.service, self.service.info(self.key).size
        whole = cache(lambda: memoryview(self.read_bytes()))

        def read_range(start: int, end: int) -> Bytes:
            if size <= _BLOCK:  # which a server without ranges can give too
                return whole()[start:end]
            return service.read_ranges([(self.key, start, end)])[0]

        return io.BufferedReader(RangeFile(read_range, size), _BLOCK)

    def download(self, local_file: Path) -> None:
        """Copy the object into a local file, which a failure may leave unfinished."""
        self.service.download(self.key, local_file)

    def write_bytes(self, data: Bytes) -> None:
        """Write the object, which appears whole or not at all."""
        self.service.write(self.key, data)

    def upload(self, local_file: Path) -> None:
        """Write the object from a local file of any size. It appears whole or not at all."""
        self.service.write(self.key, local_file)

    def write_if(self, data: bytes, seen: FileInfo | None) -> bool:
        """Write the object if it is still as `info` described it, and say whether it was."""
        return self.service.write_if(self.key, data, None if seen is None else seen.tag)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError):
            self.service.remove(self.key)

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: a folder exists just as long as there are objects in it."""

    rmdir = mkdir


AnyPath = Path | RemotePath
ROOT_KEY = b"voxmill.corpus_root"  # in a table's metadata: the folder where its paths start


class RangeFile(io.RawIOBase):
    """A seekable file of `size` bytes, which come from `read_range(start, end)`."""

    def __init__(self, read_range: Callable[[int, int], bytes | memoryview], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_range(self._position, min(self._size, self._position + len(buffer)))
        memoryview(buffer)[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))


def is_url(path: PathLike) -> bool:
    return isinstance(path, RemotePath) or bool(_URL.match(os.fspath(path)))


def is_unlisted(folder: AnyPath) -> bool:
    """Say whether a folder is on a web server, or in a bucket that these keys may not list."""
    return isinstance(folder, RemotePath) and folder.service.is_unlisted(folder.key)


def as_path(path: PathLike) -> AnyPath:
    """Return a `Path`, or for a URL a `RemotePath`."""
    text = os.fspath(path)
    if url := _URL.match(text):
        key = posixpath.normpath(f"/{url[2]}").lstrip("/")
        return RemotePath(_SYNONYMS.get(url[1], url[1]), key)
    if other := _OTHER_URL.match(text):
        if other[1] == "file":
            return Path(unquote(text[other.end() :]))
        raise UsageError(f"voxmill cannot use {text}. Give a path, or a URL such as s3://bucket/x.")
    return Path(text)


def expand_braces(path: PathLike) -> list[AnyPath]:
    """Return the paths that WebDataset's a-{00..11}.tar or {a,b}.tar stands for.

    A path on a disk that exists, braces and all, stands for itself.
    """
    texts = [os.fspath(path)]
    if not is_url(path) and os.path.lexists(path):
        return [as_path(path)]
    for found in reversed(list(_BRACES.finditer(texts[0]))):
        first, last, listed = found.groups()
        count = listed.count(",") + 1 if listed else abs(int(last) - int(first)) + 1
        if count * len(texts) > _MOST_EXPANDED:
            raise UsageError(f"{as_path(path)} names over a million files. Check its braces.")
        if listed:
            choices = listed.split(",")
        else:
            is_padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
            width = max(len(first), len(last)) if is_padded else 0
            step = 1 if int(first) <= int(last) else -1
            choices = [f"{n:0{width}}" for n in range(int(first), int(last) + step, step)]
        texts = [t[: found.start()] + each + t[found.end() :] for each in choices for t in texts]
    return [as_path(text) for text in texts]


def local_path(path: PathLike, what: str) -> Path:
    """Return a path on a disk, and refuse a URL. `what` starts the refusal, as in "An export"."""
    found = as_path(path)
    if isinstance(found, RemotePath):
        raise UsageError(
            f"{what} must be on a disk, but {found} is in object storage. Name a local path, "
            "and copy the files."
        )
    return found


def joined(root: PathLike, name: str) -> str:
    """Return `root / name` as a string. pathlib is too slow for millions of names."""
    return name if ":" in name and is_url(name) else os.path.join(root, name)  # noqa: PTH118


def real_root(root: AnyPath) -> str:
    """Return a folder's absolute path with links resolved, or its URL."""
    return str(root) if is_url(root) else Path(os.path.realpath(root)).as_posix()


def whole_path(root: str, path: str) -> str:
    """Return where a path leads from a `real_root`."""
    whole = joined(root, path)
    return whole if is_url(whole) else posixpath.normpath(whole.replace(os.sep, "/"))
