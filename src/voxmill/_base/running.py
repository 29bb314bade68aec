"""Running work: as a command, on threads, and with its progress shown on standard error."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import TypeVar

from voxmill._base.errors import UsageError, VoxmillError, plural

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # Ctrl-C, and a scheduler's warning
interrupted = threading.Event()  # set by either signal, so that no thread goes on waiting
_LOG_DELAYS = (2.0, 15.0)  # seconds before a log's first line of progress, and between later ones

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class _Messages(logging.Handler):
    """A log handler that prints to the current standard error, which a progress bar may wrap."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def as_process(run: Callable[[], None]) -> None:
    """Run a command as the whole process: tune memory for it, and stop cleanly on a signal."""
    gc.set_threshold(200_000)  # importing Numba makes many objects and no garbage
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps thrice its use
    stopped: list[tuple[int, float]] = []

    def stop(number: int, frame: object) -> None:
        """Interrupt the command once, though a signal may come from both terminal and parent."""
        if not stopped or time.monotonic() - stopped[-1][1] > 1:
            stopped.append((number, time.monotonic()))
            interrupted.set()
            raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        run()
    except (KeyboardInterrupt, SystemExit) as end:
        succeeded = isinstance(end, SystemExit) and not end.code
        if stopped and not succeeded:
            sys.exit(128 + stopped[0][0])
        raise
    finally:
        gc.freeze()  # spares a collection at exit


def run_command(command: Callable[[], object]) -> None:
    """Run a command and print its errors. Exit with 1 for bad data, or 2 for a wrong call."""
    log = logging.getLogger("voxmill")
    log.addHandler(_Messages())
    log.setLevel(logging.INFO)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not fail a run
    try:
        command()
    except (VoxmillError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def describe_death(status: int) -> str:
    """Say how a child process ended, given its return code."""
    names = {-each.value: each.name for each in signal.Signals}
    return names.get(status, f"status {status}")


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


class Progress:
    """A count of finished utterances, which any thread may advance. The total may be unknown."""

    def __init__(self, label: str, total: int | None, unit: str = "utterances") -> None:
        self.label, self.total, self._unit = label, total, unit
        self.done = 0
        self._audio_seconds = 0.0
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, audio_seconds: float = 0.0, *, count: int = 1) -> None:
        with self._lock:
            self.done += count
            self._audio_seconds += audio_seconds

    def status(self) -> str:
        """Return the count, the rate and the time left."""
        if self.total is None:
            return plural(self.done, "sentence")
        counted = f"{self.done:,}/{self.total:,}"
        elapsed = time.monotonic() - self._started
        if not self.done or not elapsed:
            return counted
        rate = self.done / elapsed
        speed = f" ({self._audio_seconds / elapsed:,.0f}x real time)" if self._audio_seconds else ""
        left = format_duration((self.total - self.done) / rate)
        return f"{counted}, {rate:,.1f} {self._unit}/s{speed}, {left} left"


def format_duration(seconds: float) -> str:
    """Return "7.5 s", "3 min 42 s" or "23 h 55 min"."""
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{:,} h {} min".format(*divmod(round(seconds / 60), 60))


@contextmanager
def show_progress(
    label: str, total: int | None, unit: str = "utterances", *, enabled: bool = True
) -> Iterator[Progress]:
    """Yield a counter, and show it until the block ends: as a bar on a terminal, lines in a log."""
    progress = Progress(label, total, unit)
    if not enabled or total == 0 or sys.stderr is None:
        yield progress
        return
    with (_live_bar if sys.stderr.isatty() else _log_lines)(progress):
        yield progress


def _live_bar(progress: Progress) -> AbstractContextManager[object]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def draw() -> Table:
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.total, progress.done, width=16)
        line.add_row(progress.label, bar, progress.status())
        return line

    console = Console(stderr=True)
    return Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False)


@contextmanager
def _log_lines(progress: Progress) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        delay, later = _LOG_DELAYS
        while not finished.wait(delay):
            print(f"{progress.label} {progress.status()}", file=sys.stderr)
            delay = later

    thread = threading.Thread(target=repeat, name="voxmill-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
