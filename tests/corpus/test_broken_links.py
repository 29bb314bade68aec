"""A link that leads nowhere, or a folder that may not be read, never just shrinks a corpus."""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import python, voice
from voxmill._corpus import read_corpus
from voxmill._storage.folders import walk_files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")


def put(top, files):
    for name, text in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".wav"):
            soundfile.write(path, voice(len(name), 4000), 16000)
        elif name.endswith(".parquet"):
            pq.write_table(pa.table({"path": [text], "text": ["Hi."]}), path)
        elif name.endswith(".tar"):
            with tarfile.open(path, "w") as archive:
                archive.add(top / text, text)
        else:
            path.write_text(text)
    return top


def for_both(files):
    """Write each file twice: for 1 and the split train, and for 2 and dev."""
    return {
        name.replace("#", n).replace("@", split): text.replace("#", n)
        for n, split in (("1", "train"), ("2", "dev"))
        for name, text in files.items()
    }


LINE = json.dumps({"audio_filepath": "#.wav", "text": "Hi."})
# Each corpus has two clips. Then come the things whose loss would leave one.
CORPORA = {
    "folder": ({"s#/#.wav": "", "s#/#.txt": "Hi."}, ["s2"]),
    "dotted": ({"j.doe#/deep/#.wav": ""}, ["j.doe2", "j.doe2/deep"]),
    "vctk": ({"wav48/p#/p#_1.wav": "", "txt/p#/p#_1.txt": "Hi."}, ["wav48/p2", "txt/p2"]),
    "librispeech": (
        {"#/9/#-9-0.wav": "", "#/9/#-9.trans.txt": "#-9-0 HI"},
        ["2", "2/9", "2/9/2-9.trans.txt"],
    ),
    "kaldi": ({"@/wav.scp": "u# #.wav", "@/#.wav": ""}, ["dev", "dev/wav.scp"]),
    "lists": ({"@.txt": "#.wav|Hi there.", "#.wav": ""}, ["dev.txt"]),
    "audiofolder": ({"@/metadata.csv": "#.wav|Hi.", "@/#.wav": ""}, ["dev", "dev/metadata.csv"]),
    "manifest": ({"@.json": LINE, "#.wav": ""}, ["dev.json"]),
    "commonvoice": (
        {"@.tsv": "client_id\tpath\tsentence\nx\t#.wav\tHi.", "clips/#.wav": ""},
        ["dev.tsv"],
    ),
    "parquet": ({"p#/#.parquet": "#.wav", "p#/#.wav": ""}, ["p2", "p2/2.parquet"]),
    "webdataset": ({"#.wav": "", "s#/#.tar": "#.wav"}, ["s2", "s2/2.tar"]),
}
LOSSES = [(layout, name) for layout, (_, names) in CORPORA.items() for name in names]


def break_link(path, target="gone"):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    path.symlink_to(target)


def prepare(corpus, recipe="kaldi-fbank", **options):
    return voxmill.prepare(corpus, corpus.parent / "store", recipe, progress=False, **options)


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("layout", "name"), LOSSES)
def test_a_lost_folder_list_or_shard_is_refused_by_name(tmp_path, layout, name, loop):
    corpus = put(tmp_path / "corpus", for_both(CORPORA[layout][0]))
    assert len(read_corpus(corpus).table) == 2
    break_link(corpus / name, Path(name).name if loop else "gone")
    with pytest.raises(voxmill.DataError, match=f"{name} is a link to"):
        prepare(corpus)
    assert not (tmp_path / "store").exists()
    found = read_corpus(corpus, allow_unreadable=True)
    assert [each["id"] for each in found.rejections(found.problems(needs_text=False))] == [name]


@pytest.mark.parametrize("name", ["s2", "wavs"])
def test_a_named_layout_and_a_corpus_that_is_all_lost_are_refused_too(tmp_path, name):
    corpus = put(
        tmp_path / "corpus", {"s2/a.wav": "", "s1/b.wav": ""} if name == "s2" else {"x": ""}
    )
    break_link(corpus / name)
    with pytest.raises(voxmill.DataError, match=f"{name} is a link to gone"):
        prepare(corpus, layout="folder")


