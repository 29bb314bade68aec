"""A clip as one small file that gives its very samples again."""

import io

import numpy as np

from voxmill._audio.clips import Clip, ClipReader
from voxmill._audio.decoding import decode
from voxmill._audio.streams import open_stream, wav_bytes
from voxmill._base.arrays import Array, Bytes


def file_of(reader: ClipReader, clip: Clip, channel: int | None) -> Bytes:
    """Return a file from which `samples_in` gives a clip, given the same `channel`.

    It is the clip's own, unless the clip is only a part of that, or is resampled first.
    """
    data = reader.fetch(clip)
    if clip.cutting == (None, None, channel, None):
        return data
    samples, rate = reader.decode(clip)
    if not clip.start:  # lists often give a whole file as a span, or name its only channel
        stream = open_stream(data)
        may_be_all = (stream.rate, stream.stated_length) == (rate, len(samples))
        if may_be_all and (stream.channels == 1 or clip.channel == channel):
            return data
    for bits in (16, 24) if fits_flac(rate) else ():
        scaled = samples * np.float32(2 ** (bits - 1))
        whole = np.clip(scaled, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1).astype(np.int32)
        if np.array_equal(whole, scaled):
            return flac_bytes(whole, rate, bits)
    return wav_bytes(samples, rate)


def samples_in(data: Bytes, name: str, channel: int | None) -> tuple[Array, int]:
    """Return the samples and rate of a file from `file_of`. One of one channel gives that."""
    if channel and open_stream(data).channels == 1:
        channel = None
    return decode(data, name, channel, trusted=True)


def fits_flac(rate: int) -> bool:
    """Say whether the headers of FLAC's frames can state a rate."""
    return rate < 2**16 or (rate % 10 == 0 and rate < 655_350)


def flac_bytes(whole: Array, rate: int, bits: int = 16) -> bytes:
    """Return a mono FLAC file of whole numbers that have so many bits."""
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, whole.astype(np.int32) << 32 - bits, rate, f"PCM_{bits}", format="FLAC")
    return file.getvalue()
