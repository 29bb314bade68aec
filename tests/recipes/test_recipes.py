"""Reading, changing and checking recipes."""

import pickle
import tomllib

import numpy as np
import pytest

import voxmill
from support import voice
from voxmill._recipes.recipe import settings_of, with_settings
from voxmill._recipes.tree import set_key


def test_a_recipe_is_a_value():
    recipe = voxmill.recipe("fastpitch", {"features.mel.hop": 200})
    same = voxmill.recipe(voxmill.recipe("fastpitch"), {"features": {"mel": {"hop": "200"}}})
    assert recipe == same == pickle.loads(pickle.dumps(recipe)) != voxmill.recipe("fastpitch")
    assert hash(recipe) == hash(same)
    assert recipe.fields == ("tokens", "mel", "pitch", "energy", "prior")
    assert voxmill.recipe("fastpitch")["features.pitch.variant"] == "0.9"


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("features.pitch.variant", 0.11, "0.11"),
        ("features.pitch.mean", 200, 200.0),  # an integer crashes FastPitch
        ("features.pitch.mean", "none", None),
        ("features.pitch.normalise", "False", False),
        ("features.mel.log", "none", "none"),
        ("features.mel.floor", "1e-7", 1e-7),
        ("features.mel.power", "2", 2),
        ("features.mel.window_length", "800", 800),
        ("features.mel.hop", "12.5ms", "12.5ms"),
        ("features.mel.hop", np.int64(128), 128),
        ("features.prior.grid", "[50, 10]", (50, 10)),
        ("text.cleaner", ["basic_cleaners"], ("basic_cleaners",)),
    ],
)
def test_values_are_read_by_their_settings_type(key, given, expected):
    assert voxmill.recipe("fastpitch", {key: given})[key] == expected


