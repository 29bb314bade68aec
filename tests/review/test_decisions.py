"""The file of decisions, as `prepare`, a later audit and a spreadsheet meet it."""

import csv
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from review.reviewing import ask, decide, listed, rows_in, serve, verdicts_in

import voxmill
from support import DEMO
from voxmill._audit.checklist import CHECKS
from voxmill._corpus.decisions import DecisionFile, read_decisions
from voxmill._corpus.join_tables import read_join_tables
from voxmill._formats.decision_lists import CHECK_NAMES, Decision
from voxmill._formats.id_lists import read_ids

CHECK = {"only": "duplicate,clipped"}
TEXTS = [
    '=HYPERLINK("x")',
    "-5 degrees",
    "'Tis so",
    "''quoted''",
    "'=x",
    "<b>Grüße</b>, a|b; c",
    "7",
]


def test_prepare_lacks_the_rejected_clips_and_has_the_corrected_texts(faulty, saved, tmp_path):
    with serve(faulty, saved) as review:
        for row, text in enumerate(TEXTS):
            decide(review, row, "keep", text)
        for row, decision in (
            (8, "reject"),
            (9, "reject"),
            (9, "keep"),
            (10, "reject"),
            (10, None),
        ):
            decide(review, row, decision)
    assert len(rows_in(saved)) == len(TEXTS) + 2
    assert not any(
        cell.startswith(tuple("=+-@")) for row in rows_in(saved) for cell in row.values()
    )
    store = voxmill.prepare(faulty, tmp_path / "store", "audio", exclude=saved, join=saved)
    assert store.ids == [f"mill-{n:02}" for n in range(1, 13) if n != 9]
    texts = store.table["text"].to_pylist()
    assert (texts[: len(TEXTS)], texts[len(TEXTS)]) == (
        TEXTS,
        voxmill.audit(DEMO)._all.found.texts[7],
    )


def test_either_option_alone_says_what_it_leaves_undone(faulty, saved, tmp_path, caplog):
    with serve(faulty, saved) as review:
        assert (
            len(voxmill.prepare(faulty, tmp_path / "s", "audio", exclude=saved, join=saved)) == 12
        )
        decide(review, 0, "keep", "The new mill.")
        decide(review, 1, "reject")
    for options, advice in (({"exclude": saved}, "add --join"), ({"join": saved}, "add --exclude")):
        caplog.clear()
        voxmill.prepare(faulty, tmp_path / "s", "audio", **options)
        assert advice in caplog.text
    caplog.clear()
    voxmill.prepare(faulty, tmp_path / "s", "audio", exclude=saved, join=saved)
    assert "add --" not in caplog.text
    assert "The store's last version" not in caplog.text
    voxmill.prepare(faulty, tmp_path / "s", "audio")
    assert "left out 1 utterance by --exclude" in caplog.text
    assert "had a review's decisions" in caplog.text


def test_a_review_takes_ids_as_prepare_does(faulty, saved, tmp_path):
    folder = faulty / "wavs"
    for old, new in (("mill-01", "café"), ("mill-02", "007")):
        (folder / f"{old}.wav").rename(folder / f"{new}.wav")
    rows = ["id,decision", "cafe\u0301,reject", " mill-04 ,reject", "wavs/mill-06.wav,reject"]
    saved.write_text("\n".join(rows), "utf-8")
    rejected = ["café", "mill-04", "mill-06"]
    store = voxmill.prepare(folder, tmp_path / "s", "kaldi-fbank")
    assert sorted(set(store.ids) - set(store.exclude(saved).ids)) == rejected
    for source in (store, folder):
        with serve(source, saved) as review:
            assert listed(review, decision=["reject"]) == rejected
            decide(review, listed(review).index("mill-06"), "reject")
    assert [*verdicts_in(saved)] == ["cafe\u0301", "mill-04", "wavs/mill-06.wav"]
    saved.write_text("id,decision\n7,reject\n")
    with pytest.raises(voxmill.UsageError, match="zeros"):
        voxmill.review(folder, saved, wait=False)


