"""Cutting work into tasks, running them, and finding the item to blame when one crashes."""

import math
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Generic

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import thread_count
from voxmill._tasks.executors import CrashError, Executor, Item, Job, Processes, Result, Threads

_TASK_BYTES = 4 * 2**20, 256 * 2**20  # the least and the most
_LEAST_ITEM_BYTES = 2**16  # bounds the items in a task, however small they are
_PIECES = 8  # into which a task is cut when it has crashed
_HOPELESS = 20  # items that crash one after another, with nothing finished between them
_NO_MEMORY = "there is not enough memory for it. Cut it into segments, or use fewer jobs"


def cut_into_tasks(
    items: Array, groups: Array, sizes: Array | None = None, least: int = 1
) -> Iterator[Array]:
    """Cut items into runs that shrink towards the end, so that threads finish together.

    The cuts do not depend on the number of threads, and so neither do the files that tasks write.

    Args:
        items: In the order in which they are best read.
        groups: A number for each, which never falls. Items with the same one stay together.
        sizes: Each one's bytes, if they are known.
        least: The fewest items in a task, if there are as many in all.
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
    """Runs jobs where the user has chosen: on Ray, else in child processes, else on threads.

    It connects to Ray when it first has a task, and stays connected until it is closed.
    """

    def __init__(
        self,
        jobs: int | None = None,
        *,
        isolate: bool = False,
        ray: str | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__()
        self._count = thread_count(jobs)
        self._isolate, self._ray, self._shows_progress = isolate, ray, progress

    def run(
        self,
        job: Job[Item, Result],
        tasks: Iterable[list[Item]],
        *,
        label: str,
        total: int,
        is_suspect: Callable[[Item], bool] = lambda _: False,
    ) -> Generator[Result | Failure[Item], None, None]:
        """Yield tasks' results as they come. Closing the generator stops those that are running.

        A task that crashes or runs out of memory is cut up and run again, until one item is to
        blame. If item after item crashes, the installation is blamed and DataError is raised. An
        item that `is_suspect`, having failed before, does not count towards that.
        """
        if not total:
            return
        with (
            show_progress(label, total, enabled=self._shows_progress) as progress,
            closing(self._executor(job, progress)) as executor,
        ):
            yield from _run_tasks(executor, iter(tasks), is_suspect)

    def _executor(self, job: Job[Item, Result], progress: Progress) -> Executor[Item, Result]:
        if self._ray:
            from voxmill._tasks.on_ray import RayCluster, connected

            self.enter_context(connected(self._ray))
            return RayCluster(job, progress)
        count = min(self._count, job.most_at_once() or self._count)
        return Processes(job, count, progress) if self._isolate else Threads(job, count, progress)


def _run_tasks(
    executor: Executor[Item, Result],
    tasks: Iterator[list[Item]],
    is_suspect: Callable[[Item], bool],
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
                if not is_suspect(task[0]):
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
