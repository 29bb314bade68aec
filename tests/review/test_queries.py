"""Filters, search, sorts and pages, as the server answers them."""

import pytest
import soundfile
from review.queried import COPIES, FILES, QUERIES, ROWS
from review.reviewing import ask, decide, listed, serve


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    with serve(ROWS, tmp_path_factory.mktemp("review") / "d.csv", only="duplicate") as running:
        yield running


@pytest.mark.parametrize(("query", "rows"), QUERIES)
def test_a_query_finds_its_rows(review, query, rows):
    assert listed(review, **query) == [f"u{row}" for row in rows]


def test_rows_and_speakers_have_their_true_figures(review):
    seconds = {f"u{n}": soundfile.info(COPIES.get(n, FILES[n])).duration for n in range(12)}
    assert listed(review, sort="-seconds") == sorted(seconds, key=lambda n: -round(seconds[n], 2))
    speakers = ask(review, "speakers")
    totals = [sum([*seconds.values()][n::3]) for n in range(3)]
    assert speakers.pop("seconds") == pytest.approx(totals, abs=0.05)
    assert speakers == {
        "name": ["ann", "anna", "deadbeef00"],
        "utterances": [4] * 3,
        "flagged": [1, 1, 0],
    }
    assert ask(review, "rows", [0, 4])["file"] == ["mill-01.wav", ""]  # and no folder above
    for measure in ask(review, "overview")["measures"]:
        known = [
            each for each in ask(review, "rows", [*range(12)])[measure["key"]] if each is not None
        ]
        assert sum(measure["histogram"]["all"]) == len(known)


def test_a_decision_shifts_no_later_page_and_a_correction_is_searched(saved):
    with serve(ROWS, saved, only="duplicate") as review:

        def rows(**place):
            page = ask(review, "page", {"query": {"decision": ["undecided"]}, "count": 4, **place})
            return page["columns"]["row"], page["first"], page["total"]

        for row in (0, 1, 3):
            decide(review, row, "keep", "A giraffe." if row == 3 else "")
        assert rows(after=3) == rows(start=3) == ([4, 5, 6, 7], 1, 9)
        assert rows(before=9) == ([5, 6, 7, 8], 2, 9)
        assert rows(after=11) == ([], 9, 9)
        assert ask(review, "page", {"query": {}, "count": 1, "start": "undecided"})["first"] == 2
        assert (listed(review, search="giraffe"), listed(review, search="zebra")) == (["u3"], [])
