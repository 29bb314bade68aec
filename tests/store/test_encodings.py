"""The values of `stored_as`: their sizes, and the errors that the manual gives."""

import io

import numpy as np
import pytest
import soundfile

import voxmill
from support import DEMO, assert_close, contents, voice, write_list
from voxmill import clean
from voxmill._store.store import view_of
from voxmill.dsp._packing import pack, unpack

HALF = {f"features.{name}.stored_as": "float16" for name in ("mel", "pitch")}
PLAIN = {"features.audio.stored_as": "plain"}
PACKED = {"features.mel.stored_as": "packed"}
FLAC = {"features.audio.stored_as": "flac"}


def prepare(corpus, store, changes=None):
    chosen = voxmill.recipe("fastpitch", {"features.audio.kind": "audio", **(changes or {})})
    return voxmill.prepare(corpus, store, chosen)


def bytes_of(store, name):
    return view_of(store).snapshot.tables.places(name, slice(None))[2].sum()


def test_float16_is_the_nearest_half_everywhere(corpus, tmp_path):
    plain, small = prepare(corpus, tmp_path / "a"), prepare(corpus, tmp_path / "b", HALF)
    assert 2 * bytes_of(small, "mel") == bytes_of(plain, "mel")
    (batch,) = voxmill.Loader(small, 12, shuffle=False)
    for at, (exact, row) in enumerate(zip(plain, small, strict=True)):
        for name in ("mel", "pitch"):
            assert_close(row[name], exact[name].astype(np.float16).astype(np.float32))
        assert np.abs(row["mel"] - exact["mel"]).max() <= 0.004
        assert_close(batch["mel"][at, : row["mel_length"]], row["mel"])
        assert_close(small.recipe.extract(row["audio"], 22050)["mel"], row["mel"])
    frames = np.concatenate([row["mel"] for row in small]).astype(np.float64)
    np.testing.assert_allclose(small.stats["mel"].mean, frames.mean(axis=0), rtol=1e-12)


def test_what_is_made_from_rounded_values_has_no_history(corpus, tmp_path):
    prepare(corpus, tmp_path / "a", HALF | {"features.energy": None})
    later, at_once = (prepare(corpus, tmp_path / name, HALF) for name in "ab")
    assert contents(later) == contents(at_once)


def test_values_beyond_float16_are_rejected_by_name(corpus, tmp_path):
    loud = {"features.mel.log": "none", "features.mel.gain": 1e9}
    with pytest.raises(voxmill.DataError, match=r"clip000.*mel reaches.*stored_as=plain"):
        prepare(corpus, tmp_path / "s", HALF | loud)


def test_flac_keeps_16_bit_audio_exactly_also_when_cleaned(corpus, tmp_path):
    plain, small = prepare(corpus, tmp_path / "a", PLAIN), prepare(corpus, tmp_path / "b", FLAC)
    assert contents(small) == contents(plain)
    assert bytes_of(small, "audio") < 0.4 * bytes_of(plain, "audio")
    for first, second in zip(*(voxmill.Loader(each, 5) for each in (plain, small)), strict=True):
        assert_close(second["audio"], first["audio"])
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::3])
    expected = contents(prepare(corpus, small.path, FLAC))
    clean(small.path)
    assert contents(voxmill.open(small.path)) == expected


@pytest.mark.parametrize("rate", [8000, 22050, 96001])
def test_flac_rounds_to_16_bits_and_clips_at_full_scale(tmp_path, rate):
    samples = np.concatenate([voice(0, 5000, rate), [1.5, -1.5]]).astype(np.float32)
    only = dict.fromkeys(f"features.{n}" for n in ("prior", "energy", "pitch", "mel", "tokens"))
    store = prepare(
        [{"audio": (samples, rate)}], tmp_path / "s", FLAC | only | {"audio.rate": rate}
    )
    assert_close(store[0]["audio"][:-2], samples[:-2], 2**-16)
    assert store[0]["audio"][-2:].tolist() == [1 - 2**-15, -1]
    _, offset, size = view_of(store).snapshot.tables.places("audio", 0)
    data = next(store.path.glob("features/*/*")).read_bytes()[offset : offset + size]
    assert_close(soundfile.read(io.BytesIO(data), dtype="float32")[0], store[0]["audio"])


