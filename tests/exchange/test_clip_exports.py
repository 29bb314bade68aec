"""Exports of clips and lists, read as their trainers read them."""

import csv
import io
import json
import shlex
import shutil
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import DEMO, assert_close, voice, write_list
from voxmill._audio import clips
from voxmill._base.progress import Progress
from voxmill._exchange import parquet
from voxmill._exchange.exporting import FORMATS, export_with_advice
from voxmill._exchange.writing import Export
from voxmill._storage.writing import is_vacant

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs eSpeak NG")
STYLETTS2 = pytest.param("styletts2", marks=needs_espeak)
WAV_FILES = ["ljspeech", "piper", "f5-tts", "audiofolder"]
AS_HEARD = [*WAV_FILES, "parquet"]
HALF_A_STEP = 0.5 / 32768


def export(store, folder, to):
    return export_with_advice(store, folder, to, progress=False)[1]


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="|"))


def read_split(path):
    with path.open(encoding="utf-8") as file:
        return [line.strip().split("|") for line in file]


def id_of(path):
    return unquote(str(path).rpartition("/")[2].removesuffix(".wav"))


def waves_in(folder):
    files = {id_of(path): path.read_bytes() for path in folder.rglob("*.wav")}
    for path in folder.glob("part-*.parquet"):
        for row in pq.read_table(path).to_pylist():
            clip = row.get("audio_clip") or row["audio"]
            assert id_of(clip["path"]) == row["id"]
            files[row["id"]] = clip["bytes"]
    return {name: soundfile.SoundFile(io.BytesIO(data)) for name, data in files.items()}


def json_after(advice, start):
    line = next(line for line in advice.splitlines() if line.startswith(start))
    return json.loads(line[line.index("{") :])


def piper_flags(advice):
    words = shlex.split(advice.partition("piper.train fit")[2])
    return dict(zip(words[::2], words[1::2], strict=True))


def plain_rows(count, split=""):
    return [(f"u{n}", "Ann", split, f"The mill turns {'and turns ' * n}") for n in range(count)]


@pytest.mark.parametrize("to", AS_HEARD)
def test_clips_are_the_recipes_samples_in_16_bits_and_stay_in_the_folder(tmp_path, awkward, to):
    out = tmp_path / "a/b/c/out"
    export(awkward, out, to)
    assert all(path.is_relative_to(out) for path in tmp_path.rglob("*") if path.is_file())
    waves = waves_in(out)
    needs_text = to in ("ljspeech", "piper", "f5-tts")
    assert waves.keys() == set(awkward.ids) - ({"untold"} if needs_text else set())
    for name, wave in waves.items():
        assert (wave.samplerate, wave.channels, wave.subtype) == (22050, 1, "PCM_16")
        assert_close(wave.read(dtype="float32"), awkward[name]["audio"], HALF_A_STEP)


@pytest.mark.parametrize("to", [*AS_HEARD, STYLETTS2])
def test_each_recording_is_decoded_once_and_every_row_counted(tmp_path, awkward, to, monkeypatch):
    cuts = []

    class Counted(clips.Recording):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            cuts.append([])

        def cut(self, start, *others):
            cuts[-1].append(start)
            return super().cut(start, *others)

    monkeypatch.setattr(clips, "Recording", Counted)
    progress = Progress("Exporting", len(awkward))
    FORMATS[to](Export(awkward, tmp_path, progress))
    assert [starts == sorted(starts) for starts in cuts] == [True, True]
    assert progress.done == len(awkward)


@pytest.mark.parametrize("to", [*WAV_FILES, STYLETTS2])
def test_a_recording_that_changed_or_went_is_refused(tmp_path, write_spans, to):
    corpus = write_spans(tmp_path / "corpus", plain_rows(4))
    store = voxmill.prepare(corpus, tmp_path / "store", "asr")
    soundfile.write(corpus / "b.wav", voice(9, 16000 * 9, 16000), 16000)
    with pytest.raises(voxmill.DataError, match=r"'u1' in .*b\.wav.* has changed .* \('u3'\)"):
        export(store, tmp_path / "out", to)
    (corpus / "b.wav").unlink()
    with pytest.raises(voxmill.DataError, match=r"no longer at .*b\.wav\. Restore it"):
        export(store, tmp_path / "out", to)
    assert is_vacant(tmp_path / "out")


