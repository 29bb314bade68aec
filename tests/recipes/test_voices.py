"""The recipes for voices, against torch's and torchaudio's spectrograms of the same clips."""

import librosa
import numpy as np
import pytest
import torch

import voxmill
from support import DEMO, assert_close, torchaudio, voice

LENGTHS = [8192, 8447, 8448, 8599, 8600, 8899, 8900]  # on both sides of a new frame


def clips(rate):
    return [voice(seed, length, rate).astype(np.float32) for seed, length in enumerate(LENGTHS)]


def test_vits():
    recipe = voxmill.recipe("vits", {"features.mel.enabled": True})
    filters = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80)
    for samples in clips(22050):
        padded = torch.from_numpy(np.pad(samples, 384, "reflect"))
        window = torch.hann_window(1024)
        spectrum = torch.stft(padded, 1024, 256, window=window, center=False, return_complex=True)
        expected = np.sqrt(spectrum.abs().numpy().T ** 2 + np.float32(1e-6))
        found = recipe.extract(samples, 22050)
        assert_close(found["audio"], samples)
        assert_close(found["spectrogram"], expected, 1e-4)
        assert_close(found["mel"], np.log(np.maximum(expected @ filters.T, 1e-5)), 1e-3)


@pytest.mark.heavy
def test_f5_tts():
    mel = torchaudio().transforms.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1)
    for samples in (*clips(24000), np.zeros(8192, np.float32)):
        expected = np.log(np.maximum(mel(torch.from_numpy(samples)).numpy().T, 1e-5))
        assert_close(voxmill.recipe("f5-tts").extract(samples, 24000)["mel"], expected, 1e-3)


@pytest.mark.heavy
def test_styletts2():
    mel = torchaudio().transforms.MelSpectrogram(16000, 2048, 1200, 300, n_mels=80)
    for samples in clips(24000):
        padded = np.pad(samples, 5000)
        expected = np.log(mel(torch.from_numpy(padded)).numpy().T + np.float32(1e-5)) / 4 + 1
        found = voxmill.recipe("styletts2").extract(np.stack([samples, 0 * samples], 1), 24000)
        assert_close(found["audio"], padded)
        assert_close(found["mel"], expected[: len(expected) // 2 * 2], 1e-3)


def test_silence_is_added_once_to_what_is_made_on_the_fly(tmp_path):
    def batch(name, stored):
        changes = {"features.tokens": None, "features.mel.stored": stored}
        recipe = voxmill.recipe("styletts2", changes)
        store = voxmill.prepare(DEMO, tmp_path / name, recipe, progress=False)
        return next(iter(voxmill.Loader(store, 12, shuffle=False)))

    stored, on_the_fly = batch("a", True), batch("b", False)
    assert np.array_equal(stored["mel"], on_the_fly["mel"])
    assert np.array_equal(stored["mel_lengths"], (stored["audio_lengths"] // 300 + 1) // 2 * 2)
    assert not stored["audio"][:, :5000].any()
