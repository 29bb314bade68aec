"""Lists whose meaning needs evidence or an option: columns, times, repeats, folders and splits."""

import re
import shlex

import numpy as np
import pytest
import soundfile

import voxmill
from support import write_list, write_manifest
from voxmill._corpus import read_corpus

SAID = ["The kettle is on.", "Well, the gate was open.", "Bring two lamps.", "Nobody fed the goat."]


def rows(path, *columns, **options):
    corpus = read_corpus(path, **options)
    usable = corpus.table.take(corpus.rows_without(corpus.problems(needs_text=False)))
    return [tuple(map(row.get, columns)) for row in usable.to_pylist()]


def put_clips(folder, names, seconds=1, rate=1000):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, np.zeros(seconds * rate), rate)


def four_lines(folder, form, header=None):
    put_clips(folder, [f"t{n}.wav" for n in range(4)], seconds=9)
    lines = [line_of(form, n) for n in range(4)]
    return write_list(folder, [header, *lines] if header else lines, "list.txt")


def line_of(form, n):
    values = {"n": n, "said": SAID[n], "other": SAID[3 - n], "voice": ["marla", "tobin"][n % 2]}
    values |= {"a": 2 * n + 0.5, "b": 2 * n + 1.5, "ms": 1000 * n + 100, "end_ms": 1000 * n + 2100}
    return form.format(
        samples=17600 + 3200 * n,
        sentence=1 + n,
        stars=4 + n // 2,
        answer="yes" * (n // 2) or "no",
        **values,
    )


@pytest.mark.parametrize(
    ("form", "columns"),
    [
        ("t{n}.wav\t{samples}", "audio,-"),
        ("t{n}.wav|{samples}|{said}", "audio,-,text"),
        ("t{n}.wav|{sentence}|{said}", "audio,-,text"),
        ("{n}\tt{n}.wav\t{said}", "-,audio,text"),
        ("t{n}.wav\t{voice}", "audio,speaker"),
        ("t{n}.wav|{said}|{other}", "audio,text,translation"),
        ("t{n}.wav|{voice}|book{voice}|{said}", "audio,speaker,-,text"),
        ("t{n}.wav|2021-03-01|{voice}|{said}", "audio,-,speaker,text"),
        ("t{n}.wav|mel{n}.npy|80|{said}", "audio,-,-,text"),
        ("t{n}.wav|Val|{said}", "audio,-,text"),
        ("t{n}.wav;{said};{stars}", "audio,text,-"),
        ("t{n}.wav|{voice}|{answer}", "audio,speaker,-"),
        ("t{n}.wav|0.{n}|0.9|{said}", "audio,start,duration,text"),
        ("t{n}.wav {ms} {end_ms} {said}", "audio,start_ms,end_ms,text"),
    ],
)
def test_four_lines_that_settle_nothing_are_refused_until_they_are_named(tmp_path, form, columns):
    path = four_lines(tmp_path, form)
    with pytest.raises(voxmill.DataError, match="--columns") as refusal:
        read_corpus(path)
    assert line_of(form, 0) in str(refusal.value)
    offered = re.search(r"--columns (\S+)\.", str(refusal.value))
    assert offered is None or len(offered[1].split(",")) == len(columns.split(","))
    found = rows(path, "audio_file", "text", "speaker", columns=columns)
    text, speaker = SAID[1] if "text" in columns else None, "speaker" in columns
    assert found[1] == ("t1.wav", text, "tobin" if speaker else "default")


@pytest.mark.parametrize(
    ("form", "speaker", "start"),
    [
        ("{said}\t{voice}\tt{n}.wav", "tobin", None),
        ('utt{n},t{n},"{said}"', "default", None),
        ("t{n}|{said}|ðə kˈɛɾəl {n}", "default", None),
        ("t{n}|DH AH0 K EH1 T L|{said}", "default", None),
        ("t{n}.wav|female|en|{said}|{voice}", "tobin", None),
        ("t{n}.wav :: {said}", "default", None),
        ("t{n}.wav|Val|EN|{said}", "Val", None),
        ("t{n}.wav|神里绫华大小姐|ZH|{said}", "神里绫华大小姐", None),
        ("t{n}:{said}", "default", None),
        ("t{n}.wav {a} {b} {said}", "default", 2.5),
        ("t0.wav;{voice};{a};{b};{said}", "tobin", 2.5),
    ],
)
def test_four_lines_that_settle_it_are_read(tmp_path, form, speaker, start):
    found = rows(four_lines(tmp_path, form), "text", "speaker", "audio_start")
    assert (len(found), found[1]) == (4, (SAID[1], speaker, start))


def test_a_split_before_a_language_is_no_speaker(tmp_path):
    path = four_lines(tmp_path, "t{n}.wav|test|en|{said}")
    assert rows(path, "text", "speaker", "split")[1] == (SAID[1], "default", "test")


def test_spoken_digits_before_a_language_are_no_speaker(tmp_path):
    path = four_lines(tmp_path, "t{n}.wav|2 0 3 {n}|en|{voice}")
    with pytest.raises(voxmill.DataError, match="--columns"):
        read_corpus(path)


def test_a_number_that_follows_the_texts_length_or_names_a_text_is_no_speaker(tmp_path):
    lengths = [f"t{n}.wav|{n % 5 + 3}|{'so ' * (n % 5 + 3)}{n}" for n in range(40)]
    sentences = [f"t{n}.wav|{n % 4}|{SAID[n % 4]}" for n in range(8)]
    for lines in (lengths, sentences):
        with pytest.raises(voxmill.DataError, match="what field 2 is for"):
            read_corpus(write_list(tmp_path, lines))


@pytest.mark.parametrize(
    ("header", "form", "last"),
    [
        ("file|label|Satz", "t{n}.wav|{said}|{other}", (SAID[3], None, None)),
        ("file|from|to|text", "t{n}.wav|{a}|{b}|{said}", (SAID[3], 6.5, 7.5)),
        ("file|onset|offset|text", "t{n}.wav|{a}|{b}|{said}", (SAID[3], 6.5, 7.5)),
        ("file|x|y|text", "t{n}.wav|0:0{a}|0:0{b}|{said}", (SAID[3], 6.5, 7.5)),
        ("file|offset|length|text", "t{n}.wav|{a}|1|{said}", (SAID[3], 6.5, 7.5)),
        ("file|seg_start|dur|text", "t{n}.wav|{a}|1|{said}", (SAID[3], 6.5, 7.5)),
        ("file|start|text", "t{n}.wav|{a}|{said}", (SAID[3], 6.5, None)),
        ("file|start|segEnd|duration|text", "t{n}.wav|{a}|{b}|9|{said}", (SAID[3], 6.5, 7.5)),
        ("file|start|end|text", "t{n}.wav|{ms}|{end_ms}|{said}", (SAID[3], 3.1, 5.1)),
    ],
)
def test_a_refusal_prints_options_that_work(tmp_path, cli, header, form, last):
    path = four_lines(tmp_path, form, header)
    message = cli("info", path, status=1).err
    assert line_of(form, 0) in message
    options = shlex.split(re.search(r"--column \w+=\w+( --column \w+=\w+)?", message)[0])
    assert cli("info", path, *options, "--json").json["utterances"] == 4
    assert rows(path, "text", "audio_start", "audio_end", column=options[1::2])[3] == last


def test_a_column_can_be_given_no_role_or_take_one_from_another(tmp_path):
    path = four_lines(tmp_path, "t{n}.wav|{a}|{b}|{said}|{other}|x", "file|from|to|text|fixed|spk")
    column = {"start": "-", "text": "Fixed", "speaker": "-"}
    assert rows(path, "text", "listed_text", "speaker", "audio_start", "from", column=column)[
        0
    ] == (
        SAID[3],
        SAID[0],
        "default",
        None,
        "0.5",
    )


def test_a_text_that_is_found_by_its_values_can_still_be_named_in_a_recipe(tmp_path):
    path = four_lines(tmp_path / "corpus", "t{n}.wav|{said}|{other}", "file|label|Satz")
    recipe = voxmill.recipe("kaldi-fbank", {"corpus.text_column": "Satz"})
    assert voxmill.prepare(path, tmp_path / "store", recipe)[0]["text"] == SAID[3]
    path = four_lines(tmp_path / "corpus", "t{n}.wav|{said}|{other}", "file|label|notes")
    assert rows(path, "text", "label")[0] == (SAID[0], SAID[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "audio,text"}, "names 2 fields, and the lines of list.txt have 3"),
        ({"columns": "speaker,-,text"}, "has no audio"),
        ({"columns": "audio,text,text"}, "one name twice"),
        ({"column": "txt=label"}, "Did you mean 'text'"),
        ({"column": "text=lable"}, "Did you mean 'label'"),
        ({"column": "text"}, "names no column"),
        ({"column": "text=label", "layout": "folder"}, "no use with"),
        ({"encoding": "ansi-ish"}, "no encoding"),
    ],
)
def test_a_mistaken_option_is_refused(tmp_path, options, message):
    four_lines(tmp_path, "t{n}.wav|{voice}|{said}", "file|speaker|label")
    with pytest.raises(voxmill.UsageError, match=message):
        read_corpus(tmp_path, **options)


