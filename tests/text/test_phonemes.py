"""What eSpeak NG tells apart stays apart. Its own program's phoneme names are the judge."""

import re
import subprocess
import threading

import pytest

import voxmill
from support import DEMO
from voxmill._recipes.recipe import settings_of
from voxmill._text import espeak
from voxmill._text.espeak import phonemise

pytestmark = pytest.mark.heavy


def program(notation, language, text):
    command = ["espeak-ng", "-q", notation, "-v", espeak.voice_for(language).decode(), text]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode().strip()


def settings(language):
    changes = {"text.front_end": "espeak", "text.language": language}
    return settings_of(voxmill.recipe("asr", changes)).text


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("cmn", "妈 麻 马 骂 吗"),
        ("yue", "詩 史 試 時 市 事"),
        ("hak", "si1 si2 si3 si4 si5"),
        ("vi", "ma má mà mả mã mạ"),
        ("vi-vn-x-south", "long lon"),
        ("ar", "ظل ذل"),
        ("hy", "սար սառ"),
        ("pl", "dzwon dźwon"),
    ],
)
def test_words_with_other_names_have_other_ipa(language, words):
    words = words.split()
    assert len({program("-x", language, word) for word in words}) == len(words)
    assert len({phonemise(word, language) for word in words}) == len(words)


@pytest.mark.parametrize(
    ("language", "text"),
    [("cmn", "麻 妈 骂"), ("yue", "試 詩"), ("vi", "má mạ"), ("shn", "မႃး")],
)
def test_tones_are_those_of_the_names(language, text):
    tones = re.findall("[0-9]+", program("-x", language, text))
    assert tones
    assert re.findall("[0-9]+", phonemise(text, language)) == tones


def test_no_phoneme_becomes_a_question_mark():
    assert phonemise("Wurde das Team kurz?", "de") == (
        re.sub(r"\(..\)", "", program("--ipa", "de", "Wurde das Team kurz")).replace("??", "ʊɐ")
        + "?"
    )
    for language, text in [("da", "reference mand"), ("om", "yaada")]:
        assert "?" not in phonemise(text, language)
    assert phonemise("mand", "da").count("ʔ") == program("-x", "da", "mand").count("?") == 1


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("At 9 a.m. we left", "nˈaɪn ˈeɪ ˈɛm"),
        ("AT 9 A.M. WE LEFT", "nˈaɪn ˈeɪ ˈɛm"),
        ("11:55", "lˈɛvən fˈɪftifˈaɪv"),
        ("eleven:fifty-five", "lˈɛvən fˈɪftifˈaɪv"),
        ("A4 paper", "ˈeɪfˈoːɹ"),
        ("the Q&A session", "ˈeɪ sˈɛʃən"),
        ("seat 4A is", "fˈoːɹ ˈeɪ"),
        ("A man saw a mill", "ɐ mˈæn sˈɔː ɐ mˈɪl"),
        ("the end.Next", "ˈɛnd.nˈɛkst"),
    ],
)
def test_letters_and_times_are_spoken(written, said):
    assert said in settings("en-us").spell(written)


def test_nothing_is_cut_from_a_long_clause_word_or_number():
    assert len(phonemise("中国" * 500, "cmn").split()) == 1000
    assert phonemise("7777777 " * 100, "en").count("mˈɪl") == 100
    assert phonemise("ab" * 300, "en").count("b") == 300
    assert phonemise("0" * 300, "en").count("z") == 300
    assert phonemise("a." * 200 + "'s" * 200, "en")  # either, uncut, overruns its stack


def test_letters_that_a_voice_only_names_are_noticed():
    assert settings("ja").wording_notices("コーヒーと水") == [("dropped", "水")]
    assert settings("de").wording_notices("Größe, Buchstabe") == []


def test_a_vocabulary_keeps_the_ipa_that_it_was_learnt_with(tmp_path):
    changes = {"text.front_end": "espeak", "text.language": "cmn"}
    lossy = voxmill.recipe("asr", changes | {"text.mend_ipa": False})
    first = voxmill.prepare(DEMO, tmp_path / "s", lossy).recipe
    unmarked = voxmill.recipe(first, {"text.mend_ipa": None})  # as saved without the setting
    assert unmarked.decode(unmarked.encode("3")) == program("--ipa", "cmn", "3")

    store = voxmill.prepare(DEMO, tmp_path / "s", voxmill.recipe("asr", changes))
    assert store.recipe.symbols[: len(first.symbols)] == first.symbols
    assert store.recipe.decode(store.recipe.encode("3")) == "sˈa55n"
    for row in store:
        assert store.recipe.decode(row["tokens"]) == phonemise(row["text"], "cmn")


@pytest.mark.parametrize("letter", ["ꞌ", "ꦲ", "ꭰ"])
@pytest.mark.parametrize("language", ["en-us", "de"])
def test_a_letter_that_upsets_the_library_changes_no_other_word(letter, language):
    before = phonemise("only printing", language)
    assert phonemise(f"{letter} only printing", language) == before
    assert phonemise("only printing", language) == before
    assert espeak.unspoken(f"{letter} only", language) == [letter]


def test_texts_are_spelled_beside_the_audio_and_bad_clips_still_teach_nothing(
    corpus, tmp_path, monkeypatch
):
    (corpus / "wavs/lost.wav").write_bytes(b"")
    with (corpus / "metadata.csv").open("a") as listed:
        listed.write("lost|Rouge; beige!|Rouge; beige!\n")
    recipe = voxmill.recipe("asr", {"text.front_end": "espeak", "text.language": "en-us"})
    alone = voxmill.prepare(corpus, tmp_path / "alone", recipe, jobs=1)
    threads = []

    def noting(*arguments, **options):
        threads.append(threading.current_thread())
        return phonemise(*arguments, **options)

    monkeypatch.setattr(espeak, "phonemise", noting)
    beside = voxmill.prepare(corpus, tmp_path / "beside", recipe, jobs=2)
    assert threads
    assert threading.main_thread() not in threads
    assert "ʒ" in phonemise("Rouge", "en-us")
    assert "ʒ" not in beside.recipe.symbols
    assert beside.recipe.symbols == alone.recipe.symbols
    assert [row["tokens"].tolist() for row in beside] == [row["tokens"].tolist() for row in alone]
