"""The whole `prepare` command beside a loop of librosa and PyTorch; its threads and its memory."""

import shutil
import sys

import soundfile

import peers
from harness import DEMO_CORPUS, RATE, arguments, corpus, cpu_seconds, report, run_command

PHONEMES = "--recipe=tts", "--set=text.front_end=espeak", "--set=text.language=en-us"


def prepare(folder, store, jobs, recipe=("--recipe=fastpitch",)):
    shutil.rmtree(store, ignore_errors=True)
    command = ("prepare", folder, store, *recipe, "--jobs", jobs)
    return run_command(sys.executable, "-m", "voxmill", *command)


def loop_speed(folder):
    """Return the peers' seconds of audio per CPU second, on the corpus's first clips."""

    def work(path):
        samples = soundfile.read(path, dtype="float32")[0]
        peers.mel(samples), peers.pitch(samples)

    first, *paths = sorted((folder / "wavs").iterdir())[:13]
    work(first)
    spent = cpu_seconds(lambda: [work(path) for path in paths])
    return sum(soundfile.info(path).frames for path in paths) / RATE / spent


def main():
    args = arguments(__doc__, hours=24.0, repeats=2)
    folder, store = corpus(args, args.hours), args.work / "prepare.store"
    prepare(DEMO_CORPUS, store, 2)  # which may compile
    runs = [(prepare(folder, store, 1), prepare(folder, store, 2)) for _ in range(args.repeats)]
    one, two = (min(each, key=lambda run: run[1]) for each in zip(*runs, strict=True))
    peer = loop_speed(folder)
    prepare(DEMO_CORPUS, store, 2, PHONEMES)
    cpu, wall, _ = prepare(folder, store, 2, PHONEMES)
    ours = args.hours * 3600 / two[0]
    rows = [
        (
            f"`fastpitch`, {args.hours:g} hours, beside a loop of librosa and PyTorch",
            f"{ours / peer:,.0f} times ({two[0]:.1f} s of CPU; the loop: {peer:.1f} s a second)",
            "750 times",
        ),
        (
            "Two threads over one, in wall time",
            f"{one[1] / two[1]:.2f} times ({two[1]:.1f} s; {one[1]:.1f} s)",
            "1.85 times",
        ),
        (
            "Private memory",
            f"{max(r[2] for _, r in runs) / 1e6:.0f} MB",
            "600 MB",
        ),
        (
            "Cores that `tts` with eSpeak's phonemes keeps busy",
            f"{cpu / wall:.2f} of 2 ({cpu:.1f} s of CPU in {wall:.1f} s)",
            "both",
        ),
    ]
    shutil.rmtree(store)
    report(rows, "librosa", "torch")


if __name__ == "__main__":
    main()
