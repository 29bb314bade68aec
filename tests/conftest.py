import gzip
import itertools
import json
import logging
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import voxmill
from browsers import chromium
from support import ROOT, add_clip, make_corpus, reference, shared, write_list
from voxmill import _cli
from voxmill._store import shards
from voxmill._tasks import runner

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

_numbers = itertools.count()


def pytest_configure():
    """Give each worker a Numba cache of its own, before anything imports Numba.

    Numba keeps each of librosa's generalised ufuncs as two files that must come from one process.
    Workers that compile at once can leave one each, and whoever loads that pair crashes.
    """
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        base = os.environ.get("NUMBA_CACHE_DIR") or ".numba_cache"
        os.environ["NUMBA_CACHE_DIR"] = str(ROOT / base / worker)


@pytest.fixture
def corpus(tmp_path):
    """A corpus of 12 clips that a test may change."""
    make_corpus(tmp_path / "corpus", 12)
    return tmp_path / "corpus"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A store of 90 clips by 5 speakers, from a training and a validation list."""
    folder = tmp_path_factory.mktemp("speakers")
    lines = [f"wavs/u{n:02}.wav|{add_clip(folder, f'u{n:02}', n)}|{n % 5}" for n in range(90)]
    lists = [write_list(folder, lines[:80], "train.txt"), write_list(folder, lines[80:], "val.txt")]
    return voxmill.prepare(lists, folder / "store", "fastpitch")


@pytest.fixture(scope="session")
def other_store(tmp_path_factory):
    """A store of 23 other clips."""
    folder = tmp_path_factory.mktemp("other")
    make_corpus(folder / "corpus", 23, first_seed=500, prefix="other")
    return voxmill.prepare(folder / "corpus", folder / "store", "fastpitch")


@pytest.fixture(scope="session")
def ljspeech():
    return shared("corpora/ljspeech")


@pytest.fixture(scope="session")
def lexicon():
    """The settings for FastPitch's own dictionary and heteronyms."""
    return {
        "text.dictionary": reference("cmudict-0.7b.gz"),
        "text.heteronyms": reference("heteronyms.gz"),
    }


@pytest.fixture(scope="session")
def transliteration_table():
    return json.loads(gzip.decompress(reference("transliteration.json.gz").read_bytes()))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process, and check its exit status."""

    def run(*arguments, status=0):
        log = logging.getLogger("voxmill")
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "level", log.level)
        monkeypatch.setattr(sys, "argv", ["voxmill", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            _cli.run()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, out + err
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    return run


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(runner, "_TASK_BYTES", (200_000, 200_000))
    monkeypatch.setattr(shards, "_FULL", 20_000)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keep copies of remote files out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOXMILL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from servers import S3

    server = S3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start()
        try:
            server.client().mkdir("bucket")
            yield server
        finally:
            server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """The URL of an empty folder on the S3 server. Nothing of it is in the cache."""
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "cache"))
    return f"s3://bucket/test{next(_numbers)}"


@pytest.fixture
def upload(s3_server, bucket):
    """Copy a folder into the bucket under a name, and return its URL."""

    def put(folder, name):
        files = [path for path in folder.rglob("*") if path.is_file()]
        keys = [f"{bucket}/{name}/{path.relative_to(folder).as_posix()}" for path in files]
        s3_server.client().pipe(dict(zip(keys, (p.read_bytes() for p in files), strict=True)))
        return f"{bucket}/{name}"

    return put


@pytest.fixture
def relay(s3_server, monkeypatch):
    from servers import HOST, Relay

    with Relay(s3_server.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{relay.server_port}")
        yield relay
        relay.shutdown()


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A small server, and an environment that has no cloud's settings and no connection yet."""
    from servers import HOST, Site
    from voxmill._storage import paths

    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "FSSPEC_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(paths, "_connections", {})
    with Site() as site:
        settings = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": site.url}
        settings |= {"AWS_CONFIG_FILE": tmp_path / "config", "NO_PROXY": HOST, "no_proxy": HOST}
        settings |= {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}
        for name, value in (settings | {"VOXMILL_CACHE": tmp_path / "cache"}).items():
            monkeypatch.setenv(name, str(value))
        yield site


@pytest.fixture
def one_torch_thread():
    """PyTorch's threads spin while they wait for each other, which is slow on a busy machine."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
