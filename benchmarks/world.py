"""WORLD's pitch beside pyworld's, and the whole of `prepare --recipe fastspeech2`, in CPU time."""

import shutil
import sys
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

import numpy as np
import soxr

from harness import (
    DEMO_CORPUS,
    RATE,
    arguments,
    clips,
    compare,
    corpus,
    report,
    run_command,
    speeds,
)
from voxmill.dsp._world import world_pitch

# pyworld's compiled module alone, since its package needs a setuptools older than 81.
_SPEC = PathFinder.find_spec("pyworld.pyworld", find_spec("pyworld").submodule_search_locations)
_SPEC.loader.exec_module(pyworld := module_from_spec(_SPEC))

TARGET = "10 times"
FASTSPEECH2 = {"rate": RATE, "hop": 256, "fmin": 71.0, "fmax": 7600.0}
OTHERS = [
    {"rate": 8000, "hop": 80, "fmin": 71.0, "fmax": 4000.0},
    {"rate": 16000, "hop": 80, "fmin": 71.0, "fmax": 800.0},  # pyworld's defaults
    {"rate": 24000, "hop": 300, "fmin": 80.0, "fmax": 400.0},
    {"rate": 44100, "hop": 512, "fmin": 40.0, "fmax": 1100.0},
    {"rate": 48000, "hop": 480, "fmin": 71.0, "fmax": 7600.0},
]


def their_pitch(samples, *, rate, hop, fmin, fmax):
    signal = samples.astype(np.float64)
    rough, times = pyworld.dio(signal, rate, fmin, fmax, frame_period=1000 * hop / rate)
    return pyworld.stonemask(signal, rough, times, rate)


def race(audio, settings):
    """Return both speeds, and both tracks of all the clips, a row each."""
    rate, tracks = settings["rate"], ([], [])

    def keep(side, track, samples):
        tracks[side].append(track(samples, **settings))

    audio = [soxr.resample(samples, RATE, rate) for samples in audio]
    found = speeds(
        audio, rate, ours=partial(keep, 0, world_pitch), theirs=partial(keep, 1, their_pitch)
    )
    return found["ours"], found["theirs"], np.stack([np.concatenate(each) for each in tracks])


def pitch_rows(args):
    audio = [samples for samples, _ in clips(args.speech, 800)]
    ours, theirs, tracks = race(audio[:36], FASTSPEECH2)
    yield (
        "WORLD's pitch, as in `fastspeech2`, beside pyworld",
        compare(ours, pyworld=theirs),
        TARGET,
    )
    for number, settings in enumerate(OTHERS):
        ours, theirs, more = race(audio[36 + 12 * number :][:12], settings)
        tracks = np.hstack([tracks, more])
        work = "The same at {rate:,} Hz, from {fmin:g} to {fmax:,g} Hz".format(**settings)
        yield work, compare(ours, pyworld=theirs), TARGET
    errors = np.abs(tracks[0] - tracks[1])  # a change of voicing is 40 Hz or more
    figure = (
        f"{np.mean(errors <= 0.01):.3%} of {len(errors):,}; at most {errors.max():.0e} Hz apart"
    )
    yield "Frames with pyworld's voicing, and within 0.01 Hz of its pitch", figure, "99.9%"


def prepare_row(args):
    def prepare(folder):
        command = ("prepare", folder, store, "--recipe", "fastspeech2", "--jobs", 1)
        seconds = run_command(sys.executable, "-m", "voxmill", *command)[0]
        shutil.rmtree(store)
        return seconds

    shutil.rmtree(store := args.work / "world.store", ignore_errors=True)
    prepare(DEMO_CORPUS)  # which may compile
    seconds = prepare(corpus(args, args.hours))
    figure = f"{args.hours * 3600 / seconds:,.0f} s of audio a second ({seconds:.1f} s of CPU)"
    return f"The whole of `prepare --recipe fastspeech2`, {args.hours:g} hours", figure, ""


if __name__ == "__main__":
    args = arguments(__doc__, hours=4.0)
    report([*pitch_rows(args), prepare_row(args)], "pyworld")
