"""Lhotse and Hugging Face datasets read our exports, and we read what they write."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, make_corpus, shared
from voxmill._exchange.exporting import export_with_advice

pytestmark = pytest.mark.heavy


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    """Offline for one test. The environment would be read at import, and hold for all others."""
    import datasets
    import huggingface_hub.constants

    for settings in (datasets.config, huggingface_hub.constants):
        monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


@pytest.fixture
def without_torchcodec(monkeypatch, datasets):
    """Its wheel needs a CUDA build of torch. `datasets` imports it even to keep a clip's path."""
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", SimpleNamespace(AudioEncoder=None))


@pytest.mark.parametrize(
    ("corpus", "recipe"),
    [
        ("librispeech", "kaldi-fbank"),
        ("kaldi/segments", "kaldi-fbank"),
        ("commonvoice/tw", "kaldi-fbank"),
        ("webdataset/flac_json", "fastpitch"),
        ("german", "tacotron2"),
    ],
)
def test_lhotse_validates_an_export_and_loads_the_stores_numbers(tmp_path, corpus, recipe):
    import lhotse
    from lhotse.dataset import K2SpeechRecognitionDataset

    store = voxmill.prepare(shared(f"corpora/{corpus}"), tmp_path / "store", recipe)
    voxmill.export(store, tmp_path / "out", "lhotse")
    cuts = lhotse.CutSet.from_file(tmp_path / "out/cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts)
    for cut, row in zip(cuts, store, strict=True):
        said, features = cut.supervisions[0], cut.load_features()
        assert (cut.id, said.text, said.speaker) == (row["id"], row["text"], row["speaker"])
        assert_close(cut.features.load(), row["mel"])
        assert len(row["mel"]) - len(features) in (0, recipe != "kaldi-fbank")
        assert_close(features, row["mel"][: len(features)])
        if recipe == "kaldi-fbank":  # the audio is what they were made from
            again = store.recipe.extract(cut.load_audio()[0], cut.sampling_rate)["mel"]
            assert_close(again, row["mel"][: len(again)], 1e-4)
        else:
            assert_close(cut.load_tokens(), row["tokens"])
    batch = K2SpeechRecognitionDataset()[cuts]
    assert sorted(batch["supervisions"]["text"]) == sorted(store.table["text"].to_pylist())


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_loads_a_parquet_export(tmp_path, monkeypatch, datasets, store, streaming, form):
    monkeypatch.setattr(datasets.config, "TORCHCODEC_AVAILABLE", False)
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", None)
    voxmill.export(store, tmp_path / "out", "parquet")
    loaded = datasets.load_dataset("parquet", data_dir=str(tmp_path / "out"), streaming=streaming)
    assert loaded["train"].features["audio"] == datasets.Audio(sampling_rate=22050, decode=False)
    for found, row in zip(loaded["train"].with_format(form), store, strict=True):
        for name in ("id", "text", "speaker", "split"):
            assert found[name] == row[name]
        for name in ("mel", "pitch", "tokens"):
            assert_close(np.asarray(found[name]).astype(row[name].dtype), row[name])
        assert soundfile.info(io.BytesIO(found["audio"]["bytes"])).frames == row["samples"]


def test_the_lines_that_a_parquet_export_prints_run(tmp_path, datasets, awkward):
    _, advice = export_with_advice(awkward, tmp_path / "out", "parquet", progress=False)
    exec("\n".join(advice.splitlines()[1::2]), names := {"datasets": datasets})
    assert names["rows"].features["audio_clip"] == datasets.Audio(sampling_rate=22050)
    found = {split: list(rows["id"]) for split, rows in names["splits"].items()}
    assert found == {split: list(part.ids) for split, part in awkward.splits.items()}


def test_a_dataset_of_hugging_faces_own_is_a_corpus(tmp_path, datasets):
    lines = [line.split("|") for line in make_corpus(tmp_path / "corpus", 4)]
    paths = [tmp_path / f"corpus/wavs/{name}.wav" for name, _ in lines]
    audio = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    rows = datasets.Dataset.from_dict({"audio": audio, "sentence": [text for _, text in lines]})
    rows = rows.cast_column("audio", datasets.Audio())
    rows.to_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    for at, corpus in enumerate([rows, tmp_path / "hub"]):
        store = voxmill.prepare(corpus, tmp_path / f"store{at}", "fastpitch")
        assert [[row["id"], row["text"]] for row in store] == lines
        assert store.table["samples"].to_pylist() == [soundfile.info(p).frames for p in paths]


@pytest.mark.usefixtures("without_torchcodec")
@pytest.mark.parametrize("by_builder", [False, True])
def test_datasets_loads_each_split_of_a_folder(tmp_path, datasets, awkward, by_builder):
    voxmill.export(awkward, out := tmp_path / "my_test_set", "audiofolder")
    source = {"path": "audiofolder", "data_dir": str(out)} if by_builder else {"path": str(out)}
    loaded = datasets.load_dataset(**source, cache_dir=tmp_path / "cache")
    splits = {"train": "train", "validation": "dev", "test": "test", "other": "invalidated"}
    if by_builder:  # which knows three names, and reads no README.md
        del splits["other"]
    assert list(loaded) == list(splits)
    for name, rows in loaded.items():
        assert isinstance(rows.features["audio"], datasets.Audio)
        undecoded = rows.cast_column("audio", datasets.Audio(decode=False))
        for found, row in zip(undecoded, awkward.splits[splits[name]], strict=True):
            for column in ("id", "text", "speaker", "speaker_id", "split", "score", "language"):
                assert found[column] == row[column]
            data = found["audio"]["bytes"] or Path(found["audio"]["path"]).read_bytes()
            samples, _ = soundfile.read(io.BytesIO(data), dtype="float32")
            assert_close(samples, row["audio"], 0.5 / 32768)


@pytest.mark.usefixtures("without_torchcodec")
def test_no_split_or_column_misleads_audiofolder(tmp_path, datasets):
    make_corpus(tmp_path, 3)
    rows = [
        {"id": f"u{n}", "audio": tmp_path / f"wavs/clip00{n}.wav", "text": "mill", "split": split}
        | {"source_file_name": "gone.mp3", "note": "kept" if n else None}
        for n, split in enumerate(["train_nodev", "train_dev", "eval"])
    ]
    store = voxmill.prepare(rows, tmp_path / "store", "audio")
    voxmill.export(store, tmp_path / "out", "audiofolder")
    loaded = datasets.load_dataset(
        "audiofolder", data_dir=str(tmp_path / "out"), cache_dir=tmp_path / "cache"
    )
    ids = {name: list(part["id"]) for name, part in loaded.items()}
    assert ids == {"train": ["u0"], "validation": ["u1"], "test": ["u2"]}
    assert list(loaded["test"]["source_file_name_"]) == ["gone.mp3"]
