import io
import struct
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile

import voxmill
from support import read_audio, shared, voice
from voxmill._audio import decoding
from voxmill._audio.decoding import Recording, decode

LOSSLESS = "pcm24_extensible pcm32 float32 rf64 flac24 sphere sphere_named_wav streamed_header"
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
    """FastPitch divides every format by 32768."""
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


def test_lossless_files_give_the_sources_features(tmp_path, ljspeech):
    store = voxmill.prepare(shared("corpora/formats/made"), tmp_path, "kaldi-fbank")
    source = store.recipe.extract(*read_audio(ljspeech / "wavs/LJ001-0002.wav"))["mel"]
    for name in LOSSLESS.split():
        np.testing.assert_array_equal(store[name]["mel"], source)
    halved = store["stereo_right_only"]["mel"] + np.log(4)
    np.testing.assert_allclose(halved, source, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "length", "rate"),
    [
        ("made/mp3_vbr_no_header.mp3", 43_200, 22050),
        ("made/mp3_gapless.mp3", 41_885, 22050),
        ("made/vorbis.ogg", 41_885, 22050),
        ("made/opus.opus", 91_179, 48000),
        ("made/alaw_8k.wav", 15_197, 8000),
        ("made/aac.m4a", 41_984, 22050),
        ("found/lhotse/stereo.mp3", 8000, 8000),
        ("found/lhotse/stereo.sph", 8000, 8000),
        ("found/audiomentations/testing.m4a", 141_312, 44100),
    ],
)
def test_other_programs_files_have_their_true_lengths(name, length, rate):
    if name.endswith(".m4a"):
        pytest.importorskip("av")
    samples, found = decode(shared(f"corpora/formats/{name}").read_bytes(), name)
    assert (len(samples), found) == (length, rate)


def with_ffmpeg(container, codec, rate, **options):
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", container, options) as output:
        track = output.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(voice(0, rate, rate)[None], "fltp", "mono")
        frame.sample_rate = rate
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_an_mp3_without_a_length_gives_ffmpegs_samples(rate):
    data = with_ffmpeg("mp3", "libmp3lame", rate, write_xing="0")
    with pytest.importorskip("av").open(io.BytesIO(data)) as file:
        expected = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()])
    np.testing.assert_allclose(decode(data, "x")[0], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("container", ["mp4", "matroska", "adts"])
def test_other_containers_need_the_extra(container, monkeypatch):
    data = with_ffmpeg(container, "aac", 16000)
    assert 16000 <= len(decode(data, "x")[0]) <= 16000 + 2048
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(voxmill.DataError, match="extra 'av'"):
        decode(data, "x")


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        ("WAV", "ULAW"),
        ("RF64", "PCM_16"),
        ("W64", "PCM_16"),
        ("AU", "PCM_16"),
        ("CAF", "PCM_16"),
        ("AIFF", "PCM_16"),
        ("NIST", "PCM_16"),
        ("FLAC", "PCM_16"),
        ("OGG", "VORBIS"),
        ("MP3", "MPEG_LAYER_III"),
    ],
)
def test_a_file_that_was_cut_short_is_never_read_as_whole(kind, subtype):
    data = encoded(voice(0, 90_000), subtype, kind)
    assert len(decode(data, "x")[0]) == 90_000
    for share in (0.5, 0.9):
        with pytest.raises(voxmill.DataError, match="x cannot be decoded"):
            decode(data[: int(share * len(data))], "x")


def test_a_recording_is_decoded_once_and_only_a_little_of_it_is_kept(monkeypatch):
    whole = np.random.default_rng(0).integers(-99, 99, 8_000_000, np.int16)
    data, opened, real = encoded(whole, kind="FLAC"), [], decoding.open_stream
    Recording(data, "x").cut(0, 5, None)  # which loads the kernels
    monkeypatch.setattr(decoding, "open_stream", lambda data: opened.append(1) or real(data))
    recording = Recording(data, "x")
    tracemalloc.start()
    for start in range(0, 355, 3):  # they overlap
        found = recording.cut(start, start + 5, None)[0]
        assert np.array_equal(found * 32768, whole[start * 22050 : (start + 5) * 22050])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(opened) == 1
    assert peak < 4 * len(whole) / 2
    with pytest.raises(voxmill.DataError, match="past the end of x"):
        recording.cut(360, 370, None)


def test_an_absurd_header_is_refused_before_any_decoding():
    flac = bytearray(encoded(kind="FLAC"))
    flac[21:26] = bytes([flac[21] | 15, 255, 255, 255, 255])  # 2**36 - 1 samples
    with pytest.raises(voxmill.DataError, match="by its header, it has over 268,435,456 samples"):
        decode(bytes(flac), "x")
    with pytest.raises(voxmill.DataError, match="65 channels, and the limit is 64"):
        decode(encoded(np.zeros((9, 65))), "x")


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
