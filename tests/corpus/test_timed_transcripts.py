import glob
import json
import shlex
import shutil
import subprocess
from datetime import timedelta

import numpy as np
import pytest
import soundfile
import srt
import webvtt
from praatio import textgrid

import voxmill
from support import assert_close, shared
from voxmill._corpus import read_corpus
from voxmill._corpus.layouts import LAYOUTS

RATE = 16000
SAMPLES = np.random.default_rng(0).integers(-8000, 8000, (4 * RATE, 2)) / 32768
CUES = [(0.5, 1.25, "Grüße, “friend”."), (1.25, 2.0, "It was 1984"), (2.5, 3.75, "广州 <unk>")]
IDS = ["talk-00000500", "talk-00001250", "talk-00002500"]
SPAN = ("audio_start", "audio_end", "text")


@pytest.fixture
def folder(tmp_path):
    record(tmp_path / "corpus/talk.wav")
    return tmp_path / "corpus"


def record(path, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, SAMPLES[:, :channels], RATE)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def rows(corpus, *columns, **options):
    found = read_corpus(corpus, **options).table.to_pylist()
    return [tuple(row.get(name) for name in columns) for row in found if not row["problem"]]


def problems(corpus, **options):
    found = read_corpus(corpus, **options)
    return [each["reason"] for each in found.rejections(found.problems(needs_text=False))]


def write_srt(path, cues=CUES):
    made = (srt.Subtitle(1, timedelta(0, a), timedelta(0, b), text) for a, b, text in cues)
    put(path, srt.compose(made))


def write_vtt(path, cues=CUES):
    captions = [webvtt.Caption(f"00:00:{a:06.3f}", f"00:00:{b:06.3f}", t) for a, b, t in cues]
    captions[-1].identifier = "the last"
    captions[-1].comments = ["not spoken"]
    put(path, webvtt.WebVTT(captions=captions).content)


def write_labels(path, cues=CUES):
    put(path, "".join(f"{a:f}\t{b:f}\t{text}\n\\\t-1.000000\t633.5\n" for a, b, text in cues))


def write_stm(path, cues=CUES):
    lines = (f"talk 1 ann {a} {b} <o,f0,female> {text}\n" for a, b, text in cues)
    put(path, f";; a remark\n{''.join(lines)}talk 1 ann 3.75 4 IGNORE_TIME_SEGMENT_IN_SCORING\n")


def write_tiers(path, tiers, form="long_textgrid"):
    grid = textgrid.Textgrid()
    for name, cues in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, cues, 0, 4))
    grid.save(str(path), form, includeBlankSpaces=True)


def write_textgrid(path, cues=CUES):
    write_tiers(path, {"utterances": cues, "notes": [(0, 1, "a cough")]})


def write_json(path, cues=CUES):
    segments = [{"start": a, "end": b, "text": f" {text}", "tokens": [7]} for a, b, text in cues]
    put(path, json.dumps({"text": "so " * 9000, "segments": segments, "language": "en"}))


def write_tsv(path, cues=CUES):
    lines = (f"{1000 * a:.0f}\t{1000 * b:.0f}\t{text}\n" for a, b, text in cues)
    put(path, f"start\tend\ttext\n{''.join(lines)}")


WRITERS = {"srt": write_srt, "vtt": write_vtt, "txt": write_labels, "stm": write_stm}
WRITERS |= {"TextGrid": write_textgrid, "json": write_json, "tsv": write_tsv}


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("name", ["talk", "Talk.en-US", "talk.wav", "subtitles/talk"])
def test_each_format_gives_the_same_rows(folder, ending, name):
    (folder / "subtitles").mkdir()
    WRITERS[ending](file := folder / f"{name}.{ending}")
    expected = [(name, "talk", *cue) for name, cue in zip(IDS, CUES, strict=True)]
    assert rows(folder, "id", "recording", *SPAN) == expected
    assert rows(file, "id", "recording", *SPAN, layout="timed") == expected
    assert LAYOUTS["timed"].fits(file)
    assert (read_corpus(folder).layout, problems(folder)) == ("timed", [])


