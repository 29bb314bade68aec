"""`--join`: what it adds, replaces and refuses."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import voxmill
from support import add_clip, contents, write_list
from voxmill import DataError, UsageError
from voxmill._formats.safe_csv import csv_bytes

SCORES = [
    {"id": "clip001", "snr": 25.5, "take": "007", "note": "café, twice"},
    {"id": "clip000", "snr": 3.0, "take": "012", "note": None},
]


@pytest.fixture
def prepare(corpus, tmp_path):
    def run(join, source=corpus, recipe="asr", store="s"):
        return voxmill.prepare(source, tmp_path / store, recipe, join=join, progress=False)

    return run


def column(store, name, count=3):
    return store.table[name].to_pylist()[:count]


def assert_has_scores(store):
    assert list(store.filter(min_snr=20).ids) == ["clip001"]
    assert column(store, "snr") == [3, 25.5, None]
    assert column(store, "take") == ["012", "007", None]
    assert column(store, "note") == [None, "café, twice", None]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,snr,take,note\nclip001,25.5,007,"café, twice"\nclip000,3,012,\n'),
        ("a.csv", "\ufeffID;snr;take;note\r\nclip001;25,5;007;café, twice\r\nclip000;3;012;\r\n"),
        ("a.tsv", "snr\tid\ttake\tnote\n25.5\tclip001\t007\tcafé, twice\n3\tclip000\t012\t\n"),
        ("a.txt", "id|snr|take|note\nclip001|25.5|007|café, twice\nclip000|3|012|\nclip002|NA||\n"),
        ("a.jsonl", "".join(f"{json.dumps(row)}\n" for row in SCORES)),
    ],
)
def test_a_file_adds_columns_and_numbers_filter_as_numbers(prepare, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert_has_scores(prepare(tmp_path / name))


def test_parquet_tables_rows_and_several(prepare, tmp_path):
    table = pa.Table.from_pylist(SCORES)
    pq.write_table(table, tmp_path / "a.parquet")
    several = [table.select(["id", "take", "note"]), [{"id": "clip000", "snr": 9}], SCORES]
    for join in (tmp_path / "a.parquet", table, table.to_pydict(), iter(SCORES), several):
        assert_has_scores(prepare(join))
    assert "snr" not in prepare(None).table.column_names


@pytest.mark.heavy
def test_pandas_tables_and_the_files_that_it_writes(prepare, tmp_path):
    import pandas as pd

    frame = pd.DataFrame(SCORES)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert_has_scores(prepare(tmp_path / "a.xlsx"))
    for join in (
        frame,
        frame.set_index("id"),
        frame.astype({"take": "category"}),
        tmp_path / "a.csv",
    ):
        assert_has_scores(prepare(join))


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1", "-20"], [1, -20]),
        (["1e-3", "nan"], [0.001, None]),
        (["'-3.5", "2"], [-3.5, 2.0]),
        (["7", "007"], ["7", "007"]),
        (["1,000", "2"], ["1,000", "2"]),
        (["1.200", "2"], ["1.200", "2"]),
        (["1.200", "0"], [1.2, 0.0]),
        (["1.200", "2.000"], [1.2, 2.0]),
        (["1", "12345678901234567890"], ["1", "12345678901234567890"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_only_plain_numbers_become_numbers(prepare, tmp_path, cells, wanted):
    table = write_list(tmp_path, ["id|x", *(f"clip00{n}|{c}" for n, c in enumerate(cells))])
    assert repr(column(prepare(table), "x", 2)) == repr(wanted)


def test_a_stray_value_among_numbers_is_named(prepare, tmp_path, caplog):
    rows = ["id,snr,take", "clip000,1.5,1", "clip001,#DIV/0!,2", "clip002,3,03"]
    prepare(write_list(tmp_path, rows))
    assert "'snr' holds text, since '#DIV/0!' is" in caplog.text
    assert "'take' holds text" not in caplog.text


def test_a_joined_store_is_that_of_a_corrected_list(prepare, corpus, tmp_path, cli):
    head = "audio|text|normalized_text|speaker|split|mood"
    rows = [
        "clip000.wav|3 mills|three mills|4|train|calm",
        "clip001.wav|2 mills|two mills|4|train|sad",
    ]
    before = write_list(corpus, [head, *rows, "clip002.wav||||train|"], "before.txt")
    after = [
        "clip000.wav|$5||4|valid|calm",
        rows[1].replace("sad", "glad"),
        "clip002.wav|bread||9|train|",
    ]
    fixes = ["id,transcript,speaker,split,mood", "clip000,$5,,Valid,", "clip001,,,,glad"]
    fixes = write_list(tmp_path, [*fixes, "clip002,bread,9.0,,"], "fixes.csv")
    assert len(prepare(None, before, "fastpitch")) == 2

    run = cli("prepare", before, tmp_path / "s", "--recipe", "fastpitch", "--join", fixes, "--json")
    assert run.json["computed"] == {"tokens": 2, "mel": 1, "pitch": 1, "energy": 1}
    assert "fixes.csv: column 'transcript', for 2 rows" in run.err
    store = voxmill.open(tmp_path / "s")
    wanted = prepare(None, write_list(corpus, [head, *after], "after.txt"), "fastpitch", "t")
    assert store.recipe.decode(store[0]["tokens"]) == "five dollars"
    assert column(store, "raw_text") == [None, "2 mills", None]
    for name in ("text", "speaker", "speaker_id", "split", "tokens_length"):
        assert column(store, name) == column(wanted, name)
    assert column(store, "mood", 2) == ["calm", "glad"]


def test_a_stores_own_table_can_be_edited_and_joined(prepare, corpus):
    write_list(corpus, ["clip000|3 mills|three mills", "clip001|2 mills|two mills"])
    store = prepare(None, recipe="fastpitch")
    rows, before = store.table.to_pylist(), contents(store)
    rows[0]["text"] = "$5"
    store = prepare(rows, recipe="fastpitch")
    assert store.recipe.decode(store[0]["tokens"]) == "five dollars"
    assert column(store, "raw_text") == [None, "2 mills"]
    assert column(store, "speaker") == ["default"] * 2
    assert contents(prepare(None, recipe="fastpitch")) == before


def test_naming_some_speakers_leaves_the_rest_unnamed(prepare):
    store = prepare([{"id": "clip001", "speaker": "Ann", "speaker_id": 5}])
    assert column(store, "speaker") == ["default", "Ann", "default"]
    assert store.speakers["Ann"] == 5


def test_ids_are_the_stores_and_may_be_paths(prepare, tmp_path):
    folder = tmp_path / "clips"
    add_clip(folder / "m", "007", 1)
    prepare(None, folder, "kaldi-fbank")
    add_clip(folder / "f", "007", 2)
    (tmp_path / "a.csv").write_bytes(
        csv_bytes([("id", "x"), ("007", "m"), ("f/wavs/007.wav", "f")])
    )
    by_path = {"id": ["m/wavs/007.wav", "clips/f/wavs/007.wav"], "x": ["m", "f"]}
    for join in (tmp_path / "a.csv", by_path):
        store = prepare(join, folder, "kaldi-fbank")
        assert dict(zip(store.ids, column(store, "x"), strict=True)) == {
            "007": "m",
            "f/wavs/007.wav": "f",
        }
    with pytest.raises(UsageError, match=r"a\.csv: '007' could be"):
        prepare(tmp_path / "a.csv", folder, "kaldi-fbank", "new")
    with pytest.raises(UsageError, match="another number of zeros"):
        prepare([{"id": 7, "x": "m"}], folder, "kaldi-fbank")


def test_ids_that_match_nothing_are_warned_of_and_repeats_may_agree(prepare, caplog):
    rows = [{"id": "clip000", "x": 1}, {"id": "gone", "x": 2}, {"id": "clip000", "x": 1, "y": True}]
    store = prepare(rows)
    assert (column(store, "x", 2), column(store, "y", 2)) == ([1, None], [True, None])
    assert "lacks 1 id of those in the joined table, such as 'gone'" in caplog.text


def test_columns_that_repeat_where_the_audio_is_are_no_change(prepare, corpus):
    cut = write_list(corpus, ["id,audio,start,end", "a,wavs/clip000.wav,0.01,0.09"], "cut.csv")
    copy = ["id,audio,start,end,duration,text", "a,clip000.wav,0.01,0.09,0.08,a"]
    assert column(prepare(write_list(corpus, copy, "copy.csv"), cut), "text") == ["a"]
    for name in ("start", "end", "duration"):
        with pytest.raises(UsageError, match="would change the audio"):
            prepare([{"id": "a", name: 0.05}], cut)


@pytest.mark.parametrize(
    ("join", "error", "message"),
    [
        ([{"id": "a", "x": 1}], DataError, "such as 'a', and the corpus such as 'clip000'"),
        ([{"id": "clip000", "x": n} for n in (1, 2)], DataError, "twice.* the x 1 and 2"),
        ({"id": ["clip000", "wavs/clip000.wav"], "x": [1, 2]}, DataError, "twice"),
        ([{"name": "clip000", "x": 1}], UsageError, "no column id"),
        ([{"id": "clip000"}], UsageError, "only ids"),
        ({"id": [], "x": []}, DataError, "no rows"),
        ({"id": "clip000", "x": 1}, UsageError, "not a column"),
        ([{"id": "clip000", "audio": "clean/clip000.wav"}], UsageError, "would change the audio"),
        ([{"id": "clip000", "start": 0.1}], UsageError, "would change the audio"),
        ([{"id": "clip000", "channel": "B"}], UsageError, "would change the audio"),
        ([{"id": "clip000", "audio_command": "true"}], UsageError, "would change the audio"),
        ([{"id": "clip000", "text": ["a", "b"]}], DataError, "lists or"),
        ("nowhere.csv", UsageError, "no file nowhere.csv"),
        (3, UsageError, "join has 3"),
    ],
)
def test_what_cannot_be_joined_is_refused_and_makes_nothing(
    prepare, tmp_path, join, error, message
):
    with pytest.raises(error, match=message):
        prepare(join)
    assert not (tmp_path / "s").exists()


def test_a_table_among_the_clips_is_not_taken_for_their_list(prepare, corpus):
    rows = ["id,text", "clip000,the mill turns", "clip001,fine flour"]
    with pytest.raises(UsageError, match="passes for its list"):
        prepare(write_list(corpus / "wavs", rows, "fixes.csv"), corpus / "wavs")
    assert len(prepare(write_list(corpus, rows, "fixes.csv"))) == 12


def test_info_audit_and_parts_join_too(cli, corpus, tmp_path):
    texts = tmp_path / "texts.csv"
    texts.write_bytes("id,text\nclip003,café\n".encode("cp1252"))
    options = "--join", texts, "--encoding", "cp1252", "--json"
    facts = cli("info", corpus / "wavs", *options).json
    assert (facts["transcribed"], facts["understood"]["sample"]["text"]) == (1, "café")
    found = cli("audit", corpus / "wavs", "--only", "no_text", *options).json["findings"]
    assert {each["id"] for each in found} == {f"clip{n:03}" for n in range(12)} - {"clip003"}
    part = cli(
        "prepare", corpus / "wavs", tmp_path / "s", "--recipe", "asr", "--part", "1/2", *options
    )
    assert part.json["utterances"] == 1


@pytest.fixture
def segments(corpus):
    """Two segments of each of two recordings."""
    return [
        {"id": f"s{n}", "audio": str(corpus / f"wavs/clip00{n // 2}.wav"), "text": "Old."}
        | {"start": n % 2 / 10, "end": n % 2 / 10 + 0.1, "recording": f"talk{n // 2}"}
        | {"word_times": '[["Old.", 0, 0.1]]'}
        for n in range(4)
    ]


def test_a_new_text_drops_the_old_word_times(prepare, segments):
    old, new = segments[0]["word_times"], '[["New.", 0, 0.1]]'
    texts = {"id": ["s0", "s1", "s2", "s3"], "text": ["New.", "Old.", "New.", "New."]}
    store = prepare(texts | {"word_times": [None, None, old, new]}, segments)
    assert column(store, "word_times", 4) == [None, old, None, new]
    assert column(prepare(texts, segments), "word_times", 4) == [None, old, None, None]


@pytest.mark.parametrize("name", ["talk0", "clip000", "clip000.wav", "wavs/clip000.wav"])
def test_a_recordings_row_is_joined_to_its_segments(prepare, segments, name, caplog):
    rows = [
        {"id": "s1", "speaker": "Bob"},
        {"id": name, "speaker": "Ann", "room": "hall", "text": "All of it.", "duration": 9},
    ]
    store = prepare(rows, segments)
    assert column(store, "speaker") == ["Ann", "Bob", "default"]
    assert column(store, "room") == ["hall", "hall", None]
    assert column(store, "text") == ["Old."] * 3
    assert "'text' in the joined table is left out" in caplog.text
    by_header = prepare([{"recording": name, "room": "hall"}], segments)
    assert column(by_header, "room") == ["hall", "hall", None]


def test_a_name_that_two_recordings_have_is_refused(prepare, segments, corpus):
    other = corpus / "clip000.wav"
    other.write_bytes((corpus / "wavs/clip000.wav").read_bytes())
    segments[3]["audio"] = str(other)
    with pytest.raises(UsageError, match="could be"):
        prepare([{"id": "clip000", "room": "hall"}], segments)
    assert column(prepare([{"id": str(other), "n": 1}], segments), "n", 4) == [None] * 3 + [1]
