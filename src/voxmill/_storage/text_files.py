"""Reading text files as people save them.

Limits keep the memory that a file takes in proportion to what it says, however small it is packed.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from voxmill._base.errors import DataError, UsageError
from voxmill._storage.paths import PathLike, as_path
from voxmill._storage.reading import why_unreadable

_GZIP = b"\x1f\x8b"
LONGEST_LINE = 2**26  # bytes
FEW_LINES = 2**20  # so many are read whatever they say: a spreadsheet may save as many empty rows
_FEW_BYTES = 2**24  # so many are unpacked, from however few
_MOST_PACKING = 100  # lists and speech shrink to a tenth or so
_BLOCK = 2**23
_START = 2**14
_GZIP_ERRORS = (OSError, EOFError, zlib.error)
_OTHER_KINDS = {
    rb"BZh[1-9]1AY": "packed by bzip2",
    rb"\xfd7zXZ": "packed by xz",
    rb"\x28\xb5\x2f\xfd": "packed by zstd",
    rb"PK\x03\x04": "a ZIP archive or a spreadsheet",
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_bytes(path: PathLike) -> bytes:
    """Read a file that the user named, unpacking it if it is gzipped."""
    return b"".join(_unpacked_chunks(path))


def check_unpacked(place: PathLike, packed: int, unpacked: int) -> None:
    """Refuse a file if so many bytes of it grow to more than real data does."""
    if unpacked > _FEW_BYTES + _MOST_PACKING * packed:
        raise DataError(
            f"{place}: the file unpacks to over {_FEW_BYTES // 2**20} MB and {_MOST_PACKING} times "
            "its size, which is the limit. If it is the right one, unpack it first."
        )


class Repeats:
    """Refuses a list that is nearly all blank or repeated, before it fills the memory."""

    def __init__(self, path: PathLike) -> None:
        self._path, self._allowed = path, FEW_LINES

    def count(self, entries: Sequence[str]) -> None:
        """Take in the next block of a list."""
        self._allowed += 4 * len(set(entries)) - len(entries)
        if self._allowed < 0:
            raise DataError(
                f"{self._path} has over {FEW_LINES:,} lines or entries that are blank or repeated, "
                "and few others, which is the limit. If it is the right file, remove them."
            )


def read_text(path: PathLike, *, encoding: str = "utf-8") -> str:
    """Read a text file, with every line end as a line feed. A byte-order mark beats `encoding`."""
    return decode_text(read_bytes(path), path, encoding)


def decode_text(data: bytes, name: PathLike, encoding: str = "utf-8") -> str:
    return _without_marks(_decode(data, _encoding_of(data, encoding), name))


def _without_marks(text: str) -> str:
    """Remove the byte-order marks of files that were joined."""
    return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")


def read_start(path: PathLike) -> str:
    """Return a file's first characters, as far as they can be read, to tell its kind by."""
    try:
        with as_path(path).open("rb") as file:
            data = file.read(_START)
        if data.startswith(_GZIP):
            data = zlib.decompressobj(wbits=31).decompress(data, _START)
    except (OSError, zlib.error):
        return ""
    return _unify_line_ends(data.decode(_encoding_of(data, "utf-8"), "replace"))


def read_lines(path: PathLike, *, encoding: str = "utf-8") -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number."""
    stripped = (line.strip() for line in each_line(path, encoding=encoding))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def split_lines(path: PathLike) -> list[str]:
    """Return every line of a UTF-8 file, or of one with a byte-order mark, without its end."""
    return list(each_line(path))


def each_line(path: PathLike, *, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a list, a block at a time. A byte-order mark beats `encoding`."""
    repeats = Repeats(path)
    if encoding != "utf-8" and _encoding_of(next(_unpacked_chunks(path), b""), ""):
        encoding = "utf-8"  # in which blocks of such a file come
    for lines in _decoded_blocks(path, encoding):
        repeats.count(lines)
        yield from lines


def _decoded_blocks(path: PathLike, encoding: str = "utf-8") -> Iterator[list[str]]:
    count = 0
    for block in read_blocks(path):
        lines = _without_marks(_decode(block, encoding, path, count)).removesuffix("\n").split("\n")
        count += len(lines)
        yield lines


def read_blocks(path: PathLike) -> Iterator[bytes]:
    """Yield a text file of any size in blocks of whole lines, as UTF-8 that is unchecked."""
    rest: list[bytes] = []
    for count, chunk in enumerate(_read_chunks(path), 1):
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1  # LF may follow a last CR
        if end:
            yield b"".join([*rest, memoryview(chunk)[:end]])
            rest.clear()
        rest.append(chunk[end:])
        if sum(map(len, rest)) > LONGEST_LINE:
            line = 1 + sum(each.count(b"\n") for each in islice(_read_chunks(path), count))
            raise DataError(
                f"{path}, line {line}: it has over {LONGEST_LINE // 2**20} MB, which is the limit. "
                "Is it the right file? Each utterance or sentence needs a line of its own."
            )
    if any(rest):
        yield b"".join(rest)


def find_fault(path: PathLike) -> None:
    """Raise DataError at the first line of a file, of any size, that is not UTF-8 text."""
    for _ in _decoded_blocks(path):
        pass


def _read_chunks(path: PathLike) -> Iterator[bytes]:
    chunks = _unpacked_chunks(path)
    first = next(chunks, b"")
    if kind := next((kind for mark, kind in _OTHER_KINDS.items() if re.match(mark, first)), None):
        raise DataError(f"{path} is {kind}. Unpack it, or save it as plain text.")
    encoding = _encoding_of(first, "utf-8")
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chain([first.removeprefix(codecs.BOM_UTF8)], chunks):
            yield chunk if encoding.startswith("utf-8") else decoder.decode(chunk).encode()
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise DataError(f"{path} is not valid {encoding} ({error}). Save it as UTF-8.") from None


def _unpacked_chunks(path: PathLike) -> Iterator[bytes]:
    try:
        raw = as_path(path).open("rb")
    except OSError as error:
        reason = why_unreadable(path) or f"Cannot read {path}: {error.strerror}"
        raise UsageError(f"{reason}. Check the path.") from None
    with raw:
        if not raw.peek(2).startswith(_GZIP):
            yield from iter(lambda: raw.read(_BLOCK), b"")
            return
        file, line = gzip.GzipFile(fileobj=raw), 1
        try:
            while chunk := file.read(_BLOCK):
                if raw.seekable():  # a pipe cannot say how much of it was read
                    check_unpacked(f"{path}, line {line}", raw.tell(), file.tell())
                line += chunk.count(b"\n")
                yield chunk
        except _GZIP_ERRORS as error:
            raise DataError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


def _decode(data: bytes, encoding: str, path: PathLike, lines_before: int = 0) -> str:
    try:
        text = _unify_line_ends(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _unify_line_ends(error.object[: error.start].decode(encoding, "replace"))
        found = f"the byte {error.object[error.start]:#04x}"
    else:
        if "\0" not in text:
            return text
        before, found = text[: text.index("\0")], "a zero byte"
    line = lines_before + before.count("\n") + 1
    raise DataError(
        f"{path}, line {line}: {found} is not UTF-8 text. Save the file with the encoding UTF-8."
    )


def _encoding_of(data: bytes, otherwise: str) -> str:
    return next((name for mark, name in _MARKS if data.startswith(mark)), otherwise)


def _unify_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
