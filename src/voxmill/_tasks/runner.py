"""Running a job's tasks, and finding the item to blame when one crashes.

A *task* is a list of items, such as clips. An *executor* runs tasks: on threads, in child processes
or on Ray. Processes outlive a job, so that a run of many jobs loads a model once in each. The
pickles here go between a process and its own children, never to or from a file.
"""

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
from functools import cached_property
from subprocess import PIPE, Popen
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError, describe_error
from voxmill._base.process import describe_death
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import thread_count
from voxmill._storage.paths import AnyPath
from voxmill._tasks.sending import Parcel, Sender, unpack

if TYPE_CHECKING:
    from voxmill._tasks.on_ray import Cluster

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
    gpus: float = 0  # that each of its workers holds, on Ray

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


class _Child:
    """A child process, which answers one task at a time."""

    def __init__(self) -> None:
        command = [sys.executable, "-c", _SERVE, *sys.path]
        self.process: Any = Popen(command, stdin=PIPE, stdout=PIPE)
        self.is_busy = False
        self._parcel: Parcel | None = None  # of the job that it has started

    def ask(self, parcel: Parcel, task: list[Any]) -> tuple[Any, list[float]]:
        """Return a task's result, and each item's seconds. After an error the child has ended."""
        request = pickle.dumps((None if parcel is self._parcel else parcel, task))
        self._parcel = parcel
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            answer: tuple[Any, list[float]] | Exception = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            how = describe_death(self.end())
            raise CrashError(how, 0 if how in _NO_FAULT else math.inf) from None
        if isinstance(answer, Exception):
            self.end()  # an error is a child's last answer
            raise answer
        return answer

    def hang_up(self) -> None:
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                pipe.close()

    def end(self) -> int:
        self.hang_up()
        return int(self.process.wait())


class _Children:
    """A run's child processes, which go on from one job to the next."""

    def __init__(self) -> None:
        self.sender, self.lock = Sender(_ChildPickler), threading.Lock()
        self.all: list[_Child] = []

    def take(self) -> _Child:
        """Return the oldest idle child, so that a job which may use only a few has the same few."""
        for child in [each for each in self.all if not each.is_busy]:
            if child.process.poll() is None:
                break
            child.end()
            self.all.remove(child)
        else:
            self.all.append(child := _Child())
        child.is_busy = True
        return child

    def close(self) -> None:
        for child in self.all:
            child.hang_up()
        for child in self.all:
            child.end()


class Processes(Executor[Item, Result]):
    """The executor that runs tasks in child processes, so that a crash loses only one task."""

    def __init__(
        self, job: Job[Item, Result], count: int, progress: Progress, children: _Children
    ) -> None:
        try:
            self._parcel = children.sender.pack(job)
        except (pickle.PicklingError, AttributeError, TypeError):
            raise UsageError(
                f"A child process cannot be given a function itself. {job.pickling_advice}, or "
                "leave isolate out."
            ) from None
        self._count, self._progress, self._children = count, progress, children
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")
        self._closed = False

    def capacity(self) -> int:
        return self._count

    def submit(self, task: list[Item]) -> Future[Result]:
        return self._pool.submit(self._run, task)

    def close(self) -> None:
        with self._children.lock:
            self._closed = True
            busy = [child for child in self._children.all if child.is_busy]
        for child in busy:
            child.process.terminate()  # which lets it save the items that it has finished
        self._pool.shutdown(cancel_futures=True)
        for child in busy:
            child.end()

    def _run(self, task: list[Item]) -> Result:
        if len(task) == 1:  # an item is blamed only if it crashes twice
            with suppress(CrashError):
                return self._ask_child(task)
        return self._ask_child(task)

    def _ask_child(self, task: list[Item]) -> Result:
        with self._children.lock:
            if self._closed:
                raise CrashError("it was stopped", 0)
            child = self._children.take()
        try:
            answer: tuple[Result, list[float]] = child.ask(self._parcel, task)
        finally:
            child.is_busy = False
        result, ticks = answer
        self._progress.advance(sum(ticks), count=len(ticks))
        return result


def serve() -> None:
    """Be a child of `Processes`: answer tasks until the parent has no more, or has died."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    requests, answers = os.fdopen(0, "rb", closefd=False), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a library prints does not get among the answers
    stop = threading.Event()
    with suppress(BrokenPipeError), answers:
        try:
            while not stop.is_set() and requests.peek(1):
                parcel, task = pickle.load(requests)
                if parcel:
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # there is nothing yet to save
                    work = unpack(parcel).start()
                    signal.signal(signal.SIGTERM, lambda *_: stop.set())
                ticks: list[float] = []
                result = work(task, ticks.append, stop)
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

    It connects to Ray when it first has a task. It stays connected, and keeps its child processes
    and its workers on GPUs, until it is closed.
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
            return self._cluster.executor(job, progress)
        count = min(self._count, job.most_at_once or self._count)
        if self._isolate:
            return Processes(job, count, progress, self._children)
        return Threads(job, count, progress)

    @cached_property
    def _cluster(self) -> "Cluster":
        from voxmill._tasks.on_ray import Cluster, connected

        self.enter_context(connected(str(self._ray)))
        return self.enter_context(closing(Cluster()))

    @cached_property
    def _children(self) -> _Children:
        return self.enter_context(closing(_Children()))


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
