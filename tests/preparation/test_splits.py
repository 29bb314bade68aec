"""What a corpus holds out reaches no training part, statistic or trained tokeniser."""

import logging
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
import soundfile

import voxmill
from support import WORDS, voice, write_list, write_manifest

COMMON_VOICE = ["train", "dev", "test", "validated", "other", "invalidated"]
TOKENS = {"features.mel": None}


def text_store(folder, splits, settings=TOKENS):
    """Prepare 40 sentences for each split, whose name is a word of each."""
    folder.mkdir(exist_ok=True)
    rows = [
        {"id": f"{split}-{n}", "text": f"{WORDS[n % 13]} {split}", "split": split}
        for split in splits
        for n in range(40)
    ]
    return voxmill.prepare(rows, folder / "s", voxmill.recipe("asr", settings))


def splits_in(*parts):
    return [set(part.table["split"].to_pylist()) for part in parts]


@pytest.mark.parametrize(
    ("splits", "drawn_from"),
    [
        (COMMON_VOICE, {"train"}),
        (["validated", "other", "invalidated"], {"validated"}),
        (
            ["train-clean-100", "train-other-500", "dev-clean"],
            {"train-clean-100", "train-other-500"},
        ),
        (["train_nodev", "train_dev", "eval92"], {"train_nodev"}),
        ([None, "test"], {None}),
        (["dev-clean", "dev-other"], {"dev-clean", "dev-other"}),
        (["anything"], {"anything"}),
    ],
)
def test_parts_are_drawn_from_the_training_rows(tmp_path, splits, drawn_from):
    parts = text_store(tmp_path, splits).split(valid=0.3, test=0.3)
    assert splits_in(*parts) == [drawn_from] * 3
    assert sum(map(len, parts)) == 40 * len(drawn_from)


def test_other_splits_are_divided_once_they_are_named(tmp_path, caplog):
    store = text_store(tmp_path, COMMON_VOICE)
    with caplog.at_level(logging.WARNING):
        store.split(valid=0.5)
    assert "filter(split=['train', 'validated', 'other', 'invalidated'])" in caplog.text
    named = store.filter(split=["train", "other", "test"]).filter(min_tokens_length=1)[1:]
    train, valid = named.split(valid=0.5)
    assert splits_in(train, valid, *train.split(test=0.5)) == [{"train", "other"}] * 4
    for test in (store.splits["test"], store.filter(pc.field("split") == "test")):
        assert splits_in(*test.split(valid=0.5)) == [{"test"}] * 2


@pytest.mark.parametrize("splits", [["dev", "test"], ["tr", "cv", "tt"], ["validated", "test"]])
def test_without_a_training_split_the_user_chooses(tmp_path, splits):
    store = text_store(tmp_path, splits)
    with pytest.raises(voxmill.UsageError, match=rf"filter\(split='{splits[0]}'\)"):
        store.split(valid=0.5)
    assert splits_in(*store.filter(split=splits[0]).split(valid=0.5)) == [{splits[0]}] * 2


@pytest.mark.parametrize("names", [("valid", "test"), ("dev", "eval", "test"), ("b", "a", "val")])
def test_the_order_of_keywords_only_orders_the_parts(tmp_path, names):
    store, results = text_store(tmp_path, [None]), []
    for order in permutations(names):
        parts = store.split(**dict.fromkeys(order, 0.2))
        results.append({n: list(p.ids) for n, p in zip(("train", *order), parts, strict=True)})
    assert all(each == results[0] for each in results)


def test_the_released_parts_stay(tmp_path):
    _, test, valid = text_store(tmp_path, [None]).split(test=0.2, valid=0.2)
    numbers = [[int(name.partition("-")[2]) for name in part.ids] for part in (valid, test)]
    assert numbers == [[1, 4, 18, 23, 28, 32, 37, 38], [0, 3, 10, 11, 12, 15, 16, 21, 30]]


def test_holding_more_out_returns_nothing_to_training(tmp_path):
    store = text_store(tmp_path, ["train-a", "train-b", "train-c"])
    steps = [{"test": 0.2}, {"test": 0.2, "valid": 0.1}, {"test": 0.2, "valid": 0.3}]
    first, second, third = (set(store.split(**each)[0].ids) for each in steps)
    assert first > second > third


@pytest.fixture
def spoken(tmp_path):
    """Ann is in both splits, and speaks higher in the test. Bob is only in the test."""
    rows = []
    for split, speaker, rate in (
        ("train", "ann", 22050),
        ("test", "ann", 32000),
        ("test", "bob", 12000),
    ):
        for n in range(3):
            name = f"{split}-{speaker}-{n}.wav"
            soundfile.write(tmp_path / name, voice(n, 12000), rate)
            rows.append(
                {"audio_filepath": name, "text": "mill", "speaker": speaker, "split": split}
            )
    return write_manifest(tmp_path / "all.json", rows)


def voiced(view):
    pitch = np.concatenate([row["pitch"] for row in view], dtype=np.float64)
    return pitch[pitch > 0]


@pytest.mark.parametrize(
    ("recipe", "split"),
    [("tts", "train"), ("asr", "train"), ("fastpitch", None), ("nemo-fastpitch", None)],
)
def test_our_recipes_measure_the_training_split(tmp_path, spoken, recipe, split):
    store = voxmill.prepare(
        spoken, tmp_path / "s", voxmill.recipe(recipe, {"features.mel.enabled": True})
    )
    frames = np.concatenate([row["mel"] for row in store.filter(split=split)], dtype=np.float64)
    assert store.stats["mel"].count == len(frames)
    assert store.stats["mel"].mean == pytest.approx(frames.mean(axis=0))


def test_a_speaker_is_measured_on_training_rows_unless_there_are_none(tmp_path, spoken):
    store = voxmill.prepare(spoken, tmp_path / "s", "tts")
    for speaker, rows in (("ann", store.splits["train"]), ("bob", store.filter(speaker="bob"))):
        assert store.speaker_stats["pitch"][speaker].mean == pytest.approx(voiced(rows).mean())
        (batch,) = voxmill.Loader(rows, 3)
        assert batch["pitch"][batch["pitch"] != 0].mean() == pytest.approx(0, abs=1e-4)


def model_of(store):
    return Path(store.recipe["text.model"]).read_bytes()


def test_a_tokeniser_is_trained_on_the_training_split(tmp_path):
    pytest.importorskip("sentencepiece")
    settings = TOKENS | {"text.front_end": "sentencepiece", "text.vocabulary_size": 60}
    whole = text_store(tmp_path / "whole", ["test", "train", "eval", "other"], settings)
    assert model_of(whole) == model_of(text_store(tmp_path / "alone", ["train"], settings))
    assert (len(whole), whole.rejected) == (160, [])


def test_a_tokeniser_of_plain_text_is_trained_on_the_training_files(tmp_path):
    pytest.importorskip("sentencepiece")
    train = write_list(tmp_path, WORDS * 3, "wiki.train.txt")
    test = write_list(tmp_path, ["theta wheat"] * 30, "wiki.test.txt")
    whole = voxmill.prepare([test, train], tmp_path / "whole", "lm")
    assert model_of(whole) == model_of(voxmill.prepare(train, tmp_path / "alone", "lm"))
    assert whole.table["split"].to_pylist() == ["test"] * 30 + ["train"] * 39
    assert splits_in(*whole.split(valid=0.5)) == [{"train"}] * 2
    renamed = [test.rename(tmp_path / "more.txt"), train]
    assert list(voxmill.prepare(renamed, whole.path, "lm").splits) == ["train"]
