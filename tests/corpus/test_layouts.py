import io
import json
import os
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import assert_close, read_audio, shared, voice, write_list, write_manifest
from voxmill._corpus import read_corpus

# Utterances, seconds and speakers, as other programs count them.
SAMPLES = {
    "ljspeech": (32, 221.746, 1),
    "librispeech": (24, 191.190, 6),
    "commonvoice/en": (16, 117.792, 16),
    "commonvoice/tw": (26, 121.896, 9),
    "kaldi/speechocean762": (12, 60.376, 4),
    "kaldi/segments": (6, 31.370, 3),
    "kaldi/piped": (24, 191.190, 6),
    "lhotse/librispeech": (24, 191.190, 6),
    "lhotse/upstream/test/fixtures/ami": (2, 2.360, 2),
    "lhotse/upstream/test/fixtures/ljspeech": (2, 3.137, 1),
    "nemo": (24, 191.190, 1),
    "nemo/manifest_offsets.json": (6, 31.370, 1),
    "vctk": (9, 59.120, 5),
    "fsdd": (60, 26.344, 1),
    "german": (4, 10.940, 1),
    "mandarin": (6, 15.800, 6),
    "textgrid/short_format": (1, 26.723, 1),
    "lab_pairs": (4, 28.623, 1),
    "huggingface/audiofolder": (6, 43.632, 1),
    "huggingface/parquet": (6, 23.885, 6),
    "webdataset/wenet": (2, 13.011, 1),
    "webdataset/flac_json": (6, 23.885, 6),
    "pitch/vocadito": (1, 33.212, 1),
    "pitch/unvoiced": (1, 2.490, 1),
}
CLIPS = {
    name: np.round(voice(seed, 4000 + 800 * seed, 16000) * 32768) / 32768
    for seed, name in enumerate(["7-1-0", "7-1-1"])
}
TEXTS = dict(zip(CLIPS, ['"Ɛyɛ," grüße', "广州 NA"], strict=True))


def prepare(corpus, tmp_path, **options):
    return voxmill.prepare(corpus, tmp_path / "store", "kaldi-fbank", **options)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_corpus_has_its_true_size(tmp_path, cli, name):
    count, seconds, speakers = SAMPLES[name]
    found = cli("info", shared(f"corpora/{name}"), "--json").json
    store = prepare(shared(f"corpora/{name}"), tmp_path)
    assert (found["utterances"], len(store), len(store.speakers)) == (count, count, speakers)
    assert found["seconds"] == pytest.approx(seconds, abs=6e-4)
    assert store.seconds == pytest.approx(seconds, abs=6e-4 + count / 16000)


def test_segments_equal_the_clips_that_were_joined(tmp_path):
    whole = prepare(shared("corpora/librispeech"), tmp_path / "a")
    cut = [row for row in prepare(shared("corpora/kaldi/segments"), tmp_path) if row["id"] in whole]
    assert len(cut) == 4
    for row in cut:
        assert_close(row["mel"], whole[row["id"]]["mel"])


def test_common_voice_has_each_clip_once_with_its_split(tmp_path):
    root = shared("corpora/commonvoice/tw")
    store = prepare(root, tmp_path)
    sizes = {name: len(part) for name, part in store.splits.items()}
    assert sizes == {"train": 6, "test": 20}
    named = voxmill.prepare([root, root / "other.tsv"], tmp_path / "named", "kaldi-fbank")
    assert {name: len(part) for name, part in named.splits.items()} == sizes | {"other": 2}
    header, *lines = (x.split("\t") for x in (root / "test.tsv").read_text("utf-8").splitlines())
    written = [line[header.index("sentence")] for line in lines]
    assert store.splits["test"].table["text"].to_pylist() == written


