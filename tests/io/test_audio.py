import io
import struct

import numpy as np
import pytest
import soundfile

import voxmill
from support import shared, voice
from voxmill._audio.decoding import decode

SAMPLES = np.round(voice(0, 5001) * 32768) / 32768


def encoded(samples=SAMPLES, subtype="PCM_16", kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, 22050, subtype, format=kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("subtype", "kind", "error"),
    [
        ("PCM_16", "WAV", 0),
        ("PCM_24", "WAV", 0),
        ("PCM_32", "WAVEX", 0),
        ("FLOAT", "WAV", 0),
        ("PCM_16", "FLAC", 0),
        ("PCM_U8", "WAV", 1 / 128),
    ],
)
def test_every_format_is_scaled_by_its_own_range(subtype, kind, error):
    """FastPitch's defect 8."""
    samples, rate = decode(encoded(SAMPLES, subtype, kind), "x")
    assert (rate, samples.dtype) == (22050, np.float32)
    np.testing.assert_allclose(samples, SAMPLES, rtol=0, atol=error)


def test_channels_are_averaged():
    stereo = np.stack([np.zeros_like(SAMPLES), SAMPLES], axis=1)
    np.testing.assert_array_equal(decode(encoded(stereo), "x")[0], SAMPLES / 2)


def test_extra_chunks_and_a_streamed_header_read_like_a_plain_file():
    plain = encoded()
    tagged = plain[:36] + b"LIST\3\0\0\0abc\0" + plain[36:] + b"id3 \2\0\0\0ab"
    streamed = plain[:40] + struct.pack("<I", 0xFFFFFFFF) + plain[44:]
    for data in (tagged, streamed):
        np.testing.assert_array_equal(decode(data, "x")[0], SAMPLES)


@pytest.mark.parametrize(
    "name", ["pcm24_extensible.wav", "float32.wav", "rf64.wav", "sphere.sph", "streamed_header.wav"]
)
def test_other_programs_files_give_the_sources_samples(ljspeech, name):
    source = soundfile.read(ljspeech / "wavs/LJ001-0002.wav", dtype="float32")[0]
    found = decode(shared(f"corpora/formats/made/{name}").read_bytes(), name)[0]
    np.testing.assert_array_equal(found, source)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"not audio at all" * 9, "not recognised"),
        (encoded()[:3000], "cut short"),
        (encoded(subtype="PCM_24")[:3000], "cut short"),
        (encoded(kind="FLAC")[:3000], ""),
        (encoded(SAMPLES[:0]), "no samples"),
        (encoded(SAMPLES * np.nan, "FLOAT"), "NaN"),
        (encoded(SAMPLES * 32768, "FLOAT"), "full scale is 1"),
        (encoded()[:24] + bytes(4) + encoded()[28:], "rate of 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_is_explained(data, message):
    with pytest.raises(voxmill.DataError, match=f"x.wav cannot be decoded: .*{message}"):
        decode(data, "x.wav")
