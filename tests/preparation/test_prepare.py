import json
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import voxmill
from support import (
    FOUR_CLIPS,
    add_clip,
    assert_close,
    contents,
    files_of,
    make_corpus,
    read_audio,
    reference,
    voice,
    write_list,
)
from voxmill._corpus import read_corpus
from voxmill._formats.torch_files import tensor_bytes
from voxmill._preparation import sources, worker
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import update_store

NOTHING = {"tokens": 0, "mel": 0, "pitch": 0, "energy": 0}


def run(corpus, store, changes=None, jobs=None):
    """Prepare, and return the store and the features that were computed for any row."""
    recipe = voxmill.recipe("fastpitch", changes)
    store, report = update_store(read_corpus(corpus), store, recipe, Options(jobs, progress=False))
    return store, {name: count for name, count in report.computed.items() if count}


def lines_of(corpus):
    return (corpus / "metadata.csv").read_text().splitlines()


def test_rows_and_batches_match_fastpitchs_items(ljspeech, lexicon, tmp_path):
    items, batch = reference("items.npz"), reference("batch.npz")
    store, _ = run(ljspeech, tmp_path / "s", lexicon | {"features.pitch.variant": "0.11"})
    assert (len(store), store.table["samples"].to_numpy().sum()) == (32, 4_889_504)
    for name in FOUR_CLIPS:
        row = store[name]
        np.testing.assert_array_equal(row["tokens"], items[f"{name}/text_p1"])
        np.testing.assert_allclose(row["mel"].T, items[f"{name}/mel"], rtol=0, atol=2e-3)
        np.testing.assert_allclose(row["energy"], items[f"{name}/energy"], rtol=0, atol=1e-3)
        np.testing.assert_allclose(row["pitch"], items[f"{name}/pitch_hz"][0], rtol=1e-6)
        np.testing.assert_allclose(
            row["prior"], items[f"{name}/prior_interp_p1"], rtol=0, atol=1e-7
        )
    ordered = store.select(path[5:-4] for path in batch["audiopaths"])
    (ours,) = voxmill.Loader(ordered, batch_size=4, shuffle=False)
    assert_close(ours["tokens"], batch["text_padded"])
    assert_close(ours["mel_lengths"], batch["output_lengths"])
    np.testing.assert_allclose(ours["mel"].swapaxes(1, 2), batch["mel_padded"], rtol=0, atol=2e-3)
    np.testing.assert_allclose(ours["pitch"], batch["pitch_padded"][:, 0], rtol=0, atol=1e-6)
    np.testing.assert_allclose(ours["prior"], batch["attn_prior_padded"], rtol=0, atol=1e-7)


def test_the_default_pitch_and_its_statistics_are_those_that_fastpitch_pins(ljspeech, tmp_path):
    """FastPitch's pitch changes with librosa's version. Here that is named, and stored."""
    voxmill.prepare(ljspeech, tmp_path / "s", "fastpitch")
    store, pitch = voxmill.open(tmp_path / "s"), reference("pitch_other_librosa.npz")
    assert store.recipe["features.pitch.variant"] == "0.9"
    for row in store:
        np.testing.assert_allclose(row["pitch"], pitch[f"0.9.0/{row['id']}"], rtol=1e-6)
    expected, found = (
        json.loads(reference("pitch_stats.json").read_text())["0.9.0"],
        store.stats["pitch"],
    )
    assert found.count == expected["voiced_frames"]
    for key in ("mean", "std", "min", "max"):
        assert getattr(found, key) == pytest.approx(expected[key], abs=1e-4)


