"""Ordinary FLAC, through a kernel that is several times as fast as libsndfile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voxmill._io.arrays import Array, Bytes

_MARK = b"fLaC"
_BLOCK = 2**20  # values decoded at once, which is more than a frame has
_CHUNK = 2**22  # bytes looked at for them


class Flac(NamedTuple):
    rate: int
    channels: int
    bits: int
    samples: int
    start: int  # of the first frame


def survey_flac(data: Bytes) -> Flac | None:
    """Describe a FLAC file that states its length and has up to 24 bits."""
    if data[:4] != _MARK or len(data) < 42 or data[4] & 127:
        return None
    info, start, is_last = int.from_bytes(data[18:26], "big"), len(_MARK), False
    while not is_last and start + 4 <= len(data):
        is_last = data[start] > 127
        start += 4 + int.from_bytes(data[start + 1 : start + 4], "big")
    flac = Flac(info >> 44, (info >> 41 & 7) + 1, (info >> 36 & 31) + 1, info % 2**36, start)
    return flac if is_last and flac.samples and flac.bits in (8, 16, 24) else None


def flac_blocks(data: Bytes, flac: Flac) -> Iterator[Array]:
    """Yield (n,) or (n, channels) floats. It stops short at a frame that is not as it should be."""
    from voxmill.dsp._kernels.flac import SLACK, decode_frames

    at, left = flac.start, flac.samples
    while left and at < len(data):
        chunk = np.frombuffer(
            b"".join([memoryview(data)[at : at + _CHUNK], bytes(SLACK)]), np.uint8
        )
        block = np.empty((min(left, _BLOCK // flac.channels), flac.channels), np.float32)
        used, count = decode_frames(chunk, flac.bits, block)
        if not count:
            return
        yield block[:count, 0] if flac.channels == 1 else block[:count]
        at, left = at + used, left - count
