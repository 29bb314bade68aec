import io
import re
import shutil
import sys
import time
import tomllib

import pytest

from support import DEMO, python, write_list
from voxmill._base import progress
from voxmill._formats.id_lists import read_ids


def test_prepare_info_and_export(cli, corpus, tmp_path):
    write_list(corpus, [*(corpus / "metadata.csv").read_text().splitlines(), "gone|text"])
    store = tmp_path / "s"
    first = cli("prepare", corpus, store, "--recipe", "fastpitch", "--jobs", 1, "--json")
    assert first.json["computed"] == {"tokens": 12, "mel": 12, "pitch": 12, "energy": 12}
    assert [(each["id"], each["line"]) for each in first.json["rejected"]] == [("gone", 13)]
    assert "spelled with letters" in first.err
    assert "gone: metadata.csv, line 13" in first.err
    again = cli(
        "prepare", corpus, store, "--recipe", "fastpitch", "--set", "features.pitch.variant=0.11"
    )
    assert "Computed: pitch 12." in again.out

    of_corpus, of_store = (cli("info", path, "--json").json for path in (corpus, store))
    for facts in (of_corpus, of_store):
        assert (facts["utterances"], facts["speakers"]) == (12, 1)
        assert facts["seconds"] == pytest.approx(first.json["seconds"])
        assert facts["rejected"] == first.json["rejected"]
    assert (of_store["recipe"], len(of_store["stats"]["mel"]["mean"])) == ("fastpitch", 80)
    assert re.search(r"Utterances +12\n", cli("info", store).out)
    assert re.search(r'variant +"0.9" +"0.11"', cli("recipes", "fastpitch", store).out)
    cli("prepare", corpus, store, "--recipe", store, "--set", "features.mel.bins=40")
    (tmp_path / "out/.killed.voxmill-partial/mels").mkdir(parents=True)
    exported = cli("export", store, tmp_path / "out", "--to", "fastpitch").out
    assert "12 utterances" in exported
    assert exported.endswith("0.0 --text-cleaners english_cleaners_v2 --n-mel-channels 40\n")
    assert len(list((tmp_path / "out").iterdir())) == 5

    failed = cli("prepare", corpus, store, "--recipe", "fastpitch", "--strict", "--json", status=1)
    assert failed.json["rejected"] == first.json["rejected"]


def test_info_gives_lj_speechs_true_values(cli, ljspeech):
    facts = cli("info", ljspeech, "--json").json
    assert (facts["utterances"], facts["seconds"]) == (32, 4_889_504 / 22050)


def test_audit(cli, tmp_path):
    corpus, saved = shutil.copytree(DEMO, tmp_path / "corpus"), tmp_path / "bad.csv"
    assert "12 utterances, 18.9 s: nothing found." in cli("audit", corpus, "--strict").out
    (corpus / "wavs/mill-02.wav").write_bytes(b"")
    shutil.copyfile(corpus / "wavs/mill-03.wav", corpus / "wavs/mill-07.wav")
    printed = cli("audit", corpus, "--save", saved, "--only", "unreadable,duplicate").out
    assert "mill-07  It has the same audio as 'mill-03'." in printed
    assert read_ids(saved) == ["mill-02", "mill-07"]

    found = cli("audit", corpus, "--strict", "--json", "--save", saved, status=1).json
    assert list(found["findings"][0]) == ["id", "check", "value", "detail", "advice"]
    assert found["skipped"]["dropped_characters"] == "no recipe was given"
    cli("audit", corpus, "--strict", "--only", "silent", "--only", "quiet", "--skip", "quiet")


def test_help_takes_a_command(cli):
    assert cli("help", "prepare").out == cli("prepare", "--help").out
    assert "Did you mean 'prepare'" in cli("help", "prepar", status=2).err


