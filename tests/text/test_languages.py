"""Rows' languages: their codes, their readings, and recipes that would misread them."""

import gzip
import subprocess
from itertools import permutations

import pyarrow as pa
import pytest
from text.corpora import said, text_store

import voxmill
from support import needs_espeak, shared
from voxmill._text.detection import foreign_text
from voxmill._text.language_codes import best_match, language_code

ENGLISH = ["They have 25 of them.", "The mill was down by the river."]
GERMAN = ["Das kostet 25 Euro und ist nicht teuer.", "Wir haben für die Mühle keine Zeit."]
FRENCH = ["Le moulin est dans la vallée.", "Nous ne sommes pas sur la route du village."]
ESPEAK = {"text.front_end": "espeak"}
TARGET = {"features.target.kind": "tokens", "features.target.column": "translation"}


def marked(texts, language, column="language"):
    return [{"text": text, column: language} for text in texts]


def reasons(store):
    return [each["reason"] for each in store.rejected]


def asr(changes):
    return voxmill.recipe("asr", changes)


def shards(folder):
    return {path for path in (folder / "features").rglob("*") if path.is_file()}


def test_codes_are_read_as_people_write_them():
    codes = {
        "en": ["en", "EN", " eng ", "English"],
        "en-us": ["en_US", "en-US", "en_US.UTF-8", "English (United States)"],
        "de": ["deu", "ger", "German", "GERMAN"],
        "sv-se": ["sv-SE", "swe_SE"],
        "he": ["iw", "Hebrew"],
        "ja": ["JP", "jpn"],
        "el": ["Greek"],
        "sw": ["Swahili"],
        "nan": ["nan"],
    }
    assert {code: {*map(language_code, codes[code])} for code in codes} == {c: {c} for c in codes}


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("German", "deu"),
        ("zh-CN", "cmn-script_simplified"),
        ("zh-HK", "yue"),
        ("jv", "jw"),
        ("nb-NO", "no"),
        ("sw", "swh"),
        ("az", None),
        ("fr", None),
    ],
)
def test_a_front_ends_own_name_is_found(written, name):
    offered = "deu cmn-script_simplified yue jw no swh azj-script_latin azj-script_cyrillic"
    assert best_match(written, offered.split()) == name


@pytest.mark.parametrize("column", ["language", "locale", "Lang"])
def test_each_row_is_spelled_in_its_language(tmp_path, column):
    rows = marked(["25 Euro"], "EN", column) + marked(["25 Euro"], "deu", column)
    store = text_store(tmp_path / "s", rows, "asr")
    assert said(store) == ["twenty-five Euro", "25 Euro"]
    assert not [name for name in store.table.column_names if "reading" in name]
    store.recipe.save(tmp_path / "saved.toml")
    recipe = voxmill.recipe(tmp_path / "saved.toml")
    assert recipe.languages == ("de", "en")
    for row in store:
        assert recipe.encode(row["text"], language=row[column]) == row["tokens"].tolist()
    with pytest.raises(voxmill.UsageError, match=r'de and en.*language="de"'):
        recipe.encode("25 Euro")


@pytest.mark.parametrize("front_end", ["characters", "sentencepiece"])
def test_labels_that_are_padded_for_transformers_decode(tmp_path, front_end):
    recipe = text_store(tmp_path / "s", ENGLISH, asr({"text.front_end": front_end})).recipe
    assert recipe.decode([*recipe.encode(ENGLISH[1]), -100, -100]) == ENGLISH[1]


def test_a_misspelt_region_is_refused_only_where_varieties_differ():
    assert best_match("en-USA", ["en", "en-us"]) is None
    assert best_match("en-USA", ["en", "de"]) == "en"


def test_no_language_is_needed_where_it_makes_no_difference(tmp_path):
    store = text_store(tmp_path / "s", marked(GERMAN, "de") + marked(FRENCH, "fr"), "asr")
    assert store.recipe.languages == ("de", "fr")
    assert store.recipe.encode(FRENCH[0]) == store[2]["tokens"].tolist()


