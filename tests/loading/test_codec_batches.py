"""What codec language models ask of batches: named budgets, packs and prompts."""

import itertools
import json
import re
from collections import Counter

import numpy as np
import pytest

import voxmill
from support import add_clip, write_list
from voxmill import Loader


@voxmill.feature(shape=(None, 2), dtype="int32")
def codes(samples):
    steps = samples[: len(samples) // 100 * 100].reshape(-1, 2, 50)
    return 1 + (np.abs(steps).sum(axis=2) * 100).astype(int)


@voxmill.feature(shape=(3,))
def embedding(samples):
    return samples[:3]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Four speakers in training and validation, and a fifth in the test split alone."""
    folder = tmp_path_factory.mktemp("codec")
    lines = ["audio,text,speaker,split,votes"]
    for n in range(64):
        split, speaker = ("train", n % 4) if n < 48 else ("valid", n % 4) if n < 60 else ("test", 4)
        lines.append(f"wavs/u{n}.wav,{add_clip(folder, f'u{n}', n)},s{speaker},{split},{n % 7}")
    settings = {"features.codes": codes, "features.embedding": embedding}
    settings |= {"features.inputs.kind": "shifted", "features.inputs.pad_value": -7}
    recipe = voxmill.recipe("asr", settings)
    return voxmill.prepare(write_list(folder, lines), folder / "store", recipe)


def cells(values):
    return values.shape[0] * values.shape[1]


@pytest.mark.parametrize(
    "other", [{}, {"shuffle": False}, {"shapes": 3}, {"pad_to_multiple": 8}], ids=str
)
def test_every_budget_holds_at_once_and_some_batch_comes_near_each(store, other):
    limits = {"codes": 600, "inputs": 210, "mel": 340}
    named = {"codes": limits["codes"], "inputs": limits["inputs"]}
    batches = list(Loader(store, max_tokens=named, max_frames=340, max_seconds=3.5, **other))
    assert sorted(b["index"][n] for b in batches for n in np.flatnonzero(~b["repeated"])) == [
        *range(64)
    ]
    for name, limit in limits.items():
        assert 0.6 * limit < max(cells(batch[name]) for batch in batches) <= limit


def test_a_budget_that_is_never_reached_changes_nothing(store):
    alone, both = (Loader(store, max_tokens={"codes": 600}, max_frames=n) for n in (None, 10**12))
    assert [batch["id"] for batch in alone] == [batch["id"] for batch in both]


def test_a_row_that_cannot_fit_is_named_and_the_advice_works(store):
    longest = max(store, key=lambda row: row["codes_length"])["id"]
    for options in ({"max_tokens": {"codes": 60}}, {"max_tokens": {"codes": 240}, "pack": True}):
        with pytest.raises(voxmill.DataError, match=f"'{longest}'.*max_codes_length"):
            Loader(store, 4, max_frames=10**6, **options)
        assert list(Loader(store.filter(max_codes_length=60), 4, max_frames=10**6, **options))


def unpacked(batch, field):
    """Yield each example's place in the batch, and its steps, having checked their marks."""
    for row, ids in enumerate(batch["id"]):
        segments, positions = batch[f"{field}_segment_ids"][row], batch[f"{field}_positions"][row]
        assert np.all(np.diff(segments[: batch[f"{field}_lengths"][row]]) >= 0)
        assert (segments > 0).sum() == batch[f"{field}_lengths"][row]
        assert segments.max() == len(ids)
        for place in range(len(ids)):
            own = segments == place + 1
            assert positions[own].tolist() == [*range(own.sum())]
            yield (row, place), batch[field][row][own]


@pytest.mark.parametrize("shuffle", [True, False])
def test_packs_hold_whole_examples_of_every_field(store, shuffle):
    fields = ["codes", "tokens", "inputs", "mel", "embedding", "text", "votes"]
    loader = Loader(
        store, 3, max_tokens={"codes": 3 * 256}, pack=True, fields=fields, shuffle=shuffle
    )
    batches = list(loader)
    assert all(batch["codes"].shape == (3, 256, 2) for batch in batches[:-1])
    ids = [name for batch in batches for pack in batch["id"] for name in pack]
    assert sorted(ids) == sorted(store.ids)
    assert (ids == list(store.ids)) != shuffle
    for batch, field in itertools.product(batches, fields[:4]):
        for (row, place), steps in unpacked(batch, field):
            example = store[batch["id"][row][place]]
            np.testing.assert_array_equal(steps, example[field])
            np.testing.assert_array_equal(batch["embedding"][row, place], example["embedding"])
            assert batch["text"][row][place] == example["text"]
            assert batch["votes"][row, place] == int(example["votes"])
            assert store[batch["index"][row, place]]["id"] == example["id"]
        assert (batch["index"] >= 0).sum(axis=1).tolist() == [*map(len, batch["id"])]
        assert np.all(batch["inputs"][batch["inputs_segment_ids"] == 0] == -7)
    if shuffle:
        assert len(batches) == -(-sum(row["codes_length"] for row in store) // (3 * 256))


def test_packs_keep_several_budgets_and_count_a_shifted_fields_mark(store):
    loader = Loader(
        store, 2, max_tokens={"codes": 512, "inputs": 128}, pack=True, pad_to_multiple=32
    )
    for batch in loader:
        assert (batch["codes"].shape[1], batch["inputs"].shape[1]) == (256, 64)
        assert all(len(steps) for _, steps in unpacked(batch, "inputs"))
        assert batch["mel"].shape[1] % 32 == 0


@pytest.mark.parametrize(
    "options",
    [
        {"pack": True},
        {"prompt": "speaker"},
        {"pack": True, "prompt": "speaker", "balance": "speaker"},
    ],
    ids=str,
)
def test_a_run_goes_on_exactly_on_other_ranks(store, options):
    def run(world_size, state=None, steps=None):
        ranks = [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
        loaders = [Loader(store, 2, max_tokens={"codes": 512}, **options, **each) for each in ranks]
        for loader in loaders if state else []:
            loader.load_state_dict(json.loads(json.dumps(state)))
        batches = itertools.chain(*itertools.islice(zip(*loaders, strict=True), steps))
        pairs = [
            (b["id"][n], b.get("prompt_id", b["id"])[n])
            for b in batches
            for n in np.flatnonzero(~b["repeated"])
        ]
        return pairs, loaders[0].state_dict()

    before, state = run(3, steps=2)
    assert before + run(2, state)[0] == run(3)[0]
    with pytest.raises(voxmill.UsageError, match=f"{next(iter(options))} was"):
        Loader(store, 2, max_tokens={"codes": 512}).load_state_dict(state)


def test_a_prompt_is_another_training_row_of_the_speaker_and_any_may_be_drawn(store):
    loader = Loader(store, 8, prompt="speaker", fields=["codes", "text"])
    drawn = Counter()
    for batch in (batch for _ in range(120) for batch in loader):
        drawn.update(zip(batch["id"], batch["prompt_id"], strict=True))
    for place, name in enumerate(batch["prompt_id"]):
        found = batch["prompt_codes"][place, : batch["prompt_codes_lengths"][place]]
        np.testing.assert_array_equal(found, store[name]["codes"])
        assert batch["prompt_text"][place] == store[name]["text"]
    allowed = {
        (row["id"], other["id"])
        for row, other in itertools.permutations(map(dict, store.table.to_pylist()), 2)
        if row["speaker"] == other["speaker"] and other["split"] in ("train", "test")
    }
    assert set(drawn) == allowed  # the test split's speaker has no training rows


def test_prompts_depend_on_ids_alone_and_a_row_twice_in_a_mix_is_not_its_own(store):
    def prompts(data, size):
        batches = Loader(data, size, prompt="speaker", fields=["tokens"])
        return {pair for b in batches for pair in zip(b["id"], b["prompt_id"], strict=True)}

    train = store.splits["train"]
    assert prompts(train, 8) == prompts(train[::-1], 5) == prompts(voxmill.mix([train, train]), 3)
    valid = store.splits["valid"]
    assert {prompt for _, prompt in prompts(valid, 4)} <= set(valid.ids)


def test_a_budget_bounds_prompts_too_unless_they_have_their_own(store):
    for batch in Loader(store, max_tokens={"codes": 600}, prompt="speaker"):
        assert max(cells(batch["codes"]), cells(batch["prompt_codes"])) <= 600
    batches = list(Loader(store, max_tokens={"codes": 600, "prompt_codes": 1500}, prompt="speaker"))
    assert 600 < max(cells(batch["prompt_codes"]) for batch in batches) <= 1500
    assert max(cells(batch["codes"]) for batch in batches) <= 600
    shaped = Loader(store, max_tokens={"codes": 600}, prompt="speaker", shapes=2)
    assert (
        len({(b["codes"].shape, b["prompt_codes"].shape, b["prompt_mel"].shape) for b in shaped})
        <= 2
    )


def test_a_state_of_packs_is_refused_if_the_budget_now_counts_another_field(store):
    def packs(*fields):
        return Loader(store, 2, max_tokens=600, pack=True, fields=fields)

    state = json.loads(json.dumps(packs("codes").state_dict()))
    packs("codes", "text").load_state_dict(state)
    with pytest.raises(voxmill.UsageError, match=r"pack was \['codes'\] and is now \['tokens'\]"):
        packs("codes", "tokens").load_state_dict(state)


def test_prompts_are_packed_beside_their_examples(store):
    budgets = {"codes": 512, "prompt_codes": 800}
    for batch in Loader(store, 2, max_tokens=budgets, pack=True, prompt="speaker"):
        assert batch["prompt_codes"].shape[1] == 400
        for (row, place), steps in unpacked(batch, "prompt_codes"):
            prompt = store[batch["prompt_id"][row][place]]
            np.testing.assert_array_equal(steps, prompt["codes"])
            assert prompt["speaker"] == store[batch["id"][row][place]]["speaker"]


@pytest.mark.parametrize(
    ("rows", "column"), [([0, 1, 4], "speaker"), ([0, 4, 1, 49], "speaker"), (range(64), "text")]
)
def test_a_speaker_with_one_clip_is_named_and_the_advice_works(store, rows, column):
    view = store.select(rows)
    with pytest.raises(voxmill.DataError, match=r"The utterance 'u\d+' has no prompt") as caught:
        Loader(view, 2, prompt=column)
    *steps, last = re.search(r"out with (.*)\.$", str(caught.value))[1].split("; ")
    names = {"store": view, "Counter": Counter}
    exec("; ".join([*steps, f"kept = {last}"]), names)
    assert len(names["kept"]) < len(view)
    assert list(Loader(names["kept"], 2, prompt=column))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": True}, "pack needs a budget"),
        ({"pack": True, "max_seconds": 9}, "none in seconds"),
        ({"pack": True, "max_tokens": 999, "shapes": 2}, "Leave shapes out"),
        ({"pack": True, "max_tokens": 999, "shortest_first": 1}, "shortest_first=0"),
        ({"pack": True, "max_frames": 999, "crop": 4, "fields": ["mel"]}, "crop=False"),
        ({"pack": True, "max_tokens": {"codes": 999}, "fields": ["mel"]}, "not a field here"),
        ({"max_tokens": {"prompt_codes": 999}}, "Pass prompt="),
        ({"max_tokens": {"codes": 0}}, "whole number"),
        ({"max_seconds": {"mel": 9}}, "with max_frames"),
        ({"pack": 1024, "max_tokens": 999}, "must be True or False"),
        ({"pack": True, "max_tokens": 999, "max_frames": 10**14}, "steps of mel would take"),
        ({"fields": 5}, "a list of names"),
        ({"prompt": True}, "must name a column"),
        ({"prompt": "speakr"}, "Did you mean 'speaker'"),
    ],
)
def test_a_wrong_call_is_explained(store, options, message):
    with pytest.raises(voxmill.UsageError, match=message):
        Loader(store, 2, **options)
