"""Every name, attribute and signature that FastPitch's programs use. It has no package to test."""

import argparse
import importlib.util
import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import voxmill
from support import add_clip, exported_arguments, write_list
from voxmill.compat import fastpitch
from voxmill.compat.fastpitch import TTSCollate, TTSDataset, batch_to_gpu, cmudict, ensure_disjoint

WORDS = ["MILL  M IH1 L", "THE  DH AH0", "THE(1)  DH IY0", "WHEEL  W IY1 L"]


def trainers_options(arguments):
    """Parse the options of `train.py` that concern data, with its defaults."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("training-files", "validation-files"):
        parser.add_argument(f"--{name}", nargs="*", required=True)
    parser.add_argument("--text-cleaners", nargs="*", default=["english_cleaners"])
    for name in "load-mel-from-disk load-pitch-from-disk append-space-to-text".split():
        parser.add_argument(f"--{name}", action="store_true")
    defaults = {"dataset-path": "./", "symbol-set": "english_basic", "p-arpabet": 0.0}
    defaults |= {"cmudict-path": "cmudict/cmudict-0.7b", "heteronyms-path": "cmudict/heteronyms"}
    defaults |= {"n-speakers": 1, "n-mel-channels": 80, "sampling-rate": 22050, "hop-length": 256}
    defaults |= {"pitch-mean": 214.72203, "pitch-std": 65.72038, "epochs": 1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    return parser.parse_args(arguments)


def trainers_datasets(options):
    if options.p_arpabet:
        cmudict.initialize(options.cmudict_path, options.heteronyms_path)
    lists = options.training_files, options.validation_files
    datasets = [TTSDataset(audiopaths_and_text=each, **vars(options)) for each in lists]
    ensure_disjoint(*datasets)
    return datasets


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Three clips by two speakers, with a dictionary, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cmudict, "_loaded", None)
    for seed, name in enumerate("abc"):
        add_clip(tmp_path / "data", name, seed)
    write_list(tmp_path, ["wavs/a.wav|the mill|0", "wavs/b.wav|the mill wheels|1"], "train.txt")
    write_list(tmp_path, ["wavs/c.wav|wheel|1"], "val.txt")
    write_list(tmp_path, WORDS, "words")
    write_list(tmp_path, ["wheel"], "heteronyms")
    return "--dataset-path data --n-speakers 2 --training-files train.txt".split()


def test_a_batch_becomes_the_models_inputs_and_the_losss_targets(own):
    train, _ = trainers_datasets(trainers_options([*own, "--validation-files", "val.txt"]))
    assert train.audiopaths_and_text == [
        (str(Path("data/wavs/a.wav")), "the mill", "0"),
        (str(Path("data/wavs/b.wav")), "the mill wheels", "1"),
    ]
    (batch,) = torch.utils.data.DataLoader(train, 2, collate_fn=TTSCollate(), num_workers=1)
    x, y, frames = batch_to_gpu(batch)
    text, lengths, mel, mel_lengths, _, pitch, energy, speaker, prior, paths = batch
    wanted = [text, lengths, mel, mel_lengths, pitch, energy, speaker, prior]
    torch.testing.assert_close([*x[:8], *y], [*wanted, mel, lengths, mel_lengths], rtol=0, atol=0)
    assert (x[8], frames.item()) == (paths, sum(item[1].shape[1] for item in train))
    assert batch_to_gpu((*batch[:7], None, *batch[8:]))[0][6] is None


def test_a_clip_in_both_lists_is_named(own, tmp_path):
    write_list(tmp_path, ["wavs/c.wav|one|0", "./wavs/../wavs/b.wav|other words|0"], "val.txt")
    with pytest.raises(voxmill.DataError, match=r"not disjoint: .*b\.wav is in number 1 and"):
        trainers_datasets(trainers_options([*own, "--validation-files", "val.txt"]))


class FastPitchsDictionary:
    """What FastPitch's text processor asks of its own `cmudict`."""

    def __init__(self):
        self.words, self.heteronyms = {}, []

    def initialize(self, lines, heteronyms_path):
        self.words = {}
        for word, phones in (line.split("  ") for line in lines):
            self.words.setdefault(word.removesuffix("(1)"), []).append(phones)

    def __len__(self):
        if not self.words:
            raise ValueError
        return len(self.words)

    def lookup(self, word):
        return self.words.get(word.upper())


