"""Where a run is: its epoch, its place in that epoch, and the state that saves both.

Each loop over a loader moves that position. One that is left after its first batch is a *peek*, and
changes nothing. One that goes further uses its epoch up. A loop that runs inside another leaves the
position to the outer one.
"""

import copy
import logging
import opcode
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from types import FrameType
from typing import Annotated, Any

import msgspec

from voxmill._base.errors import UsageError, plural
from voxmill._loading.options import whole_number
from voxmill._loading.plan import Batching, RankBatch, SharedEpoch, step_count

FREE_PEEKS = 3  # in a row. More are taken for training steps, and each gets another batch
_MOST_PEEKS = 1000  # in a row, at a batch that no epoch changes
_INNER_LOOPS = 3  # that may run in one step of a `for` statement before it is taken for abandoned
_LOOPING = {opcode.opmap["FOR_ITER"], opcode.opmap["SEND"]}  # `for`, and `yield from`
Ranks = tuple[int, int]  # a rank, and the number of them
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Place(msgspec.Struct, frozen=True):
    """A position in a run, as a state saves it: `offset` rows into an epoch.

    The epoch has been shared among `world_size` ranks since the offset `dealt_from`, which decides
    how its end is evened out. `version` is that of the plan whose order the offset counts in, or 0
    for the loader's own. That order is the one whose steps are matched for `matched_for` ranks: the
    number that the epoch began on, or 0 if it has not begun.
    """

    epoch: _Count
    offset: _Count = 0
    world_size: _Count = 0
    dealt_from: _Count = 0
    version: _Count = 0
    matched_for: _Count = 0


# Returns how many batches a prefetching consumer has passed on, and whether it has stopped.
Watch = Callable[[], tuple[int, bool]]


@dataclass(eq=False)
class Loop:
    """One pass over what is left of an epoch."""

    start: Place
    shared: SharedEpoch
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
        return self.shared.steps - self.first_step

    def batch(self, step: int) -> RankBatch:
        return self.shared.batch(self.first_step + step, self.rank, self.start.epoch)

    def place_after(self, steps: int) -> Place:
        offset = self.shared.offset_after(self.first_step + steps)
        return msgspec.structs.replace(self.start, offset=offset)

    @property
    def may_go_on(self) -> bool:
        """Whether it is likelier to be an outer loop than an iterator that nobody has dropped."""
        if self.in_for:
            return self.overtaken <= _INNER_LOOPS
        return self.overtaken <= (0 if self.is_peek else 1)


class Loops:
    """All the loops since a loader was put at `place`."""

    def __init__(self, place: Place) -> None:
        self.next = place  # where the next loop starts
        self.open: list[Loop] = []
        self.recent: list[Loop] = []  # the last two that were more than peeks
        self.peeks = Counter[bool]()  # since the latest of those, by their `in_for`

    @property
    def latest(self) -> Loop | None:
        return self.recent[-1] if self.recent else None

    def advance(self, loop: Loop, used: int) -> None:
        """Note that the training loop has had so many of a loop's batches."""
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

    def under_way(self) -> Loop | None:
        """Return the open loop that a state describes, if any."""
        if self.latest in self.open:
            return self.latest
        running = [loop for loop in self.open if loop.may_go_on and loop.used]
        if outer := [loop for loop in running if loop.in_for or not loop.is_peek]:
            return outer[0]
        return running[-1] if running else None

    def _use_epoch(self, loop: Loop) -> None:
        if loop.is_peek:
            for earlier in self.open[: self.open.index(loop)]:
                earlier.overtaken += 1
        loop.is_peek = False
        self.next = Place(loop.start.epoch + 1)
        if self.latest is not loop:
            self.recent = [*self.recent[-1:], loop]
        self.peeks.clear()


