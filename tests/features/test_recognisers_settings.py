"""Unsnipped frames, cepstra, dither, standardising and stacking: beside Kaldi's port and NumPy."""

import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import assert_close, batches_of, contents, voice, write_list
from voxmill._recipes.recipe import settings_of

RATE = 16000
LENGTHS = (3000, 4000, 4160, 4161, 5200, 6479, 6480, 9000)


def changed(name, others=None, **own):
    field = voxmill.recipe(name).fields[0]
    changes = {f"features.{field}.{key}": value for key, value in own.items()}
    return voxmill.recipe(name, changes | (others or {}))


def kaldi(samples, options, **frames):
    for key, value in ({"dither": 0} | frames).items():
        setattr(options.frame_opts, key, value)
    computer = (knf.OnlineMfcc if isinstance(options, knf.MfccOptions) else knf.OnlineFbank)(
        options
    )
    computer.accept_waveform(RATE, samples * 32768)
    computer.input_finished()
    return np.array([computer.get_frame(at) for at in range(computer.num_frames_ready)], "float32")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "wavs").mkdir()
    for length in LENGTHS:
        soundfile.write(folder / f"wavs/c{length}.wav", voice(length, length, RATE), RATE)
    write_list(folder, [f"c{length}|abcdefghijklm" for length in LENGTHS])
    return folder


@pytest.mark.sweep
@pytest.mark.parametrize(("window", "hop"), [(400, 160), (401, 161), (400, 161), (300, 480)])
def test_unsnipped_frames_are_kaldis_at_every_length(window, hop):
    recipe = changed("kaldi-fbank", framing="unsnipped", window_length=window, hop=hop, bins=23)
    options, speech = knf.FbankOptions(), voice(0, 2000, RATE)
    options.mel_opts.num_bins = 23
    times = {"frame_length_ms": (window + 0.5) / 16, "frame_shift_ms": (hop + 0.5) / 16}
    shortest = hop - hop // 2
    for length in range(shortest, window + 2 * hop):
        expected = kaldi(speech[:length], options, snip_edges=False, **times)
        assert_close(recipe.extract(speech[:length], RATE)["mel"], expected, 1e-3)
    with pytest.raises(voxmill.DataError, match=f"a frame needs {shortest}"):
        recipe.extract(speech[: shortest - 1], RATE)


