"""Paths that may be in object storage."""

import io
import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import unquote

from voxmill._base.errors import UsageError
from voxmill._storage.object_store import Facts, Service, service

PathLike = str | os.PathLike[str]

_PROTOCOLS = ("s3", "gs", "az", "memory")
_SYNONYMS = {"s3a": "s3", "gcs": "gs", "abfs": "az"}
# pathlib leaves one slash of the two.
_URL = re.compile(rf"({'|'.join([*_PROTOCOLS, *_SYNONYMS])}):[/\\]+(.*)", re.DOTALL)
_OTHER_URL = re.compile(r"([a-z][a-z0-9+]+)://")
_BLOCK = 2**22  # bytes that an open file fetches at once


def is_url(path: PathLike) -> bool:
    return isinstance(path, RemotePath) or bool(_URL.match(os.fspath(path)))


def as_path(path: PathLike) -> "AnyPath":
    """Return a `Path`, or for a URL a `RemotePath`."""
    text = os.fspath(path)
    if url := _URL.match(text):
        return RemotePath(_SYNONYMS.get(url[1], url[1]), _tidy(url[2]))
    if other := _OTHER_URL.match(text):
        if other[1] == "file":
            return Path(unquote(text[other.end() :]))
        raise UsageError(f"voxmill cannot use {text}. Give a path, or a URL such as s3://bucket/x.")
    return Path(text)


def joined(root: PathLike, name: str) -> str:
    """Return a name's whole path. This is for millions, for which pathlib is slow."""
    return name if ":" in name and is_url(name) else os.path.join(root, name)  # noqa: PTH118


def _tidy(key: str) -> str:
    return posixpath.normpath(f"/{key}").lstrip("/")


@dataclass(frozen=True, order=True)
class RemotePath:
    """An object or a folder of them, with the methods of `Path` that corpora and stores use."""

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

    def relative_to(self, other: "RemotePath") -> PurePosixPath:
        return PurePosixPath(self.key).relative_to(other.key)

    def facts(self) -> Facts | None:
        """Describe it, if it is an object."""
        with suppress(FileNotFoundError):
            return self.service.facts(self.key)
        return None

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            self.service.facts(self.key)
            return True
        return False

    def is_file(self) -> bool:
        return self.facts() is not None

    def is_dir(self) -> bool:
        with suppress(FileNotFoundError):
            return self.service.facts(self.key) is None
        return False

    def read_bytes(self) -> bytes:
        return self.service.read(self.key)

    def open(self, mode: str = "rb") -> BinaryIO:
        facts = self.service.facts(self.key)
        if facts is None:
            raise IsADirectoryError(21, "Is a folder", str(self))
        return io.BufferedReader(_Reader(self, facts.size), _BLOCK)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError):
            self.service.remove(self.key)


AnyPath = Path | RemotePath  # on a disk, or in object storage


class _Reader(io.RawIOBase):
    def __init__(self, path: RemotePath, size: int) -> None:
        self._path, self._size, self._at = path, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._at + len(buffer))
        (data,) = self._path.service.read_ranges([(self._path.key, self._at, end)])
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._at)) or b""
