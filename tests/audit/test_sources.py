import shutil
from dataclasses import replace

import pytest
from audit.faults import clips_in, plant, write

import voxmill
from support import DEMO, shared, write_list
from voxmill._audit.page import html_of
from voxmill._audit.sources import corpus_source
from voxmill._corpus.reading import read_corpus
from voxmill._formats.id_lists import read_ids
from voxmill._recipes.toml import builtin_names

CLIPS = clips_in(DEMO)
PLANTED = {1: "clipped", 3: "quiet", 5: "leading_silence", 7: "text_too_long", 9: "pitch"}


@pytest.fixture
def faulty(tmp_path):
    clips = [plant(c, PLANTED[n], 1) if n in PLANTED else c for n, c in enumerate(CLIPS)]
    clips += [replace(CLIPS[0], id="copy"), plant(replace(CLIPS[0], id="bad"), "unreadable", 1)]
    return write(tmp_path / "corpus", clips)


def checks_of(result):
    """Return the checks that the planted faults should fail, of all that were failed."""
    wanted = {CLIPS[n].id: check for n, check in PLANTED.items()}
    found = {(each["id"], each["check"]) for each in result.findings}
    return {check for name, check in found if wanted.get(name, check) == check}


@pytest.mark.parametrize(
    ("recipe", "lost"), [("fastpitch", {"clipped"}), ("nemo-fastpitch", set())]
)
def test_a_store_is_audited_with_or_without_its_corpus(faulty, tmp_path, recipe, lost):
    store = voxmill.prepare(faulty, tmp_path / "store", recipe)
    expected = {*PLANTED.values(), "duplicate", "rejected"}
    assert checks_of(voxmill.audit(faulty)) == expected - {"rejected"} | {"unreadable"}
    assert checks_of(voxmill.audit(str(store.path))) == expected
    assert voxmill.audit(store[:2], only="clipped,rejected").ids == ["mill-02"]

    (faulty.parent / "mill-05.wav").unlink()
    assert voxmill.audit(store, only="unreadable").ids == ["mill-05"]
    shutil.rmtree(faulty.parent)
    result = voxmill.audit(store)
    assert checks_of(result) == expected - lost
    assert lost <= set(result.skipped)
    result.save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert (page.count('"shades":'), page.count('"audio":')) == (13, 0 if lost else 13)
    with pytest.raises(voxmill.UsageError, match="its own recipe"):
        voxmill.audit(store, recipe="fastpitch")


def test_saved_findings_are_left_out_and_are_then_no_findings(faulty, tmp_path):
    result, saved = voxmill.audit(faulty), tmp_path / "bad.csv"
    result.save(saved)
    kept = [clip.id for n, clip in enumerate(CLIPS) if n not in PLANTED]
    assert voxmill.prepare(faulty, tmp_path / "all", "kaldi-fbank").exclude(saved).ids == kept
    recipe = voxmill.recipe("kaldi-fbank", {"corpus.min_seconds": 1.2})
    store = voxmill.prepare(faulty, tmp_path / "good", recipe, exclude=saved)
    assert set(store.ids) < set(kept)
    assert voxmill.audit(store).findings == []


def test_a_stores_commands_are_not_run(tmp_path):
    folder = write(tmp_path / "corpus", CLIPS[:2]).parent
    (folder / "list.txt").unlink()
    commands = [f"{c.id} touch ran && cat {c.id}.wav |" for c in CLIPS[:2]]
    write_list(folder, commands, "wav.scp")
    store = voxmill.prepare(folder, tmp_path / "store", "kaldi-fbank", run_commands=True)
    (folder / "ran").unlink()
    assert "clipped" in voxmill.audit(store).skipped
    assert "shades" in html_of(store[0])
    assert not (folder / "ran").exists()


