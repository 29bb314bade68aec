"""An MP3's frames, counted so that a decoder gives all of them and a lost end is noticed."""

import re
import struct
from typing import NamedTuple

from voxmill._audio.containers import after_id3
from voxmill._base.arrays import Bytes
from voxmill._base.errors import DataError

# Layer III, by whether it is MPEG-1: kilobits a second for each index.
_MP3_BIT_RATES = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_MP3_RATES = {3: (44100, 48000, 32000, 0), 2: (22050, 24000, 16000, 0), 0: (11025, 12000, 8000, 0)}
_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_DECODER_DELAY = 529  # samples, which are trimmed from any file that has the mark
_MOST_JUNK = 2**16  # bytes before the first frame, after any tag


class Mp3(NamedTuple):
    """What to give a decoder: `header`, and then the file's bytes from `start` to `end`."""

    header: bytes
    start: int
    end: int
    least_samples: int  # that a decoder must give, whatever it trims as padding
    skip: int = 0  # samples at the start that come from `header`


def scan_mp3(data: Bytes) -> Mp3 | None:
    """Count an MP3's frames, or return None for another file. Raise DataError if it is cut short.

    A decoder takes the length from a first frame marked "Xing" or "Info". With none, libsndfile
    guesses from the first frame's bit rate, and stops there. So a file without one is given one.
    """
    start = after_id3(data)
    if not start and data[0] not in (0, 0xFF):
        return None
    first = _next_mp3_frame(data, start, start + _MOST_JUNK)
    if first is None:
        return None
    frames = 0
    end = first
    at: int | None = first
    while at is not None:
        size = _mp3_frame_size(data, at)
        if size and at + size <= len(data):
            frames += 1
            end = at = at + size
        else:
            at = _next_mp3_frame(data, at + 1, len(data))
    mpeg_1 = data[first + 1] & 0x18 == 0x18
    mono = data[first + 3] >> 6 == 3
    side = (17 if mono else 32) if mpeg_1 else (9 if mono else 17)  # bytes of side information
    span = 1152 if mpeg_1 else 576  # samples in a frame
    mark = bytes(data[first + 4 + side : first + 16 + side]).ljust(12, b"\0")
    if mark[:4] in (b"Xing", b"Info"):
        stated = struct.unpack(">I", mark[8:])[0] if mark[7] & 1 else 0
        if stated > frames:
            raise DataError(
                f"it is cut short: {frames - 1:,} of the {stated:,} frames in its header"
            )
        if stated >= frames - 1:
            return Mp3(b"", first, end, (frames - 6) * span)
        first += _mp3_frame_size(data, first)  # it understates, as in files that were joined
        frames -= 1
    head = bytes([0xFF, data[first + 1] | 1, data[first + 2] & 0x0C | 0x90, data[first + 3]])
    size = _mp3_frame_size(head, 0)
    marked = (head + bytes(side) + b"Xing" + struct.pack(">II", 1, frames + 1)).ljust(size, b"\0")
    silent = head.ljust(size, b"\0")  # to be trimmed, in place of the file's own start
    return Mp3(marked + silent, first, end, frames * span, span - _DECODER_DELAY)


def _mp3_frame_size(data: Bytes, at: int) -> int:
    """Return the bytes in the frame that starts here, or 0 if none does."""
    if at + 4 > len(data) or data[at] != 0xFF or data[at + 1] & 0xE6 != 0xE2:
        return 0
    version, third = data[at + 1] >> 3 & 3, data[at + 2]
    bits = _MP3_BIT_RATES[version == 3][third >> 4]
    rate = _MP3_RATES.get(version, (0,) * 4)[third >> 2 & 3]
    if not bits or not rate:
        return 0
    return (144_000 if version == 3 else 72_000) * bits // rate + (third >> 1 & 1)


def _next_mp3_frame(data: Bytes, start: int, stop: int) -> int | None:
    """Find a frame that is followed by two more, which chance does not give."""
    for match in _MP3_SYNC.finditer(data, start, stop):
        at = match.start()
        for _ in range(3):
            if not (size := _mp3_frame_size(data, at)):
                break
            at += size
        else:
            return match.start()
    return None