def test_an_audit_leaves_a_row_in_which_someone_wrote(faulty, saved):
    rows = ["id,decision,text,findings,note", "mill-01,flagged,,quiet,ask Ann"]
    rows += ["mill-02,flagged,,quiet,", "mill-05,flagged,Typed.,quiet,"]
    saved.write_text("\n".join(rows))
    voxmill.audit(faulty, only="duplicate,quiet").save(saved)
    assert saved.read_text().splitlines() == [*rows[:2], rows[3], "mill-07,flagged,,duplicate,"]


def test_corrections_that_a_recipe_would_pass_over_are_warned_of(saved, tmp_path, caplog):
    rows = [{"id": "a", "audio": DEMO / "wavs/mill-01.wav", "text": "The mill.", "gloss": "mill"}]
    recipe = voxmill.recipe("audio", {"corpus.text_column": "gloss"})
    DecisionFile(saved).save({"a": Decision("keep", "old mill")})
    voxmill.prepare(rows, tmp_path / "s", recipe, join=saved)
    assert "the column text is called gloss" in caplog.text
    saved.write_text(saved.read_text().replace(",text,", ",gloss,"))
    assert voxmill.prepare(rows, tmp_path / "s", recipe, join=saved)[0]["text"] == "old mill"


words = st.text(
    st.sampled_from("ab0 7'\"\\,;|=-+@.é磨") | st.characters(categories=["L", "P", "S"])
)
tidy = words.map(lambda text: " ".join(text.split()))


@settings(max_examples=300)
@given(
    st.dictionaries(
        tidy.filter(bool), st.tuples(st.sampled_from(["keep", "reject"]), tidy), min_size=1
    )
)
def test_any_id_and_text_come_back_as_they_were(tmp_path_factory, given_rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.unlink(missing_ok=True)
    decisions = {name: Decision(*cells) for name, cells in given_rows.items()}
    DecisionFile(path).save(decisions)
    assert read_decisions(path) == decisions
    assert read_ids(path) == [name for name in decisions if decisions[name].decision == "reject"]
    (table,) = read_join_tables(path, "utf-8")
    assert table.columns["text"].to_pylist() == [each.text or None for each in decisions.values()]


@pytest.mark.parametrize(("encoding", "separator"), [("utf-16", "\t"), ("utf-8-sig", ";")])
def test_a_file_that_a_spreadsheet_saved_goes_on_with_its_own_columns(
    faulty, saved, encoding, separator
):
    rows = [["ID", "Decision", "Text", "Findings", "Who"], ["mill-01", "Reject ", "", "", "Zoë"]]
    rows += [["elsewhere", "keep", "Gone, now.", "", ""], [""] * 5]
    with serve(faulty, saved) as review:  # which runs while the file is edited
        with saved.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        assert read_ids(saved) == listed(review, decision=["reject"]) == ["mill-01"]
        decide(review, 0, "keep")
        decide(review, 1, "reject")
    assert [[*row.values()] for row in rows_in(saved)] == [
        ["mill-01", "keep", "", "", "Zoë"],
        ["elsewhere", "keep", "Gone, now.", "", ""],
        ["mill-02", "reject", "", "", ""],
    ]
    with serve(faulty, saved) as review:
        assert "such as 'elsewhere'" in ask(review, "overview")["notes"][-1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("mill-01,maybe,,", "Write keep or reject"),
        ("mill-01,,A new text.,", "Write keep or reject"),
        ("mill-01,keep,,\nmill-01,reject,,", "Delete one"),
    ],
)
def test_a_decision_that_is_unclear_is_refused(faulty, saved, tmp_path, lines, message):
    saved.write_text(text := f"id,decision,text,findings\n{lines}\n")
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.prepare(faulty, tmp_path / "store", "audio", exclude=saved)
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.review(faulty, saved, wait=False)
    assert saved.read_text() == text


