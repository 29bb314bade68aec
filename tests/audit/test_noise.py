"""Noise, reverberation and second voices, in known signals and in the demo corpus."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from audit.faults import (
    NOISES,
    Clip,
    at_rate,
    audit,
    babble,
    clips_in,
    figures,
    in_room,
    mixed,
    noise,
    pairs,
    plant,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import DEMO
from voxmill._audit.acoustics import Audio, measure_audio
from voxmill._audit.dnsmos import Dnsmos

pytestmark = pytest.mark.filterwarnings("error")
CLIPS = clips_in(DEMO)
LONG = [clip for clip in CLIPS if len(clip.samples) > 1.4 * clip.rate]
SPEECH = replace(CLIPS[0], samples=np.concatenate([clip.samples for clip in CLIPS[:4]]))


def syllables(rate):
    """Return five seconds of a buzz that is on and off by turns, with no noise at all."""
    times = np.arange(5 * rate) / rate
    phase = 2 * np.pi * (160 * times + 3 * np.sin(3 * times))
    buzz = sum(np.sin(n * phase) / n for n in range(1, 20))
    return Clip("buzz", 0.1 * buzz * np.maximum(np.sin(2 * np.pi * 2.5 * times), 0), rate, "buzz")


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100])
@pytest.mark.parametrize("kind", NOISES)
def test_a_known_ratio_is_measured(kind, rate):
    clip = syllables(rate)
    sound = NOISES[kind](clip)
    for snr in (0, 10, 25):
        found = figures(mixed(clip, sound, snr), rate)
        assert found["snr_with_rumble"] == pytest.approx(snr, abs=3)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100])
@pytest.mark.parametrize("kind", ["white", "pink"])
def test_broad_noise_is_not_taken_for_rumble(request, kind, rate):
    if (kind, rate) == ("pink", 8000):
        reason = "over a third of this noise's power happens to lie below 1 Hz"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    clip = syllables(rate)
    sound = NOISES[kind](clip)
    for snr in (0, 10, 25):
        assert figures(mixed(clip, sound, snr), rate)["snr"] == pytest.approx(snr, abs=3)


@pytest.mark.parametrize("hertz", [8, 30, 60])
@pytest.mark.parametrize("kind", ["white", "pink"])
def test_rumble_does_not_hide_the_ratio_to_other_noise(kind, hertz):
    clip = syllables(16000)
    noisy = replace(clip, samples=mixed(clip, NOISES[kind](clip), 25))
    rumble = np.sin(2 * np.pi * hertz * np.arange(len(clip.samples)) / clip.rate)
    found = figures(mixed(noisy, rumble, 10), clip.rate)
    assert (found["snr"], found["snr_with_rumble"]) == pytest.approx((25, 10), abs=3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(0, 20), st.floats(-40, 0), st.floats(0, 3), st.floats(0, 3), st.floats(-0.2, 0.2))
def test_gain_offset_and_digital_silence_change_no_ratio(snr, gain, before, after, offset):
    samples, rate = mixed(SPEECH, NOISES["white"](SPEECH), snr), SPEECH.rate
    changed = np.pad(samples, (int(before * rate), int(after * rate))) * 10 ** (gain / 20) + offset
    assert figures(changed, rate)["snr"] == pytest.approx(figures(samples, rate)["snr"], abs=0.5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.floats(0.01, 3),
    st.sampled_from([1000, 7400, 7500, 8000, 44100, 192000]),
    st.sampled_from([0, 1e-7, 1, 50]),
    st.sampled_from(["noise", "tone", "clicks"]),
)
def test_any_clip_has_finite_figures_or_none(seconds, rate, gain, kind):
    places = np.arange(int(seconds * rate))
    sounds = {
        "noise": noise(len(places), 0),
        "tone": np.sin(places / 9),
        "clicks": 1.0 * (places % int(1.3 * rate) == rate // 10),
    }
    assert np.isfinite(list(figures(gain * sounds[kind], rate).values())).all()
    measured, _ = measure_audio(Audio((gain * sounds[kind]).astype("f4"), rate))
    assert np.isfinite(measured.get("second_voice", 0))


@pytest.mark.parametrize("seconds", [0.4, 0.7, 1])
def test_a_known_reverberation_time_is_measured(seconds):
    found = figures(in_room(SPEECH, seconds, -5), SPEECH.rate)
    assert found["reverberation"] == pytest.approx(seconds, rel=0.3)


def test_a_steady_tone_has_no_reverberation_time():
    assert "reverberation" not in figures(np.sin(np.arange(32000) / 9), 16000)


@pytest.mark.parametrize(("kind", "snr"), [("white", 5), ("white", 15), ("pink", 5), ("hum", 15)])
def test_noise_gives_one_finding(tmp_path, kind, snr):
    clips = [replace(CLIPS[0], samples=mixed(CLIPS[0], NOISES[kind](CLIPS[0]), snr)), *CLIPS[1:]]
    (finding,) = audit(tmp_path, clips).findings
    assert (finding["id"], finding["check"]) == (CLIPS[0].id, "noisy")
    assert finding["value"] == pytest.approx(snr, abs=3)


@pytest.mark.parametrize("check", ["noisy", "reverberant"])
def test_a_whole_corpus_is_flagged_and_for_the_right_fault(tmp_path, check):
    result = audit(
        tmp_path, [plant(clip, check, 2) for clip in LONG], only="noisy,reverberant,second_voice"
    )
    assert pairs(result) == {(clip.id, check) for clip in LONG}
    assert f"--skip {check}" in result.notes[0]


@pytest.mark.parametrize(
    "fault", ["silent", "clipped", "quiet", "leading_silence", "dc_offset", "upsampled"]
)
def test_other_faults_are_none_of_these(tmp_path, fault):
    clips = [replace(plant(c, fault, n), id=f"{c.id}-{n}") for c in CLIPS for n in range(3)]
    assert audit(tmp_path, clips, only="noisy,reverberant,second_voice").findings == []


def test_hiss_above_the_voice_counts():
    clip = at_rate(SPEECH, 48000)
    hiss = np.diff(noise(len(clip.samples) + 4, 0), 4)
    assert figures(mixed(clip, hiss, 10), 48000)["snr"] == pytest.approx(10, abs=3)


def test_a_speakers_usual_rumble_is_a_note_and_a_corpuss_is_a_finding(tmp_path):
    def humming(clip):
        hum = np.sin(2 * np.pi * 60 * np.arange(len(clip.samples)) / clip.rate)
        return replace(clip, id=f"hum-{clip.id}", samples=mixed(clip, hum, 12), speaker="two")

    hums = [humming(clip) for clip in LONG[:4]]
    result = audit(tmp_path, CLIPS + hums, only="noisy")
    assert result.findings == []
    assert "hum below 110 Hz in 4 clips" in result.notes[0]
    assert len(audit(tmp_path, hums, only="noisy").ids) == 4


def talked_over(clip, below):
    """Mix in the demo's other clips, one after another, in a voice five semitones higher."""
    others = np.concatenate([other.samples for other in CLIPS[4:]])
    higher = Clip("higher", others, round(clip.rate * 2 ** (5 / 12)), "")
    return replace(clip, samples=mixed(clip, babble(clip, [higher]), below))