def test_a_row_takes_the_recipes_variety_unless_it_names_one(tmp_path):
    cells = [("en", ""), ("en_US", ""), ("de", ""), ("", ""), ("English", "en-US")]
    rows = [{"text": "3/4/2020", "language": a, "locale": b} for a, b in cells]
    store = text_store(tmp_path / "s", rows, asr({"text.language": "en-gb"}))
    months = [next((m for m in ("March", "April") if m in text), text) for text in said(store)]
    assert months == ["April", "March", "3/4/2020", "April", "March"]


def test_an_empty_cell_is_refused_only_if_it_is_unsure(tmp_path):
    english, empty = marked(ENGLISH, "en"), [{"text": "25", "language": ""}]
    assert said(text_store(tmp_path / "one", english + empty, "asr"))[-1] == "twenty-five"
    both = english + marked(GERMAN, "de") + empty
    (reason,) = reasons(text_store(tmp_path / "two", both, "asr"))
    assert "row 5: it has no language" in reason
    assert "set text.language" in reason
    assert said(text_store(tmp_path / "two", both, asr({"text.language": "de"})))[-1] == "25"
    assert len(text_store(tmp_path / "other", english + marked(GERMAN, ""), "asr").rejected) == 2


def test_an_unknown_language_names_its_row(tmp_path):
    rows = marked(ENGLISH, "en") + marked(["25"], "Englsh")
    (reason,) = reasons(text_store(tmp_path / "s", rows, "asr"))
    assert "row 3: its language is 'Englsh'" in reason
    assert "such as de" in reason
    assert len(text_store(tmp_path / "s", rows, asr({"text.language_column": "none"}))) == 3
    with pytest.raises(voxmill.DataError, match="row 1: its language is 'Englsh'"):
        text_store(tmp_path / "all", rows[2:], "asr")
    with pytest.raises(voxmill.UsageError, match=r"text\.language is 'Englsh'"):
        text_store(tmp_path / "set", ENGLISH, asr({"text.language": "Englsh"}))


def test_a_changed_cell_recomputes_its_row_alone(tmp_path):
    folder = tmp_path / "s"
    rows = marked(["25", "25 of"], "en") + marked(["5", "25 of"], "de")
    text_store(folder, rows, "asr")
    before = shards(folder)
    rows[0]["language"] = "English"
    text_store(folder, rows, "asr")
    assert shards(folder) == before
    rows[0]["language"] = "fr"
    assert said(text_store(folder, rows, "asr")) == ["25", "twenty-five of", "5", "25 of"]
    (new,) = shards(folder) - before
    assert len(pa.ipc.open_file(new).read_all()) == 1


@pytest.mark.parametrize(("texts", "language"), [(ENGLISH, "en_US"), (GERMAN, "de")])
def test_naming_a_stores_one_language_recomputes_nothing(tmp_path, texts, language):
    text_store(tmp_path / "s", texts, "asr")
    before = shards(tmp_path / "s")
    store = text_store(tmp_path / "s", marked(texts, language, "locale"), "asr")
    assert shards(tmp_path / "s") == before
    assert store.recipe.languages == (language_code(language),)


@pytest.mark.parametrize("changes", [{}, pytest.param(ESPEAK, marks=needs_espeak)])
@pytest.mark.parametrize(
    ("fitted", "other"), [("en", "de"), ("de", "en"), ("de", "fr"), ("fr", "de")]
)
def test_a_fitted_recipe_refuses_another_language(tmp_path, changes, fitted, other):
    texts = {"en": ENGLISH, "de": GERMAN, "fr": FRENCH}
    recipe = text_store(tmp_path / "a", texts[fitted], asr(changes | {"text.language": fitted}))
    recipe = recipe.recipe
    with pytest.raises(voxmill.DataError, match=r"row \d.*text\.language.*vocabulary to none"):
        text_store(tmp_path / "b", texts[other], recipe)
    assert not (tmp_path / "b").exists()
    remedy = voxmill.recipe(recipe, {"text.language": other, "text.vocabulary": None})
    own = text_store(tmp_path / "c", texts[other], asr(changes | {"text.language": other}))
    assert text_store(tmp_path / "b", texts[other], remedy).recipe == own.recipe
    assert text_store(
        tmp_path / "d", texts[other], voxmill.recipe(recipe, {"text.check_language": False})
    )


