"""Where a run is: its epoch, its place in that epoch, and the state that saves both."""

import copy
import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any

import msgspec

from voxmill._io.errors import UsageError, plural
from voxmill._loading.deal import Deal, Hand, step_count
from voxmill._loading.frameworks import running_ranks
from voxmill._loading.plan import Plan
from voxmill._loading.variation import STATE_KEYS

_STATE_VERSION = 1  # raised whenever the same settings come to give another order
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Place(msgspec.Struct, frozen=True):
    """`offset` rows into an epoch, which has been dealt to `world_size` ranks since `dealt_from`.

    How an epoch's end is evened out depends on where the dealing began.
    """

    epoch: _Count
    offset: _Count = 0
    world_size: _Count = 0
    dealt_from: _Count = 0


@dataclass(eq=False)
class Loop:
    """One pass over what is left of an epoch."""

    start: _Place
    deal: Deal
    rank: int
    first_step: int
    new_ranks: bool  # whether it resumes a run that had another number of them
    taken: int = 0  # batches handed out

    def __len__(self) -> int:
        return self.deal.steps - self.first_step

    def hands(self) -> Iterator[Hand]:
        for step in range(self.first_step, self.deal.steps):
            yield self.deal.hand(step, self.rank)._replace(epoch=self.start.epoch)

    @property
    def spent(self) -> bool:
        """Whether the epoch is over even if no more is asked for, as by a trainer that counts.

        To take the only batch of an epoch is no more than a peek.
        """
        return self.taken == len(self) and (len(self) > 1 or self.start.offset > 0)

    def place_after(self, steps: int) -> _Place:
        offset = self.deal.offset_after(self.first_step + steps)
        return msgspec.structs.replace(self.start, offset=offset)


