"""Fetching ranges of objects before the batches that need them, in few requests.

A reader does two things. In `FeatureReader.expect` it passes its rows' ranges to `expect`, and when
it reads them it calls `fetch`. Both work on the batch that the calling thread is planning or
making, so loops share nothing, and a range that nobody expected is simply fetched when it is read.
"""

import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

from voxmill._base.errors import VoxmillError
from voxmill._storage.object_store import AT_ONCE
from voxmill._storage.paths import RemotePath

MOST_BYTES = 256_000_000  # that a loop holds
_LONGEST_ROUND = 128  # batches
_ROUNDS_HELD = 3  # the one in use, the next, and the end of the one before
_MOST_WASTE = 0.15  # the bytes that are fetched only to spare requests, for each useful one
_WIDEST_GAP = 2**20  # bytes, beyond which another request costs less
_LONGEST_REQUEST = 2**23  # bytes, up to which ranges are joined
_CALL_BYTES = 2**23  # in requests that are sent together, and so waited for together
_OVERHEAD = 500  # bytes of Python's objects for each range
_FILE_BYTES = 2**26  # of whole files, that one batch may have to wait for
_THREADS = {"ranges": 4, "files": 8}

_Batch = TypeVar("_Batch")


class Range(NamedTuple):
    """Some bytes of an object."""

    path: RemotePath
    offset: int
    size: int


class _Request(NamedTuple):
    """A range that is fetched, and the ranges within it that are wanted."""

    whole: Range
    parts: list[Range]


class Share:
    """One batch's share of what is fetched. Bytes are let go when no share has them."""

    def __init__(self, ahead: "ReadAhead[Any] | None" = None) -> None:
        self.ahead = ahead  # only while the batch is being planned
        self.wanted: list[Range] = []
        self.ranges: dict[Range, Future[dict[Range, memoryview]]] = {}
        self.files: dict[Hashable, Future[None]] = {}
        self.file_bytes = 0
        self.process = os.getpid()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let this thread's readers see the share. A fork has left its fetching behind."""
        token = _current.set(self if self.process == os.getpid() else None)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Share | None] = ContextVar("share", default=None)


def expect(ranges: Iterable[Range]) -> None:
    """Say that the batch that is being planned will `fetch` these."""
    if (share := _current.get()) and share.ahead:
        share.wanted += [each for each in ranges if each.size]


def expect_file(key: Hashable, size: int, download: Callable[[], None]) -> bool:
    """Have a file downloaded for that batch, unless it waits for enough. Say whether it is."""
    share = _current.get()
    if not (share and share.ahead):
        return False
    downloads = share.ahead.downloads
    if key not in downloads:
        if share.file_bytes >= _FILE_BYTES:
            return False
        share.file_bytes += size
        downloads[key] = share.ahead.submit("files", download)
    share.files[key] = downloads[key]
    return True


def await_file(key: Hashable) -> None:
    """Wait until a download that the present batch expected has ended, well or not."""
    if (share := _current.get()) and key in share.files:
        with suppress(Exception):
            share.files[key].result()


def fetch(ranges: Sequence[Range]) -> list[memoryview]:
    """Return the ranges' bytes, unchecked, and cut short where their object ends.

    What could not be fetched ahead is asked for again, so an error is one of these ranges' own.
    """
    found: dict[Range, memoryview] = {}
    if share := _current.get():
        for each in ranges:
            if coming := share.ranges.get(each):
                with suppress(Exception):
                    found[each] = coming.result()[each]
    if missing := [each for each in ranges if each.size and each not in found]:
        found |= _send(_joined(missing, 0))
    return [found[each] if each.size else memoryview(b"") for each in ranges]


