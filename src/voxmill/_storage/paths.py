"""Paths on a disk (`Path`) and in object storage (`RemotePath`). `as_path` makes either."""

import errno
import io
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import unquote

from voxmill._base.errors import UsageError
from voxmill._storage.object_store import FileInfo, Service, service

PathLike = str | os.PathLike[str]

_PROTOCOLS = ("s3", "gs", "az", "memory")
_SYNONYMS = {"s3a": "s3", "gcs": "gs", "abfs": "az"}
# One slash is enough, since pathlib turns s3://bucket into s3:/bucket.
_URL = re.compile(rf"({'|'.join([*_PROTOCOLS, *_SYNONYMS])}):[/\\]+(.*)", re.DOTALL)
_OTHER_URL = re.compile(r"([a-z][a-z0-9+]+)://")
_BLOCK = 2**22  # bytes that an open file fetches at once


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
        return service(self.protocol)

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
        with suppress(FileNotFoundError):
            self.service.info(self.key)
            return True
        return False

    def is_file(self) -> bool:
        return self.info() is not None

    def is_dir(self) -> bool:
        with suppress(FileNotFoundError):
            return self.service.info(self.key) is None
        return False

    def read_bytes(self) -> bytes:
        return bytes(self.service.call("cat_file", self.key))

    def read_range(self, start: int, end: int) -> bytes:
        return self.service.read_ranges([(self.key, start, end)])[0]

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        info = self.service.info(self.key)
        if info is None:
            raise IsADirectoryError(errno.EISDIR, "Is a folder", str(self))
        return io.BufferedReader(RangeFile(self.read_range, info.size), _BLOCK)

    def write_bytes(self, data: bytes) -> None:
        """Write the object, which appears whole or not at all."""
        self.service.call("pipe_file", self.key, data)

    def write_if(self, data: bytes, seen: FileInfo | None) -> bool:
        """Write the object if it is still as `info` described it, and say whether it was."""
        return self.service.write_if(self.key, data, None if seen is None else seen.tag)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError):
            self.service.call("rm_file", self.key)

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
