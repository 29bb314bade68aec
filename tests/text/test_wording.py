"""Case, punctuation and a user's function, with every front end."""

import pytest
from text.corpora import said, text_store

import voxmill
from support import python
from voxmill._text.wording import without_punctuation

SENTENCE = "It's well-known: they paid $5, not 3.5!"
SPELLED = "it's well known they paid five dollars not three point five"
PLAIN = {"text.lower_case": True, "text.drop_punctuation": True}


def without_noise(text):
    return text.replace("[noise]", "")


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("“Don’t,” she said—'twice'.", "Don't she said twice"),
        ("rock-and-roll,jazz/blues (live)...", "rock and roll jazz blues live"),
        ("Es kostet 3,50 €, also 10-20 %, bei -3 Grad um 7:05.", None),
        ("¿Qué? ¡Sí! «L'eau» col·legi", "Qué Sí L'eau col·legi"),
        ("你好，世界。「こんにちは」、OK。", "你好世界こんにちは OK"),
        ("नमस्ते, दुनिया। مرحبا، كيف؟", "नमस्ते दुनिया مرحبا كيف"),
        ("Ինչո՞ւ։ a_b", "Ինչու a b"),
        ("...", ""),
    ],
)
def test_punctuation_goes_in_any_script(written, words):
    expected = "Es kostet 3,50 € also 10 20 % bei -3 Grad um 7:05" if words is None else words
    assert without_punctuation(written) == expected


def test_marks_that_a_model_has_can_be_kept():
    assert without_punctuation("Well-known, yes?", keep="-?") == "Well-known yes?"


@pytest.mark.parametrize(
    ("recipe", "changes", "words"),
    [
        ("asr", {}, SPELLED),
        ("asr", {"text.lower_case": False, "text.upper_case": True}, SPELLED.upper()),
        ("asr", {"text.front_end": "sentencepiece", "text.spell_out": True}, SPELLED),
        ("asr", {"text.front_end": "fastpitch", "features.tokens.pad_value": 0}, SPELLED),
        ("tacotron2", {"corpus.valid_share": 0}, SPELLED),
        ("asr", {"text.front_end": "nemo"}, "it's well known they paid not ."),
    ],
)
def test_numbers_are_spelled_before_punctuation_goes(tmp_path, recipe, changes, words):
    changes = PLAIN | {"text.function": without_noise} | changes
    text = f"[noise] {SENTENCE}"
    store = text_store(tmp_path / "s", [text], voxmill.recipe(recipe, changes), samples=9000)
    assert [each.strip() for each in said(store)] == [words]
    assert store.recipe.reference(text) == words
    assert store.recipe.encode(text) == store[0]["tokens"].tolist()
    assert store[0]["text"] == text
    if changes.get("text.front_end", "sentencepiece") == "sentencepiece" and recipe == "asr":
        assert not set("[],:!-") & set("".join(store.recipe.symbols))


def test_deepspeech_takes_text_as_people_write_it():
    recipe = voxmill.recipe("deepspeech", PLAIN | {"text.function": without_noise})
    assert recipe.decode(recipe.encode("[noise] Don’t, Jean-Luc!")) == "don't jean luc"


@pytest.mark.parametrize(
    ("name", "group"),
    [("fastpitch", "{HH AY1}"), ("tacotron2", "{HH AY1}"), ("nemo-fastpitch", "|HH AY1|")],
)
def test_groups_of_phones_are_no_punctuation(name, group):
    plain = voxmill.recipe(name, PLAIN).encode(f"Say, {group} now!")
    assert plain == voxmill.recipe(name).encode(f"say {group} now")


def test_dropped_dashes_part_words_that_fastpitch_would_join():
    recipe = voxmill.recipe("fastpitch", PLAIN)
    assert recipe.decode(recipe.encode("Who—really…yes")) == "who really yes"


def test_turkish_keeps_its_dots(tmp_path):
    rows = [{"text": "IRMAK İzmir", "language": "tr"}, {"text": "IT IS", "language": "en"}]
    store = text_store(tmp_path / "s", rows, voxmill.recipe("asr", PLAIN))
    assert said(store) == ["ırmak izmir", "it is"]


