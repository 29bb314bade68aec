"""The aligner beside the Montreal Forced Aligner and PocketSphinx, on speech with known times.

flite says an hour of `--texts` in four voices, and reports where each phone is. All three aligners
get the same dictionary. `--mfa` is the folder of a conda environment that has that aligner.
"""

import gzip
import os
import re
import shutil
import sys
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import soxr
from pocketsphinx import Decoder

import voxmill
from harness import RATE, arguments, cpu_seconds, report, run_command
from voxmill._alignment.aligning import align
from voxmill._alignment.sounds import script_of
from voxmill._features.alignments import load_aligner
from voxmill._recipes.recipe import settings_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import known_times as known

VOXMILL = sys.executable, "-m", "voxmill"


def sentences(path, seconds):
    """Yield clips of a list's texts, in a seeded order. Each round has other voices."""
    lines = (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8")
    with lines:
        texts = [line.rstrip().rpartition("|")[2] for line in lines]
    plain = [text for text in texts if re.fullmatch("[A-Za-z]+(,? [A-Za-z]+)+[.,]?", text)]
    for number, text in enumerate(cycle(np.random.default_rng(0).permutation(plain).tolist())):
        voice = known.FLITE_VOICES[(number + number // len(plain)) % len(known.FLITE_VOICES)]
        if clip := known.by_flite(f"{voice}{number:05}", voice, text):
            yield clip
            if (seconds := seconds - len(clip.samples) / known.RATE) < 0:
                return


def write_dictionary(path, clips):
    """Give each word the phones that flite most often gave it, in ARPAbet."""
    counts = Counter(
        (word, " ".join(p for p, at, _ in clip.phones if start <= at < end))
        for clip in clips
        for word, start, end in clip.words
    )
    words = {word: phones for (word, phones), _ in reversed(counts.most_common())}
    lines = (f"{w}\t{phones.upper().replace('AX', 'AH')}\n" for w, phones in sorted(words.items()))
    path.write_text("".join(lines))
    return path


def accuracy(errors):
    return f"{1e3 * errors.mean():.1f} ms, {(errors <= 0.05).mean():.1%} within 50 ms"


def phone_errors(folder, clips):
    """Compare the phones of the words that have as many as flite said."""
    errors = []
    for clip in clips:
        words, phones = (
            known.intervals(folder / f"{clip.id}.TextGrid", t) for t in ("words", "phones")
        )
        for (_, start, end), (_, first, last) in zip(words, clip.words, strict=True):
            own = [phone for phone in phones if start <= phone[1] < end]
            true = [phone for phone in clip.phones if first <= phone[1] < last]
            errors += list(known.edge_errors(own, true)) if len(own) == len(true) else []
    return np.array(errors)


def aligned(corpus, dest, *options):
    """Run `voxmill align`, and return its CPU time."""
    shutil.rmtree(dest, ignore_errors=True)
    return run_command(*VOXMILL, "align", corpus, dest, *options)[0]


def by_mfa(environment, clips, dictionary, work):
    """Run `mfa train` with its defaults, in one process. Return its CPU time and its TextGrids."""
    shutil.rmtree(work, ignore_errors=True)
    for clip in clips:
        (folder := work / "corpus" / clip.speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{clip.id}.wav", clip.samples, known.RATE, "PCM_16")
        (folder / f"{clip.id}.lab").write_text(" ".join(word for word, _, _ in clip.words))
    path = f"PATH={environment.absolute() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    command = "env", path, f"MFA_ROOT_DIR={work / 'root'}", "mfa", "train", work / "corpus"
    options = "--output_directory", work / "grids", "--num_jobs", 1, "--no_use_mp"
    seconds = run_command(*command, dictionary, work / "model.zip", *options)[0]
    for path in list((work / "grids").glob("*/*.TextGrid")):
        path.rename(work / "grids" / path.name)
    return seconds, work / "grids"


def beside_pocketsphinx(clips, dictionary, recipe):
    """Time both from samples and text to times, by turns. PocketSphinx finds only the words."""
    decoder = Decoder(dict=str(dictionary), lm=None, bestpath=False, loglevel="FATAL")
    model = load_aligner(recipe["features.durations.aligner"])
    encoder = settings_of(recipe).text.encoder()
    errors = []

    def ours(clip):
        align(
            model,
            clip.samples,
            known.RATE,
            script_of(encoder.pieces(encoder.encode(clip.text, []))),
        )

    def theirs(clip):
        decoder.set_align_text(" ".join(word for word, _, _ in clip.words))
        decoder.start_utt()
        decoder.process_raw((clip.samples * 32767).astype("<i2").tobytes(), full_utt=True)
        decoder.end_utt()
        found = [
            (s.word, s.start_frame / 100, (s.end_frame + 1) / 100) for s in decoder.seg() or ()
        ]
        if len(found := [each for each in found if each[0].isalpha()]) == len(clip.words):
            errors.extend(known.edge_errors(found, clip.words))

    ours(clips[0])
    parts = [clips[at : at + 50] for at in range(0, len(clips), 50)]
    spent = [[cpu_seconds(lambda f=f, p=p: [*map(f, p)]) for f in (ours, theirs)] for p in parts]
    return *np.sum(spent, axis=0), np.array(errors)


def added_to_preparing(clips, hours, work):
    """Return the wall time of `prepare` without learnt durations and with them, and the memory."""
    random, corpus = np.random.default_rng(0), work / f"flite-{hours:g}h"

    def variants(seconds):
        for number, clip in enumerate(cycle(clips)):
            speed, gain = random.uniform(0.9, 1.1), random.uniform(0.5, 0.9)
            samples = soxr.resample(clip.samples, known.RATE * speed, RATE, "LQ") * gain
            yield clip._replace(id=f"c{number:06}", samples=samples)
            if (seconds := seconds - len(samples) / RATE) < 0:
                return

    if not (corpus / "metadata.tsv").exists():
        known.write_corpus(corpus, variants(hours * 3600), RATE)
    runs = []
    for options in ((), ("--set", "text.alignments=learn")):
        command = "prepare", corpus, work / "aligned.store", "--recipe", "tts", "--jobs", 2
        runs.append(run_command(*VOXMILL, *command, *options))
        shutil.rmtree(work / "aligned.store")
    return runs[0][1], runs[1][1], runs[1][2]


def wrong_texts_found(clips, work):
    shares = []
    for fault in ("swapped", "missing", "added"):
        texts, places = known.with_wrong_texts([clip.text for clip in clips], fault, seed=0)
        spoilt = [clip._replace(text=text) for clip, text in zip(clips, texts, strict=True)]
        shutil.rmtree(work / "scored", ignore_errors=True)
        found = voxmill.align(
            known.write_corpus(work / "spoilt", spoilt), work / "scored", progress=False
        )
        worst = np.argsort([found.scores.get(clip.id, 0) for clip in clips])[: len(clips) // 10]
        shares.append(f"{np.isin(places, worst).mean():.0%}")
    return ", ".join(shares)


def main():
    args = arguments(__doc__, texts="", mfa=Path(".venv/mfa"), minutes=60.0, hours=24.0)
    shutil.rmtree(work := args.work / "aligner", ignore_errors=True)
    clips = list(sentences(Path(args.texts or args.speech / "metadata.csv"), 60 * args.minutes))
    seconds = sum(len(clip.samples) for clip in clips) / known.RATE
    corpus = known.write_corpus(work / "clean", clips)
    noisy = [known.with_noise(clip, 10, seed) for seed, clip in enumerate(clips)]
    dictionary, grids = write_dictionary(work / "words.dict", clips), work / "grids"
    settings = {"text.dictionary": dictionary, "audio.rate": 16000}
    options = ["--recipe=fastpitch", *(f"--set={key}={settings[key]}" for key in settings)]

    aligned(known.write_corpus(work / "few", clips[:8]), grids)  # which may compile
    rows = []
    for name, folder, own in (
        ("letters", corpus, ()),
        ("eSpeak's phonemes", corpus, ("--set", "text.front_end=espeak")),
        ("a dictionary, in noise at 10 dB", known.write_corpus(work / "noisy", noisy), options),
        ("a dictionary", corpus, options),
    ):
        ours = aligned(folder, grids, *own)
        rows.append((f"Word edges, with {name}", accuracy(known.word_errors(grids, clips)), ""))
    rows.append(("Phone edges", accuracy(phone_errors(grids, clips)), ""))

    recipe = voxmill.recipe("fastpitch", settings | {"text.alignments": "learn"})
    recipe = voxmill.prepare(corpus, work / "store", recipe, progress=False).recipe
    own, peer, errors = beside_pocketsphinx(clips, dictionary, recipe)
    speeds = f"{seconds / own:,.0f} s of audio a second; {seconds / peer:.0f}"
    rows.append(("Aligning, beside PocketSphinx", f"{peer / own:.0f} times ({speeds})", "20 times"))
    rows.append(("Its word edges", accuracy(errors), ""))
    found = wrong_texts_found(clips, work)
    rows.append(
        ("Texts swapped, short of three words, or three over: in the worst tenth", found, "90%")
    )
    plain, learnt, memory = added_to_preparing(clips, args.hours, args.work)
    added = f"{learnt - plain:.0f} s ({learnt:.0f} s, in {memory / 1e6:.0f} MB; {plain:.0f} s)"
    rows.append(
        (f"Added to preparing {args.hours:g} hours with `tts`, on two threads", added, "120 s")
    )
    print(*rows, sep="\n", file=sys.stderr)  # since the rest takes long

    theirs, grids = by_mfa(args.mfa, clips, dictionary, work / "mfa")
    ratio = f"{theirs / ours:.0f} times ({ours:.0f} s of CPU; {theirs:,.0f} s)"
    rows.append((f"`align` on {args.minutes:g} minutes, beside `mfa train`", ratio, "20 times"))
    clips = [clip for clip in clips if (grids / f"{clip.id}.TextGrid").exists()]
    rows.append(("Its word edges", accuracy(known.word_errors(grids, clips)), "no better"))
    rows.append(("Its phone edges", accuracy(phone_errors(grids, clips)), "no better"))
    report(rows, "pocketsphinx")


if __name__ == "__main__":
    main()
