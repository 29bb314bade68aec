"""Corpora given in Python: rows, Hugging Face datasets, and a store's own table."""

import shutil
import tarfile

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import soundfile
from clip_samples import CLIPS, RATE, cell, encoded, heard, lengths_by_id, listed, prepare

from support import write_list, write_manifest
from voxmill import UsageError
from voxmill._audio.clips import CLIP_COLUMNS, ClipReader, clips_of
from voxmill._corpus import read_corpus


def test_clips_that_share_a_name_are_all_kept(tmp_path):
    rows = [{"audio": cell(n, "audio.flac")} for n in range(3)]
    assert list(prepare(rows, tmp_path / "s", strict=True).ids) == ["audio", "audio:2", "audio:3"]


def test_a_row_that_was_rejected_as_a_duplicate_never_had_that_id(tmp_path):
    rows = [{"audio": cell(n), "text": f"clip {n}"} for n in range(6)]
    stated = [row | {"id": name} for row, name in zip(rows, "abcdea", strict=True)]
    assert len(prepare(stated, tmp_path / "s")) == 5
    assert list(prepare(rows, tmp_path / "s", strict=True).ids) == [*"abcde", "5"]


def test_samples_keep_their_channels_if_the_recipe_picks_one():
    rows = [{"audio": (np.stack([CLIPS[0], -CLIPS[0]], 1), RATE)}]
    corpus = read_corpus(rows, channel=1)
    clip = next(clips_of(corpus.table))._replace(channel=1)
    assert np.array_equal(ClipReader(corpus.root).decode(clip)[0], -CLIPS[0])


@pytest.mark.heavy
@pytest.mark.parametrize("framework", ["torch", "numpy", "jax", "tensorflow"])
def test_tensors_are_values(framework):
    import datasets

    rows = [
        {"audio": {"array": CLIPS[n].tolist(), "sampling_rate": RATE}, "speaker": n, "text": "hi"}
        for n in range(2)
    ]
    made = datasets.Dataset.from_list(rows)
    formatted = made.with_format(framework)
    for corpus in (formatted, list(formatted), made.to_iterable_dataset().with_format(framework)):
        assert listed(corpus, "speaker", "speaker_id", "text") == [("0", 0, "hi"), ("1", 1, "hi")]
        assert heard(corpus) == [0, 1]


@pytest.fixture
def saved(tmp_path):
    import datasets

    rows = [{"audio": cell(n), "other": cell(23 - n), "text": str(n)} for n in range(12)]
    made = datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))
    made.save_to_disk(tmp_path / "d", num_shards=3)
    return datasets.load_from_disk(tmp_path / "d")


@pytest.mark.heavy
def test_a_dataset_on_disk_is_read_where_it_lies(saved):
    import datasets

    swapped = saved.rename_columns({"audio": "was"}).rename_column("other", "audio")
    views = [
        saved,
        saved.select(range(3, 11)).select(range(2, 7)),
        saved.shuffle(seed=0).filter(lambda row: row["text"] != "4"),
        saved.remove_columns("other").add_column("score", list(range(12))),
        saved.select_columns(["text", "audio"]).rename_column("audio", "speech"),
        saved.map(lambda row: {"audio": row["other"]}),
        swapped,
        datasets.concatenate_datasets([saved.select([7, 1]), saved.select(range(5, 9))]),
        datasets.concatenate_datasets(
            [saved.select_columns("text"), saved.select_columns("audio")], axis=1
        ),
    ]
    numbers = {cell(n)["bytes"]: n for n in range(24)}
    for view in views:
        rows = list(view)
        assert heard(view) == [numbers[(r.get("audio") or r["speech"])["bytes"]] for r in rows]
        assert listed(view, "id", "text") == [(str(n), r["text"]) for n, r in enumerate(rows)]
        assert not read_corpus(view.cast_column("text", datasets.Value("string"))).holds_audio
        assert not read_corpus(view).holds_audio


@pytest.mark.heavy
def test_a_dataset_whose_files_have_gone_or_that_has_a_transform_is_copied(saved, tmp_path):
    import datasets

    def swap(batch):
        return {"audio": batch["other"], "text": [f"not {text}" for text in batch["text"]]}

    changed = saved.cast_column("audio", datasets.Audio()).with_transform(swap)
    assert (heard(changed)[0], listed(changed, "text")[0]) == (23, ("not 0",))
    shutil.rmtree(tmp_path / "d")
    saved.select(range(11, -1, -1)).with_format(None).flatten_indices(
        keep_in_memory=True
    ).save_to_disk(tmp_path / "e", num_shards=3)
    (tmp_path / "e").rename(tmp_path / "d")
    assert heard(saved) == list(range(12))


