"""What a file's own structure says: whether it is whole, and where plain PCM lies in it.

libsndfile reads what is there of a file that was cut short, and the first of files that were
joined, and says nothing.
"""

import re
import struct
from collections.abc import Iterator

import numpy as np

from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError

# A program that writes to a pipe cannot go back to fill in the size, and leaves one of these.
_UNKNOWN_SIZE = range(0x7F000000, 0x80000001), range(0xFFFFFF00, 0x100000000)
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"BW64": "<", b"RIFX": ">", b"FORM": ">"}
_MOST_CHUNKS = 10_000
_SPHERE_FIELD = re.compile(
    rb"^(sample_count|channel_count|sample_n_bytes) -\w+ ([0-9]{1,18})", re.M
)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = re.compile(rb"\0*+(?:TAG|ID3|APETAGEX|LYRICSBEGIN|LIST|id3 |.{0,3}\Z)", re.S)
_WAV_START = re.compile(rb"RIFF....WAVEfmt ", re.S)
# What is at the start of a file, and nowhere else in it.
_STARTS = [
    re.compile(start, re.S)
    for start in (
        rb"riff\x2e\x91\xcf\x11",  # Wave64
        rb"NIST_1A\n",
        rb"caff\0\x01\0\0desc",
        rb"0&\xb2u\x8e\x66\xcf\x11",  # ASF
        rb"ftyp(?<=\0\0\0.ftyp)[\w ]{4}",  # MP4
        rb"\x1aE\xdf\xa3.{1,8}\x42\x86\x81(?!.{,4096}A_OPUS)",  # Matroska, whose Opus can be joined
    )
]
JOINED = "it is several files joined end to end. Use them apart, or join them with SoX or FFmpeg"


def read_plain_wav(data: Bytes) -> tuple[Array, int] | None:
    """Return the int16 samples and rate of a mono 16-bit WAV, or None for any other file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return None
    plain, rate = False, 0
    for tag, start, size in _chunks(data):
        if tag == b"fmt " and min(size, len(data) - start) >= 16:
            encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", data, start)
            plain = (encoding, channels, bits) == (1, 1, 16)
        elif tag == b"data" and plain and size:
            return np.frombuffer(data, "<i2", min(size, len(data) - start) // 2, start), rate
    return None


def require_whole(data: Bytes) -> None:
    """Raise DataError if a file ends before its header says that it does, or has sound after."""
    magic = bytes(data[:4])
    for pattern in _STARTS:
        if own := pattern.match(data) or pattern.match(data, 4):
            _require_one(pattern, data, own.end())
    if magic in _BYTE_ORDERS:
        long_size = None
        for tag, start, size in _chunks(data):
            if tag == b"ds64" and start + 16 <= len(data):
                (long_size,) = struct.unpack_from("<q", data, start + 8)
            elif tag in (b"data", b"SSND"):
                unknown = any(size in sizes for sizes in _UNKNOWN_SIZE)
                _require(len(data) - start, (long_size or 0) if unknown else size)
                if (stated := long_size if unknown and long_size else size) > 0:
                    _require_only_chunks(data, start + stated)
                if unknown and not long_size:
                    _require_one(_WAV_START, data, start)
    elif magic == b"riff" and len(data) >= 24:  # Wave64, whose size is that of the whole file
        (size,) = struct.unpack_from("<Q", data, 16)
        _require(len(data) + 7, size if size < 2**62 else 0)  # the last padding may be left out
    elif magic == b".snd" and len(data) >= 12:
        start, size = struct.unpack_from(">II", data, 4)
        if size not in _UNKNOWN_SIZE[1]:
            _require(len(data) - start, size)
            if not is_only_tags(memoryview(data)[start + size :]):
                raise _understated(len(data) - start - size)
    elif magic == b"NIST" and not is_shortened(data):
        header = bytes(data[:1024])
        fields = {name: int(value) for name, value in _SPHERE_FIELD.findall(header)}
        width = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
        _require(len(data) - 1024, fields.get(b"sample_count", 0) * width)


def after_id3(data: Bytes) -> int:
    """Return where a file's leading ID3 tags end."""
    start = 0
    while data[start : start + 3] == b"ID3" and start + 10 < len(data):
        start += 10 + sum(
            (byte & 127) << 7 * (3 - i) for i, byte in enumerate(data[start + 6 : start + 10])
        )
    return start


def is_only_tags(rest: Bytes) -> bool:
    """Say whether what follows a file's sound is nothing, padding or a tag."""
    return bool(_TAGS.match(rest))


def is_shortened(data: Bytes) -> bool:
    """Say whether a file is SPHERE with Shorten's compression, which libsndfile cannot undo."""
    return data[:4] == b"NIST" and b"embedded-shorten" in bytes(data[:1024])


def _require(present: int, stated: int) -> None:
    if stated > present:
        raise DataError(
            f"it is cut short: {max(0, present):,} of the {stated:,} bytes of sound in its header"
        )


def _require_one(start_of_file: re.Pattern[bytes], data: Bytes, at: int) -> None:
    if start_of_file.search(data, at):
        raise DataError(JOINED)


def _require_only_chunks(data: Bytes, at: int) -> None:
    """Look at what follows the sound's chunk."""
    size_of = struct.Struct(_BYTE_ORDERS[bytes(data[:4])] + "4xI").unpack_from
    for _ in range(_MOST_CHUNKS):
        if at % 2 and not _CHUNK_NAME.match(data, at):  # some writers leave the padding out
            at += 1
        if data[at : at + 4] in (*_BYTE_ORDERS,):
            raise DataError(JOINED)
        is_named = at + 8 <= len(data) and _CHUNK_NAME.match(data, at)
        if not is_named or (end := at + 8 + size_of(data, at)[0]) > len(data) + 1:
            break
        at = end
    if not is_only_tags(memoryview(data)[at:]):
        raise _understated(len(data) - at)


def _understated(extra: int) -> DataError:
    return DataError(
        f"it has {extra:,} bytes more than its header says, which may be sound. Write it anew "
        "with them (sox --ignore-length OLD NEW) or without (sox OLD NEW)"
    )


def _chunks(data: Bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's tag, start and stated size, up to that of the sound."""
    header, position = struct.Struct(_BYTE_ORDERS[bytes(data[:4])] + "4sI"), 12
    for _ in range(_MOST_CHUNKS):
        if position + 8 > len(data):
            return
        tag, size = header.unpack_from(data, position)
        yield tag, position + 8, size
        if tag in (b"data", b"SSND"):
            return
        position += 8 + size + size % 2
