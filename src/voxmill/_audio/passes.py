"""Going through a table's clips, on threads, in an order that reads each recording once."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import Clip, ClipReader, clips_of, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order
from voxmill._storage.paths import AnyPath
from voxmill._tasks.runner import cut_into_tasks

_Read = TypeVar("_Read")
_Result = TypeVar("_Result")

OpenClips = Generator[tuple[int, Clip, ClipReader], None, None]
# Yields each of some rows, with a function that reads it or raises DataError.
Opener = Callable[[Array], Generator[tuple[int, Callable[[], _Read]], None, None]]


def open_clips(root: AnyPath, table: pa.Table, rows: Array) -> OpenClips:
    """Yield each row, its clip and a reader."""
    rows, _ = reading_order(table, rows)
    clips = list(clips_of(table.take(rows)))
    with closing(ClipReader(root, clips)) as reader:
        for row, clip in zip(rows.tolist(), clips, strict=True):
            yield row, clip, reader


def each_row(
    label: str,
    table: pa.Table,
    rows: Array,
    opener: Opener[_Read],
    work: Callable[[int, Callable[[], _Read]], _Result],
    *,
    threads: int,
    progress: bool,
    seconds_of: Callable[[_Result], float] = lambda result: 0,
) -> Generator[tuple[int, _Result | DataError], None, None]:
    """Yield what `work` makes of each row and its reading function, or else the fault.

    Memory holds a clip for each thread. With `seconds_of` a result, the progress shows the speed
    beside real time.
    """
    stop = threading.Event()

    def run_task(task: Array) -> list[tuple[int, _Result | DataError]]:
        results: list[tuple[int, _Result | DataError]] = []
        with closing(opener(task)) as opened:
            for row, read in opened:
                if stop.is_set():
                    break
                try:
                    results.append((row, result := work(row, read)))
                    counter.advance(seconds_of(result))
                except DataError as error:
                    results.append((row, error.with_traceback(None)))
                    counter.advance()
        return results

    tasks = cut_into_tasks(*reading_order(table, np.sort(rows)))
    done = run_in_order(run_task, tasks, threads=threads, ahead=3 * threads, on_close=stop.set)
    with show_progress(label, len(rows), enabled=progress) as counter, closing(done):
        for results in done:
            yield from results
