"""Stores, a saved recipe and Loader states that release 0.1.0 wrote, and what it read from them.

`format1_samples/generate.py` says how they were made. They must never be regenerated.
"""

import json
import math
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import voxmill
from support import assert_close, files_of, read_audio

SAMPLES = Path(__file__).parent / "format1_samples"
MADE = SimpleNamespace(**runpy.run_path(str(SAMPLES / "generate.py")))
EXPECTED = json.loads((SAMPLES / "expected.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


def released_arrays(name):
    with np.load(SAMPLES / "expected.npz") as file:
        shapes, flat = json.loads(file["shapes"].item())[name], file[name]
    arrays = {}
    for key, (dtype, shape) in shapes.items():
        values, flat = np.split(flat, [math.prod(shape)])
        arrays[key] = values.astype(dtype).reshape(shape)
    return arrays


def open_sample(name):
    if name == "plain_text":
        pytest.importorskip("sentencepiece")
    return voxmill.open(name)


def assert_as_released(store, name):
    assert MADE.facts_of(store) == EXPECTED["stores"][name]
    found, expected = MADE.arrays_of(store), released_arrays(name)
    for key, values in expected.items():
        is_stored = key.startswith("row/") and not key.endswith("/prior")
        assert_close(found[key], values, 0 if is_stored else 1e-5)


@pytest.mark.parametrize("name", MADE.STORES)
def test_a_store_gives_the_values_that_the_release_gave(name):
    assert_as_released(open_sample(name), name)
    assert voxmill.verify(name, progress=False).ok


@pytest.mark.parametrize("name", [name for name in MADE.STORES if name != "english"])
def test_preparing_it_again_computes_nothing(name, cli):
    open_sample(name)
    before = files_of(Path(name, "features"))
    corpus, base, changes = MADE.STORES[name]
    settings = [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]
    settings = [part.replace("=True", "=true").replace("=False", "=false") for part in settings]
    report = cli("prepare", corpus, name, "--recipe", base, *settings, "--json").json
    assert {field: rows for field, rows in report["computed"].items() if rows} == {}
    assert files_of(Path(name, "features")) == before
    assert_as_released(voxmill.open(name), name)


def test_english_tokens_are_the_same_under_the_newer_rules():
    """These alone are computed again, since the rules for English have changed."""
    assert_as_released(MADE.prepare("english"), "english")


def test_the_saved_recipe_encodes_and_extracts_as_it_did():
    recipe = voxmill.recipe("voice.toml")
    assert {text: recipe.encode(text) for text in EXPECTED["encoded"]} == EXPECTED["encoded"]
    assert recipe.decode(recipe.encode("the mill")) == "the {M IH1 L}"
    assert dict(recipe.speakers) == {"0": 0, "1": 1}
    found = recipe.extract(*read_audio("corpus/wavs/u0.wav"), raw=False)
    expected = released_arrays("recipe")
    assert found.keys() == expected.keys()
    for field, values in expected.items():
        assert_close(found[field], values, 1e-3)


@pytest.mark.parametrize("prepared_again", [False, True])
@pytest.mark.parametrize("name", MADE.LOADERS)
def test_a_state_resumes_to_the_batches_that_the_release_gave(name, prepared_again):
    (sample, options), expected = MADE.LOADERS[name], EXPECTED["states"][name]
    store = open_sample(sample)
    loader = voxmill.Loader(MADE.prepare(sample) if prepared_again else store, **options)
    loader.load_state_dict(expected["state"])
    assert (loader.epoch, loader.steps_left) == (1, len(expected["rest"]))
    assert MADE.batches_of(loader) == expected["rest"]
    assert MADE.batches_of(loader) == expected["next"]
