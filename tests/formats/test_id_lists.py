import csv
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import voice
from voxmill import DataError, UsageError
from voxmill._formats.id_lists import read_ids
from voxmill._formats.safe_csv import csv_bytes

IDS = ["plain", "=1+1", "+a", "-b", "@c", "\td", "'e", "'=f", 'g,"h";i', "007", "中文", "id"]


def write_csv(path, header, rows):
    path.write_bytes(csv_bytes([header, *rows]))


def cells(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@given(st.lists(st.text("=+-@\t',;\"\n aé", min_size=1).filter(str.strip), unique=True))
def test_any_ids_come_back_and_no_cell_is_a_formula(tmp_path, ids):
    write_csv(tmp_path / "a.csv", ["id", "detail"], [(each, f"\r{each}") for each in ids])
    assert read_ids(tmp_path / "a.csv") == ids
    assert not any(cell[0] in "=+-@\t\r" for row in cells(tmp_path / "a.csv") for cell in row)


def test_ids_that_a_spreadsheet_would_rewrite_are_kept_as_text(tmp_path):
    numbers = ["000030012", "1234567890123", "1.50", "12e3", "3-4", "2024-01-05", "Mar1", "true"]
    others = ["7", "84-121123-0000", "LJ001-0002", "p225_001"]
    write_csv(path := tmp_path / "a.csv", ["id", "value"], [(n, 0.5) for n in numbers + others])
    assert cells(path)[1:] == [[n, "0.5"] for n in [f"'{n}" for n in numbers] + others]
    assert read_ids(path) == numbers + others


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_may_save_it_again(tmp_path, separator, encoding, quoting):
    path = tmp_path / "a.csv"
    write_csv(path, ["id", "check", "value"], [(each, "silent", None) for each in IDS * 2])
    moved = [["note", *row] for row in cells(path)] + [[""] * 4]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(moved)
    assert read_ids(str(path)) == IDS


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("a.txt", " a \r\n\r\n'=b\nc, d\n", ["a", "'=b", "c, d"]),
        ("a.txt", "id\nb", ["id", "b"]),
        ("a.csv", "Bad clips,,\n,,\nid,check,value\na,silent,1\n", ["a"]),
        ("a.csv", "ID\n'=b\n'tis\n", ["=b", "'tis"]),
        ("a.csv", "sep=;\nid;check\na;x\n", ["a"]),
        ("a.csv", 'id,check\na,x\n"b,""x, y"""\n', ["a", "b"]),
        ("a.json", json.dumps({"findings": [{"id": "b"}, {"id": "a"}, {"id": "b"}]}), ["b", "a"]),
        ("a.txt", "", []),
    ],
)
def test_other_forms(tmp_path, name, text, ids):
    (tmp_path / name).write_bytes(text.encode())
    assert read_ids(tmp_path / name) == ids


def test_ids_themselves_and_mistakes(tmp_path):
    assert read_ids(iter("aba")) == read_ids(pa.array(["a", "b"])) == ["a", "b"]
    (tmp_path / "info.json").write_text('{"utterances": 3}')
    with pytest.raises(DataError, match="not the JSON"):
        read_ids(tmp_path / "info.json")
    for wrong, message in [("nowhere", "Cannot read"), ([3], "3 is not an id"), (3, "not an id")]:
        with pytest.raises(UsageError, match=message):
            read_ids(wrong)


def test_an_id_that_lost_its_zeros_is_refused(tmp_path):
    rows = [{"id": name, "audio": (voice(0, 4000), 16000)} for name in ("000", "007", "70")]
    store = voxmill.prepare(rows, tmp_path / "s", "kaldi-fbank")
    for number, meant in [("7", "007"), ("0", "000")]:
        with pytest.raises(voxmill.UsageError, match=f"'{meant}' with another number of zeros"):
            store.exclude([number])
        with pytest.raises(voxmill.UsageError, match=meant):
            voxmill.prepare(rows, tmp_path / "s", "kaldi-fbank", exclude=[number])
    assert store.exclude(["7", "007", "8"]).ids == ["000", "70"]