def test_real_german_is_refused_by_an_english_recipe_and_the_reverse(tmp_path):
    english = text_store(tmp_path / "en", ENGLISH, "asr").recipe
    with pytest.raises(voxmill.DataError, match=r"metadata\.csv, line \d \(sample0\d\)"):
        voxmill.prepare(shared("corpora/german"), tmp_path / "x", english)
    german = voxmill.prepare(shared("corpora/german"), tmp_path / "de", "asr").recipe
    with pytest.raises(voxmill.DataError, match="a language other than English"):
        voxmill.prepare(shared("corpora/ljspeech"), tmp_path / "x", german)
    with pytest.raises(voxmill.DataError, match="sample0"):
        voxmill.prepare(
            [shared("corpora/ljspeech"), shared("corpora/german")], tmp_path / "x", english
        )


@pytest.mark.parametrize(
    "texts",
    [["7", "3 1 4"], ["seven", "six", "stop"], ["Café Müller", "Rio de la Plata", "Die Hard"]],
)
def test_digits_names_and_commands_are_not_foreign(texts):
    assert foreign_text(texts, ["en"]) is None


def test_borrowed_english_is_not_foreign():
    chinese = ["我觉得 this is a very good idea 啊", "那个 presentation deadline 是 tomorrow"]
    assert foreign_text(chinese, ["zh-cn"]) is None
    assert foreign_text(["meeting cancel हो गई because of the rain"] * 2, ["hi"]) is None
    assert foreign_text(chinese, ["hi"]) is not None


@pytest.mark.parametrize("named", [["nl", "de"], ["de", "nl", "de"], ["en", "de"]])
def test_a_store_does_not_go_back_to_a_language_that_was_corrected(tmp_path, named):
    for language in named:
        text_store(tmp_path / "s", GERMAN, asr({"text.language": language}))
    assert text_store(tmp_path / "s", GERMAN, "asr").recipe.languages == ("de",)


def test_no_english_validation_set_is_foreign():
    with gzip.open(shared("corpora/text/ljs_audio_text.txt.gz"), "rt", encoding="utf-8") as file:
        texts = [line.partition("|")[2].strip() for line in file][:3000]
    for size in (1, 4, 100):
        sets = (texts[at : at + size] for at in range(0, len(texts), size))
        assert not [each for each in sets if foreign_text(each, ["en"]) is not None]


@pytest.mark.heavy
def test_whisper_marks_no_corpus_with_another_ones_language(tmp_path):
    from transformers import WhisperTokenizer

    theirs = WhisperTokenizer.from_pretrained("openai/whisper-tiny")
    recipe = voxmill.recipe("whisper", {"text.model": "openai/whisper-tiny"})
    for (texts, language), (other, code) in permutations([(GERMAN, "de"), (ENGLISH, "en")]):
        fitted = text_store(tmp_path / f"not-{language}", marked(other, code), recipe).recipe
        with pytest.raises(voxmill.DataError, match=r"Set text\.language to their language\."):
            text_store(tmp_path / language, texts, fitted)
        remedy = voxmill.recipe(fitted, {"text.language": language})
        theirs.set_prefix_tokens(language=language, task="transcribe")
        store = text_store(tmp_path / language, texts, remedy)
        assert store[0]["tokens"].tolist() == theirs(texts[0]).input_ids


def test_an_english_store_does_not_take_german_rows_as_english(tmp_path):
    text_store(tmp_path / "s", ENGLISH, "asr")
    with pytest.raises(voxmill.DataError, match="do not look like en, which the store is for"):
        text_store(tmp_path / "s", ENGLISH + GERMAN, "asr")
    store = text_store(tmp_path / "s", ENGLISH + marked(GERMAN, "de"), "asr")
    assert said(store) == ["They have twenty-five of them.", ENGLISH[1], *GERMAN]