def test_a_store_without_samples_gives_those_that_its_features_were_made_from(
    tmp_path, write_spans
):
    corpus = write_spans(tmp_path / "corpus", plain_rows(3))
    changes = {"audio.trim": True, "audio.loudness": -20}
    bare = voxmill.prepare(corpus, tmp_path / "bare", voxmill.recipe("tts", changes))
    holding = voxmill.recipe("tts", changes | {"features.audio.kind": "audio"})
    export(bare, tmp_path / "out", "piper")
    waves = waves_in(tmp_path / "out")
    for row in voxmill.prepare(corpus, tmp_path / "holding", holding):
        assert_close(waves[row["id"]].read(dtype="float32"), row["audio"], HALF_A_STEP)


@pytest.mark.parametrize("to", ["piper", "parquet"])
@pytest.mark.parametrize(
    "holding", [{"features.audio.kind": "audio"}, {"features.mel.stored": False}]
)
def test_clips_that_came_from_no_file_are_taken_from_the_store(tmp_path, to, holding):
    audio = [{"array": voice(n, 16000, 16000), "sampling_rate": 16000} for n in range(2)]
    rows = [{"id": f"u{n}", "audio": audio[n], "text": "the mill"} for n in range(2)]
    export(
        voxmill.prepare(rows, tmp_path / "s", voxmill.recipe("asr", holding)), tmp_path / "out", to
    )
    found = waves_in(tmp_path / "out")["u1"].read(dtype="float32")
    assert_close(found, audio[1]["array"], HALF_A_STEP)
    with pytest.raises(voxmill.UsageError, match=r"features\.audio\.kind=audio"):
        export(voxmill.prepare(rows, tmp_path / "t", "asr"), tmp_path / "none", "piper")


@pytest.mark.parametrize("to", [*WAV_FILES, "styletts2"])
def test_plain_text_is_refused(tmp_path, to):
    text = write_list(tmp_path, [f"the mill turns {n}" for n in range(99)], "text.txt")
    recipe = voxmill.recipe("lm", {"text.vocabulary_size": 28})
    with pytest.raises(voxmill.UsageError, match="needs utterances with a duration"):
        export(voxmill.prepare(text, tmp_path / "lm", recipe), tmp_path / "out", to)


@pytest.mark.parametrize("to", ["piper", "parquet"])
def test_peaks_are_clipped_with_a_warning_and_never_wrap(tmp_path, write_spans, caplog, to):
    corpus = write_spans(tmp_path / "corpus", plain_rows(1))
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("audio", {"audio.gain": 5}))
    export(store, tmp_path / "out", to)
    assert "clipped in 1 utterance ('u0')" in caplog.text
    found = waves_in(tmp_path / "out")["u0"].read(dtype="float32")
    assert_close(found, store[0]["audio"].clip(-1, 1), 2 * HALF_A_STEP)


def test_piper_gets_every_text_and_speaker_whole_and_only_training_rows(tmp_path, awkward, caplog):
    flags = piper_flags(export(awkward, tmp_path, "piper"))
    assert "Left out 1 utterance ('untold'): it has no text" in caplog.text
    rows = read_csv(tmp_path / "metadata.csv")
    assert [(id_of(path), speaker, text) for path, speaker, text in rows] == [
        (row["id"], row["speaker"], " ".join(row["text"].split())) for row in awkward[:7]
    ]
    assert all((tmp_path / row[0]).is_file() for row in rows)
    for split, name in [("valid", "/root"), ("test", "held"), ("invalidated", "bad")]:
        assert [id_of(row[0]) for row in read_csv(tmp_path / f"metadata_{split}.csv")] == [name]
    assert (flags["--model.num_speakers"], flags["--data.espeak_voice"]) == ("3", "en-us")


@needs_espeak
@pytest.mark.parametrize(("language", "name"), [("fr", "fr"), ("pt-BR", "pt-br"), ("", "LANGUAGE")])
def test_one_speaker_without_splits_is_one_list_for_piper(tmp_path, write_spans, language, name):
    rows = [(f"u{n}", "Ann", "", "Le moulin tourne près de la rivière.") for n in range(3)]
    store = voxmill.prepare(write_spans(tmp_path / "c", rows, language), tmp_path / "s", "audio")
    flags = piper_flags(export(store, tmp_path / "out", "piper"))
    assert (flags["--data.espeak_voice"], flags["--model.sample_rate"]) == (name, "16000")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["metadata.csv", "wavs"]
    assert read_csv(tmp_path / "out/metadata.csv") == [[f"wavs/{r[0]}.wav", r[3]] for r in rows]


