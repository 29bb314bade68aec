"""Real recognisers from the Hugging Face hub, and Silero's detector."""

import numpy as np
import pytest
import soundfile
import soxr

import voxmill
from known_times import RATE
from long_recordings import Reading, edges_heard, fit, read_aloud, with_gaps
from support import python, shared
from voxmill._recognition.comparing import compare
from voxmill._recognition.recogniser import Recogniser
from voxmill._segmenting.listening import listen
from voxmill._segmenting.silero import Silero

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_torch_thread")]
WHISPER, CTC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


def excerpt(name, start, end):
    samples, rate = soundfile.read(shared(f"cases/long/readings/{name}.mp3"), always_2d=True)
    return np.float32(soxr.resample(samples[int(start * rate) : int(end * rate), 0], rate, RATE))


@pytest.mark.parametrize("model", [WHISPER, CTC])
def test_clips_with_no_text_are_transcribed(sentences, tmp_path, model):
    talk = read_aloud(sentences["rms"][:4], pauses=(1, 2))
    clips = voxmill.segment(
        talk.write(tmp_path / "r/talk.wav"), tmp_path / "clips", asr=model
    ).clips
    assert len(clips) == 4
    for clip, text in zip(clips, talk.texts, strict=True):
        assert compare(text, clip["text"])[0] < 0.2
        assert clip["language"] == ("en" if model == WHISPER else None)
        assert 0.5 < clip["score"] < 1


def test_short_clips_get_their_languages_and_nothing_is_invented_for_the_rest(tune, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.05, 8 * RATE)
    sounds = {"de": excerpt("simplicissimus", 47.9, 53.8), "es": excerpt("veneno", 18.7, 24.8)}
    sounds |= {"music": tune, "silence": 0 * noise, "noise": noise}
    sounds["bursts"] = noise * (np.arange(len(noise)) // 5000 % 2)
    for name, samples in sounds.items():
        Reading(samples, []).write(tmp_path / f"r/{name}.wav")
    found = voxmill.segment(tmp_path / "r", tmp_path / "clips", asr=WHISPER)
    assert [(clip["id"], clip["language"]) for clip in found.clips] == [("de", "de"), ("es", "es")]
    assert "freiwillig" in found.clips[0]["text"]
    assert [each.split(".")[0] for each in found.rejected] == [
        "bursts",
        "music",
        "noise",
        "silence",
    ]
    store = voxmill.prepare(tmp_path / "clips", tmp_path / "s", "kaldi-fbank")
    assert store.table["language"].to_pylist() == ["de", "es"]


def test_what_whisper_makes_of_silence_and_music_is_not_believed(tune):
    from voxmill._segmenting.transcribing import believed

    heard = Recogniser(WHISPER)([np.zeros(8 * RATE, np.float32), tune[: 8 * RATE]])
    assert any(each.text for each in heard)
    assert [believed(each, 800) for each in heard] == [None, None]


def test_a_script_with_gaps_and_a_recogniser_that_need_not_listen_twice(
    lj_clips, tmp_path, monkeypatch
):
    real = read_aloud(lj_clips[:11], seed=2)
    folder = real.write(tmp_path / "r/talk.mp3", "\n".join(real.texts))
    exact, kept, _ = fit(voxmill.segment(folder, tmp_path / "clips", asr=WHISPER).clips, real)
    assert (exact, kept > 0.95) == (1, True)
    monkeypatch.delattr(Recogniser, "__call__")
    (folder / "talk.txt").write_text("\n".join(with_gaps(real.texts, [lj_clips[-1].text])))
    exact, kept, _ = fit(voxmill.segment(folder, tmp_path / "clips", asr=WHISPER).clips, real)
    assert (exact, 0.8 < kept < 0.99) == (1, True)


def test_a_recogniser_serves_in_place_of_espeak_and_invents_no_match(tmp_path, monkeypatch):
    monkeypatch.setattr("voxmill._segmenting.spelling.espeak.voice_for", refuse)
    readings = shared("cases/long/readings")
    (folder := tmp_path / "r").mkdir()
    (folder / "a.mp3").symlink_to(readings / "sonnet3.mp3")
    (folder / "a.txt").write_bytes((readings / "sonnet3.txt").read_bytes())
    found = voxmill.segment(folder, tmp_path / "clips", asr=WHISPER)
    assert found.kept_seconds > 0.9 * found.speech_seconds
    (folder / "a.txt").write_bytes((readings / "sonnet1.txt").read_bytes())
    with pytest.raises(voxmill.DataError, match=r"a\.mp3: the words of a\.txt are not heard"):
        voxmill.segment(folder, tmp_path / "clips", asr=WHISPER)


def refuse(_):
    raise voxmill.UsageError("eSpeak NG is not installed.")


def test_a_recogniser_that_took_no_part_hears_each_clips_first_and_last_word(tmp_path):
    """One reading in each language. The benchmark has all five, and a larger judge."""
    names = ["sonnet2", "simplicissimus", "veneno"]
    paths = [shared(f"cases/long/readings/{name}.mp3") for name in names]
    judge, missed = Recogniser("openai/whisper-base"), []
    clips = voxmill.segment(paths, tmp_path).clips
    for name, language in zip(names, ["en", "de", "es"], strict=True):
        own = [clip for clip in clips if clip["recording"] == name]
        heard = judge([excerpt(name, clip["start"], clip["end"]) for clip in own], language)
        pairs = zip(own, heard, strict=True)
        missed += [(c["text"], h.text) for c, h in pairs if not all(edges_heard(c["text"], h.text))]
        assert not any(
            all(edges_heard(c["text"], h.text)) for c, h in zip(own[1:], heard, strict=False)
        )
    assert missed == []


def test_silero_gives_its_own_packages_probabilities(reading, tmp_path):
    path = reading.write(tmp_path / "a.wav") / "a.wav"
    script = (
        "import sys, numpy, silero_vad, soundfile, torch; "
        "x = torch.from_numpy(soundfile.read(sys.argv[1], dtype='float32')[0])[None]; "
        "numpy.save(sys.argv[2], silero_vad.load_silero_vad(onnx=True).audio_forward(x, 16000)[0])"
    )
    python("-c", script, path, tmp_path / "theirs.npy")
    ours = listen(path.read_bytes(), "a.wav", None, Silero(), lambda _: None).speech
    theirs = np.load(tmp_path / "theirs.npy")[np.arange(len(ours)) * 160 // 512]
    assert len(ours) > 3200  # so that its state goes from block to block
    assert np.abs(ours - theirs).max() < 2e-3


def test_silero_is_used_in_noise_that_defeats_the_level(lj_clips, tmp_path):
    import torch

    real = read_aloud(lj_clips[:10], decibels=0)
    folder = real.write(tmp_path / "r/talk.wav")
    torch.set_num_threads(2)
    level, silero = (
        fit(voxmill.segment(folder, tmp_path / name, detector=name).clips, real).kept
        for name in ("level", "auto")
    )
    assert level < 0.95 < silero
    assert torch.get_num_threads() == 2