def test_times_in_samples_go_by_each_files_own_rate(tmp_path):
    put_clips(tmp_path, ["a.wav"], 3, 8000)
    put_clips(tmp_path, ["b.wav"], 3, 16000)
    path = write_list(
        tmp_path, ["file,start_sample,end_sample", "a.wav,8000,16000", "b.wav,8000,16000"]
    )
    assert rows(path, "audio_start", "audio_end") == [(1, 2), (0.5, 1)]
    path = write_list(tmp_path, ["file,start,end,duration", "a.wav,500,2500,2.0"])
    assert rows(path, "audio_start", "audio_end") == [(0.5, 2.5)]


def test_different_texts_on_one_uncut_file_are_all_rejected(tmp_path):
    entries = [
        {"id": f"u{n}", "audio": f"{'aabb'[n]}.wav", "text": SAID[min(n, 2)]} for n in range(4)
    ]
    corpus = read_corpus(write_manifest(tmp_path / "a.json", entries))
    problems = corpus.problems(needs_text=False)
    assert list(problems) == [0, 1]
    assert "also that of a.json, line 2" in problems[0]
    unnamed = [{"audio": "a.wav", "text": text} for text in SAID[:2]]
    assert rows(write_manifest(tmp_path / "a.json", unnamed), "id") == []
    tasks = [entry | {"task": entry["id"]} for entry in entries]
    assert len(rows(write_manifest(tmp_path / "a.json", tasks), "id")) == 4


