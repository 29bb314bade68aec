"""Verifying, repairing and cleaning a store, and saying what changed."""

import gc
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from store.places import place_of

import voxmill
from support import add_clip, batches_of, contents, files_of, flip, make_corpus, python, write_list
from voxmill import clean, verify


@pytest.fixture
def own(corpus, tmp_path, small_shards):
    words = write_list(tmp_path, ["MILL  M IH1 L"], "words")
    chosen = voxmill.recipe("fastpitch", {"text.dictionary": words, "features.mel.bins": 8})
    (tmp_path / "recipe.toml").write_text(chosen.to_toml())
    voxmill.prepare(corpus, tmp_path / "s", chosen)
    return tmp_path / "s"


@pytest.fixture
def again(cli, corpus, own):
    def run(*options):
        recipe = own.parent / "recipe.toml"
        return cli("prepare", corpus, own, "--recipe", recipe, "--json", *options).json

    return run


def size_of(store):
    return sum(len(data) for path, data in files_of(store).items() if path.parts[0] == "features")


def test_a_flipped_bit_is_traced_to_its_utterance_and_repaired(cli, own, again):
    expected = contents(voxmill.open(own))
    assert "all intact" in cli("verify", own).out
    path, offset = place_of(voxmill.open(own), "mel", "clip005")
    flip(path, offset)
    (found,) = cli("verify", own, "--json", status=1).json["damaged"]
    assert (own / found["file"], found["feature"], found["utterances"]) == (
        path,
        "mel",
        ["clip005"],
    )
    assert "mel of clip005." in cli("verify", own, status=1).out
    report = again()
    assert list(report["why"]) == ["mel"]
    assert list(report["why"]["mel"]) == ["damaged or missing in the store"]
    assert 0 < report["computed"]["mel"] < 12
    assert (contents(voxmill.open(own)), verify(own).ok) == (expected, True)
    assert not any(again()["computed"].values())


@pytest.mark.slow
def test_damage_anywhere_in_any_file_is_found_and_repaired(own, again):
    expected, chance = contents(voxmill.open(own)), np.random.default_rng(0)
    kinds = ("manifest.json", "tables/*", "files/*", "features/*/*")
    for path in [path for kind in kinds for path in sorted(own.glob(kind))]:
        for at in chance.integers(min(path.stat().st_size, 2000), size=2):
            flip(path, at)
            found = verify(own, progress=False)
            assert [own / each.file for each in found.damaged] == [path]
            again()
            assert verify(own, progress=False).ok
    assert contents(voxmill.open(own)) == expected


def test_nothing_new_is_made_from_damaged_values(own, again, corpus, tmp_path):
    flip(*place_of(voxmill.open(own), "mel", "clip005"))
    again("--set", "features.energy.outliers=clip")
    fresh = voxmill.prepare(corpus, tmp_path / "fresh", voxmill.open(own).recipe)
    np.testing.assert_array_equal(voxmill.open(own)[5]["energy"], fresh[5]["energy"])


def test_speakers_keep_their_ids_when_the_manifest_or_their_table_is_lost(tmp_path):
    rows = [
        {
            "audio": tmp_path / f"wavs/{name}.wav",
            "text": add_clip(tmp_path, name, 0),
            "speaker": name,
        }
        for name in "abc"
    ]
    voxmill.prepare(rows[2:], tmp_path / "s", "fastpitch")
    speakers = dict(voxmill.prepare(rows, tmp_path / "s", "fastpitch").speakers)
    tables = json.loads((tmp_path / "s/manifest.json").read_text())["tables"]
    for lost in ("manifest.json", f"tables/{tables['speakers'][0]['name']}"):
        (tmp_path / "s" / lost).write_bytes(b"")
        repaired = voxmill.prepare(rows, tmp_path / "s", "fastpitch")
        assert dict(repaired.speakers) == speakers == {"c": 0, "a": 1, "b": 2}


def test_a_manifest_may_be_saved_another_way_but_not_changed(own):
    expected, path = contents(voxmill.open(own)), own / "manifest.json"
    tree = json.loads(path.read_text())
    path.write_text(json.dumps(tree, indent=4, sort_keys=False), "utf-8-sig", newline="\r\n")
    assert contents(voxmill.open(own)) == expected
    path.write_text(json.dumps(tree | {"samples": 1}))
    with pytest.raises(voxmill.DataError, match="checksum"):
        voxmill.open(own)


def test_a_run_says_what_it_computed_and_why(cli, corpus, own, again):
    lines = (corpus / "metadata.csv").read_text().splitlines()
    add_clip(corpus, "clip003", 99)
    write_list(corpus, [*lines[2:-1], "clip011|other words", f"new|{add_clip(corpus, 'new', 98)}"])
    report = again()
    assert report["why"]["tokens"] == {"new": 1, "the text changed": 1}
    assert report["why"]["pitch"] == {"new": 1, "the audio changed": 1}
    assert report["removed"] == 2
    why = again("--set=features.mel.fmax=7000", "--set=features.pitch.normalise=false")["why"]
    assert why == {name: {"features.mel.fmax changed": 11} for name in ("mel", "energy")}
    write_list(own.parent, ["MILL  M IY1 L"], "words")
    said = cli("prepare", corpus, own, "--recipe", own.parent / "recipe.toml").out
    assert "tokens of 11 utterances: text.dictionary changed" in said


