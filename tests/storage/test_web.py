"""Corpora on a web server, and on a server that answers as the Hugging Face hub does."""

import hashlib
import json
import re
import threading
from urllib.parse import quote

import pytest

import voxmill
from support import add_clip, contents, shared, write_list
from voxmill import UsageError
from voxmill._base.errors import DeniedError, StorageError
from voxmill._storage import paths
from voxmill._storage.folders import FolderCache, Listing
from voxmill._storage.paths import as_path

pytestmark = pytest.mark.heavy
RECIPE = "kaldi-fbank"


@pytest.fixture
def same(tmp_path):
    """Check that two corpora give one store."""

    def check(remote, local):
        expected = voxmill.prepare(local, tmp_path / "local", RECIPE)
        assert len(expected) > 1
        assert contents(voxmill.prepare(remote, tmp_path / "remote", RECIPE)) == contents(expected)

    return check


def test_a_list_and_its_clips(site, corpus, same):
    add_clip(corpus, "a b+é#[1]", 50)
    lines = (corpus / "metadata.csv").read_text().splitlines()
    local = write_list(corpus, [*lines, "a b+é#[1]|odd name", "gone|no clip"])
    site.has_ranges = False  # which whole files do not need
    site.add(corpus, "/my corpus")
    same(f"{site.url}/my%20corpus/metadata.csv", local)


def test_a_list_whose_clips_are_in_a_folder_of_their_own(site, same):
    local = shared("corpora/commonvoice/tw")
    same(f"{site.add(local, '/tw')}/validated.tsv", local / "validated.tsv")


def test_shards(site, same, monkeypatch):
    monkeypatch.setattr(paths, "_BLOCK", 2**14)
    local = shared("corpora/webdataset/flac_json")
    urls = site.add(local, "/c") + "/shard-{000000..000001}.tar"
    same(urls, sorted(local.glob("*.tar")))
    assert any(headers["Range"] for _, _, headers in site.seen)


def test_parquet(site, same, monkeypatch):
    monkeypatch.setattr(paths, "_BLOCK", 2**14)
    local = next(shared("corpora/huggingface").rglob("*.parquet"))
    same(f"{site.add(local.parent, '/data')}/{local.name}", local)


def test_a_changed_clip_is_noticed_though_the_server_gives_no_sign(site, corpus, tmp_path):
    site.answer = lambda r: (200, site.files[r.name], {}) if r.name in site.files else None
    url = f"{site.add(corpus, '/c')}/metadata.csv"
    before = voxmill.prepare(url, tmp_path / "s", RECIPE)[0]["mel"].copy()
    data = site.files["/c/wavs/clip000.wav"]
    site.files["/c/wavs/clip000.wav"] = data[:-2000] + bytes(2000)
    assert (voxmill.prepare(url, tmp_path / "s", RECIPE)[0]["mel"] != before).any()


def test_objects_in_no_listing_are_asked_about_together(site):
    site.files |= {f"/{size}": bytes(size) for size in range(7)}
    together = threading.Barrier(8, timeout=60)
    site.answer = lambda request: together.wait() and None
    urls, folders = [f"{site.url}/{size}" for size in range(8)], FolderCache(Listing)
    folders.ask_about(urls)
    assert [info and info.size for info in map(folders.object_info, urls)] == [*range(7), None]
    assert len(site.seen) == 8


def test_what_a_web_server_cannot_do_is_named(cli, site, corpus):
    page = 200, b"<html>", {"Content-Type": "text/html"}
    site.answer = lambda request: page if request.name == "/c" else None
    url = site.add(corpus, "/c")
    for folder in (url, f"{url}/wavs/"):
        assert "cannot be listed" in cli("info", folder, status=2).err
    for secret in (f"{url}/metadata.csv?token=hush", url.replace("//", "//me:hush@")):
        said = cli("info", secret, status=2).err
        assert ("a query or a password" in said, "hush" in said) == (True, False)
    said = cli("prepare", corpus, f"{site.url}/s", "--recipe", RECIPE, status=2).err
    assert "can only be read" in said
    site.has_ranges = False
    with pytest.raises(StorageError, match="does not send parts of files"):
        as_path(f"{url}/metadata.csv").read_range(1, 5)


@pytest.fixture
def hub(site, monkeypatch):
    """A hub whose files are on another server, which is returned. Only "main" needs no token."""
    from servers import Site

    def answer(request):
        pattern = r"(/api)?/datasets/me/(\w+)/(?:tree|resolve)/(refs/convert/parquet|\w+)/?(.*)"
        is_api, name, revision, path = re.fullmatch(pattern, request.name).groups()
        top = f"/{name}/{revision}/"
        below = {n.removeprefix(top): data for n, data in files.files.items() if n.startswith(top)}
        if name == "gated" and request.headers["Authorization"] != "Bearer hf_hush":
            return 401, b"", {"X-Error-Code": "GatedRepo"}
        if not below:
            code = "RepoNotFound" if revision == "main" else "RevisionNotFound"
            return 404, b"", {"X-Error-Code": code}
        if not is_api and path in below:
            return 302, b"", {"Location": f"{files.url}{quote(top + path)}?Signature=hush"}
        start, entries = f"{path}/".lstrip("/"), {}
        for file in (each for each in below if is_api and each.startswith(start)):
            first, slash, _ = file.removeprefix(start).partition("/")
            if slash:
                entries[start + first] = {"type": "directory", "oid": "0"}
            if not slash or "recursive=true" in request.path.lower():
                tag = hashlib.sha1(below[file]).hexdigest()
                entries[file] = {"type": "file", "oid": tag, "size": len(below[file])}
        if not entries:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        return 200, json.dumps([e | {"path": n} for n, e in entries.items()]).encode(), {}

    site.answer = answer
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with Site() as files:
        yield files


@pytest.mark.parametrize(
    "name", ["huggingface/parquet", "huggingface/audiofolder", "webdataset/flac_json"]
)
def test_a_repository(hub, same, name, monkeypatch):
    monkeypatch.setattr(paths, "_BLOCK", 2**16)
    hub.add(local := shared(f"corpora/{name}"), "/speech/main")
    same("hf://datasets/me/speech", local)


def test_revisions_tokens_and_refusals(hub, monkeypatch):
    hub.files |= {"/gated/main/a b": b"1", "/speech/refs/convert/parquet/d/a": b"23"}
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet"):
        folder = as_path(f"hf://datasets/me/speech@{revision}/d")
        assert (folder.is_dir(), (folder / "a").read_range(1, 5)) == (True, b"3")
        assert not (folder / "b").exists()
    for place, error, words in [
        ("gated", DeniedError, "is gated"),
        ("nothing", UsageError, "no repository"),
        ("speech@v9", UsageError, "no revision"),
    ]:
        for path in (f"hf://datasets/me/{place}", f"hf://datasets/me/{place}/a"):
            with pytest.raises(error, match=words):
                as_path(path).exists()
    monkeypatch.setenv("HF_TOKEN", "hf_hush")
    assert as_path("hf://datasets/me/gated/a b").read_bytes() == b"1"
    assert not any(headers["Authorization"] for _, _, headers in hub.seen)
