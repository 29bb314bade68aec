"""NeMo's script and dataset."""

import json
import logging
import pickle
import random
import re
import shutil
import sys
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import torch

import voxmill
from support import (
    C2,
    C7,
    add_clip,
    assert_close,
    files_of,
    python,
    read_audio,
    reference,
    voice,
    write_list,
    write_manifest,
)
from voxmill.compat.nemo import MixerTTSXDataset, TTSDataset, replace_datasets
from voxmill.compat.nemo.__main__ import run as run_script

ALL = "sup_data_types=[log_mel,align_prior_matrix,pitch,voiced_mask,p_voiced,energy,speaker_id]"
TOLERANCES = {
    "log_mel": 5e-3,
    "align_prior_matrix": 2e-3,
    "energy": 1e-3,
    "pitch": 1e-4,
    "p_voiced": 1e-6,
}
LETTERS = {"_target_": "x.EnglishCharsTokenizer", "pad_with_space": True}


def expected(name):
    return reference(name, "nemo")


@pytest.fixture
def script(monkeypatch, capsys):
    """Run the script in this process, and check its exit status."""

    def run(*arguments, status=0):
        log, code = logging.getLogger("voxmill"), 0
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "level", log.level)
        monkeypatch.setattr(sys, "argv", ["nemo", *map(str, arguments)])
        try:
            run_script()
        except SystemExit as stop:
            code = stop.code
        result = capsys.readouterr()
        assert code == status, result
        return result

    return run


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Four clips by two speakers in the working folder, listed in the default manifest."""
    monkeypatch.chdir(tmp_path)
    listed = [
        {
            "audio_filepath": f"wavs/{name}.wav",
            "text": "x",
            "speaker": seed % 2,
            "duration": 1 + seed,
        }
        | {"normalized_text": add_clip(tmp_path, name, seed, 6000 + 1000 * seed)}
        for seed, name in enumerate("abcd")
    ]
    write_manifest(tmp_path / "train_manifest.json", listed)
    return listed


def figures(text):
    return [float(number) for number in re.findall(r"PITCH_\w+=([\d.]+)", text)]


def saved(folder="sup_data/pitch"):
    return {
        p.stem: torch.load(p, weights_only=True).numpy() for p in sorted(Path(folder).iterdir())
    }


@pytest.mark.sweep
@pytest.mark.parametrize(("variant", "version"), [("0.11", "0.11.0"), ("0.9", "0.9.0")])
def test_the_script_prints_nemos_statistics(ljspeech, tmp_path, variant, version):
    """An option chooses the pitch, where NeMo takes that of the installed librosa."""
    clips = [
        {"audio_filepath": str(p), "text": "", "duration": 1}
        for p in sorted(ljspeech.glob("wavs/*"))
    ]
    write_manifest(tmp_path / "m.json", clips)
    overrides = ["manifest_filepath=m.json", "++dataloader_params.num_workers=4"]
    if variant == "0.9":
        overrides.append("dataset.pitch_variant=0.9")
    result = python("-X", "importtime", "-m", "voxmill.compat.nemo", *overrides, cwd=tmp_path)
    wanted = json.loads(expected("pitch_stats.json").read_text())[version]
    lines = "PITCH_MEAN={mean}, PITCH_STD={std}\nPITCH_MIN={min}, PITCH_MAX={max}\n".format(
        **wanted
    )
    assert re.sub(r"\d+\.\d+", "", result.stdout) == "Processing m.json:\n" + re.sub(
        r"\d+\.\d+", "", lines
    )
    assert figures(result.stdout) == pytest.approx(
        figures(lines), abs=2e-5
    )  # one step of a float32
    assert all(float(np.float32(figure)) == figure for figure in figures(result.stdout))
    assert not re.search(r"\| +torch\n", result.stderr)
    assert [path.name for path in (tmp_path / "sup_data").iterdir()] == ["pitch"]
    pitch = expected("pitch_all.npz" if variant == "0.11" else "pitch_other_librosa.npz")
    for name, found in saved(tmp_path / "sup_data/pitch").items():
        assert_close(found, pitch[name if variant == "0.11" else f"0.9.0/{name}"], 1e-4)


def test_the_script_writes_every_type_and_adopts_nemos_own_files(
    ljspeech, tmp_path, script, monkeypatch
):
    monkeypatch.chdir(ljspeech)
    wanted, arguments = (
        expected("files/sup_data"),
        (f"manifest_filepath={expected('files/manifest.json')}", ALL),
    )
    script(*arguments, f"sup_data_path={tmp_path}/new")
    shutil.copytree(wanted, tmp_path / "old", copy_function=shutil.copyfile)
    assert "Warning" not in script(*arguments, f"sup_data_path={tmp_path}/old").err
    assert files_of(tmp_path / "new") == files_of(tmp_path / "old")
    assert files_of(tmp_path / "new").keys() == files_of(wanted).keys()
    for path in files_of(wanted):
        found = torch.load(tmp_path / "new" / path, weights_only=True)
        assert_close(found, torch.load(wanted / path), TOLERANCES.get(path.parent.name, 0))


@pytest.mark.parametrize(
    "case", ["ds_for_fastpitch_align", "ds_for_mixer_tts", "ds_for_mixer_tts_x", "all_types"]
)
def test_batches_are_nemos(ljspeech, tmp_path, monkeypatch, case):
    """That includes Mixer-TTS-X, whose dataset crashes in NeMo 1.23 and later."""
    monkeypatch.chdir(ljspeech)
    overrides = [
        f"manifest_filepath={expected('files/manifest.json')}",
        f"sup_data_path={tmp_path}",
    ]
    overrides += [f"phoneme_dict_path={expected('cmudict-0.7b_nv22.10.gz')}"]
    overrides += [f"heteronyms_path={expected('heteronyms-052722.gz')}"]
    overrides += [f"dataset.lm_model={expected('albert-base-v2.spiece.model.gz')}"]
    if case == "all_types":
        dataset = TTSDataset.from_config(*overrides, ALL)
    else:
        dataset = (MixerTTSXDataset if case.endswith("x") else TTSDataset).from_config(
            *overrides, config_name=case
        )
    arrays = expected("batch.npz")
    stored = "ds_for_fastpitch_align" if case == "ds_for_mixer_tts" else case
    keys = sorted({key for key in arrays if key.startswith(f"{stored}/")} - {f"{stored}/00_audio"})
    for _ in ("computed", "loaded"):
        (batch,) = torch.utils.data.DataLoader(dataset, 4, collate_fn=dataset.collate_fn)
        for found, key in zip(batch, ["ds_for_fastpitch_align/00_audio", *keys], strict=True):
            assert_close(found, arrays[key], TOLERANCES.get(key.split("/")[1][3:], 0))


def test_a_users_own_configuration_with_another_tokeniser_rate_and_trimming(
    entries, tmp_path, script
):
    samples = np.pad(voice(3, 30000, 44100), (9000, 7000))
    soundfile.write("wavs/a.wav", np.stack([samples, samples], axis=1), 44100, "FLOAT")
    (tmp_path / "conf").mkdir()
    write_list(
        tmp_path / "conf",
        [
            "manifest_filepath: ???",
            "sup_data_path: out",
            "dataset:",
            "  _target_: os.abort",
            "  manifest_filepath: ${manifest_filepath}",
            "  sup_data_path: ${sup_data_path}",
            "  sup_data_types: [align_prior_matrix, pitch, speaker_id]",
            "  sample_rate: 44100",
            "  n_fft: 2048",
            "  win_length: 2048",
            "  hop_length: 512",
            "  highfreq: null",
            "  trim: true",
            "  trim_top_db: 50",
            "  trim_frame_length: ${dataset.win_length}",
            "  trim_hop_length: ${dataset.hop_length}",
            "  text_normalizer: {_target_: os.abort, lang: de}",
            "  text_tokenizer: {_target_: os.abort, g2p: {phoneme_dict: gone.txt}}",
        ],
        "german.yaml",
    )
    arguments = ("--config-path=conf", "--config-name", "german.yaml")
    assert "manifest_filepath" in script(*arguments, status=2).err
    script("manifest_filepath=train_manifest.json", *arguments, "hydra.run.dir=.")
    trimmed, _ = librosa.effects.trim(samples, top_db=50, frame_length=2048, hop_length=512)
    wanted = librosa.pyin(trimmed, fmin=C2, fmax=C7, sr=44100, frame_length=2048, fill_na=0)[0]
    assert_close(saved("out/pitch")["a"], wanted.astype(np.float32), 1e-4)


def test_statistics_overall_and_by_speaker_serve_the_dataset(entries, script):
    result = script("per_speaker=true", "speaker_stats_path=stats.json", "dataset.hop_length=128")
    pitch = saved()
    assert len(pitch["a"]) == 1 + 6000 // 128  # NeMo's own pitch ignores hop_length
    table = json.loads(Path("stats.json").read_text())
    for key, names in (("default", "abcd"), ("0", "ac"), ("1", "bd")):
        voiced = torch.cat([torch.tensor(pitch[n][pitch[n] > 0]) for n in names]).double()
        wanted = [float(f(voiced)) for f in (torch.mean, torch.std, torch.min, torch.max)]
        assert list(table[key].values()) == pytest.approx(wanted, rel=1e-7)
    assert figures(result.out) == list(table["default"].values())
    assert f"SPEAKER=1, MEAN={table['1']['pitch_mean']}, STD=" in result.out
    arguments = {"sup_data_types": ["pitch"], "sup_data_path": "sup_data", "hop_length": 128}
    dataset = TTSDataset(
        "train_manifest.json",
        22050,
        LETTERS,
        **arguments,
        pitch_norm=True,
        pitch_stats_path="stats.json",
    )
    scaled = (pitch["b"] - table["1"]["pitch_mean"]) / table["1"]["pitch_std"]
    assert_close(dataset[1]["pitch"], np.where(pitch["b"] > 0, scaled, 0).astype(np.float32), 1e-5)


def test_saved_files_never_go_stale(entries, tmp_path, script):
    """NeMo trusts any file that it finds."""
    assert "Wrote 4 files" in script().err
    first = saved()
    assert "Wrote 0 files; 4 were current" in script().err
    add_clip(tmp_path, "a", 9, 6000)
    (tmp_path / "sup_data/pitch/b.pt").write_bytes(b"PK\3\4 cut off")
    torch.save(torch.full((len(first["c"]),), 99.0), "sup_data/pitch/c.pt")
    assert "2 files from another program did not match" in script().err
    assert [np.array_equal(first[name], values) for name, values in saved().items()] == [
        False,
        True,
        True,
        True,
    ]
    assert torch.load("sup_data/pitch_replaced/c.pt")[0] == 99
    assert "Wrote 4 files" in script("dataset.pitch_fmax=500").err


def test_the_script_loses_nobodys_file(entries, script):
    manifest = Path("train_manifest.json").read_bytes()
    assert "has no mark" in script("speaker_stats_path=train_manifest.json", status=2).err
    assert Path("train_manifest.json").read_bytes() == manifest
    assert not Path("sup_data").exists()
    for fmax in (500, 2000):
        script("speaker_stats_path=stats.json", f"dataset.pitch_fmax={fmax}")
    Path("stats.json").write_text(Path("stats.json").read_text().replace('"1"', '"7"'))
    assert "was changed" in script("speaker_stats_path=stats.json", status=2).err

    theirs = [saved()["a"] + shift for shift in (1, 2, 0.01)]
    for pitch in theirs:
        torch.save(torch.tensor(pitch), "sup_data/pitch/a.pt")
        script("dataset.pitch_fmax=2000")
    kept = saved("sup_data/pitch_replaced").values()
    assert sorted(each.tolist() for each in kept) == sorted(each.tolist() for each in theirs)


def test_an_exports_pitch_is_not_served_with_a_clip_that_was_replaced(entries, tmp_path):
    recipe = voxmill.recipe("nemo-fastpitch", {"features.pitch.fmax": 150})
    entries[2] |= {"offset": 0.05, "duration": 0.25}
    store = voxmill.prepare(write_manifest(tmp_path / "m.json", entries), "store", recipe)
    voxmill.export(store, "out", "nemo")
    add_clip(tmp_path, "a", 9, 6000)
    arguments = {"sup_data_types": ["pitch"], "sup_data_path": "out"}
    dataset = TTSDataset("out/manifest.json", 22050, LETTERS, **arguments)
    assert store[0]["pitch"].max() <= 150 < dataset[0]["pitch"].max()
    for row in (1, 2):
        assert_close(dataset[row]["pitch"], store[row]["pitch"])
    assert not Path("out/pitch_replaced").exists()


def test_the_dataset_uses_another_programs_file_only_if_it_fits(entries, tmp_path):
    (tmp_path / "pitch").mkdir()
    torch.save(torch.full((24,), 99.0), "pitch/a.pt")
    torch.save(torch.full((5,), 99.0), "pitch/b.pt")
    types = ["voiced_mask", "pitch"]
    dataset = TTSDataset(
        "train_manifest.json",
        22050,
        LETTERS,
        sup_data_types=types,
        pitch_folder="pitch",
        voiced_mask_folder="mask",
    )
    assert (dataset[0]["pitch"][0], len(dataset[1]["pitch"])) == (99, 28)
    assert type("Pitch", (), {"name": "pitch"}) in dataset.sup_data_types_set
    assert type("Pitch", (), {"name": "pitch"}) in dataset.sup_data_types


def test_names_are_nemos_and_clashes_are_refused(entries, tmp_path, script):
    """In NeMo, two clips can share a file's name, and one gets the other's pitch."""
    for seed, path in enumerate(["d/a/x", "d/b/x", "d/a_x"]):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"{path}.wav", voice(seed, 5000), 22050)

    def run(*paths, status=0):
        write_manifest(
            tmp_path / "train_manifest.json", [{"audio_filepath": f"{p}.wav"} for p in paths]
        )
        return script(status=status).err

    run("d/a/x", "d/b/x")
    run("d/a/x")
    assert list(saved()) == ["a_x", "b_x", "x"]
    assert "x.pt belongs to" in run("d/b/x", status=1)
    assert "line 2: d/a_x.wav and d/a/x.wav (train_manifest.json, line 1) would share" in run(
        "d/a/x", "d/a_x", status=1
    )
    assert "line 2: one of" in run("d/a/x", tmp_path / "d/b/x", status=1)


@pytest.mark.parametrize(
    "ignored", [b"wavs/c.wav\n", pickle.dumps(["wavs/c.wav"]), b' [\n"wavs/c.wav"]']
)
def test_everything_is_filtered_alike(entries, tmp_path, ignored):
    """In NeMo, one missing duration turns the limits off, and `ignore_file` can run code."""
    del entries[1]["duration"]  # it lasts a third of a second
    write_manifest(tmp_path / "m.json", [*entries, entries[2]])
    (tmp_path / "ignore").write_bytes(ignored)
    dataset = TTSDataset(
        ["m.json"], 22050, LETTERS, min_duration=0.5, max_duration=3.5, ignore_file="ignore"
    )
    assert (len(dataset), len(dataset.lengths), len(dataset[0]["audio"])) == (1, 1, 6000)
    assert TTSDataset.filter_files(entries, "ignore", 0.5, 3.5, None) == entries[:1]
    (tmp_path / "ignore").write_bytes(pickle.dumps([print]))
    with pytest.raises(voxmill.DataError, match=r"asks to run builtins.print"):
        TTSDataset("m.json", 22050, LETTERS, ignore_file="ignore")


@pytest.mark.parametrize("spelling", ["[old]/\xe9.wav", "[old]\\\xe9.wav", "[old]/e\u0301.wav"])
def test_a_clip_is_ignored_however_its_path_is_spelled(tmp_path, spelling):
    lines = [{"audio_filepath": path} for path in ("[old]\\\xe9.wav", "[old]/e.wav")]
    (tmp_path / "ignore").write_text(spelling, "utf-8")
    assert TTSDataset.filter_files(lines, tmp_path / "ignore", None, None) == lines[1:]


@pytest.mark.parametrize(
    "data",
    [b'// bad\n["a.wav"]', b'{"audio_filepath": "a.wav"}', b"['a.wav']", pickle.dumps(["a"], 0)],
)
def test_what_is_no_list_of_paths_is_not_taken_for_one(tmp_path, data):
    (tmp_path / "ignore").write_bytes(data)
    with pytest.raises(voxmill.DataError, match="is not a list of strings"):
        TTSDataset.filter_files([{"audio_filepath": "a.wav"}], tmp_path / "ignore", None, None)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ["--config-name", "ds_for_mixer"],
            2,
            "no built-in configuration named 'ds_for_mixer'. Did",
        ),
        (["--config-path", "nowhere"], 2, "nowhere, but there is no such folder"),
        (["manifest_path=m.json"], 2, "no key 'manifest_path'. Did you mean 'manifest_filepath'"),
        (["+dataset.trimm=true"], 2, "Did you mean 'dataset.trim'"),
        (["sup_data_path"], 2, "Write an override as in"),
        (["sup_data_path=${nothing}"], 2, "nothing"),
        (["sup_data_types=[pitch"], 2, "the override 'sup_data_types=[pitch'"),
        (["sup_data_types=[pich]"], 2, "Did you mean 'pitch'"),
        (["sup_data_types=[p_voiced]"], 2, "Add pitch to sup_data_types"),
        (["dataset.sample_rate=fast"], 2, "sample_rate"),
        (["dataset.win_length=2048"], 2, "win_length must be at most"),
        (["manifest_filepath=gone.json"], 2, "Cannot read gone.json"),
        (["dataset.min_duration=60"], 1, "within the duration limits"),
        (["++dataloader_params.num_worker=2"], 2, "mean 'dataloader_params.num_workers'"),
        (["++dataloader_param.num_workers=2"], 2, "mean 'dataloader_params.num_workers'"),
        (["++dataloader_params={num_worker: 2}"], 2, "mean 'dataloader_params.num_workers'"),
        (["+dataset.text_tokenizer.g2p.phoneme_probabilty=1"], 2, "g2p.phoneme_probability'?"),
        (["+dataloader_params.batch_size=2"], 0, "no use for 'dataloader_params.batch_size'"),
        (["dataset.pitch_variant=0.8"], 2, "0.9, 0.10 or 0.11"),
        (["dataset.window=han"], 2, "one of: hann, hamming, blackman, bartlett, none."),
        (["dataset.durs_type=mfa"], 2, "one of: aligner-based."),
        (["sup_data_path=wavs/a.wav"], 2, "its path is a file. Check sup_data_path"),
        (["speaker_stats_path=wavs"], 2, ". Check speaker_stats_path."),
        (["manifest_filepath=wavs"], 2, "Cannot read wavs"),
        (["manifest_filepath=[]"], 1, "manifest_filepath lists no clips"),
        (["sup_data_types=[pitch"], 2, "the YAML cannot be read at line"),
        (["dataset.n_fft=512"], 2, "win_length must be at most n_fft,"),
        (["dataset.pitch_fmin=30"], 0, "Raise pitch_fmin, or raise win_length to"),
        (["dataset.pitch_fmin=3000"], 2, "pitch_fmax"),
        ([ALL, "dataset.lowfreq=9000"], 2, "lowfreq must be below highfreq,"),
        (
            [ALL, "dataset.n_mels=900"],
            0,
            "FFT bins and are always silent. Lower n_mels or raise n_fft",
        ),
        (["dataset.trim=true", "dataset.trim_ref=1e9"], 1, "Lower trim_ref."),
    ],
)
def test_a_wrong_call_is_named(entries, script, arguments, status, message):
    assert message in script(*arguments, status=status).err


def test_bad_data_is_named(entries, tmp_path, script):
    """NeMo fails on these without saying which line is at fault."""
    del entries[2]["speaker"]
    write_manifest(tmp_path / "train_manifest.json", entries)
    assert (
        "line 3: sup_data_types has speaker_id"
        in script("sup_data_types=[pitch,speaker_id]", status=1).err
    )
    (tmp_path / "wavs/b.wav").write_bytes(b"not audio")
    assert "line 2: ./wavs/b.wav cannot be decoded" in script(status=1).err
    assert list(saved()) == ["a", "c", "d"]
    for name in "abcd":
        soundfile.write(f"wavs/{name}.wav", np.zeros(5000), 22050)
    assert "No frame of any clip is voiced" in script(status=1).err


def test_random_phones_are_seeded_and_differ_between_workers_and_epochs(entries, tmp_path):
    """NeMo's cannot be seeded, and repeat across workers and epochs."""
    write_manifest(tmp_path / "m.json", [e | {"normalized_text": "mill " * 30} for e in entries])
    g2p = {
        "_target_": "EnglishG2p",
        "phoneme_dict": write_list(tmp_path, ["MILL  M IH1 L"], "words"),
    }
    table = {"_target_": "EnglishPhonemesTokenizer", "stresses": True, "chars": True}
    table["g2p"] = g2p | {"phoneme_probability": 0.5}

    def epochs(seed, workers, numbers=(None, None)):
        torch.manual_seed(seed)
        dataset, rows = (
            TTSDataset("m.json", 22050, table, sup_data_types=["align_prior_matrix"]),
            [],
        )
        loader = torch.utils.data.DataLoader(
            dataset,
            num_workers=workers,
            collate_fn=dataset.collate_fn,
            persistent_workers=bool(workers),
        )
        for number in numbers:
            if number is not None:
                dataset.set_epoch(number)
            for _, _, text, _, prior in loader:
                assert prior.shape[2] == text.shape[1]
                rows.append(tuple(text[0].tolist()))
        return rows

    rows = epochs(0, 2)
    assert len(set(rows)) == 8
    assert rows == epochs(0, 0) != epochs(1, 0)
    assert epochs(0, 2, (1, 0)) == rows[4:] + rows[:4]


