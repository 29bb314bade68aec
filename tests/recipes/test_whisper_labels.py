"""Whisper's tokens and labels, and the vocabularies of CTC models."""

import json
import string

import pytest
from toy_whisper import bpe, write_whisper

import voxmill
from support import voice
from voxmill._text import whisper

START, END = "<|startoftranscript|>", "<|endoftext|>"
GERMAN = f"{START}<|de|><|transcribe|>"


@pytest.fixture
def model(tmp_path):
    return tmp_path / "tokenizer.json"


def recipe_of(model, **text):
    return voxmill.recipe("whisper", {"text": {"model": model, **text}, "corpus.max_rejected": 1})


def prepare(recipe, folder, rows):
    audio = {"array": voice(0, 3000), "sampling_rate": 16000}
    rows = [{"id": f"u{n}", "audio": audio} | row for n, row in enumerate(rows)]
    return voxmill.prepare(rows, folder / "store", recipe, progress=False)


@pytest.mark.parametrize("kind", [{}, {"large_v3": True}, {"lists_timestamps": False}])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Guten Tag", "<|notimestamps|>Guten Tag"),
        ("<|0.00|> Ja.<|1.08|><|29.98|> Nein<|30.00|>",) * 2,
        ("<|0|> Ja<|1.013|>", "<|0.00|> Ja<|1.02|>"),
    ],
)
def test_a_transcript_has_a_task_and_timestamps_or_their_denial(model, kind, text, expected):
    theirs = write_whisper(model, **kind)
    recipe = recipe_of(model, language="de")
    assert recipe.encode(text) == theirs.encode(GERMAN + expected + END).ids
    assert "<" not in recipe.decode(recipe.encode(text))


def test_other_special_tokens_are_only_text(model):
    theirs = write_whisper(model)
    recipe, text = recipe_of(model, language="de"), f"a <|en|><|nocaptions|>{END}"
    ids = recipe.encode(text)
    assert max(ids[4:-1]) < theirs.token_to_id(END)
    assert recipe.decode(ids) == text


def test_an_english_only_model_has_no_language_and_no_task(model, tmp_path):
    theirs = write_whisper(model, english_only=True)
    store = prepare(recipe_of(model), tmp_path, [{"text": "mill", "language": "en-GB"}])
    [batch] = voxmill.Loader(store, 1, format="transformers")
    assert batch["labels"].tolist() == [theirs.encode(f"<|notimestamps|>mill{END}").ids]


@pytest.mark.parametrize("large_v3", [False, True])
def test_languages_that_whisper_spells_otherwise(model, large_v3):
    theirs = write_whisper(model, large_v3=large_v3)
    cantonese = "yue" if large_v3 else "zh"
    codes = {"jv": "jw", "jw": "jw", "Javanese": "jw", "nb-NO": "no", "no": "no", "zh-CN": "zh"}
    codes |= {"cmn_hans_cn": "zh", "yue": cantonese, "zh-HK": cantonese, "iw": "he", "he": "he"}
    codes |= {"fil_ph": "tl", "tl": "tl", "deu": "de"}
    recipe = recipe_of(model)
    found = {name: theirs.id_to_token(recipe.encode("a", language=name)[1]) for name in codes}
    assert found == {name: f"<|{code}|>" for name, code in codes.items()}


def test_no_labels_lack_a_language(model, tmp_path):
    write_whisper(model)
    with pytest.raises(voxmill.VoxmillError, match="language"):
        recipe_of(model).encode("Guten Tag")
    with pytest.raises(voxmill.VoxmillError, match=r"text\.language"):
        prepare(recipe_of(model), tmp_path, [{"text": "Die Mühle dreht sich"}])


def test_a_language_that_whisper_lacks_can_borrow_a_token(model, tmp_path):
    theirs = write_whisper(model)
    rows = [{"text": "Ɛnyɛ adammɔ.", "locale": "tw"}, {"text": "Ja", "locale": "de"}]
    [rejected] = prepare(recipe_of(model), tmp_path, rows).rejected
    assert (rejected["id"], "text.fallback_language=yo" in rejected["reason"]) == ("u0", True)
    store = prepare(recipe_of(model, fallback_language="yo"), tmp_path, rows)
    assert [theirs.id_to_token(row["tokens"][1]) for row in store] == ["<|yo|>", "<|de|>"]
    german = prepare(recipe_of(model), tmp_path / "german", rows[1:])
    assert (
        voxmill.mix([german, store]).recipe.encode("Ɛnyɛ", language="tw")[1]
        == store[0]["tokens"][1]
    )
    with pytest.raises(voxmill.DataError, match="'germn'"):
        store.recipe.encode("Ja", language="germn")
    with pytest.raises(voxmill.DataError, match=r"(?s)'tw'.*text\.fallback_language"):
        prepare(voxmill.recipe("whisper", {"text.model": model}), tmp_path / "twi", rows[:1])


def test_labels_are_never_cut(model, tmp_path, monkeypatch):
    write_whisper(model)
    rows = [{"text": text} for text in ("7" * 444, "7" * 445, "<|31.00|> ja", "<|2|> a<|1|>", "ja")]
    store = prepare(recipe_of(model, language="de"), tmp_path, rows)
    assert [each["id"] for each in store.rejected] == ["u1", "u2", "u3"]
    [batch] = voxmill.Loader(store, 2, format="transformers", pad_to_multiple=64)
    assert batch["labels"].shape == (2, 448)
    assert sorted((batch["labels"] != -100).sum(axis=1)) == [6, 448]

    with monkeypatch.context() as patch:  # as a store from before the limit has them
        patch.setattr(whisper, "MOST_LABELS", 999)
        store = prepare(recipe_of(model, language="de"), tmp_path / "old", rows)
    with pytest.raises(voxmill.DataError, match=r"'u1' has more labels.*max_tokens_length=449"):
        voxmill.Loader(store, 2, format="transformers")
    assert voxmill.Loader(store.filter(max_tokens_length=449), 2, format="transformers")


