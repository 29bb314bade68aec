"""Checkpoints' vocabularies, blanks and marks, and their trainers' ways of writing a text."""

import json

import numpy as np
import pytest

import voxmill
from support import add_clip, needs_espeak, write_list

PHONEMES = "_^$ !,.?;:ˈˌːəɪʊɛɔɑɐɜɹnʃθðŋæabcdefhijklmopstuvwz\u0327"
PIPER = {
    "audio": {"sample_rate": 16000},
    "espeak": {"voice": "en-us"},
    "phoneme_type": "espeak",
    "phoneme_map": {},
    "phoneme_id_map": {symbol: [PHONEMES.index(symbol)] for symbol in sorted(PHONEMES)},
}
LETTERS = "k' abcdefghijlmnopqrstuvwxyz-"  # in MMS, a letter is also the blank


def write(path, contents):
    text = contents if isinstance(contents, str) else json.dumps(contents)
    path.write_bytes(text.encode())
    return path


def with_file(path, contents, base="asr", **text):
    changes = {"vocabulary_file": write(path, contents)} | text
    return voxmill.recipe(base, {"text": changes})


def mms_folder(folder, **config):
    write(folder / "vocab.json", {symbol: LETTERS.index(symbol) for symbol in sorted(LETTERS)})
    own = {"tokenizer_class": "VitsTokenizer", "phonemize": False, "pad_token": "k"}
    write(folder / "tokenizer_config.json", own | config)
    return folder


def prepare(folder, texts, recipe):
    for number in range(len(texts)):
        add_clip(folder, f"u{number}", number, 12000)
    write_list(folder, [f"u{number}|{text}" for number, text in enumerate(texts)])
    lenient = voxmill.recipe(recipe, {"corpus.max_rejected": 1})
    return voxmill.prepare(folder / "metadata.csv", folder / "store", lenient, progress=False)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("vocab.txt", " \nb\nzhong1\nb\na\n"),
        ("vocab.txt", "\ufeff \r\nb\r\n\r\nb \r\na\r\n\r\n"),
        ("vocab.txt", " \n\x85\n\u2028\nb\na"),
        ("tokens.txt", "a 4\n  0\nb 3\n"),
        ("tokens.txt", " 0\na\t4\nb\t3\n"),
        ("vocab.json", {"a": 4, " ": 0, "b": 3, "vocab": 1}),
        ("phonemes.json", {"a": [4], " ": [0], "b": [3]}),
        ("symbols.json", [" ", "b", "a", "b", "a"]),
        ("config.json", {"train": {}, "symbols": [" ", "b", "a", "b", "a"]}),
        ("config.json", {"n_token": 5, "vocab": {"a": 4, " ": 0, "b": 3}}),
    ],
)
def test_each_form_of_file_gives_its_own_ids(tmp_path, name, contents):
    recipe = with_file(tmp_path / name, contents)
    assert recipe.encode("ab a") == [4, 3, 0, 4]
    assert recipe.decode([4, 3, 0, 4]) == "ab a"
    assert len(recipe.symbols) == 5


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("vocab.txt", "\na\nb\n", r"vocab\.txt:1: the line is empty"),
        ("vocab.txt", " \na\n  \n", ":3: a second line has only spaces"),
        ("vocab.txt", "", "no line that is one character"),
        ("vocab.txt", "My symbols\na\n", r":1: 'My symbols' is not one symbol"),
        ("symbols.py", "symbols = ['a']", "is code"),
        ("vocab.json", "{'a': 0}", "not valid JSON"),
        ("vocab.json", [], "has no vocabulary"),
        ("vocab.json", {"a": 0, "b": 0}, "both 'a' and 'b' the id 0"),
        ("vocab.json", {"a": [1, 2]}, "no id"),
        ("vocab.json", {"a": 10**12}, "no id"),
        ("vocab.json", {"<pad>": 0, "|": 1, "A": 2}, r"CTC model's.*text\.model"),
        ("config.json", {"hidden_size": 192, "layers": 6}, "no symbol of one character"),
        ("config.json", PIPER | {"phoneme_type": "pinyin"}, "the phoneme_type pinyin"),
        ("config.json", PIPER | {"vowel_clusters": [["a", "i"]]}, "vowel_clusters"),
        ("config.json", PIPER | {"espeak": {}}, r"lacks espeak\.voice"),
    ],
)
def test_a_file_that_is_not_understood_is_refused(tmp_path, name, contents, message):
    with pytest.raises(voxmill.UsageError, match=message):
        with_file(tmp_path / name, contents)


