import os

import librosa
import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import voxmill
from support import DEMO, python, read_audio, reference, voice
from voxmill.dsp._framing import Framing
from voxmill.dsp._resample import resample
from voxmill.dsp._spectrogram import Spectrogram, mel_filters, window_weights


def extract(samples, rate=22050, **changes):
    changes = {f"features.mel.{key}": value for key, value in changes.items()}
    recipe = voxmill.recipe("fastpitch", {"audio.rate": rate, "features.pitch": None, **changes})
    return recipe.extract(samples, rate)


@given(st.integers(2, 700), st.integers(1, 800), st.integers(0, 3000), st.booleans(), st.booleans())
@example(1024, 256, 60000, True, True)
@example(441, 220, 3000, False, False)
@example(320, 160, 0, False, False)
@example(2 * 509, 100, 900, True, False)
def test_any_length_is_numpys_fft(fft, hop, extra, centred, reflect):
    samples = np.random.default_rng(fft).normal(size=fft + extra)
    pad, window = fft // 2 * centred, window_weights("hamming", fft)
    padded = np.pad(samples, pad, "reflect" if reflect else "constant")
    frames = np.lib.stride_tricks.sliding_window_view(padded, fft)[::hop]
    expected = np.abs(np.fft.rfft(frames * window))
    for precision, error in [("float32", 2e-6), ("float64", 1e-7)]:
        filters = np.eye(fft // 2 + 1)
        ours = Spectrogram(
            Framing(fft, hop, pad), window, filters, reflect=reflect, precision=precision
        )
        np.testing.assert_allclose(ours(samples), expected, rtol=0, atol=error * expected.max())


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"fft": 2048, "window_length": 1200, "hop": 300, "bins": 40, "fmax": None},
        {"scale": "htk", "equal_area": False, "bins": 100, "fmin": 80, "power": 2},
        {"fft": 400, "hop": 160, "framing": "valid", "log": "log10"},
        {"fft": 551, "window_length": 400, "pad_mode": "zeros"},
    ],
    ids=str,
)
def test_mel_settings_match_librosa(changes):
    samples = read_audio(DEMO / "wavs/mill-02.wav")[0]
    given = {"fft": 1024, "hop": 256, "bins": 80, "fmin": 0, "fmax": 8000, "power": 1} | changes
    expected = librosa.feature.melspectrogram(
        y=samples.astype(np.float64),
        n_fft=given["fft"],
        hop_length=given["hop"],
        win_length=given.get("window_length"),
        center="framing" not in given,
        pad_mode="constant" if "pad_mode" in given else "reflect",
        power=given["power"],
        n_mels=given["bins"],
        fmin=given["fmin"],
        fmax=given["fmax"],
        htk="scale" in given,
        norm=None if "equal_area" in given else "slaney",
        dtype=np.float64,
    )
    expected = (np.log10 if "log" in given else np.log)(np.maximum(expected.T, 1e-5))
    np.testing.assert_allclose(extract(samples, **changes)["mel"], expected, rtol=0, atol=2e-3)
    precise = extract(samples, **changes, precision="float64")["mel"]
    np.testing.assert_allclose(precise, expected, rtol=0, atol=2e-6)


def test_same_framing_with_an_epsilon_is_a_vocoders_spectrum_in_torch():
    samples = voice(0, 256 * 20)
    padded = torch.nn.functional.pad(torch.from_numpy(samples)[None], (384, 384), "reflect")[0]
    window = torch.hann_window(1024, periodic=False)
    spectrum = torch.stft(padded, 1024, 256, window=window, center=False, return_complex=True)
    changes = {"framing": "same", "window": "hann_symmetric", "epsilon": 1e-2, "fmax": None}
    ours = extract(samples, scale="linear", log="none", **changes)["mel"]
    assert ours.shape == (20, 513)
    np.testing.assert_allclose(ours, (spectrum.abs() ** 2 + 1e-2).sqrt().T, rtol=0, atol=1e-4)


def test_preemphasis_is_a_filter_within_each_frame():
    samples = voice(1, 400)
    filtered = scipy.signal.lfilter([1, -0.97], 1, np.r_[samples[0], samples])[1:]
    changes = {"fft": 400, "framing": "valid", "window": "rectangular", "preemphasis": 0.97}
    ours = extract(samples, scale="linear", log="none", fmax=None, **changes)["mel"]
    np.testing.assert_allclose(ours[0], np.abs(np.fft.rfft(filtered)), rtol=0, atol=1e-5)


