"""What an audio file's own structure says: whether it is whole, and where its audio lies.

libsndfile says nothing of a file that was cut short, reads only the first of files that were joined
or chained, and skips an Ogg page (RFC 3533) that is lost or damaged.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError
from voxmill._storage.paths import RangeFile

# A program that writes to a pipe cannot go back to fill in the size, and leaves one of these.
_UNKNOWN_SIZE = range(0x7F000000, 0x80000001), range(0xFFFFFF00, 0x100000000)
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"BW64": "<", b"RIFX": ">", b"FORM": ">"}
_MOST_CHUNKS = 10_000
_SPHERE_FIELD = re.compile(rb"(?m)^(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,18})")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = re.compile(rb"\0*+(?:TAG|ID3|APETAGEX|LYRICSBEGIN|LIST|id3 |.{0,3}\Z)", re.S)
_CHUNKED_START = re.compile(rb"(?s)R(?:IFF|F64)....WAVE(?:fmt |ds64|JUNK)|FORM....AIF[FC][A-Z]{4}")
_PADDING = re.compile(rb"\0++(?=fLaC|OggS|RIFF|\xff)")
_WAV_MP3 = b"\x55\0"  # the first field of its format
# What is at the start of a file, and nowhere else in it.
_FILE_STARTS = [
    re.compile(rb"riff\x2e\x91\xcf\x11"),  # Wave64
    re.compile(rb"NIST_1A\n"),
    re.compile(rb"Creative Voice File"),
    re.compile(rb"(?s)TTA1\x01\0.\0[\x08\x10\x18]\0"),
    re.compile(rb"caff\0\x01\0\0desc"),
    re.compile(rb"0&\xb2u\x8e\x66\xcf\x11"),  # ASF
    re.compile(rb"(?s)ftyp(?<=\0\0\0.ftyp)[\w ]{4}"),  # MP4
    re.compile(
        rb"(?s)\x1aE\xdf\xa3.{1,8}\x42\x86\x81(?!.{,4096}A_OPUS)"
    ),  # Matroska. Opus may join
]
JOINED = "it is several files joined end to end. Use them apart, or join them with SoX or FFmpeg"

OGG_MARK = b"OggS"
_OGG_PAGE = re.compile(OGG_MARK + b"\0")
_OGG_HEADER = struct.Struct("<5xB8xII4sB")  # flags, serial, number, checksum, segments
_OGG_FIRST, _OGG_LAST = 2, 4  # flags
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OGG_FLAC, _OGG_FLAC_PREFIX = b"\x7fFLAC", 9  # bytes before what a FLAC file starts with


class UnknownFormatError(DataError):
    """No decoder here opens a file, though nothing shows that it is damaged."""


class UnusualError(Exception):
    """One of the quick decoders has met something that it leaves to libsndfile."""


def as_file(data: Bytes, header: bytes = b"") -> io.RawIOBase:
    """Return `header` and then `data` as one file, without copying `data`."""
    body = memoryview(data)
    skip = len(header)

    def read_range(start: int, end: int) -> Bytes:
        if start < skip:
            return header[start:end] + body[: max(0, end - skip)]
        return body[start - skip : end - skip]

    return RangeFile(read_range, skip + len(data))


def as_array(data: Bytes) -> Array:
    """Return bytes as a read-only array, so that one compiled kernel serves any of them."""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def require_same(what: str, first: int, later: int) -> None:
    if later != first:
        raise DataError(f"its {what} changes midway, from {first} to {later}")


def read_plain_wav(data: Bytes) -> tuple[Array, int] | None:
    """Return the int16 samples and rate of a mono 16-bit WAV, or None for any other file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return None
    plain = False
    rate = 0
    for tag, start, size in _chunks(data):
        if tag == b"fmt " and min(size, len(data) - start) >= 16:
            encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", data, start)
            plain = (encoding, channels, bits) == (1, 1, 16)
        elif tag == b"data" and plain and size:
            return np.frombuffer(data, "<i2", min(size, len(data) - start) // 2, start), rate
    return None


def mp3_within(data: Bytes) -> Bytes | None:
    """Return a WAV file's audio if that is MP3, whose length libsndfile would only guess."""
    is_mp3 = False
    for tag, start, size in _chunks(data) if data[:4] == b"RIFF" else ():
        if tag == b"fmt ":
            is_mp3 = data[start : start + 2] == _WAV_MP3
        elif tag == b"data" and is_mp3:
            return memoryview(data)[start : start + size if size else None] or None
    return None


def header_with_sizes(data: Bytes) -> bytes:
    """Return a new header for a WAV file whose writer left its sizes at 0, and else nothing."""
    if data[:4] not in tuple(_BYTE_ORDERS) or data[8:12] != b"WAVE":
        return b""
    chunks = {tag: (start, size) for tag, start, size in _chunks(data)}
    start, size = chunks.get(b"data", (0, 1))
    long_sizes, length = chunks.get(b"ds64", (0, 0))
    if length >= 16 and size in (0, 0xFFFFFFFF):
        (size,) = struct.unpack_from("<Q", data, long_sizes + 8)
    if size or is_only_tags(memoryview(data)[_after_chunks(data, start) :]):
        return b""
    header = bytearray(data[:start])
    header[4:8] = header[-4:] = b"\xff" * 4
    if length >= 16:
        struct.pack_into("<QQ", header, long_sizes, len(data) - 8, len(data) - start)
    return bytes(header)


def without_guessed_size(data: bytes) -> bytes:
    """Mark a WAV file's size as unknown if it is wrong, as SoX's guess may be in a pipe."""
    for tag, start, size in _chunks(data) if data[:4] == b"RIFF" else ():
        is_known = not any(size in sizes for sizes in _UNKNOWN_SIZE)
        if tag == b"data" and is_known and len(data) - start - size not in (0, 1):
            return data[: start - 4] + b"\xff" * 4 + data[start:]
    return data


def require_whole(data: Bytes) -> None:
    """Raise DataError if a file ends before its header says that it does, or has more audio."""
    magic = bytes(data[:4])
    for pattern in _FILE_STARTS:
        own = pattern.match(data) or pattern.match(data, 4)
        if own and pattern.search(data, own.end()):
            raise DataError(JOINED)
    if magic in _BYTE_ORDERS:
        long_size = None
        for tag, start, size in _chunks(data):
            if tag == b"ds64" and start + 16 <= len(data):
                (long_size,) = struct.unpack_from("<q", data, start + 8)
            elif tag in (b"data", b"SSND"):
                unknown = any(size in sizes for sizes in _UNKNOWN_SIZE)
                _require_bytes(len(data) - start, (long_size or 0) if unknown else size)
                if (stated := long_size if unknown and long_size else size) > 0:
                    _require_only_tags(data, _after_chunks(data, start + stated))
                if (unknown or not size) and not long_size and _CHUNKED_START.search(data, start):
                    raise DataError(JOINED)
    elif magic == b"riff" and len(data) >= 24:  # Wave64, whose size is that of the whole file
        (size,) = struct.unpack_from("<Q", data, 16)
        _require_bytes(len(data) + 7, size if size < 2**62 else 0)  # it may lack its last padding
    elif magic == b"caff":
        at = 8
        for _ in range(_MOST_CHUNKS):
            if not _CHUNK_NAME.match(data, at) or at + 12 > len(data):
                break
            tag, size = struct.unpack_from(">4sq", data, at)
            if tag in (b"data", b"pakt"):
                _require_bytes(len(data) - at - 12, size)
            at += 12 + (min(size, len(data)) if size >= 0 else len(data))  # -1 is all the rest
    elif magic == b".snd" and len(data) >= 12:
        start, size = struct.unpack_from(">II", data, 4)
        if size not in _UNKNOWN_SIZE[1]:
            _require_bytes(len(data) - start, size)
            _require_only_tags(data, start + size)
    elif magic == b"NIST" and not is_shortened(data):
        header = bytes(data[:1024])
        fields = {name: int(value) for name, value in _SPHERE_FIELD.findall(header)}
        width = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
        _require_bytes(len(data) - 1024, fields.get(b"sample_count", 0) * width)


def after_id3(data: Bytes) -> int:
    """Return where a file's leading ID3 tags end, with any padding that they do not count."""
    start = 0
    while data[start : start + 3] == b"ID3" and start + 10 < len(data):
        digits = data[start + 6 : start + 10]  # of its size, with seven bits in each
        start += 20 if data[start + 3] == 4 and data[start + 5] & 16 else 10  # with a footer
        start += sum((byte & 127) << 7 * (3 - i) for i, byte in enumerate(digits))
    padding = start and _PADDING.match(data, start)
    return padding.end() if padding else start


def is_only_tags(rest: Bytes) -> bool:
    """Say whether what follows a file's audio is nothing, padding or a tag."""
    return bool(_TAGS.match(rest))


def is_shortened(data: Bytes) -> bool:
    """Say whether a file is SPHERE with Shorten's compression, which libsndfile cannot undo."""
    return data[:4] == b"NIST" and b"embedded-shorten" in bytes(data[:1024])


def _require_bytes(present: int, stated: int) -> None:
    if stated > present:
        raise DataError(
            f"it is cut short: {max(0, present):,} of the {stated:,} bytes of audio in its header"
        )


def _after_chunks(data: Bytes, at: int) -> int:
    """Return the end of any chunks that follow the audio's."""
    size_of = struct.Struct(_BYTE_ORDERS[bytes(data[:4])] + "4xI").unpack_from
    for _ in range(_MOST_CHUNKS):
        if at % 2 and not _CHUNK_NAME.match(data, at):  # some writers leave the padding out
            at += 1
        if data[at : at + 4] in tuple(_BYTE_ORDERS):
            raise DataError(JOINED)
        is_named = at + 8 <= len(data) and _CHUNK_NAME.match(data, at)
        if not is_named or (end := at + 8 + size_of(data, at)[0]) > len(data) + 1:
            break
        at = end
    return at


def _require_only_tags(data: Bytes, at: int) -> None:
    if _CHUNKED_START.match(data, at + after_id3(memoryview(data)[at:])):
        raise DataError(JOINED)
    if not is_only_tags(memoryview(data)[at:]):
        raise DataError(
            f"it has {len(data) - at:,} bytes more than its header says, which may be audio. Write "
            "it anew with them (sox --ignore-length OLD NEW) or without (sox OLD NEW)"
        )


def _chunks(data: Bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's tag, start and stated size, up to that of the audio."""
    header = struct.Struct(_BYTE_ORDERS[bytes(data[:4])] + "4sI")
    position = 12
    for _ in range(_MOST_CHUNKS):
        if position + 8 > len(data):
            return
        tag, size = header.unpack_from(data, position)
        yield tag, position + 8, size
        if tag in (b"data", b"SSND"):
            return
        position += 8 + size + size % 2


def ogg_links(data: Bytes) -> list[Bytes]:
    """Return each stream, or link, of a chained Ogg file. Raise DataError at any bad page."""
    links: list[Bytes] = []
    start = 0
    due: dict[int, int] = {}  # for each stream that has not ended, its next page's number
    for at, _, end in _ogg_pages(data):
        flags, serial, number, checksum, _ = _OGG_HEADER.unpack_from(data, at)
        if checksum != _ogg_checksum(data[at:end]):
            raise DataError(f"the Ogg page at byte {at:,} is damaged")
        if flags & _OGG_FIRST and serial not in due:
            start = start if due else at
        elif due.get(serial) != number:
            raise DataError(f"at byte {at:,}, an Ogg page is missing, repeated or out of order")
        due[serial] = number + 1
        if flags & _OGG_LAST:
            del due[serial]
            if not due:
                links.append(memoryview(data)[start:end])
    if due or not links:
        raise DataError("it is cut short: the Ogg stream has no last page")
    return links


def flac_within(link: Bytes) -> bytes | None:
    """Return the FLAC file that a link's packets make, unless it is of another codec."""
    _, body, _ = next(_ogg_pages(link))
    if link[body : body + len(_OGG_FLAC)] != _OGG_FLAC:
        return None
    bodies = [link[body:end] for _, body, end in _ogg_pages(link)]
    return b"".join([bodies[0][_OGG_FLAC_PREFIX:], *bodies[1:]])


def _ogg_pages(data: Bytes) -> Iterator[tuple[int, int, int]]:
    """Yield where each page starts, where its body does, and where it ends."""
    end = 0
    while found := _OGG_PAGE.search(data, end):
        if (table := found.start() + _OGG_HEADER.size) > len(data):
            return
        body = table + data[table - 1]
        if (end := body + sum(data[table:body])) > len(data):
            return
        yield found.start(), body, end


def _ogg_checksum(page: Bytes) -> bytes:
    """Ogg's CRC is zlib's with each byte's bits in the other order, and nothing inverted."""
    blanked = b"".join([page[:22], bytes(4), page[26:]]).translate(_MIRRORED)
    return (zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)
