"""A corpus that is prepared in sections gives the store that one table gives."""

import gzip
import io
import json
import pickle
import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from faults import Disk, restore
from sections import in_sections
from support import (
    WORDS,
    add_clip,
    batches_of,
    contents,
    flip,
    voice,
    write_list,
    write_manifest,
    write_tar,
)
from voxmill._base import out_of_core
from voxmill._corpus.layouts import archives
from voxmill._preparation import worker
from voxmill._preparation.large import update
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import prepare_with_report
from voxmill._store.manifest import read_manifest
from voxmill._store.store import view_of

ASR = voxmill.recipe("asr", {"features.mel.bins": 8, "corpus.max_rejected": 1})


def text_of(seed):
    return " ".join(np.random.default_rng(seed).choice(WORDS, 3))


def flac_of(seed):
    file = io.BytesIO()
    soundfile.write(file, voice(seed, 3000 + 37 * seed % 900, 16000), 16000, format="FLAC")
    return file.getvalue()


def write_shard(folder, name, seeds, *, restarts=False):
    members = {}
    for at, seed in enumerate(seeds):
        key = f"{at if restarts else seed:04}"
        facts = {"text": text_of(seed), "speaker": f"s{seed % 4}"}
        members |= {f"{key}.flac": flac_of(seed), f"{key}.json": json.dumps(facts).encode()}
    return write_tar(folder / name, members)


def write_shards(folder, count=6, **options):
    for number in range(count):
        write_shard(folder, f"shard-{number}.tar", range(4 * number, 4 * number + 4), **options)
    return folder


def entries_in(folder, count=30, **more):
    return [
        {"audio_filepath": f"wavs/u{n}.wav", "text": add_clip(folder, f"u{n}", n, 4000 + 90 * n)}
        | {key: make(n) for key, make in more.items()}
        for n in range(count)
    ]


def run(corpus, store, recipe=ASR, **options):
    return prepare_with_report(corpus, store, recipe, Options(progress=False, **options))


def everything(store):
    view = view_of(store)
    speakers = {n: {s: vars(f) for s, f in own.items()} for n, own in store.speaker_stats.items()}
    known = [tuple(each.values()) for each in view.snapshot.table("clips").to_pylist()]
    clips = sorted(each[:-1] for each in known), {each for each in known if each[-1]}
    fitted = store.recipe["text.vocabulary"], store.recipe["text.languages"], store.recipe.labels
    return contents(store), view.identity, batches_of(store), speakers, clips, fitted


@pytest.fixture
def both(tmp_path):
    """Bring two stores up to date, one in sections, and see that they are the same."""

    def prepare(corpus, recipe=ASR, *, is_cut=True, rows=7, **options):
        options["progress"] = False
        whole = voxmill.prepare(corpus, tmp_path / "whole", recipe, **options)
        cut = in_sections(voxmill.prepare, corpus, tmp_path / "cut", recipe, rows=rows, **options)
        assert bool(read_manifest(cut.path).sections) == is_cut
        assert everything(pickle.loads(pickle.dumps(voxmill.open(cut.path)))) == everything(whole)
        return cut

    return prepare


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
def test_shards_that_come_go_and_move(tmp_path, both, restarts):
    corpus = write_shards(tmp_path / "c", restarts=restarts)
    assert both(corpus).ids[5] == ("shard-1.tar/0001.flac" if restarts else "0005")
    write_shard(corpus, "shard-0a.tar", range(50, 55), restarts=True)
    both(corpus)
    (corpus / "shard-2.tar").rename(tmp_path / "aside")
    both(corpus)
    (tmp_path / "aside").rename(corpus / "shard-2.tar")
    both(corpus.rename(tmp_path / "moved"))