class Schedule:
    """Follows a plan from loop to loop. `settings` is all that a saved state must agree with."""

    def __init__(
        self,
        plan: Plan,
        settings: dict[str, Any],
        ranks: tuple[int, int] | None,
        *,
        drop_last: bool,
    ) -> None:
        self._plan, self._settings, self._ranks, self._drop_last = plan, settings, ranks, drop_last
        self._move_to(_Place(0))

    def _move_to(self, place: _Place) -> None:
        """Start afresh. Loops that are still running no longer count."""
        self._next = place  # where the next loop starts
        self._current: Loop | None = None  # the loop that the state describes, if any
        self._recent: list[Loop] = []  # the last two to start
        self._open: list[Loop] = []

    def __len__(self) -> int:
        world_size = self._rank_and_world_size()[1]
        steps = step_count(len(self._plan), world_size, drop_last=self._drop_last)
        if not steps:
            raise UsageError(
                f"With drop_last there is no full step: {plural(world_size, 'rank')} would share "
                f"{len(self._plan)} full batches. Use drop_last=False, or smaller batches."
            )
        return steps

    @property
    def epoch(self) -> int:
        return (self._next if self._current is None else self._current.start).epoch

    @property
    def steps_left(self) -> int:
        """Count the steps that the next loop will have."""
        return len(self._begin()) if self._next.offset else len(self)

    def set_epoch(self, epoch: int) -> None:
        if not isinstance(epoch, Integral) or epoch < 0:
            raise UsageError(f"The epoch is {epoch!r}, but must be a whole number, 0 or more.")
        loop = self._current
        if (
            loop is not None
            and loop.new_ranks
            and loop.taken < len(loop)
            and epoch > loop.start.epoch
        ):
            logging.getLogger("voxmill").warning(
                f"Epoch {loop.start.epoch} was resumed on another number of ranks, and left after "
                f"{loop.taken} of its {len(loop)} remaining steps. A trainer that counts steps "
                "must go on from len(loader) - loader.steps_left."
            )
        resumes = loop is None and epoch == self._next.epoch
        self._move_to(self._next if resumes else _Place(int(epoch)))

    def follow(
        self, make: Callable[[Iterator[Hand]], Generator[Any, None, None]]
    ) -> Generator[Any, None, None]:
        """Run one loop: yield what `make` makes of its hands, and count what is handed out."""
        loop, running = self._begin(), self._open
        running.append(loop)
        self._recent = [*self._recent[-1:], loop]
        self._track(loop)
        try:
            with closing(make(loop.hands())) as made:
                for item in made:
                    loop.taken += 1
                    if running is self._open:
                        self._track(loop)
                    yield item
            if running is self._open:
                self._next, self._current = _Place(loop.start.epoch + 1), None
        finally:
            running.remove(loop)
            if self._current is loop and running and running[-1].taken >= loop.taken:
                self._recent = [running[-1]]  # this was a peek from within another loop
                self._track(running[-1])

    def _track(self, loop: Loop) -> None:
        self._current, self._next = loop, _Place(loop.start.epoch + loop.spent)

    def _place_after(self, steps: int) -> _Place:
        """Count in the latest loop, or in the one before if only a prefetcher has gone beyond."""
        for loop in reversed(self._recent):
            if isinstance(steps, Integral) and 0 <= steps <= loop.taken:
                return loop.place_after(int(steps))
        if steps == 0:
            return self._next
        taken = self._recent[-1].taken if self._recent else 0
        raise UsageError(
            f"steps is {steps!r}, but the latest loop has handed out {taken} batches. "
            "Count from the start of that loop."
        )

    def state(self, steps: int | None) -> dict[str, Any]:
        loop = self._current
        if steps is not None:
            place = self._place_after(steps)
        else:
            place = self._next if loop is None else loop.place_after(loop.taken)
        position = msgspec.structs.asdict(place)
        return {"version": _STATE_VERSION, **position, **copy.deepcopy(self._settings)}

    def restore(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("This is not a loader's state. Pass what state_dict() returned.")
        if state["version"] != _STATE_VERSION:
            raise UsageError(
                f"The state has version {state['version']!r}, and this voxmill reads version "
                f"{_STATE_VERSION}. Upgrade voxmill, or start an epoch afresh with set_epoch()."
            )
        if found := self._differences(state):
            raise UsageError(
                f"The state does not fit this loader: {'; '.join(found)}. Make the loader as it "
                f"was, or start an epoch afresh with set_epoch({state.get('epoch', 0)})."
            )
        try:
            place = msgspec.convert(
                {key: state.get(key) for key in _Place.__struct_fields__}, _Place
            )
            if not place.dealt_from <= place.offset <= self._plan.utterances:
                raise msgspec.ValidationError("its offset is outside the epoch")
        except msgspec.ValidationError as error:
            raise UsageError(f"The state is damaged: {error}. Use an earlier one.") from None
        self._move_to(place)

    def _differences(self, state: Mapping[str, Any]) -> list[str]:
        found = [
            f"{key} was {state.get(key)!r} and is now {value!r}"
            for key, value in (dict.fromkeys(STATE_KEYS) | self._settings).items()
            if key != "store" and state.get(key) != value
        ]
        if state.get("store") != self._settings["store"]:
            found.insert(0, "it is from another store or view, or the store has changed since")
        return found

    def _rank_and_world_size(self) -> tuple[int, int]:
        """Ask anew each time: a trainer may start its process group after the loader is made."""
        return self._ranks or running_ranks()

    def _begin(self) -> Loop:
        len(self)  # refuses an empty epoch
        (rank, world_size), place = self._rank_and_world_size(), self._next
        new_ranks = place.offset > 0 and place.world_size != world_size
        if place.world_size != world_size:
            place = _Place(place.epoch, place.offset, world_size, place.offset)
        epoch = self._plan.epoch(place.epoch)
        deal = Deal(epoch, place.dealt_from, world_size, drop_last=self._drop_last)
        return Loop(place, deal, rank, deal.steps_before(place.offset), new_ranks)
