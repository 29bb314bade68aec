"""Loops as people write them: capped, zipped, nested, peeked at, prefetched, forked, abandoned."""

import itertools
import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

import voxmill
from support import python
from voxmill import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def ids(batches):
    return [batch["id"] for batch in batches]


@pytest.fixture
def make(store):
    def made(state=None, **options):
        loader = Loader(store, 8, fields=[], **options)
        if state:
            loader.load_state_dict(state)
        return loader

    return made


@pytest.fixture
def epochs(make):
    loader = make()
    return [ids(loader) for _ in range(6)]


def test_a_capped_or_zipped_loop_ends_its_epoch(make, epochs):
    capped, zipped, kept = make(), make(), make()
    iterators = []
    for number, epoch in enumerate(epochs):
        assert capped.epoch == number
        assert ids(itertools.islice(capped, 2)) == epoch[:2]
        assert ids(batch for batch, _ in zip(zipped, range(4), strict=False)) == epoch[:4]
        iterators.append(iter(kept))
        assert ids([next(iterators[-1]) for _ in range(3)]) == epoch[:3]
        assert ids(make(kept.state_dict())) == epoch[3:]


def test_a_state_saved_after_a_break_loses_nothing(make, epochs):
    loader = make()
    for step, _ in enumerate(loader):
        if step == 4:
            break
    assert ids(make(loader.state_dict())) == epochs[0][5:]


@pytest.mark.parametrize("step", [3, 11])
def test_a_peek_keeps_a_state_that_was_just_loaded(make, epochs, step):
    saved = make()
    list(itertools.islice(saved, step))
    loader = make(state := saved.state_dict())
    for _ in range(2):
        assert next(iter(loader))["id"] == epochs[0][step]
        for _ in loader:
            break
        assert (loader.state_dict(), loader.steps_left) == (state, 12 - step)
    loader.set_epoch(0)
    assert [ids(loader), ids(loader)] == [epochs[0][step:], epochs[1]]


def test_a_peek_whose_iterator_is_kept_changes_nothing(make, epochs):
    loader = make()
    kept = iter(loader)
    next(kept)
    for number in range(2):
        for step, batch in enumerate(loader):
            assert [batch["id"], *ids(make(loader.state_dict()))] == epochs[number][step:]
        assert (loader.epoch, ids(make(loader.state_dict()))) == (number + 1, epochs[number + 1])
    del kept
    assert ids(loader) == epochs[2]


def test_a_peek_at_every_step_moves_on_or_is_refused(make, epochs, store):
    loader = make()
    assert [next(iter(loader))["id"] for _ in range(39)][3:] == sum(epochs[:3], [])  # noqa: RUF017
    assert ids(loader) == epochs[0]  # a `for` statement is no part of that habit
    ordered = make(shuffle=False, prefetch=0)
    with pytest.raises(voxmill.UsageError, match="keep the iterator"):
        [next(iter(ordered)) for _ in range(1001)]
    assert sum(ids(ordered), []) == store.ids  # noqa: RUF017


@pytest.mark.parametrize("peeks", [3, 4, 9])
def test_a_loop_after_many_peeks_still_has_all_that_its_epoch_has_left(make, epochs, peeks):
    saved = make()
    list(itertools.islice(saved, 2))
    loader = make(saved.state_dict())
    for _ in range(peeks):
        next(iter(loader))
    found = ids(list(loader))
    assert (sorted(found), ids(loader)) == (sorted(epochs[0][2:]), epochs[1])
    assert peeks > 3 or found == epochs[0][2:]


@pytest.mark.parametrize("inner_steps", [1, 3, None])
def test_an_inner_loop_leaves_the_outer_one_alone(make, epochs, inner_steps):
    loader, twin = make(), make()
    for epoch in epochs[:2]:
        for batch, expected, _ in zip(loader, epoch, twin, strict=True):
            for _ in range(2):
                list(itertools.islice(loader, inner_steps))
            assert (batch["id"], loader.state_dict()) == (expected, twin.state_dict())
    outer = iter(loader)
    next(outer), next(outer)
    list(itertools.islice(loader, inner_steps))
    assert ids(make(loader.state_dict())) == ids(outer) == epochs[2][2:]
    assert ids(loader) == epochs[3]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_a_state_counts_only_what_a_dataloader_has_yielded(make, epochs, workers):
    loader = make()
    batches = DataLoader(**loader.as_torch_parts(), **workers)
    next(iter(batches))
    for number in range(2):
        for step, batch in enumerate(batches):
            resumed = make(loader.state_dict())
            if resumed.epoch == number:
                assert [batch["id"], *ids(resumed)] == epochs[number][step:]
            else:
                assert (step, ids(resumed)) == (11, epochs[number + 1])
        assert loader.epoch == number + 1
    for number in (2, 3):
        assert ids(itertools.islice(batches, 9)) == epochs[number][:9]
        assert ids(make(loader.state_dict())) == epochs[number][9:]
    loader.load_state_dict(loader.state_dict())
    assert ids(batches) == epochs[3][9:]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_plain_indexes_are_augmented_anew_in_every_epoch(store, workers):
    options = {"shuffle": False, "fields": ["mel"], "augment": {"time_masks": 2}, "crop": 8}
    loader, twin = (Loader(store[:12], 4, **options) for _ in range(2))
    parts = loader.as_torch_parts()
    batches = DataLoader(parts["dataset"], 4, collate_fn=parts["collate_fn"], **workers)
    expected = [np.concatenate([batch["mel"] for batch in twin]) for _ in range(3)]
    assert not np.array_equal(expected[0], expected[1])
    for epoch in (0, 1, 2, None, None):
        if epoch is None:
            loader.set_epoch(epoch := 1)
        np.testing.assert_array_equal(np.concatenate([b["mel"] for b in batches]), expected[epoch])


def test_items_of_different_epochs_are_each_collated_in_their_own(store):
    loader = Loader(store[:2], 2, shuffle=False, fields=["mel"], augment={"time_masks": 2}, crop=8)
    parts = pickle.loads(pickle.dumps(loader.as_torch_parts()))
    items = [parts["dataset"][row] for row in (0, 0, 1)]
    (first,), (second,) = loader, loader
    expected = [first["mel"][0], second["mel"][0], first["mel"][1]]
    np.testing.assert_array_equal(parts["collate_fn"](items)["mel"], expected)


@pytest.mark.slow
def test_a_forked_child_goes_on_with_its_parents_iterator_and_all_end_quietly(store):
    program = """if True:
        import os, signal, sys, torch, voxmill
        loader = voxmill.Loader(voxmill.open(sys.argv[1]), 8, fields=["mel"], framework="torch")
        batches = iter(loader)
        next(batches)
        if not (child := os.fork()):
            signal.alarm(120)
        else:
            os.wait()
        print([name for _ in range(6) for name in next(batches)["id"]])
        torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
        others = iter(torch.utils.data.DataLoader(**loader.as_torch_parts()))
        next(others)
        def keeps_the_globals_until_the_last(): pass
    """
    run = python("-W", "ignore", "-c", program, store.path)
    expected = [name for names in ids(Loader(store, 8))[1:7] for name in names]
    assert (run.stdout, run.stderr) == (f"{expected}\n" * 2, "")
