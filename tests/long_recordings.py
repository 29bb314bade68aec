"""Long recordings whose words have known times, and how well a list of clips fits one."""

import re
import subprocess
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from scipy.signal import lfilter
from text_unidecode import unidecode

import known_times as known
from known_times import RATE

_LEVEL = 0.06


class Reading(NamedTuple):
    """A recording. Each of its `lines` is one clip's words, as (written, start, end)."""

    samples: np.ndarray
    lines: list

    @property
    def words(self):
        return [word for line in self.lines for word in line]

    @property
    def texts(self):
        return [" ".join(word for word, _, _ in line) for line in self.lines]

    def write(self, path, script=None):
        """Write it by its ending, and beside it any script."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".mp3":
            raw = ["-f", "f32le", "-ar", str(RATE), "-i", "-"]
            command = ["ffmpeg", "-v", "error", "-y", *raw, "-ar", "22050", "-b:a", "64k", path]
            subprocess.run(command, input=self.samples.tobytes(), check=True)
        else:
            soundfile.write(path, self.samples, RATE)
        if script is not None:
            path.with_suffix(".txt").write_text(script, "utf-8")
        return path.parent


def plain(text):
    return re.findall(r"[^\W_]+(?:'[a-z]+)?", text.lower().replace("’", "'"))


def as_written(clip):
    """Give the times of a clip's plain words to its words as they are written."""
    times, words = iter(clip.words), []
    for written in clip.text.split():
        own = [next(times) for _ in plain(written)]
        words.append((written, own[0][1], own[-1][2]))
    assert next(times, None) is None
    return words


def read_aloud(clips, *, seed=0, pauses=(0.15, 2), decibels=30, speeds=0.0):
    """Join clips with pauses between them, over a room's noise that is so many dB lower."""
    random, parts, lines, at = np.random.default_rng(seed), [], [], 0
    for clip in clips:
        speed = 1 + random.uniform(-speeds, speeds)
        samples = soxr.resample(clip.samples, RATE * speed, RATE)
        pause = np.zeros(int(random.uniform(*pauses) * RATE), np.float32)
        parts += [pause, samples * np.float32(_LEVEL * random.uniform(0.7, 1.3) / samples.std())]
        start = (at + len(pause)) / RATE
        lines.append([(w, start + a / speed, start + b / speed) for w, a, b in as_written(clip)])
        at += len(pause) + len(samples)
    samples = np.concatenate([*parts, np.zeros(RATE // 2, np.float32)])
    noise = lfilter([1], [1, -0.9], random.standard_normal(len(samples), np.float32))
    return Reading(
        np.float32(samples + noise * _LEVEL * 10 ** (-decibels / 20) / noise.std()), lines
    )


def with_gaps(texts, others, seed=0):
    """Take a tenth of the lines out of a script, and put in as many that nobody says."""
    random, count = np.random.default_rng(seed), round(len(texts) / 10)
    missing, after = (set(random.permutation(len(texts))[:count].tolist()) for _ in range(2))
    unspoken, lines = iter(random.permutation(others).tolist()), []
    for at, text in enumerate(texts):
        lines += [text] * (at not in missing) + [next(unspoken) for _ in range(at in after)]
    return lines


class Fit(NamedTuple):
    exact: float  # the share of clips whose text is the words that have their middles in it
    kept: float  # the share of the words' time that is in clips
    intrusion: float  # the farthest that an edge of a clip is within a word, in seconds


def fit(clips, reading):
    written = [word for word, _, _ in reading.words]
    starts, ends = np.array([word[1:] for word in reading.words]).T
    exact, kept, intrusion = [], 0, 0
    for clip in clips:
        first, last = ((starts + ends) / 2).searchsorted([clip["start"], clip["end"]])
        exact.append(plain(clip["text"] or "") == plain(" ".join(written[first:last])))
        kept += (ends - starts)[first:last].sum()
        for edge in (clip["start"], clip["end"]):
            intrusion = max(intrusion, np.minimum(edge - starts, ends - edge).max())
    return Fit(np.mean(exact), kept / (ends - starts).sum(), intrusion)


def ljspeech_clips(folder, textgrids):
    """Yield LJ Speech's clips, with the Montreal Forced Aligner's times, if their words agree."""
    for line in (folder / "metadata.csv").read_text("utf-8").splitlines():
        name, _, text = line.split("|")
        words = known.intervals(textgrids / f"{name}.TextGrid", "words")
        samples = soxr.resample(*soundfile.read(folder / f"wavs/{name}.wav", dtype="float32"), RATE)
        if [word for word, _, _ in words] == plain(text):
            yield known.Spoken(name, "lj", text, samples, words, [])


def edges_heard(written, heard):
    """Say whether a recogniser heard a text's first word, and its last, spelled about the same.

    The letters at each end are compared, since it may part or join words otherwise.
    """
    words, letters = plain(unidecode(written)), "".join(plain(unidecode(heard)))
    first, last = words[0], words[-1]
    pairs = (first, letters[: len(first) + 1]), (last, letters[-len(last) - 1 :])
    return [SequenceMatcher(None, *pair).ratio() >= 0.5 for pair in pairs]
