"""Corpora and stores on a real S3 server."""

import json
import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import voxmill
from support import (
    add_clip,
    batches_of,
    contents,
    make_corpus,
    python,
    shared,
    write_list,
    write_manifest,
)
from voxmill._corpus import read_corpus
from voxmill._storage import locks, object_store
from voxmill._storage.paths import as_path
from voxmill._store.manifest import read_manifest
from voxmill._store.writer import open_writer

pytestmark = pytest.mark.heavy


def test_every_mixture_of_disk_and_bucket_gives_one_store(cli, corpus, tmp_path, bucket, upload):
    add_clip(corpus, "a b+c%20é?#*[1]", 50)
    lines = (corpus / "metadata.csv").read_text().splitlines()
    write_list(corpus, [*lines, "a b+c%20é?#*[1]|odd name", "gone|no clip"])
    words = write_list(tmp_path, ["MILL  M IH1 L"], "words")
    changes = {"text.dictionary": words, "features.mel.stored_as": "float16"}
    changes |= {"features.audio.kind": "audio", "features.audio.stored_as": "flac"}
    chosen, remote = voxmill.recipe("fastpitch", changes), upload(corpus, "corpus")
    local = voxmill.prepare(corpus, tmp_path / "a", chosen)
    for source, store in [
        (remote, tmp_path / "b"),
        (corpus, f"{bucket}/c"),
        (remote, f"{bucket}/d"),
    ]:
        voxmill.prepare(source, store, chosen)
        found = pickle.loads(pickle.dumps(voxmill.open(store)))
        assert (contents(found), batches_of(found)) == (contents(local), batches_of(local))
        assert found.recipe.encode("mill") == local.recipe.encode("mill")
    for path in (remote, f"{bucket}/d"):
        assert cli("info", path, "--json").json["utterances"] == 13
    cli("export", f"{bucket}/d", tmp_path / "out", "--to", "parquet")
    again = cli("prepare", remote, upload(local.path, "e"), "--recipe", f"{bucket}/d", "--json")
    assert not any(again.json["computed"].values())


@pytest.mark.parametrize(
    "name",
    ["librispeech", "commonvoice/tw", "kaldi/segments", "huggingface", "webdataset", "lab_pairs"],
)
def test_a_layout_reads_from_a_bucket_as_from_a_disk(cli, upload, name):
    local = shared(f"corpora/{name}")
    if name == "huggingface":
        local = next(local.rglob("*.parquet")).parent
    remote = upload(local, local.name)
    assert read_corpus(remote).table == read_corpus(local).table
    assert cli("info", remote, "--json").json == cli("info", local, "--json").json


def test_a_local_list_may_name_objects(corpus, tmp_path, upload):
    remote = upload(corpus, "corpus")
    entries = [{"audio_filepath": f"{remote}/wavs/clip00{n}.wav", "text": "mill"} for n in range(3)]
    store = voxmill.prepare(
        write_manifest(tmp_path / "m.json", entries), tmp_path / "s", "fastpitch"
    )
    whole = voxmill.prepare(corpus, tmp_path / "whole", "fastpitch")
    assert [row["mel"].tobytes() for row in store] == [row["mel"].tobytes() for row in whole[:3]]


def test_a_listing_goes_on_past_a_page_and_a_rerun_fetches_no_audio(
    tmp_path, upload, relay, bucket
):
    (corpus := tmp_path / "c").mkdir()
    for seed in range(1010):
        add_clip(corpus, f"u{seed}", seed, samples=700)
    remote = upload(corpus, "corpus")
    assert len(voxmill.prepare(remote, f"{bucket}/s", "kaldi-fbank")) == 1010
    assert any("continuation-token" in path for _, path, _ in relay.seen)
    relay.seen.clear()
    assert len(voxmill.prepare(remote, f"{bucket}/s", "kaldi-fbank")) == 1010
    assert not [path for _, path, _ in relay.seen if ".wav" in path.partition("?")[0]]
    assert len(relay.seen) < 100