def test_bare_tokens_are_no_labels(model, tmp_path):
    write_whisper(model)
    store = prepare(recipe_of(model, special_tokens=False), tmp_path, [{"text": "the mill"}])
    with pytest.raises(voxmill.DataError, match=r"'u0' lack.*text\.special_tokens=true"):
        list(voxmill.Loader(store, 1, format="transformers"))


def test_only_an_empty_text_that_is_kept_means_no_speech(model, tmp_path):
    theirs = write_whisper(model)
    rows = [{"text": text} for text in ("ja", "", None)]
    assert prepare(recipe_of(model, language="de"), tmp_path, rows).ids == ["u0"]
    store = prepare(recipe_of(model, language="de", keep_empty=True), tmp_path, rows)
    assert store.ids == ["u0", "u1"]
    assert store[1]["tokens"].tolist() == theirs.encode(f"{START}<|nocaptions|>{END}").ids


def write_ctc(folder, kind):
    """Write a vocabulary of capitals and the apostrophe, in one of the forms that models ship."""
    letters = ["<pad>", "<unk>", "'", *string.ascii_uppercase]
    if kind == "vocab.json":
        (folder / kind).write_text(json.dumps({s: n for n, s in enumerate([*letters, "|"])}))
        return folder
    pytest.importorskip("tokenizers")
    merges = [("▁", "A")] if kind == "pieces" else []
    symbols = [*letters, *(["▁", "▁A"] if merges else ["|"])]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    definition = bpe(symbols, merges, metaspace if merges else None, unknown="<unk>")
    (folder / "tokenizer.json").write_text(definition)
    return folder


@pytest.mark.parametrize("kind", ["vocab.json", "letters", "pieces"])
def test_a_ctc_model_never_trains_on_unk_by_default(tmp_path, kind):
    model = write_ctc(tmp_path, kind)
    texts = ['"Well", it’s avant-garde — a | dogs’…', "The 3 mills", "A café"]
    rows = [{"text": text} for text in texts]
    store = prepare(recipe_of(model), tmp_path, rows)
    assert [store.recipe.decode(row["tokens"]) for row in store] == [
        "WELL IT'S AVANT GARDE A DOGS'"
    ]
    digit, letter = (each["reason"] for each in store.rejected)
    assert "'3'" in digit
    assert "text.spell_out=true" in digit
    assert "'É'" in letter
    with pytest.raises(voxmill.DataError, match=r"letters, unset text\.drop_punctuation, or"):
        recipe_of(model, drop_punctuation=False).encode("Well, no")
    store = prepare(recipe_of(model, spell_out=True, language="en"), tmp_path, rows)
    assert store.recipe.decode(store[1]["tokens"]) == "THE THREE MILLS"
    store = prepare(recipe_of(model, keep_unknown=True), tmp_path, rows)
    assert [row["tokens"].tolist().count(1) for row in store] == [0, 1, 1]


def test_a_translations_english_does_not_pass_for_its_speech(model, tmp_path):
    write_whisper(model)
    rows = [{"text": "They have one of them.", "task": task} for task in ("", "translate", "read")]
    store = prepare(recipe_of(model), tmp_path / "a", rows)
    for each in (store, prepare(store.recipe, tmp_path / "b", rows)):
        unnamed, unknown = (row["reason"] for row in each.rejected)
        assert "row 2: it is a translation, and names no spoken language" in unnamed
        assert "set text.task_column to none" in unknown
    with pytest.raises(voxmill.DataError, match="no spoken language"):
        prepare(recipe_of(model, task="translate"), tmp_path / "c", rows[:1])
    named = prepare(recipe_of(model, language="de"), tmp_path / "d", rows)
    assert [named.recipe.symbols[n] for n in named[1]["tokens"][1:3]] == ["<|de|>", "<|translate|>"]
    assert len(prepare(recipe_of(model, task_column=None), tmp_path / "e", rows)) == 3


def test_a_model_with_a_table_for_each_language_reads_only_one(tmp_path):
    tables = {"deu": {"<pad>": 0, "|": 1, "a": 2}, "eng": {"<pad>": 0, "a": 1, "|": 2}}
    (tmp_path / "vocab.json").write_text(json.dumps(tables))
    rows = [{"text": "a a", "language": name} for name in ("de", "en")]
    store = prepare(recipe_of(tmp_path / "vocab.json", language="de"), tmp_path, rows)
    assert [row["tokens"].tolist() for row in store] == [[2, 1, 2]]
    assert "table is that of deu" in store.rejected[0]["reason"]
    recipe = recipe_of(tmp_path / "vocab.json")
    english = prepare(recipe, tmp_path / "english", rows[1:])
    assert english[0]["tokens"].tolist() == [1, 2, 1]
    with pytest.raises(voxmill.UsageError, match="Prepare each language apart"):
        prepare(recipe, tmp_path / "both", rows)
    with pytest.raises(voxmill.UsageError, match="Prepare each language apart"):
        voxmill.mix([store, english])