def unpacked_by_the_format(data, bins):
    """Read a packed row bit by bit, as the format describes it."""
    step, frames = data[:4].view("<f4")[0], int(data[4:8].view("<u4")[0])
    groups = -(-frames * bins // 16)
    bits = iter(np.unpackbits(data[8:], bitorder="little").tolist())

    def number(count):
        return sum(next(bits) << place for place in range(count))

    widths = np.repeat([number(4) for _ in range(groups + groups % 2)][:groups], 16).tolist()
    lows = [number(width) for width in widths]
    codes = [
        len(list(iter(bits.__next__, 1))) << w | low for w, low in zip(widths, lows, strict=True)
    ]
    signed = [-(code + 1) // 2 if code % 2 else code // 2 for code in codes[: frames * bins]]
    return np.cumsum(np.cumsum(signed).reshape(frames, bins), 0).astype(np.float32) * step


@pytest.mark.parametrize("seed", range(30))
def test_any_matrix_is_packed_as_the_format_says(seed):
    random = np.random.default_rng(seed)
    shape, most = random.integers(1, 24, 2), 2 ** int(random.integers(0, 23))
    steps = random.integers(-most, most + 1, shape) * (random.random(shape) < random.random())
    step = np.float32(random.uniform(0.001, 2))
    values = steps.astype(np.float32) * step
    data = pack(values, step)
    assert_close(unpack(data, *shape), values)
    assert_close(unpacked_by_the_format(data, shape[1]), values)


def test_other_bytes_are_refused_or_give_the_right_shape():
    random = np.random.default_rng(0)
    data = pack(random.normal(0, 3, (7, 11)), 0.03)
    for wrong in [*(data[:end] for end in range(len(data))), np.append(data, np.uint8(0))]:
        with pytest.raises(ValueError, match="not 7 packed frames"):
            unpack(wrong, 7, 11)
    with pytest.raises(ValueError, match="packed frames"):
        unpack(data, 2**40, 11)
    outcomes = set()
    for _ in range(3000):
        damaged = data.copy()
        damaged[random.integers(8, len(data), 2)] = random.integers(0, 256, 2)
        try:
            outcomes.add(unpack(damaged, 7, 11).shape)
        except ValueError:
            outcomes.add(None)
    assert outcomes == {(7, 11), None}


@pytest.mark.parametrize("error", [2**-6, 0.1])
def test_packed_is_the_nearest_step_everywhere_also_when_cleaned(corpus, tmp_path, error):
    changes = PACKED | {"features.mel.max_error": error}
    plain, small = prepare(corpus, tmp_path / "a"), prepare(corpus, tmp_path / "b", changes)
    assert 4 * bytes_of(small, "mel") < bytes_of(plain, "mel")
    (batch,) = voxmill.Loader(small, 12, shuffle=False)
    for at, (exact, row) in enumerate(zip(plain, small, strict=True)):
        assert_close(row["mel"], exact["mel"], error + (error == 0.1) * 1e-6)
        assert_close(batch["mel"][at, : row["mel_length"]], row["mel"])
        assert_close(small.recipe.extract(row["audio"], 22050)["mel"], row["mel"])
    frames = np.concatenate([row["mel"] for row in small]).astype(np.float64)
    np.testing.assert_allclose(small.stats["mel"].mean, frames.mean(axis=0), rtol=1e-12)
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::3])
    prepare(corpus, small.path, changes | {"features.energy": None})
    expected = contents(prepare(corpus, tmp_path / "c", changes))
    assert contents(prepare(corpus, small.path, changes)) == expected
    clean(small.path)
    assert contents(voxmill.open(small.path)) == expected


@pytest.mark.parametrize("name", ["kaldi-fbank", "hifigan", "whisper"])
def test_packed_speech_is_no_larger_than_lilcom(name):
    lilcom = pytest.importorskip("lilcom")
    samples, rate = soundfile.read(next(DEMO.glob("wavs/*")), dtype="float32")
    (mel,) = (
        each for each in voxmill.recipe(name).extract(samples, rate).values() if each.ndim > 1
    )
    assert len(pack(mel, 2**-5)) <= len(lilcom.compress(mel.copy(), tick_power=-5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.pitch.stored_as": "packed"}, "pitch.stored_as is packed.*Use float16"),
        (PACKED | {"features.mel.log": "none"}, "mel.stored_as is packed.*Use float16"),
        ({"features.mel.max_error": 0.1}, "max_error is for stored_as=packed"),
        ({"features.mel.stored_as": "link"}, "mel.stored_as"),
    ],
)
def test_what_cannot_be_packed_is_refused(changes, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe("fastpitch", changes)


def test_values_beyond_the_last_step_are_rejected_by_name(corpus, tmp_path):
    with pytest.raises(voxmill.DataError, match=r"clip000.*mel reaches.*Raise.*max_error"):
        prepare(corpus, tmp_path / "s", PACKED | {"features.mel.factor": 1e6})
