"""What the exports for trainers give them to train on and to validate on."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import voxmill
from support import add_clip, assert_close, voice, write_list, write_manifest
from voxmill.compat.mxnet_speech import DataGenerator
from voxmill.compat.nemo import TTSDataset

RECIPES = {"fastpitch": "fastpitch", "tensorflow-tts": "tacotron2"}


def store_of_splits(folder, splits, recipe):
    """Prepare one utterance for each split, named as it is."""
    entries = [
        {"audio_filepath": f"wavs/{name}.wav", "text": add_clip(folder, name, seed), "split": name}
        for seed, name in enumerate(splits)
    ]
    return voxmill.prepare(write_manifest(folder / "m.json", entries), folder / "s", recipe)


def trainers_ids(folder, to):
    if to == "tensorflow-tts":
        return [
            {path.name.removesuffix("-ids.npy") for path in (folder / part).rglob("*-ids.npy")}
            for part in ("train", "valid")
        ]
    lists = [(folder / f"mel_pitch_text_{part}.txt").read_text() for part in ("train", "val")]
    return [{Path(line.split("|")[0]).stem for line in text.splitlines()} for text in lists]


@pytest.mark.parametrize("to", RECIPES)
def test_each_split_serves_what_its_name_says_and_the_rest_are_named(tmp_path, cli, to):
    training = {"Train-A", "train-clean-100", "train_no_dev", "train_nodev", "trainset"}
    validation = {"dev-clean", "train_dev", "validation"}
    others = {"eval92", "holdout", "invalidated", "other", "test-dev", "testing"}
    store = store_of_splits(tmp_path, sorted(training | validation | others), RECIPES[to])
    printed = cli("export", store.path, tmp_path / "out", "--to", to).out
    assert trainers_ids(tmp_path / "out", to) == [training, validation]
    assert f"Not for training or validation: {str(sorted(others))[1:-1]}.\n" in printed


def test_held_out_splits_stay_apart_through_a_dump_and_back(tmp_path):
    splits = ["eval", "holdout", "train", "valid"]
    voxmill.export(store_of_splits(tmp_path, splits, "tacotron2"), tmp_path / "d", "tensorflow-tts")
    imported = voxmill.import_store(tmp_path / "d", tmp_path / "back")
    assert {row["id"]: row["split"] for row in imported} == {name: name for name in splits}


def test_a_split_that_is_exported_alone_is_trained_on(tmp_path):
    store = store_of_splits(tmp_path, ["invalidated", "validated"], "tacotron2")
    voxmill.export(store.splits["validated"], tmp_path / "out", "tensorflow-tts")
    assert trainers_ids(tmp_path / "out", "tensorflow-tts") == [{"validated"}, set()]


@pytest.mark.parametrize("splits", [["metadata"], ["train"], ["train", "test"]])
@pytest.mark.parametrize(("to", "recipe"), [("deepspeech",) * 2, ("nemo", "nemo-fastpitch")])
def test_a_trainers_export_is_a_corpus_of_the_same_splits(tmp_path, splits, to, recipe):
    for seed, split in enumerate(splits):
        names = [f"{split}{number}" for number in range(3)]
        for name in names:
            add_clip(tmp_path / "c", name, seed)
        write_list(tmp_path / "c", [f"wavs/{name}.wav|mill" for name in names], f"{split}.csv")
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", recipe)
    voxmill.export(store, tmp_path / "out", to)
    lists = [(tmp_path / f"out/trainer/{name}.json").read_text() for name in ("train", "valid")]
    assert [len(text.splitlines()) for text in lists] == [2, 1]
    again = voxmill.prepare(tmp_path / "out", tmp_path / "again", recipe)
    assert [(row["id"], row.get("split")) for row in again] == [
        (row["id"], row.get("split")) for row in store
    ]


def test_nemo_finds_each_clips_pitch_where_speakers_folders_repeat_names(tmp_path):
    entries = []
    for seed, (speaker, number) in enumerate((s, n) for s in ("ann", "bob", "cy") for n in "12"):
        add_clip(tmp_path / speaker, number, seed)
        entry = {"audio_filepath": f"{speaker}/wavs/{number}.wav", "id": f"{speaker}{number}"}
        entries.append(entry | {"text": "mill", "split": "test" if speaker == "cy" else "train"})
    manifest, out = write_manifest(tmp_path / "m.json", entries), tmp_path / "out"
    store = voxmill.prepare(manifest, tmp_path / "s", "nemo-fastpitch")
    voxmill.export(store, out, "nemo")
    rows = {row["id"]: row for row in store}
    for name in ("trainer/train.json", "trainer/valid.json", "test_manifest.json"):
        dataset = TTSDataset(out / name, 22050, lambda _: [1], text_tokenizer_pad_id=0)
        for line, item in zip(dataset.data, dataset, strict=True):
            row = rows.pop(stem := Path(line["audio_filepath"]).stem)
            assert_close(item["audio"], row["audio"])
            assert_close(torch.load(out / f"pitch/{stem}.pt"), row["pitch"])
    assert not rows


def test_nemo_is_given_the_pitch_statistics_that_the_recipe_sets(tmp_path, cli):
    recipe = voxmill.recipe("nemo-fastpitch", {"features.pitch": {"mean": 200, "std": 50}})
    store = store_of_splits(tmp_path, ["train"], recipe)
    printed = cli("export", store.path, tmp_path / "out", "--to", "nemo").out
    assert printed.endswith(" pitch_mean=200.0 pitch_std=50.0\n")


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_deepspeechs_statistics_are_those_of_the_files_that_it_is_given(tmp_path, caplog, rate):
    for seed in range(3):
        soundfile.write(tmp_path / f"{seed}.wav", voice(seed, rate, rate), rate)
    corpus = write_list(tmp_path, [f"{seed}.wav|mill" for seed in range(3)])
    store, out = voxmill.prepare(corpus, tmp_path / "s", "deepspeech"), tmp_path / "out"
    caplog.clear()
    voxmill.export(store, out, "deepspeech")
    assert "other spectrograms" not in caplog.text
    files = [json.loads(line)["key"] for line in (out / "manifest.json").read_text().splitlines()]
    frames = np.concatenate([DataGenerator(out, "x").featurize(file) for file in files])
    assert_close(np.float64(frames).mean(0), np.loadtxt(out / "feats_mean"), 1e-4)
    assert (out / "wavs").exists() == (rate != 16000)


def test_deepspeechs_export_names_the_settings_that_its_example_lacks(tmp_path, caplog):
    changes = {"features.spectrogram.fmax": 4000, "text.lower_case": True, "text.unknown": "drop"}
    store = store_of_splits(tmp_path, ["train"], voxmill.recipe("deepspeech", changes))
    voxmill.export(store, out := tmp_path / "out", "deepspeech")
    assert "because of features.spectrogram.fmax." in caplog.text
    frames = DataGenerator(out, "x", max_freq=4000).featurize(str(out / "wavs/train.wav"))
    assert_close(np.float64(frames).mean(0), np.loadtxt(out / "feats_mean"), 1e-4)