def test_dropped_characters_and_missing_words(tmp_path):
    words = {word.strip(".,!?").upper() for clip in CLIPS for word in clip.text.split()}
    dictionary = write_list(tmp_path, [f"{word}  AH0" for word in words | {"TWO"}], "words")
    endings = {0: " ☃", 1: " grist", 2: ' "2"', 3: " {AH0}"}
    clips = [replace(c, text=c.text + endings.get(n, "")) for n, c in enumerate(CLIPS)]
    corpus = write(tmp_path / "corpus", clips)
    recipe = voxmill.recipe("fastpitch", {"text.dictionary": dictionary})
    store = voxmill.prepare(corpus, tmp_path / "store", recipe)
    for result in (voxmill.audit(corpus, recipe=recipe), voxmill.audit(store)):
        assert [(each["id"], each["detail"]) for each in result.findings] == [
            ("mill-01", "The recipe has no token for '☃'."),
            ("mill-02", "The dictionary lacks 'grist'."),
        ]
        assert result.notes[1:] == ["The recipe drops some punctuation: '\"'."]


@pytest.mark.heavy
@pytest.mark.parametrize("name", builtin_names())
def test_any_recipe_serves_for_a_corpus(tmp_path, name):
    clips = [replace(clip, text=clip.text.lower().strip(".,!?")) for clip in CLIPS[:2]]
    result = voxmill.audit(write(tmp_path, clips), recipe=name)
    assert result.findings == []
    assert result._repr_html_().count("data:audio/") == 2
    (tmp_path / "list.txt").unlink()
    assert voxmill.audit(tmp_path, recipe=name)._repr_html_().count("data:audio/") == 2


def test_without_transcripts_and_with_one_missing(tmp_path):
    result = voxmill.audit(DEMO / "wavs")
    assert (result.findings, result.utterances) == ([], 12)
    assert result.skipped["text_too_long"] == "there are no transcripts"
    result = voxmill.audit(write(tmp_path, [replace(CLIPS[0], text=""), *CLIPS[1:]]))
    assert [(each["id"], each["check"]) for each in result.findings] == [("mill-01", "no_text")]


def test_a_repeated_id_does_not_exclude_its_first_use(tmp_path):
    rows = [{"id": c.id, "audio": DEMO / f"wavs/{c.id}.wav", "text": c.text} for c in CLIPS]
    rows += [rows[0], {"id": "=gone", "audio": tmp_path / "gone.wav", "text": "a"}]
    result = voxmill.audit(rows)
    assert {each["id"] for each in result.findings} == {"mill-01", "=gone"}
    result.save(tmp_path / "bad.csv")
    assert read_ids(tmp_path / "bad.csv") == result.ids == ["=gone"]
    assert "\n'=gone," in (tmp_path / "bad.csv").read_text()


def test_nothing_readable(tmp_path):
    result = voxmill.audit(write(tmp_path, [plant(c, "unreadable", 0) for c in CLIPS[:3]]))
    assert [each["check"] for each in result.findings] == ["unreadable"] * 3
    assert "<iframe" in result._repr_html_()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["huggingface/parquet", "webdataset/flac_json", "kaldi/piped"])
def test_audio_in_archives_and_the_number_of_threads_change_nothing(name):
    one, two = (voxmill.audit(shared(f"corpora/{name}"), jobs=jobs) for jobs in (1, 2))
    assert one.findings == two.findings
    assert one.seconds == pytest.approx(191.19 if "piped" in name else 23.885, abs=0.001)


def test_an_empty_view(store):
    assert voxmill.audit(store[:0]).findings == []
    assert html_of(store[:0]).startswith("<iframe")


def test_a_corpus_is_audited_in_the_languages_of_its_rows():
    rows = [
        {"audio": str(DEMO / "wavs" / f"mill-0{n}.wav"), "text": "25 Euro", "language": language}
        for n, language in enumerate(["en", "de", "nonsense"], 1)
    ]
    source = corpus_source(read_corpus(rows), voxmill.recipe("asr"))
    assert ["".join(source.symbols(row)) for row in (0, 1)] == ["twenty-five Euro", "25 Euro"]
    assert "its language is 'nonsense'" in source.problems[2]


def test_an_audit_says_that_prepare_would_refuse_a_language(caplog):
    row = {"audio": str(DEMO / "wavs" / "mill-01.wav"), "text": "die Muehle", "language": "de"}
    voxmill.audit([row], recipe="fastpitch")
    assert "prepare would refuse this corpus" in caplog.text