@pytest.mark.parametrize("below", [0, 5, 10])
def test_a_second_voice_gives_one_finding(tmp_path, below):
    result = audit(tmp_path, [talked_over(SPEECH, below), *CLIPS[4:]], skip="text_too_short")
    assert pairs(result) == {(SPEECH.id, "second_voice")}


def test_a_noisy_clip_is_not_also_said_to_have_a_second_voice(tmp_path):
    both = talked_over(SPEECH, 3)
    both = replace(both, samples=mixed(both, NOISES["white"](both), 14))
    assert measure_audio(Audio(both.samples.astype("f4"), both.rate))[0]["second_voice"] > 2
    assert pairs(audit(tmp_path, [both], only="noisy,second_voice")) == {(both.id, "noisy")}


def test_short_clips_are_said_to_be_unchecked(tmp_path):
    clips = [replace(clip, samples=clip.samples[: clip.rate // 2]) for clip in CLIPS[:2]]
    skipped = audit(tmp_path, clips).skipped
    for check in ("noisy", "reverberant", "second_voice"):
        assert skipped[check] == "no clip has 1.1 s of sound"


@pytest.mark.parametrize("missing", ["onnxruntime", "speechmos"])
def test_dnsmos_names_its_extra(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(voxmill.UsageError, match="extra 'dnsmos'"):
        Dnsmos()