def test_a_surplus_field_is_never_part_of_the_text_nor_shifts_the_others(tmp_path):
    lines = [
        "file,text",
        "a.wav,Well, go on.",
        "b.wav,Go on.,marla",
        "c.wav,Go on., 3",
        "d.wav,Go.,",
    ]
    assert rows(write_list(tmp_path, lines), "text") == [("Well, go on.",), ("Go.",)]
    lines = [
        "file|text|speaker|note",
        "a.wav|Go|on.|marla|",
        "b.wav|Go on.|tobin|",
        "c.wav|So.|ann|x",
    ]
    assert rows(write_list(tmp_path, lines), "id") == [("b",), ("c",)]
    for count in (1, 2):  # even where as many rows have one as lack it
        own = ["file|text|votes|note", "a.wav|Go|on now.|2|", "b.wav|So.|2|"][: count + 1]
        assert rows(write_list(tmp_path, own), "id") == [("b",)] * (count - 1)


def test_ids_that_restart_in_each_split_lose_no_row(tmp_path):
    for split in ("train", "test"):
        put_clips(tmp_path, [f"{split}{n}.wav" for n in range(2)])
        lines = [f"{split}-only,{split}0.wav,Go on.", f"7,{split}1.wav,So."]
        write_list(tmp_path, ["id,file,text", *lines], f"{split}.csv")
    assert rows(tmp_path, "id") == [("train-only",), ("train/7",), ("test-only",), ("test/7",)]


def test_a_store_keeps_an_id_that_a_later_split_has_too(tmp_path):
    put_clips(corpus := tmp_path / "corpus", ["a.wav", "b.wav"], rate=16000)
    write_list(corpus, ["id,file", "7,a.wav"], "train.csv")
    assert voxmill.prepare(corpus / "train.csv", tmp_path / "store", "kaldi-fbank").ids == ["7"]
    lists = corpus / "train.csv", write_list(corpus, ["id,file", "7,b.wav"], "test.csv")
    ids = voxmill.prepare(lists, tmp_path / "store", "kaldi-fbank").ids
    assert (ids[0], len(set(ids))) == ("7", 2)


