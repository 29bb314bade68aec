"""The MP3 kernel beside mpg123, through libsndfile, and beside FFmpeg."""

import io
import os

import numpy as np
import pytest
import soundfile

from support import python, shared, voice
from voxmill import DataError
from voxmill._audio import streams
from voxmill._audio.containers import UnusualError
from voxmill._audio.mp3 import mp3_blocks, scan_mp3

av = pytest.importorskip("av")
RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
ROUNDING = 3e-6  # mpg123 and FFmpeg differ by half of this


def sound(rate, channels, seed=0):
    """A voice, noise, silence and clicks, which take every type of block and table of codes."""
    random = np.random.default_rng(seed)
    clicks = random.normal(0, 0.3, rate // 2) * (np.arange(rate // 2) % (rate // 9) < 40)
    noise = random.normal(0, 1, rate // 2) * np.geomspace(1e-4, 0.2, rate // 2)
    mono = np.concatenate([voice(seed, rate // 2, rate), noise, np.zeros(rate // 5), clicks])
    other = np.concatenate([0.8 * mono[:rate], mono[rate:][::-1]])  # alike at first, and then not
    return np.float32([mono, other][:channels])


def encoded(samples, rate, bits=64_000, marked=True, **options):
    file, layout = io.BytesIO(), ("mono", "stereo")[len(samples) - 1]
    with av.open(file, "w", "mp3", {"write_xing": str(int(marked))}) as output:
        track = output.add_stream("libmp3lame", rate, options, layout=layout, bit_rate=bits)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def with_kernel(data, values=2**20):
    return np.concatenate(list(mp3_blocks(data, scan_mp3(data), values)))


def outcome(data):
    try:
        return np.concatenate(list(streams.open_stream(data).blocks))
    except DataError as error:
        return str(error)


def assert_as_without_kernel(data, monkeypatch):
    found = outcome(data)
    with monkeypatch.context() as patch:
        patch.setattr(streams, "_handing_over", lambda quick, usual_way: usual_way().blocks)
        expected = outcome(data)
    if isinstance(expected, str):
        assert str(found) == expected
    else:
        limit = ROUNDING * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, rtol=0, atol=limit)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", RATES)
def test_every_rate_gives_mpg123s_samples(rate, channels):
    samples = sound(rate, channels)
    for bits in (32_000, 64_000, 320_000 if rate >= 32000 else 8000):
        data = encoded(samples, rate, bits)
        expected, found = soundfile.read(io.BytesIO(data), dtype="f4")[0], with_kernel(data)
        np.testing.assert_allclose(found, expected, rtol=0, atol=ROUNDING)


@pytest.mark.parametrize("channels", [1, 2])
def test_without_a_header_it_gives_all_of_ffmpegs_samples(channels):
    data = encoded(sound(44100, channels), 44100, 96_000, marked=False, abr="1")
    with av.open(io.BytesIO(data)) as file:
        expected = np.hstack([frame.to_ndarray() for frame in file.decode()]).T.squeeze()
    np.testing.assert_allclose(with_kernel(data), expected, rtol=0, atol=ROUNDING)


def test_real_files_need_no_other_decoder():
    files = [
        *shared("corpora/commonvoice").rglob("*.mp3"),
        shared("cases/long/readings/sonnet1.mp3"),
    ]
    assert len(files) > 10
    for file in files:
        expected = soundfile.read(file, dtype="f4")[0]
        np.testing.assert_allclose(with_kernel(file.read_bytes()), expected, rtol=0, atol=ROUNDING)


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (48000, 1), (44100, 2)])
def test_the_size_of_blocks_changes_no_bit(rate, channels):
    data = encoded(sound(rate, channels), rate)
    for values in (576 * channels * (2 if rate > 24000 else 1), 5000, 20_000):
        np.testing.assert_array_equal(with_kernel(data, values), with_kernel(data))


def test_libsndfile_takes_over_midway_without_a_seam(monkeypatch):
    first = encoded(sound(22050, 1), 22050)
    monkeypatch.setattr(streams, "_BLOCK", 4000)
    blocks = mp3_blocks(first * 2, scan_mp3(first * 2), 4000)
    assert len(next(blocks))
    with pytest.raises(UnusualError):  # at the second file's ID3 tag
        list(blocks)
    assert_as_without_kernel(first * 2, monkeypatch)


@pytest.mark.parametrize("seed", range(12))
def test_any_delay_padding_and_count_trim_as_in_mpg123(seed, monkeypatch):
    random = np.random.default_rng(seed)
    rate = int(random.choice(RATES))
    data = bytearray(encoded(sound(rate, 1)[:, : random.integers(2000, rate)], rate))
    mark = data.index(b"Info")
    data[mark + 141 : mark + 144] = random.bytes(3)
    data[mark + 11] += seed % 2  # some encoders count the marked frame too
    data[mark + 120] *= seed % 3 > 0  # with no encoder's name, there is no tag
    assert_as_without_kernel(bytes(data), monkeypatch)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 2), (22050, 1), (44100, 2), (48000, 1)])
def test_damage_has_the_result_that_it_has_in_libsndfile(rate, channels, monkeypatch):
    whole, random = encoded(sound(rate, channels)[:, -rate:], rate), np.random.default_rng(rate)
    starts = [at for at in range(len(whole) - 40) if whole[at] == 255 and whole[at + 1] >= 0xE2]
    for turn in range(100):
        data = bytearray(whole)
        at = random.choice(starts) + random.integers(36) if turn % 2 else random.integers(len(data))
        data[at] ^= 1 << random.integers(8)
        assert_as_without_kernel(bytes(data), monkeypatch)


@pytest.mark.heavy
def test_decoding_and_resampling_do_not_depend_on_the_vector_width(tmp_path):
    program = """if True:
        import hashlib, sys
        from voxmill._audio.decoding import decode
        from voxmill.dsp._kernels import simd
        from voxmill.dsp._resample import resample
        if sys.argv[1] == "other":
            simd.VECTOR_BYTES = 96 - simd.VECTOR_BYTES
        samples, rate = decode(open("a.mp3", "rb").read(), "a")
        print([hashlib.md5(each).hexdigest() for each in (samples, resample(samples, rate, 16000))])
    """
    (tmp_path / "a.mp3").write_bytes(encoded(sound(48000, 2), 48000))
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    other = python("-c", program, "other", cwd=tmp_path, env=fresh).stdout
    assert other == python("-c", program, "own", cwd=tmp_path).stdout != ""
