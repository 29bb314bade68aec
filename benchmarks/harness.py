"""What the benchmarks share: distinct clips, timing, and the table of results.

Clips are made from a corpus in LJ Speech's layout: each is a different stretch of its speech, at
its own speed and gain, so that nothing is timed on samples that it has seen before.
"""

import argparse
import compileall
import importlib
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

import page

RATE, ROUNDS = 22050, 5
C2, C7 = 65.40639132514966, 2093.004522404789
QUIETLY = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DEMO_CORPUS = Path(__file__).parents[1] / "src/voxmill/_cli/demo_corpus"


def arguments(description, **extra):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--speech", type=Path, default=DEMO_CORPUS, help="an LJ Speech folder")
    work = Path(tempfile.gettempdir()) / "voxmill-benchmarks"
    parser.add_argument("--work", type=Path, default=work, help="where corpora and stores go")
    parser.add_argument("--publish", action="store_true", help="write into docs/performance.md")
    for name, default in extra.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(DEMO_CORPUS.parents[1], quiet=1)  # as installing a wheel does
    return args


def clips(speech, seconds, seed=0):
    """Yield (samples, text) with LJ Speech's spread of lengths, until they last `seconds`."""
    lines = [line.split("|") for line in (speech / "metadata.csv").read_text("utf-8").splitlines()]
    files = [speech / "wavs" / f"{fields[0]}.wav" for fields in lines[:200]]
    audio = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])
    audio = np.tile(audio, 2)
    words = " ".join(fields[-1] for fields in lines).split()
    random = np.random.default_rng(seed)
    while seconds > 0:
        duration, speed = 1.1 + 9 * random.beta(2.1, 1.35), random.uniform(0.88, 1.12)
        start = random.integers(len(audio) // 2)
        stretch = audio[start : start + int(duration * speed * RATE)]
        samples = soxr.resample(stretch, RATE * speed, RATE, "LQ") * random.uniform(0.5, 0.95)
        yield samples, " ".join(random.choice(words, round(duration * 2.6)))
        seconds -= len(samples) / RATE


def made_up_texts(count):
    """Return texts of 17 words each, drawn by Zipf's law from 20,000."""
    random, letters = np.random.default_rng(0), list("etaoinshrdlucmfwyp")
    words = ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(20_000)]
    chosen = np.exp(random.uniform(0, np.log(len(words)), (count, 17))).astype(int)
    return [" ".join(words[n] for n in row) for row in chosen.tolist()]


def corpus(args, hours):
    """Return a corpus of so many hours, writing it the first time."""
    folder = args.work / f"{args.speech.name}-{hours:g}h"
    if not (folder / "metadata.csv").exists():
        (folder / "wavs").mkdir(parents=True, exist_ok=True)
        lines = []
        for number, (samples, text) in enumerate(clips(args.speech, hours * 3600)):
            soundfile.write(folder / "wavs" / f"c{number:06}.wav", samples, RATE, "PCM_16")
            lines.append(f"c{number:06}|{text}|{text}\n")
        (folder / "metadata.csv").write_text("".join(lines), "utf-8")
    return folder


def torchaudio():
    """Import torchaudio from the folder that `make bench` fills."""
    sys.path.append(str(Path(sys.prefix) / "torchaudio"))
    return importlib.import_module("torchaudio")


def cpu_seconds(work):
    """Return the CPU time of a call, over all threads."""
    start = time.process_time()
    work()
    return time.process_time() - start


def speeds(audio, rate, **functions):
    """Return each one's median seconds of audio per CPU second. They take turns, on fresh clips."""
    found = {name: [] for name in functions}
    for part in (audio[turn :: ROUNDS + 1] for turn in range(ROUNDS + 1)):
        for name, function in functions.items():
            spent = sum(cpu_seconds(lambda f=function, x=samples: f(x)) for samples in part)
            found[name].append(sum(map(len, part)) / rate / spent)
    return {name: statistics.median(each[1:]) for name, each in found.items()}


def race(*epochs, rounds=5):
    """Return each function's median wall time. They take turns, after one call each."""
    seconds = []
    for epoch in epochs * (rounds + 1):
        start = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - start)
    return np.median(np.reshape(seconds, (-1, len(epochs)))[1:], axis=0)


def times_as_fast(work, ours, theirs, rounds=5, target="no slower"):
    """Race two epochs, and return a row for `report`."""
    own, peer = race(ours, theirs, rounds=rounds)
    return work, f"{peer / own:,.1f} times ({own * 1e3:,.0f} ms; {peer * 1e3:,.0f} ms)", target


def compare(ours, **peers):
    theirs = ", ".join(
        f"{name} {speed:,.{0 if speed > 99 else 1}f}" for name, speed in peers.items()
    )
    ratio = ours / max(peers.values())
    return f"{ratio:,.{0 if ratio > 99 else 1}f} times ({ours:,.0f} s of audio a second; {theirs})"


def run_command(*command):
    """Return a command's CPU time, its wall time, and its most memory that is not file-backed."""
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(map(private_bytes, [watched, *watched.children()])))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall, peak


def private_bytes(process=None):
    memory = (process or psutil.Process()).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def report(rows, *packages):
    """Print (work, figure, target) rows as a Markdown table, with what they were measured on.

    The targets are for whoever is tuning, so the published table leaves them out.
    """
    rows = [("Work", "Measured", "Target"), ("---",) * 3, *rows]
    name, versions = Path(sys.argv[0]).stem, (f"{p} {version(p)}" for p in ("numba", *packages))
    machine = f"{os.cpu_count()} cores of {_processor()}; Python {platform.python_version()}"
    method = f"`benchmarks/{name}.py`, on {machine}, {', '.join(versions)}."

    def table(columns):
        return "".join(f"| {' | '.join(row[:columns])} |\n" for row in rows) + f"\n{method}"

    print(table(3), end="\n\n")
    if "--publish" in sys.argv:
        page.publish(name, table(2))


def _processor():
    from llvmlite import binding

    vectors = "AVX-512" if binding.get_host_cpu_features().get("avx512f") else "no AVX-512"
    return f"{binding.get_host_cpu_name()} ({vectors})"
