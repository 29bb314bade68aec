"""Utterances that a store leaves out: what is remembered of them, and what is said."""

import errno
import os

import pytest

import voxmill
from support import add_clip, contents, crashing_on, make_corpus, python, write_list
from voxmill._audio.clips import ClipReader

FATAL = """
import ctypes, os, pathlib, voxmill
@voxmill.feature(shape=(1,))
def level(samples, text):
    if text == "fatal":
        with pathlib.Path(__file__).with_name("deaths").open("a") as deaths:
            deaths.write("x")
        {}
    return 1
"""


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded."""
    names, decode = [], ClipReader.decode
    monkeypatch.setattr(ClipReader, "decode", lambda s, c: names.append(c.file) or decode(s, c))
    return names


class Gate:
    """A function that raises for texts with "bad" in them, in a way that no hash sees."""

    def __init__(self, error):
        self.error, self.refused = error, 0

        def level(samples, text):
            if self.error and "bad" in text:
                self.refused += 1
                raise self.error
            return 1

        changes = {"features.level": voxmill.feature(shape=(1,))(level), "corpus.max_rejected": 1}
        self.recipe = voxmill.recipe("asr", changes)


def spoil(folder, good, bad):
    lines = make_corpus(folder, good + bad)
    write_list(folder, [*lines[:good], *(f"{line} bad" for line in lines[good:])])
    return folder


def test_rejections_are_remembered_until_the_function_is_fixed(tmp_path):
    corpus, gate = spoil(tmp_path / "c", 5, 25), Gate(ValueError("no"))
    first = voxmill.prepare(corpus, tmp_path / "s", gate.recipe, jobs=1)
    assert (len(first), gate.refused) == (5, 25)
    voxmill.clean(tmp_path / "s")
    assert contents(voxmill.prepare(corpus, tmp_path / "s", gate.recipe)) == contents(first)
    assert gate.refused == 25 + 2
    gate.error = None
    assert len(voxmill.prepare(corpus, tmp_path / "s", gate.recipe)) == 30


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        ModuleNotFoundError("No module named 'model'"),
        RuntimeError("CUDA out of memory."),
    ],
)
def test_a_transient_fault_is_tried_again_and_never_fails_a_rerun(tmp_path, error):
    corpus, gate = spoil(tmp_path / "c", 2, 21), Gate(error)
    for _ in range(2):
        assert len(voxmill.prepare(corpus, tmp_path / "s", gate.recipe, jobs=1)) == 2
    assert gate.refused == 2 * 21


def test_excluded_and_broken_clips_are_decoded_once_until_something_changes(
    corpus, tmp_path, decoded
):
    def prepare(seconds):
        decoded.clear()
        chosen = voxmill.recipe("asr", {"corpus.max_seconds": seconds})
        return voxmill.prepare(corpus, tmp_path / "s", chosen)

    for name in ("clip003", "clip004"):
        (corpus / f"wavs/{name}.wav").write_bytes(b"broken")
    first = prepare(0.3)
    assert 2 < len(first.rejected) < 12
    for path in corpus.glob("wavs/*"):
        path.touch()
    assert contents(prepare(0.3)) == contents(first)
    assert decoded == []
    add_clip(corpus, "clip003", 3, 4000)
    assert "clip003" in prepare(0.3).ids
    assert decoded == ["wavs/clip003.wav"]
    assert [each["id"] for each in prepare(9).rejected] == ["clip004"]


def fatal(tmp_path, death):
    lines = make_corpus(tmp_path / "c", 2)
    write_list(tmp_path / "c", [lines[0], "clip001|fatal"])
    (tmp_path / "own.py").write_text(FATAL.format(death))
    (tmp_path / "deaths").touch()
    return voxmill.recipe("asr", {"features.level": f"{tmp_path}/own.py:level"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("death", "is_remembered"), [("ctypes.string_at(0)", True), ("os.kill(os.getpid(), 9)", False)]
)
def test_a_crash_is_remembered_but_not_a_kill(tmp_path, death, is_remembered):
    chosen, deaths = fatal(tmp_path, death), []
    for _ in range(2):
        store = voxmill.prepare(tmp_path / "c", tmp_path / "s", chosen, isolate=True, jobs=1)
        assert "it crashed" in store.rejected[0]["reason"]
        deaths.append((tmp_path / "deaths").read_text())
    assert (deaths[0] == deaths[1]) == is_remembered


@pytest.mark.slow
def test_python_passes_over_a_clip_that_the_command_found_fatal_to_open(tmp_path):
    corpus = tmp_path / "c"
    write_list(corpus, [*make_corpus(corpus, 1), f"poison|{add_clip(corpus, 'poison', 9)}"])
    script = (  # with clips that count as settled, however fast the machine is
        "import sys, voxmill; from voxmill._preparation import sources; "
        "sources._SETTLED_NANOSECONDS = 0; "
        "print(voxmill.prepare('c', 's', 'asr', isolate=len(sys.argv) > 1, jobs=1).rejected)"
    )
    options = {"cwd": tmp_path, "env": os.environ | crashing_on("poison", tmp_path / "site")}
    isolated = python("-c", script, "isolate", **options).stdout
    assert "it crashed" in isolated
    assert python("-c", script, **options).stdout == isolated
    add_clip(corpus, "poison", 10)
    assert len(voxmill.prepare(corpus, tmp_path / "s", "asr")) == 2


def test_a_function_of_the_main_program_is_refused_before_a_child_fails(tmp_path):
    write_list(tmp_path / "c", make_corpus(tmp_path / "c", 1))
    script = (
        "import voxmill\ndef same(text): return text\n"
        "recipe = voxmill.recipe('asr', {'text.function': same})\n"
        "try: voxmill.prepare('c', 's', recipe, isolate=True)\n"
        "except voxmill.UsageError as error: print(error)"
    )
    assert "file.py:name" in python("-c", script, cwd=tmp_path).stdout


def test_an_error_in_a_child_arrives_and_is_no_crash(tmp_path):
    chosen = fatal(tmp_path, "raise type('Odd', (BaseException,), {})(lambda: 0)")
    with pytest.raises(voxmill.VoxmillError, match="with Odd"):
        voxmill.prepare(tmp_path / "c", tmp_path / "s", chosen, isolate=True, jobs=1)


@pytest.mark.sweep
@pytest.mark.parametrize("isolate", [False, True])
def test_a_clip_that_exhausts_memory_is_left_out_until_there_is_enough(tmp_path, isolate):
    chosen = fatal(tmp_path, "bytearray(2**60 * ('GREEDY' in os.environ))")
    arguments = tmp_path / "c", tmp_path / "s", chosen
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GREEDY", "1")
        store = voxmill.prepare(*arguments, isolate=isolate, jobs=1)
    assert list(store.ids) == ["clip000"]
    assert "not enough memory" in store.rejected[0]["reason"]
    assert len(voxmill.prepare(*arguments, isolate=isolate, jobs=1)) == 2


@pytest.mark.parametrize(
    "error", [ValueError(), SystemExit(), type("Mute", (Exception,), {"__str__": None})()]
)
def test_a_function_that_raises_without_words_rejects_its_clip(tmp_path, error):
    store = voxmill.prepare(spoil(tmp_path / "c", 1, 1), tmp_path / "s", Gate(error).recipe)
    assert f"raised {type(error).__name__}, at line" in store.rejected[0]["reason"]


@pytest.mark.slow
def test_rows_that_vanish_are_named_under_default_logging(corpus, tmp_path):
    voxmill.prepare(corpus, tmp_path / "s", "asr")
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[:10])
    script = "import voxmill; voxmill.prepare('corpus', 's', 'asr')"
    said = python("-c", script, cwd=tmp_path).stderr
    assert "no longer has 2 of the store's 12 utterances (clip010, clip011)" in said


def test_a_strict_run_allows_lost_punctuation_but_no_lost_letter_or_digit(cli, tmp_path):
    corpus, folder = tmp_path / "c", tmp_path / "s"
    make_corpus(corpus, 3)
    write_list(corpus, ["clip000|the mill ☃ *", "clip001|the 水 mill", "clip002|mill 7"])
    assert len(voxmill.prepare(corpus, folder, "nemo-fastpitch")) == 3
    lost = r"(?s)2 of 3 .*clip001: .* loses '水'.*clip002: .* loses '7'"
    for store in (folder, tmp_path / "new"):
        with pytest.raises(voxmill.DataError, match=lost):
            voxmill.prepare(corpus, store, "nemo-fastpitch", strict=True)
    call = ["prepare", corpus, folder, "--recipe=nemo-fastpitch", "--strict"]
    assert "clip002" in cli(*call, "--part=3/3", status=1).err
    write_list(corpus, ["clip000|the mill ☃ *", "clip001|the mill", "clip002|mill seven"])
    cli(*call)
    assert voxmill.open(folder).notices.num_rows
