"""What the commands say: each thing once, and in words that lead to the next step."""

import re
import shlex
import sys
import time

import pytest
from toy_whisper import write_whisper

import voxmill
from support import add_clip, write_list
from voxmill._base import progress
from voxmill._base.errors import how_to_install, with_install_command, without_install_command
from voxmill._preparation.report import group_reasons

AUDIO = "--recipe", "audio"


def test_a_reason_that_many_share_is_given_once(cli, corpus, tmp_path):
    write_whisper(model := tmp_path / "tokenizer.json")
    call = "prepare", corpus, tmp_path / "s", "--recipe", "whisper", "--set", f"text.model={model}"
    names = [f"clip{n:03}" for n in range(12)]
    table = write_list(tmp_path, ["id,language", *(f"{n},tw" for n in names[2:])], "twi.csv")
    call += "--set", "text.language=de", "--join", table
    said = cli(*call).err
    assert "Rejected 10 of 12 utterances:\n  clip002: metadata.csv, line 3: " in said
    for text in (said, facts := cli("info", tmp_path / "s").out):
        assert text.count("text.fallback_language") == 1
        assert f"The same goes for 9 more: {', '.join(names[3:8])} and others" in text
    assert "tokenised by Whisper's multilingual tokeniser;" in facts


def test_every_rejected_utterance_is_counted_though_few_reasons_are_given():
    rows = [{"id": f"u{n}", "reason": f"list, line {n}: fault {n % 30}."} for n in range(90)]
    excluded, rejected, lines = group_reasons(rows)
    assert (excluded, rejected, len(lines)) == (0, 90, 41)
    assert lines[:2] == ["  u0: list, line 0: fault 0.", "    The same goes for 2 more: u30, u60"]
    assert lines[-1] == "  and 30 more, which --json lists"


def test_reasons_that_differ_only_in_the_rows_own_file_are_one():
    reasons = {"1": "1.wav is missing", "2": "2.wav is missing", "3": "lasts 3.5", "4": "lasts 4.5"}
    rows = [{"id": name, "reason": f"list: {own}."} for name, own in reasons.items()]
    assert group_reasons(rows).lines == [
        "  1: list: 1.wav is missing.",
        "    The same goes for 1 more: 2",
        "  3: list: lasts 3.5.",
        "  4: list: lasts 4.5.",
    ]


def test_an_exclusion_is_counted_and_is_no_warning(cli, corpus, tmp_path):
    call = "prepare", corpus, tmp_path / "s", *AUDIO
    cli(*call)
    call += "--exclude", write_list(tmp_path, ["clip003"], "bad.txt")
    done = cli(*call)
    assert ("Warning" in done.err, "ejected" in done.out + done.err) == (False, False)
    assert ", 1 excluded.\n" in done.out
    assert "1 utterance removed, which the store had before" in done.out
    assert re.search(r"Excluded +1\nRejected +0\n", cli("info", tmp_path / "s").out)
    (corpus / "wavs/clip005.wav").unlink()
    done = cli(*call)
    assert "Warning: Rejected 1 of 12 utterances, besides 1 excluded:\n  clip005" in done.err
    assert ", 1 rejected, 1 excluded.\n" in done.out
    assert [each["id"] for each in cli(*call, "--json").json["rejected"]] == ["clip003", "clip005"]


def test_none_is_an_empty_list(corpus, tmp_path):
    assert len(voxmill.prepare(corpus, tmp_path / "s", "audio", exclude=None)) == 12
    assert voxmill.audit(corpus, only=["unreadable"], skip=None).utterances == 12


def test_a_feature_that_one_recipe_lacks_is_one_line(cli):
    rows = [line.split(None, 1) for line in cli("recipes", "fastpitch", "hifigan").out.splitlines()]
    of_pitch = [(key, rest.split()) for key, rest in rows if key.startswith("features.pitch")]
    assert of_pitch == [("features.pitch", ["kind", '"pyin"', "-"])]
    assert voxmill.recipes("fastpitch", "hifigan")["features.pitch.kind"] == ("pyin", None)


