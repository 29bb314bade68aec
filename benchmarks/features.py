"""Filter banks, Whisper's features and augmented batches beside their peers, in CPU time.

Clips are those of `--librispeech` if it is given, each at several speeds and gains so that none is
seen twice. Otherwise they are made from `--speech`. Everything runs on one thread.
"""

import shutil
import statistics
import warnings
from pathlib import Path

import lhotse
import numpy as np
import soundfile
import soxr
import torch
from lhotse import dataset as lhotse_dataset
from transformers import WhisperFeatureExtractor

import peers
import voxmill
from harness import RATE as HARNESS_RATE
from harness import arguments, clips, compare, cpu_seconds, report, speeds

RATE, BATCH = 16000, 16
SPEEDS, SNR = [0.9, 1.0, 1.1], (10, 20)
torch.set_num_threads(1)


def distinct_clips(args):
    if not args.librispeech:
        made = clips(args.speech, args.minutes * 60)
        return [soxr.resample(samples, HARNESS_RATE, RATE) for samples, _ in made]
    files, random = sorted(Path(args.librispeech).rglob("*.flac")), np.random.default_rng(0)
    found = []
    while sum(map(len, found)) < args.minutes * 60 * RATE:
        samples = soundfile.read(files[len(found) % len(files)], dtype="float32")[0]
        samples = soxr.resample(samples, RATE * random.uniform(0.95, 1.05), RATE)
        found.append(samples[: 30 * RATE] * random.uniform(0.5, 0.95))
    return found


def filter_banks(audio):
    recipe, fbank = voxmill.recipe("kaldi-fbank"), lhotse.Fbank()
    native = peers.kaldi_mel(RATE, 400, 160)
    assert np.abs(recipe.extract(audio[0], RATE)["mel"] - native(audio[0])).mean() < 1e-3
    found = speeds(
        audio,
        RATE,
        ours=lambda samples: recipe.extract(samples, RATE),
        native=native,
        lhotse=lambda samples: fbank.extract(samples, RATE),
    )
    return compare(found["ours"], **{"kaldi-native-fbank": found["native"]}, Lhotse=found["lhotse"])


def whisper(audio):
    recipe, extractor = voxmill.recipe("whisper"), WhisperFeatureExtractor()

    def ours(samples):
        return recipe.extract(samples, RATE, raw=False)["mel"]

    def theirs(samples):
        return extractor(samples, sampling_rate=RATE).input_features[0].T

    np.testing.assert_allclose(ours(audio[0]), theirs(audio[0]), atol=1e-3)
    found = speeds(audio, RATE, ours=ours, theirs=theirs)
    return compare(found["ours"], Transformers=found["theirs"])


def write(folder, audio):
    """Write clips as 16-bit WAV, which is what Lhotse reads fastest. Return rows and cuts."""
    folder.mkdir(parents=True)
    files = [folder / f"{folder.name}{number}.wav" for number in range(len(audio))]
    for file, samples in zip(files, audio, strict=True):
        soundfile.write(file, samples, RATE, "PCM_16")
    cuts = lhotse.CutSet.from_cuts(lhotse.Recording.from_file(file).to_cut() for file in files)
    return [{"id": file.stem, "audio": file} for file in files], cuts


def augmented_batches(audio, folder):
    shutil.rmtree(folder, ignore_errors=True)
    random = np.random.default_rng(0)
    rows, cuts = write(folder / "speech", audio)
    noise_rows, noise_cuts = write(folder / "noise", random.normal(0, 0.05, (20, 40 * RATE)))
    only_audio = voxmill.recipe("audio", {"features.tokens": None})
    noise = voxmill.prepare(noise_rows, folder / "noise.store", only_audio, progress=False)
    augment = {"speed": SPEEDS, "noise": noise.path, "snr_db": SNR}
    augment |= {"frequency_masks": 2, "time_masks": 10}
    recipe = voxmill.recipe("kaldi-fbank", {"features.mel.stored": False, "augment": augment})
    store = voxmill.prepare(rows, folder / "speech.store", recipe, progress=False)
    loader = voxmill.Loader(store, BATCH, framework="torch")

    sampler = lhotse_dataset.DynamicBucketingSampler(cuts, max_cuts=BATCH, shuffle=True)
    perturb = lhotse_dataset.PerturbSpeed([0.9, 1.1], p=2 / 3)
    mix = lhotse_dataset.CutMix(noise_cuts, snr=SNR, p=1, pad_to_longest=False)
    features = lhotse_dataset.OnTheFlyFeatures(lhotse.Fbank())
    masks = lhotse_dataset.SpecAugment(time_warp_factor=None, p=1)

    def ours():
        return sum(int(batch["mel_lengths"].sum()) for batch in loader)

    def theirs():
        frames = 0
        for batch in sampler:
            mel, lengths = features(mix(perturb(batch)))
            masks(mel)
            frames += int(lengths.sum())
        return frames

    found = {ours: [], theirs: []}
    for _ in range(4):
        for epoch, results in found.items():
            frames = []
            spent = cpu_seconds(lambda e=epoch, f=frames: f.append(e()))
            results.append(frames[0] / 100 / spent)
    shutil.rmtree(folder)
    return compare(statistics.median(found[ours][1:]), Lhotse=statistics.median(found[theirs][1:]))


def main():
    warnings.simplefilter("ignore")
    args = arguments(__doc__, minutes=30.0, librispeech="")
    audio = distinct_clips(args)
    rows = [
        ("Kaldi's filter bank, beside the faster peer", filter_banks(audio), "2.5 times"),
        ("Whisper's 3000 frames, beside Transformers", whisper(audio), "10 times"),
        (
            "On the fly with speed, noise and SpecAugment, beside Lhotse",
            augmented_batches(audio, args.work / "features"),
            "3 times",
        ),
    ]
    report(rows, "kaldi-native-fbank", "lhotse", "transformers", "torch")


if __name__ == "__main__":
    main()
