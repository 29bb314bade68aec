import csv
import gzip
import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import WORDS, add_clip, reference, shared, write_list, write_manifest
from voxmill._corpus import read_corpus

CLEAN = 'a|"Café," he said 2|"Café," he said two\n007|NA|NA\n'
QUOTED = '"a"|"""Café,"" he said 2"|"""Café,"" he said two"\n"007"|"NA"|"NA"'
SAVED = {
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CR LF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "no last line end": CLEAN.rstrip().encode(),
    "blank and empty rows": ("\n||\n" + CLEAN.replace("\n", "\n \n")).encode(),
    "spaces": CLEAN.replace("|", " | ").encode(),
    "a last separator": CLEAN.replace("\n", "|\n").encode(),
    "a header": ("ID|Text|Normalised\n" + CLEAN).encode(),
    "a title and a header": ("My corpus\n\nid|text|normalised\n" + CLEAN).encode(),
    "every field quoted": QUOTED.encode(),
    "gzip": gzip.compress(CLEAN.encode()),
}


def rows(path, *columns, **options):
    table = read_corpus(path, **options).table.select(columns)
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize("how", SAVED)
def test_a_list_reads_alike_however_it_was_saved(tmp_path, how):
    (tmp_path / "metadata.csv").write_bytes(SAVED[how])
    assert rows(tmp_path, "id", "text", "raw_text", "audio_file", "problem") == [
        ("a", '"Café," he said two', '"Café," he said 2', "wavs/a.wav", None),
        ("007", "NA", "NA", "wavs/007.wav", None),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a|b\r\nc|café\r\n".encode("cp1252"), "line 2: the byte 0xe9 is not UTF-8"),
        (b"a|b\0\n", "line 1: a zero byte"),
        (b"\n\n", "lists no utterances"),
    ],
)
def test_a_list_that_cannot_be_read_says_where(tmp_path, data, message):
    (tmp_path / "metadata.csv").write_bytes(data)
    with pytest.raises(voxmill.DataError, match=message):
        read_corpus(tmp_path)


def test_only_line_feeds_and_returns_end_a_line(tmp_path):
    write_list(tmp_path, ["a|one\u2028two\x0cthree\x85four"])
    assert rows(tmp_path, "text") == [("one\u2028two\x0cthree\x85four",)]


def test_fastpitchs_three_forms_of_list():
    first = ("LJ001-0002", "in being comparatively modern.", "wavs/LJ001-0002.wav")
    for name in ("audio_text", "audio_pitch_text", "audio_pitch_text_speaker"):
        found = rows(reference(f"files/{name}.txt"), "id", "text", "audio_file")
        assert (len(found), found[0]) == (4, first)
    found = rows(reference("files/audio_pitch_text_speaker.txt"), "pitch_file", "speaker_id")
    assert found[1] == ("pitch/LJ001-0008.pt", 1)


def test_all_of_lj_speechs_list_is_read():
    corpus = read_corpus(shared("corpora/text/ljs_audio_text.txt.gz"))
    assert (corpus.layout, len(corpus.table), corpus.problems(needs_text=True)) == (
        "fastpitch",
        13100,
        {},
    )
    assert sum('"' in text for text in corpus.table["text"].to_pylist()) == 523


def test_a_line_of_another_form_is_a_problem_and_never_the_text(tmp_path):
    """FastPitch itself takes a speaker for the text, and loses what precedes a text's '|'."""
    lines = [
        "a.wav|one|0",
        "b.wav|one|two|1",
        "",
        "c.wav|three",
        "d.wav|4|1",
        "e.wav||2",
        "f.wav|x|y",
    ]
    corpus = read_corpus(write_list(tmp_path, lines, "list.txt"))
    rejected = corpus.rejections(corpus.problems(needs_text=True))
    assert [(each["id"], each["line"]) for each in rejected] == [
        ("b", 2),
        ("c", 4),
        ("e", 6),
        ("f", 7),
    ]
    assert "list.txt, line 2: the line has 4 fields" in rejected[0]["reason"]
    assert corpus.table["text"][3].as_py() == "4"


def test_an_empty_last_column_hides_no_speaker(tmp_path):
    path = write_list(tmp_path, ["a.wav|one|4|", "b.wav|two|5|"], "list.txt")
    assert rows(path, "text", "speaker_id", "problem") == [("one", 4, None), ("two", 5, None)]


def test_a_list_of_mels_names_their_audio(tmp_path):
    path = write_list(tmp_path, [r"mels\a.b.pt|pitch\a.b.pt|text"], "list.txt")
    assert rows(path, "id", "audio_file", "mel_file", "pitch_file") == [
        ("a.b", "wavs/a.b.wav", "mels/a.b.pt", "pitch/a.b.pt")
    ]


