"""Speakers' own statistics, and a store's recipe saved as one file."""

import pickle
import shutil

import numpy as np
import pytest

import voxmill
from support import WORDS, assert_close, voice, write_list
from voxmill._recipes.toml import builtin_names

PITCHES = {"low": 0.5, "high.one": 1.3}


def rows(speakers=PITCHES, count=3):
    """Playing a voice at another rate moves its pitch."""
    return [
        {"id": f"{who}{n}", "speaker": who, "text": "Mill 2."}
        | {"audio": (voice(n, 12000), int(22050 * factor))}
        for who, factor in speakers.items()
        for n in range(count)
    ]


def voiced_in_batches(data):
    found = {}
    for batch in voxmill.Loader(data, 2):
        for speaker, pitch in zip(batch["speaker_id"], batch["pitch"], strict=True):
            found.setdefault(int(speaker), []).extend(pitch[pitch != 0])
    return found


def test_each_speakers_pitch_is_measured_and_normalised_by_their_own(tmp_path):
    brief = {"id": "brief", "speaker": "brief", "text": "A.", "audio": (voice(0, 3000), 22050)}
    voxmill.prepare(rows(count=2), tmp_path / "s", "tts")  # statistics follow an update
    store = voxmill.prepare([*rows(), brief], tmp_path / "s", "tts")
    batches = voiced_in_batches(store)
    for who in PITCHES:
        pitch = np.concatenate([row["pitch"] for row in store.filter(speaker=who)])
        voiced, found = pitch[pitch > 0].astype(np.float64), store.speaker_stats["pitch"][who]
        assert (found.count, found.min, found.max) == (len(voiced), voiced.min(), voiced.max())
        assert (found.mean, found.std) == pytest.approx((voiced.mean(), voiced.std(ddof=1)))
        own = batches[store.speakers[who]]
        assert (np.mean(own), np.std(own, ddof=1)) == pytest.approx((0, 1), abs=1e-4)
    whole, pitch = store.stats["pitch"], store["brief"]["pitch"]
    expected = (pitch[pitch > 0] - whole.mean) / whole.std
    np.testing.assert_allclose(batches[store.speakers["brief"]], expected, atol=1e-5)


def test_scales_stay_frozen_for_known_speakers_and_a_given_mean_holds_for_all(tmp_path):
    train = voxmill.prepare(rows(), tmp_path / "train", "tts")
    valid = voxmill.prepare(rows({"low": 0.7, "new": 1}), tmp_path / "valid", train.recipe)
    means = {number: np.mean(own) for number, own in voiced_in_batches(valid).items()}
    assert means[valid.speakers["low"]] > 2
    assert means[valid.speakers["new"]] == pytest.approx(0, abs=1e-4)
    both = voxmill.mix([train, valid])
    assert np.mean(voiced_in_batches(both)[both.speakers["new"]]) == pytest.approx(0, abs=1e-4)
    given = voxmill.recipe("tts", {"features.pitch.mean": 0.0, "features.pitch.std": 1.0})
    assert min(voiced_in_batches(voxmill.prepare(rows(), tmp_path / "train", given))[0]) > 50


@pytest.mark.parametrize("case", ["tts", "dictionary", "pieces"])
def test_one_file_gives_the_training_front_end_without_the_store(tmp_path, monkeypatch, case):
    words = write_list(tmp_path, ["MILL  M IH1 L"], "words")
    chosen = {
        "tts": voxmill.recipe("tts"),
        "dictionary": voxmill.recipe("fastpitch", {"text.dictionary": words}),
        "pieces": voxmill.recipe(
            "tts", {"text.front_end": "sentencepiece", "text.vocabulary_size": 28}
        ),
    }[case]
    corpus = [row | {"text": " ".join(WORDS[n:])} for n, row in enumerate(rows())]
    store = voxmill.prepare(corpus, tmp_path / "s", chosen)
    batch, stats = next(iter(voxmill.Loader(store, 1, shuffle=False))), store.stats
    store.recipe.save(tmp_path / "voice.toml")
    assert voxmill.recipe(tmp_path / "voice.toml") == store.recipe
    shutil.rmtree(tmp_path / "s")
    words.unlink()
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "voice.toml/unwritable"))
    saved = pickle.loads(pickle.dumps(voxmill.recipe(tmp_path / "voice.toml")))
    assert saved.encode(corpus[0]["text"]) == batch["tokens"][0].tolist()
    for name, values in saved.extract(*corpus[0]["audio"], raw=False, speaker="low").items():
        assert_close(values, batch[name][0])
    assert dict(saved.speakers) == {"low": 0, "high.one": 1}
    assert saved.stats["pitch"] == stats["pitch"]
    assert_close(saved.stats["mel"].max, stats["mel"].max)
    assert (tmp_path / "voice.toml").stat().st_size < (20_000 if case != "pieces" else 300_000)
    with pytest.raises(voxmill.UsageError, match="'low'"):
        saved.extract(*corpus[0]["audio"], raw=False, speaker="lou")


@pytest.mark.parametrize("name", sorted(set(builtin_names()) - {"mixer-tts-x"}))
def test_every_recipe_is_the_same_when_saved_or_printed(tmp_path, name):
    voxmill.recipe(name).save(tmp_path / "saved")
    (tmp_path / "printed").write_text(voxmill.recipe(name).to_toml(), "utf-8")
    assert voxmill.recipe(tmp_path / "saved") == voxmill.recipe(tmp_path / "printed")
    assert voxmill.recipe(tmp_path / "saved") == voxmill.recipe(name)


def test_a_damaged_file_is_named(tmp_path):
    words = write_list(tmp_path, ["MILL  M IH1 L"], "words")
    voxmill.recipe("fastpitch", {"text.dictionary": words}).save(path := tmp_path / "r.toml")
    path.write_text(path.read_text()[:-10] + '"')
    with pytest.raises(voxmill.UsageError, match=r"r\.toml is damaged"):
        voxmill.recipe(path)


def test_a_batchs_rows_decode_whatever_pads_them(corpus, tmp_path):
    recipe = voxmill.recipe("asr", {"features.tokens.pad_value": -100})
    store = voxmill.prepare(corpus, tmp_path / "s", recipe)
    (batch,) = voxmill.Loader(store, 12, shuffle=False)
    assert (batch["tokens"] == -100).any()
    assert list(map(store.recipe.decode, batch["tokens"])) == [row["text"] for row in store]
    with pytest.raises(voxmill.UsageError, match="for each row"):
        store.recipe.decode(batch["tokens"])
    with pytest.raises(voxmill.UsageError, match="one string"):
        store.recipe.encode(["a", "b"])


@pytest.mark.parametrize("front_end", ["characters", "sentencepiece", "textgrid"])
def test_without_tokens_nothing_is_learnt_or_encoded(corpus, tmp_path, front_end):
    recipe = voxmill.recipe("asr", {"text.front_end": front_end})
    removed = ["features.tokens"]
    if front_end == "textgrid":
        removed.append("features.durations")
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(recipe, dict.fromkeys(removed)))
    assert len(store) == 12
    with pytest.raises(voxmill.UsageError, match="has no tokens"):
        store.recipe.encode("Hello.")
