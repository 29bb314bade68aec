import numpy as np
import pytest

import voxmill
from support import read_audio, shared, voice
from voxmill.dsp._effects import k_weighting, loudness

pyloudnorm = pytest.importorskip("pyloudnorm")


def levelled(samples, rate, target):
    settings = {"audio.rate": rate, "audio.loudness": target}
    return voxmill.recipe("audio", settings).extract(samples, rate)["audio"]


def tone(seconds, dbfs, rate=48000):
    time = np.arange(int(seconds * rate)) / rate
    return (10 ** (dbfs / 20) * np.sin(2 * np.pi * 997 * time)).astype(np.float32)


def test_the_filters_at_48_khz_are_the_standards():
    directory = [1.53512485958697, -2.69169618940638, 1.19839281085285]
    poles = [-1.69065929318241, 0.73248077421585], [-1.99004745483398, 0.99007225036621]
    expected = [directory + poles[0], [1, -2, 1, *poles[1]]]
    np.testing.assert_allclose(k_weighting(48000), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("rate", [16000, 22050, 44100, 48000, 96000])
def test_a_full_scale_tone_reads_as_the_standard_says(rate):
    assert loudness(tone(2, 0, rate), rate) == pytest.approx(-3.01, abs=0.06)


def test_quiet_stretches_are_gated_out():
    parts = [tone(2, -80), tone(2, -36), tone(20, -20), tone(2, -36), tone(2, -80)]
    assert loudness(np.concatenate(parts), 48000) == pytest.approx(-23.01, abs=0.1)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 48000])
@pytest.mark.parametrize("level", [1, 0.003])
def test_pyloudnorm_finds_the_target(rate, level):
    samples = voice(rate, 3 * rate, rate) * np.linspace(0, level, 3 * rate, dtype=np.float32)
    found = pyloudnorm.Meter(rate).integrated_loudness(levelled(samples, rate, -27))
    assert found == pytest.approx(-27, abs=0.1)


def test_it_measures_real_speech_as_pyloudnorm_does():
    for file in sorted(shared("corpora/librispeech").rglob("*.flac"))[::3]:
        samples, rate = read_audio(file)
        expected = pyloudnorm.Meter(rate).integrated_loudness(samples)
        assert loudness(samples, rate) == pytest.approx(expected, abs=0.1)


def test_silence_stays_and_a_short_clip_is_one_block():
    for quiet in (np.zeros(9000, np.float32), tone(1, -75), np.zeros(1, np.float32)):
        np.testing.assert_array_equal(levelled(quiet, 48000, -20), quiet)
    assert np.abs(levelled(tone(0.1, -40), 48000, -23.01)).max() == pytest.approx(0.1, rel=0.01)
    assert np.isfinite(levelled(voice(0, 900, 1000), 1000, -23)).all()


def test_the_gain_stops_at_full_scale():
    samples = tone(1, -40)
    samples[100] = -0.5
    np.testing.assert_array_equal(levelled(samples, 48000, -10), samples * 2)
