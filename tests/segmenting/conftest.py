import shutil

import numpy as np
import pytest

import known_times as known
from support import shared

TEXTS = """The old mill stands beside a slow brown river.
Every morning, the miller opens the heavy wooden gate.
Water rushes down the channel and pushes the great wheel round.
Inside, two stones grind the yellow wheat into fine white flour.
Farmers bring their carts from all the villages in the valley.
Some of them wait for hours, talking about prices and the weather.
Children chase the ducks along the muddy bank.
In winter the pond freezes, and nothing moves until March.
The baker says that no other flour makes such good bread.
Last year a storm broke seven of the paddles.
A carpenter came from the city to shape new ones out of oak.
Visitors often ask how long the machinery will keep working.
Nobody knows the answer, but the bearings are greased each Friday.
At sunset the swallows return to their nests under the roof.""".splitlines()


@pytest.fixture(scope="session")
def sentences():
    """Clips in each of two voices, whose words have known times."""
    if not shutil.which("flite") or not shutil.which("espeak-ng"):
        pytest.skip("needs flite and eSpeak NG")
    said = {
        v: [known.by_flite(f"{v}{n}", v, t) for n, t in enumerate(TEXTS)] for v in ("rms", "slt")
    }
    assert all(map(all, said.values()))
    return said


@pytest.fixture(scope="session")
def reading(sentences):
    from long_recordings import read_aloud

    return read_aloud(sentences["rms"], pauses=(0.15, 1.2))


@pytest.fixture(scope="session")
def lj_clips(ljspeech):
    from long_recordings import ljspeech_clips

    if not shutil.which("espeak-ng") or not shutil.which("ffmpeg"):
        pytest.skip("needs eSpeak NG and FFmpeg")
    return list(ljspeech_clips(ljspeech, shared("corpora/textgrid/ljspeech")))


@pytest.fixture(scope="session")
def tune():
    """Thirty seconds of plucked chords."""
    random, times = np.random.default_rng(0), np.arange(6000) / known.RATE
    partials = np.outer([1, 1.25, 1.5], np.arange(1, 6)).ravel()[:, None]
    roots = 220 * 2 ** (random.integers(0, 12, 80) / 12)
    notes = [(np.sin(2 * np.pi * root * partials * times) / partials).sum(axis=0) for root in roots]
    return np.float32(0.05 * np.concatenate(notes * np.exp(-5 * times)))