@pytest.mark.parametrize(
    ("base", "text", "message"),
    [
        ("vits", {"blank": 0}, "a symbol, not an id"),
        ("vits", {"start_mark": "^"}, "which the vocabulary lacks"),
        ("asr", {"end_mark": "EOS"}, "such as <EOS>"),
        ("asr", {"notation": "vits"}, "piper or f5-tts"),
        ("vits", {"vocabulary_file": "/nowhere/vocab.txt"}, "no such file"),
    ],
)
def test_bad_settings_are_refused(base, text, message):
    with pytest.raises(voxmill.UsageError, match=message):
        voxmill.recipe(base, {"text": text})


def test_a_spoken_symbol_that_is_missing_rejects_its_row(tmp_path):
    recipe = with_file(tmp_path / "vocab.txt", " \na\nb\ne\n\u0301\n", "f5-tts")
    store = prepare(tmp_path, ["ab, é!", "a ß", "a & b", "?!"], recipe)
    assert [row["tokens"].tolist() for row in store] == [[1, 2, 0, 3, 4]]
    assert "lacks 'ß' (U+00DF)" in str(store.rejected)
    assert len(store.rejected) == 3
    with pytest.raises(voxmill.DataError, match=r"lacks 'ß'.*text\.missing"):
        store.recipe.encode("a ß")
    assert voxmill.recipe(recipe, {"text.missing": "drop"}).encode("aßb") == [1, 2]


def test_added_symbols_follow_the_checkpoints_and_keep_their_ids(tmp_path):
    recipe = with_file(tmp_path / "v.json", ["_", "b", "a", "b"], missing="add", blank="<pad>")
    assert prepare(tmp_path, ["bz"], recipe).recipe.symbols == ("_", "b", "a", "b", "z")
    store = prepare(tmp_path, ["bz", "cz"], recipe)
    assert store["u1"]["tokens"].tolist() == [0, 5, 0, 4, 0]


def test_a_stores_recipe_adds_no_symbols_unless_it_is_told_to_or_mixed(tmp_path):
    train = prepare(tmp_path / "train", ["a b"], "f5-tts")
    train.recipe.save(tmp_path / "saved.toml")
    valid = prepare(tmp_path / "valid", ["b a", "c"], tmp_path / "saved.toml")
    assert valid.recipe.symbols == (" ", "a", "b")
    assert "lacks 'c' (U+0063). Rewrite the text, or set text.missing" in str(valid.rejected)
    more = prepare(tmp_path / "more", ["c"], voxmill.recipe(train.recipe, {"text.missing": "add"}))
    other = prepare(tmp_path / "other", ["d a"], "f5-tts")
    assert voxmill.mix([train, valid, more, other]).recipe.symbols == tuple(" abcd")


def test_padding_that_is_the_space_is_not_decoded(tmp_path):
    recipe = with_file(tmp_path / "vocab.txt", " \na\nb")
    (batch,) = voxmill.Loader(prepare(tmp_path, ["a", "b a b"], recipe), 2)
    assert sorted(map(recipe.decode, batch["tokens"])) == ["a", "b a b"]


def test_a_store_learns_afresh_after_a_checkpoints_vocabulary(tmp_path):
    prepare(tmp_path, ["ab"], with_file(tmp_path / "v.json", ["b", "a"]))
    assert prepare(tmp_path, ["ab"], "asr").recipe.symbols == ("<pad>", "<unk>", "a", "b")


