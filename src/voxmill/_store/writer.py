"""Taking a store's folder for writing, and committing a version to it."""

import logging
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from errno import EACCES, EROFS
from pathlib import Path
from typing import Literal

import msgspec

from voxmill._base.errors import DataError, StorageError, UsageError
from voxmill._base.hashing import fingerprint
from voxmill._storage.folders import list_files
from voxmill._storage.locks import Hold, locked, locks_reach_everyone
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._storage.writing import is_vacant, remove_leftovers, sync, write_atomically
from voxmill._store.fitted import (
    aligners_passed_on,
    classes_and_aligners_in,
    classes_passed_on,
    fitted_in,
    passed_on,
)
from voxmill._store.hash_cache import HashCache
from voxmill._store.manifest import LOCK, MANIFEST, RUNNING, Manifest, is_store

Role = Literal["writing", "cleaning"]

_ABANDONED = 24 * 3600  # seconds after which a temporary file is surely no live writer's
_RENEWAL = 20.0  # seconds between heartbeats
_SILENCE = 300.0  # seconds without one, after which a process is taken for dead

_log = logging.getLogger("voxmill")
_own_heartbeats: set[str] = set()  # their names


class StoreWriter:
    """The right to write to a store, which `open_writer` gives.

    `others` are the heartbeat files of the processes that write to it in spite of the lock. It
    `sees_all` if no process anywhere can hold a lock in the store without its knowing.
    """

    def __init__(self, folder: AnyPath, hold: Hold, others: list[AnyPath]) -> None:
        self.folder, self.hold, self.others = folder, hold, others
        self.hash_cache = HashCache(folder)
        self.sees_all = hold.real and not others and locks_reach_everyone(folder / LOCK)

    def commit(self, manifest: Manifest) -> Manifest:
        """Make this the store's version. Every file that it names must be on the disk already."""
        fitted = passed_on(fitted_in(self.folder) or (), manifest)
        classes, aligners = classes_and_aligners_in(self.folder)
        manifest = manifest.sealed(
            fitted, classes_passed_on(classes, manifest), aligners_passed_on(aligners, manifest)
        )
        data = msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
        path, copy = self.folder / MANIFEST, manifest.copy_in(self.folder)
        is_current = path.is_file() and path.read_bytes() == data
        # Versions go by their copies' times, so one that returns must become the latest.
        must_rewrite = isinstance(copy, RemotePath) and not is_current
        if must_rewrite or not copy.is_file() or copy.read_bytes() != data:
            write_atomically(copy, data, durable=True)
        elif not is_current:
            os.utime(copy)  # a new file would not have the old one's pins
        if is_current:
            return manifest
        if not isinstance(path, RemotePath):
            write_atomically(path, data, durable=True)
            return manifest
        # Whoever takes the lease over does so before they commit, so one of these two will fail.
        info = path.info()
        self.hold.confirm()
        if not path.write_if(data, info):
            raise StorageError(f"Another process has just changed {self.folder}. Run again.")
        return manifest


@contextmanager
def open_writer(
    folder: AnyPath,
    corpus_folders: Iterable[AnyPath] = (),
    *,
    shared: bool = False,
    role: Role = "writing",
) -> Iterator[StoreWriter]:
    """Make or find the store's folder, and be the only one who writes to it.

    Writers that are `shared` work side by side. They write shards, and do not commit.
    """
    for path in sorted(corpus_folders, key=str):
        if path.resolve() in (folder.resolve(), *folder.resolve().parents) and path.is_dir():
            raise UsageError(
                f"The store {folder} would be inside the corpus {path}, and voxmill never writes "
                "into a corpus. Choose a folder outside it."
            )
    try:
        if not is_store(folder):
            _make(folder)
        waiting = f"Another process is preparing {folder}. Waiting for it."
        with (
            locked(folder / LOCK, shared=shared, on_wait=lambda: _log.warning(waiting)) as hold,
            _announced(folder.absolute(), role) as others,
        ):
            writer = StoreWriter(folder.absolute(), hold, others)  # workers may start elsewhere
            remove_leftovers(folder, older_than=0 if writer.sees_all and not shared else _ABANDONED)
            yield writer
    except OSError as error:
        hint = " To read it as it is, use voxmill.open." if error.errno in (EROFS, EACCES) else ""
        raise DataError(
            f"Cannot write the store {folder}: {error.strerror or error}. Fix that and run again; "
            f"the work that is done is kept.{hint}"
        ) from error


def _make(folder: AnyPath) -> None:
    if not is_vacant(folder) and not is_store(folder):  # another process may have just made it
        what = "is not empty and is not a voxmill store" if folder.is_dir() else "is a file"
        raise UsageError(f"{folder} {what}. Choose a new or empty folder for the store.")
    if not isinstance(folder, RemotePath):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).touch()
        sync(folder)  # or after a power cut, its files might not be known for a store's


@contextmanager
def _announced(store: AnyPath, role: Role) -> Iterator[list[AnyPath]]:
    """Keep a heartbeat in a store, and yield the others'. A writer waits for `clean`.

    A *heartbeat* is an empty file, named after a role, machine and process, and renewed while that
    runs. Locks may not reach from machine to machine, but files do. Each process writes its own
    before it looks for others', so of any two at least one sees the other.
    """
    if isinstance(store, RemotePath):
        yield []  # its lease reaches everyone
        return
    own = store / RUNNING / f"{role}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    finished = threading.Event()

    def keep() -> None:
        while not finished.wait(_RENEWAL):
            with suppress(OSError):
                own.touch()

    thread = threading.Thread(target=keep, name="voxmill-presence", daemon=True)
    _own_heartbeats.add(own.name)
    thread.start()
    try:
        with suppress(OSError):  # a full disk must still be cleaned
            own.parent.mkdir(exist_ok=True)
            own.touch()
        if role == "writing" and (cleaning := _others(own, "cleaning")):
            _log.warning(f"Waiting for `voxmill clean` ({cleaning[0]}).")
            while _others(own, "cleaning"):
                time.sleep(_RENEWAL / 20)
        yield _others(own)
    finally:
        finished.set()
        thread.join()
        _own_heartbeats.discard(own.name)
        with suppress(OSError):
            own.unlink()


def _others(heartbeat: AnyPath, role: Role | None = None) -> list[AnyPath]:
    """Return the other live heartbeats, by the server's own clock, and remove the dead ones."""
    live = []
    files = list_files(heartbeat.parent)
    own = files.pop(heartbeat.name, None)
    for name, info in files.items():
        if name.startswith(role or ("writing-", "cleaning-")):
            if (own and own.modified - info.modified > _SILENCE) or _has_ended(name):
                with suppress(OSError):
                    (heartbeat.parent / name).unlink()
            else:
                live.append(heartbeat.parent / name)
    return live


def _machine() -> str:
    """Name the processes whose numbers mean the same as ours. A container has its own."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return fingerprint(parts)


def _has_ended(name: str) -> bool:
    """Say whether a heartbeat is of a process on this machine that is known to be gone."""
    match name.split("-"):
        case [_, machine, number, _] if machine == _machine() and number.isdecimal():
            if int(number) == os.getpid():
                return name not in _own_heartbeats
            try:
                if sys.platform != "win32":  # where any signal ends the process
                    os.kill(int(number), 0)
            except OSError as error:
                return isinstance(error, ProcessLookupError)
    return False
