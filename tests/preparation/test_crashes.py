"""Whatever stops a run, a store is its old version or its new one, or says it is unfinished."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import pytest

import voxmill
from faults import Disk, after_each_full_disk, restore, state_of
from support import add_clip, contents, crashing_on, make_corpus, python, write_list
from voxmill import clean, verify
from voxmill._corpus import read_corpus
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import update_store

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
SMALL = {"features.mel.bins": 8, "features.energy": None}


def update(corpus, store, jobs=1):
    words = {"text.dictionary": corpus.parent / "words"}
    chosen = voxmill.recipe("fastpitch", SMALL | words)
    return update_store(read_corpus(corpus), store, chosen, Options(jobs, progress=False))


@pytest.fixture(params=["first", "update", "clean"])
def job(request, tmp_path, small_shards):
    """Some work on a store, with its contents before and after an unbroken run."""
    corpus, start, size = tmp_path / "corpus", tmp_path / "start", getattr(request.node, "size", 5)
    lines = make_corpus(corpus, size)
    write_list(tmp_path, ["MILL  M IH1 L"], "words")
    if request.param != "first":
        update(corpus, start)
        add_clip(corpus, "clip001", 70)
        write_list(corpus, [f"added|{add_clip(corpus, 'added', 71)}", *lines[1:]])
    if request.param == "clean":
        update(corpus, start)

    def reset():
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        return shutil.copytree(start, tmp_path / "store") if start.exists() else tmp_path / "store"

    def work(store, jobs=1):
        return clean(store) if request.param == "clean" else update(corpus, store, jobs)

    after = contents(update(corpus, tmp_path / "fresh")[0])
    before = state_of(reset())

    def check(store):
        assert state_of(store) in (before, after)
        result = work(store)
        assert (state_of(store), verify(store, progress=False).damaged) == (after, [])
        assert not list(store.rglob("*.voxmill-partial"))
        return result

    return SimpleNamespace(kind=request.param, reset=reset, work=work, check=check, size=size)


@pytest.mark.heavy
def test_a_full_disk_at_each_step_in_turn(job):
    checked = [job.check(store) for store in after_each_full_disk(lambda _: job.reset(), job.work)]
    assert 15 < len(checked) < 999


@pytest.mark.sweep
def test_a_power_cut_at_each_step_in_turn(job, tmp_path):
    store, images = job.reset(), []

    def cut(disk):
        for keeps_names in (True, False):
            if (image := disk.after_power_cut(keeps_names=keeps_names)) not in images:
                images.append(image)

    with pytest.MonkeyPatch.context() as patch:
        disk = Disk(patch, store, cut)
        job.work(store)
    last = disk.after_power_cut(keeps_names=False)
    assert len(images) > 20
    for number, image in enumerate([*images, last]):
        copy = restore(image, tmp_path / f"image{number}")
        if image is last:  # what a run has reported as done is not lost
            assert state_of(copy) == state_of(store)
        job.check(copy)


@pytest.mark.slow
@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.parametrize("job", ["first", "update"], indirect=True)
def test_kills_at_random_times(job):
    def run_for(seconds):
        store, started = job.reset(), time.monotonic()
        if not (child := os.fork()):
            try:
                job.work(store, 2)
            finally:
                os._exit(0)
        if seconds is not None:
            time.sleep(seconds)
            os.kill(child, signal.SIGKILL)
        return store, os.WIFSIGNALED(os.waitpid(child, 0)[1]), time.monotonic() - started

    whole, chance, kills = min(run_for(None)[2] for _ in range(3)), random.Random(0), 0
    while kills < 25:
        store, killed, _ = run_for(chance.uniform(0, whole))
        job.check(store)
        kills += killed


def start(corpus, store, *options):
    command = [sys.executable, "-m", "voxmill", "prepare", corpus, store, "--recipe", "fastpitch"]
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    return subprocess.Popen(
        [*command, *options], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    )


@posix
@pytest.mark.parametrize(
    ("number", "status", "options"),
    [(2, 130, []), (15, 143, []), (15, 143, ["--isolate"]), (9, -9, [])],
)
@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")
def test_the_command_stops_whole_on_a_signal_and_keeps_its_work(tmp_path, number, status, options):
    """Its last clip is a command that hangs until told, so the signal always comes in time."""
    corpus, store, gate = tmp_path / "corpus", tmp_path / "store", tmp_path / "gate"
    lines = [line.split("|") for line in make_corpus(corpus, 70)]
    (corpus / "metadata.csv").unlink()
    waiting = (
        f"touch {gate}.reached; until [ -e {gate} ]; do sleep 0.05; done; cat wavs/clip069.wav |"
    )
    sources = [f"{name} wavs/{name}.wav" for name, _ in lines[:-1]]
    write_list(corpus, [*sources, f"clip069 {waiting}"], "wav.scp")
    write_list(corpus, map(" ".join, lines), "text")
    process = start(corpus, store, "--run-commands", "--jobs", "1", *options)
    try:
        while not gate.with_suffix(".reached").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        time.sleep(0.5)
    finally:
        gate.touch()
    said = process.communicate(timeout=60)[1]  # which ends when no process has the pipe
    assert (process.returncode, "Traceback" in said) == (status, False)
    with pytest.raises(voxmill.DataError, match="unfinished"):
        voxmill.open(store)
    found, chosen = read_corpus(corpus, run_commands=True), voxmill.recipe("fastpitch")
    resumed, report = update_store(found, store, chosen, Options())
    assert report.computed["pitch"] == (6 if number == signal.SIGKILL else 0)
    assert contents(resumed) == contents(
        update_store(found, tmp_path / "fresh", chosen, Options())[0]
    )


@posix
@pytest.mark.heavy
def test_a_clip_that_crashes_the_process_is_rejected_by_name(tmp_path):
    corpus, store = tmp_path / "corpus", tmp_path / "store"
    lines = make_corpus(corpus, 5)
    expected = voxmill.prepare(corpus, tmp_path / "fresh", "fastpitch")
    write_list(corpus, [*lines[:2], f"poison|{add_clip(corpus, 'poison', 9)}", *lines[2:]])
    environment = os.environ | crashing_on("poison", tmp_path / "site")
    said = python("-m", "voxmill", "prepare", corpus, store, "--recipe=fastpitch", env=environment)
    found = voxmill.open(store)
    assert contents(found)[:2] == contents(expected)[:2]
    assert [(each["id"], each["line"]) for each in found.rejected] == [("poison", 3)]
    assert "poison: metadata.csv, line 3: it crashed" in said.stderr
    assert "SIGSEGV" in found.rejected[0]["reason"]
