"""Requests that go wrong, and requests from threads and forked processes."""

import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import voxmill
from support import batches_of, contents, python, write_list
from voxmill._base.errors import DeniedError, StorageError
from voxmill._storage import object_store
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import as_path

pytestmark = pytest.mark.heavy


@pytest.fixture
def plain(site, monkeypatch):
    """The small server as S3, which knows nothing of conditions."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    site.files["/b/x"] = b"0123456789"
    return site


@pytest.fixture
def as_reader(relay, monkeypatch):
    """Change to keys that may read and not list."""
    from servers import READER

    def change():
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER["accessKey"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", READER["secretKey"])

    return change


def test_ranges_from_many_threads_are_slices(bucket):
    draws = random.Random(0)
    objects = {as_path(f"{bucket}/{size}"): draws.randbytes(size) for size in (0, 1, 900, 70_000)}
    for path, data in objects.items():
        path.write_bytes(data)

    def check(seed):
        own = random.Random(seed)
        paths = own.choices(list(objects), k=80)
        spans = [[own.randrange(2 * len(objects[path]) + 3) for _ in "ab"] for path in paths]
        found = paths[0].service.read_ranges(
            [(p.key, *s) for p, s in zip(paths, spans, strict=True)]
        )
        assert found == [objects[p][slice(*s)] for p, s in zip(paths, spans, strict=True)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4)))
    with pytest.raises(FileNotFoundError, match=f"{bucket}/gone"):
        as_path(f"{bucket}/gone").read_range(0, 1)


def test_so_many_ranges_are_in_flight(plain):
    together = threading.Barrier(object_store.AT_ONCE, timeout=60)
    plain.answer = lambda request: together.wait() and None
    ranges = [("b/x", 2, 4)] * object_store.AT_ONCE
    assert set(map(bytes, as_path("s3://b").service.read_ranges(ranges))) == {b"23"}


def test_a_large_file_goes_in_parts(s3_server, bucket, relay, tmp_path, monkeypatch):
    monkeypatch.setattr(object_store, "_PART", 5 * 2**20)
    (tmp_path / "a").write_bytes(data := random.Random(0).randbytes(11 * 2**20))
    relay.faults.append(("POST", "uploads=", 503, "SlowDown"))
    (path := as_path(f"{bucket}/a")).upload(tmp_path / "a")
    assert sum("partNumber" in url for _, url, _ in relay.seen) == 3
    path.download(tmp_path / "b")
    assert s3_server.client().cat_file(str(path)) == (tmp_path / "b").read_bytes() == data
    with pytest.raises(FileNotFoundError, match="nowhere"):
        path.download(tmp_path / "nowhere/b")


def test_a_consoles_markers_of_folders_are_no_files(plain):
    def listing(request):
        entry = "<Key>{}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified>"
        names = {"c/": 0, "c/a/": 0, "c/a/b/": 0, "c/a/b/x": 1, "c/empty": 0}
        text = "".join(f"<Contents>{entry.format(*each)}</Contents>" for each in names.items())
        return (200, f"<List>{text}</List>".encode(), {}) if "list-type" in request.path else None

    plain.answer = listing
    assert sorted(map(str, walk_files(as_path("s3://b/c")))) == ["s3://b/c/a/b/x", "s3://b/c/empty"]


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_forked_children_and_their_parent_all_read(plain):
    script = """
import os, signal
from voxmill._storage.paths import as_path

def read():
    signal.alarm(60)
    assert service.read_ranges([("b/x", 1, 3)] * 20) == [b"12"] * 20
    assert (path.info().size, path.read_bytes()) == (10, as_path("memory://b/x").read_bytes())

path = as_path("s3://b/x")
service = path.service
as_path("memory://b/x").write_bytes(b"0123456789")
for generation in range(3):
    read()
    if generation == 2:
        break
    if os.fork():
        signal.alarm(0)  # the child has its own
        assert os.wait()[1] == 0
        read()
        break
