"""DIO and StoneMask, against pyworld 0.3.5 and signals whose pitch is known."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

import numpy as np
import pytest
import soxr

from support import python, read_audio, shared, voice
from voxmill.dsp._world import rough_pitch, world_pitch

SETTINGS = [
    {"rate": rate, "hop": hop, "fmin": fmin, "fmax": fmax}
    for rate, hop, fmin, fmax in [
        (8000, 80, 71.0, 4000.0),
        (16000, 80, 50.0, 800.0),
        (22050, 256, 71.0, 7600.0),  # fastspeech2's
        (24000, 300, 80.0, 400.0),
        (44100, 512, 40.0, 1100.0),
        (48000, 480, 71.0, 7600.0),
    ]
]
at_each_rate = pytest.mark.parametrize("settings", SETTINGS, ids=lambda each: str(each["rate"]))


@pytest.fixture(scope="module")
def theirs():
    """Return what gives pyworld's rough and refined pitch. Its package needs an old setuptools."""
    package = find_spec("pyworld") or pytest.skip("needs pyworld")
    spec = PathFinder.find_spec("pyworld.pyworld", package.submodule_search_locations)
    spec.loader.exec_module(world := module_from_spec(spec))

    def track(samples, rate, hop, fmin, fmax):
        signal = samples.astype(np.float64)
        rough, times = world.dio(signal, rate, fmin, fmax, frame_period=1000 * hop / rate)
        return rough, world.stonemask(signal, rough, times, rate)

    return track


def assert_agrees(theirs, samples, settings):
    """Every frame has pyworld's voicing and is within 0.001 Hz, before and after StoneMask."""
    rough, refined = theirs(samples, **settings)
    np.testing.assert_allclose(rough_pitch(samples, **settings), rough, rtol=0, atol=1e-3)
    np.testing.assert_allclose(world_pitch(samples, **settings), refined, rtol=0, atol=1e-3)
    return refined


def harmonics(hertz, rate):
    """A voice of six harmonics, with this pitch at each sample."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    return np.float32(sum(np.sin(k * phase + k) / k for k in range(1, 7)) / 4)


@at_each_rate
def test_speech_is_as_in_pyworld(theirs, settings):
    for pattern in ("ljspeech/**/*.wav", "vctk/**/*.wav", "librispeech/**/*.flac"):
        samples, rate = read_audio(min(shared("corpora").glob(pattern)))
        samples = soxr.resample(samples[: 3 * rate], rate, settings["rate"])
        assert np.mean(assert_agrees(theirs, samples, settings) > 0) > 0.1


@at_each_rate
def test_tones_noise_and_silence_are_as_in_pyworld(theirs, settings):
    rate = settings["rate"]
    random, seconds = np.random.default_rng(rate), np.arange(rate // 2) / rate
    tone = np.sin(2 * np.pi * random.uniform(90, 380) * seconds)
    noise = random.normal(0, 0.1, len(tone))
    for voiced in (tone, np.float32(tone * 1e-4), np.float32(tone * 3e4), np.float32(tone + 5)):
        assert assert_agrees(theirs, voiced, settings).any()
    for other in (noise, np.cumsum(noise)):
        assert_agrees(theirs, np.float32(other), settings)
    for level in (0, 0.25):
        silence = np.full(rate, level, np.float32)
        assert not theirs(silence, **settings)[1].any()
        assert not world_pitch(silence, **settings).any()


def test_speech_that_is_cut_by_digital_silence_is_as_in_pyworld(theirs):
    """At the edge of silence, rounding decides a few of pyworld's own frames."""
    random, agree = np.random.default_rng(0), []
    for path in sorted(shared("corpora/ljspeech/wavs").iterdir())[:10]:
        samples = np.pad(read_audio(path)[0][:100_000], random.integers(0, 10_000, 2))
        for start in random.integers(0, len(samples), 4):
            samples[start : start + random.integers(10_000)] = 0
        errors = world_pitch(samples, **SETTINGS[2]) - theirs(samples, **SETTINGS[2])[1]
        agree += list(np.abs(errors) <= 0.01)
    assert np.mean(agree) >= 0.999


