"""Helpers for the tests: reference data, and speech-like corpora made from nothing."""

import importlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import voxmill

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("VOXMILL_SHARED", ROOT.parent / "shared"))
DEMO = ROOT / "src/voxmill/_cli/demo_corpus"
FOUR_CLIPS = ["LJ001-0002", "LJ001-0008", "LJ001-0013", "LJ001-0020"]
C2, C7 = 65.40639132514966, 2093.004522404789
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs eSpeak NG")
WORDS = "the mill wheel turns all day and grinds fine flour for town bread".split()


def shared(relative):
    """Return a path in the reference data. Without it the test is skipped, except in CI."""
    path = SHARED / relative
    if not path.exists():
        reason = f"needs the reference data {relative}; set VOXMILL_SHARED to its folder"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


def reference(name, pipeline="fastpitch"):
    path = shared(f"reference/{pipeline}/{name}")
    return np.load(path) if name.endswith(".npz") else path


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def write_manifest(path, entries):
    return write_list(path.parent, map(json.dumps, entries), path.name)


def speech_manifest(folder, count):
    """Write clips at 16 kHz and DeepSpeech's manifest of them, whose paths start in the folder."""
    (folder / "clips").mkdir()
    entries, random = [], np.random.default_rng(0)
    for seed in range(count):
        samples, key = voice(seed, int(random.integers(6000, 20000)), 16000), f"clips/{seed}.wav"
        soundfile.write(folder / key, samples, 16000)
        text = " ".join(random.choice(WORDS, len(samples) // 6000))
        entries.append({"key": key, "duration": len(samples) / 16000, "text": text})
    return write_manifest(folder / "train.json", entries)


def numpy_spectrogram(samples, rate):
    """DeepSpeech's feature, by its formula."""
    window = np.hanning(int(0.02 * rate))
    frames = np.lib.stride_tricks.sliding_window_view(samples, len(window))[:: int(0.01 * rate)]
    power = np.abs(np.fft.rfft(frames * window)) ** 2 / (rate * np.sum(window**2))
    power[:, 1:-1] *= 2
    return np.log(power[:, np.arange(power.shape[1]) * (rate / len(window)) <= 8000] + 1e-14)


def four_clips(folder):
    """Write a corpus of the four clips of LJ Speech that the references use."""
    source = shared("corpora/ljspeech")
    lines = (source / "metadata.csv").read_text("utf-8").splitlines()
    (folder / "wavs").mkdir(parents=True)
    for name in FOUR_CLIPS:
        shutil.copyfile(source / f"wavs/{name}.wav", folder / f"wavs/{name}.wav")
    write_list(folder, [line for line in lines if line.split("|")[0] in FOUR_CLIPS])
    return folder


def assert_close(found, expected, tolerance=0):
    """Compare shapes, types and values, within an absolute tolerance."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def read_audio(path):
    return soundfile.read(path, dtype="float32")


def voice(seed, samples, rate=22050):
    """Return a hum whose pitch wanders, with a breath of noise."""
    random = np.random.default_rng(seed)
    time = np.arange(samples) / rate
    pitch = random.uniform(180, 260) * (1 + 0.1 * np.sin(2 * np.pi * random.uniform(1, 3) * time))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    hum = sum(np.sin(k * phase) / k for k in range(1, 5))
    return (0.2 * hum + random.normal(0, 0.01, samples)).astype(np.float32)


def add_clip(folder, name, seed, samples=None):
    """Write a clip, and return a text for it."""
    random = np.random.default_rng(seed)
    samples = samples or int(random.integers(2000, 12000))
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / "wavs" / f"{name}.wav", voice(seed, samples), 22050, "PCM_16")
    return " ".join(random.choice(WORDS, 1 + samples // 2000))


def make_corpus(folder, count, first_seed=0, prefix="clip"):
    """Write a corpus in LJ Speech's layout, and return its lines."""
    names = {f"{prefix}{n:03}": first_seed + n for n in range(count)}
    lines = [f"{name}|{add_clip(folder, name, seed)}" for name, seed in names.items()]
    write_list(folder, lines)
    return lines


def write_list(folder, lines, name="metadata.csv"):
    (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return folder / name


def contents(store):
    """Return all that a store says, in a form that compares exactly."""
    rows = [
        {k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in r.items()} for r in store
    ]
    stats = {
        n: {k: np.asarray(v).tolist() for k, v in vars(s).items()} for n, s in store.stats.items()
    }
    return rows, stats, store.rejected, store.notices.to_pylist(), dict(store.speakers)


def files_of(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def python(*arguments, status=0, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def exported_arguments(store, folder, to):
    """Export on the command line, and return the arguments that it prints for the trainer."""
    printed = python("-m", "voxmill", "export", store, folder.name, "--to", to, cwd=folder.parent)
    return shlex.split(printed.stdout.splitlines()[-1].partition(": ")[2])


def crashing_on(word, folder):
    """Return an environment in which Python dies of a real fault when it opens such a file."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import ctypes, sys\n"
        "def hook(event, arguments):\n"
        f"    if event == 'open' and {word!r} in str(arguments[0]).rpartition('/')[2]:\n"
        "        ctypes.string_at(0)\n"
        "sys.addaudithook(hook)\n"
    )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def flip(path, at, bit=2):
    """Change one bit of a file as a failing disk would, leaving its size and times."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[at] ^= 1 << bit
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def batches_of(store, **options):
    """Return an epoch in a form that compares exactly."""
    batches = voxmill.Loader(store, **{"batch_size": 4} | options)
    return [{key: np.asarray(value).tobytes() for key, value in b.items()} for b in batches]


def torchaudio():
    """Import torchaudio from the folder that `make test-heavy` fills, unseen by other packages."""
    folder = Path(sys.prefix) / "torchaudio"
    if not folder.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs make .venv/torchaudio")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        module = importlib.import_module("torchaudio")
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchaudio"]:
        del sys.modules[name]  # or Lhotse would read audio with it
    return module


def write_tar(path, members):
    """Write a tar file of bytes, by their names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path