def test_the_filters_are_fastpitchs():
    limits = {"fmin": 0, "fmax": 8000, "scale": "slaney", "equal_area": True}
    ours = mel_filters(rate=22050, fft=1024, bins=80, **limits)
    np.testing.assert_allclose(ours, reference("items.npz")["mel_basis"], rtol=0, atol=1e-8)


def test_silence_is_the_floor_even_with_no_floor():
    np.testing.assert_allclose(extract(np.zeros(3000))["mel"], np.log(1e-5), rtol=1e-6)
    assert np.isfinite(extract(np.zeros(3000), floor=0)["mel"]).all()


def test_energy_of_the_spectrum_is_its_norm():
    samples = voice(2, 5000)
    recipe = voxmill.recipe("fastpitch", {"features.energy.of": "spectrum"})
    expected = np.linalg.norm(librosa.stft(samples, n_fft=1024, pad_mode="reflect"), axis=0)
    np.testing.assert_allclose(recipe.extract(samples, 22050)["energy"], expected, rtol=1e-5)


@settings(max_examples=60)
@given(
    rate=st.sampled_from([8000, 11025, 16000, 22050, 24000, 44100, 48000]),
    source_rate=st.sampled_from([8000, 22050, 48000]),
    hop=st.integers(8, 2500),
    fft=st.sampled_from([400, 441, 1024, 2048]),
    framing=st.sampled_from(["centred", "same", "valid"]),
    variant=st.sampled_from(["0.9", "0.11"]),
    seconds=st.floats(0.35, 0.6),
)
def test_pitch_energy_and_mel_have_equal_lengths(
    rate, source_rate, hop, fft, framing, variant, seconds
):
    """In FastPitch itself they may differ, since its pitch ignores the rate and hop."""
    mel = {"hop": hop, "fft": fft, "framing": framing, "fmax": None}
    changes = {"audio.rate": rate, "features": {"mel": mel, "pitch": {"variant": variant}}}
    samples = voice(hop, int(seconds * source_rate), source_rate)
    changes["features.mel.allow_empty_filters"] = True
    found = voxmill.recipe("fastpitch", changes).extract(samples, source_rate)
    n = -(-len(samples) * rate // source_rate)
    pad = {"centred": fft // 2, "same": max(0, (fft - hop) // 2), "valid": 0}[framing]
    frames = len(range(0, n + 2 * pad - fft + 1, hop))
    assert {name: len(values) for name, values in found.items()} == dict.fromkeys(found, frames)
    assert set(found) == {"mel", "pitch", "energy"}


def test_pitch_follows_the_rate_and_hop():
    samples = voice(3, 16000, 16000)
    recipe = voxmill.recipe("fastpitch", {"audio.rate": 16000, "features.mel.hop": 200})
    recipe = voxmill.recipe(recipe, {"features.pitch.variant": "0.11", "features.pitch.fmax": 500})
    limits = {"fmin": recipe["features.pitch.fmin"], "fmax": 500}
    expected = librosa.pyin(
        samples, sr=16000, frame_length=1024, hop_length=200, fill_na=0, **limits
    )
    np.testing.assert_allclose(recipe.extract(samples, 16000)["pitch"], expected[0], rtol=1e-6)


@pytest.mark.parametrize(("source", "target"), [(48000, 22050), (8000, 22050), (22050, 16000)])
def test_resampling_is_librosas(source, target):
    samples = voice(4, 10007, source)
    expected = librosa.resample(samples, orig_sr=source, target_sr=target)
    np.testing.assert_array_equal(resample(samples, source, target), expected)


@pytest.mark.heavy
def test_results_do_not_depend_on_the_vector_width(tmp_path):
    """Compile for the other width, which LLVM fits to whatever registers there are."""
    program = """if True:
        import hashlib, sys, voxmill
        from voxmill.dsp._kernels import simd
        if sys.argv[2] == "other":
            simd.VECTOR_BYTES = 96 - simd.VECTOR_BYTES
        for row in voxmill.prepare(sys.argv[1], sys.argv[2], "fastpitch"):
            print([hashlib.md5(row[k]).hexdigest() for k in ("mel", "pitch", "energy", "prior")])
    """
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    other = python("-c", program, DEMO, "other", cwd=tmp_path, env=fresh).stdout
    assert other == python("-c", program, DEMO, "own", cwd=tmp_path).stdout
    assert len(other.splitlines()) == 12
