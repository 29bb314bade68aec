"""The recipes whisper, audio, hifigan and vocos, beside their formulas."""

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, read_audio, shared, voice

librosa = pytest.importorskip("librosa")


def spectrum(samples, fft, hop, pad):
    padded = np.pad(samples.astype(np.float64), pad, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, fft)[::hop]
    return np.abs(np.fft.rfft(frames * np.hanning(fft + 1)[:-1]))


def whisper(samples, bins=80):
    power = spectrum(np.pad(samples, (0, 480000 - len(samples))), 400, 160, 200)[:-1] ** 2
    mel = power @ librosa.filters.mel(sr=16000, n_fft=400, n_mels=bins).T
    logs = np.log10(np.maximum(mel, 1e-10))
    return ((np.maximum(logs, logs.max() - 8) + 4) / 4).astype(np.float32)


def hifigan(samples):
    filters = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000)
    mel = np.sqrt(spectrum(samples, 1024, 256, 384) ** 2 + 1e-9) @ filters.T
    return np.log(np.maximum(mel, 1e-5)).astype(np.float32)


def vocos(samples):
    filters = librosa.filters.mel(sr=24000, n_fft=1024, n_mels=100, htk=True, norm=None)
    return np.log(np.maximum(spectrum(samples, 1024, 256, 512) @ filters.T, 1e-7)).astype(
        np.float32
    )


def prepare(folder, clips, recipe, changes=None):
    recipe = voxmill.recipe(recipe, changes)
    (wavs := folder / "wavs").mkdir(exist_ok=True)
    for name, samples in clips.items():
        soundfile.write(wavs / f"{name}.wav", samples, recipe["audio.rate"], "FLOAT")
    rows = [{"id": name, "audio": wavs / f"{name}.wav", "text": "mill"} for name in clips]
    return voxmill.prepare(rows, folder / "store", recipe)


@pytest.mark.parametrize(("bins", "stored"), [(80, True), (128, False)])
def test_whisper_batches_are_those_of_the_padded_signal(tmp_path, bins, stored):
    lengths = [1, 120, 121, 160, 16001, 479801, 479990, 480000]
    clips = {f"n{n}": voice(n, n, 16000) for n in lengths}
    clips |= {"silent": np.zeros(900, np.float32), "faint": voice(0, 900) * 1e-4}
    changes = {"features.mel.bins": bins, "features.mel.stored": stored}
    store = prepare(tmp_path, clips | {"long": voice(0, 480001)}, "whisper", changes)
    (rejected,) = store.rejected
    assert rejected["id"] == "long"
    assert "over features.mel.pad_to_seconds (30)" in rejected["reason"]
    assert [len(store[f"n{n}"]["mel"]) for n in (120, 121, 16001, 480000)] == [2, 3, 102, 3000]
    (batch,) = voxmill.Loader(store, 10, pad_to_multiple=16)
    for name, mel, length in zip(batch["id"], batch["mel"], batch["mel_lengths"], strict=True):
        assert_close(mel, whisper(clips[name], bins), 1e-4)
        assert_close(mel, store.recipe.extract(clips[name], 16000, raw=False)["mel"])
        assert length == len(clips[name][::160])
    for budget in ({"max_frames": 9000}, {"max_seconds": 119}):
        assert sorted(len(b["id"]) for b in voxmill.Loader(store, **budget)) == [1, 3, 3, 3]
    with pytest.raises(voxmill.DataError, match=r"3,000 frames.*every row takes as much"):
        voxmill.Loader(store, max_frames=2999)


def test_whisper_never_cuts_a_clip():
    with pytest.raises(voxmill.DataError, match=r"480,001 samples.*pad_to_seconds allows 480,000"):
        voxmill.recipe("whisper").extract(np.zeros(480001), 16000)


def test_a_speed_that_would_overrun_whispers_span_is_not_applied(tmp_path):
    changes = {"features.mel.stored": False, "augment.speed": [0.8]}
    store = prepare(tmp_path, {"a": voice(0, 400000), "b": voice(1, 16000)}, "whisper", changes)
    (batch,) = voxmill.Loader(store, 2, shuffle=False)
    assert batch["mel_lengths"].tolist() == [2500, 125]


@pytest.mark.parametrize(("name", "formula"), [("hifigan", hifigan), ("vocos", vocos)])
def test_vocoders_mels(name, formula):
    recipe = voxmill.recipe(name)
    for samples in (voice(0, 5000), voice(1, 5120), np.zeros(2000, np.float32)):
        found = recipe.extract(samples, recipe["audio.rate"])
        assert_close(found["mel"], formula(samples), 1e-3)
        assert_close(found["audio"], samples)


