"""The loops over one loader, and what each does to its position.

A loop that is left after its first batch is a *peek*, and changes nothing. One that goes further
uses its epoch up. A loop that runs inside another leaves the position to the outer one.
"""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec

from voxmill._loading.deal import Deal, RankBatch

FREE_PEEKS = 3  # in a row. More are taken for training steps, and each gets another batch
_INNER_LOOPS = 3  # that may run in one step of a `for` statement before it is taken for abandoned
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Place(msgspec.Struct, frozen=True):
    """`offset` rows into an epoch, which has been dealt to `world_size` ranks since `dealt_from`.

    How an epoch's end is evened out depends on where the dealing began. `version` is that of the
    plan whose order the offset counts in, or 0 for the loader's own.
    """

    epoch: _Count
    offset: _Count = 0
    world_size: _Count = 0
    dealt_from: _Count = 0
    version: _Count = 0


# Returns how many batches a prefetching consumer has passed on, and whether it has stopped.
Watch = Callable[[], tuple[int, bool]]


@dataclass(eq=False)
class Loop:
    """One pass over what is left of an epoch."""

    start: Place
    deal: Deal
    rank: int
    first_step: int
    in_for: bool = False  # whether a `for` statement drives it, rather than calls of `next`
    watch: Watch | None = None
    resumes_other_steps: bool = False  # as on another number of ranks
    thread: int = 0  # that asked for the latest batch
    handed_out: int = 0
    used: int = 0  # fewer than were handed out, if a watched consumer is ahead
    is_peek: bool = True
    finished: bool = False
    overtaken: int = 0  # by so many later loops, since its latest batch

    def __len__(self) -> int:
        return self.deal.steps - self.first_step

    def hand(self, step: int) -> RankBatch:
        return self.deal.hand(self.first_step + step, self.rank)._replace(epoch=self.start.epoch)

    def place_after(self, steps: int) -> Place:
        offset = self.deal.offset_after(self.first_step + steps)
        return msgspec.structs.replace(self.start, offset=offset)

    @property
    def may_be_ahead(self) -> bool:
        """Whether another thread is part of the way through it, and nothing says what is used."""
        is_foreign = self.watch is None and self.thread != threading.get_ident()
        return is_foreign and self.handed_out < len(self)

    @property
    def may_go_on(self) -> bool:
        """Whether it is likelier to be an outer loop than an iterator that nobody has dropped."""
        return self.overtaken <= (_INNER_LOOPS if self.in_for else 0 if self.is_peek else 1)


class Loops:
    """All the loops since a loader was put at `place`."""

    def __init__(self, place: Place) -> None:
        self.next = place  # where the next loop starts
        self.open: list[Loop] = []
        self.recent: list[Loop] = []  # the last two that were more than peeks
        self.peeks = Counter[bool]()  # since the latest of those, by their `in_for`

    def advance(self, loop: Loop, used: int) -> None:
        if used > loop.used:
            loop.used, loop.overtaken = used, 0
            if used > 1:
                self._use_epoch(loop)

    def close(self, loop: Loop, *, finished: bool) -> None:
        loop.finished = finished
        if finished or (loop.in_for and loop.may_go_on and not loop.is_peek):
            self._use_epoch(loop)  # again, in case a loop inside it came last
        elif loop.is_peek and loop.used:
            self.peeks[loop.in_for] += 1
        self.open.remove(loop)

    def catch_up(self) -> None:
        """Ask prefetching consumers how far they have got."""
        for loop in list(self.open):
            if loop.watch is not None:
                used, stopped = loop.watch()
                self.advance(loop, used)
                if stopped:
                    self.close(loop, finished=loop.used == len(loop))

    def under_way(self) -> Loop | None:
        """Return the open loop that a state describes, if any."""
        if self.recent and self.recent[-1] in self.open:
            return self.recent[-1]
        running = [loop for loop in self.open if loop.may_go_on and loop.used]
        outer = [loop for loop in running if loop.in_for or not loop.is_peek]
        return outer[0] if outer else running[-1] if running else None

    def place(self) -> Place:
        """Return the place after the batches that were used, even if their loop was left."""
        loop = self.under_way() or (self.recent[-1] if self.recent else None)
        return self.next if loop is None or loop.finished else loop.place_after(loop.used)

    def _use_epoch(self, loop: Loop) -> None:
        if loop.is_peek:
            for earlier in self.open[: self.open.index(loop)]:
                earlier.overtaken += 1
        loop.is_peek, self.next = False, Place(loop.start.epoch + 1)
        if not self.recent or self.recent[-1] is not loop:
            self.recent = [*self.recent[-1:], loop]
        self.peeks.clear()
