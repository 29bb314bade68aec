"""Cutting a recording that has no text, by its pauses."""

import numpy as np
import pytest
import soundfile
import soxr

import voxmill
from known_times import RATE
from long_recordings import Reading, fit, read_aloud
from support import shared
from voxmill._recognition.recogniser import Heard
from voxmill._segmenting import listening
from voxmill._segmenting.transcribing import believed


@pytest.mark.parametrize(
    ("rate", "gain", "decibels"), [(16000, 1, 30), (8000, 1, 20), (44100, 0.01, 30), (22050, 3, 90)]
)
def test_clips_are_cut_in_the_pauses_at_any_rate_and_level(
    sentences, tmp_path, rate, gain, decibels
):
    talk = read_aloud(sentences["rms"][:7] + sentences["slt"][7:], decibels=decibels)
    soundfile.write(
        tmp_path / "talk.wav", gain * soxr.resample(talk.samples, RATE, rate), rate, "FLOAT"
    )
    clips = voxmill.segment(tmp_path / "talk.wav", tmp_path / "clips").clips
    assert fit(clips, talk)[1:] == (pytest.approx(1), 0)
    assert all(2 <= round(c["end"] - c["start"], 6) <= 15 and c["text"] is None for c in clips)
    speech = sum(line[-1][2] - line[0][1] for line in talk.lines)
    assert sum(clip["end"] - clip["start"] for clip in clips) < speech + 0.55 * len(talk.lines)


def test_real_speech_is_all_kept_and_no_word_is_cut(lj_clips, tmp_path):
    real = read_aloud(lj_clips)
    clips = voxmill.segment(real.write(tmp_path / "r/talk.mp3"), tmp_path / "clips").clips
    _, kept, intrusion = fit(clips, real)
    assert kept > 0.99
    assert intrusion < 0.1


def test_speech_with_no_pause_is_cut_all_the_same_and_scores_low(sentences, tmp_path):
    parts = [
        c.samples[int(c.words[0][1] * RATE) : int(c.words[-1][2] * RATE)] for c in sentences["slt"]
    ]
    folder = Reading(np.pad(np.concatenate(parts), RATE), []).write(tmp_path / "r/talk.wav")
    found = voxmill.segment(folder, tmp_path / "clips", min_seconds=0.5, max_seconds=1.5)
    assert found.kept_seconds > 0.97 * found.speech_seconds
    assert max(clip["end"] - clip["start"] for clip in found.clips) < 1.5001
    assert np.median([clip["score"] for clip in found.clips]) <= 0.5


def test_music_between_speech_is_left_out(reading, tune, tmp_path):
    middle = int((reading.lines[6][-1][2] + 0.1) * RATE)
    samples = np.concatenate(
        [reading.samples[:middle], np.pad(tune, RATE), reading.samples[middle:]]
    )
    found = voxmill.segment(Reading(samples, []).write(tmp_path / "r/a.wav"), tmp_path / "clips")
    start, end = middle / RATE + 1, middle / RATE + 1 + len(tune) / RATE
    assert all(clip["end"] < start or clip["start"] > end for clip in found.clips)
    assert sum(clip["end"] - clip["start"] for clip in found.clips) > 45
    [music] = found.left_out
    assert (music["reason"], music["start"], music["end"]) == (
        "music",
        pytest.approx(start, abs=0.3),
        pytest.approx(end, abs=0.3),
    )


def test_a_noisy_recording_is_remarked_on_and_scores_lower(cli, sentences, reading, tmp_path):
    read_aloud(sentences["rms"], decibels=0).write(tmp_path / "r/noisy.wav")
    folder = reading.write(tmp_path / "r/clean.wav")
    done = cli("segment", folder, tmp_path / "clips", "--detector=level", "--json")
    assert "noisy.wav: it is so noisy" in done.err
    assert "clean.wav" not in done.err
    scores = {
        n: [c["score"] for c in done.json["clips"] if c["recording"] == n]
        for n in ("clean", "noisy")
    }
    assert max(scores["noisy"]) < 0.6 < min(scores["clean"])


def test_short_files_stay_whole_under_their_own_names(cli, tmp_path):
    folder = shared("corpora/fsdd")
    assert (
        "too short for a clip. Lower --min-seconds"
        in cli("segment", folder, tmp_path, status=1).err
    )
    clips = cli("segment", folder, tmp_path, "--min-seconds", "0", "--json").json["clips"]
    lengths = {path.stem: soundfile.info(path).duration for path in folder.rglob("*.wav")}
    assert [clip["id"] for clip in clips] == sorted(lengths)
    assert np.median([(c["end"] - c["start"]) / lengths[c["id"]] for c in clips]) > 0.95


def test_a_recording_over_the_limit_is_refused(reading, tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "MOST_HOURS", 0.005)
    with pytest.raises(voxmill.DataError, match=r"a\.wav: it lasts over 0\.005 hours, the limit"):
        voxmill.segment(reading.write(tmp_path / "r/a.wav"), tmp_path / "clips")


@pytest.mark.parametrize(
    ("heard", "seconds", "text"),
    [
        (Heard("The mill [applause] turns all day.", 0.8), 2, "The mill turns all day."),
        (Heard("No.", 0.5), 0.4, "No."),
        (Heard("今天天气很好", 0.8), 2, "今天天气很好"),
        (Heard("It turns all day.", 0.9, no_speech=0.9), 2, "It turns all day."),
        (Heard("It turns all day.", 0.3, no_speech=0.9), 2, None),
        (Heard("Yep. Yep. Yep.", 0.62, no_speech=0.3), 2, None),
        (Heard("[Music]", 0.9), 1, None),
        (Heard("(dramatic music)", 0.9), 2, None),
        (Heard("♪ la la ♪", 0.9), 2, None),
        (Heard("Thank you.", 0.9), 9, None),
        (Heard("and so on, " * 20, 0.95), 12, None),
        (Heard("Subtitles were made by the volunteers of some community.", 0.9), 0.5, None),
    ],
)
def test_what_a_recogniser_invents_is_not_believed(heard, seconds, text):
    assert believed(heard, int(100 * seconds)) == text
