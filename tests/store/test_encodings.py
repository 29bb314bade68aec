"""float16 and FLAC: their sizes, and the errors that the manual gives."""

import io

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, contents, voice, write_list
from voxmill import clean
from voxmill._store.store import view_of

HALF = {f"features.{name}.stored_as": "float16" for name in ("mel", "pitch")}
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
    plain, small = prepare(corpus, tmp_path / "a"), prepare(corpus, tmp_path / "b", FLAC)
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
