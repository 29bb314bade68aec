import json
import pickle
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import assert_close, make_corpus

RATE = 16000
TONE = (0.3 * np.sin(2 * np.pi * 500 * np.arange(RATE) / RATE)).astype(np.float32)
CLICK = np.float32(np.arange(RATE) == 1000)
ON_THE_FLY = {"features.mel.stored": False}


def sounds(folder, *clips, rate=RATE):
    folder.mkdir()
    for number, samples in enumerate(clips):
        soundfile.write(folder / f"{number}.wav", samples, rate, "FLOAT")
    rows = [{"id": str(n), "audio": folder / f"{n}.wav"} for n in range(len(clips))]
    recipe = voxmill.recipe("audio", {"features.tokens": None, "audio.rate": rate})
    return voxmill.prepare(rows, folder.with_suffix(".store"), recipe)


def rows_of(batches, field):
    """Return each utterance's values, without padding."""
    return {
        name: np.asarray(values[:length])
        for batch in batches
        for name, values, length in zip(
            batch["id"], batch[field], batch[f"{field}_lengths"], strict=True
        )
    }


def augmented(store, epochs=1, **augment):
    loader = voxmill.Loader(store, 8, shuffle=False, augment=augment, prefetch=0)
    return [each for _ in range(epochs) for each in rows_of(loader, "audio").values()]


def decibels(signal, other):
    return 10 * np.log10(np.sum(np.float64(signal) ** 2) / np.sum(np.float64(other) ** 2))