def test_recipes(cli):
    assert re.search(r"^fastpitch +NVIDIA", cli("recipes").out, re.M)
    assert tomllib.loads(cli("recipes", "fastpitch").out)["audio"]["rate"] == 22050


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("prepare corpus s --recipe fastpich", 2, "Did you mean 'fastpitch'"),
        ("prepare corpus s --recipe fastpitch --set audio.rat=1", 2, "Did you mean 'audio.rate'"),
        ("prepare corpus s --recipe fastpitch --set audio.rate", 2, "has no value"),
        ("prepare corpus s --recipe fastpitch --jobs 0", 2, "jobs is 0"),
        ("prepare corpus s --recipe fastpitch --layout lj", 2, "There is no layout"),
        ("prepare corpus s --recipe none.toml", 2, "no recipe file"),
        ("prepare corpus s", 2, "--recipe"),
        ("prepare nowhere s --recipe fastpitch", 2, "no corpus at nowhere"),
        ("prepare corpus/wavs s --recipe fastpitch", 1, "has no transcript"),
        ("prepare corpus/wavs/clip000.wav s --recipe fastpitch", 1, "is one clip"),
        ("prepare corpus --recipe fastpitch", 2, "and then the store"),
        ("info nowhere", 2, "nowhere"),
        ("export corpus out --to fastpitch", 2, "not a voxmill store"),
        ("demo corpus", 2, "not empty"),
        ("audit nowhere", 2, "no corpus at nowhere"),
        ("audit corpus --skip cliped", 2, "Did you mean 'clipped'"),
        ("audit corpus --only asr", 2, "needs a recogniser"),
        ("audit corpus --set text.dictionary=x", 2, "Name one with --recipe"),
        ("audit corpus --html corpus", 2, "Cannot write corpus"),
        ("audit corpus --save corpus/metadata.csv", 2, "voxmill's own list of findings"),
    ],
)
def test_a_mistake_gives_a_message_and_makes_nothing(
    cli, corpus, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(corpus.parent)
    result = cli(*arguments.split(), status=status)
    assert message in result.err
    assert not result.out
    assert [path.name for path in corpus.parent.iterdir()] == ["corpus"]


def test_the_demo_runs_twice(cli, tmp_path):
    first, second = (cli("demo", tmp_path).out for _ in range(2))
    assert "synthetic" in first
    assert "12 utterances" in first
    assert len(re.findall(r"\(4, \d+, 80\)", first)) == 3
    assert "Nothing needed computing" in second
    assert f"Open {tmp_path / 'audit.html'} in a browser" in first
    assert (tmp_path / "audit.html").read_text("utf-8").count('"audio":"data:audio/') == 12
    assert sum(path.stat().st_size for path in DEMO.rglob("*.*")) < 10**6


@pytest.mark.parametrize("arguments", [["--help"], ["recipes", "fastpitch"], ["info"]], ids=str)
def test_light_commands_load_neither_numba_nor_a_framework(store, arguments):
    arguments = [*arguments, store.path] if arguments == ["info"] else arguments
    log = python("-X", "importtime", "-m", "voxmill", *arguments).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"numba", "torch", "tensorflow", "jax", "librosa", "scipy"}


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_a_rate_and_the_time_left(monkeypatch, terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(progress, "_LOG_DELAYS", (0.01, 0.01))
    wanted = re.compile(r"Preparing.* 1/4, [\d,.]+ utterances/s \(.* real time\), [\d.]+ s left")
    with progress.show_progress("Preparing", 4) as counter:
        counter.advance(2.0)
        for _ in range(1000):
            if wanted.search(screen.getvalue()):
                break
            time.sleep(0.01)
    assert wanted.search(screen.getvalue())


def test_info_counts_the_unnamed_speaker_of_each_corpus(cli, corpus, store, tmp_path):
    both = [shutil.copytree(corpus, tmp_path / "two" / name) for name in ("ann", "bob")]
    for paths in (both, [tmp_path / "two"]):
        facts = cli("info", *paths, "--json").json
        assert (facts["utterances"], facts["speakers"]) == (24, 2)
    assert "Name it alone" in cli("info", corpus, store.path, status=2).err
