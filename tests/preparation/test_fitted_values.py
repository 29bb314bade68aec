"""A store's language, vocabulary and model outlive every other recipe, and `clean`."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import voxmill
from support import WORDS, add_clip, flip, write_list
from voxmill._preparation.vocabulary import Transcripts, fit_from_store, fit_to_corpus
from voxmill._recipes.recipe import settings_of

FIRST = ["the mill wheel turns all day", "it is the wheel of the mill and it turns"]
MORE = ["A bad cab", "Big jobs"]
PIECES = {"text.front_end": "sentencepiece", "text.vocabulary_size": 40}
PAIRS = {"text.front_end": "deepspeech", "text.symbols": "bi_graphemes", "text.lower_case": True}
PAIRS |= {"features.tokens.pad_value": 0}
KINDS = {"characters": {}, "pieces": PIECES, "pairs": PAIRS}


@pytest.fixture
def prepare(tmp_path):
    pytest.importorskip("sentencepiece")

    def run(texts, settings=None, recipe="asr", store="s", **options):
        for n in range(len(texts)):
            add_clip(tmp_path / "c", f"u{n}", n, 12000)
        write_list(tmp_path / "c", [f"u{n}|{text}" for n, text in enumerate(texts)])
        chosen = voxmill.recipe(recipe, settings)
        return voxmill.prepare(tmp_path / "c", tmp_path / store, chosen, **options)

    return run


def tokens(store):
    """Keep no store, whose version `clean` would spare."""
    ids = [row["tokens"].tolist() for row in store]
    return store.recipe.symbols, store.recipe["text.language"], ids


def grown(prepare, settings):
    prepare(FIRST, settings)
    return tokens(prepare(MORE + FIRST, settings))


def forget_fitted(store):
    """Make each manifest as a writer leaves it who passes nothing on."""
    for path in (store / "manifest.json", *store.glob("versions/*.json")):
        tree = json.loads(path.read_text("utf-8"))
        tree.pop("fitted", None), tree.pop("checksum", None)
        path.write_text(json.dumps(tree), "utf-8")


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_ids_survive_detours_and_cleaning(prepare, tmp_path, kind):
    before, texts = grown(prepare, KINDS[kind]), MORE + FIRST
    other = prepare(texts, KINDS[kind], store="other")
    assert tokens(other) != before
    prepare(texts, recipe="hifigan")
    for settings in (
        *KINDS.values(),
        PIECES | {"text.vocabulary_size": 35},
        {"text.lower_case": True, "text.language": "de"},
    ):
        prepare(texts, settings)
    prepare(texts, recipe=other.recipe)
    with pytest.raises(voxmill.DataError):
        prepare(["", *texts], KINDS[kind], strict=True)
    prepare(texts, recipe="kaldi-fbank")
    voxmill.clean(tmp_path / "s", keep_days=0)
    assert len(list(tmp_path.glob("s/versions/*"))) == 1
    assert tokens(prepare(texts, KINDS[kind])) == before


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs eSpeak NG")
def test_characters_and_each_languages_phonemes_keep_their_own_ids(prepare):
    each = [{}, *({"text.front_end": "espeak", "text.language": code} for code in ("en", "de"))]
    before = [grown(prepare, settings) for settings in each]
    assert [tokens(prepare(MORE + FIRST, settings)) for settings in each] == before


def test_a_language_survives_a_corpus_that_comes_to_look_otherwise(prepare):
    assert prepare(FIRST).recipe["text.language"] == "en"
    german = ["Die Mühle dreht sich seit 3 Tagen"] * 20
    prepare(german, recipe="hifigan")
    with pytest.raises(voxmill.DataError, match="do not look like en, which the store is for"):
        prepare(german)
    assert prepare(german, {"text.check_language": False}).recipe["text.language"] == "en"
    assert prepare(german, store="new").recipe["text.language"] == "und"


@pytest.mark.parametrize("kind", KINDS)
def test_what_only_a_previous_version_has_is_found_before_cleaning(prepare, tmp_path, kind):
    before = grown(prepare, KINDS[kind])
    prepare(MORE + FIRST, recipe="hifigan")
    forget_fitted(tmp_path / "s")
    voxmill.clean(tmp_path / "s", keep_days=0)
    assert tokens(prepare(MORE + FIRST, KINDS[kind])) == before


def test_growing_and_going_back_leave_one_record_of_each_kind(prepare, tmp_path):
    for count in range(3):
        prepare(FIRST + MORE[:count])
        prepare(FIRST + MORE[:count], PIECES)
    written = (tmp_path / "s/manifest.json").read_bytes()
    assert len(json.loads(written)["fitted"]) == 2
    prepare(FIRST + MORE, PIECES)
    assert (tmp_path / "s/manifest.json").read_bytes() == written


def test_a_damaged_manifest_renumbers_nothing_in_silence(prepare, tmp_path, caplog):
    before = grown(prepare, {})
    prepare(MORE + FIRST, recipe="hifigan")
    voxmill.clean(tmp_path / "s", keep_days=0)
    flip(tmp_path / "s/manifest.json", 300)
    assert tokens(prepare(MORE + FIRST)) == before
    for path in tmp_path.glob("s/**/*.json"):
        flip(path, 300)
    prepare(MORE + FIRST)
    assert "tokens are numbered afresh" in caplog.text


def test_a_damaged_model_is_made_again_or_asked_for(prepare, tmp_path):
    store = prepare(FIRST, PIECES)
    model, before = Path(store.recipe["text.model"]), tokens(store)
    store.recipe.save(tmp_path / "saved.toml")
    flip(model, 50)
    assert tokens(prepare(FIRST, PIECES)) == before
    prepare(FIRST, recipe="hifigan")
    model.unlink()
    with pytest.raises(voxmill.DataError, match="training again gives other ids"):
        prepare(FIRST + MORE, PIECES)
    prepare(FIRST + MORE, recipe=tmp_path / "saved.toml")
    assert prepare(FIRST + MORE, PIECES).recipe.symbols == before[0]


def test_a_model_that_was_only_named_is_not_taken_for_a_trained_one(prepare):
    larger = prepare(FIRST + MORE + WORDS, PIECES | {"text.vocabulary_size": 60}, store="other")
    smaller = PIECES | {"text.vocabulary_size": 30}
    prepare(FIRST, {"text.model": larger.recipe["text.model"]} | smaller)
    assert len(prepare(FIRST, smaller).recipe.symbols) <= 30 < len(larger.recipe.symbols)


def test_the_model_of_plain_text_survives_another_size(tmp_path):
    pytest.importorskip("sentencepiece")

    def symbols(lines, size):
        recipe = voxmill.recipe("lm", {"text.vocabulary_size": size})
        text = write_list(tmp_path, lines, "text.txt")
        return voxmill.prepare(text, tmp_path / "s", recipe).recipe.symbols

    before = symbols(FIRST, 50)
    assert symbols(FIRST + MORE, 45) != before
    voxmill.clean(tmp_path / "s", keep_days=0)
    assert symbols(FIRST + MORE, 50) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_store_settles_the_fit_only_if_no_corpus_could_add_to_it(prepare, tmp_path, kind):
    given = settings_of(voxmill.recipe("asr", KINDS[kind]))
    assert fit_from_store(given, tmp_path / "s") is None
    own = settings_of(prepare(FIRST, KINDS[kind]).recipe)
    assert fit_from_store(own, tmp_path / "new").settings.text == own.text
    fitted = fit_from_store(given, tmp_path / "s")
    assert (fitted and fitted.settings.text) == (own.text if kind == "pieces" else None)


def test_a_fit_has_the_spellings_that_it_worked_out(tmp_path):
    given = settings_of(voxmill.recipe("asr", {"text.language": "en"}))
    table = pa.table({"text": ["a mill", "2 mills"], "split": pa.nulls(2, "string")})
    for _ in range(2):  # the second time from the store's cache
        fitted = fit_to_corpus(given, Transcripts([table]), tmp_path)
        spelled = [fitted.spelled({"text": text}) for text in ("a mill", "2 mills", "3 mills")]
        assert spelled == ["a mill", "two mills", None]
    assert fitted.settings.text.vocabulary == ("<pad>", "<unk>", *" ailmostw")
    assert given.text.vocabulary is None
