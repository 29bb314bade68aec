"""The kernel that halves a rate or takes a third of it, beside librosa, which calls soxr."""

import librosa
import numpy as np
import pytest

from voxmill.dsp._resample import resample


@pytest.mark.parametrize(("source", "target"), [(48000, 16000), (32000, 16000), (44100, 22050)])
def test_any_length_gives_soxrs_samples_to_rounding(source, target):
    random, factor = np.random.default_rng(source), source // target
    seams = [factor * 320 * blocks + extra for blocks in (1, 16, 32, 64) for extra in (-1, 0, 1)]
    for length in [*range(1, 8), *seams, *random.integers(8, 300_000, 6)]:
        samples = random.uniform(-1, 1, length).astype(np.float32)
        expected = librosa.resample(samples, orig_sr=source, target_sr=target)
        found = resample(samples, source, target)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def test_a_tone_passes_and_its_alias_does_not():
    times = np.arange(96_000) / 48_000
    low, high = (np.sin(2 * np.pi * hertz * times) / 2 for hertz in (1000, 9000))
    found = resample(np.float32(low + high), 48_000, 16_000)
    np.testing.assert_allclose(found[200:-200], low[::3][200:-200], rtol=0, atol=2e-6)


def test_rounding_stays_out_of_a_distant_silence():
    samples = np.zeros(200_000, np.float32)
    samples[90_000:100_000] = np.random.default_rng(0).uniform(-1, 1, 10_000)
    heard = 3 * np.flatnonzero(resample(samples, 48_000, 16_000))
    assert 87_000 < heard[0] < heard[-1] < 103_000


def test_a_view_with_gaps_and_doubles_are_resampled_too():
    samples = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    expected = librosa.resample(samples[:, 0], orig_sr=2, target_sr=1)
    np.testing.assert_array_equal(resample(samples[:, 0], 32_000, 16_000), expected)
    found = resample(np.float32(samples)[:, 0], 32_000, 16_000)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
