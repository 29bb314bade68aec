"""Choosing a decoder by a file's contents, and reading it as a stream of blocks.

FLAC has a kernel that is several times as fast as libsndfile, and stricter: each frame must follow
the last, and have the stream's rate, channels and depth. libsndfile and FFmpeg decode the rest.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from voxmill._audio import containers
from voxmill._audio.flac import FLAC_MARK, FlacFrames, flac_blocks, flac_header, stream_info
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError, require
from voxmill._base.settings import RATES
from voxmill._storage.paths import RangeFile

MOST_CHANNELS = 64
_BLOCK = 2**20  # values read at once, since a header's length is not to be trusted with memory
_LONGEST_GAP = 0.5  # seconds. In silence, a call's Opus may send a packet only every 0.4
_NO_LENGTH = 2**62  # or more, is what libsndfile says of a streamed file
# FFmpeg is told the container, so that it never takes a file for a playlist and opens others.
_FOR_FFMPEG = re.compile(
    rb"(?s)(?P<mp4>....(ftyp|moov|wide))|(?P<matroska>\x1aE\xdf\xa3)|(?P<avi>.{8}AVI )|"
    rb"(?P<flv>FLV\x01)|(?P<asf>0&\xb2u)|(?P<amr>#!AMR)|(?P<wv>wvpk)|(?P<aac>\xff[\xf1\xf9])"
)


@dataclass
class Stream:
    """An open audio file, which is decoded as its blocks are asked for."""

    rate: int
    channels: int
    blocks: Iterator[Array]  # each (n,) or (n, channels), of integers or floats
    stated_length: int | None = None  # in samples, if its header gives one
    is_scaled: bool = False  # whether its blocks are float32 that came from integers


def open_stream(data: Bytes) -> Stream:
    """Open a file. Raises DataError, now or from the blocks, with a reason but no file name."""
    if not len(data):
        raise DataError("the file is empty")
    tags = containers.after_id3(data)
    if tags and data[tags : tags + 4] in (FLAC_MARK, containers.OGG_MARK, b"RIFF"):
        data = memoryview(data)[tags:]
    containers.require_whole(data)
    if plain := containers.read_plain_wav(data):
        samples, rate = plain
        blocks = (samples[first : first + _BLOCK] for first in range(0, len(samples), _BLOCK))
        stream = Stream(rate, 1, blocks, len(samples))
    elif data[:4] == FLAC_MARK:
        stream = _from_flac(data)
    elif data[:4] == containers.OGG_MARK:
        stream = _from_ogg(containers.ogg_links(data))
    elif container := _FOR_FFMPEG.match(data):
        stream = _with_ffmpeg(data, str(container.lastgroup))
    elif containers.is_shortened(data):
        stream = _with_ffmpeg(data, "nistsphere")
    elif mp3 := containers.scan_mp3(data):
        file = _as_file(memoryview(data)[mp3.start : mp3.end], mp3.header)
        stream = _with_libsndfile(file, mp3.least_samples, mp3.skip)
    else:
        stream = _with_libsndfile(_as_file(data))
    if stream.channels > MOST_CHANNELS:
        raise DataError(f"it has {stream.channels:,} channels, and the limit is {MOST_CHANNELS}")
    if stream.rate not in RATES:
        raise DataError(f"its header gives a rate of {stream.rate:,} Hz")
    return stream


def _from_flac(data: Bytes) -> Stream:
    flac, start = flac_header(data)

    def blocks() -> Iterator[Array]:
        frames = memoryview(data)[start:]
        if flac.samples and (first := FlacFrames(flac).header(frames)) and first[0]:
            for _ in flac_blocks(frames, flac, _BLOCK):
                pass  # only the count shows if its first were lost
        yield from flac_blocks(frames, flac, _BLOCK)

    return Stream(flac.rate, flac.channels, blocks(), flac.samples or None, is_scaled=True)


def _from_ogg(links: list[Bytes]) -> Stream:
    def open_link(link: Bytes) -> Stream:
        inner = containers.flac_within(link)
        return _with_libsndfile(_as_file(link)) if inner is None else _from_flac(inner)

    def blocks() -> Iterator[Array]:
        for stream in chain([first], map(open_link, links[1:])):
            _require_same("rate", first.rate, stream.rate)
            _require_same("number of channels", first.channels, stream.channels)
            yield from stream.blocks

    first = open_link(links[0])
    return Stream(first.rate, first.channels, blocks()) if len(links) > 1 else first


def _require_same(what: str, first: int, later: int) -> None:
    if later != first:
        raise DataError(f"its {what} changes midway, from {first} to {later}")


def _as_file(data: Bytes, header: bytes = b"") -> io.IOBase:
    """Return `header` and then `data` as one file, without copying `data`."""
    body = memoryview(data)
    skip = len(header)

    def read_range(start: int, end: int) -> Bytes:
        if start < skip:
            return header[start:end] + body[: max(0, end - skip)]
        return body[start - skip : end - skip]

    return RangeFile(read_range, skip + len(data))


def _with_libsndfile(source: io.IOBase, least: int | None = None, skip: int = 0) -> Stream:
    """Open a file that must give `least` samples, or all that it states, after the first `skip`."""
    import soundfile

    def reason(error: Any) -> DataError:
        return DataError(error.error_string.removeprefix("Error : ").rstrip("."))

    try:
        file = soundfile.SoundFile(source)
    except soundfile.LibsndfileError as error:
        raise reason(error) from None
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
                raise reason(error) from None
        if count < least:
            raise DataError(
                f"it is cut short, or its decoder stops at {count:,} of {least:,} samples"
            )

    return Stream(file.samplerate, file.channels, blocks(), stated)


def _with_ffmpeg(data: Bytes, container: str) -> Stream:
    try:
        av = require("av", "av")
    except UsageError:
        kind = "SPHERE with Shorten's compression" if container == "nistsphere" else container
        raise DataError(f"it is {kind}, which needs voxmill's 'av' extra: voxmill[av]") from None
    try:
        file = av.open(_as_file(data), format=container)
        if not file.streams.audio:
            raise DataError("it has no audio track")
        track = file.streams.audio[0]
        frames = _decoded(file, track)
        first = next(frames)
    except (av.FFmpegError, StopIteration, ValueError) as error:
        raise DataError(getattr(error, "strerror", None) or "it has no audio") from None
    channels = first.layout.nb_channels

    def blocks() -> Iterator[Array]:
        count = 0
        every = chain([first], frames)
        with file:
            try:
                for frame in _without_gaps(every, file) if container == "matroska" else every:
                    _require_same("rate", first.sample_rate, frame.sample_rate)
                    _require_same("number of channels", channels, frame.layout.nb_channels)
                    count += frame.samples
                    values = frame.to_ndarray()
                    yield values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
            except av.FFmpegError as error:
                raise DataError(str(error.strerror)) from None
            exact = container in ("mp4", "nistsphere") and track.duration
            stated = float(track.duration * track.time_base) if exact else 0
        if count / first.sample_rate < stated - 0.25:  # an encoder's padding is less
            raise DataError(f"it is cut short: {count / first.sample_rate:.2f} of {stated:.2f} s")

    return Stream(first.sample_rate, channels, blocks())


def _decoded(file: Any, track: Any) -> Iterator[Any]:
    """Yield a track's frames, checking what FFmpeg would not: checksums, and FLAC's order."""
    codec = track.codec_context
    order = None
    if codec.name in ("flac", "wavpack"):
        codec.options = {"err_detect": "crccheck+explode"}
    if codec.name == "flac" and codec.extradata:
        info = codec.extradata
        order = FlacFrames(stream_info(info[8:] if info[:4] == FLAC_MARK else info))
    for packet in file.demux(track):
        if order:
            order.check(memoryview(packet))
        yield from packet.decode()


def _without_gaps(frames: Iterator[Any], file: Any) -> Iterator[Any]:
    """Refuse gaps between frames' times, the only sign that FFmpeg skipped damaged Matroska."""
    end = None
    for frame in frames:
        if frame.time is not None:
            if end is not None and frame.time > end + _LONGEST_GAP:
                raise DataError(
                    f"its audio is missing from {end:.2f} to {frame.time:.2f} s. Replace the file, "
                    "or fill the gap with silence: ffmpeg -i OLD -af aresample=async=1 NEW.flac"
                )
            end = max(end or 0, frame.time + frame.samples / frame.sample_rate)
        yield frame
    stated = (file.duration or 0) / 1e6 if len(file.streams) == 1 else 0
    if end is not None and end < stated - _LONGEST_GAP:
        raise DataError(f"it is cut short: {end:.2f} of {stated:.2f} s")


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