@pytest.mark.parametrize(
    ("texts", "warning"),
    [
        (["Das kostet 25 Euro."], "words do not show it, as in The iterable, row 1"),
        (["zhong1 xin1 wang3 qi1 yue4", "wo3 men5 qu4"], "words do not show it"),
        (ENGLISH * 5 + GERMAN[:1], "row 11 (u10), 'Das kostet"),
        (["Patient denies fever, chills, nausea, vomiting, diarrhea, chest pain."] * 2, "not show"),
    ],
)
def test_rows_that_are_too_few_to_refuse_are_not_read_in_silence(tmp_path, caplog, texts, warning):
    recipe = text_store(tmp_path / "en", ENGLISH, "asr").recipe
    text_store(tmp_path / "a", [*ENGLISH, "7", "Rio de la Plata"], recipe)
    text_store(tmp_path / "b", texts, voxmill.recipe(recipe, {"text.check_language": False}))
    assert "read as en" not in caplog.text
    assert len(text_store(tmp_path / "c", texts, recipe)) == len(texts)
    assert warning in caplog.text


def test_a_recipe_whose_words_are_not_known_warns_of_a_known_language(tmp_path, caplog):
    twi = ["Ɛnyɛ adammɔ.", "Me nte aseɛ.", "Wɔkɔɔ fie anɔpa yi."]
    recipe = text_store(tmp_path / "a", twi, asr({"text.language": "tw"})).recipe
    text_store(tmp_path / "b", twi, recipe)
    assert "read as tw" not in caplog.text
    text_store(tmp_path / "c", GERMAN, recipe)
    assert "read as tw" in caplog.text


def test_foreign_rows_among_many_english_ones_are_named(tmp_path, caplog):
    text_store(tmp_path / "s", ENGLISH * 10 + GERMAN[:1], "asr")
    assert "row 21 (u20), 'Das kostet" in caplog.text


def test_a_language_that_its_own_words_belie_is_trusted_afterwards(tmp_path, caplog):
    pinyin = ["ni3 hao3 shi4 jie4", "wo3 men5 qu4 xue2 xiao4"]
    recipe = text_store(tmp_path / "a", pinyin, asr({"text.language": "zh"})).recipe
    assert "do not look like it" in caplog.text
    assert said(text_store(tmp_path / "b", pinyin, recipe)) == pinyin


def test_a_fitted_recipe_reads_marked_rows_but_loses_no_letter(tmp_path):
    english = text_store(tmp_path / "en", ["They have 49ers, or not."], "asr")
    assert said(text_store(tmp_path / "a", marked(["49 Tore"], "de"), english.recipe)) == [
        "49 Tore"
    ]
    with pytest.raises(voxmill.DataError, match=r"row 2.*needs 'ü'.*vocabulary to none"):
        text_store(tmp_path / "b", marked(["Tor", "Tür"], "de"), english.recipe)
    named = voxmill.recipe(english.recipe, {"text.language": "de"})
    with pytest.raises(voxmill.DataError, match="needs 'ü'"):
        text_store(tmp_path / "b", ["Tür"], named)
    remedy = voxmill.recipe(english.recipe, {"text.vocabulary": None})
    german = text_store(tmp_path / "b", marked(["Tür"], "de"), remedy)
    assert said(german) == ["Tür"]
    assert german.recipe.encode("Tür", language="de") == german[0]["tokens"].tolist()


def test_a_recipe_of_several_languages_must_be_told_a_corpuss(tmp_path):
    both = text_store(tmp_path / "a", marked(ENGLISH, "en") + marked(GERMAN, "de"), "asr").recipe
    with pytest.raises(voxmill.DataError, match=r"row 1.*no language.*set text\.language"):
        text_store(tmp_path / "b", GERMAN, both)
    assert (
        said(text_store(tmp_path / "b", GERMAN, voxmill.recipe(both, {"text.language": "de"})))
        == GERMAN
    )
    assert text_store(tmp_path / "c", marked(GERMAN, "de"), both).recipe.languages == ("de", "en")


@pytest.mark.parametrize("name", ["fastpitch", "tacotron2", "nemo-fastpitch", "deepspeech"])
def test_english_front_ends_refuse_other_languages(tmp_path, name):
    rows = marked(["the mill"], "en-GB") + marked(["die muehle"], "de")
    with pytest.raises(voxmill.DataError, match=r"row 2.*is for English.*characters or espeak"):
        text_store(tmp_path / "s", rows, name)
    with pytest.raises(voxmill.DataError, match="is for English"):
        voxmill.recipe(name).encode("die muehle", language="de")


