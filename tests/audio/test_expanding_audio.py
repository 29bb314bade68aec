"""A small file cannot ask for much memory."""

import io
import sys

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, make_corpus, python, voice
from voxmill._audio.decoding import Recording, decode
from voxmill.dsp._resample import resample


def silence(seconds, rate, channels=1, *, stated=True):
    samples = np.zeros((seconds * rate, channels), np.int16)
    soundfile.write(file := io.BytesIO(), samples, rate, "PCM_16", format="FLAC")
    data = file.getvalue()
    return data if stated else data[:22] + bytes(4) + data[26:]


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(
    ("seconds", "rate", "channels", "limit"), [(601, 1000, 1, 600), (20, 192_000, 8, 19)]
)
def test_a_small_file_gives_no_long_utterance(seconds, rate, channels, limit, stated):
    data = silence(seconds, rate, channels, stated=stated)
    recording = Recording(data, "x")
    for read in (lambda: decode(data, "x"), lambda: recording.cut(0, None, None)):
        with pytest.raises(voxmill.DataError, match=f"^x cannot .* lasts over {limit} s"):
            read()
    assert len(recording.cut(seconds - 5, None, None)[0]) == 5 * rate


def test_a_long_utterance_with_sound_in_it_is_read():
    samples = np.round(voice(0, 1_200_000, 1000) * 32768) / 32768
    soundfile.write(file := io.BytesIO(), samples, 1000, "PCM_16", format="FLAC")
    assert_close(decode(file.getvalue(), "x")[0], samples)


def test_resampling_has_the_limit_of_an_utterance():
    with pytest.raises(voxmill.DataError, match="from 1,000 to 768,000 Hz it would have over"):
        resample(np.zeros(350_000, np.float32), 1000, 768_000)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_hours_of_silence_are_one_rejection_under_a_cap(tmp_path):
    make_corpus(tmp_path / "in", 3)
    (tmp_path / "in/wavs/clip001.wav").write_bytes(silence(12_000, 1000))
    program = (
        "import resource, voxmill; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)); "
        "store = voxmill.prepare('in', 'store', 'hifigan', jobs=1); "
        "print(len(store), store.rejected)"
    )
    said = python("-c", program, cwd=tmp_path).stdout
    assert said.startswith("2 ")
    assert "clip001.wav cannot be used: by its header, it lasts over 600 s" in said


def test_a_very_low_rate_gives_no_long_utterance_but_a_telephones_does():
    with pytest.raises(voxmill.DataError, match="22,050 Hz it would last over 1,306 s"):
        resample(np.zeros(2_000_000, np.float32), 1000, 22_050)
    assert len(resample(np.zeros(3600 * 8000, np.float32), 8000, 22_050)) == 3600 * 22_050