@dataclass(eq=False)
class Sampler:
    """A loader's position in its plan, from loop to loop, and the state that saves it.

    A state has a version, which is raised wherever the same settings come to give another order.
    `previous_plans` makes the plans of the versions before, in which such a state ends its epoch.
    An order that is matched for several ranks has the version after its plan's.
    """

    plan: Batching
    settings: dict[str, Any]  # all that a saved state must agree with
    ranks: Ranks | None
    previous_plans: tuple[Callable[[], Batching], ...] = ()

    def __post_init__(self) -> None:
        self._version = len(self.previous_plans) + 1
        self._loops = Loops(Place(0))
        self._listeners: list[Callable[[int, bool], None]] = []
        self._is_set = False  # whether the next loop's epoch came from set_epoch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loops": Loops(self.catch_up().next)}

    def __len__(self) -> int:
        return self.steps(None)

    def steps(self, ranks: Ranks | None) -> int:
        """Count the steps of a whole epoch, on the loader's own ranks or on these."""
        world_size = self._rank_and_world_size(ranks)[1]
        steps = step_count(len(self.plan), world_size, drop_last=self.plan.ordering.drop_last)
        if not steps:
            raise UsageError(
                f"With drop_last there is no full step: {plural(world_size, 'rank')} would share "
                f"{len(self.plan)} full batches. Use drop_last=False, or smaller batches."
            )
        return steps

    @property
    def epoch(self) -> int:
        loops = self.catch_up()
        return (loops.next if (loop := loops.under_way()) is None else loop.start).epoch

    @property
    def steps_left(self) -> int:
        place = self.catch_up().next
        return len(self._loop_from(place)) if place.offset else len(self)

    @property
    def is_midway(self) -> bool:
        """Whether the next loop goes on with an epoch that another run began."""
        return self.catch_up().next.offset > 0

    @property
    def resumes_other_steps(self) -> bool:
        """Whether that run's steps were not this one's: it had other ranks, or another plan."""
        place = self._loops.next
        _, world_size = self._rank_and_world_size(None)
        return self.is_midway and (place.world_size != world_size or place.version > 0)

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("The epoch", epoch, least=0)
        loops = self.catch_up()
        loop = loops.latest
        if loop and loop.resumes_other_steps and loop.used < len(loop) and epoch > loop.start.epoch:
            logging.getLogger("voxmill").warning(
                f"Epoch {loop.start.epoch} was resumed on another number of ranks, and left "
                f"after {loop.used} of its {len(loop)} remaining steps. A trainer that counts "
                "steps must go on from len(loader) - loader.steps_left."
            )
        if loops.recent or epoch != loops.next.epoch:
            self._loops = Loops(Place(epoch))
            # Lightning sets an epoch after its workers have started on it.
            waiting = (each for each in loops.open if each.watch and not each.used)
            self._loops.open += [each for each in waiting if each.start.epoch == epoch]
        self._loops.peeks.clear()
        self._announce(is_set=True)

    def skip_to(self, epoch: int, steps: int) -> None:
        """Make the next loop what is left of an epoch after so many steps."""
        self._loops = Loops(self._loop_from(Place(epoch)).place_after(steps))

    def go_back_to(self, loop: Loop) -> None:
        """Make the next loop start where this one did."""
        self._loops = Loops(loop.start)

    def follow(
        self,
        make: Callable[[Iterator[RankBatch]], Generator[Any, None, None]],
        ranks: Ranks | None = None,
        watch: Watch | None = None,
    ) -> Generator[Any, None, None]:
        """Run one loop: yield what `make` makes of its batches' rows, and count what is used."""
        loops = self.catch_up()
        loop = self._loop_from(loops.next, ranks)
        loop.watch, loop.resumes_other_steps = watch, self.resumes_other_steps
        loop.in_for = watch is None and _is_looping(sys._getframe(1))
        loops.open.append(loop)
        finished = False
        is_exiting = sys.is_finalizing  # by then this module's names are gone
        try:
            with closing(make(self._batches(loop, loops.peeks[loop.in_for], ranks))) as made:
                for item in made:
                    loop.handed_out += 1
                    loop.thread = threading.get_ident()
                    if watch is None:
                        loops.advance(loop, loop.handed_out)
                    yield item
            finished = True
        finally:
            if watch is None and not is_exiting():
                loops.close(loop, finished=finished)
                if not loop.is_peek:
                    self._announce()

    def catch_up(self) -> Loops:
        """Ask prefetching consumers how far they have got, before they start their counts again."""
        loops = self._loops
        for loop in list(loops.open):
            if loop.watch is not None:
                used, stopped = loop.watch()
                loops.advance(loop, used)
                if stopped:
                    loops.close(loop, finished=loop.used == len(loop))
        return loops

    def subscribe(self, listener: Callable[[int, bool], None]) -> None:
        """Pass on the next epoch, and whether it was set by hand, now and whenever it changes."""
        self._listeners.append(listener)
        listener(self.epoch, self._is_set)

    def _announce(self, *, is_set: bool = False) -> None:
        self._is_set = is_set
        for listener in self._listeners:
            listener(self._loops.next.epoch, is_set)

    def _batches(self, loop: Loop, peeks: int, ranks: Ranks | None) -> Iterator[RankBatch]:
        """Yield a loop's batches. `next(iter(loader))` at every step must not repeat for ever.

        So after many peeks a later batch comes first. If the loop goes on after all, the true
        first takes that one's place, and the epoch stays whole and in step with the other ranks'.
        """
        later = max(0, peeks - FREE_PEEKS) if self.plan.ordering.shuffle else 0
        if not later and peeks >= _MOST_PEEKS and len(loop) > 1:
            raise UsageError(
                f"{peeks:,} loops in a row were left after their first batch, which with "
                "shuffle=False is always the same one. To go through the batches, call "
                "iter(loader) once and keep the iterator. If that one is wanted, keep the batch."
            )
        if not len(loop):
            return
        if later < len(loop):
            yield loop.batch(later)
        else:
            epochs, step = divmod(later - len(loop), self.steps(ranks))
            yield self._loop_from(Place(loop.start.epoch + 1 + epochs), ranks).batch(step)
        for step in range(1, len(loop)):
            yield loop.batch(0 if step == later else step)

    def _place_after(self, steps: int | None) -> Place:
        """Count in the latest loop, or in the one before if only a prefetcher has gone beyond."""
        loops = self._loops
        if steps is None:  # those that were used, even if their loop was left
            last = loops.under_way() or loops.latest
            return loops.next if last is None or last.finished else last.place_after(last.used)
        latest = [*loops.recent, *filter(None, [loops.under_way()])]
        for loop in reversed(latest):
            if isinstance(steps, Integral) and 0 <= steps <= loop.handed_out:
                return loop.place_after(int(steps))
        if steps == 0:
            return loops.next
        if steps == 1 and loops.peeks:
            return self._loop_from(loops.next).place_after(1)
        raise UsageError(
            f"steps is {steps!r}, but the latest loop has handed out "
            f"{latest[-1].handed_out if latest else 0} batches. Count from the start of that loop."
        )

    def state(self, steps: int | None) -> dict[str, Any]:
        loop = self.catch_up().under_way()
        is_foreign = loop is not None and not loop.watch and loop.thread != threading.get_ident()
        if steps is None and loop and is_foreign and loop.handed_out < len(loop):
            raise UsageError(
                "Another thread takes this loader's batches, as tf.data and prefetchers do, so it "
                "cannot know how many were used. Say so with state_dict(steps=n), counting from "
                "the start of the latest loop."
            )
        place = self._place_after(steps)
        position = msgspec.structs.asdict(place) | {"version": place.version or self._version}
        if place.matched_for > 1:
            position["version"] += 1
        else:
            del position["matched_for"]
        in_use = {key: value for key, value in self.settings.items() if value is not None}
        return position | copy.deepcopy(in_use)

    def restore(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("This is not a loader's state. Pass what state_dict() returned.")
        if found := self._differences(state):
            ids_moved = state.get("joint_ids") != self.settings.get("joint_ids")
            advice = " To keep a mix's ids, give voxmill.mix its saved recipe as recipe=."
            raise UsageError(
                f"The state does not fit this loader: {'; '.join(found)}. Make the loader as it "
                f"was, or start an epoch afresh with set_epoch({state.get('epoch', 0)})."
                f"{advice if ids_moved else ''}"
            )
        if state["version"] not in range(1, self._version + 1 + ("matched_for" in state)):
            raise UsageError(
                f"The state has version {state['version']!r}, which this loader does not read. "
                "Upgrade voxmill, or start an epoch afresh with set_epoch()."
            )
        try:
            position = {key: state.get(key) for key in Place.__struct_fields__}
            place = msgspec.convert(position | {"matched_for": state.get("matched_for", 1)}, Place)
            if not place.dealt_from <= place.offset <= self.plan.utterances:
                raise msgspec.ValidationError("its offset is outside the epoch")
        except msgspec.ValidationError as error:
            raise UsageError(f"The state is damaged: {error}. Use an earlier one.") from None
        if not place.offset or place.version >= self._version:
            place = msgspec.structs.replace(place, version=0)
        self._loops = Loops(place)
        self._announce()

    def _differences(self, state: Mapping[str, Any]) -> list[str]:
        wanted = dict(self.settings)
        if state["version"] == 1:  # whose budget counted the same whatever the fields
            wanted.pop("counted", None)
        found = [
            f"{key} was {state.get(key)!r} and is now {value!r}"
            for key, value in wanted.items()
            if key != "store" and state.get(key) != value
        ]
        if state.get("store") != self.settings["store"]:
            found.insert(0, "it is from another store or view, or the store has changed since")
        return found

    def _rank_and_world_size(self, ranks: Ranks | None) -> Ranks:
        """Ask anew each time: a trainer may start its process group after the loader is made."""
        return ranks or self.ranks or running_ranks()

    def _loop_from(self, place: Place, ranks: Ranks | None = None) -> Loop:
        self.steps(ranks)  # refuses an empty epoch
        rank, world_size = self._rank_and_world_size(ranks)
        if place.world_size != world_size:
            place = msgspec.structs.replace(place, world_size=world_size, dealt_from=place.offset)
        if not place.offset:
            is_shuffled = self.plan.ordering.shuffles(place.epoch)
            place = msgspec.structs.replace(place, matched_for=world_size if is_shuffled else 1)
        plan = self.previous_plans[place.version - 1]() if place.version else self.plan
        epoch = plan.epoch(place.epoch, place.matched_for)
        shared = SharedEpoch(
            epoch, place.dealt_from, world_size, drop_last=self.plan.ordering.drop_last
        )
        return Loop(place, shared, rank, shared.steps_before(place.offset))


def _is_looping(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] in _LOOPING


def running_ranks() -> Ranks:
    """Return the rank and world size of `torch.distributed` or JAX, if either is running."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return 0, 1


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """Check the Loader's arguments. None leaves both to the process group."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        running = running_ranks()
        if running[1] == 1 and (rank, world_size) not in ((0, None), (None, 1)):
            raise UsageError("Give both rank and world_size, since no process group is running.")
        if rank is None:
            rank = 0 if world_size == 1 else running[0]
        world_size = running[1] if world_size is None else world_size
    rank, world_size = whole_number("rank", rank, least=0), whole_number("world_size", world_size)
    if rank >= world_size:
        raise UsageError(
            f"rank is {rank}, but with {world_size} ranks it ends at {world_size - 1}."
        )
    return rank, world_size
