"""Audio that libsndfile does not open, beside what FFmpeg, SoX and `flac` make of it."""

import io
import struct
import sys

import numpy as np
import pytest
import soundfile
from audio.programs import run

from support import assert_close, voice
from voxmill import DataError
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._audio.decoding import Recording, decode
from voxmill._corpus import read_corpus

RATE = 16000
SAMPLES = np.round(voice(0, 40_123, RATE) * 32768).astype(np.float32) / 32768
STEREO = np.stack([SAMPLES, SAMPLES[::-1]], axis=1)
ID3 = b"ID3\4\0\0\0\0\0\5" + bytes(5)
# Each shows when it is cut short, or joined to another.
SIZED = {
    "g722.wav": "-c:a g722",
    "g726.wav": "-ar 8000 -c:a g726",
    "yamaha.wav": "-c:a adpcm_yamaha",
    "mp2.wav": "-c:a mp2",
    "mp3.wav": "-c:a libmp3lame",
    "g722.au": "-c:a g722",
    "alac.caf": "-c:a alac",
    "ima.caf": "-c:a adpcm_ima_qt",
    "alac.m4a": "-c:a alac",
    "a.tta": "",
}
OTHERS = {
    "a.spx": "-c:a libspeex",
    "tagged.aac": "-write_id3v2 1",
    "a.ac3": "-ar 48000",
    "a.eac3": "-ar 48000",
    "a.ts": "-c:a aac",
    "a.m2ts": "-c:a mp2",
    "a.mpg": "-c:a mp2",
    "a.rm": "-ar 44100",
    "a.gsm": "-ar 8000",
    "a.voc": "",
    "video.ogv": "-f lavfi -i color=s=16x16:d=1 -c:a libvorbis",
}


