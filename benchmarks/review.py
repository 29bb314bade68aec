"""`review` with a million utterances, in Chromium: its first screen, a search and a clip's sound.

The utterances are distinct spans of an hour of recordings, each with a text of its own.
"""

import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import soundfile
from playwright.sync_api import sync_playwright

import voxmill
from harness import QUIETLY, RATE, arguments, clips, made_up_texts, private_bytes, report
from voxmill._audit.checklist import choose_checks
from voxmill._audit.findings import run_checks
from voxmill._audit.job import AuditJob
from voxmill._audit.measuring import measure_texts

RECORDINGS, SECONDS = 60, 60
# Resolves with the milliseconds from an action until a condition holds on a frame that is drawn.
TIMED = """async () => {
    const start = performance.now();
    ACTION;
    do await new Promise(requestAnimationFrame); while (!(CONDITION));
    return performance.now() - start;
}"""


def large_corpus(args):
    folder = args.work / f"{args.speech.name}-review-{args.rows}"
    if not (folder / "list.csv").exists():
        folder.mkdir(exist_ok=True)
        for n in range(RECORDINGS):
            samples = np.concatenate([own for own, _ in clips(args.speech, SECONDS, n)])
            soundfile.write(folder / f"r{n}.flac", samples, RATE)
        random = np.random.default_rng(0)
        starts = random.uniform(0, SECONDS - 10, args.rows)
        ends = starts + random.uniform(2, 10, args.rows)
        lines = (
            f"u{n:07},r{n % RECORDINGS}.flac,{starts[n]:.4f},{ends[n]:.4f},{text},s{n % 20_000}\n"
            for n, text in enumerate(made_up_texts(args.rows))
        )
        (folder / "list.csv").write_text("id,audio,start,end,text,speaker\n" + "".join(lines))
    return folder / "list.csv"


def made_up_findings(job, progress):
    """Stand in for an audit of 1,700 hours, with figures that flag a tenth of the rows."""
    found, random = measure_texts(job.source), np.random.default_rng(0)
    usual = {"seconds": 6, "speech": 5, "pitch": 200, "loudness": -23, "loudest": -15, "snr": 35}
    for name, value in (usual | {"reverberation": 0.3, "range": 40}).items():
        found[name][:] = random.normal(value, abs(value) / 30, len(found.ids))
    found["rate"][:], found["clipped"][::10] = RATE, 0.01
    return run_checks(found, choose_checks("clipped,quiet,pitch", ()))


def timings(browser, url, words):
    """Return the slowest of each, in seconds: the first screen, a search, a sort and a sound."""

    def timed(action, condition):
        return page.evaluate(TIMED.replace("ACTION", action).replace("CONDITION", condition)) / 1e3

    def replacing_rows(element, value, event):
        action = f"""const old = document.querySelector('tbody').firstChild ?? 0;
            const control = document.querySelector('.tools {element}');
            control.value = '{value}'; control.dispatchEvent(new Event('{event}'))"""
        return timed(action, "document.querySelector('tbody').firstChild !== old")

    first, sounds = [], []
    for _ in range(3):
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(url)
        page.locator(".opener").first.wait_for()
        first.append(time.perf_counter() - start)
        page.locator(".speakers").wait_for()
    searches = []
    for word in words:
        searches.append(replacing_rows("input", word, "input"))
        page.keyboard.press("Shift")  # a browser plays nothing before some key or click
        click = "document.querySelector('.opener').click()"
        sounds.append(timed(click, "document.querySelector('audio')?.currentTime"))
    replacing_rows("input", "", "input")
    sorts = [
        replacing_rows("select", key, "change") for key in ("-seconds", "speaker", "id", "text")
    ]
    for context in browser.contexts:
        context.close()
    return [max(each) for each in (first, searches, sounds, sorts)]


def main():
    args = arguments(__doc__, rows=1_000_000)
    corpus, saved = large_corpus(args), args.work / "review" / "decisions.csv"
    shutil.rmtree(saved.parent, ignore_errors=True)
    text = corpus.read_text()[: 10**5].splitlines()[77].split(",")[4].split()
    words = ["e", max(text, key=len), " ".join(text[:5]), f"u{args.rows - 7:07}", "r7.flac"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIETLY)
        start = time.perf_counter()
        command = [sys.executable, "-m", "voxmill", "review", corpus, "--save", saved]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = process.stdout.readline().split()[1]
                starting = time.perf_counter() - start
                busy = timings(browser, url, words)
                memory = private_bytes(psutil.Process(process.pid))
            finally:
                process.kill()
        AuditJob.run = made_up_findings
        with voxmill.review(corpus, saved, wait=False) as review:
            review._state.auditing.join()
            idle = timings(browser, review.url, words)
        shutil.rmtree(saved.parent)
    names = [
        "The first screen",
        "A search",
        "From a click to a clip's sound",
        "A first sort by a column",
    ]
    rows = [
        (
            f"{name}, {args.rows:,} utterances",
            f"{after:.2f} s, and {during:.2f} s while the audit runs",
            target,
        )
        for name, after, during, target in zip(names, idle, busy, ["1 s"] * 3 + [""], strict=True)
    ]
    rows.append(
        (
            "Until the address is printed, and private memory",
            f"{starting:.0f} s, {memory / 1e9:.1f} GB",
            "",
        )
    )
    report(rows, "playwright", "werkzeug")


if __name__ == "__main__":
    main()
