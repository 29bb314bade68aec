import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librosa
import numpy as np
import pytest
import scipy.stats
import soxr
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import C2, C7, DEMO, FOUR_CLIPS, read_audio, reference, shared, voice
from voxmill.dsp import _pyin, pyin
from voxmill.dsp._pyin_model import beta_distribution

PIPELINE = {"fmin": C2, "fmax": C7, "frame_length": 1024}
NARROW = {"fmin": 100, "fmax": 500, "frame_length": 1024}  # few bins keep librosa quick


def tone(hertz, seconds, rate=22050):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype("f4")


def agreement(samples, **settings):
    """Return which frames have librosa's pitch and voicing, and which its probability."""
    ours, theirs = pyin(samples, **settings), librosa.pyin(samples, **settings)
    assert [(a.shape, a.dtype) for a in ours] == [(a.shape, a.dtype) for a in theirs]
    same = np.isclose(ours[0], theirs[0], rtol=1e-6, equal_nan=True) & (ours[1] == theirs[1])
    return same, np.isclose(ours[2], theirs[2], rtol=0, atol=1e-6)


@pytest.fixture(scope="module")
def speech():
    return read_audio(DEMO / "wavs/mill-01.wav")[0]


@pytest.mark.parametrize("variant", ["0.9", "0.11"])
def test_every_reference_frame_matches(ljspeech, variant):
    new, old = reference("pitch_all.npz"), reference("pitch_other_librosa.npz")
    nemo = np.load(shared("reference/nemo/items.npz"))
    assert len(new) == 32
    for name in new:
        samples = read_audio(ljspeech / f"wavs/{name}.wav")[0]
        f0, voiced, probability = pyin(samples, **PIPELINE, variant=variant, fill_na=0)
        expected = new[name][0] if variant == "0.11" else old[f"0.9.0/{name}"]
        np.testing.assert_allclose(f0, expected, rtol=1e-6)
        np.testing.assert_array_equal(voiced, expected > 0)
        if name in FOUR_CLIPS:
            known = nemo[f"{name}/p_voiced"] if variant == "0.11" else old[f"0.9.0/{name}/p_voiced"]
            np.testing.assert_allclose(probability, known, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("pattern", "rate", "frame", "hop", "seconds"),
    [
        ("fsdd/**/*.wav", 8000, 400, 96, 13),
        ("librispeech/**/*.flac", 16000, 1024, 200, 14),
        ("pitch/vocadito/**/*.flac", 44100, 2048, 441, 11),
        ("vctk/**/p286*.wav", 48000, 2048, 300, 6.5),
    ],
)
def test_other_corpora_match_librosa(pattern, rate, frame, hop, seconds):
    same, left = [], int(seconds * rate)
    for path in sorted(shared("corpora").glob(pattern)):
        samples, found = read_audio(path)
        assert found == rate
        settings = {"sr": rate, "frame_length": frame, "hop_length": hop}
        same += [*agreement(samples[:left], fmin=C2, fmax=1000, **settings)[0]]
        if (left := left - len(samples)) <= 0:
            break
    assert len(same) > 1000
    assert np.mean(same) >= 0.999


@pytest.mark.parametrize(
    "settings",
    [
        {"frame_length": 2048},
        {"frame_length": 1001, "hop_length": 173},
        {"hop_length": 1500, "max_transition_rate": 10},
        {"hop_length": 37},
        {"center": False},
        {"pad_mode": "reflect"},
        {"resolution": 0.34},  # an even band, with an even number of bins
        {"resolution": 0.34, "fmax": 510},  # and with an odd number
        {"n_thresholds": 33, "beta_parameters": (1.5, 7.25), "boltzmann_parameter": 0.7},
        {"n_thresholds": 300, "beta_parameters": (3, 2)},  # every threshold has some weight
        {"n_thresholds": 64, "beta_parameters": (1, 150)},  # and most have none
        {"switch_prob": 0.3, "no_trough_prob": 0.2},
        {"switch_prob": 0},
        {"max_transition_rate": 0},
        {"fmin": 180, "fmax": 210, "max_transition_rate": 10},
        {"fill_na": -1.0},
    ],
    ids=json.dumps,
)
def test_each_argument_means_what_it_does_in_librosa(speech, settings):
    same, same_probability = agreement(speech[:22050], **NARROW | settings)
    assert same.all()
    assert same_probability.mean() > 0.98


def test_float64_audio_has_librosas_probabilities_in_every_frame(speech):
    same, same_probability = agreement(speech.astype(np.float64), **NARROW)
    assert same.all()
    assert same_probability.all()


