"""Cleaning and joining where other machines' locks cannot be seen, or objects' times are odd."""

import gc
import math
import os
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import voxmill
from support import contents, files_of, python
from voxmill._storage import locks
from voxmill._storage import object_store as buckets
from voxmill._store.writer import open_writer

linux = pytest.mark.skipif(sys.platform != "linux", reason="stands in for Linux's list of mounts")
DAY = 24 * 3600
OTHER = voxmill.recipe("kaldi-fbank", {"features.mel.bins": 23})


@pytest.fixture
def replaced(corpus, tmp_path):
    """A store with a previous version, which no process here has open."""
    for recipe in ("kaldi-fbank", OTHER):
        voxmill.prepare(corpus, tmp_path / "a b/s", recipe)
    gc.collect()
    return tmp_path / "a b/s"


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def as_kind(kind):
        place = f"{tmp_path.resolve()}/a\\040b"
        lines = ["/dev/a / ext4 rw 0 0", f"x {place} autofs rw 0 0", f"x:/ {place} {kind} rw 0 0"]
        (tmp_path / "mounts").write_text("\n".join(lines))
        monkeypatch.setattr(locks, "_MOUNTS", tmp_path / "mounts")

    return as_kind


def age(paths, seconds):
    for path in paths:
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def heartbeat(store, role):
    (path := store / f"running/{role}-elsewhere-1-0").touch()
    return path


@linux
@pytest.mark.parametrize("kind", ["nfs4", "lustre", "fuse.sshfs", "yet-to-be-invented"])
def test_on_a_network_what_others_may_use_stays_until_it_is_old(corpus, replaced, mount, kind):
    mount(kind)
    (replaced / "features/ab").mkdir()
    (temporary := replaced / "tables/.1.voxmill-partial").touch()
    voxmill.prepare(corpus, replaced, OTHER)
    assert voxmill.clean(replaced) == voxmill.clean(replaced, keep_days=7)
    assert (voxmill.clean(replaced).versions_kept, temporary.exists()) == (1, True)
    assert (replaced / "features/ab").exists()
    age(replaced.rglob("*"), 8 * DAY)
    assert (voxmill.clean(replaced).versions_kept, temporary.exists()) == (0, False)


@linux
def test_a_local_disk_is_cleaned_at_once_unless_its_locks_hold_nothing(
    replaced, mount, monkeypatch
):
    mount("xfs")
    with monkeypatch.context() as patch:
        patch.setattr("fcntl.flock", lambda *_: None)
        assert voxmill.clean(replaced).versions_kept == 1
    assert voxmill.clean(replaced).versions_kept == 0


def test_nothing_is_removed_while_another_machine_writes(corpus, replaced, caplog):
    theirs = heartbeat(replaced, "writing")
    (replaced / "tables/.1.voxmill-partial").touch()
    voxmill.prepare(corpus, replaced, OTHER)
    before = files_of(replaced)
    assert voxmill.clean(replaced, keep_days=0).files == 0
    assert (files_of(replaced), "Nothing is removed" in caplog.text) == (before, True)
    assert list(replaced.rglob("*.voxmill-partial"))
    age([theirs], 600)
    assert voxmill.clean(replaced, keep_days=0).files > 0
    assert not list(replaced.glob("running/*"))


def test_a_writer_waits_for_another_machines_cleaning_and_stays_visible(replaced, monkeypatch):
    monkeypatch.setattr("voxmill._store.writer._RENEWAL", 0.05)
    theirs, entered = heartbeat(replaced, "cleaning"), threading.Event()

    def write():
        with open_writer(replaced):
            entered.set()

    (writer := threading.Thread(target=write, daemon=True)).start()
    for _ in range(2):  # its heartbeat is made, and then made again
        while not (own := list(replaced.glob("running/writing-*"))):
            assert writer.is_alive()
            time.sleep(0.01)
        own[0].unlink()
    assert not entered.is_set()
    theirs.unlink()
    writer.join()
    assert entered.is_set()


@linux
def test_a_process_that_died_on_this_machine_holds_nobody_up(replaced):
    with subprocess.Popen(["true"]) as gone:
        pass
    (replaced / f"running/writing-{voxmill._store.writer._machine()}-{gone.pid}-0").touch()
    assert voxmill.clean(replaced).files > 0


def iso(when):
    return when.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


# What the packages put in a listing, as of adlfs 2026.8, gcsfs 2026.12 and s3fs 2026.9.
LISTINGS = {
    "adlfs": lambda when: {"last_modified": when, "creation_time": None, "etag": '"0x1"'},
    "gcsfs": lambda when: {"mtime": when, "updated": iso(when), "etag": "CL"},
    "gcs": lambda when: {"updated": iso(when)},
    "s3fs": lambda when: {"LastModified": when, "ETag": '"1"'},
    "silent": lambda when: {},
    "garbled": lambda when: {"mtime": "yesterday"},
}


@pytest.mark.parametrize("backend", LISTINGS)
def test_a_buckets_versions_stay_unless_they_are_known_to_be_old(corpus, monkeypatch, backend):
    real, days = MemoryFileSystem.ls, 0

    def listing(self, *arguments, **options):
        entries = real(self, *arguments, **options)
        for entry in (each for each in entries if "created" in each):
            when = datetime.fromtimestamp(entry.pop("created") - days * DAY, UTC)
            entry |= LISTINGS[backend](when)
        return entries

    monkeypatch.setattr(MemoryFileSystem, "ls", listing)
    url = f"memory://{uuid.uuid4().hex}/s"
    expected = contents(voxmill.prepare(corpus, url, "kaldi-fbank"))
    reader = voxmill.open(url)
    voxmill.prepare(corpus, url, OTHER)
    assert (voxmill.clean(url).files, contents(reader)) == (0, expected)
    days = 8
    assert voxmill.clean(url).versions_kept == (backend in ("silent", "garbled"))
    assert voxmill.clean(url, keep_days=0).versions_kept == 0
    fsspec.filesystem("memory").store.clear()


def test_a_time_without_a_zone_is_universal():
    assert buckets._seconds(datetime(1970, 1, 2)) == DAY
    assert buckets._seconds(None) == math.inf


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_process_has_a_thread_for_its_requests():
    """The tests with the least dependencies run this with an fsspec that does not see to it."""
    script = """
import asyncio, os
from fsspec import asyn
from voxmill._storage.object_store import service

asyn.get_loop()
if not os.fork():
    service("memory")
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), asyn.get_loop()).result(60)
    os.write(1, b"answered")
    os._exit(0)
os.wait()
"""
    assert python("-c", script).stdout == "answered"
