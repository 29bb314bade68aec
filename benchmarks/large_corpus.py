"""Really preparing 1 and 10 million utterances, and running again with nothing to do.

They are spans of 30 ms, listed in one manifest, of recordings of noise. Each has one mel frame of
two bins, so that what is measured is the cost of a row and not that of its features.
"""

import shutil
import sys
import time

import numpy as np
import soundfile

import voxmill
from harness import arguments, report, run_command

RATE, SPAN, SPANS = 8000, 240, 1000  # a recording has so many spans, of so many samples
RECIPE = """
[audio]
rate = 8000
[features.mel]
kind = "spectrogram"
fft = 128
hop = 256
bins = 2
"""


def write_corpus(folder, rows):
    (folder / "wavs").mkdir(parents=True)
    random, seconds = np.random.default_rng(rows), SPAN / RATE
    times = [f'"offset": {n * seconds:.2f}, "duration": {seconds}' for n in range(SPANS)]
    with (folder / "manifest.jsonl").open("w") as file:
        for number in range(rows // SPANS):
            noise = random.integers(-9000, 9000, SPAN * SPANS, np.int16)
            soundfile.write(folder / f"wavs/r{number}.wav", noise, RATE)
            start = f'{{"audio_filepath": "wavs/r{number}.wav", "speaker": "s{number % 500}"'
            file.writelines(
                f'{start}, {each}, "text": "the mill wheel turns"}}\n' for each in times
            )
    time.sleep(2)  # for which a new file's times are not trusted


def measure(args, rows):
    """Return the CPU time, wall time and most private memory of a first run and of a second."""
    folder = args.work / "large"
    shutil.rmtree(folder, ignore_errors=True)
    write_corpus(folder / "corpus", rows)
    (recipe := folder / "tiny.toml").write_text(RECIPE)
    call = [sys.executable, "-m", "voxmill", "prepare", folder / "corpus", folder / "store"]
    runs = [run_command(*call, "--recipe", recipe, "--jobs", args.jobs) for _ in range(2)]
    store = voxmill.open(folder / "store")
    assert (len(store), store.stats["mel"].count) == (rows, rows)
    shutil.rmtree(folder)
    print(rows, runs, file=sys.stderr)
    return runs


def main():
    args = arguments(__doc__, rows=10_000_000, jobs=1)
    (seconds, _, most), (_, again, _) = measure(args, args.rows)
    (few_seconds, _, few_bytes), _ = measure(args, args.rows // 10)
    many, few = f"{args.rows:,} utterances", f"{args.rows // 10:,}"
    rows = [
        (f"Private memory, preparing {many}", f"{most / 1e9:.2f} GB", "under 1.5 GB"),
        (f"That memory over that for {few}", f"{most / few_bytes:.2f}", "at most 1.25"),
        (
            f"Its CPU time over that for {few}",
            f"{seconds / few_seconds:.1f} ({seconds:,.0f} s; {few_seconds:,.0f} s)",
            "at most 10",
        ),
        ("A rerun with nothing to do", f"{again:.1f} s", "under 30 s"),
    ]
    report(rows, "duckdb")


if __name__ == "__main__":
    main()
