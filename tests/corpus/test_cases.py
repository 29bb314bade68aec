"""Small corpora in public forms, each with its right rows. Their audio is made here.

In a case, `audio.txt` lists the clips with their seconds, a folder `X.tar.d` stands for the archive
`X.tar`, and `expected.json` has the rows, which their lengths tell apart.
"""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import soundfile
import xlsxwriter

import voxmill
from support import voice

CASES = Path(__file__).parent / "cases"
FORMATS = {".sph": ("NIST", None), ".opus": ("OGG", "OPUS")}
REJECTED = {"commonvoice-tab-in-sentence": "11 fields", "moved-list-missing-clip": "is missing"}


def build(name, corpus):
    notes = shutil.ignore_patterns("audio.txt", "expected.json", "note.txt")
    shutil.copytree(CASES / name, corpus, ignore=notes)
    for seed, line in enumerate((CASES / name / "audio.txt").read_text("utf-8").splitlines()):
        file, seconds = line.rsplit(" ", 1)
        (path := corpus / file).parent.mkdir(parents=True, exist_ok=True)
        kind, subtype = FORMATS.get(path.suffix, (None, None))
        samples = voice(seed, round(float(seconds) * 16000), 16000)
        soundfile.write(path, samples, 16000, subtype, format=kind)
    if name == "wav-sizes-zero":
        data = bytearray((corpus / "wavs/take1.wav").read_bytes())
        data[4:8] = data[40:44] = bytes(4)
        (corpus / "wavs/take1.wav").write_bytes(data)
    if name == "excel-xlsx":
        with xlsxwriter.Workbook(corpus / "metadata.xlsx") as book:
            sheet, lines = book.add_worksheet(), (corpus / "metadata.csv").read_text("utf-8")
            for at, row in enumerate(csv.reader(lines.splitlines())):
                sheet.write_row(at, 0, row)
        (corpus / "metadata.csv").unlink()
    for folder in list(corpus.rglob("*.tar.d")):
        with tarfile.open(folder.with_suffix(""), "w") as archive:
            for file in sorted(folder.iterdir()):
                archive.add(file, file.name)
        shutil.rmtree(folder)
    return corpus


@pytest.mark.parametrize("name", sorted(each.name for each in CASES.iterdir()))
def test_a_case_gives_its_rows_and_says_where_they_came_from(tmp_path, cli, name):
    corpus = build(name, tmp_path / "corpus")
    encoding = "cp1252" if name == "excel-windows-1252" else None
    store = voxmill.prepare(corpus, tmp_path / "store", "kaldi-fbank", encoding=encoding)
    expected = json.loads((CASES / name / "expected.json").read_text("utf-8"))
    expected.sort(key=lambda row: row["seconds"])
    found = store.table.sort_by("seconds").select(list(expected[0])).to_pylist()
    assert found == expected
    assert [REJECTED[name] in each["reason"] for each in store.rejected] == [True] * (
        name in REJECTED
    )


def test_a_legacy_encoding_is_refused_with_the_option_that_settles_it(tmp_path, cli):
    done = cli("info", build("excel-windows-1252", tmp_path / "corpus"), status=1)
    assert "line 2: the byte 0xe9" in done.err
    assert "--encoding cp1252" in done.err
