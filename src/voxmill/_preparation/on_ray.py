"""Running units as Ray tasks. Ray runs a task again if its worker or its node is lost."""

import faulthandler
import logging
import os
import pickle
import random
import secrets
import signal
import socket
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from voxmill._base.errors import UsageError, VoxmillError, describe_error, require
from voxmill._preparation.engines import CrashError
from voxmill._preparation.faults import portable
from voxmill._preparation.units import Job, Outcome, Row, Worker
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._recipes.saved import as_local_file, read_files
from voxmill._storage.paths import AnyPath
from voxmill._version import __version__

_RECOUNT = 5.0  # seconds between looks at the cluster's size
_DAY = 24 * 3600  # for which a crash is remembered: Ray does not say if the worker was killed

_workers: dict[str, Worker] = {}  # in each of Ray's processes: the one for its latest run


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
    log, known = logging.getLogger("ray"), set(os.environ)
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


class Tasks:
    """`needed` are the paths that every node must have."""

    def __init__(self, job: Job, needed: list[AnyPath]) -> None:
        self._ray = ray = require("ray", "ray")
        files = read_files(job.settings)
        try:  # as bytes, so that an error in loading a function is not wrapped in one of Ray's
            contents = ray.put(ray.cloudpickle.dumps((job, files, needed)))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Ray cannot be sent the recipe's functions: {describe_error(error)}. Name each in "
                'the overrides as "file.py:name".'
            ) from None
        # In a list, so that Ray does not unpack it for each task.
        self._parcel = [secrets.token_hex(8), __version__, contents]
        self._task = ray.remote(num_cpus=1)(run_unit)
        self._running: set[Any] = set()
        self._cores, self._counted = 0, -_RECOUNT

    def width(self) -> int:
        """Some units are always waiting, which is what makes a cluster grow."""
        if time.monotonic() - self._counted >= _RECOUNT:
            self._cores = int(self._ray.cluster_resources().get("CPU", 0))
            self._counted = time.monotonic()
        return 2 * self._cores + 16

    def submit(self, unit: list[Row]) -> Future[Outcome]:
        task, result = self._task.remote(self._parcel, unit), Future[Outcome]()
        self._running.add(task)
        task.future().add_done_callback(partial(self._pass_on, task, result))
        return result

    def close(self) -> None:
        for task in list(self._running):
            self._ray.cancel(task)

    def _pass_on(self, task: Any, result: Future[Outcome], done: Future[Outcome]) -> None:
        """This must settle `result` whatever happens, or the run would wait for ever."""
        self._running.discard(task)
        try:
            result.set_result(done.result())
        except self._ray.exceptions.WorkerCrashedError:
            result.set_exception(CrashError("a worker of Ray's, at each attempt", _DAY))
        except BaseException as error:
            cause = getattr(error, "cause", None)
            if not isinstance(cause, VoxmillError | OSError | MemoryError):
                cause = VoxmillError(
                    f"A task failed on Ray with {describe_error(cause or error)}. Check that every "
                    f"node is up, and has voxmill {__version__}. The work that is done is kept."
                )
            result.set_exception(cause)


def run_unit(parcel: list[Any], unit: list[Row]) -> Outcome:
    run, version, contents = parcel
    if version != __version__:
        raise UsageError(f"{_node()} has voxmill {__version__}. Install {version} there too.")
    try:
        if run not in _workers:
            _workers.clear()
            _workers[run] = _unpack(*pickle.loads(require("ray", "ray").get(contents)))
        return _workers[run].run_apart(unit)
    except BaseException as error:  # or Ray would take it for a crash
        raise portable(error) from None


def _unpack(job: Job, files: dict[str, bytes], needed: list[AnyPath]) -> Worker:
    for path in needed:
        if not path.exists():
            raise UsageError(
                f"{_node()} does not have {path}. Put the corpus and the store in object storage, "
                "or mount them at the same path on every node."
            )
    copies = {key: as_local_file(data) for key, data in files.items()}
    settings = settings_of(recipe(Recipe(job.settings.tree()), copies))
    return Worker(replace(job, settings=settings))


def _node() -> str:
    return f"Ray's node {socket.gethostname()}"