@needs_espeak
def test_several_languages_are_a_warning_for_piper_and_each_read_for_styletts2(tmp_path, caplog):
    audio = DEMO / "wavs/mill-01.wav"
    rows = [
        {"id": f"u{n}", "audio": audio, "text": "Wind", "language": language, "split": "train"}
        for n, language in enumerate(["en", "de", "de"])
    ]
    store = voxmill.prepare(rows, tmp_path / "s", "audio")
    assert piper_flags(export(store, tmp_path / "piper", "piper"))["--data.espeak_voice"] == "de"
    assert "The texts are in de and en, but Piper" in caplog.text
    export(store, tmp_path / "out", "styletts2")
    lines = sorted(row for path in tmp_path.glob("out/*.txt") for row in read_split(path))
    assert [phonemes[0] for _, phonemes, _ in lines] == ["w", "v", "v"]


@pytest.mark.parametrize("to", ["ljspeech", "piper", "f5-tts", STYLETTS2])
def test_no_trainer_is_pointed_at_a_test_split_or_at_nothing(tmp_path, awkward, to):
    advice = export(awkward.filter(split="test"), tmp_path / "test", to)
    assert advice.endswith("It has no split to train on.")
    with pytest.raises(voxmill.DataError, match=r"No utterance .* each has no text"):
        export(awkward.select(["untold"]), tmp_path / "out", to)


def test_f5_tts_gets_a_header_and_absolute_paths(tmp_path, awkward, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voxmill.export(awkward, "a|b", "f5-tts")
    header, *rows = read_csv(tmp_path / "a|b/metadata.csv")
    assert header == ["audio_file", "text"]
    assert [text for _, text in rows] == [" ".join(row["text"].split()) for row in awkward[:7]]
    assert all(path.startswith(f"{tmp_path}/a|b/wavs/") for path, _ in rows)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("to", "seconds", "kept", "left"),
    [
        ("f5-tts", 0.285, "u2 u3 u4", "('u0', 'u1')"),
        ("f5-tts", 29.975, "u0 u1 u2", "('u3', 'u4')"),
        pytest.param("styletts2", 0.585, "u2 u3 u4", "('u0', 'u1')", marks=needs_espeak),
    ],
)
def test_lengths_that_a_trainer_would_skip_are_left_out_by_name(
    tmp_path, write_spans, caplog, to, seconds, kept, left
):
    rows = [(f"u{n}", "Ann", "", "The mill.") for n in range(5)]
    corpus = write_spans(tmp_path / "corpus", rows, seconds=seconds)
    export(voxmill.prepare(corpus, tmp_path / "s", "audio"), tmp_path / "out", to)
    assert sorted(waves_in(tmp_path / "out")) == kept.split()
    assert f"Left out 2 utterances {left}" in caplog.text


def test_lists_that_are_split_at_bars_have_their_fields_and_no_quoting(tmp_path, awkward, caplog):
    vits = json_after(export(awkward, tmp_path, "ljspeech"), "For VITS's train_ms.py")
    assert "A '|' became a space in 1 text ('two words')" in caplog.text
    texts = {row["id"]: " ".join(row["text"].replace("|", "").split()) for row in awkward[:10]}
    everything = read_split(tmp_path / "metadata.csv")
    assert {unquote(stem): text for stem, _, text in everything} == texts
    assert all((tmp_path / f"wavs/{stem}.wav").is_file() for stem, _, _ in everything)
    speakers = json.loads((tmp_path / "speakers.json").read_text("utf-8"))
    assert (speakers, vits["n_speakers"]) == (dict(awkward.speakers), 3)
    for key, part in [("training_files", awkward[:7]), ("validation_files", awkward[7:8])]:
        assert [(id_of(p), int(n), text) for p, n, text in read_split(tmp_path / vits[key])] == [
            (row["id"], speakers[row["speaker"]], texts[row["id"]]) for row in part
        ]
    assert read_csv(tmp_path / "coqui/train.csv")[2][1:] == ["Either this | or that.", "Bo|b"]
    with pytest.raises(voxmill.UsageError, match="cannot hold a path"):
        export(awkward, tmp_path / "a|b", "ljspeech")


def test_vits_is_told_of_what_it_would_drop(tmp_path, write_spans):
    rows = [*plain_rows(2), ("long", "Ann", "", "mill " * 60 + "end")]
    corpus = write_spans(tmp_path / "corpus", rows, seconds=16.005)
    advice = export(voxmill.prepare(corpus, tmp_path / "s", "audio"), tmp_path / "out", "ljspeech")
    assert "between 0.51 and 16.0 s long, here 1," in advice  # the last has 1,001 frames
    vits = json_after(advice, "For VITS's train.py")
    assert (vits["max_text_len"], vits["n_speakers"], vits["sampling_rate"]) == (303, 0, 16000)
    lists = [read_split(tmp_path / vits[key]) for key in ("training_files", "validation_files")]
    assert [len(each) for each in lists] == [2, 1]
    assert sorted(id_of(path) for each in lists for path, _ in each) == ["long", "u0", "u1"]