@pytest.mark.parametrize("ending", WRITERS)
def test_a_legacy_encoding_is_refused_until_it_is_named(folder, ending):
    WRITERS[ending](file := folder / f"talk.{ending}", CUES[:2])
    text = file.read_text("utf-8").replace("\\u00fc", "ü")
    file.write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    assert rows(folder, "id") == []
    assert "0xfc is not UTF-8" in problems(folder)[0]
    assert rows(folder, *SPAN, encoding="cp1252") == CUES[:2]


def test_each_side_of_a_call_has_its_own_samples(tmp_path):
    record(tmp_path / "calls/audio/stereo.wav", 2)
    record(tmp_path / "calls/audio/mono.wav")
    lines = ["stereo B bob 1 3 no", "stereo A ann 1 2 yes", "mono 2 cy 0 1 so"]
    put(tmp_path / "calls/dev.stm", "\n".join([*lines, "stereo 3 di 2 3 x", "gone 1 ed 0 1 x"]))
    store = voxmill.prepare(tmp_path / "calls", tmp_path / "store", "kaldi-fbank")
    expected = {
        "mono-00000000": ("cy", SAMPLES[:RATE, 0]),
        "stereo-00001000": ("ann", SAMPLES[RATE : 2 * RATE, 0]),
        "stereo-00001000-2": ("bob", SAMPLES[RATE : 3 * RATE, 1]),
    }
    assert {row["id"] for row in store} == set(expected)
    for row in store:
        speaker, samples = expected[row["id"]]
        assert (row["speaker"], row["split"]) == (speaker, "valid")
        assert_close(row["mel"], store.recipe.extract(samples, RATE)["mel"])
    lost, no_channel = sorted(problems(tmp_path / "calls"), reverse=True)
    assert "line 5: no one recording near it is named 'gone'" in lost
    assert "line 4: audio/stereo.wav has no channel '3'" in no_channel


@pytest.mark.parametrize(("written", "channels"), [("12", [0, 1]), ("11", [None, None])])
def test_an_rttm_chooses_channels_only_if_it_has_several(folder, written, channels):
    record(folder / "talk.wav", 2)
    turn = "SPEAKER waveform {} 0.1 0.2 <NA> <NA> {} <NA> <NA>\n"
    put(folder / "talk.rttm", "".join(map(turn.format, written, ["ann", "bob"])))
    assert rows(folder, "audio_channel", "speaker", *SPAN) == [
        (channels[0], "ann", 0.1, 0.3, None),
        (channels[1], "bob", 0.1, 0.3, None),
    ]
    assert problems(folder) == []


def test_real_meetings_have_a_row_for_each_turn():
    folder = shared("cases/long/meeting")
    turns = [line.split() for f in sorted(folder.glob("*.rttm")) for line in f.open()]
    expected = [(turn[1], turn[7], float(turn[3]), None) for turn in turns]
    assert rows(folder, "recording", "speaker", "audio_start", "split") == expected


def test_transcripts_in_a_sibling_folder_keep_their_split(tmp_path):
    for split, count in (("train", 3), ("test", 1)):
        record(tmp_path / f"ted/{split}/sph/talk.wav")
        write_stm(tmp_path / f"ted/{split}/stm/talk.stm", CUES[:count])
    found = rows(tmp_path / "ted", "split", "speaker", "recording")
    assert found == [("test", "ann", "test/sph/talk")] + [("train", "ann", "train/sph/talk")] * 3
    assert problems(tmp_path / "ted") == []
    assert rows(tmp_path / "ted/test/stm/talk.stm", "split", layout="timed") == [("test",)]


