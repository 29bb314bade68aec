"""Files whose parts are lost, repeated, joined or unlike their headers."""

import io
import re
import shutil
import struct
import subprocess

import av
import numpy as np
import pytest
import soundfile

from support import assert_close, shared, voice
from voxmill import DataError
from voxmill._audio.decoding import Recording, decode
from voxmill._audio.streams import open_stream

RATE, FRAME = 16000, 4096
WHOLE = (voice(0, 10 * FRAME + 99, RATE) * 32768).astype(np.int16)
SAMPLES = WHOLE / np.float32(32768)
ID3 = b"ID3\4\0\0\0\0\0\5" + bytes(5)


def written(samples=WHOLE, kind="FLAC", subtype="PCM_16", rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def encoded(container, codec, samples=WHOLE, rate=RATE):
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(file := io.BytesIO(), "w", container, {"page_duration": "200000"}) as output:
        track = output.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def flac_parts(data):
    """Return the header and the frames, as FFmpeg parts them."""
    with av.open(io.BytesIO(data)) as file:
        frames = [bytes(packet) for packet in file.demux() if packet.size]
    return data[: -sum(map(len, frames))], frames


def stating(header, samples):
    return header[:22] + struct.pack(">I", samples) + header[26:]


def in_matroska(header, frames):
    with (
        av.open(io.BytesIO(header + b"".join(FRAMES))) as source,
        av.open(file := io.BytesIO(), "w", "matroska") as output,
    ):
        track = output.add_stream_from_template(source.streams.audio[0])
        for at, frame in enumerate(frames):
            packet = av.Packet(frame)
            packet.stream, packet.time_base = track, source.streams.audio[0].time_base
            packet.pts = packet.dts = at * FRAME
            output.mux(packet)
    return file.getvalue()


def as_span(data, start=2.0, end=2.5):
    return Recording(data, "x").cut(start, end, None)[0]


def assert_refused(data, reason):
    for read in (lambda: decode(data, "x"), lambda: Recording(data, "x").cut(2, None, None)):
        with pytest.raises(DataError, match=f"x cannot be decoded: .*{reason}"):
            read()


HEADER, FRAMES = flac_parts(written())
STEREO = np.stack([WHOLE, WHOLE // 2], axis=1)
DISORDERS = {
    "missing": lambda parts: parts[:4] + parts[5:],
    "swapped": lambda parts: [*parts[:4], parts[5], parts[4], *parts[6:]],
    "repeated": lambda parts: parts[:5] + parts[4:],
    "replaced": lambda parts: [*parts[:4], parts[3], *parts[5:]],
}


@pytest.mark.parametrize("disorder", DISORDERS.values(), ids=DISORDERS)
def test_flac_frames_out_of_order(disorder):
    frames = disorder(FRAMES)
    for header in (HEADER, stating(HEADER, 0), ID3 + HEADER):
        assert_refused(data := header + b"".join(frames), r"out of order at 1\.\d\d s")
        assert_close(as_span(data, 0.5, 1), SAMPLES[8000:16000])
    assert_refused(in_matroska(HEADER, frames), "out of order")


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (written(rate=22050), "rate changes"),
        (written(rate=12345), "rate changes"),
        (written(subtype="PCM_24"), "bit depth changes"),
        (written(STEREO), "channels changes"),
    ],
    ids=["rate", "odd rate", "depth", "channels"],
)
def test_flac_whose_form_changes(other, reason):
    frames = FRAMES[:4] + flac_parts(other)[1][4:]
    for header in (HEADER, stating(HEADER, 0)):
        assert_refused(header + b"".join(frames), f"{reason} at 1.02 s")
    assert_refused(flac_parts(other)[0] + b"".join(FRAMES), f"{reason} at 0.00 s")
    assert_refused(in_matroska(HEADER, frames), reason)


def test_flac_in_another_container_is_checked_against_its_checksums():
    assert_close(decode(in_matroska(HEADER, FRAMES), "x")[0], SAMPLES)
    damaged = FRAMES[4][:-9] + bytes([FRAMES[4][-9] ^ 1]) + FRAMES[4][-8:]
    assert_refused(in_matroska(HEADER, [*FRAMES[:4], damaged, *FRAMES[5:]]), "Invalid data")


def test_a_lost_first_frame_does_not_shift_a_span():
    with pytest.raises(DataError, match="cut short"):
        as_span(HEADER + b"".join(FRAMES[1:]), 0, 0.5)


def test_a_piece_of_a_longer_flac_stream_is_read():
    for samples in (0, len(WHOLE) - 3 * FRAME):
        data = stating(HEADER, samples) + b"".join(FRAMES[3:])
        assert_close(decode(data, "x")[0], SAMPLES[3 * FRAME :])


@pytest.mark.parametrize("stated", [0, 1, 5000, 2 * FRAME, 10 * FRAME, len(WHOLE)])
@pytest.mark.parametrize("tag", [b"", b"TAG" + bytes(125)], ids=["bare", "tagged"])
def test_all_of_a_flac_is_read_whatever_less_it_states(stated, tag):
    data = stating(HEADER, stated) + b"".join(FRAMES) + tag
    assert_close(decode(data, "x")[0], SAMPLES)
    assert_close(as_span(data), SAMPLES[32000:40000])


def test_a_flac_of_unknown_length_shows_that_it_is_cut_short():
    assert_refused((stating(HEADER, 0) + b"".join(FRAMES))[:-20], "cut short")


@pytest.mark.skipif(not shutil.which("flac"), reason="needs flac")
@pytest.mark.parametrize("name", ["12-bit", "15-bit", "20-bit"])
def test_unusual_depths_give_the_reference_decoders_samples(name):
    path = shared(f"cases/flac/{name}.flac")
    wav = subprocess.run(["flac", "-dcs", path], capture_output=True, check=True).stdout
    found = np.concatenate(list(open_stream(path.read_bytes()).blocks))
    assert_close(found, soundfile.read(io.BytesIO(wav), dtype="float32")[0])


def test_the_conformance_file_whose_depth_changes():
    assert_refused(shared("cases/flac/changing-depth.flac").read_bytes(), "bit depth changes")


def ogg(codec, samples=WHOLE, rate=RATE):
    if codec == "VORBIS":
        return written(np.tile(samples.T, 3).T, "OGG", codec, rate)
    return encoded("ogg", codec, samples, rate)


@pytest.mark.parametrize("codec", ["VORBIS", "libopus", "flac"])
def test_a_chained_ogg_is_read_whole_or_refused(codec):
    links = [ogg(codec), ogg(codec, WHOLE[::-1].copy())]
    alone = [soundfile.read(io.BytesIO(link), dtype="f4")[0] for link in links if codec != "flac"]
    alone = alone or [SAMPLES, SAMPLES[::-1]]
    chained, expected = b"".join([*links, links[0]]), np.concatenate([*alone, alone[0]])
    assert_close(decode(chained, "x")[0], expected)
    assert_close(as_span(chained, 2, 7.5), expected[2 * RATE : int(7.5 * RATE)])
    assert_refused(links[0] + ogg(codec, rate=8000), "rate changes midway, from 16000 to 8000")
    assert_refused(links[0] + ogg(codec, STEREO), "channels changes midway, from 1 to 2")
    assert_refused(links[0][: links[0].rindex(b"OggS")] + links[1], "Ogg")


@pytest.mark.parametrize("codec", ["VORBIS", "libopus", "flac"])
def test_ogg_pages_out_of_order_or_damaged(codec):
    data = ogg(codec)
    pages = re.split(b"(?=OggS\0)", data)[1:]
    assert len(pages) > 6
    for disorder in DISORDERS.values():
        assert_refused(b"".join(disorder(pages)), "page is missing, repeated or out of order")
    at = len(data) // 2
    assert_refused(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "page at byte .* is damaged")


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC"])
def test_joined_files_are_not_taken_for_the_first(kind):
    assert_refused(
        written(kind=kind) + written(kind=kind, rate=8000), "joined|more than its header"
    )


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("matroska", "pcm_s16le")])
def test_joined_containers_are_not_taken_for_the_first(container, codec):
    assert_refused(encoded(container, codec) + encoded(container, codec, rate=8000), "joined")