def test_the_demo_corpus_comes_back_as_it_was(tmp_path):
    export(voxmill.prepare(DEMO, tmp_path / "s", "tts"), tmp_path / "out", "ljspeech")
    assert (tmp_path / "out/metadata.csv").read_bytes() == (DEMO / "metadata.csv").read_bytes()


@needs_espeak
def test_styletts2_gets_the_same_lists_from_any_recipe_and_no_second_silence(tmp_path, write_spans):
    corpus = write_spans(tmp_path / "corpus", plain_rows(3))
    own, other = (voxmill.prepare(corpus, tmp_path / name, name) for name in ("styletts2", "asr"))
    settings = json_after(export(own, tmp_path / "a", "styletts2"), "data_params")
    assert "resampled from 16,000 Hz" in export(other, tmp_path / "b", "styletts2")
    lines = read_split(tmp_path / "a/train_list.txt")
    assert lines == read_split(tmp_path / "b/train_list.txt")
    assert 0 < settings["min_length"] <= len(lines[0][1])  # the last line is never drawn
    lines += read_split(tmp_path / "a/val_list.txt")
    assert sorted(lines)[0] == ["wavs/u0.wav", "ðə mˈɪl tˈɜːnz", "0"]
    waves, resampled = waves_in(tmp_path / "a"), waves_in(tmp_path / "b")
    for row in own:
        padded = np.pad(waves[row["id"]].read(dtype="float32"), 5000)  # as its loader does
        assert_close(padded, row["audio"], HALF_A_STEP)
        assert resampled[row["id"]].samplerate == 24000
        assert abs(resampled[row["id"]].frames - waves[row["id"]].frames) <= 2


@needs_espeak
def test_styletts2_keeps_phonemes_and_refuses_what_it_cannot_spell(tmp_path, write_spans, caplog):
    def exported(texts, language):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        rows = [(f"u{n}", "Ann", "train", text) for n, text in enumerate(texts)]
        corpus = write_spans(tmp_path / "corpus", rows, language)
        store = voxmill.prepare(corpus, tmp_path / f"store{language}", "audio")
        export(store, tmp_path / "out", "styletts2")
        return sorted(row[1] for path in tmp_path.glob("out/*.txt") for row in read_split(path))

    assert exported(["ðə mˈɪl ."] * 3 + ["mˈɪl " * 103], "") == ["ðə mˈɪl ."] * 3
    assert "('u3'): it has no phonemes, or more than the 510" in caplog.text
    with pytest.raises(voxmill.UsageError, match="language of 'u0' is not known"):
        exported(["Die Mühle dreht sich am Fluss."] * 3, "")
    with pytest.raises(voxmill.DataError, match=r"'u0' .*\(U\+0303\)"):
        exported(["Un bon vin blanc."] * 3, "fr")
    adding = voxmill.recipe("styletts2", {"text.missing": "add"})
    export(
        voxmill.prepare(tmp_path / "corpus", tmp_path / "s", adding), tmp_path / "a", "styletts2"
    )
    assert "StyleTTS 2 drops '\u0303', unless" in caplog.text
    with pytest.raises(voxmill.DataError, match="at least 2 utterances"):
        exported(["The mill."] * 2, "en")


def test_an_audio_folder_is_a_corpus_of_whole_clips(tmp_path, awkward, without_tokens):
    export(awkward, tmp_path / "out", "audiofolder")
    again = voxmill.prepare(tmp_path / "out", tmp_path / "again", without_tokens)
    assert len(again) == len(awkward)
    for row in awkward:
        for column in ("text", "speaker", "split", "score"):
            assert again[row["id"]][column] == row[column]
        assert_close(again[row["id"]]["audio"], row["audio"], HALF_A_STEP)


@pytest.mark.parametrize("trim", [False, True])
def test_times_of_words_are_exported_only_while_they_hold(tmp_path, trim):
    row = {"audio": DEMO / "wavs/mill-01.wav", "text": "The", "word_times": '[["The", 0.1, 0.3]]'}
    store = voxmill.prepare([row], tmp_path / "s", voxmill.recipe("audio", {"audio.trim": trim}))
    export(store, tmp_path / "out", "audiofolder")
    assert ("word_times" in pq.read_schema(tmp_path / "out/train/metadata.parquet").names) != trim


@pytest.mark.parametrize(("to", "count"), [("piper", 10), ("f5-tts", 10), ("parquet", 11)])
def test_the_command_counts_the_rows_that_it_exported(cli, tmp_path, awkward, to, count):
    said = cli("export", awkward.path, tmp_path, "--to", to)
    assert said.out.startswith(f"Exported {count} utterances to")