def test_markup_is_not_text(folder):
    first = "<v.loud Ann &amp; co><i>R&amp;D</i>&not\n<c.red>1 &lt; 2</c>"
    second = "{\\an8}<font color='red'>one</font><00:00:01.500><c> two</c>"
    write_vtt(folder / "talk.vtt", [(0, 1, first), (1, 2, second), (2, 3, "<v Al>a<br><v Bo>b")])
    assert rows(folder, "text", "speaker", "word_times") == [
        ("R&D&not 1 < 2", "Ann & co", None),
        ("one two", "default", '[["one", 0.0, 0.5], ["two", 0.5, 1.0]]'),
        ("a b", "Al + Bo", None),
    ]


@pytest.mark.parametrize("ending", ["srt", "vtt"])
@pytest.mark.parametrize(
    "timing", ["00:00:0x,250 --> 00:00:02,000", "00:00:01,250 -> 00:00:02,000", "00:01.2 -->", ""]
)
def test_a_malformed_cue_is_reported_and_spoils_no_other(folder, ending, timing):
    WRITERS[ending](file := folder / f"talk.{ending}")
    lines = file.read_text("utf-8").split("\n")
    at = next(at for at, line in enumerate(lines) if line.startswith("00:00:01"))
    put(file, "\n".join([*lines[:at], *filter(None, [timing]), *lines[at + 1 :]]))
    assert rows(folder, *SPAN) == CUES[::2]
    [problem] = problems(folder)
    assert problem.startswith(f"talk.{ending}, line ")


def test_subtitles_need_no_numbers_or_blank_lines(folder):
    put(folder / "talk.srt", "0:0:1,5 --> 0:0:2,0\n42\n\n00:00:02.0 --> 00:00:03.0\na\n\nb\n")
    with (folder / "talk.srt").open("a") as file:
        file.write("3\n00:00:03,000 --> 00:00:04,000 X1:4\nc --> d")
    assert rows(folder, *SPAN) == [(1.5, 2, "42"), (2, 3, "a b"), (3, 4, "c --> d")]


ROLLING = """WEBVTT
Kind: captions

00:00:00.100 --> 00:00:01.000 align:start position:0%
\x20
oh<00:00:00.400><c> no</c>

00:00:01.000 --> 00:00:01.010 align:start position:0%
oh no
\x20

00:00:01.010 --> 00:00:02.000 align:start position:0%
oh no
oh<00:00:01.400><c> no</c>

00:00:02.000 --> 00:00:02.010 align:start position:0%
oh no
\x20

00:00:02.010 --> 00:00:03.000 align:start position:0%
oh no
yes
"""


