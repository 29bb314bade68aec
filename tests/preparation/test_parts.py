"""Independent processes that share nothing but the folder."""

import subprocess
import sys

import pytest
import soundfile

import voxmill
from support import contents, make_corpus, speech_manifest, voice, write_list
from voxmill._audio.clips import ClipReader
from voxmill._preparation import sources


def at_once(commands):
    processes = [
        subprocess.Popen([sys.executable, *map(str, each)], stdout=subprocess.PIPE, text=True)
        for each in commands
    ]
    said = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(commands)
    return said


@pytest.mark.slow
def test_parts_at_once_and_a_join_equal_one_run(cli, corpus, tmp_path):
    (corpus / "wavs/clip004.wav").write_bytes(b"broken")
    call = ["prepare", corpus, tmp_path / "s", "--recipe", "fastpitch"]
    said = at_once([["-m", "voxmill", *call, "--part", f"{n}/3"] for n in (1, 2, 3)])
    assert "3 utterances in this part, 1 rejected" in said[1]
    with pytest.raises(voxmill.DataError, match="unfinished"):
        voxmill.open(tmp_path / "s")
    assert not any(cli(*call, "--json").json["computed"].values())
    whole = voxmill.prepare(corpus, tmp_path / "whole", "fastpitch")
    assert contents(voxmill.open(tmp_path / "s")) == contents(whole)
    voxmill.Loader(whole, 2).load_state_dict(voxmill.Loader(voxmill.open(call[2]), 2).state_dict())


@pytest.mark.parametrize("parts", [1, 5, 30])
def test_parts_share_the_rows_out_and_the_join_reads_no_audio(
    cli, corpus, tmp_path, monkeypatch, parts
):
    monkeypatch.setattr(sources, "_SETTLED_NANOSECONDS", -(10**9))
    call = ["prepare", corpus, tmp_path / "s", "--recipe", "fastpitch", "--json"]
    counts = [cli(*call, f"--part={n + 1}/{parts}").json["computed"]["mel"] for n in range(parts)]
    assert (sum(counts), max(counts) - min(counts) <= 1) == (12, True)
    monkeypatch.delattr(ClipReader, "fetch")
    assert cli(*call).json["utterances"] == 12


def test_the_join_fits_the_vocabulary_and_does_what_no_part_did(cli, tmp_path):
    (tmp_path / "c").mkdir()
    manifest, pairs = speech_manifest(tmp_path / "c", 9), {"text.symbols": "bi_graphemes"}
    call = ["prepare", manifest, tmp_path / "s", "--recipe=deepspeech", "--json"]
    call += ["--set", "text.symbols=bi_graphemes"]
    assert cli(*call, "--part", "3/3").json["computed"] == {"spectrogram": 3}
    assert cli(*call).json["computed"] == {"tokens": 9, "spectrogram": 6}
    whole = voxmill.prepare(manifest, tmp_path / "whole", voxmill.recipe("deepspeech", pairs))
    assert contents(voxmill.open(tmp_path / "s")) == contents(whole)


def test_a_recordings_rows_go_to_one_part(cli, tmp_path):
    (corpus := tmp_path / "c").mkdir()
    for seed, name in enumerate("ab"):
        soundfile.write(corpus / f"{name}.wav", voice(seed, 48000, 16000), 16000)
    write_list(corpus, ["a a.wav", "b b.wav"], "wav.scp")
    write_list(corpus, [f"u{n} {'ab'[n % 2]} {n / 2} {n / 2 + 0.4}" for n in range(5)], "segments")
    call = ["prepare", corpus, tmp_path / "s", "--recipe=kaldi-fbank", "--json"]
    assert [cli(*call, f"--part={n}/4").json["utterances"] for n in (1, 2, 3, 4)] == [3, 0, 2, 0]


@pytest.mark.parametrize("part", ["0/4", "5/4", "1", "a/b", "1/0", "-1/4"])
def test_a_part_that_cannot_be_is_a_wrong_call(cli, corpus, tmp_path, part):
    said = cli("prepare", corpus, tmp_path / "s", "--recipe=fastpitch", f"--part={part}", status=2)
    assert "1/8" in said.err
    assert not (tmp_path / "s").exists()


@pytest.mark.heavy
def test_of_eight_ranks_one_works_and_all_get_the_store(tmp_path):
    make_corpus(tmp_path / "c", 30)
    script = (
        "import sys, voxmill; from voxmill._corpus import read_corpus; from pathlib import Path; "
        "from voxmill._preparation.prepare import Options, update_store as update; "
        "store, report = update(read_corpus(sys.argv[1]), Path(sys.argv[2]), "
        "voxmill.recipe('fastpitch'), Options()); print(len(store), report.computed['mel'])"
    )
    said = at_once([["-c", script, tmp_path / "c", tmp_path / "s"]] * 8)
    assert sorted(said) == ["30 0\n"] * 7 + ["30 30\n"]


def test_a_part_runs_a_function_of_text_though_the_vocabulary_is_yet_to_be_learnt(
    cli, corpus, tmp_path
):
    (tmp_path / "own.py").write_text(
        "import voxmill\n"
        "@voxmill.feature(shape=(1,))\ndef letters(samples, text):\n    return len(text)\n"
        "@voxmill.feature(shape=(1,))\ndef ids(tokens):\n    return len(tokens)\n"
    )
    call = ["prepare", corpus, tmp_path / "s", "--recipe=tts", "--json"]
    call += [f"--set=features.{name}={tmp_path}/own.py:{name}" for name in ("letters", "ids")]
    computed = cli(*call, "--part=1/1").json["computed"]
    assert (computed["letters"], {"tokens", "ids"} & {*computed}) == (12, set())
    joined = cli(*call).json["computed"]
    assert {name: count for name, count in joined.items() if count} == {"tokens": 12, "ids": 12}
