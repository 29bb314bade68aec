"""NeMo's own normaliser, and ALBERT's model from the hub."""

import platform
import sys

import pytest

import voxmill
from support import add_clip, json_lines, reference, write_manifest
from voxmill._text.normaliser import normalise

pytestmark = pytest.mark.heavy


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="no pynini")
def test_the_normaliser_runs_on_texts_that_have_no_normalised_form(tmp_path, cli, monkeypatch):
    for seed, name in enumerate("ab"):
        add_clip(tmp_path / "c", name, seed, 5000)
    entries = [{"audio_filepath": f"wavs/{name}.wav", "text": "Mrs. Ash paid $5."} for name in "ab"]
    entries[1]["normalized_text"] = "Mrs. Ash paid."
    command = ["prepare", write_manifest(tmp_path / "c/m.json", entries), tmp_path / "s", "--json"]
    command += ["--recipe", "nemo-fastpitch", "--set", "text.normaliser=nemo"]
    cli(*command)
    store = voxmill.open(tmp_path / "s")
    texts = [store.recipe.decode(row["tokens"]) for row in store]
    assert texts == ["misses ash paid five dollars.", "mrs. ash paid."]
    assert store.recipe.encode(entries[0]["text"]) == store["a"]["tokens"].tolist()
    monkeypatch.setattr("importlib.metadata.version", lambda package: "99")
    assert cli(*command).json["computed"] == {"audio": 0, "tokens": 2, "pitch": 0}
    for case in json_lines(reference("normalizer_cases.jsonl", "nemo")):
        assert normalise(case["text"]) == case["normalized"]


def test_mixer_tts_x_fetches_albert_by_name(corpus, tmp_path):
    store = voxmill.prepare(corpus, tmp_path / "s", "mixer-tts-x")
    local = {"features.lm_tokens.model": reference("albert-base-v2.spiece.model.gz", "nemo")}
    other = voxmill.prepare(corpus, tmp_path / "other", voxmill.recipe("mixer-tts-x", local))
    assert [row["lm_tokens"].tolist() for row in store] == [r["lm_tokens"].tolist() for r in other]
    assert len(voxmill.mix([store, other])) == 24  # the fingerprint is of the contents