def test_rolling_captions_give_each_line_once(folder):
    put(folder / "talk.en.vtt", ROLLING)
    expected = [(0.1, 1, "oh no"), (1.01, 2, "oh no"), (2.01, 3, "yes")]
    assert rows(folder, *SPAN) == expected
    if shutil.which("ffmpeg"):  # as yt-dlp converts them
        put(folder / "talk.en.vtt", ROLLING.replace("%\n \n", "%\n"))
        subprocess.run(["ffmpeg", "-v", "0", "-i", "talk.en.vtt", "talk.srt"], cwd=folder)
        (folder / "talk.en.vtt").unlink()
        assert rows(folder, *SPAN) == expected


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ([(0, 1, "No."), (1, 2, "No."), (2, 3, "No.")], None),
        ([(0, 2, "a"), (1, 3, "b"), (3, 4, "c")], None),
        ([(0, 2, "a"), (1.8, 4, "b"), (3.8, 6, "c"), (5.8, 7, "d")], None),
        (
            [(0, 2, "a"), (1, 3, "b"), (2, 4, "c"), (3, 4, "d")],
            [(0, 1, "a"), (1, 2, "b"), (2, 3, "c"), (3, 4, "d")],
        ),
        ([(0, 1, "<u>a</u> b"), (1, 2, "a b"), (2, 3, "a <u>b</u>")], [(0, 3, "a b")]),
    ],
)
def test_a_line_that_only_stays_on_show_is_not_said_again(folder, shown, expected):
    write_srt(folder / "talk.srt", shown)
    assert rows(folder, *SPAN) == (expected or shown)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("talk.txt", '0.5,2.0,"Well, yes"'),
        ("talk.txt", "0,5;2;Well, yes"),
        ("talk.txt", '"0.5"\t"2"\t"Well, yes"'),
        ("talk.txt", "[00:00:00.500 --> 00:00:02.000]   Well, yes"),
        ("talk.csv", 'start,end,text\n500,2000," Well, yes"'),
        ("talk.csv", "My talk\nText;Start;End;Note\nWell, yes;0,5;2;\n;;;"),
        ("talk.tsv", "start\tend\ttext\n0.5\t2\tWell, yes\t"),
        ("talk.tsv", "Start (ms)\tduration_ms\ttranscript\n500\t1500\tWell, yes"),
        ("talk.csv", 'start_samples,end_samples,text\n8000,32000,"Well, yes"'),
        ("talk.json", '[{"id": 0, "start": 0.5, "end": 2, "text": " Well, yes"}]'),
        ("talk.json", '{"text": "", "chunks": [{"timestamp": [0.5, 2], "text": "Well, yes"}]}'),
    ],
)
def test_cues_are_read_as_other_programs_save_them(folder, name, text):
    put(folder / name, text)
    assert rows(folder, *SPAN) == [(0.5, 2, "Well, yes")]
    assert rows(folder / name, *SPAN, layout="timed") == [(0.5, 2, "Well, yes")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "001\t12\tHi there.\n002\t12\tBye now."),
        ("list.txt", "0.5\t1.5\tmy talk.wav\tHi there."),
        ("list.csv", "file,start,end,text\ntalk,0,1,Hi."),
        ("list.json", '[{"text": "Hi.", "audio": "talk.wav", "start": 0, "end": 1}]'),
        ("list.csv", "id,start,end,text\ntalk,0,1,Hi."),
        ("list.json", '{"text": "Hi.", "audio": "a.wav"}\n{"text": "Bye.", "audio": "b.wav"}'),
    ],
)
def test_a_list_of_clips_is_no_timed_transcript(folder, name, text):
    put(folder / name, text)
    assert not LAYOUTS["timed"].fits(folder / name)


def test_whispers_milliseconds_outlast_a_bad_row(folder):
    put(folder / "talk.tsv", "start\tend\ttext\n\t400\tOh\n500\t600\tno\n600\t900\tyes")
    assert rows(folder, *SPAN) == [(0.5, 0.6, "no"), (0.6, 0.9, "yes")]
    assert problems(folder)[0].startswith("talk.tsv, line 2: its times")


def test_a_point_label_is_reported(folder):
    write_labels(folder / "talk.txt", [(0.2, 0.2, "Question"), (0.3, 0.3, ""), *CUES])
    assert rows(folder, *SPAN) == CUES
    [problem] = problems(folder)
    assert problem.startswith("talk.txt, line 1: it is a point label")


SEGMENT = {"start": 1.0, "end": 2.0, "text": " Hi there"}
WORDS = [{"word": " Hi", "start": 1.0, "end": 1.3}, {"word": " there", "start": 1.4, "end": 2.0}]
TOKENS = [("[_BEG_]", 1000, 1000), (" Hi", 1000, 1300), (" th", 1400, 1500), ("ere", 1500, 2000)]


def in_milliseconds(text, start, end):
    return {"offsets": {"from": start, "to": end}, "text": text}


