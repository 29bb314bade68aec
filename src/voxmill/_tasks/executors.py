"""What a job is, and the two executors on this machine: threads and child processes.

A *task* is a list of items, such as clips. The pickles here go between a process and its own
children, and never to or from a file.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from voxmill._base.errors import UsageError, VoxmillError, describe_error
from voxmill._base.process import describe_death
from voxmill._base.progress import Progress
from voxmill._storage.paths import AnyPath

Item = TypeVar("Item")
Result = TypeVar("Result")

Tick = Callable[[float], None]  # counts one item as done, given its seconds of audio
# Does a task. It ticks each item off, and once the event is set, saves what it can and returns.
Work = Callable[[list[Item], Tick, threading.Event], Result]

# Not multiprocessing, whose children run the caller's script again.
_START_CHILD = (
    "import sys; sys.path[:] = sys.argv[1:]; from voxmill._tasks.executors import serve; serve()"
)
# Deaths that come from outside, or from a disk that fails under a mapped file. 0 follows SIGTERM.
_NO_FAULT = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ", "SIGBUS", "status 0")


class Job(Generic[Item, Result]):
    """What all the tasks of one piece of work share. It is pickled for other processes."""

    pickling_advice = "Define its functions in a module"  # for the user, if that fails

    def start(self) -> Work[Item, Result]:
        """Return the function that does a task. Each process calls this once; threads share it."""
        raise NotImplementedError

    def most_at_once(self) -> int | None:
        """Return how many of its tasks one machine should run together, if memory limits that."""
        return None

    def for_cluster(self) -> tuple["Job[Item, Result]", list[AnyPath]]:
        """Return the job as other machines are sent it, and the paths that each must have."""
        return self, []


class CrashError(Exception):
    """The death of the process that ran a task. The same is to be expected for `lasts` seconds."""

    def __init__(self, how: str, lasts: float) -> None:
        super().__init__(how)
        self.lasts = lasts


class Executor(Protocol[Item, Result]):
    """A place where one job's tasks run, and count their items in a `Progress`."""

    def capacity(self) -> int:
        """Say how many tasks may be submitted and unfinished."""

    def submit(self, task: list[Item]) -> Future[Result]:
        """Start a task. Its future may raise CrashError or MemoryError."""

    def close(self) -> None:
        """Stop whatever is unfinished."""


class Threads(Generic[Item, Result]):
    """The executor that runs tasks on threads of this process."""

    def __init__(self, job: Job[Item, Result], count: int, progress: Progress) -> None:
        self._work, self._count, self._progress = job.start(), count, progress
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")
        self._stop = threading.Event()

    def capacity(self) -> int:
        return 3 * self._count

    def submit(self, task: list[Item]) -> Future[Result]:
        return self._pool.submit(self._work, task, self._progress.advance, self._stop)

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)


class Processes(Generic[Item, Result]):
    """The executor that runs tasks in child processes, so that a crash loses only one task.

    Each of its threads keeps one child, and talks to it through pipes.
    """

    def __init__(self, job: Job[Item, Result], count: int, progress: Progress) -> None:
        try:
            self._pickled_job = pickle.dumps(job)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise UsageError(
                f"A child process cannot be given a function itself. {job.pickling_advice}, or "
                "leave isolate out."
            ) from None
        self._count, self._progress = count, progress
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")
        self._children: dict[int, Any] = {}  # by their threads
        self._closed = False

    def capacity(self) -> int:
        return self._count

    def submit(self, task: list[Item]) -> Future[Result]:
        return self._pool.submit(self._run, task)

    def close(self) -> None:
        self._closed = True
        for child in list(self._children.values()):
            child.terminate()  # which lets it save the items that it has finished
        self._pool.shutdown(cancel_futures=True)
        for thread in list(self._children):
            self._end_child(thread)

    def _run(self, task: list[Item]) -> Result:
        if len(task) == 1:  # an item is blamed only if it crashes twice
            with suppress(CrashError):
                return self._ask_child(task)
        return self._ask_child(task)

    def _ask_child(self, task: list[Item]) -> Result:
        thread, request = threading.get_ident(), pickle.dumps(task)
        if self._closed:
            raise CrashError("it was stopped", 0)
        if thread not in self._children:
            command = [sys.executable, "-c", _START_CHILD, *sys.path]
            pipe = subprocess.PIPE
            self._children[thread] = subprocess.Popen(command, stdin=pipe, stdout=pipe)
            request = self._pickled_job + request
        child = self._children[thread]
        try:
            child.stdin.write(request)
            child.stdin.flush()
            answer: tuple[Result, list[float]] | Exception = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            how = describe_death(self._end_child(thread))
            raise CrashError(how, 0 if how in _NO_FAULT else math.inf) from None
        if isinstance(answer, Exception):
            self._end_child(thread)  # an error is a child's last answer
            raise answer
        result, ticks = answer
        self._progress.advance(sum(ticks), count=len(ticks))
        return result

    def _end_child(self, thread: int) -> int:
        child = self._children.pop(thread)
        for pipe in (child.stdin, child.stdout):
            with suppress(OSError):
                pipe.close()
        return int(child.wait())


def serve() -> None:
    """Be a child of `Processes`: answer tasks until the parent has no more, or has died."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    requests, answers = os.fdopen(0, "rb", closefd=False), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a library prints does not get among the answers
    stop = threading.Event()
    with suppress(BrokenPipeError), answers:
        try:
            work = pickle.load(requests).start()
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            while not stop.is_set() and requests.peek(1):
                ticks: list[float] = []
                result = work(pickle.load(requests), ticks.append, stop)
                if not stop.is_set():  # a task that was cut short is not answered
                    pickle.dump((result, ticks), answers)
                    answers.flush()
        except BaseException as error:  # or it would be taken for a crash
            pickle.dump(portable(error), answers)


def portable(error: BaseException) -> Exception:
    """Return an error that is sure to unpickle in the process that sent the task."""
    if isinstance(error, VoxmillError | OSError | MemoryError):
        with suppress(Exception):
            copy: Exception = pickle.loads(pickle.dumps(error))
            if type(copy).__module__.partition(".")[0] in ("voxmill", "builtins"):
                return copy
    return VoxmillError(
        f"A worker failed with {describe_error(error)}. Fix that and run again; the work that is "
        "done is kept."
    )
