"""Workbooks, written by another library than the one that reads them, and lists saved again."""

import csv
import datetime
import io
import zipfile

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import WORDS, write_list
from voxmill._corpus import read_corpus


def rows(path, *columns):
    corpus = read_corpus(path)
    assert corpus.problems(needs_text=True) == {}
    return [tuple(row.values()) for row in corpus.table.select(columns).to_pylist()]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for title, cells in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(cells):
                sheet.write_row(at, 0, row)
    return path


def test_cells_are_read_as_they_are_shown(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "clips.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Recorded in May")
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Recordings")
        sheet.write_row(2, 0, ["File", "Text", "Speaker", "Start", "End"])
        sheet.write(3, 0, 7, book.add_format({"num_format": "000"}))
        sheet.write_row(3, 1, ['"Yes,"\tshe said\nat last.', 3.0, 0.5])
        sheet.write_datetime(
            3, 4, datetime.time(0, 1, 2, 500000), book.add_format({"num_format": "mm:ss.0"})
        )
        sheet.write_formula(5, 0, '="a"&"b"', value="ab")
        sheet.write(5, 1, 1999)
    assert rows(path, "id", "text", "speaker", "audio_end", "line") == [
        ("007-00000500", '"Yes,"\tshe said\nat last.', "3", 62.5, 4),
        ("ab", "1999", "default", None, 6),
    ]


def test_a_workbook_may_have_no_header_or_hold_a_pipe_list(tmp_path):
    expected = [("a", "Well, go on."), ("b", "So it is.")]
    for cells in (expected, [["a|Well", " go on."], ["b|So it is."]]):
        assert rows(workbook(tmp_path / "clips.xlsx", only=cells), "id", "text") == expected


def test_two_sheets_of_clips_are_refused_and_so_is_what_is_no_workbook(tmp_path):
    cells = [["file", "text"], ["a.wav", "So."]]
    with pytest.raises(voxmill.UsageError, match="the sheets 'train' and 'test'"):
        read_corpus(workbook(path := tmp_path / "metadata.xlsx", train=cells, test=cells))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", bytes(2**25))
    with pytest.raises(voxmill.DataError, match="which is the limit"):
        read_corpus(path)
    path.write_text("file,text")
    with pytest.raises(voxmill.DataError, match="cannot be read as a workbook"):
        read_corpus(path)


TEXTS = st.lists(st.sampled_from([*WORDS, "so,", "so;", 'a "b"']), min_size=2, max_size=6)


@given(st.lists(TEXTS, min_size=2, max_size=6), st.sampled_from(",;"), st.booleans())
def test_a_pipe_list_that_was_saved_again_is_as_it_was(tmp_path, words, separator, was_cut):
    texts = [" ".join(["A", *own, "z."]) for own in words]
    cells = [f"take{n}|{text}".split(separator, -was_cut) for n, text in enumerate(texts)]
    width, file = max(map(len, cells)), io.StringIO()
    csv.writer(file, delimiter=separator).writerows(
        row + [""] * (width - len(row)) for row in cells
    )
    assert rows(write_list(tmp_path, [file.getvalue()]), "text") == [(text,) for text in texts]


def test_a_text_may_end_in_a_comma(tmp_path):
    texts = ["Well, go on.", "And after that,", "So, it is.", "Yes, it is."]
    path = write_list(tmp_path, [f"take{n}|{text}" for n, text in enumerate(texts)])
    assert rows(path, "text") == [(text,) for text in texts]