@pytest.mark.slow
def test_a_new_namesake_never_takes_a_clips_id(tmp_path, both):
    corpus = write_shards(tmp_path / "c")
    both(corpus)
    (corpus / "shard-0.tar").unlink()
    write_shard(corpus, "shard-9.tar", range(70, 78), restarts=True)
    ids = both(corpus).ids
    assert (ids[0], ids[-1], ids[-8]) == ("0004", "shard-9.tar/0007.flac", "shard-9.tar/0000.flac")


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["jsonl", "gz", "csv", "pipes"])
def test_a_list_in_excerpts_with_faults_of_every_kind(tmp_path, both, form):
    entries = entries_in(tmp_path, speaker=lambda n: str(9 - n // 8), snr=lambda n: n / 2)
    entries[4]["text"], entries[11]["audio_filepath"] = "", "wavs/gone.wav"
    entries[13]["text"] += "\n" * (form == "csv") + " ☃"
    (tmp_path / "wavs/u17.wav").write_bytes(b"RIFF")
    entries.append(entries[1])
    path = write_manifest(tmp_path / "m.jsonl", entries)
    if form == "gz":
        (path := tmp_path / "m.jsonl.gz").write_bytes(
            gzip.compress((tmp_path / "m.jsonl").read_bytes())
        )
    elif form == "csv":
        lines = (",".join(f'"{cell}"' for cell in each.values()) for each in entries)
        path = write_list(tmp_path, ["audio,text,speaker,snr", *lines], "list.csv")
    elif form == "pipes":
        lines = ("|".join([*each.values()][:3]) for each in entries)
        path = write_list(tmp_path, lines, "list.txt")
    store = both(path)
    assert [each["id"] for each in store.rejected] == ["u4", "gone", "u17", "u1"]
    add_clip(tmp_path, "gone", 99)
    assert len(both(path).rejected) == 3


def test_spans_whose_first_has_no_offset(tmp_path, both):
    entries = []
    for number in range(5):
        add_clip(tmp_path, f"r{number}", number, 30_000)
        for at in range(5):
            entry = {"audio_filepath": f"wavs/r{number}.wav", "duration": 0.25, "text": text_of(at)}
            entries.append(entry | ({"offset": at / 4} if at else {}))
    assert both(write_manifest(tmp_path / "m.json", entries)).seconds < 25 * 0.251


def test_a_tarred_set_of_nemos_in_excerpts(tmp_path, both):
    entries = []
    for shard in range(4):
        seeds = range(5 * shard, 5 * shard + 5)
        write_tar(tmp_path / f"c/audio_{shard}.tar", {f"u{n}.flac": flac_of(n) for n in seeds})
        entries += [
            {"audio_filepath": f"u{n}.flac", "text": text_of(n), "shard_id": shard} for n in seeds
        ]
    write_manifest(tmp_path / "c/tarred_audio_manifest.json", entries)
    counts = [
        in_sections(run, tmp_path / "c", tmp_path / "cut", part=(n, 3))[1].utterances
        for n in (1, 2, 3)
    ]
    assert (sum(counts), len(both(tmp_path / "c"))) == (20, 20)


@pytest.mark.slow
def test_what_is_fitted_comes_from_all_sections(tmp_path, both):
    columns = {
        "speaker": lambda n: "abc"[n % 2 if n < 24 else 2],
        "split": lambda n: "test" if n >= 24 or n % 9 == 0 else "train",
        "mood": lambda n: ["sad", "glad", "calm"][n // 10],
        "language": lambda n: "de" if n in (21, 22) else "en",
    }
    entries = entries_in(tmp_path, **columns)
    entries[22]["text"] = "grüße"
    changes = {"features.mood.kind": "label", "features.mood.column": "mood"}
    changes |= {"features.pitch.kind": "pyin", "features.pitch.by_speaker": True}
    recipe = voxmill.recipe(ASR, changes | {"features.pitch.normalise": True})
    store = both(write_manifest(tmp_path / "m.json", entries), recipe)
    assert (len(store.speaker_stats["pitch"]), len(store.recipe.labels["mood"])) == (3, 3)
    assert store.recipe.decode(store["u22"]["tokens"]) == "grüße"
    entries[29]["text"] = "zoë"  # which adds a symbol, and so changes every section's tokens
    both(write_manifest(tmp_path / "m.json", entries), recipe)


def test_a_section_of_one_split_does_not_take_it_for_training(tmp_path, both):
    columns = {
        "split": lambda n: "train" if n < 10 else "other",
        "mood": lambda n: "abc"[min(n // 5, 2)],
    }
    entries = entries_in(tmp_path, **columns)
    recipe = voxmill.recipe(ASR, {"features.mood.kind": "label", "features.mood.column": "mood"})
    assert list(
        both(write_manifest(tmp_path / "m.json", entries), recipe).recipe.labels["mood"]
    ) == ["a", "b"]
    store = both(tmp_path / "m.json")
    assert store.stats["mel"].count == sum(store[:10].table["mel_length"].to_pylist())


def test_names_that_come_to_lead_elsewhere_are_followed(tmp_path, both):
    (tmp_path / "c/lists").mkdir(parents=True)
    path = write_manifest(tmp_path / "c/lists/m.json", entries_in(tmp_path / "c", 16))
    before = both(path).seconds
    for number in range(16):  # beside the list, where they are looked for first
        add_clip(path.parent, f"u{number}", number, 9000)
    assert both(path).seconds > before


@pytest.mark.slow
def test_several_corpora_with_unnamed_speakers_and_repeated_lists(tmp_path, both):
    folders = [tmp_path / name for name in ("anna", "bert")]
    for folder in folders:
        entries = entries_in(folder, 12)
        write_manifest(folder / "train.json", entries)
        write_manifest(folder / "test.json", entries[2:4])
    assert len(both(folders).speakers) == 2
    assert len(both(folders[1]).splits["test"]) == 2


def test_lists_to_exclude_and_to_join(tmp_path, both, caplog):
    path = write_manifest(tmp_path / "m.json", entries_in(tmp_path))
    rows = [{"id": "u2", "snr": 3.5}, {"id": "u28", "text": "new"}, {"id": "nobody", "snr": 1.0}]
    store = both(path, exclude=["u3", "wavs/u20.wav", " u29", "nothing"], join=rows)
    assert (len(store), store["u28"]["text"], store["u2"]["snr"]) == (27, "new", 3.5)
    assert [caplog.text.count(f"such as '{name}'") for name in ("nobody", "nothing")] == [2, 2]


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"corpus.valid_share": 0.2}, {}, "valid_share draws"),
        ({}, {"join": [{"id": "wavs/u2.wav", "snr": 1}]}, "otherwise than by their ids"),
    ],
)
def test_what_needs_every_row_is_given_them(tmp_path, both, caplog, changes, options, reason):
    path = write_manifest(tmp_path / "m.json", entries_in(tmp_path))
    both(path, voxmill.recipe(ASR, changes), is_cut=False, **options)
    assert reason in caplog.text


def test_a_list_whose_excerpts_read_unalike_is_read_whole(tmp_path, both, caplog):
    entries = entries_in(tmp_path, duration=lambda n: 0.1)
    entries.append(entries[0] | {"offset": 0.1})  # so the first line is a segment too
    assert both(write_manifest(tmp_path / "m.json", entries), is_cut=False)[0]["seconds"] == 0.1
    assert "differ in their segments" in caplog.text


@pytest.fixture
def looked_at(monkeypatch):
    """The archives that are listed, and the sections that are scanned."""
    seen = []
    read_tar, scan = archives.read_tar, update._Run._scan
    monkeypatch.setattr(archives, "read_tar", lambda p, w: seen.append(p.name) or read_tar(p, w))
    monkeypatch.setattr(update._Run, "_scan", lambda run, n: seen.append(n) or scan(run, n))
    return seen


@pytest.mark.slow
def test_only_what_has_changed_is_looked_at(tmp_path, looked_at):
    corpus, store = write_shards(tmp_path / "c"), tmp_path / "s"
    recipe = voxmill.recipe(ASR, {"features.tokens": None})
    assert in_sections(run, corpus, store, recipe)[1].computed == {"mel": 24}
    looked_at.clear()
    _, report = in_sections(run, corpus, store, recipe)
    assert (looked_at, report.utterances, report.computed) == ([], 24, {"mel": 0})
    write_shard(corpus, "shard-3.tar", [12, 13, 14, 77])
    _, report = in_sections(run, corpus, store, recipe)
    assert (looked_at, report.computed, report.removed) == (["shard-3.tar", 3], {"mel": 1}, 1)
    assert report.why == {"mel": {"new or changed": 1}}
    looked_at.clear()
    shutil.rmtree(store / "receipts")
    assert in_sections(run, corpus, store, recipe)[1].computed == {"mel": 0}
    assert len(looked_at) == 12


def test_a_small_corpus_lists_only_its_changed_archives(tmp_path, looked_at):
    corpus = write_shards(tmp_path / "c")
    expected = contents(in_sections(run, corpus, tmp_path / "s", rows=99)[0])
    looked_at.clear()
    (corpus / "shard-2.tar").touch()
    assert contents(in_sections(run, corpus, tmp_path / "s", rows=99)[0]) == expected
    assert looked_at == ["shard-2.tar"]


def test_lists_that_can_be_read_only_once(tmp_path):
    corpus = write_shards(tmp_path / "c")
    for _ in range(2):
        lists = {"exclude": iter(["0003"]), "join": iter([{"id": "0020", "snr": 2.0}])}
        store = in_sections(voxmill.prepare, corpus, tmp_path / "s", ASR, **lists)
        assert (len(store), store["0020"]["snr"]) == (23, 2.0)


def test_a_clip_that_changes_under_its_list_is_noticed(tmp_path, both):
    path = write_manifest(tmp_path / "m.json", entries_in(tmp_path))
    both(path)
    add_clip(tmp_path, "u20", 123, 9000)
    assert both(path)["u20"]["seconds"] > 0.4


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["shards", "list"])
def test_a_part_reads_only_its_share(tmp_path, both, looked_at, kind):
    corpus = (
        write_shards(tmp_path / "c")
        if kind == "shards"
        else write_manifest(tmp_path / "m.json", entries_in(tmp_path, 24))
    )
    counts = []
    for number in range(1, 5):
        looked_at.clear()
        counts.append(
            in_sections(run, corpus, tmp_path / "cut", part=(number, 4))[1].computed["mel"]
        )
        assert len(looked_at) <= 2
    assert (sum(counts), min(counts) >= 4) == (24, True)
    looked_at.clear()
    assert in_sections(run, corpus, tmp_path / "cut")[1].computed["mel"] == 0
    assert not [name for name in looked_at if isinstance(name, str)]
    both(corpus)


