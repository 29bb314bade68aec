"""Write docs/audit.png: the audit of the demo's corpus, with some faults planted in it."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright

import voxmill

ROOT = Path(__file__).parents[1]
QUIETLY = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
FAULTS = {
    "mill-02": lambda samples: samples + 0.05,
    "mill-04": lambda samples: np.clip(4 * samples, -1, 1),
    "mill-09": lambda samples: samples / 30,
}

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    corpus = shutil.copytree(ROOT / "src/voxmill/_cli/demo_corpus", Path(folder, "demo"))
    for name, spoil in FAULTS.items():
        samples, rate = soundfile.read(path := corpus / f"wavs/{name}.wav")
        soundfile.write(path, spoil(samples), rate)
    voxmill.audit(corpus, recipe="tts").save_html(report := Path(folder, "audit.html"))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIETLY)
    page = browser.new_page(viewport={"width": 1200, "height": 1250})
    page.goto(report.as_uri())
    page.locator(".opener", has_text="mill-04").click()
    page.wait_for_timeout(1500)
    page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=ROOT / "docs/audit.png")