print(generation, flush=True)
"""
    assert python("-c", script).stdout.split() == ["2", "1", "0"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_does_not_wait_for_a_silent_server(plain):
    from servers import end, wait_for

    released = threading.Event()
    plain.answer = lambda request: released.wait(100) and None
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    command = [sys.executable, "-m", "voxmill", "verify", "s3://b/s"]
    process = subprocess.Popen(command, preexec_fn=restore)
    try:
        wait_for(lambda: plain.seen, "a request")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130  # the request would wait for 60 seconds
    finally:
        released.set()
        end(process)


def test_a_server_that_never_answered_is_not_waited_for(plain, monkeypatch):
    import socket

    with socket.socket() as closed:  # bound, so that the port is ours, and not listening
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StorageError, match=r"Cannot reach s3://b/x \(.*refused.*AWS_ENDPOINT"):
            as_path("s3://b/x").info()


def test_an_answer_that_ends_early_is_asked_for_again_and_then_named(plain, monkeypatch):
    early = [(200, b"012", {"Content-Length": 10})]
    plain.answer = lambda request: early.pop() if early else None
    assert as_path("s3://b/x").read_bytes() == b"0123456789"
    monkeypatch.setattr(object_store, "_RETRY_SECONDS", 0.2)
    plain.answer = lambda request: (200, b"012", {"Content-Length": 10})
    with pytest.raises(StorageError, match="s3://b/x is cut off"):
        as_path("s3://b/x").read_bytes()


def test_an_object_that_is_cut_off_is_named(s3_server, corpus, bucket):
    store, client = voxmill.prepare(corpus, f"{bucket}/s", "kaldi-fbank"), s3_server.client()
    (key,) = client.find(f"{bucket}/s/features")
    client.pipe_file(key, client.cat_file(key)[:20_000])
    with pytest.raises(voxmill.DataError, match=r"cut short|bytes, not"):
        store[-1]["mel"]


@pytest.mark.parametrize("how", ["refuses", "ignores"])
def test_a_server_without_conditions_is_named(plain, corpus, how):
    def answer(request):
        if "list-type" in request.path:
            return 200, b"<ListBucketResult></ListBucketResult>", {}
        is_refused = how == "refuses" and request.headers["If-None-Match"]
        return (501, b"<Code>NotImplemented</Code>", {}) if is_refused else None

    plain.answer = answer
    with pytest.raises(StorageError, match=f"{how} .*condition.* on a disk and copy it"):
        voxmill.prepare(corpus, "s3://b/s", "kaldi-fbank")
    assert not any(data for name, data in plain.files.items() if name != "/b/x")


@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_keys_are_named(cli, bucket, monkeypatch, wrong):
    monkeypatch.setenv(wrong, "hush")
    said = cli("info", f"{bucket}/s", status=1).err
    assert ("are wrong" in said, "hush" in said) == (True, False)


def test_an_archived_clip_is_rejected_until_it_is_restored(corpus, upload, relay, tmp_path):
    remote = upload(corpus, "corpus")
    for bins in (80, 23):  # by the second, the clip's hash is known
        recipe = voxmill.recipe("kaldi-fbank", {"features.mel.bins": bins})
        relay.faults[:] = [("GET", "clip003.wav", 403, "InvalidObjectState")] * 100
        store = voxmill.prepare(remote, tmp_path / "s", recipe)
        (reason,) = [each["reason"] for each in store.rejected]
        assert (len(store), "is archived" in reason, "Restore it" in reason) == (11, True, True)
        relay.faults.clear()
        assert len(voxmill.prepare(remote, tmp_path / "s", recipe)) == 12


def test_a_refused_object_is_not_taken_for_missing_by_keys_that_list(bucket, relay):
    for name in "ab":
        as_path(f"{bucket}/{name}").write_bytes(b"x")
    assert as_path(f"{bucket}/a").is_file()
    relay.faults += [(method, "/b", 403, "AccessDenied") for method in ("HEAD", "GET")]
    with pytest.raises(DeniedError, match="may read it"):
        as_path(f"{bucket}/b").is_file()


@pytest.mark.parametrize("hides_missing", [False, True], ids=["SeaweedFS", "Amazon"])
def test_nothing_needs_the_right_to_list(corpus, upload, relay, as_reader, tmp_path, hides_missing):
    store = voxmill.prepare(corpus, tmp_path / "a", "kaldi-fbank")
    stored, remote = upload(store.path, "s"), upload(corpus, "corpus")
    as_reader()
    relay.hides_missing = hides_missing
    assert batches_of(voxmill.open(stored)) == batches_of(store)
    found = voxmill.prepare(f"{remote}/metadata.csv", tmp_path / "b", "kaldi-fbank")
    assert contents(found) == contents(store)
    lines = [f"{remote}/wavs/clip00{n}.wav|mill" for n in range(3)]
    assert len(voxmill.prepare(write_list(tmp_path, lines), tmp_path / "c", "kaldi-fbank")) == 3
    with pytest.raises(DeniedError, match="list"):
        voxmill.prepare(remote, tmp_path / "d", "kaldi-fbank")