def written(samples=SAMPLES, kind="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format=kind)
    return file.getvalue()


def converted(folder, name):
    run(f"ffmpeg -i - {(SIZED | OTHERS)[name]} {name}", folder, written())
    return (folder / name).read_bytes()


def without_sizes(data):
    at = data.index(b"data") + 4
    if data[:4] == b"RF64":
        return data[:20] + bytes(24) + data[44:]
    return data[:4] + bytes(4) + data[8:at] + bytes(4) + data[at + 4 :]


@pytest.mark.parametrize("name", SIZED | OTHERS)
def test_a_file_gives_ffmpegs_samples(tmp_path, name):
    data = converted(tmp_path, name)
    expected = np.frombuffer(run(f"ffmpeg -i {name} -f f32le -", tmp_path), np.float32)
    assert_close(decode(data, "x")[0], expected, 1e-5)
    if name in SIZED:
        for damaged in (data[: len(data) // 2], data[: len(data) * 9 // 10], data + data):
            with pytest.raises(DataError):
                decode(damaged, "x")


@pytest.mark.parametrize("name", ["g722.wav", "alac.caf", "a.spx", "tagged.aac", "a.tta"])
def test_without_av_the_advice_is_to_install_it(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(DataError, match=r'pip install "av>=\d+"`$'):
        decode(converted(tmp_path, name), "x")


@pytest.mark.parametrize("name", ["a.ac3", "a.ts", "a.tta"])
def test_a_hole_is_not_passed_over(tmp_path, name):
    data = converted(tmp_path, name)
    with pytest.raises(DataError):
        decode(data[:9000] + bytes(1500) + data[10_500:], "x")


@pytest.mark.parametrize("options", ["", "--ogg"])
def test_flac_of_32_bits(tmp_path, options):
    whole = np.random.default_rng(0).integers(-(2**31), 2**31, (20_000, 2), np.int32)
    whole[9000:] //= 999
    (tmp_path / "a.wav").write_bytes(written(whole, subtype="PCM_32"))
    data = run(f"flac -c --no-seektable {options} a.wav", tmp_path)
    assert_close(decode(data, "x", 1)[0], whole[:, 1].astype(np.float32) / 2**31)
    if not options:
        first, last = data.index(b"\xff\xf8\xc5"), data.rindex(b"\xff\xf8\x75")
        second = data.index(data[first : first + 3], first + 9)
        for damaged in (data[:last], data[:-9], data[:first] + data[second:], data + data):
            with pytest.raises(DataError):
                Recording(damaged, "x").cut(0, None, 0)
        with pytest.raises(DataError, match="missing"):
            Recording(data[:first] + data[second:], "x").cut(0, 0.1, 0)


def test_the_pauses_of_amr_keep_their_length(tmp_path):
    data = run("sox - -r 8k -t amr-nb -", tmp_path, written(np.pad(SAMPLES, (RATE, RATE))))
    expected = decode(run("sox -t amr-nb - -b 16 -t wav -", tmp_path, data), "x")[0]
    found = decode(data, "x")[0]
    assert len(found) == len(expected)
    levels = [np.std(each.reshape(-1, 160), axis=1) for each in (found, expected)]
    assert np.corrcoef(levels)[0, 1] > 0.95  # the two decoders differ


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("samples", [SAMPLES, STEREO], ids=["mono", "stereo"])
def test_sizes_that_were_left_at_zero(monkeypatch, kind, subtype, samples):
    monkeypatch.setitem(sys.modules, "av", None)
    data = without_sizes(written(samples, kind, subtype))
    assert_close(decode(data, "x", 0)[0], SAMPLES)
    with pytest.raises(DataError, match="joined"):
        decode(data + data, "x")


def test_the_tags_of_an_empty_wav_are_not_its_audio():
    with pytest.raises(DataError, match="no samples"):
        decode(written(SAMPLES[:0]) + b"bext" + struct.pack("<I", 40) + b"x" * 40, "x")


@pytest.mark.parametrize("kind", ["WAV", "RF64", "AIFF", "FLAC"])
def test_a_tag_before_any_file_is_skipped(kind):
    footed = b"ID3\4\0\x10\0\0\0\5" + bytes(5) + b"3DI\4\0\x10\0\0\0\5"
    for tag in (ID3, footed, *[ID3 + bytes(99)] * (kind == "FLAC")):
        assert_close(decode(tag + written(kind=kind), "x")[0], SAMPLES)
    with pytest.raises(DataError, match="joined"):
        decode((ID3 + written(kind=kind)) * 2, "x")


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converted(tmp_path, "a.ts")
    lists = [
        b"ffconcat version 1.0\nfile a.ts\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.ts\n#EXT-X-ENDLIST\n",
    ]
    for data in (*lists, ID3 + lists[0]):
        with pytest.raises(DataError, match="not recognised"):
            decode(data, "x")


def test_noise_is_not_audio_whatever_it_starts_with():
    random = np.random.default_rng(0)
    starts = [
        b"",
        ID3,
        b"\x0bw",
        b"\xff\xf0",
        b"\xff\xf1",
        b"TTA1",
        b"\0\0\1\xba",
        b"caff",
        b".RMF",
    ]
    for start in [*starts, b"RIFF\0\0\0\0WAVE", b"FORM", b"riff", b"OggS"] * 5:
        with pytest.raises(DataError):
            decode(start + random.bytes(20_000), "x")


def test_shorten_of_mu_law_names_the_program_that_reads_it():
    fields = b"sample_rate -i 8000\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n"
    with pytest.raises(DataError, match=r"µ-law.*sph2pipe.*--run-commands"):
        decode((b"NIST_1A\n   1024\n" + fields).ljust(1024) + b"ajkg\2", "x")


@pytest.mark.parametrize("ending", ["webm", "mka", "mp4"])
@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_opus_starts_on_time_whatever_rate_it_was_made_from(tmp_path, ending, rate):
    for name in ("a.ogg", f"a.{ending}"):
        run(f"ffmpeg -i - -ar {rate} -c:a libopus {name}", tmp_path, written())
    expected = np.frombuffer(run("ffmpeg -i a.ogg -f f32le -", tmp_path), np.float32)
    samples, _ = decode((tmp_path / f"a.{ending}").read_bytes(), "x")
    assert_close(samples[: len(expected)] if ending == "mp4" else samples, expected, 1e-5)


def test_raw_g722_is_known_by_its_ending(tmp_path):
    run("ffmpeg -i - a.g722", tmp_path, written())
    expected = np.frombuffer(run("ffmpeg -i a.g722 -f f32le -", tmp_path), np.float32)
    (clip,) = clips_of(read_corpus(tmp_path).table)
    samples, rate = ClipReader(tmp_path).decode(clip)
    assert rate == RATE
    assert np.array_equal(samples, expected)
