"""Every committed version's manifest, and the pins by which readers keep theirs from `clean`."""

import os
import weakref
from contextlib import suppress
from typing import NamedTuple

from voxmill._base.errors import DataError
from voxmill._storage.folders import list_files
from voxmill._storage.locks import try_lock
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.writing import write_atomically
from voxmill._store.manifest import VERSIONS, Manifest, decode_manifest

_MOST_PINS = 200  # each takes a descriptor, of which macOS allows a process 256


class Version(NamedTuple):
    """The copy of a committed manifest."""

    path: AnyPath
    committed: float  # in seconds since 1970
    manifest: Manifest | None  # none if it is damaged


def record_version(folder: AnyPath, manifest: Manifest, data: bytes, *, renew: bool) -> None:
    """Keep a copy of a manifest. With `renew`, one that is there becomes the latest."""
    path = _path(folder, manifest)
    if not path.is_file() or path.read_bytes() != data or (renew and isinstance(path, RemotePath)):
        write_atomically(path, data, durable=True)
    elif renew:
        os.utime(path)  # a new file would not have the old one's pins


def list_versions(folder: AnyPath) -> list[Version]:
    """Return the versions that have not been cleaned away, oldest first."""
    versions = []
    for name, info in list_files(folder / VERSIONS).items():
        if name.endswith(".json"):
            path = folder / VERSIONS / name
            manifest = None
            with suppress(DataError):
                manifest = decode_manifest(path.read_bytes(), path)
            versions.append(Version(path, info.modified, manifest))
    return sorted(versions, key=lambda version: version.committed)


class Pin:
    """A shared lock on a version's file, for as long as this object lives."""

    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, descriptor).atexit = False


_pins = weakref.WeakValueDictionary[tuple[int, int], Pin]()


def can_pin(folder: AnyPath) -> bool:
    return not isinstance(folder, RemotePath) and os.name == "posix"


def pin(folder: AnyPath, manifest: Manifest) -> Pin | None:
    """Return a pin, unless the version has gone or the store's file system allows none."""
    path = _path(folder, manifest)
    if not can_pin(folder):
        return None
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        new = Pin(descriptor)
        status = os.fstat(descriptor)
        key = status.st_dev, status.st_ino
        if held := _pins.get(key):
            return held
        if len(_pins) < _MOST_PINS and try_lock(descriptor, shared=True) and path.exists():
            return _pins.setdefault(key, new)
    return None


def remove_unless_pinned(version: Version) -> bool:
    """Say whether a version was removed."""
    if isinstance(version.path, RemotePath) or not can_pin(version.path):
        version.path.unlink(missing_ok=True)
        return True
    with version.path.open("r+b") as file:
        if try_lock(file.fileno(), shared=False) is False:
            return False
        version.path.unlink()
    return True


def _path(folder: AnyPath, manifest: Manifest) -> AnyPath:
    return folder / VERSIONS / f"{manifest.checksum}.json"
