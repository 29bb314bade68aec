"""Loading from a real S3 server: the batches of a local store, from few requests and a cache."""

import gc
import json
import logging
import multiprocessing
import os
import pickle
import shutil
import threading
import weakref
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from store.places import place_of
from toy_whisper import write_whisper

import voxmill
from support import batches_of, contents, flip, make_corpus, python, voice, write_list
from voxmill._base.errors import StorageError
from voxmill._storage.paths import RemotePath
from voxmill._store import read_ahead, shard_cache, shards
from voxmill._store.manifest import DamagedError
from voxmill._store.read_ahead import Range

heavy = pytest.mark.heavy
forks = pytest.mark.filterwarnings("ignore:.*fork")
RANGES = st.builds(
    Range,
    st.sampled_from([RemotePath("s3", "b/one"), RemotePath("s3", "b/two")]),
    st.integers(0, 3000),
    st.integers(1, 300),
)


@given(st.lists(RANGES, max_size=40), st.sampled_from([0, 0.15, 1]))
def test_requests_cover_every_range_and_waste_no_more_than_their_share(ranges, share):
    requests = read_ahead._joined(ranges, share)
    assert Counter(part for each in requests for part in each.parts) == Counter(set(ranges))
    for whole, parts in requests:
        for path, offset, size in parts:
            assert path == whole.path
            assert whole.offset <= offset <= offset + size <= whole.offset + whole.size
    useful = sum(each.size for each in set(ranges))
    assert sum(each.whole.size for each in requests) <= (1 + share) * useful
    assert not ranges or ranges[0] in requests[0].parts


def test_the_smallest_gaps_are_joined_first_whatever_their_field():
    mel, pitch = RemotePath("s3", "b/mel"), RemotePath("s3", "b/pitch")
    ranges = [Range(mel, at, 1000) for at in (0, 1400, 2400)]
    ranges += [Range(pitch, at, 10) for at in (0, 110, 320)]
    found = [each.whole for each in read_ahead._joined(ranges, 0.15)]
    assert found == [(mel, 0, 1000), (mel, 1400, 2000), (pitch, 0, 330)]