def test_printed_toml_reads_back_as_the_same_recipe(tmp_path):
    (tmp_path / 'a "b".txt').write_text("A  AH0")
    changes = {
        "text.dictionary": tmp_path / 'a "b".txt',
        "speakers": {"Zoë A.": 3},
        "features.energy": None,
    }
    recipe = voxmill.recipe("fastpitch", changes)
    (tmp_path / "r.toml").write_text(recipe.to_toml(), "utf-8")
    assert voxmill.recipe(tmp_path / "r.toml") == recipe
    assert tomllib.loads(recipe.to_toml())["features"]["mel"]["hop"] == 256


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_a_recipe_and_its_paths_start_beside_it(tmp_path, encoding):
    (tmp_path / "words").write_text("A  AH0")
    text = 'extends = "fastpitch"\r\ntext.dictionary = "words"\r\n[features.mel]\r\nhop = 128\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    recipe = voxmill.recipe(str(tmp_path / "mine.toml"))
    assert (recipe.name, recipe["features.mel.hop"], recipe["features.mel.bins"]) == (
        "mine",
        128,
        80,
    )
    assert recipe.decode(recipe.encode("a")) == "{AH0}"


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("features.mel.hopp", "features.mel.hop"),
        ("features.mell.hop", "features.mel.hop"),
        ("feature.mel.hop", "features.mel.hop"),
        ("features.pitch.hop", "features.mel.hop"),
        ("features.mel.n_mels", "features.mel.bins"),
        ("features.pitch.normalize", "features.pitch.normalise"),
        ("text.dictionnary", "text.dictionary"),
        ("txet.cleaner", "text.cleaner"),
        ("audio.sample_rate", "audio.rate"),
        ("rate", "audio.rate"),
        ("audio.rate.x", "audio.rate"),
    ],
)
def test_a_misspelt_key_suggests_the_right_one(key, meant):
    with pytest.raises(voxmill.UsageError, match=f"Did you mean '{meant}'"):
        voxmill.recipe("fastpitch", {key: 1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.mel.hop": 0}, "features.mel.hop is 0, but must be a whole number, at least 1"),
        ({"features.mel.hop": 2.5}, "whole number"),
        ({"features.mel.floor": "inf"}, "features.mel.floor"),
        ({"text.cleaner": "english_cleaner_v2"}, "Did you mean 'english_cleaners_v2'"),
        ({"audio.rate": 8000}, "features.mel.fmax is 8000, above half of audio.rate"),
        ({"features.mel.window_length": 2048}, "features.mel.window_length must be at most fft"),
        ({"features.pitch.fmin": 3000}, "features.pitch.fmin is 3000.0, but must be below fmax"),
        ({"features.mel.mean": [1, 2]}, "has 2 values, but a frame has 80"),
        ({"features.mel": None}, "features.pitch.spectrogram is 'mel', but must name"),
        ({"features.mel.kind": "mel"}, "features.mel.kind cannot be 'mel'"),
        ({"features.id.kind": "energy"}, "cannot name a feature"),
        ({"text.phoneme_probability": 0.5}, "takes only 0"),
        ({"text.dictionary": "no-such-file"}, "text.dictionary is .*no-such-file, but there is no"),
        ({"features.mel.bins": 500}, "features.mel.bins is too many: .* of the 500 mel filters"),
        ({"features.mel.stored": False}, "energy needs mel. Set features.energy.stored=false"),
        ({"features.pitch.stored": False, "features.pitch.mean": None}, "has no statistics"),
        ({"features.mel.dynamic_range": 8, "features.mel.log": "none"}, "needs a logarithm"),
        ({"features.mel.pad_to_seconds": 0.01}, "pad_to_seconds is shorter than one frame"),
        ({"batch.crop_frames": 32}, "batch.crop_frames cannot cut prior"),
        ({"augment.gain_db": 3}, "features.mel.stored=false and features.energy.stored=false"),
        ({"augment.snr_db": [20, 5]}, "augment.snr_db is .* two numbers, the lower first"),
        ({"augment.rt60": 0.3, "augment.reverb": "rooms"}, "does not go with augment.reverb"),
        ({"audio.loudness": 23}, "audio.loudness is 23, but must be"),
        ({"audio": 3}, "audio is a table"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe("fastpitch", changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[audio]\nrate = \n", "r.toml is not valid TOML.*line 2"),
        ("extends = 'r.toml'", "extends itself"),
        ("extends = 'fastpitch'\n[audio]\nrat = 1", "r.toml, there is no setting 'audio.rat'"),
        ("", "no features"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe(tmp_path / "r.toml")


def test_extract_takes_integers_and_channels():
    recipe, pcm = voxmill.recipe("fastpitch"), (voice(0, 4000) * 32768).astype(np.int16)
    expected = recipe.extract(pcm / 32768, 22050)
    for samples in (pcm, np.stack([pcm, pcm], axis=1)):
        np.testing.assert_equal(recipe.extract(samples, 22050), expected)
    with pytest.raises(voxmill.UsageError, match="scale is unknown"):
        recipe.extract(pcm.tolist(), 22050)
    with pytest.raises(voxmill.UsageError, match="Transpose"):
        recipe.extract(pcm[None], 22050)
    with pytest.raises(voxmill.DataError, match="512 samples, and a frame needs 513"):
        recipe.extract(pcm[:512], 22050)


def test_the_one_bad_figure_among_many_is_named():
    with pytest.raises(voxmill.UsageError, match=r"features.mel.std\[70\] is \[0.0\]"):
        voxmill.recipe("tacotron2", {"features.mel.std": [1.0] * 70 + [0.0] * 10})


def test_empty_filters_can_be_allowed():
    changes = {"features.mel.bins": 500, "features.mel.allow_empty_filters": True}
    mel = voxmill.recipe("hifigan", changes).extract(voice(0, 4000), 22050)["mel"]
    assert np.isclose(mel, np.log(1e-5)).all(axis=0).any()


def test_extract_normalises_as_a_batch_does(other_store):
    changes = {"features.mel.normalise": True}
    with pytest.raises(voxmill.UsageError, match=r"Use store.recipe"):
        voxmill.recipe("fastpitch", changes).extract(voice(0, 4000), 22050, raw=False)
    row = other_store[0]
    found = other_store.recipe.extract(voice(500, row["samples"]), 22050, raw=False)
    (batch,) = voxmill.Loader(other_store[:1], 1)
    np.testing.assert_allclose(found["pitch"], batch["pitch"][0], atol=1e-6)


def test_typed_changes_are_resolved_and_checked_as_overrides_are():
    given = voxmill.recipe("kaldi-fbank")
    changed = (
        settings_of(given).with_features({"mel": {"stored": False}}).with_corpus(max_seconds=9)
    )
    same = {"features.mel.stored": False, "corpus.max_seconds": 9}
    assert with_settings(given, changed) == voxmill.recipe(given, same)
    assert changed.hidden == ("audio",)
    assert changed.corpus.min_seconds > 0  # which a frame that is made on the fly needs
    assert changed.with_features({"mel": {"stored": True}}).corpus.min_seconds == 0
    with pytest.raises(voxmill.UsageError, match=r"kaldi-fbank, features\.mel\.mean has 2 values"):
        changed.with_features({"mel": {"mean": (1.0, 2.0)}})


def test_a_dotted_key_makes_its_tables_and_a_speakers_name_keeps_its_dots():
    tree = {"features": {"mel": {"hop": 256}}}
    set_key(tree, "features.mel.hop", 200)
    set_key(tree, "speakers.Dr. A", 1)
    assert tree == {"features": {"mel": {"hop": 200}}, "speakers": {"Dr. A": 1}}
