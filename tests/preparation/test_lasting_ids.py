"""A clip keeps its id and its split, whatever happens to the rest of its corpus."""

import json
import shutil

import msgspec
import pytest
import soundfile

import voxmill
from support import voice, write_list
from voxmill._store.manifest import read_manifest
from voxmill._store.writer import open_writer

NAMES = [f"{n:03}" for n in range(8)]


def add(folder, names=NAMES):
    """Write clips of one length, which differ from those of any other folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        seed = list(f"{folder.name}{name}".encode())
        soundfile.write(folder / f"{name}.wav", voice(seed, 1200), 16000)
    return folder


def prepare(corpus, store, settings=None, **options):
    return voxmill.prepare(corpus, store, voxmill.recipe("kaldi-fbank", settings), **options)


def audio_by_id(store):
    return {row["id"]: row["mel"].tobytes() for row in store}


def forget_clips(store):
    """Leave a store as the first release wrote it, with no table of known clips."""
    manifest = read_manifest(store)
    tables = {name: file for name, file in manifest.tables.items() if name != "clips"}
    with open_writer(store) as writer:
        writer.commit(msgspec.structs.replace(manifest, tables=tables))


@pytest.fixture
def m(tmp_path):
    return add(tmp_path / "c/m")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("given", ["folder", "list", "two folders", "inner folder"])
def test_namesakes_that_come_earlier_take_no_id(m, tmp_path, given, released):
    def corpus(*folders):
        if given == "list":
            return write_list(m.parent, [f"{f}/{n}.wav|Hi." for f in folders for n in NAMES])
        if given == "two folders":
            return [m.parent / name for name in folders]
        return m if given == "inner folder" and len(folders) == 1 else m.parent

    store = prepare(corpus("m"), tmp_path / "s")
    before, held_out = audio_by_id(store), set(store.split(valid=0.4)[1].ids)
    if released:
        forget_clips(store.path)
    add(m.parent / "a")
    for _ in range(2):
        store = prepare(corpus("a", "m"), tmp_path / "s", exclude=["007"])
        assert list(store.ids) == [*(f"a/{n}.wav" for n in NAMES), *NAMES[:7]]
        assert all(audio_by_id(store)[name] == before[name] for name in NAMES[:7])
    store = prepare(corpus("a", "m"), tmp_path / "s")
    assert audio_by_id(store).items() >= before.items()
    assert set(store.split(valid=0.4)[1].ids) & set(NAMES) == held_out != set()


@pytest.mark.parametrize("away", ["deleted", "damaged", "excluded", "whole folder"])
def test_the_id_of_a_clip_that_is_away_waits_for_it(m, tmp_path, away):
    before = audio_by_id(prepare(m.parent, tmp_path / "s"))
    if away == "whole folder":
        shutil.rmtree(m)
    elif away == "deleted":
        (m / "007.wav").unlink()
    elif away == "damaged":
        (m / "007.wav").write_text("noise")
    add(m.parent / "a")
    for settings in ({"features.mel.bins": 20}, None):
        store = prepare(
            m.parent, tmp_path / "s", settings, exclude=[] if away == "damaged" else ["007"]
        )
        assert ("007" in store, "a/007.wav" in store) == (False, True)
        voxmill.clean(store.path, keep_days=0)
    add(m)
    assert audio_by_id(prepare(m.parent, tmp_path / "s")).items() >= before.items()


@pytest.mark.parametrize("change", ["root", "folder", "extension", "absolute", "released"])
def test_ids_follow_clips_that_move(m, tmp_path, change):
    def corpus(root):
        if change != "absolute":
            return root
        entries = [{"audio_filepath": str(path)} for path in sorted(root.rglob("*.wav"))]
        return write_list(tmp_path, map(json.dumps, entries), "all.json")

    root = m.parent
    prepare(corpus(root), tmp_path / "s")
    add(root / "a")
    before = audio_by_id(prepare(corpus(root), tmp_path / "s"))
    prepare(corpus(root), tmp_path / "s", exclude=[] if change == "released" else ["003"])
    if change == "folder":
        m.rename(root / "b")
    elif change == "extension":
        for path in list(root.rglob("*.wav")):
            soundfile.write(path.with_suffix(".flac"), *soundfile.read(path, dtype="int16"))
            path.unlink()
    else:
        root = root.rename(tmp_path / "elsewhere")
    if change == "released":
        forget_clips(tmp_path / "s")
    add(root / "0")
    assert audio_by_id(prepare(corpus(root), tmp_path / "s")).items() >= before.items()


def test_a_copy_at_another_rate_keeps_the_ids_of_its_transcripts(tmp_path):
    for folder in ("wavs", "resampled"):
        add(tmp_path / "c" / folder)
        listing = write_list(tmp_path / "c", [f"{folder}/{n}.wav|Line {n}." for n in NAMES])
        assert list(prepare(listing, tmp_path / "s").ids) == NAMES


def test_a_name_that_could_mean_several_clips_is_refused(m, tmp_path):
    add(m.parent / "a")
    with pytest.raises(voxmill.UsageError, match=r"'007'.* could be a/007.wav or m/007.wav"):
        prepare(m.parent, tmp_path / "s", exclude=["007"])
    assert not (tmp_path / "s").exists()
    store = prepare(m.parent, tmp_path / "s", exclude=["m/007.wav"])
    assert [each["id"] for each in store.rejected] == ["m/007.wav"]


def test_a_released_stores_excluded_clip_does_not_slip_back(m, tmp_path):
    lines = [f"{folder}/{name}.wav|Hi." for folder in "am" for name in NAMES]
    forget_clips(prepare(write_list(m.parent, lines[8:]), tmp_path / "s", exclude=["007"]).path)
    add(m.parent / "a")
    with pytest.raises(voxmill.UsageError, match=r"could be a/007.wav or m/007.wav"):
        prepare(write_list(m.parent, lines), tmp_path / "s", exclude=["007"])


def test_an_audit_of_the_corpus_names_the_stores_clips(m, tmp_path, cli):
    prepare(m.parent, tmp_path / "s")
    add(m.parent / "a")
    soundfile.write(m / "007.wav", (voice(0, 16000) * 50).clip(-1, 1), 16000)
    found = voxmill.audit(m.parent, only=["clipped"]).ids
    assert list(found) == ["m/007.wav"]
    arguments = (m.parent, tmp_path / "s", "--recipe=kaldi-fbank", "--json")
    listing = write_list(tmp_path, found, "bad.txt")
    part = cli("prepare", *arguments, "--exclude", listing, "--part=2/2").json
    assert [each["id"] for each in part["rejected"]] == ["007"]
    assert [r["id"] for r in prepare(m.parent, tmp_path / "s", exclude=found).rejected] == ["007"]


def test_segments_of_recordings_of_one_name_keep_their_ids(m, tmp_path):
    def listing(folders):
        times = ({"offset": start, "duration": 0.03} for start in (0, 0.04))
        rows = [t | {"audio_filepath": f"{f}/000.wav"} for t in times for f in folders]
        return write_list(m.parent, map(json.dumps, rows), "all.json")

    add(m.parent / "a"), add(m.parent / "z")
    before = audio_by_id(prepare(listing("mz"), tmp_path / "s"))
    forget_clips(tmp_path / "s")
    after = audio_by_id(prepare(listing("amz"), tmp_path / "s"))
    assert (after.items() >= before.items(), len(after)) == (True, 6)


@pytest.mark.parametrize("given", ["memory", "parquet"])
def test_rows_with_no_names_keep_their_numbers(m, tmp_path, given):
    def corpus(names):
        rows = [{"audio": (m / f"{name}.wav").read_bytes()} for name in names]
        if given == "memory":
            return rows
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet"

    before = audio_by_id(prepare(corpus(NAMES[3:]), tmp_path / "s"))
    after = audio_by_id(prepare(corpus(NAMES), tmp_path / "s"))
    assert (after.items() >= before.items(), len(after)) == (True, 8)
    assert audio_by_id(prepare(corpus(NAMES[::-1]), tmp_path / "s")) == after


@pytest.mark.parametrize("released", [False, True])
def test_a_drawn_split_stays_as_the_corpus_grows(m, tmp_path, released):
    def splits(corpus, share=0.25, **options):
        table = prepare(corpus, tmp_path / "s", {"corpus.valid_share": share}, **options).table
        return dict(zip(table["id"].to_pylist(), table["split"].to_pylist(), strict=True))

    before = splits(m.parent)
    valid = pytest.importorskip("sklearn.model_selection").train_test_split(
        NAMES, test_size=0.25, random_state=42
    )[1]
    assert {name for name in NAMES if before[name] == "valid"} == set(valid)
    if released:
        forget_clips(tmp_path / "s")
    add(m.parent / "a", [f"new{n}" for n in range(12)])
    after = splits(m.parent)
    assert (after.items() >= before.items(), [*after.values()].count("valid")) == (True, 5)
    assert [*splits(m.parent, 0.5).values()].count("valid") == 10
    splits(m, 0, exclude=valid)
    voxmill.clean(tmp_path / "s", keep_days=0)
    assert splits(m.parent) == after
    add(tmp_path / "test", ["extra"])
    assert splits([m.parent, tmp_path / "test"]) == after | {"extra": "test"}


def test_a_view_excludes_by_path_and_refuses_a_shared_name(m, tmp_path):
    prepare(m.parent, tmp_path / "s")
    add(m.parent / "a")
    grown, fresh = (prepare(m.parent, tmp_path / name) for name in ("s", "fresh"))
    for listed in ("007", "m/007.wav", str(m / "007.wav")):
        assert set(grown.ids) - set(grown.exclude([listed]).ids) == {"007"}
    with pytest.raises(voxmill.UsageError, match=r"could be a/007.wav or m/007.wav"):
        fresh.exclude(["007"])