def test_a_worker_is_sent_only_its_own_rows(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("voxmill._preparation.sources._SETTLED_NANOSECONDS", 0)
    voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("fastpitch", {"features.energy": None}))
    sent, start = [], worker._Worker.__init__

    def note(self, job, evaluator, rows, *others):
        sent.append((job.shard_indexes, [row.stored for row in rows]))
        start(self, job, evaluator, rows, *others)

    monkeypatch.setattr(worker._Worker, "__init__", note)
    store = voxmill.prepare(corpus, tmp_path / "s", "fastpitch")
    assert [indexes for indexes, _ in sent] == [{}]
    assert [each["mel"].length for each in sent[0][1]] == store.table["mel_length"].to_pylist()


@pytest.mark.slow
def test_damage_is_found_and_repaired_and_cleaning_keeps_the_rows(tmp_path, both):
    corpus = write_shards(tmp_path / "c")
    store = both(corpus)
    tables = view_of(store).snapshot.tables
    shard, offset, _ = tables.places("mel", np.array([13]))
    flip(store.path / tables.shard(int(shard[0])).path, int(offset[0]))
    with pytest.raises(voxmill.DataError, match="does not match its checksum"):
        voxmill.open(store.path)[13]["mel"]
    assert [each.utterances for each in voxmill.verify(store.path).damaged] == [["0013"]]
    both(corpus)
    flip(store.path / "tables" / read_manifest(store.path).tables["index"][4].name, 900)
    assert not voxmill.verify(store.path).ok
    expected = everything(both(corpus, exclude=["0001", "0002", "0021"]))
    del store, tables
    assert voxmill.clean(tmp_path / "cut").freed > 0
    assert everything(voxmill.open(tmp_path / "cut")) == expected
    assert voxmill.verify(tmp_path / "cut").ok
    both(corpus, exclude=["0001", "0002", "0021"])


