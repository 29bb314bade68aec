"""Clips that are shorter than a crop."""

import numpy as np
import pytest

import voxmill
from voxmill import Loader

FRAMES, HOP = 32, 256


@pytest.fixture
def store(corpus, tmp_path):
    recipe = voxmill.recipe("hifigan", {"batch.short_clips": "pad"})
    store = voxmill.prepare(corpus, tmp_path / "store", recipe)
    assert len(store) == 12
    assert 0 < len(store.filter(max_samples=FRAMES * HOP - 1)) < 12
    return store


def rows_in(store, **options):
    for batch in Loader(store, 5, **options):
        assert (batch["mel"].shape[1], batch["audio"].shape[1]) == (FRAMES, FRAMES * HOP)
        for at, name in enumerate(batch["id"]):
            yield store[name], {key: values[at] for key, values in batch.items()}


def test_a_padded_clip_is_followed_by_silence_in_both_audio_and_mel(store):
    silence = store.recipe.extract(np.zeros(8192), 22050)["mel"]
    for row, found in rows_in(store):
        mel, audio = row["mel"][found["crop_start"] :], row["audio"][found["crop_start"] * HOP :]
        np.testing.assert_array_equal(found["mel"], np.concatenate([mel, silence])[:FRAMES])
        np.testing.assert_array_equal(found["audio"], np.pad(audio, (0, 8192))[:8192])
        assert found["mel_lengths"] == min(len(mel), FRAMES)
        assert found["audio_lengths"] == min(len(audio), 8192)


def test_a_looped_clip_keeps_its_frames_and_samples_in_step(store):
    for row, found in rows_in(store, short_clips="loop"):
        frames = (found["crop_start"] + np.arange(FRAMES)) % len(row["mel"])
        np.testing.assert_array_equal(found["mel"], row["mel"][frames])
        hops = row["audio"][: len(row["mel"]) * HOP].reshape(-1, HOP)
        np.testing.assert_array_equal(found["audio"], hops[frames].ravel())
        assert (found["mel_lengths"], found["audio_lengths"]) == (FRAMES, 8192)


@pytest.mark.parametrize("short_clips", ["pad", "loop"])
def test_mels_on_the_fly_at_other_speeds_are_filled_too(corpus, tmp_path, short_clips):
    settings = {"batch.short_clips": short_clips, "features.mel.stored": False}
    recipe = voxmill.recipe("hifigan", settings | {"augment.speed": [0.8, 1.2]})
    store = voxmill.prepare(corpus, tmp_path / "store", recipe)
    for _, found in rows_in(store):
        is_silent = (found["mel"] == found["mel"][-1, 0]).all(axis=1)
        assert is_silent.tolist() == (np.arange(FRAMES) >= found["mel_lengths"]).tolist()
        assert (found["mel_lengths"] == FRAMES) or short_clips == "pad"


def test_a_short_clip_is_otherwise_refused_with_both_remedies(store):
    with pytest.raises(voxmill.DataError, match=r"min_samples=8192\), or pass short_clips='pad'"):
        Loader(store, 5, short_clips="reject")
    with pytest.raises(voxmill.UsageError, match="'pad', 'loop' or 'reject'"):
        Loader(store, 5, short_clips="wrap")


def test_prepare_says_how_to_keep_a_short_clip(corpus, tmp_path, caplog):
    assert len(voxmill.prepare(corpus, tmp_path / "store", "hifigan")) < 12
    assert "To keep it, set batch.short_clips to pad or loop." in caplog.text


def test_wrong_guesses_are_explained(store):
    with pytest.raises(voxmill.UsageError, match="max_sent_len counts tokens, and there are none"):
        Loader(store, 2, max_sent_len=20)
    with pytest.raises(voxmill.UsageError, match=r"voxmill\.open"):
        voxmill.Store(str(store.path))
