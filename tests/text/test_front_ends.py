"""The table of front ends, and all that a new one gets by being in it."""

import pickle
import tomllib
from pathlib import Path
from typing import Literal

import pytest

import voxmill
from support import make_corpus
from voxmill._text import FRONT_ENDS
from voxmill._text.base import TextSettings
from voxmill._text.encoder import Encoder


class AlphabetSettings(TextSettings, frozen=True, kw_only=True):
    """The first `most` characters of the file `model`."""

    front_end = "alphabet"
    files = ("model",)

    symbols: Literal["alphabet"] = "alphabet"
    model: str | None = None
    most: int | None = 3

    def encoder(self):
        return Encoder(Path(self.model).read_text("utf-8")[: self.most])


@pytest.fixture
def alphabet(tmp_path):
    FRONT_ENDS.append(AlphabetSettings)
    (tmp_path / "abc.txt").write_text("_ abcdefghijklmnopqrstuvwxyz", "utf-8")
    (tmp_path / "own.toml").write_text(
        'extends = "kaldi-fbank"\nfeatures.tokens.kind = "tokens"\n'
        '[text]\nfront_end = "alphabet"\nmodel = "abc.txt"\nmost = "none"\n'
    )
    yield voxmill.recipe(tmp_path / "own.toml")
    FRONT_ENDS.remove(AlphabetSettings)


def test_a_new_front_end_prepares_loads_and_saves(alphabet, tmp_path, cli):
    make_corpus(tmp_path / "c", 4)
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", alphabet)
    (tmp_path / "abc.txt").unlink()  # the store has its own copy
    voxmill.open(tmp_path / "s").recipe.save(tmp_path / "saved.toml")
    saved = voxmill.recipe(tmp_path / "saved.toml")
    assert saved == store.recipe == pickle.loads(pickle.dumps(saved))
    assert (saved["text.most"], saved.encode("a b")) == (None, [2, 1, 3])
    (batch,) = voxmill.Loader(store, 4)
    for name, ids, count in zip(batch["id"], batch["tokens"], batch["tokens_lengths"], strict=True):
        assert saved.decode(ids[:count]) == store[name]["text"]
    assert "spelled with letters" in cli("info", tmp_path / "s").out
    fewer = voxmill.prepare(
        tmp_path / "c", tmp_path / "s", voxmill.recipe(saved, {"text.most": 22})
    )
    assert max(row["tokens"].max() for row in fewer) < 22


def test_a_new_front_ends_settings_are_its_own(alphabet, tmp_path):
    assert "most" not in tomllib.loads(voxmill.recipe("tts").to_toml())["text"]
    with pytest.raises(voxmill.UsageError, match="most has no use with the front end characters"):
        voxmill.recipe("tts", {"text.most": 5})
    with pytest.raises(voxmill.UsageError, match="tier has no use with the front end alphabet"):
        voxmill.recipe(alphabet, {"text.tier": "words"})
    other = voxmill.recipe(alphabet, {"text.model": tmp_path / "own.toml"})
    assert other["text.front_end"] == "alphabet"  # though a model implies another elsewhere
    assert voxmill.recipe(alphabet, {"text.front_end": "characters"})["text.model"] is None


def test_every_built_in_front_end_lists_the_same_keys_in_one_order():
    """Saved recipes and manifests have them all, and are compared line by line."""
    listed = set()
    for kind in FRONT_ENDS:
        changes = {"text.front_end": kind.front_end, "features.tokens.pad_value": 0}
        lines = voxmill.recipe("tacotron2", changes).to_toml().partition("[text]\n")[2]
        table = lines.partition("\n\n")[0]
        listed.add(tuple(line.lstrip("# ").split()[0] for line in table.splitlines())[:26])
    (keys,) = listed
    assert (len(keys), keys[0], keys[-1]) == (26, "front_end", "tier")


def test_a_change_of_front_end_carries_over_what_the_new_one_has():
    first = voxmill.recipe("asr", {"text.language": "de", "text.lower_case": True})
    second = voxmill.recipe(first, {"text.front_end": "espeak"})
    assert (second["text.language"], second["text.lower_case"]) == ("de", True)


def test_another_front_ends_symbols_are_refused_before_padding_is_looked_up():
    with pytest.raises(voxmill.UsageError, match=r"text\.symbols is 'graphemes'.*nemo_phonemes"):
        voxmill.recipe("nemo-fastpitch", {"text.symbols": "graphemes"})
