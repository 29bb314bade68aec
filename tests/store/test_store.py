import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import contents, make_corpus, python, write_list
from voxmill._store.statistics import measure, merge


@pytest.fixture
def own(corpus, tmp_path):
    return voxmill.prepare(corpus, tmp_path / "s", "fastpitch")


def test_a_store_is_a_sequence_of_mappings(store):
    assert store.ids == [f"u{n:02}" for n in range(90)] == [row["id"] for row in store]
    assert store[-1]["id"] == store[np.int64(89)]["id"] == store["u89"]["id"] == store.ids[-1]
    assert store[2:8:3].ids == store.ids[2:8:3] == ["u02", "u05"]
    assert "u07" in store
    assert "u99" not in store
    row = store["u07"]
    assert (row["speaker"], row["speaker_id"], row["split"]) == ("2", 2, "train")
    assert row["prior"].shape == (len(row["mel"]), len(row["tokens"]))
    assert {"text", "tokens", "mel", "pitch", "energy", "prior"} <= set(row)
    assert isinstance(store.table, pa.Table)
    assert store.seconds == pytest.approx(sum(store.table["seconds"].to_pylist()))
    with pytest.raises(ValueError, match="read-only"):
        row["mel"][0] = 0
    with pytest.raises(IndexError):
        store[90]
    with pytest.raises(KeyError, match="Did you mean 'mel'"):
        row["mels"]


def test_a_store_pickles_small_and_whole(store):
    view = store.filter(speaker="1")
    assert len(pickle.dumps(view)) < 15_000
    assert contents(pickle.loads(pickle.dumps(view))) == contents(view)


def test_filters(store):
    rows = store.table.to_pylist()

    def where(condition):
        expected = [row["id"] for row in rows if condition(row)]
        assert 0 < len(expected) < len(rows)
        return expected

    assert store.filter(min_seconds=0.2, max_seconds=0.4).ids == where(
        lambda r: 0.2 <= r["seconds"] <= 0.4
    )
    assert store.filter(speaker=[1, 3]).ids == where(lambda r: r["speaker"] in "13")
    assert len(store.filter(max_seconds=None)) == 90
    assert not store[:0].filter(pc.field("mel_length") < 20, speaker="1", max_seconds=1)
    short = where(lambda r: r["mel_length"] < 20)
    assert store.filter(pc.field("mel_length") < 20).ids == short
    assert store.filter(lambda row: len(row["mel"]) < 20).ids == short
    assert store.filter(store.table["mel_length"].to_numpy() < 20).ids == short
    nested = store.filter(speaker="1").filter(max_mel_length=19)
    assert nested.ids == where(lambda r: r["speaker"] == "1" and r["mel_length"] < 20)
    assert nested.table["id"].to_pylist() == nested.ids
    assert nested.stats["pitch"] == store.stats["pitch"]
    for arguments, message in [
        ({"max_tokens": 3}, "Did you mean 'max_tokens_length'"),
        ({"speeker": "1"}, "Did you mean 'speaker'"),
        ({"min_seconds": "long"}, "holds numbers"),
    ]:
        with pytest.raises(voxmill.UsageError, match=message):
            store.filter(**arguments)


def test_select_and_the_corpuss_own_splits(store):
    assert store.select(["u09", "u02", 5]).ids == ["u09", "u02", "u05"]
    assert store.select(store.table["id"][:2]).ids == ["u00", "u01"]
    assert {name: view.ids for name, view in store.splits.items()} == {
        "train": store.ids[:80],
        "valid": store.ids[80:],
    }
    with pytest.raises(voxmill.UsageError, match="no utterance 'u00'"):
        store.splits["valid"].select(["u00"])
    with pytest.raises(voxmill.UsageError, match="For a mask"):
        store.select([True, False])
    with pytest.raises(voxmill.UsageError, match="twice"):
        store.select(["u01", "u01"])


def test_a_split_is_a_partition_that_stays_as_the_corpus_grows(store):
    store = store.splits["train"]
    parts = store.split(valid=0.2, test=0.1, seed=3)
    assert sorted(name for part in parts for name in part.ids) == store.ids
    for small, large in zip(store[::2].split(valid=0.2, test=0.1, seed=3), parts, strict=True):
        assert set(small.ids) == set(large.ids) & set(store.ids[::2])
    assert store.split(valid=0.2, seed=4)[1].ids != parts[1].ids
    assert np.mean([len(store.split(valid=0.2, seed=n)[1]) for n in range(100)]) == pytest.approx(
        16, abs=1.5
    )


def test_parts_have_their_fractions_also_when_split_again(store):
    at_once = [store.split(valid=0.5, test=0.3, seed=n)[2] for n in range(100)]
    in_turn = [store.split(valid=0.5, seed=n)[0].split(test=0.4, seed=n)[1] for n in range(100)]
    assert np.mean([len(part) for part in at_once]) == pytest.approx(24, abs=1.5)
    assert np.mean([len(part) for part in in_turn]) == pytest.approx(16, abs=1.5)
    with pytest.raises(voxmill.UsageError, match="Leave train out"):
        store.split(train=0.8, valid=0.1)


