"""Stores that earlier releases wrote. The folders beside this file must never be regenerated.

Each holds a corpus and its store, made by `python test_released_formats.py FOLDER`.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import voxmill
from support import add_clip, read_audio, write_list

HERE = Path(__file__).parent


def write(folder):
    for seed, name in enumerate("ab"):
        add_clip(folder / "corpus", name, seed, samples=1500 + 600 * seed)
    lines = ['wavs/a.wav|"Mill" no. 2|4', "wavs/gone.wav|lost|4", "wavs/b.wav|Flour.|1"]
    listing = write_list(folder / "corpus", lines, "train.txt")
    words = write_list(folder / "corpus", ["MILL  M IH1 L"], "words")
    recipe = voxmill.recipe("fastpitch", {"text.dictionary": words, "features.mel.bins": 8})
    voxmill.prepare(listing, folder / "store", recipe)


@pytest.mark.parametrize("name", ["format1"])
def test_a_released_store_opens_whole_and_is_still_current(name, tmp_path, cli):
    folder = shutil.copytree(HERE / name, tmp_path / name)
    store = voxmill.open(folder / "store")
    assert (store.ids, dict(store.speakers)) == (["a", "b"], {"1": 1, "4": 4})
    assert store.recipe.decode(store["a"]["tokens"]) == "{M IH1 L} no. two"
    assert store.recipe.encode(store["a"]["text"]) == store["a"]["tokens"].tolist()
    assert [(each["id"], each["line"]) for each in store.rejected] == [("gone", 2)]
    assert store.notices["item"].to_pylist() == ['"', '"']
    assert store.stats["mel"].count == 15
    for row in store:
        fresh = store.recipe.extract(*read_audio(folder / "corpus" / row["audio_file"]))
        for field, values in fresh.items():
            np.testing.assert_allclose(row[field], values, rtol=0, atol=1e-3)
    assert next(iter(voxmill.Loader(store, 2)))["mel"].shape == (2, 9, 8)

    (folder / "recipe.toml").write_text(store.recipe.to_toml(), "utf-8")
    arguments = (folder / "corpus/train.txt", store.path, "--recipe", folder / "recipe.toml")
    assert not any(cli("prepare", *arguments, "--json").json["computed"].values())


if __name__ == "__main__":
    write(Path(sys.argv[1]))
