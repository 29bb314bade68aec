"""Speakers of different corpora stay apart, and each keeps their id."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import voice, write_list

HIGH, LOW = 22050, 11025  # rates, at which the same samples are an octave apart


def corpus(folder, rate, seeds=range(4), name="metadata.csv", inner="wavs"):
    (folder / inner).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        soundfile.write(folder / inner / f"{seed}.wav", voice(seed, 8000), rate)
    return write_list(folder, [f"{inner}/{seed}.wav|the mill" for seed in seeds], name)


def in_memory(rate, seeds=range(4)):
    return [{"audio": (voice(seed, 8000), rate), "text": "the mill"} for seed in seeds]


def mean_pitches(data):
    found = {}
    for batch in voxmill.Loader(data, 4):
        for speaker, pitch in zip(batch["speaker_id"], batch["pitch"], strict=True):
            found.setdefault(int(speaker), []).extend(pitch[pitch != 0])
    return {speaker: round(float(np.mean(own)), 3) for speaker, own in found.items()}


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    return voxmill.prepare(corpus(folder / "a", HIGH), folder / "a.store", "tts")


@pytest.mark.parametrize("given", ["folders", "parent", "manifests"])
def test_two_corpora_in_one_store_have_two_speakers(tmp_path, given):
    both = [corpus(tmp_path / "c/a", HIGH).parent, corpus(tmp_path / "c/b", LOW).parent]
    for at, folder in enumerate(both if given == "manifests" else ()):
        rows = [{"audio_filepath": str(path), "text": "mill"} for path in folder.glob("wavs/*")]
        both[at] = write_list(tmp_path, map(json.dumps, rows), f"{at}.json")
    store = voxmill.prepare(tmp_path / "c" if given == "parent" else both, tmp_path / "s", "tts")
    assert dict(store.speakers) == {"default": 0, "default-b": 1}
    assert mean_pitches(store) == {0: 0, 1: 0}


def test_an_unnamed_speaker_keeps_their_id_whatever_comes_first(tmp_path):
    a, b = corpus(tmp_path / "a", HIGH), corpus(tmp_path / "b", LOW)
    for lists, ids in [([b], [0]), ([a, b], [1, 0]), ([a], [1]), ([b, a], [0, 1])]:
        store = voxmill.prepare(lists, tmp_path / "s", "kaldi-fbank")
        assert store.table["speaker_id"].to_pylist()[::4] == ids


@pytest.mark.parametrize("given", ["folder", "memory", "saved recipe"])
def test_another_corpus_takes_neither_the_id_nor_the_pitch(a, tmp_path, caplog, given):
    caplog.set_level("WARNING", "voxmill")
    a.recipe.save(tmp_path / "recipe.toml")
    recipe = tmp_path / "recipe.toml" if given == "saved recipe" else a.recipe
    source = in_memory(LOW) if given == "memory" else corpus(tmp_path / "b", LOW)
    for _ in range(2):
        b = voxmill.prepare(source, tmp_path / "s", recipe)
        assert (mean_pitches(b), len(b.speakers)) == ({1: 0}, 2)
    both = voxmill.mix([a, b])
    assert dict(both.speakers) == {"default": 0, "default 1": 1}
    assert mean_pitches(both) == {0: 0, 1: 0}
    assert not caplog.text


def test_a_saved_recipe_knows_its_corpus_and_does_not_publish_the_path(a, tmp_path):
    a.recipe.save(tmp_path / "recipe.toml")
    assert a.path.parent.name not in (tmp_path / "recipe.toml").read_text("utf-8")
    alike = corpus(tmp_path / "b", HIGH)
    assert len(voxmill.prepare(alike, tmp_path / "s", tmp_path / "recipe.toml").speakers) == 2


def test_a_like_voice_in_another_corpus_is_another_speaker(a, tmp_path):
    b = voxmill.prepare(corpus(tmp_path / "b", HIGH, range(1, 5)), tmp_path / "s", a.recipe)
    assert mean_pitches(b) == {1: 0}


@pytest.mark.parametrize("layout", ["lists", "folders", "chapters", "moved", "memory"])
def test_a_validation_set_is_numbered_and_normalised_as_its_training_set(tmp_path, layout):
    def part(split, seeds):
        if layout == "memory":
            return in_memory(HIGH, seeds)
        if layout == "folders":
            return corpus(tmp_path / "c" / split, HIGH, seeds)
        inner = f"chapter{seeds[0]}" if layout == "chapters" else "wavs"
        return corpus(tmp_path / "c", HIGH, seeds, f"{split}.txt", inner)

    parts = [part("train", range(6)), part("val", range(6, 8))]
    train = voxmill.prepare(parts[0], tmp_path / "train", "tts")
    if layout == "moved":
        shutil.move(tmp_path / "c", tmp_path / "elsewhere")
        parts = [tmp_path / "elsewhere" / each.name for each in parts]
    valid = voxmill.prepare(parts[1], tmp_path / "valid", train.recipe)
    figures = train.stats["pitch"]
    expected = (valid.stats["pitch"].mean - figures.mean) / figures.std
    assert mean_pitches(valid) == {0: pytest.approx(expected, abs=1e-3)}
    if layout != "memory":
        assert dict(voxmill.prepare(parts, tmp_path / "s", "kaldi-fbank").speakers) == {
            "default": 0
        }


def spoken_by(speakers, rate=HIGH):
    rows = zip(speakers, in_memory(rate, range(len(speakers))), strict=True)
    return [row | {"id": f"{name}{at}", "speaker": name} for at, (name, row) in enumerate(rows)]


def test_the_warning_on_pitch_is_for_what_batches_get_and_its_advice_works(a, tmp_path, caplog):
    caplog.set_level("WARNING", "voxmill")
    named = voxmill.prepare(spoken_by("xxxx", LOW), tmp_path / "named", a.recipe)
    assert (mean_pitches(named), caplog.text) == ({0: 0}, "")
    voxmill.prepare(spoken_by("xxxx"), tmp_path / "s", named.recipe)
    assert "The mean pitch of the speaker x is" in caplog.text
    advised = dict.fromkeys(re.findall(r"features\.\w+\.\w+", caplog.text))
    caplog.clear()
    store = voxmill.prepare(
        spoken_by("xxxx"), tmp_path / "s", voxmill.recipe(named.recipe, advised)
    )
    assert (mean_pitches(store), caplog.text) == ({0: 0}, "")


def test_no_id_in_a_mix_moves_when_a_store_gains_a_speaker(tmp_path):
    speakers, expected = ["ab", "cb", "d"], "abcd"
    for store, newcomer in [(0, ""), (1, "e"), (0, "f"), (0, "d"), (2, "g"), (1, "f")]:
        speakers[store] += newcomer
        if newcomer not in expected:
            expected += newcomer
        stores = [
            voxmill.prepare(spoken_by(own), tmp_path / str(at), "kaldi-fbank")
            for at, own in enumerate(speakers)
        ]
        voxmill.clean(stores[store].path, keep_days=0)
        both = voxmill.mix(stores)
        assert dict(both.speakers) == {name: at for at, name in enumerate(expected)}
        for batch in voxmill.Loader(both, 4):
            assert batch["speaker_id"].tolist() == [expected.index(n[0]) for n in batch["id"]]
    assert voxmill.mix([stores[0][:1], stores[0][1:]]).speakers == stores[0].speakers


def test_a_store_that_never_grew_does_not_depend_on_the_clock(tmp_path):
    for name in "aab":
        voxmill.prepare(spoken_by("xy"), tmp_path / name, "kaldi-fbank")
    assert len({(tmp_path / name / "manifest.json").read_bytes() for name in "ab"}) == 1


def test_ids_come_back_after_a_recipe_that_gives_others(tmp_path):
    other = voxmill.recipe("kaldi-fbank", {"speakers": {"p": 0, "y": 1, "q": 2}})
    for recipe, ids in [("kaldi-fbank", [0, 1]), (other, [3, 1]), (other, [3, 1])]:
        store = voxmill.prepare(spoken_by("xy"), tmp_path / "s", recipe)
        assert store.table["speaker_id"].to_pylist() == ids
    voxmill.clean(store.path, keep_days=0)
    store = voxmill.prepare(spoken_by("zyx"), tmp_path / "s", "kaldi-fbank")
    assert dict(store.speakers) == {"x": 0, "y": 1, "z": 2}


def test_an_unnamed_speaker_who_gets_a_name_keeps_their_id(tmp_path):
    rows = spoken_by("amm")
    voxmill.prepare([row | {"speaker": None} for row in rows[1:]], tmp_path / "s", "kaldi-fbank")
    assert dict(voxmill.prepare(rows, tmp_path / "s", "kaldi-fbank").speakers) == {"m": 0, "a": 1}