def test_a_store_goes_from_one_table_to_sections_and_back_with_nothing_computed(tmp_path):
    corpus = write_shards(tmp_path / "c")
    expected = everything(run(corpus, tmp_path / "s")[0])
    for rows in (7, 12, 99):
        store, report = in_sections(run, corpus, tmp_path / "s", rows=rows)
        assert (everything(store), any(report.computed.values())) == (expected, False)


@pytest.mark.slow
def test_a_function_that_changes_is_computed_again_in_every_section(tmp_path, both):
    scale = tmp_path / "scale"

    @voxmill.feature(shape=())
    def peak(samples):
        return float(scale.read_text()) * np.abs(samples).max()

    corpus, found = write_shards(tmp_path / "c"), []
    for value in "12":
        scale.write_text(value)
        write_shard(corpus, "a.tar", range(40 * int(value), 40 * int(value) + 4))  # which is new
        found.append(
            [row["peak"] for row in both(corpus, voxmill.recipe(ASR, {"features.peak": peak}))]
        )
    assert found[1][4:] == [2 * each for each in found[0][4:]]


@pytest.mark.slow
def test_a_kill_or_a_power_cut_at_any_step_leaves_one_version(tmp_path):
    corpus, store = write_shards(tmp_path / "c", 2), tmp_path / "s"
    recipe, images = voxmill.recipe(ASR, {"features.tokens": None}), []
    old = contents(in_sections(run, corpus, store, recipe, jobs=1)[0])
    write_shard(corpus, "shard-1.tar", [4, 5, 60])

    def cut(disk):
        own = disk.after_kill(), disk.after_power_cut(keeps_names=False)
        images.extend(image for image in own if image not in images)

    with pytest.MonkeyPatch.context() as patch:
        Disk(patch, store, cut)
        new = contents(in_sections(run, corpus, store, recipe, jobs=1)[0])
    copies = [restore(image, tmp_path / f"{n}") for n, image in enumerate(images)]
    found = [[old, new].index(contents(voxmill.open(copy))) for copy in copies]
    assert (found[0], found[-1], len(found) > 20) == (0, 1, True)
    for copy in copies[:: len(copies) // 4]:
        assert contents(in_sections(run, corpus, copy, recipe)[0]) == new


@pytest.mark.heavy
def test_sections_in_a_bucket_from_shards_in_a_bucket(tmp_path, bucket, upload, looked_at):
    corpus = write_shards(tmp_path / "c")
    remote, expected = upload(corpus, "c"), everything(run(corpus, tmp_path / "s")[0])
    for is_first in (True, False):
        looked_at.clear()
        store = in_sections(voxmill.prepare, remote, f"{bucket}/s", ASR)
        assert (everything(voxmill.open(store.path)), bool(looked_at)) == (expected, is_first)


def test_too_many_rejected_commits_nothing(cli, tmp_path):
    entries = entries_in(tmp_path)
    for entry in entries[5:]:
        entry["audio_filepath"] += ".gone.wav"
    call = "prepare", write_manifest(tmp_path / "m.json", entries), tmp_path / "s", "--recipe=asr"
    said = in_sections(cli, *call, "--json", status=1).json
    assert (len(said["rejected"]), said["rejected"][0]["line"]) == (25, 6)
    assert not (tmp_path / "s/manifest.json").exists()


@pytest.mark.parametrize("count", [0, 5, 300])
def test_a_table_of_keys_gives_each_ones_least_value(monkeypatch, count):
    monkeypatch.setattr(out_of_core, "_IN_MEMORY", 50)
    pairs = np.random.default_rng(count).integers(1, 100, (count, 2)).astype(
        np.uint64
    ) << np.uint64(57)
    table = out_of_core.KeyTable(np.array_split(pairs, 20))
    least = dict(sorted(pairs.tolist(), reverse=True))
    keys = np.arange(127, dtype=np.uint64)[::-1] << np.uint64(57)
    assert table.find(keys).tolist() == [least.get(key, 0) for key in keys.tolist()]
    assert len(list(table.repeats())) == count - len(least)
