"""The recipes tacotron2 and fastspeech2, and TensorFlowTTS's dump folder."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from sklearn.model_selection import train_test_split

import voxmill
from support import (
    FOUR_CLIPS,
    add_clip,
    assert_close,
    four_clips,
    json_lines,
    make_corpus,
    read_audio,
    reference,
    voice,
    write_list,
    write_manifest,
)
from voxmill._features.evaluator import Utterance
from voxmill._recipes.recipe import evaluator_of

TOLERANCES = {"raw-feats": 1e-5, "norm-feats": 2e-5, "raw-f0": 1e-3, "raw-energies": 1e-4}
TOLERANCES |= {"alignments": 1e-6, "stats": 1e-5, "stats_f0": 1e-3, "stats_energy": 1e-4}
TACOTRON2 = voxmill.recipe("tacotron2")


def expected(name):
    return reference(name, "tacotron2")


def assert_same_dump(found, wanted):
    files = sorted(path.relative_to(wanted) for path in wanted.rglob("*.*"))
    assert sorted(path.relative_to(found) for path in found.rglob("*.*")) == files
    for file in files:
        if file.suffix == ".json":
            assert (found / file).read_text() == (wanted / file).read_text()
        elif file.stem.endswith("utt_ids"):
            assert np.load(found / file).tolist() == np.load(wanted / file).tolist()
        else:
            tolerance = TOLERANCES.get(file.parent.name or file.stem, 0)
            assert_close(np.load(found / file), np.load(wanted / file), tolerance)


def add_durations(store, folder):
    folder.mkdir()
    for row in store:
        bounds = np.linspace(0, row["mel_length"], row["tokens_length"] + 1).astype(np.int64)
        np.save(folder / f"{row['id']}-durations.npy", np.diff(bounds))


def test_every_text_case():
    cases = json_lines(expected("text_cases.jsonl"))
    assert list(TACOTRON2.symbols) == json.loads(expected("symbols.json").read_text())
    fixed = []
    for case in cases:
        recipe = voxmill.recipe("tacotron2", {"text.cleaner": case["config"]["cleaner"]})
        original = voxmill.recipe(recipe, {"text.whitespace": "original"})
        assert original.encode(case["text"]) == case["ids"], case["text"]
        if recipe.encode(case["text"]) != case["ids"]:
            fixed.append(recipe.decode(recipe.encode(case["text"])))
    assert len(cases) == 289
    assert fixed == ["first line then {K AE1 T} here", "{K AE1 T} kept this line is lost"]


def test_transliteration_is_unidecodes():
    recipe = voxmill.recipe("tacotron2", {"text.cleaner": "transliteration_cleaners"})
    for character, spelling in json.loads(expected("transliteration.json").read_text()).items():
        assert recipe.encode(f"a{character}b") == recipe.encode(f"a{spelling}b"), character


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("£5, $3.5 and 2.05", "psfive, three dollars, five cents and two point five"),
        ("1,234 12stone 6 ft.", "twelve thirty-four twelfthone six fort"),
        (
            "3020 3100 2005 1900",
            "three thousand twenty three thousand, one hundred two thousand five nineteen hundred",
        ),
        ("$,5", "five dollars"),  # on which TensorFlowTTS crashes
        ("1" * 37, " ".join(["one"] * 37)),
        ("{K AE1 T} one\ntwo {T UW1}", "{K AE1 T} one two {T UW1}"),
        ("Ünïcödé ½", "unicode onetwo "),
    ],
)
def test_readings(text, read):
    ids = TACOTRON2.encode(text)
    assert (TACOTRON2.decode(ids), ids[-1]) == (read, 148)


@pytest.mark.slow
def test_a_whole_corpus_with_its_split_and_statistics(ljspeech, tmp_path):
    store, arrays = (
        voxmill.prepare(ljspeech, tmp_path / "s", "fastspeech2"),
        expected("corpus32.npz"),
    )
    for row, case in zip(store, json_lines(expected("corpus32.jsonl")), strict=True):
        facts = (row["id"], row["split"], row["mel_length"], row["tokens"].tolist())
        assert facts == (case["utt_id"], case["split"], case["frames"], case["ids"])
        assert_close(row["pitch"], arrays[f"{row['id']}/f0"], 1e-3)
        assert_close(row["energy"], arrays[f"{row['id']}/energy"], 1e-4)
        mean = row["mel"].mean(axis=0, dtype=np.float64)
        np.testing.assert_allclose(mean, arrays[f"{row['id']}/mel_mean"], rtol=0, atol=1e-5)
    for name, key in (("mel", "stats"), ("pitch", "stats_f0"), ("energy", "stats_energy")):
        figures = np.float32([store.stats[name].mean, store.stats[name].std])
        assert_close(figures.reshape(2, -1), arrays[key], TOLERANCES[key])
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    for split in ("train_utt_ids", "valid_utt_ids"):
        assert np.load(tmp_path / f"dump/{split}.npy").tolist() == arrays[split].tolist()


def test_trimming_other_settings_and_tracks_before_outliers(ljspeech):
    clips = {name: read_audio(ljspeech / f"wavs/{name}.wav")[0] for name in FOUR_CLIPS}
    for case in json_lines(expected("trim_cases.jsonl")):
        samples = np.pad(clips[case["utt_id"]], (case["zeros_before"], case["zeros_after"]))
        for mode, key in (("zeros", "trim_zero_padded"), ("reflect", "trim")):
            recipe = voxmill.recipe(
                "tacotron2", {"audio.trim_db": case["top_db"], "audio.trim_pad_mode": mode}
            )
            kept = Utterance(evaluator_of(recipe), audio=(samples, 22050))
            assert_close(kept.samples, samples[slice(*case[key])])
        assert len(kept["mel"]) == case["frames"]
    arrays, clip = expected("features_extra.npz"), clips["LJ001-0008"]
    alternative = {"features.mel": {"fft": 2048, "window_length": 1200, "hop": 300, "bins": 40}}
    alternative |= {"features.mel.fmin": 0, "features.mel.fmax": None, "audio.trim": False}
    for case, changes, samples in (
        ("padded", {}, np.pad(clip, (5000, 7001))),
        ("alt", alternative, clip),
    ):
        found = voxmill.recipe("fastspeech2", changes).extract(samples, 22050)
        for name, key, tolerance in (
            ("mel", "mel", 1e-5),
            ("pitch", "f0", 1e-3),
            ("energy", "energy", 1e-4),
        ):
            assert_close(found[name], arrays[f"{case}/{key}"], tolerance)
    untouched = {"features.pitch.outliers": "keep", "features.energy.outliers": "keep"}
    for name, samples in clips.items():
        found = voxmill.recipe("fastspeech2", untouched).extract(samples, 22050)
        for feature, key, tolerance in (("pitch", "f0", 1e-3), ("energy", "energy", 1e-4)):
            wanted = arrays[f"{name}/{key}_before_outliers"].astype(np.float32)
            assert_close(found[feature], wanted, tolerance)


def test_splits_are_the_references_and_scikit_learns(tmp_path):
    from voxmill._corpus import read_corpus
    from voxmill._preparation.scan import draw_split
    from voxmill._recipes.schema import CorpusSettings

    def split(count, share):
        listing = write_list(tmp_path, [f"{n}|text" for n in range(count)])
        table = draw_split(read_corpus(listing), CorpusSettings(valid_share=share)).table
        rows = table.sort_by("split_position").select(["id", "split"]).to_pylist()
        return [[int(r["id"]) for r in rows if r["split"] == name] for name in ("train", "valid")]

    for count, share in ((2, 0.05), (60, 0.05), (100, 0.07), (333, 0.3)):
        assert split(count, share) == train_test_split(
            range(count), test_size=share, random_state=42
        )
    for case in json.loads(expected("splits.json").read_text()):
        train, valid = split(case["n"], case["test_size"])
        assert (train[:100], valid) == (case["train_first_100"], case["valid"])


def test_an_export_is_the_reference_dump(tmp_path, cli):
    corpus, dump = four_clips(tmp_path / "corpus"), expected("dump")
    aligned = f"features.durations.folder={dump}"
    result = cli("prepare", corpus, tmp_path / "s", "--recipe", "fastspeech2", "--set", aligned)
    assert "In 2 utterances, such as LJ001-0008, there are not as many durations" in result.err
    cli("export", tmp_path / "s", tmp_path / "dump", "--to", "tensorflow-tts")
    assert_same_dump(tmp_path / "dump", dump)


def test_importing_the_reference_dump_loses_nothing(tmp_path, cli):
    dump = expected("dump")
    assert cli("import", dump, tmp_path / "s", "--json").json["utterances"] == 4
    store = voxmill.open(tmp_path / "s")
    assert (store.splits["valid"].ids, store["LJ001-0008"]["text"]) == (
        ["LJ001-0008"],
        "has never been surpassed.",
    )
    (batch,) = voxmill.Loader(store.splits["valid"], 1)
    assert_close(
        batch["mel"][0], np.load(dump / "valid/norm-feats/LJ001-0008-norm-feats.npy"), 1e-6
    )
    cli("export", tmp_path / "s", tmp_path / "dump", "--to", "tensorflow-tts")
    assert_same_dump(tmp_path / "dump", dump)
    assert not any(cli("import", dump, tmp_path / "s", "--json").json["computed"].values())


def test_export_and_import_go_round_and_name_what_is_unpaired(corpus, tmp_path, cli):
    recipe = voxmill.recipe("tacotron2", {"features.mel.hop": 200, "features.mel.bins": 40})
    store = voxmill.prepare(corpus, tmp_path / "a", recipe)
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    imported = voxmill.import_store(tmp_path / "dump", tmp_path / "b")
    assert imported.recipe["features.mel.hop"] == 200
    batches = [
        next(iter(voxmill.Loader(s.select(store.ids), 12, shuffle=False)))
        for s in (store, imported)
    ]
    for name in ("tokens", "mel", "guided_attention"):
        assert_close(batches[0][name], batches[1][name], 1e-5)

    files = {
        n: next((tmp_path / "dump").rglob(f"clip00{n}-{kind}.npy"))
        for n, kind in enumerate(["ids", "raw-feats", "ids", "raw-feats"])
    }
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:300])
    np.save(files[2], [3, 999])
    np.save(files[3], np.array([print], object))
    reasons = {
        r["id"]: r["reason"]
        for r in cli("import", tmp_path / "dump", tmp_path / "b", "--json").json["rejected"]
    }
    assert "no file clip000-ids.npy" in reasons["clip000"]
    assert "cannot be read as an array" in reasons["clip001"]
    assert "has the id 999" in reasons["clip002"]
    assert "cannot be read as an array" in reasons["clip003"]
    assert "not a TensorFlowTTS dump" in cli("import", corpus, tmp_path / "c", status=1).err


def test_an_export_without_the_corpus_has_no_waves_and_a_changed_clip_is_refused(
    corpus, tmp_path, caplog
):
    store = voxmill.prepare(corpus, tmp_path / "s", "tacotron2")
    add_clip(corpus, "clip003", 77, samples=store["clip003"]["samples"])
    with pytest.raises(voxmill.DataError, match=r"clip003.wav has changed"):
        voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    shutil.rmtree(corpus)
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    assert "No waves are written" in caplog.text
    assert {path.name for path in (tmp_path / "dump/train").iterdir()} == {
        "ids",
        "raw-feats",
        "norm-feats",
    }


def test_batches_have_whole_decoder_steps_and_the_training_splits_normalisation(corpus, tmp_path):
    changes = {"features.guided_attention.reduction_factor": 3, "corpus.valid_share": 0.25}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("tacotron2", changes))
    frames = np.concatenate([row["mel"] for row in store.splits["train"]], dtype=np.float64)
    assert (len(store.splits["valid"]), store.stats["mel"].count) == (3, len(frames))
    for batch in voxmill.Loader(store, 5):
        _, steps, tokens = batch["guided_attention"].shape
        assert (3 * steps, tokens) == (batch["mel"].shape[1], batch["tokens"].shape[1])
        for at, row in enumerate(store[name] for name in batch["id"]):
            own, length = row["guided_attention"], len(row["mel"])
            assert own.shape == (-(-length // 3), len(row["tokens"]))
            assert batch["guided_attention_lengths"][at] == len(own)
            margins = [(0, steps - len(own)), (0, tokens - own.shape[1])]
            assert_close(batch["guided_attention"][at], np.pad(own, margins, constant_values=-1))
            normalised = (row["mel"] - frames.mean(axis=0)) / frames.std(axis=0)
            assert_close(batch["mel"][at, :length], normalised.astype(np.float32), 1e-4)


def test_durations_are_found_checked_and_can_guide_attention(corpus, tmp_path, caplog):
    store = voxmill.prepare(corpus, tmp_path / "s", "fastspeech2")
    assert store.recipe.fields == ("tokens", "mel", "pitch", "energy")
    assert "durations is left out" in caplog.text
    add_durations(store, corpus / "durations")
    (corpus / "durations/clip001-durations.npy").unlink()
    np.save(corpus / "durations/clip002-durations.npy", [1, 2])
    guided = {"enabled": True, "alignment": "durations", "reduction_factor": 2}
    recipe = voxmill.recipe("fastspeech2", {"features.guided_attention": guided})
    store = voxmill.prepare(corpus, tmp_path / "s", recipe)
    missing, wrong = (each["reason"] for each in store.rejected)
    assert "durations/clip001-durations.npy is missing" in missing
    assert "add up to 3 frames, but mel has" in wrong
    (batch,) = voxmill.Loader(store, 10)
    assert_close(batch["durations"].sum(axis=1), batch["mel_lengths"])
    for mask, durations in zip(batch["guided_attention"], batch["durations"], strict=True):
        tokens = np.repeat(np.arange(len(durations)), durations)
        assert not mask[np.arange(len(tokens)) // 2, tokens].any()  # at the decoder's rate
        assert mask.max() == 1


def test_silence_is_rejected_everywhere_dots_stay_in_ids_and_rates_are_converted(tmp_path):
    """TensorFlowTTS trains on clips that it rejects, cuts ids at a dot, and cannot resample."""
    folder = tmp_path / "corpus"
    lines = make_corpus(folder, 2) + [
        f"{name}|{add_clip(folder, name, 5)}" for name in ("c.1", "c.2")
    ]
    soundfile.write(folder / "wavs/silent.wav", np.zeros(9000), 22050)
    soundfile.write(folder / "wavs/fast.wav", voice(1, 16000, 32000), 32000)
    write_list(folder, [*lines, "silent|nothing", "fast|sooner", "c.1|again"])
    store = voxmill.prepare(folder, tmp_path / "s", "tacotron2")
    assert store.ids == ["clip000", "clip001", "c.1", "c.2", "fast"]
    assert [r["reason"].split(": ")[1][:22] for r in store.rejected] == [
        "its mel is -10 through",
        "the id is a duplicate ",
    ]
    assert store["fast"]["samples"] == 11025
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    assert sorted(p.name[:-8] for p in (tmp_path / "dump").rglob("*-ids.npy")) == sorted(store.ids)


def test_gain_reaches_the_wave_alone_or_everything():
    """TensorFlowTTS's gain changes the wave but not the mel."""
    samples, recipe = voice(0, 5000), voxmill.recipe("tacotron2", {"features.audio.enabled": True})
    plain, late, early = (
        voxmill.recipe(recipe, changes).extract(samples, 22050)
        for changes in ({}, {"features.audio.gain": 0.1}, {"audio.gain": 0.1})
    )
    assert len(plain["audio"]) == 256 * len(plain["mel"])
    assert_close(late["audio"], early["audio"])
    assert_close(late["mel"], plain["mel"])
    assert_close(early["mel"], plain["mel"] - 1, 1e-5)


