"""Pitch that is interpolated through unvoiced frames, or is a logarithm."""

import numpy as np
import pytest
import soundfile

import voxmill
from support import voice, write_list

BOTH = {"features.pitch.interpolate": True, "features.pitch.log": "ln"}
TRACKED = {"features.hertz.kind": "pyin", "features.hertz.fmin": 50, "features.hertz.fmax": 800}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Two speakers' clips, each of two hums between silences, and a clip with no voice."""
    folder = tmp_path_factory.mktemp("contours")
    (folder / "wavs").mkdir()
    for n in range(4):
        hums = [np.pad(voice(2 * n + k, 6000), 3000) for k in range(2)]
        soundfile.write(folder / f"wavs/u{n}.wav", np.concatenate(hums), 22050)
    soundfile.write(folder / "wavs/u4.wav", np.zeros(24000), 22050)
    write_list(folder, ["id|speaker|text", *(f"u{n}|{'ab'[n % 2]}|Hum" for n in range(5))])
    return folder


def prepare(corpus, folder, changes):
    return voxmill.prepare(corpus, folder / "store", voxmill.recipe("tts", changes), progress=False)


def contour(hertz, interpolate=True, log=True):
    """The same thing, a frame at a time."""
    voiced, values = np.flatnonzero(hertz), hertz.astype(np.float64)
    for at in np.flatnonzero(hertz == 0) if interpolate and len(voiced) else ():
        before = max(voiced[voiced < at], default=voiced[0])
        after = min(voiced[voiced > at], default=voiced[-1])
        share = (at - before) / (after - before) if after > before else 0
        values[at] = (1 - share) * hertz[before] + share * hertz[after]
    return np.array([np.log(value) if log and value else value for value in values])


@pytest.mark.parametrize("kind", ["pyin", "world"])
@pytest.mark.parametrize(("interpolate", "log"), [(True, True), (True, False), (False, True)])
def test_contours_and_their_voicing_and_statistics(corpus, tmp_path, kind, interpolate, log):
    changes = {"features.mel.framing": "centred", "features.voiced.enabled": True}
    for name in ("pitch", "hertz"):
        changes |= {f"features.{name}": {"kind": kind, "fmin": 50, "fmax": 800}}
    changes["features.pitch"] |= {"interpolate": interpolate, "log": "ln" if log else "none"}
    store = prepare(corpus, tmp_path, changes)
    for row in store:
        np.testing.assert_allclose(row["pitch"], contour(row["hertz"], interpolate, log), 1e-6)
        assert np.array_equal(row["voiced"], row["hertz"] > 0)
    assert 0.3 < store["u0"]["voiced"].mean() < 0.8
    assert not store["u4"]["pitch"].any()
    values = np.concatenate([row["pitch"][row["pitch"] != 0] for row in store])
    assert store.stats["pitch"].count == len(values)
    assert store.stats["pitch"].mean == pytest.approx(values.mean(dtype=np.float64))


def test_crops_are_cut_from_the_whole_contour_and_normalised_by_speaker(corpus, tmp_path):
    store = prepare(corpus, tmp_path, BOTH | TRACKED)
    (batch,) = voxmill.Loader(store, 5, fields=["pitch"], crop=20)
    for name, start, found in zip(batch["id"], batch["crop_start"], batch["pitch"], strict=True):
        row = store[name]
        own = np.concatenate([contour(r["hertz"]) for r in store if r["speaker"] == row["speaker"]])
        mean, std = own[own > 0].mean(), own[own > 0].std(ddof=1)
        expected = (contour(row["hertz"])[start : start + 20] - mean) / std
        np.testing.assert_allclose(found, 0 if name == "u4" else expected, atol=1e-4)


def test_voicing_that_is_added_to_a_store_still_has_the_gaps(corpus, tmp_path):
    prepare(corpus, tmp_path, BOTH | TRACKED)
    row = prepare(corpus, tmp_path, BOTH | TRACKED | {"features.voiced.enabled": True})["u1"]
    assert row["pitch"].all()
    assert np.array_equal(row["voiced"], row["hertz"] > 0)


@pytest.mark.parametrize("interpolate", [True, False])
def test_tokens_average_the_contour(corpus, tmp_path, interpolate):
    durations = [4, 40, 49]  # of which the first is silent
    for n in range(5):
        np.save(tmp_path / f"u{n}-durations.npy", durations)
    changes = {"features.durations": {"kind": "durations", "folder": tmp_path}}
    changes |= {"features.token_pitch.enabled": True, "features.pitch.interpolate": interpolate}
    row = prepare(corpus, tmp_path, BOTH | TRACKED | changes)["u0"]
    parts = np.split(contour(row["hertz"], interpolate), np.cumsum(durations)[:-1])
    expected = [part[part > 0].mean() if part.any() else 0 for part in parts]
    np.testing.assert_allclose(row["token_pitch"], expected, 1e-6)
    assert bool(row["token_pitch"][0]) == interpolate


def test_supplied_pitch_must_be_in_hertz(corpus, tmp_path):
    hertz = np.zeros(93, np.float32)
    hertz[[10, 20]] = 100, 200
    np.save(tmp_path / "hertz.npy", hertz)
    np.save(tmp_path / "log.npy", contour(hertz))
    files = ["hertz.npy", "log.npy"]
    lines = [f"{corpus}/wavs/u{n}.wav|Hum|{tmp_path / name}" for n, name in enumerate(files)]
    listed = write_list(tmp_path, ["audio|text|f0_file", *lines])
    changes = BOTH | {"features.pitch.from_column": "f0_file", "corpus.max_rejected": 1}
    store = prepare(listed, tmp_path, changes)
    assert store["u0"]["pitch"][[0, 15, 92]] == pytest.approx(np.log([100, 150, 200]))
    assert "not in Hz" in str(store.rejected)
    with pytest.raises(voxmill.UsageError, match="no longer shows what is voiced"):
        voxmill.recipe("tts", changes | {"features.voiced.enabled": True})


@pytest.mark.parametrize("to", ["fastpitch", "nemo", "tensorflow-tts"])
def test_trainers_that_take_hertz_are_not_given_a_contour(corpus, tmp_path, to):
    store = prepare(corpus, tmp_path, BOTH)
    with pytest.raises(voxmill.UsageError, match="takes pitch in Hz"):
        voxmill.export(store, tmp_path / "out", to=to)
