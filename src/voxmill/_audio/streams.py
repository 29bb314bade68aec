"""Opening audio by its contents, as a stream of blocks."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from voxmill._audio import flac, ogg
from voxmill._audio.headers import after_id3, is_shortened, read_plain_wav, require_whole
from voxmill._audio.mp3 import survey_mp3
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError, require
from voxmill._base.settings import RATES

MOST_CHANNELS = 64
_BLOCK = 2**20  # values read at once, since a header's length is not to be trusted with memory
_LONGEST_GAP = 0.5  # seconds. In silence, a call's Opus may send a packet only every 0.4
_NO_LENGTH = 2**62  # or more, is what libsndfile says of a streamed file
# FFmpeg is told the container, so that it never takes a file for a playlist and opens others.
_CONTAINERS = (
    (4, b"ftyp", "mp4"),
    (4, b"moov", "mp4"),
    (4, b"wide", "mp4"),
    (0, b"\x1aE\xdf\xa3", "matroska"),
    (8, b"AVI ", "avi"),
    (0, b"FLV\x01", "flv"),
    (0, b"0&\xb2u", "asf"),
    (0, b"#!AMR", "amr"),
    (0, b"wvpk", "wv"),
    (0, b"\xff\xf1", "aac"),
    (0, b"\xff\xf9", "aac"),
)


@dataclass
class Stream:
    rate: int
    channels: int
    blocks: Iterator[Array]  # each (n,) or (n, channels), of integers or floats
    stated: int | None = None  # the length that its header gives
    in_range: bool = False  # whether its blocks are float32 that came from integers


def open_stream(data: Bytes) -> Stream:
    """Raises DataError, now or from the blocks, with a reason that does not name the file."""
    if not len(data):
        raise DataError("the file is empty")
    if (tags := after_id3(data)) and data[tags : tags + 4] in (flac.MARK, ogg.MARK, b"RIFF"):
        data = memoryview(data)[tags:]
    require_whole(data)
    container = next(
        (name for at, mark, name in _CONTAINERS if data[at : at + len(mark)] == mark), None
    )
    if plain := read_plain_wav(data):
        samples, rate = plain
        blocks = (samples[first : first + _BLOCK] for first in range(0, len(samples), _BLOCK))
        stream = Stream(rate, 1, blocks, len(samples))
    elif data[:4] == flac.MARK:
        stream = _from_flac(data)
    elif data[:4] == ogg.MARK:
        stream = _from_ogg(ogg.ogg_links(data))
    elif container or is_shortened(data):
        stream = _with_ffmpeg(data, container or "nistsphere")
    elif mp3 := survey_mp3(data):
        pieces: list[Bytes] = [mp3.header, memoryview(data)[mp3.start : mp3.end]]
        stream = _with_libsndfile(pieces, mp3.least_samples, mp3.skip)
    else:
        stream = _with_libsndfile([data], None)
    if stream.rate not in RATES:
        raise DataError(f"its header gives a rate of {stream.rate:,} Hz")
    return stream


def _from_flac(data: Bytes) -> Stream:
    info = flac.survey_flac(data)
    blocks = flac.flac_blocks(data, info)
    return Stream(info.rate, info.channels, blocks, info.samples or None, in_range=True)


def _from_ogg(links: list[Bytes]) -> Stream:
    def open_link(link: Bytes) -> Stream:
        inner = ogg.flac_within(link)
        return _with_libsndfile([link], None) if inner is None else _from_flac(inner)

    def blocks() -> Iterator[Array]:
        for stream in chain([first], map(open_link, links[1:])):
            _require_same("rate", first.rate, stream.rate)
            _require_same("number of channels", first.channels, stream.channels)
            yield from stream.blocks

    first = open_link(links[0])
    return Stream(first.rate, first.channels, blocks()) if links[1:] else first


def _require_same(what: str, first: int, later: int) -> None:
    if later != first:
        raise DataError(f"its {what} changes midway, from {first} to {later}")


class _Joined(io.RawIOBase):
    """Pieces of memory as one file, without a copy."""

    def __init__(self, pieces: Sequence[Bytes]) -> None:
        self._pieces, self._at = [memoryview(piece) for piece in pieces], 0
        self._size = sum(map(len, pieces))

    def readinto(self, buffer: Any) -> int:
        target, skip, done = memoryview(buffer), self._at, 0
        for piece in self._pieces:
            part = piece[skip : skip + len(target) - done]
            target[done : done + len(part)] = part
            skip, done = max(0, skip - len(piece)), done + len(part)
        self._at += done
        return done

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


@cache
def _sequential_file() -> Any:
    import soundfile

    class Sequential(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:  # or it seeks after each read, and an MP3 loses its place
            return False

    return Sequential


def _with_libsndfile(pieces: list[Bytes], least: int | None, skip: int = 0) -> Stream:
    import soundfile

    def reason(error: Any) -> DataError:
        return DataError(error.error_string.removeprefix("Error : ").rstrip("."))

    try:
        file = _sequential_file()(_Joined(pieces))
    except soundfile.LibsndfileError as error:
        raise reason(error) from None
    _check_channels(file.channels)
    stated = file.frames if file.frames < _NO_LENGTH else None
    # Of MPEG audio that was not counted here, libsndfile's length is only a guess.
    least = (stated or 0) * (file.format != "MP3") if least is None else least

    def blocks() -> Iterator[Array]:
        size, count = min(_BLOCK // file.channels, (stated or _BLOCK) + 1), 0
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
        file = av.open(_Joined([data]), format=container)
        if not file.streams.audio:
            raise DataError("it has no sound track")
        track = file.streams.audio[0]
        frames = _decoded(file, track)
        first = next(frames)
    except (av.FFmpegError, StopIteration, ValueError) as error:
        raise DataError(getattr(error, "strerror", None) or "it has no sound") from None
    _check_channels(channels := first.layout.nb_channels)

    def blocks() -> Iterator[Array]:
        count, every = 0, chain([first], frames)
        with file:
            try:
                for frame in _without_gaps(every, file) if container == "matroska" else every:
                    _require_same("rate", first.sample_rate, frame.sample_rate)
                    _require_same("number of channels", channels, frame.layout.nb_channels)
                    values, count = frame.to_ndarray(), count + frame.samples
                    yield values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
            except av.FFmpegError as error:
                raise DataError(str(error.strerror)) from None
            exact = container in ("mp4", "nistsphere") and track.duration
            stated = float(track.duration * track.time_base) if exact else 0
        if count / first.sample_rate < stated - 0.25:  # an encoder's padding is less
            raise DataError(f"it is cut short: {count / first.sample_rate:.2f} of {stated:.2f} s")

    return Stream(first.sample_rate, channels, blocks())


def _decoded(file: Any, track: Any) -> Iterator[Any]:
    """Yield a track's frames. FFmpeg checks no checksum unless it is asked, and no FLAC's order."""
    codec, order = track.codec_context, None
    if codec.name in ("flac", "wavpack"):
        codec.options = {"err_detect": "crccheck+explode"}
    if codec.name == "flac" and codec.extradata:
        info = codec.extradata
        order = flac.Frames(flac.stream_info(info[8:] if info[:4] == flac.MARK else info))
    for packet in file.demux(track):
        if order:
            order.pass_over(memoryview(packet))
        yield from packet.decode()


def _without_gaps(frames: Iterator[Any], file: Any) -> Iterator[Any]:
    """FFmpeg passes over what is damaged in Matroska, and only the frames' times show it."""
    end = None
    for frame in frames:
        if frame.time is not None:
            if end is not None and frame.time > end + _LONGEST_GAP:
                raise DataError(
                    f"its sound is missing from {end:.2f} to {frame.time:.2f} s. Replace the file, "
                    "or fill the gap with silence: ffmpeg -i OLD -af aresample=async=1 NEW.flac"
                )
            end = max(end or 0, frame.time + frame.samples / frame.sample_rate)
        yield frame
    stated = (file.duration or 0) / 1e6 if len(file.streams) == 1 else 0
    if end is not None and end < stated - _LONGEST_GAP:
        raise DataError(f"it is cut short: {end:.2f} of {stated:.2f} s")


def _check_channels(channels: int) -> None:
    if channels > MOST_CHANNELS:
        raise DataError(f"it has {channels:,} channels, and the limit is {MOST_CHANNELS}")


def wav_bytes(samples: Array, rate: int) -> bytes:
    """Return a mono WAV file: 16-bit if that loses nothing, and otherwise of floats."""
    import soundfile

    file, scaled = io.BytesIO(), samples * np.float32(32768)
    whole = np.clip(scaled, -32768, 32767).astype(np.int16)
    exact = np.array_equal(whole, scaled)
    soundfile.write(
        file, whole if exact else samples, rate, "PCM_16" if exact else "FLOAT", format="WAV"
    )
    data = bytearray(file.getvalue())
    if not exact:  # libsndfile notes the time of writing, and the same samples must hash alike
        time = data.index(b"PEAK") + 12
        data[time : time + 4] = bytes(4)
    return bytes(data)
