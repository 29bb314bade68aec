import csv

import pytest
import soundfile

import voxmill
from support import voice

# Each row's id, speaker, split and text. Their spans are not in the order of the recordings.
AWKWARD_ROWS = [
    ("../../up", "Ann", "train", '"Stop, he said, and the mill never closed this quote.'),
    ("two words", "Bo|b", "train", "Either this | or that."),
    ("x|y", "Ann", "train", "Two\r\nlines, and\ta tab."),
    ('"a.b.wav', '"Cy"', "train", 'He said "yes" twice.'),
    ("日本語 $HOME [1]", "Bo|b", "train", "The café is by the river."),
    ("007", "Ann", "train", "NA"),
    ("my_test_1", "Ann", "train", "The wheel turns all day."),
    ("/root", "Bo|b", "dev", '"Flour," she said.'),
    ("held", "Ann", "test", "The stones are old."),
    ("bad", "Ann", "invalidated", "The water is cold."),
    ("untold", "Ann", "train", ""),
]


@pytest.fixture(scope="session")
def write_spans():
    """Write two long recordings, and a list of spans of them in turn, as `voxmill segment` does."""

    def write(folder, rows=AWKWARD_ROWS, language="en", seconds=1.5):
        folder.mkdir(exist_ok=True)
        length = int((seconds + 0.5) * len(rows)) + 1
        soundfile.write(folder / "a.mp3", voice(0, 44100 * length, 44100), 44100)
        soundfile.write(folder / "b.wav", voice(1, 16000 * length, 16000), 16000)
        with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow("id audio start end text speaker split score language".split())
            for at, (name, speaker, split, text) in enumerate(rows):
                start = (seconds + 0.5) * (len(rows) - 1 - at)
                span = ("a.mp3", "b.wav")[at % 2], start, start + seconds + at / 100
                writer.writerow([name, *span, text, speaker, split, at / 10, language])
        return folder

    return write


@pytest.fixture(scope="session")
def without_tokens():
    """The recipe `audio`, less its tokens, so that a row needs no text."""
    return voxmill.recipe("audio", {"features.tokens": None, "audio.rate": 22050})


@pytest.fixture(scope="session")
def awkward(tmp_path_factory, write_spans, without_tokens):
    """A store of those rows that holds its samples, trimmed and levelled."""
    folder = tmp_path_factory.mktemp("awkward")
    recipe = voxmill.recipe(without_tokens, {"audio.trim": True, "audio.loudness": -27})
    store = voxmill.prepare(write_spans(folder / "corpus"), folder / "store", recipe)
    assert list(store.ids) == [row[0] for row in AWKWARD_ROWS]
    return store