SIGNALS = {
    "silence": np.zeros(5000, "f4"),
    "noise": np.random.default_rng(0).normal(0, 0.1, 15000).astype("f4"),
    "jump": np.concatenate([tone(110, 0.3), tone(440, 0.3), tone(147, 0.3)]),
    "above fmax": tone(3000, 0.3),
    "very quiet": voice(1, 12000) * 1e-4,
    "gaps": np.concatenate([voice(2, 6000), np.zeros(3000, "f4"), voice(3, 6000)]),
    "one sample": np.array([0.5], "f4"),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_awkward_signals_match_librosa(name):
    assert agreement(SIGNALS[name], **NARROW)[0].all()


@pytest.mark.parametrize("seed", range(6))
def test_noisy_frames_with_many_troughs_have_librosas_probabilities(seed):
    random = np.random.default_rng(seed)
    hiss = np.diff(random.normal(size=6000), n=seed % 3) * random.uniform(0.05, 0.2)
    settings = {"fmin": 70, "fmax": random.uniform(900, 4000), "frame_length": 1024}
    settings |= {"resolution": 0.5, "beta_parameters": (2, random.uniform(2, 30))}
    same, same_probability = agreement(hiss + voice(seed, len(hiss)) * seed / 5, **settings)
    assert same.all()
    assert same_probability.all()


def test_jumps_beyond_the_band_match_librosa_where_the_probability_is_one():
    """With abutting frames of pure tones, every path meets a probability of 0."""
    pitches = [120, 120, 480, 120, 120, 130, 400, 400, 400, 200, 450, 110, 110]
    samples = np.concatenate([tone(hertz, 1)[:4096] for hertz in pitches]).astype(np.float64)
    settings = NARROW | {"frame_length": 4096, "hop_length": 4096, "center": False}
    settings |= {"max_transition_rate": 1, "n_thresholds": 1, "boltzmann_parameter": 50}
    assert (pyin(samples, **settings)[2] == 1).all()
    assert agreement(samples, **settings)[0].all()


@pytest.mark.parametrize("variant", ["0.9", "0.11"])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_glide_is_tracked_to_a_quarter_semitone(variant, rate):
    hertz = 120 * 2 ** (np.arange(2 * rate) / rate / 2)
    samples = np.sin(2 * np.pi * np.cumsum(hertz) / rate).astype("f4")
    hop = rate // 100
    f0, _, _ = pyin(
        samples, fmin=C2, fmax=C7, sr=rate, frame_length=4 * hop, hop_length=hop, variant=variant
    )
    assert np.abs(12 * np.log2(f0[4:-5] / hertz[::hop][4:-4])).max() < 0.25


@pytest.mark.parametrize("variant", ["0.9", "0.11"])
def test_silence_and_one_sample_are_unvoiced(variant):
    for samples, frames in [(np.zeros(22050, "f4"), 87), (np.array([0.3], "f4"), 1)]:
        f0, voiced, _ = pyin(samples, **PIPELINE, variant=variant)
        assert f0.shape == (frames,)
        assert np.isnan(f0).all()
        assert not voiced.any()


def test_half_an_hour_gives_the_pitch_of_its_parts(speech):
    part = np.pad(speech, (256 * 40, 256 * 40 - len(speech) % 256))
    copies = 1 + 1800 * 22050 // len(part)
    whole = pyin(np.tile(part, copies), **PIPELINE, variant="0.9", fill_na=0)[0]
    alone = pyin(part, **PIPELINE, variant="0.9", fill_na=0)[0][:-1]
    assert (alone > 0).sum() > 50
    assert (whole[:-1].reshape(copies, -1) == alone).mean() > 0.999


def test_chunks_do_not_change_the_result(speech, monkeypatch):
    whole = pyin(speech, **PIPELINE, fill_na=None)
    for frames in (1, 7, 64):
        monkeypatch.setattr(_pyin, "_CHUNK_FRAMES", frames)
        np.testing.assert_array_equal(pyin(speech, **PIPELINE, fill_na=None), whole)


def test_channels_and_threads_are_independent(speech):
    channels = np.stack([speech, speech[::-1], soxr.resample(speech, 2, 3)[: len(speech)]])
    with ThreadPoolExecutor(3) as pool:
        each = list(pool.map(lambda samples: pyin(samples, **PIPELINE), channels))
    np.testing.assert_array_equal(np.swapaxes(pyin(channels, **PIPELINE), 0, 1), each)


def test_a_shorter_window_in_variant_09_ignores_the_rest_of_the_frame():
    samples = np.concatenate([tone(220, 1)[:700], SIGNALS["noise"][:1348] * 9])
    settings = {"fmin": 100, "fmax": 500, "center": False, "variant": "0.9"}
    assert pyin(samples, win_length=400, **settings)[2][0] > 0.99
    assert pyin(samples, **settings)[2][0] < 0.1


@given(st.floats(0, 1), st.floats(0.1, 200), st.floats(0.1, 200))
def test_the_beta_distribution_is_scipys(x, a, b):
    assert beta_distribution(x, a, b) == pytest.approx(scipy.stats.beta.cdf(x, a, b), abs=1e-11)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fmin": 600}, "fmin is 600, but must be below fmax"),
        ({"fmax": 20000}, "half the rate"),
        ({"fmin": None}, "fmin is None"),
        ({"frame_length": 128}, "frame_length is 128, but must be 222"),
        ({"hop_length": 0}, "hop_length is 0"),
        ({"variant": "0.10"}, "'0.9' or '0.11'"),
        ({"variant": "0.9", "win_length": 1024}, "win_length"),
        ({"center": False}, "fewer than frame_length"),
        ({"y": np.zeros(9, np.int16)}, "must be an array of floats"),
        ({"y": np.array([0, np.nan])}, "NaN"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(voxmill.UsageError, match=message):
        pyin(**{"y": np.zeros(500, "f4"), **NARROW, **settings})


def test_a_frame_under_two_periods_is_a_warning_as_in_librosa():
    with pytest.warns(UserWarning, match="less than two periods"):
        pyin(np.zeros(9, "f4"), fmin=C2, fmax=C7, frame_length=676 - 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pyin(np.zeros(9, "f4"), fmin=C2, fmax=C7, frame_length=676)


def test_workers_do_not_share_librosas_compiled_code(worker_id):
    if worker_id == "master":
        pytest.skip("the tests are running in one process")
    assert Path(librosa.sequence._viterbi.stats.cache_path).parent.name == worker_id
