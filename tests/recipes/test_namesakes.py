"""The recognisers' recipes beside the extractors that they are named after, at their defaults."""

from functools import cache

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, read_audio, shared, torchaudio, voice

pytestmark = pytest.mark.heavy

RATE = 16000
# The shortest clip that gives the namesake numbers. Two frames are the fewest with a deviation.
SHORTEST = {"parakeet": 320, "w2v-bert": 560, "lhotse-fbank": 140, "mfcc": 400}
EXTRACTORS = {"parakeet": "ParakeetFeatureExtractor", "w2v-bert": "SeamlessM4TFeatureExtractor"}


@cache
def namesake(name):
    """Return a function from clips to the namesake's padded batch, and its lengths."""
    import torch

    if name in EXTRACTORS:
        import transformers

        extractor = getattr(transformers, EXTRACTORS[name])()

        def extract(clips):
            out = extractor(clips, sampling_rate=RATE, return_tensors="np")
            return out["input_features"], out["attention_mask"].sum(axis=1)

        return extract
    import lhotse
    from lhotse.dataset.collation import collate_matrices

    fbank, mfcc = lhotse.Fbank(), torchaudio().compliance.kaldi.mfcc

    def extract(clips):
        clips = [torch.from_numpy(clip)[None] for clip in clips]
        if name == "mfcc":
            rows, padding = [mfcc(clip * 32768) for clip in clips], 0
        else:
            rows, padding = [fbank.extract(clip, RATE) for clip in clips], lhotse.utils.LOG_EPSILON
        return collate_matrices(rows, padding).numpy(), np.array([len(row) for row in rows])

    return extract


def assert_same(recipe, clip, found, expected):
    """Compare one padded row, to within what an FFT in float32 explains."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    (raw,) = recipe.extract(clip, RATE).values()
    found, expected = (each.reshape(-1, raw.shape[1]) for each in (found, expected))
    assert_close(found[len(raw) :], expected[len(raw) :])
    errors = np.abs(found - expected)[: len(raw)]
    if recipe.name == "mfcc":  # in which a faint bin's rounding reaches every coefficient
        in_float64 = namesake("mfcc")([clip.astype(np.float64)])[0][0]
        assert errors.max() < 1e-3 + 3 * np.abs(expected[: len(raw)] - in_float64).max()
        return
    if recipe.name in EXTRACTORS:  # dividing by a small deviation magnifies the rounding
        errors *= np.minimum(1, raw.std(axis=0))
    within_60_db = raw > raw.max(axis=1, keepdims=True) - np.log(1e6)
    assert errors[within_60_db].max() < 1e-3
    assert errors.mean() < 1e-4


@pytest.mark.parametrize("name", SHORTEST)
def test_every_length_from_the_shortest_through_two_hops(name):
    recipe, speech = voxmill.recipe(name), voice(0, 2 * RATE, RATE)
    for length in (*range(SHORTEST[name], SHORTEST[name] + 321), 16000, 16079, 16080, 16159):
        clip = speech[length:][:length]
        (found,) = recipe.extract(clip, RATE, raw=False).values()
        assert_same(recipe, clip, found, namesake(name)([clip])[0][0])


@pytest.mark.parametrize("name", SHORTEST)
@pytest.mark.parametrize("source", ["made", "librispeech"])
def test_batches_have_the_same_values_lengths_and_padding(tmp_path, name, source):
    if source == "made":
        (root := tmp_path / "clips").mkdir()
        for length in (560, 719, 720, 800, 4000, 4160, 4161, 4319):
            soundfile.write(root / f"{length}.flac", voice(length, length, RATE), RATE)
    else:
        root = shared("corpora/librispeech")
    store = voxmill.prepare(root, tmp_path / "store", name)
    (field,) = store.recipe.fields
    for batch in voxmill.Loader(store, 3):
        clips = [read_audio(next(root.rglob(f"{each}.flac")))[0] for each in batch["id"]]
        expected, lengths = namesake(name)(clips)
        assert batch[f"{field}_lengths"].tolist() == lengths.tolist()
        for row in zip(clips, batch[field], expected, strict=True):
            assert_same(store.recipe, *row)


@pytest.mark.parametrize("name", SHORTEST)
def test_silence(name):
    clip = np.zeros(4000, np.float32)
    (found,) = voxmill.recipe(name).extract(clip, RATE, raw=False).values()
    expected = namesake(name)([clip])[0][0]
    if name in EXTRACTORS:  # they give 0 too, but for the rounding of a mean, over a tiny deviation
        assert np.ptp(expected[:-1], axis=0).max() == 0
        assert_close(found, np.zeros_like(expected))
    else:
        assert_close(found, expected, 1e-3)


def test_other_libraries_mfccs_follow_from_the_documented_settings():
    import lhotse
    import librosa
    import torch

    def ours(**settings):
        changes = {f"features.mfcc.{key}": value for key, value in settings.items()}
        return voxmill.recipe("mfcc", changes).extract(clip, RATE)["mfcc"]

    clip, library = voice(0, RATE, RATE), torchaudio()
    clip[4000:8000] = 0  # which reaches each floor
    tensor, kaldi = torch.from_numpy(clip)[None], library.compliance.kaldi
    assert_close(ours(gain=1), kaldi.mfcc(tensor), 2e-3)
    with_energy = kaldi.mfcc(tensor * 32768, use_energy=True)
    assert_close(ours(log_energy=True, energy_floor=1), with_energy, 2e-3)
    assert_close(
        ours(gain=1, framing="unsnipped", fmax=7600), lhotse.Mfcc().extract(clip, RATE), 2e-3
    )

    def plain(**settings):
        table = {"kind": "spectrogram", "power": 2, "bins": 128, "floor": 1e-10, "log": "log10"}
        table |= {"dynamic_range": 8, "factor": 10} | settings
        changes = {f"features.other.{key}": value for key, value in table.items()}
        return voxmill.recipe("mfcc", changes).extract(clip, RATE)["other"].T

    found = plain(fft=2048, hop=512, pad_mode="zeros", cepstra=20)
    assert_close(found, librosa.feature.mfcc(y=clip, sr=RATE), 2e-3)
    with pytest.warns(UserWarning, match="all zero"):
        expected = library.transforms.MFCC()(tensor)[0]
    filters = {"scale": "htk", "equal_area": False, "allow_empty_filters": True}
    assert_close(plain(fft=400, hop=200, cepstra=40, **filters), expected, 2e-3)