def test_the_command_that_installs_an_extra_is_shown_and_not_stored(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    add_clip(corpus := tmp_path / "corpus", "good", 0)
    (corpus / "wavs/other.m4a").write_bytes(b"\0\0\0\x18ftypM4A \0\0\0\0M4A isom" + bytes(500))
    store, advice = tmp_path / "s", how_to_install("av")
    assert advice in cli("prepare", corpus, store, "--recipe", "kaldi-fbank").err
    stored = b"".join(file.read_bytes() for file in store.rglob("*") if file.is_file())
    assert b"Install the extra 'av'." in stored
    assert (sys.executable.encode() in stored, b"pip install" in stored) == (False, False)
    assert advice in cli("info", store).out
    assert advice in voxmill.audit(store, only=["rejected"]).findings[0]["detail"]


@pytest.mark.parametrize("extra", ["av", "newer"])
def test_the_command_can_be_taken_out_and_put_back(extra):
    shown = f"a.sph: it needs PyAV. {how_to_install(extra)}, or use `sph2pipe`."
    stored = without_install_command(shown)
    assert stored == f"a.sph: it needs PyAV. Install the extra '{extra}', or use `sph2pipe`."
    assert with_install_command(stored) == with_install_command(shown) == shown


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["info", "verify"])
def test_wrong_keys_name_the_store_and_no_file_in_it(cli, site, monkeypatch, command):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    site.answer = lambda request: (403, b"<Code>SignatureDoesNotMatch</Code>", {})
    said = cli(command, "s3://speech/lj.store", status=1).err
    assert "The keys for s3://speech/lj.store are wrong" in said


def test_a_log_is_not_given_the_same_count_twice(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_DELAYS", (0.001, 0.001))
    monkeypatch.setattr(progress, "_log", progress._Log())
    said = []

    def wait_for(count):
        deadline = time.monotonic() + 30
        while len(said) < count and time.monotonic() < deadline:
            time.sleep(0.03)
            said.extend(capsys.readouterr().err.splitlines())

    with progress.show_progress("Preparing", 12):
        wait_for(1)
    with progress.show_progress("Preparing", 12) as counter:
        time.sleep(0.03)
        counter.advance()
        wait_for(2)
        assert [line.split(",")[0] for line in said] == ["Preparing 0/12", "Preparing 1/12"]
        monkeypatch.setattr(progress, "_REPEAT_AFTER", 0)
        wait_for(3)
    assert said[2].startswith("Preparing 1/12")


def test_an_export_returns_what_the_command_prints_and_needs_no_store(cli, corpus, tmp_path):
    words = write_list(tmp_path, ["MILL  M IH1 L", "WIND  W IH1 N D"], "words")
    heteronyms = write_list(tmp_path, ["wind"], "heteronyms")
    files = {"text.dictionary": words, "text.heteronyms": heteronyms}
    store = voxmill.prepare(corpus, tmp_path / "s", "fastpitch", overrides=files)
    advice = voxmill.export(store, tmp_path / "one", "fastpitch")
    printed = cli("export", store.path, tmp_path / "two", "--to", "fastpitch").out
    assert printed.endswith(advice.replace(str(tmp_path / "one"), str(tmp_path / "two")) + "\n")
    assert "so the export holds out 1 utterance for validation" in advice
    flags = shlex.split(advice.partition("train.py: ")[2])
    for name, source in {"cmudict": words, "heteronyms": heteronyms}.items():
        copy = tmp_path / "one" / name
        assert flags[flags.index(f"--{name}-path") + 1] == copy.as_posix()
        assert copy.read_bytes() == source.read_bytes()
    assert not [flag for flag in flags if flag.startswith(f"{store.path.as_posix()}/")]