@pytest.mark.parametrize(
    ("on_disk", "listed", "found"),
    [
        ("ann/1 bob/1 bob/2", "/old/ann/1 /old/ann/2 /old/bob/1 /old/bob/2", "ann/1 bob/1 bob/2"),
        ("ann/1 ann/3 bob/2", "/old/ann/1 /old/ann/2 /old/ann/3", "ann/1 ann/3"),
        ("bob/1 bob/2 bob/3", "/old/ann/1 /old/bob/2 /old/bob/3", "bob/2 bob/3"),
        ("ann/c/1 bob/c/2 bob/c/3", "/x/ann/c/1 /x/ann/c/2 /x/bob/c/3", "ann/c/1 bob/c/3"),
        ("wavs/a/1 wavs/b/2", "/old/clips/1 /old/clips/2", "wavs/a/1 wavs/b/2"),
        ("bob/wavs/1 bob/wavs/2", "/old/ann/wavs/1 /old/ann/wavs/2", ""),
        ("ann/1 bob/1", "/x/ann/1 /x/ann/2 /x/ann/3 /x/bob/1 /x/bob/2", "ann/1 bob/1"),
        ("ann/1 ann/2", "bob/1 bob/2", ""),
        ("wav48/ann/1 wav48/bob/1", "DUMMY2/ann/1 DUMMY2/bob/1", "wav48/ann/1 wav48/bob/1"),
        (
            "sounds/1 sounds/2 sounds/3",
            "/old/ann/1 /old/ann/2 /old/bob/3",
            "sounds/1 sounds/2 sounds/3",
        ),
        ("wavs/1 wavs/2 wavs/3 wavs/4", "/a/1 /b/1 /a/2 /b/3 /a/4", "wavs/2 wavs/3 wavs/4"),
    ],
)
def test_a_moved_list_takes_clips_only_from_the_folders_that_it_names(
    tmp_path, on_disk, listed, found
):
    put_clips(tmp_path, [f"{name}.wav" for name in on_disk.split()])
    path = write_list(tmp_path, [f"{name}.wav|So it is." for name in listed.split()], "all.txt")
    files = [file for (file,) in rows(path, "audio_file") if (tmp_path / file).exists()]
    assert files == [f"{name}.wav" for name in found.split()]


def test_a_bare_name_is_not_taken_from_another_speakers_folder(tmp_path):
    put_clips(tmp_path, ["ann/1.wav", "bob/1.wav", "bob/2.wav"])
    lines = [f"{n}|{voice}|{SAID[n]}" for voice in ("bob", "ann") for n in (1, 2)]
    found = rows(write_list(tmp_path, lines), "audio_file", "speaker")
    assert [row for row in found if (tmp_path / row[0]).exists()] == [
        ("bob/1.wav", "bob"),
        ("bob/2.wav", "bob"),
        ("ann/1.wav", "ann"),
    ]


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train", "dev-clean": "valid", "test2": "test", "noisy": "noisy"},
        {"train_no_dev": "train", "train_dev": "valid"},
        {"dev-clean": "valid", "test-clean": "test"},
        {"lj_train": "train", "lj_val": "valid"},
        {"dev-clean": "valid"},
        {"dev_reed": None},
        {"train": "train", "test": "test", "extra": "extra", "hard": "hard"},
        {"dev": "valid", "test": "test"},
        {"marla": None, "val": None, "dev_reed": None},
        {"marla": None, "tobin": None, "test": None},
        {"Ann": None, "Dev": None, "Val": None},
        {"val_quill": None, "dev_reed": None},
    ],
)
def test_a_folder_is_a_split_only_if_its_siblings_say_so(tmp_path, splits):
    for name in splits:
        put_clips(tmp_path / name, [f"{name}.wav"])
        write_list(tmp_path / name, [f"{name}.wav|So it is."])
    assert dict(rows(tmp_path, "id", "split")) == splits


def test_many_shards_of_a_manifest_are_all_read_but_versions_are_not(tmp_path):
    for n in range(60):
        write_manifest(
            tmp_path / f"manifest_{n}.json", [{"audio_filepath": f"{n}.wav", "text": "a"}]
        )
    assert len(rows(tmp_path, "id")) == 60
    (tmp_path / "other").mkdir()
    for n in (1, 2):
        write_manifest(
            tmp_path / f"other/train_v{n}.json", [{"audio_filepath": "a.wav", "text": "a"}]
        )
    with pytest.raises(voxmill.UsageError, match="several lists"):
        read_corpus(tmp_path / "other")


def test_each_recording_may_have_a_list_of_its_name(tmp_path):
    put_clips(tmp_path, ["north.wav", "south.wav"], 3)
    for name in ("north", "south"):
        write_list(tmp_path, ["file,start,end,text", f"{name}.wav,1,2,So."], f"{name}.csv")
    assert rows(tmp_path, "id") == [("north-00001000",), ("south-00001000",)]


def test_a_users_own_list_in_a_known_corpus_comes_first(tmp_path):
    put_clips(tmp_path, [f"id10001/abcdefghijk/0000{n}.wav" for n in (1, 2)])
    assert rows(tmp_path, "speaker") == [("id10001",)] * 2
    write_list(tmp_path, ["id10001/abcdefghijk/00002.wav|So it is."], "train.txt")
    assert rows(tmp_path, "text") == [("So it is.",)]


def test_a_manifests_rows_that_nemo_would_skip_are_left_out(tmp_path):
    entries = [
        {"audio_filepath": f"{n}.wav", "_skipme": mark} for n, mark in enumerate(["", "noise"])
    ]
    assert rows(write_manifest(tmp_path / "a.json", entries), "id") == [("0",)]