def test_of_clips_with_one_name_none_keeps_it_also_across_lists(tmp_path):
    first = write_list(tmp_path, ["p1/001.wav|a", "p2/001.wav|b", "p2/002.wav|c"], "a.txt")
    second = write_list(tmp_path, ["p3/002.wav|d", "p1/001.wav|a"], "b.txt")
    corpus = read_corpus([first, second])
    assert corpus.table["id"].to_pylist() == [
        "p1/001.wav",
        "p2/001.wav",
        "p2/002.wav",
        "p3/002.wav",
        "p1/001.wav",
    ]
    assert list(corpus.problems(needs_text=True)) == [4]


def test_a_third_field_unlike_the_second_is_not_taken_for_the_text(tmp_path):
    write_list(tmp_path, ["name|Call me later|Mary Ann", "b|Go home now|John Doe"])
    with pytest.raises(voxmill.DataError, match=r"field 3.*\n.*name.Call.*\n.*audio,text,speaker"):
        read_corpus(tmp_path)
    assert rows(tmp_path, "id", "speaker", columns="audio,text,speaker") == [
        ("name", "Mary Ann"),  # and that was no header
        ("b", "John Doe"),
    ]


def test_a_missing_clip_is_never_taken_from_another_folder(tmp_path):
    for folder, names in [(tmp_path, "ab"), (tmp_path / "trimmed", "a")]:
        for name in names:
            add_clip(folder, name, 0)
    path = write_list(tmp_path / "trimmed", ["a|one", "b|two"])
    assert read_corpus(path).root == read_corpus(path.parent).root == tmp_path / "trimmed"


def test_paths_start_beside_the_list_above_it_or_at_the_root(tmp_path):
    add_clip(tmp_path / "data", "a", 0)
    (tmp_path / "data/filelists").mkdir()
    above = write_list(tmp_path / "data/filelists", ["wavs/a.wav|text"], "ljs_val.txt")
    assert read_corpus(above).root == tmp_path / "data"
    assert rows(above, "split") == [("valid",)]
    elsewhere = shutil.copy(above, tmp_path)
    assert len(voxmill.prepare(elsewhere, tmp_path / "s", "fastpitch", root=tmp_path / "data")) == 1


def test_corpora_in_different_folders_join(tmp_path):
    for name in "ab":
        write_list(tmp_path / name, [f"{name}|{add_clip(tmp_path / name, name, ord(name))}"])
    assert voxmill.prepare([tmp_path / "b", tmp_path / "a"], tmp_path / "s", "fastpitch").ids == [
        "b",
        "a",
    ]


TEXTS = ['"Yes," she said; no.', "NA", "Ɛyɛ 007 日本"]
FORMS = {
    "VITS": "wavs/{id}.wav|3|{text}",
    "FastSpeech 2": "{id}|3|{{AH0 B}}|{text}",
    "backslashes": "wavs\\{id}.wav|{text}",
    "no folder": "{id}.wav|{text}",
    "no ending": "wavs/{id}|{text}",
    "another ending": "wavs/{id}.MP3|{text}",
    "another machine": "C:\\data\\wavs\\{id}.wav|{text}",
    "tabs": "{id}\t{text}",
    "bare commas": "{id}.wav,{text}",
}


@pytest.fixture
def clips(tmp_path):
    """The list's names for three clips, whose files are named otherwise."""
    for name, file in [("a", "007.wav"), ("b", "cafe\u0301.WAV"), ("c", "1e3.flac")]:
        add_clip(tmp_path, name, 0)
        (tmp_path / f"wavs/{name}.wav").rename(tmp_path / "wavs" / file)
        (tmp_path / "wavs" / f"._{file}").write_bytes(b"\0\5")
    return ["007", "caf\xe9", "1e3"]


def assert_the_three_clips(folder, names):
    corpus = read_corpus(folder)
    assert corpus.problems(needs_text=True) == {}
    assert rows(folder, "id", "text") == list(zip(names, TEXTS, strict=True))
    assert all((corpus.root / file).is_file() for file in corpus.table["audio_file"].to_pylist())


@pytest.mark.parametrize("form", FORMS)
def test_other_tools_lists_find_their_clips(tmp_path, clips, form):
    write_list(
        tmp_path,
        [FORMS[form].format(id=n, text=t) for n, t in zip(clips, TEXTS, strict=True)],
        "all.txt",
    )
    assert_the_three_clips(tmp_path, clips)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_reads_like_the_clean_list(tmp_path, clips, separator, quoting):
    with (tmp_path / "sheet.csv").open("w", encoding="utf-16", newline="") as file:
        sheet = csv.writer(file, delimiter=separator, quoting=quoting)
        sheet.writerows([["Recordings", "", "", "", ""], [""] * 5])
        sheet.writerow(["Mood", "Transcript", "File Name", "START", "End"])
        sheet.writerows(["glad", t, n, "", ""] for n, t in zip(clips, TEXTS, strict=True))
        sheet.writerow([""] * 5)
    assert_the_three_clips(tmp_path, clips)
    assert rows(tmp_path, "Mood") == [("glad",)] * 3


