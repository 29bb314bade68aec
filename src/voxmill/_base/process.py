"""Running a command as a process: its messages, its signals and its exit status."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from voxmill._base.errors import UsageError, VoxmillError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # Ctrl-C, and a scheduler's warning
interrupted = threading.Event()  # set by either signal, so that no thread goes on waiting


class _Messages(logging.Handler):
    """A log handler that prints to the current standard error, which a progress bar may wrap."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def saying_once() -> Iterator[None]:
    """Log no message twice, though work that is done in pieces gives it for each."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = len(said)
        said.add(record.getMessage())
        return len(said) > known

    log = logging.getLogger("voxmill")
    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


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
