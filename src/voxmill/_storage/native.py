"""Calling obstore: in a process that was forked, and without making Ctrl-C wait for it."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from queue import SimpleQueue
from typing import Any, TypeVar

from voxmill._base.process import interrupted

_EXTENSION = "obstore._obstore"
_GLANCE = 0.2  # seconds between looks at whether the command was interrupted
_GRACE = 2.0  # seconds that a request then still has, so that a run can tidy up

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class _Process:
    """What a forked child must not take over from its parent."""

    def __init__(self, *, is_forked: bool) -> None:
        self.needs_copy = is_forked and _EXTENSION in sys.modules
        self.lock = threading.Lock()
        self.library: Any = None
        self.pools: dict[str, _Pool] = {}


_process = _Process(is_forked=False)


def _after_fork() -> None:
    global _process
    _process = _Process(is_forked=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def library() -> Any:
    """Return obstore's extension module, with threads that belong to this process.

    obstore starts its threads once, and a fork leaves them behind. A child that calls it anyway
    waits for ever, and crashes its parent, whose queue of events it shares. So a child loads a copy
    of the extension's file, which the system takes for another library.
    """
    with _process.lock:
        if _process.library is None:
            original = import_module(_EXTENSION)
            _process.library = _copy_of(original) if _process.needs_copy else original
        return _process.library


def _copy_of(original: Any) -> Any:
    with ExitStack() as stack:
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):  # noqa: PTH112
            # It stays open, so that no later copy has its name. /tmp may forbid running code.
            path = f"/proc/self/fd/{os.memfd_create('obstore')}"
        else:
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/obstore.so"
        shutil.copyfile(original.__file__, path)
        loader = type(original.__loader__)(_EXTENSION, path)
        spec = spec_from_file_location(_EXTENSION, path, loader=loader)
        assert spec is not None
        known = {name: each for name, each in sys.modules.copy().items() if "obstore" in name}
        stack.callback(sys.modules.update, known)  # the copy enters its submodules there
        copy = module_from_spec(spec)
        loader.exec_module(copy)
        return copy


class _Pool:
    """Threads that start as they are needed. Unlike an executor's, they do not hold up an exit."""

    def __init__(self, most: int) -> None:
        self._jobs: SimpleQueue[tuple[_Batch, int]] = SimpleQueue()
        self._lock = threading.Lock()
        self._most, self._threads, self._unfinished = most, 0, 0

    def start(self, batch: "_Batch") -> None:
        with self._lock:
            self._unfinished += batch.left
            while self._threads < min(self._most, self._unfinished):
                threading.Thread(target=self._work, name="obstore-request", daemon=True).start()
                self._threads += 1
        for at in range(len(batch.tasks)):
            self._jobs.put((batch, at))

    def _work(self) -> None:
        while True:
            batch, at = self._jobs.get()
            try:
                if batch.is_wanted:
                    batch.results[at] = batch.work(batch.tasks[at])
            except BaseException as error:  # a panic in Rust is no Exception
                batch.error, batch.is_wanted = batch.error or error, False
            with self._lock:
                self._unfinished -= 1
                batch.left -= 1
                if not batch.left or batch.error:
                    batch.ended.set()
            del batch


class _Batch:
    """Tasks that one caller waits for."""

    def __init__(self, work: Callable[[Any], Any], tasks: Sequence[Any]) -> None:
        self.work, self.tasks, self.left = work, tasks, len(tasks)
        self.results: list[Any] = [None] * len(tasks)
        self.error: BaseException | None = None
        self.is_wanted = True
        self.ended = threading.Event()


def run_aside(
    work: Callable[[_Task, Callable[[], bool]], _Result],
    tasks: Sequence[_Task],
    *,
    pool: str,
    threads: int,
    is_patient: bool = False,
) -> list[_Result]:
    """Run tasks on a pool's threads, since a thread that is inside obstore hears no signal.

    `work` gets a task, and a function that says whether its result is still wanted. Raises the
    first error, or InterruptedError soon after the command is interrupted, unless `is_patient`.
    """
    if not tasks:
        return []
    wanted = [True]
    batch = _Batch(lambda task: work(task, lambda: wanted[0]), tasks)
    pools = _process.pools
    try:
        (pools.get(pool) or pools.setdefault(pool, _Pool(threads))).start(batch)
        grace = _GRACE
        while not batch.ended.wait(_GLANCE):
            if interrupted.is_set() and not is_patient and (grace := grace - _GLANCE) < 0:
                raise InterruptedError
    finally:
        batch.is_wanted = wanted[0] = False
    if batch.error:
        raise batch.error
    return batch.results
