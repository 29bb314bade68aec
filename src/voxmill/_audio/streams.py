"""Choosing a decoder by a file's contents, and reading it as a stream of blocks.

FLAC has a kernel that is several times as fast as libsndfile, and stricter: each frame must follow
the last, and have the stream's rate, channels and depth. MP3 and Opus have quick decoders too,
which hand a file over to libsndfile if it proves damaged or unusual. libsndfile and FFmpeg decode
the rest.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from voxmill._audio import containers, ffmpeg, flac
from voxmill._audio.containers import UnknownFormatError, UnusualError, as_file, require_same
from voxmill._audio.mp3 import mp3_blocks, scan_mp3
from voxmill._audio.opus import opus_blocks, scan_opus
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError
from voxmill._base.settings import RATES

MOST_CHANNELS = 64
_BLOCK = 2**20  # values read at once, since a header's length is not to be trusted with memory
_NO_LENGTH = 2**62  # or more, is what libsndfile says of a streamed file
_FOR_LIBSNDFILE = ("wav", "w64", "aiff", "au", "caf", "ogg", "nistsphere")


@dataclass
class Stream:
    """An open audio file, which is decoded as its blocks are asked for."""

    rate: int
    channels: int
    blocks: Iterator[Array]  # each (n,) or (n, channels), of integers or floats
    stated_length: int | None = None  # in samples, if its header gives one
    is_scaled: bool = False  # whether its blocks are float32 that came from integers
    tracks: int = 1  # of audio in the file, of which this is the first


def open_stream(data: Bytes) -> Stream:
    """Open a file. Raises DataError, now or from the blocks, with a reason but no file name."""
    if not len(data):
        raise DataError("the file is empty")
    stream = _choose_decoder(data)
    if stream.channels > MOST_CHANNELS:
        raise DataError(f"it has {stream.channels:,} channels, and the limit is {MOST_CHANNELS}")
    if stream.rate not in RATES:
        raise DataError(f"its header gives a rate of {stream.rate:,} Hz")
    return stream


def _choose_decoder(data: Bytes) -> Stream:
    tags = containers.after_id3(data)
    container = ffmpeg.container_of(memoryview(data)[tags:])
    if container is None:
        return _from_mp3(data) or _with_libsndfile(as_file(data))
    data = memoryview(data)[tags:] if tags else data
    containers.require_whole(data)
    if plain := containers.read_plain_wav(data):
        samples, rate = plain
        blocks = (samples[first : first + _BLOCK] for first in range(0, len(samples), _BLOCK))
        return Stream(rate, 1, blocks, len(samples))
    if container == "flac":
        return _from_flac(data)
    if container == "ogg":
        return _from_ogg(containers.ogg_links(data))
    if (inner := containers.mp3_within(data)) and (stream := _from_mp3(inner)):
        return stream
    return _with_either(data, container)


def _from_mp3(data: Bytes) -> Stream | None:
    if not (mp3 := scan_mp3(data)):
        return None

    def usual_way() -> Stream:
        file = as_file(memoryview(data)[mp3.start : mp3.end], mp3.header)
        return _with_libsndfile(file, mp3.least_samples, mp3.skip)

    if not mp3.audio or len(mp3.audio) < mp3.least_samples:
        return usual_way()
    blocks = _handing_over(mp3_blocks(data, mp3, _BLOCK), usual_way)
    return Stream(mp3.rate, mp3.channels, blocks, len(mp3.audio))


def _handing_over(quick: Iterator[Array], usual_way: Callable[[], Stream]) -> Iterator[Array]:
    """Yield a quick decoder's blocks, and if it gives up, the rest from libsndfile."""
    given = 0
    with suppress(UnusualError):
        for block in quick:
            given += len(block)
            yield block
        return
    for block in usual_way().blocks:
        if given < len(block):
            yield block[given:]
        given = max(0, given - len(block))