def test_a_split_by_speaker_keeps_each_speaker_whole(store):
    train, valid = store.split(valid=0.4, by="speaker", seed=1)
    first, second = ({row["speaker"] for row in part} for part in (train, valid))
    assert first.isdisjoint(second)
    assert (len(train), len(valid)) == (16 * len(first), 16 * len(second))
    with pytest.warns(UserWarning, match="No id fell to the part 'valid'"):
        store.split(valid=1e-9)
    with pytest.raises(voxmill.UsageError, match="fraction"):
        store.split(valid=100)


def test_files_and_rows_carry_their_checksums(own):
    paths = list(own.path.rglob("*.arrow"))
    assert len(paths) == 11
    for path in paths:
        assert xxhash.xxh3_128_hexdigest(path.read_bytes()) == path.stem
    for path in own.path.glob("features/*/*.arrow"):
        table = pa.ipc.open_file(path).read_all()
        dtype = np.int32 if "int32" in str(table["values"].type) else np.float32
        for row in table.to_pylist():
            assert xxhash.xxh3_64_intdigest(np.array(row["values"], dtype)) == row["checksum"]


@pytest.mark.parametrize("fault", ["missing", "cut"])
@pytest.mark.parametrize("pattern", ["features/*/*.arrow", "tables/*.arrow"])
def test_a_missing_or_cut_file_is_noticed_and_repaired(corpus, own, pattern, fault):
    expected, is_shard = contents(own), pattern.startswith("features")
    read = contents if is_shard else len  # a table is checked on opening
    for path in sorted(own.path.glob(pattern)):
        data = path.read_bytes()
        path.unlink()
        if fault == "cut":
            path.write_bytes(data[: len(data) // 2])
        if is_shard:  # which opening does not touch
            assert len(voxmill.open(own.path)) == len(own)
        with pytest.raises(voxmill.DataError, match=f"{path.name} is damaged"):
            read(voxmill.open(own.path))
        voxmill.prepare(corpus, own.path, "fastpitch")
        assert contents(voxmill.open(own.path)) == expected


def test_shards_that_were_never_committed_must_match_their_checksums(corpus, own):
    expected = contents(own)
    (own.path / "manifest.json").unlink()
    path = max(own.path.glob("features/*/*.arrow"), key=lambda path: path.stat().st_size)
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data[:20000] + bytes(4096) + data[24096:])
    assert contents(voxmill.prepare(corpus, own.path, "fastpitch")) == expected


def test_a_damaged_manifest_is_repaired_and_a_newer_one_is_left_alone(corpus, own):
    path = own.path / "manifest.json"
    manifest = json.loads(path.read_text())
    assert manifest["format"] == 2
    path.write_text("{")
    with pytest.raises(voxmill.DataError, match="damaged"):
        voxmill.open(own.path)
    assert len(voxmill.prepare(corpus, own.path, "fastpitch")) == 12
    path.write_text(newer := json.dumps({"format": 3}))
    for action in (voxmill.open, lambda store: voxmill.prepare(corpus, store, "fastpitch")):
        with pytest.raises(voxmill.VoxmillError, match=r"format 2.*Upgrade"):
            action(own.path)
    assert path.read_text() == newer


def test_opening_something_else_says_what_to_do(corpus):
    for path, message in [(corpus, "is not a voxmill store"), (corpus / "x", "does not exist")]:
        with pytest.raises(voxmill.UsageError, match=message):
            voxmill.open(path)


def test_ids_and_paths_in_any_script_survive(tmp_path):
    corpus = tmp_path / "语料 [1]"
    lines = make_corpus(corpus, 2, prefix="ɛ名 %")
    write_list(corpus, [lines[0], "ɛ名 %001|Ɔdɔ <b>straße</b>"])
    store = voxmill.open(voxmill.prepare(corpus, tmp_path / "店 [*].store", "fastpitch").path)
    assert store["ɛ名 %001"]["text"] == "Ɔdɔ <b>straße</b>"
    assert next(iter(voxmill.Loader(store, 2, shuffle=False)))["id"] == ["ɛ名 %000", "ɛ名 %001"]


@given(st.integers(0, 1000), st.lists(st.integers(1, 29), max_size=6, unique=True))
def test_statistics_do_not_depend_on_how_rows_were_grouped(seed, cuts):
    random = np.random.default_rng(seed)
    rows = [
        random.normal(3, 10.0 ** random.integers(-6, 6), (n, 3)).astype("f4") for n in range(1, 31)
    ]

    def summarise(group):
        lengths = np.array([len(rows[n]) for n in group])
        return measure(np.concatenate([rows[n] for n in group]), lengths, skip_zeros=False)

    whole = summarise(range(30)).statistics((3,), 0)
    parts = merge([summarise(group) for group in np.split(random.permutation(30), sorted(cuts))])
    np.testing.assert_equal(vars(parts.statistics((3,), 0)), vars(whole))


def test_an_unpickled_store_and_its_rows_display_with_no_other_import(store, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(store[:2]))
    script = """
import pickle, sys
store = pickle.load(open(sys.argv[1], "rb"))
assert "voxmill._audit" not in sys.modules
print("<iframe" in store._repr_html_(), "<iframe" in store[0]._repr_html_())
"""
    assert python("-c", script, tmp_path / "pickled").stdout == "True True\n"
