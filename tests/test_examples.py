"""The programs in examples/ learn, on the demo's corpus."""

import itertools
import re
import runpy
import sys

import numpy as np
import pytest
import torch

import voxmill
from support import DEMO, ROOT, read_audio

pytestmark = pytest.mark.heavy


def load(name):
    return runpy.run_path(str(ROOT / f"examples/train_{name}.py"))


@pytest.fixture
def train(monkeypatch, capsys):
    """Run an example as a program, and return each figure that it printed, in order."""

    def run(name, work, options):
        monkeypatch.setattr(sys, "argv", [name, str(DEMO), str(work), *options.split()])
        runpy.run_path(str(ROOT / f"examples/train_{name}.py"), run_name="__main__")
        figures = {}
        for key, value in re.findall(r"(\w+) (\d+\.\d+|nan|inf)", capsys.readouterr().out):
            figures.setdefault(key, []).append(float(value))
        return figures

    return run


def test_fastpitch_learns_and_speaks(train, tmp_path):
    losses = train("fastpitch", tmp_path, "--epochs 30 --width 64 --max-frames 600")
    for name, share in {"mel": 0.4, "alignment": 0.8, "duration": 0.3, "pitch": 0.3}.items():
        assert losses[name][-1] < share * losses[name][0], name
    said, real = np.load(tmp_path / "said.npy"), voxmill.open(tmp_path / "tts.store")[0]["mel"]
    assert len(said) == pytest.approx(len(real), rel=0.3)
    assert np.corrcoef(said.mean(axis=0), real.mean(axis=0))[0, 1] > 0.9


def test_the_best_path_is_the_best_of_all_monotonic_ones():
    frames, tokens = [7, 5, 3, 4], [3, 4, 3, 1]
    scores = torch.randn((4, 7, 4), generator=torch.Generator().manual_seed(0))
    paths = load("fastpitch")["best_path"](scores, torch.tensor(frames), torch.tensor(tokens))
    for path, own, length, count in zip(paths, scores, frames, tokens, strict=True):
        ways = (
            np.searchsorted(starts, np.arange(length), "right")
            for starts in itertools.combinations(range(1, length), count - 1)
        )
        best = max(ways, key=lambda way: own[np.arange(len(way)), way].sum())
        assert path.nonzero().tolist() == [[t, n] for t, n in enumerate(best)]


CTC = "--width 64 --max-seconds 6 --valid 0.2"


def test_the_recogniser_learns_and_needs_no_store_afterwards(train, tmp_path):
    losses = train("ctc", tmp_path, f"{CTC} --steps 250 --every 50")["loss"]
    assert losses[-1] < 0.2 * losses[0]
    example, recipe = load("ctc"), voxmill.recipe(tmp_path / "recogniser.toml")
    model = example["Recogniser"](80, 64, len(recipe.symbols))
    model.load_state_dict(torch.load(tmp_path / "ctc.pt")["model"])
    mel = torch.from_numpy(recipe.extract(*read_audio(DEMO / "wavs/mill-01.wav"), raw=False)["mel"])
    heard = example["greedy"](recipe, model(mel[None], torch.tensor([len(mel)]))[0][0])
    assert example["edit_distance"](heard, "the old mill wakes at dawn.") <= 3
    assert example["edit_distance"]("kitten", "sitting") == 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="CTC's gradient on a GPU varies by run")
def test_the_recogniser_resumes_exactly(train, tmp_path):
    train("ctc", tmp_path / "whole", f"{CTC} --steps 11")
    for steps in (2, 3, 4, 7, 11):
        train("ctc", tmp_path / "parts", f"{CTC} --steps {steps}")
    whole, parts = (torch.load(tmp_path / name / "ctc.pt") for name in ("whole", "parts"))
    torch.testing.assert_close(parts["model"], whole["model"], rtol=0, atol=0)


def test_whisper_gets_better_on_clips_that_it_was_not_given(train, tmp_path):
    from transformers import WhisperForConditionalGeneration

    options = "--epochs 1 --batch-size 2 --valid 0.2 --freeze-encoder"
    before, after = train("whisper", tmp_path, options)["validation"]
    assert after < 0.9 * before < 2  # which labels that are out of step would be far above
    assert (
        WhisperForConditionalGeneration.from_pretrained(tmp_path / "whisper").config.num_mel_bins
        == 80
    )
