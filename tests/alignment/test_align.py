"""`voxmill align`, and the audit's use of the aligner."""

import csv
import shutil
import subprocess

import numpy as np
import pytest

import known_times as known
import voxmill
from support import files_of

CLIPS = [known.made_up(number) for number in range(32)]
PRAAT_SCRIPT = """
Read from file: "{}"
tiers = Get number of tiers
for tier to tiers
    name$ = Get tier name: tier
    count = Get number of intervals: tier
    for at to count
        label$ = Get label of interval: tier, at
        end = Get end time of interval: tier, at
        appendInfoLine: name$, tab$, label$, tab$, end
    endfor
endfor
"""


@pytest.fixture
def speech(tmp_path):
    return known.write_corpus(tmp_path / "corpus", CLIPS[:8])


def test_the_textgrids_are_read_back(speech, tmp_path, cli):
    assert "Wrote 8 TextGrids" in cli("align", speech, tmp_path / "grids").out
    recipe = voxmill.recipe("asr", {"text.alignments": tmp_path / "grids"})
    store = voxmill.prepare(speech, tmp_path / "store", recipe)
    for row, clip in zip(store, CLIPS[:8], strict=True):
        labels = np.array(store.recipe.decode(row["tokens"]).split())
        assert labels[0] == labels[-1] == "sil"
        assert list(labels[labels != "sil"]) == [label for label, _, _ in clip.phones]
        ends = row["durations"].cumsum()[labels != "sil"] / 100
        assert np.abs(ends - [end for _, _, end in clip.phones]).mean() < 0.015
    with (tmp_path / "grids/alignment_scores.csv").open() as file:
        scores = {row["id"]: float(row["alignment_score"]) for row in csv.DictReader(file)}
    assert scores == voxmill.align(speech, tmp_path / "again", jobs=1).scores
    assert files_of(tmp_path / "grids") == files_of(tmp_path / "again")
    joined = voxmill.prepare(
        speech, tmp_path / "joined", "asr", join=tmp_path / "grids/alignment_scores.csv"
    )
    assert joined.table["alignment_score"].to_pylist() == list(scores.values())


@pytest.mark.skipif(not shutil.which("praat"), reason="needs Praat")
def test_praat_opens_them(tmp_path):
    odd = CLIPS[0]._replace(text=CLIPS[0].text.replace("a", "ä").replace("s", 's"'))
    voxmill.align(known.write_corpus(tmp_path / "corpus", [odd, *CLIPS[1:8]]), tmp_path / "grids")
    (tmp_path / "list.praat").write_text(PRAAT_SCRIPT.format(tmp_path / "grids/m000.TextGrid"))
    command = ["praat", "--run", "--no-pref-files", "--utf8", tmp_path / "list.praat"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines()
    rows = [line.split("\t") for line in lines]
    assert list(dict.fromkeys(row[0] for row in rows)) == ["words", "phones"]
    words = [row for row in rows if row[0] == "words"]
    assert [row[1] for row in words if row[1]] == odd.text.replace(",", "")[:-1].split()
    assert any('"' in row[1] for row in words)
    assert (words[0][1], float(words[-1][2])) == (
        "",
        pytest.approx(len(odd.samples) / 16000, abs=1 / 22050),
    )


def test_times_are_those_of_the_untrimmed_audio_with_a_stores_own_aligner(speech, tmp_path, cli):
    pytest.importorskip("praatio")
    changes = {"text.alignments": "learn", "audio.trim": True, "audio.trim_db": 30}
    store = voxmill.prepare(speech, tmp_path / "store", voxmill.recipe("tts", changes))
    new = known.write_corpus(tmp_path / "new", CLIPS[9:10])
    assert "at least 10 s" in cli("align", new, tmp_path / "grids", status=1).err
    cli("align", new, tmp_path / "grids", "--recipe", store.path)
    assert known.word_errors(tmp_path / "grids", CLIPS[9:10]).mean() < 0.015


def test_ids_stay_within_the_folder_and_nothing_is_overwritten(speech, tmp_path):
    names = ["a/one", "b/one", "../out", "/abs", "x" * 300, "=1+1", "one", "seven"]
    rows = [
        {"id": n, "audio": speech / f"wavs/{c.id}.wav", "text": c.text}
        for n, c in zip(names, CLIPS, strict=False)
    ]
    with pytest.raises(voxmill.DataError, match=r"allows none. Fix them and run again\.$"):
        voxmill.align(rows, tmp_path / "grids", strict=True)
    assert not files_of(tmp_path / "grids")
    done = voxmill.align(rows, tmp_path / "grids")
    assert [each["id"] for each in done.rejected] == names[2:5]
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.TextGrid")}
    assert written == {f"grids/{name}.TextGrid" for name in names[:2] + names[5:]}
    assert "\n'=1+1," in (tmp_path / "grids/alignment_scores.csv").read_text()
    recipe = voxmill.recipe("asr", {"text.alignments": tmp_path / "grids"})
    assert len(voxmill.prepare([*rows[:2], rows[6]], tmp_path / "store", recipe)) == 3
    with pytest.raises(voxmill.UsageError, match="is not empty"):
        voxmill.align(rows, tmp_path / "grids")


@pytest.mark.slow
def test_the_audit_finds_wrong_texts_with_no_recogniser(tmp_path):
    clips, words = list(CLIPS), [clip.text.split() for clip in CLIPS]
    wrong = {
        3: words[4],
        4: words[3],
        7: words[7][:2] + words[7][5:],
        9: words[9][:3] + words[0][:3] + words[9][3:],
    }
    for at, own in wrong.items():
        clips[at] = clips[at]._replace(text=" ".join(own))
    clips[12] = clips[12]._replace(text=clips[12].text * 40)
    corpus, expected = known.write_corpus(tmp_path / "corpus", clips), {f"m{at:03}" for at in wrong}
    assert set(voxmill.audit(corpus, only=["misaligned"]).ids) == {*expected, "m012"}
    store = voxmill.prepare(
        corpus, tmp_path / "store", voxmill.recipe("asr", {"text.alignments": "learn"})
    )
    shutil.rmtree(corpus)
    assert set(voxmill.audit(store, only=["misaligned"]).ids) == expected
    few = voxmill.audit(known.write_corpus(tmp_path / "few", CLIPS[:5]), only=["misaligned"])
    assert "under 90 s of speech" in few.skipped["misaligned"]