def test_a_later_audit_and_review_keep_decisions_and_show_what_is_new(faulty, saved, cli):
    audit = ("audit", faulty, "--save", saved, "--only", CHECK["only"])
    with serve(faulty, saved, **CHECK) as review:
        assert listed(review, only=["new"]) == ["mill-05", "mill-07"]
        for row, decision in ((0, "reject"), (4, "keep"), (6, "reject"), (8, "keep")):
            decide(review, row, decision)
        assert listed(review, only=["new"]) == []
    decided = verdicts_in(saved)
    assert "nothing new, and 2 findings settled" in cli(*audit, "--strict").out
    assert verdicts_in(saved) == decided

    for name in ("mill-09", "mill-11"):
        shutil.copyfile(faulty / "wavs/mill-03.wav", faulty / f"wavs/{name}.wav")
    assert [each["id"] for each in cli(*audit, "--json").json["findings"]] == ["mill-09", "mill-11"]
    assert verdicts_in(saved) == decided | {"mill-11": "flagged"}
    result = voxmill.audit(faulty, decisions=saved, **CHECK)
    assert sorted(result.ids) == read_ids(saved) == ["mill-01", "mill-07", "mill-11"]
    with serve(faulty, saved, **CHECK) as review:
        assert listed(review, only=["new"]) == ["mill-09", "mill-11"]

    shutil.copyfile(DEMO / "wavs/mill-11.wav", faulty / "wavs/mill-11.wav")
    voxmill.audit(faulty, only="clipped").save(saved)
    assert "mill-11" in verdicts_in(saved)
    voxmill.audit(faulty, **CHECK).save(saved)
    assert verdicts_in(saved) == decided


def test_an_audits_list_is_reviewed_in_place_unless_it_was_edited(faulty, saved):
    voxmill.audit(faulty, **CHECK).save(saved)
    original = saved.read_bytes()
    saved.write_bytes(original + b"mill-01,mine,,,\n")
    with pytest.raises(voxmill.UsageError, match="left as it is"):
        voxmill.review(faulty, saved, wait=False)
    lines = saved.read_text().splitlines()
    saved.write_text("".join(f"{line},{'' if n else 'decision'}\n" for n, line in enumerate(lines)))
    with serve(faulty, saved) as review:  # as the message advises
        decide(review, 4, "keep")
    assert read_ids(saved) == ["mill-07", "mill-01"]
    saved.write_bytes(original)
    with serve(faulty, saved) as review:
        assert read_ids(saved) == ["mill-05", "mill-07"]
        decide(review, 4, "keep")
    assert read_ids(saved) == ["mill-07"]
    with serve(faulty, saved) as review:
        assert review.counts["keep"] == 1


def test_files_saved_in_a_folder_of_clips_do_not_pass_for_its_list(faulty, tmp_path):
    folder = faulty / "wavs"
    result = voxmill.audit(folder)
    result.save(folder / "bad.csv")
    result.save_measurements(folder / "figures.csv")
    with serve(folder, saved := folder / "decisions.csv") as review:
        decide(review, 0, "keep")
        decide(review, 1, "reject")
    joined = [saved, folder / "figures.csv"]
    store = voxmill.prepare(folder, tmp_path / "s", "kaldi-fbank", exclude=saved, join=joined)
    assert len(store) == 11


HEADER = "id,decision,text,findings\r\n"
TYPED = {  # each file's rows, and the text that it gives mill-04. All reject mill-06
    'mill-04,keep,"Hello,\r\nmill-06,reject,,\r\nmill-08,keep,"Yes, sir",': '"Hello',
    'mill-04,keep,"Hello" he said,\r\nmill-06,reject,,': '"Hello" he said',
    "mill-04,keep,Hello\r\nmill-06,reject": "Hello",
    'mill-04 , keep, "Hello, world", noisy\r\nmill-06, reject': "Hello, world",
    '"mill-04,keep,""Hello, world"","\r\nmill-06,reject,,': "Hello, world",
    'mill-04,keep,"Two\nlines",\r\nmill-06,reject,,': "Two\nlines",
    "mill-04,flagged,,noisy\r\nmill-04,keep,Hello,\r\nmill-06,,,quiet\r\nmill-06,,,noisy": "Hello",
}