@pytest.mark.parametrize(
    "result",
    [
        {"text": " Hi there", "segments": [SEGMENT | {"words": WORDS, "avg_logprob": np.nan}]},
        {"segments": [SEGMENT | {"words": WORDS}], "word_segments": WORDS},
        {"task": "transcribe", "text": "Hi there", "segments": [SEGMENT], "words": WORDS},
        {"task": "transcribe", "text": "Hi there", "segments": None, "words": WORDS},
        {
            "systeminfo": "",
            "model": {"audio": {"ctx": 1500}, "text": {"ctx": 448}},
            "transcription": [
                in_milliseconds(" Hi there", 1000, 2000)
                | {"tokens": [in_milliseconds(*token) for token in TOKENS]}
            ],
        },
    ],
    ids=["openai-whisper", "whisperx", "api", "api-words", "whisper.cpp"],
)
def test_whispers_words_are_timed_from_the_rows_start(folder, result):
    put(folder / "talk.json", json.dumps(result, indent=1))
    store = voxmill.prepare(folder, folder.parent / "store", "kaldi-fbank")
    [row] = store.table.to_pylist()
    assert (row["id"], row["text"], row["seconds"]) == ("talk-00001000", "Hi there", 1)
    assert json.loads(row["word_times"]) == [["Hi", 0, 0.3], ["there", 0.4, 1]]


def test_a_diarisers_speakers_are_not_the_same_in_two_recordings(folder):
    segment = SEGMENT | {"speaker": "SPEAKER_00", "words": [{"word": "7"}]}
    put(folder / "talk.json", json.dumps({"segments": [segment]}))
    put(folder / "talk.txt", "[SPEAKER_00]: Hi there\n")
    assert rows(folder, "speaker", "word_times") == [("talk-SPEAKER_00", '[["7", null, null]]')]
    record(folder / "walk.wav")
    write_srt(folder / "walk.srt", [(0, 1, "[SPEAKER_00]: Bye")])
    expected = [("talk-SPEAKER_00", "Hi there"), ("walk-SPEAKER_00", "Bye")]
    assert rows(folder, "speaker", "text") == expected


def test_the_forms_of_one_transcript_are_read_once(folder):
    for ending in ("srt", "vtt", "tsv", "json"):
        WRITERS[ending](folder / f"talk.{ending}")
    put(folder / "talk.txt", "\n".join(text for *_, text in CUES))
    put(folder / "talk.rttm", "SPEAKER talk 1 0 4 <NA> <NA> ann <NA> <NA>")
    put(folder / "talk.info.json", '{"id": "x", "text": "A talk", "segments": [1]}')
    record(folder / "talk.flac")
    assert rows(folder, "id", "origin", "audio_file") == [(n, "talk.json", "talk.wav") for n in IDS]
    assert problems(folder) == []


@pytest.mark.parametrize("label", ["SPEAKER_00", "spk0", "spk_1", "Speaker 1", "Speaker A", "B"])
def test_a_diarisers_speakers_stay_apart_however_they_are_named(tmp_path, label):
    for name in "ab":
        record(tmp_path / name / "talk.wav")
        write_vtt(tmp_path / name / "talk.vtt", [(0, 1, f"<v {label}>Hi")])
    for corpus in (tmp_path, sorted(tmp_path.iterdir()), sorted(tmp_path.glob("*/*.vtt"))):
        assert rows(corpus, "speaker") == [(f"a/talk-{label}",), (f"b/talk-{label}",)]


