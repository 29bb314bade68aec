"""The executors on a Ray cluster, which run a task again if its worker or its node is lost."""

import faulthandler
import logging
import os
import pickle
import random
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

from voxmill._base.errors import UsageError, VoxmillError, describe_error, require
from voxmill._base.progress import Progress
from voxmill._storage.paths import AnyPath
from voxmill._tasks.gpu_workers import GpuWorkers
from voxmill._tasks.runner import CrashError, Executor, Item, Job, Result, Work, portable
from voxmill._tasks.sending import Parcel, Sender, unpack
from voxmill._version import __version__

_RECOUNT = 5.0  # seconds between looks at the cluster's size
_DAY = 24 * 3600  # for which a crash is remembered: Ray does not say if the worker was killed

_CACHED = type(lru_cache(int))

# In each of Ray's processes: its latest job, by its run and number.
_started: dict[tuple[str, int], Work[Any, Any]] = {}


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


class Cluster:
    """One run's use of the cluster that this process is connected to."""

    def __init__(self) -> None:
        self._ray = ray = require("ray", "ray")

        class Pickler(ray.cloudpickle.CloudPickler):  # type: ignore[name-defined,misc]
            def reducer_override(self, value: Any) -> Any:
                """Send a script's cached function, such as a model's loader, with no results."""
                if isinstance(value, _CACHED) and (
                    value.__module__ == "__main__" or "<locals>" in value.__qualname__
                ):
                    return _cached, (value.__wrapped__, value.cache_parameters())
                return super().reducer_override(value)

        # As bytes, so that an error in loading a function is not wrapped in one of Ray's.
        self._sender = Sender(Pickler, ray.put)
        self._workers: GpuWorkers | None = None

    def executor(self, job: Job[Item, Result], progress: Progress) -> Executor[Item, Result]:
        sent = job.for_cluster()
        try:
            parcel = self._sender.pack(sent)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Ray cannot be sent a function: {describe_error(error)}. {job.pickling_advice}."
            ) from None
        if not job.gpus:
            return _OnCores(self._ray, parcel, progress)
        if self._workers is None or self._workers.gpus < job.gpus:
            self.close()
            self._workers = GpuWorkers(self._ray, job.gpus)
        return _OnGpus(self._ray, parcel, progress, self._workers)

    def close(self) -> None:
        if self._workers:
            self._workers.close()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _OnRay(Executor[Item, Result]):
    """What the executors on cores and on GPUs share."""

    def __init__(self, ray: Any, parcel: Parcel, progress: Progress) -> None:
        self._ray, self._parcel, self._progress = ray, parcel, progress
        self._capacity, self._counted_at = 0, -_RECOUNT

    def capacity(self) -> int:
        if time.monotonic() - self._counted_at >= _RECOUNT:
            self._capacity, self._counted_at = self._count(), time.monotonic()
        return self._capacity

    def submit(self, task: list[Item]) -> Future[Result]:
        future: Future[Result] = Future()
        self._start(task).add_done_callback(partial(self._pass_on, future))
        return future

    def _count(self) -> int:
        """Work out the capacity. It keeps some tasks waiting, which makes a cluster grow."""
        raise NotImplementedError

    def _start(self, task: list[Item]) -> Future[Any]:
        """Have a worker call `run_task`."""
        raise NotImplementedError

    def _pass_on(self, future: Future[Result], done: Future[Any]) -> None:
        """Give `future` a result or an error whatever happens, or the run would wait for ever."""
        errors = self._ray.exceptions
        try:
            result, ticks = done.result()
            self._progress.advance(sum(ticks), count=len(ticks))
            future.set_result(result)
        except (errors.WorkerCrashedError, errors.RayActorError, errors.OutOfMemoryError):
            future.set_exception(CrashError("a worker of Ray's, at each attempt", _DAY))
        except BaseException as error:
            cause = getattr(error, "cause", error)
            if not isinstance(cause, VoxmillError | OSError | MemoryError):
                cause = VoxmillError(
                    f"A task failed on Ray with {describe_error(cause or error)}. Check that every "
                    f"node is up, and has voxmill {__version__}. The work that is done is kept."
                )
            future.set_exception(cause)


class _OnCores(_OnRay[Item, Result]):
    """The executor that gives each task a core."""

    def __init__(self, ray: Any, parcel: Parcel, progress: Progress) -> None:
        super().__init__(ray, parcel, progress)
        self._run_task = ray.remote(num_cpus=1)(run_task)
        self._running: set[Any] = set()

    def close(self) -> None:
        for handle in list(self._running):
            self._ray.cancel(handle)

    def _count(self) -> int:
        return 2 * int(self._ray.cluster_resources().get("CPU", 0)) + 16

    def _start(self, task: list[Item]) -> Future[Any]:
        handle = self._run_task.remote(__version__, self._parcel, task)
        self._running.add(handle)
        future: Future[Any] = handle.future()
        future.add_done_callback(lambda _: self._running.discard(handle))
        return future


class _OnGpus(_OnRay[Item, Result]):
    """The executor that gives tasks to the run's workers on GPUs."""

    def __init__(self, ray: Any, parcel: Parcel, progress: Progress, workers: GpuWorkers) -> None:
        super().__init__(ray, parcel, progress)
        self._workers = workers

    def close(self) -> None:
        self._workers.cancel()

    def _count(self) -> int:
        return 2 * self._workers.places() + 2

    def _start(self, task: list[Item]) -> Future[Any]:
        return self._workers.submit(run_task, __version__, self._parcel, task)


def run_task(version: str, parcel: Parcel, task: list[Any]) -> tuple[Any, list[float]]:
    """Do a task in one of Ray's processes. Return its result, and each item's seconds."""
    job_id = parcel.run, parcel.number
    if version != __version__:
        raise UsageError(f"{_node()} has voxmill {__version__}. Install {version} there too.")
    try:
        if job_id not in _started:
            _started.clear()
            _started[job_id] = _start_job(*unpack(parcel, require("ray", "ray").get))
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
