"""`audit` beside `prepare`, and the size and speed of the page for a large corpus."""

import shutil
import sys
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa

import voxmill
from harness import DEMO_CORPUS, arguments, corpus, cpu_seconds, report, run_command
from voxmill._audit.auditing import choose_checks, run_checks
from voxmill._audit.measuring import Measurements

QUIETLY = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def commands(folder, store):
    """Return the CPU time and the memory of preparing, and of auditing without aligning."""
    shutil.rmtree(store, ignore_errors=True)
    calls = [("prepare", folder, store), ("audit", folder, "--skip", "misaligned")]
    runs = [
        run_command(sys.executable, "-m", "voxmill", *c, "--recipe", "fastpitch") for c in calls
    ]
    return [(cpu, memory) for cpu, _, memory in runs]


def enlarged(found, count):
    """Return the measurements of a few clips as those of many, each with a text of its own."""
    random = np.random.default_rng(0)
    picks, letters = random.integers(len(found.ids), size=count), list("etaoinshrdlucmfwyp")
    words = np.array(
        ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(20_000)]
    )
    chosen = np.exp(random.uniform(0, np.log(len(words)), (count, 17))).astype(int)  # Zipf's law
    own = {
        "id": [f"{n:08x}" for n in random.integers(2**32, size=count)],
        "text": [" ".join(row) for row in words[chosen].tolist()],
        "speaker": [f"speaker-{n}" for n in random.integers(500, size=count)],
    }
    table = found.source.table.take(picks)
    for name, values in own.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    columns = {name: values[picks] for name, values in found.columns.items()}
    for name in ("seconds", "speech", "pitch", "loudness"):
        columns[name] *= random.normal(1, 0.02, count)
    columns["clipped"][::10] = random.uniform(0.001, 0.1, len(picks[::10]))
    sketches = random.normal(0, 1 / 8, found.sketches[picks].shape).astype(np.float16)
    return Measurements(replace(found.source, table=table), columns, sketches)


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
    args = arguments(__doc__, hours=4.0, rows=100_000, repeats=3)
    folder, store = corpus(args, args.hours), args.work / "audit.store"
    commands(DEMO_CORPUS, store)  # which may compile
    runs = [commands(folder, store) for _ in range(args.repeats)]
    (preparing, _), (auditing, memory) = map(min, zip(*runs, strict=True))
    shutil.rmtree(store)

    small = voxmill.audit(corpus(args, 0.25), recipe="fastpitch", progress=False)
    found, results, page = enlarged(small._found, args.rows), [], args.work / "audit.html"
    checks = choose_checks(None, "asr,dropped_characters")
    checking = cpu_seconds(lambda: results.append(run_checks(found, checks, 1)))
    writing = cpu_seconds(lambda: results[0].save_html(page))
    rows = [
        (
            f"`audit --skip misaligned` beside `prepare`, with `fastpitch`, {args.hours:g} hours",
            f"{auditing / preparing:.2f} times ({auditing:.1f} s; {preparing:.1f} s)",
            "at most 1",
        ),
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
