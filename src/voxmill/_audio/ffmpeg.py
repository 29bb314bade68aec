"""Decoding with FFmpeg, through PyAV, and noticing the damage that it would pass over."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from voxmill._audio.containers import UnknownFormatError, require_same
from voxmill._audio.flac import FLAC_MARK, FlacFrames, stream_info
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError, how_to_install, require

# How each container starts, by FFmpeg's name for it. FFmpeg is always told which, so that it never
# takes noise for audio, or a file for a playlist that names others.
_STARTS = {
    "avi": rb"RIFF....AVI ",
    "wav": rb"RIF[FX]|RF64|BW64",
    "flac": FLAC_MARK,
    "ogg": rb"OggS",
    "w64": rb"riff",
    "aiff": rb"FORM",
    "au": rb"\.snd",
    "caf": rb"caff",
    "nistsphere": rb"NIST",
    "mp4": rb"....(?:ftyp|moov|wide)",
    "matroska": rb"\x1aE\xdf\xa3",
    "flv": rb"FLV\x01",
    "asf": rb"0&\xb2u",
    "amr": rb"#!AMR",
    "wv": rb"wvpk",
    "tta": rb"TTA1",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "ac3": rb"\x0b\x77",
    "voc": rb"Creative Voice",  # libsndfile would take its blocks' headers for samples
    "rm": rb"\.RMF",
    "mpeg": rb"\0\0\x01\xba",
    "mpegts": rb"(?:G.{187}){8}|(?:....G.{187}){8}",
    "gsm": rb"(?:[\xd0-\xdf].{32}){8,}+\Z",
}
_CONTAINER = re.compile(
    b"|".join(b"(?P<%b>%b)" % (k.encode(), v) for k, v in _STARTS.items()), re.S
)
# Seconds by which the audio may fall short of a length that is stated, and no guess.
_SHORTFALL = {"mp4": 0.25, "nistsphere": 0.25, "rm": 0.25, "flac": 0, "tta": 0}
_TIMED = ("matroska", "mpeg", "mpegts", "rm")
_LONGEST_GAP = 0.5  # seconds. In silence, a call's Opus may send a packet only every 0.4
_CHECKSUMMED = ("flac", "wavpack", "tta")
# The rate, and the types of frame that mark a pause, which FFmpeg would drop (RFC 4867).
_AMR = {"amrnb": (8000, (8, 15)), "amrwb": (16000, (9, 14, 15))}
_AMR_FRAMES_A_SECOND = 50
_SPH2PIPE = "have wav.scp name it in a command, 'sph2pipe -f wav -p FILE |', with --run-commands"


def container_of(data: Bytes) -> str | None:
    """Return the name of a file's container, or None for MPEG audio and for anything unknown."""
    match = _CONTAINER.match(data)
    return match and match.lastgroup


class Track:
    """A file's first audio track. `what` is a clause that says why the file needs FFmpeg."""

    def __init__(self, source: io.RawIOBase, container: str, what: str) -> None:
        is_shortened = container == "nistsphere"
        if is_shortened and re.search(rb"sample_coding \S+ m?u-?law", source.read(1024) or b""):
            raise UnknownFormatError(
                f"{what} of µ-law, which only sph2pipe undoes. Convert it, or {_SPH2PIPE}"
            )
        try:
            self._av = av = require("av", "av")
        except UsageError:
            other = f", or {_SPH2PIPE}" if is_shortened else ""
            advice = how_to_install("av") + other
            raise UnknownFormatError(f"{what}, which needs PyAV. {advice}") from None
        self._container = container
        try:
            source.seek(0)
            self._file = av.open(source, format=container, metadata_errors="ignore")
            self._frames = self._decoded(self._decoder())
            self._first = next(self._frames)
        except (av.FFmpegError, StopIteration, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it has no audio"
            raise UnknownFormatError(reason) from None
        self.rate: int = self._first.sample_rate
        self.channels: int = self._first.layout.nb_channels
        self.tracks = len(self._file.streams.audio)

    def blocks(self) -> Iterator[Array]:
        """Yield each frame's samples, of shape (n, channels)."""
        count = 0
        frames = chain([self._first], self._frames)
        with self._file as file:
            try:
                for frame in _without_gaps(frames, file) if self._container in _TIMED else frames:
                    require_same("rate", self.rate, frame.sample_rate)
                    require_same("number of channels", self.channels, frame.layout.nb_channels)
                    count += frame.samples
                    values = frame.to_ndarray()
                    yield values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
            except self._av.FFmpegError as error:
                raise DataError(str(error.strerror)) from None
            track = file.streams.audio[0]
            stated = float((track.duration or 0) * track.time_base)
        if count / self.rate < stated - _SHORTFALL.get(self._container, stated):
            raise DataError(f"it is cut short: {count / self.rate:.2f} of {stated:.2f} s")

    def _decoder(self) -> Any:
        if not self._file.streams.audio:
            raise DataError("it has no audio track")
        codec = self._file.streams.audio[0].codec_context
        if codec is None:
            raise UnknownFormatError("neither libsndfile nor FFmpeg knows its codec. Convert it")
        if codec.name in _CHECKSUMMED or self._container == "ac3":
            codec.options = {"err_detect": "crccheck+explode"}
        return codec

    def _decoded(self, codec: Any) -> Iterator[Any]:
        """Yield the frames, checking what FFmpeg would not: FLAC's order, and lost packets."""
        order = None
        rate, pauses = _AMR.get(codec.name, (0, ()))
        if codec.name == "flac" and (info := codec.extradata):
            order = FlacFrames(stream_info(info[8:] if info[:4] == FLAC_MARK else info))
        for number, packet in enumerate(self._file.demux(audio=0)):
            if order:
                order.check(memoryview(packet))
            lacks_start = self._container == "flac" and not number and packet.pts
            if lacks_start or (self._container == "mpegts" and packet.is_corrupt):
                raise DataError("some of its frames are missing or damaged")
            if codec.name == "opus" and not number and packet.size:
                yield from self._with_own_pre_skip(packet, codec).decode()
            elif pauses and packet.size and memoryview(packet)[0] >> 3 & 15 in pauses:
                silence = np.zeros((1, rate // _AMR_FRAMES_A_SECOND), np.float32)
                frame = self._av.AudioFrame.from_ndarray(silence, "flt", "mono")
                frame.sample_rate = rate
                yield frame
            else:
                yield from packet.decode()

    def _with_own_pre_skip(self, packet: Any, codec: Any) -> Any:
        """Leave the pre-skip to Opus's header, unless the container starts later than that.

        The header's is at 48 kHz (RFC 7845), and a container's may be counted at another rate.
        """
        pre_skip = int.from_bytes((codec.extradata or b"")[10:12], "little") / 48_000
        if -(packet.pts or 0) * packet.time_base > pre_skip + 0.001:
            return packet
        bare = self._av.Packet(bytes(packet))
        bare.stream, bare.pts, bare.time_base = packet.stream, packet.pts, packet.time_base
        return bare


def _without_gaps(frames: Iterator[Any], file: Any) -> Iterator[Any]:
    """Refuse gaps between frames' times, the only sign that FFmpeg skipped a damaged part."""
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