def test_a_local_store_is_not_looked_ahead_in(store, monkeypatch):
    monkeypatch.setattr(read_ahead.ReadAhead, "__init__", None)
    assert len(batches_of(store, prompt="speaker")) == 23


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """A store of 60 clips, whose mels are in many shards."""
    folder = tmp_path_factory.mktemp("sharded")
    make_corpus(folder / "corpus", 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_FULL", 60_000)
        return voxmill.prepare(folder / "corpus", folder / "store", "fastpitch")


@pytest.fixture
def unexpected(monkeypatch):
    """The ranges that were read without having been fetched ahead."""
    found, real = [], read_ahead._joined

    def joined(ranges, most_waste):
        found.extend([] if most_waste else ranges)
        return real(ranges, most_waste)

    monkeypatch.setattr(read_ahead, "_joined", joined)
    return found


def shard_requests(relay):
    return [(path, size) for _, path, size in relay.seen if "/features/" in path]


def size_of(folder, pattern="features/*/*"):
    return sum(file.stat().st_size for file in folder.glob(pattern))


def mel_bytes(store):
    return size_of(place_of(store, "mel", 0)[0].parent, "*")


def fetching_threads():
    return [each for each in threading.enumerate() if each.name.startswith("voxmill")]


def plain(batches):
    return [{key: np.asarray(each).tobytes() for key, each in b.items()} for b in batches]


@heavy
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_every_kind_of_loader_gives_a_local_stores_batches(
    store, other_store, upload, relay, unexpected, cache_gb
):
    remote = voxmill.open(upload(store.path, "a"), cache_gb=cache_gb)
    other = voxmill.open(upload(other_store.path, "b"), cache_gb=cache_gb)
    for options in [
        {},
        {"prefetch": 0, "shuffle": False},
        {"threads": 3, "prefetch": 30, "rank": 1, "world_size": 4},
        {"prompt": "speaker", "shapes": 2},
        {"crop": 4, "fields": ["mel", "pitch"]},
    ]:
        assert batches_of(remote, **options) == batches_of(store, **options)
    assert batches_of(remote[::-3]) == batches_of(store[::-3])
    expected = batches_of(voxmill.mix([store, other_store], [1, 2]))
    for second in (other, other_store):
        assert batches_of(voxmill.mix([remote, second], [1, 2])) == expected
    packed = {"pack": True, "max_frames": 400, "fields": ["mel", "tokens"]}
    for found, own in zip(*(voxmill.Loader(s, 2, **packed) for s in (remote, store)), strict=True):
        np.testing.assert_equal(found, own)
    assert unexpected == []
    assert not [path for _, path, _ in relay.seen if "list-type" in path]


@heavy
@pytest.mark.parametrize("on_the_fly", [False, True])
def test_windows_are_those_of_a_local_store(tmp_path, upload, unexpected, on_the_fly):
    soundfile.write(tmp_path / "talk.wav", voice(0, 90 * 16000, 16000), 16000)
    write_whisper(tmp_path / "tokenizer.json")
    rows = [
        {"audio": "talk.wav", "start": at, "end": at + 8, "text": "mill " * (1 + at // 9)}
        for at in range(0, 81, 9)
    ]
    changes = {"text.model": tmp_path / "tokenizer.json", "text.language": "en"}
    if on_the_fly:
        changes |= {"features.audio.kind": "audio", "features.mel.stored": False}
    corpus = write_list(tmp_path, map(json.dumps, rows), "talk.jsonl")
    local = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("whisper", changes))
    windows = {"previous_text": 1, "no_speech": 0.2}
    stores = voxmill.open(upload(local.path, "s")), local
    loaders = [voxmill.Loader(each, 1, windows=windows) for each in stores]
    unexpected.clear()  # a row of labels, which a Loader looks at when it is made
    for found, own in zip(*loaders, strict=True):
        np.testing.assert_equal(found, own)
    assert unexpected == []


@heavy
def test_eight_ranks_fetch_little_more_than_the_store_in_few_requests(store, upload, relay):
    remote = upload(store.path, "s")
    for rank in range(8):
        options = {"rank": rank, "world_size": 8}
        assert batches_of(voxmill.open(remote), **options) == batches_of(store, **options)
    assert relay.fetched("/features/") <= 1.2 * size_of(store.path)
    assert len(shard_requests(relay)) < 0.6 * 4 * len(store)


@heavy
def test_a_peek_is_cheap_and_a_loop_holds_no_more_than_its_limit(store, upload, relay, monkeypatch):
    remote, whole = voxmill.open(upload(store.path, "s")), size_of(store.path)
    next(iter(voxmill.Loader(remote, 1)))
    assert relay.fetched("/features/") < 0.15 * whole

    monkeypatch.setattr(read_ahead, "MOST_BYTES", limit := whole // 4)
    answers, real = [], read_ahead._send

    def send(requests):
        found = real(requests)
        answers.extend((weakref.ref(found[r.parts[0]]), r.whole.size) for r in requests)
        return found

    def held():
        return sum(size for answer, size in answers[:] if answer() is not None)

    monkeypatch.setattr(read_ahead, "_send", send)
    assert limit / 4 < max(held() for _ in voxmill.Loader(remote, 1)) <= limit
    before = fetching_threads()
    batches = iter(voxmill.Loader(remote, 1))
    assert len(list(islice(batches, 20))) == 20
    assert held()
    del batches
    assert (held(), fetching_threads()) == (0, before)


@heavy
@pytest.mark.parametrize("cache_gb", [0, 1])
@pytest.mark.parametrize("harm", ["missing", "cut short", "checksum"])
def test_an_error_comes_with_the_batch_that_needs_the_bytes(
    sharded, upload, tmp_path, harm, cache_gb
):
    copy = voxmill.open(shutil.copytree(sharded.path, tmp_path / "copy"))
    path, offset = place_of(copy, "mel", 40)
    first = min(n for n in range(41) if place_of(copy, "mel", n)[0] == path)
    if harm == "missing":
        path.unlink()
    elif harm == "cut short":
        os.truncate(path, offset)
    else:
        flip(path, offset)
    remote, seen = voxmill.open(upload(copy.path, "s"), cache_gb=cache_gb), []
    with pytest.raises((DamagedError, StorageError), match=path.name):
        seen.extend(voxmill.Loader(remote, 1, shuffle=False))
    expected = batches_of(sharded, batch_size=1, shuffle=False)
    assert plain(seen) == expected[: first if harm == "missing" else 40]
    assert not (tmp_path / "cache/shards" / path.name).exists()


@heavy
@forks
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_loop_goes_on_in_a_forked_child_and_a_loader_pickles(sharded, upload, cache_gb):
    loader = voxmill.Loader(voxmill.open(upload(sharded.path, "s"), cache_gb=cache_gb), 4)
    expected, copy, batches = batches_of(sharded), pickle.dumps(loader), iter(loader)
    first = list(islice(batches, 2))

    def finish():
        assert plain([*first, *batches]) == expected

    child = multiprocessing.get_context("fork").Process(target=finish)
    child.start()
    finish()
    child.join(60)
    assert child.exitcode == 0
    assert plain(pickle.loads(copy)) == expected


@heavy
@forks
@pytest.mark.parametrize("workers", [0, 2])
def test_pytorchs_loaders_fetch_ahead_too(store, upload, relay, unexpected, workers):
    from torch.utils.data import DataLoader

    remote, expected = voxmill.open(upload(store.path, "s")), batches_of(store)
    counts = []
    for wrap in (
        lambda loader: loader.as_torch_loader(workers),
        lambda loader: DataLoader(**loader.as_torch_parts(), num_workers=workers),
    ):
        relay.seen.clear()
        assert plain(wrap(voxmill.Loader(remote, 4))) == expected
        assert relay.fetched("/features/") <= 1.2 * size_of(store.path)
        counts.append(len(shard_requests(relay)))
    assert counts[0] < 0.6 * counts[1] < 0.6 * 4 * len(store)
    assert unexpected == []
    before = fetching_threads()
    next(iter(voxmill.Loader(remote, 4).as_torch_loader()))
    gc.collect()
    assert fetching_threads() == before


@heavy
def test_a_machines_processes_fetch_each_shard_once(sharded, upload, relay):
    remote = upload(sharded.path, "s")
    script = "import sys, voxmill; [row['mel'] for row in voxmill.open(sys.argv[1], cache_gb=1)]"
    threads = [threading.Thread(target=python, args=("-c", script, remote)) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert relay.fetched("/features/") == mel_bytes(sharded)
    relay.seen.clear()
    cached = voxmill.open(remote, cache_gb=1)
    assert batches_of(cached, fields=["mel"]) == batches_of(sharded, fields=["mel"])
    assert shard_requests(relay) == []


@heavy
def test_a_full_cache_keeps_what_it_has_and_makes_room_only_from_closed_stores(
    sharded, other_store, upload, relay, tmp_path, monkeypatch
):
    folder, limit = tmp_path / "cache/shards", mel_bytes(sharded) // 2
    first, second = upload(sharded.path, "a"), upload(other_store.path, "b")
    listings, real = [], shard_cache.list_files
    monkeypatch.setattr(shard_cache, "list_files", lambda at: listings.append(at) or real(at))

    def epoch(remote, local):
        relay.seen.clear()
        assert batches_of(remote, fields=["mel"]) == batches_of(local, fields=["mel"])
        assert size_of(folder, "*.arrow") == int((folder / "ledger").read_text()) <= limit
        return {file.name for file in folder.glob("*.arrow")}

    remote = voxmill.open(first, cache_gb=limit / 1e9)
    kept = epoch(remote, sharded)
    assert len(listings) <= 3 < len(kept)
    assert epoch(remote, sharded) == kept
    assert 0 < relay.fetched("/features/") < 0.7 * mel_bytes(sharded)
    assert epoch(voxmill.open(second, cache_gb=limit / 1e9), other_store) == kept
    del remote
    gc.collect()
    now = epoch(voxmill.open(second, cache_gb=limit / 1e9), other_store)
    assert place_of(other_store, "mel", 0)[0].name in now
    gc.collect()
    limit //= 3
    assert epoch(voxmill.open(first, cache_gb=limit / 1e9), sharded)


@heavy
def test_a_damaged_copy_is_dropped_and_fetched_again(sharded, upload, tmp_path):
    remote, right = upload(sharded.path, "s"), contents(sharded)
    assert contents(voxmill.open(remote, cache_gb=1)) == right
    places = [place_of(sharded, "mel", row) for row in (0, 20, 40, 59)]
    copies = [tmp_path / "cache/shards" / path.name for path, _ in places]
    flip(copies[0], places[0][1])
    os.truncate(copies[1], 100)
    copies[2].write_bytes(b"")
    shutil.copy(copies[0], copies[3])
    (tmp_path / "cache/shards/ledger").write_text("no number")
    for _ in range(2):
        assert batches_of(voxmill.open(remote, cache_gb=1)) == batches_of(sharded)
    assert [each.read_bytes() for each in copies] == [path.read_bytes() for path, _ in places]


@heavy
def test_room_that_a_killed_process_had_claimed_is_used_again(sharded, upload, tmp_path):
    folder, size = tmp_path / "cache/shards", size_of(sharded.path)
    (claim := folder / f"coming/{'0' * 32}-{size}").mkdir(parents=True)
    (claim / "part").write_bytes(b"some")
    (folder / "ledger").write_text(str(size))
    remote = voxmill.open(upload(sharded.path, "s"), cache_gb=(size + 1) / 1e9)
    assert batches_of(remote) == batches_of(sharded)
    assert (size_of(folder, "*.arrow"), list(folder.glob("coming/*"))) == (size, [])


@heavy
def test_a_batch_waits_for_few_whole_files(sharded, upload, relay, monkeypatch, tmp_path):
    monkeypatch.setattr(read_ahead, "_FILE_BYTES", 1)
    remote = voxmill.open(upload(sharded.path, "s"), cache_gb=1)
    loader = voxmill.Loader(remote, 60, fields=["mel"])
    for epoch in (1, 2):
        assert len(list(loader)) == 1
        assert len(list(tmp_path.glob("cache/shards/*.arrow"))) == epoch


@heavy
def test_a_cache_that_cannot_be_written_is_one_warning(sharded, upload, tmp_path, caplog):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/shards").write_text("a file")
    with caplog.at_level(logging.WARNING, "voxmill"):
        remote = voxmill.open(upload(sharded.path, "s"), cache_gb=1)
        assert batches_of(remote) == batches_of(sharded)
    assert ["VOXMILL_CACHE" in each.message for each in caplog.records] == [True]


def test_a_program_that_ends_within_a_loop_drops_the_downloads_that_wait():
    script = """if True:
        import os, time
        from voxmill._store import read_ahead

        def download():
            os.write(1, b"started ")
            time.sleep(1)

        def plan(batch):
            for name in range(200):
                read_ahead.expect_file(name, 1, download)

        ahead = read_ahead.ReadAhead(plan)
        ahead.take([(0, None)])
    """
    assert 0 < python("-c", script).stdout.count("started") < 50
