"""Giving an Ogg stream's packets to libopus, without taking the GIL for each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from voxmill._base.arrays import Array
from voxmill.dsp._kernels.jit import helper, kernel, primitive

LONGEST_PACKET = 5760  # samples. Here they are all at 48 kHz
LARGEST_PACKET = 2**16  # bytes
_HEADER = 27  # bytes of a page, the last of which counts its segments
# A frame's samples, by the first five bits of its packet: in SILK, in both modes, and in CELT.
_FRAMES = np.array([480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4)


@primitive
def _decode_float(
    typing: Any, function: Any, decoder: Any, packet: Any, size: Any, out: Any, room: Any
) -> Any:
    """Call `opus_decode_float`. The function and its pointers are given as addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kinds = [pointer, pointer, whole, pointer, whole]
        arguments = [
            builder.trunc(value, kind) if kind is whole else builder.inttoptr(value, kind)
            for value, kind in zip(values[1:], kinds, strict=True)
        ]
        called = ir.FunctionType(whole, [*kinds, whole]).as_pointer()
        return builder.call(builder.inttoptr(values[0], called), [*arguments, whole(0)])

    return types.int32(*[types.int64] * 6), emit


@helper
def _number(link: Array, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value |= link[at + i] << 8 * i
    return value


@kernel
def last_position(link: Array) -> int:
    """Return where the audio ends, in samples, or -1 unless all of these hold.

    The pages are of one stream, with nothing between them. Each states the samples so far, though
    the last may leave some out. Two packets of headers end their pages, and the others are audio,
    with no mark of a loss or a pause.
    """
    page = packets = samples = size = start = position = 0
    while page < len(link):
        body = page + _HEADER
        if body > len(link) or _number(link, page, 4) != 0x5367674F:  # OggS
            return -1
        end = body = body + link[body - 1]
        is_continued, earlier, first = link[page + 5] & 1 == 1, samples, packets
        if body > len(link) or _number(link, page + 14, 4) != _number(link, 14, 4):
            return -1
        if is_continued != (size > 0):
            return -1
        for segment in range(page + _HEADER, body):
            start = start if size else end
            size, end = size + link[segment], end + link[segment]
            if end > len(link) or (first < 2 and packets > first):
                return -1
            if link[segment] == 255:
                continue
            if packets >= 2:
                if not 2 < size <= LARGEST_PACKET:
                    return -1
                code = link[start] & 3
                frames = link[start + 1] & 63 if code == 3 else 2 if code else 1
                samples += frames * _FRAMES[link[start] >> 3]
            packets, size = packets + 1, 0
        if samples > earlier or end == len(link):
            position = _number(link, page + 6, 8)
            if not (earlier + 1 if end == len(link) else samples) <= position <= samples:
                return -1
        page = end
    return position if samples and not size else -1


@kernel
def decode_packets(
    function: int, decoder: Array, link: Array, place: Array, packet: Array, enough: int, out: Array
) -> int:
    """Decode into `out` (samples, channels) until it has `enough`. Return its samples, or -1.

    `link` has a `last_position`. `place` says where to go on: the bytes at which a segment's length
    is, its page's lengths end and the segment is, and the packets before it. It starts as zeros.
    `packet` is room for the largest.
    """
    segment, body, at, packets = place[0], place[1], place[2], place[3]
    size = done = 0
    while done < enough and (segment < body or at < len(link)):
        if segment == body:
            segment = at + _HEADER
            at = body = segment + link[segment - 1]
            continue
        length = link[segment]
        if packets >= 2:
            for i in range(length):
                packet[np.uint64(size + i)] = link[np.uint64(at + i)]
            size += length
        segment, at = segment + 1, at + length
        if length == 255:
            continue
        if packets >= 2:
            to, room = out[done:].ctypes.data, len(out) - done
            count = _decode_float(function, decoder.ctypes.data, packet.ctypes.data, size, to, room)
            if count <= 0:
                return -1
            done += count
        packets, size = packets + 1, 0
    place[0], place[1], place[2], place[3] = segment, body, at, packets
    return done