@pytest.mark.parametrize(("bins", "cepstra", "lifter"), [(23, 13, 22), (40, 40, 22), (30, 17, 0)])
@pytest.mark.parametrize("energy", [False, True])
def test_cepstra_are_kaldis(bins, cepstra, lifter, energy):
    options, samples = knf.MfccOptions(), voice(0, 8000, RATE) + np.float32(0.1)
    samples[3000:5000] = 0
    options.mel_opts.num_bins, options.num_ceps = bins, cepstra
    options.cepstral_lifter, options.use_energy = lifter, energy
    recipe = changed("mfcc", bins=bins, cepstra=cepstra, lifter=lifter, log_energy=energy)
    assert_close(recipe.extract(samples, RATE)["mfcc"], kaldi(samples, options), 2e-3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["centred", "same", "valid", "snipped", "unsnipped"]),
    st.integers(1, 90),
    st.booleans(),
    st.integers(1, 4),
)
def test_the_lengths_that_a_loader_plans_by_are_those_computed(framing, hop, masked, multiple):
    frames = {"fft": 64, "window_length": 49, "hop": hop, "bins": 4, "framing": framing}
    recipe = changed("parakeet", **frames, mask_last_frame=masked, frames_multiple=multiple)
    every = changed("parakeet", **frames, mask_last_frame=False)
    planned = settings_of(recipe).framings["mel"]
    least = planned.least_samples(reflect=False)
    assert least == 1 or planned.count(least - 1) == 0
    for length in (least, least + 1, least + hop, 900):
        clip = voice(0, length, RATE)
        found, whole = (each.extract(clip, RATE)["mel"] for each in (recipe, every))
        assert_close(found, whole[: (len(whole) - masked) // multiple * multiple])
        most = int(planned.most_samples(np.array(len(found))))
        assert planned.count(length) == planned.count(most) == len(found) < planned.count(most + 1)


def test_pre_emphasis_of_the_clip_comes_before_its_padding():
    clip = voice(0, 4000, RATE)
    emphasised = np.append(clip[:1], clip[1:] - np.float32(0.97) * clip[:-1])
    expected = changed("parakeet", preemphasis=0).extract(emphasised, RATE)["mel"]
    assert_close(voxmill.recipe("parakeet").extract(clip, RATE)["mel"], expected)


def test_dither_is_as_loud_as_kaldis_in_every_bin():
    silence, options = np.zeros(30 * RATE, np.float32), knf.FbankOptions()
    options.mel_opts.num_bins = 23
    found = changed("kaldi-fbank", dither=3, bins=23).extract(silence, RATE)["mel"]
    expected = kaldi(silence, options, dither=3)
    # The port cannot be seeded. Each limit is over six standard errors.
    assert_close(found.mean(axis=0), expected.mean(axis=0), 0.15)
    assert_close(found.std(axis=0), expected.std(axis=0), 0.15)


def test_only_the_clip_and_the_seed_decide_dither(corpus, tmp_path):
    recipe, silence = changed("kaldi-fbank", dither=1), np.zeros(4000, np.float32)
    store = voxmill.prepare(corpus, tmp_path / "a", recipe, jobs=1)
    assert contents(store) == contents(voxmill.prepare(corpus, tmp_path / "b", recipe, jobs=2))
    on_the_fly = voxmill.prepare(corpus, tmp_path / "c", changed(recipe, stored=False))
    assert batches_of(on_the_fly) == batches_of(store)
    first = recipe.extract(silence, RATE)["mel"]
    assert (changed(recipe, dither_seed=1).extract(silence, RATE)["mel"] != first).mean() > 0.99
    silence[-1] = 1e-3
    assert (recipe.extract(silence, RATE)["mel"] != first).mean() > 0.99


@pytest.mark.parametrize("way", [True, "mean", "overall"])
def test_each_row_is_standardised_by_its_own_frames(corpus, tmp_path, way):
    recipe = changed("kaldi-fbank", standardise=way, added_variance=2, added_std=3, pad_value=7)
    store = voxmill.prepare(corpus, tmp_path, recipe)
    (batch,) = voxmill.Loader(store, 8, shuffle=False)
    for at, found in zip(batch["index"], batch["mel"], strict=True):
        raw, axis = store[int(at)]["mel"].astype(float), None if way == "overall" else 0
        std = 1 if way == "mean" else np.sqrt(raw.var(axis, ddof=1) + 2) + 3
        assert_close(found[: len(raw)], np.float32((raw - raw.mean(axis)) / std), 1e-6)
        assert (found[len(raw) :] == 7).all()


def test_one_frame_is_standardised_to_zeros():
    found = changed("parakeet", added_std=0).extract(voice(0, 200, RATE), RATE, raw=False)["mel"]
    assert_close(found, np.zeros((2, 80), np.float32))


def test_masks_come_after_standardising_and_before_stacking(corpus, tmp_path):
    store = voxmill.prepare(corpus, tmp_path, "w2v-bert")
    masks = {"frequency_masks": 2, "mask_value": 100}
    (plain,), (masked,) = (voxmill.Loader(store, 8, augment=each) for each in (False, masks))
    hidden = masked["mel"] == 100
    assert_close(masked["mel"][~hidden], plain["mel"][~hidden])
    assert hidden.any()
    assert (hidden[:, 0, :80] == hidden[:, 0, 80:]).all()


@pytest.mark.parametrize("name", ["parakeet", "w2v-bert", "lhotse-fbank", "mfcc"])
def test_a_batch_is_the_same_stored_on_the_fly_and_from_extract(corpus, tmp_path, name):
    store = voxmill.prepare(corpus, tmp_path / "a", name)
    on_the_fly = voxmill.prepare(corpus, tmp_path / "b", changed(name, stored=False))
    assert batches_of(on_the_fly) == batches_of(store)
    for batch in voxmill.Loader(store, 1):
        clip = soundfile.read(corpus / f"wavs/{batch['id'][0]}.wav", dtype="float32")
        ((field, alone),) = store.recipe.extract(*clip, raw=False).items()
        assert_close(batch[field][0], alone)


@pytest.mark.parametrize(("name", "stack", "spare"), [("parakeet", 1, 1), ("w2v-bert", 2, 0)])
@pytest.mark.parametrize("budget", [{"max_frames": 126}, {"max_seconds": 1.26}])
@pytest.mark.parametrize("more", [{}, {"pad_to_multiple": 4}, {"shapes": 2}])
def test_budgets_count_every_frame_of_a_batch(corpus, tmp_path, name, stack, spare, budget, more):
    store = voxmill.prepare(corpus, tmp_path, changed(name, stored=False))
    for batch in voxmill.Loader(store, **budget, **more, augment={"speed": [0.9, 1, 1.1]}):
        rows, steps, width = batch["mel"].shape
        assert rows * steps * stack <= 126
        assert (width, steps % more.get("pad_to_multiple", 1)) == (80 * stack, 0)
        assert batch["mel_lengths"].max() + spare <= steps
        full = (batch["mel"] != 0).reshape(rows, steps, stack, 80).any(axis=3).all(axis=2)
        assert full.sum(axis=1).tolist() == batch["mel_lengths"].tolist()


def test_a_crop_is_standardised_alone_and_must_stack(corpus, tmp_path):
    store = voxmill.prepare(corpus, tmp_path, "w2v-bert")
    (batch,) = voxmill.Loader(store, 8, crop=10)
    assert (batch["mel"].shape, set(batch["mel_lengths"])) == ((8, 5, 160), {5})
    assert np.abs(batch["mel"].reshape(8, 10, 80).mean(axis=1)).max() < 1e-5
    with pytest.raises(voxmill.UsageError, match=r"crop is 9, .* features.mel.stack, which is 2"):
        voxmill.Loader(store, 8, crop=9)


def test_the_silence_that_fills_a_short_clip_is_padding(corpus, tmp_path):
    short = {"batch.crop_frames": 60, "batch.short_clips": "pad"}
    store = voxmill.prepare(corpus, tmp_path, changed("w2v-bert", short))
    (filled,), (whole,) = (voxmill.Loader(store, 8, crop=each) for each in (True, False))
    order = np.argsort(filled["index"])[np.argsort(np.argsort(whole["index"]))]
    assert_close(filled["mel"][order], np.pad(whole["mel"], ((0, 0), (0, 3), (0, 0))))
    assert_close(filled["mel_lengths"][order], whole["mel_lengths"])


@pytest.mark.parametrize("name", ["parakeet", "lhotse-fbank"])
def test_pitch_and_energy_keep_step_with_uneven_frames(corpus, tmp_path, name):
    kinds = {"features.pitch.kind": "pyin", "features.energy.kind": "energy"}
    for batch in voxmill.Loader(voxmill.prepare(corpus, tmp_path, changed(name, kinds)), 3):
        for field in ("pitch", "energy"):
            assert batch[field].shape == batch["mel"].shape[:2]
            assert_close(batch[f"{field}_lengths"], batch["mel_lengths"])


def test_labels_must_fit_the_stacked_steps(corpus, tmp_path):
    ctc = {"text.front_end": "characters", "corpus.ctc_subsampling": 1}
    store = voxmill.prepare(corpus, tmp_path, changed("w2v-bert", ctc))
    assert store.ids == ["c5200", "c6479", "c6480", "c9000"]  # the rest have under 26 frames


def test_a_clip_with_no_whole_step_is_left_out(tmp_path):
    (tmp_path / "clips").mkdir()
    for length in (559, 560):
        soundfile.write(tmp_path / f"clips/c{length}.wav", voice(0, length, RATE), RATE)
    store = voxmill.prepare(tmp_path / "clips", tmp_path / "store", "w2v-bert")
    assert store.ids == ["c560"]
    assert "560 samples that a step of mel needs" in str(store.rejected)


@pytest.mark.parametrize(
    ("name", "wrong", "said"),
    [
        ("parakeet", {"normalise": True}, "Set one of them to false"),
        ("parakeet", {"standardise": "all"}, "must be true, false or one of: mean, overall"),
        ("kaldi-fbank", {"lifter": 22}, "lifter is for MFCCs"),
        ("kaldi-fbank", {"log_energy": True}, "log_energy is for MFCCs"),
        ("mfcc", {"cepstra": 24}, "which is 23"),
        ("mfcc", {"log": "none"}, "cepstra needs a logarithm"),
        ("whisper", {"standardise": True}, "standardise does not go with pad_to_seconds"),
        ("whisper", {"dither": 1e-5}, "dither does not go with pad_to_seconds"),
        ("whisper", {"framing": "unsnipped"}, "framing does not go with pad_to_seconds"),
        ("whisper", {"stack": 7}, "must divide the 3,000 frames"),
        ("whisper", {"filter_rate": 8000, "fmax": 8000}, "above half of filter_rate"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(name, wrong, said):
    with pytest.raises(voxmill.UsageError, match=said):
        changed(name, **wrong)