@pytest.mark.parametrize(
    "names",
    [("talk.de.srt", "talk.en.srt"), ("talk.de.srt", "talk.srt"), ("de/talk.srt", "en/talk.srt")],
)
def test_two_languages_are_refused_with_advice_that_works(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    places = ("test/bob", "train/ann", "train/cy")
    for place in places:
        record(tmp_path / f"my talks/{place}/talk.wav")
        for name, text in zip(names, ("Hallo", "Hello"), strict=True):
            write_srt(tmp_path / "my talks" / place / name, [(0, 1, text)])
    with pytest.raises(voxmill.UsageError, match="different transcripts") as refusal:
        read_corpus("my talks")
    [pattern] = shlex.split(str(refusal.value).rpartition("as in ")[2][:-1])
    named = sorted(glob.glob(pattern))  # noqa: PTH207 - as a shell does
    columns = "split", "speaker", "text", "audio_file"
    expected = [(*place.split("/"), "Hallo", f"{place}/talk.wav") for place in places]
    assert rows(named, *columns) == rows(named, *columns, root="my talks") == expected
    assert rows(named[0], *columns) == expected[:1]
    assert rows(named[1:], *columns) == expected[1:]


def test_named_transcripts_find_their_recordings_in_the_root(folder, tmp_path):
    write_srt(file := tmp_path / "old_transcripts_of_mine/elsewhere/talk.srt")
    (tmp_path / "audio").mkdir()  # which is no reason to search all that is beside it
    record(folder / "other.wav")
    assert rows(file, *SPAN, root=folder) == CUES
    assert "no one recording" in problems(file)[0]


def test_a_table_of_cues_is_read_as_any_list_is(folder):
    record(folder / "talk.wav", 2)
    lines = ["start,end,channel,speaker_id,text,fixed", "0,1,A,12,their,there", "2,3,B,34,yu,you"]
    put(file := folder / "talk.csv", "\n".join(lines))
    columns = "id", "audio_channel", "speaker", "text", "fixed"
    expected = [
        ("talk-00000000", 0, "12", "their", "there"),
        ("talk-00002000", 1, "34", "yu", "you"),
    ]
    assert rows(folder, *columns) == rows(file, *columns) == expected
    assert rows(folder, "text", column="text=fixed") == [("there",), ("you",)]
    put(file, "id,from,to,text\nfirst,0.5,2,Hi")
    with pytest.raises(voxmill.DataError, match="--column start=from --column end=to"):
        read_corpus(folder)
    for corpus in (folder, file):
        found = rows(corpus, "id", *SPAN, column=["start=from", "end=to"])
        assert found == [("first", 0.5, 2, "Hi")]


@pytest.mark.parametrize(("ending", "column"), [("srt", "text=nope"), ("TextGrid", "speaker=a")])
def test_a_column_that_nothing_uses_is_refused(folder, ending, column):
    WRITERS[ending](folder / f"talk.{ending}")
    with pytest.raises(voxmill.UsageError, match=f"--column {column} has no use"):
        read_corpus(folder, column=column)


@pytest.mark.parametrize(("step", "voices"), [(1, "abcd"), (2, "aaaa")])
def test_words_that_are_said_again_are_kept(folder, step, voices):
    shown = ["la", "la\nlo", "lo\nli", "li\nlu"]
    cues = [(n * step, n * step + 1, f"<v {voices[n]}>{text}") for n, text in enumerate(shown)]
    write_vtt(folder / "talk.vtt", cues)
    assert rows(folder, "text") == [("la",), ("la lo",), ("lo li",), ("li lu",)]


def test_labels_of_single_words_are_rows_unless_they_align_a_transcript(folder):
    words = [(0.5, 1.2, "yes"), (1.2, 1.9, "no")]
    write_labels(file := folder / "talk.txt", words)
    assert rows(folder, *SPAN) == words
    put(folder / "talk.lab", "yes no")
    assert rows(folder, *SPAN) == [(None, None, "yes no")]
    assert rows(file, *SPAN) == words


def test_transformers_last_chunk_may_have_no_end(folder):
    put(folder / "talk.json", '{"text": "Hi", "chunks": [{"timestamp": [1, null], "text": "Hi"}]}')
    assert rows(folder, *SPAN) == [(1, None, "Hi")]


def test_transformers_chunks_may_be_words(folder):
    chunks = [{"text": " Hi", "timestamp": [1, 1.5]}, {"text": " you", "timestamp": [1.5, 2]}]
    put(folder / "talk.json", json.dumps({"text": " Hi you", "chunks": chunks}))
    words = '[["Hi", 0.0, 0.5], ["you", 0.5, 1.0]]'
    assert rows(folder, *SPAN, "word_times") == [(1, 2, "Hi you", words)]


def test_a_corrected_text_is_not_passed_over(folder):
    write_json(folder / "talk.json")
    put(folder / "talk.txt", "Corrected.")
    with pytest.raises(voxmill.UsageError, match="--layout folder"):
        read_corpus(folder)
    assert rows(folder, "id", *SPAN, layout="folder") == [("talk", None, None, "Corrected.")]


def test_recordings_with_no_timed_transcript_are_whole(folder):
    write_srt(folder / "talk.srt")
    write_labels(folder / "Label Track.txt")
    for name in ("bare", "plain"):
        record(folder / f"{name}.wav")
    put(folder / "plain.txt", "Hi.")
    assert rows(folder, "id", "text")[:3] == [
        ("bare", None),
        ("plain", "Hi."),
        (IDS[0], CUES[0][2]),
    ]
    [problem] = problems(folder)
    assert problem.startswith("Label Track.txt: no one recording")


@pytest.mark.parametrize("ending", [*WRITERS, "rttm"])
def test_a_recording_whose_transcript_cannot_be_read_is_never_whole(folder, ending):
    start = {"json": '{"text": "a", "segm', "txt": "0.500000\ta", "tsv": "start\tend\ttext"}
    put(file := folder / f"talk.{ending}", start.get(ending, "talk of nothing"))
    assert rows(folder, "id") == []
    assert file.name in problems(folder)[0]
    file.unlink()
    file.symlink_to("nowhere")
    assert rows(folder, "id", allow_unreadable=True) == []


def test_an_unreadable_stm_of_many_recordings_stops_the_run(folder):
    (folder / "all.stm").write_bytes(b"talk 1 ann 0 1 caf\xe9")
    with pytest.raises(voxmill.DataError, match="may be about any recording"):
        read_corpus(folder)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_tiers_are_speakers_who_may_start_together(folder, form):
    tiers = {"bob": [(0.5, 1, "Yes.")], "ann": CUES[:2], "bob - words": [(0.6, 1, "yes")]}
    write_tiers(folder / "talk.TextGrid", tiers, form)
    assert sorted(rows(folder, "id", "speaker", "word_times")) == [
        (IDS[0], "ann", None),
        (f"{IDS[0]}-2", "bob", '[["yes", 0.1, 0.5]]'),
        (IDS[1], "ann", None),
    ]


def test_tiers_that_are_not_speakers_are_refused(folder):
    write_tiers(folder / "talk.TextGrid", {"said": CUES, "mood": [(*c[:2], "glad") for c in CUES]})
    with pytest.raises(voxmill.UsageError, match="--column text=said"):
        read_corpus(folder)
    assert rows(folder, *SPAN, column="text=said") == CUES


@pytest.mark.parametrize("names", [("words", "phones"), ("ann - words",), ("Wort", "Laut")])
@pytest.mark.parametrize("text", [None, "A b."])
def test_an_aligners_output_leaves_its_clip_whole(folder, names, text):
    write_tiers(folder / "talk.TextGrid", {n: [(1, 1.2, "a"), (1.2, 1.5, "b")] for n in names})
    if text:
        put(folder / "talk.lab", text)
    assert rows(folder, "id", *SPAN) == [("talk", None, None, text)]


def test_a_list_beside_subtitles_is_the_corpus(folder):
    write_srt(folder / "talk.srt")
    put(folder / "metadata.csv", "talk|All of it.")
    assert rows(folder, "id", "text") == [("talk", "All of it.")]
    assert rows(folder, *SPAN, layout="timed") == CUES


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg makes the video")
def test_a_video_is_cut_by_its_subtitles(folder):
    command = "ffmpeg -v 0 -f lavfi -i color=s=16x16:d=4 -i talk.wav -c:v ffv1 -c:a flac talk.mkv"
    subprocess.run(command.split(), cwd=folder, check=True)
    (folder / "talk.wav").unlink()
    write_vtt(folder / "talk.en.vtt")
    store = voxmill.prepare(folder, folder.parent / "store", "kaldi-fbank")
    for row, (start, end, _) in zip(store, CUES, strict=True):
        samples = SAMPLES[round(start * RATE) : round(end * RATE), 0]
        assert_close(row["mel"], store.recipe.extract(samples, RATE)["mel"])
