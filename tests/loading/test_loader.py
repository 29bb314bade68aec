import gc
import itertools
import json
import pickle
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import python
from voxmill import Loader
from voxmill._store.snapshot import Snapshot
from voxmill.dsp import _padding as padding

FIELDS = ("tokens", "mel", "pitch", "energy", "prior")


def ids(batches):
    return [batch["id"] for batch in batches]


def check_contents(batch, data):
    """Compare a batch with its rows, normalised and padded in plain NumPy."""
    for place, index in enumerate(batch["index"]):
        row = data[index]
        assert batch["id"][place] == row["id"]
        for name in FIELDS:
            values = row[name]
            if name == "pitch":
                values = np.where(
                    values > 0, (values - np.float32(214.72203)) / np.float32(65.72038), 0
                )
            room = [(0, a - b) for a, b in zip(batch[name].shape[1:], values.shape, strict=True)]
            np.testing.assert_array_equal(batch[name][place], np.pad(values, room))
            assert batch[f"{name}_lengths"][place] == len(values)


def test_batches_are_their_rows_normalised_and_padded_and_are_the_callers_to_keep(
    store, monkeypatch
):
    monkeypatch.setattr(padding, "_WORTH_RECYCLING", 0)
    loader = Loader(store, batch_size=8)
    kept = [batch for _ in range(3) for step, batch in enumerate(loader) if step % 3 == 0]
    slices = [(batch["index"][0], batch["mel"][0, :3]) for batch in loader]
    tensors = [(batch["index"][0], torch.from_numpy(batch["mel"])[0, :3]) for batch in loader]
    list(loader)
    for batch in kept:
        check_contents(batch, store)
        assert batch["mel"].flags.writeable
        assert (batch["tokens"].dtype, batch["mel"].dtype) == (np.int64, np.float32)
        assert batch["speaker_id"].tolist() == [index % 5 for index in batch["index"]]
    for index, values in slices + tensors:
        np.testing.assert_array_equal(values, store[index]["mel"][:3])


@given(st.lists(st.integers(0, 40_000), min_size=1, max_size=4), st.sampled_from(["u1", "f4"]))
def test_the_padder_is_numpys_at_any_size_and_alignment(lengths, dtype):
    arrays = [(np.arange(n + 1) % 251).astype(dtype)[1:] for n in lengths]
    expected = [np.pad(array, (0, max(lengths) - len(array))) for array in arrays]
    np.testing.assert_array_equal(padding.pad(arrays, dtype), expected)


def test_padding_and_voicing_can_be_told_apart(corpus, tmp_path):
    """By default, as in FastPitch, 0 is both padding and a value. These settings fix that."""
    changes = {"features.mel.pad_value": np.log(1e-5), "features.pitch.normalise": False}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("fastpitch", changes))
    (batch,) = Loader(store, 12)
    shortest = batch["mel_lengths"].argmin()
    assert (batch["mel"][shortest, batch["mel_lengths"].min() :] == np.float32(np.log(1e-5))).all()
    assert (batch["pitch"] > 0).sum() == store.stats["pitch"].count


