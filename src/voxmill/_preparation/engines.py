"""Running units of work: on threads, in processes or on Ray. Each gives the same segments."""

import math
import traceback
from collections import deque
from collections.abc import Container, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from voxmill._base.errors import DataError
from voxmill._base.progress import Progress
from voxmill._preparation.units import Outcome, Row, Worker

_PIECES = 8  # into which a unit is cut when it has crashed
_HOPELESS = 20  # crashes in a row, with nothing finished between them
_NO_MEMORY = "there is not enough memory for it. Cut it into segments, or use fewer jobs"


class CrashError(Exception):
    """The process that ran a unit died. A clip that is to blame is remembered for `seconds`."""

    def __init__(self, how: str, seconds: float) -> None:
        super().__init__(how)
        self.seconds = seconds


class Engine(Protocol):
    def width(self) -> int:
        """Say how many units may be submitted and unfinished."""

    def submit(self, unit: list[Row]) -> Future[Outcome]:
        """Start a unit. Its future may raise CrashError or MemoryError."""

    def close(self) -> None:
        """Stop whatever is unfinished."""


class Threads:
    def __init__(self, worker: Worker, count: int, progress: Progress) -> None:
        self._worker, self._count, self._progress = worker, count, progress
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="voxmill")

    def width(self) -> int:
        return 3 * self._count

    def submit(self, unit: list[Row]) -> Future[Outcome]:
        return self._pool.submit(self._worker.run, unit, self._progress)

    def close(self) -> None:
        self._worker.stop.set()
        self._pool.shutdown(cancel_futures=True)


def run_units(
    engine: Engine, units: Iterator[list[Row]], suspects: Container[int]
) -> Generator[Outcome, None, None]:
    """Yield outcomes as they come. A unit that crashes is cut up, until one clip is to blame.

    So is one that runs out of memory, which is never remembered against the clip.
    The crashes of `suspects`, which have failed before, say nothing of the installation.
    """
    running: dict[Future[Outcome], list[Row]] = {}
    again, crashes = deque[list[Row]](), 0
    try:
        while True:
            while len(running) < engine.width():
                if not (unit := again.popleft() if again else next(units, None)):
                    break
                running[engine.submit(unit)] = unit
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                unit = running.pop(future)
                try:
                    outcome = future.result()
                except (CrashError, MemoryError) as crash:
                    traceback.clear_frames(crash.__traceback__)  # which hold the clip's arrays
                    if len(unit) > 1:
                        size = math.ceil(len(unit) / _PIECES)
                        again.extendleft(unit[at : at + size] for at in range(0, len(unit), size))
                        continue
                    row = unit[0].number
                    if isinstance(crash, MemoryError):
                        yield Outcome(problems={row: _NO_MEMORY})
                        continue
                    if (crashes := crashes + (row not in suspects)) >= _HOPELESS:
                        raise DataError(
                            f"{crashes} clips in a row have crashed their process ({crash}), so "
                            "the fault is not theirs. Check the installation, and the memory."
                        ) from None
                    problem = f"it crashed the process that worked on it ({crash}). Replace it"
                    problem += ", or if it is long, find more memory" * ("KILL" in str(crash))
                    outcome = Outcome(problems={row: problem}, crashes={row: crash.seconds})
                else:
                    crashes = 0
                yield outcome
    finally:
        engine.close()
