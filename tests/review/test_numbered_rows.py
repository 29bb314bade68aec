"""Rows with no names: what was found or decided of one stays with its clip when rows move."""

import io
import json
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from review.reviewing import ask, decide, rows_in, serve

import voxmill

CHECK = {"only": "clipped"}


def row(number, *, text=True, subtype="PCM_16", gain=0.1):
    """A clip that its length tells from the others."""
    noise = np.random.default_rng(number).normal(0, gain, (8000 + 160 * number, 2)).clip(-1, 1)
    noise[:2000] = noise[-2000:] = 1e-4  # or the audit takes it for steady noise
    soundfile.write(file := io.BytesIO(), noise, 16000, subtype, format="WAV")
    return {"audio": file.getvalue()} | ({"text": f"clip {number}"} if text else {})


def numbers_in(store):
    return [round((seconds - 0.5) * 100) for seconds in store.table["seconds"].to_pylist()]


@pytest.fixture(params=["parquet", "memory"])
def corpus_of(request, tmp_path):
    def write(rows):
        pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "data.parquet")
        return path

    return write if request.param == "parquet" else list


@pytest.fixture
def prepare(corpus_of, tmp_path):
    def run(rows, saved=None, name="store", settings=None):
        lists = {"exclude": saved, "join": saved} if saved else {}
        recipe = voxmill.recipe("audio", {"features.tokens": None} | (settings or {}))
        return voxmill.prepare(corpus_of(rows), tmp_path / name, recipe, **lists)

    return run


def judge(source, saved, decisions):
    with serve(source, saved, **CHECK) as review:
        for at, decision in decisions.items():
            decide(review, at, *decision)


@pytest.mark.sweep
@pytest.mark.parametrize("text", [True, False], ids=["texts", "no texts"])
@pytest.mark.parametrize("of_store", [False, True], ids=["of corpus", "of store"])
def test_decisions_follow_their_clips_into_any_store(corpus_of, prepare, saved, text, of_store):
    rng = random.Random(text + 2 * of_store)
    before, reviewed, after = (
        [0, *rng.sample(range(1, 9), 5)],
        rng.sample(range(9), 9),
        rng.sample(range(11), 11),
    )
    old = prepare([row(n, text=text) for n in before])
    rows = [row(n, text=text) for n in reviewed]
    source = prepare(rows) if of_store else corpus_of(rows)
    decisions = {0: ["reject"], 3: ["reject"], 5: ["keep", "Corrected."]}
    judge(source, saved, {reviewed.index(n): own for n, own in decisions.items()})
    assert numbers_in(old.exclude(saved)) == [n for n in before if n not in (0, 3)]

    for order, name in ((reviewed, "store"), (after, "store"), (after, "new")):
        store = prepare([row(n, text=text) for n in order], saved, name)
        assert numbers_in(store) == [n for n in order if n not in (0, 3)]
        assert len(store.exclude(saved)) == len(store)
        texts = dict(zip(numbers_in(store), store.table["text"].to_pylist(), strict=True))
        assert [n for n in texts if texts[n] == "Corrected."] == [5]
    with serve(corpus_of([row(n, text=text) for n in after]), saved, **CHECK) as review:
        shown = ask(review, "rows", list(range(len(after))))["decision"]
        decide(review, after.index(0), "keep")
    assert {n: own["decision"] for n, own in zip(after, shown, strict=True) if own} == {
        n: own[0] for n, own in decisions.items()
    }
    assert sorted(each["decision"] for each in rows_in(saved)) == ["keep", "keep", "reject"]


def test_findings_and_measurements_follow_their_clips(corpus_of, prepare, tmp_path):
    rows = [row(0), row(1, gain=3), row(2, gain=0.01), row(3)]
    result = voxmill.audit(corpus_of(rows), **CHECK)
    result.save(bad := tmp_path / "bad.csv")
    result.save_measurements(figures := tmp_path / "figures.csv")
    assert result.ids == [prepare(rows, name="same").ids[1]]
    moved = corpus_of([row(4), *rows])
    for exclude in (bad, result.ids, [each["id"] for each in result.findings]):
        store = voxmill.prepare(moved, tmp_path / "store", "audio", exclude=exclude, join=figures)
        assert numbers_in(store) == [4, 0, 2, 3]
        assert numbers_in(store.filter(max_loudness=-35)) == [2]
    voxmill.audit(store, **CHECK).save(bad)  # which cannot see the clip, and so keeps its finding
    assert numbers_in(voxmill.prepare(moved, tmp_path / "new", "audio", exclude=bad)) == [
        4,
        0,
        2,
        3,
    ]


