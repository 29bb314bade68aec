"""No small file asks for much memory or time, and what lists ordinarily hold is still read."""

import gzip
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import voxmill
from support import write_list, write_manifest
from voxmill._corpus import read_corpus
from voxmill._formats.id_lists import read_ids
from voxmill._storage.reading import read_bytes
from voxmill._storage.text_files import numbered_lines, read_blocks, read_text


def packed(path, start, unit, megabytes):
    """Joined gzip files are one, which spares packing it all."""
    block = gzip.compress(unit * (2**20 // len(unit)))
    path.write_bytes(gzip.compress(start) + block * megabytes)
    return path


@pytest.mark.parametrize(
    "read", [read_bytes, read_text, lambda path: sum(1 for _ in read_blocks(path))]
)
def test_a_file_that_unpacks_a_thousandfold_is_refused(tmp_path, read):
    with pytest.raises(voxmill.DataError, match=r"a\.gz.*100 times its size"):
        read(packed(tmp_path / "a.gz", b"hello\n", b"\n", 100))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "start", "unit", "read"),
    [
        ("list.txt", b"a.wav|Hi.\n", b"\n", read_corpus),
        ("list.txt", b"a.wav|Hi.\n", b"a|b\r", read_corpus),
        ("wav.scp", b"a a.wav\n", b"\n", read_corpus),
        ("lines.json", b'{"audio_filepath": "a.wav"}\n', b"{}\n", read_corpus),
        ("array.json", b'[{"audio_filepath": "a.wav"},', b"{},", read_corpus),
        ("ids.txt", b"a\n", b" \n", read_ids),
    ],
)
def test_millions_of_blank_or_repeated_lines_are_refused(tmp_path, name, start, unit, read):
    (tmp_path / name).write_bytes(start + unit * 2**21)
    with pytest.raises(voxmill.DataError, match=f"{name} has over 1,048,576 lines"):
        read(tmp_path / name)


def test_a_full_sheet_of_empty_rows_and_a_long_double_spaced_list_are_read(tmp_path):
    path = write_list(tmp_path, ["a.wav,Hi there.", *[","] * (2**20 - 1)], "sheet.csv")
    assert read_corpus(path).table["id"].to_pylist() == ["a"]
    path.write_bytes(gzip.compress(b"".join(b"%d\r\r\n" % n for n in range(1_100_000)), 1))
    assert numbered_lines(path)[-1] == (2_199_999, "1099999")


@pytest.mark.parametrize("line", ["a.wav|" + "b|" * 10**6, 'a.wav,x"y,' + " " * 10**6 + 'z"'])
def test_one_long_line_is_one_row_of_few_columns(tmp_path, line):
    table = read_corpus(write_list(tmp_path, [f"path{line[5]}text", line], "list.csv")).table
    assert (len(table), table.num_columns < 1020) == (1, True)


def test_a_huge_table_of_nothing_is_refused(tmp_path):
    wide = write_list(tmp_path, ["path,text" + ",x" * 998, *map(str, range(20_000))], "a.csv")
    rare = write_manifest(tmp_path / "a.json", ({str(n % 1000): n} for n in range(20_000)))
    for path in (wide, rare):
        with pytest.raises(voxmill.DataError, match="20,000 rows and 1,000 columns"):
            read_corpus(path)
    pq.write_table(pa.table({"path": pa.nulls(2**21, pa.string())}), tmp_path / "a.parquet")
    with pytest.raises(voxmill.DataError, match="2,097,152 rows in fewer bytes"):
        read_corpus(tmp_path / "a.parquet")


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME])
def test_an_archive_that_unpacks_a_thousandfold_is_refused(tmp_path, kind):
    member = tarfile.TarInfo("a.wav")
    member.size, member.type = 100 * 2**20, kind
    with pytest.raises(voxmill.DataError, match=r"a\.tar\.gz.*100 times its size"):
        read_corpus(packed(tmp_path / "a.tar.gz", member.tobuf(), b"\0", 101))
