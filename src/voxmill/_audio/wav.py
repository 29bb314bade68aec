"""A look at a WAV file's header: to notice a file cut short, and to read plain PCM at once."""

import struct

import numpy as np

from voxmill._io.arrays import Array
from voxmill._io.errors import DataError

# A program that writes to a pipe cannot go back to fill in the size, and leaves one of these.
_UNKNOWN_SIZE = range(0x7FFF0000, 0x80000001), range(0xFFFFFF00, 0x100000000)


def read_plain_wav(data: bytes) -> tuple[Array, int] | None:
    """Return the int16 samples and rate of a mono 16-bit WAV, or None for any other file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return None
    position, plain, rate = 12, False, 0
    while position + 8 <= len(data):
        tag, size = struct.unpack_from("<4sI", data, position)
        position += 8
        present = len(data) - position
        if tag == b"fmt " and min(size, present) >= 16:
            encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", data, position)
            plain = (encoding, channels, bits) == (1, 1, 16)
        elif tag == b"data":
            if size > present and not any(size in unknown for unknown in _UNKNOWN_SIZE):
                raise DataError(
                    f"it is cut short: {present:,} of the {size:,} bytes of sound in its header"
                )
            if not plain or not size:
                return None
            return np.frombuffer(data, "<i2", min(size, present) // 2, position), rate
        position += size + size % 2
    return None