UNPRIVILEGED = """
import json, os, sys
import pyarrow.parquet, voxmill
from voxmill._corpus import read_corpus
for corpus in sys.argv[1:]:  # first with every right, so that all is imported
    read_corpus(corpus) if os.getuid() == 0 else None
if os.getuid() == 0:
    os.setuid(65534)
said = {}
for corpus in sys.argv[1:]:
    try:
        said[corpus] = str(read_corpus(corpus).table["id"])
    except voxmill.DataError as error:
        said[corpus] = str(error)
print(json.dumps(said))
"""


def test_what_may_not_be_read_is_refused_by_name():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        Path(folder).chmod(0o755)
        closed = {}
        for at, (layout, name) in enumerate(LOSSES):
            corpus = put(Path(folder, str(at)), for_both(CORPORA[layout][0]))
            (corpus / name).chmod(0)
            closed[str(corpus)] = corpus / name
        said = json.loads(python("-c", UNPRIVILEGED, *closed).stdout)
    for corpus, path in closed.items():
        assert f"{path} cannot be opened (Permission denied)" in said[corpus]


@pytest.mark.parametrize("name", ["s2/2.wav", "s2/2.txt"])
def test_a_lost_clip_or_transcript_is_one_bad_row(tmp_path, name):
    corpus = put(tmp_path / "corpus", for_both(CORPORA["folder"][0]))
    break_link(corpus / name)
    store = prepare(corpus)
    assert store.ids == ["1"]
    assert f"{name} is a link to gone" in store.rejected[0]["reason"]
    with pytest.raises(voxmill.DataError, match="strict"):
        prepare(corpus, strict=True)


def test_a_list_whose_clips_are_behind_a_broken_link_keeps_its_rows(tmp_path):
    corpus = put(tmp_path / "corpus", for_both({"@.txt": "s#/#.wav|Hi there.", "s#/#.wav": ""}))
    put(tmp_path, {"s2/2.wav": "", "corpus/old/2.wav": ""})  # neither is the clip
    break_link(corpus / "s2")
    store = prepare(corpus)
    assert store.ids == ["1"]
    assert "s2 is a link to gone" in store.rejected[0]["reason"]


def test_links_that_lose_nothing_do_no_harm(tmp_path):
    pairs = put(tmp_path / "pairs", for_both(CORPORA["folder"][0]))
    for name in ("README", "plot.png", ".cache"):
        break_link(pairs / name)
    (pairs / "s1/up").symlink_to("..")
    listed = put(tmp_path / "listed", {"metadata.csv": "1|Hi.", "wavs/1.wav": ""})
    for name in ("mels", "notes.txt"):
        break_link(listed / name)
    assert read_corpus([pairs, listed]).table["problem"].to_pylist() == [None] * 3


def test_a_folder_past_the_depth_limit_is_named(tmp_path):
    put(tmp_path, {"a.wav": "", "d/" * 65 + "b.wav": ""})
    with pytest.raises(voxmill.DataError, match="over 64 folders deep"):
        read_corpus(tmp_path)


def test_a_lost_folder_of_alignments_or_features_is_refused_too(tmp_path):
    put(tmp_path, {"s1/a.TextGrid": ""})
    break_link(tmp_path / "s2")
    with pytest.raises(voxmill.DataError, match="s2 is a link to gone"):
        list(walk_files(tmp_path))


def test_the_advice_goes_on_without_a_lost_folder_unless_the_run_is_strict(tmp_path):
    corpus = put(tmp_path / "corpus", for_both(CORPORA["folder"][0]))
    break_link(corpus / "s2")
    lenient = voxmill.recipe("kaldi-fbank", {"corpus.max_rejected": 1})
    with pytest.raises(voxmill.DataError, match="s2 is a link to gone"):
        prepare(corpus, lenient, strict=True)
    store = prepare(corpus, lenient)
    assert (store.ids, [each["id"] for each in store.rejected]) == (["1"], ["s2"])


@pytest.mark.parametrize("name", ["licensed", "readme_speaker"])
def test_a_lost_folder_is_not_taken_for_a_licence(tmp_path, name):
    (tmp_path / "c/a").mkdir(parents=True)
    soundfile.write(tmp_path / "c/a/1.wav", voice(0, 4000), 16000)
    (tmp_path / "c" / name).symlink_to(tmp_path / "gone")
    with pytest.raises(voxmill.DataError, match=name):
        voxmill.prepare(tmp_path / "c", tmp_path / "s", "kaldi-fbank")
