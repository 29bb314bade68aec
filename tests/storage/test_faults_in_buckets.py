"""Whatever stops a run in a bucket, the store is its old version or its new one, or unfinished."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import voxmill
from faults import state_of, watched_bucket
from support import add_clip, contents, make_corpus, write_list
from voxmill._storage import locks

pytestmark = pytest.mark.heavy


def prepare(corpus, store):
    return voxmill.prepare(corpus, store, "asr", jobs=1, progress=False)


@pytest.fixture
def watched(s3_server, bucket):
    with watched_bucket(s3_server, bucket) as found:
        yield found


@pytest.fixture(params=["first", "update"])
def job(request, tmp_path):
    """A corpus and the store that it finds, with the contents before and after an unbroken run."""
    corpus, start = tmp_path / "corpus", tmp_path / "start"
    lines = make_corpus(corpus, 3)
    if request.param == "update":
        prepare(corpus, start)
        add_clip(corpus, "clip001", 70)
        write_list(corpus, [f"added|{add_clip(corpus, 'added', 71)}", *lines[1:]])
    before, after = state_of(start), contents(prepare(corpus, tmp_path / "fresh"))

    def check(store):
        """Say whether the new version was there already."""
        found = state_of(store)
        assert found in (before, after)
        assert contents(prepare(corpus, store)) == after
        assert voxmill.verify(store, progress=False).ok
        return found == after

    return SimpleNamespace(corpus=corpus, start=start, check=check)


def test_a_fault_or_a_kill_at_each_write_in_turn(job, watched):
    stores = watched.after_each_fault(job.start, lambda s: prepare(job.corpus, s))
    assert {job.check(store) for store in stores} == {False, True}


@pytest.mark.parametrize("job", ["update"], indirect=True)
def test_a_process_killed_as_it_commits_leaves_a_lease_that_ends(job, watched, monkeypatch):
    store = watched.copy_of(job.start)

    def kill_at_manifest(path):
        if is_due := path.partition("?")[0].endswith("/manifest.json"):
            process.kill()
        return is_due

    watched.refuses = kill_at_manifest
    command = [sys.executable, "-m", "voxmill", "prepare", job.corpus, store, "--recipe=asr"]
    process = subprocess.Popen([*command, "--jobs=1"])
    assert process.wait(120) == -9
    watched.refuses = lambda path: False
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)
    assert not job.check(store)