def _from_flac(data: Bytes) -> Stream:
    info, start = flac.flac_header(data)
    frames = memoryview(data)[start:]

    def blocks() -> Iterator[Array]:
        if info.samples and (first := flac.FlacFrames(info).header(frames)) and first[0]:
            for _ in flac.flac_blocks(frames, info, _BLOCK):
                pass  # only the count shows if its first were lost
        yield from flac.flac_blocks(frames, info, _BLOCK)

    if info.bits > flac.KERNEL_BITS:
        flac.require_no_other_flac(frames)
        return _with_ffmpeg(as_file(data), "flac", f"it is FLAC of {info.bits} bits")
    return Stream(info.rate, info.channels, blocks(), info.samples or None, is_scaled=True)


def _from_ogg(links: list[Bytes]) -> Stream:
    def open_link(link: Bytes) -> Stream:
        inner = containers.flac_within(link)
        return _with_either(link, "ogg") if inner is None else _from_flac(inner)

    def blocks() -> Iterator[Array]:
        for stream in chain([first], map(open_link, links[1:])):
            require_same("rate", first.rate, stream.rate)
            require_same("number of channels", first.channels, stream.channels)
            yield from stream.blocks

    if len(links) == 1 and (opus := scan_opus(links[0])):
        quick = _handing_over(opus_blocks(links[0], opus, _BLOCK), lambda: open_link(links[0]))
        return Stream(opus.rate, opus.channels, quick, len(opus.audio))
    first = open_link(links[0])
    return Stream(first.rate, first.channels, blocks()) if len(links) > 1 else first


def _with_either(data: Bytes, container: str) -> Stream:
    """Give FFmpeg what libsndfile cannot open. A file that fails later than that is damaged."""
    header = containers.header_with_sizes(data)
    body = memoryview(data)[len(header) :]
    what = f"it is {container}"
    if containers.is_shortened(data):
        what = "it is SPHERE with Shorten's compression"
    elif container in _FOR_LIBSNDFILE:
        try:
            return _with_libsndfile(as_file(body, header))
        except UnknownFormatError as error:
            if container == "nistsphere":  # whose header FFmpeg would take on trust
                raise
            what += f" that libsndfile cannot open ({error})"
    return _with_ffmpeg(as_file(body, header), container, what)


def _with_ffmpeg(source: io.RawIOBase, container: str, what: str) -> Stream:
    track = ffmpeg.Track(source, container, what)
    return Stream(track.rate, track.channels, track.blocks(), tracks=track.tracks)


def _with_libsndfile(source: io.RawIOBase, least: int | None = None, skip: int = 0) -> Stream:
    """Open a file that must give `least` samples, or all that it states, after the first `skip`."""
    import soundfile

    def reason(error: Any) -> str:
        return str(error.error_string).removeprefix("Error : ").rstrip(".").replace(". ", ": ")

    try:
        file = soundfile.SoundFile(source)
    except soundfile.LibsndfileError as error:
        raise UnknownFormatError(reason(error)) from None
    file.seekable = lambda: False  # or it is sought after each read, which loses an MP3's place
    stated = file.frames if file.frames < _NO_LENGTH else None
    if least is None:  # for MPEG audio that was not counted here, libsndfile only guesses
        least = 0 if stated is None or file.format == "MP3" else stated

    def blocks() -> Iterator[Array]:
        size = min(_BLOCK // file.channels, (stated or _BLOCK) + 1)
        count = 0
        with file:
            try:
                file.read(skip, "float32")
                while len(block := file.read(size, "float32")):
                    count += len(block)
                    yield block
            except soundfile.LibsndfileError as error:
                raise DataError(reason(error)) from None
        if count < least:
            raise DataError(
                f"it is cut short, or its decoder stops at {count:,} of {least:,} samples"
            )

    return Stream(file.samplerate, file.channels, blocks(), stated)


def wav_bytes(samples: Array, rate: int) -> bytes:
    """Return a mono WAV file: 16-bit if that loses nothing, and otherwise of floats."""
    import soundfile

    file = io.BytesIO()
    scaled = samples * np.float32(32768)
    whole = np.clip(scaled, -32768, 32767).astype(np.int16)
    if np.array_equal(whole, scaled):
        soundfile.write(file, whole, rate, "PCM_16", format="WAV")
        return file.getvalue()
    soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    data = bytearray(file.getvalue())
    time = data.index(b"PEAK") + 12  # that of writing, but the same samples must hash alike
    data[time : time + 4] = bytes(4)
    return bytes(data)