def test_parquets_clips_are_in_order_and_count_towards_a_groups_size(
    tmp_path, write_spans, monkeypatch
):
    store = voxmill.prepare(write_spans(tmp_path / "c", plain_rows(6)), tmp_path / "s", "asr")
    monkeypatch.setattr(parquet, "_GROUP_BYTES", store[0]["mel"].nbytes + 40_000)  # under a row
    export(store, tmp_path / "out", "parquet")
    (path,) = (tmp_path / "out").iterdir()
    assert pq.ParquetFile(path).num_row_groups == 6
    table = pq.read_table(path)
    assert table.column_names == [*store.table.column_names, "mel", "tokens", "audio"]
    lengths = [soundfile.info(io.BytesIO(c["bytes"])).frames for c in table["audio"].to_pylist()]
    assert lengths == [24000 + 160 * n for n in range(6)]


def test_parquets_clips_give_way_to_the_stores_own_names(tmp_path):
    row = {"audio": DEMO / "wavs/mill-01.wav", "text": "The", "audio_clip": "mine"}
    store = voxmill.prepare([row], tmp_path / "s", "audio")
    assert "The column audio_clip_ has" in export(store, tmp_path / "out", "parquet")
    (found,) = pq.read_table(tmp_path / "out").to_pylist()
    assert (found["audio"], found["audio_clip"]) == (store[0]["audio"].tolist(), "mine")
    assert found["audio_clip_"]["bytes"].startswith(b"RIFF")


@pytest.mark.parametrize("holds_samples", [False, True])
@pytest.mark.parametrize("trouble", ["no longer at", "came from commands", "does not decode"])
def test_parquet_does_without_the_corpus(
    tmp_path, write_spans, caplog, monkeypatch, trouble, holds_samples
):
    corpus = write_spans(tmp_path / "corpus", plain_rows(4))
    options = {}
    if trouble == "came from commands":
        (corpus / "metadata.csv").unlink()
        write_list(
            corpus, [f"u{n} head -c 90000{n}0 {corpus}/b.wav | cat |" for n in "01"], "wav.scp"
        )
        write_list(corpus, ["u0 the mill", "u1 the wheel"], "text")
        options = {"run_commands": True}
    recipe = voxmill.recipe("asr", {"features.mel.stored": not holds_samples})
    store = voxmill.prepare(corpus, tmp_path / "store", recipe, **options)
    if trouble == "no longer at":
        (corpus / "b.wav").unlink()
    elif trouble == "does not decode":  # after files have been written, as with another decoder

        def decode(reader, clip, real=clips.ClipReader.decode):
            samples, rate = real(reader, clip)
            return samples[: -1 if clip.file == "b.wav" else None], rate

        monkeypatch.setattr(clips.ClipReader, "decode", decode)
        monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
    progress = Progress("Exporting", len(store))
    (out := tmp_path / "out").mkdir()
    FORMATS["parquet"](Export(store, out, progress))
    assert ([path.name for path in out.iterdir()], progress.done) == (
        ["part-00000.parquet"],
        len(store),
    )
    table = pq.read_table(out)
    assert table["id"].to_pylist() == list(store.ids)
    assert ("audio" in table.column_names) == holds_samples
    assert (trouble in caplog.text) != holds_samples
    for name, wave in waves_in(out).items() if holds_samples else ():
        assert_close(wave.read(dtype="float32"), store[name]["audio"], HALF_A_STEP)


def test_parquet_refuses_a_changed_recording_although_another_has_gone(tmp_path, write_spans):
    corpus = write_spans(tmp_path / "corpus", plain_rows(4))
    store = voxmill.prepare(corpus, tmp_path / "store", "audio")
    (corpus / "a.mp3").unlink()
    soundfile.write(corpus / "b.wav", voice(9, 16000 * 9, 16000), 16000)
    with pytest.raises(voxmill.DataError, match="has changed"):
        export(store, tmp_path / "out", "parquet")


def test_parquet_of_an_import_has_no_clips_and_no_warning(tmp_path, corpus, caplog):
    export(
        voxmill.prepare(corpus, tmp_path / "s", "tacotron2"), tmp_path / "dump", "tensorflow-tts"
    )
    imported = voxmill.import_store(tmp_path / "dump", tmp_path / "imported")
    caplog.clear()
    export(imported, tmp_path / "out", "parquet")
    assert "audio_clip" not in pq.read_table(tmp_path / "out").column_names
    assert not caplog.text
