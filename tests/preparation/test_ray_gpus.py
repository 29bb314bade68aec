"""Features that ask for GPUs, on a real Ray cluster whose nodes only claim to have some."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile

import voxmill
from support import contents, make_corpus, python

pytestmark = pytest.mark.heavy

# The model notes where it is loaded. A clip of 999 samples crashes, and the first call may wait.
FEATURES = """
import functools, os, pathlib, time, voxmill
HERE = pathlib.Path({folder!r})

@functools.cache
def model():
    with (HERE / "loads").open("a") as log:
        print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES") or "none", file=log)
    while (HERE / "hold").exists():
        time.sleep(0.05)
    return len

@voxmill.feature(shape=(), dtype="int32", gpus={gpus})
def size(samples):
    if len(samples) == 999:
        os._exit(3)
    return model()(samples)

@voxmill.feature(shape=(), dtype="int32", batch_size=2, gpus={gpus})
def count(tokens):  # which waits for the vocabulary, and so is computed in another job
    return list(map(model(), tokens))
"""
PREPARE = """
import sys
from voxmill._tasks import runner
runner._TASK_BYTES = 200_000, 200_000
chosen = voxmill.recipe("asr", {"features.size": size, "features.count": count})
voxmill.prepare("corpus", "s", chosen, ray=sys.argv[1], progress=False)
"""


@pytest.fixture(scope="module")
def head():
    from servers import Ray

    folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for its sockets' paths
    ray = Ray(folder, {})
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in ray.environment.items():
                patch.setenv(name, value)
            ray.add_node(1)
            yield ray
    finally:
        ray.stop()
        shutil.rmtree(folder, ignore_errors=True)


def add_gpus(head, count):
    options = f"--address={head.address}", "--num-cpus=0", f"--num-gpus={count}"
    return head._start(*options, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")


def run_script(head, folder, gpus, before="", status=0):
    script = FEATURES.format(folder=str(folder), gpus=gpus) + before + PREPARE
    (folder / "script.py").write_text(script)
    return python("script.py", head.address, cwd=folder, status=status)


def loads(folder):
    """Return the process and the visible GPUs of each load of the model."""
    path = folder / "loads"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def assert_right(folder, rows):
    store = voxmill.open(folder / "s")
    found = [(row["size"], row["count"]) for row in store]
    assert (found, len(found)) == ([(row["samples"], len(row["tokens"])) for row in store], rows)
    return store


def test_a_worker_without_gpus_loads_a_model_once_in_a_run(head, corpus, tmp_path):
    run_script(head, tmp_path, 0)
    assert_right(tmp_path, 12)
    assert len(loads(tmp_path)) == 1


def test_a_cluster_with_no_gpu_is_waited_for_aloud_and_then_refused(head, corpus, tmp_path):
    hurry = "from voxmill._tasks import gpu_workers\ngpu_workers._PATIENCE = 1\n"
    said = run_script(head, tmp_path, 1, hurry, status=1).stderr
    assert "Waiting for gpus=1 on one of Ray's nodes. None has so many" in said
    assert "UsageError: A feature asks for gpus=1" in said
    assert loads(tmp_path) == []


def test_a_gpu_may_come_late_and_its_worker_and_node_may_be_lost(head, corpus, tmp_path):
    from servers import end, wait_for

    (tmp_path / "hold").touch()
    logged = "import logging\nlogging.basicConfig(filename='log')\n(HERE / 'log').touch()\n"
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_script, head, tmp_path, 1, logged)

        def until(condition, what):
            wait_for(lambda: (run.done() and run.result()) or condition(), what)

        try:
            log = tmp_path / "log"
            until(lambda: log.exists() and "Waiting for gpus=1" in log.read_text(), "the warning")
            node = add_gpus(head, 1)
            until(lambda: len(loads(tmp_path)) == 1, "the first worker")
            os.kill(int(loads(tmp_path)[0][0]), 9)
            until(lambda: len(loads(tmp_path)) == 2, "the second worker")
            end(node)
        finally:
            (tmp_path / "hold").unlink()
        node = add_gpus(head, 1)
        run.result()
    end(node)
    assert_right(tmp_path, 12)
    assert [gpus for _, gpus in loads(tmp_path)] == ["0"] * 3


@pytest.fixture(scope="class")
def two_gpus(head):
    from servers import end

    node = add_gpus(head, 2)
    yield
    end(node)


@pytest.mark.usefixtures("two_gpus")
class TestWithTwoGpus:
    @pytest.mark.parametrize(("gpus", "seen"), [(0.5, ["0", "0", "1", "1"]), (2, ["0,1"])])
    def test_each_worker_has_its_share_and_loads_the_model_once(self, head, tmp_path, gpus, seen):
        from servers import wait_for

        make_corpus(tmp_path / "corpus", 30)
        (tmp_path / "hold").touch()  # until every worker has a task
        with ThreadPoolExecutor() as pool:
            run = pool.submit(run_script, head, tmp_path, gpus)
            try:
                wait_for(lambda: run.done() or len(loads(tmp_path)) == len(seen), "the workers")
            finally:
                (tmp_path / "hold").unlink()
            run.result()
        assert_right(tmp_path, 30)
        assert sorted(own for _, own in loads(tmp_path)) == seen

    def test_a_file_is_checked_on_a_gpu_and_other_gpus_compute_nothing(self, head, corpus, cli):
        folder = corpus.parent
        (folder / "own.py").write_text(FEATURES.format(folder=str(folder), gpus=0))
        call = ["prepare", corpus, folder / "s", "--recipe=asr", "--json"]
        call += [f"--set=features.{name}={folder}/own.py:{name}" for name in ("size", "count")]
        cli(*call)
        before = contents(assert_right(folder, 12))
        (folder / "loads").unlink()
        call += [f"--set=features.{name}.gpus=2" for name in ("size", "count")]
        said = python("-m", "voxmill", *call, "--ray", head.address).stdout
        assert '"size": 0' in said
        assert contents(voxmill.open(folder / "s")) == before
        assert [own for _, own in loads(folder)] == ["0,1"]

    def test_a_clip_that_crashes_every_worker_is_rejected_by_name(self, head, tmp_path):
        make_corpus(tmp_path / "corpus", 2)
        soundfile.write(tmp_path / "corpus/wavs/clip001.wav", np.full(999, 0.1), 16000)
        fewer = "from voxmill._tasks import gpu_workers\ngpu_workers._ATTEMPTS = 2\n"
        run_script(head, tmp_path, 2, fewer)
        (rejected,) = assert_right(tmp_path, 1).rejected
        assert "line 2: it crashed" in rejected["reason"]
