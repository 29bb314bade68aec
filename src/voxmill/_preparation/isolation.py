"""Running units in child processes, where a decoder that crashes takes only its unit with it.

The pickles here go between a process and its own children, and never to or from a file.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._base.process import describe_death
from voxmill._preparation.engines import CrashError
from voxmill._preparation.faults import portable
from voxmill._preparation.units import Job, Outcome, Row, Worker

# Not multiprocessing, whose children run the caller's script again.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from voxmill._preparation.isolation import serve; serve()"
)
# Deaths that come from outside, or from a disk that fails under a mapped file. 0 follows SIGTERM.
_NO_FAULT = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ", "SIGBUS", "status 0")


class Processes:
    """Each of its threads keeps one child."""

    def __init__(self, job: Job, count: int) -> None:
        try:
            self._job, self._count = pickle.dumps(job), count
        except (pickle.PicklingError, AttributeError, TypeError):
            raise UsageError(
                "A child process cannot be given a function itself. Name it in the recipe's "
                'overrides as "file.py:name", or leave isolate out.'
            ) from None
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")
        self._children: dict[int, Any] = {}
        self._closed = False

    def width(self) -> int:
        return self._count

    def submit(self, unit: list[Row]) -> Future[Outcome]:
        return self._pool.submit(self._run, unit)

    def close(self) -> None:
        self._closed = True
        for child in list(self._children.values()):
            child.terminate()  # it writes the rows that it has finished
        self._pool.shutdown(cancel_futures=True)
        for thread in list(self._children):
            self._end(thread)

    def _run(self, unit: list[Row]) -> Outcome:
        if len(unit) == 1:  # a clip is blamed only if it does so twice
            with suppress(CrashError):
                return self._attempt(unit)
        return self._attempt(unit)

    def _attempt(self, unit: list[Row]) -> Outcome:
        thread, request = threading.get_ident(), pickle.dumps(unit)
        if self._closed:
            return Outcome()
        if thread not in self._children:
            command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
            self._children[thread] = subprocess.Popen(command, stdin=pipe, stdout=pipe)
            request = self._job + request
        child = self._children[thread]
        try:
            child.stdin.write(request)
            child.stdin.flush()
            answer: Outcome | Exception = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            how = describe_death(self._end(thread))
            raise CrashError(how, 0 if how in _NO_FAULT else math.inf) from None
        if isinstance(answer, Exception):
            self._end(thread)  # an error is a child's last answer
            raise answer
        return answer

    def _end(self, thread: int) -> int:
        child = self._children.pop(thread)
        for pipe in (child.stdin, child.stdout):
            with suppress(OSError):
                pipe.close()
        return int(child.wait())


def serve() -> None:
    """Answer units until the parent has no more, or has died."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a library prints does not get among them
    with suppress(BrokenPipeError), answers:
        try:
            worker = Worker(pickle.load(sys.stdin.buffer))
            signal.signal(signal.SIGTERM, lambda *_: worker.stop.set())
            while not worker.stop.is_set() and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
                outcome = worker.run_apart(pickle.load(sys.stdin.buffer))
                if not worker.stop.is_set():  # a unit that was cut short is not answered
                    pickle.dump(outcome, answers)
                    answers.flush()
        except BaseException as error:  # or it would be taken for a crash
            pickle.dump(portable(error), answers)
