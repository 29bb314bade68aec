"""Cutting a recording by its script, with no downloaded model."""

import gzip
import subprocess

import numpy as np
import pytest
import soundfile

import known_times as known
import voxmill
from long_recordings import Reading, fit, plain, read_aloud, with_gaps
from support import needs_espeak, shared
from voxmill._text import espeak

UNSPOKEN = "Purple elephants juggled nineteen bicycles across the frozen kitchen."


def segmented(reading, tmp_path, lines, ending=".flac", **options):
    folder = reading.write(tmp_path / f"recordings/talk{ending}", "\n".join(lines))
    return voxmill.segment(folder, tmp_path / "clips", **options)


def reasons(found):
    return [(each["reason"], each["line"], each["text"]) for each in found.left_out]


def test_each_sentence_is_a_clip_with_its_own_words_and_a_little_silence(reading, tmp_path):
    found = segmented(reading, tmp_path, [" ".join(reading.texts)])
    assert [clip["text"] for clip in found.clips] == reading.texts
    for clip, line in zip(found.clips, reading.lines, strict=True):
        assert 0.08 < line[0][1] - clip["start"] < 0.35
        assert 0.08 < clip["end"] - line[-1][2] < 0.35
        assert clip["score"] > 0.5
    assert not found.left_out
    assert found.kept_seconds > 0.99 * found.speech_seconds


@pytest.mark.sweep
@pytest.mark.parametrize(("shortest", "longest"), [(0.5, 2.5), (6, 11), (12, 30)])
def test_clips_keep_within_the_limits_and_out_of_words(reading, tmp_path, shortest, longest):
    found = segmented(reading, tmp_path, reading.texts, min_seconds=shortest, max_seconds=longest)
    assert all(shortest <= round(c["end"] - c["start"], 6) <= longest for c in found.clips)
    exact, kept, intrusion = fit(found.clips, reading)
    assert (exact, kept) == (1, pytest.approx(1))
    assert intrusion < 0.06


def test_a_heading_a_preamble_and_a_skipped_passage_are_left_out_and_reported(reading, tmp_path):
    texts = reading.texts
    found = segmented(reading, tmp_path, ["CHAPTER TWELVE", *texts[2:8], UNSPOKEN, *texts[8:]])
    assert [clip["text"] for clip in found.clips] == texts[2:]
    unheard = [("not heard", 1, "CHAPTER TWELVE"), ("not heard", 8, UNSPOKEN)]
    assert reasons(found) == [*unheard, ("not in the text", None, None)]
    preamble = [found.left_out[-1][edge] for edge in ("start", "end")]
    assert preamble == pytest.approx([reading.lines[0][0][1], reading.lines[1][-1][2]], abs=0.2)
    report = (tmp_path / "clips/left_out.log").read_text()
    assert f"talk.txt, line 8: not heard: {UNSPOKEN}\n" in report
    assert report.startswith(
        f"talk.flac, {preamble[0]:.2f} to {preamble[1]:.2f} s: not in the text"
    )


def test_of_a_passage_read_twice_the_later_reading_is_kept(sentences, reading, tmp_path):
    clips = sentences["rms"]
    twice = read_aloud(clips[:6] + clips[4:], seed=1)
    found = segmented(twice, tmp_path, reading.texts)
    assert [clip["text"] for clip in found.clips] == reading.texts
    assert found.clips[4]["start"] == pytest.approx(twice.lines[6][0][1], abs=0.35)
    assert {each["reason"] for each in found.left_out} == {"read twice"}
    assert found.left_out[0]["start"] == pytest.approx(twice.lines[4][0][1], abs=0.2)


def test_a_sentence_that_is_read_otherwise_is_left_out(reading, tmp_path):
    texts = reading.texts
    texts[4] = "Farmers bring their carts with sixteen sleepy chickens in the valley."
    found = segmented(reading, tmp_path, texts)
    assert [clip["text"] for clip in found.clips] == texts[:4] + texts[5:]


@pytest.mark.slow
def test_a_chapter_is_found_in_a_whole_book(reading, tmp_path):
    random, words = np.random.default_rng(0), plain(" ".join([*reading.texts, UNSPOKEN]))
    others = [" ".join(random.choice(words, 12)) + "." for _ in range(900)]
    book = others[:600] + reading.texts[:7] + others[600:800] + reading.texts[7:] + others[800:]
    assert [clip["text"] for clip in segmented(reading, tmp_path, book).clips] == reading.texts


def test_a_sign_that_nobody_can_say_spoils_nothing_else(reading, tmp_path):
    found = segmented(reading, tmp_path, [*reading.texts, "", "ꙮ ⴰⴱ ꦲꦤ ⁴"])
    assert [clip["text"] for clip in found.clips] == reading.texts


def test_a_phrase_is_not_kept_without_a_word_that_is_said_at_its_start(reading, tmp_path):
    texts = reading.texts
    texts[4] = texts[4].replace("Farmers", "Xylophone-quiz9Farmers")
    assert fit(segmented(reading, tmp_path, texts).clips, reading).exact == 1


@pytest.mark.slow
def test_a_noise_gates_silence_is_a_pause(lj_clips, tmp_path):
    real = read_aloud(lj_clips[:8], decibels=120)
    level = np.sqrt(np.convolve(real.samples**2, np.ones(480) / 480, "same"))
    gated = real._replace(samples=np.float32(real.samples * (level > 0.01)))
    exact, kept, _ = fit(segmented(gated, tmp_path, real.texts).clips, real)
    assert (exact, kept > 0.95) == (1, True)


def test_a_language_that_espeak_lacks_is_followed_by_its_letters(tmp_path):
    made_up = read_aloud([known.made_up(number) for number in range(16)], pauses=(0.3, 1))
    exact, kept, _ = fit(segmented(made_up, tmp_path, made_up.texts).clips, made_up)
    assert exact == 1
    assert kept > 0.9