@pytest.mark.parametrize(
    "lines",
    [
        ["File,Start (s),End (s)", "a.wav,0.5,62"],
        ["file,start_ms,endMs", "a.wav,500,62000"],
        ["file,start,end", "a.wav,00:00:00.5,1:02"],
    ],
)
def test_times_in_other_units(tmp_path, lines):
    assert rows(write_list(tmp_path, lines), "audio_start", "audio_end") == [(0.5, 62)]


def test_a_sentence_is_no_speaker_and_an_id_that_repeats_is_none(tmp_path):
    lines = [f"{n}.wav|Take {n} of it.|Take {n} of it.|And so on, in English." for n in range(3)]
    assert rows(write_list(tmp_path, lines), "speaker") == [("default",)] * 3
    lines = ["id,file,text,split", *(f"{n // 2},a{n}.wav,Hi there,Train" for n in range(4))]
    assert rows(write_list(tmp_path, lines), "id", "corpus_id", "split")[3] == ("a3", "1", "train")


def test_a_key_with_no_name_is_not_a_duration(tmp_path):
    path = write_manifest(tmp_path / "a.json", [{"": 7, "wav": "a.wav", "offset": 0.5}])
    assert "audio_end" not in read_corpus(path).table.column_names


def test_times_may_have_decimal_commas(tmp_path):
    path = write_list(tmp_path, ["file;start;end;text", "a.wav;0,5;1,25;one", "a.wav;2;1;two"])
    first, second = rows(path, "audio_start", "audio_end", "problem")
    assert first == (0.5, 1.25, None)
    assert "not a start and a later end" in second[2]


SENTENCES = st.lists(
    st.sampled_from([*WORDS, '"', ",", ";", "|", "\t", "é", "\\"]), max_size=6
).map(lambda words: " ".join(["a", *words, "z."]))


@given(st.lists(SENTENCES, min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_pythons_csv_writes_is_read_back(tmp_path, texts, separator):
    with (tmp_path / "list.csv").open("w", encoding="utf-8", newline="") as file:
        lines = [["path", "text"], *([f"{n}.wav", text] for n, text in enumerate(texts))]
        csv.writer(file, delimiter=separator).writerows(lines)
    assert rows(tmp_path / "list.csv", "text", "problem") == [(text, None) for text in texts]


def test_a_line_past_the_limit_is_refused_by_number(tmp_path):
    path = tmp_path / "list.txt.gz"
    data = b"a.wav|one\nb.wav|" + b"a" * 2**26 + b"a"
    path.write_bytes(gzip.compress(data, 0))  # not packed, or the limit on unpacking comes first
    with pytest.raises(voxmill.DataError, match="line 2"):
        read_corpus(path)


def test_a_speaker_is_one_however_the_name_was_typed(tmp_path):
    names = ["Zo\xeb", "Zoe\u0308", " Zo\xeb "]
    path = write_manifest(tmp_path / "a.json", ({"wav": "a.wav", "speaker": n} for n in names))
    assert rows(path, "speaker") == [("Zo\xeb",)] * 3


@given(st.lists(st.sampled_from([*'",;|\t\n\\ 0a', "a.wav", "text", "path", "start", "end"])))
def test_any_list_gives_rows_or_an_error_of_our_own(tmp_path, pieces):
    path = write_list(tmp_path, ["".join(pieces)], "list.csv")
    with suppress(voxmill.DataError):
        lines = read_corpus(path, root=tmp_path).table["line"].to_pylist()
        assert lines == sorted(set(lines))
        assert lines[-1] <= pieces.count("\n") + 1


def test_numbers_are_speakers_with_a_point_too_and_text_only_if_the_user_says(tmp_path):
    path = write_list(tmp_path, ["a.wav|3.0|One more.", "b.wav|04|Two more."])
    assert rows(path, "speaker", "speaker_id", "problem") == [("3", 3, None), ("04", 4, None)]
    path = write_list(tmp_path, ["a.wav|3|", "b.wav|4|"])
    with pytest.raises(voxmill.DataError, match="--columns audio,text"):
        read_corpus(path)
    assert rows(path, "text", columns="audio,text") == [("3",), ("4",)]