def hertz(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("augmentation")
    make_corpus(folder / "corpus", 24)
    return folder


@pytest.fixture(scope="module")
def tone(folder):
    return sounds(folder / "tone", TONE)


@pytest.fixture(scope="module")
def noise(folder):
    return sounds(
        folder / "noise", *(np.random.default_rng(n).normal(0, 0.1, n) for n in (700, 40000))
    )


@pytest.fixture(scope="module")
def plain(folder):
    return voxmill.prepare(folder / "corpus", folder / "plain", "kaldi-fbank")


@pytest.fixture(scope="module")
def speech(folder, noise):
    """A store whose recipe has every kind of augmentation."""
    augment = {
        "speed": [0.8, 1, 1.25],
        "gain_db": [-6, 6],
        "noise": noise.path,
        "rt60": [0.05, 0.1],
    }
    augment |= {"noise_probability": 0.7, "frequency_masks": 2, "time_masks": 2}
    augment["time_warp_frames"] = 1
    recipe = voxmill.recipe("kaldi-fbank", ON_THE_FLY | {"augment": augment})
    return voxmill.prepare(folder / "corpus", folder / "speech", recipe)


def test_on_the_fly_features_equal_stored_ones(speech, plain):
    assert (speech.recipe.fields, list(speech.stats)) == (("mel",), [])
    assert "mel_length" not in speech.table.column_names
    for options in ({"batch_size": 5}, {"max_frames": 200, "shapes": 2}, {"max_seconds": 2}):
        ours, stored = (
            voxmill.Loader(speech, augment=False, **options),
            voxmill.Loader(plain, **options),
        )
        np.testing.assert_equal(list(ours), list(stored))
        assert ours.state_dict().keys() == stored.state_dict().keys()
    assert_close(pickle.loads(pickle.dumps(speech[3]))["mel"], plain[3]["mel"])
    assert_close(speech.recipe.extract(TONE, RATE)["mel"], plain.recipe.extract(TONE, RATE)["mel"])


def test_what_follows_a_spectrogram_follows_it_on_the_fly(folder):
    recipe = voxmill.recipe("fastpitch", {"features.pitch": None})
    changes = {f"features.{name}.stored": False for name in ("mel", "energy")}
    live = voxmill.prepare(folder / "corpus", folder / "a", voxmill.recipe(recipe, changes))
    stored = voxmill.prepare(folder / "corpus", folder / "b", recipe)
    np.testing.assert_equal(list(voxmill.Loader(live, 6)), list(voxmill.Loader(stored, 6)))
    for batch in voxmill.Loader(live, 6, augment={"speed": [0.7, 1.3]}):
        assert batch["prior"].shape[:2] == batch["mel"].shape[:2] == batch["energy"].shape
        np.testing.assert_equal(batch["prior_lengths"], batch["mel_lengths"])


def test_a_clip_with_no_frame_is_left_out_and_none_is_made_so(tmp_path):
    sounds(tmp_path / "clips", TONE[:399], TONE[:400])
    rows = [{"id": n, "audio": tmp_path / f"clips/{n}.wav"} for n in "01"]
    store = voxmill.prepare(rows, tmp_path / "s", voxmill.recipe("kaldi-fbank", ON_THE_FLY))
    assert "under the 400 samples that a frame of mel needs" in store.rejected[0]["reason"]
    (batch,) = voxmill.Loader(store, 1, augment={"speed": [2]})
    assert_close(batch["mel"][0], store[0]["mel"])


def test_speed_moves_pitch_and_length(tone):
    found = {(len(x), round(hertz(x))) for x in augmented(tone, 30, speed=[0.9, 1, 1.25])}
    assert found == {(17778, 450), (16000, 500), (12800, 625)}


def test_gain_covers_its_range(tone):
    gains = [decibels(x, TONE) for x in augmented(tone, 60, gain_db=[-6, 2])]
    assert -6 <= min(gains) < -5
    assert 1 < max(gains) <= 2


def test_noise_has_the_ratio_and_the_probability_asked_for(tone, noise):
    added = [x - TONE for x in augmented(tone, 100, noise=noise, snr_db=7, noise_probability=0.3)]
    noisy = [each for each in added if each.any()]
    assert 15 < len(noisy) < 45
    np.testing.assert_allclose([decibels(TONE, each) for each in noisy], 7, atol=1e-4)
    assert {np.allclose(each[700:], each[:-700], atol=1e-6) for each in noisy} == {True, False}
    assert len({each.tobytes() for each in noisy}) > 0.9 * len(noisy)
    ratios = [decibels(TONE, x - TONE) for x in augmented(tone, 60, noise=noise, snr_db=[0, 20])]
    assert 0 <= min(ratios) < 3
    assert 17 < max(ratios) <= 20


@pytest.mark.parametrize("rate", [8000, 44100])
def test_noise_at_another_rate_keeps_its_pitch(tmp_path, tone, rate):
    hum = sounds(
        tmp_path / "hum", np.sin(2 * np.pi * 1200 * np.arange(rate // 2) / rate), rate=rate
    )
    (noisy,) = augmented(tone, noise=str(hum.path), snr_db=3)
    assert (hertz(noisy - TONE), round(decibels(TONE, noisy - TONE), 3)) == (1200, 3)


def test_silence_on_either_side_changes_nothing(tmp_path, tone, noise):
    silence = sounds(tmp_path / "silence", np.zeros(900))
    assert_close(augmented(tone, noise=silence, reverb=silence)[0], TONE)
    assert_close(augmented(silence, noise=noise, rt60=0.2)[0], np.zeros(900, np.float32))


def test_reverberation_is_a_convolution_that_keeps_timing_and_energy(tmp_path, tone):
    response = np.random.default_rng(0).normal(0, 0.05, 900)
    response[300] = 0.8
    expected = np.convolve(TONE, response)[300:][:RATE]
    expected *= np.linalg.norm(TONE) / np.linalg.norm(expected)
    (wet,) = augmented(tone, reverb=sounds(tmp_path / "rooms", response))
    assert_close(wet, np.float32(expected), 1e-5)


def test_a_synthetic_room_decays_by_60_db_in_its_time(tmp_path):
    click = sounds(tmp_path / "click", CLICK)
    (wet,) = augmented(click, rt60=0.6)
    assert np.abs(wet).argmax() == 1000
    assert np.abs(wet[:1000]).max() < 1e-7
    assert decibels(wet[1001:2601], wet[5801:7401]) == pytest.approx(30, abs=1)
    assert_close(augmented(click, rt60=0.6, reverb_probability=0)[0], CLICK)


def test_masks_are_bands_and_stretches_within_their_limits(plain):
    augment = {
        "frequency_masks": 1,
        "frequency_mask_bins": 9,
        "time_masks": 1,
        "time_mask_frames": 4,
    }
    loader, widths = voxmill.Loader(plain, 24, augment=augment), set()
    for batch in (batch for _ in range(8) for batch in loader):
        for name, mel, length in zip(batch["id"], batch["mel"], batch["mel_lengths"], strict=True):
            clean = plain[name]["mel"]
            masked = mel[:length] != clean
            bins, frames = masked.all(axis=0), masked.all(axis=1)
            assert (masked == (bins | frames[:, None])).all()
            np.testing.assert_allclose(mel[:length][masked], clean.mean(dtype=float), rtol=1e-5)
            assert frames.sum() <= 0.2 * length
            assert not mel[length:].any()
            widths.add((bins.sum(), frames.sum()))
    assert [set(each) for each in zip(*widths, strict=True)] == [set(range(10)), set(range(5))]
    (batch,) = voxmill.Loader(plain, 24, augment={"time_masks": 9, "mask_value": -99})
    assert (batch["mel"] == -99).any(axis=(1, 2)).all()


def test_a_time_warp_moves_one_frame_and_stretches_the_rest(plain):
    def warped(clean, frame, moved):
        times, last = np.arange(len(clean)), len(clean) - 1
        after = frame + (times - moved) * (last - frame) / (last - moved)
        sources = np.minimum(np.where(times < moved, times * frame / moved, after), last)
        return interpolate.interp1d(times, clean, axis=0)(sources)

    interpolate = pytest.importorskip("scipy.interpolate")
    loader, moves = voxmill.Loader(plain[:12], 12, augment={"time_warp_frames": 2}), set()
    for batch in (batch for _ in range(3) for batch in loader):
        for name, mel, length in zip(batch["id"], batch["mel"], batch["mel_lengths"], strict=True):
            (move,) = {
                by
                for frame in range(3, length - 3)
                for by in range(-2, 3)
                if np.allclose(warped(plain[name]["mel"], frame, frame + by), mel[:length], 0, 1e-4)
            }
            moves.add(move)
            assert not mel[length:].any()
    assert moves == {-2, -1, 0, 1, 2}
    too_wide = rows_of(voxmill.Loader(plain, 24, augment={"time_warp_frames": 999}), "mel")
    np.testing.assert_equal(too_wide, {row["id"]: row["mel"] for row in plain})
    with pytest.raises(voxmill.UsageError, match="pitch and energy would no longer match"):
        voxmill.recipe("fastpitch", {"augment.time_warp_frames": 5})


def test_a_mask_may_not_hide_every_mfcc():
    with pytest.raises(
        voxmill.UsageError, match=r"all 13 coefficients of mfcc\. Lower it, as to 4"
    ):
        voxmill.recipe("mfcc", {"augment.frequency_masks": 2})
    voxmill.recipe("mfcc", {"augment.frequency_masks": 2, "augment.frequency_mask_bins": 4})
    voxmill.recipe("mfcc", {"augment.time_masks": 2})


@pytest.mark.parametrize("crop", [False, 6])
def test_draws_depend_only_on_seed_epoch_and_id(speech, crop):
    def epoch(store, size, number=1, **options):
        loader = voxmill.Loader(store, size, crop=crop, **options)
        loader.set_epoch(number)
        return rows_of(loader, "mel")

    alone = epoch(speech, 1)
    np.testing.assert_equal(epoch(speech[::-1], 7, threads=3, shapes=2), alone)
    ranks = [epoch(speech, 4, rank=rank, world_size=2) for rank in (0, 1)]
    np.testing.assert_equal(ranks[0] | ranks[1], alone)
    for other in (epoch(speech, 7, 2), epoch(speech, 7, seed=1)):
        assert not any(np.array_equal(other[name], alone[name]) for name in alone)


def test_the_audio_in_a_batch_is_what_its_mel_was_made_from(speech):
    unmasked = {"frequency_masks": 0, "time_masks": 0, "time_warp_frames": 0}
    batches = list(voxmill.Loader(speech, 8, fields=["mel", "audio"], augment=unmasked))
    mels = rows_of(batches, "mel")
    for name, samples in rows_of(batches, "audio").items():
        assert_close(mels[name], speech.recipe.extract(samples, RATE)["mel"])


@settings(max_examples=10)
@given(
    st.lists(st.floats(0.5, 2), min_size=1, max_size=3), st.integers(110, 500), st.integers(1, 3)
)
def test_budgets_and_shapes_hold_at_any_speed(speech, speed, frames, shapes):
    augment = {"speed": speed, "rt60": None}
    loader = voxmill.Loader(speech, max_frames=frames, shapes=shapes, augment=augment)
    seen = {batch["mel"].shape for _ in range(2) for batch in loader}
    assert len(seen) <= shapes
    assert max(rows * length for rows, length, _ in seen) <= frames
    for batch in voxmill.Loader(speech, max_seconds=frames / 90, fields=["audio"], augment=augment):
        assert batch["audio"].size <= frames / 90 * RATE


def test_resuming_is_exact_and_notices_a_change(speech, noise, tmp_path):
    loader = voxmill.Loader(speech, 4)
    batches = iter(loader)
    next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    moved = shutil.copytree(noise.path, tmp_path / "moved")
    resumed = voxmill.Loader(speech, 4, augment={"noise": moved})
    resumed.load_state_dict(state)
    np.testing.assert_equal(list(resumed), list(batches))
    for options in ({"augment": False}, {"augment": {"noise": noise[:1]}}, {"crop": 5}):
        with pytest.raises(voxmill.UsageError, match=f"{next(iter(options))} was"):
            voxmill.Loader(speech, 4, **options).load_state_dict(state)


def test_pytorchs_own_loader_gives_the_same_batches(speech):
    torch = pytest.importorskip("torch")
    ours, other = (voxmill.Loader(speech, 5, crop=6, fields=["mel", "audio"]) for _ in range(2))
    parts = other.as_torch_parts()
    parts |= pickle.loads(pickle.dumps({key: parts[key] for key in ("dataset", "collate_fn")}))
    for _ in range(2):
        found = [
            {k: np.asarray(v) for k, v in b.items()} for b in torch.utils.data.DataLoader(**parts)
        ]
        np.testing.assert_equal(found, list(ours))


def test_a_store_opens_without_its_noise_and_no_feature_depends_on_it(folder, plain, cli):
    cli("prepare", folder / "corpus", folder / "lost", "--recipe", "audio")
    lost = ("--set", "augment.noise=gone.store", "--set", "augment.speed=[0.9, 1.1]", "--json")
    report = cli("prepare", folder / "corpus", folder / "lost", "--recipe", "audio", *lost).json
    assert not any(report["computed"].values())
    store = voxmill.open(folder / "lost")
    assert len(list(voxmill.Loader(store, 24, augment=False))) == 1
    with pytest.raises(
        voxmill.VoxmillError, match=r"augment.noise is '.+gone.store', which cannot"
    ):
        voxmill.Loader(store, 24)
    with pytest.raises(voxmill.UsageError, match="holds no audio"):
        voxmill.Loader(store, 24, augment={"noise": plain.path})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": {"speed": [0.9]}}, "augment.speed changes.*features.mel.stored=false"),
        ({"augment": {"sped": [0.9]}}, "Did you mean 'augment.speed'"),
        ({"augment": {"speed": 0.9}}, "augment.speed is 0.9, but must be none or a list in square"),
        ({"augment": "yes"}, "augment is 'yes'"),
        ({"crop": 2.5}, "crop is 2.5"),
    ],
)
def test_a_bad_argument_is_named(plain, options, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.Loader(plain, 4, **options)


def test_stored_pitch_outlives_noise_but_not_speed():
    voxmill.recipe("nemo-fastpitch", {"augment.noise": "noise.store"})
    with pytest.raises(voxmill.UsageError, match=r"features.pitch.stored=false"):
        voxmill.recipe("nemo-fastpitch", {"augment.speed": [0.9]})


def test_noises_are_found_from_the_recipes_file_in_any_working_folder(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    sounds(tmp_path / "conf/hum", np.roll(TONE, 8))
    sounds(tmp_path / "room", CLICK)
    (tmp_path / "conf/r.toml").write_text(
        'extends = "audio"\n[augment]\nnoise = "hum.store"\nsnr_db = 6'
    )
    monkeypatch.chdir(tmp_path)
    recipe = voxmill.recipe("conf/r.toml", {"augment.reverb": "room.store"})
    store = voxmill.prepare([{"audio": (TONE, RATE), "text": "a"}], tmp_path / "s", recipe)
    monkeypatch.chdir("conf")
    (noisy,) = augmented(voxmill.open(store.path))
    assert decibels(TONE, noisy - TONE) == pytest.approx(6, abs=0.01)
    assert voxmill.recipe("audio", {"augment.noise": "s3://b/n"})["augment.noise"] == "s3://b/n"
