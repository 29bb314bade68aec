import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import read_audio, shared, voice
from voxmill.dsp._effects import k_weighting, loud_span, loudness


def levelled(samples, rate, target):
    settings = {"audio.rate": rate, "audio.loudness": target}
    return voxmill.recipe("audio", settings).extract(samples, rate)["audio"]


def tone(seconds, dbfs, rate=48000):
    time = np.arange(int(seconds * rate)) / rate
    return (10 ** (dbfs / 20) * np.sin(2 * np.pi * 997 * time)).astype(np.float32)


def test_the_filters_at_48_khz_are_the_standards():
    shelf = [1.53512485958697, -2.69169618940638, 1.19839281085285]
    poles = [-1.69065929318241, 0.73248077421585], [-1.99004745483398, 0.99007225036621]
    expected = [shelf + poles[0], [1, -2, 1, *poles[1]]]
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
    pyloudnorm = pytest.importorskip("pyloudnorm")
    samples = voice(rate, 3 * rate, rate) * np.linspace(0, level, 3 * rate, dtype=np.float32)
    found = pyloudnorm.Meter(rate).integrated_loudness(levelled(samples, rate, -27))
    assert found == pytest.approx(-27, abs=0.1)


def test_it_measures_real_speech_as_pyloudnorm_does():
    pyloudnorm = pytest.importorskip("pyloudnorm")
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


@given(
    st.integers(0, 99), st.integers(0, 6000), st.integers(0, 6000), st.sampled_from([20, 35, 60])
)
def test_trimming_equals_librosas(seed, before, after, db):
    frame, hop = [(2048, 512), (1024, 256), (801, 200)][seed % 3]
    samples = np.pad(voice(seed, 5000) * np.hanning(5000).astype(np.float32), (before, after))
    for level in (None, 0.3):
        ref = np.max if level is None else level
        _, span = librosa.effects.trim(
            samples, top_db=db, ref=ref, frame_length=frame, hop_length=hop
        )
        found = loud_span(samples, db=db, frame=frame, hop=hop, reflect=False, reference=level)
        assert found == tuple(span)
