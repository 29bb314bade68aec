"""Workers that each hold a share of a Ray cluster's GPUs for a whole run.

Ray's own pool takes a fixed set of live actors, and loses the task of one that dies. Here a thread
looks after each actor: it waits for a GPU, hands over tasks, and starts another after a loss.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from voxmill._base.errors import UsageError, VoxmillError, describe_error

_ATTEMPTS = 4  # at a task, as Ray gives one of its own; and at starting an actor
_LOOK = 0.2  # seconds between a waiting thread's looks around
_QUIET = 20.0  # seconds for which GPUs that the cluster has are waited for in silence
_REMINDER = 120.0  # seconds between warnings
_PATIENCE = 900.0  # seconds in which a cluster with no GPU may grow one

_log = logging.getLogger("voxmill")


class _Actor:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


@dataclass
class _Call:
    arguments: tuple[Any, ...]  # a function, and its own
    future: Future[Any] = field(default_factory=Future)
    attempts: int = 0


class GpuWorkers:
    """Actors with so many `gpus` each, which make one call at a time.

    There are as many as there have been unfinished calls, and those for which there is no GPU
    make the cluster grow. They claim no core, or they could keep a run's other jobs from any.
    """

    def __init__(self, ray: Any, gpus: float) -> None:
        self._ray, self.gpus = ray, gpus
        self._actor = ray.remote(num_cpus=0, num_gpus=gpus)(_Actor)
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._unfinished: list[Future[Any]] = []
        self._threads: list[threading.Thread] = []
        self._ready: set[threading.Thread] = set()  # those whose actors have their GPUs
        self._closed, self._watching = threading.Event(), threading.Lock()
        self._served_at, self._warned_at = time.monotonic(), -math.inf

    def places(self) -> int:
        """Count the workers that the cluster has GPUs for. A fraction lies within one GPU."""
        counts = [node["Resources"].get("GPU", 0) for node in self._ray.nodes() if node["Alive"]]
        if self.gpus < 1:
            return int(sum(counts)) * int(1 / self.gpus + 1e-9)
        return sum(int(count // self.gpus) for count in counts)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Have a worker call a function. Ray's own error is raised if each attempt loses one."""
        self._calls.put(call := _Call((function, *arguments)))
        self._unfinished = [each for each in (*self._unfinished, call.future) if not each.done()]
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < len(self._unfinished):
            thread = threading.Thread(target=self._look_after, name="voxmill-gpu", daemon=True)
            self._threads.append(thread)
            thread.start()
        return call.future

    def cancel(self) -> None:
        """Drop the calls that have not begun."""
        self._fail_waiting(VoxmillError("The run was stopped."))

    def close(self) -> None:
        """Give the GPUs back."""
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def _look_after(self) -> None:
        failed_starts = 0
        try:
            while not self._closed.is_set():
                actor = self._actor.remote()
                try:
                    self._result(actor.call.remote(int), self._watch)
                    failed_starts = 0
                    self._ready.add(threading.current_thread())
                    self._serve(actor)
                except self._ray.exceptions.RayActorError as error:
                    if (failed_starts := failed_starts + 1) == _ATTEMPTS:
                        raise VoxmillError(
                            f"Ray cannot start a worker on a GPU: {describe_error(error)}. Check "
                            "that every node with one has voxmill. The work that is done is kept."
                        ) from None
                finally:
                    self._ready.discard(threading.current_thread())
                    self._ray.kill(actor)
        except BaseException as error:  # or the run would wait for ever
            self._fail_waiting(error)

    def _serve(self, actor: Any) -> None:
        """Hand calls to an actor, until it is lost."""
        lost = self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError
        while not self._closed.is_set():
            self._served_at = time.monotonic()
            try:
                call = self._calls.get(timeout=_LOOK)
            except Empty:
                continue
            call.attempts += 1
            try:
                call.future.set_result(self._result(actor.call.remote(*call.arguments)))
            except BaseException as error:
                if isinstance(error, lost) and call.attempts < _ATTEMPTS:
                    self._calls.put(call)
                else:
                    call.future.set_exception(error)
                if isinstance(error, lost):
                    self._served_at = time.monotonic()
                    return

    def _result(self, handle: Any, meanwhile: Callable[[], None] = lambda: None) -> Any:
        while not self._ray.wait([handle], timeout=_LOOK)[0]:
            if self._closed.is_set():
                raise VoxmillError("The run was stopped.")
            meanwhile()
        return self._ray.get(handle)

    def _watch(self) -> None:
        """Say so if calls wait and no worker has a GPU, and in the end give up if none could."""
        with self._watching:
            now = time.monotonic()
            if self._ready or self._calls.empty():
                self._served_at = now
                return
            waited, is_possible = now - self._served_at, self.places() > 0
            wanted = f"gpus={self.gpus:g} on one of Ray's nodes"
            limit = f"{_PATIENCE / 60:.0f} minutes"
            if not is_possible and waited > _PATIENCE:
                raise UsageError(
                    f"A feature asks for {wanted}, but none has had so many for {limit}. Add such "
                    "a node, or set the feature's gpus to 0. The work that is done is kept."
                )
            if now - self._warned_at > _REMINDER and (waited > _QUIET or not is_possible):
                self._warned_at = now
                why = "Other work may be holding them: see `ray status`"
                if not is_possible:
                    why = f"None has so many, and the cluster has {limit} to grow"
                _log.warning(f"Waiting for {wanted}. {why}.")

    def _fail_waiting(self, error: BaseException) -> None:
        with suppress(Empty):
            while True:
                self._calls.get_nowait().future.set_exception(error)
