"""Columns of numbers that a list writes as text, and features with one value for each row."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import voxmill
from support import add_clip, shared, write_list
from voxmill._store import arrow_files

COLUMNS = {
    "votes": ["2", "10", "", "9", " 1", "NA"],
    "snr": ["1e1", "-3.5", "20", "20.0", "0.1", "7"],
    "zip": ["01234", "90210", "10001", "10001", "2", "3"],
    "book_id": ["1", "2", "3", "10", "20", "30"],
    "words_per_sentence": ["4", "5", "6", "7", "8", "10"],
    "speaker": ["1", "1", "2", "2", "10", "10"],
    "age": ["31", "8", "forty", "55", "", "19"],
    "mood": ["calm", "sad", "calm", "3", "sad", "angry"],
}


@voxmill.feature(shape=())
def peak(samples):
    return np.abs(samples).max()


@voxmill.feature(shape=(1,))
def tenth(samples):
    return 0.1 if len(samples) < 4500 else 0.3


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    lines = ["|".join(["audio", "text", *COLUMNS])]
    for n, cells in enumerate(zip(*COLUMNS.values(), strict=True)):
        text = add_clip(folder, f"c{n}", n, 3000 + 1000 * n)
        lines.append("|".join([f"wavs/c{n}.wav", text, *cells]))
    own = {"peak": peak, "tenth": tenth, "label.kind": "label", "label.column": "mood"}
    recipe = voxmill.recipe("asr", {f"features.{key}": value for key, value in own.items()})
    return voxmill.prepare(write_list(folder, lines), folder / "store", recipe)


def rows_of(view):
    return [int(name[1:]) for name in view.ids]


@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        ({"min_votes": 2}, [0, 1, 3]),
        ({"min_votes": 8.5, "max_votes": np.int64(9)}, [3]),
        ({"max_votes": 100}, [0, 1, 3, 4]),
        ({"min_votes": "9"}, [1, 3]),
        ({"votes": 1}, [4]),
        ({"votes": "2"}, [0]),
        ({"votes": ["2", "10"]}, [0, 1]),
        ({"votes": ""}, [2]),
        ({"votes": []}, []),
        ({"snr": 20}, [2, 3]),
        ({"max_snr": 0.1}, [1, 4]),
        ({"min_words_per_sentence": 8}, [4, 5]),
        ({"zip": "01234"}, [0]),
        ({"age": "forty"}, [2]),
        ({"age": "8"}, [1]),
        ({"max_tenth": 0.1}, [0, 1, 2, 3]),
        ({"tenth": 0.3}, [4, 5]),
        ({"label": "calm"}, [0, 2]),
        ({"label": ["Sad", 0]}, [1, 3, 4]),
        ({"min_label": 2}, [0, 1, 2, 4]),
    ],
)
def test_conditions(numbered, conditions, rows):
    assert rows_of(numbered.filter(**conditions)) == rows


def test_expressions_and_functions_of_a_row(numbered):
    votes = pc.field("votes")
    assert rows_of(numbered.filter((votes > 2) & (pc.field("snr") < 10))) == [1]
    assert rows_of(numbered.filter(votes.is_null())) == [2, 5]
    assert rows_of(numbered.filter(votes == "10")) == [1]
    assert rows_of(numbered[2:].filter(pc.field("tenth") > 0.2)) == [4, 5]
    assert rows_of(numbered.filter(lambda row: row["snr"] > 9)) == [0, 2, 3]


def test_rows_and_the_table_agree_and_ids_and_codes_stay_text(numbered):
    table = numbered.table.to_pydict()
    assert table["votes"] == [row["votes"] for row in numbered] == [2, 10, None, 9, 1, None]
    for name in ("zip", "book_id", "speaker", "age", "mood"):
        assert table[name] == [row[name] for row in numbered] == COLUMNS[name]
    assert numbered[4:].table["zip"].to_pylist() == ["2", "3"]


def test_a_stray_cell_is_named_and_the_advice_works(numbered):
    for where, conditions in [(None, {"min_age": 18}), (pc.field("age") >= 18, {})]:
        with pytest.raises(voxmill.DataError, match=r"c2 is text \('forty'\).*exclude\(\['c2'\]\)"):
            numbered.filter(where, **conditions)
        assert rows_of(numbered.exclude(["c2"]).filter(where, **conditions)) == [0, 3, 5]
    with pytest.raises(voxmill.UsageError, match="strings, such as the '01234' of c0"):
        numbered.filter(min_zip=5)
    with pytest.raises(voxmill.UsageError, match="holds whole numbers"):
        numbered.filter(min_votes="many")
    with pytest.raises(voxmill.UsageError, match=r"no class 'clam'\. Did you mean 'calm'"):
        numbered.filter(label="clam")


@pytest.mark.filterwarnings("ignore:No tenth fell")
def test_one_value_is_a_plain_number_and_can_be_split_by(numbered):
    row = numbered[0]
    assert (type(row["peak"]), type(row["label"]), row["tenth"].shape) == (float, int, (1,))
    peaks = sorted(row["peak"] for row in numbered)
    assert len(numbered.filter(min_peak=peaks[2], max_peak=peaks[4])) == 3
    by_label, by_column = (numbered.split(valid=0.5, by=by) for by in ("label", "mood"))
    assert [part.ids for part in by_label] == [part.ids for part in by_column]
    sizes = {len(numbered.split(valid=0.5, by="tenth", seed=seed)[0]) for seed in range(8)}
    assert {2, 4} <= sizes <= {0, 2, 4, 6}


def test_exports_the_audit_and_info_take_single_values(numbered, tmp_path, cli):
    for to in ("parquet", "lhotse", "kaldi"):
        voxmill.export(numbered, tmp_path / to, to)
    labels, peaks = ([row[name] for row in numbered] for name in ("label", "peak"))
    table = pq.read_table(tmp_path / "parquet" / "part-00000.parquet").to_pydict()
    assert (table["label"], table["peak"], table["votes"][1]) == (labels, peaks, 10)
    cuts = gzip.decompress((tmp_path / "lhotse" / "cuts.jsonl.gz").read_bytes()).splitlines()
    assert [json.loads(cut)["custom"]["label"] for cut in cuts] == labels
    assert b"\0B\4\1\0\0\0\4\3\0\0\0" in (tmp_path / "kaldi" / "label.ark").read_bytes()
    assert "4 in label: 3, angry, calm, sad" in cli("info", numbered.path).out
    assert "c0" in numbered._repr_html_() + numbered[0]._repr_html_()
    assert repr(voxmill.audit(numbered)).startswith("<Audit")


def test_common_voices_votes(tmp_path):
    folder = shared("corpora/commonvoice/en")
    header, *lines = (
        line.split("\t") for line in (folder / "validated.tsv").open(encoding="utf-8")
    )
    votes = [int(cells[header.index("up_votes")]) for cells in lines]
    store = voxmill.prepare(folder, tmp_path / "store", "kaldi-fbank")
    for least in (2, 3, 10):
        assert len(store.filter(min_up_votes=least)) == sum(count >= least for count in votes)
    assert len(store.filter(up_votes="2")) == votes.count(2)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float32", "float64"])
def test_a_mapped_column_is_viewed_as_its_own_type(dtype):
    values = np.arange(8, dtype=dtype)
    viewed = arrow_files.numbers(pa.chunked_array([pa.array(values)]).slice(2))
    assert (viewed.dtype, viewed.tolist()) == (values.dtype, values[2:].tolist())
