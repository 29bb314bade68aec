"""Runs so long that a front end could not finish them in quadratic time."""

import pytest

import voxmill
from voxmill._base.strings import tidy_text
from voxmill._text.english import spell_out, unread
from voxmill._text.nemo import strip_accents

LONG = 300_000


def test_a_run_of_digits_is_spelled_out():
    assert spell_out("1" * LONG) == " ".join(["one"] * LONG)


@pytest.mark.parametrize("pattern", ["1a", "1,", "1.", "1-", "$1", "a@"])
def test_a_long_word_with_digits_is_left_whole(pattern):
    text = pattern * LONG + "x"
    assert spell_out(text) == text
    assert unread(text) == [text]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["fastpitch", "tacotron2"])
@pytest.mark.parametrize("run", ["{", "{\n"])
def test_braces_that_never_close(name, run):
    recipe = voxmill.recipe(name)
    said = recipe.decode(recipe.encode("{HH AY1} a" + run * LONG + "b"))
    assert said.replace(" ", "") == "{HHAY1}ab"


def test_a_run_of_combining_marks():
    text = "e\u0301 x" + "\u0301\u0316" * LONG
    assert sorted(tidy_text(text)) == sorted("é" + text[2:])
    assert strip_accents(text) == "e x"


def test_small_letters_before_an_acronym():
    recipe = voxmill.recipe("fastpitch")
    assert recipe.decode(recipe.encode("a" * LONG + "-TV")).strip() == "a" * LONG + "-t.v."


def test_a_run_of_plural_endings_is_refused(tmp_path):
    (tmp_path / "words").write_text("CAT  K AE1 T\n")
    recipe = voxmill.recipe("fastpitch", {"text.dictionary": tmp_path / "words"})
    assert recipe.decode(recipe.encode("catss {")).strip() == "{K AE1 T Z Z}"
    with pytest.raises(voxmill.DataError, match="more than 100 of s"):
        recipe.encode("cat" + "s" * LONG)
