"""Piper, Coqui and F5-TTS read our exports, each in a process of its own."""

import ast
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import soundfile

from support import python
from voxmill._exchange.exporting import export_with_advice

pytestmark = pytest.mark.heavy

FOLDERS = [Path(sys.prefix) / name for name in ("trainers", "torchaudio")]

PIPER = """
import json, sys
from piper.train.vits.dataset import VitsDataModule

data = VitsDataModule(**json.loads(sys.argv[1]), trim_silence=False)
data.prepare_data()
data.setup("fit")
names = {number: name for name, number in data.piper_config.speaker_id_map.items()}
whole = data.train_dataset.dataset
rows = [
    [each.text, names.get(each.speaker_id), whole[at].audio_norm.numel()]
    for at, each in enumerate(whole.utts)
]
print(json.dumps([rows, len(data.train_dataloader())]))
"""
COQUI = """
import json, runpy, sys

formatters = runpy.run_path(sys.argv[1])
print(json.dumps([formatters[name](*arguments) for name, *arguments in json.loads(sys.argv[2])]))
"""
# The package f5_tts.model is given no __init__, which would import the model and its trainer.
F5_TTS = """
import runpy, sys, types
import f5_tts

package = sys.modules["f5_tts.model"] = types.ModuleType("f5_tts.model")
package.__path__ = [f"{list(f5_tts.__path__)[0]}/model"]
runpy.run_module("f5_tts.train.datasets.prepare_csv_wavs", run_name="__main__")
"""


def run(program, *arguments):
    if not all(folder.exists() for folder in FOLDERS):
        lack = pytest.fail if os.environ.get("CI") else pytest.skip
        lack("needs make .venv/trainers .venv/torchaudio")
    path = os.pathsep.join(map(str, FOLDERS))
    return python("-c", program, *arguments, env=os.environ | {"PYTHONPATH": path}).stdout


def text_of(row):
    return " ".join(row["text"].split())


@pytest.mark.parametrize("speaker", [None, "Ann"])
def test_piper_makes_a_batch_with_the_printed_flags(tmp_path, awkward, speaker):
    store = awkward.filter(speaker=speaker)
    _, advice = export_with_advice(store, tmp_path / "a voice", "piper", False)
    words = shlex.split(advice.partition("piper.train fit")[2])
    flags = {
        flag.partition(".")[2]: int(value) if value.isdigit() else value
        for flag, value in zip(words[::2], words[1::2], strict=True)
    }
    rows, batches = json.loads(run(PIPER, json.dumps(flags)))
    assert rows == [
        [text_of(row), None if speaker else row["speaker"], row["samples"]]
        for row in store.filter(split="train").exclude(["untold"])
    ]
    assert batches == 1


def test_coquis_formatters_read_each_list(tmp_path, awkward):
    _, advice = export_with_advice(awkward, tmp_path, "ljspeech", False)
    call = ast.parse(re.search(r"BaseDatasetConfig.*", advice)[0], mode="eval").body
    config = {each.arg: each.value.value for each in call.keywords}
    calls = [
        [config["formatter"], config["path"], config["meta_file_train"]],
        [config["formatter"], config["path"], config["meta_file_val"]],
        ["ljspeech", config["path"], "metadata.csv"],
    ]
    formatters = FOLDERS[0] / "TTS/tts/datasets/formatters.py"
    train, valid, everything = json.loads(run(COQUI, formatters, json.dumps(calls)))
    assert (len(train), len(valid)) == (7, 1)
    for item, row in zip(train + valid, awkward[:8], strict=True):
        assert (item["text"], item["speaker_name"]) == (text_of(row), row["speaker"])
        assert soundfile.info(item["audio_file"]).frames == row["samples"]
    for item, row in zip(everything, awkward[:10], strict=True):
        assert item["text"].strip() == text_of(row).replace(" | ", " ")
        assert soundfile.info(item["audio_file"]).frames == row["samples"]


def test_f5_tts_prepares_every_training_row(tmp_path, awkward):
    _, advice = export_with_advice(awkward, tmp_path / "a|voice", "f5-tts", False)
    listing = shlex.split(re.search(r"^python .*", advice, re.M)[0])[2]
    run(F5_TTS, listing, tmp_path / "data", "--pretrain")
    found = pa.ipc.open_stream(tmp_path / "data/raw.arrow").read_all().to_pylist()
    for item, row in zip(found, awkward[:7], strict=True):
        assert "".join(item["text"]).replace(" ", "") == "".join(row["text"].split())
        assert item["duration"] == pytest.approx(row["seconds"])