def test_blanks_and_marks_join_a_learnt_vocabulary(tmp_path):
    marks = {"blank": "<blank>", "start_mark": "<s>", "end_mark": "<pad>"}
    store = prepare(tmp_path, ["ab", "b a b"], voxmill.recipe("tts", {"text": marks}))
    spelled = [store.recipe.symbols[number] for number in store["u0"]["tokens"]]
    assert spelled == ["<s>", "<blank>", "a", "<blank>", "b", "<blank>", "<pad>"]
    (batch,) = voxmill.Loader(store, 2)
    assert sorted(map(store.recipe.decode, batch["tokens"])) == ["ab", "b a b"]
    assert sorted(batch["tokens_lengths"]) == [7, 13]
    assert np.array_equal((batch["prior"] > 0).any(axis=1).sum(axis=1), batch["tokens_lengths"])


@pytest.mark.parametrize("key", ["blank", "start_mark", "end_mark"])
def test_a_space_that_is_also_a_blank_or_a_mark_is_decoded(tmp_path, key):
    recipe = with_file(tmp_path / "vocab.txt", " \na\nb", "f5-tts", **{key: "<pad>"})
    assert recipe.decode([*recipe.encode("a b"), -1]) == "a b"


def test_f5_tts_numbers_a_corpus_from_the_space_and_pads_with_minus_one(tmp_path):
    store = prepare(tmp_path, ["b a", "a;  “b”"], "f5-tts")
    assert store.recipe.symbols == (" ", '"', ",", "a", "b")
    (batch,) = voxmill.Loader(store, 2)
    assert batch["tokens"][list(batch["id"]).index("u0")].tolist() == [4, 0, 3, -1, -1, -1]
    assert sorted(map(store.recipe.decode, batch["tokens"])) == ['a, "b"', "b a"]


@pytest.mark.parametrize(
    ("text", "written"),
    [  # as F5-TTS 1.1 with rjieba 0.2.2 writes them
        ("A well-known man (in 1963) paid $3.50...", "A well-known man ( in 1963) paid $ 3.50 ..."),
        ("It’s naïve;see e.g. and/or 1,000", "It's naï ve, see e.g. and/ or 1, 000"),
    ],
)
def test_f5_tts_notation(text, written):
    recipe = voxmill.recipe("f5-tts", {"text.vocabulary": sorted(set(written))})
    assert recipe.decode(recipe.encode(text)) == written


@needs_espeak
@pytest.mark.parametrize(
    ("base", "text", "written"),
    [  # as in the trainers' own lists
        ("vits", "Mr. Lee said, “no” (twice); yes.", 'mˈɪstɚ lˈiː sˈɛd, "nˈoʊ" twˈaɪs; jˈɛs.'),
        ("styletts2", 'No, "twice" p.m. Yes.', "nˈoʊ , twˈaɪs pˈiː.ˈɛm. jˈɛs ."),
    ],
)
def test_phonemes_are_written_as_the_trainer_writes_them(base, text, written):
    recipe = voxmill.recipe(base, {"text.language": "en"})
    own = [recipe.symbols.index(symbol) for symbol in written]
    between_blanks = [0, *(n for number in own for n in (number, 0))]
    assert recipe.encode(text) == (between_blanks if base == "vits" else [0, *own, 0])
    assert recipe.decode(recipe.encode(text)) == written


@needs_espeak
@pytest.mark.parametrize("base", ["vits", "styletts2"])
def test_german_keeps_its_vowels_unless_a_checkpoint_was_trained_without(tmp_path, base):
    own = voxmill.recipe(base, {"text.language": "de"})
    for recipe in (own, prepare(tmp_path, ["kurz"], own).recipe):
        assert recipe.decode(recipe.encode("kurz")) == "kˈʊɐts"
    theirs = with_file(tmp_path / "symbols.json", own.symbols, base, language="de")
    assert theirs.encode("kurz") == voxmill.recipe(own, {"text.mend_ipa": False}).encode("kurz")


