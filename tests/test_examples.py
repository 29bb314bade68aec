"""The programs in examples/ learn, on the demo's corpus."""

import itertools
import json
import re
import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
from ranks import torchrun

import voxmill
from support import DEMO, ROOT, read_audio, write_list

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


@pytest.mark.parametrize(("option", "own"), [("", {"alignment": 0.8}), ("--durations", {})])
def test_fastpitch_learns_and_speaks(train, tmp_path, option, own):
    losses = train("fastpitch", tmp_path, f"--epochs 30 --width 64 --max-frames 600 {option}")
    shares = {"mel": 0.4, "duration": 0.3, "pitch": 0.3} | own
    assert losses.keys() == shares.keys()
    for name, share in shares.items():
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


KILLED = """
import os, runpy, signal, sys, transformers

fatal, step = int(sys.argv.pop(1)), transformers.Trainer.training_step

def training_step(trainer, *arguments):
    if trainer.state.global_step == fatal:
        trainer.accelerator.wait_for_everyone()
        os.kill(os.getpid(), signal.SIGKILL)
    return step(trainer, *arguments)

transformers.Trainer.training_step = training_step
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_whisper_trains_on_two_languages_and_a_killed_run_ends_with_the_same_weights(tmp_path):
    import transformers
    from safetensors.torch import load_file

    name, model = "openai/whisper-tiny", tmp_path / "model"
    sizes = {"d_model": 12, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "dropout": 0.1}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 1}
    narrow = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig.from_pretrained(name, **sizes)
    )
    narrow.generation_config = transformers.GenerationConfig.from_pretrained(name)
    narrow.save_pretrained(model)
    transformers.WhisperProcessor.from_pretrained(name).save_pretrained(model)
    for language, text in {"en": "The mill wakes", "de": "Die Mühle erwacht"}.items():
        shutil.copytree(DEMO / "wavs", tmp_path / language / "wavs")
        lines = [f"wavs/mill-0{n}.wav|{text} {n}." for n in range(1, 10)]
        write_list(tmp_path / language, lines[:6], "train.txt")
        write_list(tmp_path / language, lines[6:], "dev.txt")
    (tmp_path / "killed.py").write_text(KILLED)
    example = ROOT / "examples/train_whisper.py"
    assert len(example.read_text().splitlines()) < 50

    def run(work, fatal_step=-1):
        options = "--batch_size 2 --num_train_epochs 2 --save_steps 2 --generation_max_length 8"
        corpora = [f"{language}={tmp_path / language}" for language in ("en", "de")]
        arguments = [*corpora, "--model", model, "--output_dir", tmp_path / work, "--use_cpu"]
        program = [tmp_path / "killed.py", fatal_step, example, *arguments, *options.split()]
        torchrun(2, *program, status=int(fatal_step >= 0))

    run("whole"), run("broken", fatal_step=5)
    assert not (tmp_path / "broken/checkpoint-6").exists()
    run("broken")
    folders = [tmp_path / each for each in ("whole", "broken", "broken/checkpoint-4")]
    whole, resumed, midway = (load_file(each / "model.safetensors") for each in folders)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not all(map(torch.equal, midway.values(), whole.values()))
    log = json.loads((tmp_path / "broken/checkpoint-6/trainer_state.json").read_text())
    for language in ("en", "de"):
        key = f"eval_{language}_wer"
        assert min(entry[key] for entry in log["log_history"] if key in entry) > 0.5
    recipe = voxmill.recipe(tmp_path / "broken/recipe.toml")
    assert recipe.symbols[recipe.encode("Mühle", language="de")[1]] == "<|de|>"
