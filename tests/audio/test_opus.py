"""Opus through the system's libopus, beside libsndfile."""

import ctypes
import io
import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support import shared, voice
from voxmill import DataError
from voxmill._audio import opus
from voxmill._audio.containers import _ogg_checksum
from voxmill._audio.decoding import decode

av = pytest.importorskip("av")


@pytest.fixture(autouse=True)
def system_library():
    if not opus.libopus() and not os.environ.get("CI"):
        pytest.skip("the system has no libopus that gives soundfile's samples")


def encoded(rate=48000, channels=1, bits=32_000, pause=0, **options):
    file, layout = io.BytesIO(), ("mono", "stereo")[channels - 1]
    samples = np.float32([voice(seed, 3 * rate + 77, rate) for seed in range(channels)])
    samples[:, rate : rate + pause * rate] = 0
    with av.open(file, "w", "opus") as output:
        track = output.add_stream("libopus", rate, options, layout=layout, bit_rate=bits)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def pages_of(data):
    return [bytearray(page) for page in re.split(b"(?=OggS\0)", data)[1:]]


def joined(pages):
    for number, page in enumerate(pages):
        struct.pack_into("<I", page, 18, number)
        page[22:26] = _ogg_checksum(page)
    return b"".join(pages)


def quickly(data, values=2**20):
    return np.concatenate(list(opus.opus_blocks(data, opus.scan_opus(data), values)))


def assert_libsndfiles(found, data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        expected = file.read(dtype="f4")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("rate", "channels", "bits", "options"),
    [
        (8000, 1, 10_000, {"application": "voip"}),
        (12000, 2, 24_000, {"frame_duration": "60"}),
        (16000, 1, 32_000, {"application": "lowdelay"}),
        (24000, 1, 24_000, {"application": "voip", "pause": 1}),
        (48000, 1, 32_000, {}),
        (48000, 1, 64_000, {"frame_duration": "2.5"}),
        (48000, 2, 256_000, {"frame_duration": "120"}),
    ],
)
def test_each_mode_gives_libsndfiles_samples(rate, channels, bits, options):
    data = encoded(rate, channels, bits, **options)
    found = quickly(data)
    assert len(found) == 3 * rate + 77
    assert_libsndfiles(found, data)
    np.testing.assert_array_equal(quickly(data, 100), found)


def test_a_clip_of_mls():
    data = shared("corpora/lab_pairs/13697_11991_000000.opus").read_bytes()
    assert_libsndfiles(quickly(data), data)


@pytest.mark.parametrize("original", [0, 7000, 8001, 11025, 16001, 22050, 24001, 44100, 96000])
def test_the_rate_and_the_trimming_are_libsndfiles(original):
    pages = pages_of(encoded())
    struct.pack_into("<HI", pages[0], 28 + 10, 311 + original % 7, original)
    found, rate = decode(data := joined(pages), "x")
    assert rate == soundfile.info(io.BytesIO(data)).samplerate
    assert_libsndfiles(found, data)


def test_damage_under_true_checksums_has_the_result_that_it_has_in_libsndfile(monkeypatch):
    def outcome(data):
        try:
            return len(decode(data, "x")[0])
        except DataError as error:
            return str(error)

    whole, random = encoded(8000, bits=10_000, application="lowdelay"), np.random.default_rng(0)
    for turn in range(100):
        pages = pages_of(whole)
        page = pages[random.choice([0, *range(2, len(pages))])]
        page[random.integers(4, 30 if turn % 2 else len(page))] ^= 1 << random.integers(8)
        found = outcome(joined(pages))
        with monkeypatch.context() as patch:
            patch.setattr(opus, "libopus", lambda: None)
            assert found == outcome(joined(pages))


def test_a_packet_may_span_pages():
    pages = pages_of(encoded(channels=2, bits=256_000))
    page, body = pages[2], 27 + pages[2][26]
    assert page[27] == 255
    opening = page[:6] + struct.pack("<q", -1) + page[14:26] + b"\1\xff" + page[body : body + 255]
    rest = (
        page[:5] + b"\1" + page[6:26] + bytes([page[26] - 1]) + page[28:body] + page[body + 255 :]
    )
    data = joined([*pages[:2], opening, rest, *pages[3:]])
    np.testing.assert_array_equal(quickly(data), quickly(joined(pages)))


@pytest.mark.parametrize("change", ["gain", "late start", "gap"])
def test_unusual_files_are_left_to_libsndfile(change):
    pages = pages_of(encoded())
    if change == "gain":
        struct.pack_into("<h", pages[0], 28 + 16, -768)
    for page in {"gain": [], "late start": pages[2:], "gap": pages[4:]}[change]:
        struct.pack_into("<q", page, 6, struct.unpack_from("<q", page, 6)[0] + 9600)
    data = joined(pages)
    assert opus.scan_opus(data) is None
    if change == "gap":
        with pytest.raises(DataError, match="cut short"):
            decode(data, "x")
    else:
        assert_libsndfiles(decode(data, "x")[0], data)


def test_a_page_that_ends_too_early_is_rejected():
    pages = pages_of(encoded())
    struct.pack_into("<q", pages[3], 6, 50_000)
    with pytest.raises(DataError, match="malformed"):
        decode(joined(pages), "x")


def test_the_samples_do_not_depend_on_which_library_there_is(monkeypatch):
    """PyAV's wheel has a later libopus, which rounds otherwise."""
    data, load = encoded(), ctypes.CDLL
    monkeypatch.setattr(opus, "libopus", opus.libopus.__wrapped__)
    for path in [*Path(av.__file__).parents[1].glob("av.libs/libopus*"), "missing.so"]:
        monkeypatch.setattr(ctypes, "CDLL", lambda name, path=path: load(str(path)))
        assert_libsndfiles(decode(data, "x")[0], data)
