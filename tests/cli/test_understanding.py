"""What `info` and `prepare` say of how they read a corpus, and that their advice works."""

import logging
import re
import shlex
import tarfile
from dataclasses import replace

import pytest

import voxmill
from support import DEMO, write_list
from voxmill._corpus import read_corpus
from voxmill._corpus.understanding import understanding_of
from voxmill._features.tokens import tokens_of
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.toml import builtin_names

WITH_TEXT = [n for n in builtin_names() if tokens_of(settings_of(voxmill.recipe(n))) and n != "lm"]


def advice(printed, lead):
    return shlex.split(re.search(f"{lead} (--.*)", printed)[1])


def test_info_and_prepare_name_each_roles_column(cli, corpus, tmp_path):
    rows = ["wav,sentence,spk,start,end", "clip000.wav,a \x1b[31mmill,Ann,0.01,0.09"]
    table = write_list(corpus, rows, "list.csv")
    found = cli("info", table, "--json").json["understood"]
    assert found.pop("sample") == {
        "id": "clip000-00000010",
        "audio": "wavs/clip000.wav",
        "start": 0.01,
        "end": 0.09,
        "channel": None,
        "text": "a \x1b[31mmill",
        "speaker": "Ann",
        "split": None,
    }
    assert found.pop("split") is None
    columns = {"audio": "wav", "text": "sentence", "speaker": "spk", "times": "start"}
    for role, name in columns.items():
        assert re.match(f"list.csv: .*'{name}'", found[role])
    prepared = cli("prepare", table, tmp_path / "s", "--recipe", "asr", "--json")
    for printed in (cli("info", table).out, prepared.err):
        assert re.search(r"Text from +list.csv: column 'sentence'\n", printed)
        assert re.search(r"Split from +none\n", printed)
        assert r"text 'a \x1b[31mmill', speaker 'Ann'" in printed


def test_the_recipes_text_column_and_split_are_logged(corpus, tmp_path, caplog):
    table = write_list(corpus, ["wav,text,phones", "clip000.wav,a,ey", "clip001.wav,b,bi"], "a.csv")
    recipe = voxmill.recipe("asr", {"corpus.text_column": "phones", "corpus.valid_share": 0.5})
    with caplog.at_level(logging.INFO, "voxmill"):
        voxmill.prepare(table, tmp_path / "s", recipe)
    assert re.search(r"Text from +corpus.text_column: column 'phones'\n", caplog.text)
    assert re.search(r"Split from +corpus.valid_share: 0.5 of", caplog.text)
    assert "text 'ey'" in caplog.text


def test_thousands_of_parts_take_one_short_line(corpus):
    parts = [(f"{n}.srt", {"text": "each cue", "audio": f"{n}.wav"}) for n in range(5000)]
    found = understanding_of(replace(read_corpus(corpus), understood=parts))
    assert found["text"] == "0.srt, 1.srt, 2.srt and 4,997 more: each cue"
    assert found["audio"] == "0.srt: 0.wav; 1.srt: 1.wav; 4,997 other ways; 4999.srt: 4999.wav"


def test_no_transcript_names_the_files_that_were_passed_over(cli, corpus, tmp_path):
    clips = corpus / "wavs"
    for name in ("README.txt", "plot.png", "all.eaf", *(f"note{n}.xml" for n in range(7))):
        (clips / name).write_text("<a/>")
    found = cli("info", clips, "--json").json["unread_text"]
    assert (found["files"], found["columns"]) == (8, [])
    failed = cli("prepare", clips, tmp_path / "s", "--recipe", "tts", status=1)
    for printed in (cli("info", clips).out, failed.err):
        assert f"8 files that could hold text: {clips}/note0.xml, {clips}/all.eaf, " in printed
    assert cli("info", corpus, "--json").json["unread_text"] is None


def test_no_transcript_points_to_subtitles_and_to_files_of_any_kind(cli, corpus):
    clips = corpus / "wavs"
    write_list(clips, ["file_name,genre", "clip000.wav,news"], "metadata.csv")
    (clips / "clip000.srt").write_text("00:00:00,000 --> 00:00:00,100\nmill\n")
    names = ("an4.transcription", "talks.yaml", "talks.en")
    for name in names:
        (clips / name).write_text("a mill")
    printed = cli("info", clips).out
    assert all(name in printed for name in names)
    assert cli("info", clips, *advice(printed, "folder with"), "--json").json["transcribed"] == 1


