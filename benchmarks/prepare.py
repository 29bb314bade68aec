"""The whole `prepare` command beside a loop of librosa and PyTorch; its threads and its memory."""

import shutil
import sys

import soundfile

import peers
from harness import DEMO_CORPUS, RATE, arguments, corpus, cpu_seconds, report, run_command


def prepare(folder, store, jobs):
    shutil.rmtree(store, ignore_errors=True)
    command = ("prepare", folder, store, "--recipe", "fastpitch", "--jobs", jobs)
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
    args = arguments(__doc__, hours=4.0, long_hours=40.0, repeats=5)
    folder, store = corpus(args, args.hours), args.work / "prepare.store"
    start_up = min(prepare(DEMO_CORPUS, store, 2)[1] for _ in range(3))  # the first may compile
    runs = [(prepare(folder, store, 1), prepare(folder, store, 2)) for _ in range(args.repeats)]
    one, two = (min(each, key=lambda run: run[1]) for each in zip(*runs, strict=True))
    peer = loop_speed(folder)
    ours = args.hours * 3600 / two[0]
    rows = [
        (
            f"`prepare`, {args.hours:g} hours, beside a loop of librosa and PyTorch",
            f"{ours / peer:,.0f} times ({two[0]:.1f} s of CPU; the loop: {peer:.1f} s a second)",
            "150 times",
        ),
        (
            f"Two threads over one, {args.hours:g} hours, wall time",
            f"{one[1] / two[1]:.2f} times ({two[1]:.1f} s; {one[1]:.1f} s)",
            "1.8 times",
        ),
        (
            f"The same, less the {start_up:.1f} s that the command takes on a tiny corpus",
            f"{(one[1] - start_up) / (two[1] - start_up):.2f} times",
            "",
        ),
        (
            f"Private memory, {args.hours:g} hours",
            f"{max(r[2] for _, r in runs) / 1e6:.0f} MB",
            "600 MB",
        ),
    ]
    if args.long_hours:
        folder, hours = corpus(args, args.long_hours), f"{args.long_hours:g} hours"
        one, two = prepare(folder, store, 1), prepare(folder, store, 2)
        scaling = f"{one[1] / two[1]:.2f} times ({two[1]:.0f} s; {one[1]:.0f} s)"
        rows.append((f"Two threads over one, {hours}, wall time", scaling, "1.8 times"))
        rows.append((f"Private memory, {hours}", f"{two[2] / 1e6:.0f} MB", "600 MB"))
    shutil.rmtree(store)
    report(rows, "librosa", "torch")


if __name__ == "__main__":
    main()
