"""Reading text files as people save them: UTF-8, -16 or -32, any line ends, gzipped or not.

Limits keep the memory that a file takes in proportion to what it says.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from json import detect_encoding  # of any Unicode text, by its first four bytes

from voxmill._base.errors import DataError, UsageError
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import open_given
from voxmill._storage.reading import read_bytes as read_bytes  # MOVED

LONGEST_LINE = 2**26  # bytes
FEW_LINES = 2**20  # so many are read whatever they say: a spreadsheet may save as many empty rows
_BLOCK = 2**23  # bytes read at once
_START = 2**14  # bytes that show a file's kind
# Files that are given for text by mistake, so that the error can say what they are.
_NOT_TEXT = {
    re.compile(rb"BZh[1-9]1AY"): "packed by bzip2",
    re.compile(rb"\xfd7zXZ"): "packed by xz",
    re.compile(rb"\x28\xb5\x2f\xfd"): "packed by zstd",
    re.compile(rb"PK\x03\x04"): "a ZIP archive or a spreadsheet",
}


def read_text(path: PathLike) -> str:
    """Read a whole text file, with every line end as a line feed."""
    return decode_text(read_bytes(path), path)


def decode_text(data: bytes, name: PathLike) -> str:
    """Decode a file's contents as `read_text` would. Errors call the file `name`."""
    return _joined(_decode([data], detect_encoding(data), name))


def read_start(path: PathLike) -> str:
    """Return a file's first characters, as far as they can be read, to tell its kind by."""
    data = b""
    with suppress(OSError, UsageError, DataError), open_given(path) as file:
        while len(data) < _START and (more := file.read1(_START - len(data))):
            data += more
    return _decode_leniently(data, detect_encoding(data))


def numbered_lines(path: PathLike) -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number."""
    stripped = (line.strip() for line in each_line(path))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def split_lines(path: PathLike) -> list[str]:
    """Return every line of a list, without its end."""
    return list(each_line(path))


def each_line(path: PathLike, *, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a list. `encoding` is its format's, which a byte-order mark overrides."""
    limit = RepeatLimit(path)
    for lines in _blocks_of_lines(path, encoding):
        limit.count(lines)
        yield from lines


def check_text(path: PathLike) -> None:
    """Raise DataError at the first line of a file, of any size, that is not text."""
    for _ in _blocks_of_lines(path, "utf-8"):
        pass


def read_blocks(path: PathLike, encoding: str = "utf-8") -> Iterator[bytes]:
    """Yield a file of any size in blocks of whole lines, as UTF-8 that is unchecked, for speed."""
    rest: list[bytes] = []
    for count, chunk in enumerate(_utf8_chunks(path, encoding), 1):
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1  # LF may follow a last CR
        if end:
            yield b"".join([*rest, memoryview(chunk)[:end]])
            rest.clear()
        rest.append(chunk[end:])
        if sum(map(len, rest)) > LONGEST_LINE:
            so_far = islice(_utf8_chunks(path, encoding), count)
            line = 1 + sum(each.count(b"\n") for each in so_far)
            raise DataError(
                f"{path}, line {line}: it has over {LONGEST_LINE // 2**20} MB, which is the limit. "
                "Is it the right file? Each utterance or sentence needs a line of its own."
            )
    if any(rest):
        yield b"".join(rest)


class RepeatLimit:
    """A guard that refuses a list of nearly all blank or repeated entries, before memory fills."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._allowed = FEW_LINES

    def count(self, entries: Sequence[str]) -> None:
        """Take in the next block of a list. Each distinct entry allows three more repeats."""
        self._allowed += 4 * len(set(entries)) - len(entries)
        if self._allowed < 0:
            raise DataError(
                f"{self._path} has over {FEW_LINES:,} lines or entries that are blank or repeated, "
                "and few others, which is the limit. If it is the right file, remove them."
            )


def _blocks_of_lines(path: PathLike, encoding: str) -> Iterator[list[str]]:
    line = 1
    for block in read_blocks(path, encoding):
        lines = _joined(_decode([block], "utf-8", path, line)).removesuffix("\n").split("\n")
        line += len(lines)
        yield lines


def _utf8_chunks(path: PathLike, encoding: str) -> Iterator[bytes]:
    with open_given(path) as file:
        first = file.read(_BLOCK)
        for start, kind in _NOT_TEXT.items():
            if start.match(first):
                raise DataError(f"{path} is {kind}. Unpack it, or save it as plain text.")
        if (marked := detect_encoding(first)) != "utf-8":
            encoding = marked
        chunks = chain([first], iter(lambda: file.read(_BLOCK), b""))
        if encoding == "utf-8":
            yield from chunks
        else:
            yield from map(str.encode, _decode(chunks, encoding, path))


def _decode(chunks: Iterable[bytes], encoding: str, path: PathLike, line: int = 1) -> Iterator[str]:
    """Yield text with line feeds as line ends. `line` is the first one's number, for errors."""

    def refusal(before: str, found: str, expected: str) -> DataError:
        number = line + before.count("\n")
        return DataError(
            f"{path}, line {number}: {found} is not {expected.upper()} text. Save the file with "
            "the encoding UTF-8."
        )

    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    for chunk in chain(chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            before = _decode_leniently(error.object[: error.start], error.encoding)
            byte = error.object[error.start]
            raise refusal(before, f"the byte {byte:#04x}", error.encoding) from None
        if "\0" in text:
            raise refusal(text[: text.index("\0")], "a zero byte", "utf-8")
        line += text.count("\n")
        if text:
            yield text


def _decode_leniently(data: bytes, encoding: str) -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def _joined(pieces: Iterable[str]) -> str:
    """Join text, without the byte-order marks that concatenating files leaves at lines' starts."""
    return "".join(pieces).replace("\n\ufeff", "\n").removeprefix("\ufeff")


read_lines = numbered_lines  # MOVED
find_fault = check_text  # MOVED
Repeats = RepeatLimit  # MOVED