@pytest.mark.heavy
def test_a_dataset_keeps_its_ids_and_is_read_only_once(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("voxmill._preparation.sources._SETTLED_NANOSECONDS", 0)
    before = lengths_by_id(prepare(list(saved.remove_columns("other")), tmp_path / "s"))
    assert lengths_by_id(prepare(saved, tmp_path / "s")) == before
    monkeypatch.delattr(ClipReader, "fetch")
    assert lengths_by_id(prepare(saved.shuffle(seed=1), tmp_path / "s")) == before


def mixed_corpus(folder):
    """Write lists whose clips are whole files, segments, channels, members, cells and commands."""
    for name in ("kaldi", "wavs"):
        (folder / name).mkdir(parents=True)
    call = np.stack([np.concatenate(CLIPS[:2]), np.concatenate(CLIPS[1::-1])], 1)
    (folder / "wavs/call.flac").write_bytes(encoded(call))
    (folder / "wavs/007.wav").write_bytes(encoded(CLIPS[2], "WAV"))
    (folder / "wavs/007.txt").write_text("In a shard.")
    (folder / "a.ark").write_bytes(b"d " + encoded(CLIPS[3], "WAV"))
    sources = [
        "a sox wavs/call.flac -t wav -r 8k - remix 2 |",
        "b wavs/call.flac",
        "c cat wavs/call.flac | tee /dev/null |",
        "d a.ark:2",
    ]
    write_list(folder / "kaldi", sources, "wav.scp")
    write_list(folder / "kaldi", [f"u{key} {key} 0.05 0.25" for key in "abcd"], "segments")
    write_list(folder / "kaldi", ["ua zoe", "ub ann", "uc zoe", "ud 7"], "utt2spk")
    entry = {"audio_filepath": "wavs/call.flac", "channel": "B", "speaker": "bo", "snr": 2.5}
    texts = {"text": "Dr. Ash, 2", "normalized_text": "Doctor Ash, two"}
    write_manifest(folder / "test.json", [entry | texts])
    with tarfile.open(folder / "train.tar", "w") as archive:
        for name in ("007.wav", "007.txt"):
            archive.add(folder / "wavs" / name, name)
    rows = [{"audio": cell(4), "start": 3.0, "end": 3.29, "speaker": "cy"}]
    pq.write_table(pyarrow.Table.from_pylist(rows), folder / "dev.parquet")
    return [folder / name for name in ("test.json", "kaldi", "train.tar", "dev.parquet")]


def through_parquet(table, folder):
    pq.write_table(table, folder / "table.parquet")
    return folder / "table.parquet"


def through_csv(table, folder):
    pyarrow.csv.write_csv(table, folder / "table.csv")
    return folder / "table.csv"


def through_pandas(table, folder):
    return table.to_pandas()


def through_pandas_csv(table, folder):
    table.to_pandas().to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


@pytest.mark.parametrize(
    "trip",
    [
        lambda table, folder: table,
        through_parquet,
        through_csv,
        pytest.param(through_pandas, marks=pytest.mark.heavy),
        pytest.param(through_pandas_csv, marks=pytest.mark.heavy),
    ],
)
def test_a_stores_table_is_a_corpus(tmp_path, monkeypatch, trip):
    paths = mixed_corpus(tmp_path / "it's here")
    (elsewhere := tmp_path / "lists").mkdir()
    monkeypatch.chdir(paths[0].parent)
    first = prepare([path.name for path in paths], tmp_path / "a", run_commands=True, strict=True)
    monkeypatch.chdir(elsewhere)
    table = first.table.filter(pc.field("id") != "ub")
    corpus = trip(table, elsewhere)
    has_root = isinstance(corpus, pyarrow.Table) or trip is through_parquet
    options = {} if has_root else {"root": paths[0].parent}
    second = prepare(corpus, tmp_path / "b", run_commands=True, strict=True, **options)
    assert sorted(second.table.column_names) == sorted(table.column_names)
    for name in ("id", "text", "raw_text", "speaker", "speaker_id", "split", *CLIP_COLUMNS.names):
        assert second.table[name] == table[name]
    assert all(np.array_equal(row["mel"], first[row["id"]]["mel"]) for row in second)
    (rejected,) = prepare(corpus, tmp_path / "c", **options).rejected
    assert (rejected["id"], "--run-commands" in rejected["reason"]) == ("uc", True)


@pytest.fixture
def twins(tmp_path):
    """Two stores whose corpora have the same paths and texts. The second's clips are longer."""
    stores = []
    for times, name in enumerate("ab", 1):
        (tmp_path / name).mkdir()
        for n in range(2):
            soundfile.write(tmp_path / name / f"{n}.wav", np.tile(CLIPS[n], 9 * times), RATE)
        lines = ["file_name,text", "0.wav,One.", "1.wav,Two."]
        stores.append(prepare(write_list(tmp_path / name, lines, "l.csv"), tmp_path / f"{name}.s"))
    return stores


def test_several_tables_keep_their_own_audio_and_speakers(twins, tmp_path):
    both = prepare([store.table for store in twins], tmp_path / "s", strict=True)
    assert list(both.ids) == ["a/0.wav", "a/1.wav", "b/0.wav", "b/1.wav"]
    assert both.table["speaker_id"].to_pylist() == [0, 0, 1, 1]
    for row, own in zip(both, [*twins[0], *twins[1]], strict=True):
        assert np.array_equal(row["mel"], own["mel"])


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 3]], ids=["whole", "disjoint"])
def test_stores_tables_that_were_concatenated_are_refused(twins, tmp_path, rows):
    table = pyarrow.concat_tables([store.table for store in twins]).take(rows)
    pq.write_table(table, tmp_path / "t.parquet")
    for corpus in (table, tmp_path / "t.parquet"):
        with pytest.raises(UsageError, match="Give the tables apart"):
            read_corpus(corpus)
        assert len(read_corpus(corpus, root=tmp_path / "a").table) == len(rows)


@pytest.mark.heavy
def test_a_dataset_whose_audio_is_a_column_of_paths(tmp_path):
    import datasets

    (clip := tmp_path / "clips/a.flac").parent.mkdir()
    clip.write_bytes(encoded(CLIPS[0]))
    dataset = datasets.Dataset.from_list([{"audio": str(clip), "text": "So."}])
    dataset.save_to_disk(tmp_path / "saved")
    for number, each in enumerate([dataset, datasets.load_from_disk(tmp_path / "saved")]):
        assert prepare(each, tmp_path / f"{number}.store").ids == ["a"]
