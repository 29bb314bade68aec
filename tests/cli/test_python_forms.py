"""Every command is a Python function too, with the same options and the same results."""

import inspect
import json
import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import DEMO, contents
from voxmill._cli.commands import COMMANDS
from voxmill._formats.id_lists import read_ids

# The arguments that a command's one list of paths becomes.
PATHS = {
    "segment": ["recordings", "dest"],
    "prepare": ["corpus", "store"],
    "align": ["corpus", "dest"],
    "info": ["source"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_has_a_python_form(name):
    public = {"import": "import_store"}.get(name, name)
    assert public in voxmill.__all__
    taken = inspect.signature(getattr(voxmill, public)).parameters
    options = dict(inspect.signature(COMMANDS[name]).parameters)
    options.pop("json", None)  # the function's result
    if options.pop("paths", None):
        assert list(taken)[: len(PATHS[name])] == PATHS[name]
    assert options.keys() - taken.keys() == set()
    for key, option in options.items():
        assert (option.default or None) == (taken[key].default or None), key


def test_info(cli, corpus, store):
    for source, path in [(corpus, corpus), (store, store.path), ([store.path], store.path)]:
        facts = voxmill.info(source)
        assert json.loads(json.dumps(facts)) == cli("info", path, "--json").json
    clips = sorted(DEMO.glob("wavs/*.wav"))
    facts = voxmill.info({"audio": clip, "text": "Hello."} for clip in clips)
    assert facts["seconds"] == pytest.approx(sum(soundfile.info(each).duration for each in clips))
    with pytest.raises(voxmill.UsageError, match="not a view"):
        voxmill.info(store[:2])


def test_recipes(cli, store):
    listed = dict(line.split(None, 1) for line in cli("recipes").out.splitlines())
    assert voxmill.recipes() == listed
    assert voxmill.recipes(store.path).to_toml() == store.recipe.to_toml()
    changed = voxmill.recipe("fastpitch", {"features.mel.bins": 64})
    assert voxmill.recipes("fastpitch", changed) == {"features.mel.bins": (80, 64)}
    with pytest.raises(voxmill.UsageError, match="two recipes"):
        voxmill.recipes(other="asr")


def test_identify_takes_files_or_arrays(cli, tmp_path):
    clip, saved = DEMO / "wavs/mill-01.wav", tmp_path / "mel.npy"
    samples, rate = soundfile.read(clip, dtype="int16")
    np.save(saved, mel := voxmill.recipe("kaldi-fbank").extract(samples, rate)["mel"])
    found = voxmill.identify(clip, saved)
    assert found["matches"][0]["recipe"] == "kaldi-fbank"
    assert found == voxmill.identify(samples, mel, rate=rate)
    assert found == cli("identify", clip, saved, "--json").json
    for audio, features, given, message in [
        (samples, mel, None, "rate is None"),
        (clip, mel, rate, "only for an array"),
        (clip, mel * np.nan, None, "finite"),
        (clip, tmp_path / "none.npy", None, "There is no file"),
    ]:
        with pytest.raises(voxmill.UsageError, match=message):
            voxmill.identify(audio, features, rate=given)


def test_demo_returns_its_store(tmp_path):
    store = voxmill.demo(tmp_path)
    assert (len(store), store.path) == (12, tmp_path / "demo.store")


def test_prepare_takes_changes_parts_and_a_stores_recipe(cli, corpus, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    cli("prepare", corpus, whole, "--recipe", "kaldi-fbank", "--set", "features.mel.bins=40")
    changed = {"recipe": "kaldi-fbank", "overrides": {"features.mel.bins": 40}}
    for number in (1, 2):
        assert voxmill.prepare(corpus, parts, **changed, part=(number, 2)) is None
    assert "Nothing needed computing" in cli("prepare", corpus, parts, "--recipe", whole).out
    assert contents(voxmill.prepare(corpus, parts, whole)) == contents(voxmill.open(whole))


def test_a_strict_audit_writes_its_files_and_then_fails(tmp_path):
    corpus = shutil.copytree(DEMO, tmp_path / "corpus")
    assert not voxmill.audit(corpus, only=["unreadable"], strict=True).findings
    (corpus / "wavs/mill-02.wav").write_bytes(b"")
    files = {"html": "page.html", "save": "bad.csv", "measurements": "figures.csv"}
    files = {option: tmp_path / name for option, name in files.items()}
    with pytest.raises(voxmill.DataError, match="unreadable, of 'mill-02'"):
        voxmill.audit(corpus, only=["unreadable"], strict=True, **files)
    assert read_ids(files["save"]) == ["mill-02"]
    assert files["html"].read_text("utf-8").count('"audio":"data:audio/') == 11
    assert "mill-01" in files["measurements"].read_text("utf-8")