def test_world_finds_a_known_pitch():
    time = np.arange(22050) / 22050
    tone = sum(np.sin(2 * np.pi * 180 * k * time) / k for k in (1, 2, 3)) / 3
    recipe = voxmill.recipe("fastspeech2", {"features.pitch.outliers": "keep"})
    pitch = recipe.extract(np.concatenate([tone, np.zeros(3000), tone]), 22050)["pitch"]
    assert abs(np.median(pitch) - 180) < 0.5
    assert not pitch[90:94].any()


def test_the_waves_of_segments_are_their_own_samples(tmp_path):
    (tmp_path / "data").mkdir()
    samples, spans = voice(0, 44100), {"a": (1.2, 1.8), "b": (0.2, 0.6), "c": (0.6, 1.0)}
    soundfile.write(tmp_path / "long.wav", samples, 22050, "FLOAT")
    write_list(tmp_path / "data", [f"long {tmp_path}/long.wav"], "wav.scp")
    write_list(tmp_path / "data", [f"{n} long {a} {b}" for n, (a, b) in spans.items()], "segments")
    write_list(tmp_path / "data", [f"{name} some words" for name in spans], "text")
    recipe = voxmill.recipe("tacotron2", {"corpus.valid_share": 0})
    store = voxmill.prepare(tmp_path / "data", tmp_path / "s", recipe)
    voxmill.export(store, tmp_path / "dump", "tensorflow-tts")
    assert np.load(tmp_path / "dump/train_utt_ids.npy").tolist() == ["a", "b", "c"]
    for name, (start, end) in spans.items():
        wave = np.load(tmp_path / f"dump/train/wavs/{name}-wave.npy")
        own = samples[round(start * 22050) : round(end * 22050)]
        assert len(wave) == 256 * (1 + len(own) // 256)
        assert_close(wave[: len(own)], own)


@pytest.mark.parametrize("statistics", [True, False])
def test_mels_that_were_imported_normalised_are_not_normalised_again(corpus, tmp_path, statistics):
    dump = tmp_path / "dump"
    voxmill.export(voxmill.prepare(corpus, tmp_path / "a", "tacotron2"), dump, "tensorflow-tts")
    for split in ("train", "valid"):
        shutil.rmtree(dump / split / "raw-feats")
    if not statistics:
        (dump / "stats.npy").unlink()
    voxmill.export(voxmill.import_store(dump, tmp_path / "b"), tmp_path / "again", "tensorflow-tts")
    assert_same_dump(tmp_path / "again", dump)


def test_speakers_and_splits_go_round_and_the_advice_fits(tmp_path, cli):
    rows = [
        (f"u{n}", speaker, "test" if n > 2 else "train")
        for n, speaker in enumerate(["zoe", "ann", "zoe", "ann"])
    ]
    entries = [
        {"audio_filepath": f"wavs/{name}.wav", "speaker": speaker, "split": f"{split}-clean"}
        | {"text": add_clip(tmp_path / "c", name, seed)}
        for seed, (name, speaker, split) in enumerate(rows)
    ]
    store = voxmill.prepare(
        write_manifest(tmp_path / "c/m.json", entries), tmp_path / "a", TACOTRON2
    )
    advice = cli("export", store.path, tmp_path / "dump", "--to", "tensorflow-tts").out
    assert "valid/" not in advice
    assert "nothing for --dev-dir" in advice
    assert "22,050 Hz is assumed" in cli("import", tmp_path / "dump", tmp_path / "b").err
    imported = voxmill.open(tmp_path / "b")
    assert sorted((row["id"], row["speaker"], row["split"]) for row in imported) == rows
    assert imported.speakers == store.speakers
    told = cli("import", tmp_path / "dump", tmp_path / "b", "--set", "audio.rate=22050")
    assert "assumed" not in told.err
    mapper = tmp_path / "dump/ljspeech_mapper.json"
    mapper.write_text(json.dumps(json.loads(mapper.read_text()) | {"utterance_speakers": {}}))
    assert "ids of 4 utterances" in cli("import", tmp_path / "dump", tmp_path / "d").err


@pytest.mark.parametrize(
    ("data", "problem"), [(b"", "is empty. Write it again"), (b"\x93NU", "again with numpy.save")]
)
def test_a_stub_of_an_array_is_named_as_one(corpus, tmp_path, data, problem):
    dump = tmp_path / "dump"
    voxmill.export(voxmill.prepare(corpus, tmp_path / "a", "tacotron2"), dump, "tensorflow-tts")
    next(dump.rglob("clip001-raw-feats.npy")).write_bytes(data)
    (rejected,) = voxmill.import_store(dump, tmp_path / "b").rejected
    assert problem in rejected["reason"]
