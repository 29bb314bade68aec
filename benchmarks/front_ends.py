"""Phonemes and TextGrids beside their peers, and what learning a vocabulary adds to a rerun."""

import subprocess
import time

import numpy as np
import pyarrow as pa
from praatio import textgrid

import voxmill
from harness import arguments, cpu_seconds, report
from voxmill._formats.textgrid import read_tier
from voxmill._preparation.vocabulary import Transcripts, fit_to_corpus
from voxmill._recipes.recipe import settings_of
from voxmill._storage.reading import File
from voxmill._text import espeak


def sentences(args, count):
    words = (args.speech / "metadata.csv").read_text("utf-8").replace("|", " ").split()
    words = np.array([word for word in words if not word[-1].isdigit()], object)
    picks = np.random.default_rng(0).integers(len(words), size=(count, 17))
    return list(map(" ".join, words[picks]))


def learning(args):
    table = pa.table({"text": sentences(args, args.rows), "split": pa.nulls(args.rows, "string")})
    (args.work / "spellings.cache").unlink(missing_ok=True)
    settings = settings_of(voxmill.recipe("tts", {"text.language": "en"}))

    def fit():
        fit_to_corpus(settings, Transcripts([table]), args.work)

    figures = f"{cpu_seconds(fit):.2f} s, and {cpu_seconds(fit):.2f} s on a rerun"
    return f"Learning characters from {args.rows:,} texts", figures, "0.5 s on a rerun"


def phonemes(args):
    texts, seconds = sentences(args, 2000), []
    for some, phonemise in (
        (texts[100:], lambda text: espeak.phonemise(text, "en")),
        (texts[:100], lambda t: subprocess.check_output(["espeak-ng", "-q", "--ipa", "--", t])),
    ):
        start = time.perf_counter()
        for text in some:
            phonemise(text)
        seconds.append((time.perf_counter() - start) / len(some))
    ours, theirs = seconds
    return "Phonemes", f"{1 / ours:,.0f} texts/s, {theirs / ours:.0f} times espeak-ng's program", ""


def textgrids(args):
    paths = [args.work / f"grid-{number}.TextGrid" for number in range(300)]
    for path, text in zip(paths, sentences(args, len(paths)), strict=True):
        grid = textgrid.Textgrid()
        entries = [(at / 13, (at + 1) / 13, letter) for at, letter in enumerate(text)]
        grid.addTier(textgrid.IntervalTier("phones", entries))
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    ours = cpu_seconds(lambda: [read_tier(File(p.read_bytes(), ""), "phones") for p in paths])
    theirs = cpu_seconds(lambda: [textgrid.openTextgrid(str(path), True) for path in paths])
    return "TextGrids", f"{len(paths) / ours:,.0f} files/s, {theirs / ours:.1f} times praatio", ""


if __name__ == "__main__":
    args = arguments(__doc__, rows=100_000)
    report((each(args) for each in (learning, phonemes, textgrids)), "praatio")