def test_normalising_by_the_stores_own_statistics(corpus, tmp_path):
    changes = {
        "features.mel.normalise": True,
        "features.pitch.mean": None,
        "features.pitch.std": None,
    }
    (batch,) = Loader(
        voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("fastpitch", changes)), 12
    )
    real = np.arange(batch["mel"].shape[1]) < batch["mel_lengths"][:, None]
    np.testing.assert_allclose(batch["mel"][real].mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(batch["mel"][real].std(axis=0), 1, atol=1e-4)
    assert not batch["mel"][~real].any()
    assert batch["pitch"][batch["pitch"] != 0].std(ddof=1) == pytest.approx(1, abs=1e-4)


def test_every_field_has_one_order_and_real_row_numbers(store):
    """FastPitch leaves `len_x` unsorted, and its Triton ids do not identify rows."""
    view = store.filter(speaker="3")
    batches = list(Loader(view, 5, fields=["tokens"]))
    assert sorted(len(batch["index"]) for batch in batches) == [3, 5, 5, 5]
    for batch in batches:
        assert set(batch) == {"id", "index", "repeated", "speaker_id", "tokens", "tokens_lengths"}
        assert batch["id"] == [view.ids[index] for index in batch["index"]]
        assert batch["tokens_lengths"].tolist() == [
            len(view[name]["tokens"]) for name in batch["id"]
        ]


@pytest.mark.parametrize(
    "extra", [{}, {"pad_to_multiple": 16}, {"shapes": 3}, {"batch_size": 4}], ids=str
)
@pytest.mark.parametrize(
    ("budget", "spent"),
    [
        ({"max_frames": 200}, lambda batch: batch["pitch"].size),
        ({"max_tokens": 170}, lambda batch: batch["tokens"].size),
        ({"max_seconds": 2.5}, lambda batch: batch["pitch"].size * 256 / 22050),
    ],
    ids=["frames", "tokens", "seconds"],
)
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_budget_counts_padding_and_is_never_exceeded(store, budget, spent, extra, shuffle):
    (limit,) = budget.values()
    ranks = [
        Loader(store, **budget, **extra, shuffle=shuffle, rank=r, world_size=2) for r in range(2)
    ]
    batches = [batch for rank in ranks for batch in rank]
    assert len(batches) == 2 * len(ranks[0])
    assert 0.7 * limit < max(map(spent, batches)) <= limit
    assert sorted(n for b in batches for n in b["index"][~b["repeated"]]) == list(range(90))


def test_what_cannot_fit_is_named_before_the_first_batch(store):
    longest = max(store, key=lambda row: row["samples"])
    assert len(Loader(store, max_seconds=longest["seconds"])) > 45
    with pytest.raises(voxmill.DataError, match=f"'{longest['id']}'.*max_seconds=0.3 .*others"):
        Loader(store, max_seconds=0.3)
    with pytest.raises(voxmill.DataError, match=r"takes 64 frames.*filter\(max_mel_length"):
        Loader(store, max_frames=63, pad_to_multiple={"mel": 64})


def test_padding_to_a_multiple(store):
    for batch in Loader(store, 16, pad_to_multiple={"mel": 8, "tokens": 5}):
        assert batch["mel"].shape[1] == -(-batch["mel_lengths"].max() // 8) * 8
        assert batch["prior"].shape[1:] == (batch["mel"].shape[1], batch["tokens"].shape[1])
        assert batch["tokens"].shape[1] % 5 == 0
        assert batch["pitch"].shape == batch["energy"].shape == batch["mel"].shape[:2]
        check_contents(batch, store)


@pytest.mark.parametrize("size", [{"batch_size": 7}, {"max_frames": 300}], ids=str)
@pytest.mark.parametrize("shapes", [1, 3])
def test_a_fixed_set_of_shapes(store, size, shapes):
    ranks = [Loader(store, **size, shapes=shapes, rank=rank, world_size=4) for rank in range(4)]
    batches = [batch for _ in range(2) for rank in ranks for batch in rank]
    assert len({tuple(np.shape(value) for value in batch.values()) for batch in batches}) == shapes
    assert Counter(n for b in batches for n in b["index"][~b["repeated"]]) == dict.fromkeys(
        range(90), 2
    )
    for batch in batches[:8]:
        check_contents(batch, store)


def test_a_shape_has_no_more_rows_than_the_store(store):
    assert [len(batch["id"]) for batch in Loader(store, max_frames=10**9, shapes=1)] == [90]


def test_fewer_utterances_than_ranks_are_repeated_and_flagged(store):
    batches = [
        batch for rank in range(5) for batch in Loader(store[:2], 8, rank=rank, world_size=5)
    ]
    assert [batch["repeated"].tolist() for batch in batches] == [[False]] * 2 + [[True]] * 3


def test_each_loop_is_the_next_epoch_and_peeking_skips_nothing(store):
    loader, twin = (Loader(store, 8, fields=[]) for _ in range(2))
    epochs = [ids(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert ids(Loader(store, 8, seed=1, fields=[])) != epochs[0]
    iter(twin), next(iter(twin))
    assert ids(itertools.islice(twin, len(twin))) == epochs[0]  # as a trainer that counts steps
    assert (ids(twin), twin.epoch) == (epochs[1], 2)
    twin.set_epoch(0)
    assert ids(twin) == epochs[0]


def test_a_peek_from_within_a_loop_or_at_an_only_batch_changes_nothing(store):
    loader, twin = (Loader(store, 30, fields=[]) for _ in range(2))
    for _ in range(2):
        for batch, expected in zip(loader, twin, strict=True):
            next(iter(loader))
            assert (batch["id"], loader.state_dict()) == (expected["id"], twin.state_dict())
    whole = Loader(store, 90, fields=[])
    assert [next(iter(whole))["id"]] == ids(whole) != ids(whole)


def test_steps_still_count_when_a_prefetcher_is_in_the_next_epoch(store):
    loader = Loader(store, 8, fields=[])
    fetched = ids(itertools.islice(itertools.chain(loader, loader), 14))
    loader.load_state_dict(loader.state_dict(steps=10))
    assert (loader.steps_left, ids(loader)) == (2, fetched[10:12])


def test_leaving_a_resumed_epoch_early_on_new_ranks_is_pointed_out(store, caplog):
    alone, shared = Loader(store, 8, fields=[]), Loader(store, 8, rank=0, world_size=2)
    list(itertools.islice(alone, 4))
    shared.load_state_dict(alone.state_dict())
    list(itertools.islice(shared, len(shared) - 4))  # as a trainer that goes on from its step 4
    shared.set_epoch(1)
    assert "left after 2 of its 4 remaining steps" in caplog.text


def test_a_state_counts_only_batches_handed_out_and_survives_set_epoch(store):
    loader = Loader(store, 8, prefetch=5, fields=[])
    loader.set_epoch(3)
    batches = iter(loader)
    taken, state = ids(itertools.islice(batches, 4)), loader.state_dict()
    rest = ids(batches)
    assert len(json.dumps(state)) < 500
    for saved, expected in [(state, rest), (loader.state_dict(steps=2), taken[2:] + rest)]:
        resumed = Loader(store, 8, fields=[])
        resumed.load_state_dict(saved)
        assert resumed.state_dict() == saved
        resumed.set_epoch(3)
        assert (len(resumed), ids(resumed)) == (12, expected)
    resumed.load_state_dict(state)
    resumed.set_epoch(4)
    assert ids(resumed) == ids(loader)
    with pytest.raises(voxmill.UsageError, match="has handed out 12"):
        loader.state_dict(steps=13)


def test_a_new_process_resumes_exactly(store):
    loader = Loader(store, max_frames=250, seed=5)
    batches = iter(loader)
    next(batches), next(batches)
    program = """if True:
        import json, sys, voxmill
        loader = voxmill.Loader(voxmill.open(sys.argv[1]), max_frames=250, seed=5)
        loader.load_state_dict(json.loads(sys.argv[2]))
        print([(batch["id"], float(batch["prior"].sum())) for _ in range(2) for batch in loader])
    """
    found = python("-c", program, store.path, json.dumps(loader.state_dict())).stdout
    assert found == f"{[(b['id'], float(b['prior'].sum())) for b in [*batches, *loader]]}\n"


def test_resuming_reads_no_skipped_row(store, monkeypatch):
    loader = Loader(store, 8, fields=["mel"])
    skipped = {index for batch in itertools.islice(loader, 10) for index in batch["index"]}
    read, spans = [], Snapshot.spans
    monkeypatch.setattr(
        Snapshot, "spans", lambda s, n, rows, *more: read.extend(rows) or spans(s, n, rows, *more)
    )
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 2
    assert sorted(read) == sorted(set(range(90)) - skipped)


def test_a_state_that_does_not_fit_is_refused_with_the_difference(store, other_store):
    state = Loader(store, 8).state_dict()
    for loader, given_state, message in [
        (Loader(store, 4, seed=2), state, "batch_size was 8 and is now 4; seed was 0 and is now 2"),
        (Loader(store, 8, shuffle_window=50), state, "shuffle_window was 1000000"),
        (Loader(other_store, 8), state, "another store.*utterances was 90 and is now 23"),
        (Loader(store[::-1], 8), state, "another store or view"),
        (Loader(store, 8), state | {"version": 99}, "version 99"),
        (Loader(store, 8), state | {"offset": 91}, "damaged"),
        (Loader(store, 8), {"model": 1}, "not a loader's state"),
    ]:
        with pytest.raises(voxmill.UsageError, match=message):
            loader.load_state_dict(given_state)
    Loader(store[:], 8, fields=["mel"], rank=1, world_size=3).load_state_dict(state)


@pytest.mark.parametrize("options", [{"prefetch": 0}, {"prefetch": 7, "threads": 3}], ids=str)
def test_threads_change_nothing(store, options):
    np.testing.assert_equal(list(Loader(store, 8, **options)), list(Loader(store, 8)))


@pytest.mark.parametrize("ending", ["break", "Ctrl-C", "error", "end"])
def test_no_thread_is_left_behind_and_an_error_reaches_the_caller(store, monkeypatch, ending):
    before, loader, during = set(threading.enumerate()), Loader(store, 4, threads=2), []
    # The fault goes with a row and not with a moment, since threads may be any way ahead.
    unreadable, spans = list(Loader(store, 4))[3]["index"][0], Snapshot.spans

    def read(snapshot, name, rows, *more):
        if ending == "error" and unreadable in rows:
            raise OSError(f"on {threading.current_thread().name}")
        return spans(snapshot, name, rows, *more)

    def train():
        for step, _ in enumerate(loader):
            during.append(set(threading.enumerate()) - before)
            if step == 2 and ending == "break":
                break
            if step == 2 and ending == "Ctrl-C":
                raise KeyboardInterrupt

    monkeypatch.setattr(Snapshot, "spans", read)
    gc.disable()
    try:
        if ending in ("Ctrl-C", "error"):
            with pytest.raises((KeyboardInterrupt, OSError), match=r"^(on voxmill.*)?$") as held:
                train()
            assert (held.type is OSError) == (ending == "error")
        else:
            train()
        assert any(during)
        assert set(threading.enumerate()) <= before
        assert len(during) == (len(loader) if ending == "end" else 3)
    finally:
        gc.enable()


def test_torch_tensors_are_the_same_batches(store):
    options = {"framework": "torch", "pin_memory": True, "device": "cpu"}
    for tensors, arrays in zip(Loader(store, 32, **options), Loader(store, 32), strict=True):
        assert isinstance(tensors["repeated"], torch.Tensor)
        np.testing.assert_equal(
            {k: v if k == "id" else v.numpy() for k, v in tensors.items()}, arrays
        )
    assert next(iter(Loader(store, 2, framework="torch", device="meta")))["mel"].is_meta


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_torchs_own_dataloader_gives_the_same_batches(store, other_store, start):
    both = voxmill.mix([store[:9], other_store[:4]])
    ours, theirs = (Loader(both, 2, shapes=2, rank=7, world_size=9) for _ in range(2))
    workers = {"num_workers": 2, "multiprocessing_context": start} if start else {}
    parts = theirs.as_torch_parts()
    assert len(pickle.dumps(parts["collate_fn"])) < 40_000
    loader = torch.utils.data.DataLoader(**parts, **workers)
    assert len(loader) == len(ours)
    for _ in range(1 if start == "spawn" else 2):
        found = [{k: v if k == "id" else v.numpy() for k, v in batch.items()} for batch in loader]
        np.testing.assert_equal(found, list(ours))
    assert theirs.state_dict() == ours.state_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give batch_size"),
        ({"max_tokens": {"token": 99}}, "Did you mean 'tokens'"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"max_seconds": float("nan")}, "max_seconds is nan"),
        ({"batch_size": 2, "fields": ["mels"]}, "Did you mean 'mel'"),
        ({"batch_size": 2, "framework": "pytorch"}, "Did you mean 'torch'"),
        ({"batch_size": 2, "rank": 2, "world_size": 2}, "rank is 2"),
        ({"batch_size": 2, "world_size": 2}, "both rank and world_size"),
        ({"batch_size": 2, "pin_memory": True}, "needs framework='torch'"),
        ({"batch_size": 2, "framework": "torch", "device": "gpu"}, "cannot use the device"),
        ({"batch_size": 91, "drop_last": True}, "no full step"),
    ],
)
def test_a_wrong_call_is_explained(store, options, message):
    with pytest.raises(voxmill.UsageError, match=message):
        Loader(store, **options)
