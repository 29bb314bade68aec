"""A layout needs only its class and a line in the table."""

import shutil

import pytest

import voxmill
from support import DEMO
from voxmill._corpus import read_corpus
from voxmill._corpus.layouts import LAYOUTS
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.locate import locate_rows
from voxmill._storage.text_files import numbered_lines


class Prompts(Layout):
    file_names = "PROMPTS"
    aliases = ("voxforge",)

    def read(self, path, search):
        rows = []
        for number, line in numbered_lines(path):
            name, text = line.split(maxsplit=1)
            rows.append({"id": name, "audio_file": name, "text": text, "line": number})
        return locate_rows(rows, path, search)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """The demo corpus, with its metadata.csv, and a list in a layout that is last in the table."""
    monkeypatch.setitem(LAYOUTS, "prompts", Prompts())
    shutil.copytree(DEMO, tmp_path / "all/corpus")
    (tmp_path / "all/corpus/PROMPTS").write_text("mill-01 The first.\n\nmill-02 The second.\n")
    return tmp_path / "all/corpus"


@pytest.mark.parametrize("layout", [None, "prompts", "voxforge"])
@pytest.mark.parametrize("named", ["all", "all/corpus", "all/corpus/PROMPTS"])
def test_it_is_found_by_looking_or_by_name_and_a_list_gives_way(corpus, tmp_path, named, layout):
    found = read_corpus(tmp_path / named, layout=layout)
    assert (found.layout, found.root) == ("prompts", corpus)
    assert found.table["audio_file"].to_pylist() == ["wavs/mill-01.wav", "wavs/mill-02.wav"]
    assert found.place(1).endswith("PROMPTS, line 3")


def test_the_command_line_takes_it_and_still_takes_the_list(corpus, cli):
    assert cli("info", corpus, "--layout", "prompts", "--json").json["utterances"] == 2
    assert cli("info", corpus, "--layout", "list", "--json").json["utterances"] == 12


def test_messages_name_it(corpus):
    with pytest.raises(voxmill.UsageError, match=r"no layout 'promts'.*prompts"):
        read_corpus(corpus, layout="promts")
    (corpus / "wav.scp").write_text("a wavs/mill-01.wav")
    with pytest.raises(voxmill.UsageError, match=r"Several layouts fit.*kaldi.*prompts"):
        read_corpus(corpus)


def test_a_list_of_it_that_cannot_be_opened_is_refused(corpus):
    (corpus / "PROMPTS").unlink()
    (corpus / "PROMPTS").symlink_to("gone")
    with pytest.raises(voxmill.DataError, match="PROMPTS is a link to gone"):
        read_corpus(corpus)
