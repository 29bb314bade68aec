"""Locks between processes: the system's on a disk, and a lease in object storage."""

import os
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from voxmill._base.errors import StorageError
from voxmill._storage.failures import without_conditions
from voxmill._storage.object_store import FileInfo
from voxmill._storage.paths import AnyPath, RemotePath

_LEASE_SECONDS = 30.0  # a lease that is not renewed for so long may be taken over
_MOUNTS = Path("/proc/self/mounts")
# The file systems that Linux keeps on a machine's own disks or in its memory.
_LOCAL = """bcachefs btrfs ecryptfs exfat ext2 ext3 ext4 f2fs fuseblk jfs ntfs3 overlay ramfs tmpfs
    vfat xfs zfs""".split()


@dataclass
class Hold:
    """A lock that this process holds. On a file system without locks, it is not `real`."""

    real: bool
    file: os.stat_result | None = None  # of the local file, if that is really locked

    def confirm(self) -> None:
        """Raise StorageError if another process has taken the lock over."""


@contextmanager
def locked(
    path: AnyPath, *, shared: bool = False, on_wait: Callable[[], None] = lambda: None
) -> Iterator[Hold]:
    """Hold the lock on a file, making the file if need be. A process that dies gives it up."""
    on_wait = cache(on_wait)  # so that it is called once
    if isinstance(path, RemotePath):
        with _leased(path, shared, on_wait) as hold:
            yield hold
        return
    with path.open("a+b") as file:
        while (taken := try_lock(file.fileno(), shared=shared)) is False:
            on_wait()
            time.sleep(0.1)
        try:
            yield Hold(bool(taken), os.fstat(file.fileno()) if taken else None)
        finally:
            if taken and sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_UN)  # a process forked meanwhile has the file too


@contextmanager
def locked_without_trace(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold the lock on a local file, and remove the file afterwards.

    Only the holder removes it. Whoever was waiting then has a file that locks nothing, and so
    starts again.
    """
    say_once = cache(on_wait)
    try:
        while True:
            with locked(path, on_wait=say_once) as hold:
                try:
                    if hold.file and not os.path.samestat(hold.file, path.stat()):
                        continue
                except FileNotFoundError:
                    continue
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        path.unlink()
    finally:
        if sys.platform == "win32":  # which removes a file only when nobody has it open
            with suppress(OSError):
                path.unlink()


def try_lock(descriptor: int, *, shared: bool) -> bool | None:
    """Say whether the lock was taken, or return None if there is no such lock here."""
    try:
        if sys.platform == "win32":
            import msvcrt

            if shared:
                return None
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        # As on some clusters. Writers then repeat each other's work, which is safe, since files
        # are named by their contents and appear in one step.
        return None
    return True


def locks_reach_everyone(held: AnyPath) -> bool:
    """Say whether a file that this process has locked shows every other process's locks too.

    A network file system may grant locks that only this machine sees. That depends on how the other
    machines mounted it, which cannot be told from here, so only a local one is believed.
    """
    if isinstance(held, RemotePath):
        return False
    if sys.platform == "win32":  # whose file servers keep the locks themselves
        return True
    with suppress(OSError):
        if _is_local(held.resolve()):
            with held.open("a+b") as again:
                return try_lock(again.fileno(), shared=False) is False
    return False


def _is_local(path: Path) -> bool:
    if not _MOUNTS.exists():  # as on macOS. A heading comes first, and -l leaves the network out
        return subprocess.run(["df", "-l", path], capture_output=True).stdout.count(b"\n") > 1
    kinds = {}  # a later mount hides an earlier one
    for _, place, kind, *_ in map(bytes.split, _MOUNTS.read_bytes().splitlines()):
        plain = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place)
        kinds[os.fsdecode(plain)] = kind.decode()
    return next((kinds[p] for p in map(str, path.parents) if p in kinds), None) in _LOCAL


@contextmanager
def _leased(path: RemotePath, shared: bool, on_wait: Callable[[], None]) -> Iterator[Hold]:
    if shared:
        if not path.is_file():
            path.write_if(b"", None)
        yield Hold(real=False)
        return
    lease = _Lease(path)
    finished = threading.Event()
    lease.take(on_wait)
    lease.try_out_conditions()

    def renew() -> None:
        with suppress(StorageError):
            while not finished.wait(_LEASE_SECONDS / 6):
                lease.confirm()

    thread = threading.Thread(target=renew, name="voxmill-lease", daemon=True)
    thread.start()
    reachable = True
    try:
        yield lease
    except StorageError:
        reachable = False  # the lease will run out
        raise
    finally:
        finished.set()
        if reachable:
            thread.join()
            with suppress(StorageError):
                lease.rewrite(b"")


class _Lease(Hold):
    """A lock in object storage: an object that is empty when free, written only conditionally.

    Its holder keeps changing it. Others time that by their own clocks, so no clocks need agree.
    """

    def __init__(self, path: RemotePath) -> None:
        super().__init__(real=True)
        self._path = path
        self._name = secrets.token_hex(8).encode()
        self._one_at_a_time = threading.Lock()

    def take(self, on_wait: Callable[[], None]) -> None:
        seen, since = "", time.monotonic()  # the holder's latest tag, and when it was first seen
        while True:
            info = self._path.info()
            if info and info.size and info.tag != seen:
                on_wait()
                seen, since = info.tag, time.monotonic()
            free = not info or not info.size or time.monotonic() - since > _LEASE_SECONDS
            if free and self._path.write_if(self._sign(), info):
                return
            time.sleep(min(1, _LEASE_SECONDS / 10))

    def try_out_conditions(self) -> None:
        """Make sure, once for each bucket, that writes whose conditions are false do fail."""
        path = self._path
        if path.bucket in path.service.proven:
            return
        for stale in (None, FileInfo(0, 0, '"0123456789abcdef0123456789abcdef"')):
            if path.write_if(self._sign(), stale):
                path.write_bytes(b"")
                raise without_conditions(path.parent, "ignores the conditions on writes")
        path.service.proven.add(path.bucket)

    def confirm(self) -> None:
        if not self.rewrite(self._sign()):
            raise StorageError(
                f"Another process took {self._path.parent} over, since this one had stalled. "
                "Run again; the work that is done is kept."
            )

    def rewrite(self, data: bytes) -> bool:
        """Change the object, if it is still ours."""
        with self._one_at_a_time:
            info = self._path.info()  # before the contents, which may then be newer but not older
            ours = info is not None and self._path.read_bytes().startswith(self._name)
            return ours and self._path.write_if(data, info)

    def _sign(self) -> bytes:
        return self._name + b" " + secrets.token_hex(8).encode()
