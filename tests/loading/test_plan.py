"""The promises on budgets, ranks and resuming, over made-up lengths and with no store."""

import itertools
import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from voxmill._loading.mix import QuotaDraws
from voxmill._loading.packing import PackedPlan
from voxmill._loading.plan import Draws, Ordering, Plan
from voxmill._loading.sampler import Sampler

SHUFFLED = Ordering()


@dataclass(frozen=True)
class Case:
    lengths: tuple
    batch_size: int | None = None
    budget: int | None = None
    ordering: Ordering = SHUFFLED
    stores: tuple | None = None  # where each starts, and its quota
    pack: bool = False

    def plan(self):
        lengths = np.array(self.lengths)
        draws = Draws(lengths) if self.stores is None else QuotaDraws(lengths, *self.stores, seed=5)
        if self.pack:
            ordering = replace(self.ordering, shortest_first=0)
            return PackedPlan(draws, ordering, self.budget, self.batch_size or 1)

        def capacity(longest):
            return np.minimum(self.batch_size or 10**9, (self.budget or 10**15) // longest)

        full_size = None if self.budget else self.batch_size
        return Plan(draws, self.ordering, lambda n: n, capacity, full_size)

    def ranks(self, world_size, state=None):
        plan = self.plan()
        ranks = [Sampler(plan, {"store": 0}, (r, world_size)) for r in range(world_size)]
        for rank in ranks if state else []:
            rank.restore(json.loads(json.dumps(state)))
        return ranks


def loop(rank):
    return rank.follow(lambda planned: ((each.rows.tolist(), each.repeated) for each in planned))


def epoch(ranks):
    """Return each step's batches, having checked that every rank has as many."""
    return list(zip(*map(loop, ranks), strict=True))


def rows_of(steps):
    return [row for step in steps for rows, repeated in step if not repeated for row in rows]


@st.composite
def cases(draw, most=60, mixed=None, pack=None):
    longest = draw(st.sampled_from([1, 8, 500]))
    count, seed = draw(st.integers(1, most)), draw(st.integers(0, 999))
    lengths = tuple(np.random.default_rng(seed).integers(1, longest + 1, count).tolist())
    budget = draw(st.none() | st.integers(max(lengths), 12 * max(lengths)))
    batch_size = draw(st.integers(1, 12) if budget is None else st.none() | st.integers(1, 12))
    ordering = Ordering(
        seed=seed,
        shuffle=draw(st.integers(0, 3)) > 0,
        shuffle_window=draw(st.sampled_from([7, 10**6])),
        shortest_first=draw(st.sampled_from([0, 0, 1])),
    )
    stores = None
    if draw(st.booleans()) if mixed is None else mixed:
        starts = sorted({0, count, *draw(st.lists(st.integers(0, count), max_size=2))})
        stores = (np.array(starts), [draw(st.integers(1, most)) for _ in starts[1:]])
    pack = budget is not None and (draw(st.booleans()) if pack is None else pack)
    return Case(lengths, batch_size, budget, ordering, stores, pack)


world_sizes = st.integers(1, 9)


@settings(max_examples=400)
@given(cases(most=300, pack=False), world_sizes)
def test_ranks_have_equal_steps_within_budget_and_see_each_row_once(case, world_size):
    ranks, alone = case.ranks(world_size), case.ranks(1)
    for _ in range(3):
        steps = epoch(ranks)
        assert len(steps) == len(ranks[0])
        assert sorted(rows_of(steps)) == sorted(rows_of(epoch(alone)))
        if case.stores is None:
            assert sorted(rows_of(steps)) == list(range(len(case.lengths)))
        batches = [batch for step in steps for batch in step]
        assert sum(repeated for _, repeated in batches) == max(
            0, len(batches) - len(rows_of(steps))
        )
        for rows, _ in batches:
            assert 1 <= len(rows) <= (case.batch_size or 10**9)
            assert len(rows) * max(case.lengths[row] for row in rows) <= (case.budget or 10**15)


@pytest.mark.slow
@settings(max_examples=300)
@given(cases(most=300, pack=True).filter(lambda case: case.pack), world_sizes)
def test_packs_are_never_too_wide_and_hold_each_row_once(case, world_size):
    ranks, lengths = case.ranks(world_size), np.array(case.lengths)
    unpacked = replace(case, pack=False, ordering=replace(case.ordering, shortest_first=0)).ranks(1)
    for _ in range(3):
        loops = [rank.follow(lambda planned: (each for each in planned)) for rank in ranks]
        steps = list(zip(*loops, strict=True))
        assert len(steps) == len(ranks[0])
        batches = [batch for step in steps for batch in step]
        rows = [row for batch in batches if not batch.repeated for row in batch.rows]
        assert sorted(rows) == sorted(rows_of(epoch(unpacked)))
        for batch in batches:
            assert 1 <= len(batch.packs) <= (case.batch_size or 1)
            packs = np.split(lengths[batch.rows], np.cumsum(batch.packs)[:-1])
            assert all(0 < pack.sum() <= case.budget for pack in packs)


@settings(max_examples=120)
@given(cases(), world_sizes)
def test_resuming_at_any_step_gives_exactly_the_rest(case, world_size):
    whole = case.ranks(world_size)
    first, second = epoch(whole), epoch(whole)
    running = case.ranks(world_size)
    loops = [loop(rank) for rank in running]
    for step in range(len(first) + 1):
        states = [rank.state(None) for rank in running]
        assert all(state == states[0] for state in states)
        resumed = case.ranks(world_size, states[0])
        assert epoch(resumed) == first[step:]
        assert epoch(resumed) == second
        for each in loops:
            next(each, None)
    assert epoch(case.ranks(world_size, running[0].state(None))) == second


@pytest.mark.slow
@settings(max_examples=120)
@given(cases(), world_sizes, world_sizes, world_sizes)
def test_resuming_on_other_ranks_at_any_step_loses_and_repeats_nothing(case, first, second, third):
    order = rows_of(epoch(case.ranks(first)))  # which an epoch keeps once it has begun
    for stop in range(1, len(case.ranks(first)[0]) + 1):
        seen, state = [], None
        for world_size, steps in [(first, stop), (second, 1), (second, 1), (third, None)]:
            ranks = case.ranks(world_size, state)
            loops = [loop(rank) for rank in ranks]
            seen += rows_of(
                zip(*(list(itertools.islice(each, steps)) for each in loops), strict=True)
            )
            state = ranks[0].state(None)
            if state["epoch"]:
                break
        assert seen == order


@pytest.mark.slow
@settings(max_examples=200)
@given(cases(most=200, mixed=True))
def test_a_mix_keeps_its_quotas_and_goes_round_each_store(case):
    case = replace(case, ordering=replace(case.ordering, shuffle=True))
    ranks, seen = case.ranks(2), Counter()
    starts, quotas = case.stores
    for number in range(1, 7):
        seen.update(rows_of(epoch(ranks)))
        for start, end, quota in zip(starts, starts[1:], quotas, strict=False):
            counts = [seen[row] for row in range(start, end)]
            assert sum(counts) == number * quota
            assert max(counts) - min(counts) <= 1


@given(st.integers(1, 3000), st.integers(1, 4000), st.integers(0, 10**6))
def test_no_epoch_of_a_mix_is_longer_than_its_ceiling(count, quota, number):
    lengths = np.arange(count) + 1
    draws = QuotaDraws(lengths, np.array([0, count]), [quota], seed=0)
    assert (lengths[draws.rows(number)] <= draws.ceiling()).all()


@given(cases(mixed=False, pack=False), world_sizes)
def test_drop_last_gives_only_full_batches_and_steps(case, world_size):
    case = replace(case, budget=None, batch_size=case.batch_size or 3)
    case = replace(case, ordering=replace(case.ordering, drop_last=True))
    full = len(case.lengths) // (case.batch_size * world_size)
    assume(full)
    ranks = case.ranks(world_size)
    for steps in (epoch(ranks), epoch(ranks)):
        assert len(steps) == len(ranks[0]) == full
        assert len(set(rows_of(steps))) == full * world_size * case.batch_size


def test_drop_last_drops_long_and_short_rows_alike():
    ranks = Case(tuple(range(1, 44)), 8, ordering=Ordering(drop_last=True)).ranks(1)
    dropped = {row for _ in range(100) for row in set(range(43)) - set(rows_of(epoch(ranks)))}
    assert len(dropped) == 43


LJ_LIKE = tuple((86 * (1.1 + 9 * np.random.default_rng(0).beta(2.1, 1.35, 13_100))).astype(int))


@pytest.mark.parametrize(
    "limit", [{"batch_size": 32}, {"batch_size": 128}, {"budget": 20_000}], ids=str
)
def test_padding_is_small_and_batches_change_each_epoch(limit):
    ranks, lengths = Case(LJ_LIKE, **limit).ranks(1), np.array(LJ_LIKE)
    first, second = ([rows for ((rows, _),) in epoch(ranks)] for _ in range(2))
    longest = np.array([lengths[rows].max() for rows in first])
    cells = longest * [len(rows) for rows in first]
    assert 1 - lengths.sum() / cells.sum() < 0.03
    assert cells.mean() > 0.95 * limit.get("budget", 0)
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    assert abs(np.corrcoef(longest, np.arange(len(first)))[0, 1]) < 0.25


def longest_in_steps(ranks):
    lengths = np.array(LJ_LIKE)
    return np.array([[lengths[rows].max() for rows, _ in step] for step in epoch(ranks)])


@pytest.mark.parametrize("limit", [{"batch_size": 16}, {"budget": 10_000}], ids=str)
def test_a_steps_batches_are_alike_and_each_ranks_run_is_random(limit):
    ranks = Case(LJ_LIKE, **limit).ranks(8)
    epochs = [longest_in_steps(ranks)[:-1] for _ in range(12)]
    longest = np.concatenate(epochs)
    assert np.median(longest.max(axis=1) / longest.min(axis=1)) < 1.1
    noise = 3.5 / np.sqrt(len(longest))  # standard errors of a correlation
    for rank in (0, 7):
        run = longest[:, rank]
        assert all(abs(np.corrcoef(run[lag:], run[:-lag])[0, 1]) < noise for lag in (1, 2, 8))
        assert abs(np.corrcoef(run, np.arange(len(run)) % len(epochs[0]))[0, 1]) < noise
    ahead = np.sign(longest[:, 0] - longest[:, 7])
    assert abs(ahead.mean()) < noise


def test_a_state_from_before_steps_were_matched_ends_its_epoch_in_its_own_order():
    case = Case(LJ_LIKE[:400], 4)
    order = rows_of(epoch(case.ranks(1)))
    state = {"version": 1, "epoch": 0, "offset": 120, "world_size": 3, "dealt_from": 0, "store": 0}
    for world_size in (3, 8):
        resumed, fresh = case.ranks(world_size, state), case.ranks(world_size)
        assert rows_of(epoch(resumed)) == order[120:]
        assert epoch(resumed) == [epoch(fresh) for _ in range(2)][1]


def packs_of(plan, number):
    rows, bounds = plan.epoch(number).packs
    return np.split(rows, bounds[1:-1])


@pytest.mark.parametrize(("rate", "width"), [(50, 1024), (75, 1024), (75, 4096), (16_000, 10**6)])
def test_packs_are_nearly_full_and_in_a_random_order(rate, width):
    lengths = np.array(LJ_LIKE) * rate // 86
    packs = packs_of(Case(tuple(lengths), 8, width, pack=True).plan(), 0)
    assert 1 - lengths.sum() / (len(packs) * width) < 0.02
    longest = [lengths[pack].max() for pack in packs]
    assert abs(np.corrcoef(longest, np.arange(len(packs)))[0, 1]) < 0.1


@pytest.mark.parametrize("rows", [200, 13_100])
def test_examples_share_their_packs_with_others_in_each_epoch(rows):
    plan = Case(LJ_LIKE[:rows], 8, 4096, pack=True).plan()
    packs = [frozenset(pack) for number in range(4) for pack in packs_of(plan, number)]
    assert len(set(packs)) == len(packs)


def test_shortest_first_and_fixed_orders():
    lengths = LJ_LIKE[:500]
    ranks = Case(lengths, budget=3000, ordering=Ordering(shortest_first=2)).ranks(1)
    orders = [[lengths[row] for row in rows_of(epoch(ranks))] for _ in range(3)]
    assert orders[0] == orders[1] == sorted(lengths) != orders[2]
    ranks = Case(lengths, budget=3000, ordering=Ordering(shuffle=False)).ranks(3)
    assert rows_of(epoch(ranks)) == rows_of(epoch(ranks)) == list(range(500))


@pytest.mark.parametrize(("world_size", "pack"), [(1, False), (4, False), (1, True)])
def test_a_large_store_is_read_a_window_at_a_time(world_size, pack):
    def blocks_touched(window):
        limits = (1, 4096) if pack else (8, None)
        case = Case(LJ_LIKE * 10, *limits, Ordering(shuffle_window=window), pack=pack)
        steps = zip(*map(loop, case.ranks(world_size)), strict=False)
        rows = rows_of(itertools.islice(steps, 500 // world_size))
        return len({row // 256 for row in rows})

    assert blocks_touched(16_384) < 170 < 500 < blocks_touched(10**6)


def test_seed_and_epoch_do_not_collide():
    a, b = (Case(LJ_LIKE[:99], 4, ordering=Ordering(seed)).plan() for seed in (0, 1))
    assert a.epoch(1).rows.tolist() != b.epoch(0).rows.tolist()


def test_one_order_is_frozen():
    """Saved states count on the order. If this must change, so must the state's version."""
    case = Case((5, 9, 2, 7, 7, 3, 8, 1, 6, 4, 9, 2, 5), 3, ordering=Ordering(seed=7))
    alone, two = (
        [[rows for step in epoch(ranks) for rows, _ in step] for _ in range(2)]
        for ranks in (case.ranks(1), case.ranks(2))
    )
    assert alone == [
        [[1, 6, 8], [5, 2, 7], [12, 11, 0], [9], [3, 10, 4]],
        [[5, 7, 9], [6, 10, 1], [11, 2, 12], [3, 8, 4], [0]],
    ]
    assert two == [
        [[1, 6, 8], [12, 11, 0], [5, 2, 7], [9], [3], [10, 4]],
        [[5, 7, 9], [11, 2, 12], [6, 10, 1], [3], [8, 4], [0]],
    ]
