"""Ogg Opus (RFC 7845), decoded by the system's libopus, which is compiled with optimisation.

The copy in soundfile's wheel for Linux was not, and takes over twice as long for the same samples.
"""

import ctypes
import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from voxmill._audio.containers import UnusualError, as_array
from voxmill._base.arrays import Array, Bytes

_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
_PAGE_HEADER = 27  # bytes
# The first page. It holds the channels, the samples to skip and the original's rate.
_HEAD = re.compile(rb"(?s)OggS.{22}\x01\x13OpusHead\x01([\x01\x02].{6})\0\0\0")
# From 1.3 it has the corrections of RFC 8251. A build in fixed point rounds to 16 bits.
_SUITABLE = re.compile(rb"libopus 1\.([3-9]|\d\d)(?!.*fixed)")


@cache
def libopus() -> ctypes.CDLL | None:
    """Return the system's library, if it gives the same bits as soundfile's copy.

    Some builds round otherwise, and a store should not depend on what its machine had installed.
    """
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL("libopus.so.0")
        library.opus_get_version_string.restype = ctypes.c_char_p
        if _SUITABLE.match(library.opus_get_version_string()) and _rounds_alike(library):
            return library
    return None


def _rounds_alike(library: ctypes.CDLL) -> bool:
    """Decode a quarter of a second of a noisy buzz with both libraries."""
    import soundfile

    buzz = np.arange(12_000) % 250 / 1000 + np.random.default_rng(0).normal(0, 0.01, 12_000)
    with suppress(soundfile.SoundFileError, UnusualError):
        soundfile.write(file := io.BytesIO(), buzz, _RATES[-1], "OPUS", format="OGG")
        link = file.getvalue()
        if opus := _describe(link):
            found = np.concatenate(list(_decode(library, link, opus, len(buzz))))
            return np.array_equal(found, soundfile.read(io.BytesIO(link), dtype="float32")[0])
    return False


class Opus(NamedTuple):
    """An Ogg Opus stream of the usual kind. Its samples are counted as libsndfile counts them."""

    rate: int  # the least at which libopus decodes that is not below the original's
    channels: int
    audio: range  # of its packets' samples


def scan_opus(link: Bytes) -> Opus | None:
    """Describe a link, or return None if it is for libsndfile to decode.

    That is another codec, a gain, over two channels, or pages whose times are late or leave a gap.
    """
    return _describe(link) if _HEAD.match(link) and libopus() else None


def _describe(link: Bytes) -> Opus | None:
    if not (head := _HEAD.match(link)):
        return None
    from voxmill.dsp._kernels.opus import last_position

    channels, skip, original = struct.unpack("<BHI", head[1])
    tags = head.end() + _PAGE_HEADER
    if tags > len(link) or link[tags + link[tags - 1] :][:8] != b"OpusTags":
        return None
    if not _RATES[0] <= original < 2**31:
        return None
    rate = next((rate for rate in _RATES if rate >= original), _RATES[-1])
    factor = _RATES[-1] // rate
    length = (last_position(as_array(link)) - skip) // factor
    return (
        Opus(rate, channels, range(skip // factor, skip // factor + length)) if length > 0 else None
    )


def opus_blocks(link: Bytes, opus: Opus, values: int) -> Iterator[Array]:
    """Yield the audio, about so many `values` at a time, or raise UnusualError at any point."""
    library = libopus()
    assert library is not None
    return _decode(library, link, opus, values)


def _decode(library: ctypes.CDLL, link: Bytes, opus: Opus, values: int) -> Iterator[Array]:
    from voxmill.dsp._kernels.opus import LARGEST_PACKET, LONGEST_PACKET, decode_packets

    decoder = np.zeros(library.opus_decoder_get_size(opus.channels) // 8 + 1, np.int64)
    if library.opus_decoder_init(ctypes.c_void_p(decoder.ctypes.data), opus.rate, opus.channels):
        raise UnusualError
    function = ctypes.cast(library.opus_decode_float, ctypes.c_void_p).value or 0
    data, place, packet = as_array(link), np.zeros(4, np.int64), np.empty(LARGEST_PACKET, np.uint8)
    done = 0
    while done < opus.audio.stop:
        enough = min(values // opus.channels, opus.audio.stop - done)
        out = np.empty((enough + LONGEST_PACKET, opus.channels), np.float32)
        count = decode_packets(function, decoder, data, place, packet, enough, out)
        if count < enough:
            raise UnusualError
        block = out[:count][max(0, opus.audio.start - done) : opus.audio.stop - done]
        done += count
        if len(block):
            yield block[:, 0] if opus.channels == 1 else block
