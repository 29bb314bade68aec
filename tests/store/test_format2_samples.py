"""Stores and Loader states of format 2, and what was read from them when they were written."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import voxmill
from support import assert_close

SAMPLES = Path(__file__).parent / "format2_samples"
MADE = SimpleNamespace(**runpy.run_path(str(SAMPLES / "generate.py")))
EXPECTED = json.loads((SAMPLES / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", MADE.STORES)
def test_a_store_opens_whole_resumes_and_is_still_current(name, tmp_path, cli):
    folder, expected = shutil.copytree(SAMPLES, tmp_path / "samples"), EXPECTED[name]

    def check(store):
        assert MADE.facts_of(store) == expected["facts"]
        with np.load(SAMPLES / "expected.npz") as arrays:
            for key, values in MADE.arrays_of(store).items():
                assert_close(values, arrays[f"{name}/{key}"])
        loader = voxmill.Loader(store, 2)
        loader.load_state_dict(expected["state"])
        assert [batch["id"] for batch in loader] == expected["rest"]

    check(voxmill.open(folder / name, root=folder / "corpus"))
    said = cli("prepare", folder / "corpus", folder / name, "--recipe", folder / name, "--json")
    assert not any(said.json["computed"].values())
    check(voxmill.open(folder / name))
    assert voxmill.verify(folder / name, progress=False).ok
