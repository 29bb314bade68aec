"""Showing progress on standard error: as a bar on a terminal, and as lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from voxmill._base.errors import plural

_LOG_DELAYS = (2.0, 15.0)  # seconds before a log's first line of progress, and between later ones
_REPEAT_AFTER = 300.0  # seconds before a log is given the same count again, as a sign of life


class StoppedError(Exception):
    """Raised in work that its watcher has stopped."""


class Watcher:
    """What lets one thread see how far another's work has come, and stop it."""

    def __init__(self) -> None:
        self.latest: Progress | None = None
        self.stopped = threading.Event()

    def watch_this_thread(self) -> None:
        _watcher.set(self)


_watcher = ContextVar[Watcher | None]("watcher", default=None)


class Progress:
    """A count of finished utterances, which any thread may advance. The total may be unknown."""

    def __init__(self, label: str, total: int | None, unit: str = "utterances") -> None:
        self.label, self.total, self._unit = label, total, unit
        self.done = 0
        self._audio_seconds = 0.0
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._watcher = _watcher.get()
        if self._watcher:
            self._watcher.latest = self

    def advance(self, audio_seconds: float = 0.0, *, count: int = 1) -> None:
        if self._watcher and self._watcher.stopped.is_set():
            raise StoppedError
        with self._lock:
            self.done += count
            self._audio_seconds += audio_seconds

    def status(self) -> str:
        """Return the count, the rate and the time left."""
        if self.total is None:
            return plural(self.done, "row" if self._unit == "rows" else "sentence")
        counted = f"{self.done:,}/{self.total:,}"
        elapsed = time.monotonic() - self._started
        if not self.done or not elapsed:
            return counted
        rate = self.done / elapsed
        speed = f" ({self._audio_seconds / elapsed:,.0f}x real time)" if self._audio_seconds else ""
        left = format_duration((self.total - self.done) / rate)
        return f"{counted}, {rate:,.1f} {self._unit}/s{speed}, {left} left"


def within(reached: Callable[[float], None], start: float, end: float) -> Callable[[float], None]:
    """Return what is told the share that is done of a stage, given what is told the whole's."""
    return lambda share: reached(start + (end - start) * min(share, 1))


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


class _Log:
    """The last line of progress that the process printed, which stages of one name share."""

    def __init__(self) -> None:
        self._last: tuple[str, int, int | None] | None = None
        self._time = 0.0

    def print_if_new(self, progress: Progress) -> None:
        state, now = (progress.label, progress.done, progress.total), time.monotonic()
        if state != self._last or now - self._time >= _REPEAT_AFTER:
            self._last, self._time = state, now
            print(f"{progress.label} {progress.status()}", file=sys.stderr)


_log = _Log()


@contextmanager
def _log_lines(progress: Progress) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        delay, later = _LOG_DELAYS
        while not finished.wait(delay):
            _log.print_if_new(progress)
            delay = later

    thread = threading.Thread(target=repeat, name="voxmill-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
