"""Epochs in which every speaker or class has an equal share."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import voice
from voxmill import Loader, UsageError
from voxmill._loading.cycles import QuotaDraws

MOODS = ["calm"] * 14 + ["Calm "] * 6 + ["sad"] * 7 + ["angry"] * 3


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A store of 30 clips, whose speakers have 21, 6, 2 and 1."""
    speakers = "a" * 21 + "b" * 6 + "ccd"
    rows = [
        {"id": f"{speaker}{n}", "speaker": speaker, "text": "a", "emotion": mood, "snr": n / 7}
        | {"audio": {"array": voice(n, 2000 + 731 * (n * 7 % 30)), "sampling_rate": 16000}}
        | {"accent": "north" if n < 3 else None if n % 2 else " "}
        for n, (speaker, mood) in enumerate(zip(speakers, MOODS, strict=True))
    ]
    changes = {"features.label.kind": "label", "features.label.column": "emotion"}
    recipe = voxmill.recipe("kaldi-fbank", changes)
    return voxmill.prepare(rows, tmp_path_factory.mktemp("uneven") / "s", recipe, progress=False)


def drawn(batches):
    return [row for batch in batches for row in batch["index"][~batch["repeated"]].tolist()]


@settings(max_examples=150)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=30), st.integers(1, 400), st.integers(0))
def test_groups_take_turns_go_round_their_rows_and_stay_under_the_ceiling(sizes, quota, seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    lengths = random.integers(1, 50, len(groups)) * (1 + groups % 3)
    draws = QuotaDraws(lengths, np.array([0, len(groups)]), [quota], seed % 9, groups)
    ceiling, seen = draws.ceiling(), np.zeros(len(groups), int)
    for epoch in range(12):
        rows = draws.rows(epoch)
        assert len(rows) == len(ceiling) == quota
        assert (lengths[rows] <= ceiling).all()
        np.add.at(seen, rows, 1)
        assert np.ptp(np.bincount(groups[rows], minlength=len(sizes))) <= 1
        assert np.ptp(np.bincount(groups, seen)) <= 1
        assert all(np.ptp(seen[groups == group]) <= 1 for group in range(len(sizes)))


@pytest.mark.parametrize("quota", [8_000, 30_000, 100_000])
def test_the_ceiling_of_many_small_groups_is_close_above_every_epoch(quota):
    random = np.random.default_rng(0)
    groups = random.integers(0, 20_000, 100_000)
    lengths = random.integers(200, 1000, len(groups))
    draws = QuotaDraws(lengths, np.array([0, len(groups)]), [quota], 0, groups)
    ceiling = draws.ceiling()
    for epoch in (*range(10), 10**9):
        assert (lengths[draws.rows(epoch)] <= ceiling).all()
    assert lengths[draws.rows(0)].sum() > 0.8 * ceiling.sum()


@pytest.mark.parametrize("options", [{"max_frames": 400}, {"batch_size": 4, "shapes": 2}], ids=str)
def test_speakers_share_each_epoch_on_all_ranks(uneven, options):
    ranks = [Loader(uneven, balance="speaker", rank=n, world_size=3, **options) for n in range(3)]
    total = Counter()
    for _ in range(2):
        batches = [batch for rank in ranks for batch in rank]
        assert len(batches) == 3 * len(ranks[0])
        assert all(np.prod(b["mel"].shape[:2]) <= options.get("max_frames", 999) for b in batches)
        counts = Counter(uneven[row]["speaker"] for row in drawn(batches))
        assert sorted(counts.values()) == [7, 7, 8, 8]
        total += counts
    assert total == dict.fromkeys("abcd", 15)


@pytest.mark.parametrize("name", ["emotion", "label"])
def test_a_column_or_a_label_is_evened_out_however_it_is_typed(uneven, name):
    batches = list(Loader(uneven, 5, balance=name, drop_last=True))
    assert np.bincount(np.concatenate([batch["label"] for batch in batches])).tolist() == [10] * 3


def test_a_run_resumes_on_other_ranks_and_only_with_the_same_balance(uneven):
    def loader(balance="speaker", **ranks):
        return Loader(uneven, 4, balance=balance, **ranks)

    whole, stopped = loader(), loader()
    whole.set_epoch(3)
    stopped.set_epoch(3)
    rows = drawn(islice(stopped, 3))
    state = json.loads(json.dumps(stopped.state_dict()))
    for rank in range(2):
        (resumed := loader(rank=rank, world_size=2)).load_state_dict(state)
        rows += drawn(resumed)
    assert sorted(rows) == sorted(drawn(whole))
    with pytest.raises(UsageError, match="balance was 'speaker' and is now None"):
        loader(None).load_state_dict(state)


def test_each_store_of_a_mix_shares_its_own_quota_out(uneven, caplog):
    both = voxmill.mix([uneven[:27], uneven[27:]], [3, 1], size=16)
    counts = Counter(both[row]["speaker"] for row in drawn(Loader(both, 3, balance="speaker")))
    assert (counts, caplog.text) == ({"a": 6, "b": 6, "c": 2, "d": 2}, "")
    Loader(voxmill.mix([uneven[:21], uneven[21:27]]), 3, balance="speaker")
    assert "give voxmill.mix weights=[1, 1]" in caplog.text


def test_empty_cells_are_one_group(uneven, caplog):
    assert sum(row < 3 for row in drawn(Loader(uneven, 4, balance="accent"))) == 15
    assert "accent is empty in 27 utterances, such as 'a3'" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"balance": "speakers"}, "no column 'speakers'. Did you mean 'speaker'"),
        ({"balance": True}, "must name one column"),
        ({"balance": "snr"}, "such as 0.142857 for the utterance 'a1'"),
        ({"balance": "split"}, "No utterance has a split"),
        ({"balance": "speaker", "shuffle": False}, "Leave balance out to evaluate"),
    ],
)
def test_what_cannot_be_balanced_is_refused(uneven, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(uneven, 4, **options)