@needs_espeak
def test_each_row_has_its_own_voice(tmp_path):
    voices = {"de": "de", "sv-SE": "sv", "en": "en-us", "fra": "fr", "en_GB": "en-gb"}
    rows = [{"text": "tomato bad", "language": cell} for cell in [*voices, "tw"]]
    store = text_store(tmp_path / "s", rows, asr(ESPEAK | {"text.language": "en-us"}))
    for found, voice in zip(said(store), voices.values(), strict=True):
        printed = subprocess.check_output(["espeak-ng", "-q", "--ipa", "-v", voice, "tomato bad"])
        assert found == printed.decode().strip().replace("(en)", "").replace("(fr)", "")
    assert "row 6: its language is 'tw', which eSpeak NG lacks" in reasons(store)[0]
    with pytest.raises(voxmill.DataError, match="row 1: its language is 'tw'"):
        text_store(tmp_path / "tw", rows[5:], asr(ESPEAK))
    assert "set text.language_column to none" in reasons(store)[0]
    remedy = ESPEAK | {"text.language": "sw", "text.language_column": "none"}
    assert text_store(tmp_path / "tw", rows[5:], asr(remedy))


@needs_espeak
def test_phonemes_keep_their_ids_as_a_store_gains_a_language(tmp_path):
    rows = marked(ENGLISH, "en")
    before = text_store(tmp_path / "s", rows, asr(ESPEAK)).recipe.symbols
    after = text_store(tmp_path / "s", rows + marked(GERMAN, "de"), asr(ESPEAK)).recipe.symbols
    assert after[: len(before)] == before != after


@needs_espeak
def test_espeak_reads_numbers_before_punctuation_goes(tmp_path):
    recipe = asr(ESPEAK | {"text.language": "de", "text.drop_punctuation": True})
    found = said(text_store(tmp_path / "s", ["Ja, 3,5!", "Ja 3,5"], recipe))
    assert "kɔmɑː" in found[0]
    assert found[0] == found[1]


def test_another_column_has_a_language_of_its_own(tmp_path):
    rows = [{"text": "25", "language": "en", "translation": "25 Öfen", "to": "de"}]
    rows += [{"text": "25", "language": "de", "translation": "25 of", "to": "en"}]
    rows += [{"text": "25", "language": "de", "translation": " ", "to": "en"}]
    store = text_store(tmp_path / "s", rows, asr(TARGET))
    assert (said(store), said(store, "target")) == (["twenty-five", "25"], ["25 Öfen", "25 of"])
    assert "row 3: its translation is empty, and features.target reads it" in reasons(store)[0]
    store = text_store(tmp_path / "s", rows, asr(TARGET | {"features.target.language": "en"}))
    assert said(store, "target") == ["twenty-five Öfen", "twenty-five of"]
    store = text_store(
        tmp_path / "s", rows, asr(TARGET | {"features.target.language_column": "to"})
    )
    assert said(store, "target") == ["25 Öfen", "twenty-five of"]
    with pytest.raises(voxmill.UsageError, match=r"target\.column is 'translation'.*row 1"):
        text_store(tmp_path / "x", ["25"], asr(TARGET))


def test_sentencepiece_is_trained_on_both_columns(tmp_path):
    rows = [{"text": "the mill", "translation": "die Mühle"}]
    store = text_store(tmp_path / "s", rows, asr(TARGET | {"text.front_end": "sentencepiece"}))
    assert said(store, "target") == ["die Mühle"]


@needs_espeak
def test_espeak_must_be_told_another_columns_language(tmp_path):
    rows = [{"text": "Mind the step", "translation": "Stufe"}]
    with pytest.raises(voxmill.UsageError, match=r"Set features\.target\.language"):
        text_store(tmp_path / "s", rows, asr(ESPEAK | TARGET))
    german = ESPEAK | TARGET | {"features.target.language": "de"}
    assert said(text_store(tmp_path / "s", rows, asr(german)), "target") == ["ʃtˈuːfə"]
    alone = text_store(tmp_path / "t", rows, asr(german | {"features.tokens": None}))
    assert alone.recipe.encode("Stufe") == alone[0]["target"].tolist()