class ReadAhead(Generic[_Batch]):
    """The fetching for one loop. `plan` tells the readers of a batch's rows, through `expect`.

    Batches are fetched in *rounds*, the next while this one is used. The first is one batch, and
    each is twice the one before, as far as `most_bytes` allows. One thread calls `take`.
    """

    def __init__(self, plan: Callable[[_Batch], None], most_bytes: int | None = None) -> None:
        self._plan = plan
        self._round_bytes = (most_bytes or MOST_BYTES) / _ROUNDS_HELD / (1 + _MOST_WASTE)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.downloads: dict[Hashable, Future[None]] = {}  # those under way
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._shares: dict[int, Share] = {}
        self._next_length, self._latest_start = 1, -1
        self._process = os.getpid()

    def take(self, coming: Sequence[tuple[int, _Batch]]) -> Share:
        """Return the share of the first of these batches, each of which comes with its step."""
        if self._process != os.getpid():  # a fork leaves the threads behind
            self._start_afresh()
        step = coming[0][0]
        while step >= self._latest_start or step not in self._shares:
            self._shares = {at: share for at, share in self._shares.items() if at >= step}
            if not (new := [each for each in coming if each[0] not in self._shares]):
                break
            self._start_round(new[: self._next_length])
        return self._shares.pop(step)

    def close(self, *, finish: bool = False, is_exiting: Any = sys.is_finalizing) -> None:
        """End the threads and let go of all. Only with `finish` is waiting work still done."""
        if is_exiting():  # when this module's names may be gone
            return
        if self._process == os.getpid():
            # The garbage collector may close an abandoned loop on one of the pools' threads.
            wait = finish or not threading.current_thread().name.startswith("voxmill")
            for pool in self._pools.values():
                pool.shutdown(wait=False, cancel_futures=not finish)
            for pool in self._pools.values():
                pool.shutdown(wait=wait)
        self._start_afresh()

    def submit(self, kind: str, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if kind not in self._pools:
            self._pools[kind] = ThreadPoolExecutor(_THREADS[kind], "voxmill-fetch")
        return self._pools[kind].submit(_unless_exiting, self._pools[kind], work, *arguments)

    def _start_round(self, batches: Sequence[tuple[int, _Batch]]) -> None:
        self.downloads = {key: each for key, each in self.downloads.items() if not each.done()}
        shares: list[Share] = []
        size = largest = 0
        for step, batch in batches:
            if shares and size + largest > self._round_bytes:
                break
            share = self._shares[step] = Share(self)
            with share.in_use(), suppress(VoxmillError, OSError):  # the batch will meet it again
                self._plan(batch)
            share.ahead = None
            shares.append(share)
            own = sum(each.size + _OVERHEAD for each in share.wanted)
            size, largest = size + own, max(largest, own)
        self._next_length, self._latest_start = min(2 * len(shares), _LONGEST_ROUND), batches[0][0]

        wanted = [each for share in shares for each in share.wanted]
        coming: dict[Range, Future[dict[Range, memoryview]]] = {}
        for requests in _calls(_joined(wanted, _MOST_WASTE)):
            answers = self.submit("ranges", _send, requests)
            coming |= {part: answers for request in requests for part in request.parts}
        for share in shares:
            share.ranges = {each: coming[each] for each in share.wanted}


def with_coming(
    batches: Iterator[_Batch], count: int = 2 * _LONGEST_ROUND
) -> Iterator[tuple[tuple[int, _Batch], ...]]:
    """Yield what `ReadAhead.take` needs for each batch: itself and the next, with their steps."""
    numbered = enumerate(batches)
    coming = deque(islice(numbered, count))
    while coming:
        yield tuple(coming)
        coming.popleft()
        coming.extend(islice(numbered, 1))


def fetched_together(plan: Callable[[], None]) -> Share:
    """Return the share of the batch that is being made, or else fetch all that `plan` expects."""
    if share := _current.get():
        return share
    ahead: ReadAhead[None] = ReadAhead(lambda _: plan())
    try:
        share = ahead.take([(0, None)])
        ahead.close(finish=True)
    finally:
        ahead.close()
    return share


def _unless_exiting(pool: ThreadPoolExecutor, work: Callable[..., Any], *arguments: Any) -> Any:
    """Python does all of a pool's waiting work before it exits, but refuses it any more."""
    try:
        pool.submit(int)
    except RuntimeError as error:
        if "interpreter" in str(error):
            raise
    return work(*arguments)


def _joined(ranges: Iterable[Range], most_waste: float) -> list[_Request]:
    """Cover ranges with requests, the first wanted first. The smallest gaps are fetched too."""
    places = {each: place for place, each in enumerate(dict.fromkeys(ranges))}
    by_path: dict[RemotePath, list[Range]] = defaultdict(list)
    for each in places:
        by_path[each.path].append(each)
    rows = [each for own in by_path.values() for each in sorted(own, key=lambda r: r.offset)]
    gaps = [
        (max(0, after.offset - before.offset - before.size), at)
        for at, (before, after) in enumerate(pairwise(rows), 1)
        if before.path == after.path
    ]
    left, bridged = most_waste * sum(each.size for each in rows), set()
    for gap, at in sorted(gaps):
        if gap > min(left, _WIDEST_GAP):
            break
        left -= gap
        bridged.add(at)
    runs: list[list[Range]] = []
    for at, row in enumerate(rows):
        if at in bridged and row.offset + row.size - runs[-1][0].offset <= _LONGEST_REQUEST:
            runs[-1].append(row)
        else:
            runs.append([row])
    runs.sort(key=lambda run: min(map(places.__getitem__, run)))
    return [_Request(_cover(run), run) for run in runs]


def _cover(run: list[Range]) -> Range:
    end = max(each.offset + each.size for each in run)
    return Range(run[0].path, run[0].offset, end - run[0].offset)


def _calls(requests: list[_Request]) -> Iterator[list[_Request]]:
    """Group requests, so that a batch waits for few besides its own."""
    group: list[_Request] = []
    size = 0
    for request in requests:
        if len(group) == AT_ONCE or size >= _CALL_BYTES:
            yield group
            group, size = [], 0
        group.append(request)
        size += request.whole.size
    if group:
        yield group


def _send(requests: list[_Request]) -> dict[Range, memoryview]:
    by_protocol: dict[str, list[_Request]] = defaultdict(list)
    for request in requests:
        by_protocol[request.whole.path.protocol].append(request)
    found: dict[Range, memoryview] = {}
    for own in by_protocol.values():
        service = own[0].whole.path.service
        service.has_answered = True  # if only to the process that opened the store
        answers = service.read_ranges([(p.key, at, at + size) for (p, at, size), _ in own])
        for (whole, parts), answer in zip(own, answers, strict=True):
            data = memoryview(answer)
            found |= {part: data[part.offset - whole.offset :][: part.size] for part in parts}
    return found
