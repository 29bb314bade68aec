"""The FLAC kernel, beside libFLAC's and FFmpeg's encoders and libsndfile's decoder."""

import io

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from support import assert_close, shared, voice
from voxmill import DataError
from voxmill._audio import streams
from voxmill._audio.flac import flac_header
from voxmill._audio.streams import open_stream


def by_kernel(data):
    """Decode with no falling back on libsndfile."""
    return np.concatenate(list(streams._from_flac(data).blocks))


def by_libsndfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def signal(seed, length, channels):
    """Stretches of all that an encoder treats differently."""
    random, tone = np.random.default_rng(seed), voice(seed, length)
    kinds = [tone, tone * 1e-3, np.round(tone * 64) / 64, random.uniform(-1, 1, length)]
    kinds += [np.zeros(length), np.full(length, 0.25), (random.random(length) < 0.002) * 0.99]
    kinds += [np.linspace(-0.9, 0.9, length) ** 3]
    picks = random.integers(len(kinds), size=length // 4608 + 1).repeat(4608)[:length]
    mono = np.array(kinds)[picks, np.arange(length)]
    others = [mono, mono * 0.9 + tone * 0.01, -mono, mono * 0.1, np.roll(tone, 99)]
    return np.stack([others[at] for at in random.integers(len(others), size=channels)], axis=1)


def written(samples, subtype="PCM_16", rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="FLAC")
    return file.getvalue()


@settings(max_examples=60)
@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 17, 192, 4097, 30_000]),
    st.sampled_from([1, 2, 2, 5]),
    st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]),
    st.sampled_from([16000, 11025, 12000, 88210]),
)
def test_what_libflac_writes(seed, length, channels, subtype, rate):
    data = written(signal(seed, length, channels), subtype, rate)
    assert_close(by_kernel(data), by_libsndfile(data))
    assert open_stream(data).rate == rate


@pytest.mark.parametrize("mode", ["indep", "left_side", "right_side", "mid_side"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("s16", {"compression_level": "0", "frame_size": "192"}),
        ("s16", {"compression_level": "8", "frame_size": "100"}),
        ("s16", {"min_prediction_order": "29", "max_prediction_order": "32"}),
        ("s32", {"min_prediction_order": "13", "max_prediction_order": "18"}),
        ("s32", {"lpc_type": "fixed", "frame_size": "65535"}),
    ],
)
def test_what_ffmpeg_writes(kind, options, mode):
    whole = (signal(1, 40_000, 2) * (2 ** (int(kind[1:]) - 1) - 1)).astype(f"int{kind[1:]}")
    with av.open(file := io.BytesIO(), "w", format="flac") as container:
        track = container.add_stream("flac", 44100, options | {"ch_mode": mode}, format=kind)
        frame = av.AudioFrame.from_ndarray(whole.reshape(1, -1), kind, "stereo")
        frame.sample_rate = 44100
        container.mux([*track.encode(frame), *track.encode(None)])
    assert_close(by_kernel(file.getvalue()), by_libsndfile(file.getvalue()))


def test_real_files():
    paths = sorted(shared("corpora/librispeech").rglob("*.flac"))
    for data in (path.read_bytes() for path in paths):
        assert_close(by_kernel(data), by_libsndfile(data))
    assert len(paths) == 24


def test_a_long_file_comes_in_blocks(monkeypatch):
    data = written(signal(0, 100_000, 2))
    for name, size in (("flac._FLAC_CHUNK", 20_000), ("streams._BLOCK", 10_000)):
        monkeypatch.setattr(f"voxmill._audio.{name}", size)
        assert_close(by_kernel(data), by_libsndfile(data))


def test_damage_is_refused_or_harmless():
    data, random = written(signal(3, 20_000, 2)), np.random.default_rng(0)
    intact, start, refused = by_libsndfile(data), flac_header(data)[1], 0
    for _ in range(300):
        changed, at = bytearray(data), int(random.integers(start, len(data)))
        changed[at : at + int(random.choice([1, 40, 10**6]))] = random.bytes(random.choice([1, 40]))
        try:
            assert_close(np.concatenate(list(open_stream(bytes(changed)).blocks)), intact)
        except DataError:
            refused += 1
    assert refused > 290
