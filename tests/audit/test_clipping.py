from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from audit.faults import at_rate, clipped, clips_in
from audit.held_out import coded, findings, held_out_clips
from scipy import ndimage, signal

from support import DEMO
from voxmill._audit.clipping import clipped_share

pytestmark = pytest.mark.filterwarnings("error")
CLIPS = clips_in(DEMO)
RESAMPLERS = {
    "soxr": soxr.resample,
    "scipy": lambda samples, old, new: signal.resample_poly(samples, new, old),
}
ROUTES = [(48000, 16000), (44100, 22050), (16000, 22050), (16000, 48000)]


def share_of(samples, rate):
    """Measure samples as a 16-bit file would hold them."""
    return clipped_share((np.rint(samples * 32767) / 32768).astype("f4"), rate)


def clipped_then_resampled(clip, share, old, new, resampler):
    samples = RESAMPLERS[resampler](clipped(at_rate(clip, old), share, 0.5), old, new)
    return replace(clip, samples=samples, rate=new)


def normalised(clip):
    return replace(clip, samples=clip.samples / np.abs(clip.samples).max())


def compressed(clip, ratio=4):
    """Compress what is within 18 dB of the peak, with a gain that moves over about 10 ms."""
    samples, width = normalised(clip).samples, clip.rate // 100
    level = ndimage.uniform_filter1d(ndimage.maximum_filter1d(np.abs(samples), 2 * width), width)
    return normalised(replace(clip, samples=samples * np.maximum(8 * level, 1) ** (1 / ratio - 1)))


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize(("old", "new"), ROUTES)
@pytest.mark.parametrize("share", [0.01, 0.1])
def test_the_share_is_known_within_a_factor_of_two_after_resampling(share, old, new, resampler):
    for clip in CLIPS[:3]:
        faulty = clipped_then_resampled(clip, share, old, new, resampler)
        assert share / 2 < share_of(faulty.samples, new) < 2 * share


@pytest.mark.parametrize("gain", [1, 0.4])
@pytest.mark.parametrize("share", [0.001, 0.01, 0.1])
def test_the_share_is_exact_without_resampling(share, gain):
    samples = clipped(CLIPS[0], share, gain)
    at, near = (np.mean(np.abs(samples) >= gain * least) for least in (1, 0.999))
    assert at <= share_of(samples, CLIPS[0].rate) <= near


def test_an_audit_flags_resampled_and_coded_clipping():
    resampled = clipped_then_resampled(CLIPS[0], 0.01, 44100, 22050, "soxr")
    lossy = coded(replace(CLIPS[1], samples=clipped(CLIPS[1], 0.03, 0.7)), "mp3")
    assert findings([resampled, lossy, *CLIPS[2:]], "clipped").keys() == {resampled.id, lossy.id}


@pytest.mark.parametrize("change", [normalised, compressed, lambda clip: compressed(clip, 100)])
def test_loud_speech_is_not_clipped(change):
    assert not findings([*map(change, CLIPS)], "clipped")


@pytest.mark.parametrize("subtype", ["ULAW", "PCM_U8"])
def test_coarse_samples_are_not_clipped(tmp_path, subtype):
    clips, path = [], tmp_path / "coarse.wav"
    for clip in CLIPS:
        soundfile.write(path, 0.3 * normalised(clip).samples, clip.rate, subtype)
        clips.append(replace(clip, samples=soundfile.read(path)[0]))
    assert not findings(clips, "clipped")


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
@pytest.mark.parametrize("gain", [0.1, 0.5, 1])
def test_a_pure_tone_is_not_clipped(rate, gain):
    random = np.random.default_rng(rate)
    for hertz in [100, 500, 1000, 2000, *30 * 130 ** random.uniform(size=50)]:
        tone = gain * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate + random.uniform(0, 6))
        assert share_of(tone, rate) * len(tone) < 6, hertz


def test_a_clipped_tone_is_clipped():
    tone = np.clip(2 * np.sin(np.arange(16000) / 10), -1, 1)
    assert share_of(tone, 16000) == pytest.approx(2 / 3, abs=0.01)


@pytest.mark.parametrize("value", [0, 0.5, -1])
@pytest.mark.parametrize("count", [1, 2, 40, 5000])
def test_a_constant_can_be_measured(value, count):
    assert 0 <= share_of(np.full(count, value), 16000) <= 1


@pytest.mark.heavy
def test_clipping_planted_in_real_clips_is_found():
    clips = held_out_clips()
    words = np.array([clip.rate == 8000 for clip in clips])
    for share in (0.001, 0.005, 0.01, 0.03, 0.1):
        resampled = [
            clipped_then_resampled(clip, share, *ROUTES[(n + turn) % 4], [*RESAMPLERS][n // 4 % 2])
            for n, clip in enumerate(clips)
            for turn in (0, 2)
        ]
        lossy = [
            coded(replace(clip, samples=clipped(clip, share, 0.5)), ("mp3", "vorbis")[n % 2])
            for n, clip in enumerate(clips)
        ]
        for name, faulty in (("coded", lossy), ("resampled", resampled)):
            found = findings([replace(c, id=str(n)) for n, c in enumerate(faulty)], "clipped")
            hits = np.array([str(n) in found for n in range(len(faulty))]).reshape(len(clips), -1)
            rates = f"{hits[~words].mean():.1%} of sentences, {hits[words].mean():.1%} of words"
            print(f"{share:.1%} clipped, then {name}: found in {rates}")
        assert share < 0.01 or hits[~words].mean() >= 0.9
        assert share < 0.03 or hits.mean() >= 0.95


@pytest.mark.heavy
def test_real_clips_are_seldom_flagged():
    clips = held_out_clips()
    changes = {"as they are": lambda clip: clip, "normalised": normalised, "compressed": compressed}
    changes["resampled"] = lambda clip: at_rate(clip, 24000)
    flagged = {name: findings([*map(each, clips)], "clipped") for name, each in changes.items()}
    for name, found in flagged.items():
        print(name, len(clips), {each: f"{found[each]['value']:.2%}" for each in found})
    assert not flagged["as they are"]
    alarms = sum(map(len, flagged.values()))
    assert alarms <= 0.002 * len(changes) * len(clips)