def test_passing_faults_and_lost_answers_are_borne(corpus, tmp_path, upload, relay, bucket):
    remote = upload(corpus, "corpus")
    relay.faults += [("GET", "clip003.wav", 503, "SlowDown"), ("GET", "clip004.wav", None, "")] * 3
    relay.faults += [("PUT", ".arrow", 500, "InternalError"), ("PUT", ".arrow", None, "")] * 3
    for name in ("voxmill.lock", "manifest.json"):
        relay.faults += [("PUT", name, 409, "ConditionalRequestConflict"), ("PUT", name, None, "")]
    store = voxmill.prepare(remote, f"{bucket}/s", "fastpitch")
    assert relay.faults == []
    assert contents(store) == contents(voxmill.prepare(corpus, tmp_path / "s", "fastpitch"))


def test_an_outage_or_a_refusal_rejects_no_clip(cli, corpus, upload, relay, bucket, monkeypatch):
    monkeypatch.setattr(object_store, "_RETRY_SECONDS", 0.2)
    call = ["prepare", upload(corpus, "corpus"), f"{bucket}/s", "--recipe", "fastpitch"]
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)
    for status, code, advice in [(500, "InternalError", "later"), (403, "AccessDenied", "keys")]:
        relay.faults[:] = [("GET", "clip003.wav", status, code)] * 100
        assert advice in cli(*call, status=1).err
        assert "unfinished" in cli("info", f"{bucket}/s", status=1).err
    relay.faults.clear()
    assert cli(*call, "--json").json["utterances"] == 12


def test_wrong_places_are_named(cli, corpus, bucket, upload):
    remote = upload(corpus, "corpus")
    assert "does not exist" in cli("verify", f"{bucket}/nothing", status=2).err
    assert "no bucket" in cli("info", "s3://no-such-bucket/x", status=2).err
    assert "inside" in cli("prepare", remote, f"{remote}/s", "--recipe=fastpitch", status=2).err
    assert "not empty" in cli("prepare", corpus, remote, "--recipe=fastpitch", status=2).err
    assert "s3://" in cli("info", "ftp://127.0.0.1/x", status=2).err


@pytest.mark.usefixtures("small_shards")
def test_a_restart_of_the_server_is_waited_out(s3_server, tmp_path, bucket, upload):
    from servers import wait_for

    make_corpus(tmp_path / "c", 60)
    local = voxmill.prepare(tmp_path / "c", tmp_path / "s", "fastpitch")
    remote, client = upload(tmp_path / "c", "corpus"), s3_server.client()
    batches = iter(voxmill.Loader(voxmill.open(upload(local.path, "old")), 4, prefetch=0))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(voxmill.prepare, remote, f"{bucket}/s", "fastpitch", jobs=1)
        wait_for(lambda: client.exists(f"{bucket}/s/features"), "the first shard")
        s3_server.stop()
        batch = pool.submit(next, batches)
        time.sleep(1)
        unfinished = not run.done() and not batch.done()
        s3_server.start()
        assert unfinished
        assert contents(run.result()) == contents(local)
        assert batch.result()["mel"].tobytes() == batches_of(local)[0]["mel"]


def test_of_several_callers_one_works(cli, corpus, bucket):
    from voxmill._preparation.options import Options
    from voxmill._preparation.prepare import update_store

    def call(_):
        found, chosen = read_corpus(corpus), voxmill.recipe("fastpitch")
        return update_store(found, as_path(f"{bucket}/s"), chosen, Options())[1].computed["mel"]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(call, range(4))) == [0, 0, 0, 12]


def test_a_lease_holds_while_renewed_and_a_stalled_holder_cannot_commit(
    corpus, bucket, monkeypatch
):
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.5)
    folder = voxmill.prepare(corpus, f"{bucket}/s", "fastpitch").path
    old, other = (
        read_manifest(folder),
        threading.Thread(target=voxmill.prepare, args=(corpus, folder, "kaldi-fbank")),
    )
    with open_writer(folder) as held:
        other.start()
        other.join(3)
        assert (other.is_alive(), read_manifest(folder)) == (True, old)
        with held.hold._one_at_a_time:  # as if the process were suspended
            other.join()
        with pytest.raises(voxmill.VoxmillError, match=r"took .* over"):
            held.commit(old)
    assert voxmill.open(folder).recipe.name == "kaldi-fbank"


