"""`audit` beside `prepare`, and the size and speed of the page for a large corpus."""

import shutil
import sys
import time
from dataclasses import replace
from itertools import cycle

import numpy as np
import pyarrow as pa
import soundfile
import soxr

import voxmill
from harness import (
    DEMO_CORPUS,
    QUIETLY,
    RATE,
    arguments,
    cpu_seconds,
    made_up_texts,
    report,
    run_command,
)
from voxmill._audit.auditing import Audit
from voxmill._audit.checklist import choose_checks
from voxmill._audit.findings import run_checks
from voxmill._audit.fingerprints import Fingerprints
from voxmill._audit.measuring import Measurements


def transcribed_corpus(args, hours):
    """Return whole clips with their own texts, each at its own speed and gain.

    Texts must be right, since an audit aligns only a few if most do not fit.
    """
    folder = args.work / f"{args.speech.name}-{hours:g}h-transcribed"
    if not (folder / "metadata.csv").exists():
        (folder / "wavs").mkdir(parents=True, exist_ok=True)
        listed = (args.speech / "metadata.csv").read_text("utf-8").splitlines()[:200]
        rows = [line.split("|") for line in listed]
        said = cycle((soundfile.read(args.speech / f"wavs/{r[0]}.wav")[0], r[-1]) for r in rows)
        random, lines, seconds = np.random.default_rng(0), [], 0
        while seconds < hours * 3600:
            samples, text = next(said)
            samples = soxr.resample(samples, RATE * random.uniform(0.88, 1.12), RATE, "MQ")
            name = f"c{len(lines):06}"
            soundfile.write(folder / f"wavs/{name}.wav", samples * random.uniform(0.5, 0.95), RATE)
            lines.append(f"{name}|{text}|{text}\n")
            seconds += len(samples) / RATE
        (folder / "metadata.csv").write_text("".join(lines), "utf-8")
    return folder


def commands(folder, store):
    """Return the CPU time and memory of preparing, of auditing, and of that without aligning."""
    calls = [
        ("prepare", folder, store),
        ("audit", folder),
        ("audit", folder, "--skip", "misaligned"),
    ]
    runs = [
        run_command(sys.executable, "-m", "voxmill", *c, "--recipe", "fastpitch") for c in calls
    ]
    shutil.rmtree(store)
    return [(cpu, memory) for cpu, _, memory in runs]


def enlarged(found, count):
    """Return the measurements of a few clips as those of many, each with a text of its own."""
    random = np.random.default_rng(0)
    picks = random.integers(len(found.ids), size=count)
    own = {
        "id": [f"{n:08x}" for n in random.integers(2**32, size=count)],
        "text": made_up_texts(count),
        "speaker": [f"speaker-{n}" for n in random.integers(500, size=count)],
    }
    table = found.source.table.take(picks)
    for name, values in own.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    columns = {name: values[picks] for name, values in found.columns.items()}
    for name in ("seconds", "speech", "pitch", "loudness", "snr"):
        columns[name] *= random.normal(1, 0.02, count)
    columns["clipped"][::10] = random.uniform(0.001, 0.1, len(picks[::10]))
    fingerprints = Fingerprints(count)
    clips = fingerprints.clips = found.fingerprints.clips[picks]
    clips["codes"] = random.integers(2**64, size=clips["codes"].shape, dtype=np.uint64)
    clips["sketch"] = random.integers(-127, 128, size=clips["sketch"].shape, dtype=np.int8)
    return Measurements(replace(found.source, table=table), columns, fingerprints)


def seconds_to_open(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIETLY)
        page = browser.new_page()
        time.sleep(2)  # for the browser to finish starting
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".opener").first.wait_for()
        return time.perf_counter() - start


def main():
    args = arguments(__doc__, hours=24.0, rows=100_000, repeats=1)
    store, rows = args.work / "audit.store", []
    commands(DEMO_CORPUS, store)  # which may compile
    for hours in (args.hours / 6, args.hours):
        runs = [commands(transcribed_corpus(args, hours), store) for _ in range(args.repeats)]
        (preparing, _), *audits = map(min, zip(*runs, strict=True))
        for name, (auditing, _) in zip(("audit", "audit --skip misaligned"), audits, strict=True):
            work = f"`{name}` beside `prepare`, with `fastpitch`, {hours:g} hours"
            seconds = f"{auditing:.1f} s; {preparing:.1f} s"
            figure = f"{auditing / preparing:.2f} times as long ({seconds})"
            rows.append((work, figure, "at most 1"))
    memory = audits[0][1]

    small = voxmill.audit(transcribed_corpus(args, 0.25), recipe="fastpitch", progress=False)
    found, results, page = enlarged(small._all.found, args.rows), [], args.work / "audit.html"
    checks = choose_checks(None, "asr,dropped_characters")
    checking = cpu_seconds(lambda: results.append(Audit(run_checks(found, checks), {}, 1)))
    writing = cpu_seconds(lambda: results[0].save_html(page))
    rows += [
        (f"Private memory of `audit`, {args.hours:g} hours", f"{memory / 1e6:.0f} MB", ""),
        (
            f"The checks, and writing the page, {args.rows:,} utterances, CPU time",
            f"{checking:.1f} s and {writing:.1f} s",
            "",
        ),
        (
            f"The page, with {len(results[0].findings):,} findings",
            f"{page.stat().st_size / 1e6:.1f} MB",
            "20 MB",
        ),
        (
            "Opening it in Chromium, until the table is drawn",
            f"{min(seconds_to_open(page) for _ in range(args.repeats)):.1f} s",
            "3 s",
        ),
    ]
    report(rows, "playwright")


if __name__ == "__main__":
    main()