def test_times_within_an_object_or_a_pair_are_not_passed_over(tmp_path):
    entry = {"audio": {"path": "a.wav", "start_time": 1, "end_time": 2}}
    assert rows(write_manifest(tmp_path / "a.json", [entry]), "audio_end") == [(2,)]
    for span in ([1, 2], {"start": 1, "end": 2}):
        path = write_manifest(tmp_path / "a.json", [{"audio": "a.wav", "timestamp": span}])
        with pytest.raises(voxmill.DataError, match="start=segment_start --column end=segment_end"):
            read_corpus(path)
    with pytest.raises(voxmill.DataError, match="make two columns"):
        read_corpus(write_list(tmp_path, ["file,time,text", "a.wav,0.5-1.6,So."]))


def test_a_column_of_splits_holds_rows_out_whatever_its_name(tmp_path):
    path = write_list(tmp_path, ["file,text,subset", "a.wav,So.,train", "b.wav,No.,dev"])
    assert rows(path, "split", "subset") == [("train", "train"), ("dev", "dev")]


def test_a_list_that_needs_an_option_is_not_passed_over_but_a_note_is(tmp_path):
    put_clips(tmp_path, [f"t{n}.wav" for n in range(4)])
    write_list(tmp_path, [f"t{n}.wav\t{n * 7}" for n in range(4)], "labels.tsv")
    with pytest.raises(voxmill.DataError, match="--columns audio,text"):
        read_corpus(tmp_path)
    for n, text in enumerate(SAID):
        write_list(tmp_path, [text], f"t{n}.txt")
    write_list(tmp_path, ["t1.wav: too noisy, record it again"], "notes.txt")
    write_list(tmp_path, ["file,comment", "t1.wav,This one is noisy."], "review.csv")
    assert rows(tmp_path, "text") == [(text,) for text in SAID]


def test_a_list_whose_folders_were_renamed_is_not_passed_over(tmp_path):
    put_clips(tmp_path, ["ann_22k/a.wav", "bob_22k/b.wav"])
    write_list(tmp_path, ["/old/ann/a.wav|So it is.", "/old/bob/b.wav|Is it so?"], "list.txt")
    assert rows(tmp_path, "audio_file") == [("/old/ann/a.wav",), ("/old/bob/b.wav",)]


def test_speakers_whose_clips_share_names_keep_them_all_in_vctks_layout(tmp_path):
    for speaker in ("ann", "bob"):
        put_clips(tmp_path, [f"wav/{speaker}/1.wav"])
        (tmp_path / "txt" / speaker).mkdir(parents=True)
        write_list(tmp_path / "txt" / speaker, [f"So says {speaker}."], "1.txt")
    assert rows(tmp_path, "speaker", "text") == [("ann", "So says ann."), ("bob", "So says bob.")]


def test_a_pitch_track_beside_a_clip_does_not_cut_it(tmp_path):
    put_clips(tmp_path, ["a.wav"])
    write_list(tmp_path, [f"0.0{n}\t11{n}.0" for n in range(5)], "a.txt")
    assert rows(tmp_path, "audio_start", "text") == [(None, None)]


def test_a_moved_list_finds_its_clips_from_the_folder_above_too(tmp_path):
    put_clips(tmp_path, ["voice/wavs/a.wav"])
    write_list(tmp_path / "voice", ["/old/wavs/a.wav|So it is."], "train.txt")
    assert rows(tmp_path, "audio_file") == [("wavs/a.wav",)]


def test_kaldis_short_names_for_splits(tmp_path):
    splits = {"tr_no_dev": "train", "tr_dev": "valid", "dt05_real": "valid", "et05": "eval"}
    for name in splits:
        (tmp_path / name).mkdir()
        write_list(tmp_path / name, [f"{name} /audio/{name}.wav"], "wav.scp")
    assert dict(rows(tmp_path, "id", "split")) == splits


def test_two_numbers_that_may_be_times_are_offered_as_each_kind(tmp_path):
    path = write_list(tmp_path, ["a.wav|0|1.1|So it is.", "b.wav|2|0.7|Is it so?"])
    with pytest.raises(voxmill.DataError, match=r"start,end,text or .*start,duration,text"):
        read_corpus(path)


def test_a_refusal_shows_the_first_line_as_it_is(tmp_path):
    line = "wavs\\take0.wav\t17600\t\x1b[2JSo it is."
    with pytest.raises(voxmill.DataError, match=re.escape(line.replace("\x1b", "\\x1b"))):
        read_corpus(write_list(tmp_path, [line]))