def test_parts_damage_and_cleaning(cli, s3_server, tmp_path, bucket):
    corpus, store, client = tmp_path / "c", f"{bucket}/s", s3_server.client()
    lines = [f"u{n}|{add_clip(corpus, f'u{n}', n, samples=60_000)}" for n in range(8)]
    write_list(corpus, lines)
    call = ["prepare", corpus, store, "--recipe", "fastpitch", "--json"]
    for part in ("2/2", "1/2"):
        assert cli(*call, "--part", part).json["computed"]["mel"] == 4
    assert not any(cli(*call).json["computed"].values())
    key = max(client.find(f"{store}/features"), key=client.size)
    data = bytearray(client.cat_file(key))
    data[len(data) // 3] ^= 1
    client.pipe_file(key, bytes(data))
    assert len(cli("verify", store, "--json", status=1).json["damaged"][0]["utterances"]) == 1
    assert cli(*call).json["computed"]["mel"] == 4
    client.pipe_file(key, bytes(data[:-9]))
    assert "bytes, not" in cli("info", store, status=1).err
    write_list(corpus, lines[::2])
    cli(*call)
    assert cli("clean", store, "--json").json["versions_kept"] > 0
    assert cli("clean", store, "--keep-days=0", "--json").json["freed"] > 250_000
    cli("verify", store)
    shutil.rmtree(tmp_path / "cache")
    assert contents(voxmill.open(store)) == contents(
        voxmill.prepare(corpus, tmp_path / "s", "fastpitch")
    )
    assert json.loads(client.cat_file(f"{store}/manifest.json"))["utterances"] == 4


def test_plain_text_in_a_bucket(tmp_path, bucket, upload):
    lines = [line.split("|")[1] for line in make_corpus(tmp_path / "c", 40)]
    (tmp_path / "t").mkdir()
    text, chosen = (
        write_list(tmp_path / "t", lines, "a.txt"),
        voxmill.recipe("lm", {"text.vocabulary_size": 30}),
    )
    local = voxmill.prepare(text, tmp_path / "s", chosen)
    for _ in range(2):
        remote = voxmill.prepare(f"{upload(text.parent, 't')}/a.txt", f"{bucket}/s", chosen)
        assert (contents(remote), batches_of(remote)) == (contents(local), batches_of(local))


def test_nothing_damaged_outlives_its_repair_in_the_cache(s3_server, corpus, bucket, tmp_path):
    store, client = voxmill.prepare(corpus, f"{bucket}/s", "kaldi-fbank"), s3_server.client()
    held, (key,) = contents(store), client.find(f"{bucket}/s/features")
    data = bytearray(client.cat_file(key))
    data[len(data) // 2] ^= 1
    client.pipe_file(key, bytes(data))
    with pytest.raises(voxmill.DataError, match="does not match its checksum"):
        contents(voxmill.open(store.path, cache_gb=1))
    assert not voxmill.verify(store.path).ok
    voxmill.prepare(corpus, store.path, "kaldi-fbank")
    for copy in tmp_path.glob("cache/files/*"):
        copy.write_bytes(copy.read_bytes().replace(b"clip00", b"blip00"))
    assert contents(voxmill.open(store.path, cache_gb=1)) == held


def test_a_new_process_waits_for_a_busy_server(store, upload, relay):
    remote = voxmill.open(upload(store.path, "s"))
    held = remote[0]["mel"].sum()
    relay.faults += [("GET", ".arrow", None, "")] * 4 + [("GET", ".arrow", 503, "SlowDown")] * 12
    script = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))[0]['mel'].sum())"
    assert python("-c", script, pickle.dumps(remote).hex()).stdout == f"{held!s}\n"
    assert relay.faults == []


def test_drop_in_classes_and_saved_recipes_take_urls(cli, corpus, tmp_path, bucket):
    from voxmill.compat.tensorflow_tts import CharactorMelDataset

    store = voxmill.prepare(corpus, f"{bucket}/s", "tacotron2")
    assert CharactorMelDataset("ljspeech", f"{bucket}/s").get_len_dataset() == 12
    store.recipe.save(f"{bucket}/voice.toml")
    assert voxmill.recipe(f"{bucket}/voice.toml") == store.recipe
    said = cli("export", store.path, f"{bucket}/out", "--to=parquet", status=2)
    assert "a disk" in said.err
