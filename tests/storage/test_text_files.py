"""A text reads alike however it was saved, or the error says where it is not text."""

import gzip
import os
import threading

import pytest

from voxmill import DataError
from voxmill._storage import text_files
from voxmill._storage.text_files import (
    check_text,
    each_line,
    read_blocks,
    read_start,
    read_text,
    split_lines,
)

TEXT = "a|Café 中文 🎙\n\nb|two\n" * 9
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_files, "_BLOCK", 7)  # which cuts characters and line ends in two


@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), *(("\ufeff", e) for e in ENCODINGS)])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_reader_gives_the_same_text(tmp_path, encoding, mark, end, pack):
    path = tmp_path / "list"
    path.write_bytes(pack((mark + TEXT.replace("\n", end)).encode(encoding)))
    assert read_text(path) == read_start(path) == TEXT
    assert split_lines(path) == TEXT.splitlines()
    assert b"".join(read_blocks(path)).decode().splitlines() == TEXT.splitlines()


@pytest.mark.parametrize("read", [read_text, split_lines, check_text])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"one\rtwo\r\ncaf\xe9\n", "line 3: the byte 0xe9 is not UTF-8"),
        (b"\xef\xbb\xbfone\ntwo\ncaf\xe9\n", "line 3: the byte 0xe9 is not UTF-8"),
        (b"one\ntwo\n\0", "line 3: a zero byte"),
        ("one\ntwo\n".encode("utf-16") + b"x", "line 3: the byte 0x78 is not UTF-16"),
    ],
)
def test_a_bad_byte_is_placed(tmp_path, read, data, message):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(DataError, match=f"list, {message}.* Save the file with the encoding UTF-8"):
        read(tmp_path / "list")


@pytest.mark.parametrize("read", [read_text, split_lines, check_text])
@pytest.mark.parametrize(
    "data",
    [
        *(b"a|Hello\n"[:at] + b"\0" + b"a|Hello\n"[at + 1 :] for at in range(4)),
        *("a|Hello\n".encode(encoding) for encoding in ENCODINGS[1:]),
        b"a\0",
        b"\0a",
    ],
)
def test_a_zero_byte_at_the_start_is_not_taken_for_an_encoding(tmp_path, read, data):
    """Any even number of ASCII bytes is valid UTF-16, so a guess would garble it in silence."""
    (tmp_path / "list").write_bytes(data)
    assert read_start(tmp_path / "list") == data.decode()
    with pytest.raises(DataError, match="list, line 1: a zero byte"):
        read(tmp_path / "list")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_overrides_the_encoding_of_a_format(tmp_path, encoding):
    (tmp_path / "list").write_bytes("café\n".encode(encoding))
    assert list(each_line(tmp_path / "list", encoding="latin-1")) == ["café"]


def test_joined_files_lose_their_marks(tmp_path):
    (tmp_path / "list").write_bytes("one\r\n".encode("utf-8-sig") * 2)
    assert (
        read_text(tmp_path / "list").splitlines() == split_lines(tmp_path / "list") == ["one"] * 2
    )


def test_a_gzip_file_that_is_cut_short_still_shows_its_kind(tmp_path):
    (tmp_path / "list").write_bytes(gzip.compress(TEXT.encode())[:-6])
    assert read_start(tmp_path / "list") == TEXT
    with pytest.raises(DataError, match="damaged gzip file"):
        read_text(tmp_path / "list")


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_gzipped_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TEXT.encode())])
    writer.start()
    assert split_lines(pipe) == TEXT.splitlines()
    writer.join()
