"""Recipes beside the code that they are named after, in CPU time on one thread.

Each side goes from one clip's samples to what the model is given, normalisation included. The
voices' trainers are not packages, so their peers are the calls to PyTorch and torchaudio that they
make, with windows and filters built once.
"""

import lhotse
import numpy as np
import soxr
import torch
from transformers import ParakeetFeatureExtractor, SeamlessM4TFeatureExtractor

import voxmill
from harness import RATE, arguments, clips, compare, report, speeds, torchaudio

torch.set_num_threads(1)
audio_library = torchaudio()


def extractor(kind):
    extract = kind()
    return lambda samples: extract(samples, sampling_rate=16000)["input_features"][0]


def lhotse_fbank():
    fbank = lhotse.Fbank()
    return lambda samples: fbank.extract(samples, 16000)


def kaldi_mfcc(samples):
    return audio_library.compliance.kaldi.mfcc(torch.from_numpy(samples)[None] * 32768)


def vits():
    window = torch.hann_window(1024)

    def spectrogram(samples):
        padded = torch.nn.functional.pad(torch.from_numpy(samples)[None], (384, 384), "reflect")
        stft = torch.stft(padded[0], 1024, 256, window=window, center=False, return_complex=True)
        return (torch.view_as_real(stft).square().sum(-1) + 1e-6).sqrt().T

    return spectrogram


def f5_tts():
    mel = audio_library.transforms.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1)
    return lambda samples: mel(torch.from_numpy(samples)).clamp(min=1e-5).log().T


def styletts2():
    lengths = {"n_fft": 2048, "win_length": 1200, "hop_length": 300}
    mel = audio_library.transforms.MelSpectrogram(n_mels=80, **lengths)

    def scaled(samples):
        frames = (((mel(torch.from_numpy(np.pad(samples, 5000))) + 1e-5).log() + 4) / 4).T
        return frames[: len(frames) // 2 * 2]

    return scaled


NAMESAKES = {
    "parakeet": ("Transformers", extractor(ParakeetFeatureExtractor)),
    "w2v-bert": ("Transformers", extractor(SeamlessM4TFeatureExtractor)),
    "lhotse-fbank": ("Lhotse", lhotse_fbank()),
    "mfcc": ("torchaudio", kaldi_mfcc),
    "vits": ("PyTorch", vits()),
    "f5-tts": ("torchaudio", f5_tts()),
    "styletts2": ("torchaudio", styletts2()),
}


def measure(name, made):
    recipe, (library, theirs) = voxmill.recipe(name), NAMESAKES[name]
    rate = recipe["audio.rate"]
    field = next(each for each in recipe.fields if recipe[f"features.{each}.kind"] == "spectrogram")
    audio = [soxr.resample(samples, RATE, rate) for samples in made]

    def ours(samples):
        return recipe.extract(samples, rate, raw=False)[field]

    # A recording has noise in every band. Without any, the faintest bins hold only rounding.
    noisy = audio[0] + np.random.default_rng(0).normal(0, 1e-4, len(audio[0])).astype(np.float32)
    np.testing.assert_allclose(ours(noisy), theirs(noisy), rtol=0, atol=0.01, err_msg=name)
    found = speeds(audio, rate, ours=ours, theirs=theirs)
    figure = compare(found["ours"], **{library: found["theirs"]})
    return f"`{name}`, beside its namesake", figure, "3 times"


def main():
    args = arguments(__doc__, minutes=30.0)
    made = [samples for samples, _ in clips(args.speech, args.minutes * 60)]
    rows = [measure(name, made) for name in NAMESAKES]
    report(rows, "torch", "torchaudio", "transformers", "lhotse")


if __name__ == "__main__":
    main()
