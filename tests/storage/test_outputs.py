"""A file that a user names is replaced only if voxmill wrote it and nobody has changed it."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import voxmill
from support import DEMO, files_of, speech_manifest
from voxmill._audit import job
from voxmill._storage.paths import as_path
from voxmill.compat.mxnet_speech import DataGenerator, generate_bi_graphemes_dictionary


def spoil(corpus, name):
    shutil.copyfile(corpus / "wavs/mill-03.wav", corpus / f"wavs/{name}.wav")


def listed(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [row["id"] for row in csv.DictReader(file)]


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = shutil.copytree(DEMO, tmp_path / "corpus")
    for name in ("mill-05", "mill-07"):
        spoil(corpus, name)
    return corpus


@pytest.fixture(scope="module")
def audits():
    rows = [{"id": name, "audio": DEMO / "wavs/mill-01.wav", "text": "a"} for name in "abc"]
    return [voxmill.audit(rows[:count], only="duplicate") for count in (2, 3)]


@pytest.fixture(params=["list", "page", "recipe"])
def savers(request, audits):
    """Two functions that write different files of one kind."""
    if request.param == "recipe":
        return [voxmill.recipe(name).save for name in ("fastpitch", "whisper")]
    return [each.save if request.param == "list" else each.save_html for each in audits]


@pytest.mark.parametrize("place", ["", "memory://outputs/"])
def test_an_unchanged_file_is_replaced_and_a_changed_one_is_not(savers, tmp_path, place):
    file = as_path(f"{place}{tmp_path.as_posix()}/new/out")
    contents = []
    for save in (*savers, savers[0]):
        save(file)
        contents.append(file.read_bytes())
    assert contents[0] == contents[2] != contents[1]
    first, *rest = contents[0].splitlines(keepends=True)
    for edited in (contents[0] + b"\n# mine\n", first + b"".join(rest[1:])):
        file.write_bytes(edited)
        for save in savers:
            with pytest.raises(voxmill.UsageError, match="out was changed after voxmill wrote"):
                save(file)
        assert file.read_bytes() == edited
    file.unlink()
    savers[1](file)


@pytest.mark.parametrize(
    "foreign",
    [b"a|A text.\n", b"id,check\r\na,mine\r\n", b"<!doctype html><p>Mine", b'extends = "asr"\n'],
)
def test_a_foreign_file_is_left_even_behind_a_link(savers, tmp_path, foreign):
    (tmp_path / "mine").write_bytes(foreign)
    (tmp_path / "link").symlink_to("mine")
    before = files_of(tmp_path)
    for name in ("mine", "link"):
        with pytest.raises(voxmill.UsageError, match=f"{name} has no mark .* Name another file"):
            savers[0](tmp_path / name)
    assert files_of(tmp_path) == before


def test_one_kind_does_not_replace_another(audits, tmp_path):
    audits[0].save(tmp_path / "out")
    for save in (audits[0].save_html, voxmill.recipe("asr").save):
        with pytest.raises(voxmill.UsageError, match="has no mark"):
            save(tmp_path / "out")


def test_a_link_stays_a_link_and_an_empty_file_is_filled(savers, tmp_path):
    (tmp_path / "link").symlink_to("target")
    (tmp_path / "empty").touch()
    for save in savers:
        save(tmp_path / "link")
        save(tmp_path / "empty")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == (tmp_path / "empty").read_bytes() != b""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "a folder"),
        ("new/", "a folder"),
        ("file/out", "a part of its path is a file"),
        ("loop", "leads nowhere"),
        ("astray", "leads nowhere"),
        ("pipe", "no ordinary file"),
        ("ftp://nowhere/out", "cannot use"),
    ],
)
def test_what_is_no_file_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("loop").symlink_to("loop")
    Path("astray").symlink_to("unmounted/out")
    os.mkfifo("pipe")
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe("asr").save(name)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_file_without_a_mark_is_taken_over_if_nothing_is_lost(savers, tmp_path):
    savers[0](tmp_path / "marked")
    lines = (tmp_path / "marked").read_bytes().splitlines(keepends=True)
    (tmp_path / "bare").write_bytes(b"".join(x for x in lines if b"voxmill replaces" not in x))
    for save in savers:
        save(tmp_path / "bare")


def test_a_recipe_without_a_mark_may_gain_settings_but_not_lose_any(tmp_path):
    recipe, file = voxmill.recipe("fastpitch"), tmp_path / "voice.toml"
    fewer = "".join(x for x in recipe.to_toml().splitlines(True) if "is not set" not in x)
    for mine in (fewer.replace("hop = 256", "hop = 200"), f"{fewer}# mine\n", "[audio]\n"):
        file.write_text(mine, "utf-8")
        with pytest.raises(voxmill.UsageError, match="has no mark"):
            recipe.save(file)
    file.write_text(fewer, "utf-8")
    recipe.save(file)
    assert voxmill.recipe(file) == recipe


def test_a_page_without_a_mark_is_known_by_its_frame(audits, tmp_path):
    audits[0].save_html(page := tmp_path / "page.html")
    bare = page.read_bytes().rpartition(b"<!--")[0]
    for place in (b"<main>", b"<style>", b'<script type="module">'):
        page.write_bytes(bare.replace(place, place + b"/* My notes */"))
        with pytest.raises(voxmill.UsageError, match="has no mark"):
            audits[1].save_html(page)
    page.write_bytes(bare)
    audits[1].save_html(page)


def test_an_audit_of_the_store_keeps_what_was_excluded_from_it(faulty, cli):
    audit = ("--save", "bad.csv", "--only", "duplicate")
    prepare = ("prepare", faulty, "store", "--recipe", "kaldi-fbank", "--exclude", "bad.csv")
    cli("audit", faulty, *audit)
    cli(*prepare)
    assert "keeps 2 earlier findings" in cli("audit", "store", *audit).err
    spoil(faulty, "mill-09")
    cli(*prepare)
    for _ in range(2):
        cli("audit", "store", *audit)
        assert listed("bad.csv") == ["mill-05", "mill-07", "mill-09"]
    cli(*prepare)
    assert len(voxmill.open("store")) == 9

    shutil.copyfile(DEMO / "wavs/mill-07.wav", faulty / "wavs/mill-07.wav")
    cli("audit", faulty, *audit)
    assert listed("bad.csv") == ["mill-05", "mill-09"]


def test_a_list_that_a_spreadsheet_saved_is_read_and_refused_before_the_work(
    faulty, cli, monkeypatch
):
    cli("audit", faulty, "--save", "bad.csv", "--only", "duplicate")
    rows = list(csv.reader(Path("bad.csv").read_text().splitlines()))
    with Path("bad.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";", quoting=csv.QUOTE_ALL).writerows(rows[:2])
    edited = Path("bad.csv").read_bytes()
    assert len(voxmill.prepare(faulty, "store", "kaldi-fbank", exclude="bad.csv")) == 11
    monkeypatch.delattr(job, "measure")
    assert "bad.csv was changed" in cli("audit", "store", "--save", "bad.csv", status=2).err
    assert "has no mark" in cli("audit", "store", "--html", "bad.csv", status=2).err
    assert "both name" in cli("audit", "store", "--html", "x", "--save", "./x", status=2).err
    assert Path("bad.csv").read_bytes() == edited


def test_no_url_becomes_a_folder_on_the_disk(store, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    cli("export", store.path, "ftp://nowhere/out", "--to", "kaldi", status=2)
    cli("audit", store.path, "--save", "ftp://nowhere/out", status=2)
    cli("demo", "memory://outputs/demo", status=2)
    assert not list(tmp_path.iterdir())


def test_mxnets_statistics_maps_and_caches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = speech_manifest(tmp_path, 3)
    generator = DataGenerator(".", "m", desc_file=manifest)
    np.savetxt("m_feats_mean", np.ones(161))  # as the example does
    with pytest.raises(voxmill.UsageError, match="m_feats_mean has no mark"):
        generator.sample_normalize(1)
    generator.sample_normalize(1, True)
    generator.sample_normalize(2)
    np.savetxt("m_feats_std", np.ones(161))
    with pytest.raises(voxmill.UsageError, match="m_feats_std was changed"):
        generator.sample_normalize(3, True)

    for text in ("the mill", "the wheel"):
        generate_bi_graphemes_dictionary([text])
    with Path("resources/unicodemap_en_baidu_bi_graphemes.csv").open("a") as file:
        file.write("zz,99\n")
    with pytest.raises(voxmill.UsageError, match="was changed"):
        generate_bi_graphemes_dictionary(["the mill"])

    Path("clips/0.csv").write_text("0.10 0.35\n")
    generator.featurize(json.loads(manifest.read_text().split("\n")[0])["key"], True, True)
    assert Path("clips/0.csv").read_text() == "0.10 0.35\n"


def test_an_audit_of_other_checks_keeps_a_lists_findings_and_its_permissions(audits, tmp_path):
    audits[0].save(file := tmp_path / "bad.csv")
    file.chmod(0o600)
    rows = [{"id": name, "audio": DEMO / "wavs/mill-01.wav", "text": "a"} for name in "ab"]
    before = file.read_bytes()
    voxmill.audit(rows, only="clipped").save(file)
    assert b"duplicate" in before
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (before, 0o600)