@pytest.mark.parametrize(("name", "formula"), [("hifigan", hifigan), ("vocos", vocos)])
def test_vocoders_mels_of_real_speech(name, formula):
    for file in sorted(shared("corpora/ljspeech/wavs").iterdir())[:4]:
        found = voxmill.recipe(name).extract(*read_audio(file))
        expected = formula(found["audio"])
        # float32 rounding shows in a bin over 80 dB below its frame's loudest.
        faintest = expected.max(axis=1, keepdims=True) - np.float32(np.log(1e4))
        assert_close(np.maximum(found["mel"], faintest), np.maximum(expected, faintest), 1e-3)


@pytest.mark.parametrize(("name", "frames"), [("hifigan", 32), ("vocos", 64)])
@pytest.mark.parametrize("stored", [True, False])
def test_crops_are_aligned_and_cover_the_clip(tmp_path, name, frames, stored):
    size = frames * 256
    clips = {f"n{n}": voice(n + 1, size + n) for n in (-1, 0, 255, 512, 9000)}
    changes = {"features.mel.stored": stored, "features.energy.kind": "energy"}
    store = prepare(tmp_path, clips, name, changes)
    (rejected,) = store.rejected
    assert rejected["id"] == "n-1"
    assert f"batch.crop_frames={frames}" in rejected["reason"]
    loader, starts = (
        voxmill.Loader(store, max_frames=2 * frames),
        {each: set() for each in store.ids},
    )
    for batch in (batch for _ in range(20) for batch in loader):
        assert batch["audio_lengths"].tolist() == [size, size]
        for at, (each, start) in enumerate(zip(batch["id"], batch["crop_start"], strict=True)):
            assert_close(batch["audio"][at], clips[each][start * 256 :][:size])
            for field in ("mel", "energy"):
                assert_close(batch[field][at], store[each][field][start : start + frames])
            starts[each].add(start)
    assert (starts["n0"], starts["n255"], starts["n512"]) == ({0}, {0}, {0, 1, 2})
    assert len(starts["n9000"]) > 10
    assert len(voxmill.Loader(store, max_seconds=4 * size / store.recipe["audio.rate"])) == 1

    (whole,) = voxmill.Loader(store, 4, shuffle=False, crop=False)
    assert whole["audio_lengths"].tolist() == store.table["samples"].to_pylist()
    assert "crop_start" not in whole
    message = f"'n0' lasts .* crop={frames + 1} needs.*1 other.*min_samples={size + 256}"
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.Loader(store, 4, crop=frames + 1)


def test_a_longer_crop_leaves_out_clips_that_are_already_computed(tmp_path):
    clips = {"a": voice(0, 9000), "b": voice(1, 20000)}
    assert prepare(tmp_path, clips, "hifigan").ids == ["a", "b"]
    assert prepare(tmp_path, clips, "hifigan", {"batch.crop_frames": 40}).ids == ["b"]


def test_audio_alone_is_bucketed_budgeted_standardised_and_cropped(tmp_path):
    clips = {f"n{n}": voice(n, 4000 if n % 2 else 1000, 16000) + 0.1 for n in range(16)}
    clips["n0"] *= 0
    changes = {"features.tokens": None, "features.audio.standardise": True}
    store = prepare(tmp_path, clips, "audio", changes)
    shapes = sorted(batch["audio"].shape for batch in voxmill.Loader(store, max_seconds=0.5))
    assert shapes == [(2, 4000)] * 4 + [(8, 1000)]
    assert {len(set(b["audio_lengths"])) for b in voxmill.Loader(store, 4)} == {1}
    (batch,) = voxmill.Loader(store, 16)
    for name, found in zip(batch["id"], batch["audio"], strict=True):
        x = clips[name]
        assert_close(
            found,
            np.pad((x - x.mean()) / np.sqrt(x.var() + np.float32(1e-7)), (0, 4000 - len(x))),
            1e-5,
        )
        assert_close(found[: len(x)], store.recipe.extract(x, 16000, raw=False)["audio"])
    assert {batch["audio"].shape for batch in voxmill.Loader(store, 4, crop=777)} == {(4, 777)}
    with pytest.raises(voxmill.UsageError, match="Use batch_size or max_seconds"):
        voxmill.Loader(store, max_frames=100)


def test_ctc_counts_samples_at_the_highest_speed(tmp_path):
    clips = {f"n{n}": voice(n, n) for n in (1679, 1680, 3360)}  # "mill" needs five steps
    changes = {"corpus.ctc_subsampling": 320, "corpus.ctc_field": 400}
    assert prepare(tmp_path, clips, "audio", changes).ids == ["n1680", "n3360"]
    assert prepare(tmp_path, clips, "audio", changes | {"augment.speed": [1, 2]}).ids == ["n3360"]
