"""Where a run is: its epoch, its place in that epoch, and the state that saves both."""

import copy
import logging
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from numbers import Integral
from typing import Any

import msgspec

from voxmill._base.errors import UsageError, plural
from voxmill._loading.callers import is_in_for_statement
from voxmill._loading.deal import Deal, RankBatch, step_count
from voxmill._loading.frameworks import running_ranks
from voxmill._loading.loops import FREE_PEEKS, Loop, Loops, Place, Watch
from voxmill._loading.plan import Plan
from voxmill._loading.variation import STATE_KEYS

_MOST_PEEKS = 1000  # in a row, at a batch that no epoch changes
Ranks = tuple[int, int]  # a rank, and the number of them


class Schedule:
    """Follows a plan from loop to loop. `settings` is all that a saved state must agree with.

    A state has a version, which is raised wherever the same settings come to give another order.
    `earlier_plans` makes the plans of the versions before, in which such a state ends its epoch.
    """

    def __init__(
        self,
        plan: Plan,
        settings: dict[str, Any],
        ranks: Ranks | None,
        *,
        drop_last: bool,
        earlier_plans: tuple[Callable[[], Plan], ...] = (),
    ) -> None:
        self._plan, self._settings, self._ranks, self._drop_last = plan, settings, ranks, drop_last
        self._earlier_plans, self._version = earlier_plans, len(earlier_plans) + 1
        self._loops = Loops(Place(0))
        self._listeners: list[Callable[[int, bool], None]] = []
        self._is_set = False  # whether the next loop's epoch came from set_epoch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loops": Loops(self._caught_up().next)}

    def __len__(self) -> int:
        return self.steps(None)

    def steps(self, ranks: Ranks | None) -> int:
        """Count the steps of a whole epoch, on the loader's own ranks or on these."""
        world_size = self._rank_and_world_size(ranks)[1]
        steps = step_count(len(self._plan), world_size, drop_last=self._drop_last)
        if not steps:
            raise UsageError(
                f"With drop_last there is no full step: {plural(world_size, 'rank')} would share "
                f"{len(self._plan)} full batches. Use drop_last=False, or smaller batches."
            )
        return steps

    @property
    def epoch(self) -> int:
        loops = self._caught_up()
        loop = loops.under_way()
        return (loops.next if loop is None else loop.start).epoch

    @property
    def steps_left(self) -> int:
        """Count the steps that the next loop will have."""
        place = self._caught_up().next
        return len(self._loop_from(place)) if place.offset else len(self)

    @property
    def is_midway(self) -> bool:
        """Whether the next loop goes on with an epoch that another run began."""
        return self._caught_up().next.offset > 0

    @property
    def resumes_other_steps(self) -> bool:
        """Whether that run's steps were not this one's: it had other ranks, or another plan."""
        place, world_size = self._loops.next, self._rank_and_world_size(None)[1]
        return self.is_midway and (place.world_size != world_size or place.version > 0)

    def set_epoch(self, epoch: int) -> None:
        if not isinstance(epoch, Integral) or epoch < 0:
            raise UsageError(f"The epoch is {epoch!r}, but must be a whole number, 0 or more.")
        loops = self._caught_up()
        for loop in loops.recent[-1:]:
            if loop.resumes_other_steps and loop.used < len(loop) and epoch > loop.start.epoch:
                logging.getLogger("voxmill").warning(
                    f"Epoch {loop.start.epoch} was resumed on another number of ranks, and left "
                    f"after {loop.used} of its {len(loop)} remaining steps. A trainer that counts "
                    "steps must go on from len(loader) - loader.steps_left."
                )
        if loops.recent or epoch != loops.next.epoch:
            self._loops = Loops(Place(int(epoch)))
            # Lightning sets an epoch after its workers have started on it.
            waiting = (each for each in loops.open if each.watch and not each.used)
            self._loops.open += [each for each in waiting if each.start.epoch == epoch]
        self._loops.peeks.clear()
        self._announce(is_set=True)

    def skip_to(self, epoch: int, steps: int) -> None:
        """Make the next loop what is left of an epoch after so many steps."""
        self._loops = Loops(self._loop_from(Place(epoch)).place_after(steps))

    def last_loop_left_early(self) -> Loop | None:
        return next((each for each in self._caught_up().recent[-1:] if not each.finished), None)

    def go_back_to(self, loop: Loop) -> None:
        """Make the next loop start where this one did."""
        self._loops = Loops(loop.start)

    def follow(
        self,
        make: Callable[[Iterator[RankBatch]], Generator[Any, None, None]],
        ranks: Ranks | None = None,
        watch: Watch | None = None,
    ) -> Generator[Any, None, None]:
        """Run one loop: yield what `make` makes of its hands, and count what is used."""
        loops, in_for = self._caught_up(), watch is None and is_in_for_statement(sys._getframe(1))
        loop = self._loop_from(loops.next, ranks)
        loop.in_for, loop.watch, loop.resumes_other_steps = in_for, watch, self.resumes_other_steps
        loops.open.append(loop)
        finished, is_exiting = False, sys.is_finalizing  # by then this module's names are gone
        try:
            with closing(make(self._hands(loop, loops.peeks[in_for], ranks))) as made:
                for item in made:
                    loop.handed_out, loop.thread = loop.handed_out + 1, threading.get_ident()
                    if watch is None:
                        loops.advance(loop, loop.handed_out)
                    yield item
            finished = True
        finally:
            if watch is None and not is_exiting():
                loops.close(loop, finished=finished)
                if not loop.is_peek:
                    self._announce()

    def catch_up(self) -> None:
        """Note how far prefetching consumers have got, before they start their counts again."""
        self._loops.catch_up()

    def _caught_up(self) -> Loops:
        self.catch_up()
        return self._loops

    def tell(self, listener: Callable[[int, bool], None]) -> None:
        """Pass on the next epoch, and whether it was set by hand, now and whenever it changes."""
        self._listeners.append(listener)
        listener(self.epoch, self._is_set)

    def _announce(self, *, is_set: bool = False) -> None:
        self._is_set = is_set
        for listener in self._listeners:
            listener(self._loops.next.epoch, is_set)

    def _hands(self, loop: Loop, peeks: int, ranks: Ranks | None) -> Iterator[RankBatch]:
        """Yield a loop's hands. `next(iter(loader))` at every step must not repeat for ever.

        So after many peeks a later hand comes first. If the loop goes on after all, the true first
        takes that one's place, and the epoch stays whole and in step with the other ranks'.
        """
        later = max(0, peeks - FREE_PEEKS) if self._plan.is_shuffled else 0
        if not later and peeks >= _MOST_PEEKS and len(loop) > 1:
            raise UsageError(
                f"{peeks:,} loops in a row were left after their first batch, which with "
                "shuffle=False is always the same one. To go through the batches, call "
                "iter(loader) once and keep the iterator. If that one is wanted, keep the batch."
            )
        if not len(loop):
            return
        if later < len(loop):
            yield loop.hand(later)
        else:
            epochs, step = divmod(later - len(loop), self.steps(ranks))
            yield self._loop_from(Place(loop.start.epoch + 1 + epochs), ranks).hand(step)
        for step in range(1, len(loop)):
            yield loop.hand(0 if step == later else step)

    def _place_after(self, steps: int) -> Place:
        """Count in the latest loop, or in the one before if only a prefetcher has gone beyond."""
        loops = self._loops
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
        loop = self._caught_up().under_way()
        if steps is None and loop is not None and loop.may_be_ahead:
            raise UsageError(
                "Another thread takes this loader's batches, as tf.data and prefetchers do, so it "
                "cannot know how many were used. Say so with state_dict(steps=n), counting from "
                "the start of the latest loop."
            )
        place = self._loops.place() if steps is None else self._place_after(steps)
        position = msgspec.structs.asdict(place) | {"version": place.version or self._version}
        return position | copy.deepcopy(self._settings)

    def restore(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("This is not a loader's state. Pass what state_dict() returned.")
        if found := self._differences(state):
            raise UsageError(
                f"The state does not fit this loader: {'; '.join(found)}. Make the loader as it "
                f"was, or start an epoch afresh with set_epoch({state.get('epoch', 0)})."
            )
        if state["version"] not in range(1, self._version + 1):
            raise UsageError(
                f"The state has version {state['version']!r}, and this loader reads up to version "
                f"{self._version}. Upgrade voxmill, or start an epoch afresh with set_epoch()."
            )
        try:
            place = msgspec.convert({key: state.get(key) for key in Place.__struct_fields__}, Place)
            if not place.dealt_from <= place.offset <= self._plan.utterances:
                raise msgspec.ValidationError("its offset is outside the epoch")
        except msgspec.ValidationError as error:
            raise UsageError(f"The state is damaged: {error}. Use an earlier one.") from None
        if not place.offset or place.version == self._version:
            place = msgspec.structs.replace(place, version=0)
        self._loops = Loops(place)
        self._announce()

    def _differences(self, state: Mapping[str, Any]) -> list[str]:
        wanted = dict.fromkeys(STATE_KEYS) | self._settings
        wanted["counted"] = wanted.get("counted")
        if state["version"] == 1:  # whose budget counted the same whatever the fields
            del wanted["counted"]
        found = [
            f"{key} was {state.get(key)!r} and is now {value!r}"
            for key, value in wanted.items()
            if key != "store" and state.get(key) != value
        ]
        if state.get("store") != self._settings["store"]:
            found.insert(0, "it is from another store or view, or the store has changed since")
        return found

    def _rank_and_world_size(self, ranks: Ranks | None) -> Ranks:
        """Ask anew each time: a trainer may start its process group after the loader is made."""
        return ranks or self._ranks or running_ranks()

    def _loop_from(self, place: Place, ranks: Ranks | None = None) -> Loop:
        self.steps(ranks)  # refuses an empty epoch
        rank, world_size = self._rank_and_world_size(ranks)
        if place.world_size != world_size:
            place = msgspec.structs.replace(place, world_size=world_size, dealt_from=place.offset)
        plan = self._earlier_plans[place.version - 1]() if place.version else self._plan
        deal = Deal(
            plan.epoch(place.epoch), place.dealt_from, world_size, drop_last=self._drop_last
        )
        return Loop(place, deal, rank, deal.steps_before(place.offset))
