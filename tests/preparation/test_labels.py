"""The kind `label`, and the table of classes that a store keeps."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import add_clip, contents, voice, write_list


def labelled(**settings):
    own = {"kind": "label", "column": "emotion"} | settings
    return voxmill.recipe("kaldi-fbank", {f"features.label.{k}": v for k, v in own.items()})


@pytest.fixture
def prepare(tmp_path):
    """Prepare a corpus with no transcripts, whose rows have these emotions."""

    def run(emotions, recipe=None, store="store", splits=None, order=None, **options):
        lines = []
        for n, emotion in enumerate(emotions):
            add_clip(tmp_path / "corpus", f"c{n}", n, 2000)
            lines.append(f"wavs/c{n}.wav|{emotion}|{splits[n] if splits else 'train'}")
        lines = ["audio|emotion|split", *(order or list)(lines)]
        listing = write_list(tmp_path / "corpus", lines)
        return voxmill.prepare(listing, tmp_path / store, recipe or labelled(), **options)

    return run


def classes(store):
    table = store.recipe.labels["label"]
    assert list(table.values()) == list(range(len(table)))
    return list(table)


def ids(store):
    return [row["label"] for row in store]


def test_classes_are_sorted_whatever_the_order_jobs_or_parts(prepare, tmp_path, cli):
    emotions = ["sad", "calm", "sad", "angry", "calm"]
    store = prepare(emotions, jobs=1)
    assert (classes(store), ids(store)) == (["angry", "calm", "sad"], [2, 1, 2, 0, 1])
    labelled().save(tmp_path / "open.toml")
    call = ["prepare", tmp_path / "corpus", tmp_path / "parts", "--recipe", tmp_path / "open.toml"]
    for part in (["--part=2/2"], ["--part=1/2"]):
        cli(*call, *part)
    assert cli(*call, "--json").json["computed"] == {"mel": 0, "label": 5}
    assert contents(voxmill.open(tmp_path / "parts")) == contents(store)
    assert ids(prepare(emotions, store="other", order=reversed, jobs=3)) == ids(store)[::-1]


def test_the_table_only_grows_and_survives_other_recipes(prepare, tmp_path):
    assert classes(prepare(["sad", "calm"])) == ["calm", "sad"]
    prepare(["sad", "calm"], "kaldi-fbank")
    assert ids(prepare(["sad", "calm"], labelled(classes=["sad", "x", "calm"]))) == [0, 2]
    voxmill.clean(tmp_path / "store")
    grown = prepare(["sad", "happy", "angry"])
    assert (classes(grown), ids(grown)) == (["calm", "sad", "angry", "happy"], [1, 3, 2])
    (tmp_path / "store" / "manifest.json").write_text("{")
    assert classes(prepare(["happy"])) == classes(grown)


def test_a_saved_table_is_fixed_and_its_advice_works(prepare, tmp_path):
    prepare(["sad", "calm"]).recipe.save(tmp_path / "saved.toml")
    saved = voxmill.recipe(tmp_path / "saved.toml")
    other = prepare(["Sad", "bored", " "], saved, "other")
    assert (classes(other), ids(other)) == (["calm", "sad"], [1])
    bored, empty = (each["reason"] for each in other.rejected)
    assert "line 3: its emotion is 'bored'" in bored
    assert "('calm', 'sad')" in bored
    assert "at the end of features.label.classes" in bored
    assert "line 4: its emotion is empty" in empty
    longer = voxmill.recipe(saved, {"features.label.classes": '["calm", "sad", "bored"]'})
    assert ids(prepare(["Sad", "bored", " "], longer, "other", strict=True, exclude=["c2"])) == [
        1,
        2,
    ]


def test_held_out_rows_and_bad_clips_teach_no_class(prepare, tmp_path):
    emotions, splits = ["sad", "angry", "calm", "sad"], ["train", "dev", "train", "test"]
    store = prepare(emotions, splits=splits)
    assert (classes(store), store.ids) == (["calm", "sad"], ["c0", "c2", "c3"])
    assert "line 3: its emotion is 'angry', a class that no train" in store.rejected[0]["reason"]
    store = prepare(emotions, labelled(learn_from="all"), "all", splits)
    assert (classes(store), ids(store)) == (["calm", "sad", "angry"], [1, 2, 0, 1])
    assert classes(prepare(emotions, store="test", splits=["test"] * 4)) == ["angry", "calm", "sad"]
    (tmp_path / "corpus" / "wavs" / "c1.wav").write_bytes(b"RIFF")
    broken = voxmill.prepare(tmp_path / "corpus", tmp_path / "broken", labelled(learn_from="all"))
    assert classes(broken) == ["calm", "sad"]


@pytest.mark.parametrize(
    ("cells", "settings", "names", "numbers"),
    [
        (["10", "9", "-1", "9.0", "NA"], {}, ["-1", "9", "10"], [2, 1, 0, 1]),
        (["2", "1"], {"classes": [2, 1, 0]}, ["2", "1", "0"], [0, 1]),
        (["Happy", "happy ", "happy", "Sad"], {}, ["Sad", "happy"], [1, 1, 1, 0]),
        (["tre\u0300s  gai", "très gai"], {}, ["très gai"], [0, 0]),
        (["Happy", "happy"], {"match_case": True}, ["Happy", "happy"], [0, 1]),
        (["Am", "AM"], {"classes": ["Am", "AM"]}, ["Am", "AM"], [0, 1]),
        (["m", "M", "f", "m"], {"match_case": False}, ["f", "m"], [1, 1, 0, 1]),
        (["none", "NA", "car"], {}, ["NA", "car", "none"], [2, 0, 1]),
    ],
)
def test_labels_as_people_type_them(prepare, tmp_path, cells, settings, names, numbers):
    store = prepare(cells, labelled(**settings))
    assert (classes(store), ids(store)) == (names, numbers)
    store.recipe.save(tmp_path / "saved.toml")
    assert voxmill.recipe(tmp_path / "saved.toml").labels == store.recipe.labels


def test_what_is_refused(prepare, tmp_path):
    with pytest.raises(voxmill.DataError, match=r"'AM' and 'Am'.*match_case"):
        prepare(["Am", "AM"])
    assert prepare(["Am", "AM"], labelled(classes=["Am", "C"]), "fixed").ids == ["c0"]
    with pytest.raises(voxmill.UsageError, match=r"line 2 has no such.*mean 'emotion'.*--join"):
        prepare(["sad"], labelled(column="Emotions"), "never")
    assert not (tmp_path / "never").exists()
    with pytest.raises(voxmill.DataError, match=r"emotion is empty(.|\n)*None is usable"):
        prepare(["", ""])
    for settings in ({"classes": ["a", "a "]}, {"classes": []}, {"column": "audio_file"}):
        with pytest.raises(voxmill.UsageError, match=rf"features\.label\.{next(iter(settings))}"):
            labelled(**settings)


def test_speakers_are_classes_under_the_names_that_the_store_gives_them(tmp_path):
    for n, name in enumerate(("a", "b")):
        add_clip(tmp_path / name, f"c{n}", n)
    rows = [{"audio": (voice(n, 2000), 22050), "speaker": s} for n, s in enumerate(["ann", "Ann"])]
    recipe = labelled(column="speaker")
    assert classes(voxmill.prepare(rows, tmp_path / "named", recipe)) == ["Ann", "ann"]
    store = voxmill.prepare([tmp_path / "a", tmp_path / "b"], tmp_path / "unnamed", recipe)
    assert classes(store) == [row["speaker"] for row in store] == ["default", "default-b"]
    assert ids(store) == [0, 1]


def test_folders_are_classes(tmp_path, caplog):
    for n, name in enumerate(("dog", "cat", "dog")):
        (tmp_path / "c" / name).mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "c" / name / f"{n}.wav", voice(n, 2000), 22050)
    with pytest.raises(voxmill.UsageError, match=r"features\.label\.column=folder"):
        voxmill.prepare(tmp_path / "c", tmp_path / "s", labelled())
    for corpus in (tmp_path / "c", [tmp_path / "c" / "dog", tmp_path / "c" / "cat"]):
        store = voxmill.prepare(corpus, tmp_path / "s", labelled(column="folder"))
        assert (classes(store), [store[n]["label"] for n in "012"]) == (["cat", "dog"], [1, 0, 1])
    assert "only one class" not in caplog.text
    voxmill.prepare(tmp_path / "c" / "dog", tmp_path / "dogs", labelled(column="folder"))
    assert "only one class" in caplog.text


def class_table(path, names, numbers):
    """Write a Parquet file with the note that `datasets` leaves for a ClassLabel."""
    audio = []
    for number in range(len(numbers)):
        soundfile.write(file := io.BytesIO(), voice(number, 2000), 22050, format="WAV")
        audio.append({"bytes": file.getvalue(), "path": f"{path.stem}{number}.wav"})
    note = {"info": {"features": {"emotion": {"_type": "ClassLabel", "names": names}}}}
    table = pa.table(
        {"audio": audio, "emotion": numbers}, metadata={"huggingface": json.dumps(note)}
    )
    pq.write_table(table, path)
    return path


def test_tables_that_number_their_classes_differently_go_by_the_names(tmp_path):
    first = class_table(tmp_path / "a.parquet", ["sad", "calm"], [0, 1])
    second = class_table(tmp_path / "b.parquet", ["calm", "angry"], [0, 1])
    store = voxmill.prepare([first, second], tmp_path / "store", labelled())
    assert [classes(store)[n] for n in ids(store)] == ["sad", "calm", "calm", "angry"]
    corrections = [{"id": "a0", "emotion": "1"}, {"id": "a1", "emotion": "bored"}]
    store = voxmill.prepare(first, tmp_path / "joined", labelled(), join=corrections)
    assert (classes(store), ids(store)) == (["sad", "calm", "bored"], [1, 2])


@pytest.mark.heavy
def test_a_class_label_keeps_its_ids_and_names(tmp_path):
    import datasets

    for n in range(4):
        add_clip(tmp_path, f"c{n}", n, 2000)
    columns = {"audio": sorted(map(str, tmp_path.glob("wavs/*"))), "emotion": [2, 0, -1, 2]}
    made = datasets.Dataset.from_dict(columns)
    made = made.cast_column("emotion", datasets.ClassLabel(names=["sad", "unused", "calm"]))
    made.save_to_disk(tmp_path / "saved")
    made.to_parquet(tmp_path / "made.parquet")
    for n, corpus in enumerate([made, tmp_path / "saved", tmp_path / "made.parquet"]):
        store = voxmill.prepare(corpus, tmp_path / f"store{n}", labelled())
        assert (classes(store), ids(store)) == (["sad", "unused", "calm"], [2, 0, 2])
        assert "its emotion is empty" in store.rejected[0]["reason"]
    assert ids(voxmill.prepare(store.table, tmp_path / "again", store.recipe)) == [2, 0, 2]
