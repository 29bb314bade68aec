"""Speech whose words and phones have known times, and how far an alignment is from those."""

import re
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

FLITE_VOICES = "kal16", "awb", "rms", "slt"
RATE = 16000


class Spoken(NamedTuple):
    """A clip. Its words and phones are each a label, a start and an end."""

    id: str
    speaker: str
    text: str
    samples: np.ndarray
    words: list
    phones: list


def write_corpus(folder, clips, rate=RATE, **columns):
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    lines = ["\t".join(["id", "audio", "speaker", "text", *columns])]
    for clip, *cells in zip(clips, *columns.values(), strict=True):
        soundfile.write(folder / "wavs" / f"{clip.id}.wav", clip.samples, rate, "PCM_16")
        lines.append("\t".join([clip.id, f"wavs/{clip.id}.wav", clip.speaker, clip.text, *cells]))
    (folder / "metadata.tsv").write_text("\n".join(lines) + "\n", "utf-8")
    return folder


def _flite(*arguments):
    command = ["flite", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def by_flite(name, voice, text):
    """Have flite say a text of plain words, or return None if its phones cannot be put in words."""
    with tempfile.TemporaryDirectory() as folder:
        said = _flite("-voice", voice, "-psdur", "-t", text, "-o", wave := Path(folder, "a.wav"))
        samples = soundfile.read(wave, dtype="float32")[0]
    labels, ends = zip(*(each.split(":") for each in said.split()), strict=True)
    spans = zip(labels, pairwise([0, *map(float, ends)]), strict=True)
    phones = [(label, start, end) for label, (start, end) in spans if label != "pau"]
    written = re.findall("[a-z]+", text.lower())
    apart = _flite("-ps", "-t", ", ".join(re.findall("[A-Za-z]+", text)), "-o", "none").split("pau")
    bounds = np.cumsum([0, *(len(word.split()) for word in apart if word.strip())])
    if len(bounds) != len(written) + 1 or bounds[-1] != len(phones):
        return None
    spans = zip(written, pairwise(bounds), strict=True)
    words = [(word, phones[first][1], phones[last - 1][2]) for word, (first, last) in spans]
    return Spoken(name, voice, text, samples, words, phones)


def with_noise(clip, decibels, seed=0):
    """Add pink noise, so many dB below the clip's power."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=len(clip.samples)))
    hertz = np.fft.rfftfreq(len(clip.samples), 1 / RATE)
    noise = np.fft.irfft(spectrum / np.sqrt(np.maximum(hertz, 100)), len(clip.samples))
    mixed = clip.samples + noise * clip.samples.std() / noise.std() * 10 ** (-decibels / 20)
    return clip._replace(samples=np.float32(mixed / max(1, np.abs(mixed).max())))


def joined(name, clips, pauses=0.0):
    """Join clips into one, with so many seconds of faint noise after each."""
    random, parts, words, phones, at = np.random.default_rng(0), [], [], [], 0
    for clip, pause in zip(clips, np.broadcast_to(pauses, len(clips)), strict=True):
        words += [(label, at + start, at + end) for label, start, end in clip.words]
        phones += [(label, at + start, at + end) for label, start, end in clip.phones]
        parts += [clip.samples, np.float32(random.normal(0, 3e-4, int(pause * RATE)))]
        at += (len(parts[-2]) + len(parts[-1])) / RATE
    text = " ".join(clip.text for clip in clips)
    return Spoken(name, clips[0].speaker, text, np.concatenate(parts), words, phones)


def spoken_digits(folder, count):
    """Join the Free Spoken Digit Dataset's recordings, less their silence, five to a clip."""
    import soxr

    names, by_speaker = "zero one two three four five six seven eight nine".split(), {}
    for path in sorted(folder.glob("*.wav")):
        digit, speaker, _ = path.stem.split("_")
        samples = soxr.resample(*soundfile.read(path, dtype="float32"), RATE)
        power = np.convolve(samples**2, np.ones(160), "same")
        first, *_, last = np.flatnonzero(power > power.max() * 1e-3)
        word = names[int(digit)], 0, (last - first) / RATE
        own = Spoken(path.stem, speaker, word[0], 0.9 * samples[first:last], [word], [])
        by_speaker.setdefault(speaker, []).append(own)
    random, voices = np.random.default_rng(0), list(by_speaker.values())
    for number in range(count):
        own = voices[number % len(voices)]
        chosen = [own[at] for at in random.permutation(len(own))[:5]]
        yield joined(f"digits{number:03}", chosen, random.choice([0, 0, 0.1, 0.3], 5))


# A made-up language: each letter's resonances in Hz, its level, and whether it is voiced.
_SOUNDS = {
    "a": ((750, 1200, 2600), 1, True),
    "e": ((480, 1900, 2600), 0.9, True),
    "i": ((300, 2300, 3100), 0.7, True),
    "o": ((480, 850, 2600), 0.9, True),
    "u": ((310, 700, 2300), 0.7, True),
    "m": ((250, 260, 1100), 0.3, True),
    "l": ((350, 1300, 1400), 0.45, True),
    "s": ((5500, 6500, 7000), 0.25, False),
    "f": ((1500, 3500, 6000), 0.05, False),
}


def made_up(number, words=None):
    """Return a clip in a language of nine steady sounds, with a pause at most commas."""
    random = np.random.default_rng(number)
    pitch, parts, written, spans, phones = random.uniform(100, 220), [], [], [], []

    def add(samples):
        start = sum(map(len, parts)) / RATE
        parts.append(samples)
        return start, start + len(samples) / RATE

    add(np.zeros(random.integers(800, 4000)))
    for _ in range(words or random.integers(6, 10)):
        syllables = range(random.integers(1, 4))
        word = "".join(random.choice([*"mlsf"]) + random.choice([*"aeiou"]) for _ in syllables)
        own = [(letter, *add(_sound(letter, pitch, random))) for letter in word]
        spans.append((word, own[0][1], own[-1][2]))
        phones += own
        written.append(word + "," * (has_comma := random.random() < 0.2))
        if has_comma:
            add(np.zeros(random.integers(2400, 6000)))
    add(np.zeros(random.integers(1600, 4000)))
    samples = np.concatenate(parts)
    samples = np.float32(
        samples * random.uniform(0.03, 0.12) + random.normal(0, 1e-4, len(samples))
    )
    text = " ".join(written).rstrip(",") + "."
    return Spoken(f"m{number:03}", f"s{number % 3}", text, samples, spans, phones)


def _sound(letter, pitch, random):
    resonances, level, is_voiced = _SOUNDS[letter]
    length = int(random.uniform(0.06, 0.15) * RATE)
    source = (
        np.diff(np.arange(length + 1) * pitch // RATE) if is_voiced else random.normal(size=length)
    )
    hertz = np.fft.rfftfreq(length, 1 / RATE)
    shape = sum(
        1 / (1 + ((hertz - each) / (0.1 * each)) ** 2) / n for n, each in enumerate(resonances, 1)
    )
    samples = np.fft.irfft(np.fft.rfft(source) * shape, length)
    return samples * level / samples.std()


def intervals(path, tier):
    """Return a tier's labelled intervals, as praatio reads them."""
    from praatio import textgrid

    entries = textgrid.openTextgrid(path, includeEmptyIntervals=False).getTier(tier).entries
    return [(label, start, end) for start, end, label in entries]


def edge_errors(found, known):
    """Return the seconds by which each start and end is off. The labels must be as many."""
    pairs = zip(found, known, strict=True)
    return np.abs([own[edge] - true[edge] for own, true in pairs for edge in (1, 2)])


def word_errors(folder, clips):
    found = (intervals(folder / f"{clip.id}.TextGrid", "words") for clip in clips)
    return np.concatenate([edge_errors(f, c.words) for f, c in zip(found, clips, strict=True)])


def with_wrong_texts(texts, fault, seed):
    """Spoil a twentieth of some texts. Return them all, and the places of those."""
    random, spoilt = np.random.default_rng(seed), list(texts)
    long = [at for at, text in enumerate(texts) if len(text.split()) > 5]
    places = random.permutation(long)[: max(2, round(len(texts) / 20))].tolist()
    for at, other in zip(places, np.roll(places, 1), strict=True):
        words = texts[at].split()
        start = random.integers(len(words) - 2)
        if fault == "swapped":
            words = texts[other].split()
        elif fault == "added":
            words[start:start] = texts[other].split()[:3]
        elif fault == "missing":
            del words[start : start + 3]
        else:
            raise ValueError(fault)
        spoilt[at] = " ".join(words)
    return spoilt, places
