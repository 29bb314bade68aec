"""Filter banks, Whisper's features and augmented batches beside their peers, in CPU time.

Clips are those of `--librispeech` if it is given, each at several speeds and gains so that none is
seen twice. Otherwise they are made from `--speech`. Everything runs on one thread.
"""

import shutil
import statistics
import warnings
from pathlib import Path

import kaldi_native_fbank as knf
import lhotse
import numpy as np
import soundfile
import soxr
import torch
from lhotse import dataset as lhotse_dataset
from transformers import WhisperFeatureExtractor

import voxmill
from harness import RATE as HARNESS_RATE
from harness import arguments, clips, cpu_seconds, report

RATE, BATCH, ROUNDS = 16000, 16, 5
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


def speeds(audio, **functions):
    """Return each one's median seconds of audio per CPU second. They take turns, on fresh clips."""
    found = {name: [] for name in functions}
    for part in (audio[turn :: ROUNDS + 1] for turn in range(ROUNDS + 1)):
        for name, function in functions.items():
            spent = sum(cpu_seconds(lambda f=function, x=samples: f(x)) for samples in part)
            found[name].append(sum(map(len, part)) / RATE / spent)
    return {name: statistics.median(each[1:]) for name, each in found.items()}


def compare(ours, **peers):
    theirs = ", ".join(f"{name} {speed:,.0f}" for name, speed in peers.items())
    return f"{ours / max(peers.values()):.1f} times ({ours:,.0f} s of audio a second; {theirs})"


def filter_banks(audio):
    recipe, fbank = voxmill.recipe("kaldi-fbank"), lhotse.Fbank()
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def native(samples):
        bank = knf.OnlineFbank(options)
        bank.accept_waveform(RATE, (samples * 32768).tolist())  # a list is its fastest input
        bank.input_finished()
        return np.stack([bank.get_frame(at) for at in range(bank.num_frames_ready)])

    assert np.abs(recipe.extract(audio[0], RATE)["mel"] - native(audio[0])).mean() < 1e-3
    found = speeds(
        audio,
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
    found = speeds(audio, ours=ours, theirs=theirs)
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
        ("Whisper's 3000 frames", whisper(audio), "10 times"),
        (
            "Batches on the fly, with speed, noise and SpecAugment",
            augmented_batches(audio, args.work / "features"),
            "3 times",
        ),
    ]
    report(rows, "kaldi-native-fbank", "lhotse", "transformers", "torch")


if __name__ == "__main__":
    main()
