import gzip
import json
import shutil

import kaldiio
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import add_clip, assert_close, files_of, voice, write_list
from voxmill._base.progress import Progress
from voxmill._exchange import parquet
from voxmill._exchange.exporting import FORMATS
from voxmill._exchange.writing import Export

AWKWARD = ["../../up", "two words", "a%20b", "/root", "日本\u3000語", "x|"]


def table(path):
    return [line.split(" ", 1) for line in path.read_text("utf-8").split("\n") if line]


@pytest.fixture
def segmented(tmp_path):
    folder = tmp_path / "a corpus"
    folder.mkdir()
    soundfile.write(folder / "long.flac", voice(0, 48000, 16000), 16000)
    soundfile.write(folder / "fast.wav", voice(1, 44100, 44100), 44100)
    write_list(folder, ["long long.flac", "fast fast.wav"], "wav.scp")
    write_list(folder, ["a long 1.5 3", "b long 0.25 1", "c fast 0.1 0.9"], "segments")
    write_list(folder, ["a one", "b two", "c three"], "text")
    return voxmill.prepare(folder, tmp_path / "store", "kaldi-fbank")


def test_kaldiio_reads_each_feature_by_index_and_in_sequence(tmp_path, store):
    voxmill.export(store, tmp_path, "kaldi")
    for stem, name in [("feats", "mel"), ("pitch", "pitch"), ("tokens", "tokens")]:
        indexed = kaldiio.load_scp(str(tmp_path / f"{stem}.scp"))
        in_order = dict(kaldiio.load_ark(str(tmp_path / f"{stem}.ark")))
        assert list(in_order) == list(indexed) == sorted(indexed)
        for row in store:
            key = f"{row['speaker']}-{row['id']}"  # since the ids do not sort by speaker
            np.testing.assert_array_equal(indexed[key], row[name])
            np.testing.assert_array_equal(in_order[key], row[name])
    pairs = table(tmp_path / "utt2spk")
    assert pairs == sorted(pairs) == sorted(pairs, key=lambda pair: pair[::-1])
    assert pairs == [[u, s] for s, own in table(tmp_path / "spk2utt") for u in own.split()]
    rate, samples = kaldiio.load_scp(str(tmp_path / "wav.scp"))["0-u00"]
    assert (rate, len(samples)) == (22050, store["u00"]["samples"])


@pytest.mark.parametrize("to", ["kaldi", "lhotse", "parquet"])
def test_an_export_is_a_corpus_of_the_same_utterances(tmp_path, segmented, to):
    voxmill.export(segmented, tmp_path / "out", to)
    again = voxmill.prepare(tmp_path / "out", tmp_path / "again", "kaldi-fbank")
    assert [(row["id"], row["text"]) for row in again] == [
        ("a", "one"),
        ("b", "two"),
        ("c", "three"),
    ]
    for name in "ab":
        assert_close(again[name]["mel"], segmented[name]["mel"][: len(again[name]["mel"])])
    assert abs(again.seconds - segmented.seconds) <= (0.075 if to == "lhotse" else 0)
    copied = [path.name for path in (tmp_path / "out").rglob("*.wav")]
    assert copied == ([] if to == "parquet" else ["c.wav"])  # which alone was resampled


def test_a_manifest_of_segments_names_files_of_just_those(tmp_path, segmented):
    store = voxmill.prepare(tmp_path / "a corpus", tmp_path / "other", "deepspeech")
    voxmill.export(store, tmp_path / "out", "deepspeech")
    entries = map(json.loads, (tmp_path / "out/manifest.json").read_text().splitlines())
    assert [soundfile.info(entry["key"]).duration for entry in entries] == [1.5, 0.75, 0.8]


@pytest.mark.parametrize("to", ["kaldi", "lhotse"])
def test_without_the_corpus_the_features_are_still_exported(tmp_path, segmented, to, caplog):
    shutil.rmtree(tmp_path / "a corpus")
    voxmill.export(segmented, tmp_path / "out", to)
    assert "The export has no audio, since the audio is no longer at" in caplog.text
    assert len(list((tmp_path / "out").rglob("*.npy"))) == 3 or table(tmp_path / "out/feats.scp")


@pytest.mark.parametrize("to", ["kaldi", "lhotse"])
def test_no_id_leaves_the_folder_or_breaks_a_table(tmp_path, to):
    add_clip(tmp_path, "a", 0)
    rows = [
        {"id": name, "audio": tmp_path / "wavs/a.wav", "text": "two\nlines"} for name in AWKWARD
    ]
    store, out = voxmill.prepare(rows, tmp_path / "store", "kaldi-fbank"), tmp_path / "a/b/c/out"
    before = set(tmp_path.rglob("*"))
    voxmill.export(store, out, to)
    assert all(p.is_relative_to(out) for p in set(tmp_path.rglob("*")) - before if p.is_file())
    assert len(voxmill.prepare(out, tmp_path / "again", "kaldi-fbank")) == len(AWKWARD)


