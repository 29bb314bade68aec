"""Reading a script as words, and choosing where to cut."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxmill._segmenting.cutting import Run, cut
from voxmill._segmenting.scripts import Break, Words


def run_of(units):
    """Make a run from each unit's break, the pause before it and its length, in frames."""
    breaks, pauses, lengths = np.array(units).T
    ends = (pauses + lengths).cumsum()
    spans = np.stack([ends - lengths, ends], axis=1)
    return Run(spans, breaks, np.ones(len(units)), (0, ends[-1] + 60), np.arange(len(units) + 1))


def firsts(units, shortest=200, longest=1500):
    return [int(each.run.words[0]) for each in cut(run_of(units), shortest, longest)]


def phrase(before, pause, words):
    return [(before, pause, 40)] + [(Break.SPACE, 0, 40)] * (words - 1)


UNITS = st.tuples(
    st.sampled_from(Break), st.sampled_from([0, 1, 9, 40, 90, 400]), st.integers(1, 900)
)


@given(st.lists(UNITS, min_size=1, max_size=40), st.integers(0, 500), st.integers(100, 1500))
def test_clips_have_whole_units_within_the_limits_and_none_is_lost(units, shortest, more):
    run = run_of(units)
    cuts = list(cut(run, shortest, shortest + more))
    assert [w for each in cuts for w in each.run.words[:-1]] == list(range(len(units)))
    clips = [each for each in cuts if not each.reason]
    assert all(one.end <= other.start for one, other in pairwise(clips))
    for clip in clips:
        assert shortest <= clip.end - clip.start <= shortest + more
        assert run.bounds[0] <= clip.start < clip.end <= run.bounds[1]
        touched = (run.spans[:, 1] > clip.start) & (run.spans[:, 0] < clip.end)
        assert np.flatnonzero(touched).tolist() == clip.run.words[:-1].tolist()
        assert clip.start <= clip.run.spans[0, 0] < clip.run.spans[-1, 1] <= clip.end


def test_a_sentences_end_is_cut_and_a_comma_is_not():
    units = (
        phrase(Break.PARAGRAPH, 50, 8) + phrase(Break.COMMA, 40, 8) + phrase(Break.SENTENCE, 30, 8)
    )
    assert firsts(units) == [0, 16]


def test_a_long_sentence_is_cut_at_its_comma_before_a_longer_pause_at_no_mark():
    units = (
        phrase(Break.PARAGRAPH, 50, 15) + phrase(Break.SPACE, 45, 15) + phrase(Break.COMMA, 25, 15)
    )
    assert firsts(units) == [0, 30]


def test_a_brief_sentence_joins_its_neighbour_unless_a_long_silence_parts_them():
    assert firsts(phrase(Break.SENTENCE, 50, 1) + phrase(Break.SENTENCE, 60, 9)) == [0]
    apart = run_of(phrase(Break.SENTENCE, 50, 1) + phrase(Break.SENTENCE, 600, 9))
    assert [each.reason for each in cut(apart, 200, 1500)] == ["too short", None]


def test_a_clip_keeps_a_fifth_of_a_second_or_half_of_a_briefer_pause():
    units = phrase(Break.SENTENCE, 90, 8) + phrase(Break.SENTENCE, 30, 8)
    assert [(c.start, c.end) for c in cut(run_of(units), 200, 1500)] == [(70, 425), (425, 780)]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        (
            'He left. "Why?" she said. (Nobody knew.) Yes',
            ["He left.", '"Why?" she said.', "(Nobody knew.)", "Yes"],
        ),
        ("Mr. J. Hale paid 3.50 for it. Then", ["Mr. J. Hale paid 3.50 for it.", "Then"]),
        ("Il dit. « Bonjour ! » Elle rit.", ["Il dit.", "« Bonjour ! »", "Elle rit."]),
        ("Ja. „Nein.“ »Doch.« Gut", ["Ja.", "„Nein.“", "»Doch.«", "Gut"]),
        ("Да. — Нет, — сказал он. Am 3. Mai", ["Да.", "— Нет, — сказал он.", "Am 3. Mai"]),
        ("Sí. ¿Y tú? ¡No!", ["Sí.", "¿Y tú?", "¡No!"]),
        ("他走了。「为什么？」她问。", ["他走了。", "「为什么？」", "她问。"]),
        (
            "One\n\n* * *\n\n— Two, wrapped\nhere.\n— Three",
            ["One", "— Two, wrapped here.", "— Three"],
        ),
    ],
)
def test_each_sentence_keeps_its_own_punctuation(text, sentences):
    words = Words.of(text)
    edges = np.flatnonzero(words.breaks >= Break.SENTENCE)
    assert [words.written(*each) for each in pairwise(edges)] == sentences


@given(st.text("ab1 \n.,-—“”'«»(中。", max_size=40))
def test_any_text_is_parted_with_no_letter_lost_or_repeated(text):
    words = Words.of(text)
    parts = "".join(words.written(at, at + 1) for at in range(len(words)))
    assert [*filter(str.isalnum, parts)] == [*filter(str.isalnum, text)]
    assert len(words.breaks) == len(words) + 1


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("# One\n\nIt is _very_ **old**.[2] So[13] it is.", "One It is very old. So it is."),
        ("1. Old\n2) mill\n3\tturns\nLJ-4|on", "Old mill turns on"),
        (
            "It ended in\n1881. Then came\nmore, and\nmore.",
            "It ended in 1881. Then came more, and more.",
        ),
        ("12In the mill 13and the 2nd 14barn", "In the mill and the 2nd barn"),
        ("Run 10km by 5pm, in snake_case.", "Run 10km by 5pm, in snake_case."),
        ("ANN: Hello.\nBob: Hi.\nANN: Well: go.", "Hello. Hi. Well: go."),
        (
            "It dif-\nfers, my self-\nlove, from self and love.",
            "It differs, my self-love, from self and love.",
        ),
    ],
)
def test_what_is_written_for_the_eye_is_dropped_and_lines_stay(script, said):
    words = Words.of_script(script)
    assert words.written(0, len(words)) == said
    assert words.lines()[-1] == script.count("\n") + 1


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("It was the best that they could do with what they had.", "en"),
        ("Es ist nicht das, was wir von der Mühle und dem Fluss wissen, aber es ist wahr.", "de"),
        ("Старая мельница стоит у реки.", "ru"),
        ("老磨坊坐落在河边。", "zh"),
        ("今日はとても良い天気です。", "ja"),
        ("Mepɛ sɛ mekɔ fie ntɛm.", None),
    ],
)
def test_a_scripts_language_is_told_by_its_words_or_its_letters(text, language):
    assert Words.of(text).language() == language
