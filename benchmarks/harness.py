"""What the benchmarks share: distinct clips, timing, and the table of results.

Clips are made from a corpus in LJ Speech's layout: each is a different stretch of its speech, at
its own speed and gain, so that nothing is timed on samples that it has seen before.
"""

import argparse
import os
import platform
import resource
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

RATE = 22050
C2, C7 = 65.40639132514966, 2093.004522404789
DEMO_CORPUS = Path(__file__).parents[1] / "src/voxmill/_cli/demo_corpus"


def arguments(description, **extra):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--speech", type=Path, default=DEMO_CORPUS, help="an LJ Speech folder")
    work = Path(tempfile.gettempdir()) / "voxmill-benchmarks"
    parser.add_argument("--work", type=Path, default=work, help="where corpora and stores go")
    for name, default in extra.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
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


def cpu_seconds(work):
    """Return the CPU time of a call, over all threads."""
    start = time.process_time()
    work()
    return time.process_time() - start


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
    """Print (work, figure, target) rows as a Markdown table, with what they were measured on."""
    print("| Work | Measured | Target |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    print(
        f"\n{_processor()}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}"
    )


def _processor():
    from llvmlite import binding

    vectors = "AVX-512" if binding.get_host_cpu_features().get("avx512f") else "no AVX-512"
    return f"{binding.get_host_cpu_name()} ({vectors})"
