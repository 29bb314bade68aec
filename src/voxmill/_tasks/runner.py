"""Running a job's tasks, and finding the item to blame when one crashes.

A *task* is a list of items, such as clips. An *executor* runs tasks: on threads, in child processes
or on Ray. The pickles here go between a process and its own children, never to or from a file.
"""

import io
import math
import os
import pickle
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from subprocess import PIPE, Popen
from typing import Any, Generic, TypeVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError, describe_error
from voxmill._base.process import describe_death
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import thread_count
from voxmill._storage.paths import AnyPath

Item = TypeVar("Item")
Result = TypeVar("Result")

Tick = Callable[[float], None]  # counts one item as done, given its seconds of audio
# Does a task. It ticks each item off, and once the event is set, saves what it can and returns.
Work = Callable[[list[Item], Tick, threading.Event], Result]

# Not multiprocessing, whose children run the caller's script again.
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from voxmill._tasks.runner import serve; serve()"
# Deaths that come from outside, or from a disk that fails under a mapped file. 0 follows SIGTERM.
_NO_FAULT = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ", "SIGBUS", "status 0")
_TASK_BYTES = 4 * 2**20, 256 * 2**20  # the least and the most
_LEAST_ITEM_BYTES = 2**16  # bounds the items in a task, however small they are
_PIECES = 8  # into which a task is cut when it has crashed
_HOPELESS = 20  # items that crash one after another, with nothing finished between them
_NO_MEMORY = "there is not enough memory for it. Cut it into segments, or use fewer jobs"


class Job(Generic[Item, Result]):
    """What all the tasks of one piece of work share. It is pickled for other processes."""

    pickling_advice = "Define its functions in a module"  # for the user, if that fails
    most_at_once: int | None = None  # of its tasks on one machine, if memory limits them

    def start(self) -> Work[Item, Result]:
        """Return the function that does a task. Each process calls this once; threads share it."""
        raise NotImplementedError

    def for_cluster(self) -> tuple["Job[Item, Result]", list[AnyPath]]:
        """Return the job as other machines are sent it, and the paths that each must have."""
        return self, []


class CrashError(Exception):
    """The death of the process that ran a task. The same is to be expected for `lasts` seconds."""

    def __init__(self, how: str, lasts: float) -> None:
        super().__init__(how)
        self.lasts = lasts


class Executor(Generic[Item, Result]):
    """A place where one job's tasks run, and count their items in a `Progress`."""

    def capacity(self) -> int:
        """Say how many tasks may be submitted and unfinished."""
        raise NotImplementedError

    def submit(self, task: list[Item]) -> Future[Result]:
        """Start a task. Its future may raise CrashError or MemoryError."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop whatever is unfinished."""


class Threads(Executor[Item, Result]):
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


class _ChildPickler(pickle.Pickler):
    """Refuses what the main program defines, since a child does not run that program."""

    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(value)
        return NotImplemented


class Processes(Executor[Item, Result]):
    """The executor that runs tasks in child processes, so that a crash loses only one task."""

    def __init__(self, job: Job[Item, Result], count: int, progress: Progress) -> None:
        pickled = io.BytesIO()
        try:
            _ChildPickler(pickled).dump(job)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise UsageError(
                f"A child process cannot be given a function itself. {job.pickling_advice}, or "
                "leave isolate out."
            ) from None
        self._pickled_job, self._count, self._progress = pickled.getvalue(), count, progress
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")
        self._children: dict[int, Any] = {}  # one for each thread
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
            command = [sys.executable, "-c", _SERVE, *sys.path]
            self._children[thread] = Popen(command, stdin=PIPE, stdout=PIPE)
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