def test_rows_hold_what_extract_and_encode_give(corpus, tmp_path):
    soundfile.write(corpus / "wavs/clip003.wav", voice(1, 9000, 16000), 16000)
    store, _ = run(corpus, tmp_path / "s")
    assert store.ids == [line.split("|")[0] for line in lines_of(corpus)]
    assert store["clip003"]["samples"] == -(-9000 * 22050 // 16000)
    for row in store:
        for name, values in store.recipe.extract(*read_audio(corpus / row["audio_file"])).items():
            assert_close(row[name], values)
        assert row["tokens"].tolist() == store.recipe.encode(row["text"])


def test_energy_is_still_the_norm_of_the_log_mel(store):
    """FastPitch takes the norm after the logarithm, and its checkpoints depend on that."""
    np.testing.assert_allclose(
        store[0]["energy"], np.linalg.norm(store[0]["mel"], axis=1), rtol=1e-6
    )


@pytest.mark.usefixtures("small_shards")
def test_statistics_are_numpys_in_float64(corpus, tmp_path):
    store, _ = run(corpus, tmp_path / "s")
    for name, ddof in [("mel", 0), ("energy", 0), ("pitch", 1)]:
        values = np.concatenate([row[name] for row in store]).astype(np.float64)
        values = values[values > 0] if name == "pitch" else values
        found = store.stats[name]
        assert found.count == len(values)
        np.testing.assert_allclose(found.mean, values.mean(axis=0), rtol=1e-13)
        np.testing.assert_allclose(found.std, values.std(axis=0, ddof=ddof), rtol=1e-11)
        np.testing.assert_array_equal(
            [found.min, found.max], [values.min(axis=0), values.max(axis=0)]
        )


@pytest.mark.usefixtures("small_shards")
def test_the_files_do_not_depend_on_the_number_of_threads(corpus, tmp_path):
    found = [files_of(run(corpus, tmp_path / f"s{jobs}", jobs=jobs)[0].path) for jobs in (1, 2, 5)]
    found = [{p: d for p, d in files.items() if p.parts[0] != "receipts"} for files in found]
    assert len(found[0]) > 20
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("changes", "computed"),
    [
        ({}, []),
        ({"features.pitch.mean": 100, "features.prior.form": "exact", "name": "x"}, []),
        ({"text.cleaner": "basic_cleaners"}, ["tokens"]),
        ({"features.pitch.variant": "0.11"}, ["pitch"]),
        ({"features.energy.of": "spectrum"}, ["energy"]),
        ({"features.mel.bins": 40}, ["mel", "energy"]),
        ({"features.mel.hop": 200}, ["mel", "pitch", "energy"]),
        ({"audio.rate": 16000}, ["mel", "pitch", "energy"]),
    ],
    ids=str,
)
def test_a_changed_setting_recomputes_only_what_depends_on_it(corpus, tmp_path, changes, computed):
    assert run(corpus, tmp_path / "s")[1] == dict.fromkeys(NOTHING, 12)
    updated, counts = run(corpus, tmp_path / "s", changes)
    assert counts == dict.fromkeys(computed, 12)
    assert contents(updated) == contents(run(corpus, tmp_path / "fresh", changes)[0])
    assert run(corpus, tmp_path / "s")[1] == {}  # the earlier results are still there


@pytest.mark.usefixtures("small_shards")
def test_a_changed_corpus_recomputes_only_its_changes_and_has_no_history(corpus, tmp_path):
    before, _ = run(corpus, tmp_path / "s")
    held, lines = contents(before), lines_of(corpus)
    lines[1] = "clip001|other words"
    add_clip(corpus, "clip005", seed=99)
    shutil.copy(corpus / "wavs/clip000.wav", corpus / "wavs/twin.wav")
    new = [f"new|{add_clip(corpus, 'new', seed=100)} indeed", lines[0].replace("clip000", "twin")]
    write_list(corpus, new + lines[:7] + lines[:8:-1])
    after, counts = run(corpus, tmp_path / "s")
    assert counts == {"tokens": 2, "mel": 2, "pitch": 2, "energy": 2}
    assert contents(after) == contents(run(corpus, tmp_path / "fresh")[0])
    assert contents(before) == held  # a store that is open keeps its version


