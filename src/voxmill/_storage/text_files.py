"""Reading text files as people save them, within limits that keep memory in proportion.

A file may be gzipped and have any line ends. It is UTF-8, unless a byte-order mark or the
user says otherwise.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from voxmill._base.errors import DataError, UsageError
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import open_given, read_bytes

LONGEST_LINE = 2**26  # bytes
FEW_LINES = 2**20  # so many are read whatever they say: a spreadsheet may save as many empty rows
_BLOCK = 2**23  # bytes read at once
_START = 2**14  # bytes that show a file's kind
_ADVICE = "Save the file with the encoding UTF-8."
# Files that are given for text by mistake, so that the error can say what they are.
_NOT_TEXT = {
    re.compile(rb"BZh[1-9]1AY"): "packed by bzip2",
    re.compile(rb"\xfd7zXZ"): "packed by xz",
    re.compile(rb"\x28\xb5\x2f\xfd"): "packed by zstd",
    re.compile(rb"PK\x03\x04"): "a ZIP archive or a spreadsheet",
}


class EncodingError(DataError):
    """A file that is not text in the encoding that it was read in."""


def with_encoding_option(error: Exception) -> str:
    """Word an error in one of a corpus's files, whose encoding the user may name, with no stop."""
    reason = str(error).rstrip(".")
    if not isinstance(error, EncodingError):
        return reason
    return f"{reason}, or name its own, as in --encoding cp1252 for Western Windows"


def checked_encoding(name: str | None) -> str:
    """Return the codec's own name for an encoding that the user gave."""
    try:
        " ".encode(name or "utf-8")
    except (LookupError, ValueError, TypeError):
        advice = "Give one of Python's names, such as cp1252, gb18030 or shift_jis."
        raise UsageError(f"There is no encoding {name!r}. {advice}") from None
    return codecs.lookup(name or "utf-8").name.removesuffix("-sig")


def read_text(path: PathLike, encoding: str = "utf-8", errors: str = "strict") -> str:
    """Read a whole text file, with every line end as a line feed."""
    return decode_text(read_bytes(path), path, encoding=encoding, errors=errors)


def decode_text(
    data: bytes, name: PathLike, *, encoding: str = "utf-8", line: int = 1, errors: str = "strict"
) -> str:
    """Decode as `read_text` would the contents of the file `name`, or its part from `line` on."""
    try:
        text = _with_line_feeds(
            data.decode(_encoding_of(data, encoding) if line == 1 else encoding, errors)
        )
    except UnicodeDecodeError as error:
        raise _bad_byte(error, name, line) from None
    if "\0" in text:
        line += text.count("\n", 0, text.index("\0"))
        raise DataError(f"{name}, line {line}: a zero byte is not UTF-8 text. {_ADVICE}")
    return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")  # joined files keep their marks


def read_start(path: PathLike, encoding: str = "utf-8") -> str:
    """Return a file's first characters, as far as they can be read, to tell its kind by."""
    data = b""
    with suppress(OSError, UsageError, DataError), open_given(path) as file:
        while len(data) < _START and (more := file.read1(_START - len(data))):
            data += more
    return _with_line_feeds(data.decode(_encoding_of(data, encoding), "replace"))


def numbered_lines(path: PathLike, encoding: str = "utf-8") -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number."""
    stripped = (line.strip() for line in each_line(path, encoding=encoding))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def split_lines(path: PathLike, encoding: str = "utf-8") -> list[str]:
    return list(each_line(path, encoding=encoding))


def each_line(path: PathLike, *, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a list, without their ends. `encoding` is that of a file with no mark."""
    limit = RepeatLimit(path)
    line = 1
    for block in read_blocks(path, encoding):
        lines = decode_text(block, path, line=line).removesuffix("\n").split("\n")
        limit.count(lines)
        line += len(lines)
        yield from lines


def check_text(path: PathLike, encoding: str = "utf-8") -> None:
    """Raise DataError at the first line of a file, of any size, that is not text."""
    line = 1
    for block in read_blocks(path, encoding):
        line += decode_text(block, path, line=line).count("\n")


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

    def count(self, entries: Sequence[str] | Sequence[bytes]) -> None:
        """Take in the next block of a list. Each distinct entry allows three more repeats."""
        self._allowed += 4 * len(set(entries)) - len(entries)
        if self._allowed < 0:
            raise DataError(
                f"{self._path} has over {FEW_LINES:,} lines or entries that are blank or repeated, "
                "and few others, which is the limit. If it is the right file, remove them."
            )


def _utf8_chunks(path: PathLike, encoding: str) -> Iterator[bytes]:
    with open_given(path) as file:
        first = file.read(_BLOCK)
        for start, kind in _NOT_TEXT.items():
            if start.match(first):
                raise DataError(f"{path} is {kind}. Unpack it, or save it as plain text.")
        encoding = _encoding_of(first, encoding).removesuffix("-sig")
        chunks = chain([first.removeprefix(codecs.BOM_UTF8)], iter(lambda: file.read(_BLOCK), b""))
        if encoding == "utf-8":
            yield from chunks
            return
        line = 1
        try:
            for text in codecs.iterdecode(chunks, encoding):
                line += text.count("\n")
                yield text.encode()
        except UnicodeDecodeError as error:
            raise _bad_byte(error, path, line) from None


def _encoding_of(start: bytes, unmarked: str = "utf-8") -> str:
    """Believe only a mark. From a stray zero byte, `json` would guess UTF-16 and garble UTF-8."""
    found = json.detect_encoding(start)
    return found if found in ("utf-8-sig", "utf-16", "utf-32") else unmarked


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _bad_byte(error: UnicodeDecodeError, path: PathLike, line: int) -> DataError:
    before = error.object[: error.start].decode(error.encoding, "replace")
    line += _with_line_feeds(before).count("\n")
    fault = f"the byte {error.object[error.start]:#04x} is not {error.encoding.upper()} text"
    return EncodingError(f"{path}, line {line}: {fault}. {_ADVICE}")
