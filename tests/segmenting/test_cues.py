"""Cutting by subtitles, labels and speakers' turns, whose times are rough."""

import numpy as np
import pytest
import soundfile

import voxmill
from known_times import RATE
from long_recordings import fit, plain, read_aloud
from support import shared
from voxmill._formats.timed import read_cues
from voxmill._segmenting import by_text
from voxmill._segmenting.matching import Match


def clock(seconds):
    return f"00:{int(seconds // 60):02}:{max(seconds, 0) % 60:06.3f}".replace(".", ",")


def write_srt(path, cues):
    blocks = (f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n" for n, (a, b, text) in enumerate(cues, 1))
    path.write_text("\n".join(blocks), "utf-8")


def rough(spans, error, late=0.0):
    edges = (
        np.array(spans) + late + np.random.default_rng(0).uniform(-error, error, (len(spans), 2))
    )
    return np.maximum(edges, 0).tolist()


def spans_of(reading):
    return [(line[0][1], line[-1][2]) for line in reading.lines]


@pytest.fixture(scope="module")
def dialogue(sentences):
    """Two voices take turns of two sentences. Returns the recording, and each line's speaker."""
    clips = [sentences[("rms", "slt")[n // 2 % 2]][n] for n in range(14)]
    return read_aloud(clips, pauses=(0.05, 0.6)), [clip.speaker for clip in clips]


@pytest.mark.sweep
@pytest.mark.parametrize("late", [0, 0.4, 6])
def test_cues_that_ignore_the_sentences_are_joined_and_cut_into_them(reading, tmp_path, late):
    groups = [reading.words[at : at + 7] for at in range(0, len(reading.words), 7)]
    times = rough([(own[0][1], own[-1][2]) for own in groups], 0.3, late)
    cues = [
        (*span, " ".join(w for w, _, _ in own)) for span, own in zip(times, groups, strict=True)
    ]
    folder = reading.write(tmp_path / "recordings/talk.wav")
    write_srt(folder / "talk.en.srt", [(0, 0.2, "[Music]"), *cues])
    found = voxmill.segment(folder, tmp_path / "clips")
    assert [clip["text"] for clip in found.clips] == reading.texts
    assert fit(found.clips, reading).intrusion == 0
    assert not found.left_out


def test_labels_whose_words_are_too_hard_to_make_out_are_moved_into_pauses(
    cli, reading, tmp_path, monkeypatch
):
    monkeypatch.setattr(by_text, "match", lambda *_: Match([], []))
    labels = zip(rough(spans_of(reading), 0.3), reading.texts, strict=True)
    script = "".join(f"{start:.6f}\t{end:.6f}\t{text}\n" for (start, end), text in labels)
    folder = reading.write(tmp_path / "recordings/talk.wav", script)
    done = cli("segment", folder, tmp_path / "clips", "--json")
    assert f"talk.wav: only 0 of the {len(reading.words)} words of talk.txt were" in done.err
    clips = done.json["clips"]
    assert [(clip["text"], clip["score"]) for clip in clips] == [(t, 0.4) for t in reading.texts]
    for clip, (start, end) in zip(clips, spans_of(reading), strict=True):
        assert 0.05 < start - clip["start"] < 0.35
        assert 0.05 < clip["end"] - end < 0.35


@pytest.mark.parametrize("has_right_times", [False, True])
def test_subtitles_of_another_recording_give_no_clips(reading, tmp_path, has_right_times):
    folder = reading.write(tmp_path / "recordings/talk.wav")
    texts = [" ".join(plain(text)[::-1]) + "." for text in reading.texts[::-1]]
    times = spans_of(reading) if has_right_times else [(3.3 * n, 3.3 * n + 3) for n in range(14)]
    write_srt(folder / "talk.srt", [(*span, text) for span, text in zip(times, texts, strict=True)])
    with pytest.raises(voxmill.DataError, match=r"talk\.wav: the words of talk\.srt are not heard"):
        voxmill.segment(folder, tmp_path / "clips")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "marks", [("- ", "- "), (">> ANN: ", ">> "), ("(laughs) -", "BOB: *coughs* ")]
)
def test_a_dash_or_a_name_in_a_cue_parts_two_speakers_and_is_no_word(sentences, tmp_path, marks):
    talk = read_aloud([sentences[("rms", "slt")[n % 2]][n] for n in range(14)], pauses=(0.05, 0.2))
    spans, texts = spans_of(talk), [marks[n % 2] + text for n, text in enumerate(talk.texts)]
    cues = [(spans[n][0], spans[n + 1][1], "\n".join(texts[n : n + 2])) for n in range(0, 14, 2)]
    write_srt((folder := talk.write(tmp_path / "r/talk.wav")) / "talk.srt", cues)
    assert [c["text"] for c in voxmill.segment(folder, tmp_path / "clips").clips] == talk.texts
    with pytest.raises(voxmill.DataError, match="too short"):
        voxmill.segment(folder, tmp_path / "clips", min_seconds=7)


def assert_one_speaker_each(clips, reading, speakers):
    for clip in clips:
        spans = zip(spans_of(reading), speakers, strict=True)
        assert {who for (a, b), who in spans if a < clip["end"] and b > clip["start"]} == {
            clip["speaker"]
        }


@pytest.mark.parametrize("has_script", [False, True])
def test_turns_part_the_speakers_with_a_script_or_none(dialogue, tmp_path, has_script):
    talk, speakers = dialogue
    folder = talk.write(tmp_path / "r/talk.wav", " ".join(talk.texts) if has_script else None)
    turns = zip(rough(spans_of(talk), 0.2), speakers, strict=True)
    lines = (
        f"SPEAKER talk 1 {a:.3f} {b - a:.3f} <NA> <NA> {who} <NA> <NA>\n" for (a, b), who in turns
    )
    (folder / "talk.rttm").write_text("".join(lines))
    clips = voxmill.segment(folder, tmp_path / "clips", min_seconds=5).clips
    assert_one_speaker_each(clips, talk, speakers)
    exact, kept, intrusion = fit(clips, talk)
    assert (exact, kept, intrusion) == (has_script, pytest.approx(1), 0)


@pytest.mark.slow
def test_an_stm_keeps_its_speakers_and_leaves_out_where_two_speak(dialogue, tmp_path):
    talk, speakers = dialogue
    rows = [*zip(speakers, spans_of(talk), talk.texts, strict=True)]
    start, end = spans_of(talk)[4]
    rows.append(("slt", (start + 0.1, end - 0.1), "Mhm."))
    folder = talk.write(tmp_path / "recordings/talk.wav")
    (folder / "all.stm").write_text(
        "".join(f"talk 1 {w} {a:.2f} {b:.2f} {t}\n" for w, (a, b), t in rows)
    )
    found = voxmill.segment(folder, tmp_path / "clips")
    assert_one_speaker_each(found.clips, talk, speakers)
    assert " ".join(c["text"] for c in found.clips) == " ".join(talk.texts[:4] + talk.texts[5:])
    assert "two speakers" in {each["reason"] for each in found.left_out}


@pytest.mark.slow
def test_each_channel_of_a_call_is_cut_by_itself_and_prepared_from_itself(sentences, tmp_path):
    sides = {"A": read_aloud(sentences["rms"][:8]), "B": read_aloud(sentences["slt"][6:], seed=1)}
    both = np.zeros((max(len(side.samples) for side in sides.values()), 2), np.float32)
    lines = []
    for number, (name, side) in enumerate(sides.items()):
        both[: len(side.samples), number] = side.samples
        rows = zip(rough(spans_of(side), 0.2), side.texts, strict=True)
        lines += [f"call {name} caller{name} {a:.2f} {b:.2f} {text}\n" for (a, b), text in rows]
    (folder := tmp_path / "recordings").mkdir()
    soundfile.write(folder / "call.wav", both, RATE, "FLOAT")
    (folder / "call.stm").write_text("".join(lines))
    clips = voxmill.segment(folder, tmp_path / "clips").clips
    for name, side in sides.items():
        own = [(clip["speaker"], clip["text"]) for clip in clips if clip["channel"] == name]
        assert own == [(f"caller{name}", text) for text in side.texts]
    recipe = voxmill.recipe("audio", {"audio.rate": RATE})
    for row, clip in zip(
        voxmill.prepare(tmp_path / "clips", tmp_path / "s", recipe), clips, strict=True
    ):
        span = slice(round(clip["start"] * RATE), round(clip["end"] * RATE))
        assert np.array_equal(row["audio"], both[span, "AB".index(clip["channel"])])


def test_no_clip_of_a_real_meeting_has_two_speakers(tmp_path):
    """A change of speaker may be moved into a pause by 0.35 s."""
    clips = voxmill.segment(folder := shared("cases/long/meeting"), tmp_path).clips
    assert {clip["speaker"] for clip in clips} == {"MEE009", "MEE012"}
    assert sum(clip["end"] - clip["start"] for clip in clips) > 20
    for clip in clips:
        others = [
            c
            for c in read_cues(folder / f"{clip['recording']}.rttm")
            if c.speaker != clip["speaker"]
        ]
        assert max(min(c.end, clip["end"]) - max(c.start, clip["start"]) for c in others) < 0.35
