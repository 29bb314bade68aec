"""Whatever is damaged in a store, a reader gets the right values or is told how to repair it."""

import json
import multiprocessing
import os
import shutil
import uuid
from contextlib import contextmanager

import numpy as np
import pytest
from store.places import place_of

import voxmill
from support import batches_of, contents, flip, make_corpus, write_list
from voxmill._storage import text_files
from voxmill._storage.paths import as_path
from voxmill._store import readers
from voxmill._store.manifest import DamagedError

KINDS = ("manifest.json", "tables/*", "files/*", "features/*/*")


@pytest.fixture
def speech(tmp_path, small_shards):
    """Return what prepares a store that has every encoding, and a file of the recipe's."""
    make_corpus(tmp_path / "corpus", 4)
    changes = {
        "text.dictionary": write_list(tmp_path, ["MILL  M IH1 L"], "words"),
        "features.mel.bins": 8,
        "features.pitch.stored_as": "float16",
        "features.audio.kind": "audio",
        "features.audio.stored_as": "flac",
    }
    chosen = voxmill.recipe("fastpitch", changes)
    return lambda: voxmill.prepare(tmp_path / "corpus", tmp_path / "s", chosen, progress=False)


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_BLOCK", 300)
    lines = [line.split("|")[1] for line in make_corpus(tmp_path / "corpus", 40)]
    file, chosen = write_list(tmp_path, lines, "t.txt"), {"text.vocabulary_size": 30}
    chosen = voxmill.recipe("lm", chosen)
    return lambda: voxmill.prepare(file, tmp_path / "s", chosen, progress=False)


def flip_bit(path, bit):
    flip(path, *divmod(bit, 8))


@contextmanager
def flipped(path, bit):
    flip_bit(path, bit)
    yield
    flip_bit(path, bit)


def read_all(folder, **options):
    store = voxmill.open(folder, **options)
    others = list(store.exclude(store.ids[:1]).ids)  # which reads the table of known clips
    return batches_of(store), contents(store), store.recipe.encode("the mill"), others


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["speech", "text"])
def test_any_flipped_bit_gives_the_right_data_or_advice_that_works(kind, request):
    prepare, chance = request.getfixturevalue(kind), np.random.default_rng(0)
    folder = prepare().path
    right = read_all(folder)
    assert len(list(folder.glob("features/*/*"))) > 2
    store = voxmill.open(folder)
    names = ("tokens", "mel", "pitch", "energy", "audio") if kind == "speech" else ()
    in_rows = dict(place_of(store, name, 1) for name in names)  # no reader needs a shard's header
    for path in [path for kind in KINDS for path in sorted(folder.glob(kind))]:
        bits, refused = 8 * path.stat().st_size, []
        drawn = [*chance.integers(bits, size=6), *chance.integers(min(bits, 8000), size=6)]
        for bit in drawn + ([8 * in_rows[path]] if path in in_rows else []):
            with flipped(path, int(bit)):
                try:
                    assert read_all(folder) == right, (path, bit)
                except DamagedError as error:
                    refused.append((int(bit), error.path))
        assert {named for _, named in refused} == {path}
        flip_bit(path, refused[0][0])
        assert not voxmill.verify(folder, progress=False).ok
        prepare()
        assert read_all(folder) == right


def test_a_row_that_was_read_is_refused_once_verify_has_found_it_damaged(speech):
    store = speech()
    assert len(store[1]["mel"])
    flip(*place_of(store, "mel", 1))
    assert not voxmill.verify(store.path, progress=False).ok
    with pytest.raises(DamagedError):
        store[1]["mel"]


def test_no_index_is_made_from_a_damaged_header(speech):
    store = speech()
    right, samples = read_all(store.path), np.int64(store[1]["samples"]).tobytes()
    for name in ("mel", "pitch", "energy", "audio"):
        path, _ = place_of(store, name, 1)
        flip_bit(path, 8 * path.read_bytes().index(samples))
    assert read_all(speech().path) == right


def test_a_flipped_format_number_is_damage_and_not_a_newer_format(speech):
    path = speech().path / "manifest.json"
    digit = path.read_bytes().index(b'"format": 2') + len('"format": ')
    for bit in range(8):
        with flipped(path, 8 * digit + bit), pytest.raises(DamagedError):
            voxmill.open(path.parent)


@pytest.mark.parametrize("name", ["tokens", "mel", "pitch", "audio"])
def test_a_damaged_row_is_refused_every_time_and_the_others_are_served(speech, name):
    store = speech()
    right = contents(store)[0]
    flip(*place_of(store, name, 1))
    store = voxmill.open(store.path)
    for _ in range(2):
        with pytest.raises(DamagedError, match="voxmill verify"):
            store[1][name]
        with pytest.raises(DamagedError):
            batches_of(store, fields=[name])
    assert contents(store.select([0, 2, 3]))[0] == [right[0], *right[2:]]


def test_an_export_holds_nothing_damaged(speech, tmp_path):
    flip(*place_of(speech(), "mel", 1))
    with pytest.raises(DamagedError):
        voxmill.export(tmp_path / "s", tmp_path / "out", "kaldi", progress=False)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_row_is_hashed_once_even_if_a_forked_worker_read_it(speech, monkeypatch):
    store, hashed, real = voxmill.open(speech().path), [], readers.xxh3_64_intdigest
    monkeypatch.setattr(readers, "xxh3_64_intdigest", lambda x: hashed.append(1) or real(x))
    worker = multiprocessing.get_context("fork").Process(target=lambda: store[0]["mel"])
    worker.start()
    worker.join()
    for _ in range(2):
        batches_of(store, fields=["mel"])
        assert len(hashed) == len(store) - 1


@pytest.fixture
def upload(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "cache"))
    url = f"memory://{uuid.uuid4().hex}/s"

    def copy(folder):
        for path in filter(os.path.isfile, folder.rglob("*")):
            (as_path(url) / path.relative_to(folder)).upload(path)
        return url

    return copy


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_damage_in_a_bucket_is_refused_and_is_not_cached(speech, upload, tmp_path, cache_gb):
    store = speech()
    right = read_all(store.path)
    index = json.loads((store.path / "manifest.json").read_text())["tables"]["index"][0]["name"]
    rows = (place_of(store, name, 2) for name in ("mel", "pitch", "audio"))
    places = [(path, 8 * byte) for path, byte in rows]
    for place in [*places, (store.path / "tables" / index, 9000)]:
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        with flipped(*place):
            url = upload(store.path)
        for _ in range(2):
            with pytest.raises(DamagedError):
                read_all(url, cache_gb=cache_gb)
    assert read_all(upload(store.path), cache_gb=cache_gb) == right


def test_a_cache_that_mixes_its_shards_up_is_not_believed(speech, upload, tmp_path):
    url = upload(speech().path)
    right = read_all(url, cache_gb=1)
    copies = sorted(tmp_path.glob("cache/shards/*.arrow"))
    assert len(copies) > 2
    held = [copy.read_bytes() for copy in copies]
    for copy, another in zip(copies, held[1:] + held[:1], strict=True):
        copy.write_bytes(another)
    assert read_all(url, cache_gb=1) == right
    assert [copy.read_bytes() for copy in copies] == held
