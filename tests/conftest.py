import gc
import gzip
import itertools
import json
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import soundfile
from hypothesis import HealthCheck, settings

import voxmill
from browsers import chromium
from support import ROOT, add_clip, make_corpus, reference, shared, write_list
from voxmill import _cli
from voxmill._features.user import functions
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


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds, so `make test` leaves it to .ci/run")
    config.addinivalue_line("markers", "sweep: every case but the first is slow")
    # Workers and child processes inherit these. Idle threads of BLAS and PyTorch spin on the core
    # that the other worker needs, and without bytecode each child compiles all that it imports.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        use_own_numba_cache(worker)


def use_own_numba_cache(worker):
    """Give a worker a Numba cache of its own, but for voxmill's kernels, which are safe to share.

    Numba keeps each of librosa's generalised ufuncs as two files that must come from one process.
    Workers that compile at once can leave one each, and whoever loads that pair crashes.
    """
    base = ROOT / (os.environ.get("NUMBA_CACHE_DIR") or ".numba_cache")
    os.environ["NUMBA_CACHE_DIR"] = str(base / worker)  # before anything imports Numba
    from numba.core.caching import UserProvidedCacheLocator

    source = Path(voxmill.__file__).parent / "dsp/_kernels/jit.py"
    own = base / worker / UserProvidedCacheLocator.get_suitable_cache_subpath(str(source))
    common = source.with_name("__pycache__")
    with suppress(OSError):  # it is there already, or there can be no links
        common.mkdir(exist_ok=True)
        own.parent.mkdir(parents=True, exist_ok=True)
        own.symlink_to(common)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the millions of lasting objects that imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    begun = set()
    for item in items:
        if item.get_closest_marker("sweep"):
            if item.function in begun:
                item.add_marker("slow")
            begun.add(item.function)


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """What a sync promises is tested with `faults.Disk`. Child processes still make real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        patch.setattr(soundfile.SoundFile, "flush", lambda file: None)  # a sync, at each close
        yield


@pytest.fixture(autouse=True, scope="module")
def own_functions():
    """Forget a module's feature functions, whose namesakes each later recipe would hash again."""
    with mock.patch.dict(functions._declared), mock.patch.dict(functions._in_recipes):
        yield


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