def test_vits_symbols_are_its_checkpoints():
    changes = {"text.front_end": "characters", "text.symbols": "vits", "text.spell_out": False}
    recipe = voxmill.recipe("styletts2", changes)
    assert len(recipe.symbols) == 178
    assert recipe.encode("; Aaɑˈ'ᵻ") == [0, 1, 16, 17, 43, 69, 156, 176, 177, 0]


@needs_espeak
def test_pipers_config_gives_its_rate_voice_and_sentences_and_outlasts_its_file(tmp_path):
    text = '"No," he said... Yes! no. yes'
    sentences = ["nˈoʊ, hiː sˈɛdjˈɛs!", "nˈoʊ jˈɛs"]  # as piper-tts 1.8 writes them
    ids = [PHONEMES.index(c) for each in sentences for c in "_".join(f"^{each}$")]
    store = prepare(tmp_path, [text, "No"], with_file(tmp_path / "a.onnx.json", PIPER, "vits"))
    (tmp_path / "a.onnx.json").unlink()
    store.recipe.save(tmp_path / "saved.toml")
    saved = voxmill.recipe(tmp_path / "saved.toml")
    assert store["u0"]["tokens"].tolist() == saved.encode(text) == ids
    assert saved.decode([*ids, 0, 0]) == " ".join(sentences)
    assert saved["audio.rate"] == 16000


@needs_espeak
def test_pipers_accents_are_symbols_of_their_own(tmp_path):
    recipe = with_file(tmp_path / "config.json", PIPER, "vits", language="de", missing="drop")
    assert recipe.decode(recipe.encode("ich")).endswith("c\u0327")
    letters = with_file(tmp_path / "config.json", PIPER | {"phoneme_type": "text"}, "vits")
    assert letters.encode("ç") == [PHONEMES.index(symbol) for symbol in "^_c_\u0327_$"]


def test_a_recipes_file_names_a_folder_beside_it_and_a_letter_may_be_the_blank(tmp_path):
    (tmp_path / "mms").mkdir()
    mms_folder(tmp_path / "mms")
    path = write(tmp_path / "own.toml", 'extends = "vits"\ntext.vocabulary_file = "mms"')
    store = prepare(tmp_path, ["Kick, k!", "K", "?"], path)
    assert [store.recipe.decode(row["tokens"]) for row in store] == ["kick k", "k"]


@pytest.mark.heavy
@pytest.mark.parametrize("add_blank", [True, False])
def test_ids_are_those_of_transformers_vits_tokenizer(tmp_path, add_blank):
    from transformers import VitsTokenizer

    mms_folder(tmp_path)
    theirs = VitsTokenizer(tmp_path / "vocab.json", add_blank=add_blank, phonemize=False)
    theirs.save_pretrained(tmp_path / "saved")
    recipe = voxmill.recipe("vits", {"text.vocabulary_file": tmp_path / "saved"})
    for text in ['"It\'s a well-known trap," Mr. Lee said.', "( one ; two )", "Kicks, like a yak"]:
        assert recipe.encode(text) == theirs(text).input_ids


def test_no_remedy_for_another_language_gives_up_a_checkpoints_ids(tmp_path):
    recipe = with_file(tmp_path / "vocab.txt", "\n".join(" ._abcdefghijklmnopqrstuvwxyz"))
    fitted = prepare(tmp_path / "en", ["they have one of them."], recipe).recipe
    german = ["wir haben für die mühle keine zeit und das ist nicht gut."]
    with pytest.raises(voxmill.DataError, match=r"to their language\. "):
        prepare(tmp_path / "de", german, fitted)
    dropping = voxmill.recipe(fitted, {"text.language": "de", "text.missing": "drop"})
    with pytest.raises(voxmill.DataError, match=r"needs 'ü'.*Set text\.missing to add"):
        prepare(tmp_path / "de", german, dropping)
    remedy = voxmill.recipe(fitted, {"text.language": "de", "text.missing": "add"})
    assert prepare(tmp_path / "de", german, remedy).recipe.symbols == (*fitted.symbols, "ü")
