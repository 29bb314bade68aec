"""Corpora and stores on Azurite."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import voxmill
from support import batches_of, contents
from voxmill._base.errors import DeniedError
from voxmill._storage import locks, object_store
from voxmill._storage.folders import list_files
from voxmill._storage.paths import as_path

pytestmark = pytest.mark.heavy
_numbers = itertools.count()


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    from servers import Azurite

    server = Azurite(tmp_path_factory.mktemp("azurite"))
    try:
        server.wait()
        yield server
    finally:
        server.stop()


@pytest.fixture
def box(azurite, site, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
    return as_path(f"az://box/test{next(_numbers)}")


def test_a_store_is_prepared_loaded_and_cleaned(azurite, box, corpus, tmp_path):
    for path in corpus.rglob("*.*"):
        (box / "corpus" / path.relative_to(corpus)).upload(path)
    local = voxmill.prepare(corpus, tmp_path / "s", "kaldi-fbank")
    clip, tier = f"{box.key}/corpus/wavs/clip003.wav?comp=tier", "x-ms-access-tier"
    assert azurite.request("PUT", clip, {tier: "Archive"})[0] == 200
    store = voxmill.prepare(box / "corpus", box / "s", "kaldi-fbank")
    assert ["is archived" in each["reason"] for each in store.rejected] == [True]
    assert azurite.request("PUT", clip, {tier: "Hot"})[0] == 202
    voxmill.prepare(box / "corpus", box / "s", "kaldi-fbank")
    store = voxmill.open(box / "s")
    assert (contents(store), batches_of(store)) == (contents(local), batches_of(local))
    assert voxmill.clean(box / "s").versions_kept == 1
    assert voxmill.clean(box / "s", keep_days=0).files > 0
    assert voxmill.verify(box / "s").ok
    manifest = box / "s/manifest.json"
    assert azurite.request("GET", manifest.key) == (200, manifest.read_bytes())
    assert list_files(manifest.parent)[manifest.name] == manifest.info()


def test_rival_writers_agree_and_one_conditional_write_wins(box, corpus, monkeypatch):
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 10.0)

    def call(_):
        return voxmill.prepare(corpus, box / "s", "kaldi-fbank")

    with ThreadPoolExecutor(3) as pool:
        first, *others = map(contents, pool.map(call, range(3)))
    assert others == [first, first]
    (path := box / "counter").write_bytes(b"start")
    seen = path.info()
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda n: path.write_if(bytes([n]), seen), range(8))) == 1
    assert not path.write_if(b"new", None)


def test_a_large_file_goes_in_blocks(azurite, box, tmp_path, monkeypatch):
    monkeypatch.setattr(object_store, "_PART", 1000)
    (tmp_path / "a").write_bytes(data := bytes(range(256)) * 10)
    (box / "a").upload(tmp_path / "a")
    assert azurite.request("GET", f"{box.key}/a") == (200, data)
    assert [(box / "a").read_range(at, 9000) for at in (2550, 3000)] == [data[2550:], b""]


def test_each_kind_of_key(azurite, box, monkeypatch):
    (path := box / "x").write_bytes(b"data")
    with pytest.raises(voxmill.UsageError, match="no bucket az://crate"):
        as_path("az://crate/x").exists()
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite.endpoint)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", azurite.account)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", azurite.key)
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    assert path.read_bytes() == b"data"
    assert as_path(f"abfs://box@tests.dfs.core.windows.net/{box.name}/x").read_bytes() == b"data"
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"?{azurite.sas('r')}")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    assert path.read_bytes() == b"data"
    with pytest.raises(DeniedError, match="may write it") as refused:
        path.write_bytes(b"")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", azurite.sas(until="2020-01-01T00:00:00Z"))
    with pytest.raises(DeniedError, match="has expired") as expired:
        path.info()
    assert "sig=" not in f"{refused.value} {expired.value}"
