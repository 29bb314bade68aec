"""Running work on threads, with its results in order."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

from voxmill._base.errors import UsageError

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

# Handing a result to another thread costs about 0.1 ms, so quick tasks are handed over together.
_GROUP_SECONDS, _LARGEST_GROUP = 0.002, 16


def thread_count(jobs: int | None) -> int:
    """Return `jobs`, or else the number of cores that this process may use."""
    if jobs is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not isinstance(jobs, int) or jobs < 1:
        raise UsageError(f"jobs is {jobs!r}, but must be 1 or more. Leave it out to use all cores.")
    return jobs


def run_in_order(
    work: Callable[[_Task], _Result],
    tasks: Iterable[_Task],
    *,
    threads: int,
    ahead: int,
    on_close: Callable[[], None] = lambda: None,
) -> Generator[_Result, None, None]:
    """Yield each task's result, with up to `ahead` later tasks under way or finished.

    A task's error is raised here. However the generator ends, it calls `on_close`, waits for the
    tasks that are running and leaves no thread behind. With `ahead` 0 it starts none. A forked
    child that goes on with the generator starts threads of its own.
    """
    if not ahead:
        yield from map(work, tasks)
        return
    pending: deque[tuple[_Task, Future[_Result]]] = deque()
    remaining = iter(tasks)
    pool = owner = None
    is_exiting = sys.is_finalizing  # bound now: at exit, this module's names may be gone
    try:
        while True:
            if pool is None or owner != os.getpid():  # a fork leaves the threads behind
                pool = ThreadPoolExecutor(threads, thread_name_prefix="voxmill")
                owner = os.getpid()
                pending = deque((task, pool.submit(work, task)) for task, _ in pending)
            for task in islice(remaining, ahead + 1 - len(pending)):
                pending.append((task, pool.submit(work, task)))
            if not pending:
                return
            yield pending.popleft()[1].result()
    finally:
        if not is_exiting() and pool is not None and owner == os.getpid():
            on_close()
            # The garbage collector may close an abandoned generator on one of the pool's threads.
            is_own = threading.current_thread().name.startswith("voxmill")
            pool.shutdown(wait=not is_own, cancel_futures=True)


def run_in_groups(
    work: Callable[[_Task], _Result], tasks: Iterable[_Task], *, threads: int, ahead: int
) -> Generator[_Result, None, None]:
    """Do as `run_in_order`, but count tasks that together take a few milliseconds as one."""
    remaining, size = iter(tasks), 1

    def groups() -> Iterator[list[_Task]]:
        while group := list(islice(remaining, size if ahead else 1)):
            yield group

    def run_group(group: list[_Task]) -> tuple[list[_Result], Exception | None]:
        nonlocal size
        start, results = time.perf_counter(), []
        for task in group:
            try:
                results.append(work(task))
            except Exception as error:  # which is raised in its turn
                return results, error
        each = (time.perf_counter() - start) / len(group)
        size = max(1, int(_GROUP_SECONDS / max(each, _GROUP_SECONDS / _LARGEST_GROUP)))
        return results, None

    with closing(run_in_order(run_group, groups(), threads=threads, ahead=ahead)) as done:
        for results, error in done:
            results.reverse()
            while results:  # so that each is freed once its caller has done with it
                yield results.pop()
            if error:
                raise error
