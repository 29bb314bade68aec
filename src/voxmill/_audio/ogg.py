"""Ogg's pages (RFC 3533). libsndfile passes over one that is lost or damaged, and of streams that
are chained, each a *link*, reads only the first.
"""

import re
import struct
import zlib
from collections.abc import Iterator

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError

MARK = b"OggS"
_PAGE = re.compile(MARK + b"\0")
_HEADER = struct.Struct("<5xB8xII4sB")  # flags, the stream's serial, number, checksum, segments
_FIRST, _LAST = 2, 4  # flags
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FLAC, _FLAC_PREFIX = b"\x7fFLAC", 9  # bytes before what a FLAC file starts with


def ogg_links(data: Bytes) -> list[Bytes]:
    """Return each link as a file of its own. Raise DataError unless every page is in its place."""
    links, start = list[Bytes](), 0
    due: dict[int, int] = {}  # for each stream that has not ended, its next page's number
    for at, _, end in _pages(data):
        flags, serial, number, checksum, _ = _HEADER.unpack_from(data, at)
        if checksum != _checksum(data[at:end]):
            raise DataError(f"the Ogg page at byte {at:,} is damaged")
        if flags & _FIRST and serial not in due:
            start = start if due else at
        elif due.get(serial) != number:
            raise DataError(f"at byte {at:,}, an Ogg page is missing, repeated or out of order")
        due[serial] = number + 1
        if flags & _LAST:
            del due[serial]
            if not due:
                links.append(memoryview(data)[start:end])
    if due or not links:
        raise DataError("it is cut short: the Ogg stream has no last page")
    return links


def flac_within(link: Bytes) -> bytes | None:
    """Return the FLAC file that a link's packets make, unless it is of another codec."""
    _, body, _ = next(_pages(link))
    if link[body : body + len(_FLAC)] != _FLAC:
        return None
    bodies = [link[body:end] for _, body, end in _pages(link)]
    return b"".join([bodies[0][_FLAC_PREFIX:], *bodies[1:]])


def _pages(data: Bytes) -> Iterator[tuple[int, int, int]]:
    """Yield where each page starts, where its body does, and where it ends."""
    end = 0
    while (found := _PAGE.search(data, end)) and (table := found.start() + _HEADER.size) <= len(
        data
    ):
        body = table + data[table - 1]
        if (end := body + sum(data[table:body])) > len(data):
            return
        yield found.start(), body, end


def _checksum(page: Bytes) -> bytes:
    """Ogg's CRC is zlib's with each byte's bits in the other order, and nothing inverted."""
    blanked = b"".join([page[:22], bytes(4), page[26:]]).translate(_MIRRORED)
    return (zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)
