"""Cleaning and joining where other machines' locks cannot be seen, or objects' times are odd."""

import gc
import os
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

import voxmill
from support import contents, files_of
from voxmill._storage import locks
from voxmill._storage.object_store import Memory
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


@pytest.mark.parametrize("is_known", [True, False])
def test_a_buckets_versions_stay_unless_they_are_known_to_be_old(corpus, monkeypatch, is_known):
    real, days = Memory._file_info, 0

    def aged(self, found):
        when = found["last_modified"] - timedelta(days)
        unknown = datetime.fromtimestamp(0, UTC)  # as obstore gives it
        return real(self, found | {"last_modified": when if is_known else unknown})

    monkeypatch.setattr(Memory, "_file_info", aged)
    url = f"memory://{uuid.uuid4().hex}/s"
    expected = contents(voxmill.prepare(corpus, url, "kaldi-fbank"))
    reader = voxmill.open(url)
    voxmill.prepare(corpus, url, OTHER)
    assert (voxmill.clean(url).files, contents(reader)) == (0, expected)
    days = 8
    assert voxmill.clean(url).versions_kept == (not is_known)
    assert voxmill.clean(url, keep_days=0).versions_kept == 0