def test_any_length_and_settings_are_as_in_pyworld(theirs):
    random, voiced = np.random.default_rng(0), 0
    for case in range(150):
        rate, fmin = int(random.integers(8000, 48001)), random.uniform(30, 150)
        settings = {"rate": rate, "hop": int(random.integers(16, 700)), "fmin": fmin}
        settings["fmax"] = fmin * (rate / 2 / fmin) ** random.random()
        length = int(30_000 ** random.random() if case % 3 else random.integers(8000, 40_000))
        if case % 4 == 0:  # where rounding decides whether there is a last frame
            length += -length % settings["hop"]
        samples = harmonics(np.linspace(*fmin * random.uniform(1, 2.5, 2), length), rate)
        samples += random.normal(0, 0.01, length)
        voiced += assert_agrees(theirs, samples, settings).any()
    assert voiced > 40


def test_events_that_are_blocks_apart_are_as_in_pyworld(theirs):
    """A slow swell has no crossing for seconds, so frames wait for a later block."""
    rate = 8000
    swell = np.sin(2 * np.pi * 0.1 * np.arange(12 * rate) / rate)
    hum = harmonics(np.linspace(110, 130, rate), rate) * np.hanning(rate) * 1e-3
    for start in (0, 5 * rate, 11 * rate):
        samples = swell + np.pad(hum, (start, 11 * rate - start))
        assert assert_agrees(theirs, samples, SETTINGS[0] | {"fmax": 400.0}).any()


@at_each_rate
def test_a_glide_is_followed_and_digital_silence_is_unvoiced(settings):
    rate, hop = settings["rate"], settings["hop"]
    hertz = np.geomspace(120, 240, 2 * rate)
    samples = np.tile(np.pad(harmonics(hertz, rate), (0, rate)), 2)
    found = world_pitch(samples, **settings)
    at = np.arange(len(found)) * hop % (3 * rate)
    inside = (at > 0.1 * rate) & (at < 1.9 * rate)
    np.testing.assert_allclose(found[inside], hertz[at[inside]], rtol=0.005)
    assert not found[(at > 2.05 * rate) & (at < 2.95 * rate)].any()


def test_rounding_does_not_build_up_over_ten_minutes():
    second = harmonics(np.full(8000, 137.0), 8000)
    found = world_pitch(np.tile(second, 600), **SETTINGS[0] | {"fmax": 400.0})
    np.testing.assert_allclose(found[59_800:59_900], found[100:200], rtol=0, atol=1e-6)
    np.testing.assert_allclose(found[100:-100], 137, rtol=0.005)


def test_samples_that_are_not_numbers_give_no_pitch_that_is_not_one():
    for bad in (np.nan, np.inf):
        samples = voice(0, 50_000)
        samples[20_000] = bad
        assert np.isfinite(world_pitch(samples, **SETTINGS[2])).all()


def test_threads_give_the_same_bits():
    def track(seed):
        return world_pitch(voice(seed, 30_000), **SETTINGS[2]).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(track, range(16))) == list(map(track, range(16)))


AT_A_WIDTH = """
import sys, numpy
from voxmill.dsp._kernels import simd
from voxmill.dsp._world import world_pitch

simd.VECTOR_BYTES = int(sys.argv[1])
samples = numpy.load(sys.argv[2])
for length in (3000, 16_383, 20_480, len(samples)):
    print(*world_pitch(samples[:length], rate=22050, hop=256, fmin=71.0, fmax=7600.0).tolist())
"""


@pytest.mark.heavy
def test_avx2_and_avx512_give_the_same_bits(tmp_path):
    np.save(clip := tmp_path / "clip.npy", np.tile(np.pad(voice(0, 30_001), 5000), 3))
    narrow, wide = (
        python(
            "-c", AT_A_WIDTH, size, clip, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / size)}
        ).stdout
        for size in ("32", "64")
    )
    assert narrow == wide
    assert len(set(wide.split())) > 300