def test_loading_either_dictionary_serves_both_text_processors(own, monkeypatch):
    theirs = FastPitchsDictionary()
    monkeypatch.setitem(sys.modules, "common.text", SimpleNamespace(cmudict=theirs))

    def read():
        dataset = TTSDataset(
            "data", "train.txt", ["basic_cleaners"], 80, "english_basic", 1.0, 2, False, False
        )
        return voxmill.recipe("fastpitch").decode(dataset[1][0].tolist())

    with pytest.raises(voxmill.UsageError, match="no dictionary is loaded"):
        read()
    theirs.initialize(WORDS, None)
    assert read() == "the {M IH1 L} {W IY1 L Z}"
    write_list(Path(), ["the DH AH0", "the(2) DH IY0 # stressed", "wheel W IY1 L"], "words")
    cmudict.initialize("words", "heteronyms")
    assert (theirs.lookup("the"), theirs.lookup("mill")) == (["DH AH0", "DH IY0"], None)
    assert (theirs.heteronyms, read()) == (["wheel"], "the mill wheels")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"features.pitch.mean": None, "features.pitch.std": None, "text.append_space": True},
        {"features.pitch.normalise": False, "features.mel.bins": 40, "text.dictionary": "words"},
    ],
)
def test_the_exports_flags_are_all_that_the_trainer_needs(
    own, corpus, tmp_path, monkeypatch, changes
):
    changes = changes | ({"text.heteronyms": "heteronyms"} if "text.dictionary" in changes else {})
    store = voxmill.prepare(corpus, "s", voxmill.recipe("fastpitch", changes))
    options = trainers_options(exported_arguments("s", tmp_path / "it's out", "fastpitch"))
    monkeypatch.chdir(corpus)
    train, valid = trainers_datasets(options)
    assert (len(train), len(valid)) == (11, 1)
    batches = {batch["id"][0]: batch for batch in voxmill.Loader(store, 1)}
    for text, mel, _, pitch, *_, path in [*train, *valid]:
        wanted = batches.pop(Path(path).stem)
        for found, key in ((text, "tokens"), (mel.T, "mel"), (pitch[0], "pitch")):
            torch.testing.assert_close(found, torch.tensor(wanted[key][0]), rtol=0, atol=1e-5)


def test_an_export_validates_on_the_corpuss_own_split_and_never_uses_its_test(tmp_path):
    for seed, split in enumerate(["train", "dev", "test"]):
        names = [f"{split}{number}" for number in range(2)]
        lines = [f"wavs/{name}.wav|{add_clip(tmp_path / 'c', name, seed)}" for name in names]
        write_list(tmp_path / "c", lines, f"{split}.txt")
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", "fastpitch")
    options = trainers_options(exported_arguments(store.path, tmp_path / "out", "fastpitch"))
    found = [[Path(item[7]).stem for item in part] for part in trainers_datasets(options)]
    assert found == [["train0", "train1"], ["dev0", "dev1"]]
    assert len((tmp_path / "out/mel_pitch_text.txt").read_text().splitlines()) == 6


def test_tritons_tools_make_an_option_of_every_parameter(own, tmp_path):
    """They load the function from a file, and give each annotation to argparse as its `type`."""
    line = "from voxmill.compat.fastpitch import get_dataloader_fn"
    spec = importlib.util.spec_from_file_location("x", write_list(tmp_path, [line], "loader.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert inspect.isfunction(module.get_dataloader_fn)
    parser = argparse.ArgumentParser()
    for name, each in inspect.signature(module.get_dataloader_fn).parameters.items():
        assert each.annotation in (str, int, float, bool), name
        read = (lambda text: text == "1") if each.annotation is bool else each.annotation
        parser.add_argument(f"--{name.replace('_', '-')}", type=read, default=each.default)
    given = {"dataset_path": "data", "filelist": "train.txt", "n_speakers": 2, "mel_fmax": 7600.0}
    given |= {"cmudict_path": "words", "heteronyms_path": "heteronyms", "pitch_mean": 200.0}
    given |= {"text_cleaners": "english_cleaners", "pitch_variant": "0.11"}
    arguments = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
    options = parser.parse_args([*arguments, "--load-pitch-from-disk=0"])
    _, x, y = next(module.get_dataloader_fn(**vars(options))())
    given |= {"text_cleaners": ["english_cleaners"], "load_pitch_from_disk": False}
    _, wanted_x, wanted_y = next(fastpitch.get_dataloader_fn(**given)())
    assert all((found == (wanted_x | wanted_y)[key]).all() for key, found in (x | y).items())
