"""An MP3's frames: counted, so that all are given and a lost end is noticed, and then decoded."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voxmill._audio.containers import UnusualError, after_id3, as_array
from voxmill._base.arrays import Array, Bytes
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
_MOST_BORROWED = 511  # bytes of a frame's codes that may be in earlier frames
_LARGEST_FRAME = 1441  # bytes


def _frame_sizes() -> Array:
    """Return the bytes in a frame by the second and third of its header, or 0 if it is invalid."""
    sizes = np.zeros((256, 256), np.int16)
    for version, rates in _MP3_RATES.items():
        for index, rate in enumerate(rates[:3]):
            bits = np.array(_MP3_BIT_RATES[version == 3][1:15])
            unpadded = (144_000 if version == 3 else 72_000) * bits // rate
            second = 0xE2 | version << 3
            for last in range(4):  # a bit for padding, and a private one
                sizes[second : second + 2, 16 + 4 * index + last : 240 : 16] = unpadded + last // 2
    return sizes


_FRAME_SIZES = _frame_sizes()


class Mp3(NamedTuple):
    """Where an MP3's frames are, and which of their samples are its audio."""

    rate: int
    channels: int
    start: int  # the byte at which its first frame of audio does
    end: int
    frames: int
    audio: range | None  # of those frames' samples, unless its header is too unusual to say
    # libsndfile is given `header`, and then the file's bytes from `start` to `end`.
    header: bytes
    least_samples: int  # that it must give, whatever it trims as padding
    skip: int = 0  # samples at its start that come from `header`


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
    from voxmill.dsp._kernels.mp3 import count_frames

    frames = 0
    end = first
    at: int | None = first
    while at is not None:
        count, at = count_frames(as_array(data), at, _FRAME_SIZES)
        frames, end = frames + count, at if count else end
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
        own = bytes(data[first : first + _mp3_frame_size(data, first)])
        first, frames = first + len(own), frames - 1
        if stated >= frames:  # or it understates, as in files that were joined
            audio = _without_padding(own, side, frames * span, stated * span)
            return Mp3(*_form(own), first, end, frames, audio, own, (frames - 5) * span)
    head = bytes([0xFF, data[first + 1] | 1, data[first + 2] & 0x0C | 0x90, data[first + 3]])
    size = _mp3_frame_size(head, 0)
    marked = (head + bytes(side) + b"Xing" + struct.pack(">II", 1, frames + 1)).ljust(size, b"\0")
    silent = head.ljust(size, b"\0")  # to be trimmed, in place of the file's own start
    length, skip = frames * span, span - _DECODER_DELAY
    return Mp3(*_form(head), first, end, frames, range(length), marked + silent, length, skip)


def mp3_blocks(data: Bytes, mp3: Mp3, values: int) -> Iterator[Array]:
    """Yield the audio, about so many `values` at a time, or raise UnusualError at any point."""
    from voxmill.dsp._kernels import mp3 as kernels
    from voxmill.dsp._kernels.mp3_tables import LINES, RATES
    from voxmill.dsp._kernels.simd import MOST_LANES

    if not mp3.audio or _form(data[mp3.start : mp3.start + 4]) != (mp3.rate, mp3.channels):
        raise UnusualError
    body, rate = as_array(data)[mp3.start : mp3.end], RATES.index(mp3.rate)
    each = 2 if mp3.rate >= 32000 else 1  # granules in a frame
    most, earlier = values // (each * LINES * mp3.channels), kernels.EARLIER
    last_spectra = np.zeros((mp3.channels, earlier * LINES), np.float32)
    last_kinds, borrowed = np.zeros((mp3.channels, earlier), np.uint8), np.zeros(0, np.uint8)
    at = 0
    for first in range(0, mp3.frames, most):
        frames = min(most, mp3.frames - first)
        granules = frames * each
        kinds = np.zeros((mp3.channels, earlier + granules + MOST_LANES), np.uint8)
        spectra = np.zeros((mp3.channels, kinds.shape[1] * LINES), np.float32)
        room = min(len(body) - at, frames * _LARGEST_FRAME)
        pool = np.zeros(len(borrowed) + room + kernels.SLACK, np.uint8)
        spectra[:, : earlier * LINES], kinds[:, :earlier] = last_spectra, last_kinds
        pool[: len(borrowed)] = borrowed
        at, filled = kernels.unpack(
            body, at, _FRAME_SIZES, rate, frames, pool, len(borrowed), spectra, kinds
        )
        if at < 0:
            raise UnusualError
        last_spectra = spectra[:, granules * LINES : (granules + earlier) * LINES].copy()
        last_kinds, borrowed = kinds[:, granules:][:, :earlier], pool[:filled][-_MOST_BORROWED:]
        for channel in range(mp3.channels):
            kernels.synthesise(spectra[channel], kinds[channel], granules)
        start, stop = (max(0, n - first * each * LINES) for n in (mp3.audio.start, mp3.audio.stop))
        block = spectra[:, earlier * LINES : (earlier + granules) * LINES][:, start:stop]
        if block.size:
            yield block[0] if mp3.channels == 1 else block.T


def _without_padding(frame: bytes, side: int, present: int, stated: int) -> range | None:
    """Return the samples that are left by the delay and padding in a marked frame's LAME tag."""
    flags = int.from_bytes(frame[8 + side : 12 + side])
    tag = 12 + side + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    if any(frame[6 : 4 + side]) or len(frame) < tag + 24:
        return None
    delay, padding = divmod(int.from_bytes(frame[tag + 21 : tag + 24]) if frame[tag] else 0, 4096)
    return range(delay + _DECODER_DELAY, min(present, stated - padding + _DECODER_DELAY))


def _form(head: Bytes) -> tuple[int, int]:
    """Return the rate and the channels that a frame's header gives."""
    return _MP3_RATES.get(head[1] >> 3 & 3, (0,) * 4)[head[2] >> 2 & 3], 1 if head[3] >= 0xC0 else 2


def _mp3_frame_size(data: Bytes, at: int) -> int:
    """Return the bytes in the frame that starts here, or 0 if none does."""
    if at + 4 > len(data) or data[at] != 0xFF:
        return 0
    return int(_FRAME_SIZES[data[at + 1], data[at + 2]])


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
