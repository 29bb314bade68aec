"""The executor on a Ray cluster, which runs a task again if its worker or its node is lost."""

import faulthandler
import logging
import os
import pickle
import random
import secrets
import signal
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from voxmill._base.errors import UsageError, VoxmillError, describe_error, require
from voxmill._base.progress import Progress
from voxmill._storage.paths import AnyPath
from voxmill._tasks.runner import CrashError, Executor, Item, Job, Result, Work, portable
from voxmill._version import __version__

_RECOUNT = 5.0  # seconds between looks at the cluster's size
_DAY = 24 * 3600  # for which a crash is remembered: Ray does not say if the worker was killed

_started: dict[str, Work[Any, Any]] = {}  # in each of Ray's processes: its latest job, by id


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Be connected to a cluster. A program that is already connected stays so."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if address not in ("auto", "local"):  # Ray itself would go on trying for minutes
            socket.create_connection((place.hostname, place.port or 0), 10).close()
        undo = _start(ray, address)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"Cannot connect to Ray at {address!r} ({str(error).rstrip('.')}). Give the HOST:PORT "
            "that `ray start --head` printed, or on one of the cluster's machines, auto."
        ) from None
    with undo:
        yield


def _start(ray: Any, address: str) -> ExitStack:
    """Connect. Return what disconnects, and undoes what Ray does to the whole process."""
    log = logging.getLogger("ray")
    known = set(os.environ)
    handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(random.setstate, random.getstate())
        if not faulthandler.is_enabled():
            undo.callback(faulthandler.disable)
        try:
            ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
        finally:
            with suppress(ValueError, TypeError):  # off the main thread, or if C code set it
                signal.signal(signal.SIGTERM, handler)
            for name in set(os.environ) - known:
                undo.callback(os.environ.pop, name, None)
        undo.callback(ray.shutdown)
        return undo.pop_all()


class RayCluster(Executor[Item, Result]):
    """The executor that gives each task a core of the cluster that this process is connected to."""

    def __init__(self, job: Job[Item, Result], progress: Progress) -> None:
        self._ray = ray = require("ray", "ray")
        sent = job.for_cluster()
        try:  # as bytes, so that an error in loading a function is not wrapped in one of Ray's
            pickled = ray.put(ray.cloudpickle.dumps(sent))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Ray cannot be sent a function: {describe_error(error)}. {job.pickling_advice}."
            ) from None
        # In a list, so that Ray does not fetch the job again for each task.
        self._job = [secrets.token_hex(8), __version__, pickled]
        self._run_task = ray.remote(num_cpus=1)(run_task)
        self._progress = progress
        self._running: set[Any] = set()
        self._cores, self._counted_at = 0, -_RECOUNT

    def capacity(self) -> int:
        """Keep some tasks waiting, which is what makes a cluster grow."""
        if time.monotonic() - self._counted_at >= _RECOUNT:
            self._cores = int(self._ray.cluster_resources().get("CPU", 0))
            self._counted_at = time.monotonic()
        return 2 * self._cores + 16

    def submit(self, task: list[Item]) -> Future[Result]:
        future: Future[Result] = Future()
        handle = self._run_task.remote(self._job, task)
        self._running.add(handle)
        handle.future().add_done_callback(partial(self._pass_on, handle, future))
        return future

    def close(self) -> None:
        for handle in list(self._running):
            self._ray.cancel(handle)

    def _pass_on(self, handle: Any, future: Future[Result], done: Future[Any]) -> None:
        """Give `future` a result or an error whatever happens, or the run would wait for ever."""
        self._running.discard(handle)
        try:
            result, ticks = done.result()
            self._progress.advance(sum(ticks), count=len(ticks))
            future.set_result(result)
        except self._ray.exceptions.WorkerCrashedError:
            future.set_exception(CrashError("a worker of Ray's, at each attempt", _DAY))
        except BaseException as error:
            cause = getattr(error, "cause", None)
            if not isinstance(cause, VoxmillError | OSError | MemoryError):
                cause = VoxmillError(
                    f"A task failed on Ray with {describe_error(cause or error)}. Check that every "
                    f"node is up, and has voxmill {__version__}. The work that is done is kept."
                )
            future.set_exception(cause)


def run_task(job: list[Any], task: list[Any]) -> tuple[Any, list[float]]:
    """Do a task in one of Ray's processes. Return its result, and each item's seconds."""
    job_id, version, pickled = job
    if version != __version__:
        raise UsageError(f"{_node()} has voxmill {__version__}. Install {version} there too.")
    try:
        if job_id not in _started:
            _started.clear()
            _started[job_id] = _start_job(*pickle.loads(require("ray", "ray").get(pickled)))
        ticks: list[float] = []
        return _started[job_id](task, ticks.append, threading.Event()), ticks
    except BaseException as error:  # or Ray would take it for a crash
        raise portable(error) from None


def _start_job(job: Job[Any, Any], needed: list[AnyPath]) -> Work[Any, Any]:
    for path in needed:
        if not path.exists():
            raise UsageError(
                f"{_node()} does not have {path}. Put the corpus and the store in object storage, "
                "or mount them at the same path on every node."
            )
    return job.start()


def _node() -> str:
    return f"Ray's node {socket.gethostname()}"