@pytest.mark.parametrize(("lines", "text"), TYPED.items())
def test_a_typed_file_reads_alike_to_every_command(saved, tmp_path, lines, text):
    saved.write_bytes(f"{HEADER}{lines}\r\n".encode())
    store = voxmill.prepare(DEMO, tmp_path / "store", "audio", exclude=saved, join=saved)
    assert store.ids == [f"mill-{n:02}" for n in range(1, 13) if n != 6]
    assert store[3]["text"].split() == text.split()
    decisions = read_decisions(saved)
    assert (decisions["mill-04"].text, decisions["mill-06"].decision != "keep") == (text, True)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("mill-04,keep,Hello, world", "line 3: its findings are ' world'"),
        ("mill-04, keep, Hello, world", "line 3: its findings are ' world'"),
        ("mill-04,keep,Some 1,000 men,", "line 3: its findings are '000 men'"),
        ("mill-04,keep,Hello, you, there", "line 3: it has 5 cells"),
        ('mill-04,keep,"Hello,\nmill-06,reject,,\nmill-08,keep,Bye",', "line 3: a quote opens"),
        (",reject,,", "line 3: it has no id"),
    ],
)
def test_a_row_that_is_cut_wrongly_is_refused_by_every_command(saved, tmp_path, lines, message):
    saved.write_text(f"{HEADER.strip()}\nmill-01,reject,,\n{lines}\n")
    for option in ("exclude", "join"):
        with pytest.raises(voxmill.DataError, match=message):
            voxmill.prepare(DEMO, tmp_path / "store", "audio", **{option: saved})
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.review(DEMO, saved, wait=False)


def test_the_file_may_name_every_check():
    assert {check.name for check in CHECKS} <= CHECK_NAMES


def test_rows_of_one_clip_become_one_and_lose_no_note(saved):
    rows = ["id,decision,findings,note", "a,flagged,quiet,ask Ann", "a,flagged,noisy,a fan?"]
    saved.write_text("\n".join(rows))
    file = DecisionFile(saved)
    with file.locked():
        file.save({})
    assert [[*row.values()] for row in rows_in(saved)] == [
        ["a", "flagged", "", "quiet noisy", "ask Ann; a fan?"]
    ]


def test_a_clip_that_another_check_listed_is_new_until_it_is_judged(faulty, saved):
    saved.write_text(f"{HEADER.strip()}\nmill-02,flagged,,asr\n")
    with serve(faulty, saved, **CHECK) as review:
        assert listed(review, only=["new"]) == ["mill-02", "mill-05", "mill-07"]
        assert review.counts["listed"] == 1
        decide(review, 1, "keep")
        assert listed(review, only=["new"]) == ["mill-05", "mill-07"]
        assert review.counts["listed"] == 0


@pytest.mark.parametrize(
    ("rows", "left_out"),
    [
        ("mill-03,reject", ["mill-03", "mill-07"]),
        ("mill-03,reject\nmill-05,flagged,,duplicate", ["mill-03", "mill-07"]),
        ("mill-03,reject\nmill-05,reject", ["mill-03", "mill-05"]),
        ("mill-03,reject\nmill-07,keep", ["mill-03", "mill-05"]),
    ],
)
def test_one_copy_stays_when_its_original_is_rejected(faulty, saved, rows, left_out):
    saved.write_text(f"{HEADER.strip()}\n{rows}\n")
    assert sorted(voxmill.audit(faulty, decisions=saved, **CHECK).ids) == left_out
    voxmill.audit(faulty, **CHECK).save(saved)
    assert sorted(read_ids(saved)) == left_out


def test_a_later_audit_checks_the_corrected_texts(saved):
    texts = {"a": "The mill ♪ turns.", "b": "The mill turns."}
    rows = [
        {"id": name, "audio": DEMO / f"wavs/mill-0{n}.wav", "text": texts[name]}
        for n, name in enumerate(texts, 1)
    ]
    corrections = {"a": texts["b"], "b": texts["a"], "elsewhere": "Gone."}
    DecisionFile(saved).save({n: Decision("keep", text) for n, text in corrections.items()})
    options = {"recipe": "fastpitch", "only": "dropped_characters"}
    for decisions, flagged in ((None, ["a"]), (saved, ["b"])):
        result = voxmill.audit(rows, decisions=decisions, **options)
        assert [each["id"] for each in result.findings] == flagged


def test_ids_that_lost_their_zeros_are_refused_in_the_name_of_their_file(saved, tmp_path):
    rows = [{"id": f"00{n}", "audio": DEMO / f"wavs/mill-0{n}.wav", "text": "A."} for n in (1, 2)]
    saved.write_text("id,decision\n1,reject\n")
    for use in (
        lambda: voxmill.review(rows, saved, wait=False),
        lambda: voxmill.audit(rows, decisions=saved),
        lambda: voxmill.prepare(rows, tmp_path / "store", "audio", join=saved),
    ):
        with pytest.raises(voxmill.UsageError, match=r"decisions\.csv: It has '001' with another"):
            use()