def test_parquet_is_written_in_bounded_groups_and_files(tmp_path, store, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 20_000)
    voxmill.export(store, tmp_path, "parquet")
    assert len(list(tmp_path.iterdir())) > 1
    for found, row in zip(pq.read_table(tmp_path).to_pylist(), store, strict=True):
        assert (found["id"], found["tokens"]) == (row["id"], row["tokens"].tolist())
        assert_close(np.array(found["mel"], np.float32), row["mel"])
        assert soundfile.info(found["audio_file"]).frames == row["samples"]


def test_what_cannot_be_exported_is_refused(tmp_path, store):
    with pytest.raises(voxmill.UsageError, match="A mix cannot be exported"):
        voxmill.export(voxmill.mix([store, store]), tmp_path / "out", "parquet")
    text = write_list(tmp_path, [f"the mill turns {n}" for n in range(99)], "text.txt")
    words = voxmill.prepare(
        text, tmp_path / "lm", voxmill.recipe("lm", {"text.vocabulary_size": 28})
    )
    with pytest.raises(voxmill.UsageError, match="Export it to parquet"):
        voxmill.export(words, tmp_path / "out", "kaldi")
    voxmill.export(words, tmp_path / "out", "parquet")
    found = pq.read_table(tmp_path / "out")
    assert "audio" not in found.column_names
    assert found["tokens"].to_pylist() == [row["tokens"].tolist() for row in words]


@pytest.mark.parametrize("to", ["kaldi", "lhotse", "parquet"])
def test_features_made_on_the_fly_are_exported_as_stored_ones_are(corpus, tmp_path, to):
    def exported(stored):
        recipe = voxmill.recipe("asr", {"features.mel.stored": stored})
        voxmill.export(voxmill.prepare(corpus, tmp_path / "s", recipe), tmp_path / "out", to)
        if to == "parquet":
            found = pq.read_table(tmp_path / "out").select(["id", "mel", "tokens"]).to_pylist()
        else:
            shutil.rmtree(tmp_path / "out/wavs")  # whose headers have the time
            found = files_of(tmp_path / "out")
            found = {p: gzip.decompress(d) if p.suffix == ".gz" else d for p, d in found.items()}
        shutil.rmtree(tmp_path / "out")
        return found

    assert exported(False) == exported(True)


@pytest.mark.parametrize(
    ("recipe", "name", "to"),
    [
        ("asr", "mel", "tensorflow-tts"),
        ("deepspeech", "spectrogram", "deepspeech"),
        ("nemo-fastpitch", "pitch", "nemo"),
    ],
)
def test_an_export_that_needs_statistics_asks_for_a_stored_feature(
    corpus, tmp_path, recipe, name, to
):
    changes = {f"features.{name}.{key}": False for key in ("stored", "normalise", "reject_flat")}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(recipe, changes))
    with pytest.raises(voxmill.UsageError, match=f"features.{name}.stored=true"):
        voxmill.export(store, tmp_path / "out", to)


def test_pipelines_are_told_of_a_models_pieces_only_what_is_true(cli, corpus, tmp_path):
    pieces = {"text.front_end": "sentencepiece", "text.vocabulary_size": 30}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("tts", pieces))
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    mapper = json.loads((tmp_path / "dump/ljspeech_mapper.json").read_text("utf-8"))
    assert tuple(mapper["symbol_to_id"]) == store.recipe.symbols
    said = cli("export", store.path, tmp_path / "lists", "--to", "fastpitch")
    assert "--pitch-mean" in said.out + said.err
    assert "--symbol-set" not in said.out + said.err


@pytest.mark.parametrize("to", ["parquet", "kaldi", "lhotse"])
def test_progress_counts_every_row(tmp_path, store, to):
    progress = Progress("Exporting", len(store))
    (tmp_path / "staging").mkdir()
    FORMATS[to](Export(store, tmp_path / "staging", progress))
    assert progress.done == len(store)


def test_a_nemo_export_reads_each_clip_once(corpus, tmp_path, monkeypatch):
    store = voxmill.prepare(corpus, tmp_path / "nemo.store", "nemo-fastpitch")
    opened = []

    def counted(file, *arguments, real=open, **options):
        opened.append(str(file))
        return real(file, *arguments, **options)

    monkeypatch.setattr("builtins.open", counted)
    monkeypatch.setattr("io.open", counted)  # which pathlib calls
    voxmill.export(store, tmp_path / "out", "nemo")
    clips = sorted({name for name in opened if name.endswith(".wav")})
    assert len(clips) == len(store)
    assert [opened.count(name) for name in clips] == [1] * len(store)