def test_a_reference_keeps_what_the_vocabulary_lacks(tmp_path):
    recipe = text_store(tmp_path / "s", ["They have 2."], voxmill.recipe("asr", PLAIN)).recipe
    assert recipe.reference("Jazz, 6!") == "jazz six"


def test_each_wording_has_its_own_vocabulary_and_finds_it_again(tmp_path):
    first = text_store(tmp_path / "s", ["The Mill."], "asr").recipe.symbols
    plain = text_store(tmp_path / "s", ["The Mill."], voxmill.recipe("asr", PLAIN)).recipe.symbols
    assert plain == ("<pad>", "<unk>", *" ehilmt")
    assert text_store(tmp_path / "s", ["The ill"], "asr").recipe.symbols == first


def test_plain_text_is_rewritten_line_by_line(tmp_path):
    (tmp_path / "lines.txt").write_text(f"[noise] {SENTENCE}\n\nThe Mill, the END")
    changes = PLAIN | {"text.function": without_noise, "text.spell_out": True}
    store = voxmill.prepare(tmp_path / "lines.txt", tmp_path / "s", voxmill.recipe("lm", changes))
    assert said(store) == [SPELLED, "", "the mill the end"]
    assert store[0]["tokens"].tolist() == store.recipe.encode(SENTENCE)


def test_both_cases_are_refused():
    with pytest.raises(voxmill.UsageError, match="upper_case cannot go with"):
        voxmill.recipe("asr", {"text.lower_case": True, "text.upper_case": True})


def test_a_function_is_given_each_rows_language(tmp_path):
    def numbers(text, language):
        return text.replace("2", {"de": "zwei", "fr": "deux"}[language])

    rows = [{"text": "2", "language": name} for name in ("German", "fra", "es")]
    store = text_store(tmp_path / "s", rows, voxmill.recipe("asr", {"text.function": numbers}))
    assert said(store) == ["zwei", "deux"]
    assert "row 3: text.function numbers raised KeyError" in store.rejected[0]["reason"]


def test_a_function_is_given_the_language_that_is_guessed(tmp_path):
    def greeting(text, language):
        return {"en": "Hello. "}[language] + text

    store = text_store(
        tmp_path / "s", ["They have 2."], voxmill.recipe("asr", {"text.function": greeting})
    )
    assert said(store) == ["Hello. They have two."]


def test_a_function_whose_results_change_recomputes_those_rows(tmp_path, caplog):
    words = tmp_path / "words.txt"

    def fixed(text):
        return text.replace("x", words.read_text())

    for word in ("a", "b"):
        words.write_text(word)
        recipe = voxmill.recipe("asr", {"text.function": fixed})
        assert said(text_store(tmp_path / "s", ["x", "ab"], recipe)) == [word, "ab"]


@pytest.mark.slow
def test_a_saved_recipe_asks_for_its_function_and_imports_none(tmp_path):
    code = tmp_path / "wording.py"
    code.write_text("def shout(text):\n    return text.upper()\n")
    recipe = voxmill.recipe("asr", {"text.function": f"{code}:shout"})
    store = text_store(tmp_path / "s", ["mill"], recipe, isolate=True)
    assert said(store) == ["MILL"]
    store.recipe.save(tmp_path / "saved.toml")
    program = f"""
import pytest, voxmill
saved = voxmill.recipe({str(tmp_path / "saved.toml")!r})
assert saved.decode([4, 2]) == "MI"
with pytest.raises(voxmill.UsageError, match="needs the function shout"):
    saved.encode("mill")
whole = voxmill.recipe(saved, {{"text.function": {f"{code}:shout"!r}}})
assert whole == saved and whole.stats and whole.encode("mi") == [4, 2]
assert voxmill.recipe(saved, {{"text.function": "none"}}).encode("MI") == [4, 2]
"""
    python("-c", program)
    (tmp_path / "own.toml").write_text(f'extends = "asr"\ntext.function = "{code}:shout"')
    with pytest.raises(voxmill.UsageError, match="A file never imports code"):
        voxmill.recipe(tmp_path / "own.toml")


@pytest.mark.parametrize(
    ("function", "message"),
    [(str.lower, "Write one that calls it"), (lambda a, b: a, r"must take \(text\)")],
)
def test_what_cannot_be_a_function_of_a_text_is_refused(function, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe("asr", {"text.function": function})