def test_reference_audio_is_another_clip_of_the_speaker_or_the_clip_itself(entries):
    def drawn(**options):
        types = {"sup_data_types": ["speaker_id", "reference_audio"]}
        dataset = TTSDataset("train_manifest.json", 22050, LETTERS, **types | options)
        *_, audio, lengths = dataset.collate_fn([dataset[1] for _ in range(20)])
        assert_close(audio[lengths.argmin(), :7000], read_audio("wavs/b.wav")[0])
        return set(lengths.tolist())

    random.seed(0)
    assert drawn() == {7000, 9000}
    assert drawn(reference_audio_type="ground-truth") == {7000}
    with pytest.raises(voxmill.UsageError, match="Add speaker_id"):
        drawn(sup_data_types=["reference_audio"])


def test_a_seed_decides_the_reference_audio(entries):
    def drawn(seed):
        types = ["speaker_id", "reference_audio"]
        dataset = TTSDataset("train_manifest.json", 22050, LETTERS, sup_data_types=types, seed=seed)
        return [len(dataset[1]["reference_audio"]) for _ in range(30)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert set(drawn(1)) == {7000, 9000}


def test_replacing_nemos_datasets_needs_nemo(monkeypatch):
    monkeypatch.setitem(sys.modules, "nemo", None)
    with pytest.raises(voxmill.UsageError, match=r"Install nemo_toolkit\[tts\]"):
        replace_datasets()


def test_a_users_own_tokeniser_normaliser_durations_and_mels(entries, tmp_path):
    del entries[0]["normalized_text"]
    entries[1]["mel_filepath"] = "own.pt"
    torch.save(torch.ones(1, 80, 28), "own.pt")
    torch.save({name: torch.arange(1 + n) for n, name in enumerate("abcd")}, "durations.pt")
    dataset = TTSDataset(
        write_manifest(tmp_path / "m.json", entries[:2]),
        22050,
        lambda text: list(text.encode()),
        text_normalizer=lambda text, times: text * times,
        text_normalizer_call_kwargs={"times": 2},
        text_tokenizer_pad_id=7,
        sup_data_types=["durations", "log_mel"],
        sup_data_path=tmp_path,
        durs_file="durations.pt",
    )
    audio, _, text, _, durations, mel, _ = dataset._collate_fn([dataset[0], dataset[1]])
    assert_close(audio[1], read_audio("wavs/b.wav")[0])
    assert (text[0, :3].tolist(), durations.tolist(), mel[1].min()) == (
        [120, 120, 7],
        [[0, 0], [0, 1]],
        1,
    )
    with pytest.raises(voxmill.UsageError, match=r"GermanCharsTokenizer.*pass NeMo's own object"):
        TTSDataset("m.json", 22050, {"_target_": "x.GermanCharsTokenizer"})


def test_librosa_0_10_is_the_old_pitch_and_the_dataset_leaves_its_files(entries, tmp_path, script):
    script("dataset.pitch_variant=0.9")
    before, arguments = files_of(tmp_path / "sup_data"), {"sup_data_path": "sup_data"}
    for release in ("0.10", "0.10.2"):
        assert "4 were current" in script(f"dataset.pitch_variant={release}").err
    arguments["sup_data_types"] = ["pitch"]
    with pytest.raises(voxmill.DataError, match=r"line 1: .*a.pt was made with other settings"):
        TTSDataset("train_manifest.json", 22050, LETTERS, **arguments)[0]
    dataset = TTSDataset("train_manifest.json", 22050, LETTERS, **arguments, pitch_variant=0.9)
    assert_close(dataset[0]["pitch"], saved()["a"])
    assert files_of(tmp_path / "sup_data") == before


def test_paths_may_look_like_numbers_and_added_keys_may_be_referred_to(entries, tmp_path, script):
    for name in ("2024", "2024.10", "007"):
        script(f"sup_data_path={name}")
        assert list(saved(f"{name}/pitch")) == list("abcd")
    assert "Warning" not in script("+year=2025", "sup_data_path=${year}").err
    assert list(saved("2025/pitch")) == list("abcd")


def test_offsets_empty_manifests_and_bad_yaml_are_named(entries, tmp_path, script):
    entries[0]["offset"], entries[1]["offset"] = 0, 0.1
    write_manifest(tmp_path / "train_manifest.json", entries)
    assert 'line 2: it has an "offset"' in script(status=1).err
    entries[1]["duration"] = 0.32  # so the file has been cut already
    write_manifest(tmp_path / "train_manifest.json", entries)
    script()
    write_manifest(tmp_path / "train_manifest.json", [])
    assert "train_manifest.json lists no clips" in script(status=1).err
    write_list(tmp_path, ["defaults: [base]"], "top.yaml")
    write_list(tmp_path, ["a: 1", "b: c: d"], "base.yaml")
    error = script("-cp", ".", "-cn", "top", status=2).err
    assert "In base.yaml: the YAML cannot be read at line 2, column 5" in error


def test_the_dataset_has_nemos_positions_and_attributes(entries, caplog):
    first = ("train_manifest.json", 22050, LETTERS | {"pad_with_spaces": True}, *[None] * 4)
    later = (3.5, 1.5, None, False, *[None] * 4, 512, 400, 100, "hamming", 20, 0, 4000)
    dataset = TTSDataset(*first, ["log_mel"], "out", *later, None, False, True, 3000)
    assert "no use for 'pad_with_spaces'. Did you mean 'pad_with_space'?" in caplog.text
    assert (dataset.sample_rate, len(dataset.data)) == (22050, 2)
    assert dataset.data[0] == {
        "audio_filepath": "wavs/b.wav",
        "original_text": "x",
        "normalized_text": entries[1]["normalized_text"],
        "mel_filepath": None,
        "duration": 2,
        "speaker_id": 1,
    }
    batch = dataset.general_collate_fn([dataset[0], dataset[1]])
    assert (batch["log_mel"].shape, batch["pitch"], batch["pitch_lens"]) == (
        (2, 20, 91),
        None,
        None,
    )
    assert batch["audio_lens"].tolist() == [9000, 9000]
    with pytest.raises(voxmill.UsageError, match="max_duration is given both"):
        TTSDataset(*first, None, None, 3.5, max_duration=1)