def encoded(name, kind="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, CLIPS[name], 16000, "PCM_16", format=kind)
    return file.getvalue()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def put_clips(folder):
    for name in CLIPS:
        put(folder / f"{name}.flac", encoded(name))


def lines(form):
    return "".join(form.format(name, text) + "\n" for name, text in TEXTS.items())


def put_joined(folder):
    soundfile.write(folder / "all.flac", np.concatenate(list(CLIPS.values())), 16000)


def put_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def librispeech(folder):
    put_clips(folder / "dev-clean/7/1")
    put(folder / "dev-clean/7/1/7-1.trans.txt", lines("{} {}"))


def commonvoice(folder):
    put_clips(folder / "en/clips")
    for name in ("validated", "train"):
        put(folder / f"en/{name}.tsv", "client_id\tpath\tsentence\n" + lines("x\t{}.mp3\t{}"))


def kaldi(folder):
    put_joined(folder)
    put(folder / "data/wav.scp", "all sox all.flac -t wav -r 16k - |\n")
    put(folder / "data/segments", "7-1-0 all 0 0.25\n7-1-1\tall 0.25 -1\n")
    put(folder / "data/text", lines("{} {}"))


def nemo(folder):
    put_joined(folder)
    times = [{"offset": 0, "duration": 0.25}, {"offset": 0.25, "duration": 0.3}]
    said = [{"audio_filepath": "all.flac", "id": n, "text": t} for n, t in TEXTS.items()]
    write_manifest(folder / "a.json", map(dict.__or__, said, times))


def parquet(folder):
    audio = [{"bytes": encoded(name), "path": f"{name}.flac"} for name in CLIPS]
    table = pa.table({"audio": audio, "transcription": list(TEXTS.values())})
    pq.write_table(table, folder / "train-0.parquet", row_group_size=1)


def webdataset(folder):
    members = [(f"../../{name}.flac", encoded(name)) for name in CLIPS]
    members += [(f"../../{n}.json", json.dumps({"text": t}).encode()) for n, t in TEXTS.items()]
    put_tar(folder / "shard.tar.gz", members)


def pairs(folder):
    put_clips(folder / "ann")
    for name, text in TEXTS.items():
        put(folder / f"ann/{name}.lab", f"{text}\r\n".encode("utf-16"))


@pytest.mark.parametrize(
    "write", [librispeech, commonvoice, kaldi, nemo, parquet, webdataset, pairs]
)
def test_each_layout_gives_the_same_rows_and_is_left_as_it_was(tmp_path, write):
    (corpus := tmp_path / "a/b/corpus").mkdir(parents=True)
    write(corpus)
    before = set((tmp_path / "a").rglob("*"))
    store = prepare(corpus, tmp_path)
    assert [(row["id"].rpartition("/")[2], row["text"]) for row in store] == list(TEXTS.items())
    for row, samples in zip(store, CLIPS.values(), strict=True):
        assert_close(row["mel"], store.recipe.extract(samples, 16000)["mel"])
    assert set((tmp_path / "a").rglob("*")) == before


def test_two_layouts_that_fit_are_named_and_one_can_be_chosen(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    parquet(corpus)
    nemo(corpus)
    with pytest.raises(voxmill.UsageError, match=r"Several layouts fit.*parquet.*manifest"):
        prepare(corpus, tmp_path)
    assert set(prepare(corpus, tmp_path, layout="nemo").table["audio_file"].to_pylist()) == {
        "all.flac"
    }


def test_a_changed_segment_is_computed_again(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    kaldi(corpus)
    prepare(corpus, tmp_path)
    put(corpus / "data/segments", "7-1-0 all 0.25 -1\n7-1-1 all 0 0.25\n")
    store = prepare(corpus, tmp_path)
    assert_close(store["7-1-1"]["mel"], store.recipe.extract(CLIPS["7-1-0"], 16000)["mel"])


def test_an_archive_that_was_cut_short_keeps_its_whole_clips_and_says_so(tmp_path):
    put_tar(path := tmp_path / "a.tar", [(f"{name}.wav", encoded(name, "WAV")) for name in CLIPS])
    put(tmp_path / "corpus/a.tar", path.read_bytes()[:12000])
    store = prepare(tmp_path / "corpus", tmp_path)
    assert store.ids == ["7-1-0"]
    assert "cut short" in store.rejected[0]["reason"]


def test_rows_from_python_may_hold_their_audio_in_any_usual_form(tmp_path):
    samples = CLIPS["7-1-0"]
    put_clips(tmp_path / "clips")
    forms = [
        tmp_path / "clips/7-1-0.flac",
        encoded("7-1-0"),
        (samples, 16000),
        ((samples * 32768).astype(np.int16), 16000),
        {"array": samples, "sampling_rate": 16000},
        {"bytes": encoded("7-1-0"), "path": "b.flac"},
        (samples * np.nan, 16000),
    ]
    store = prepare(({"audio": form, "take": n} for n, form in enumerate(forms)), tmp_path)
    assert store.table["take"].to_pylist() == [0, 1, 2, 3, 4, 5]
    assert "row 7: its audio cannot be used: some samples are NaN" in store.rejected[0]["reason"]
    for row in store:
        assert_close(row["mel"], store.recipe.extract(samples, 16000)["mel"])


def test_a_row_whose_audio_has_neither_path_nor_bytes_is_one_bad_row():
    corpus = read_corpus({"audio": {"path": path, "bytes": None}} for path in ("a.wav", None))
    assert corpus.problems(needs_text=False) == {1: "it names no audio file. Add its name or path"}


@pytest.mark.parametrize(
    ("command", "channels"),
    [
        ("flac -c -d -s 'a b.flac'", [0, 1]),
        ("/opt/kaldi/sph2pipe -f wav -p -c 2 a\\ b.flac", [1]),
        ('sox "a b.flac" -t wav -r 16000 -b 16 - remix 1', [0]),
        ("flac -cds 'a b.flac' | sox -t wav - -t wav -c 1 -", [0, 1]),
        ("ffmpeg -v 8 -i 'a b.flac' -af 'pan=mono|c0=c1' -ar 16000 -f wav - 2>/dev/null", [1]),
    ],
)
def test_a_command_that_only_decodes_is_not_run(tmp_path, monkeypatch, command, channels):
    (corpus := tmp_path / "corpus").mkdir()
    stereo = np.stack([voice(seed, 4000, 16000) for seed in (0, 1)], axis=1)
    soundfile.write(corpus / "a b.flac", stereo, 16000)
    write_list(corpus, [f"a {command} |"], "wav.scp")
    monkeypatch.setenv("PATH", "")
    store = prepare(corpus, tmp_path)
    expected = read_audio(corpus / "a b.flac")[0][:, channels]
    assert_close(store[0]["mel"], store.recipe.extract(expected, 16000)["mel"])


@pytest.mark.parametrize(
    "command",
    [
        "flac -c -d -s a.flac",
        "sox a.flac -t wav - remix 2",
        "ffmpeg -v 8 -i a.flac -af 'pan=mono|c0=c1' -f wav -",
    ],
)
def test_a_command_that_is_not_run_gives_what_its_program_would(tmp_path, command):
    if not shutil.which(program := command.split()[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")
    (corpus := tmp_path / "corpus").mkdir()
    stereo = np.stack([voice(seed, 4000, 16000) for seed in (0, 1)], axis=1)
    soundfile.write(corpus / "a.flac", stereo, 16000)
    write_list(corpus, [f"ours {command} |", f"real true; {command} |"], "wav.scp")
    assert prepare(corpus, tmp_path).ids == ["ours"]
    store = prepare(corpus, tmp_path, run_commands=True)
    assert_close(store["ours"]["mel"], store["real"]["mel"], 1e-4)


@pytest.mark.parametrize(
    "command",
    [
        "touch ran; cat 7-1-1.flac",
        "cat $(touch ran)7-1-1.flac",
        'cat "`touch ran`7-1-1.flac"',
        "cat 7-1-1.flac | tee ran",
    ],
)
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_any_other_command_runs_only_when_allowed(tmp_path, command):
    put_clips(corpus := tmp_path / "corpus")
    lines = ["a 7-1-0.flac", f"b {command} |", "c cat 7-1-0.flac; exit 3 |"]
    write_list(corpus, lines, "wav.scp")
    store = prepare(corpus, tmp_path)
    assert store.ids == ["a"]
    assert all("--run-commands" in each["reason"] for each in store.rejected)
    assert not (corpus / "ran").exists()
    store = prepare(corpus, tmp_path, run_commands=True)
    assert_close(store["b"]["mel"], store.recipe.extract(CLIPS["7-1-1"], 16000)["mel"])
    assert "ended with status 3" in store.rejected[0]["reason"]
    (corpus / "ran").unlink()
    voxmill.export(store, tmp_path / "out", "kaldi")
    assert not (corpus / "ran").exists()


def test_a_list_never_takes_the_clips_of_another(tmp_path):
    put_clips(tmp_path / "corpus/bob/wavs")
    put(tmp_path / "corpus/ann/metadata.csv", lines("{}|by Ann"))
    put(tmp_path / "corpus/bob/metadata.csv", lines("{}|by Bob"))
    store = prepare(tmp_path / "corpus", tmp_path)
    assert store.table["text"].to_pylist() == ["by Bob"] * 2
    assert store.rejected[0]["reason"].startswith("ann/metadata.csv, line 1: ")


def test_a_split_in_a_subfolder_is_read_and_unlisted_audio_is_pointed_out(tmp_path, caplog):
    put(tmp_path / "corpus/a.flac", encoded("7-1-0"))
    put(tmp_path / "corpus/train.txt", "a.flac|Said so.")
    put_clips(tmp_path / "corpus/test")
    put(tmp_path / "corpus/test/metadata.csv", "7-1-0|Said so.")
    assert prepare(tmp_path / "corpus", tmp_path).table["split"].to_pylist() == ["train", "test"]
    assert "No list names 1 audio file" in caplog.text
    assert "7-1-1.flac" in caplog.text


def test_kaldis_subsets_are_read_once(tmp_path, caplog):
    put_clips(tmp_path / "corpus")
    for name in ("train", "train_nodup"):
        put(tmp_path / f"corpus/data/{name}/wav.scp", lines("{0} {0}.flac"))
    store = prepare(tmp_path / "corpus", tmp_path)
    assert (store.ids, store.rejected) == (list(CLIPS), [])
    assert "data/train_nodup/wav.scp: 2 rows of an earlier list" in caplog.text


@pytest.mark.parametrize("rest", ["train_nodev", "train_no_dev"])
def test_a_row_that_is_listed_for_training_and_validation_is_held_out(tmp_path, rest):
    for name, ids in {"train": "abc", "train_dev": "b", rest: "ac"}.items():
        (tmp_path / name).mkdir()
        write_list(tmp_path / name, [f"{each} /audio/{each}.wav" for each in ids], "wav.scp")
    table = read_corpus(tmp_path).table
    splits = zip(table["id"].to_pylist(), table["split"].to_pylist(), strict=True)
    assert sorted(splits) == [("a", "train"), ("b", "valid"), ("c", "train")]


def test_a_clip_that_is_cut_already_is_whole_and_a_first_segment_needs_no_offset(tmp_path):
    put_clips(corpus := tmp_path / "corpus")
    put_joined(corpus)
    entries = [
        {"audio_filepath": "7-1-0.flac", "offset": 0.1, "duration": 0.25},
        {"audio_filepath": "7-1-1.flac", "duration": 0.1},
        {"audio_filepath": "all.flac", "duration": 0.25},
        {"audio_filepath": "all.flac", "offset": 0.25, "duration": 0.3},
    ]
    store = prepare(write_manifest(corpus / "a.json", entries), tmp_path)
    assert store.table["samples"].to_pylist() == [4000, 4800, 4000, 4800]


def test_libritts_and_timit_transcripts(tmp_path):
    for stem, text in [("a/7/1/7_1_0_1", "normalized.txt"), ("b/ann/SA1", "TXT")]:
        put(tmp_path / f"{stem}.wav", encoded("7-1-0", "NIST"))
        put(tmp_path / f"{stem}.{text}", ("0 4000 " if text == "TXT" else "") + "Said so.")
    put(tmp_path / "b/ann/SA1.PHN", "0 4000 h#")
    put(tmp_path / "b/ann/stray.normalized.txt", "No.")
    for name, speaker in [("a", "7"), ("b", "ann")]:
        (row,) = prepare(tmp_path / name, tmp_path / f"{name}s")
        assert (row["text"], row["speaker"]) == ("Said so.", speaker)