def cut_into_tasks(
    items: Array, groups: Array, sizes: Array | None = None, least: int = 1
) -> Iterator[Array]:
    """Cut items into runs that shrink towards the end, so that threads finish together.

    The cuts do not depend on the number of threads, and so neither do the files that tasks write.
    `groups` never fall, and items with the same one stay together. `sizes` are in bytes. A task has
    at `least` so many items, if there are as many in all.
    """
    sizes = np.zeros(len(items), np.int64) if sizes is None else sizes
    ends = np.cumsum(np.maximum(sizes, _LEAST_ITEM_BYTES))
    first = done = 0
    while first < len(items):
        wanted = np.clip((ends[-1] - done) // 32, *_TASK_BYTES)
        end = max(int(ends.searchsorted(done + wanted)) + 1, first + least)
        end = int(groups.searchsorted(groups[min(end, len(items)) - 1], "right"))
        if len(items) - end < least:
            end = len(items)
        yield items[first:end]
        first, done = end, ends[end - 1]


@dataclass(frozen=True)
class Failure(Generic[Item]):
    """An item that, in a task of its own, crashed its process or ran out of memory."""

    item: Item
    problem: str
    lasts: float | None = None  # the seconds for which a crash is to be expected again


class TaskRunner(ExitStack):
    """The runner of jobs: on Ray or in child processes if the user asks, or else on threads.

    It connects to Ray when it first has a task, and stays connected until it is closed.
    """

    def __init__(
        self, jobs: int | None, *, isolate: bool, ray: str | None = None, progress: bool = True
    ) -> None:
        super().__init__()
        self._count = thread_count(jobs)
        self._isolate, self._ray, self._shows_progress = isolate, ray, progress

    def run(
        self,
        job: Job[Item, Result],
        tasks: Iterable[list[Item]],
        label: str,
        total: int,
        is_suspect: Callable[[Item], bool] = lambda _: False,
        unit: str = "utterances",
    ) -> Generator[Result | Failure[Item], None, None]:
        """Yield tasks' results as they come. Closing the generator stops those that are running.

        A task that crashes or runs out of memory is cut up and run again, until one item is to
        blame. If item after item crashes, the installation is blamed and DataError is raised. An
        item that `is_suspect`, having failed before, does not count towards that.
        """
        if not total:
            return
        with (
            show_progress(label, total, unit, enabled=self._shows_progress) as progress,
            closing(self._executor(job, progress)) as executor,
        ):
            yield from _run_tasks(executor, iter(tasks), is_suspect)

    def _executor(self, job: Job[Item, Result], progress: Progress) -> Executor[Item, Result]:
        if self._ray:
            from voxmill._tasks.on_ray import RayCluster, connected

            self.enter_context(connected(self._ray))
            return RayCluster(job, progress)
        count = min(self._count, job.most_at_once or self._count)
        return Processes(job, count, progress) if self._isolate else Threads(job, count, progress)


def _run_tasks(
    executor: Executor[Item, Result], tasks: Iterator[list[Item]], suspect: Callable[[Item], bool]
) -> Iterator[Result | Failure[Item]]:
    running: dict[Future[Result], list[Item]] = {}
    pieces: deque[list[Item]] = deque()  # of tasks that failed, which go before any new task
    crashes = 0
    while True:
        while len(running) < executor.capacity():
            if not (task := pieces.popleft() if pieces else next(tasks, None)):
                break
            running[executor.submit(task)] = task
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            task = running.pop(future)
            error = future.exception()
            if not isinstance(error, CrashError | MemoryError):
                crashes = 0
                yield future.result()
                continue
            traceback.clear_frames(error.__traceback__)  # which hold the item's arrays
            if len(task) > 1:
                size = math.ceil(len(task) / _PIECES)
                pieces.extendleft(task[at : at + size] for at in range(0, len(task), size))
            elif isinstance(error, MemoryError):
                yield Failure(task[0], _NO_MEMORY)
            else:
                if not suspect(task[0]):
                    crashes += 1
                if crashes >= _HOPELESS:
                    raise DataError(
                        f"{crashes} clips in a row have crashed their process ({error}), so the "
                        "fault is not theirs. Check the installation, and the memory."
                    )
                problem = f"it crashed the process that worked on it ({error}). Replace it"
                if "KILL" in str(error):
                    problem += ", or if it is long, find more memory"
                yield Failure(task[0], problem, error.lasts)
