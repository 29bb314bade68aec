"""A large store's epochs are found without sorting its rows, in the order that sorting gives."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import add_clip, write_list
from voxmill._base.hashing import digest
from voxmill._loading import lazy_rows, lengths, memory, plan, shuffling
from voxmill._loading.lazy_rows import LazyRows
from voxmill._loading.lengths import Histogram, Measure, greatest
from voxmill._loading.plan import Draws, Ordering, Plan, SharedEpoch


@contextmanager
def as_if_large(block=50, stretch=40):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_MOST_SORTED", 0)
        patch.setattr(lengths, "_BLOCK", block)
        patch.setattr(shuffling, "_HASHED_AT_ONCE", block)
        patch.setattr(lazy_rows, "_LEAST_STRETCH", stretch)
        yield


def capacity(size, budget, longest):
    return np.minimum(size or 10**9, (budget or 10**15) // np.maximum(1, longest))


def make_plan(column, size, budget=None, *, apart=False, **ordering):
    rule, full_size = partial(capacity, size, budget), None if budget else size
    return Plan(Draws(column), Ordering(**ordering), np.asarray, rule, full_size, apart)


def batches_of(epoch):
    places = zip(epoch.starts, epoch.sizes, strict=True)
    return [epoch.rows[start : start + size].tolist() for start, size in places]


@st.composite
def columns(draw):
    random, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(20, 900))
    most = draw(st.sampled_from([1, 9, 500, 2**31 - 1, 2**31 + 10**6]))
    if draw(st.integers(0, 9)) == 0:
        return np.broadcast_to(most, count)
    column = (most * random.random(count) ** draw(st.sampled_from([0.2, 1, 12]))).round()
    return column.astype(np.int32 if most < 2**31 else np.int64)


@pytest.mark.slow
@settings(max_examples=300)
@given(columns(), st.data())
def test_the_lazy_order_is_the_sorted_one(column, data):
    draw, longest = data.draw, max(1, int(column.max()))
    budget = draw(st.none() | st.integers(longest, 12 * longest))
    size = draw(st.integers(1, 12) if budget is None else st.none() | st.integers(1, 12))
    options = {
        "seed": draw(st.integers(0, 99)),
        "shuffle": draw(st.integers(0, 4)) > 0,
        "shuffle_window": draw(st.sampled_from([1, 7, 19, 200])),
        "shortest_first": draw(st.sampled_from([0, 0, 0, 9])),
        "drop_last": draw(st.booleans()),
    }
    options["apart"] = not (budget or options["drop_last"])
    which = draw(st.integers(0, 5)), draw(st.sampled_from([1, 1, 3, 8]))
    hop = draw(st.sampled_from([1, 7]))  # as where frames are counted from samples
    expected = batches_of(make_plan(column // hop, size, budget, **options).epoch(*which))
    measure = Measure(column) if hop == 1 else Measure(column).then(lambda n: n // hop)
    with as_if_large(draw(st.sampled_from([37, 1000])), draw(st.sampled_from([30, 200]))):
        epoch = make_plan(measure, size, budget, **options).epoch(*which)
        assert isinstance(epoch.rows, LazyRows) or len(column) <= options["shuffle_window"]
        assert batches_of(epoch) == expected


def test_keys_that_tie_fall_as_in_a_sort(monkeypatch):
    """Millions of rows in a bucket leave their keys few enough random bits for some to tie."""
    bits = shuffling.random_bits
    monkeypatch.setattr(
        shuffling, "random_bits", lambda *a: bits(*a) & np.uint64(7 << 61 | 2**14 - 1)
    )
    column = np.random.default_rng(0).integers(100, 104, 3000)
    expected = batches_of(make_plan(column, 7, shuffle_window=500, drop_last=True).epoch(0))
    with as_if_large():
        assert (
            batches_of(make_plan(column, 7, shuffle_window=500, drop_last=True).epoch(0))
            == expected
        )


@pytest.fixture(scope="module")
def column():
    roots = np.random.RandomState(0).randint(1, 1000, 1_200_000)
    return (roots * roots // 50 + 20).astype(np.int32)


@pytest.mark.parametrize(
    ("size", "budget", "ordering", "recorded"),
    [
        (32, None, {}, "4eba90771430a8d7"),
        (47, None, {"shuffle_window": 50_000, "drop_last": True}, "af8b339d3f908e40"),
        (None, 400_000, {"shuffle_window": 50_000}, "b532441dae523c17"),
        (47, None, {"shortest_first": 2, "drop_last": True}, "1c2def6e9be82cd2"),
        (None, 400_000, {"shuffle": False}, "c9678cb918815331"),
    ],
)
def test_a_large_store_keeps_the_order_of_the_first_release(
    column, size, budget, ordering, recorded
):
    epoch = make_plan(column, size, budget, seed=7, **ordering).epoch(1)
    assert isinstance(epoch.rows, LazyRows)
    assert digest(np.append(np.asarray(epoch.rows, np.int64), epoch.sizes))[:16] == recorded


def test_other_ranks_go_on_with_each_row_once_and_steps_alike(column):
    column = column[:40_000]
    with as_if_large(5000, 5000):
        epoch = make_plan(column, 8, shuffle_window=10_000).epoch(0, 8)
        before = SharedEpoch(epoch, 0, 8, drop_last=False)
        after = SharedEpoch(epoch, before.offset_after(300), 3, drop_last=False)
        steps = [[before.batch(n, rank, 0).rows for rank in range(8)] for n in range(300)]
        rest = [after.batch(n, rank, 0).rows for n in range(after.steps) for rank in range(3)]
    seen = np.concatenate([*(rows for step in steps for rows in step), *rest])
    assert np.array_equal(np.sort(seen), np.arange(len(column)))
    longest = np.array([[column[rows].max() for rows in step] for step in steps])
    assert np.median(longest.max(axis=1) / longest.min(axis=1)) < 1.2
    assert abs(np.sign(longest[:, 0] - longest[:, 7]).mean()) < 3.5 / np.sqrt(len(steps))


def test_looking_ahead_and_back_makes_each_stretch_once():
    made = []

    def make(batches):
        made.append(batches.start)
        return np.arange(4 * batches.start, 4 * batches.stop)

    with as_if_large(stretch=400):
        rows = LazyRows(4 * np.arange(1001), make)
    for batch in range(1000):
        for start in np.clip([batch + 90, batch, batch - 90], 0, 999) * 4:
            assert rows[start : start + 4].tolist() == list(range(start, start + 4))
    assert made == list(range(0, 1000, 100))
    assert rows[390:1210].tolist() == list(range(390, 1210))
    assert rows[np.array([3999, 0, 400])].tolist() == [3999, 0, 400]
    assert not len(rows[4000:])


def test_threads_and_a_pickled_plan_get_the_same_rows(column):
    with as_if_large(5000, 2000):
        made = make_plan(column[:20_000], 8, shuffle_window=3000)
        epoch = made.epoch(0)
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(batches_of, [epoch] * 4))
        assert found == [batches_of(pickle.loads(pickle.dumps(made)).epoch(0))] * 4


def test_a_first_batch_needs_less_memory_than_a_number_for_each_row(column):
    column = np.tile(column, 5)
    with as_if_large(2**15, 2**15):
        make_plan(column[:999], 4, shuffle_window=99).epoch(0).rows[:1]  # which loads the kernels
        tracemalloc.start()
        epoch = make_plan(column, 127, shuffle_window=50_000, drop_last=True).epoch(0, 8)
        SharedEpoch(epoch, 0, 8, drop_last=True).batch(0, 0, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * len(column)


@given(columns(), st.integers(0, 40))
def test_work_in_blocks_gives_what_whole_arrays_do(column, wanted):
    whole, other = column.astype(np.int64), np.arange(len(column)) % 17
    with as_if_large():
        histogram, thirds = Histogram(Measure(column).then(lambda n: n // 3)), whole // 3
        assert histogram.at(np.arange(len(column))).tolist() == sorted(thirds, reverse=True)
        assert histogram.above(thirds[0]) == (thirds > thirds[0]).sum()
        measures = [Measure(column).then(lambda n: 3 * n + 1), Measure(other)]
        assert np.array_equal(greatest(measures).whole(), np.maximum(3 * whole + 1, other))
        tops = np.unique([whole[0], whole[1], whole.max()])
        assert Measure(other).beside(Measure(column), tops).tolist() == [
            other[whole <= t].max() for t in tops
        ]
        first = shuffling.first_shuffled(wanted, len(column), 1)
    assert first.tolist() == shuffling.shuffled(len(column), 1)[:wanted].tolist()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large") / "corpus"
    for n in range(60):
        add_clip(folder, f"a{n}", n, samples=3000 + n * 7 % 24 * 300)
    write_list(folder, [f"a{n}|{'mill ' * (1 + n * 5 % 7)}wheel" for n in range(60)])
    recipe = voxmill.recipe("asr", {"features.mel.stored": False})
    return voxmill.prepare(folder, folder.with_suffix(".store"), recipe, progress=False)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 7, "drop_last": True},
        {"max_frames": 300, "augment": {"speed": [0.9, 1.1]}},
        {"max_seconds": 3, "max_tokens": 100, "shapes": 3},
        {"batch_size": 4, "crop": 8, "fields": ["mel"]},
        {"max_seconds": 3, "shuffle": False},
    ],
    ids=str,
)
def test_a_loader_resumes_a_sorted_epoch_lazily(store, options):
    make = partial(voxmill.Loader, store, shuffle_window=16, rank=1, world_size=2, **options)
    batches = iter(loader := make())
    next(batches), next(batches)
    state, expected = loader.state_dict(), [(b["id"], b["mel"].shape) for b in batches]
    with as_if_large(13, 10):
        resumed = make()
        resumed.load_state_dict(state)
        assert [(b["id"], b["mel"].shape) for b in resumed] == expected != []


def test_a_batch_too_large_for_memory_is_named_as_in_a_small_store(store, monkeypatch):
    def refusal():
        with pytest.raises(voxmill.DataError, match="would take") as caught:
            voxmill.Loader(store, 8, shuffle_window=16)
        return str(caught.value).partition(" with ")[0], store[str(caught.value).split("'")[1]]

    monkeypatch.setattr(memory, "memory_limit", lambda: 200_000)
    expected, _ = refusal()
    with as_if_large(13, 10):
        found, culprit = refusal()
    assert (found, culprit["samples"]) == (expected, max(row["samples"] for row in store))