def test_one_tar_file_with_no_text_points_to_its_folder(cli, corpus, tmp_path):
    with tarfile.open(tmp_path / "audio_0.tar", "w") as tar:
        tar.add(corpus / "wavs/clip000.wav", "clip000.wav")
    assert f"set's folder: {tmp_path}\n" in cli("info", tmp_path / "audio_0.tar").out


def test_a_column_that_could_be_the_speaker_is_offered(cli, corpus):
    rows = [f"clip00{n}.wav,a mill,{'ann' if n else 'bob'},take{n}" for n in range(4)]
    table = write_list(corpus, ["wav,text,reader,take", *rows], "a.csv")
    option = advice(cli("info", table).out, "names the speakers, give")
    assert option == ["--column", "speaker=reader"]
    assert cli("info", table, *option, "--json").json["speakers"] == 2


@pytest.mark.parametrize("is_joined", [False, True])
def test_the_advice_on_a_column_works(cli, corpus, tmp_path, is_joined):
    rows = ["id,mood,snr,what's said", "clip000,sad,3,millwheel", "clip001,calm,4,waterwheel"]
    table = write_list(
        corpus, rows if is_joined else [rows[0].replace("id", "wav", 1), *rows[1:]], "a.csv"
    )
    source = [corpus / "wavs", "--join", table] if is_joined else [table]
    command = "prepare", *source, tmp_path / "s", "--recipe", "asr"
    printed = cli(*command, status=1).err
    assert "could be the text: \"what's said\", 'mood'." in printed
    assert ("--column" in printed) != is_joined
    cli(*command, *advice(printed, "as in"))
    assert voxmill.open(tmp_path / "s")["clip001"]["text"] == "waterwheel"


@pytest.mark.parametrize("name", WITH_TEXT)
def test_the_advice_on_doing_without_text_works(cli, tmp_path, name):
    command = "prepare", DEMO / "wavs", tmp_path / "s", "--recipe", name
    cli(*command, *advice(cli(*command, status=1).err, "without text, add"))
    store = voxmill.open(tmp_path / "s")
    batch = next(iter(voxmill.Loader(store, 2)))
    assert len(store) == 12
    assert store.recipe.fields
    assert set(store.recipe.fields) <= set(batch) - {"tokens", "prior"}


def test_removing_tokens_turns_off_only_what_nothing_asks_for():
    def fields(changes):
        return voxmill.recipe("tts", {"features.tokens": None} | changes).fields

    assert fields({}) == fields({"features.prior": None}) == ("mel", "pitch", "energy")
    renamed = {"features.letters.kind": "tokens"}
    assert "prior" in fields(renamed | {"features.prior.tokens": "letters"})
    for changes in (renamed, {"features.prior.form": "exact"}):
        with pytest.raises(voxmill.UsageError, match=r"features\.prior\.tokens is 'tokens'"):
            fields(changes)


@pytest.mark.parametrize(
    "option", ["--columns=id", "--column=text=a", "--encoding=ascii", "--join=a"]
)
def test_options_for_lists_are_refused_with_a_store_or_plain_text(cli, store, tmp_path, option):
    commands = [["info", store.path], ["audit", store.path]]
    if "encoding" not in option:
        text = write_list(tmp_path, ["a mill"], "a.txt")
        commands.append(["prepare", text, tmp_path / "s", "--recipe", "lm"])
    for command in commands:
        assert f"{option.partition('=')[0]} has no use" in cli(*command, option, status=2).err


def test_plain_text_is_read_in_its_encoding(tmp_path):
    text, recipe = tmp_path / "a.txt", voxmill.recipe("lm", {"text.vocabulary_size": 14})
    text.write_bytes("the café mill\nthe mill café\n".encode("cp1252"))
    with pytest.raises(voxmill.DataError, match="line 1"):
        voxmill.prepare(text, tmp_path / "s", recipe)
    for encoding, wanted in (("cp1252", "the café mill"), ("cp1251", "the cafй mill")):
        store = voxmill.prepare(text, tmp_path / "s", recipe, encoding=encoding)
        assert store[0]["text"] == wanted
