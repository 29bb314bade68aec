"""`audio.channel`, against a corpus of mono files that hold only that channel."""

import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import voice, write_list

NAMES = ["a", "b", "c"]


def recipe(channel=None, name="kaldi-fbank"):
    return voxmill.recipe(name, {"audio.channel": channel})


def write_clips(folder, samples):
    folder.mkdir(exist_ok=True)
    for name, each in samples.items():
        soundfile.write(folder / f"{name}.wav", each, 16000, "FLOAT")
    return folder


@pytest.fixture
def stereo():
    sides = {name: [voice(2 * n + side, 8000) for side in (0, 1)] for n, name in enumerate(NAMES)}
    return {name: np.stack(each, 1) for name, each in sides.items()}


def mel_of(samples):
    return recipe().extract(np.ascontiguousarray(samples), 16000)["mel"]


def test_changing_the_channel_recomputes_and_keeps_ids(stereo, tmp_path):
    folder = write_clips(tmp_path / "corpus", stereo)
    for channel in (None, 1, 0, 1, None):
        store = voxmill.prepare(folder, tmp_path / "s", recipe(channel))
        assert list(store.ids) == NAMES
        for name, samples in stereo.items():
            wanted = mel_of(samples.mean(1) if channel is None else samples[:, channel])
            np.testing.assert_array_equal(store[name]["mel"], wanted)
            np.testing.assert_array_equal(store.recipe.extract(samples, 16000)["mel"], wanted)


def test_clips_with_no_text_keep_their_ids_when_they_move(stereo, tmp_path):
    folder = write_clips(tmp_path / "corpus", stereo)
    for number, channel in enumerate([1, 1, 0, None]):
        folder = folder.rename(tmp_path / f"place{number}")
        assert list(voxmill.prepare(folder, tmp_path / "s", recipe(channel)).ids) == NAMES


def test_a_rows_own_channel_wins_and_a_clip_that_lacks_it_is_rejected(stereo, tmp_path):
    mono = stereo["c"][:, 0]
    folder = write_clips(tmp_path / "corpus", stereo | {"c": mono, "d": mono})
    write_list(folder, ["audio,channel", "a.wav,A", "b.wav,", "c.wav,A", "d.wav,"])
    store = voxmill.prepare(folder, tmp_path / "s", recipe(1))
    for name, samples in {"a": stereo["a"][:, 0], "b": stereo["b"][:, 1], "c": mono}.items():
        np.testing.assert_array_equal(store[name]["mel"], mel_of(samples))
    (rejected,) = store.rejected
    assert "d.wav" in rejected["reason"]
    assert "channel" in rejected["reason"]
    with pytest.raises(voxmill.DataError, match=r"audio\.channel is 1.* have 1 channel\."):
        store.recipe.extract(mono, 16000)


def test_an_audit_hears_the_recipes_channel(stereo, tmp_path):
    stereo["b"][:, 1] = 0
    folder = write_clips(tmp_path / "corpus", stereo)
    store = voxmill.prepare(folder, tmp_path / "s", recipe(1))
    only = ["silent", "changed"]
    assert voxmill.audit(folder, only=only).ids == []
    for result in (voxmill.audit(folder, recipe=recipe(1), only=only), voxmill.audit(store)):
        found = [(each["id"], each["check"]) for each in result.findings if each["check"] in only]
        assert found == [("b", "silent")]


@pytest.mark.parametrize(
    ("name", "to"),
    [("asr", "kaldi"), ("asr", "lhotse"), ("deepspeech", "deepspeech"), ("nemo-fastpitch", "nemo")],
)
def test_an_export_writes_that_channel(stereo, tmp_path, name, to):
    folder = write_clips(tmp_path / "corpus", stereo)
    write_list(folder, [f"{each}.wav|a mill" for each in NAMES])
    chosen = voxmill.recipe(name, {"audio.channel": 1, "audio.rate": 16000})
    voxmill.export(voxmill.prepare(folder, tmp_path / "s", chosen), tmp_path / "out", to)
    shutil.rmtree(folder)
    (written,) = (tmp_path / "out").rglob("b.wav")
    np.testing.assert_allclose(soundfile.read(written)[0], stereo["b"][:, 1], atol=2**-15)


def test_only_a_recipe_that_sets_it_saves_it(tmp_path):
    assert recipe()["audio.channel"] is None
    assert "channel" not in recipe().to_toml()
    recipe(0).save(tmp_path / "r.toml")
    assert voxmill.recipe(tmp_path / "r.toml")["audio.channel"] == 0


def test_samples_in_memory_give_that_channel(stereo, tmp_path):
    rows = [{"id": name, "audio": (samples, 16000)} for name, samples in stereo.items()]
    store = voxmill.prepare(rows, tmp_path / "s", recipe(1))
    np.testing.assert_array_equal(store["b"]["mel"], mel_of(stereo["b"][:, 1]))