def test_an_audits_json_follows_its_clips(cli, tmp_path):
    path, rows = tmp_path / "data.parquet", [row(0), row(1, gain=3)]
    pq.write_table(pa.Table.from_pylist(rows), path)
    printed = cli("audit", path, "--only", "clipped", "--json").json
    assert [each["id"] for each in printed["findings"]] == ["data.parquet:2"]
    (bad := tmp_path / "bad.json").write_text(json.dumps(printed))
    pq.write_table(pa.Table.from_pylist([row(2), *rows]), path)
    assert numbers_in(voxmill.prepare(path, tmp_path / "store", "audio", exclude=bad)) == [2, 0]


def test_a_deleted_clips_decision_passes_to_no_other(corpus_of, prepare, saved):
    rows = [row(n, text=False) for n in range(4)]
    judge(corpus_of(rows), saved, {0: ["reject"], 3: ["reject"]})
    assert numbers_in(prepare(rows, saved)) == [1, 2]
    for name in ("store", "new"):
        assert numbers_in(prepare(rows[1:], saved, name)) == [1, 2]


def test_a_decision_outlasts_an_edited_text_and_a_chosen_channel(prepare, saved, corpus_of):
    rows = [row(n) for n in range(3)]
    judge(corpus_of(rows), saved, {1: ["reject"]})
    left = {"audio.channel": 0}
    assert numbers_in(prepare(rows, saved, "left", left)) == [0, 2]
    rows[1]["text"] = "Edited."
    assert numbers_in(prepare(rows, saved)) == [0, 2]
    with pytest.raises(voxmill.UsageError, match="rows have moved"):
        prepare([row(3), *rows], saved, "new")


@pytest.mark.parametrize("text", [True, False])
def test_a_rejected_copy_is_told_from_its_original(corpus_of, prepare, saved, text):
    rows = [row(n, text=text) for n in (0, 1, 0, 2)]
    judge(corpus_of(rows), saved, {2: ["reject"]})
    store = prepare(rows, saved)
    assert numbers_in(store) == numbers_in(store.exclude(saved)) == [0, 1, 2]
    moved = [row(3, text=text), *rows]
    with pytest.raises(voxmill.UsageError, match="Write the id that you mean") as refusal:
        prepare(moved, saved, "new")
    advised = re.search(r" and (\S+)\. Write", str(refusal.value))[1]
    saved.write_text(f"id,decision\n{advised},reject\n")
    assert numbers_in(prepare(moved, saved, "new")) == [3, 0, 1, 2]


def test_converted_audio_is_refused_until_the_marks_are_deleted(corpus_of, prepare, saved):
    judge(corpus_of([row(n) for n in range(3)]), saved, {1: ["reject"]})
    converted = [row(n, subtype="PCM_24") for n in range(3)]
    with pytest.raises(voxmill.UsageError, match="delete the @"):
        prepare(converted, saved)
    saved.write_text(re.sub(r"@\w+", "", saved.read_text()))
    assert numbers_in(prepare(converted, saved)) == [0, 2]


def test_a_name_that_rows_share_is_marked_too(corpus_of, prepare, saved):
    rows = [row(n) for n in range(4)]
    rows = [each | {"audio": {"bytes": each["audio"], "path": "audio.wav"}} for each in rows]
    judge(corpus_of(rows), saved, {0: ["reject"], 2: ["reject"]})
    assert numbers_in(prepare(rows, saved)) == [1, 3]
    for name in ("store", "new"):
        assert numbers_in(prepare(rows[::-1], saved, name)) == [3, 1]


def test_ids_that_the_corpus_states_have_no_marks(corpus_of, prepare, saved):
    numbered = [row(n) | {"id": str(n)} for n in range(2)]
    assert voxmill.audit(corpus_of(numbered), **CHECK).measurements["id"].to_pylist() == ["0", "1"]
    ids = ["take-1", "a@0123456789abcdef", "a"]
    rows = [row(n) | {"id": name} for n, name in enumerate(ids)]
    judge(corpus_of(rows), saved, {1: ["reject"]})
    judge(prepare(rows), saved, {0: ["keep"]})
    assert [each["id"] for each in rows_in(saved)] == [ids[1], ids[0]]
    assert prepare(rows, saved).ids == ["take-1", "a"]


def test_a_rows_file_counts_as_its_id_does(saved, tmp_path):
    pq.write_table(pa.Table.from_pylist([row(0), row(1)]), path := tmp_path / "data.parquet")
    with serve(path, saved, **CHECK) as review:
        columns = ask(review, "rows", [1])
    assert (columns["id"], columns["file"]) == (["data.parquet:2"], ["row 2 in data.parquet"])