def test_an_edit_that_keeps_size_and_time_is_noticed(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SETTLED_NANOSECONDS", -(10**12))
    path = corpus / "wavs/clip000.wav"
    run(corpus, tmp_path / "s")
    facts = path.stat()
    add_clip(corpus, "clip000", seed=77, samples=soundfile.info(path).frames)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert run(corpus, tmp_path / "s")[1] == {"mel": 1, "pitch": 1, "energy": 1}


def test_unchanged_audio_is_not_even_read(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SETTLED_NANOSECONDS", -(10**12))
    run(corpus, tmp_path / "s")
    monkeypatch.setattr(worker, "read_named", lambda *_: pytest.fail("read a clip"))
    assert run(corpus, tmp_path / "s", {"text.append_space": True})[1] == {"tokens": 12}


def test_a_dictionary_counts_by_its_contents_and_is_copied(corpus, tmp_path):
    (tmp_path / "a").write_text("MILL  M IH1 L")
    run(corpus, tmp_path / "s", {"text.dictionary": tmp_path / "a"})
    (tmp_path / "a").rename(tmp_path / "b")
    assert run(corpus, tmp_path / "s", {"text.dictionary": tmp_path / "b"})[1] == {}
    (tmp_path / "b").write_text("MILL  M IY1 L")
    assert run(corpus, tmp_path / "s", {"text.dictionary": tmp_path / "b"})[1] == {"tokens": 12}
    (tmp_path / "b").unlink()
    recipe = voxmill.open((tmp_path / "s").rename(tmp_path / "moved")).recipe
    assert recipe.decode(recipe.encode("mill")) == "{M IY1 L}"
    os.truncate(recipe["text.dictionary"], 9)
    with pytest.raises(voxmill.DataError, match="has 9 bytes, not 13"):
        voxmill.open(tmp_path / "moved")


def test_a_moved_store_and_corpus_recompute_nothing(corpus, tmp_path):
    held = contents(run(corpus, tmp_path / "s")[0])
    moved = shutil.copytree(corpus, tmp_path / "elsewhere")
    shutil.rmtree(corpus)
    assert contents(voxmill.open((tmp_path / "s").rename(tmp_path / "t"))) == held
    assert run(moved, tmp_path / "t")[1] == {}


def test_only_the_features_asked_for_are_computed(corpus, tmp_path):
    store, counts = run(corpus, tmp_path / "s", {"features.pitch": None, "features.energy": None})
    assert counts == {"tokens": 12, "mel": 12}
    assert len(list((store.path / "features").iterdir())) == 2


def test_bad_utterances_are_reported_and_the_rest_is_prepared(corpus, tmp_path, caplog):
    lines = lines_of(corpus)
    (corpus / "wavs/clip001.wav").unlink()
    (corpus / "wavs/clip002.wav").write_text("<html>404</html>")
    add_clip(corpus, "clip005", 0, samples=100)
    lines[3], lines[4], lines[6] = "clip003|", "clip004|東京", "clip006|a|b"
    write_list(corpus, ["", *lines, lines[0]])
    store = voxmill.prepare(corpus, tmp_path / "s", "fastpitch")
    expected = [
        ("clip001", 3, "wavs/clip001.wav is missing"),
        ("clip002", 4, "wavs/clip002.wav cannot be decoded"),
        ("clip003", 5, "the text is empty"),
        ("clip004", 6, "nothing in the text"),
        ("clip005", 7, "100 samples, and a frame needs 513"),
        ("clip006", 8, "3 fields"),
        ("clip000", 14, "duplicate of metadata.csv, line 2"),
    ]
    for found, (name, line, reason) in zip(
        voxmill.open(store.path).rejected, expected, strict=True
    ):
        assert (found["id"], found["line"]) == (name, line)
        assert found["reason"].startswith(f"metadata.csv, line {line}: ")
        assert reason in found["reason"]
        assert f"{name}: {found['reason']}" in caplog.text
    assert store.ids == ["clip000", *(f"clip{n:03}" for n in range(7, 12))]
    with pytest.raises(KeyError, match=r"It was rejected.*missing"):
        store["clip001"]


def test_too_many_rejections_fail_but_keep_the_work(corpus, tmp_path):
    lines = lines_of(corpus)
    write_list(corpus, lines + [f"gone{n}|text" for n in range(10)])
    assert len(run(corpus, tmp_path / "ten")[0].rejected) == 10
    with pytest.raises(voxmill.DataError, match="strict"):
        voxmill.prepare(corpus, tmp_path / "ten", "fastpitch", strict=True)
    write_list(corpus, lines + [f"gone{n}|text" for n in range(11)])
    with pytest.raises(voxmill.DataError, match=r"(?s)Rejected 11 of 23.*corpus\.max_rejected"):
        run(corpus, tmp_path / "s")
    with pytest.raises(voxmill.DataError, match="unfinished"):
        voxmill.open(tmp_path / "s")
    assert run(corpus, tmp_path / "s", {"corpus.max_rejected": 0.5})[1] == {}
    write_list(corpus, ["gone|text"])
    with pytest.raises(voxmill.DataError, match="None is usable"):
        run(corpus, tmp_path / "s")
    assert len(voxmill.open(tmp_path / "s")) == 12


def test_dropped_characters_are_counted_and_listed(corpus, tmp_path, caplog):
    write_list(corpus, ['clip000|"hi" {ZZ} ж', "clip001|fine"])
    for _ in range(2):  # also when nothing is computed
        caplog.clear()
        notices = voxmill.prepare(corpus, tmp_path / "s", "fastpitch").notices.to_pylist()
        found = sorted((each["id"], each["kind"], each["item"]) for each in notices)
        assert found == [
            ("clip000", *n) for n in [*[("dropped", '"')] * 2, ("dropped", "ZZ"), ("unsure", "ж")]
        ]
        assert "'\"' x2" in caplog.text
        assert "'ж' x1" in caplog.text


def test_silence_and_a_distant_pitch_are_pointed_out(corpus, tmp_path, caplog):
    run(corpus, tmp_path / "s", {"features.pitch.mean": 110})
    assert "batches are normalised by 110 Hz" in caplog.text
    soundfile.write(corpus / "wavs/clip000.wav", np.zeros(5000), 22050)
    write_list(corpus, ["clip000|hush"])
    store, _ = run(
        corpus, tmp_path / "s", {"features.pitch.mean": None, "features.pitch.std": None}
    )
    assert "No frame of pitch is voiced" in caplog.text
    assert not next(iter(voxmill.Loader(store, 1)))["pitch"].any()


def test_the_corpus_and_other_folders_are_never_written_to(corpus, tmp_path):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/manifest.json").write_text("{}")
    (tmp_path / "link").symlink_to(corpus)
    before = files_of(tmp_path)
    for path, message in [
        (corpus / "lj.store", "inside the corpus"),
        (tmp_path / "link/lj.store", "inside the corpus"),
        (corpus, "inside the corpus"),
        (tmp_path / "papers", "not empty and is not a voxmill store"),
        (tmp_path / "papers/manifest.json", "is a file"),
    ]:
        with pytest.raises(voxmill.UsageError, match=message):
            voxmill.prepare(corpus, path, "fastpitch")
    with pytest.raises(voxmill.UsageError, match="inside the corpus"):
        voxmill.prepare(corpus / "metadata.csv", corpus / "wavs/s", "fastpitch")
    assert files_of(tmp_path) == before
    held = files_of(corpus)
    voxmill.prepare(corpus, tmp_path / "deep/new/s", "fastpitch")
    assert files_of(corpus) == held


def test_a_lists_own_pitch_is_used_only_on_request(corpus, tmp_path, caplog):
    caplog.set_level(logging.INFO, "voxmill")
    frames = [1 + soundfile.info(corpus / f"wavs/clip00{n}.wav").frames // 256 for n in range(2)]
    (corpus / "0.pt").write_bytes(tensor_bytes(np.full((1, frames[0]), 123.0)))
    (corpus / "1.pt").write_bytes(tensor_bytes(np.zeros((1, frames[1] + 10))))
    path = write_list(corpus, [f"wavs/clip00{n}.wav|{n}.pt|text" for n in range(3)], "list.txt")
    assert len(run(path, tmp_path / "s")[0]) == 3
    assert "features.pitch.from_column" in caplog.text
    supplied = {"features.pitch.from_column": "pitch_file"}
    store, counts = run(path, tmp_path / "s", supplied)
    assert (counts, store.stats["pitch"].mean) == ({"pitch": 1}, 123)
    assert "keeps a batch's padding" in store.rejected[0]["reason"]
    assert "the pitch file 2.pt is missing" in store.rejected[1]["reason"]
    (corpus / "0.pt").write_bytes(tensor_bytes(np.full((frames[0],), 99.0)))
    assert run(path, tmp_path / "s", supplied)[0].stats["pitch"].mean == 99
    with pytest.raises(voxmill.UsageError, match="no such column"):
        run(corpus, tmp_path / "s", supplied)


def test_a_stores_recipe_carries_its_statistics_and_speakers_to_another(corpus, tmp_path):
    own = {"features.pitch.mean": None, "features.pitch.std": None, "features.mel.normalise": True}
    lists = [
        write_list(corpus, [f"wavs/clip00{n}.wav|text|{n}" for n in ns], f"{ns[0]}.txt")
        for ns in ([7, 2], [3])
    ]
    train, _ = run(lists[0], tmp_path / "train", own)
    valid = voxmill.prepare(lists[1], tmp_path / "valid", train.recipe)
    assert (
        valid.recipe["features.pitch.mean"]
        == train.stats["pitch"].mean
        != valid.stats["pitch"].mean
    )
    assert valid.recipe["features.mel.std"] == tuple(train.stats["mel"].std)
    assert (dict(train.speakers), dict(valid.speakers)) == (
        {"2": 2, "7": 7},
        {"2": 2, "3": 3, "7": 7},
    )
    assert dict(run(lists[1], tmp_path / "train", own)[0].speakers) == dict(valid.speakers)


@pytest.mark.usefixtures("small_shards")
def test_an_interrupted_run_keeps_its_work_and_leaves_no_thread(tmp_path, monkeypatch):
    make_corpus(tmp_path / "c", 40)
    threads, real = set(threading.enumerate()), voxmill._store.hash_cache.sync

    def interrupt(path):
        monkeypatch.setattr(voxmill._store.hash_cache, "sync", real)
        raise KeyboardInterrupt

    monkeypatch.setattr(voxmill._store.hash_cache, "sync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "c", tmp_path / "s", jobs=2)
    assert set(threading.enumerate()) <= threads
    store, counts = run(tmp_path / "c", tmp_path / "s")
    assert 0 < counts["pitch"] < 40
    assert contents(store) == contents(run(tmp_path / "c", tmp_path / "fresh")[0])


def test_callers_at_once_share_one_computation(corpus, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, [corpus] * 4, [tmp_path / "s"] * 4))
    assert sorted(counts.get("mel", 0) for _, counts in results) == [0, 0, 0, 12]


def test_a_speaker_who_cannot_keep_a_number_is_pointed_out(corpus, tmp_path, caplog):
    run(corpus, tmp_path / "s")
    add_clip(corpus, "new", 0)
    lists = [corpus, write_list(corpus, ["wavs/new.wav|text|0"], "more.txt")]
    assert dict(run(lists, tmp_path / "s")[0].speakers) == {"default": 0, "0": 1}
    assert "speaker 0 has the id 1" in caplog.text
