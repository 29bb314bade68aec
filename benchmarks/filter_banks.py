"""The whole `prepare` command from FLAC to Kaldi's filter bank, beside Lhotse and bare decoding."""

import shutil
import sys
import warnings

import lhotse
import soundfile
import soxr
import torch

from harness import RATE, arguments, clips, cpu_seconds, report, run_command
from voxmill._audio.decoding import decode


def flac_corpus(args):
    folder = args.work / f"{args.speech.name}-flac-{args.hours:g}h"
    if not (folder / ".whole").exists():
        folder.mkdir(exist_ok=True)
        for number, (samples, _) in enumerate(clips(args.speech, args.hours * 3600)):
            soundfile.write(
                folder / f"c{number:06}.flac", soxr.resample(samples, RATE, 16000), 16000
            )
        (folder / ".whole").touch()
    return folder


def with_lhotse(files, folder):
    """Its quickest way: one process, and features that are not compressed."""
    cuts = lhotse.CutSet.from_cuts(lhotse.Recording.from_file(file).to_cut() for file in files)
    cuts = cuts.compute_and_store_features(
        lhotse.Fbank(), folder, storage_type=lhotse.NumpyFilesWriter, progress_bar=False
    )
    cuts.to_file(folder / "cuts.jsonl")


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    args = arguments(__doc__, hours=20.0, repeats=3)
    folder, store = flac_corpus(args), args.work / "filter_banks.store"
    files, runs = sorted(folder.glob("*.flac")), []
    decode(files[0].read_bytes(), "")  # which may compile
    for turn in range(args.repeats):
        some = files[turn::10]  # the peers' times are in proportion, and leave out their imports
        shutil.rmtree(store, ignore_errors=True)
        peers = [
            cpu_seconds(lambda some=some: with_lhotse(some, store)),
            cpu_seconds(lambda some=some: [len(soundfile.read(f, dtype="float32")) for f in some]),
            cpu_seconds(lambda some=some: [len(decode(f.read_bytes(), "")) for f in some]),
        ]
        shutil.rmtree(store)
        command = ("prepare", folder, store, "--recipe", "kaldi-fbank")
        ours = run_command(sys.executable, "-m", "voxmill", *command)[0]
        runs.append([ours, *(each * len(files) / len(some) for each in peers)])
    shutil.rmtree(store)
    ours, theirs, decoding, own = map(min, zip(*runs, strict=True))
    rows = [
        (
            f"`kaldi-fbank` from {args.hours:g} hours of FLAC, beside Lhotse",
            f"{theirs / ours:.1f} times ({ours:.1f} s; {theirs:.0f} s)",
            "3 times",
        ),
        (
            "Its cost over that of decoding alone, with soundfile",
            f"{ours / decoding:.2f} ({decoding:.1f} s)",
            "at most 1.5",
        ),
        ("Decoding alone, beside soundfile", f"{decoding / own:.1f} times ({own:.1f} s)", ""),
    ]
    report(rows, "lhotse", "soundfile")


if __name__ == "__main__":
    main()
