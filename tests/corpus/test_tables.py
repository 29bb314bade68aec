"""Parquet files, and the folders that Hugging Face's `save_to_disk` writes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clip_samples import CLIPS, RATE, cell, encoded, heard, lengths_by_id, listed, prepare

import voxmill
from voxmill._store.manifest import read_manifest
from voxmill._store.writer import open_writer


def write(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows)
    if path.suffix == ".parquet":
        pq.write_table(table, path, **options)
    else:
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table, 5)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.arrow", {}),
        ("a.parquet", {}),
        ("a.parquet", {"row_group_size": 6}),
        ("a.parquet", {"write_statistics": False}),
    ],
)
def test_each_row_may_hold_its_audio_in_its_own_way(tmp_path, name, options):
    empty = dict.fromkeys(["bytes", "path", "array", "sampling_rate"])
    cells = [empty | {"path": f"{n}.flac"} for n in range(18)]
    (tmp_path / "wavs").mkdir()
    for n in range(18):
        (tmp_path / f"wavs/{n}.flac").write_bytes(encoded(CLIPS[n]))
    cells += [empty | cell(18), empty | cell(19, "0.flac"), None]
    cells += [empty | {"array": CLIPS[20].tolist(), "sampling_rate": RATE}]
    found = heard(write(tmp_path / name, [{"audio": each} for each in cells], **options))
    assert "its audio is empty" in found.pop(20)
    assert found == list(range(21))


@pytest.mark.parametrize("name", ["a.arrow", "a.parquet"])
def test_decoded_audio_keeps_its_channels(tmp_path, name):
    audio = {"array": [[0.0] * len(CLIPS[0]), CLIPS[0].tolist()], "sampling_rate": RATE}
    assert heard(write(tmp_path / name, [{"audio": audio, "channel": "B"}])) == [0]


def test_the_column_of_audio_is_the_one_so_named(tmp_path):
    assert heard(write(tmp_path / "a.parquet", [{"noise": cell(1), "audio": cell(0)}])) == [0]


def test_times_cut_a_whole_recording_and_not_a_clip_that_is_cut_already(tmp_path):
    whole = {"bytes": encoded(np.concatenate(CLIPS[:2])), "path": "talk.flac"}
    rows = [
        {"audio": whole, "start": 0, "end": 0.25},
        {"audio": whole, "start": 0.25, "end": 0.51},
        {"audio": cell(2, "two.flac"), "start": 61.5, "end": 61.77},
        {"audio": cell(3, "three.flac"), "start": 0.1, "end": 0.38},
        {"audio": cell(4, "four.flac"), "start": 7.0, "end": 9.0},
    ]
    for corpus in (rows, write(tmp_path / "a.parquet", rows)):
        *good, bad = heard(corpus)
        assert (good, "is past the end" in bad) == ([0, 1, 2, 3], True)
    assert listed(corpus, "id")[:3] == [("talk",), ("a.parquet:2",), ("two",)]


@pytest.mark.parametrize("kind", ["nameless", "one name", "names restart", "ids restart"])
@pytest.mark.parametrize("shard", ["{}-0000{}.parquet", "{}/000{}.parquet"])
def test_shards_lose_no_row_and_keep_their_ids(tmp_path, kind, shard):
    def add(split, part, first):
        names = {"one name": ["a.flac"] * 3, "names restart": ["0.flac", "1.flac", "2.flac"]}
        rows = [
            {"audio": cell(first + n, name), "text": f"clip {first + n}"}
            | ({"id": n} if kind == "ids restart" else {})
            for n, name in enumerate(names.get(kind, [None] * 3))
        ]
        write(tmp_path / "corpus" / shard.format(split, part), rows)

    add("train", 0, 0), add("train", 1, 3)
    before = lengths_by_id(prepare(tmp_path / "corpus", tmp_path / "s", strict=True))
    add("test", 0, 6), add("test", 1, 9)
    after = lengths_by_id(prepare(tmp_path / "corpus", tmp_path / "s", strict=True))
    assert sorted(after.values()) == [len(each) for each in CLIPS[:12]]
    assert after.items() >= before.items()


def test_column_chooses_the_audio_and_may_turn_times_off(tmp_path):
    rows = [{"audio": cell(0), "clean": cell(1)["bytes"], "start": 7.0, "end": 9.0}]
    for corpus in (rows, write(tmp_path / "a.parquet", rows), write(tmp_path / "a.arrow", rows)):
        assert heard(corpus, column=["audio=clean", "start=-", "end=-"]) == [1]


def dataset(numbers):
    import datasets

    columns = {
        "audio": [cell(n) for n in numbers],
        "sentence": [f"clip {n}" for n in numbers],
        "speaker": [n % 3 - 1 for n in numbers],
    }
    made = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))
    return made.cast_column("speaker", datasets.ClassLabel(names=["zoe", "ann"]))


@pytest.mark.heavy
def test_a_saved_dictionary_gives_its_splits_and_not_its_caches(tmp_path):
    import datasets

    parts = {"train": dataset(range(4)), "validation": dataset([4]), "noisy": dataset([5])}
    shards = dict.fromkeys(parts, 1) | {"train": 2}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "d", num_shards=shards)
    datasets.load_from_disk(tmp_path / "d").map(lambda row: {"sentence": "stale"})
    assert list(tmp_path.glob("d/train/cache-*.arrow"))
    assert heard(tmp_path / "d") == heard(tmp_path) == list(range(6))
    splits = ["train"] * 4 + ["valid", "noisy"]
    assert listed(tmp_path / "d", "text", "split") == [
        (f"clip {n}", split) for n, split in enumerate(splits)
    ]
    assert listed(tmp_path / "d/noisy", "text", "split") == [("clip 5", "noisy")]
    assert len(prepare(tmp_path / "d", tmp_path / "s", strict=True)) == 6
    (tmp_path / "d/train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(voxmill.DataError, match="data-00001-of-00002"):
        heard(tmp_path / "d")


@pytest.mark.heavy
def test_speakers_that_are_classes_have_their_names_and_numbers(tmp_path):
    made = dataset(range(3))
    renamed = made.rename_column("speaker", "label")
    assert listed(renamed, "speaker", column="speaker=label")[1:] == [("zoe",), ("ann",)]
    made.save_to_disk(tmp_path / "d")
    made.to_parquet(tmp_path / "a.parquet")
    for corpus in (made, tmp_path / "d", tmp_path / "a.parquet"):
        assert listed(corpus, "speaker", "speaker_id") == [
            ("default", None),
            ("zoe", 0),
            ("ann", 1),
        ]


def test_a_row_that_a_store_named_after_its_column_keeps_that_id(tmp_path):
    """Such a store has no table of clips, and gave these ids where shards share a name."""
    ids = ["a", "train/0.parquet/audio"]
    for n, split in enumerate(["test", "train"]):
        write(tmp_path / f"corpus/{split}/0.parquet", [{"audio": cell(n), "id": ids[n]}])
    prepare(tmp_path / "corpus", tmp_path / "s")
    manifest = read_manifest(tmp_path / "s")
    del manifest.tables["clips"]
    with open_writer(tmp_path / "s") as writer:
        writer.commit(manifest)
    for n, split in enumerate(["test", "train"]):
        write(tmp_path / f"corpus/{split}/0.parquet", [{"audio": cell(n, "a.flac")}])
    assert prepare(tmp_path / "corpus", tmp_path / "s").ids == ids