SENTENCES = {
    "ru": """Старая мельница стоит у реки.
        Каждое утро мельник открывает ворота.
        Вода бежит по каналу и крутит колесо.
        Зимой пруд замерзает до марта.""",
    "hi": """पुरानी चक्की नदी के किनारे खड़ी है।
        हर सुबह किसान अपना अनाज लेकर आते हैं।
        सर्दियों में तालाब का पानी जम जाता है।
        बच्चे किनारे पर खेलते रहते हैं।""",
    "zh": """老磨坊坐落在缓慢的河流旁边。
        每天早上工人打开沉重的木门。
        冬天池塘结冰一直到三月。
        孩子们沿着河岸追赶鸭子。""",
}


@pytest.mark.sweep
@needs_espeak
@pytest.mark.parametrize("language", SENTENCES)
def test_other_writing_systems(tmp_path, language):
    sentences = [line.strip() for line in SENTENCES[language].splitlines()]
    parts = []
    for sentence in sentences:
        voice = espeak.voice_for(language).decode() + "+m7"
        subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", tmp_path / "a.wav", sentence])
        samples, rate = soundfile.read(tmp_path / "a.wav")
        parts.append(np.pad(samples, rate // 3))
    (folder := tmp_path / "recordings").mkdir()
    soundfile.write(folder / "talk.wav", np.concatenate(parts), rate)
    (folder / "talk.txt").write_text(" ".join(sentences[1:]), "utf-8")
    clips = voxmill.segment(folder, tmp_path / "clips", language=language).clips
    assert [(clip["text"], clip["language"]) for clip in clips] == [
        (s, language) for s in sentences[1:]
    ]
    starts = np.cumsum([*map(len, parts)])[:-1] / rate + 1 / 3
    assert [clip["start"] for clip in clips] == pytest.approx(starts - 0.2, abs=0.15)


@pytest.mark.parametrize(
    ("sound", "script", "message"),
    [
        ("speech", "another", "the words of bad.txt are not heard in it"),
        ("speech", " \n* * *\n", "its text, bad.txt, has no words"),
        ("speech", "", "its text, bad.txt, has no words"),
        ("music", "own", "it sounds like music"),
        ("music", None, "it sounds like music"),
        ("silence", "own", "it has only silence"),
        ("silence", None, "it has only silence"),
        ("noise", None, "it has only silence or steady noise"),
    ],
)
def test_what_has_no_clips_is_named_and_no_text_is_invented(
    cli, reading, tune, tmp_path, sound, script, message
):
    noise = np.random.default_rng(0).normal(0, 0.03, len(tune))
    samples = {"speech": reading.samples, "music": tune, "silence": 0 * tune, "noise": noise}[sound]
    backwards = [" ".join(plain(text)[::-1]) for text in reading.texts[::-1]]
    script = {"own": "\n".join(reading.texts), "another": ".\n".join(backwards)}.get(script, script)
    folder = Reading(samples, []).write(tmp_path / "recordings/bad.wav", script)
    assert f"bad.wav: {message}" in cli("segment", folder, tmp_path / "clips", status=1).err
    assert not (tmp_path / "clips/metadata.csv").exists()

    reading.write(folder / "good.wav")
    done = cli("segment", folder, tmp_path / "clips", "--json")
    assert f"bad.wav: {message}" in done.err
    assert {clip["recording"] for clip in done.json["clips"]} == {"good"}
    cli("segment", folder, tmp_path / "clips", "--strict", status=1)


@pytest.mark.slow
@pytest.mark.parametrize("has_gaps", [False, True])
def test_real_clips_joined_over_noise_as_mp3(lj_clips, tmp_path, has_gaps):
    real = read_aloud(lj_clips, seed=3, speeds=0.07)
    lines = real.texts
    if has_gaps:
        with gzip.open(
            shared("corpora/text/ljs_audio_text.txt.gz"), "rt", encoding="utf-8"
        ) as file:
            lines = with_gaps(lines, [row.strip().split("|")[1] for row in file if "LJ009" in row])
    exact, kept, intrusion = fit(segmented(real, tmp_path, lines, ".mp3").clips, real)
    assert exact >= 0.98
    assert kept >= (0.8 if has_gaps else 0.95)
    assert intrusion < 0.1


@pytest.mark.slow
@needs_espeak
def test_real_readings_in_three_languages_lose_only_their_numerals(tmp_path):
    found = voxmill.segment(folder := shared("cases/long/readings"), tmp_path)
    for script in folder.glob("*.txt"):
        lines = script.read_text("utf-8").splitlines()[script.stem.startswith("sonnet") :]
        own = [clip["text"] for clip in found.clips if clip["recording"] == script.stem]
        assert " ".join(own) == " ".join(" ".join(lines).split())
    assert found.kept_seconds > 0.98 * found.speech_seconds


@pytest.mark.slow
@needs_espeak
def test_one_real_readings_script_is_not_heard_in_another(tmp_path):
    folder, names = shared("cases/long/readings"), ["sonnet1", "sonnet2", "sonnet3", "veneno"]
    (mixed := tmp_path / "recordings").mkdir()
    for name, other in zip(names, np.roll(names, 1), strict=True):
        (mixed / f"{name}.mp3").symlink_to(folder / f"{name}.mp3")
        (mixed / f"{name}.txt").symlink_to(folder / f"{other}.txt")
    with pytest.raises(voxmill.DataError) as error:
        voxmill.segment(mixed, tmp_path / "clips")
    assert all(f"{name}.mp3: the words of {name}.txt are not" in str(error.value) for name in names)
