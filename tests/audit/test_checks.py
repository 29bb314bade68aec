from dataclasses import replace

import numpy as np
import pytest
import soundfile
from audit.faults import (
    FAULTS,
    at_rate,
    audit,
    clips_in,
    noise,
    pairs,
    plant,
    retold,
    upsampled,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import voxmill
from support import DEMO, shared, write_list
from voxmill._audit.acoustics import Audio, measure_audio
from voxmill._audit.bandwidth import bandwidth_figures
from voxmill._audit.checks import norm_of, robust_centre
from voxmill._audit.listening import cut_at_pauses
from voxmill._audit.measuring import spoken_length
from voxmill._recognition.comparing import compare, word_diff

pytestmark = pytest.mark.filterwarnings("error")
CLIPS = clips_in(DEMO)


@pytest.mark.parametrize("check", FAULTS)
def test_a_third_of_a_corpus_may_have_one_fault(tmp_path, check):
    faulty = {"mill-03", "mill-06", "mill-09", "mill-10"}
    result = audit(tmp_path, [plant(c, check, 2) if c.id in faulty else c for c in CLIPS])
    assert {each for each, name in pairs(result) if name == check} == faulty == set(result.ids)


@pytest.mark.parametrize("check", FAULTS)
def test_five_clips_are_enough(tmp_path, check):
    assert audit(tmp_path, [*CLIPS[:4], plant(CLIPS[5], check, 2)]).ids == [CLIPS[5].id]


@pytest.mark.parametrize("name", ["german", "mandarin", "kaldi/speechocean762", "kaldi/segments"])
def test_other_good_corpora_have_no_findings(name):
    assert voxmill.audit(shared(f"corpora/{name}")).findings == []


@pytest.mark.parametrize("method", ["poly", "HQ"])
def test_16_khz_is_found_in_22_khz(tmp_path, method):
    clips = [replace(CLIPS[0], samples=upsampled(CLIPS[0], 16000, method)), *CLIPS[1:]]
    (finding,) = audit(tmp_path, clips).findings
    assert (finding["check"], finding["value"]) == ("upsampled", pytest.approx(8000, abs=1000))


def test_a_codecs_low_pass_is_a_note():
    result = voxmill.audit(shared("corpora/commonvoice/en"), only="upsampled")
    assert len(result.findings) <= 2
    assert "lossy coding" in result.notes[0]


@pytest.mark.parametrize("method", ["linear", "held", "QQ"])
@pytest.mark.parametrize(("low", "rate"), [(8000, 16000), (11025, 22050), (16000, 48000)])
def test_a_crude_resamplers_image_is_found(method, low, rate):
    for clip in (at_rate(clip, rate) for clip in CLIPS[:3]):
        figures = bandwidth_figures(upsampled(clip, low, method).astype("f4"), rate)
        assert figures == {"bandwidth": low / 2, "mirrored": True}
        assert not bandwidth_figures(clip.samples.astype("f4"), rate)["mirrored"]


@pytest.mark.parametrize("rate", [16000, 22050, 48000])
@pytest.mark.parametrize("count", [512, 2000, 30000])
def test_noise_and_steady_harmonics_are_no_images(rate, count):
    times = np.arange(count) / rate
    sounds = [noise(count, -20)]
    for pitch in (100, 200, 250):
        buzz = sum(np.sin(2 * np.pi * n * pitch * times) / n for n in range(1, 31))
        sounds.append(0.2 * buzz * np.sin(9 * times) ** 2 + noise(count, -90))
    assert not any(bandwidth_figures(each.astype("f4"), rate)["mirrored"] for each in sounds)


@pytest.mark.parametrize("check", ["clipped", "dc_offset", "upsampled", "quiet", "leading_silence"])
@pytest.mark.parametrize("count", [1, 5])
def test_a_fault_of_the_whole_corpus_is_found_and_noted(tmp_path, check, count):
    result = audit(tmp_path, [plant(clip, check, 2) for clip in CLIPS[:count]], only=check)
    assert len(result.ids) == count
    assert any(f"--skip {check}" in note for note in result.notes) == (count > 1)


def test_a_corpus_at_twice_its_rate_is_upsampled(tmp_path):
    result = audit(tmp_path, [at_rate(clip, 44100) for clip in CLIPS[:4]])
    assert pairs(result) == {(clip.id, "upsampled") for clip in CLIPS[:4]}


def test_of_two_rates_that_are_as_common_the_lower_is_flagged(tmp_path):
    clips = [at_rate(CLIPS[0], 16000), CLIPS[1]]
    assert pairs(audit(tmp_path, clips)) == {("mill-01", "mixed_rates")}


def test_a_recipe_that_would_upsample_gets_a_note(tmp_path):
    clips = [at_rate(CLIPS[0], 16000)]
    (note,) = audit(tmp_path, clips, recipe="hifigan").notes
    assert "from 16,000 Hz to 22,050" in note
    assert audit(tmp_path, clips, recipe="whisper").notes == []


def test_silence_is_found_in_a_noisy_corpus(tmp_path):
    clips = [plant(CLIPS[0], "leading_silence", 1), plant(CLIPS[1], "trailing_silence", 1)]
    clips = [replace(c, samples=c.samples + noise(len(c.samples), -35)) for c in clips + CLIPS[2:6]]
    expected = {("mill-01", "leading_silence"), ("mill-02", "trailing_silence")}
    assert pairs(audit(tmp_path, clips, skip="noisy")) == expected


def test_pitch_is_said_to_be_unchecked_if_no_speaker_has_enough_clips(tmp_path):
    assert "no speaker has 4" in audit(tmp_path, CLIPS[:3]).skipped["pitch"]
    assert "pitch" not in audit(tmp_path, CLIPS[:4]).skipped


def test_the_farthest_of_a_few_does_not_sway_their_centre():
    assert robust_centre(np.array([1.0, 2, 4, 20])) == 2


def test_measurements_of_a_known_signal():
    rate = 16000
    tone = 0.2 * np.sin(2 * np.pi * 220 * np.arange(rate) / rate)
    samples = (np.concatenate([np.zeros(8000), tone, np.zeros(4800)]) + 0.01).astype("f4")
    figures, _ = measure_audio(Audio(samples, rate, (samples * 10, samples)))
    expected = {"seconds": 1.8, "lead": 0.5, "trail": 0.3, "speech": 1, "offset": 0.01}
    expected |= {"loudness": 10 * np.log10(0.2**2 / 2), "pitch": 220, "cancelled": 20}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert measure_audio(Audio(samples, rate))[0]["clipped"] == 0


@settings(max_examples=40)
@given(st.integers(1, 3000), st.sampled_from([1000, 8000, 44100, 192000]), st.floats(0, 50))
def test_any_clip_can_be_measured(count, rate, gain):
    samples = (gain * np.random.default_rng(count).uniform(-1, 1, count)).astype("f4")
    figures, sketch = measure_audio(Audio(samples, rate))
    assert np.isfinite([*sketch, figures["loudness"], figures["speech"]]).all()
    assert 0 <= figures["clipped"] <= 1


@pytest.mark.parametrize("faulty", [0, 1000, 3300])
def test_a_norm_ignores_faults_on_one_side(faulty):
    values = np.random.default_rng(0).normal(10, 2, 10000)
    values[:faulty] += 12
    assert norm_of(values) == pytest.approx((10, 2), abs=0.15)


def test_later_copies_are_flagged_in_any_form_and_held_out_ones_are_kept(tmp_path):
    copies = [
        replace(CLIPS[0], id="same"),
        replace(CLIPS[0], id="softer", samples=CLIPS[0].samples * 0.6),
        replace(at_rate(CLIPS[1], 16000), id="resampled"),
        replace(CLIPS[2], id="backwards", samples=CLIPS[2].samples[::-1]),
    ]
    train = write(tmp_path, CLIPS + copies).rename(tmp_path / "train.txt")
    soundfile.write(tmp_path / "held.flac", CLIPS[5].samples, CLIPS[5].rate, "PCM_24")
    test = write_list(tmp_path, [f"held.flac|{CLIPS[5].text}"], "test.txt")
    result = voxmill.audit([train, test], only=["duplicate"])
    assert {each["id"]: each["detail"].split(" as ")[1] for each in result.findings} == {
        "mill-06": "'held', which is in the split 'test'.",
        "same": "'mill-01'.",
        "softer": "'mill-01'.",
        "resampled": "'mill-02'.",
    }


def test_one_silent_channel_does_not_cancel(tmp_path):
    clips = [replace(CLIPS[0], samples=np.outer(CLIPS[0].samples, [0, 1])), *CLIPS[1:]]
    assert audit(tmp_path, clips).findings == []


def test_speaking_rate_in_a_corpus_of_two_scripts(tmp_path):
    def in_chinese(clip, share=1):
        return replace(clip, text="磨" * round(share * 4.5 * len(clip.samples) / clip.rate) + "。")

    clips = [*CLIPS[:5], retold(CLIPS[5], 3), *map(in_chinese, CLIPS[6:10])]
    clips += [in_chinese(CLIPS[10], 3), in_chinese(CLIPS[11], 0.2)]
    assert pairs(audit(tmp_path, clips)) == {
        ("mill-06", "text_too_long"),
        ("mill-11", "text_too_long"),
        ("mill-12", "text_too_short"),
    }
    assert spoken_length("ni3 hao3 <noise> [laugh]") == spoken_length("Nǐ hǎo!")


def test_pitch_is_judged_only_against_one_voice(tmp_path):
    clips = [plant(clip, "pitch", 0) if n % 3 == 0 else clip for n, clip in enumerate(CLIPS)]
    named = [replace(clip, speaker="ab"[n % 3 == 0]) for n, clip in enumerate(clips)]
    assert audit(tmp_path, named, only="pitch").findings == []
    unnamed = audit(tmp_path, [replace(clip, speaker="") for clip in clips], only="pitch")
    assert unnamed.findings == []
    assert "seem to have several" in unnamed.notes[0]


@pytest.mark.parametrize(
    ("written", "heard"),
    [
        ("Don't STOP, sir!", " don’t stop sir"),
        ("in fourteen fifty-five, or so", "In 1455 or so."),
        ("It cost $3,000.", "it cost three thousand dollars"),
        ("im Jahr 1989", "Im Jahr neunzehnhundertneunundachtzig"),
        ("the wood-cutters <noise>", "the woodcutters"),
        ("广州 市 房地产", "广州市房地产。"),
    ],
)
def test_ways_of_writing_are_no_disagreement(written, heard):
    assert compare(written, heard)[0] == 0


def test_disagreement_is_measured_and_shown():
    share, changes = compare("The mill wheel turns all day.", "the mill turns all night")
    assert share == pytest.approx(len("wheel" + "night") / len("themillwheelturnsallday"))
    assert word_diff(changes) == "the mill [-wheel-] turns all [-day-] {+night+}"
    assert compare("广州市房地产中介协会", "广州市房地产分析")[0] == 0.4
    assert compare("born in 1455", "born in 1962")[0] > 0
    assert compare("any text at all", "")[0] == 1


def test_long_audio_is_cut_in_its_pauses():
    samples = np.ones(70_000)
    samples[22_000:22_400] = samples[48_000:48_400] = 0
    cuts = np.cumsum([len(piece) for piece in cut_at_pauses(samples, 1000)])
    assert (len(cuts), cuts[-1], samples[cuts[:-1]].sum()) == (3, 70_000, 0)
