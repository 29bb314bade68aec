"""FLAC's header and frames (RFC 9639), which voxmill's own kernel decodes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voxmill._audio import containers
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError

FLAC_MARK = b"fLaC"
_FLAC_CHUNK = 2**22  # bytes looked at for a block
_STREAM_INFO = 34  # bytes of STREAMINFO
_FRAME_HEADER = 16  # bytes at most
KERNEL_BITS = 24  # at most
_MOST_METADATA = 10_000  # blocks
_ANOTHER_FLAC = re.compile(FLAC_MARK + rb"[\x00\x80]\x00\x00\x22")


class _FlacHeader(NamedTuple):
    """What a FLAC file says of its stream."""

    rate: int
    channels: int
    bits: int
    sizes_vary: bool  # whether its frames differ in length
    samples: int  # 0 if it does not say


def flac_header(data: Bytes) -> tuple[_FlacHeader, int]:
    """Return a FLAC file's header, and where its first frame starts."""
    start = len(FLAC_MARK)
    if len(data) < start + 4 + _STREAM_INFO or data[start] & 127:
        raise DataError("its FLAC header is damaged")
    flac = stream_info(data[start + 4 : start + 4 + _STREAM_INFO])
    for _ in range(_MOST_METADATA):
        if start + 4 > len(data):
            break
        is_last = data[start] > 127
        start += 4 + int.from_bytes(data[start + 1 : start + 4], "big")
        if is_last:
            return flac, start
    raise DataError("its FLAC header is damaged")


def stream_info(block: Bytes) -> _FlacHeader:
    info = int.from_bytes(block[10:18], "big")  # 20 bits of rate, 3 of channels, 5 of depth
    vary = block[:2] != block[2:4]
    return _FlacHeader(info >> 44, (info >> 41 & 7) + 1, (info >> 36 & 31) + 1, vary, info % 2**36)


class FlacFrames:
    """A reader of frames in order. The first may have any number, as in a piece of a stream."""

    def __init__(self, flac: _FlacHeader) -> None:
        from voxmill.dsp._kernels import flac as kernels

        self._kernels = kernels
        self._rate = flac.rate
        self._stream = np.array([flac.rate, flac.channels, flac.bits, flac.sizes_vary, -1, 1])
        self.samples = 0

    def header(self, data: Bytes) -> tuple[int, int] | None:
        """Return the number and samples of a frame, if one starts here. It must be the next."""
        kernels = self._kernels
        fault, number, size = kernels.first_header(self._padded(data[:_FRAME_HEADER]), self._stream)
        if fault == kernels.NO_FRAME:
            return None
        if fault == kernels.OUT_OF_ORDER and not self.samples:
            self._stream[kernels.LAST_NUMBER] = number - 1
        elif fault:
            reasons = {
                kernels.OTHER_RATE: "its rate changes",
                kernels.OTHER_CHANNELS: "its number of channels changes",
                kernels.OTHER_BITS: "its bit depth changes",
                kernels.OUT_OF_ORDER: "a frame is missing, repeated or out of order",
            }
            raise self.fault(reasons[fault])
        return number, size

    def decode(self, data: Bytes, out: Array) -> tuple[int, int]:
        """Decode the frames that are intact and fit. Return their bytes and samples."""
        used, count = self._kernels.decode_frames(self._padded(data), self._stream, out)
        self.samples += count
        return used, count

    def check(self, frame: Bytes) -> None:
        """Check a frame that another decoder is given."""
        if header := self.header(frame):
            self._stream[self._kernels.LAST_NUMBER :] = header
            self.samples += header[1]

    def fault(self, reason: str) -> DataError:
        return DataError(f"{reason} at {self.samples / self._rate:.2f} s")

    def _padded(self, data: Bytes) -> Array:
        return np.frombuffer(b"".join([data, bytes(self._kernels.SLACK)]), np.uint8)


def flac_blocks(rest: memoryview, flac: _FlacHeader, values: int) -> Iterator[Array]:
    """Yield every frame's floats, even past the stated length, about so many `values` at a time."""
    frames = FlacFrames(flac)
    most = values // flac.channels
    while len(rest) and (header := frames.header(rest)):
        left = flac.samples - frames.samples
        size = max(header[1], left if 0 < left < most else most)
        block = np.empty((size, flac.channels), np.float32)
        used, count = frames.decode(rest[:_FLAC_CHUNK], block)
        if not count:
            raise frames.fault("it is damaged or cut short")
        yield block[:count, 0] if flac.channels == 1 else block[:count]
        rest = rest[used:]
    require_no_other_flac(rest)
    is_as_stated = 0 < frames.samples == flac.samples
    if frames.samples < flac.samples or not (is_as_stated or containers.is_only_tags(rest)):
        raise frames.fault("it is damaged or cut short")


def require_no_other_flac(rest: Bytes) -> None:
    if _ANOTHER_FLAC.search(rest):
        raise DataError(containers.JOINED)
