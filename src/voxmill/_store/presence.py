"""Who is writing to a store, told by files, since locks may not reach from machine to machine.

Each process shows itself before it looks for others, so of any two at least one sees the other.
"""

import logging
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from voxmill._base.errors import StorageError
from voxmill._base.hashing import fingerprint
from voxmill._storage.files import list_files
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._store.manifest import RUNNING

Role = Literal["writing", "cleaning"]

_RENEWAL = 20.0  # seconds
_SILENCE = 300.0  # seconds without renewal, after which a process is taken for dead

_own: set[str] = set()  # the names of this process's marks


class _Presence:
    """A *mark* is an empty file, named after its role, machine and process."""

    def __init__(self, store: AnyPath, role: Role) -> None:
        self.mark = store / RUNNING / f"{role}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"

    def renew(self) -> None:
        if isinstance(self.mark, RemotePath):
            self.mark.service.write(self.mark.key, b"")
        else:
            self.mark.touch()

    def others(self, role: Role | None = None) -> list[AnyPath]:
        """Return the marks of live processes, by the server's own clock, and remove the rest."""
        marks, live = list_files(self.mark.parent), []
        own = marks.pop(self.mark.name, None)
        for name, facts in marks.items():
            if name.startswith(role or ("writing-", "cleaning-")):
                if (own and own.modified - facts.modified > _SILENCE) or _has_ended(name):
                    with suppress(OSError):
                        (self.mark.parent / name).unlink()
                else:
                    live.append(self.mark.parent / name)
        return live


@contextmanager
def present(store: AnyPath, role: Role) -> Iterator[list[AnyPath]]:
    """Keep a fresh mark in a store, and yield the others' marks. A writer waits for `clean`."""
    if isinstance(store, RemotePath) and store.service.has_conditions:
        yield []  # its lease reaches everyone
        return
    presence, finished = _Presence(store, role), threading.Event()

    def keep() -> None:
        while not finished.wait(_RENEWAL):
            with suppress(OSError, StorageError):
                presence.renew()

    thread = threading.Thread(target=keep, name="voxmill-presence", daemon=True)
    _own.add(presence.mark.name)
    thread.start()
    try:
        with suppress(OSError):  # a full disk must still be cleaned
            if not isinstance(store, RemotePath):
                presence.mark.parent.mkdir(exist_ok=True)
            presence.renew()
        if role == "writing" and (cleaning := presence.others("cleaning")):
            logging.getLogger("voxmill").warning(f"Waiting for `voxmill clean` ({cleaning[0]}).")
            while presence.others("cleaning"):
                time.sleep(_RENEWAL / 20)
        yield presence.others()
    finally:
        finished.set()
        thread.join()
        _own.discard(presence.mark.name)
        with suppress(OSError, StorageError):
            presence.mark.unlink()


def _machine() -> str:
    """Name the processes whose numbers mean the same as ours. A container has its own."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return fingerprint(parts)


def _has_ended(name: str) -> bool:
    """Say whether a mark is of a process on this machine that is known to be gone."""
    match name.split("-"):
        case [_, machine, number, _] if machine == _machine() and number.isdecimal():
            if int(number) == os.getpid():
                return name not in _own
            try:
                if sys.platform != "win32":  # where any signal ends the process
                    os.kill(int(number), 0)
            except OSError as error:
                return isinstance(error, ProcessLookupError)
    return False