def test_listed_utterances_are_left_out_and_are_no_fault(corpus, own, again):
    whole = voxmill.open(own)
    (corpus / "wavs/clip002.wav").write_bytes(b"broken")
    listed = write_list(own.parent, ["clip002", "clip007", "unknown"], "bad.txt")
    report = again("--exclude", listed, "--strict")
    assert [each["id"] for each in report["rejected"]] == ["clip002", "clip007"]
    assert voxmill.open(own).ids == whole.exclude(listed).ids
    assert len(whole.exclude(["clip000"])) == 11
    assert len(whole.exclude([])) == 12


def test_cleaning_leaves_what_a_fresh_store_has(cli, corpus, own, again, tmp_path):
    again("--set", "features.mel.hop=200")
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::2])
    again()
    store = voxmill.open(own)
    expected, state, before = contents(store), voxmill.Loader(store, 2).state_dict(), size_of(own)
    del store
    gc.collect()
    freed = cli("clean", own, "--json").json["freed"]
    fresh = voxmill.prepare(corpus, tmp_path / "fresh", tmp_path / "recipe.toml")
    assert size_of(own) < 1.05 * size_of(fresh.path) < before / 2
    assert freed >= before - size_of(own)
    assert (contents(voxmill.open(own)), verify(own).ok) == (expected, True)
    voxmill.Loader(voxmill.open(own), 2).load_state_dict(state)
    assert not any(again()["computed"].values())
    assert clean(own).files == 0


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="readers cannot be seen")
def test_an_open_store_keeps_its_version_through_an_update_and_a_cleaning(corpus, own):
    expected = batches_of(voxmill.open(shutil.copytree(own, own.with_name("copy"))))
    reader = pickle.loads(pickle.dumps(voxmill.open(own)))  # which has read nothing yet
    gc.collect()
    script = (
        "import sys, voxmill; from voxmill import clean; "
        "voxmill.prepare(*sys.argv[1:], 'kaldi-fbank'); print(clean(sys.argv[2]).versions_kept)"
    )
    assert python("-c", script, corpus, own).stdout == "1\n"
    assert batches_of(reader) == expected
    del reader
    gc.collect()
    assert clean(own, keep_days=1).files == 0
    assert clean(own).versions_kept == 0
    assert len(list((own / "features").iterdir())) == 1


def test_cleaning_spares_unjoined_parts_and_other_files_and_refuses_damage(own, again, tmp_path):
    again("--set", "features.mel.hop=200", "--part", "1/1")
    (own / "tables/notes.txt").write_text("mine")
    assert clean(own).unfinished_kept > 0
    assert not any(again("--set", "features.mel.hop=200")["computed"].values())
    place_of(voxmill.open(own), "mel", "clip001")[0].unlink()
    with pytest.raises(voxmill.DataError, match="missing"):
        clean(own)
    with pytest.raises(voxmill.UsageError, match="does not exist"):
        clean(tmp_path / "other")
    assert (own / "tables/notes.txt").exists()
    assert not (tmp_path / "other").exists()


def test_plain_text_is_verified_repaired_and_cleaned(tmp_path):
    lines = [line.split("|")[1] for line in make_corpus(tmp_path / "c", 40)]
    chosen, store = voxmill.recipe("lm", {"text.vocabulary_size": 30}), tmp_path / "s"
    voxmill.prepare(write_list(tmp_path, lines[:-1], "text.txt"), store, chosen)
    expected = contents(voxmill.prepare(write_list(tmp_path, lines, "text.txt"), store, chosen))
    gc.collect()
    assert clean(store).freed > 0
    for path in [*store.glob("features/*/*"), *store.glob("tables/*")]:
        flip(path, 300)
        assert not verify(store).ok
        assert contents(voxmill.prepare(tmp_path / "text.txt", store, chosen)) == expected
        assert verify(store).ok


def test_cleaning_twice_spares_parts_and_a_rerun_keeps_what_it_rewrote(corpus, own, again):
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::2])
    again()
    again("--set", "features.mel.hop=200", "--part", "1/1")
    clean(own, keep_days=1)
    manifest = (own / "manifest.json").read_bytes()
    again()
    assert (own / "manifest.json").read_bytes() == manifest
    assert clean(own).unfinished_kept == clean(own).unfinished_kept > 0
    assert clean(own, keep_days=0).unfinished_kept == 0
    assert again("--set", "features.mel.hop=200")["computed"]["mel"] == 6


def test_cleaning_frees_space_on_a_full_disk(corpus, own, again, monkeypatch):
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::2])
    again("--set", "features.mel.hop=200")
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::2])
    again("--set", "features.mel.hop=200")
    gc.collect()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert clean(own).freed > 10_000
    assert verify(own).ok


def test_a_lost_copy_of_the_manifest_is_written_again(own, again):
    shutil.rmtree(own / "versions")
    again()
    assert [p.read_bytes() for p in own.glob("versions/*")] == [
        (own / "manifest.json").read_bytes()
    ]