def test_matroska_with_a_hole_or_no_end():
    data = encoded("matroska", "libopus", np.tile(WHOLE, 6))
    assert len(decode(data, "x")[0]) >= 6 * len(WHOLE) * 3  # at 48 kHz
    assert len(decode(data + encoded("matroska", "libopus"), "x")[0]) >= 7 * len(WHOLE) * 3
    at = len(data) // 2
    assert_refused(data[:at] + bytes(999) + data[at + 999 :], "audio is missing from")
    assert_refused(data[:at], "cut short")


def test_joined_mp3s_are_read_whole_or_refused():
    first = encoded("mp3", "libmp3lame")
    assert 0 <= len(decode(first * 2, "x")[0]) - 2 * len(WHOLE) < 5000  # the encoder's padding
    assert_refused(first + encoded("mp3", "libmp3lame", rate=22050), "decoder stops")
    at = first.index(b"Info") + 8
    understated = first[:at] + struct.pack(">I", 9) + first[at + 4 :]
    assert 0 <= len(decode(understated, "x")[0]) - len(WHOLE) < 2500


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "ULAW"])
def test_a_wav_with_more_sound_than_it_states(subtype):
    data = written(kind="WAV", subtype=subtype)
    at = data.index(b"data") + 4
    assert_refused(data[:at] + struct.pack("<I", 6000) + data[at + 4 :], "more than its header")


@pytest.mark.parametrize(
    "after", [bytes(999), b"\n", ID3, b"TAG" + b"x" * 125, b"cue \3\0\0\0abc\0LIST\xff\0\0\0INFO"]
)
def test_padding_and_tags_after_a_wav_are_no_fault(after):
    assert_close(decode(written(kind="WAV") + after, "x")[0], SAMPLES)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_cut_header_is_refused_with_no_traceback():
    """libsndfile then seeks to before the file's start, in a callback that cannot raise."""
    for size in range(20, 54):
        with pytest.raises(DataError):
            decode(written(kind="AIFF")[:size], "a.aiff")
