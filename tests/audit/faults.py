"""Faults to plant in clips, each at several strengths, made without voxmill's own code."""

from dataclasses import dataclass, replace

import numpy as np
import soundfile
import soxr
from scipy import signal

import voxmill
from voxmill._audit.noise import noise_figures


@dataclass(frozen=True)
class Clip:
    id: str
    samples: np.ndarray
    rate: int
    text: str
    speaker: str = "one"


def write(folder, clips):
    """Write clips as 16-bit WAV, and return a list of them."""
    folder.mkdir(exist_ok=True)
    for clip in clips:
        path = folder / f"{clip.id}.wav"
        if isinstance(clip.samples, bytes):
            path.write_bytes(clip.samples)
        else:
            soundfile.write(path, np.clip(clip.samples, -1, 1), clip.rate, "PCM_16")
    lines = [f"{clip.id}.wav|{clip.text}|{clip.speaker}\n" for clip in clips]
    (folder / "list.txt").write_text("".join(["audio|text|speaker\n", *lines]), "utf-8")
    return folder / "list.txt"


def audit(folder, clips, **options):
    return voxmill.audit(write(folder, clips), progress=False, **options)


def pairs(result):
    return {(finding["id"], finding["check"]) for finding in result.findings}


def noise(count, level):
    return np.random.default_rng(count).normal(0, 10 ** (level / 20), count)


def clipped(clip, share, gain):
    ceiling = np.quantile(np.abs(clip.samples), 1 - share)
    return np.clip(clip.samples / ceiling, -1, 1) * gain


def padded(clip, seconds, level, side):
    silence = noise(int(seconds * clip.rate), level)
    return np.concatenate([silence, clip.samples][::side])


def upsampled(clip, low, method):
    if method in ("linear", "held"):
        down = soxr.resample(clip.samples, clip.rate, low)
        times = np.arange(len(down) * clip.rate // low) * low / clip.rate
        return np.interp(times if method == "linear" else times // 1, np.arange(len(down)), down)
    if method == "poly":
        down = signal.resample_poly(clip.samples, low, clip.rate)
        return signal.resample_poly(down, clip.rate, low)
    down = soxr.resample(clip.samples, clip.rate, low, method)
    return soxr.resample(down, low, clip.rate, method)


def coloured(count, exponent):
    """Return noise whose power falls as this power of frequency: 1 is pink, and 2 is brown."""
    spectrum = np.fft.rfft(noise(count, 0))
    spectrum[0] = 0
    spectrum[1:] /= np.arange(1, len(spectrum)) ** (exponent / 2)
    return np.fft.irfft(spectrum, count)


def hum(count, rate):
    phase = 2 * np.pi * 50 * np.arange(count) / rate
    return sum(np.sin(n * phase + n) / n for n in range(1, 6))


def babble(clip, others):
    """Return other clips' voices, all at once and as loud as each other."""
    voices = (soxr.resample(other.samples, other.rate, clip.rate) for other in others)
    count = len(clip.samples)
    return sum(np.resize(np.roll(v, len(v) // 3), count) / v.std() for v in voices)


NOISES = {
    "white": lambda clip: coloured(len(clip.samples), 0),
    "pink": lambda clip: coloured(len(clip.samples), 1),
    "brown": lambda clip: coloured(len(clip.samples), 2),
    "hum": lambda clip: hum(len(clip.samples), clip.rate),
}


def mixed(clip, sound, snr):
    """Add a sound whose power is `snr` dB below that of the whole clip, and do not clip."""
    samples = clip.samples + sound * clip.samples.std() / sound.std() * 10 ** (-snr / 20)
    return samples / max(1, np.abs(samples).max() / 0.99)


def figures(samples, rate):
    centred = (samples - samples.mean()).astype("f4")
    return noise_figures(centred, rate, soxr.resample(centred, rate, 8000))


def in_room(clip, seconds, direct):
    """Convolve with noise that dies away in `seconds`, after a direct sound of `direct` dB."""
    times = np.arange(int(seconds * clip.rate)) / clip.rate
    response = noise(len(times), 0) * 10 ** (-3 * times / seconds)
    response[0] = np.linalg.norm(response) * 10 ** (direct / 20)
    samples = signal.fftconvolve(clip.samples, response)[: len(clip.samples)]
    return samples * min(clip.samples.std() / samples.std(), 0.99 / np.abs(samples).max())


def at_rate(clip, rate):
    return replace(clip, samples=soxr.resample(clip.samples, clip.rate, rate), rate=rate)


def retold(clip, share):
    words = clip.text.split()
    return replace(clip, text=" ".join((words * 9)[: max(1, round(share * len(words)))]))


# For each check: what makes a clip or its samples faulty, and the strengths.
FAULTS = {
    "unreadable": (lambda c, data: data, [(b"",), (b"RIFF\0\0\0\0WAVEjunk",), (b"<html>" * 99,)]),
    "silent": (lambda c, level: noise(len(c.samples), level), [(-200,), (-75,), (-50,)]),
    "clipped": (clipped, [(0.001, 1), (0.01, 0.5), (0.1, 1)]),
    "noisy": (
        lambda c, kind, snr: mixed(c, NOISES[kind](c), snr),
        [("white", 15), ("pink", 10), ("white", 5)],
    ),
    "reverberant": (in_room, [(0.7, -5), (1, 0), (1.2, -20)]),
    "quiet": (lambda c, gain: c.samples * 10 ** (gain / 20), [(-15,), (-22,), (-30,)]),
    "leading_silence": (padded, [(1.2, -200, 1), (2, -65, 1), (4, -60, 1)]),
    "trailing_silence": (padded, [(1.2, -65, -1), (2, -200, -1), (4, -60, -1)]),
    "dc_offset": (lambda c, offset: c.samples + offset, [(0.01,), (-0.03,), (0.2,)]),
    "upsampled": (upsampled, [(6000, "LQ"), (8000, "poly"), (11025, "HQ")]),
    "mixed_rates": (at_rate, [(8000,), (24000,), (44100,)]),
    "cancelling": (lambda c, gain: np.outer(c.samples, [1, gain]), [(-1,), (-0.8,), (-0.4,)]),
    "text_too_long": (retold, [(2,), (3,), (6,)]),
    "text_too_short": (retold, [(0.4,), (0.25,), (0.1,)]),
    "pitch": (
        lambda c, semitones: soxr.resample(c.samples, c.rate * 2 ** (semitones / 12), c.rate),
        [(-8,), (9,), (12,)],
    ),
}


def plant(clip, check, strength):
    make, strengths = FAULTS[check]
    made = make(clip, *strengths[strength])
    return made if isinstance(made, Clip) else replace(clip, samples=made)


def clips_in(folder):
    """Read a corpus in LJ Speech's or LibriSpeech's layout."""
    if (folder / "metadata.csv").exists():
        rows = [
            line.split("|") for line in (folder / "metadata.csv").read_text("utf-8").splitlines()
        ]
        return [Clip(r[0], *soundfile.read(folder / f"wavs/{r[0]}.wav"), r[-1]) for r in rows]
    return [
        Clip(name, *soundfile.read(path.with_name(f"{name}.flac")), text, f"s{path.parts[-3]}")
        for path in sorted(folder.rglob("*.trans.txt"))
        for name, text in (line.split(" ", 1) for line in path.read_text().splitlines())
    ]
